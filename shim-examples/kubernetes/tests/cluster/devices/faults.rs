//! No device is given twice, whatever fails and whoever else allocates.

use super::*;

const EIGHT: &[&str] = &["H100"; 8];

/// Pods that each have a claim for one GPU.
async fn submit(cluster: &Cluster, names: &[String], scheduler: impl Fn(usize) -> &'static str) {
    cluster.create_all(names.iter().map(|name| device_claim(name, gpus(json!({}))))).await;
    let pod = |(n, name): (_, &String)| {
        claiming(name, &[name]).spec(json!({"schedulerName": scheduler(n)}))
    };
    cluster.create_all(names.iter().enumerate().map(pod)).await;
}

async fn claim(cluster: &Cluster, name: &str) -> Value {
    cluster.find(&format!("{DEVICE_CLAIMS}/{name}")).await.unwrap()
}

/// The shim's first write.
async fn protect(cluster: &Cluster, name: &str) {
    let metadata = json!({"finalizers": ["resource.kubernetes.io/delete-protection"]});
    cluster.patch(&format!("{DEVICE_CLAIMS}/{name}"), json!({"metadata": metadata})).await;
}

/// Both of the shim's writes, whoever else has the device.
async fn give_first_device(cluster: &Cluster, name: &str) {
    protect(cluster, name).await;
    let uid = cluster.pod(name).await["metadata"]["uid"].take();
    let result = json!({"request": "gpu", "driver": GPU, "pool": "a", "device": "gpu-0"});
    let status = json!({
        "allocation": {"devices": {"results": [result]}},
        "reservedFor": [{"resource": "pods", "name": name, "uid": uid}],
    });
    cluster.patch(&format!("{DEVICE_CLAIMS}/{name}/status"), json!({"status": status})).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn giving_way_does_not_make_kube_scheduler_forget_its_device() {
    let mut cluster = start(&[("a", &["H100"; 2])]).await;
    let _stock = cluster.start_kube_scheduler(json!({}));
    submit(&cluster, &["first".to_owned()], |_| "default-scheduler").await;
    cluster.bound("first").await;
    cluster.shim.process.kill();
    submit(&cluster, &["loser".to_owned()], |_| "allot").await;
    give_first_device(&cluster, "loser").await;
    cluster.restart_shim().await;
    until("the shim has dealt with the clash", async || {
        let pod = cluster.pod("loser").await;
        !condition(&pod, "PodScheduled").is_null()
    })
    .await;

    submit(&cluster, &["second".to_owned()], |_| "default-scheduler").await;
    cluster.bound("second").await;
    assert_eq!(check_devices(&cluster).await.len(), 2);
    cluster.pending("loser", "Waiting", "default/first").await;

    cluster.delete(&pod_path("first")).await;
    cluster.bound("loser").await;
    submit(&cluster, &["third".to_owned()], |_| "default-scheduler").await;
    cluster.pending("third", "Unschedulable", "").await;
    assert_eq!(check_devices(&cluster).await.len(), 2);
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn claims_outlast_a_failed_bind_a_killed_shim_and_a_rival() {
    let mut cluster = start(&[("a", EIGHT), ("b", EIGHT), ("c", EIGHT), ("d", EIGHT)]).await;
    let names =
        |prefix: &str, count| (0..count).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>();

    // A failed bind is undone.
    let rule = cluster.forbid("no-binds", "pods/binding", "false").await;
    cluster.create(pod("probe", "1").spec(json!({"schedulerName": "other"}))).await;
    let binding = object("v1", "Binding", "probe").with(json!({"target": {"name": "a"}}));
    let dry_run = format!("{}/binding?dryRun=All", pod_path("probe"));
    until("binds fail", async || cluster.call("POST", &dry_run, &binding).await.is_err()).await;
    submit(&cluster, &names("refused", 1), |_| "allot").await;
    assert!(cluster.event("refused0", "FailedBinding").await.contains("no-binds"));
    until("the claim is as it was", async || {
        let claim = claim(&cluster, "refused0").await;
        claim["status"] == json!({}) && claim["metadata"]["finalizers"].is_null()
    })
    .await;
    cluster.delete(&rule).await;
    cluster.bound("refused0").await;
    clear(&cluster).await;

    // What a shim leaves if it dies after each of its writes. The last two have one device.
    cluster.shim.process.kill();
    submit(&cluster, &names("left", 4), |_| "allot").await;
    protect(&cluster, "left1").await;
    give_first_device(&cluster, "left2").await;
    give_first_device(&cluster, "left3").await;
    cluster.restart_shim().await;
    cluster.count_bound("", 4).await;
    assert_eq!(check_devices(&cluster).await.len(), 4);

    // And real deaths, each as soon as the shim has been seen to write.
    cluster.shim.process.kill();
    submit(&cluster, &names("burst", 32), |_| "allot").await;
    for _ in 0..5 {
        let before = cluster.list(DEVICE_CLAIMS).await;
        if cluster.pods("").await.iter().filter_map(node_of).count() == 32 {
            break;
        }
        cluster.restart_shim().await;
        until("it writes", async || cluster.list(DEVICE_CLAIMS).await != before).await;
        cluster.shim.process.kill();
        check_devices(&cluster).await;
    }
    cluster.restart_shim().await;
    cluster.count_bound("", 32).await;
    cluster.count_pending("", [4, 0]).await;
    assert_eq!(check_devices(&cluster).await.len(), 32);
    cluster.books_agree().await;
    clear(&cluster).await;

    // Both schedulers begin with each node's first device.
    let _stock = cluster.start_kube_scheduler(json!({}));
    submit(&cluster, &names("early", 1), |_| "default-scheduler").await;
    cluster.bound("early0").await;
    submit(&cluster, &names("race", 48), |n| ["allot", "default-scheduler"][n % 2]).await;
    let bound = cluster.count_bound("", 32).await;
    assert_eq!(check_devices(&cluster).await.len(), 32);
    assert!(bound.iter().any(|it| it["spec"]["schedulerName"] == "allot"));
    let outdated = cluster.shim.metric("binds_total{result=\"outdated\"}").await;
    println!("Allot gave way {outdated} times");

    // Without the rights, other pods go on.
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/allot:allot";
    let mut rules = cluster.find(role).await.unwrap()["rules"].take();
    rules.as_array_mut().unwrap().retain(|it| it["apiGroups"][0] != "resource.k8s.io");
    cluster.patch(role, json!({"rules": rules})).await;
    cluster.restart_shim().await;
    cluster.create_all([pod("plain", "1"), claiming("blind", &["early0"])]).await;
    cluster.bound("plain").await;
    cluster.pending("blind", "Waiting", "cannot be read").await;
}
