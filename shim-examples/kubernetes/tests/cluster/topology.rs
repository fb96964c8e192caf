//! Kueue's annotations for topology.

use std::collections::{BTreeMap, BTreeSet};

use crate::harness::*;

/// A pod of one core, in a gang of `size`. Each key of `levels` ends an annotation of Kueue's.
fn member(job: &str, size: usize, index: usize, set: &str, levels: Value) -> Value {
    let levels = levels.as_object().unwrap().iter();
    let levels = levels.map(|(key, value)| (format!("kueue.x-k8s.io/podset-{key}"), value.clone()));
    pod(&format!("{job}-{index}"), "1")
        .annotations(levels.collect())
        .annotations(json!({"kueue.x-k8s.io/pod-group-total-count": size.to_string()}))
        .labels(json!({
            "kueue.x-k8s.io/pod-group-name": job,
            "kueue.x-k8s.io/pod-group-pod-index": index.to_string(),
            "kueue.x-k8s.io/podset": set,
        }))
}

/// Runs the gang, and gives the rack of each pod in the order of their names.
async fn racks(cluster: &Cluster, pods: Vec<Value>) -> Vec<String> {
    let count = pods.len();
    cluster.create_all(pods).await;
    let bound = cluster.count_bound("", count).await;
    cluster.delete(PODS).await;
    cluster.books_agree().await;
    let racks = bound.iter().map(|it| (name_of(it), node_of(it).unwrap()[..2].to_owned()));
    racks.collect::<BTreeMap<_, _>>().into_values().collect()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pod_sets_and_their_slices_keep_to_their_domains() {
    // A name has the block, the rack and the node. Each node holds one pod.
    let names = ["a10", "a11", "a12", "a20", "a21", "a22", "b10", "b11", "b20", "b21"];
    let labelled =
        |name: &str| node(name, "1").labels(json!({"block": name[..1], "rack": name[..2]}));
    let cluster = Cluster::start(names.map(labelled)).await;
    let gang = |job, size, levels: Value| {
        (0..size).map(|index| member(job, size, index, "main", levels.clone())).collect::<Vec<_>>()
    };
    let distinct = |racks: &[String]| BTreeSet::from_iter(racks).len();

    cluster.create_all(gang("wide", 4, json!({"required-topology": "rack"}))).await;
    cluster.count_pending("", [4, 0]).await;
    cluster.delete(PODS).await;
    let got = racks(&cluster, gang("three", 3, json!({"required-topology": "rack"}))).await;
    assert_eq!(distinct(&got), 1, "{got:?}");
    let got = racks(&cluster, gang("soft", 5, json!({"preferred-topology": "rack"}))).await;
    assert_eq!(distinct(&got), 2, "{got:?}");

    let sliced =
        json!({"required-topology": "block", "slice-required-topology": "rack", "slice-size": "2"});
    let got = racks(&cluster, gang("sliced", 4, sliced)).await;
    assert!(got[0] == got[1] && got[2] == got[3] && got[0][..1] == got[2][..1], "{got:?}");

    let in_set = |n| member("sets", 6, n, ["x", "y"][n / 3], json!({"required-topology": "rack"}));
    let got = racks(&cluster, (0..6).map(in_set).collect()).await;
    assert_eq!([&got[..3], &got[3..], &got].map(distinct), [1, 1, 2], "{got:?}");

    cluster.create(member("bad", 1, 0, "main", json!({"slice-required-topology": "rack"}))).await;
    cluster.pending("bad-0", "Rejected", "podset-slice-size").await;
}
