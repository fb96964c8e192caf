//! Pods with resource claims.

mod differential;
mod faults;

use crate::harness::*;

async fn start(nodes: &[(&str, &[&str])]) -> Cluster {
    let nodes = nodes.iter().flat_map(|(name, models)| gpu_node(name, models));
    let mut cluster = Cluster::start(nodes.chain(device_classes())).await;
    cluster.plane.start_controllers("resourceclaim-controller,job");
    cluster
}

fn template(name: &str, spec: Value) -> Value {
    namespaced(DRA, "ResourceClaimTemplate", name).spec(json!({"spec": spec}))
}

/// A pod with a claim from a template, which `job=JOB` selects.
fn using(template: &str, job: &str, number: usize) -> Value {
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": template}]);
    let pod = pod(&format!("{job}-{number}"), "100m").labels(json!({"job": job}));
    pod.spec(json!({"resourceClaims": claims}))
}

fn in_gang(pod: Value, size: usize) -> Value {
    let name = pod["metadata"]["labels"]["job"].clone();
    pod.labels(json!({"kueue.x-k8s.io/pod-group-name": name}))
        .annotations(json!({"kueue.x-k8s.io/pod-group-total-count": size.to_string()}))
}

/// Deletes every pod, and waits until their devices are free.
async fn clear(cluster: &Cluster) {
    // Those that wait go first, or one could be given the room of another just as it is deleted.
    for pod in cluster.list(PODS).await.iter().filter(|it| it["spec"]["nodeName"].is_null()) {
        cluster.delete(&format!("{PODS}/{}", pod["metadata"]["name"].as_str().unwrap())).await;
    }
    cluster.delete(PODS).await;
    until("every claim is free", async || {
        cluster.list(DEVICE_CLAIMS).await.iter().all(|it| it["status"]["allocation"].is_null())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn claimed_devices_count_in_quotas_gangs_and_preemption() {
    let cluster =
        start(&[("a", &["A100", "A100", "H100", "H100"]), ("b", &["H100", "A100"])]).await;
    let by_priority = json!({"preemption.priority": "enabled", "preemption.delay": "1ms"});
    let small = json!({"name": "small", "resources": {"max": {"nvidia.com/gpu": "2"}}});
    cluster.set_queues(json!([small, {"name": "default", "properties": by_priority}])).await;
    let high = object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 9}));
    let part = gpus(json!({"capacity": {"requests": {"memory": "15Gi"}}}));
    let templates = [("any", gpus(json!({}))), ("h100", gpus(of_model("H100"))), ("part", part)];
    cluster.create_all(templates.map(|(name, spec)| template(name, spec))).await;
    cluster.create(high).await;

    // The example runs, and a pod without a claim gets no GPU that only a claim can.
    cluster.apply_example("devices/job.yaml").await;
    cluster.count_bound("job-name=train", 2).await;
    assert!(check_devices(&cluster).await.values().all(|it| it.len() == 1));
    let limits = json!({"limits": {"nvidia.com/gpu": "1"}});
    cluster.create(pod("plugin", "1").spec(json!({"containers": [{"resources": limits}]}))).await;
    cluster.pending("plugin", "Unschedulable", "").await;
    cluster
        .patch("/apis/batch/v1/namespaces/default/jobs/train", json!({"spec": {"suspend": true}}))
        .await;
    until("the Job stops its pods", async || {
        cluster
            .pods("job-name")
            .await
            .iter()
            .all(|it| !it["metadata"]["deletionTimestamp"].is_null())
    })
    .await;
    clear(&cluster).await;

    let limited = |pod: Value| pod.labels(json!({"queue": "root.small"}));
    cluster.create_all((0..3).map(|n| limited(using("any", "quota", n)))).await;
    cluster.count_bound("job=quota", 2).await;
    cluster.count_pending("job=quota", [0, 1]).await;
    clear(&cluster).await;

    // Each node has other GPUs beside its H100s, so a count of GPUs would let this gang in.
    cluster.create_all((0..4).map(|n| in_gang(using("h100", "large", n), 4))).await;
    cluster.count_pending("job=large", [4, 0]).await;
    assert_eq!(check_devices(&cluster).await.len(), 0);
    cluster.delete(PODS).await;
    cluster.create_all((0..3).map(|n| in_gang(using("h100", "fits", n), 3))).await;
    cluster.count_bound("job=fits", 3).await;
    let mut held: Vec<_> = check_devices(&cluster).await.into_values().flatten().collect();
    held.sort();
    assert_eq!(held, ["a/gpu-2", "a/gpu-3", "b/gpu-0"]);
    clear(&cluster).await;

    // A gang that shares one claim needs one GPU, and so one node.
    cluster.create(device_claim("shared", gpus(of_model("H100")))).await;
    let sharer = |n| claiming(&format!("sharer-{n}"), &["shared"]).labels(json!({"job": "share"}));
    cluster.create_all((0..4).map(|n| limited(in_gang(sharer(n), 4)))).await;
    cluster.count_bound("job=share", 4).await;
    assert_eq!(check_devices(&cluster).await["shared"].len(), 1);
    clear(&cluster).await;

    // Only a pod that holds an H100 is evicted for one.
    cluster.create_all((0..6).map(|n| using("any", "low", n))).await;
    cluster.count_bound("job=low", 6).await;
    cluster.start_kubelet();
    cluster.create(using("h100", "urgent", 0).spec(json!({"priorityClassName": "high"}))).await;
    cluster.bound("urgent-0").await;
    assert_eq!(check_devices(&cluster).await.len(), 6);
    assert_eq!(cluster.shim.metric("evictions_total{result=\"evicted\"}").await, 1);
    clear(&cluster).await;

    // 15Gi is granted as 20Gi, which is half an A100.
    cluster.delete(&format!("/apis/{DRA}/resourceslices")).await;
    cluster.create(slice("a", (0..4).map(|n| shareable(gpu(n, "A100"))))).await;
    cluster.create_all((0..5).map(|n| limited(using("part", "part", n)))).await;
    cluster.count_bound("job=part", 4).await;
    cluster.count_pending("job=part", [0, 1]).await;
    let mut held: Vec<_> = check_devices(&cluster).await.into_values().flatten().collect();
    held.sort();
    assert_eq!(held, ["a/gpu-0", "a/gpu-0", "a/gpu-1", "a/gpu-1"]);
    assert_eq!(cluster.shim.metric("binds_total{result=\"outdated\"}").await, 0);
    cluster.books_agree().await;
}
