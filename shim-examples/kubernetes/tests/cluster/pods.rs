use crate::harness::*;

fn on(node: &str, pod: Value) -> Value {
    pod.spec(json!({"nodeSelector": {HOSTNAME: node}}))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pod_takes_what_the_kubelet_will_charge() {
    let one_pod = node("one-pod", "4").with(json!({"status": {"allocatable": {"pods": "1"}}}));
    let gpu = node("gpu", "4").with(json!({"status": {"allocatable": {"example.com/gpu": "1"}}}));
    let nodes = [node("sidecar", "4100m"), node("shared", "4"), node("resize", "4"), one_pod, gpu];
    let cluster = Cluster::start(nodes).await;
    cluster.start_kubelet();

    let sidecar = container("proxy", "250m").with(json!({"restartPolicy": "Always"}));
    let one_gpu = json!({"containers": [{"resources": {"limits": {"example.com/gpu": "1"}}}]});
    let holders = [
        foreign("theirs", "3", "shared").labels(json!({"linger": "yes"})),
        foreign("only", "1", "one-pod"),
        on("resize", pod("shrinks", "4")),
        pod("gpu-1", "1").spec(one_gpu.clone()),
    ];
    for holder in holders {
        cluster.bound(&name_of(&cluster.create(holder).await)).await;
    }
    until("it runs", async || cluster.pod("shrinks").await["status"]["phase"] == "Running").await;
    let smaller = json!({"spec": {"containers": [container("main", "1")]}});
    cluster.patch(&format!("{}/resize", pod_path("shrinks")), smaller).await;
    cluster.call("DELETE", &pod_path("theirs"), &Value::Null).await.unwrap();

    let waiters = [
        on("sidecar", pod("with-sidecar", "4")).spec(json!({"initContainers": [sidecar]})),
        on("sidecar", pod("pod-level", "1")).spec(json!({"resources": {"requests": {"cpu": "5"}}})),
        on("shared", pod("after-theirs", "2")),
        on("one-pod", pod("second", "1")),
        on("resize", pod("after-resize", "2")),
        pod("gpu-2", "1").spec(one_gpu),
    ];
    cluster.create_all(waiters.clone()).await;
    for waiter in &waiters {
        cluster.pending(&name_of(waiter), "Unschedulable", "").await;
    }

    cluster.delete(&pod_path("theirs")).await;
    assert_eq!(cluster.bound("after-theirs").await, "shared");
    let mut status = cluster.pod("shrinks").await["status"].take();
    status["containerStatuses"][0]["resources"]["requests"]["cpu"] = json!("1");
    cluster.patch(&format!("{}/status", pod_path("shrinks")), json!({"status": status})).await;
    assert_eq!(cluster.bound("after-resize").await, "resize");
    let finished = json!({"status": {"phase": "Succeeded"}});
    cluster.patch(&format!("{}/status", pod_path("gpu-1")), finished).await;
    assert_eq!(cluster.bound("gpu-2").await, "gpu");
    cluster
        .patch("/api/v1/nodes/sidecar/status", json!({"status": {"allocatable": {"cpu": "4250m"}}}))
        .await;
    assert_eq!(cluster.bound("with-sidecar").await, "sidecar");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn what_must_not_be_bound_stays_pending() {
    let cordoned = node("cordoned", "4").spec(json!({"unschedulable": true}));
    let cluster = Cluster::start([node("a", "4"), cordoned]).await;
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    let bad_gang = json!({"yunikorn.apache.org/task-groups": r#"[{"name": "w"}]"#});
    cluster
        .create_all([
            pod("gated", "1").spec(json!({"schedulingGates": [{"name": "example.com/wait"}]})),
            pod("not-ours", "1").spec(json!({"schedulerName": "other"})),
            pod("claims", "1").spec(claims),
            pod("bad-gang", "1").with(json!({"metadata": {"annotations": bad_gang}})),
            pod("half-gpu", "1")
                .with(json!({"metadata": {"annotations": {"gpu-fraction": "0.5"}}})),
            on("cordoned", pod("pinned", "1")),
        ])
        .await;
    cluster.pending("claims", "Waiting", "does not exist").await;
    assert!(cluster.event("claims", "FailedScheduling").await.contains("resource claim"));
    cluster.pending("half-gpu", "Unsupported", "gpu-fraction").await;
    cluster.pending("bad-gang", "Rejected", "minMember").await;
    cluster.pending("pinned", "Unschedulable", "").await;
    cluster.pending("gated", "SchedulingGated", "").await;

    cluster.patch(&pod_path("gated"), json!({"spec": {"schedulingGates": null}})).await;
    cluster.patch("/api/v1/nodes/cordoned", json!({"spec": {"unschedulable": false}})).await;
    cluster.bound("gated").await;
    cluster.bound("pinned").await;
    assert_eq!(cluster.pod("not-ours").await["status"]["conditions"], Value::Null);
    cluster.count_bound("", 2).await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn room_that_another_scheduler_has_made_stays_its_pods() {
    let cluster = Cluster::start([node("a", "4")]).await;
    let nominate = async |node: Value| {
        let status = json!({"status": {"nominatedNodeName": node}});
        cluster.patch(&format!("{}/status", pod_path("theirs")), status).await;
    };
    cluster.create(pod("theirs", "3").spec(json!({"schedulerName": "other"}))).await;
    nominate(json!("a")).await;
    cluster.create_all([pod("fits-beside", "1"), pod("large", "3")]).await;
    cluster.bound("fits-beside").await;
    cluster.pending("large", "Unschedulable", "").await;

    nominate(Value::Null).await;
    assert_eq!(cluster.bound("large").await, "a");
    cluster.books_agree().await;
}
