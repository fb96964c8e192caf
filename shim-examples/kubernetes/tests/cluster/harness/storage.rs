//! Manifests of volumes, claims and their drivers.

use super::*;

pub const DRIVER: &str = "disk.example.com";
pub const EBS: &str = "ebs.csi.aws.com";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";

pub fn class(name: &str, provisioner: &str) -> Value {
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    object("storage.k8s.io/v1", "StorageClass", name).with(fields)
}

pub fn claim(name: &str, class: &str) -> Value {
    namespaced("v1", "PersistentVolumeClaim", name).spec(json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }))
}

/// A volume without a source, and a claim of the same name that is bound to it.
pub fn bound_pair(name: &str, namespace: &str) -> [Value; 2] {
    let volume = object("v1", "PersistentVolume", name).spec(json!({
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "claimRef": {"namespace": namespace, "name": name},
    }));
    let meta =
        json!({"namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
    [volume, claim(name, "").with(json!({"metadata": meta, "spec": {"volumeName": name}}))]
}

/// A volume's node affinity.
pub fn within(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"required": {"nodeSelectorTerms": [term]}})
}

/// An entry of a pod's `volumes`.
pub fn mount(claim: &str) -> Value {
    json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}})
}

/// With each driver's attach limit.
pub fn csi_node(name: &str, limits: &[(&str, Option<u8>)]) -> Value {
    let driver = |(driver, count): &(&str, Option<u8>)| json!({"name": driver, "nodeID": name, "allocatable": {"count": count}});
    let migrated = json!({"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"});
    object("storage.k8s.io/v1", "CSINode", name)
        .with(json!({"metadata": {"annotations": migrated}}))
        .spec(json!({"drivers": limits.iter().map(driver).collect::<Value>()}))
}

pub fn attachment(volume: &str, node: &str) -> Value {
    let spec =
        json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": volume}});
    object("storage.k8s.io/v1", "VolumeAttachment", volume).spec(spec)
}
