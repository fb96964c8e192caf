//! The dialects, from objects to task groups.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::objects::{Change, Pod, parse};
use crate::translate::Reason;

fn put<T: Object>(annotations: Value, spec: Value) -> Change<T> {
    let meta = json!({"namespace": "ml", "name": "g", "annotations": annotations});
    Change::Put(Arc::new(parse(json!({"metadata": meta, "spec": spec}))))
}

fn pod(name: &str, labels: Value, annotations: Value) -> Arc<Pod> {
    let job = json!({"kind": "Job", "name": name.split('-').next(), "controller": true});
    Arc::new(parse(json!({"metadata": {
        "namespace": "ml", "name": name, "uid": name, "ownerReferences": [job],
        "labels": labels, "annotations": annotations,
    }})))
}

fn of_job_set(name: &str, job: &str, annotations: Value) -> Arc<Pod> {
    let labels = json!({
        "jobset.sigs.k8s.io/jobset-name": "g", "jobset.sigs.k8s.io/replicatedjob-name": job,
    });
    pod(name, labels, annotations)
}

fn read(cluster: &Cluster, pod: &Pod) -> Result<Group, Obstacle> {
    group(cluster, &Settings::default(), &pod.metadata).map(Option::unwrap)
}

/// The application, and its task groups or what it lacks.
fn gang(cluster: &Cluster, pods: &[Arc<Pod>]) -> String {
    let Muster { gang, lack } = read(cluster, &pods[0]).unwrap().roster.muster(pods, &[]);
    let sizes: Vec<_> =
        gang.groups.iter().map(|it| format!("{} {}", it.members, it.name)).collect();
    let id = application(cluster, &Settings::default(), &pods[0].metadata).unwrap();
    format!("{id}: {}", lack.unwrap_or(sizes.join(", ")))
}

fn job(name: &str, replicas: u64, each: u64, awaits: Option<(&str, &str)>) -> Value {
    let awaits = awaits.map(|(name, status)| json!({"name": name, "status": status}));
    let template = json!({"spec": {"parallelism": each, "completions": 100}});
    json!({"name": name, "replicas": replicas, "template": template, "dependsOn": Vec::from_iter(awaits)})
}

#[test]
fn a_job_set_is_a_gang_for_each_stage_whatever_its_pod_group_counts() {
    let mut cluster = Cluster::default();
    let jobs = [
        job("fetch", 1, 1, None),
        job("workers", 2, 1, Some(("fetch", "Complete"))),
        job("launcher", 1, 1, Some(("workers", "Ready"))),
    ];
    let fetch = [of_job_set("f", "fetch", json!({}))];
    assert!(read(&cluster, &fetch[0]).unwrap_err().message.contains("JobSet \"g\""));
    cluster.job_sets.apply(put(json!({}), json!({"replicatedJobs": jobs})));
    cluster.volcano_groups.apply(put(json!({}), json!({"minMember": 4})));
    assert_eq!(gang(&cluster, &fetch), "jobset/g: 1 f");

    for (kind, annotations) in
        [("jobset", json!({})), ("volcano", json!({"scheduling.k8s.io/group-name": "g"}))]
    {
        let workers = ["a", "b"].map(|name| of_job_set(name, "workers", annotations.clone()));
        assert_eq!(gang(&cluster, &workers), format!("{kind}/g/workers: 2 a, 1 launcher"));
        assert!(gang(&cluster, &workers[..1]).ends_with("it lacks 1 of task workers"));
    }
    let loose = of_job_set("a-0", "workers", json!({"allot/min-members": "1"}));
    assert_eq!(gang(&cluster, &[loose]), "job/a: 1 a-0");
}

#[test]
fn a_job_set_counts_the_pods_that_wait_for_its_first() {
    let mut cluster = Cluster::default();
    let firsts = ["a-0", "b-0"].map(|name| of_job_set(name, "slice", json!({})));
    let exclusive = json!({"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"});
    cluster.job_sets.apply(put(exclusive, json!({"replicatedJobs": [job("slice", 2, 4, None)]})));
    assert_eq!(gang(&cluster, &firsts), "jobset/g: 4 slice/a, 4 slice/b");
    assert_eq!(gang(&cluster, &firsts[..1]), "jobset/g: it lacks 4 of task slice");

    let jobs = [job("slice", 1, 2, None), job("rest", 3, 200, None)];
    let in_order = json!({"startupPolicyOrder": "InOrder"});
    cluster
        .job_sets
        .apply(put(json!({}), json!({"replicatedJobs": jobs, "startupPolicy": in_order})));
    assert_eq!(gang(&cluster, &firsts), "jobset/g: 2 a-0, 300 rest");

    let huge = json!({"replicatedJobs": [job("slice", u64::MAX, 9, None)]});
    cluster.job_sets.apply(put(json!({}), huge));
    assert!(read(&cluster, &firsts[0]).unwrap_err().message.contains("from 0 to 20000"));
}

