//! Runs in virtual time whose figures can be worked out on paper.

use std::sync::Arc;
use std::time::Duration;

use allot::config::Config;
use allot::simulate::workload::{Job, Node, Workload};
use allot::simulate::{Cluster, Fate, RunEnd, run_virtual};

use crate::support::{TWO_TEAMS, shipped, simulate};

#[test]
fn ten_jobs_in_line_for_one_core_give_every_measure() {
    let workload = "
nodes: [{resources: {vcore: 1}}]
jobs: [{count: 10, resources: {vcore: 1}, runtime: 10s}]";
    let report = simulate(&[("w.yaml", workload)], &["w.yaml"]).unwrap();
    for (heading, expected) in [
        ("P50 job create-to-start latency (ms)", 40_000.0),
        ("P90 job create-to-start latency (ms)", 80_000.0),
        ("P50 job start-to-complete latency (ms)", 10_000.0),
        ("P90 job start-to-complete latency (ms)", 10_000.0),
        ("Max job throughput (jobs/s)", 0.1),
        ("Total jobs", 10.0),
        ("Total pods", 10.0),
        ("Duration (s)", 100.0),
        ("Avg pod waiting time (s)", 45.0),
        ("P90 pod waiting time (s)", 80.0),
        ("Avg pod completion time (s)", 10.0),
        ("P90 pod completion time (s)", 10.0),
        ("Use while work waits (%)", 100.0),
        ("Preempted pods", 0.0),
        ("Unfinished jobs", 0.0),
        ("Mean bounded slowdown", 5.5),
        ("Longest wait (s)", 90.0),
    ] {
        assert_eq!(report.figure(heading), expected, "{heading}");
    }
}

#[test]
fn jobs_that_all_start_at_once_have_a_throughput() {
    let workload = "
nodes: [{resources: {vcore: 120}}]
jobs: [{count: 120, resources: {vcore: 1}, runtime: 1s}]";
    let report = simulate(&[("w.yaml", workload)], &["w.yaml"]).unwrap();
    assert_eq!(report.figure("Max job throughput (jobs/s)"), 2.0);
    assert_eq!(report.rows()[0]["Use while work waits (%)"], "");
}

#[test]
fn a_gang_waits_for_all_its_room_and_a_plain_job_does_not() {
    let waits = |gang: bool| {
        let workload = format!(
            "
nodes: [{{resources: {{vcore: 4}}}}]
jobs:
- {{resources: {{vcore: 1}}, runtime: 10s}}
- {{pods: 4, gang: {gang}, resources: {{vcore: 1}}, runtime: 20s, arrivals: {{start: 1s}}}}"
        );
        simulate(&[("w.yaml", &workload)], &["w.yaml"]).unwrap().figure("Avg pod waiting time (s)")
    };
    assert_eq!(waits(true), 4.0 * 9.0 / 5.0);
    assert_eq!(waits(false), 9.0 / 5.0);
}

fn borrower_and_owner(borrower: &str) -> String {
    format!(
        "
config: q.yaml
nodes: [{{resources: {{vcore: 4}}}}]
jobs:
- {{name: borrower, queue: a, {borrower}, resources: {{vcore: 1}}, runtime: 100s}}
- {{name: owner, queue: b, resources: {{vcore: 2}}, runtime: 10s, arrivals: {{start: 9s}}}}"
    )
}

#[test]
fn preempted_pods_run_again_and_count_only_then() {
    let workload = borrower_and_owner("count: 4");
    let report = simulate(&[("w.yaml", &workload), ("q.yaml", TWO_TEAMS)], &["w.yaml"]).unwrap();
    // Two are preempted at 10 s, and start from nothing at 20 s.
    assert_eq!(report.figure("Preempted pods"), 2.0);
    assert_eq!(report.figure("Duration (s)"), 120.0);
    assert_eq!(report.figure("Total pods"), 5.0);
    assert_eq!(report.figure("Avg pod waiting time (s)"), (20.0 + 20.0 + 1.0) / 5.0);
    // Of 4 cores for 20 s, the victims' 2 for 10 s came to nothing.
    assert_eq!(report.figure("Use while work waits (%)"), 75.0);
    let victims =
        serde_json::json!([{"queue": "root.a", "class": "borrower", "pods": 2, "lost": 20.0}]);
    assert_eq!(report.drawn()["victims"], victims);
}

#[test]
fn a_preempted_gang_starts_again_whole() {
    let workload = borrower_and_owner("count: 2, pods: 2, gang: true");
    let report = simulate(&[("w.yaml", &workload), ("q.yaml", TWO_TEAMS)], &["w.yaml"]).unwrap();
    assert_eq!(report.figure("Preempted pods"), 2.0);
    assert_eq!(report.figure("Duration (s)"), 120.0);
    assert_eq!(report.figure("P90 job start-to-complete latency (ms)"), 100_000.0);
    assert_eq!(report.figure("Unfinished jobs"), 0.0);
}

