//! `allot.v1.Admin`.

use allot_harness::*;

async fn watch(
    server: &Server,
    after: u64,
    follow: bool,
) -> tonic::Streaming<admin::WatchResponse> {
    let request = admin::WatchRequest { shim: String::new(), after, follow };
    server.admin().watch(request).await.unwrap().into_inner()
}

async fn history(server: &Server, after: u64) -> admin::WatchResponse {
    let (mut stream, mut all) =
        (watch(server, after, false).await, admin::WatchResponse::default());
    while let Some(response) = soon("events", stream.message()).await.unwrap() {
        all.missed += response.missed;
        all.events.extend(response.events);
    }
    all
}

fn needing(id: &str, minimum: &str) -> si::AddApplicationRequest {
    si::AddApplicationRequest {
        min_resources: resource(minimum),
        ..application(id, "root.default")
    }
}

#[tokio::test]
async fn the_shim_must_be_named_only_when_there_are_several() {
    let server = Server::start().await;
    let list = async |shim: &str, partition: &str| {
        let request = admin::ListNodesRequest {
            shim: shim.into(),
            partition: partition.into(),
            ..Default::default()
        };
        let reply = server.admin().list_nodes(request).await;
        reply.map(|reply| reply.into_inner().nodes.len()).map_err(|status| status.code())
    };
    assert_eq!(list("", "").await, Err(Code::NotFound));
    server.cluster("vcore=1").await;
    assert_eq!(list("", "").await, Ok(1));
    assert_eq!(list("", "[rm]default").await, Ok(1));
    assert_eq!(list("", "moon").await, Err(Code::NotFound));
    server.shim("other", "").await;
    assert_eq!(list("", "").await, Err(Code::InvalidArgument));
    assert_eq!(list("other", "").await, Ok(0));
}

#[tokio::test]
async fn shims_are_listed_and_removed() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=2").await;
    let stream = shim.allocation_stream().await.attached().await;
    let list = async || {
        server.admin().list_shims(admin::ListShimsRequest {}).await.unwrap().into_inner().shims
    };
    let listed = list().await.remove(0);
    assert_eq!((listed.id.as_str(), listed.epoch), ("rm", shim.epoch));
    assert_eq!(listed.streams, ["allocation"]);
    assert_eq!(listed.partitions[0].capacity["vcore"], 2000);

    let mut events = watch(&server, 0, true).await;
    let unnamed = server.admin().remove_shim(admin::RemoveShimRequest::default()).await;
    assert_eq!(unnamed.unwrap_err().code(), Code::InvalidArgument);
    server.admin().remove_shim(admin::RemoveShimRequest { shim: "rm".into() }).await.unwrap();
    assert_eq!(stream.end().await.1, Code::FailedPrecondition);
    assert_eq!(
        soon("the end", events.message()).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    assert_eq!(list().await, []);
}

