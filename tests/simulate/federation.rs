use crate::support::{TWO_TEAMS, shipped, simulate};

const TWO_MEMBERS: &str = "
members:
- {name: '<east>', nodes: [{count: 3, resources: {vcore: 1}}]}
- {name: west, config: q.yaml, nodes: [{resources: {vcore: 1}}]}
jobs:
- {queue: a, count: 8, resources: {vcore: 1}, runtime: 10s, arrivals: {every: 20s, burst: 4}}
- {name: huge, queue: c, resources: {vcore: 2}, runtime: 1s}";

#[test]
fn each_policy_gets_a_row_and_each_member_its_figures() {
    let files = [("w.yaml", TWO_MEMBERS), ("q.yaml", TWO_TEAMS)];
    let rows = simulate(&files, &["w.yaml"]).unwrap().rows();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["Config"])),
        ["random", "load", "headroom"]
    );

    let report = simulate(&files, &["w.yaml", "--policy", "headroom", "--baseline"]).unwrap();
    for row in report.rows() {
        let figures = ["P90 job create-to-start latency (ms)", "Duration (s)", "Unfinished jobs"];
        assert_eq!(figures.map(|heading| &row[heading]), ["0", "30.000", "1"], "{}", row["Config"]);
    }
    let east = &report.drawn()["members"][0];
    assert!(east["name"] == "<east>" && east["nodes"] == 3 && east["jobs"] == 6, "{east}");
    assert_eq!(format!("{:.3}", east["used"].as_f64().unwrap()), "0.667");
    let members = report.job_rows(&["member", "config"]);
    assert_eq!(members.iter().filter(|row| *row == "<east> baseline, headroom").count(), 6);
    assert!(report.html.contains("west: it has no queue root.c"));
}

#[test]
fn a_federation_of_one_is_that_cluster() {
    let nodes = "nodes: [{count: 2, resources: {vcore: 4}}]";
    let jobs = "jobs:
- {count: 99, resources: {vcore: 1}, runtime: 1s..9s, arrivals: {every: 1s, random: true}}
- {count: 9, pods: 2, gang: true, resources: {vcore: 3}, runtime: 4s, arrivals: {every: 8s}}";
    let figures = |workload: String, args: &[&str]| {
        let mut row = simulate(&[("w.yaml", &workload)], args).unwrap().rows().remove(0);
        row.remove("Config");
        row
    };
    assert_eq!(
        figures(format!("members: [{{name: only, {nodes}}}]\n{jobs}"), &["w.yaml"]),
        figures(format!("{nodes}\n{jobs}"), &["w.yaml"])
    );
}

#[test]
fn headroom_halves_the_p90_wait_of_load() {
    let day = std::fs::read_to_string(shipped("three-clusters.yaml")).unwrap();
    let three_hours = day.replace("25920", "3240").replace("480", "60").replace("17400", "2175");
    let args = ["w.yaml", "--policy", "load", "--policy", "headroom"];
    let rows = simulate(&[("w.yaml", &three_hours)], &args).unwrap().rows();
    let p90 =
        |row: usize| rows[row]["P90 job create-to-start latency (ms)"].parse::<f64>().unwrap();
    assert!(p90(0) > 0.0 && p90(1) <= p90(0) / 2.0, "{rows:?}");
    assert!(rows.iter().all(|row| row["Unfinished jobs"] == "0" && row["Total jobs"] == "5475"));
}

#[test]
fn what_does_not_go_with_members_is_refused() {
    let plain = "{nodes: [{resources: {vcore: 1}}], jobs: [{resources: {vcore: 1}, runtime: 1}]}";
    let with_nodes = format!("{TWO_MEMBERS}\nnodes: [{{resources: {{vcore: 1}}}}]");
    let twice = TWO_MEMBERS.replace("'<east>'", "west");
    for (workload, flags, expected) in [
        (plain, &["--policy", "load"][..], "needs a workload that has `members`"),
        (&with_nodes, &[], "all `nodes` go under a member"),
        (&twice, &[], "two members \"west\""),
    ] {
        let files = [("w.yaml", workload), ("q.yaml", TWO_TEAMS)];
        let error = simulate(&files, &[&["w.yaml"], flags].concat()).err().unwrap();
        assert!(error.contains(expected), "{error}");
    }
}
