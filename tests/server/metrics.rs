//! `/metrics`.

use std::collections::BTreeSet;

use allot_harness::*;

#[tokio::test]
async fn counters_start_at_zero_and_follow_the_work() {
    let server = Server::start().await;
    let shim = server.shim("rm", &queues(&["{name: default}"])).await;
    let queue = [("shim", "rm"), ("partition", "default"), ("queue", "root.default")];
    let cores = [("queue", "root.default"), ("resource", "vcore")];
    let call = [("method", "si.v1.Scheduler/UpdateAllocation"), ("code", "Ok")];
    let counters: [(&str, &[_]); 5] = [
        ("allot_admitted_applications_total", &queue),
        ("allot_allocations_total", &queue),
        ("allot_allocation_latency_seconds_bucket", &[("le", "+Inf")]),
        ("allot_rejections_total", &[("stream", "allocation"), ("reason", "unknown_application")]),
        ("allot_grpc_requests_total", &call),
    ];
    let before = server.scrape().await;

    let shim = shim.with_cluster("vcore=2").await;
    let asks =
        [ask("app", "a", "vcore=1.5"), ask("app", "b", "vcore=1"), ask("nobody", "c", "vcore=1")];
    shim.allocation_call(asking(asks)).await;
    let counted =
        async || server.scrape().await.sum("allot_grpc_requests_total", &call) > Some(0.0);
    until("the call is counted", counted).await;
    let after = server.scrape().await;
    for (name, labels) in counters {
        assert_eq!(
            (before.sum(name, labels), after.sum(name, labels)),
            (Some(0.0), Some(1.0)),
            "{name}"
        );
    }
    assert_eq!(after.sum("allot_queue_allocated", &cores), Some(1.5));
    assert_eq!(after.sum("allot_queue_pending", &cores), Some(1.0));
    assert_eq!(after.sum("allot_pending_asks", &[]), Some(1.0));
}

#[tokio::test]
async fn a_partitions_counters_outlast_its_queues_and_its_registration() {
    let server = Server::start().await;
    let counts = async || {
        let scrape = server.scrape().await;
        ["admitted_applications", "completed_applications", "allocations", "releases"]
            .map(|what| scrape.sum(&format!("allot_partition_{what}_total"), &[("shim", "rm")]))
    };
    let shim = server.shim("rm", &queues(&["{name: default}"])).await;
    assert_eq!(counts().await, [Some(0.0); 4]);

    let shim = shim.with_cluster("vcore=2").await;
    shim.allocation_call(asking([ask("app", "a", "vcore=1"), ask("app", "b", "vcore=1")])).await;
    let remove =
        vec![si::RemoveApplicationRequest { application_id: "app".into(), ..Default::default() }];
    shim.application_call(si::ApplicationRequest { remove, ..Default::default() }).await;
    let config = queues(&["{name: other}"]);
    let request = admin::UpdateConfigRequest { shim: "rm".into(), config, epoch: shim.epoch };
    server.admin().update_config(request).await.unwrap();
    until("the queue goes", async || server.queue("rm", "root.default").await.is_none()).await;
    assert_eq!(counts().await, [1.0, 1.0, 2.0, 2.0].map(Some));

    // No scrape sees this registration.
    let shim = server.shim("rm", &queues(&["{name: default}"])).await.with_cluster("vcore=2").await;
    shim.allocation_call(asking([ask("app", "c", "vcore=1")])).await;
    server.shim("rm", "").await;
    until("it is counted", async || counts().await == [2.0, 1.0, 3.0, 2.0].map(Some)).await;
}

#[tokio::test]
async fn every_family_is_well_named_and_documented() {
    let server = Server::start().await;
    let config = queues(&["{name: default, resources: {guaranteed: {vcore: 1}, max: {vcore: 2}}}"]);
    server.shim("rm", &config).await.with_cluster("vcore=2").await;
    let text = server.scrape().await.0;
    let manual = include_str!("../../docs/metrics.md");
    let mut families = BTreeSet::new();
    for line in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = line.split_once(' ').unwrap();
        assert!(families.insert(name), "{name} is declared twice");
        assert!(["counter", "gauge", "histogram"].contains(&kind), "{line}");
        assert_eq!(name.ends_with("_total"), kind == "counter", "{line}");
        assert!(text.contains(&format!("# HELP {name} ")), "{name} has no help");
        assert!(manual.contains(&format!("`{name}`")), "{name} is not documented");
    }
    assert!(families.contains("allot_grpc_request_duration_seconds"));
}

