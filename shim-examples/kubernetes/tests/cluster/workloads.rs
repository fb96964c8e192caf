use crate::harness::*;

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_job_and_a_stateful_set_run_after_kubectl_apply() {
    let mut cluster = Cluster::start(["a", "b", "c"].map(|name| node(name, "2"))).await;
    cluster.plane.start_controllers("job,statefulset");
    cluster.start_kubelet();
    cluster.apply_example("job.yaml").await;
    cluster.apply_example("statefulset.yaml").await;

    let replicas = cluster.count_bound("app=db", 3).await;
    let mut nodes: Vec<_> = replicas.iter().filter_map(node_of).collect();
    nodes.sort();
    assert_eq!(nodes, ["a", "b", "c"]);
    until("the job is complete", async || {
        let job = cluster.find("/apis/batch/v1/namespaces/default/jobs/count").await.unwrap();
        job["status"]["succeeded"] == 6
    })
    .await;
    cluster.books_agree().await;
    assert!(cluster.event("db-0", "Scheduled").await.contains("default/db-0"));
    assert_eq!(cluster.shim.metric("pods{state=\"bound\"}").await, 3);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn yunikorn_manifests_get_their_queues_and_quota_is_not_a_lack_of_nodes() {
    let (values, args) = (["schedulerName=yunikorn"], ["--scheduler-name=yunikorn"]);
    let cluster = Cluster::with([node("a", "8")], &values, &args).await;
    let pod = |name, cpu| pod(name, cpu).spec(json!({"schedulerName": "yunikorn"}));

    let quota = json!({"yunikorn.apache.org/namespace.quota": r#"{"cpu": "2"}"#});
    cluster
        .create(object("v1", "Namespace", "ml").with(json!({"metadata": {"annotations": quota}})))
        .await;
    let in_ml = |name| pod(name, "2").with(json!({"metadata": {"namespace": "ml"}}));
    cluster.create(in_ml("first")).await;
    cluster.bound("ml/first").await;
    cluster.create(in_ml("second")).await;
    cluster.pending("ml/second", "Waiting", "root.ml").await;
    cluster.event("second", "FailedScheduling").await;
    let described = cluster.run("kubectl", &["describe", "pod", "second", "-n", "ml"]).await;
    assert!(
        described.lines().any(|it| it.contains("FailedScheduling") && it.contains("root.ml")),
        "{described}"
    );

    // The rejected application is tried again when its queue appears.
    cluster.set_queues(json!([{"name": "web"}])).await;
    let claimed = json!({"yunikorn.apache.org/user.info": r#"{"user": "ann"}"#});
    let labelled =
        pod("labelled", "1").labels(json!({"applicationId": "etl", "queue": "root.batch"}));
    cluster.create(labelled.with(json!({"metadata": {"annotations": claimed}}))).await;
    cluster.pending("labelled", "Rejected", "etl").await;
    cluster.set_queues(json!([{"name": "batch"}])).await;
    cluster.bound("labelled").await;
    let applications = cluster.core.applications().await;
    let etl = applications.iter().find(|it| it.id == "etl").unwrap();
    assert_eq!((&*etl.queue, &*etl.user), ("root.batch", "system:serviceaccount:default:default"));

    cluster.create(pod("huge", "9").labels(json!({"queue": "root.batch"}))).await;
    cluster.pending("huge", "Unschedulable", "").await;

    // A bad queue file is refused by name, and the old one goes on.
    let bad = "partitions: [{name: default, queues: [{name: root, submitalc: x}]}]";
    cluster.patch(CONFIG_MAP, json!({"data": {"queues.yaml": bad}})).await;
    assert!(cluster.event("allot", "InvalidConfiguration").await.contains("submitalc"));
    cluster.create(pod("later", "1").labels(json!({"queue": "root.batch"}))).await;
    cluster.bound("later").await;
}
