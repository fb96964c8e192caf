//! The store in etcd, under a leader.

use std::time::Duration;

use allot::etcd::Election;
use allot::proto::admin::RolloutState as State;
use allot::store::*;
use allot_harness::rig::EtcdServer;
use allot_harness::samples::*;

use crate::suite::create;

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_deposed_leader_can_write_nothing() {
    let server = EtcdServer::start().await;
    let (etcd, lease) = (&server.client, Duration::from_secs(600));
    let election =
        Election { etcd: etcd.clone(), prefix: "/test".into(), lease, candidate: "a".into() };
    let lead = async || {
        let backend = InEtcd::open(etcd.clone(), "/test", Some(election.campaign().await)).await;
        RolloutStore::open(backend.unwrap().into()).await.unwrap()
    };
    let deposed = lead().await;
    create(&deposed, summary("ended", State::Aborted)).await.unwrap();
    create(&deposed, summary("active", State::RollingForward)).await.unwrap();
    etcd.delete_range("/test/leader", "").await.unwrap();
    let (successor, before) = (lead().await, etcd.list("/test/rollouts").await.unwrap());

    let refused = Err(StoreError::NotLeader);
    assert_eq!(
        deposed.append(change(summary("active", State::Aborted), 0..1)).await.map(drop),
        refused
    );
    assert_eq!(
        deposed.append(change(summary("active", State::Aborted), 0..50_000)).await.map(drop),
        refused
    );
    assert_eq!(create(&deposed, summary("new", State::RollingForward)).await, refused);
    assert_eq!(deposed.delete_all().await.map(drop), refused);
    assert_eq!(etcd.list("/test/rollouts").await.unwrap(), before);
    successor.append(change(summary("active", State::Aborted), 0..1)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_full_etcd_fails_the_write_and_can_still_be_read() {
    let flags = ["--quota-backend-bytes=2000000".to_owned()];
    let server = EtcdServer::with("http", &flags, &Default::default()).await;
    let open = async || {
        RolloutStore::open(InEtcd::open(server.client.clone(), "/test", None).await?.into()).await
    };
    let store = open().await.unwrap();
    create(&store, summary("k", State::RollingForward)).await.unwrap();
    let mut stored = 0;
    let failure = loop {
        match store.append(change(summary("k", State::RollingForward), stored..stored + 5000)).await
        {
            Ok(_) => stored += 5000,
            Err(failure) => break failure,
        }
    };
    assert!(matches!(failure, StoreError::Full { .. }), "{failure}");
    assert!(open().await.unwrap().cached("k").unwrap().instance_events.len() >= stored);
}
