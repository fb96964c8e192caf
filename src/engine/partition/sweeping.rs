//! Goes through all the asks of an application: many at once, and any more between placements.

use super::state::{LOOKS_PER_CHANGE, Partition};
use crate::engine::api::Termination;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, AskId, Context};
use crate::engine::ledger::{AskState, Fate};
use crate::resource::Name;

const REMOVED: Name = Name::new_static("the application was removed");

impl Partition {
    /// This may drop the application.
    pub(super) fn sweep(&mut self, cx: &mut Context, app: AppId, fate: Fate) {
        let takes_all = !matches!(fate, Fate::TimedOut { only_placeholders: true, .. });
        let is_superseded = matches!(self.ledger.fate_of(app), Some(Fate::Removed));
        let comes_after = !matches!(fate, Fate::Removed | Fate::Reranked(_));
        if is_superseded || comes_after && self.go_on_sweeping(cx, app, usize::MAX) {
            return;
        }
        self.ledger.start_sweep(app, fate);
        // Placeholders are few, and the other asks must not wait for them.
        let most = if takes_all { cx.limits.asks_at_once() } else { usize::MAX };
        if !self.go_on_sweeping(cx, app, most) && self.ledger.fate_of(app).is_some() {
            self.ledger.unsettle(app);
            self.ledger.touch_key(app);
        }
    }

    /// For a command that adds to an application or changes it, and so must come after it has lost its asks.
    pub(super) fn app_to_change(&mut self, cx: &mut Context, name: &str) -> Option<AppId> {
        let app = self.ledger.app_named(name)?;
        (!self.ledger.is_losing_asks(app) || !self.go_on_sweeping(cx, app, usize::MAX))
            .then_some(app)
    }

    /// Takes up to `most` asks. Returns whether the application has gone.
    pub(super) fn go_on_sweeping(&mut self, cx: &mut Context, app: AppId, most: usize) -> bool {
        let Some(fate) = self.ledger.fate_of(app).cloned() else { return false };
        if !self.ledger.read_for_sweep(app, most.saturating_mul(LOOKS_PER_CHANGE)) {
            return false;
        }
        for _ in 0..most {
            let Some(ask) = self.ledger.next_swept(app) else {
                return self.end_sweep(cx, app, &fate);
            };
            self.sweep_ask(cx, ask, &fate);
        }
        false
    }

    fn sweep_ask(&mut self, cx: &mut Context, id: AskId, fate: &Fate) {
        match fate {
            Fate::Removed => {
                if let Some((_, shape)) = self.ledger[id].assignment() {
                    self.ledger.note_run(cx, id, &self.nodes[shape].quantities);
                    self.ledger.announce_release(cx, id, Termination::Stopped, REMOVED);
                }
                self.delete_ask(cx, id);
            }
            Fate::Released(release) => {
                self.ledger.marks_mut(id).expects_echo = false;
                self.release_one(cx, id, release);
            }
            Fate::TimedOut { only_placeholders: true, .. }
                if !self.ledger[id].flags.placeholder => {}
            Fate::TimedOut { message, .. } => {
                self.ledger.pass_urgency_on(id);
                let marks = self.ledger.marks_mut(id);
                (marks.requeued, marks.has_timed_out) = (false, true);
                self.start_release(cx, id, Termination::Timeout, message.clone());
            }
            Fate::Reranked(priority) => {
                self.count_as_it_stands(cx, id, Sign::Minus);
                self.ledger.set_priority(id, *priority);
                self.count_as_it_stands(cx, id, Sign::Plus);
            }
        }
    }

    /// Takes an ask out of every total and ticket, or puts it back.
    fn count_as_it_stands(&mut self, cx: &mut Context, id: AskId, sign: Sign) {
        let ask = &self.ledger[id];
        match (ask.state, sign) {
            (AskState::Withdrawn, _) => {}
            (AskState::Placed(_), _) => self.rank_placed(cx, id, sign),
            (AskState::BackingOff | AskState::Replacing(_), _) => {
                self.ledger.count_pending(cx, id, &self.nodes[ask.shape].size, sign);
            }
            (_, Sign::Minus) => self.make_loose(cx, id),
            (_, Sign::Plus) => self.make_pending(cx, id),
        }
    }

    fn end_sweep(&mut self, cx: &mut Context, app: AppId, fate: &Fate) -> bool {
        self.ledger.end_sweep(app);
        if let Fate::Removed = fate {
            self.ledger.note_removed(cx, app);
            self.drop_application(cx, app, REMOVED);
            return true;
        }
        // Its lanes may have been closed meanwhile.
        self.ledger.unsettle(app);
        self.ledger.touch_key(app);
        if !matches!(fate, Fate::Reranked(_)) {
            self.note_departure(cx, app, true);
        }
        self.ledger.apps().get(app).is_none()
    }
}
