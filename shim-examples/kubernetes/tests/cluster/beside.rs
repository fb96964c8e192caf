//! Allot and kube-scheduler at work on the same nodes.

use std::collections::BTreeMap;

use crate::harness::*;

const GANGS: usize = 8;
const SIZE: usize = 3;

fn theirs(name: &str, cpu: &str) -> Value {
    pod(name, cpu).spec(json!({"schedulerName": "default-scheduler"}))
}

/// The names of the unfinished pods that have a node, by their label `job`.
async fn running(cluster: &Cluster) -> BTreeMap<String, Vec<String>> {
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    let bound = format!("{PODS}?fieldSelector=spec.nodeName!=,status.phase!=Succeeded");
    for pod in cluster.list(&bound).await {
        if pod["metadata"]["deletionTimestamp"].is_null() {
            jobs.entry(text(&pod["metadata"]["labels"]["job"])).or_default().push(name_of(&pod));
        }
    }
    jobs
}

/// Only whole gangs are let finish, so one that stayed in part would never end.
#[tokio::test]
#[ignore = "needs a control plane"]
async fn every_gang_runs_whole_while_kube_scheduler_competes_for_each_free_core() {
    let mut cluster = Cluster::start(["a", "b", "c", "d"].map(|name| node(name, "2"))).await;
    cluster.plane.start_controllers("job");
    let _kube_scheduler = cluster.start_kube_scheduler(json!({}));
    cluster.create(theirs("early", "1").labels(json!({"job": "theirs"}))).await;
    cluster.bound("early").await;
    let gang = |number| {
        let name = format!("gang-{number}");
        let template = json!({"spec": pod("", "1")["spec"]})
            .spec(json!({"restartPolicy": "Never"}))
            .labels(json!({"job": name}))
            .annotations(json!({"allot/min-members": SIZE.to_string()}));
        let spec = json!({"parallelism": SIZE, "completions": SIZE, "template": template});
        namespaced("batch/v1", "Job", &name).spec(spec)
    };
    cluster.create_all((0..GANGS).map(gang)).await;

    let (mut finished, mut rivals) = (0, 0..40);
    eventually("every gang has run", async || {
        if let Some(number) = rivals.next() {
            let rival = theirs(&format!("rival-{number}"), "1");
            cluster.create(rival.labels(json!({"job": "theirs"}))).await;
        }
        let jobs = running(&cluster).await;
        for (job, pods) in jobs.iter().filter(|(job, pods)| *job == "theirs" || pods.len() == SIZE)
        {
            finished += usize::from(job != "theirs");
            for name in pods {
                cluster.finish(name, "Succeeded").await;
            }
        }
        let is_done = finished >= GANGS && rivals.is_empty() && jobs.is_empty();
        is_done.then_some(()).ok_or(format!("{finished} have; {jobs:?}"))
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_preemptor_whose_room_kube_scheduler_takes_finds_other_victims() {
    let cluster = Cluster::start([node("a", "2"), node("b", "2")]).await;
    let by_priority = json!({"preemption.priority": "enabled", "preemption.delay": "1s"});
    cluster.set_queues(json!([{"name": "default", "properties": by_priority}])).await;
    let _kube_scheduler = cluster.start_kube_scheduler(json!({}));
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high");
    cluster.create(class.with(json!({"value": 9}))).await;
    let names = ["a0", "a1", "b0", "b1"];
    let low = |name: &str| pod(name, "1").spec(json!({"nodeSelector": {HOSTNAME: name[..1]}}));
    cluster.create_all(names.map(low)).await;
    cluster.count_bound("", 4).await;

    // No kubelet runs, so a victim stays until it is deleted.
    cluster.create(pod("urgent", "2").spec(json!({"priorityClassName": "high"}))).await;
    let victims = async |count| {
        eventually(&format!("{count} victims are stopping"), async || {
            let mut pods = cluster.pods("").await;
            pods.retain(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
            let names: Vec<_> = pods.iter().map(name_of).collect();
            if names.len() == count { Ok(names) } else { Err(format!("{names:?}")) }
        })
        .await
    };
    let first = victims(2).await;
    cluster.delete(&pod_path(&first[0])).await;
    cluster.create(theirs("theirs", "1")).await;
    let taken = cluster.bound("theirs").await;
    cluster.delete(&pod_path(&first[1])).await;

    for name in victims(2).await {
        cluster.delete(&pod_path(&name)).await;
    }
    assert_ne!(cluster.bound("urgent").await, taken);
    cluster.books_agree().await;
}
