//! Routers that share their homes through a real etcd.

use std::collections::{BTreeMap, BTreeSet};
use std::net::TcpListener;
use std::process::Command;

use allot_harness::router::{QUICK, Router, folder, member, members, request};
use allot_harness::*;
use tokio::task::JoinSet;

/// Asks every router for each of many applications at once.
pub async fn assert_one_home_each(routers: &[&Router]) -> BTreeMap<String, String> {
    let mut calls = JoinSet::new();
    for id in (0..200).map(|number| format!("app-{number}")) {
        for router in routers.iter().cycle().take(4) {
            let (mut client, id) = (router.client.clone(), id.clone());
            calls
                .spawn(async move { (client.route(request(&id)).await.unwrap().into_inner(), id) });
        }
    }
    let answers = calls.join_all().await;
    assert_eq!(answers.iter().filter(|(answer, _)| !answer.kept).count(), 200);
    let homes: BTreeSet<_> = answers.into_iter().map(|(answer, id)| (id, answer.member)).collect();
    assert_eq!(homes.len(), 200);
    assert_eq!(homes.iter().map(|(_, home)| home).collect::<BTreeSet<_>>().len(), 3);
    homes.into_iter().collect()
}

#[tokio::test]
#[ignore = "needs etcd; run .ci/federation"]
async fn routers_agree_on_homes_and_drains_without_a_leader() {
    let (a, _) = member("127.0.0.1:0", "vcore=1").await;
    let config = members(&[("x", &a), ("y", &a), ("z", &a)]) + QUICK + "policy: random";
    let folder = folder(&config);
    let ports = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [clients, peers] = ports.map(|port| format!("http://{}", port.local_addr().unwrap()));
    let start_etcd = async || {
        let mut command = Command::new("etcd");
        command.current_dir(&folder).args(["--listen-peer-urls", &peers]);
        command.args(["--initial-advertise-peer-urls", &peers]);
        command.args(["--initial-cluster", &format!("default={peers}")]);
        command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        let etcd = Process::spawn(&mut command);
        etcd.log.containing("ready to serve client requests").await;
        etcd
    };
    let etcd = start_etcd().await;
    let one = Router::start(&folder, &["--etcd", &clients]).await;
    let two = Router::start(&folder, &["--etcd", &clients]).await;
    let homes = assert_one_home_each(&[&one, &two]).await;

    one.run("members drain y").await.unwrap();
    two.until_states(&["up", "drained", "up"]).await;

    // A router that has yet to hear of `z` must not start its jobs a second time elsewhere.
    let behind = allot_harness::router::folder(&(members(&[("x", &a), ("y", &a)]) + QUICK));
    let behind = Router::start(&behind, &["--etcd", &clients]).await;
    for (id, home) in &homes {
        assert_eq!(&behind.home(id).await, home);
    }

    drop((one, etcd));
    assert_eq!(two.route("app-0").await.unwrap_err().code(), Code::Unavailable);
    let _etcd = start_etcd().await;
    until("etcd is found again", async || two.route("app-0").await.is_ok()).await;
    for (id, home) in homes {
        assert_eq!(two.home(&id).await, home);
    }
    assert!(!folder.path().join("allot-data").exists());
}
