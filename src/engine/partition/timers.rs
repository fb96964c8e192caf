//! What is due when. Each timer is set once at most.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::applications::AppId;
use super::places::PlaceId;
use super::tickets::TicketId;
use super::{AskId, QueueId};
use crate::engine::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Timer {
    RunTime(AppId),
    Gang(AppId),
    Complete(AppId),
    Lapse(AppId),
    BackOff(AskId),
    /// The ticket has waited long enough to reserve, claim or preempt.
    Patience(TicketId),
    IdleQueue(QueueId),
    OverMax(QueueId),
    RetryPreemption,
    Place(PlaceId),
}

#[derive(Default)]
pub(super) struct Timers {
    due: BTreeSet<(Time, Timer)>,
    times: HashMap<Timer, Time>,
}

impl Timers {
    pub fn len(&self) -> usize {
        self.due.len()
    }

    pub fn next(&self) -> Option<Time> {
        self.due.first().map(|(time, _)| *time)
    }

    pub fn is_set(&self, timer: Timer) -> bool {
        self.times.contains_key(&timer)
    }

    pub fn set(&mut self, timer: Timer, time: Time) {
        self.cancel(timer);
        self.times.insert(timer, time);
        self.due.insert((time, timer));
    }

    /// Keeps an earlier time, if one is set.
    pub fn set_by(&mut self, timer: Timer, time: Time) {
        if self.times.get(&timer).is_none_or(|known| time < *known) {
            self.set(timer, time);
        }
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(time) = self.times.remove(&timer) {
            self.due.remove(&(time, timer));
        }
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        let (_, timer) = *self.due.first().filter(|(time, _)| *time <= now)?;
        self.cancel(timer);
        Some(timer)
    }
}
