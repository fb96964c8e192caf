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
async fn each_workload_is_an_application_and_running_pods_outlast_the_change() {
    const KEY: &str = "admissionController.filtering.generateUniqueAppId";
    let mut cluster = Cluster::start([node("a", "9")]).await;
    cluster.plane.start_controllers("job,deployment,replicaset");
    let applications = async |cluster: &Cluster, expected: &[&str]| {
        eventually(&format!("the applications are {expected:?}"), async || {
            let all = cluster.core.applications().await;
            let mut ids: Vec<_> = all.into_iter().map(|it| it.id).collect();
            ids.sort();
            (ids == expected).then_some(()).ok_or(format!("{ids:?}"))
        })
        .await;
    };
    cluster.patch(CONFIG_MAP, json!({"data": {KEY: "false"}})).await;
    cluster.set_queues(json!([{"name": "default", "maxapplications": 1}])).await;
    let template = |name| json!({"metadata": {"labels": {"app": name, "queue": "default"}}, "spec": pod(name, "1")["spec"]});
    let job = |name| {
        let template = template(name).spec(json!({"restartPolicy": "Never"}));
        namespaced("batch/v1", "Job", name).spec(json!({"parallelism": 2, "template": template}))
    };
    let web = namespaced("apps/v1", "Deployment", "web").spec(json!({
        "replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": template("web"),
    }));
    cluster.create_all([web, job("first")]).await;
    let running = cluster.count_bound("", 4).await;
    applications(&cluster, &["yunikorn-default-autogen:default:default"]).await;

    cluster.patch(CONFIG_MAP, json!({"data": {KEY: null}})).await;
    cluster.restart_shim().await;
    cluster.create(job("second")).await;
    applications(&cluster, &["deployment/web", "job/first", "job/second"]).await;
    cluster.count_pending("app=second", [0, 2]).await;
    assert_eq!(cluster.count_bound("", 4).await, running);
    cluster.books_agree().await;

    cluster.set_queues(json!([{"name": "default", "maxapplications": 3}])).await;
    cluster.count_bound("app=second", 2).await;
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

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_job_with_a_near_deadline_backfills_room_that_a_longer_pod_may_not_have() {
    let mut cluster = Cluster::start([node("a", "2")]).await;
    cluster.plane.start_controllers("job");
    cluster
        .set_queues(json!([{"name": "default", "properties": {"reservation.delay": "1ms"}}]))
        .await;
    let lasting = |name, time| pod(name, "1").annotations(json!({"allot/run-time": time}));
    cluster.create(lasting("running", "2h")).await;
    cluster.bound("running").await;
    cluster.create(pod("large", "2")).await;
    cluster.pending("large", "Unschedulable", "").await;
    cluster.create(lasting("long", "100h")).await;
    cluster.pending("long", "Unschedulable", "held for other work").await;

    let template = json!({"spec": pod("", "1")["spec"]}).spec(json!({"restartPolicy": "Never"}));
    let spec = json!({"activeDeadlineSeconds": 600, "template": template});
    cluster.create(namespaced("batch/v1", "Job", "short").spec(spec)).await;
    cluster.count_bound("job-name=short", 1).await;
    cluster.books_agree().await;
}
