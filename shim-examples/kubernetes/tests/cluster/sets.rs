//! JobSet and LeaderWorkerSet. The tests make the Jobs and pods that their operators would.

use crate::harness::*;

const JOB_SETS: &str = "jobset.x-k8s.io/v1alpha2";
const LEADER_SETS: &str = "leaderworkerset.x-k8s.io/v1";

/// Installs the kind, applies its example, and gives the object.
async fn example(cluster: &Cluster, api: &str, kind: &str) -> Value {
    install_kind(cluster, api, kind).await;
    cluster.apply_example(&format!("gangs/{}.yaml", kind.to_lowercase())).await;
    cluster.list(&format!("/apis/{api}/{}s", kind.to_lowercase())).await.remove(0)
}

/// The same set under another name.
async fn copy(cluster: &Cluster, set: &Value, name: &str, annotations: Value) -> Value {
    let copy = namespaced(&text(&set["apiVersion"]), &text(&set["kind"]), name);
    cluster.create(copy.spec(set["spec"].clone()).annotations(annotations)).await
}

fn job_labels(set: &Value, index: usize) -> Value {
    json!({
        "set": name_of(set),
        "jobset.sigs.k8s.io/jobset-name": name_of(set),
        "jobset.sigs.k8s.io/replicatedjob-name": "workers",
        "jobset.sigs.k8s.io/job-key": format!("{}-{index}", name_of(set)),
    })
}

fn jobs(set: &Value, annotations: Value) -> [Value; 2] {
    [0, 1].map(|index| {
        let meta = json!({"labels": job_labels(set, index), "annotations": annotations});
        namespaced("batch/v1", "Job", &format!("{}-workers-{index}", name_of(set)))
            .spec(set["spec"]["replicatedJobs"][0]["template"]["spec"].clone())
            .spec(json!({"template": {"metadata": meta}}))
    })
}

/// What both operators add for `exclusive-topology`.
fn alone_in_rack(pod: Value, key: &str) -> Value {
    let own = [&pod["metadata"]["labels"][key]];
    let term = |needs| json!({REQUIRED: [{"topologyKey": "rack", "labelSelector": {"matchExpressions": needs}}]});
    let mates = term(json!([{"key": key, "operator": "In", "values": own}]));
    let others = term(
        json!([{"key": key, "operator": "Exists"}, {"key": key, "operator": "NotIn", "values": own}]),
    );
    pod.spec(json!({"affinity": {"podAffinity": mates, "podAntiAffinity": others}}))
}

/// Its name starts with that of its rack.
fn racked(name: &str) -> Value {
    node(name, "1").labels(json!({"rack": name[..1]}))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_jobs_of_a_job_set_start_together_and_one_that_waits_says_why() {
    let mut cluster = Cluster::start(["a1", "a2", "b1", "b2", "c1", "c2"].map(racked)).await;
    cluster.plane.start_controllers("job");
    let first = example(&cluster, JOB_SETS, "JobSet").await;
    let [job, other_job] = jobs(&first, json!({}));
    cluster.create(job).await;
    cluster.count_pending("set=train", [0, 2]).await;
    cluster.create(other_job).await;
    let running = cluster.count_bound("set=train", 4).await;

    // Each Job has only its first pod until that is bound.
    let exclusive = json!({"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"});
    let second = copy(&cluster, &first, "slices", exclusive).await;
    let member = |index, number| {
        let pod = pod(&format!("slices-{index}-{number}"), "1").labels(job_labels(&second, index));
        owned_by(pod, "Job", &format!("slices-{index}"))
    };
    let firsts = [0, 1].map(|index| alone_in_rack(member(index, 0), "jobset.sigs.k8s.io/job-key"));
    cluster.create_all(firsts).await;
    cluster.count_pending("set=slices", [2, 0]).await;
    assert!(cluster.event("slices", "FailedScheduling").await.starts_with("pod slices-"));
    cluster.count_bound("set=slices", 0).await;
    for pod in &running {
        cluster.finish(&name_of(pod), "Succeeded").await;
    }
    for index in 0..2 {
        let rack = cluster.bound(&format!("slices-{index}-0")).await[..1].to_owned();
        cluster.create(member(index, 1).spec(json!({"nodeSelector": {"rack": rack}}))).await;
    }
    cluster.count_bound("set=slices", 4).await;
    cluster.books_agree().await;
    cluster.delete(&format!("{PODS}?labelSelector=set=slices")).await;

    // One task group of YuniKorn's spans its Jobs.
    let declared = json!({
        "yunikorn.apache.org/task-groups": r#"[{"name": "w", "minMember": 4, "minResource": {"cpu": 1}}]"#,
        "yunikorn.apache.org/task-group-name": "w",
    });
    cluster.create_all(jobs(&copy(&cluster, &first, "declared", json!({})).await, declared)).await;
    cluster.count_bound("set=declared", 4).await;
}

/// The leader is number 0.
fn of_replica(set: &Value, replica: usize, number: usize) -> Value {
    let key = |name| format!("leaderworkerset.sigs.k8s.io/{name}");
    let group = format!("{}-{replica}", name_of(set));
    namespaced("v1", "Pod", &format!("{group}-{number}"))
        .spec(set["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"].clone())
        .annotations(json!({key("size"): "3"}))
        .labels(json!({
            "group": group,
            key("name"): name_of(set),
            key("group-index"): replica.to_string(),
            key("worker-index"): number.to_string(),
        }))
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_leader_starts_before_its_workers_exist_but_only_with_room_for_them() {
    let mut cluster = Cluster::start(["a1", "a2", "b1", "b2", "b3"].map(racked)).await;
    let set = example(&cluster, LEADER_SETS, "LeaderWorkerSet").await;
    cluster.create(of_replica(&set, 0, 0)).await;
    cluster.bound("serve-0-0").await;
    cluster.restart_shim().await;
    cluster.create(of_replica(&set, 1, 0)).await;
    cluster.pending("serve-1-0", "Unschedulable", "").await;
    cluster.create_all([1, 2].map(|number| of_replica(&set, 0, number))).await;
    cluster.count_bound("group=serve-0", 3).await;
    cluster.books_agree().await;
    cluster.pending("serve-1-0", "Unschedulable", "").await;
    cluster.delete(&format!("{PODS}?labelSelector=group=serve-0")).await;
    cluster.bound("serve-1-0").await;
    cluster.delete(PODS).await;

    let exclusive = json!({"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"});
    let set = copy(&cluster, &set, "apart", exclusive.clone()).await;
    let member =
        |number| alone_in_rack(of_replica(&set, 0, number).annotations(exclusive.clone()), "group");
    cluster.create(member(0)).await;
    assert!(cluster.bound("apart-0-0").await.starts_with('b'), "rack a is too small");
    cluster.create_all([1, 2].map(member)).await;
    cluster.count_bound("group=apart-0", 3).await;
    cluster.books_agree().await;
}
