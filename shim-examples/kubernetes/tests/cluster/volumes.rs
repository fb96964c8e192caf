use crate::harness::*;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn volume(name: &str, class: &str, node: &str) -> Value {
    object("v1", "PersistentVolume", name).spec(json!({
        "storageClassName": class,
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": DRIVER, "volumeHandle": name},
        "nodeAffinity": within(HOSTNAME, node),
    }))
}

/// A volume on a node, and a claim of the same name for it.
fn pair(name: &str, node: &str) -> [Value; 2] {
    [volume(name, "", node), claim(name, "").spec(json!({"volumeName": name}))]
}

fn user(name: &str, claim: &str) -> Value {
    pod(name, "100m").spec(json!({"volumes": [mount(claim)]}))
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
    cluster.pending("second", "Unschedulable", "no free volume").await;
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
    cluster.create(csi_node("b", &[(DRIVER, Some(1))])).await;
    cluster.create(user("early", "one")).await;
    cluster.pending("early", "Waiting", "does not exist").await;

    let sole = pair("sole", "c").map(|it| it.spec(json!({"accessModes": ["ReadWriteOncePod"]})));
    cluster.create_all([pair("one", "b"), pair("two", "b"), sole].concat()).await;
    cluster.create(user("owner", "sole")).await;
    assert_eq!(cluster.bound("early").await, "b");
    assert_eq!(cluster.bound("owner").await, "c");

    cluster.create_all([user("over-limit", "two"), user("rival", "sole")]).await;
    cluster.pending("over-limit", "Unschedulable", DRIVER).await;
    cluster.pending("rival", "Waiting", "ReadWriteOncePod").await;
    cluster.count_bound("", 2).await;
    cluster.delete(&pod_path("early")).await;
    cluster.delete(&pod_path("owner")).await;
    assert_eq!(cluster.bound("over-limit").await, "b");
    assert_eq!(cluster.bound("rival").await, "c");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn several_claims_go_at_once_to_a_node_that_serves_them_all() {
    let names: Vec<_> = (0..8).map(|number| format!("n{number}")).collect();
    let mut cluster = Cluster::start(names.iter().map(|name| node(name, "4"))).await;
    cluster.plane.start_controllers("persistentvolume-binder");
    let tracks =
        object("storage.k8s.io/v1", "CSIDriver", DRIVER).spec(json!({"storageCapacity": true}));
    cluster
        .create_all([class("local", "kubernetes.io/no-provisioner"), class("pool", DRIVER), tracks])
        .await;
    cluster.create_all(names.iter().map(|name| volume(name, "local", name))).await;
    cluster.create_all([claim("one", "local"), claim("two", "local"), claim("big", "pool")]).await;

    cluster.create(pod("both", "1").spec(json!({"volumes": [mount("one"), mount("two")]}))).await;
    cluster.pending("both", "Unschedulable", "one and two").await;
    cluster.create(volume("extra", "local", "n6")).await;
    assert_eq!(cluster.bound("both").await, "n6");
    assert_eq!(cluster.shim.metric("binds_total{result=\"outdated\"}").await, 0);

    // A new node may bring storage with it.
    cluster.create(user("big", "big")).await;
    cluster.pending("big", "Unschedulable", "storage for big").await;
    let pool = namespaced("storage.k8s.io/v1", "CSIStorageCapacity", "new").with(json!({
        "storageClassName": "pool", "capacity": "1Gi", "nodeTopology": {"matchLabels": {HOSTNAME: "new"}},
    }));
    cluster.create_all([pool, node("new", "4")]).await;
    cluster.pending("big", "Waiting", "being bound for node new").await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_attach_limit_counts_disks_however_they_are_named() {
    let mut cluster = Cluster::start([node("a", "4")]).await;
    let csi = |name, driver: &str, handle: &str| {
        let [volume, claim] = bound_pair(name, "default");
        [volume.spec(json!({"csi": {"driver": driver, "volumeHandle": handle}})), claim]
    };
    let pairs = [
        csi("disk", DRIVER, "1"),
        csi("alias", DRIVER, "1"),
        csi("another", DRIVER, "2"),
        csi("same-ebs", EBS, "vol-1"),
        csi("another-ebs", EBS, "vol-2"),
    ];
    let inline = json!({"name": "data", "awsElasticBlockStore": {"volumeID": "aws://x/vol-1"}});
    cluster.create_all(pairs.concat()).await;
    cluster.create(csi_node("a", &[(DRIVER, Some(1)), (EBS, Some(1))])).await;
    cluster.create(foreign("theirs", "1", "a").spec(json!({"volumes": [inline]}))).await;
    cluster.create(attachment("disk", "a")).await;
    // A new shim has seen all of that before it binds.
    cluster.restart_shim().await;

    let sharers =
        [("first", "disk"), ("second", "disk"), ("third", "alias"), ("fourth", "same-ebs")];
    for (name, claim) in sharers {
        cluster.create(user(name, claim)).await;
        cluster.bound(name).await;
    }
    let mixed =
        pod("mixed", "100m").spec(json!({"volumes": [mount("disk"), mount("another-ebs")]}));
    cluster.create_all([user("over", "another"), user("over-ebs", "another-ebs"), mixed]).await;
    for name in ["over", "over-ebs", "mixed"] {
        cluster.pending(name, "Unschedulable", "").await;
    }

    // Both pods that wait for the one disk start when its slot is free.
    cluster.delete(&pod_path("theirs")).await;
    cluster.delete(&pod_path("fourth")).await;
    cluster.bound("over-ebs").await;
    cluster.bound("mixed").await;
    assert_eq!(node_of(&cluster.pod("over").await), None);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_migrated_volume_finds_its_zone_and_leaves_the_spread_its_domains() {
    let zonal = |name| node(name, "4").labels(json!({ZONE: name, "pool": "db"}));
    let outside = node("d", "4").labels(json!({ZONE: "d"}));
    let cluster = Cluster::start([zonal("a"), zonal("b"), zonal("c"), outside]).await;
    let peer =
        |(number, zone)| foreign(&format!("peer-{number}"), "1", zone).labels(json!({"app": "db"}));
    cluster.create_all(["a", "b", "b", "c", "c"].into_iter().enumerate().map(peer)).await;
    let [volume, claim] = bound_pair("data", "default");
    let spec = json!({"awsElasticBlockStore": {"volumeID": "vol-1"}, "nodeAffinity": within(OLD_ZONE, "a")});
    cluster.create_all([volume.spec(spec), claim]).await;

    let spread = json!({
        "topologyKey": ZONE, "maxSkew": 1, "minDomains": 3, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": "db"}},
    });
    let member = |name| {
        let spec = json!({"nodeSelector": {"pool": "db"}, "topologySpreadConstraints": [spread]});
        user(name, "data").labels(json!({"app": "db"})).spec(spec)
    };
    for name in ["second", "third"] {
        cluster.create(member(name)).await;
        assert_eq!(cluster.bound(name).await, "a");
    }
    cluster.create(member("fourth")).await;
    cluster.pending("fourth", "Unschedulable", "spread").await;
}
