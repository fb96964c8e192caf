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
    let rows = report.drawn()["unfinished"].as_array().unwrap().clone();
    let row = |job: &str| rows.iter().find(|row| row["first"][0] == job).unwrap().to_string();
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
    for text in ["<i>class", "<i>never & ever", "<i>queue", "<i>r"] {
        assert!(report.drawn().to_string().contains(text), "{text}");
    }
}

#[test]
fn each_job_of_each_run_gets_a_row() {
    let workload = "
config: q.yaml
nodes: [{resources: {vcore: 1}}]
jobs:
- {name: fine, queue: a, user: ann, resources: {vcore: 1}, runtime: 0.2, arrivals: {start: 100.1}}
- {name: huge, queue: a, resources: {vcore: 5}, runtime: 1s}
- {name: lost, queue: nowhere, resources: {vcore: 1}, runtime: 10s}";
    let files = [("w.yaml", workload), ("q.yaml", TWO_TEAMS)];
    let expected = "\
name,submit,start,end,outcome,class,queue,user,member,config
huge-1,0,,,waiting,huge,root.a,simulator,,q.yaml
lost-1,0,,,rejected,lost,root.nowhere,simulator,,q.yaml
fine-1,100.1,100.1,100.3,completed,fine,root.a,ann,,q.yaml
huge-1,0,,,waiting,huge,root.a,simulator,,baseline
lost-1,0,0,10,completed,lost,root.nowhere,simulator,,baseline
fine-1,100.1,100.1,100.3,completed,fine,root.a,ann,,baseline
";
    assert_eq!(simulate(&files, &["w.yaml", "--baseline"]).unwrap().jobs, expected);
}

#[test]
fn a_spreadsheet_finds_no_formula_among_the_jobs() {
    let workload = "{nodes: [{resources: {vcore: 1}}], trace: t.csv}";
    let trace = "name,class,user,runtime,vcore\n\"=SUM(1,2)\",+a,@b,1,1\n-c,d,e,1,1";
    let files =
        [("w.yaml", workload), ("t.csv", trace), ("=q.yaml", allot::simulate::BASELINE_CONFIG)];
    let report = simulate(&files, &["w.yaml", "--config", "=q.yaml"]).unwrap();
    assert_eq!(
        report.job_rows(&["name", "class", "user", "config"]),
        ["'=SUM(1,2) '+a '@b '=q.yaml", "'-c d e '=q.yaml"]
    );
}

#[test]
fn the_page_needs_nothing_else_even_when_nothing_ran() {
    let workload = "
nodes: [{resources: {vcore: 1}}]
jobs: [{resources: {gpu: 1}, runtime: 0}]";
    let report = simulate(&[("w.yaml", workload)], &["w.yaml"]).unwrap();
    assert_eq!(report.rows()[0]["Avg pod waiting time (s)"], "");
    for unwanted in ["src=", "href=", "url(", "\nimport ", "import("] {
        assert!(!report.html.contains(unwanted), "{unwanted}");
    }
    // JSON has null for what is not a number.
    let drawn = report.drawn();
    assert!(drawn["seconds"].is_number() && !drawn["waiting"].to_string().contains("null"));
}
