//! Repeats, acknowledgements and recovery: why a broken stream loses nothing.

use allot_harness::*;

#[tokio::test]
async fn repeats_are_safe() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    assert_eq!(shim.nodes([node("n1", "vcore=4")]).await.accepted.len(), 1);
    assert_eq!(shim.submit([application("app", "root.default")]).await.accepted.len(), 1);

    let request = asking([ask("app", "a", "vcore=1"), ask("app", "b", "vcore=1")]);
    let first = shim.allocation_call(request.clone()).await.new;
    assert_eq!(keys(&first), ["a", "b"]);
    assert_eq!(shim.allocation_call(request).await.new, first);

    assert_eq!(shim.allocation_call(releasing([stop("app", "a")])).await.released.len(), 1);
    assert_eq!(shim.allocation_call(releasing([stop("app", "a")])).await.released, []);
    assert_eq!(server.queue("rm", "root").await.unwrap().allocated["vcore"], 1000);
}

#[tokio::test]
async fn each_new_stream_gets_an_unconfirmed_release_once() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let gang = si::AddApplicationRequest {
        placeholder_ask: resource("vcore=1"),
        ..application("gang", "root.default")
    };
    shim.submit([gang]).await;
    shim.allocation_call(asking([placeholder("gang", "held", "vcore=1")])).await;
    let released = shim.allocation_call(asking([member("gang", "real", "vcore=1")])).await.released;
    assert_eq!(released[0].termination_type(), si::TerminationType::PlaceholderReplaced);

    let again = shim.allocation_call(asking([])).await.released;
    assert_eq!((again.len(), again[0].allocation_key.as_str()), (1, "held"));

    let twice = releasing([released[0].clone(), released[0].clone()]);
    assert_eq!(keys(&shim.allocation_call(twice).await.new), ["real"]);
    assert_eq!(shim.allocation_call(asking([])).await.released, []);
    assert_eq!(server.queue("rm", "root").await.unwrap().allocated["vcore"], 1000);
}

#[tokio::test]
async fn a_timer_fires_unprompted_and_its_waiting_release_is_not_doubled() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let brief = si::AddApplicationRequest {
        max_run_time_milli_seconds: 200,
        ..application("brief", "root.default")
    };
    shim.submit([brief]).await;
    let mut states = shim.application_stream().await;
    shim.allocation_call(asking([ask("brief", "a", "vcore=1")])).await;

    states.until(|all| all.updated.iter().any(|update| update.state == "Failing")).await;
    let released = shim.allocation_call(asking([])).await.released;
    assert_eq!(released.len(), 1);
    assert_eq!(released[0].termination_type(), si::TerminationType::Timeout);
}

#[tokio::test]
async fn an_acknowledgement_follows_the_results_of_its_request() {
    let server = Server::start().await;
    let shim = server.shim("rm", "").await;
    let mut nodes = shim.node_stream().await;
    let many = (0..20_000).map(|index| node(&format!("n{index}"), "vcore=1")).collect();
    nodes.send(si::NodeRequest { nodes: many, sequence: 7, ..Default::default() });
    assert_eq!(nodes.until(|all| all.acknowledged == 7).await.accepted.len(), 20_000);

    let reply =
        shim.application_call(si::ApplicationRequest { sequence: 9, ..Default::default() }).await;
    assert_eq!((reply.acknowledged, reply.epoch), (9, shim.epoch));
}

#[tokio::test]
async fn nothing_is_placed_until_recovery_is_complete() {
    let server = Server::start().await;
    let recovering = si::RegisterResourceManagerRequest { recovering: true, ..Default::default() };
    let shim = Shim::unregistered(&server.channel, "rm").register_with(recovering).await.unwrap();
    let shim = shim.with_cluster("vcore=3").await;

    let asks = asking([ask("app", "large", "vcore=2"), ask("app", "small", "vcore=1")]);
    assert_eq!(shim.allocation_call(asks).await.new, []);
    assert_eq!(server.explain("app").await.reason, "recovering");

    let running = si::Allocation { node_id: "n1".into(), ..ask("app", "old", "vcore=2") };
    let last = si::AllocationRequest { recovery_complete: true, ..asking([running]) };
    assert_eq!(keys(&shim.allocation_call(last).await.new), ["old", "small"]);
}

#[tokio::test]
async fn epochs_rise_across_restarts() {
    let before = Server::start().await.shim("rm", "").await.epoch;
    let after = Server::start().await.shim("rm", "").await.epoch;
    assert!(0 < before && before < after);
}

const TWO_QUEUES: &str = "
partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    properties: {share.halflife: 7d, preemption.delay: 1ms}
    queues: [{name: a}, {name: b}, {name: owner, resources: {guaranteed: {vcore: 1}}}]
";

#[tokio::test]
async fn a_replay_says_when_each_allocation_started() {
    let server = Server::start().await;
    let shim = server.shim("rm", TWO_QUEUES).await;
    shim.nodes([node("n1", "vcore=2")]).await;
    shim.submit([application("a", "root.a"), application("owner", "root.owner")]).await;
    let running = |key, started_unix_milli_seconds| si::Allocation {
        node_id: "n1".into(),
        started_unix_milli_seconds,
        ..ask("a", key, "vcore=1")
    };
    let policy = si::PreemptionPolicy { allow_preempt_other: true, ..Default::default() };
    let urgent = si::Allocation { preemption_policy: Some(policy), ..ask("owner", "x", "vcore=1") };
    let mut stream = shim.allocation_stream().await;
    stream.send(asking([
        running("younger", 1_700_000_000_000),
        running("older", 1_600_000_000_000),
        urgent,
    ]));
    assert_eq!(
        stream.until(|it| !it.released.is_empty()).await.released[0].allocation_key,
        "younger"
    );
}

#[tokio::test]
async fn past_use_survives_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let (args, store) = (
        ["--data-dir", directory.path().to_str().unwrap()],
        directory.path().join("rollouts.redb"),
    );
    for first in ["a", "b"] {
        let mut server = Server::with_args(&args).await;
        let shim = server.shim("rm", TWO_QUEUES).await;
        shim.nodes([node("n1", "vcore=1")]).await;
        shim.submit([application("a", "root.a"), application("b", "root.b")]).await;
        let both = asking(["a", "b"].map(|id| ask(id, id, "vcore=1")));
        assert_eq!(keys(&shim.allocation_call(both).await.new), [first]);
        let is_saved = || std::fs::read(&store).unwrap().windows(6).any(|it| it == b"root.a");
        for _ in (0..600).take_while(|_| !is_saved()) {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        server.process.signal(rustix::process::Signal::TERM);
        server.process.exit().await;
    }
}
