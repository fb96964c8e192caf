//! `allot why`, `try`, `config apply --dry-run`, `snapshot` and `simulate` on a live server.

use allot_harness::*;

use crate::cli::allot;

const TEAMS: [&str; 2] = [
    "{name: a, resources: {max: {vcore: 4}}, properties: {preemption.priority: enabled}}",
    "{name: b}",
];

/// `long` has all of `root.a` for an hour, and `next` waits there. Half of the node is free.
async fn cluster() -> (Server, Shim) {
    let server = Server::start().await;
    let shim = server.shim("rm", &queues(&TEAMS)).await;
    shim.nodes([node("n1", "vcore=8")]).await;
    for id in ["long", "next"] {
        let max_run_time_milli_seconds = 3_600_000;
        shim.submit([si::AddApplicationRequest {
            max_run_time_milli_seconds,
            ..application(id, "root.a")
        }])
        .await;
        let preemption_policy =
            Some(si::PreemptionPolicy { allow_preempt_self: true, allow_preempt_other: true });
        shim.allocation_call(asking([si::Allocation {
            preemption_policy,
            ..ask(id, "pod", "vcore=4")
        }]))
        .await;
    }
    (server, shim)
}

/// With single spaces.
async fn words(server: &Server, line: &str) -> String {
    let text = allot(server, line).await.unwrap_or_else(|error| error);
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

async fn check(server: &Server, line: &str, expected: &str) {
    let answer = words(server, line).await;
    // A slow machine takes a minute off.
    assert!(
        answer.replace("59m", "60m").replace("58m", "60m").contains(expected),
        "{line}: {answer}"
    );
}

#[tokio::test]
async fn waiting_work_has_an_expected_start_or_a_reason_for_none() {
    let (server, shim) = cluster().await;
    check(&server, "why next", "Expected start in 60m Waits for long").await;
    check(&server, "apps --waiting", "in 60m").await;
    shim.submit(["endless", "behind", "huge"].map(|id| application(id, "root.b"))).await;
    for (id, size) in [("endless", "vcore=4"), ("behind", "vcore=8"), ("huge", "vcore=9")] {
        shim.allocation_call(asking([ask(id, "pod", size)])).await;
    }
    let knows = async || words(&server, "why huge").await.contains("Expected start never");
    until("the forecast is made again", knows).await;
    check(&server, "why behind", "not known, as the work in its way has no declared or known")
        .await;
}

#[tokio::test]
async fn a_trial_says_when_and_where_and_submits_nothing() {
    let (server, _shim) = cluster().await;
    let before = words(&server, "queues").await;
    check(&server, "try cpu=2 --pods 2 --gang -q b", "Expected start now Nodes n1 (2 pods)").await;
    check(&server, "try vcore=4 -q a --priority 1", "Would evict pod of long on n1").await;
    check(&server, "try vcore=4 -q a", "Expected start in 2h Waits for next").await;
    check(&server, "try vcore=9 -q b", "never").await;
    check(&server, "try vcore=1 -q nowhere", "error:").await;
    assert_eq!(words(&server, "queues").await, before);
}

#[tokio::test]
async fn a_dry_run_names_who_would_start_be_evicted_or_lose_its_queue() {
    let (server, shim) = cluster().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let line = format!("config apply --dry-run {}", file.path().display());
    std::fs::write(&file, queues(&["{name: a}"])).unwrap();
    check(&server, &line, "start next root.a").await;
    check(&server, &line, "root.a 1 60m 0s").await;
    std::fs::write(&file, queues(&["{name: b}"])).unwrap();
    check(&server, &line, "lose its queue long root.a").await;
    shim.submit([application("wide", "root.b")]).await;
    let preemption_policy =
        Some(si::PreemptionPolicy { allow_preempt_self: true, allow_preempt_other: true });
    shim.allocation_call(asking([si::Allocation {
        preemption_policy,
        ..ask("wide", "pod", "vcore=8")
    }]))
    .await;
    std::fs::write(&file, queues(&[TEAMS[0], "{name: b, resources: {guaranteed: {vcore: 8}}}"]))
        .unwrap();
    check(&server, &line, "be evicted long root.a pod on n1").await;
    assert_eq!(allot(&server, "config show").await.unwrap(), queues(&TEAMS));
}

#[tokio::test]
async fn a_snapshot_runs_offline_beside_its_changes() {
    let ((server, _shim), folder) = (cluster().await, tempfile::tempdir().unwrap());
    let [snapshot, wider] =
        ["now.snapshot", "wider.yaml"].map(|it| folder.path().join(it).display().to_string());
    allot(&server, &format!("snapshot --out {snapshot}")).await.unwrap();
    std::fs::write(&wider, queues(&["{name: a}"])).unwrap();
    let line = format!("simulate {snapshot} --config {wider} --out {}", folder.path().display());
    let text = allot(&server, &line).await.unwrap();
    let report = text.rsplit("Report: ").next().unwrap().trim();
    let jobs = std::fs::read_to_string(format!("{report}/jobs.csv")).unwrap();
    assert_eq!(jobs.lines().filter(|line| line.contains("next")).count(), 2, "{jobs}");
}
