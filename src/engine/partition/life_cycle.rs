//! The states of an application.

use std::time::Duration;

use super::Partition;
use super::applications::AppId;
use super::timers::Timer;
use crate::engine::ApplicationState::{
    self, Accepted, Completed, Completing, Failed, Failing, New, Resuming, Running,
};
use crate::engine::collections::Sign;
use crate::engine::{Decision, EventKind, Termination};
use crate::resource::Name;

const COMPLETING_FOR: Duration = Duration::from_secs(30);
const HISTORY_KEPT: usize = 16;

const RUN: Name = Name::new_static("runApplication");
const COMPLETE: Name = Name::new_static("completeApplication");

impl Partition {
    pub(super) fn count_state(&mut self, id: AppId, sign: Sign) {
        let state = self.apps[id].state;
        self.up_the_path(self.apps[id].queue, |queue| {
            sign.step(queue.states.entry(state).or_default())
        });
    }

    /// Changes the state without telling the shim.
    pub(super) fn note_state(&mut self, id: AppId, state: ApplicationState) {
        self.count_state(id, Sign::Minus);
        let app = &mut self.apps[id];
        if app.history.len() == HISTORY_KEPT {
            app.history.remove(0);
        }
        app.history.push((self.shared.now, state));
        if std::mem::replace(&mut app.state, state) == Completing {
            self.timers.cancel(Timer::Complete(id));
        }
        self.count_state(id, Sign::Plus);
        self.review_slot(id);
    }

    pub(super) fn enter_state(&mut self, id: AppId, state: ApplicationState, message: Name) {
        self.note_state(id, state);
        let id = self.apps[id].spec.id.clone();
        self.decide(Decision::ApplicationUpdated { id, state, at: self.now(), message });
    }

    /// An ask or a recovered allocation has arrived.
    pub(super) fn note_arrival(&mut self, id: AppId) {
        match self.apps[id].state {
            New => self.enter_state(id, Accepted, RUN),
            Completing => self.enter_state(id, Running, RUN),
            _ => {}
        }
    }

    /// A real allocation was made, or the gang was placed.
    pub(super) fn note_start(&mut self, id: AppId) {
        if matches!(self.apps[id].state, Accepted | Completing) {
            self.enter_state(id, Running, RUN);
        }
    }

    /// An ask or allocation has gone. This may drop the application.
    pub(super) fn note_departure(&mut self, id: AppId, was_placeholder: bool) {
        self.review_slot(id);
        let app = &self.apps[id];
        let has_work = app.pending_asks > 0
            || app.allocations > app.placeholders
            || self.places.has_any(&app.spec.id);
        match app.state {
            // A gang that is placed but not yet started is not finishing.
            Accepted | Running if !has_work && (!was_placeholder || app.placeholders == 0) => {
                self.enter_state(id, Completing, COMPLETE);
                self.start_completing(id);
            }
            Completing if app.asks.is_empty() && !self.timers.is_set(Timer::Complete(id)) => {
                self.finish(id, Completed, COMPLETE);
            }
            Failing if app.asks.is_empty() => self.finish(id, Failed, app.cause.clone()),
            Resuming if app.unconfirmed == 0 => {
                self.enter_state(id, Accepted, RUN);
                self.unsettle(id);
            }
            _ => {}
        }
    }

    pub(super) fn start_completing(&mut self, id: AppId) {
        self.timers.set(Timer::Complete(id), self.now() + COMPLETING_FOR);
    }

    pub(super) fn complete(&mut self, id: AppId) {
        self.release_all(id, Name::new_static("the application has completed"), |_| true);
    }

    /// Releases everything, and fails the application once that is confirmed.
    pub(super) fn fail(&mut self, id: AppId, cause: Name) {
        self.apps[id].cause = cause.clone();
        self.enter_state(id, Failing, cause.clone());
        self.leave_gate(id);
        self.release_all(id, cause, |_| true);
    }

    pub(super) fn release_all(
        &mut self,
        id: AppId,
        message: Name,
        is_meant: impl Fn(&super::asks::Ask) -> bool,
    ) {
        for ask in self.asks_of(id) {
            if is_meant(&self.asks[ask]) {
                self.asks[ask].marks.requeued = false;
                self.start_release(ask, Termination::Timeout, message.clone());
            }
        }
        self.note_departure(id, true);
    }

    fn finish(&mut self, id: AppId, state: ApplicationState, message: Name) {
        self.enter_state(id, state, message.clone());
        self.drop_application(id, message);
    }

    /// The run time counts from the first allocation.
    pub(super) fn start_run_time(&mut self, id: AppId) {
        let app = &mut self.apps[id];
        if let (None, Some(run_time)) = (app.deadline, app.spec.max_run_time) {
            let deadline = self.shared.now + run_time;
            app.deadline = Some(deadline);
            self.deadlines.insert((deadline, id));
            self.timers.set(Timer::RunTime(id), deadline);
        }
    }

    pub(super) fn end_run_time(&mut self, id: AppId) {
        let app = &self.apps[id];
        if app.state == Failing || (app.state == Completing && app.asks.is_empty()) {
            // Its clock starts again if it ever does.
            return self.stop_run_time(id);
        }
        let run_time = humantime::format_duration(app.spec.max_run_time.unwrap_or_default());
        let message = format!("its longest run time of {run_time} is up");
        self.record(EventKind::RunTimeExceeded, self.app_subject(id), message.clone());
        self.fail(id, message.into());
    }

    fn stop_run_time(&mut self, id: AppId) {
        if let Some(deadline) = self.apps[id].deadline.take() {
            self.deadlines.remove(&(deadline, id));
        }
    }
}
