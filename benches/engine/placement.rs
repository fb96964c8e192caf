//! Taking in 10,000 asks and placing them.

use std::time::Duration;

use allot::engine::Command;
use allot::resource::Quantities;
use criterion::{Criterion, Throughput};

use crate::common::{self, mixed_shapes, queue_file, size};
use crate::rig::{Rig, add, application, ask, running_on};

const ASKS: usize = 10_000;
const APPLICATIONS: [&str; 2] = ["a", "b"];

pub fn equal_nodes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("place");
    group.throughput(Throughput::Elements(ASKS as u64));
    for nodes in [500, 1000, 2000, 5000] {
        let mut rig = None;
        group.bench_function(format!("{nodes}-nodes"), |bencher| {
            let rig = rig.get_or_insert_with(|| two_queues(vec![size(64, 256); nodes]));
            bencher.iter_custom(|runs| (0..runs).map(|_| place(rig, &[size(1, 4)], ASKS)).sum());
        });
    }
}

/// The full cluster has no room for 10,000 at once, so they come 1,000 at a time.
pub fn mixed_nodes(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("place-mixed");
    group.throughput(Throughput::Elements(ASKS as u64));
    let (nodes, shapes) = (common::mixed_nodes(5000), mixed_shapes());
    for (name, filled) in [("empty", 0), ("95%-full", nodes.len())] {
        let mut rig = None;
        group.bench_function(name, |bencher| {
            let rig = rig.get_or_insert_with(|| {
                let mut rig = two_queues(nodes.iter().map(|node| node.capacity.clone()));
                rig.run([add(application("resident", "root.q0"))]);
                rig.run((0..filled).map(|n| running_on(n, ask("resident", n, &nodes[n].resident))));
                rig
            });
            bencher
                .iter_custom(|runs| (0..runs * 10).map(|_| place(rig, &shapes, ASKS / 10)).sum());
        });
    }
}

fn two_queues(nodes: impl IntoIterator<Item = Quantities>) -> Rig {
    let mut rig = Rig::new(&queue_file(2, "fifo")).with_nodes(nodes);
    rig.run([add(application("a", "root.q0")), add(application("b", "root.q1"))]);
    rig
}

/// Leaves the cluster as it found it.
fn place(rig: &mut Rig, shapes: &[Quantities], count: usize) -> Duration {
    let asks = (0..count).map(|n| ask(APPLICATIONS[n % 2], n, &shapes[n % shapes.len()]));
    let settled = rig.run(asks.map(Command::Ask));
    assert_eq!(settled.allocated.len(), count);
    rig.release(settled.allocated);
    settled.took
}
