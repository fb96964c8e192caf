use std::collections::BTreeSet;

use crate::harness::proto::admin::ListRolloutsRequest;
use crate::harness::proto::admin::rollouts_client::RolloutsClient;
use crate::harness::*;

const SET: &str = "/apis/apps/v1/namespaces/default/statefulsets/web";

/// A cluster that the set fills, and a backlog of higher priority.
async fn full_cluster(nodes: usize, per_node: usize, settings: &str) -> Cluster {
    let all = (0..nodes).map(|n| node(&format!("n{n}"), &per_node.to_string()));
    let mut cluster = Cluster::with(all, &["rollouts=true"], &["--rollouts"]).await;
    cluster.plane.start_controllers("statefulset");
    cluster.start_kubelet();
    let class = json!({"value": 1000, "preemptionPolicy": "Never"});
    cluster.create(object("scheduling.k8s.io/v1", "PriorityClass", "high").with(class)).await;
    cluster
        .create(namespaced("apps/v1", "StatefulSet", "web").spec(json!({
            "replicas": nodes * per_node,
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": pod("", "1")["spec"]},
        })))
        .await;
    all_run(&cluster, nodes * per_node, "app").await;
    // The annotation comes late, as it does for a set that is already in service.
    cluster.patch(SET, json!({"metadata": {"annotations": {"allot/rollout": settings}}})).await;
    until("the set is an application", async || {
        let mut all = cluster.core.applications().await.into_iter();
        all.any(|it| {
            it.id == "statefulset.default.web" && it.allocations == (nodes * per_node) as u64
        })
    })
    .await;

    let backlog = |n| pod(&format!("backlog-{n}"), "1").labels(json!({"app": "backlog"}));
    cluster
        .create_all((0..20).map(|n| backlog(n).spec(json!({"priorityClassName": "high"}))))
        .await;
    cluster.pending("backlog-19", "Unschedulable", "").await;
    cluster
}

async fn all_run(cluster: &Cluster, count: usize, image: &str) -> Vec<Value> {
    eventually(&format!("all run {image}"), async || {
        let mut pods = cluster.pods("app=web").await;
        pods.retain(|it| {
            it["spec"]["containers"][0]["image"] == image
                && condition(it, "Ready")["status"] == "True"
        });
        (pods.len() == count).then_some(pods.clone()).ok_or(format!("{} do", pods.len()))
    })
    .await
}

async fn change(cluster: &Cluster, container: Value) {
    let container = container.with(json!({"name": "main"}));
    cluster.patch(SET, json!({"spec": {"template": {"spec": {"containers": [container]}}}})).await;
}

fn places(pods: &[Value]) -> Vec<(String, Option<&str>)> {
    pods.iter().map(|pod| (name_of(pod), node_of(pod))).collect()
}

fn uids(pods: &[Value]) -> BTreeSet<String> {
    pods.iter().map(|pod| text(&pod["metadata"]["uid"])).collect()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_hundred_instances_roll_and_a_backlog_of_higher_priority_gets_none_of_their_room() {
    let mut cluster = full_cluster(10, 10, "window=10 healthyFor=200ms").await;
    let before = cluster.pods("app=web").await;
    change(&cluster, json!({"image": "v2"})).await;

    let has_rolled = async |cluster: &Cluster, name| {
        let rolled = async || {
            cluster
                .find(&pod_path(name))
                .await
                .is_ok_and(|it| it["spec"]["containers"][0]["image"] == "v2")
        };
        until(&format!("{name} has rolled"), rolled).await;
    };
    has_rolled(&cluster, "web-70").await;
    cluster.core.restart();
    has_rolled(&cluster, "web-40").await;
    cluster.restart_shim().await;

    cluster.event("web", "RolledForward").await;
    assert_eq!(places(&all_run(&cluster, 100, "v2").await), places(&before));
    cluster.count_bound("app=backlog", 0).await;
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_bad_version_rolls_back_by_itself() {
    let cluster = full_cluster(2, 4, "window=2 healthyFor=200ms").await;
    let before = cluster.pods("app=web").await;
    change(&cluster, json!({"image": "bad", "command": ["false"]})).await;

    cluster.event("web", "RolledBack").await;
    let after = all_run(&cluster, 8, "app").await;
    assert_eq!(places(&after), places(&before));
    assert_eq!(uids(&before).difference(&uids(&after)).count(), 2, "only the window was touched");
    let set = cluster.find(SET).await.unwrap();
    assert_eq!(set["spec"]["template"]["spec"]["containers"], before[0]["spec"]["containers"]);

    // A version that has no room stops nothing, and gives way to the next.
    change(&cluster, json!({"image": "large", "resources": {"requests": {"cpu": "3"}}})).await;
    until("the large version waits for a place", async || {
        let mut rollouts = RolloutsClient::new(cluster.core.channel());
        let all = rollouts.list_rollouts(ListRolloutsRequest::default()).await.unwrap();
        all.into_inner().rollouts[0].waiting_for.starts_with("room: ")
    })
    .await;
    assert_eq!(uids(&cluster.pods("app=web").await), uids(&after));
    change(&cluster, json!({"image": "v3", "resources": {"requests": {"cpu": "1"}}})).await;
    cluster.event("web", "RolloutAborted").await;
    cluster.event("web", "RolledForward").await;
    all_run(&cluster, 8, "v3").await;
    cluster.count_bound("app=backlog", 0).await;
    cluster.books_agree().await;
}
