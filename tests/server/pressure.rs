//! Large messages, shims that do not read, and engines that fail.

use std::sync::Arc;

use allot::rollout::Rollouts;
use allot::runtime::{Closed, Registry};
use allot::security::{Security, Settings};
use allot_harness::*;
use prost::Message;
use tokio_util::sync::CancellationToken;

#[tokio::test]
async fn a_replay_of_fifty_thousand_nodes_fits_one_request() {
    let server = Server::start().await;
    let shim = server.shim("rm", "").await;
    let nodes: Vec<_> =
        (0..50_000).map(|index| node(&format!("{index:0>100}"), "vcore=1")).collect();
    let reply = shim.nodes(nodes).await;
    assert_eq!(reply.accepted.len(), 50_000);
    assert!(reply.encoded_len() > 4 << 20, "the client's limit made the server split this");
}

#[tokio::test]
async fn a_shim_that_does_not_read_pauses_only_itself_and_loses_nothing() {
    const ASKS: usize = 80_000;
    let server = Server::start().await;
    let shim = server.cluster("vcore=1").await;
    let asks = (0..ASKS).map(|index| ask("app", &format!("a{index}"), "pods=1"));
    shim.allocation_call(asking(asks)).await;
    shim.nodes([node("n2", "pods=80000")]).await;

    let root = server.queue("rm", "root").await.unwrap();
    assert!(root.allocations > 0 && root.pending_asks > 0, "{root:?}");
    let other = server.shim("other", "").await.with_cluster("vcore=1").await;
    assert_eq!(other.allocation_call(asking([ask("app", "a", "vcore=1")])).await.new.len(), 1);

    let placed = shim.allocation_call(asking([])).await.new;
    assert!(keys(&placed).into_iter().eq((0..ASKS).map(|index| format!("a{index}"))));
}

#[tokio::test]
async fn a_stalled_stream_does_not_block_its_connection() {
    let server = Server::start().await;
    let shim = server.cluster("pods=10000").await;
    let stalled = shim.allocation_stream().await;
    stalled.send(asking((0..10_000).map(|index| ask("app", &format!("{index:0>1000}"), "pods=1"))));
    let all_placed = async || server.queue("rm", "root").await.unwrap().allocations == 10_000;
    until("all are placed", all_placed).await;

    assert_eq!(shim.nodes([node("n2", "vcore=1")]).await.accepted.len(), 1);
    assert_eq!(stalled.finish().await.new.len(), 10_000);
}

#[tokio::test]
async fn unread_changes_of_state_keep_only_the_latest() {
    const ROUNDS: usize = 34_000;
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let stream = shim.allocation_stream().await;
    let running = si::Allocation { node_id: "n1".into(), ..ask("app", "a", "vcore=1") };
    for _ in 0..ROUNDS {
        // Each makes the application Running, and then Completing.
        stream.send(si::AllocationRequest {
            allocations: vec![running.clone()],
            ..releasing([stop("app", "a")])
        });
    }
    assert_eq!(stream.finish().await.released.len(), ROUNDS);

    let updates = shim.submit([]).await.updated;
    assert!(updates.len() < ROUNDS, "{} were kept", updates.len());
    assert!(updates.last().unwrap().state.starts_with("Complet"));
}

/// No request can make the engine panic, so this server runs inside the test.
#[tokio::test]
async fn a_fault_in_one_engine_ends_only_its_streams() {
    let registry = Arc::new(Registry::new(None, allot::runtime::MemoryBudget::new(None)).unwrap());
    let security = Security::load(Settings::default()).unwrap();
    let listener = security.bind("--listen", "127.0.0.1:0").await.unwrap();
    let address = listener.address.to_string();
    let (rollouts, shutdown) = (Rollouts::default(), CancellationToken::new());
    tokio::spawn(allot::grpc::serve(
        listener,
        Arc::clone(&registry),
        (rollouts, Default::default()),
        shutdown,
    ));
    let channel = connect(&address).await;
    let broken = Shim::register(&channel, "broken", "").await.unwrap();
    let sound = Shim::register(&channel, "sound", "").await.unwrap().with_cluster("vcore=1").await;
    let broken_stream = broken.allocation_stream().await.attached().await;
    let sound_stream = sound.allocation_stream().await.attached().await;

    let handle = registry.get("broken").unwrap();
    let outcome: Result<(), _> = handle.query(|_, _| panic!("a planted fault")).await;
    assert_eq!(outcome, Err(Closed::Failed));
    assert_eq!(broken_stream.end().await.1, Code::Unavailable);
    assert_eq!(broken.node_stream().await.end().await.1, Code::FailedPrecondition);

    let request = asking([ask("app", "a", "vcore=1")]);
    sound_stream.send(request.clone());
    assert_eq!(keys(&sound_stream.finish().await.new), ["a"]);
    let mended =
        Shim::register(&channel, "broken", "").await.unwrap().with_cluster("vcore=1").await;
    assert_eq!(keys(&mended.allocation_call(request).await.new), ["a"]);
}

#[tokio::test]
async fn nothing_is_placed_between_the_parts_of_a_large_request() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=1").await;
    let asks = (0..3000).map(|index| ask("app", &format!("{index:0>1000}"), "vcore=1"));
    let running = si::Allocation { node_id: "n1".into(), ..ask("app", "running", "vcore=1") };
    let request = si::AllocationRequest { sequence: 7, ..asking(asks.chain([running])) };
    assert!(request.encoded_len() > 10 * allot::grpc::wire::WHOLE_BYTES);
    let reply = shim.allocation_call(request).await;
    assert_eq!((keys(&reply.new), reply.acknowledged), (vec!["running"], 7));
}
