//! What is due when. Each timer is set once at most.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::engine::api::Time;
use crate::engine::common::Timer;

#[derive(Clone, Default)]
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

    pub fn set(&mut self, timer: Timer, time: Time) {
        self.cancel(timer);
        self.times.insert(timer, time);
        self.due.insert((time, timer));
    }

    /// Keeps an earlier time, if one is set.
    pub fn hasten(&mut self, timer: Timer, time: Time) {
        if self.times.get(&timer).is_none_or(|known| time < *known) {
            self.set(timer, time);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Time, Timer)> {
        self.due.iter().copied()
    }

    /// Moves a timer, if it is set.
    pub fn reset(&mut self, timer: Timer, time: Time) {
        if self.times.contains_key(&timer) {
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
