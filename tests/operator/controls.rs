//! `allot hold`, `release`, `priority`, `move`, `kill` and `usage`, also over a restart.

use allot_harness::*;
use rustix::process::Signal;
use serde_json::Value;

use crate::cli::allot;

async fn start(data: &tempfile::TempDir) -> (Server, Shim) {
    let server = Server::with_args(&["--data-dir", data.path().to_str().unwrap()]).await;
    let shim = server.shim("rm", &queues(&["{name: a}", "{name: b}"])).await;
    shim.nodes([node("n1", "vcore=4")]).await;
    let ugi = Some(si::UserGroupInformation { user: "=cmd()".into(), groups: vec![] });
    shim.submit([si::AddApplicationRequest { ugi, ..application("job", "root.a") }]).await;
    (server, shim)
}

#[tokio::test]
async fn controls_are_recorded_and_outlast_a_crash() {
    let data = tempfile::tempdir().unwrap();
    let (server, _) = start(&data).await;
    assert_eq!(allot(&server, "hold job").await.unwrap(), "job is on hold; what runs goes on\n");
    for line in ["priority job -3", "move job B", "hold -q a"] {
        allot(&server, line).await.unwrap();
    }
    assert!(allot(&server, "events -k moved").await.unwrap().contains("has moved it to root.b"));
    assert_eq!(allot(&server, "kill no").await.unwrap_err(), "error: no application \"no\"\n");
    drop(server);

    let (server, shim) = start(&data).await;
    assert_eq!(shim.allocation_call(asking([ask("job", "pod", "vcore=1")])).await.new, []);
    let why = server.explain("job").await;
    assert_eq!((&*why.reason, &*why.queue), ("held", "root.b"));
    let mut stream = shim.allocation_stream().await.attached().await;
    allot(&server, "release job").await.unwrap();
    assert_eq!(keys(&stream.until(|all| !all.new.is_empty()).await.new), ["pod"]);
    allot(&server, "kill job").await.unwrap();
    let released = stream.until(|all| !all.released.is_empty()).await.released;
    assert_eq!(released[0].termination_type(), si::TerminationType::Timeout);
    allot(&server, "release -q a").await.unwrap();
}

async fn core_hours(server: &Server) -> f64 {
    let usage: Value =
        serde_json::from_str(&allot(server, "usage -o json").await.unwrap()).unwrap();
    usage["entries"][0]["hours"]["vcore"].as_f64().unwrap_or(0.0)
}

#[tokio::test]
async fn usage_counts_running_work_and_outlasts_a_restart() {
    let (data, began) = (tempfile::tempdir().unwrap(), std::time::Instant::now());
    let (mut server, shim) = start(&data).await;
    shim.allocation_call(asking([ask("job", "pod", "vcore=2")])).await;
    until("it has had two seconds", async || core_hours(&server).await > 4.0 / 3600.0).await;
    let csv = allot(&server, "usage --since 30d --by user -o csv").await.unwrap();
    assert!(csv.starts_with("user,vcore hours,") && csv.contains("\n'=cmd(),"), "{csv}");
    assert!(allot(&server, "usage").await.unwrap().starts_with("QUEUE    CORE H"));
    let before = core_hours(&server).await;
    server.process.signal(Signal::TERM);
    server.process.exit().await;

    let (server, shim) = start(&data).await;
    shim.allocation_call(asking([si::Allocation {
        node_id: "n1".into(),
        ..ask("job", "pod", "vcore=2")
    }]))
    .await;
    let after = core_hours(&server).await;
    assert!(
        (before..=2.0 * began.elapsed().as_secs_f64() / 3600.0).contains(&after),
        "{before} {after}"
    );
}
