//! How long work has run, and from that how long new work is expected to.

use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::state::Ledger;
use crate::engine::api::Time;
use crate::engine::common::{AppId, AskId};
use crate::resource::Quantities;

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

#[derive(Clone, Default)]
pub(super) struct RunTimes {
    /// When the first is full it becomes the second.
    records: [HashMap<u64, Record>; 2],
    typical: Option<Typical>,
    /// The application and the time of the latest run. Members that end together count once.
    latest: (u64, Time),
}

/// In seconds.
#[derive(Clone, Copy)]
struct Record {
    log_mean: f64,
    /// The longest run, which fades.
    peak: f64,
}

/// The mean run time in seconds, with each run weighted by its length.
#[derive(Clone, Copy)]
struct Typical {
    mean: f64,
    weight: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub likely: Duration,
    /// Few runs are longer.
    pub generous: Duration,
}

fn duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

/// The same in every run, as decisions depend on it.
pub(super) fn fingerprint(of: impl Hash) -> u64 {
    FixedState::default().hash_one(of)
}

impl RunTimes {
    fn get(&self, key: u64) -> Option<Record> {
        self.records.iter().find_map(|records| records.get(&key)).copied()
    }

    fn add(&mut self, keys: [u64; 3], seconds: f64) {
        let run = Record { log_mean: seconds.ln(), peak: seconds };
        for key in keys {
            let [recent, older] = &mut self.records;
            let record = recent.entry(key).or_insert_with(|| older.remove(&key).unwrap_or(run));
            record.log_mean += (run.log_mean - record.log_mean) * LATEST_WEIGHT;
            record.peak = seconds.max(record.peak * (1.0 - LATEST_WEIGHT));
        }
        if self.records[0].len() >= RECORDS_KEPT {
            self.records[1] = std::mem::take(&mut self.records[0]);
        }
        let typical = self.typical.get_or_insert(Typical { mean: seconds, weight: 0.0 });
        let counted = seconds.min(typical.mean * LONGEST_COUNTED);
        typical.weight = typical.weight.min(typical.mean * TYPICAL_RUNS_KEPT) + counted;
        typical.mean += (counted - typical.mean) * (counted / typical.weight).max(1.0 / RUNS_KEPT);
    }
}

impl Ledger {
    /// The time scale of this cluster's work. `None` until something has ended.
    pub fn typical_run(&self) -> Option<Duration> {
        self.run_times.typical.map(|typical| duration(typical.mean))
    }

    /// Those of the kind of job, the user and the queue.
    fn history_keys(&self, id: AppId, size: &Quantities) -> [u64; 3] {
        let app = &self.apps[id];
        let kind = fingerprint((app.user_print, size, app.spec.max_run_time));
        [kind, app.user_print, fingerprint((0_u8, &self.queues[app.queue].path))]
    }

    /// An allocation has run to its end.
    pub fn note_run(&mut self, now: Time, id: AskId, size: &Quantities) {
        let ask = &self.asks[id];
        let latest = (self.apps[ask.app].sequence, now);
        if let Some(placement) =
            ask.placement().filter(|it| it.since < now && it.releasing.is_none())
            && !ask.flags.placeholder
            && std::mem::replace(&mut self.run_times.latest, latest) != latest
        {
            let keys = self.history_keys(ask.app, size);
            self.run_times.add(keys, now.since(placement.since).as_secs_f64());
        }
    }

    /// `None` while nothing of its user or its queue has ended.
    pub fn estimate(&self, app: AppId, size: &Quantities) -> Option<Estimate> {
        self.run_times.typical?;
        let [kind, user, queue] = self.history_keys(app, size);
        let wider = self.run_times.get(user).or_else(|| self.run_times.get(queue))?;
        let closer = self.run_times.get(kind).unwrap_or(wider);
        let guess = f64::midpoint(closer.log_mean, wider.log_mean).exp();
        let declared = self.apps[app].spec.max_run_time.map(|it| it.as_secs_f64());
        // What it declares says something too, so the estimate lies between that and the history.
        let likely = declared.map_or(guess, |most| (guess.min(most) * most).sqrt());
        let generous = likely.max(closer.peak).min(declared.unwrap_or(f64::MAX));
        Some(Estimate { likely: duration(likely), generous: duration(generous) })
    }
}
