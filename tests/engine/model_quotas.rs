//! Under quotas for models of GPU, no ask waits while some model has room and quota for it.

use fastrand::Rng;

use crate::harness::*;

const MODELS: [&str; 2] = ["H100", "A10"];
const NODES: usize = 4;
const LEAVES: usize = 6;
/// Those of a node.
const GPUS: i64 = 4;
const CORES: i64 = 40;

struct Job {
    leaf: usize,
    user: usize,
    gpus: i64,
    cores: i64,
    /// Its model is the remainder by two.
    node: Option<usize>,
}

/// The GPUs of each model that some jobs may have together.
struct Quota {
    most: [i64; 2],
    counts: Box<dyn Fn(&Job) -> bool>,
}

fn amounts(most: [i64; 2]) -> String {
    format!("{GPU}:H100={},{GPU}:A10={}", most[0], most[1])
}

/// Two parents have the leaves in turn, and the first limits each user.
fn queues(random: &mut Rng) -> (Vec<String>, Vec<Quota>) {
    let [of_parent, of_user] = [4..8, 1..5].map(|it| [(); 2].map(|()| random.i64(it.clone())));
    let mut rows = vec![
        "root reservation.delay:off".to_owned(),
        format!("p0 user[*]:{}", amounts(of_user)),
        format!("p1 max:{}", amounts(of_parent)),
    ];
    let mut quotas = vec![Quota { most: of_parent, counts: Box::new(|it| it.leaf % 2 == 1) }];
    for user in 0..2 {
        let counts = Box::new(move |it: &Job| it.leaf.is_multiple_of(2) && it.user == user);
        quotas.push(Quota { most: of_user, counts });
    }
    for leaf in 0..LEAVES {
        let most = [(); 2].map(|()| random.i64(0..=4));
        rows.push(format!("p{}.q{leaf} max:{}", leaf % 2, amounts(most)));
        quotas.push(Quota { most, counts: Box::new(move |it| it.leaf == leaf) });
    }
    (rows, quotas)
}

/// With `job` there too, whatever `jobs` has.
fn has_room(jobs: &[(String, Job)], quotas: &[Quota], job: &Job, node: usize) -> bool {
    let sum = |counts: &dyn Fn(&Job) -> bool, of: fn(&Job) -> i64| {
        jobs.iter().map(|it| &it.1).filter(|it| counts(it)).map(of).sum::<i64>() + of(job)
    };
    let is_there = |it: &Job| it.node == Some(node);
    let is_within = |quota: &Quota| {
        let counts = |it: &Job| (quota.counts)(it) && it.node.is_some_and(|it| it % 2 == node % 2);
        !(quota.counts)(job) || sum(&counts, |it| it.gpus) <= quota.most[node % 2]
    };
    sum(&is_there, |it| it.gpus) <= GPUS
        && sum(&is_there, |it| it.cores) <= CORES
        && quotas.iter().all(is_within)
}

#[test]
fn no_ask_starts_without_quota_for_its_model_or_waits_with_it() {
    Seeds { steps: 2_000 }.run(|seed| {
        let (random, mut jobs) = (&mut Rng::with_seed(seed), Vec::<(String, Job)>::new());
        let (rows, quotas) = queues(random);
        let mut sim = Sim::with_config(config(&rows));
        for index in 0..NODES {
            let label = format!("nvidia.com/gpu.product={}", MODELS[index % 2]);
            sim.send(
                node(&index.to_string(), &format!("vcore={CORES},{GPU}={GPUS}")).labels(&label),
            );
        }
        for step in 0..100 {
            let running: Vec<_> = (0..jobs.len()).filter(|it| jobs[*it].1.node.is_some()).collect();
            if let Some(ended) = random.choice(running).filter(|_| random.u8(..5) < 2) {
                sim.send(remove_app(&jobs.remove(ended).0));
            } else {
                let (leaf, user) = (random.usize(..LEAVES), random.usize(..2));
                let (gpus, cores) = (random.i64(1..=2), random.i64(8..=11));
                let (name, queue) = (format!("j{step}"), format!("p{}.q{leaf}", leaf % 2));
                sim.tell(app(&name, &queue).user(&format!("u{user}"), &[]));
                sim.send(ask(&name, &format!("vcore={cores},{GPU}={gpus}")));
                jobs.push((name, Job { leaf, user, gpus, cores, node: None }));
            }
            for key in sim.placed().split_whitespace() {
                let at = jobs.iter().position(|it| it.0 == application_of(key)).unwrap();
                let node = sim.node_of(key).parse().unwrap();
                assert!(has_room(&jobs, &quotas, &jobs[at].1, node), "{key} has no room");
                jobs[at].1.node = Some(node);
            }
            for (name, job) in jobs.iter().filter(|it| it.1.node.is_none()) {
                assert!(!(0..NODES).any(|it| has_room(&jobs, &quotas, job, it)), "{name} waits");
            }
        }
        100
    });
}
