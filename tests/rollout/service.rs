//! Rollouts on a real server.

use admin::delete_rollouts_request::Which;
use admin::{RolloutControl as Control, RolloutState as State};
use allot_harness::*;
use rustix::process::{Resource, Rlimit, prlimit};
use tempfile::TempDir;

use crate::cluster::*;
use crate::plans::*;

pub async fn full_cluster(count: u32) -> (Server, Cluster, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    let server = stored_server(&directory, &[]).await;
    let cluster = Cluster::join(&server, count).await;
    (server, cluster, directory)
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, tonic::Status>, code: Code, words: &str) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && status.message().contains(words), "{status}");
}

async fn keys(server: &Server) -> Vec<String> {
    let page = rollouts(server).list_rollouts(admin::ListRolloutsRequest::default()).await.unwrap();
    page.into_inner().rollouts.into_iter().map(|summary| summary.key).collect()
}

#[tokio::test]
async fn a_hundred_instances_roll_and_the_backlog_gets_none_of_their_room() {
    let (server, mut cluster, _store) = full_cluster(100).await;
    start(&server, "k", plan("v2", |it| (it.sizes, it.min_healthy) = (vec![10], 93)))
        .await
        .unwrap();
    assert_eq!(cluster.finish().await, State::RolledForward);
    cluster.assert_all_in_place("v2");
    assert_eq!((cluster.starts.len(), cluster.fewest_healthy), (100, 93));

    // The backlog was there all along, and takes what a later rollout gives up.
    start(&server, "less", retargeted(plan("", |_| ()), |it| it.count = Some(97))).await.unwrap();
    assert_eq!(cluster.finish().await, State::RolledForward);
    cluster.await_backlog(3).await;
}

#[tokio::test]
async fn a_bad_and_smaller_version_rolls_back_by_itself() {
    let (server, mut cluster, _store) = full_cluster(100).await;
    let small = |payload: &str| {
        Some(admin::InstanceSpec {
            payload: payload.into(),
            resources: [("vcore".into(), 250)].into(),
        })
    };
    let bad = admin::SpecOverride { instances: vec![range(40, 99)], spec: small("bad") };
    let plan = plan("", |it| (batches(it, &[1, 4, 20]), it.max_failed_instances = 2).1);
    start(&server, "k", retargeted(plan, |it| (it.spec, it.overrides) = (small("v2"), vec![bad])))
        .await
        .unwrap();
    assert_eq!(cluster.finish().await, State::RolledBack);
    cluster.assert_all_in_place("v1");
    assert_eq!(summary(&server, "k").await.rolled_back, 45);
    assert_eq!(cluster.starts.last().unwrap(), "0:v1");
}

#[tokio::test]
async fn a_larger_replacement_leaves_the_old_running_and_explain_says_so() {
    let (server, mut cluster, _store) = full_cluster(4).await;
    start(&server, "k", retargeted(plan("", |_| ()), |it| it.spec = Some(spec("v2", 2))))
        .await
        .unwrap();
    until("it waits", async || summary(&server, "k").await.waiting_for.contains("needs vcore=2"))
        .await;
    let why = server.explain("web").await;
    assert!(
        why.reason == "no_place" && why.summary.starts_with("instance 0 keeps running on n0"),
        "{why:?}"
    );
    assert_eq!(fetch(&server, "k").await.instance_events, []);

    control(&server, "k", Control::Abort).await.unwrap();
    assert_eq!(cluster.finish().await, State::Aborted);
    cluster.assert_all_in_place("v1");
    until("the place has gone", async || server.explain("web").await.reason == "not_waiting").await;
}