#[tokio::test]
async fn a_deleted_queues_gauges_go_to_zero_and_then_disappear() {
    let server = Server::start().await;
    let config = queues(&["{name: stays}", "{name: goes, resources: {max: {vcore: 4}}}"]);
    let shim = server.shim("rm", &config).await;
    let max = async || server.scrape().await.sum("allot_queue_max", &[("queue", "root.goes")]);
    assert_eq!(max().await, Some(4.0));

    let config = queues(&["{name: stays}"]);
    let request = admin::UpdateConfigRequest { shim: "rm".into(), config, epoch: shim.epoch };
    server.admin().update_config(request).await.unwrap();
    until("the queue goes", async || server.queue("rm", "root.goes").await.is_none()).await;
    assert_eq!(max().await, Some(0.0));
    assert!(!server.scrape().await.0.contains("root.goes"));
}

#[tokio::test]
async fn label_values_stay_text() {
    let server = Server::start().await;
    for id in ["a\"} 1\nfake 2", r"b\", r"b\\", "c\\\"", "d\\\n"] {
        server.shim(id, "").await;
    }
    let scrape = server.scrape().await;
    for escaped in [r#"a\"} 1\nfake 2"#, r"b\\", r"b\\\\", r#"c\\\""#, r"d\\\n"] {
        assert_eq!(
            scrape.sum("allot_registrations_total", &[("shim", escaped)]),
            Some(1.0),
            "{escaped}"
        );
    }
    assert!(!scrape.0.lines().any(|line| line.starts_with("fake")));
}

#[tokio::test]
async fn a_scrape_of_ten_thousand_queues_counts_what_it_leaves_out() {
    let server = Server::start().await;
    let children: Vec<_> = (0..10_000).map(|index| format!("{{name: q{index}}}")).collect();
    server.shim("rm", &queues(&children.iter().map(String::as_str).collect::<Vec<_>>())).await;
    let scrape = server.scrape().await;
    let shown = scrape.0.lines().filter(|line| line.contains("root.q")).count() as f64;
    // Without nodes, a queue has nine series.
    assert_eq!(shown + scrape.sum("allot_series_left_out", &[]).unwrap(), 90_000.0);
    assert!((4 << 20..5 << 20).contains(&scrape.0.len()));
}

#[tokio::test]
async fn six_thousand_queues_fit_five_mebibytes_with_what_the_alerts_need() {
    let server = Server::start().await;
    let names: Vec<_> = (0..6000).map(|it| format!("namespace-of-a-team-{it}")).collect();
    let leaf = |name| format!("{{name: {name}, resources: {{guaranteed: {{vcore: 2}}}}}}");
    let leaves: Vec<_> = names.iter().map(leaf).collect();
    let shim =
        server.shim("rm", &queues(&leaves.iter().map(String::as_str).collect::<Vec<_>>())).await;
    shim.nodes([node("n1", "vcore=3000,memory=6000Gi,nvidia.com/gpu=8,pods=9000")]).await;
    shim.submit(names.iter().map(|name| application(name, &format!("root.{name}")))).await;
    let asks = names.iter().map(|name| ask(name, "only", "vcore=1,memory=1Gi"));
    assert_eq!(shim.allocation_call(asking(asks)).await.new.len(), 3000);

    let scrape = server.scrape().await;
    assert!(scrape.0.len() < 5 << 20, "{} bytes", scrape.0.len());
    assert!(scrape.sum("allot_series_left_out", &[]) > Some(0.0));
    let cores = |name| scrape.sum(name, &[("resource", "vcore")]);
    // Each leaf's and root's.
    assert_eq!(cores("allot_queue_allocated"), Some(6000.0));
    assert_eq!(cores("allot_queue_pending"), Some(6000.0));
    assert_eq!(cores("allot_queue_guaranteed"), Some(12_000.0));
    assert_eq!(scrape.sum("allot_queue_waiting_applications", &[]), Some(6000.0));
    let idle =
        |line: &&str| line.starts_with("allot_queue_allocated") && line.ends_with("vcore\"} 0");
    assert_eq!(scrape.0.lines().filter(idle).count(), 3000);
    assert_eq!(scrape.sum("allot_failed_applications_total", &[("queue", "root")]), Some(0.0));
}
