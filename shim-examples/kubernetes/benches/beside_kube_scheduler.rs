//! Allot and kube-scheduler bind the same pods on one API server, in turn. Linux only.
//! With the argument `claims`, each pod has a resource claim for one GPU.

#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/cluster/harness/mod.rs"]
mod harness;

use std::time::{Duration, Instant};

use futures::{AsyncBufReadExt, StreamExt};

use self::harness::*;

const ROUNDS: usize = 2;
const EVENTS: &str = "/api/v1/namespaces/default/events";

fn has_claims() -> bool {
    std::env::args().any(|it| it == "claims")
}

fn count() -> usize {
    if has_claims() { 800 } else { 3000 }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let plane = Plane::start().await;
    install(&plane, &[]).await;
    if has_claims() {
        let nodes = (0..100).flat_map(|n| gpu_node(&format!("n{n}"), &["H100"; 8]));
        plane.create_all(nodes.chain(device_classes())).await;
    } else {
        plane.create_all((0..500).map(|n| node(&format!("n{n}"), "32"))).await;
    }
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
        let names: Vec<_> = (0..count()).map(|n| format!("p{n}")).collect();
        if has_claims() {
            for claim in plane.list(DEVICE_CLAIMS).await {
                let path = format!("{DEVICE_CLAIMS}/{}", name_of(&claim));
                plane.patch(&path, json!({"metadata": {"finalizers": null}})).await;
            }
            plane.delete(DEVICE_CLAIMS).await;
            plane.create_all(names.iter().map(|it| device_claim(it, gpus(of_model("H100"))))).await;
        }
        let plain =
            |name: &str| if has_claims() { claiming(name, &[name]) } else { pod(name, "100m") };
        plane.create_all(names.iter().map(|name| plain(name).spec(spec.clone()))).await;

        let version =
            plane.find(&format!("{PODS}?limit=1")).await.unwrap()["metadata"]["resourceVersion"]
                .take();
        let binding = tokio::spawn(watch_binds(plane.0.clone(), text(&version).to_owned()));
        Self { plane, server_before: cpu(&plane.api_server), binding }
    }

    /// CPU time runs from each process's start until every pod also has its event.
    async fn finish(self, name: &str, processes: &[&Process]) {
        let rate = count() as f64 / self.binding.await.unwrap().as_secs_f64();
        until("every pod has its event", async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let page = self.plane.find(&format!("{EVENTS}?limit=1")).await.unwrap();
            page["metadata"]["remainingItemCount"].as_u64() >= Some(count() as u64 - 1)
        })
        .await;
        let per_pod = |time: Duration| time.as_secs_f64() * 1000.0 / count() as f64;
        let own = per_pod(processes.iter().map(|it| cpu(it)).sum());
        let server = per_pod(cpu(&self.plane.api_server) - self.server_before);
        let memory = processes.iter().map(|it| peak_kib(it)).sum::<u64>() / 1024;
        println!("| {name} | {rate:.0} | {own:.2} ms | {memory} MiB | {server:.2} ms |");
    }
}

/// The time from the first bind to the last. A busy API server may end a watch, so it is resumed.
async fn watch_binds(client: kube::Client, mut version: String) -> Duration {
    let mut times = Vec::new();
    while times.len() < count() {
        let path =
            format!("{PODS}?watch=1&fieldSelector=spec.nodeName!=&resourceVersion={version}");
        let watch = client.request_stream(http::Request::get(path).body(Vec::new()).unwrap());
        let (mut lines, mut last) =
            (watch.await.unwrap().lines().take(count() - times.len()), None);
        while let Some(Ok(line)) = lines.next().await {
            assert!(!line.starts_with(r#"{"type":"ERROR""#), "{line}");
            times.push(Instant::now());
            last = Some(line);
        }
        if let Some(event) = last.map(|line| serde_json::from_str::<Value>(&line).unwrap()) {
            version = text(&event["object"]["metadata"]["resourceVersion"]).to_owned();
        }
    }
    times[count() - 1] - times[0]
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
