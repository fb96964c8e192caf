//! Placing applications and asks in scheduling order, from the moment that there is room.

use std::time::Duration;

use allot::engine::{AskSpec, Command, NodeAction, NodeCommand};
use criterion::Criterion;

use crate::common::{node_id, queue_file, size};
use crate::rig::{Rig, add, application, ask, running_on};

fn one_large_node(policy: &str) -> Rig {
    Rig::new(&queue_file(1, policy)).with_nodes([size(1_000_000, 1_000_000)])
}

/// The asks arrive while the node is drained. What is timed begins when it takes work again.
fn place_in_order(rig: &mut Rig, asks: &[AskSpec]) -> Duration {
    let node = |action| {
        Command::Node(Box::new(NodeCommand { id: node_id(0).into(), action, ..<_>::default() }))
    };
    rig.run([node(NodeAction::Drain)].into_iter().chain(asks.iter().cloned().map(Command::Ask)));
    let settled = rig.run([node(NodeAction::Undrain)]);
    assert_eq!(settled.allocated.len(), asks.len());
    rig.release(settled.allocated);
    settled.took
}

/// Each application has its own priority and share, and one ask.
pub fn applications(criterion: &mut Criterion) {
    for (policy, count) in ["fair", "fifo"].into_iter().flat_map(|p| [(p, 10), (p, 100), (p, 1000)])
    {
        criterion.bench_function(&format!("order/{policy}/{count}"), |bencher| {
            let (mut random, mut rig) = (fastrand::Rng::with_seed(1), one_large_node(policy));
            let mut waiting = Vec::new();
            for id in (0..count).map(|index| format!("app-{index}")) {
                let running = ask(&id, 0, &size(random.i64(1..=64), random.i64(1..=256)));
                rig.run([add(application(&id, "root.q0")), running_on(0, running)]);
                waiting.push(AskSpec { priority: random.i32(..) % 3, ..ask(&id, 1, &size(1, 1)) });
            }
            bencher.iter_custom(|runs| (0..runs).map(|_| place_in_order(&mut rig, &waiting)).sum());
        });
    }
}

/// One application of 10,000 asks.
pub fn pending_asks(criterion: &mut Criterion) {
    for priorities in [1, 2, 5, 10] {
        criterion.bench_function(&format!("order/10000-asks/{priorities}-priorities"), |bencher| {
            let mut rig = one_large_node("fifo");
            rig.run([add(application("app", "root.q0"))]);
            let one = |index: usize| AskSpec {
                priority: (index % priorities) as i32,
                ..ask("app", index, &size(1, 1))
            };
            let waiting: Vec<_> = (0..10_000).map(one).collect();
            bencher.iter_custom(|runs| (0..runs).map(|_| place_in_order(&mut rig, &waiting)).sum());
        });
    }
}