#[tokio::test]
async fn a_place_ends_with_its_rollout_or_after_its_time() {
    for keep_place_ms in [0, 300] {
        let (server, mut cluster, _store) = full_cluster(4).await;
        start(&server, "k", plan("v2", |it| it.keep_place_ms = keep_place_ms)).await.unwrap();
        cluster.upcoming().await;
        cluster.take_step().await;
        if keep_place_ms == 0 {
            assert_eq!(cluster.backlog_placed, 0);
            control(&server, "k", Control::Abort).await.unwrap();
        }
        cluster.await_backlog(1).await;
    }
}

#[tokio::test]
async fn one_rollout_is_active_and_a_key_makes_a_start_safe_to_repeat() {
    let (server, mut cluster, _store) = full_cluster(4).await;
    let (a, b) = tokio::join!(
        start(&server, "k", plan("v2", |_| ())),
        start(&server, "k", plan("v2", |_| ()))
    );
    assert!(a.unwrap().created != b.unwrap().created);
    assert_refused(
        start(&server, "k", plan("v3", |_| ())).await,
        Code::AlreadyExists,
        "another plan",
    );
    assert_refused(
        start(&server, "", plan("v3", |_| ())).await,
        Code::AlreadyExists,
        "active rollout \"k\"",
    );
    assert_eq!(cluster.finish().await, State::RolledForward);
    assert!(start(&server, "", plan("v3", |_| ())).await.unwrap().created);
    let again = start(&server, "k", plan("v2", |_| ())).await.unwrap();
    assert_eq!((again.created, again.summary.unwrap().state()), (false, State::RolledForward));
    assert_refused(
        control(&server, "k", Control::Pause).await,
        Code::FailedPrecondition,
        "ended as rolled-forward",
    );
    assert_refused(
        control(&server, "nope", Control::Pause).await,
        Code::NotFound,
        "no rollout \"nope\"",
    );
}

#[tokio::test]
async fn a_start_that_cannot_work_says_why() {
    let directory = tempfile::tempdir().unwrap();
    let server = stored_server(&directory, &[]).await;
    assert_refused(start(&server, "", plan("v2", |_| ())).await, Code::NotFound, "no shim");
    let _plain = server.cluster("vcore=1").await;
    assert_refused(
        start(&server, "", plan("v2", |_| ())).await,
        Code::FailedPrecondition,
        "cannot carry out rollouts",
    );

    let mut cluster = Cluster::join(&server, 4).await;
    let of = |application: &str| admin::RolloutPlan {
        application: application.into(),
        ..plan("v2", |_| ())
    };
    assert_refused(
        start(&server, "", of("nope")).await,
        Code::FailedPrecondition,
        "no application \"nope\"",
    );
    assert_refused(
        start(&server, "", of("batch")).await,
        Code::FailedPrecondition,
        "reports no instance",
    );
    assert_refused(
        start(&server, "a\nb", of("web")).await,
        Code::InvalidArgument,
        "control character",
    );
    let report = |instance| admin::InstanceReport {
        application: "batch".into(),
        instance,
        allocation_key: "batch-0".into(),
        ..Default::default()
    };
    cluster.report(vec![report(u32::MAX), report(0)]).await;
    assert!(
        matches!(&cluster.rejected[..], [only] if only.instance == u32::MAX && only.reason.contains("below 100000"))
    );
    assert_refused(
        start(&server, "", of("batch")).await,
        Code::FailedPrecondition,
        "does not say that it is instance 0",
    );
    assert_eq!(keys(&server).await, [""; 0]);
}

#[tokio::test]
async fn the_stream_ends_with_its_registration_and_a_lost_application_is_an_error() {
    let (server, mut cluster, _store) = full_cluster(4).await;
    start(&server, "k", plan("v2", |_| ())).await.unwrap();
    let _empty = server.shim("rm", "").await;
    assert_eq!(cluster.end_of_instructions().await.code(), Code::Aborted);
    until("it waits", async || summary(&server, "k").await.waiting_for.contains("to report")).await;

    let first = admin::OperateRequest { shim: "rm".into(), complete: true, ..Default::default() };
    let requests =
        tokio_stream::StreamExt::chain(tokio_stream::once(first), tokio_stream::pending());
    let _stream = rollouts(&server).operate(requests).await.unwrap();
    until("it gives up", async || summary(&server, "k").await.state() == State::Error).await;
}

