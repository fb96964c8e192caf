use crate::support::{TWO_TEAMS, simulate};

#[test]
fn jobs_that_never_ran_are_listed_with_the_schedulers_reason() {
    let workload = "
config: q.yaml
nodes: [{count: 2, resources: {vcore: 4}}]
jobs:
- {name: fine, queue: a, resources: {vcore: 1}, runtime: 1s}
- {name: huge, queue: a, count: 5, resources: {vcore: 5}, runtime: 1s}
- {name: lost, queue: nowhere, resources: {vcore: 1}, runtime: 1s}";
    let report = simulate(&[("w.yaml", workload), ("q.yaml", TWO_TEAMS)], &["w.yaml"]).unwrap();
    assert_eq!((report.figure("Total jobs"), report.figure("Unfinished jobs")), (7.0, 6.0));
    assert!(report.warnings.contains("6 jobs did not finish; the first is huge-1: 0 of 2 nodes"));
    let row = |job: &str| report.html.lines().find(|line| line.contains(job)).unwrap();
    assert!(row("huge-1").contains("Still waiting") && row("huge-1").contains("vcore"));
    assert!(row("lost-1").contains("Rejected") && row("lost-1").contains("placement rule"));
}

#[test]
fn names_stay_text() {
    let workload = "
nodes: [{resources: {vcore: 1, '<i>r': 1}}]
jobs:
- {name: '<i>class', queue: a, resources: {'<i>r': 1}, runtime: 1s}
- {name: '<i>never & ever', queue: '<i>queue', resources: {vcore: 1}, runtime: 1s}";
    let files = [("<i>.yaml", workload), ("=1+<i>,\".yaml", TWO_TEAMS)];
    let report = simulate(&files, &["<i>.yaml", "--config", "=1+<i>,\".yaml"]).unwrap();
    assert_eq!(report.rows()[0]["Config"], "'=1+<i>,\".yaml");
    assert!(!report.html.contains("<i>"));
    for text in ["&lt;i&gt;class", "&lt;i&gt;never &amp; ever", "&lt;i&gt;queue", "&lt;i&gt;r"] {
        assert!(report.html.contains(text), "{text}");
    }
}

#[test]
fn the_page_needs_nothing_else_even_when_nothing_ran() {
    let workload = "
nodes: [{resources: {vcore: 1}}]
jobs: [{resources: {gpu: 1}, runtime: 0}]";
    let report = simulate(&[("w.yaml", workload)], &["w.yaml"]).unwrap();
    assert_eq!(report.rows()[0]["Avg pod waiting time (s)"], "");
    for unwanted in ["<script", "src=", "url(", "://", "NaN", "inf"] {
        assert!(!report.html.contains(unwanted), "{unwanted}");
    }
}
