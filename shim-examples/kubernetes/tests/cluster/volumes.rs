use crate::harness::*;

const DRIVER: &str = "disk.example.com";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn class(name: &str, provisioner: &str) -> Value {
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    object("storage.k8s.io/v1", "StorageClass", name).with(fields)
}

fn volume(name: &str, class: &str, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
    object("v1", "PersistentVolume", name).spec(json!({
        "storageClassName": class,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }))
}

fn claim(name: &str, class: &str) -> Value {
    namespaced("v1", "PersistentVolumeClaim", name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }))
}

/// A volume on a node, and a claim of the same name for it.
fn pair(name: &str, node: &str) -> [Value; 2] {
    [volume(name, "", node), claim(name, "").spec(json!({"volumeName": name}))]
}

fn user(name: &str, claim: &str) -> Value {
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}});
    pod(name, "100m").spec(json!({"volumes": [volume]}))
}

async fn cluster() -> Cluster {
    let mut cluster = Cluster::start(["a", "b", "c"].map(|name| node(name, "4"))).await;
    cluster.plane.start_controllers("persistentvolume-binder");
    cluster
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn claims_that_wait_for_a_consumer_are_bound_before_their_pod() {
    let cluster = cluster().await;
    let not_a = json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": HOSTNAME, "values": ["b", "c"]}]}]});
    cluster
        .create_all([
            class("local", "kubernetes.io/no-provisioner"),
            class("dynamic", DRIVER).with(not_a),
        ])
        .await;

    // Two claims compete for one local volume.
    cluster
        .create_all([
            volume("on-c", "local", "c"),
            claim("first", "local"),
            claim("second", "local"),
        ])
        .await;
    cluster.create(user("first", "first")).await;
    assert_eq!(cluster.bound("first").await, "c");
    assert_eq!(
        cluster.find(&path_of(&claim("first", ""))).await.unwrap()["spec"]["volumeName"],
        "on-c"
    );
    cluster.create(user("second", "second")).await;
    cluster.pending("second", "Waiting", "no free volume").await;
    cluster.create(volume("on-a", "local", "a")).await;
    assert_eq!(cluster.bound("second").await, "a");

    // The test is the provisioner. It turns down the first node that it is given.
    let made = cluster.create(claim("made", "dynamic")).await;
    cluster.create(user("made", "made")).await;
    let selected = async || {
        eventually("a node is selected", async || {
            let claim = cluster.find(&path_of(&made)).await?;
            claim["metadata"]["annotations"][SELECTED_NODE]
                .as_str()
                .map(str::to_owned)
                .ok_or(claim.to_string())
        })
        .await
    };
    assert_ne!(selected().await, "a");
    cluster.pending("made", "Waiting", "being bound").await;
    cluster
        .patch(&path_of(&made), json!({"metadata": {"annotations": {SELECTED_NODE: null}}}))
        .await;
    assert!(cluster.event("made", "FailedBinding").await.contains("could not be provisioned"));
    let node = selected().await;
    let reference = json!({"namespace": "default", "name": "made", "uid": made["metadata"]["uid"]});
    cluster.create(volume("made", "dynamic", &node).spec(json!({"claimRef": reference}))).await;
    assert_eq!(cluster.bound("made").await, node);
    cluster.books_agree().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn bound_volumes_limit_where_and_how_many() {
    let cluster = cluster().await;
    let limit = json!({"drivers": [{"name": DRIVER, "nodeID": "b", "allocatable": {"count": 1}}]});
    cluster.create(object("storage.k8s.io/v1", "CSINode", "b").spec(limit)).await;
    cluster.create(user("early", "one")).await;
    cluster.pending("early", "Waiting", "does not exist").await;

    let sole = pair("sole", "c").map(|it| it.spec(json!({"accessModes": ["ReadWriteOncePod"]})));
    cluster.create_all([pair("one", "b"), pair("two", "b"), sole].concat()).await;
    cluster.create(user("owner", "sole")).await;
    assert_eq!(cluster.bound("early").await, "b");
    assert_eq!(cluster.bound("owner").await, "c");

    cluster.create_all([user("over-limit", "two"), user("rival", "sole")]).await;
    cluster.pending("over-limit", "Unschedulable", DRIVER).await;
    cluster.event("rival", "FailedScheduling").await;
    cluster.count_bound("", 2).await;
    cluster.delete(&pod_path("early")).await;
    cluster.delete(&pod_path("owner")).await;
    assert_eq!(cluster.bound("over-limit").await, "b");
    assert_eq!(cluster.bound("rival").await, "c");
}
