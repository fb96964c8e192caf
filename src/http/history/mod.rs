//! The last day of each queue's use, and of each shim's counts. It is sampled, and kept in memory.

mod series;

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use series::KEPT_FOR;
pub use series::{Levels, Series};

use super::request::{Refusal, Scope, aside};
use crate::engine::{ApplicationState, Engine, PartitionView, QueueView, Time};
use crate::resource::{Name, Quantities, WHOLE_GPU, is_gpu};
use crate::runtime::{Registry, Shim};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
const COUNT_EVERY: Duration = Duration::from_secs(60);
/// A sample that takes long is followed by a rest so many times as long, to spare the engines.
const REST_FACTOR: u32 = 50;
/// Dynamic queues come and go, so only so many that have gone are remembered in a partition.
const GONE_QUEUES_MAX: usize = 10_000;

/// By resource.
pub type Use = BTreeMap<Name, Series>;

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
    /// By partition, then by path.
    queues: BTreeMap<Name, BTreeMap<Name, Use>>,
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
                Arc::clone(&self).sample(shim, now).await.ok();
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

    pub fn of_queue(&self, scope: &Scope, path: &str) -> Use {
        let all = self.lock();
        let queues = all.get(&scope.shim.id).and_then(|past| past.queues.get(&scope.partition));
        queues.and_then(|queues| queues.get(path)).cloned().unwrap_or_default()
    }

    async fn sample(self: Arc<Self>, shim: Arc<Shim>, now: Time) -> Result<(), Refusal> {
        let seen = (shim.epoch, shim.journal.stats().changes);
        if self.lock().get(&shim.id).is_some_and(|past| past.seen == seen) {
            return Ok(());
        }
        let read = shim.query(|engine, _| (!engine.is_recovering()).then(|| engine.partitions()));
        // Half of a replay would pass for a drop in use.
        let Some(partitions) = read.await? else { return Ok(()) };
        let mut samples = BTreeMap::new();
        for partition in &partitions {
            let scope = Scope { shim: Arc::clone(&shim), partition: partition.name.clone() };
            let queues = scope.pages(Engine::queues).all().await?;
            samples.insert(partition.name.clone(), (queues, scope.read(Engine::shares).await?));
        }
        aside(move || {
            let mut all = self.lock();
            let past = all.entry(shim.id.clone()).or_default();
            (past.seen, past.latest) = (seen, Counts::of(&partitions));
            past.queues.retain(|partition, _| samples.contains_key(partition));
            for (partition, (queues, shares)) in samples {
                let shares = shares.into_iter().collect();
                record_all(past.queues.entry(partition).or_default(), now, &queues, &shares);
            }
        })
        .await
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Name, Past>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn record_all(
    all: &mut BTreeMap<Name, Use>,
    now: Time,
    queues: &[QueueView],
    shares: &BTreeMap<Name, Quantities>,
) {
    let mut gone = std::mem::take(all);
    for queue in queues {
        let mut past = gone.remove(&queue.path).unwrap_or_default();
        record(&mut past, now, Some(queue), shares.get(&queue.path));
        all.extend((!past.is_empty()).then(|| (queue.path.clone(), past)));
    }
    gone.values_mut().for_each(|past| record(past, now, None, None));
    let mut gone: Vec<_> = gone.into_iter().filter(|(_, past)| !past.is_empty()).collect();
    gone.sort_by_cached_key(|(_, past)| past.values().filter_map(Series::idle_since).max());
    all.extend(gone.into_iter().rev().take(GONE_QUEUES_MAX));
}

/// Each resource once, and a GPU with decimals.
pub fn in_wire_units(amounts: &Quantities) -> impl Iterator<Item = (&str, f64)> {
    let unit = |name| if is_gpu(name) { WHOLE_GPU as f64 } else { 1.0 };
    amounts.exact().map(move |(name, amount)| (name, amount as f64 / unit(name)))
}

/// Adds the present of one queue, which has nothing if it has gone.
pub fn record(past: &mut Use, now: Time, queue: Option<&QueueView>, share: Option<&Quantities>) {
    let of = |amounts: fn(&QueueView) -> &Quantities| queue.map(amounts);
    let lists = [of(|it| &it.allocated), share, of(|it| &it.guaranteed), of(|it| &it.pending)];
    for (resource, amount) in lists.iter().flatten().flat_map(|amounts| amounts.exact()) {
        if amount > 0 && !past.contains_key(resource) {
            past.insert(resource.into(), Series::default());
        }
    }
    past.retain(|resource, series| {
        let find = |amounts| in_wire_units(amounts).find(|(name, _)| *name == resource.as_str());
        let levels: Levels = lists.map(|it| it.and_then(find).map_or(0.0, |it| it.1 as f32));
        series.push(now, levels);
        series.idle_since().is_none_or(|since| now.since(since) < KEPT_FOR)
    });
}
