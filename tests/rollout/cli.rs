//! `allot rollout`, and what the web page reads.

use std::process::Command;

use admin::RolloutState as State;
use allot_harness::*;
use serde_json::Value;

use crate::cluster::*;
use crate::plans::*;
use crate::service::full_cluster;

fn command(server: &str, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
    command
        .env_clear()
        .env("USER", "carol")
        .args(["rollout", "--server", server])
        .args(line.split(' '));
    command
}

/// Its exit code, and all that it printed.
async fn run(server: &Server, line: &str) -> (i32, String) {
    let output = soon(line, tokio::process::Command::from(command(&server.grpc, line)).output())
        .await
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn assert_says((code, text): (i32, String), wanted: i32, words: &str) {
    assert!(code == wanted && text.contains(words), "{code}: {text}");
}

#[tokio::test]
async fn watch_exits_by_how_the_rollout_ends() {
    let (server, mut cluster, _store) = full_cluster(4).await;
    let (good, _) = tokio::join!(
        run(&server, "start web --payload v2 --healthy-for 0 --window 2 --watch"),
        cluster.finish()
    );
    assert_says(good.clone(), 0, "rolled-forward, 4 of 4 updated");
    assert_says(good, 0, "instance 3 updating           carol       its place is kept on n0");
    let (bad, _) = tokio::join!(
        run(&server, "start web --payload bad --healthy-for 0s --rollout-key second -w"),
        cluster.finish()
    );
    assert_says(bad, 1, "error: the rollout has ended as rolled-back");
    assert_says(run(&server, "status second --watch").await, 1, "instance 0 update-failed");
    assert_says(run(&server, "status web").await, 0, "Rollout second of web: rolled-back");
    assert_says(run(&server, "list --state Rolled-Back").await, 0, "second");
    assert_says(run(&server, "list --user nobody").await, 0, "No rollouts found.");
    assert_says(run(&server, "delete --all").await, 0, "Deleted 2 rollouts.");
    assert_says(
        run(&server, "status web").await,
        1,
        "no rollout has the key or the application \"web\"",
    );
}

#[tokio::test]
async fn every_flag_reaches_the_plan_and_every_control_the_rollout() {
    let (server, mut cluster, _store) = full_cluster(4).await;
    let line = "start web --rollout-key k --payload v2 --resources vcore=500m --count 5 --override 1,3-4:a:b \
        --override-resources 1,3-4:vcore=0.25 --only 0-3 --batch 1,2 --pause-after-batch --highest-first \
        --healthy-for 0 --deadline 2m --max-failures-per-instance 1 --max-failed-instances 2 --min-healthy 1 \
        --no-rollback --pulse-interval 1h --keep-place 3m --metadata note=<b>\x1b[2J";
    assert_says(run(&server, line).await, 0, "forward-awaiting-pulse");
    assert_says(run(&server, line).await, 0, "started before");
    let shown: Value = serde_json::from_str(&run(&server, "status k -o json").await.1).unwrap();
    let wanted = serde_json::json!({
        "shim": "rm", "partition": "default", "application": "web", "only": [{"first": 0, "last": 3}],
        "metadata": {"note": "<b>\x1b[2J"},
        "target": {
            "count": 5, "spec": {"payload": "v2", "resources": {"vcore": "500"}}, "absent": [],
            "overrides": [{
                "instances": [{"first": 1, "last": 1}, {"first": 3, "last": 4}],
                "spec": {"payload": "a:b", "resources": {"vcore": "250"}},
            }],
        },
        "settings": {
            "strategy": "ROLLOUT_STRATEGY_BATCHES", "sizes": [1, 2], "pauseAfterBatch": true, "highestFirst": true,
            "healthyForMs": "0", "deadlineMs": "120000", "maxFailuresPerInstance": 1, "maxFailedInstances": 2,
            "minHealthy": 1, "noRollback": true, "pulseIntervalMs": "3600000", "keepPlaceMs": "180000",
        },
    });
    assert_eq!(shown["plan"], wanted);
    assert!(!run(&server, "status k").await.1.contains('\x1b'));

    assert_says(run(&server, "pause web -m lunch").await, 0, "forward-paused");
    assert_says(run(&server, "resume web").await, 0, "forward-awaiting-pulse");
    assert_says(run(&server, "pulse k").await, 0, "rolling-forward");
    cluster.upcoming().await;
    let page: Value = serde_json::from_str(&server.get("/ui/rollout?id=k").await).unwrap();
    assert_eq!((&page["state"], &page["inProgress"]), (&"rolling-forward".into(), &1.into()));
    let (back, end) = tokio::join!(run(&server, "rollback k --watch"), cluster.finish());
    assert_says(back, 0, "carol       lunch");
    assert_eq!(end, State::RolledBack);
    assert_says(run(&server, "abort k").await, 1, "the rollout has ended as rolled-back");
    let page: Value = serde_json::from_str(&server.get("/ui/rollouts?q=WEB+back").await).unwrap();
    assert_eq!((&page["total"], &page["items"][0]["key"]), (&1.into(), &"k".into()));
}

#[tokio::test]
async fn bad_flags_are_named() {
    let (server, _cluster, _store) = full_cluster(4).await;
    for (line, code, words) in [
        ("start web", 2, "--payload"),
        ("start web --resources cpu=1", 2, "called vcore"),
        ("start web --count 3 --only 1-x", 2, "such as 0-2,7"),
        ("start web --count 3 --window 2 --batch 2", 2, "cannot be used with"),
        ("start web --count 3 --deadline 0", 2, "at least 1ms"),
        ("start web --payload v2 --only 7", 1, "names instance 7, but there are only 4"),
        ("start web --payload v2 --window 0", 1, "size 0"),
    ] {
        assert_says(run(&server, line).await, code, words);
    }
}

#[tokio::test]
async fn a_watch_outlasts_a_restart() {
    let (directory, (_port, address)) =
        (tempfile::tempdir().unwrap(), allot_harness::rig::reserved_port());
    let server = stored_server(&directory, &["--listen", &address]).await;
    let mut cluster = Cluster::join(&server, 4).await;
    start(&server, "k", plan("v2", |_| ())).await.unwrap();
    let mut watch = Process::spawn(&mut command(&address, "status k --watch"));
    watch.output.containing("instance 0 updating").await;
    drop(server);
    watch.log.containing("The server has gone").await;

    let server = stored_server(&directory, &["--listen", &address]).await;
    cluster.replay(&server, true).await;
    cluster.finish().await;
    watch.output.containing("rolled-forward, 4 of 4 updated").await;
    assert!(watch.exit().await.success());
}
