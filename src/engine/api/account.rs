//! What one user has had in one queue, for reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::resource::Name;

/// Core-seconds, byte-seconds or device-seconds, by resource.
pub type Seconds = BTreeMap<Name, f64>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub partition: Name,
    pub queue: Name,
    pub user: Name,
    /// GPUs are there once more under their model, as `nvidia.com/gpu:H100`.
    pub used: Seconds,
    /// The part of `used` that preemption threw away.
    pub lost: Seconds,
    /// In placeholders, and free but kept for its waiting work.
    pub idle: Seconds,
    /// Applications that have started, and how long they waited.
    pub starts: u64,
    pub waited_seconds: f64,
    pub longest_wait_seconds: f64,
}

impl Account {
    pub fn add(&mut self, more: &Self) {
        let own = [&mut self.used, &mut self.lost, &mut self.idle];
        for (sums, more) in own.into_iter().zip([&more.used, &more.lost, &more.idle]) {
            more.iter().for_each(|(name, more)| *sums.entry(name.clone()).or_default() += more);
        }
        self.starts = self.starts.saturating_add(more.starts);
        self.waited_seconds += more.waited_seconds;
        self.longest_wait_seconds = self.longest_wait_seconds.max(more.longest_wait_seconds);
    }
}