#[tokio::test]
async fn history_is_pruned_and_deleted_but_never_while_active() {
    let directory = tempfile::tempdir().unwrap();
    let server = stored_server(&directory, &["--rollout-history", "2"]).await;
    let _cluster = Cluster::join(&server, 4).await;
    for (key, payload) in [("a", "v1"), ("b", "v1"), ("c", "v1"), ("d", "v2")] {
        start(&server, key, plan(payload, |_| ())).await.unwrap();
    }
    until("one is pruned", async || keys(&server).await == ["d", "c", "b"]).await;
    let delete = async |which| {
        rollouts(&server).delete_rollouts(admin::DeleteRolloutsRequest { which }).await
    };
    assert_refused(
        delete(Some(Which::Key("d".into()))).await,
        Code::FailedPrecondition,
        "abort it first",
    );
    assert_refused(delete(None).await, Code::InvalidArgument, "name a key");
    assert_eq!(delete(Some(Which::All(true))).await.unwrap().into_inner().deleted, 2);
    assert_eq!(keys(&server).await, ["d"]);
}

async fn serve_in(directory: &TempDir, mut command: std::process::Command) -> Server {
    Server::spawn(command.current_dir(directory)).await
}

#[tokio::test]
async fn the_default_directory_is_made_by_the_first_rollout_and_has_one_owner() {
    let directory = tempfile::tempdir().unwrap();
    let (first, second) =
        (serve_in(&directory, serve_command()).await, serve_in(&directory, serve_command()).await);
    let _clusters = (Cluster::join(&first, 4).await, Cluster::join(&second, 4).await);
    keys(&first).await;
    assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 0);
    start(&first, "k", plan("v2", |_| ())).await.unwrap();
    assert!(directory.path().join("allot-data/rollouts.redb").exists());

    let third = serve_in(&directory, serve_command()).await;
    let _cluster = Cluster::join(&third, 4).await;
    for other in [&second, &third] {
        assert_refused(
            start(other, "k", plan("v2", |_| ())).await,
            Code::FailedPrecondition,
            "its own --data-dir",
        );
    }
    let mut named =
        Process::spawn(serve_command().arg("--data-dir").arg(directory.path().join("allot-data")));
    named.log.containing("belongs to another process").await;
    assert!(!named.exit().await.success());
}

/// A limit of 0 on the size of files fails every write, as a disk with no room may.
#[tokio::test]
async fn a_full_disk_fails_the_call_and_not_the_scheduler() {
    let directory = tempfile::tempdir().unwrap();
    let (mut command, plain) = (std::process::Command::new("sh"), serve_command());
    command
        .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
        .arg(plain.get_program())
        .args(plain.get_args());
    command.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let server = serve_in(&directory, command).await;
    let limit = |current| {
        prlimit(Some(server.process.id()), Resource::Fsize, Rlimit { current, maximum: None })
            .unwrap()
    };
    let mut cluster = Cluster::join(&server, 4).await;

    limit(Some(0));
    assert_refused(
        start(&server, "k", plan("v2", |_| ())).await,
        Code::ResourceExhausted,
        "no room left",
    );
    limit(None);
    assert!(start(&server, "k", plan("v2", |_| ())).await.unwrap().created);
    cluster.upcoming().await;
    limit(Some(0));
    assert_refused(
        control(&server, "k", Control::Abort).await,
        Code::ResourceExhausted,
        "no room left",
    );
    // The replacement is still scheduled, though its success cannot be stored.
    while cluster.instances.get(&0).is_none_or(|it| it.node.is_empty() || it.spec.payload != "v2") {
        cluster.upcoming().await;
        cluster.take_step().await;
    }
    until("it waits", async || summary(&server, "k").await.waiting_for.contains("no room left"))
        .await;
    limit(None);
    assert_eq!(cluster.finish().await, State::RolledForward);
    cluster.assert_all_in_place("v2");
    assert_eq!(cluster.starts.len(), 4);
}

