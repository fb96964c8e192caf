use crate::harness::*;

const STAND_INS: &str = "allot/stand-in";

fn executor(number: usize) -> Value {
    let group = json!({"yunikorn.apache.org/task-group-name": "executor"});
    pod(&format!("executor-{number}"), "2")
        .labels(json!({"spark-app-selector": "spark-pi", "role": "executor"}))
        .with(json!({"metadata": {"annotations": group}}))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_spark_driver_keeps_room_for_its_executors_across_restarts() {
    let mut cluster = Cluster::start([node("a", "4"), node("b", "4")]).await;
    cluster.apply_example("spark-driver.yaml").await;
    cluster.pending("driver", "Unschedulable", "").await;
    cluster.create(node("c", "1")).await;
    assert_eq!(cluster.bound("driver").await, "c");

    assert_eq!(cluster.pods("").await.len(), 1, "there are no pause pods");
    let record =
        text(&cluster.pod("driver").await["metadata"]["annotations"]["allot/placeholders"]);
    let record: Value = serde_json::from_str(&record).unwrap();
    assert_eq!(record["groups"], json!({"driver": {"c": 1}, "executor": {"a": 2, "b": 2}}));

    cluster.create(executor(0)).await;
    cluster.bound("executor-0").await;
    cluster.shim.process.kill();
    cluster.core.restart();
    cluster.create(pod("rival", "1")).await;
    cluster.restart_shim().await;
    cluster.pending("rival", "Unschedulable", "").await;

    cluster.create_all((1..4).map(executor)).await;
    cluster.count_bound("role=executor", 4).await;
    cluster.books_agree().await;
    cluster.delete(&format!("{PODS}?labelSelector=spark-app-selector")).await;
    cluster.bound("rival").await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pods_that_only_name_a_task_group_run_singly() {
    let cluster = Cluster::start([node("a", "3")]).await;
    cluster.create(executor(0)).await;
    cluster.bound("executor-0").await;
    cluster.create(executor(1)).await;
    cluster.pending("executor-1", "Unschedulable", "").await;
    cluster.delete(&pod_path("executor-0")).await;
    cluster.bound("executor-1").await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn stand_ins_show_what_a_gang_lacks_and_a_deleted_driver_frees_its_room() {
    let cluster =
        Cluster::with([node("a", "4")], &["standInPods=true"], &["--stand-in-pods"]).await;
    cluster.apply_example("spark-driver.yaml").await;
    until("there are four stand-ins", async || cluster.pods(STAND_INS).await.len() == 4).await;
    for stand_in in cluster.pods(STAND_INS).await {
        assert_eq!(stand_in["spec"]["containers"][0]["resources"]["requests"]["cpu"], "2");
        cluster.pending(&name_of(&stand_in), "Unschedulable", "gang").await;
    }

    cluster.create(node("b", "6")).await;
    cluster.bound("driver").await;
    until("the stand-ins are gone", async || cluster.pods(STAND_INS).await.is_empty()).await;
    cluster.create(pod("next", "6")).await;
    cluster.pending("next", "Unschedulable", "").await;
    cluster.delete(&pod_path("driver")).await;
    cluster.bound("next").await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_gang_that_requires_one_rack_gets_the_rack_that_fits_it() {
    let racked = |(name, rack)| node(name, "2").labels(json!({"rack": rack}));
    let nodes = [("a", "1"), ("b", "1"), ("c", "2"), ("d", "2"), ("e", "2")].map(racked);
    let cluster = Cluster::start(nodes).await;
    let annotations = json!({
        "yunikorn.apache.org/task-groups": r#"[{"name": "w", "minMember": 3, "minResource": {"cpu": 2}}]"#,
        "yunikorn.apache.org/task-group-name": "w",
        "yunikorn.apache.org/schedulingPolicyParameters": "requiredTopology=rack",
    });
    let member = |name| {
        pod(name, "2")
            .labels(json!({"applicationId": "mpi"}))
            .with(json!({"metadata": {"annotations": annotations}}))
    };
    cluster.create_all(["w0", "w1", "w2"].map(member)).await;
    let members = cluster.count_bound("", 3).await;
    let mut nodes: Vec<_> = members.iter().filter_map(node_of).collect();
    nodes.sort();
    assert_eq!(nodes, ["c", "d", "e"]);
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn annotations_that_yunikorn_runs_run_with_a_warning_for_what_is_ignored() {
    let cluster = Cluster::start([node("a", "16")]).await;
    let quota = json!({"yunikorn.apache.org/namespace.quota": r#"{"cpu": "1", "memory": "8GB"}"#});
    cluster
        .create(object("v1", "Namespace", "ml").with(json!({"metadata": {"annotations": quota}})))
        .await;
    let group =
        |name, members| json!({"minResource": {"cpu": "1"}, "name": name, "minMember": members});
    let plain = json!([group("w", 1)]);
    for (name, groups, parameters, ignored) in [
        ("capitals", json!([{"Name": "w", "MinMember": 1, "MinResource": {"cpu": "1"}}]), "", None),
        ("null", Value::Null, "", None),
        ("ray", json!([group("w", 1), group("from-zero", 0)]), "", Some("from-zero")),
        ("twice", json!([group("w", 1), group("w", 1)]), "", Some("group 2")),
        ("timeout", plain.clone(), "placeholderTimeoutInSeconds=60s", Some("60s")),
        ("style", plain, "gangSchedulingStyle=Strict", Some("Strict")),
    ] {
        let annotations = json!({
            "yunikorn.apache.org/task-groups": groups.to_string(),
            "yunikorn.apache.org/task-group-name": "w",
            "yunikorn.apache.org/schedulingPolicyParameters": parameters,
        });
        cluster
            .create(pod(name, "1").with(json!({"metadata": {"annotations": annotations}})))
            .await;
        cluster.bound(name).await;
        if let Some(words) = ignored {
            assert!(cluster.event(name, "IgnoredAnnotation").await.contains(words));
        }
    }

    let in_ml = |name| pod(name, "1").with(json!({"metadata": {"namespace": "ml"}}));
    cluster.create(in_ml("first")).await;
    cluster.bound("ml/first").await;
    assert!(cluster.event("first", "IgnoredAnnotation").await.contains("8GB"));
    cluster.create(in_ml("second")).await;
    cluster.pending("ml/second", "Waiting", "root.ml").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_job_of_which_a_kubelet_refuses_one_pod_stops_and_starts_again_whole() {
    let mut cluster = Cluster::start([node("a", "4")]).await;
    cluster.plane.start_controllers("job");
    let groups = json!([{"name": "w", "minMember": 2, "minResource": {"cpu": "1"}}]);
    let declared = json!({
        "yunikorn.apache.org/task-groups": groups.to_string(),
        "yunikorn.apache.org/task-group-name": "w",
    });
    let jobs = [("counted", json!({"allot/min-members": "2"})), ("declared", declared)];
    let mut pairs = Vec::new();
    for (name, annotations) in jobs {
        let template = json!({"spec": pod("", "1")["spec"]})
            .spec(json!({"restartPolicy": "Never"}))
            .annotations(annotations);
        let spec = json!({"parallelism": 2, "template": template});
        cluster.create(namespaced("batch/v1", "Job", name).spec(spec)).await;
        let bound = cluster.count_bound(&format!("job-name={name}"), 2).await;
        pairs.push(Vec::from_iter(bound.iter().map(name_of)));
    }

    // These took their room in the same instant.
    cluster.create(foreign("theirs", "2", "a")).await;
    cluster.create(foreign("more", "1", "a")).await;
    let status = json!({"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: Node didn't have enough resource: cpu"});
    for pair in &pairs {
        cluster.patch(&format!("{}/status", pod_path(&pair[0])), json!({"status": status})).await;
    }
    for pair in &pairs {
        assert!(cluster.event(&pair[1], "Preempted").await.contains("not whole"));
        cluster.delete(&pod_path(&pair[0])).await;
    }
    cluster.start_kubelet();
    cluster.count_pending("job-name", [4, 0]).await;
    cluster.count_bound("job-name", 0).await;
    cluster.delete(&pod_path("theirs")).await;
    cluster.delete(&pod_path("more")).await;
    cluster.count_bound("job-name", 4).await;
    cluster.books_agree().await;
}
