//! Takes all the asks from an application: many at once, and any more between placements.

use super::state::Partition;
use crate::engine::api::Termination;
use crate::engine::common::{AppId, AskId, Context};
use crate::engine::ledger::Fate;
use crate::resource::Name;

const REMOVED: Name = Name::new_static("the application was removed");

impl Partition {
    /// This may drop the application.
    pub(super) fn dismiss(&mut self, cx: &mut Context, app: AppId, fate: Fate) {
        let takes_all = !matches!(fate, Fate::TimedOut { only_placeholders: true, .. });
        let is_superseded = matches!(self.ledger.fate_of(app), Some(Fate::Removed));
        let comes_after = !matches!(fate, Fate::Removed);
        if is_superseded || comes_after && self.go_on_dismissing(cx, app, usize::MAX) {
            return;
        }
        self.ledger.start_dismissal(app, fate);
        // Placeholders are few, and the other asks must not wait for them.
        let most = if takes_all { cx.limits.asks_at_once() } else { usize::MAX };
        if !self.go_on_dismissing(cx, app, most) && self.ledger.fate_of(app).is_some() {
            self.ledger.unsettle(app);
            self.ledger.touch_key(app);
        }
    }

    /// For a command that adds to an application or changes it, and so must come after its dismissal.
    pub(super) fn app_to_change(&mut self, cx: &mut Context, name: &str) -> Option<AppId> {
        self.ledger.app_named(name).filter(|app| !self.go_on_dismissing(cx, *app, usize::MAX))
    }

    /// Takes up to `most` asks. Returns whether the application has gone.
    pub(super) fn go_on_dismissing(&mut self, cx: &mut Context, app: AppId, most: usize) -> bool {
        let Some(fate) = self.ledger.fate_of(app).cloned() else { return false };
        for _ in 0..most {
            let Some(ask) = self.ledger.next_dismissed(app) else {
                return self.end_dismissal(cx, app, &fate);
            };
            self.dismiss_ask(cx, ask, &fate);
        }
        false
    }

    fn dismiss_ask(&mut self, cx: &mut Context, id: AskId, fate: &Fate) {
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
        }
    }

    fn end_dismissal(&mut self, cx: &mut Context, app: AppId, fate: &Fate) -> bool {
        self.ledger.end_dismissal(app);
        if let Fate::Removed = fate {
            self.ledger.note_removed(cx, app);
            self.drop_application(cx, app, REMOVED);
        } else {
            // Its lanes may have been closed meanwhile.
            self.ledger.unsettle(app);
            self.note_departure(cx, app, true);
        }
        self.ledger.apps().get(app).is_none()
    }
}
