//! `/metrics`. The engines are asked at each scrape, so scheduling pays nothing between them.

use std::sync::Arc;
use std::time::Duration;

use metrics::{describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::sync::Mutex;

use super::scrape_queues;
use super::yunikorn::{NodeUsage, Sums};
use crate::engine::{ApplicationState, Cause, Engine, EventKind, PartitionView, QueueView};
use crate::runtime::{Closed, Lane, Pages, Registry, Shim, Stats, WAIT_BUCKETS};
use crate::serving::exposition::families;
use crate::serving::exposition::{Exposition, Family, Labels};

const CALL_BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 3600.0];
/// The exporter keeps raw samples until a scrape or this sorts them into buckets.
const UPKEEP: Duration = Duration::from_secs(30);

/// With the headers and the series of the process, a scrape stays under 5 MiB.
const SERIES_BYTES: usize = 4864 << 10;

families! {
    REGISTRATIONS: Counter "allot_registrations_total" "Times that the shim has registered.",
    FAULTS: Counter "allot_engine_faults_total" "Times that the shim's engine stopped on a fault.",
    RECOVERING: Gauge "allot_shim_recovering" "1 while the shim replays its state.",
    ATTACHED: Gauge "allot_stream_attached" "1 while the shim has a stream of this kind.",
    UNSENT: Gauge "allot_stream_unsent_decisions" "Decisions that wait for the shim to read them.",
    REJECTIONS: Counter "allot_rejections_total" "Items that were rejected.",
    EVENTS: Counter "allot_events_total" "Scheduling events, as Admin.Watch streams them.",
    WAIT: Histogram "allot_allocation_latency_seconds" "Time from an ask's arrival to its allocation.",

    NODES: Gauge "allot_nodes" "Nodes, by whether they take work.",
    CAPACITY: Gauge "allot_partition_capacity" "Resources of all nodes.",
    FOREIGN: Gauge "allot_partition_foreign" "Resources used by other schedulers' work.",
    APPLICATIONS: Gauge "allot_applications" "Live applications, by state.",
    PENDING_ASKS: Gauge "allot_pending_asks" "Asks that wait.",
    RUNNING: Gauge "allot_running_allocations" "Allocations that hold room.",
    RESERVATIONS: Gauge "allot_reservations" "Reservations for work that has waited.",
    ALL_ADMITTED: Counter "allot_partition_admitted_applications_total" "Applications that passed the overcommit gate, in all queues.",
    ALL_COMPLETED: Counter "allot_partition_completed_applications_total" "Applications that completed, in all queues.",
    ALL_FAILED: Counter "allot_partition_failed_applications_total" "Applications that failed, in all queues.",
    ALL_ALLOCATIONS: Counter "allot_partition_allocations_total" "Allocations that were made, in all queues.",
    ALL_RELEASES: Counter "allot_partition_releases_total" "Allocations that were released, in all queues.",
    ALL_PREEMPTIONS: Counter "allot_partition_preemptions_total" "Allocations that were preempted, in all queues.",

}

pub struct Metrics {
    pub(super) registry: Arc<Registry>,
    /// Whether to add YuniKorn's names.
    yunikorn: bool,
    process: PrometheusHandle,
    /// The series of the scrape before. The lock also keeps scrapes from piling up.
    previous: Arc<Mutex<Exposition>>,
}

/// What one engine said.
#[derive(Default)]
struct Snapshot {
    recovering: bool,
    partitions: Vec<(PartitionView, Vec<QueueView>)>,
    /// Only for YuniKorn's names.
    usage: NodeUsage,
}

/// Installs the recorder of this process.
pub fn install_recorder() -> anyhow::Result<PrometheusHandle> {
    let process = PrometheusBuilder::new().set_buckets(&CALL_BUCKETS)?.install_recorder()?;
    describe_gauge!("allot_build_info", "Always 1; the label gives the version.");
    gauge!("allot_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    let kept = process.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP).await;
            kept.run_upkeep();
        }
    });
    Ok(process)
}

impl Metrics {
    pub fn install(registry: Arc<Registry>, yunikorn: bool) -> anyhow::Result<Self> {
        let process = install_recorder()?;
        describe_gauge!("allot_shims", "Shims that are registered.");
        describe_gauge!("allot_series_left_out", "Series of queues that did not fit this scrape.");
        describe_gauge!("allot_memory_limit_bytes", "Near this much memory, new work is refused.");
        describe_gauge!("allot_memory_used_bytes", "The resident memory of the server.");
        gauge!("allot_memory_limit_bytes").set(registry.memory.bytes as f64);
        Ok(Self { registry, yunikorn, process, previous: Arc::default() })
    }

    pub(super) async fn scrape(&self) -> anyhow::Result<String> {
        let mut previous = Arc::clone(&self.previous).lock_owned().await;
        let mut shims = Vec::new();
        for shim in self.registry.all() {
            // An engine that has gone has no queues to show.
            shims.push((snapshot(&shim, self.yunikorn).await.unwrap_or_default(), shim));
        }
        gauge!("allot_shims").set(shims.len() as f64);
        gauge!("allot_memory_used_bytes").set(self.registry.memory.resident(0) as f64);
        let (process, yunikorn) = (self.process.clone(), self.yunikorn);
        let render = move || {
            let mut series = Exposition::default();
            for (snapshot, shim) in &shims {
                add_shim(&mut series, shim, snapshot);
            }
            let mut text = String::new();
            let left_out = series.write(&previous, SERIES_BYTES, &mut text)?;
            gauge!("allot_series_left_out").set(left_out as f64);
            text.insert_str(0, &process.render());
            *previous = series;
            if yunikorn {
                under_yunikorn_names(&shims).write(&mut text)?;
            }
            Ok(text)
        };
        tokio::task::spawn_blocking(render).await?
    }
}

