//! How long work has run.

use std::time::Duration;

use foldhash::HashMap;

use serde::{Deserialize, Serialize};

use crate::engine::api::Time;

/// How much the latest run counts against those before it.
const LATEST_WEIGHT: f64 = 1.0 / 8.0;
/// How many users, queues and kinds of job are remembered, at the least.
const RECORDS_KEPT: usize = 50_000;
/// The typical run forgets after this many times its own length of work,
const TYPICAL_RUNS_KEPT: f64 = 256.0;
/// or after this many runs, however short.
const RUNS_KEPT: f64 = 4096.0;
/// No run counts as more than this many typical ones, so a service that ends moves it little.
const LONGEST_COUNTED: f64 = 8.0;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RunTimes {
    /// When the first is full it becomes the second.
    records: [HashMap<u64, Record>; 2],
    pub typical: Option<Typical>,
    /// The application and the time of the latest run. Members that end together count once.
    pub latest: (u64, Time),
}

/// In seconds.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Record {
    pub log_mean: f64,
    pub log_variance: f64,
    /// The longest run, which fades.
    pub peak: f64,
}

/// The mean run time in seconds, with each run weighted by its length.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Typical {
    pub mean: f64,
    weight: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub likely: Duration,
    /// Few runs are longer.
    pub generous: Duration,
}

pub(super) fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

impl RunTimes {
    pub fn get(&self, key: u64) -> Option<Record> {
        self.records.iter().find_map(|records| records.get(&key)).copied()
    }

    /// `keys` go from the narrowest to the widest.
    pub fn learn(&mut self, keys: [u64; 4], value: f64) {
        let mut first = Record { log_mean: value.ln(), log_variance: 0.0, peak: value };
        // Without a kind, two of the keys are one.
        for &key in keys.chunk_by(|a, b| a == b).map(|equal| &equal[0]).rev() {
            let [recent, older] = &mut self.records;
            let record = recent.entry(key).or_insert_with(|| older.remove(&key).unwrap_or(first));
            let error = value.ln() - record.log_mean;
            record.log_mean += error * LATEST_WEIGHT;
            record.log_variance += (error * error - record.log_variance) * LATEST_WEIGHT;
            record.peak = value.max(record.peak * (1.0 - LATEST_WEIGHT));
            // One run says nothing of the spread, so a new record starts with that of the wider.
            first.log_variance = record.log_variance;
        }
        if self.records[0].len() >= RECORDS_KEPT {
            self.records[1] = std::mem::take(&mut self.records[0]);
        }
    }

    pub fn add(&mut self, keys: [u64; 4], seconds: f64) {
        self.learn(keys, seconds);
        let typical = self.typical.get_or_insert(Typical { mean: seconds, weight: 0.0 });
        let counted = seconds.min(typical.mean * LONGEST_COUNTED);
        typical.weight = typical.weight.min(typical.mean * TYPICAL_RUNS_KEPT) + counted;
        typical.mean += (counted - typical.mean) * (counted / typical.weight).max(1.0 / RUNS_KEPT);
    }
}
