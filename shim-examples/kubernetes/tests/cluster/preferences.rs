//! What a pod prefers. The node `a` is so large that it would otherwise get every pod.

use crate::harness::*;

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const ZONE: &str = "topology.kubernetes.io/zone";

/// `a` and `b` are one zone, and `c` is another.
fn nodes() -> [Value; 3] {
    [("a", "400", "1"), ("b", "4", "1"), ("c", "4", "2")]
        .map(|(name, cpu, zone)| node(name, cpu).labels(json!({ZONE: zone})))
}

/// Gives the nodes of a new Deployment's replicas, in order.
async fn deploy(cluster: &Cluster, name: &str, replicas: usize, spec: Value) -> String {
    let labels = json!({"app": name});
    let template = json!({"spec": pod("", "100m")["spec"]}).spec(spec).labels(labels.clone());
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    cluster.create(namespaced("apps/v1", "Deployment", name).spec(spec)).await;
    let pods = cluster.count_bound(&format!("app={name}"), replicas).await;
    let mut nodes: Vec<_> = pods.iter().filter_map(node_of).collect();
    nodes.sort();
    nodes.concat()
}

fn prefers(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    json!({"affinity": {kind: {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}})
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn replicas_spread_unless_they_prefer_otherwise() {
    let mut cluster = Cluster::start(nodes()).await;
    cluster.plane.start_controllers("deployment,replicaset");
    cluster.create(foreign("cache", "100m", "b").labels(json!({"app": "cache"}))).await;
    cluster.create(foreign("noise", "100m", "c")).await;
    assert_eq!(deploy(&cluster, "two", 2, json!({})).await, "ac");
    assert_eq!(deploy(&cluster, "three", 3, json!({})).await, "abc");
    assert_eq!(deploy(&cluster, "near", 3, prefers("podAffinity", "cache", HOSTNAME)).await, "bbb");
    assert_eq!(deploy(&cluster, "far", 3, prefers("podAntiAffinity", "cache", ZONE)).await, "ccc");
    let only_a =
        json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a"]}]});
    let on_a = json!({"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": only_a}]}});
    assert_eq!(deploy(&cluster, "here", 3, json!({"affinity": on_a})).await, "aaa");

    // A preference keeps no pod from running.
    let mut full = prefers("podAffinity", "cache", HOSTNAME);
    full["containers"] = json!([container("main", "5")]);
    assert_eq!(deploy(&cluster, "large", 1, full).await, "a");

    cluster.create(node("unzoned", "800")).await;
    let soft = json!({"topologySpreadConstraints": [{
        "maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "soft"}},
    }]});
    assert_eq!(deploy(&cluster, "soft", 4, soft).await, "aacc");
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn three_hundred_replicas_spread_evenly() {
    let unequal = (1..=30).map(|n| node(&format!("n{n}"), &n.to_string()));
    let mut cluster = Cluster::start(unequal).await;
    cluster.plane.start_controllers("deployment,replicaset");
    deploy(&cluster, "web", 300, json!({})).await;
    let usage = cluster.core.usage().await.unwrap();
    assert_eq!(Vec::from_iter(usage.values().map(|(_, pods)| *pods)), [10; 30]);
}
