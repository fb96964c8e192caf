//! Two servers and one etcd.

use allot_harness::rig::*;
use allot_harness::*;
use rustix::process::Signal;

/// A leader that reaches etcd at `first`, and a standby that reaches it at `second`.
async fn pair(first: &str, second: &str, lease: &str) -> (Server, Server) {
    let leader = Server::with_args(&["--etcd", first, "--etcd-lease", lease]).await;
    until("the first leads", async || leads(&leader).await).await;
    let standby = Server::with_args(&["--etcd", second, "--etcd-lease", lease]).await;
    standby.process.log.containing("standing by").await;
    (leader, standby)
}

async fn assert_stands_by(server: &Server) {
    let refusal = Shim::register(&server.channel, "rm", "").await.err().unwrap();
    assert_eq!(refusal.code(), Code::Unavailable);
    let refusal = server.admin().list_shims(admin::ListShimsRequest {}).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!((server.status("/healthz").await, server.status("/readyz").await), (200, 503));
    assert_eq!(server.scrape().await.sum("allot_leader", &[]), Some(0.0));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_that_is_stopped_hands_over_without_waiting_for_its_lease() {
    let etcd = EtcdServer::start().await;
    let (mut leader, standby) = pair(&etcd.address, &etcd.address, "1h").await;
    assert_stands_by(&standby).await;
    let before = leader.shim("rm", "").await;

    leader.process.signal(Signal::TERM);
    assert!(leader.process.exit().await.success());
    until("the standby leads", async || leads(&standby).await).await;
    assert_eq!(standby.status("/readyz").await, 200);
    assert!(standby.shim("rm", "").await.epoch > before.epoch);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_that_cannot_renew_stops_before_the_next_begins() {
    let etcd = EtcdServer::start().await;
    let link = Link::to(&etcd.address).await;
    let (leader, standby) = pair(&link.address, &etcd.address, "5").await;
    let stream = leader.cluster("vcore=1").await.allocation_stream().await.attached().await;

    link.silence(true);
    until("the standby leads", async || leads(&standby).await).await;
    let refusal = Shim::register(&leader.channel, "late", "").await.err().unwrap();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!(stream.end().await.1, Code::Unavailable);
    leader.process.log.containing("stopped leading").await;
    until("it stands by", async || !leads(&leader).await).await;
    assert_stands_by(&leader).await;

    link.silence(false);
    drop(standby);
    until("it leads again", async || leads(&leader).await).await;
    let stream = Shim::unregistered(&leader.channel, "rm").node_stream().await;
    assert_eq!(stream.end().await.1, Code::FailedPrecondition);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_leader_that_wakes_after_its_term_decides_nothing() {
    let etcd = EtcdServer::start().await;
    let (leader, standby) = pair(&etcd.address, &etcd.address, "5").await;
    let before = leader.cluster("vcore=1").await;
    let stream = before.allocation_stream().await.attached().await;

    leader.process.signal(Signal::STOP);
    until("the standby leads", async || leads(&standby).await).await;
    stream.send(asking([ask("app", "a", "vcore=1")]));
    assert!(standby.shim("rm", "").await.epoch > before.epoch);
    leader.process.signal(Signal::CONT);
    assert_eq!(stream.end().await, (Default::default(), Code::Unavailable));
    until("it stands by", async || !leads(&leader).await).await;
    assert_stands_by(&leader).await;
}

#[tokio::test]
async fn a_server_that_cannot_reach_etcd_stands_by_and_says_why() {
    let (_port, dead) = reserved_port();
    let mut server = Server::with_args(&["--etcd", &dead]).await;
    assert!(server.process.log.containing("cannot stand for election").await.contains(&dead));
    assert_stands_by(&server).await;
    server.process.signal(Signal::TERM);
    assert!(server.process.exit().await.success());
}
