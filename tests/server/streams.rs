//! Who owns a stream, and how it ends.

use allot_harness::*;
use si::node_info::ActionFromRm;

#[tokio::test]
async fn a_half_closed_stream_is_answered_before_it_ends() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let policy =
        Some(si::PreemptionPolicy { allow_preempt_self: true, allow_preempt_other: false });
    let wanted = si::Allocation {
        originator: true,
        preemption_policy: policy,
        ..ask("app", "a", "vcore=1")
    };

    let reply = shim.allocation_call(asking([wanted.clone(), ask("app", "big", "vcore=9")])).await;
    assert_eq!(reply.new, [si::Allocation { node_id: "n1".into(), ..wanted }]);
    assert_eq!(reply.epoch, shim.epoch);
}

#[tokio::test]
async fn a_half_close_waits_for_more_than_one_slice_of_scheduling() {
    let server = Server::start().await;
    let shim = server.cluster("pods=10000").await;
    let asks = (0..10_000).map(|index| ask("app", &format!("a{index}"), "pods=1"));
    assert_eq!(shim.allocation_call(asking(asks)).await.new.len(), 10_000);
}

#[tokio::test]
async fn a_stream_without_messages_ends_with_ok() {
    let server = Server::start().await;
    let mut client = Shim::unregistered(&server.channel, "rm").client;
    let mut replies = client.update_node(tokio_stream::empty()).await.unwrap().into_inner();
    assert_eq!(replies.message().await.unwrap(), None);
}

#[tokio::test]
async fn an_unregistered_shim_fails_its_precondition() {
    let server = Server::start().await;
    server.shim("rm", "").await;
    for id in ["stranger", ""] {
        let shim = Shim::unregistered(&server.channel, id);
        assert_eq!(shim.node_stream().await.end().await.1, Code::FailedPrecondition);
        assert_eq!(shim.application_stream().await.end().await.1, Code::FailedPrecondition);
        assert_eq!(shim.allocation_stream().await.end().await.1, Code::FailedPrecondition);
    }
}

#[tokio::test]
async fn a_stream_cannot_change_its_owner() {
    let server = Server::start().await;
    let (shim, _other) = (server.shim("rm", "").await, server.shim("other", "").await);
    let stream = shim.node_stream().await;
    for (rm_id, id) in [("rm", "n1"), ("other", "n2")] {
        let nodes = vec![node(id, "vcore=1")];
        stream.send(si::NodeRequest { rm_id: rm_id.into(), nodes, sequence: 0 });
    }
    let (reply, code) = stream.end().await;
    assert_eq!(reply.accepted, [si::AcceptedNode { node_id: "n1".into() }]);
    assert_eq!(code, Code::InvalidArgument);
}

#[tokio::test]
async fn a_newer_stream_takes_over() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let older = shim.allocation_stream().await.attached().await;
    let newer = shim.allocation_stream().await;
    newer.send(asking([ask("app", "a", "vcore=1")]));

    assert_eq!(older.end().await, (Default::default(), Code::Aborted));
    assert_eq!(keys(&newer.finish().await.new), ["a"]);
}

#[tokio::test]
async fn responses_wait_for_a_stream() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=1").await;
    assert_eq!(shim.allocation_call(asking([ask("app", "a", "vcore=2")])).await.new, []);
    shim.nodes([node("n2", "vcore=2")]).await;

    assert_eq!(keys(&shim.allocation_call(asking([])).await.new), ["a"]);
    let updates = shim.submit([]).await.updated;
    let states: Vec<_> = updates.iter().map(|update| update.state.as_str()).collect();
    assert_eq!(states, ["Accepted", "Running"]);
    assert!(updates[0].state_transition_timestamp > shim.epoch as i64 * 1000);
}

#[tokio::test]
async fn shims_are_apart() {
    let server = Server::start().await;
    let small = server.shim("small", "").await.with_cluster("vcore=1").await;
    let large = server.shim("large", "").await.with_cluster("vcore=8").await;
    let request = asking([ask("app", "a", "vcore=2")]);
    assert_eq!(small.allocation_call(request.clone()).await.new, []);
    assert_eq!(keys(&large.allocation_call(request).await.new), ["a"]);
}

#[tokio::test]
async fn registering_again_while_busy_ends_the_streams_and_starts_clean() {
    let server = Server::start().await;
    let shim = server.cluster("pods=20000").await;
    let stream = shim.allocation_stream().await.attached().await;
    stream.send(asking((0..20_000).map(|index| ask("app", &format!("a{index}"), "pods=1"))));

    let again = server.shim("rm", "").await;
    assert!(again.epoch > shim.epoch);
    assert_eq!(stream.end().await.1, Code::Aborted);
    let reply = again.allocation_call(asking([ask("app", "late", "pods=1")])).await;
    assert_eq!((reply.new.len(), reply.rejected_allocations.len()), (0, 1));
    assert_eq!(reply.epoch, again.epoch);
}

#[tokio::test]
async fn a_release_names_its_partition_after_the_shim() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let prefixed =
        si::Allocation { partition_name: "[rm]default".into(), ..ask("app", "a", "vcore=1") };
    assert_eq!(keys(&shim.allocation_call(asking([prefixed])).await.new), ["a"]);

    shim.nodes([node_action("n1", ActionFromRm::Decomission)]).await;
    let released = shim.allocation_call(asking([])).await.released;
    assert_eq!(released.len(), 1);
    assert_eq!(released[0].partition_name, "[rm]default");
    assert_eq!(released[0].termination_type(), si::TerminationType::StoppedByRm);
}

#[tokio::test]
async fn a_key_that_is_released_and_used_again_is_reported_in_that_order() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=1").await;
    let request = asking([ask("app", "a", "vcore=1")]);
    shim.allocation_call(request.clone()).await;

    let mut stream = shim.allocation_stream().await;
    stream.send(releasing([stop("app", "a")]));
    stream.send(request);
    let (first, second) = (stream.next().await, stream.next().await);
    assert_eq!((first.released.len(), first.new.len()), (1, 0));
    assert_eq!(keys(&second.new), ["a"]);
}

#[tokio::test]
async fn states_that_a_broken_stream_took_are_sent_again() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let brief = si::AddApplicationRequest {
        max_run_time_milli_seconds: 1,
        ..application("brief", "root.default")
    };
    shim.submit([brief, application("idle", "root.default"), application("gone", "root.default")])
        .await;
    let remove =
        vec![si::RemoveApplicationRequest { application_id: "gone".into(), ..Default::default() }];
    shim.application_call(si::ApplicationRequest { remove, ..Default::default() }).await;

    let mut broken = shim.application_stream().await;
    let mut allocations = shim.allocation_stream().await;
    allocations.send(asking([ask("app", "a", "vcore=1"), ask("brief", "b", "vcore=1")]));
    let timed_out = allocations.until(|all| !all.released.is_empty()).await.released;
    allocations.send(releasing(timed_out));
    let taken = broken.until(|all| all.updated.iter().any(|it| it.state == "Failed")).await.updated;
    drop(broken);

    let latest = |id| taken.iter().rfind(|it| it.application_id == id).unwrap().clone();
    assert_eq!(latest("app").state, "Running");
    assert_eq!(shim.submit([]).await.updated, [latest("app"), latest("brief")]);
    assert_eq!(shim.submit([]).await.updated, [], "the stream before ended with OK");
}
