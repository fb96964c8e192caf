//! Releases: those of the shim, those of the scheduler, and their confirmation.

use std::time::Duration;

use super::asks::{Ask, AskState};
use super::timers::Timer;
use super::{AskId, Partition};
use crate::engine::collections::Sign;
use crate::engine::{Decision, EventKind, Release, Termination};
use crate::resource::Name;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

impl Partition {
    /// What is unknown has gone already, so it is not an error.
    pub fn release(&mut self, release: &Release) {
        self.preemption.note_change();
        if release.application.is_empty() {
            return self.remove_foreign(&release.key);
        }
        let Some(&app) = self.app_ids.get(&release.application) else { return };
        if !release.key.is_empty() {
            if let Some(id) = self.find_ask(app, &release.key) {
                self.release_one(id, release);
            }
            return;
        }
        // Pending asks go first, so that none takes the place of a placeholder.
        let mut asks = self.asks_of(app);
        asks.sort_by_key(|id| !self.asks[*id].is_pending());
        for id in asks {
            self.asks[id].marks.expects_echo = false;
            self.release_one(id, release);
        }
    }

    fn release_one(&mut self, id: AskId, release: &Release) {
        let ask = &mut self.asks[id];
        let (is_placed, is_confirmation) = (ask.node().is_some(), ask.releasing().is_some());
        match release.termination {
            Termination::Stopped if std::mem::take(&mut ask.marks.expects_echo) => {}
            Termination::Stopped => {
                ask.marks.requeued = false;
                if is_placed {
                    self.announce_release(id, Termination::Stopped, release.message.clone());
                }
                self.finish_release(id);
            }
            _ if is_confirmation => self.finish_release(id),
            // What is left repeats a confirmation, if the key has been pending again since.
            _ if !is_placed => {}
            Termination::SchedulingFailed => self.back_off(id, &release.message),
            Termination::Timeout if ask.marks.requeued => {}
            Termination::PlaceholderReplaced if !ask.flags.placeholder => {}
            _ => {
                ask.marks.requeued = false;
                self.finish_release(id);
            }
        }
    }

    /// Frees what an ask holds, and passes that on if a real ask waits for it.
    fn finish_release(&mut self, id: AskId) {
        let ask = &self.asks[id];
        let (app, node, was_placeholder) = (ask.app, ask.node(), ask.flags.placeholder);
        if ask.marks.requeued && node.is_some() {
            self.requeue(id);
        } else {
            let successor = self.successor_of(id);
            self.delete_ask(id);
            if let (Some(real), Some(node)) = (successor, node) {
                self.succeed(real, node);
            }
        }
        self.note_departure(app, was_placeholder && node.is_some());
    }

    /// Makes an allocation a pending ask again.
    pub(super) fn requeue(&mut self, id: AskId) {
        self.unplace(id);
        self.count_pending(id, Sign::Plus);
        self.enqueue(id);
    }

    fn back_off(&mut self, id: AskId, cause: &str) {
        let subject = self.ask_subject(id);
        self.unplace(id);
        self.count_pending(id, Sign::Plus);
        let ask = &mut self.asks[id];
        let pause = LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << ask.marks.failed_binds.min(8)));
        ask.marks.failed_binds = ask.marks.failed_binds.saturating_add(1);
        ask.marks.urgent |= ask.task_group().is_some() && self.apps[ask.app].gang.is_some();
        ask.state = AskState::BackingOff;
        let app = ask.app;
        self.timers.set(Timer::BackOff(id), self.now() + pause);
        self.review_slot(app);
        let message = format!(
            "the shim could not start it, so it waits for {}: {cause}",
            humantime::format_duration(pause)
        );
        self.record(EventKind::BindFailed, subject, message);
    }

    /// Asks the shim to release something, which holds its room until the shim confirms.
    pub(super) fn start_release(&mut self, id: AskId, termination: Termination, message: Name) {
        match self.asks[id].state {
            _ if self.asks[id].releasing().is_some() => return,
            AskState::Placed(_) => self.set_releasing(id, Some(termination)),
            _ => {
                self.dequeue(id);
                self.count_pending(id, Sign::Minus);
                self.asks[id].state = AskState::Withdrawn;
                self.apps[self.asks[id].app].unconfirmed += 1;
            }
        }
        self.announce_release(id, termination, message);
    }

    pub(super) fn set_releasing(&mut self, id: AskId, releasing: Option<Termination>) {
        self.count_placed(id, Sign::Minus);
        if let AskState::Placed(placement) = &mut self.asks[id].state {
            placement.releasing = releasing;
        }
        self.count_placed(id, Sign::Plus);
    }

    pub(super) fn announce_release(&mut self, id: AskId, termination: Termination, message: Name) {
        let ask = &self.asks[id];
        let (application, key) = (self.apps[ask.app].spec.id.clone(), ask.key.clone());
        self.decide(Decision::Released(Release {
            partition: self.name.clone(),
            application,
            key,
            termination,
            message,
        }));
    }

    pub(super) fn announce_unconfirmed(&mut self, id: AskId) {
        if let Some(termination) = self.asks[id].releasing() {
            self.announce_release(
                id,
                termination,
                Name::new_static("repeated, as it is not confirmed"),
            );
        }
    }

    pub fn resend_releases(&mut self) {
        let apps = self.apps.iter().filter(|(_, app)| app.unconfirmed > 0);
        let asks = apps.flat_map(|(_, app)| app.asks.iter()).map(|id| (*id, &self.asks[*id]));
        let numbered = |(id, ask): (AskId, &Ask)| ask.releasing().map(|_| (ask.sequence, id));
        let mut unconfirmed: Vec<_> = asks.filter_map(numbered).collect();
        unconfirmed.sort_unstable();
        for (_, id) in unconfirmed {
            self.announce_unconfirmed(id);
        }
    }
}
