//! The router, polling real engines in virtual time.

use std::sync::Arc;
use std::time::Duration;

use allot::config::{Config, User};
use allot::engine::Time;
use allot::federation::{Figures, Job, Layout, Outage, Policy, Router, Settings, Weighting};
use allot::grpc::load;
use allot::simulate::Cluster;
use allot::simulate::workload::{self, Node};
use allot_harness::queues;

struct Federation {
    router: Router,
    clusters: Vec<(Cluster, Arc<Layout>)>,
    now: Time,
}

/// Members `m0`, `m1` and so on, each of a queue file, a number of nodes and their size.
fn federation(policy: Policy, members: &[(&str, usize, &str)]) -> Federation {
    let cluster = |&(config, count, size): &(&str, usize, &str)| {
        let config = Arc::new(Config::parse(config).unwrap());
        let node = |n: usize| Node {
            model: None,
            id: n.to_string().into(),
            capacity: size.parse().unwrap(),
        };
        let layout = Arc::new(Layout::new(&config, "default").unwrap());
        (Cluster::new(config, &Vec::from_iter((0..count).map(node))).unwrap(), layout)
    };
    let weighting = Weighting { min_pending: 0, max_pending: 4, ..Weighting::default() };
    let settings = Settings { policy, weighting, ..Settings::default() };
    let router = Router::new(settings, (0..members.len()).map(|m| format!("m{m}").into()), 1);
    let clusters = members.iter().map(cluster).collect();
    let mut federation = Federation { router, clusters, now: Time(0) };
    federation.poll();
    federation
}

impl Federation {
    fn figures(&self, member: usize, shim_connected: bool) -> Figures {
        let (cluster, layout) = &self.clusters[member];
        let mut load = load::of_engine(cluster.engine(), "default").unwrap();
        load.shim_connected = shim_connected;
        Figures::new(&load, layout.clone())
    }

    fn poll(&mut self) {
        for member in 0..self.clusters.len() {
            self.router.end_poll(self.now, member, Ok(self.figures(member, true)));
        }
    }

    /// Submits jobs of one pod to a member, and polls.
    fn run(&mut self, member: usize, queue: &str, count: usize, size: &str) {
        let (resources, run_time) = (size.parse().unwrap(), Duration::from_secs(100));
        let job = workload::Job { queue: queue.into(), resources, run_time, ..<_>::default() };
        let (cluster, _) = &mut self.clusters[member];
        (0..count).for_each(|_| cluster.submit(job.clone()));
        cluster.advance(Duration::ZERO);
        self.poll();
    }

    /// How many of so many routes go to each member.
    fn spread(&mut self, count: usize, job: &Job) -> Vec<usize> {
        let mut counts = vec![0; self.clusters.len()];
        (0..count).for_each(|_| counts[self.router.route(self.now, job).unwrap()] += 1);
        counts
    }

    fn reasons(&self, job: &Job) -> Vec<String> {
        self.router.verdicts(self.now, job).into_iter().map(|verdict| verdict.reason).collect()
    }

    fn starts_now(&self, job: &Job) -> Vec<bool> {
        self.router.verdicts(self.now, job).iter().map(|verdict| verdict.starts_now).collect()
    }
}

fn job(minimum: &str, pods: u32) -> Job {
    Job {
        queue: "ml".into(),
        user: User { name: "ann".into(), groups: vec!["staff".into()] },
        tags: [("namespace".into(), "ml".into())].into(),
        minimum: minimum.parse().unwrap(),
        pods,
    }
}

fn limited(limit: &str) -> String {
    queues(&[&format!("{{name: ml, limits: [{{{limit}, maxresources: {{vcore: 2}}}}]}}")])
}

