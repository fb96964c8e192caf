//! The last day of each shim's counts. It is sampled, and kept in memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::request::Refusal;
use crate::engine::{ApplicationState, PartitionView, Time};
use crate::resource::Name;
use crate::runtime::{Registry, Shim};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
const COUNT_EVERY: Duration = Duration::from_secs(60);
/// A sample that takes long is followed by a rest so many times as long, to spare the engines.
const REST_FACTOR: u32 = 50;
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub running_applications: u64,
    pub allocations: u64,
}

/// By the shim's id.
#[derive(Default)]
pub struct History(Mutex<BTreeMap<Name, Past>>);

#[derive(Default)]
struct Past {
    /// The shim's epoch and its count of changes at the last sample.
    seen: (u64, u64),
    latest: Counts,
    counts: VecDeque<(Time, Counts)>,
}

impl Counts {
    pub fn of(partitions: &[PartitionView]) -> Self {
        let running = |it: &PartitionView| it.applications.get(&ApplicationState::Running).copied();
        Self {
            running_applications: partitions.iter().filter_map(running).sum(),
            allocations: partitions.iter().map(|it| it.allocations).sum(),
        }
    }

    pub fn add(&mut self, more: Self) {
        self.running_applications += more.running_applications;
        self.allocations += more.allocations;
    }
}

impl History {
    pub async fn follow(self: Arc<Self>, registry: Arc<Registry>) {
        let mut next_count = Time(0);
        loop {
            let (started, now) = (Instant::now(), registry.clock().now());
            self.lock().retain(|id, _| registry.get(id).is_some());
            for shim in registry.all() {
                // An engine that has stopped has nothing to add.
                Arc::clone(&self).sample(shim).await.ok();
            }
            if now >= next_count {
                next_count = now + COUNT_EVERY;
                for past in self.lock().values_mut() {
                    past.counts.retain(|(at, _)| now.since(*at) < KEPT_FOR);
                    past.counts.push_back((now, past.latest));
                }
            }
            let rest = (started.elapsed() * REST_FACTOR).clamp(SAMPLE_EVERY, COUNT_EVERY);
            tokio::time::sleep(rest).await;
        }
    }

    /// Summed over these shims.
    pub fn counts(&self, shims: &[Arc<Shim>]) -> BTreeMap<Time, Counts> {
        let (all, mut sums) = (self.lock(), BTreeMap::<Time, Counts>::new());
        for (at, counts) in shims.iter().filter_map(|it| all.get(&it.id)).flat_map(|it| &it.counts)
        {
            sums.entry(*at).or_default().add(*counts);
        }
        sums
    }

    async fn sample(self: Arc<Self>, shim: Arc<Shim>) -> Result<(), Refusal> {
        let seen = (shim.epoch, shim.journal.stats().changes);
        if self.lock().get(&shim.id).is_some_and(|past| past.seen == seen) {
            return Ok(());
        }
        let read = shim.query(|engine, _| (!engine.is_recovering()).then(|| engine.partitions()));
        // Half of a replay would pass for a drop in use.
        let Some(partitions) = read.await? else { return Ok(()) };
        let mut all = self.lock();
        let past = all.entry(shim.id.clone()).or_default();
        (past.seen, past.latest) = (seen, Counts::of(&partitions));
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Past>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
