use crate::harness::proto::admin::ExplainRequest;
use crate::harness::*;

fn queued(name: &str, queue: &str, app: &str) -> Value {
    pod(name, "1").labels(json!({"queue": queue, "applicationId": app, "app": app}))
}

fn budget(name: &str, app: &str, min_available: u32) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    namespaced("policy/v1", "PodDisruptionBudget", name).spec(spec)
}

async fn allows(cluster: &Cluster, budget: &Value, count: u32) {
    until("the budget is counted", async || {
        let status = cluster.find(&path_of(budget)).await.unwrap()["status"].take();
        status["observedGeneration"] == 1
            && status["disruptionsAllowed"] == count
            && status["currentHealthy"] == 1
    })
    .await;
}

/// `root.web` may take three cores from `root.batch`.
async fn cluster(nodes: impl IntoIterator<Item = Value>) -> Cluster {
    let cluster = Cluster::start(nodes).await;
    let web = json!({
        "name": "web",
        "resources": {"guaranteed": {"vcore": "3"}},
        "properties": {"preemption.delay": "1s"},
    });
    cluster.set_queues(json!([web, {"name": "batch"}])).await;
    cluster
}

async fn create_with_class(cluster: &Cluster, pod: Value, class: Value) {
    let name = name_of(&pod);
    cluster.create(object("scheduling.k8s.io/v1", "PriorityClass", &name).with(class)).await;
    let pod = pod.spec(json!({"priorityClassName": name}));
    eventually("the class is known", async || cluster.call("POST", PODS, &pod).await).await;
}

/// Has the API server refuse the pod's eviction, which the core cannot foresee.
async fn forbid_eviction(cluster: &Cluster, name: &str) {
    cluster.forbid(name, "pods/eviction", &format!("request.name != '{name}'")).await;
    until("the policy holds", async || !cluster.would_evict(&pod(name, "1")).await).await;
}

async fn is_spared(cluster: &Cluster, name: &str) -> bool {
    cluster.pod(name).await["metadata"]["deletionTimestamp"].is_null()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn victims_are_evicted_within_their_budgets_and_a_refusal_finds_another() {
    let mut cluster = cluster([node("a", "4")]).await;
    cluster.plane.start_controllers("disruption");
    cluster.start_kubelet();

    // The core would try them in the order of their priority. The API server
    // evicts no pod that two budgets cover.
    for (name, priority) in [("twice", -4), ("guarded", -3), ("refuses", -2), ("plain", -1)] {
        let pod = queued(name, "root.batch", name).labels(json!({"linger": "yes"}));
        create_with_class(&cluster, pod, json!({"value": priority})).await;
    }
    for (name, app, min, left) in
        [("none", "guarded", 1, 0), ("one", "twice", 0, 1), ("two", "twice", 0, 1)]
    {
        allows(&cluster, &cluster.create(budget(name, app, min)).await, left).await;
    }
    forbid_eviction(&cluster, "refuses").await;

    cluster.create(queued("urgent", "root.web", "urgent")).await;
    cluster.event("plain", "Preempted").await;
    assert_eq!(
        condition(&cluster.pod("plain").await, "DisruptionTarget")["reason"],
        "EvictionByEvictionAPI"
    );
    assert_eq!(cluster.shim.metric("evictions_total{result=\"refused\"}").await, 1);

    // The victim holds its room until it is gone, and then only the preemptor gets it.
    cluster.create(queued("again", "root.batch", "plain")).await;
    cluster.pending("urgent", "Waiting", "").await;
    cluster.delete(&pod_path("plain")).await;
    cluster.bound("urgent").await;
    for spared in ["twice", "guarded", "refuses"] {
        assert!(is_spared(&cluster, spared).await);
    }
    assert_eq!(node_of(&cluster.pod("again").await), None);
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_spent_budget_does_not_keep_what_the_api_server_would_evict() {
    let cluster = cluster([node("a", "4")]).await;
    // Each has a budget that wants one healthy pod, and allows no disruption.
    for (name, phase, policy, healthy) in [
        ("kept", "Running", "IfHealthyBudget", 0),
        ("starting", "Pending", "IfHealthyBudget", 0),
        ("always", "Running", "AlwaysAllow", 0),
        ("spare", "Running", "IfHealthyBudget", 1),
    ] {
        let status =
            json!({"observedGeneration": 1, "desiredHealthy": 1, "currentHealthy": healthy});
        let budget = budget(name, name, 1).spec(json!({"unhealthyPodEvictionPolicy": policy}));
        cluster.create_with_status(&budget.with(json!({"status": status}))).await;
        let pod = queued(name, "root.batch", name).spec(json!({"nodeName": "a"}));
        cluster.create_with_status(&pod.with(json!({"status": {"phase": phase}}))).await;
    }
    let three = json!({"containers": [container("main", "3")]});
    cluster.create(queued("urgent", "root.web", "urgent").spec(three)).await;
    for victim in ["starting", "always", "spare"] {
        cluster.event(victim, "Preempted").await;
    }
    assert!(is_spared(&cluster, "kept").await);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_daemon_preempts_unless_its_policy_is_never() {
    let cluster = cluster([node("a", "1")]).await;
    cluster.create(queued("plain", "root.batch", "plain")).await;
    cluster.bound("plain").await;
    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let affinity = json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}});
    let daemon = |name| of_daemon_set(queued(name, "root.batch", name)).spec(affinity.clone());

    create_with_class(&cluster, daemon("polite"), json!({"value": 9, "preemptionPolicy": "Never"}))
        .await;
    cluster.pending("polite", "Waiting", "0 of 1 nodes fit").await;
    assert!(is_spared(&cluster, "plain").await);
    cluster.delete(&pod_path("polite")).await;
    create_with_class(&cluster, daemon("pushy"), json!({"value": 9})).await;
    cluster.event("plain", "Preempted").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pod_whose_victim_stays_keeps_its_reason_while_another_victim_stops() {
    let cluster = cluster([node("a", "1"), node("b", "1")]).await;
    let on = |node: &str, pod: Value| pod.spec(json!({"nodeSelector": {HOSTNAME: node}}));
    for (name, node) in [("refuses", "a"), ("unrelated", "b")] {
        cluster.create(on(node, queued(name, "root.batch", name))).await;
        cluster.bound(name).await;
    }
    forbid_eviction(&cluster, "refuses").await;
    cluster.create(on("a", queued("stuck", "root.web", "stuck"))).await;
    until("it is refused", async || {
        cluster.shim.metric("evictions_total{result=\"refused\"}").await == 1
    })
    .await;
    cluster.pending("stuck", "Unschedulable", "0 of 2 nodes fit").await;

    // No kubelet runs, so the victim stays terminating.
    cluster.create(on("b", queued("lucky", "root.web", "lucky"))).await;
    cluster.pending("lucky", "Waiting", "room is held").await;
    let request = ExplainRequest { application: "stuck".to_owned(), ..Default::default() };
    assert_eq!(cluster.core.admin().explain(request).await.unwrap().into_inner().reason, "no_node");
    // Within five seconds of a change, the shim has looked at every pod again.
    tokio::time::sleep(std::time::Duration::from_secs(7)).await;
    assert_eq!(condition(&cluster.pod("stuck").await, "PodScheduled")["reason"], "Unschedulable");
}
