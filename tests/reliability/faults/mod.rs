//! Rounds of faults under load. `ALLOT_TEST_ROUNDS` sets how many.

mod ledger;
mod shim;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use allot_harness::rig::*;
use allot_harness::*;
use rustix::process::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    LeaderKilled,
    LeaderPaused,
    ShimCutOff,
    ShimSilenced,
    LeaderSilencedFromEtcd,
    EtcdKilled,
}

const FAULTS: [Fault; 6] = [
    Fault::LeaderKilled,
    Fault::LeaderPaused,
    Fault::ShimCutOff,
    Fault::ShimSilenced,
    Fault::LeaderSilencedFromEtcd,
    Fault::EtcdKilled,
];

/// A server, and the links through which it reaches etcd and the shim reaches it.
struct Member {
    server: Server,
    to_etcd: Link,
    from_shim: Link,
    _port: tokio::net::TcpSocket,
}

impl Member {
    async fn start(etcd: &EtcdServer) -> Self {
        let (port, address) = reserved_port();
        let (to_etcd, from_shim) = (Link::to(&etcd.address).await, Link::to(&address).await);
        Self { server: Self::serve(&address, &to_etcd).await, to_etcd, from_shim, _port: port }
    }

    async fn serve(address: &str, to_etcd: &Link) -> Server {
        Server::with_args(&["--listen", address, "--etcd", &to_etcd.address]).await
    }
}

/// A second shim, which ignores epochs and never gives up on its leader.
async fn loyal_stream(server: &Server) -> AllocationStream {
    let shim = server.shim("loyal", "").await.with_cluster("vcore=1").await;
    shim.allocation_stream().await.attached().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs etcd"]
async fn nothing_is_lost_doubled_or_overfilled() {
    let rounds = setting("ALLOT_TEST_ROUNDS").unwrap_or(FAULTS.len() as u64);
    let mut etcd = EtcdServer::start().await;
    let mut members = [Member::start(&etcd).await, Member::start(&etcd).await];
    let shared = Arc::new(Mutex::new(shim::Shared {
        ledger: ledger::Ledger::new(),
        attached: Instant::now(),
        server: 0,
        epoch: 0,
        registrations: 0,
        resumptions: 0,
        stale: 0,
    }));
    // A check that fails in the shim's task poisons the lock, and so fails the test.
    let state = || shared.lock().unwrap();
    let addresses = members.iter().map(|member| member.from_shim.address.clone()).collect();
    let _shim = tokio::spawn(shim::run(addresses, Arc::clone(&shared)));
    let starts_after = |time: Instant| state().ledger.last_start > time;

    let mut rng = fastrand::Rng::with_seed(1);
    let mut outages = BTreeMap::<Fault, Vec<Duration>>::new();
    let mut deposed = 0;
    for fault in FAULTS.into_iter().cycle().take(rounds as usize) {
        tokio::time::sleep(Duration::from_millis(rng.u64(200..1500))).await;
        let calm = Instant::now();
        until("work starts", async || starts_after(calm)).await;
        let shim::Shared { server: leader, epoch, .. } = *state();
        let member = &mut members[leader];
        let loyal = match fault {
            Fault::LeaderPaused | Fault::LeaderSilencedFromEtcd => {
                Some(loyal_stream(&member.server).await)
            }
            _ => None,
        };

        let struck = Instant::now();
        match fault {
            Fault::LeaderKilled => {
                member.server.process.signal(Signal::KILL);
                member.server.process.exit().await;
                member.server = Member::serve(&member.server.grpc, &member.to_etcd).await;
            }
            Fault::LeaderPaused => member.server.process.signal(Signal::STOP),
            Fault::ShimCutOff => member.from_shim.cut(),
            Fault::ShimSilenced => {
                member.from_shim.silence(true);
                tokio::time::sleep(Duration::from_millis(500)).await;
                member.from_shim.silence(false);
            }
            Fault::LeaderSilencedFromEtcd => member.to_etcd.silence(true),
            Fault::EtcdKilled => {
                etcd.kill_and_restart().await;
                until("etcd is back", async || etcd.client.get("any").await.is_ok()).await;
            }
        }
        let noticed = || match fault {
            Fault::EtcdKilled => true,
            Fault::ShimCutOff | Fault::ShimSilenced => state().attached > struck,
            _ => state().epoch > epoch && state().attached > struck,
        };
        until(&format!("the shim is past {fault:?}"), async || noticed()).await;
        let back = Instant::now();
        until(&format!("work starts after {fault:?}"), async || starts_after(back)).await;
        println!("{fault:?}: back in {:.2?}", struck.elapsed());
        outages.entry(fault).or_default().push(struck.elapsed());

        if let Some(loyal) = loyal {
            loyal.try_send(asking([ask("app", "late", "vcore=1")]));
            member.server.process.signal(Signal::CONT);
            assert_eq!(loyal.end().await, (Default::default(), Code::Unavailable));
            member.to_etcd.silence(false);
            member.to_etcd.cut();
            deposed += 1;
        }
    }

    state().ledger.closed = true;
    until("every ask has run", async || state().ledger.all_ran()).await;
    let leader = state().server;
    until("the leader's books are empty", async || {
        let root = members[leader].server.queue("rm", "root").await.unwrap();
        (root.allocations, root.pending_asks) == (0, 0)
    })
    .await;

    for (fault, times) in &mut outages {
        times.sort();
        let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
        println!("{fault:?}: {} rounds, back in {median:.2?}, at most {longest:.2?}", times.len());
    }
    let shim::Shared { ledger, registrations, resumptions, stale, .. } = &*state();
    println!(
        "{} asks ran once each, in at most {} slots; {registrations} registrations, \
         {resumptions} resumed streams, {stale} stale responses, {deposed} silent former leaders",
        ledger.submitted, ledger.fullest
    );
}