#[tokio::test]
async fn a_shim_sees_only_its_own_and_an_identity_is_the_recorded_cause() {
    let (server, _cluster, directory) = full_cluster(4).await;
    start(&server, "k", plan("v2", |_| ())).await.unwrap();
    drop(server);
    let identities = directory.path().join("identities.yaml");
    let shim = |id: &str| {
        format!("{{name: shim-{id}, role: shim, rmID: {id}, token: secret-token-of-{id}-shim}}")
    };
    std::fs::write(&identities, format!("identities: [{}, {}]", shim("rm"), shim("other")))
        .unwrap();
    let server = stored_server(&directory, &["--identities", identities.to_str().unwrap()]).await;
    let client = |id: &str| {
        let token_file = directory.path().join(id);
        std::fs::write(&token_file, format!("secret-token-of-{id}-shim")).unwrap();
        let credentials =
            allot::security::Credentials { token_file: Some(token_file), ..Default::default() };
        admin::rollouts_client::RolloutsClient::new(
            credentials.connect_lazily(&server.grpc).unwrap(),
        )
    };
    let (mut own, mut other, key) = (client("rm"), client("other"), || "k".to_owned());
    let pause = admin::ControlRolloutRequest {
        key: key(),
        control: Control::Pause.into(),
        user: "mallory".into(),
        ..Default::default()
    };
    let starting = |shim: &str| {
        let plan = Some(admin::RolloutPlan { shim: shim.into(), ..plan("v2", |_| ()) });
        admin::StartRolloutRequest { key: key(), plan, ..Default::default() }
    };
    for outcome in [
        other.control_rollout(pause.clone()).await.map(drop),
        other.get_rollout(admin::GetRolloutRequest { key: key() }).await.map(drop),
        other
            .watch_rollout(admin::WatchRolloutRequest { key: key(), ..Default::default() })
            .await
            .map(drop),
        other
            .pulse_rollout(admin::PulseRolloutRequest { key: key(), ..Default::default() })
            .await
            .map(drop),
        other.start_rollout(starting("rm")).await.map(drop),
    ] {
        assert_refused(outcome, Code::PermissionDenied, "may act only as");
    }
    assert_refused(other.start_rollout(starting("")).await, Code::AlreadyExists, "another plan");
    assert_eq!(
        other
            .list_rollouts(admin::ListRolloutsRequest::default())
            .await
            .unwrap()
            .into_inner()
            .rollouts,
        []
    );

    own.control_rollout(pause).await.unwrap();
    let rollout = own
        .get_rollout(admin::GetRolloutRequest { key: key() })
        .await
        .unwrap()
        .into_inner()
        .rollout;
    assert_eq!(rollout.unwrap().events.pop().unwrap().user, "shim-rm");
}

#[tokio::test]
async fn a_repeated_instruction_has_a_place_though_the_first_has_expired() {
    let (server, mut cluster, _store) = full_cluster(4).await;
    start(&server, "k", plan("v2", |it| it.keep_place_ms = 200)).await.unwrap();
    cluster.upcoming().await;
    let following = admin::WatchRequest { follow: true, ..Default::default() };
    let mut events = server.admin().watch(following).await.unwrap().into_inner();
    let mut expiry = async || {
        while !events
            .message()
            .await
            .unwrap()
            .unwrap()
            .events
            .iter()
            .any(|it| it.kind == "place_expired")
        {}
    };
    soon("the first place's end", expiry()).await;
    cluster.reopen(&server).await;
    assert!(matches!(cluster.upcoming().await, Some(Step::Stop(it)) if it.replaces == "web-0"));
    soon("the second place's end", expiry()).await;
}
