//! The documented query for throughput, asked of a real Prometheus, against the report.

use std::net::TcpListener;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Process, Server, folder, simulate};

#[test]
#[ignore = "needs Prometheus, and takes 80 s; run .ci/prometheus"]
fn the_query_agrees_when_the_rate_changes() {
    let (reported, queried) = throughputs(
        "- {count: 350, resources: {vcore: 1}, runtime: 1s, arrivals: {every: 200ms}}
- {count: 600, resources: {vcore: 1}, runtime: 1s, arrivals: {start: 20s, every: 50ms}}",
    );
    assert!((reported - 15.0).abs() < 0.3, "{reported}");
    assert!((queried - reported).abs() < 0.03 * reported, "{queried} against {reported}");
}

#[test]
#[ignore = "needs Prometheus; run .ci/prometheus"]
fn the_query_agrees_when_all_jobs_start_at_once() {
    assert_eq!(throughputs("- {count: 300, resources: {vcore: 1}, runtime: 1s}"), (5.0, 5.0));
}

/// By the report, and by Prometheus.
fn throughputs(jobs: &str) -> (f64, f64) {
    let server = Server::start();
    let config = format!(
        "scrape_configs:
- job_name: allot
  scrape_interval: 500ms
  static_configs: [{{targets: ['{}']}}]",
        server.http
    );
    let home = folder(&[("prometheus.yml", &config)]);
    // Given port 0, this Prometheus does not say which port it took.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut command = Command::new("prometheus");
    command.current_dir(&home).args(["--log.level=warn", "--web.listen-address", &address]);
    let _prometheus = Process(command.spawn().expect("prometheus is on the PATH"));
    wait_for(&address, "up == 1");

    let workload = format!("nodes: [{{count: 10, resources: {{vcore: 32}}}}]\njobs:\n{jobs}");
    let report = simulate(&[("w.yaml", &workload)], &["w.yaml", "--server", &server.grpc]).unwrap();
    let all = report.figure("Total jobs");
    wait_for(
        &address,
        &format!("sum(allot_partition_admitted_applications_total offset 5s) == {all}"),
    );
    (report.figure("Max job throughput (jobs/s)"), wait_for(&address, documented_query()))
}

fn documented_query() -> &'static str {
    let (_, rest) = include_str!("../../docs/simulate.md").split_once("```promql").unwrap();
    rest.split_once("```").unwrap().0
}

/// Asks until the query has a result.
fn wait_for(address: &str, query: &str) -> f64 {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let request = ureq::get(format!("http://{address}/api/v1/query")).query("query", query);
        let body = request.config().proxy(None).build().call();
        let body = body.and_then(|response| response.into_body().read_to_string());
        let json =
            body.as_ref().map(|body| serde_json::from_str::<serde_json::Value>(body).unwrap());
        if let Some(value) = json.iter().find_map(|j| j["data"]["result"][0]["value"][1].as_str()) {
            return value.parse().unwrap();
        }
        assert!(Instant::now() < deadline, "{query} gave {body:?}");
        sleep(Duration::from_millis(500));
    }
}
