//! A bad item is rejected with its reason, and its batch and stream go on.

use allot_harness::*;
use si::label_requirement::Operator;

fn amount(value: i64) -> Option<si::Resource> {
    Some(si::Resource { resources: [("vcore".into(), si::Quantity { value })].into() })
}

fn constrained(key: &str, constraints: si::Constraints) -> si::Allocation {
    si::Allocation { constraints: Some(Box::new(constraints)), ..ask("app", key, "vcore=1") }
}

fn selecting(key: &str, operator: i32, values: &[&str]) -> si::Allocation {
    let values = values.iter().map(ToString::to_string).collect();
    let all_of = vec![si::LabelRequirement { key: "zone".into(), operator, values }];
    let node_selector = Some(si::Selector { any_of: vec![si::SelectorTerm { all_of }] });
    constrained(key, si::Constraints { node_selector, ..Default::default() })
}

fn tagged(key: &str, tags: impl IntoIterator<Item = (String, String)>) -> si::Allocation {
    si::Allocation { allocation_tags: tags.into_iter().collect(), ..ask("app", key, "vcore=1") }
}

#[tokio::test]
async fn bad_asks_are_rejected_alone() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let plain = |key: &str| ask("app", key, "vcore=1");
    let none = si::Constraints::default;
    let cases = [
        (plain(""), ""),
        (ask("nobody", "application", "vcore=1"), "nobody"),
        (si::Allocation { resource_per_alloc: amount(-1), ..plain("negative") }, "negative"),
        (si::Allocation { resource_per_alloc: None, ..plain("nothing") }, ""),
        (si::Allocation { node_id: "nowhere".into(), ..plain("node") }, "nowhere"),
        (
            si::Allocation { partition_name: "[other]default".into(), ..plain("partition") },
            "partition",
        ),
        (plain(&"k".repeat(1025)), "allocationKey has 1025 bytes; the limit is 1024"),
        (tagged("tags", (0..1025).map(|n| (n.to_string(), String::new()))), "1025 entries"),
        (tagged("tag", [("note".into(), "x".repeat(262_145))]), "allocationTags[\"note\"]"),
        (selecting("operator", 77, &[]), "unknown label operator 77"),
        (selecting("in", Operator::In.into(), &[]), "at least one value"),
        (selecting("exists", Operator::Exists.into(), &["a"]), "no values"),
        (selecting("greater", Operator::GreaterThan.into(), &["ten"]), "one integer"),
        (
            constrained(
                "toleration",
                si::Constraints { tolerations: vec![Default::default()], ..none() },
            ),
            "anyValue",
        ),
        (
            constrained("port", si::Constraints { host_ports: vec![Default::default()], ..none() }),
            "host port 0",
        ),
        (
            constrained(
                "affinity",
                si::Constraints { affinity: vec![Default::default()], ..none() },
            ),
            "topologyKey",
        ),
        (
            constrained("spread", si::Constraints { spread: vec![Default::default()], ..none() }),
            "maxSkew",
        ),
    ];

    let stream = shim.allocation_stream().await;
    stream.send(asking(cases.iter().map(|(ask, _)| ask.clone()).chain([plain("good")])));
    stream.send(asking([plain(&"k".repeat(1024))]));
    let reply = stream.finish().await;
    assert_eq!(keys(&reply.new), ["good", &"k".repeat(1024)]);
    assert_eq!(reply.rejected_allocations.len(), cases.len());
    for ((ask, cause), rejected) in cases.iter().zip(reply.rejected_allocations) {
        assert_eq!(rejected.allocation_key, ask.allocation_key);
        assert!(!rejected.reason.is_empty() && rejected.reason.contains(cause), "{rejected:?}");
    }
}

