//! What every workload is put through.

use super::programs::objects_in;
use crate::harness::*;

pub trait Workload {
    /// Whether its operator makes new pods after an eviction.
    const RETURNS: bool = true;

    /// Gives the path of the object that its user made.
    async fn submit(&mut self, cluster: &Cluster, name: &str) -> String;

    /// Picks the pods of the job with this name.
    fn selector(&self, name: &str) -> String;

    /// Does what the job's first pod would, once that is bound.
    async fn run(&mut self, _: &Cluster, _name: &str) {}

    fn stop(&mut self) {}
}

/// A file in `examples/gangs`, and the label that has its name on its pods.
pub struct Manifest(pub &'static str, pub &'static str);

impl Workload for Manifest {
    async fn submit(&mut self, cluster: &Cluster, name: &str) -> String {
        let object =
            objects_in(cluster, &example_path(&format!("gangs/{}", self.0))).await.remove(0);
        let renamed = object
            .to_string()
            .replace(&json!(name_of(&object)).to_string(), &json!(name).to_string());
        let object: Value = serde_json::from_str(&renamed).unwrap();
        // A webhook may be served a little after the operator listens.
        eventually("it is made", async || {
            cluster.call("POST", &collection(&object), &object).await
        })
        .await;
        path_of(&object)
    }

    fn selector(&self, name: &str) -> String {
        format!("{}={name}", self.1)
    }
}

/// With room for one job of this many pods, and for all but one pod of another.
pub async fn cluster_for(size: usize, scheduler: &str) -> Cluster {
    let flag: &'static str = format!("--scheduler-name={scheduler}").leak();
    let cluster = Cluster::with([node("a", &(2 * size - 1).to_string())], &[], &[flag]).await;
    let by_priority = json!({"preemption.priority": "everywhere", "preemption.delay": "1s"});
    let queues = json!([{"name": "default", "properties": by_priority}, {"name": "research"}]);
    let root = json!({"name": "root", "submitacl": "*", "queues": queues});
    let rules = json!([{"name": "provided"}, {"name": "fixed", "value": "root.default"}]);
    cluster.set_partition(json!({"placementrules": rules, "queues": [root]})).await;
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "high");
    cluster.create(class.with(json!({"value": 9}))).await;
    cluster
}

/// Two jobs compete, the shim restarts, the first ends, and the second is preempted.
pub async fn trial<W: Workload>(mut cluster: Cluster, mut workload: W, size: usize) -> Cluster {
    cluster.plane.start_controllers("job,statefulset,garbagecollector");
    cluster.start_kubelet();
    let [first, second] = ["first", "second"].map(|name| workload.selector(name));
    let running = workload.submit(&cluster, "first").await;
    workload.run(&cluster, "first").await;
    cluster.count_bound(&first, size).await;

    workload.submit(&cluster, "second").await;
    holds_nothing(&cluster, &second).await;
    if W::RETURNS {
        assert!(cluster.event("second", "FailedScheduling").await.contains(" waits: "));
    }
    cluster.restart_shim().await;
    cluster.books_agree().await;
    holds_nothing(&cluster, &second).await;

    workload.stop();
    cluster.call("DELETE", &running, &json!({"propagationPolicy": "Background"})).await.unwrap();
    workload.run(&cluster, "second").await;
    let victims = cluster.count_bound(&second, size).await;
    cluster.count_bound(&first, 0).await;
    cluster.restart_shim().await;
    workload.stop();

    // It lacks one core, and takes the whole gang.
    let scheduler = &victims[0]["spec"]["schedulerName"];
    let spec = json!({"schedulerName": scheduler, "priorityClassName": "high"});
    cluster.create(pod("urgent", &size.to_string()).spec(spec)).await;
    cluster.bound("urgent").await;
    cluster.count_bound(&second, 0).await;
    if W::RETURNS {
        holds_nothing(&cluster, &second).await;
        cluster.delete(&pod_path("urgent")).await;
        cluster.count_bound(&second, size).await;
    }
    cluster.books_agree().await;
    cluster
}

/// Waits until the job has pods, and each says that it lacks nodes.
async fn holds_nothing(cluster: &Cluster, selector: &str) {
    eventually(&format!("the pods with {selector} are unschedulable"), async || {
        let pods = cluster.pods(selector).await;
        assert!(pods.iter().all(|pod| node_of(pod).is_none()), "a part of {selector} is bound");
        let shown: Vec<_> = pods.iter().map(|pod| condition(pod, "PodScheduled")).collect();
        let is_said = !shown.is_empty() && shown.iter().all(|it| it["reason"] == "Unschedulable");
        is_said.then_some(()).ok_or(json!(shown).to_string())
    })
    .await;
}