#[test]
fn each_config_and_the_baseline_get_a_row() {
    let capped = TWO_TEAMS.replace("guaranteed", "max");
    let workload = "
nodes: [{resources: {vcore: 4}}]
jobs: [{queue: a, count: 4, resources: {vcore: 1}, runtime: 10s}]";
    let files = [("w.yaml", workload), ("open.yaml", TWO_TEAMS), ("capped.yaml", &capped)];
    let args = ["w.yaml", "--config", "open.yaml", "--config", "capped.yaml", "--baseline"];
    let rows = simulate(&files, &args).unwrap().rows();
    let durations: Vec<_> = rows.iter().map(|r| (&*r["Config"], &*r["Duration (s)"])).collect();
    assert_eq!(
        durations,
        [("open.yaml", "10.000"), ("capped.yaml", "20.000"), ("baseline", "10.000")]
    );
}

#[test]
fn the_same_seed_gives_the_same_bytes() {
    let workload = shipped("gpu-day.yaml");
    let run = |seed| simulate(&[], &[workload.to_str().unwrap(), "--seed", seed]).unwrap();
    let (first, again, other) = (run("7"), run("7"), run("8"));
    assert!(first.csv == again.csv && first.html == again.html);
    assert_ne!(first.csv, other.csv);
    assert_eq!(first.figure("Unfinished jobs"), 0.0);
}

#[test]
fn kueue_baseline_keeps_the_cluster_busy_and_large_jobs_wait_least() {
    let mut workload = Workload::load(&shipped("kueue-baseline.yaml"), None).unwrap();
    // The five groups are alike and borrow nothing from each other. All take minutes in a debug build.
    workload.jobs.retain(|job| job.queue.contains("g1."));
    workload.nodes.truncate(6);
    let config = Arc::new(Config::load(workload.config.as_ref().unwrap()).unwrap());
    let record = run_virtual(&workload, config.clone(), |_| {}).unwrap();
    let [small, medium, large] = ["small", "medium", "large"].map(|class| {
        let completed = record.runs.iter().filter(|run| run.ended_by == RunEnd::Completion);
        let waits: Vec<_> = (completed.map(|run| (run.start, &record.jobs[run.job].job)))
            .filter(|(_, job)| job.class == class)
            .map(|(start, job)| start - job.submit)
            .collect();
        (waits.iter().sum::<Duration>() / waits.len() as u32, waits.len())
    });
    assert_eq!([small.1, medium.1, large.1], [2100, 600, 300]);
    assert!(large < medium && large < small, "{small:?} {medium:?} {large:?}");

    let run = allot::simulate::report::Run::new("kueue".into(), record, &workload, &[config]);
    let csv = String::from_utf8(allot::simulate::report::summary_csv(&[run]).unwrap()).unwrap();
    let used = crate::support::Report { csv, ..<_>::default() }.figure("Use while work waits (%)");
    assert!(used > 90.0, "{used}");
}

#[test]
fn a_steady_team_and_one_in_bursts_get_their_weights_of_gpu_hours() {
    let workload = Workload::load(&shipped("steady-and-bursts.yaml"), None).unwrap();
    let config = Arc::new(Config::load(workload.config.as_ref().unwrap()).unwrap());
    let end = Duration::from_secs(8 * 7 * 24 * 3600);
    // An eighth of the nodes and of the jobs keeps it quick.
    let mut cluster = Cluster::new(config, &workload.nodes[..1]).unwrap();
    for job in workload.jobs.iter().step_by(8) {
        cluster.run_before(job.submit).unwrap();
        cluster.submit(job.clone());
        cluster.advance(job.submit);
    }
    cluster.run_before(end).unwrap();
    let record = cluster.finish();
    let [steady, bursts] = ["steady", "bursts"].map(|class| {
        let own = record.runs.iter().filter(|run| record.jobs[run.job].job.class == class);
        own.map(|run| run.end - run.start).sum::<Duration>()
    });
    let ratio = steady.div_duration_f64(bursts);
    println!("the steady team has {ratio:.3} times the other's GPU hours");
    assert!((ratio / 2.0 - 1.0).abs() < 0.05, "{ratio}");
}

#[test]
fn clusters_can_be_stepped_on_one_clock() {
    let nodes = [Node { id: "n".into(), capacity: "vcore=1".parse().unwrap(), model: None }];
    let config = Arc::new(Config::parse("").unwrap());
    let mut clusters = [(); 2].map(|()| Cluster::new(config.clone(), &nodes).unwrap());
    let resources = nodes[0].capacity.clone();
    let job = Job { resources, run_time: Duration::from_secs(5), ..Job::default() };
    (0..3).for_each(|index| clusters[index % 2].submit(job.clone()));

    let mut next = Some(Duration::ZERO);
    while let Some(now) = next {
        clusters.iter_mut().for_each(|cluster| cluster.advance(now));
        next = clusters.iter().filter_map(Cluster::next_event).min();
    }
    let ends = clusters.map(|cluster| {
        assert_eq!(cluster.engine().audit(), Vec::<String>::new());
        let record = cluster.finish();
        assert!(record.jobs.iter().all(|job| job.fate == Fate::Completed));
        record.runs.iter().map(|run| run.end.as_secs()).collect::<Vec<_>>()
    });
    assert_eq!(ends, [vec![5, 10], vec![5]]);
}