#[test]
fn a_template_asks_for_what_its_pods_will() {
    let resources = json!({"requests": {"cpu": "1"}, "limits": {"cpu": 2, "nvidia.com/gpu": 8}});
    let worker = json!({"spec": {"containers": [{"resources": resources}]}});
    let spec =
        json!({"startupPolicy": "LeaderReady", "leaderWorkerTemplate": {"workerTemplate": worker}});
    let key = |name| format!("leaderworkerset.sigs.k8s.io/{name}");
    let labels = json!({key("name"): "g", key("group-index"): "7", key("worker-index"): "0"});
    let leader = [pod("g-7", labels, json!({key("size"): "3"}))];
    let mut cluster = Cluster::default();
    assert_eq!(gang(&cluster, &leader), "leaderworkerset/g/7: it lacks 2 of task worker");

    cluster.leader_worker_sets.apply(put(json!({}), spec));
    assert_eq!(gang(&cluster, &leader), "leaderworkerset/g/7: 1 g-7, 2 worker");
    let workers = &read(&cluster, &leader[0]).unwrap().roster.muster(&leader, &[]).gang.groups[1];
    let asked: Vec<_> = workers.resources.iter().collect();
    assert_eq!(asked, [("nvidia.com/gpu", 8), ("pods", 1), ("vcore", 1000)]);
    assert_eq!(workers.spec.tolerations[0].key, "nvidia.com/gpu");
}

#[test]
fn kueues_first_pod_stands_for_all_only_with_fast_admission() {
    let key = |name| format!("kueue.x-k8s.io/pod-group-{name}");
    for (fast, expected) in [("false", "kueue/g: it has 1 of 3"), ("true", "kueue/g: 3 /a")] {
        let annotations = json!({key("total-count"): " 3\r\n", key("fast-admission"): fast});
        let first = pod("a-0", json!({key("name"): "g"}), annotations);
        assert_eq!(gang(&Cluster::default(), &[first]), expected);
    }
}

#[test]
fn pods_that_succeeded_in_an_earlier_job_of_the_name_do_not_count() {
    let [old, done, new] = ["1", "2", "2"].map(|uid| {
        let labels = json!({"batch.kubernetes.io/controller-uid": uid});
        pod("a-0", labels, json!({"allot/min-members": "4"}))
    });
    let roster = read(&Cluster::default(), &new).unwrap().roster;
    let succeeded = roster.of_run(&new.metadata, vec![&old.metadata, &done.metadata]);
    assert_eq!(roster.needed(&succeeded), 3);
}

#[test]
fn a_group_that_cannot_be_read_holds_its_pods() {
    let mut cluster = Cluster::default();
    let volcano = json!({"scheduling.k8s.io/group-name": "g"});
    for (annotations, spec, reason, words) in [
        (json!({"allot/min-members": "four"}), json!({}), Reason::Rejected, "\"four\""),
        (json!({"kueue.x-k8s.io/pod-group-name": "g"}), json!({}), Reason::Rejected, "total-count"),
        (json!({"pod-group-name": "g"}), json!({}), Reason::Unsupported, "pod-group-name"),
        (volcano.clone(), json!({"minMember": -1}), Reason::Rejected, "\"-1\""),
        (volcano.clone(), json!({"subGroupPolicy": [{}]}), Reason::Unsupported, "subGroupPolicy"),
        (volcano, json!({"networkTopology": {}}), Reason::Rejected, "tier 1"),
    ] {
        cluster.volcano_groups.apply(put(json!({}), spec));
        let obstacle = read(&cluster, &pod("a", json!({}), annotations)).unwrap_err();
        assert!(obstacle.reason == reason && obstacle.message.contains(words), "{obstacle:?}");
    }
}

#[test]
fn a_size_on_the_job_in_place_of_its_template_holds_its_pods() {
    for key in ["allot/min-members", "scheduling.volcano.sh/group-min-member"] {
        let verdict = |size: &str, own: Value| {
            let mut cluster = Cluster::default();
            cluster.jobs.apply(put(json!({key: size}), json!({})));
            let pod = pod("g-0", json!({}), own);
            group(&cluster, &Settings::default(), &pod.metadata).map(|it| it.is_some())
        };
        assert!(verdict("4", json!({})).unwrap_err().message.contains("in its pod template"));
        assert_eq!(verdict("4", json!({"allot/min-members": "4"})), Ok(true));
        assert_eq!(verdict("1", json!({})), Ok(false));
    }
}
