//! Amounts over time in bounded memory: the older they are, the longer the steps.

use std::time::Duration;

use crate::engine::Time;

pub const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// Two steps become one when together they last no longer than this part of their age.
const PARTS_OF_AGE: u32 = 16;
/// More than the steps that a day of samples is merged into.
const STEPS_MAX: usize = 300;

/// Allocated, share, guaranteed and pending.
pub type Levels = [f32; 4];

/// Each step holds its mean from its time until the next. What does not change takes no room.
#[derive(Clone, Default)]
pub struct Series(pub Vec<(Time, Levels)>);

impl Series {
    pub fn push(&mut self, now: Time, levels: Levels) {
        if self.0.last().is_none_or(|(_, last)| *last != levels) {
            if self.0.len() >= STEPS_MAX {
                self.merge(now);
            }
            self.0.push((now, levels));
        }
    }

    /// Since when it has been all zero.
    pub fn idle_since(&self) -> Option<Time> {
        self.0.last().filter(|(_, levels)| *levels == Levels::default()).map(|(at, _)| *at)
    }

    fn merge(&mut self, now: Time) {
        let ends = self.0.iter().skip(1).map(|(at, _)| *at).chain([now]);
        let mut merged: Vec<(Time, Levels)> = Vec::with_capacity(STEPS_MAX);
        for (&(start, levels), end) in self.0.iter().zip(ends) {
            match merged.last_mut() {
                _ if now.since(end) > KEPT_FOR => {}
                Some((first, means)) if end.since(*first) < now.since(end) / PARTS_OF_AGE => {
                    let weight = end.since(start).div_duration_f32(end.since(*first));
                    for (mean, level) in means.iter_mut().zip(levels) {
                        *mean += (level - *mean) * weight;
                    }
                }
                _ => merged.push((start, levels)),
            }
        }
        self.0 = merged;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_changes_keeps_a_day_with_its_mean_in_few_steps() {
        let (mut series, week) = (Series::default(), 7 * 24 * 3600);
        for second in (0..=week).step_by(5) {
            series.push(Time::from_unix_seconds(second), [(second % 10) as f32, 0.0, 0.0, 7.0]);
            assert!(series.0.len() <= STEPS_MAX);
        }
        let (oldest, [mean, .., steady]) = series.0[0];
        let age = Time::from_unix_seconds(week).since(oldest);
        assert!(age >= KEPT_FOR && age < KEPT_FOR * 9 / 8, "{age:?}");
        assert!((mean - 2.5).abs() < 0.01 && steady == 7.0, "{mean} {steady}");
        let latest = series.0.iter().rev().take(4).map(|(_, [level, ..])| *level);
        assert_eq!(Vec::from_iter(latest), [0.0, 5.0, 0.0, 5.0]);
    }

    #[test]
    fn what_stays_the_same_is_one_step() {
        let mut series = Series::default();
        (0..1000).for_each(|second| series.push(Time::from_unix_seconds(second), [1.0; 4]));
        assert_eq!(series.0, [(Time(0), [1.0; 4])]);
    }
}
