//! When those who were refused a loan may ask again.
//!
//! Nearly any event may change the answer, and each try looks at all the reserved room. So a turn
//! of them asks in a second, however many events there are.

use std::time::Duration;

use super::state::Agenda;
use crate::engine::api::Time;
use crate::engine::common::{Context, Timer, WakeCause};

const TURN_TAKES: Duration = Duration::from_secs(1);

/// When the tries so far are paid for. They may run a turn ahead.
#[derive(Clone, Copy, Default)]
pub(super) struct Lending(Time);

impl Agenda {
    /// Wakes the longest parked, or sets a timer to.
    pub(super) fn wake_borrowers(&mut self, cx: &Context) {
        let (Lending(paid_at), turn) = (self.lending, cx.limits.turn);
        let ahead = paid_at.since(cx.now);
        if ahead > TURN_TAKES {
            return self.timers.hasten(Timer::Backfill, cx.now + (ahead - TURN_TAKES));
        }
        let woken = self.waits.satisfied(WakeCause::Backfill, turn, |_| i128::MAX);
        self.lending.0 = cx.now + ahead + TURN_TAKES.mul_f64(woken.len() as f64 / turn as f64);
        woken.into_iter().for_each(|(id, _)| self.end(id));
    }

    /// Nothing is reserved any more, so time changes nothing about loans.
    pub fn stop_lending(&mut self) {
        self.timers.cancel(Timer::Backfill);
        self.lending = Lending::default();
    }
}
