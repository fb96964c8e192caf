//! SIGKILL between any two steps of a rollout.

use admin::{InstanceAction, RolloutState as State};
use allot_harness::rig::{EtcdServer, leads};
use allot_harness::*;

use crate::cluster::*;
use crate::plans::*;

/// Instance 2 gets a bad version, so the rollout goes two steps forward and three back.
fn doomed(window: u32) -> admin::RolloutPlan {
    let bad = admin::SpecOverride { instances: vec![range(2, 2)], spec: Some(spec("bad", 0)) };
    retargeted(plan("v2", |it| it.sizes = vec![window]), |it| it.overrides = vec![bad])
}

/// Kills the server before each step of the shim's, with an instruction or
/// allocation lost on the way, and at once after it. Returns the instances' starts.
async fn survive(
    plan: admin::RolloutPlan,
    end: State,
    mut serve: impl AsyncFnMut() -> Server,
) -> Vec<String> {
    let mut server = serve().await;
    let mut cluster = Cluster::join(&server, 4).await;
    start(&server, "k", plan).await.unwrap();
    let (mut kills, mut killed_before) = (0, Vec::new());
    let mut is_due = true;
    loop {
        if is_due {
            drop(server);
            server = serve().await;
            // A shim that does not say that it is recovering is protected all the same.
            cluster.replay(&server, kills % 2 == 0).await;
            kills += 1;
            if !summary(&server, "k").await.state().is_active() {
                break;
            }
        }
        let Some(step) = cluster.upcoming().await else { break };
        let moment = (step.clone(), cluster.starts.len());
        let is_repeat = |it: &admin::Instruction| {
            cluster.instances.get(&it.instance).is_none_or(|now| now.key != it.replaces)
        };
        if matches!(&step, Step::Stop(instruction) if is_repeat(instruction)) {
            cluster.take_step().await;
            is_due = false;
        } else if killed_before.contains(&moment) {
            cluster.take_step().await;
            is_due = matches!(step, Step::ComeUp(_));
        } else {
            killed_before.push(moment);
            is_due = true;
        }
    }
    let rollout = fetch(&server, "k").await;
    assert_eq!(rollout.summary.unwrap().state(), end);
    cluster.assert_all_in_place(if end == State::RolledForward { "v2" } else { "v1" });
    let is_order = |it: &&admin::InstanceEvent| {
        matches!(it.action(), InstanceAction::Updating | InstanceAction::RollingBack)
    };
    assert_eq!(rollout.instance_events.iter().filter(is_order).count(), cluster.starts.len());
    assert!(kills >= 4 * cluster.starts.len(), "{kills} kills");
    println!("{kills} kills");
    cluster.starts
}

#[tokio::test]
async fn killed_at_every_step_it_rolls_forward_and_starts_each_instance_once() {
    let directory = tempfile::tempdir().unwrap();
    let serve = async || stored_server(&directory, &[]).await;
    assert_eq!(
        survive(plan("v2", |_| ()), State::RolledForward, serve).await,
        ["0:v2", "1:v2", "2:v2", "3:v2"]
    );
}

#[tokio::test]
async fn killed_at_every_step_of_a_window_it_starts_each_instance_once() {
    let directory = tempfile::tempdir().unwrap();
    let serve = async || stored_server(&directory, &[]).await;
    let mut starts =
        survive(plan("v2", |it| it.sizes = vec![3]), State::RolledForward, serve).await;
    starts.sort();
    assert_eq!(starts, ["0:v2", "1:v2", "2:v2", "3:v2"]);
}

#[tokio::test]
async fn killed_at_every_step_a_bad_version_rolls_back() {
    let directory = tempfile::tempdir().unwrap();
    let serve = async || stored_server(&directory, &[]).await;
    assert_eq!(
        survive(doomed(1), State::RolledBack, serve).await,
        ["0:v2", "1:v2", "2:bad", "2:v1", "1:v1", "0:v1"]
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_failover_at_every_step_loses_nothing() {
    let etcd = EtcdServer::start().await;
    let serve = async || {
        let standby = Server::with_args(&["--etcd", &etcd.address, "--etcd-lease", "60"]).await;
        // This spares the test the wait for the dead leader's lease.
        if let Some(leader) = etcd.client.get("/allot/leader").await.unwrap()
            && !String::from_utf8_lossy(&leader.value).contains(&standby.grpc)
        {
            etcd.client.revoke(leader.lease).await.unwrap();
        }
        until("it leads", async || leads(&standby).await).await;
        standby
    };
    assert_eq!(
        survive(doomed(1), State::RolledBack, serve).await,
        ["0:v2", "1:v2", "2:bad", "2:v1", "1:v1", "0:v1"]
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_store_of_a_later_format_in_etcd_stops_the_server() {
    let etcd = EtcdServer::start().await;
    etcd.client.put("/allot/format", "2").await.unwrap();
    let mut server = Process::spawn(serve_command().args(["--etcd", &etcd.address]));
    server.log.containing("has format 2, and this release reads up to 1").await;
    assert!(!server.exit().await.success());
    assert_eq!(etcd.client.get("/allot/format").await.unwrap().unwrap().value, b"2");
}

#[tokio::test]
async fn an_acknowledged_pause_survives() {
    let directory = tempfile::tempdir().unwrap();
    let server = stored_server(&directory, &[]).await;
    let mut cluster = Cluster::join(&server, 4).await;
    start(&server, "k", plan("v2", |_| ())).await.unwrap();
    control(&server, "k", admin::RolloutControl::Pause).await.unwrap();
    drop(server);

    let server = stored_server(&directory, &[]).await;
    assert_eq!(summary(&server, "k").await.state(), State::ForwardPaused);
    assert!(!start(&server, "k", plan("v2", |_| ())).await.unwrap().created);
    cluster.replay(&server, true).await;
    control(&server, "k", admin::RolloutControl::Resume).await.unwrap();
    assert_eq!(cluster.finish().await, State::RolledForward);
}

/// The file was left by a server that had just instructed the shim about instance 0.
#[tokio::test]
async fn a_rollout_in_the_fixture_of_format_1_goes_on() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(
        directory.path().join("rollouts.redb"),
        include_bytes!("../store/format-1.redb"),
    )
    .unwrap();
    let server = stored_server(&directory, &[]).await;
    let mut cluster = Cluster::join(&server, 4).await;
    assert_eq!(cluster.finish().await, State::RolledForward);
    cluster.assert_all_in_place("v2");
}
