//! The same shim in real time, against `allot serve`.

use crate::support::{Server, TWO_TEAMS, simulate};

#[test]
fn jobs_and_gangs_complete_under_each_config() {
    let workload = "
config: q.yaml
nodes: [{count: 2, resources: {vcore: 2}}]
jobs:
- {queue: a, count: 20, pods: 2, resources: {vcore: 1}, runtime: 20ms, arrivals: {every: 5ms}}
- {queue: b, count: 3, pods: 4, gang: true, resources: {vcore: 1}, runtime: 20ms}
- {queue: missing, resources: {vcore: 1}, runtime: 20ms}";
    let server = Server::start();
    let files = [("w.yaml", workload), ("q.yaml", TWO_TEAMS)];
    let report = simulate(&files, &["w.yaml", "--baseline", "--server", &server.grpc]).unwrap();
    let rows = report.rows();
    assert_eq!([&rows[0]["Unfinished jobs"], &rows[1]["Unfinished jobs"]], ["1", "0"]);
    assert_eq!(report.figure("Total pods"), 53.0);
    assert!(report.figure("Duration (s)") >= 52.0 * 0.02 / 4.0);
    assert!(report.html.contains("placement rule"));
}

#[test]
fn the_server_is_told_the_declared_run_time() {
    // Each pod is shorter than the declared time, so only the server can cut the job.
    let workload = "
nodes: [{resources: {vcore: 1}}]
jobs: [{pods: 9, resources: {vcore: 1}, runtime: 200ms, maxruntime: 500ms}]";
    let server = Server::start();
    let report = simulate(&[("w.yaml", workload)], &["w.yaml", "--server", &server.grpc]).unwrap();
    assert_eq!(report.job_rows(&["outcome"]), ["cut"]);
}

#[test]
fn the_server_explains_a_job_that_never_ran() {
    let workload = "
nodes: [{count: 2, resources: {vcore: 2}}]
jobs: [{name: huge, resources: {vcore: 3}, runtime: 1s}]";
    let server = Server::start();
    let url = format!("http://{}", server.grpc);
    let remote = simulate(&[("w.yaml", workload)], &["w.yaml", "--server", &url]).unwrap();
    let local = simulate(&[("w.yaml", workload)], &["w.yaml"]).unwrap();
    let [remote, local] = [remote, local].map(|report| report.drawn()["unfinished"].take());
    assert_eq!(remote[0]["first"][0], "huge-1");
    assert_eq!(remote, local);
}

#[test]
fn a_server_that_hangs_up_is_a_one_line_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let workload =
        "{nodes: [{resources: {vcore: 1}}], jobs: [{resources: {vcore: 1}, runtime: 1}]}";
    let error = simulate(&[("w.yaml", workload)], &["w.yaml", "--server", &address]).err().unwrap();
    assert!(error.contains(&address) && error.lines().count() == 1, "{error}");
}
