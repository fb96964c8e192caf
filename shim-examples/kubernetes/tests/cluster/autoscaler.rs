//! Autoscalers buy nodes for `Unschedulable` pods, so quota must allow each of those to start.

use crate::harness::*;

fn member(queue: &str, application: &str, number: usize) -> Value {
    let labels = json!({"queue": format!("root.{queue}"), "applicationId": application});
    pod(&format!("{application}-{number}"), "1").labels(labels)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn only_as_many_pods_ask_for_nodes_as_quota_would_let_start() {
    let cluster = Cluster::start([node("small", "500m")]).await;
    let limit = json!({"limit": "each", "users": ["*"], "maxresources": {"vcore": "2"}});
    let queues = |cores: &str| {
        json!([
            {"name": "max", "resources": {"max": {"vcore": cores}}},
            {"name": "apps", "maxapplications": 1},
            {"name": "user", "limits": [limit]},
        ])
    };
    cluster.set_queues(queues("4")).await;
    cluster.create_all((0..20).map(|number| member("max", "wide", number))).await;
    cluster
        .create_all((0..10).map(|number| member("apps", &format!("app{}", number / 2), number)))
        .await;
    cluster.create_all((0..5).map(|number| member("user", "hers", number))).await;
    let asking = cluster.count_pending("queue=root.max", [4, 16]).await;
    let first = cluster.count_pending("queue=root.apps", [2, 8]).await;
    assert_eq!(first[0]["metadata"]["labels"], first[1]["metadata"]["labels"]);
    cluster.count_pending("queue=root.user", [2, 3]).await;

    // The next in line take the places of those that go.
    for pod in asking[..2].iter().chain(&first) {
        cluster.delete(&pod_path(&name_of(pod))).await;
    }
    cluster.count_pending("queue=root.max", [4, 14]).await;
    cluster.count_pending("queue=root.apps", [2, 6]).await;

    // Pods that start use up the quota, and a larger one has room for more.
    let three = json!({"containers": [container("main", "3")], "nodeName": "big"});
    cluster.create(node("big", "3").spec(json!({"unschedulable": true}))).await;
    cluster.create(member("max", "running", 0).spec(three)).await;
    cluster.count_pending("queue=root.max", [1, 17]).await;
    cluster.set_queues(queues("9")).await;
    cluster.count_pending("queue=root.max", [6, 12]).await;
}