#[test]
fn a_member_that_could_never_run_the_job_is_left_out_with_the_reason() {
    let plain = queues(&["{name: ml}"]);
    let rule = |rule: &str| {
        plain.replace("    queues:", &format!("    placementrules: [{rule}]\n    queues:"))
    };
    let templated = "partitions: [{name: default, placementrules: [{name: provided, create: true}], \
        queues: [{name: root, submitacl: '*', childtemplate: {resources: {max: {vcore: 3}}}}]}]";
    let cases = [
        (queues(&["{name: web}"]), 2, "vcore=8", "it has no queue root.ml"),
        (queues(&["{name: default}"]), 2, "vcore=8", "it has no queue root.ml"),
        (queues(&["{name: ml, parent: true}"]), 2, "vcore=8", "root.ml is a parent queue"),
        (plain.replace("'*'", "bob"), 2, "vcore=8", "root.ml denies the user \"ann\""),
        (rule("{name: user, create: true}"), 2, "vcore=8", "rules give root.ann, not root.ml"),
        (
            queues(&["{name: ml, resources: {max: {vcore: 7}}}"]),
            2,
            "vcore=8",
            "max of root.ml is 7",
        ),
        (templated.to_owned(), 2, "vcore=8", "the max of root.ml is 3"),
        (limited("users: ['*']"), 2, "vcore=8", "the user's limit in root.ml is 2"),
        (limited("groups: [staff]"), 2, "vcore=8", "the group's limit in root.ml is 2"),
        (plain.clone(), 0, "vcore=8", "it has no node"),
        (plain.clone(), 1, "vcore=6", "the job needs 8 vcore, and its nodes have 6"),
        (plain.clone(), 9, "memory=1Gi", "the job needs 8 vcore, and its nodes have 0"),
        (plain.clone(), 9, "vcore=3", "even empty, its nodes cannot hold 2 × vcore=4"),
    ];
    let members: Vec<_> =
        cases.iter().map(|(config, count, size, _)| (&**config, *count, *size)).collect();
    let (wanted, others_limit) = (job("vcore=8", 2), limited("users: [bob]"));
    for policy in Policy::ALL {
        let refusal = federation(policy, &members).router.route(Time(0), &wanted).unwrap_err();
        assert!(!refusal.is_temporary);
        for (verdict, (.., expected)) in refusal.verdicts.iter().zip(&cases) {
            assert!(!verdict.eligible && verdict.reason.contains(expected), "{verdict:?}");
            assert!(refusal.to_string().contains(&verdict.reason));
        }
        let with_one_more = [&members[..], &[(&others_limit, 2, "vcore=4")]].concat();
        assert_eq!(federation(policy, &with_one_more).spread(20, &wanted)[cases.len()], 20);
    }
}

#[test]
fn without_a_user_or_a_pod_count_those_checks_are_skipped() {
    let closed = limited("users: ['*']").replacen("'*'", "bob", 1);
    let mut federation = federation(Policy::Headroom, &[(&closed, 9, "vcore=1")]);
    assert_eq!(federation.spread(1, &Job { user: User::default(), ..job("vcore=8", 0) }), [1]);
}

#[test]
fn load_draws_by_the_weights_and_random_does_not() {
    for (policy, expected) in [(Policy::Load, [4000, 2000, 0]), (Policy::Random, [2000; 3])] {
        let mut federation = federation(policy, &[("", 1, "vcore=1"); 3]);
        federation.run(1, "root.ml", 3, "vcore=1");
        federation.run(2, "root.ml", 9, "vcore=1");
        let members = federation.router.report(Time(0)).members;
        let loads: Vec<_> = members.iter().map(|member| (member.pending, member.weight)).collect();
        assert_eq!(loads, [(0, 1.0), (2, 0.5), (8, 0.0)]);
        let counts = federation.spread(6000, &job("vcore=1", 1));
        assert!(counts.iter().zip(expected).all(|(n, e)| n.abs_diff(e) <= e / 15), "{counts:?}");
    }
}

#[test]
fn a_weight_of_zero_is_no_refusal_when_nobody_else_can_run_the_job() {
    let mut federation = federation(Policy::Load, &[("", 1, "vcore=1"), ("", 1, "vcore=2")]);
    federation.run(1, "root.ml", 9, "vcore=1");
    assert_eq!(federation.spread(10, &job("vcore=2", 1)), [0, 10]);
}

#[test]
fn a_burst_between_two_polls_is_spread_by_size() {
    let members = [("", 8, "vcore=10"), ("", 4, "vcore=10"), ("", 2, "vcore=10")];
    let mut federation = federation(Policy::Headroom, &members);
    assert_eq!(federation.spread(70, &job("vcore=2", 1)), [40, 20, 10]);
    assert_eq!(federation.starts_now(&job("vcore=2", 1)), [false; 3]);
    assert_eq!(federation.spread(70, &job("vcore=2", 1)), [40, 20, 10]);
    federation.poll();
    assert_eq!(federation.spread(70, &job("", 0)), [40, 20, 10]);
}

#[test]
fn what_is_routed_during_a_poll_still_counts_after_it() {
    let mut federation = federation(Policy::Headroom, &[("", 1, "vcore=10")]);
    federation.spread(3, &job("vcore=1", 1));
    federation.router.begin_poll(0);
    federation.spread(2, &job("vcore=1", 1));
    federation.poll();
    assert_eq!(federation.router.report(Time(0)).members[0].routed, 2);
}

