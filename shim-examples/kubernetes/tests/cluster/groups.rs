//! Gangs in the dialects that count their pods.

use crate::harness::*;

fn group(api: &str, name: &str, minimum: u32) -> Value {
    namespaced(api, "PodGroup", name).spec(json!({"minMember": minimum}))
}

/// A pod of one core, which `job=GROUP` selects.
fn member(dialect: &str, group: &str, number: usize) -> Value {
    let pod = pod(&format!("{group}-{number}"), "1").labels(json!({"job": group}));
    match dialect {
        VOLCANO => pod.annotations(json!({"scheduling.k8s.io/group-name": group})),
        PLUGINS => pod.labels(json!({"scheduling.x-k8s.io/pod-group": group})),
        _ => pod
            .annotations(json!({"kueue.x-k8s.io/pod-group-total-count": "3"}))
            .labels(json!({"kueue.x-k8s.io/pod-group-name": group})),
    }
}

/// Waits until the group's status has all that `wanted` has.
async fn shows(cluster: &Cluster, group: &Value, wanted: Value) -> Value {
    eventually(&format!("{} shows {wanted}", name_of(group)), async || {
        let status = cluster.find(&path_of(group)).await?["status"].take();
        if status.clone().with(wanted.clone()) == status {
            Ok(status)
        } else {
            Err(status.to_string())
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn of_two_groups_that_compete_one_starts_whole_and_the_other_holds_nothing() {
    let mut cluster = Cluster::start([node("a", "2"), node("b", "3")]).await;
    install_kind(&cluster, VOLCANO, "PodGroup").await;
    install_kind(&cluster, PLUGINS, "PodGroup").await;
    for (dialect, prefix, phases) in [
        (VOLCANO, "v", Some(["Inqueue", "Completed"])),
        (PLUGINS, "p", Some(["Scheduling", "Finished"])),
        ("Kueue", "k", None),
    ] {
        let [first, second] = ["first", "second"].map(|it| format!("{prefix}{it}"));
        let groups = [&first, &second].map(|name| group(dialect, name, 3));
        cluster.create_all(groups.iter().filter(|_| phases.is_some()).cloned()).await;
        cluster.create_all((0..2).map(|number| member(dialect, &first, number))).await;
        cluster.pending(&format!("{first}-0"), "Waiting", "it has 2 of 3").await;
        cluster.create(member(dialect, &first, 2)).await;
        cluster.count_bound(&format!("job={first}"), 3).await;

        cluster.create_all((0..3).map(|number| member(dialect, &second, number))).await;
        cluster.count_pending(&format!("job={second}"), [3, 0]).await;
        if dialect == VOLCANO {
            cluster.restart_shim().await;
        }
        cluster.count_bound(&format!("job={second}"), 0).await;
        if let Some([waits, _]) = phases {
            shows(&cluster, &groups[1], json!({"phase": waits})).await;
            cluster.event(&second, "FailedScheduling").await;
        }

        for number in 0..3 {
            cluster.finish(&format!("{first}-{number}"), "Succeeded").await;
        }
        cluster.count_bound(&format!("job={second}"), 3).await;
        if let Some([_, done]) = phases {
            shows(&cluster, &groups[0], json!({"phase": done, "succeeded": 3})).await;
        }
        cluster.books_agree().await;
        cluster.delete(PODS).await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_group_may_come_late_change_its_size_and_go() {
    let cluster = Cluster::start([node("a", "3")]).await;
    let unread =
        pod("unread", "0").annotations(json!({"gang.scheduling.koordinator.sh/name": "g"}));
    cluster.create_all((0..4).map(|number| member(VOLCANO, "job", number)).chain([unread])).await;
    cluster.pending("unread", "Unsupported", "koordinator").await;
    cluster.pending("job-0", "Waiting", "does not exist").await;
    assert_eq!(cluster.shim.metric("api_errors_total{code=\"404\"}").await, 0);

    install_kind(&cluster, VOLCANO, "PodGroup").await;
    let (job, theirs) = (group(VOLCANO, "job", 5), group(VOLCANO, "theirs", 1));
    cluster.create_all([job.clone(), theirs.clone()]).await;
    let waits = |reason| json!({"phase": "Inqueue", "conditions": [{"type": "Unschedulable", "reason": reason}]});
    cluster.pending("job-0", "Waiting", "it has 4 of 5").await;
    shows(&cluster, &job, waits("NotEnoughTasks")).await;
    cluster.patch(&path_of(&job), json!({"spec": {"minMember": 4}})).await;
    cluster.count_pending("job", [4, 0]).await;
    shows(&cluster, &job, waits("NotEnoughResources")).await;
    cluster.patch(&path_of(&job), json!({"spec": {"minMember": 3}})).await;
    let bound = cluster.count_bound("job", 3).await;
    shows(&cluster, &job, json!({"phase": "Running", "conditions": [{"type": "Scheduled"}]})).await;

    // Pods that have succeeded count, so the last one runs alone.
    cluster.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": true}})).await;
    for pod in &bound {
        cluster.finish(&name_of(pod), "Succeeded").await;
    }
    shows(&cluster, &job, json!({"succeeded": 3})).await;
    cluster.patch("/api/v1/nodes/a", json!({"spec": {"unschedulable": false}})).await;
    cluster.count_bound("job", 4).await;

    cluster.delete(&path_of(&job)).await;
    cluster
        .create(member(VOLCANO, "job", 4).spec(json!({"containers": [container("main", "9")]})))
        .await;
    cluster.pending("job-4", "Waiting", "does not exist").await;
    assert_eq!(cluster.find(&path_of(&theirs)).await.unwrap()["status"], Value::Null);
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn under_volcanos_name_a_group_is_let_in_before_its_pods_and_its_fields_count() {
    let racked = |(name, rack)| node(name, "2").labels(json!({"rack": rack}));
    let nodes = [("a", "1"), ("b", "2"), ("c", "2")].map(racked);
    let cluster = Cluster::with(nodes, &[], &["--scheduler-name=volcano"]).await;
    let member =
        |group, number| member(VOLCANO, group, number).spec(json!({"schedulerName": "volcano"}));
    let by_priority = json!({"preemption.priority": "enabled", "preemption.delay": "1s"});
    cluster.set_queues(json!([{"name": "ml", "properties": by_priority}])).await;
    install_kind(&cluster, VOLCANO, "PodGroup").await;

    // As for Spark: the driver starts alone, and the gate keeps the executors' share.
    let spark = |name| {
        let needs = json!({"cpu": "4", "pods": "4", "requests.cpu": "4", "count/pods": "4"});
        group(VOLCANO, name, 1).spec(json!({"queue": "ml", "minResources": needs}))
    };
    cluster.create_all([spark("one"), spark("two")]).await;
    shows(&cluster, &spark("two"), json!({"phase": "Inqueue"})).await;
    cluster.create(member("one", 0)).await;
    cluster.bound("one-0").await;
    cluster.create(member("two", 0)).await;
    cluster.pending("two-0", "Unschedulable", "gated").await;
    // A gang's own two cores would pass the gate.
    cluster.create(spark("pair").spec(json!({"minMember": 2}))).await;
    cluster.create_all((0..2).map(|number| member("pair", number))).await;
    cluster.pending("pair-0", "Unschedulable", "gated").await;
    cluster.delete(&format!("{PODS}?labelSelector=job=pair")).await;
    cluster.create_all((1..4).map(|number| member("one", number))).await;
    cluster.count_bound("job=one", 4).await;
    cluster.delete(&pod_path("two-0")).await;
    let applications = cluster.core.applications().await;
    assert_eq!(applications.iter().find(|it| it.id == "volcano/one").unwrap().queue, "root.ml");

    cluster.patch(CONFIG_MAP, json!({"data": {"service.topologyTiers": "1=rack"}})).await;

    // Its three workers are not enough without the task `ps`, and its class lets it preempt.
    cluster.start_kubelet();
    cluster
        .create(object("scheduling.k8s.io/v1", "PriorityClass", "high").with(json!({"value": 9})))
        .await;
    cluster
        .create(group(VOLCANO, "train", 3).spec(json!({
            "queue": "ml",
            "priorityClassName": "high",
            "minTaskMember": {"ps": 1},
            "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
        })))
        .await;
    let task =
        |number, task| member("train", number).annotations(json!({"volcano.sh/task-spec": task}));
    cluster.create_all((0..3).map(|number| task(number, "worker"))).await;
    cluster.pending("train-0", "Waiting", "lacks 1 of task ps").await;
    cluster.create(task(3, "ps")).await;
    let bound = cluster.count_bound("job=train", 4).await;
    assert!(bound.iter().all(|pod| node_of(pod) != Some("a")), "rack 1 is too small");

    let tiers = json!({"networkTopology": {"highestTierAllowed": 2}});
    cluster.create_all([group(VOLCANO, "tiers", 1).spec(tiers), member("tiers", 0)]).await;
    cluster.pending("tiers-0", "Rejected", "no node label for tier 2").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_group_is_evicted_whole_after_a_restart_and_comes_back_whole_where_its_volumes_are() {
    let mut cluster = Cluster::start([node("a", "2"), node("b", "2")]).await;
    let web = json!({"name": "web", "resources": {"guaranteed": {"vcore": "4"}}, "properties": {"preemption.delay": "1s"}});
    cluster.set_queues(json!([web, {"name": "batch"}])).await;
    let [volume, claim] = bound_pair("data", "default");
    let on_b = json!({"local": {"path": "/data"}, "nodeAffinity": within(HOSTNAME, "b")});
    cluster.create_all([volume.spec(on_b), claim]).await;
    let member = |number| {
        let pod = member("Kueue", "job", number).labels(json!({"queue": "root.batch"}));
        if number % 3 == 0 { pod } else { pod.spec(json!({"volumes": [mount("data")]})) }
    };
    cluster.create_all((0..3).map(member)).await;
    let nodes =
        [cluster.bound("job-0").await, cluster.bound("job-1").await, cluster.bound("job-2").await];
    assert_eq!(nodes, ["a", "b", "b"]);
    cluster.restart_shim().await;

    // No kubelet runs, so the victims stay until they are deleted.
    cluster.create(pod("urgent", "2").labels(json!({"queue": "root.web"}))).await;
    for number in 0..3 {
        cluster.event(&format!("job-{number}"), "Preempted").await;
    }
    cluster.create_all((3..6).map(member)).await;
    cluster.pending("job-3", "Waiting", "earlier pods").await;
    for number in 0..3 {
        cluster.delete(&pod_path(&format!("job-{number}"))).await;
    }
    cluster.bound("urgent").await;
    cluster.count_pending("job", [3, 0]).await;
    cluster.count_bound("job", 0).await;
    cluster.delete(&pod_path("urgent")).await;
    cluster.count_bound("job", 3).await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_job_is_a_gang_by_one_annotation() {
    let mut cluster = Cluster::start([node("a", "3")]).await;
    cluster.plane.start_controllers("job");
    cluster.apply_example("gang-job.yaml").await;
    cluster.count_pending("job-name=train", [4, 0]).await;
    cluster.count_bound("", 0).await;
    cluster.event("train", "FailedScheduling").await;
    let described = cluster.run("kubectl", &["describe", "job", "train"]).await;
    assert!(described.contains("FailedScheduling"), "{described}");
    cluster.create(node("b", "1")).await;
    cluster.count_bound("job-name=train", 4).await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_group_of_five_hundred_starts_when_its_last_pod_comes() {
    let cluster = Cluster::start((0..10).map(|number| node(&format!("n{number}"), "50"))).await;
    let total = json!({"kueue.x-k8s.io/pod-group-total-count": "500"});
    let member = |number| member("Kueue", "job", number).annotations(total.clone());
    cluster.create_all((1..500).map(member)).await;
    cluster.pending("job-499", "Waiting", "499 of 500").await;
    cluster.create(member(0)).await;
    until("all are bound", async || {
        cluster.shim.metric("binds_total{result=\"bound\"}").await == 500
    })
    .await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_group_whose_room_kube_scheduler_takes_is_placed_again_whole() {
    let mut cluster = Cluster::start([node("a", "3")]).await;
    let _kube_scheduler = cluster.start_kube_scheduler(json!({}));
    cluster.create_all([class("slow", DRIVER), claim("data", "slow")]).await;
    let with_claim = member("Kueue", "job", 0).spec(json!({"volumes": [mount("data")]}));
    cluster.create_all([with_claim, member("Kueue", "job", 1), member("Kueue", "job", 2)]).await;
    cluster.pending("job-0", "Waiting", "claims are being bound").await;

    cluster.create(pod("theirs", "1").spec(json!({"schedulerName": "default-scheduler"}))).await;
    cluster.bound("theirs").await;
    cluster.count_pending("job", [3, 0]).await;
    cluster.count_bound("job", 0).await;

    let [volume, _] = bound_pair("data", "default");
    let source = json!({"storageClassName": "slow", "hostPath": {"path": "/data"}});
    cluster.create_all([volume.spec(source), node("b", "1")]).await;
    cluster.plane.start_controllers("persistentvolume-binder");
    cluster.count_bound("job", 3).await;
    cluster.books_agree().await;
}
