use crate::harness::*;

/// Has the API server deny every bind of the pod `cursed`.
async fn curse(cluster: &Cluster) -> Value {
    let admission = |kind| object("admissionregistration.k8s.io/v1", kind, "curse");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    cluster
        .create(admission("ValidatingAdmissionPolicy").spec(json!({
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": "object.metadata.name != 'cursed'", "message": "a curse"}],
        })))
        .await;
    let binding = admission("ValidatingAdmissionPolicyBinding");
    let binding = cluster
        .create(binding.spec(json!({"policyName": "curse", "validationActions": ["Deny"]})))
        .await;

    cluster.create(pod("cursed", "1").spec(json!({"schedulerName": "other"}))).await;
    let bind = object("v1", "Binding", "cursed").with(json!({"target": {"name": "a"}}));
    until("the policy is in force", async || {
        let tried = cluster.call("POST", &format!("{PODS}/cursed/binding?dryRun=All"), &bind).await;
        tried.is_err_and(|error| error.contains("a curse"))
    })
    .await;
    cluster.delete(&pod_path("cursed")).await;
    binding
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pod_whose_bind_fails_gives_way_and_is_tried_again() {
    let cluster = Cluster::start([node("a", "1")]).await;
    let curse = curse(&cluster).await;
    cluster.create(pod("cursed", "1")).await;
    assert!(cluster.event("cursed", "FailedBinding").await.contains("a curse"));
    cluster.create(pod("other", "1")).await;
    cluster.bound("other").await;
    cluster.books_agree().await;

    cluster.delete(&path_of(&curse)).await;
    cluster.delete(&pod_path("other")).await;
    cluster.bound("cursed").await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn binds_that_the_api_server_sheds_are_repeated() {
    let mut cluster = Cluster::start(["a", "b"].map(|name| node(name, "6"))).await;
    let flow = |kind| object("flowcontrol.apiserver.k8s.io/v1", kind, "narrow");
    let limited = json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    cluster
        .create(
            flow("PriorityLevelConfiguration").spec(json!({"type": "Limited", "limited": limited})),
        )
        .await;
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "allot", "name": "allot"}}],
        "resourceRules": [{"verbs": ["create"], "apiGroups": [""], "resources": ["pods/binding"], "namespaces": ["*"]}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "narrow"}, "matchingPrecedence": 100, "rules": [rule]});
    let schema = cluster.create(flow("FlowSchema").spec(spec)).await;
    until("the limit is in force", async || {
        condition(&cluster.find(&path_of(&schema)).await.unwrap(), "Dangling")["status"] == "False"
    })
    .await;

    // They meet a fresh shim together, so that their binds overlap.
    cluster.shim.process.kill();
    cluster.create_all((0..60).map(|n| pod(&format!("p{n}"), "200m"))).await;
    cluster.restart_shim().await;
    until("room is given back", async || {
        cluster.shim.metric("binds_total{result=\"failed\"}").await > 0
    })
    .await;
    assert!(cluster.shim.metric("api_errors_total{code=\"429\"}").await > 0);
    cluster.delete(&path_of(&schema)).await;
    cluster.count_bound("", 60).await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_books_survive_an_expired_watch_and_a_restart_of_the_api_server() {
    let mut cluster = Cluster::start([node("a", "4"), node("b", "1")]).await;
    cluster.create_all([pod("deleted", "2"), pod("reborn", "2")]).await;
    cluster.count_bound("", 2).await;

    // Pods that go and come back under their names, some while they are being bound.
    for round in 0..20 {
        cluster.create(pod("flicker", &format!("{}m", 100 + round))).await;
        cluster.delete(&pod_path("flicker")).await;
    }
    cluster.create(pod("flicker", "1")).await;
    assert_eq!(cluster.bound("flicker").await, "b");
    cluster.books_agree().await;

    // The shim sleeps through it all, so its watches cannot resume.
    cluster.shim.process.signal(Signal::STOP);
    cluster.plane.restart_api_server().await;
    cluster.delete(&pod_path("deleted")).await;
    cluster.delete(&pod_path("reborn")).await;
    cluster.delete("/api/v1/nodes/b").await;
    cluster.create_all([pod("reborn", "1"), foreign("theirs", "3", "a")]).await;
    cluster.plane.restart_api_server().await;
    cluster.shim.process.signal(Signal::CONT);
    assert_eq!(cluster.bound("reborn").await, "a");
    cluster.books_agree().await;
    assert!(cluster.shim.metric("lists_total{resource=\"pods\"}").await > 2);

    let replays = cluster.shim.metric("registrations_total").await;
    cluster.plane.api_server.kill();
    cluster.shim.is("waiting for the API server").await;
    cluster.plane.restart_api_server().await;
    cluster.delete(&pod_path("theirs")).await;
    cluster.create(pod("afterwards", "3")).await;
    cluster.bound("afterwards").await;
    cluster.books_agree().await;
    assert!(cluster.shim.metric("registrations_total").await > replays);
}