#[tokio::test]
async fn pages_cover_every_node_once_and_fit_a_response() {
    let server = Server::start().await;
    let shim = server.shim("rm", "").await;
    let ids: Vec<_> = (0..1200).map(|index| format!("n{index:04}")).collect();
    let bulky = |id: &String| si::NodeInfo {
        attributes: [("note".into(), "x".repeat(5000))].into(),
        ..node(id, "vcore=1")
    };
    shim.nodes(ids.iter().map(bulky)).await;

    let mut request = admin::ListNodesRequest { page_size: u32::MAX, ..Default::default() };
    let mut listed = Vec::new();
    loop {
        let page = server.admin().list_nodes(request.clone()).await.unwrap().into_inner();
        listed.extend(page.nodes.into_iter().map(|node| node.id));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    listed.sort();
    assert_eq!(listed, ids);
    request.page_token = "soup".into();
    assert_eq!(server.admin().list_nodes(request).await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn live_and_finished_applications_are_listed_apart() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=1").await;
    shim.submit([application("gone", "root.default")]).await;
    let remove =
        vec![si::RemoveApplicationRequest { application_id: "gone".into(), ..Default::default() }];
    shim.application_call(si::ApplicationRequest { remove, ..Default::default() }).await;
    for (finished, id) in [(false, "app"), (true, "gone")] {
        let request = admin::ListApplicationsRequest { finished, ..Default::default() };
        let listed =
            server.admin().list_applications(request).await.unwrap().into_inner().applications;
        assert_eq!(listed.iter().map(|app| &app.id).collect::<Vec<_>>(), [id]);
    }
}

#[tokio::test]
async fn explain_gives_the_reason_in_numbers() {
    let server = Server::start().await;
    let config = queues(&["{name: default}", "{name: capped, resources: {max: {vcore: 1}}}"]);
    let shim = server.shim("rm", &config).await.with_cluster("vcore=6").await;
    shim.submit([needing("gated", "vcore=20"), application("over", "root.capped")]).await;
    let asks = [
        ask("app", "a", "vcore=1,gpu=1"),
        ask("gated", "g", "vcore=1"),
        ask("over", "o", "vcore=2"),
    ];
    assert_eq!(shim.allocation_call(asking(asks)).await.new, []);

    let gated = server.explain("gated").await;
    let shortfall = gated.shortfall.unwrap();
    assert_eq!(
        (gated.reason.as_str(), shortfall.needed, shortfall.limit),
        ("never_admissible", 20_000, 7200)
    );
    let over = server.explain("over").await;
    assert_eq!((over.reason.as_str(), over.limiting_queue.as_str()), ("queue_max", "root.capped"));
    assert!(!over.more_nodes_would_help);
    let unplaced = server.explain("app").await;
    assert_eq!((unplaced.reason.as_str(), unplaced.ask.as_str()), ("no_node", "a"));
    assert_eq!((unplaced.nodes[0].resource.as_str(), unplaced.nodes[0].count), ("gpu", 1));
    assert!(unplaced.more_nodes_would_help);

    let unknown = admin::ExplainRequest { application: "nobody".into(), ..Default::default() };
    assert_eq!(server.admin().explain(unknown).await.unwrap_err().code(), Code::NotFound);
}

#[tokio::test]
async fn watch_says_who_was_preempted_for_whom() {
    let server = Server::start().await;
    let owed =
        "{name: owed, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 10ms}}";
    let shim =
        server.shim("rm", &queues(&["{name: default}", owed])).await.with_cluster("vcore=1").await;
    shim.submit([application("urgent", "root.owed")]).await;
    shim.allocation_call(asking([ask("app", "victim", "vcore=1")])).await;
    let mut events = watch(&server, 0, true).await;

    let mut stream = shim.allocation_stream().await;
    let preemption_policy =
        Some(si::PreemptionPolicy { allow_preempt_self: true, allow_preempt_other: true });
    stream.send(asking([si::Allocation { preemption_policy, ..ask("urgent", "u", "vcore=1") }]));
    let released = stream.next().await.released;
    stream.send(releasing(released));
    assert_eq!(keys(&stream.next().await.new), ["u"]);

    let event = loop {
        let events = soon("events", events.message()).await.unwrap().unwrap().events;
        if let Some(event) = events.into_iter().find(|event| event.kind == "preempted") {
            break event;
        }
    };
    assert_eq!(event.subject.unwrap().key, "victim");
    assert_eq!(event.beneficiary.unwrap().application, "urgent");
    let preempted =
        server.scrape().await.sum("allot_preemptions_total", &[("queue", "root.default")]);
    assert_eq!(preempted, Some(1.0));
}

#[tokio::test]
async fn the_history_is_bounded_and_outlives_a_registration() {
    let server = Server::start().await;
    let shim = server.cluster("pods=20000").await;
    shim.submit((0..10_050).map(|index| needing(&format!("app{index}"), "pods=1"))).await;
    server.shim("rm", "").await;

    let kept = history(&server, 10).await;
    assert_eq!((kept.events.len(), kept.missed), (10_000, kept.events[0].id - 11));
    let newest = kept.events.last().unwrap().id;
    assert_eq!(history(&server, newest - 2).await.events.len(), 2);
    assert_eq!(history(&server, newest).await.events, []);
}
