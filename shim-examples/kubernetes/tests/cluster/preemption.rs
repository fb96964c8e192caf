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

#[tokio::test]
#[ignore = "needs a control plane"]
async fn victims_are_evicted_within_their_budgets_and_a_refusal_finds_another() {
    let mut cluster = Cluster::start([node("a", "3")]).await;
    cluster.plane.start_controllers("disruption");
    cluster.start_kubelet();
    let web = json!({
        "name": "web",
        "resources": {"guaranteed": {"vcore": "3"}},
        "properties": {"preemption.delay": "1s"},
    });
    cluster.set_queues(json!([web, {"name": "batch"}])).await;

    // The core tries them in the order of their priority. The API server refuses to
    // evict a pod that two budgets cover, which the core cannot foresee.
    for (name, priority) in [("guarded", -3), ("refuses", -2), ("plain", -1)] {
        let class = object("scheduling.k8s.io/v1", "PriorityClass", name);
        cluster.create(class.with(json!({"value": priority}))).await;
        let pod = queued(name, "root.batch", name).spec(json!({"priorityClassName": name}));
        let pod = pod.labels(json!({"linger": "yes"}));
        eventually("the class is known", async || cluster.call("POST", PODS, &pod).await).await;
    }
    for (name, app, min, left) in
        [("none", "guarded", 1, 0), ("one", "refuses", 0, 1), ("two", "refuses", 0, 1)]
    {
        allows(&cluster, &cluster.create(budget(name, app, min)).await, left).await;
    }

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
    for spared in ["guarded", "refuses"] {
        assert_eq!(cluster.pod(spared).await["metadata"]["deletionTimestamp"], Value::Null);
    }
    assert_eq!(node_of(&cluster.pod("again").await), None);
    cluster.books_agree().await;
}
