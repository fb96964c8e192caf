//! Jobs that declare a run time.

use crate::support::{TWO_TEAMS, simulate};

const COLUMNS: [&str; 4] = ["name", "start", "end", "outcome"];

#[test]
fn a_job_that_is_cut_has_ended_and_does_not_run_again() {
    for (job, expected) in [
        ("runtime: 99, maxruntime: 30", "0 30 cut"),
        ("runtime: 30, maxruntime: 30", "0 30 completed"),
        ("runtime: 20, maxruntime: 30", "0 20 completed"),
        ("runtime: 99, maxruntime: 0", "0 99 completed"),
        ("runtime: 99, maxruntime: 30, pods: 2, gang: true", "0 30 cut"),
        ("runtime: 30, maxruntime: 30, pods: 2, gang: true", "0 30 completed"),
        // The time counts from the first pod, whether the later ones run or wait.
        ("runtime: 20, maxruntime: 30, pods: 5", "0 30 cut"),
        ("runtime: 30, maxruntime: 30, pods: 3", "0 30 cut"),
        ("runtime: 15, maxruntime: 30, pods: 4", "0 30 completed"),
    ] {
        let workload = format!(
            "
nodes: [{{resources: {{vcore: 2}}}}]
jobs:
- {{name: a, resources: {{vcore: 1}}, {job}}}
- {{name: b, resources: {{vcore: 2}}, runtime: 1, arrivals: {{start: 100}}}}"
        );
        let report = simulate(&[("w.yaml", &workload)], &["w.yaml"]).unwrap();
        let expected = [format!("a-1 {expected}"), "b-1 100 101 completed".to_owned()];
        assert_eq!(report.job_rows(&COLUMNS), expected, "{job}");
        assert_eq!((report.figure("Unfinished jobs"), &*report.warnings), (0.0, ""), "{job}");
    }
}

#[test]
fn a_job_whose_time_is_up_while_it_waits_to_run_again_did_not_finish() {
    let workload = "
config: q.yaml
nodes: [{resources: {vcore: 4}}]
jobs:
- {name: steady, queue: a, resources: {vcore: 2}, runtime: 100}
- {name: victim, queue: a, resources: {vcore: 2}, runtime: 40, maxruntime: 50, arrivals: {start: 1}}
- {name: owner, queue: b, resources: {vcore: 2}, runtime: 100, arrivals: {start: 10}}";
    let report = simulate(&[("w.yaml", workload), ("q.yaml", TWO_TEAMS)], &["w.yaml"]).unwrap();
    assert_eq!(report.job_rows(&["outcome"]), ["completed", "rejected", "completed"]);
    assert!(report.warnings.contains("victim-1: its longest run time"), "{}", report.warnings);
}

#[test]
fn a_trace_declares_run_times_and_the_engine_backfills_by_them() {
    let workload = "{nodes: [{resources: {vcore: 4}}], trace: t.csv}";
    for heading in ["maxruntime", "Max Run Time (s)", "TimeLimit", "requested_time"] {
        let trace = format!(
            "name,submit,runtime,vcore,{heading}
first,0,100,3,100
wide,10,10,4,
long,20,20,1,0:10:00
short,30,20,1,1m"
        );
        let report = simulate(&[("w.yaml", workload), ("t.csv", &trace)], &["w.yaml"]).unwrap();
        let starts = report.job_rows(&["name", "start"]);
        assert_eq!(starts, ["first 0", "wide 100", "long 110", "short 30"], "{heading}");
    }
}
