//! Allot and kube-scheduler bind the same pods on one API server, in turn. Linux only.

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/cluster/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};

use self::harness::*;

const NODES: usize = 500;
const COUNT: usize = 3000;
const ROUNDS: usize = 2;
const EVENTS: &str = "/api/v1/namespaces/default/events";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    plane.create_all((0..NODES).map(|n| node(&format!("n{n}"), "32"))).await;
    println!(
        "| Scheduler | Pods a second | CPU per pod | Peak memory | API server's CPU per pod |"
    );
    println!("|---|---|---|---|---|");
    for _ in 0..ROUNDS {
        let meter = Meter::start(&plane, "default-scheduler").await;
        meter.finish("kube-scheduler", &[&plane.start_kube_scheduler(json!({}))]).await;

        let meter = Meter::start(&plane, "allot").await;
        let core = Core::start(&plane, &[]);
        let shim = Shim::start(&plane, &core.address, &["--leader-elect=false"]).await;
        meter.finish("Allot, shim and core", &[&shim.process, &core.process]).await;
    }
}

struct Meter<'a> {
    plane: &'a Plane,
    server_before: Duration,
    /// From the first bind to the last.
    binding: tokio::task::JoinHandle<Duration>,
}

impl<'a> Meter<'a> {
    async fn start(plane: &'a Plane, scheduler: &str) -> Self {
        plane.delete(PODS).await;
        plane.delete(EVENTS).await;
        let spec = json!({"schedulerName": scheduler, "containers": [{"resources": {"requests": {"memory": "128Mi"}}}]});
        plane
            .create_all((0..COUNT).map(|n| pod(&format!("p{n}"), "100m").spec(spec.clone())))
            .await;

        let version =
            plane.find(&format!("{PODS}?limit=1")).await.unwrap()["metadata"]["resourceVersion"]
                .take();
        let path = format!(
            "{PODS}?watch=1&fieldSelector=spec.nodeName!=&resourceVersion={}",
            text(&version)
        );
        let watch = plane.0.request_stream(http::Request::get(path).body(Vec::new()).unwrap());
        let lines = watch.await.unwrap().lines().take(COUNT);
        let binding = tokio::spawn(async {
            let times: Vec<_> = lines.map(|_| Instant::now()).collect().await;
            assert_eq!(times.len(), COUNT, "the watch ended early");
            times[COUNT - 1] - times[0]
        });
        Self { plane, server_before: cpu(&plane.api_server), binding }
    }

    /// CPU time runs from each process's start until every pod also has its event.
    async fn finish(self, name: &str, processes: &[&Process]) {
        let rate = COUNT as f64 / self.binding.await.unwrap().as_secs_f64();
        until("every pod has its event", async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let page = self.plane.find(&format!("{EVENTS}?limit=1")).await.unwrap();
            page["metadata"]["remainingItemCount"].as_u64() >= Some(COUNT as u64 - 1)
        })
        .await;
        let per_pod = |time: Duration| time.as_secs_f64() * 1000.0 / COUNT as f64;
        let own = per_pod(processes.iter().map(|it| cpu(it)).sum());
        let server = per_pod(cpu(&self.plane.api_server) - self.server_before);
        let memory = processes.iter().map(|it| peak_kib(it)).sum::<u64>() / 1024;
        println!("| {name} | {rate:.0} | {own:.2} ms | {memory} MiB | {server:.2} ms |");
    }
}

fn cpu(process: &Process) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.child.id())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(
        10 * user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>(),
    )
}

fn peak_kib(process: &Process) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