async fn snapshot(shim: &Arc<Shim>, with_nodes: bool) -> Result<Snapshot, Closed> {
    let journal = Arc::clone(&shim.journal);
    let look = move |engine: &mut Engine, _| {
        journal.collect(engine);
        (engine.is_recovering(), engine.partitions())
    };
    let (recovering, views) = shim.query(look).await?;
    let mut snapshot = Snapshot { recovering, ..Snapshot::default() };
    // A partition that goes meanwhile is left out.
    for partition in views {
        let Ok(mut queues) = Pages::new(shim, &partition.name, Engine::queues).all().await else {
            continue;
        };
        // A queue that is dropped and made again between two pages comes twice.
        let mut seen = foldhash::HashSet::default();
        queues.retain(|queue| seen.insert(queue.path.clone()));
        if with_nodes {
            let nodes = Pages::new(shim, &partition.name, Engine::nodes);
            nodes.for_each(|node| snapshot.usage.count(&node)).await.ok();
        }
        snapshot.partitions.push((partition, queues));
    }
    Ok(snapshot)
}

fn under_yunikorn_names(shims: &[(Snapshot, Arc<Shim>)]) -> Sums {
    let mut sums = Sums::default();
    for (snapshot, shim) in shims {
        sums.add_shim(&shim.journal.stats());
        sums.add_usage(&snapshot.usage);
        for (partition, queues) in &snapshot.partitions {
            sums.add_partition(partition);
            queues.iter().for_each(|queue| sums.add_queue(queue));
        }
    }
    sums
}

fn add_shim(series: &mut Exposition, shim: &Shim, snapshot: &Snapshot) {
    let labels = Labels::default().with("shim", &shim.id);
    series.add(RECOVERING, labels.clone(), snapshot.recovering.into());
    for lane in Lane::ALL {
        let labels = labels.with("stream", lane.as_str());
        series.add(ATTACHED, labels.clone(), shim.is_attached(lane).into());
        series.add(UNSENT, labels, shim.unsent(lane) as f64);
    }
    add_stats(series, &labels, &shim.journal.stats());
    for (partition, queues) in &snapshot.partitions {
        let labels = labels.with("partition", &partition.name);
        add_partition(series, &labels, partition);
        scrape_queues::add(series, &labels, queues, &partition.capacity);
    }
}

fn add_stats(series: &mut Exposition, labels: &Labels, stats: &Stats) {
    series.add(REGISTRATIONS, labels.clone(), stats.registrations as f64);
    series.add(FAULTS, labels.clone(), stats.faults as f64);
    for (partition, counters) in &stats.partitions {
        let counts = [
            (ALL_ADMITTED, counters.admitted_applications),
            (ALL_COMPLETED, counters.completed_applications),
            (ALL_FAILED, counters.failed_applications),
            (ALL_ALLOCATIONS, counters.allocations),
            (ALL_RELEASES, counters.releases),
            (ALL_PREEMPTIONS, counters.preemptions),
        ];
        for (family, count) in counts {
            series.add(family, labels.with("partition", partition), count as f64);
        }
    }
    for (lane, counts) in Lane::ALL.iter().zip(stats.rejections) {
        let labels = labels.with("stream", lane.as_str());
        for (cause, count) in Cause::ALL.iter().zip(counts) {
            series.add(REJECTIONS, labels.with("reason", cause.as_str()), count as f64);
        }
    }
    for (kind, count) in EventKind::ALL.iter().zip(stats.events) {
        series.add(EVENTS, labels.with("kind", kind.as_str()), count as f64);
    }
    let bounds = WAIT_BUCKETS.iter().map(|bound| bound.as_secs_f64().to_string());
    let mut total = 0;
    for (bound, count) in bounds.chain(["+Inf".into()]).zip(stats.waits) {
        total += count;
        series.add_part(WAIT, "_bucket", labels.with("le", &bound), total as f64);
    }
    series.add_part(WAIT, "_sum", labels.clone(), stats.waited.as_secs_f64());
    series.add_part(WAIT, "_count", labels.clone(), total as f64);
}

fn add_partition(series: &mut Exposition, labels: &Labels, partition: &PartitionView) {
    let schedulable = partition.nodes.saturating_sub(partition.drained_nodes);
    series.add(NODES, labels.with("state", "schedulable"), schedulable as f64);
    series.add(NODES, labels.with("state", "drained"), partition.drained_nodes as f64);
    for (family, amounts) in [(CAPACITY, &partition.capacity), (FOREIGN, &partition.foreign)] {
        for (resource, amount) in scrape_queues::with_zeros(amounts, &partition.capacity) {
            series.add(family, labels.with("resource", &resource), amount);
        }
    }
    for state in ApplicationState::ALL {
        use ApplicationState::{Completed, Failed, Rejected};
        if !matches!(state, Completed | Failed | Rejected) {
            let count = partition.applications.get(state).copied().unwrap_or_default();
            series.add(APPLICATIONS, labels.with("state", state.as_str()), count as f64);
        }
    }
    series.add(PENDING_ASKS, labels.clone(), partition.pending_asks as f64);
    series.add(RUNNING, labels.clone(), partition.allocations as f64);
    series.add(RESERVATIONS, labels.clone(), partition.reservations as f64);
}