#[tokio::test]
async fn bad_nodes_and_applications_are_rejected_alone() {
    let server = Server::start().await;
    let shim = server.shim("rm", &queues(&["{name: default}"])).await.with_cluster("vcore=4").await;
    let taints = vec![si::Taint { key: "k".into(), value: String::new(), effect: 9 }];
    let reply = shim
        .nodes([
            node("", "vcore=1"),
            node("n1", "vcore=5"),
            si::NodeInfo { action: 0, ..node("no-action", "vcore=1") },
            si::NodeInfo { action: 42, ..node("action", "vcore=1") },
            si::NodeInfo { schedulable_resource: amount(-1), ..node("negative", "") },
            si::NodeInfo {
                traits: Some(si::NodeTraits { taints, ..Default::default() }),
                ..node("taint", "")
            },
            node("good", "vcore=1"),
        ])
        .await;
    let rejected: Vec<_> = reply.rejected.iter().map(|node| node.node_id.as_str()).collect();
    assert_eq!(rejected, ["", "n1", "no-action", "action", "negative", "taint"]);
    assert_eq!(reply.accepted, [si::AcceptedNode { node_id: "good".into() }]);

    let plain = |id| application(id, "root.default");
    let reply = shim
        .submit([
            plain(""),
            si::AddApplicationRequest { partition_name: "moon".into(), ..plain("partition") },
            si::AddApplicationRequest { max_run_time_milli_seconds: -1, ..plain("time") },
            si::AddApplicationRequest { gang_topology: Some(Default::default()), ..plain("rack") },
            plain("good"),
        ])
        .await;
    let rejected: Vec<_> = reply.rejected.iter().map(|app| app.application_id.as_str()).collect();
    assert_eq!(rejected, ["", "partition", "time", "rack"]);
    assert_eq!(reply.accepted, [si::AcceptedApplication { application_id: "good".into() }]);
}

#[tokio::test]
async fn a_release_of_an_unknown_type_releases_nothing() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    shim.allocation_call(asking([ask("app", "a", "vcore=1")])).await;
    let odd = si::AllocationRelease { termination_type: 99, ..stop("app", "a") };
    let reply = shim.allocation_call(releasing([odd])).await;
    assert_eq!(reply.rejected_allocations[0].reason, "unknown termination type 99");
    assert_eq!(server.queue("rm", "root").await.unwrap().allocations, 1);
}

#[tokio::test]
async fn the_rejection_of_a_huge_id_still_fits_a_response() {
    let server = Server::start().await;
    let shim = server.shim("rm", "").await;
    let reply = shim.nodes([node(&"é".repeat(1 << 20), "vcore=1")]).await;
    assert_eq!(reply.rejected[0].reason, "nodeID has 2097152 bytes; the limit is 1024");
}

#[tokio::test]
async fn huge_amounts_do_not_wrap() {
    let server = Server::start().await;
    let config = queues(&["{name: default, resources: {max: {vcore: 4}}}"]);
    let shim = server.shim("rm", &config).await.with_cluster("vcore=8").await;
    let huge = |key| si::Allocation { resource_per_alloc: amount(i64::MAX), ..ask("app", key, "") };
    let reply =
        shim.allocation_call(asking([huge("a"), huge("b"), ask("app", "c", "vcore=1")])).await;
    assert_eq!(keys(&reply.new), ["c"]);
    let pending = server.queue("rm", "root").await.unwrap().pending;
    assert!(reply.rejected_allocations.len() == 2 || pending["vcore"] == i64::MAX, "{pending:?}");
}

#[tokio::test]
async fn a_bad_registration_changes_nothing() {
    let server = Server::start().await;
    let shim = server.cluster("vcore=4").await;
    let stream = shim.allocation_stream().await.attached().await;
    let misspelt = queues(&["{name: a, resourcez: {}}"]);
    let long = "x".repeat(1025);
    for (id, config, cause) in
        [("rm", &*misspelt, "resourcez"), ("", "", "rmID"), (&long, "", "rmID")]
    {
        let refusal = Shim::register(&server.channel, id, config).await.err().unwrap();
        assert_eq!(refusal.code(), Code::InvalidArgument);
        assert!(refusal.message().contains(cause), "{refusal}");
    }
    stream.send(asking([ask("app", "a", "vcore=1")]));
    assert_eq!(keys(&stream.finish().await.new), ["a"]);
}

#[tokio::test]
async fn the_number_of_shims_is_limited() {
    let server = Server::start().await;
    for index in 0..allot::runtime::MAX_SHIMS {
        server.shim(&format!("rm{index}"), "").await;
    }
    let refusal = Shim::register(&server.channel, "extra", "").await.err().unwrap();
    assert_eq!(refusal.code(), Code::ResourceExhausted);
    server.shim("rm0", "").await;
    server.admin().remove_shim(admin::RemoveShimRequest { shim: "rm1".into() }).await.unwrap();
    server.shim("extra", "").await;
}