#[test]
fn room_in_pieces_or_behind_a_quota_does_not_start_a_job() {
    let capped = queues(&["{name: ml, resources: {max: {vcore: 6}}}"]);
    let few_slots = queues(&["{name: ml, maxapplications: 1}"]);
    let members = [
        ("", 10, "vcore=4"),
        (&capped, 9, "vcore=4"),
        (&few_slots, 9, "vcore=4"),
        ("", 1, "vcore=8"),
    ];
    let mut federation = federation(Policy::Headroom, &members);
    federation.run(0, "root.ml", 10, "vcore=1");
    (1..4).for_each(|member| federation.run(member, "root.ml", 1, "vcore=4"));
    assert_eq!(federation.starts_now(&job("vcore=4", 1)), [false, false, false, true]);
    assert_eq!(federation.spread(1, &job("vcore=4", 1)), [0, 0, 0, 1]);
}

#[test]
fn a_backlog_that_its_own_queue_holds_back_takes_no_room_from_another() {
    let config =
        queues(&["{name: ml}", "{name: etl, queues: [{name: a}], resources: {max: {vcore: 2}}}"]);
    let mut federation =
        federation(Policy::Headroom, &[(&config, 1, "vcore=8"), ("", 1, "vcore=8")]);
    federation.run(0, "root.etl.a", 50, "vcore=1");
    federation.run(1, "root.etl", 2, "vcore=5");
    assert_eq!(federation.starts_now(&job("vcore=2", 1)), [true, false]);
    assert!(federation.reasons(&job("vcore=2", 1))[1].contains("other work waits"));
}

#[test]
fn when_all_are_full_the_shortest_backlog_for_its_size_wins() {
    let mut federation = federation(Policy::Headroom, &[("", 1, "vcore=4"), ("", 10, "vcore=4")]);
    federation.run(0, "root.ml", 4 + 4, "vcore=1");
    federation.run(1, "root.ml", 40 + 20, "vcore=1");
    assert_eq!(federation.spread(10, &job("vcore=1", 1)), [0, 10]);
}

#[test]
fn many_kinds_of_node_are_rounded_so_that_never_and_now_stay_true() {
    let size = |n: i64| [("vcore", 1000 + 7 * n), ("memory", (1 << 30) + 4099 * n)];
    let node = |n: i64| Node {
        model: None,
        id: n.to_string().into(),
        capacity: size(n).into_iter().collect(),
    };
    let cluster =
        Cluster::new(Arc::new(Config::parse("").unwrap()), &Vec::from_iter((0..2000).map(node)));
    let load = load::of_engine(cluster.unwrap().engine(), "default").unwrap();
    assert_eq!(load.capacity["vcore"], (0..2000).map(|n| size(n)[0].1).sum::<i64>());
    for (sets, bounds) in [(load.node_sizes, 14_993..17_000), (load.node_rooms, 13_000..14_994)] {
        assert!(sets.len() <= 128 && sets.iter().map(|set| set.count).sum::<u64>() == 2000);
        assert!(bounds.contains(&sets.iter().map(|set| set.each["vcore"]).max().unwrap()));
    }
}

#[test]
fn a_member_out_of_service_gets_nothing_and_returns_by_itself() {
    for policy in Policy::ALL {
        let mut federation = federation(policy, &[("", 1, "vcore=1"); 6]);
        let wanted = job("vcore=1", 1);
        federation.now = Time::from_unix_seconds(31);
        let now = federation.now;
        federation.router.end_poll(now, 0, Err(Outage::Slow));
        federation.router.end_poll(now, 1, Err(Outage::Down("refused".into())));
        federation.router.end_poll(now, 3, Ok(federation.figures(3, false)));
        federation.router.set_drained(4, true);
        federation.router.end_poll(now, 5, Ok(federation.figures(5, true)));
        assert_eq!(federation.spread(30, &wanted), [0, 0, 0, 0, 0, 30]);

        federation.router.set_drained(5, true);
        let refusal = federation.router.route(now, &wanted).unwrap_err();
        assert!(refusal.is_temporary);
        let expected = "no member can take the job
  m0: it is slow: no answer within 1s
  m1: it is down: refused
  m2: its figures are stale: they are over 30s old
  m3: its figures are stale: its shim has been away for over 30s
  m4, m5: it is drained";
        assert_eq!(refusal.to_string(), expected);

        federation.poll();
        let counts = federation.spread(100, &wanted);
        assert!(counts[..4].iter().all(|count| *count > 0) && counts[4..] == [0, 0], "{counts:?}");
    }
}

#[test]
fn the_largest_amounts_do_not_wrap() {
    let most = format!("gold={}", i64::MAX);
    let mut federation = federation(Policy::Headroom, &[("", 3, &most)]);
    for pods in [0, 1, u32::MAX] {
        assert_eq!(federation.spread(3, &job(&most, pods)), [3]);
    }
    assert_eq!(federation.starts_now(&job("gold=1", 1)), [false]);
}
