//! Shims that flood, stall or vanish, and large queries, beside a shim that behaves.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use allot_harness::rig::*;
use allot_harness::*;
use prost::bytes::Bytes;

/// Asks for one allocation at a time, and notes how long each takes.
struct Prober {
    stream: AllocationStream,
    waits: Vec<Duration>,
}

impl Prober {
    async fn new(shim: &Shim) -> Self {
        Self { stream: shim.allocation_stream().await.attached().await, waits: Vec::new() }
    }

    async fn probe(&mut self) {
        let asked = Instant::now();
        self.stream.send(asking([ask("app", "probe", "probe=1")]));
        self.stream.until(|all| !all.new.is_empty()).await;
        self.waits.push(asked.elapsed());
        self.stream.send(releasing([stop("app", "probe")]));
        self.stream.until(|all| !all.released.is_empty()).await;
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    fn summary(&mut self) -> String {
        let mut waits = std::mem::take(&mut self.waits);
        waits.sort();
        let [median, most, longest] =
            [50, 99, 100].map(|part| waits[(waits.len() - 1) * part / 100]);
        format!("{} asks: median {median:.2?}, 99% {most:.2?}, longest {longest:.2?}", waits.len())
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "takes a while"]
async fn a_shim_that_floods_and_never_reads_takes_bounded_memory() {
    let mebibytes_of_asks = setting("ALLOT_TEST_MEBIBYTES").unwrap_or(2) as usize;
    let long_ids = asking(vec![ask(&"a".repeat(16 << 10), &"k".repeat(16 << 10), "vcore=1"); 100]);
    // Field 4, with no content: the most items that a request can have.
    let empty_asks = [4 << 3 | 2, 0].repeat(mebibytes_of_asks << 19);
    let empty_asks = [&prefix(empty_asks.len()), &empty_asks[..]].concat();
    for (name, request) in
        [("long ids", framed(&long_ids)), ("empty asks", Bytes::from(empty_asks))]
    {
        let server = capped_server().await;
        server.shim("flood", "").await;
        let mut prober = Prober::new(&server.cluster("probe=1").await).await;
        let first = framed(&si::AllocationRequest { rm_id: "flood".into(), ..Default::default() });
        let sent = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&sent);
        let flood = std::iter::repeat_n(request, 10_000).inspect(move |request| {
            counted.fetch_add(request.len(), Ordering::Relaxed);
        });
        let requests = tokio_stream::iter([first].into_iter().chain(flood));
        let channel = connect(&server.grpc).await;
        let _unread = raw_call(&channel, "si.v1.Scheduler/UpdateAllocation", requests).await;

        let mut before = 0.0;
        until("the server stops reading", async || {
            let watched = Instant::now();
            while watched.elapsed() < Duration::from_secs(2) {
                prober.probe().await;
            }
            let unsent = server
                .scrape()
                .await
                .sum("allot_stream_unsent_decisions", &[("shim", "flood")])
                .unwrap();
            std::mem::replace(&mut before, unsent) == unsent && unsent > 0.0
        })
        .await;
        let (sent, peak) =
            (sent.load(Ordering::Relaxed) >> 20, mebibytes(&server.process, "VmHWM"));
        println!("{name}: took {sent} MiB, peak {peak:.0} MiB; another's {}", prober.summary());
        assert!(sent < 1024 && peak < 1024.0);
    }
}

#[tokio::test]
#[ignore = "waits 40 s"]
async fn peers_that_fall_silent_are_dropped() {
    let server = Server::start().await;
    let link = Link::to(&server.grpc).await;
    let shim = Shim::register(&connect(&link.address).await, "rm", "").await.unwrap();
    let _stream = shim.allocation_stream().await.attached().await;
    let mut idle = tokio::net::TcpStream::connect(&server.http).await.unwrap();
    let mut mute = tokio::net::TcpStream::connect(&server.grpc).await.unwrap();
    let attached = async || server.scrape().await.sum("allot_stream_attached", &[]).unwrap();
    assert_eq!(attached().await, 1.0);
    link.silence(true);
    for socket in [&mut idle, &mut mute] {
        soon("a silent connection's end", tokio::io::copy(socket, &mut tokio::io::sink()))
            .await
            .unwrap();
    }
    until("the stream is dropped", async || attached().await == 0.0).await;
}

/// A measurement: it checks only that everything is answered.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a release build in ALLOT_TEST_BINARY"]
async fn long_queries_beside_scheduling() {
    const NODES: usize = 50_000;
    const APPLICATIONS: usize = 20_000;
    let server = Arc::new(Server::start().await);
    let shim = server.cluster("probe=1").await;
    shim.nodes((0..NODES).map(|n| node(&format!("node{n}"), "vcore=4"))).await;
    let queue = |n: usize| format!("root.q{}", n % 1000);
    shim.submit((0..APPLICATIONS).map(|n| application(&format!("app{n}"), &queue(n)))).await;
    let asks =
        (0..5 * NODES).map(|n| ask(&format!("app{}", n % APPLICATIONS), &n.to_string(), "vcore=1"));
    assert_eq!(shim.allocation_call(asking(asks)).await.new.len(), 4 * NODES);

    let mut prober = Prober::new(&shim).await;
    for route in [
        "/healthz",
        "/metrics",
        "/ws/v1/partitions",
        "/ws/v1/partition/default/queues",
        "/ws/v1/partition/default/nodes",
        "/ws/v1/partition/default/applications/active",
        "/ws/v1/partition/default/usage/users",
        "/ws/v1/scheduler/healthcheck",
    ] {
        let asker = Arc::clone(&server);
        let queries = tokio::spawn(async move {
            let (began, mut bytes) = (Instant::now(), 0);
            while began.elapsed() < Duration::from_secs(3) {
                bytes = asker.get(route).await.len();
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            bytes
        });
        while !queries.is_finished() {
            prober.probe().await;
        }
        println!("{route} ({} KiB): {}", queries.await.unwrap() >> 10, prober.summary());
    }
}
