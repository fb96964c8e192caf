//! Putting applications and asks in scheduling order.

use std::hint::black_box;

use allot::engine::{AskSpec, Command, PendingAsk};
use criterion::Criterion;

use crate::common::{queue_file, size};
use crate::rig::{Rig, add, application, ask, running_on};

/// Each application has its own priority and share, and an ask that no node can hold.
pub fn applications(criterion: &mut Criterion) {
    for (policy, count) in ["fair", "fifo"].into_iter().flat_map(|p| [(p, 10), (p, 100), (p, 1000)])
    {
        criterion.bench_function(&format!("order/{policy}/{count}"), |bencher| {
            let mut random = fastrand::Rng::with_seed(1);
            let mut rig = Rig::new(&queue_file(1, policy)).with_nodes(vec![size(64, 256); count]);
            rig.run((0..count).flat_map(|index| {
                let id = format!("app-{index}");
                let running = ask(&id, 0, &size(random.i64(1..=64), random.i64(1..=256)));
                let waiting = AskSpec { priority: random.i32(..) % 3, ..ask(&id, 1, &size(65, 1)) };
                [
                    add(application(&id, "root.q0")),
                    running_on(index, running),
                    Command::Ask(waiting),
                ]
            }));
            let order = || rig.engine.application_order("default", "root.q0").unwrap();
            assert_eq!(order().len(), count);
            bencher.iter(order);
        });
    }
}

/// One application of 10,000 asks, of which some already run.
pub fn pending_asks(criterion: &mut Criterion) {
    const ASKS: usize = 10_000;
    for (percent, priorities) in
        [100, 50, 10].into_iter().flat_map(|p| [1, 2, 5, 10].map(|n| (p, n)))
    {
        let name = format!("iterate/{percent}%-pending/{priorities}-priorities");
        criterion.bench_function(&name, |bencher| {
            let mut rig = Rig::new(&queue_file(1, "fifo")).with_nodes([size(10_000, 10_000)]);
            rig.run([add(application("app", "root.q0"))]);
            rig.run((0..ASKS).map(|index| {
                let priority = (index % priorities) as i32;
                if index % 100 < percent {
                    Command::Ask(AskSpec { priority, ..ask("app", index, &size(10_001, 1)) })
                } else {
                    running_on(0, AskSpec { priority, ..ask("app", index, &size(1, 1)) })
                }
            }));
            bencher.iter(|| {
                let mut visited = 0;
                let visit = |ask: PendingAsk<'_>| {
                    black_box(ask);
                    visited += 1;
                };
                rig.engine.visit_pending("default", "app", visit).unwrap();
                assert_eq!(visited, ASKS * percent / 100);
            });
        });
    }
}
