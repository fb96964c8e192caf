//! When failed searches for victims are repeated.
//!
//! After a change they are all repeated in one *round*, a turn at a time. The next turn comes the
//! later, the more the last one looked at. So repeats take a bounded part of a core on any cluster.

use std::cell::Cell;
use std::time::Duration;

use super::state::Agenda;
use super::ticket::LineKind;
use super::waits::Parking;
use crate::engine::api::Time;
use crate::engine::common::{TicketId, Timer, WakeCause};

/// A turn ends early once it has earned so long a pause.
const TURN_PAUSE_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Retries {
    /// Something has changed since the round began.
    pub has_news: bool,
    /// The last wait that the round must reach.
    pub through: i64,
    round: u64,
    /// The earliest that a change begins the next round.
    next_round: Option<Time>,
    /// When more work may become a victim without a change.
    eligible_at: Option<Time>,
    /// When the last turn is paid for.
    rested_at: Time,
    /// The nodes, queues and victims that all searches have looked at.
    looks: Cell<u64>,
}

impl Retries {
    fn begin_round(&mut self, through: i64) {
        let Self { round, rested_at, .. } = *self;
        *self = Self { through, round: round + 1, rested_at, ..Self::default() };
    }
}

impl Agenda {
    pub fn count_looks(&self, count: usize) {
        self.retries.looks.update(|it| it.saturating_add(count as u64));
    }

    /// Only the difference from an earlier reading of the same round means anything.
    pub fn looks(&self) -> u64 {
        self.retries.looks.get()
    }

    pub fn round_of_retries(&self) -> u64 {
        self.retries.round
    }

    /// A search for victims has failed. At `eligible_at`, more work may become a victim.
    pub fn pause_preemption(&mut self, now: Time, pause: Duration, eligible_at: Option<Time>) {
        let it = &mut self.retries;
        it.next_round = it.next_round.into_iter().chain([now + pause]).min();
        it.eligible_at =
            eligible_at.map(|at| at.max(now + pause)).into_iter().chain(it.eligible_at).min();
    }

    /// Each repeated search puts the next turn off.
    pub fn pay_for_retry(&mut self, now: Time, pause: Duration) {
        self.retries.rested_at = self.retries.rested_at.max(now) + pause;
    }

    pub fn is_turn_spent(&self, now: Time) -> bool {
        self.retries.rested_at > now + TURN_PAUSE_MAX
    }

    /// Parks a woken ticket as it was. Its class has another turn before this round ends.
    pub fn put_retry_off(&mut self, id: TicketId, mut parking: Parking) {
        parking.conditions.iter_mut().for_each(|it| it.amount = self.retries.through);
        parking.obstacle = self[id].obstacle;
        self.park(LineKind::Preemption, id, parking);
    }

    /// At rest, plans to repeat the failed searches, if anything has changed or will.
    pub fn plan_preemption_retry(&mut self, now: Time, any_over_max: bool) {
        if !self.waits.has(WakeCause::Preemption) && !any_over_max {
            return self.forget_retries();
        }
        let Retries { has_news, next_round, eligible_at, rested_at, .. } = self.retries;
        let for_news = has_news.then(|| next_round.unwrap_or(now));
        let due = self.is_in_round().then_some(now).into_iter().chain(for_news).chain(eligible_at);
        if let Some(due) = due.min() {
            self.timers.hasten(Timer::RetryPreemption, due.max(rested_at));
        }
    }

    pub(super) fn forget_retries(&mut self) {
        self.timers.cancel(Timer::RetryPreemption);
        self.retries.begin_round(0);
    }

    /// Whether some have yet to have their turn.
    fn is_in_round(&self) -> bool {
        self.waits.first_turn(WakeCause::Preemption).is_some_and(|it| it <= self.retries.through)
    }

    pub fn retry_preemption(&mut self) {
        if !self.is_in_round() {
            self.retries.begin_round(self.waits.added);
        }
        self.waits.signal(WakeCause::Preemption);
    }
}
