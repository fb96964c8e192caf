//! Gangs and preemption.

use std::sync::Arc;
use std::time::Duration;

use allot::engine::{ApplicationSpec, AskDetails, AskFlags, AskSpec, Command};
use criterion::{Criterion, SamplingMode};

use crate::common::{queue_file, size};
use crate::rig::{Rig, add, application, ask, remove, running_on};

const NODES: usize = 5000;
const PER_NODE: usize = 20;

/// From the arrival of a gang's application and 1,000 placeholders to their allocation.
pub fn gang(criterion: &mut Criterion) {
    let mut rig = None;
    criterion.bench_function("gang/1000-on-5000-nodes", |bencher| {
        let rig = rig.get_or_insert_with(|| {
            Rig::new(&queue_file(1, "fifo")).with_nodes(vec![size(64, 256); NODES])
        });
        bencher.iter_custom(|runs| (0..runs).map(|_| place_gang(rig)).sum());
    });
}

fn place_gang(rig: &mut Rig) -> Duration {
    let gang =
        ApplicationSpec { placeholder_ask: size(8000, 32_000), ..application("g", "root.q0") };
    let details = Arc::new(AskDetails { task_group: "workers".into(), ..AskDetails::default() });
    let members = (0..1000).map(|index| {
        let flags = AskFlags { placeholder: true, ..AskFlags::default() };
        Command::Ask(AskSpec {
            flags,
            details: Some(details.clone()),
            ..ask("g", index, &size(8, 32))
        })
    });
    let settled = rig.run([add(gang)].into_iter().chain(members));
    assert_eq!(settled.allocated.len(), 1000);
    rig.run([remove("g")]);
    settled.took
}

const PREEMPTION_QUEUES: &str = "
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    properties: {preemption.delay: 1s}
    queues:
    - name: borrower
    - {name: owner, resources: {guaranteed: {vcore: 1000, memory: 4000Gi}}}
";

struct Case {
    name: &'static str,
    cores_needed: i64,
    /// Of the allocation in this slot of this node.
    priority: fn(node: usize, slot: usize) -> i32,
}

/// One ask of a starved queue, on 5,000 nodes that 100,000 allocations fill.
pub fn preemption(criterion: &mut Criterion) {
    let cases = [
        // Any allocation will do.
        Case { name: "easy", cores_needed: 1, priority: |_, _| 0 },
        // Each node has a few cheap victims, but never the eight that are needed,
        // so no node can be taken for the best without a look at the others.
        Case {
            name: "hard",
            cores_needed: 8,
            priority: |node, slot| {
                if slot < 4 { 0 } else { 1 + ((node * 31 + slot * 7) % 97) as i32 }
            },
        },
    ];
    let mut group = criterion.benchmark_group("preempt-among-100000");
    group.sampling_mode(SamplingMode::Flat);
    for case in &cases {
        let mut rig = None;
        group.bench_function(case.name, |bencher| {
            let rig = rig.get_or_insert_with(|| borrowed_cluster(case));
            bencher.iter_custom(|runs| (0..runs).map(|_| preempt(rig, case)).sum());
        });
    }
}

fn borrowed_cluster(case: &Case) -> Rig {
    let mut rig = Rig::new(PREEMPTION_QUEUES).with_nodes(vec![size(20, 80); NODES]);
    rig.run((0..1000).map(|index| add(application(&format!("b{index}"), "root.borrower"))));
    rig.run((0..NODES * PER_NODE).map(|index| borrower(case, index)));
    rig
}

fn borrower(case: &Case, index: usize) -> Command {
    let (node, slot) = (index / PER_NODE, index % PER_NODE);
    let flags = AskFlags { allow_preempt_self: true, ..AskFlags::default() };
    let ask = ask(&format!("b{}", index % 1000), index, &size(1, 4));
    running_on(node, AskSpec { flags, priority: (case.priority)(node, slot), ..ask })
}

/// Times the ask's arrival and the choice of victims, then puts the victims back.
fn preempt(rig: &mut Rig, case: &Case) -> Duration {
    let flags = AskFlags { allow_preempt_other: true, ..AskFlags::default() };
    let need = size(case.cores_needed, case.cores_needed * 4);
    let starved = AskSpec { flags, priority: 100, ..ask("owner", 0, &need) };
    let arrival = rig.run([add(application("owner", "root.owner")), Command::Ask(starved)]);
    rig.now = rig.now + Duration::from_millis(1500);
    let choice = rig.run([]);
    assert_eq!(choice.released.len() as i64, case.cores_needed);

    let confirmed = rig.run(choice.released.iter().cloned().map(Command::Release));
    assert_eq!(confirmed.allocated.len(), 1);
    rig.run([remove("owner")]);
    rig.run(choice.released.iter().map(|victim| {
        let (_, index) = victim.key.rsplit_once('-').unwrap();
        borrower(case, index.parse().unwrap())
    }));
    arrival.took + choice.took
}

/// A copy of an engine with 5,000 nodes and 100,000 asks, half of which run.
pub fn copy(criterion: &mut Criterion) {
    let mut rig = None;
    criterion.bench_function("copy/100000-asks-on-5000-nodes", |bencher| {
        let rig = rig.get_or_insert_with(|| {
            let mut rig = Rig::new(&queue_file(10, "fifo")).with_nodes(vec![size(10, 40); NODES]);
            let name = |index: usize| format!("a{}", index % 1000);
            rig.run((0..1000).map(|it| add(application(&name(it), &format!("root.q{}", it % 10)))));
            rig.run((0..100_000).map(|it| Command::Ask(ask(&name(it), it, &size(1, 4)))));
            rig
        });
        bencher.iter_with_large_drop(|| rig.engine.clone());
    });
}
