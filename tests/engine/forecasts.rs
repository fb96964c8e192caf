//! Forecasts and accounts against what the simulator then does, on random workloads.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use allot::engine::{Account, Engine};
use allot::forecast::{Budget, Forecast, Outlook};
use allot::simulate::workload::{Job, Node};
use allot::simulate::{Cluster, RunEnd};
use fastrand::Rng;

use crate::harness::*;

fn cluster(rng: &mut Rng, kind: usize) -> Cluster {
    let queues = [
        ["a", "b", "c"],
        ["a guaranteed:8", "b guaranteed:8", "c max:12"],
        ["a user[*]:12", "b apps:2", "c priority.offset:1"],
    ];
    let capacity = amount("vcore=8,nvidia.com/gpu=4");
    let node =
        |number| Node { id: format!("n{number}").into(), capacity: capacity.clone(), model: None };
    let nodes: Vec<_> = (0..rng.u32(2..6)).map(node).collect();
    Cluster::new(config(&queues[kind]), &nodes).unwrap()
}

/// Each declares just how long it runs. No two end at once, for which a shim may choose any order.
fn jobs(rng: &mut Rng, count: usize, gap: Duration) -> Vec<Job> {
    let sizes = ["1", "2", "5", "vcore=1,nvidia.com/gpu=0.4", "vcore=2,nvidia.com/gpu=2"];
    let mut submit = Duration::ZERO;
    let job = |_| {
        submit += gap.mul_f64(2.0 * rng.f64());
        let run_time = gap.mul_f64(1.0 + 30.0 * rng.f64());
        let pods = rng.choice([1, 1, 1, 2]).unwrap();
        Job {
            queue: rng.choice(["root.a", "root.b", "root.c"]).unwrap().into(),
            user: rng.choice(["ann", "bob"]).unwrap().into(),
            resources: amount(rng.choice(sizes).unwrap()),
            priority: rng.choice([0, 0, 0, 1]).unwrap(),
            max_run_time: Some(run_time),
            gang: pods > 1,
            submit,
            run_time,
            pods,
            ..Job::default()
        }
    };
    (0..count).map(job).collect()
}

#[test]
fn with_exact_run_times_and_no_later_arrivals_the_forecast_is_exact() {
    Seeds { steps: 1_000 }.run(|seed| {
        let mut rng = Rng::with_seed(seed);
        let kind = rng.usize(..3);
        let (mut cluster, mut jobs) =
            (cluster(&mut rng, kind), jobs(&mut rng, 60, Duration::from_secs(20)));
        // The simulator submits an evicted gang as a new application, which is a later arrival.
        jobs.iter_mut().filter(|_| kind == 1).for_each(|job| (job.gang, job.pods) = (false, 1));
        for job in &jobs {
            cluster.run_before(job.submit).unwrap();
            cluster.submit(job.clone());
            cluster.advance(job.submit);
        }
        let (now, began) = (cluster.time(), jobs.last().unwrap().submit);
        let forecast = |engine| Forecast::new(&Rc::new(engine), now, None, Budget(None));
        let mut original = cluster.engine().clone();
        original.start_afresh();
        let restored = Engine::restore(original.snapshot(now)).unwrap();
        let [original, restored, forecast] =
            [original, restored, cluster.engine().clone()].map(forecast);
        cluster.run(&[], drop).unwrap();
        let mut checked = 1;
        for (index, job) in cluster.finish().jobs.iter().enumerate() {
            let Some(wait) = job.admitted.filter(|at| *at > began).map(|at| at - began) else {
                continue;
            };
            let at = now + wait;
            let id = format!("job-{}", index + 1);
            let exact = Outlook::Range { earliest: at, likely: at, latest: Some(at) };
            assert_eq!(forecast.of(&id, None).outlook, exact, "{id}");
            assert_eq!(restored.of(&id, None), original.of(&id, None), "{id} in a snapshot");
            checked += 1;
        }
        checked
    });
}

#[test]
fn the_accounts_of_a_month_are_the_simulators_own() {
    let mut rng = Rng::with_seed(1);
    let nodes = ["n1", "n2", "n3"].map(|id| Node {
        id: id.into(),
        capacity: amount("vcore=16,nvidia.com/gpu=8"),
        model: None,
    });
    let mut cluster =
        Cluster::new(config(&["a guaranteed:24", "b guaranteed:16", "c"]), &nodes).unwrap();
    cluster.run(&jobs(&mut rng, 2_160, Duration::from_secs(1_200)), drop).unwrap();
    let mut counted = BTreeMap::<_, Account>::new();
    for account in cluster.engine().clone().take_accounts(cluster.time()) {
        counted.entry((account.queue.clone(), account.user.clone())).or_default().add(&account);
    }
    let record = cluster.finish();
    assert_eq!(counted.len(), 6);
    for ((queue, user), account) in &counted {
        let is_theirs = |job: &Job| (&job.queue, &job.user) == (queue, user);
        for resource in ["vcore", GPU] {
            let (mut used, mut lost) = (0.0, 0.0);
            for run in &record.runs {
                let job = &record.jobs[run.job].job;
                let units =
                    job.resources.exact().find(|(name, _)| *name == resource && is_theirs(job));
                let units = units.map_or(0, |(_, thousandths)| thousandths);
                let seconds = units as f64 / 1000.0 * (run.end - run.start).as_secs_f64();
                used += seconds;
                lost += if run.ended_by == RunEnd::Preemption { seconds } else { 0.0 };
            }
            for (counted, own) in [(&account.used, used), (&account.lost, lost)] {
                let counted = counted.get(resource).copied().unwrap_or(0.0);
                assert!(
                    (counted - own).abs() < 0.01,
                    "{queue} {user} {resource}: {counted} for {own}"
                );
            }
        }
    }
    assert!(counted.values().any(|it| !it.lost.is_empty()));
}
