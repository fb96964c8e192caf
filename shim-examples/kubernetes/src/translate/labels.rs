//! Labels that carry what the protocol has no field for. Kubernetes allows no
//! colon in a key, so no real label collides with them.

use crate::objects::{Cluster, Labels, Meta};

/// On a node, its name.
pub const NODE: &str = "k8s:node";
/// On every node, with one value: a topology that spans the cluster.
pub(super) const CLUSTER: &str = "k8s:cluster";
/// On a node, its zone and its region, under whichever label it has them.
pub const ZONE: &str = "k8s:zone";
pub(super) const REGION: &str = "k8s:region";
pub(super) const NAMESPACE: &str = "k8s:namespace";
pub const TERMINATING: &str = "k8s:terminating";
/// On a pod, what `of_replica` gives.
pub const REPLICA_OF: &str = "k8s:replica-of";

/// The uid of the controller of which the pod is a replica.
pub fn of_replica(pod: &Meta) -> Option<&str> {
    let kinds = ["ReplicaSet", "StatefulSet", "ReplicationController"];
    pod.controller().filter(|it| kinds.contains(&it.kind.as_str())).map(|it| &*it.uid)
}

/// On a pod, a label of its namespace.
pub(super) fn of_namespace(key: &str) -> String {
    format!("k8s:namespace/{key}")
}

/// On a pod, a `ReadWriteOncePod` claim that it uses.
pub fn of_claim(name: &str) -> String {
    format!("k8s:claim/{name}")
}

/// On a node that could serve resource claims of this shape, what they would cost there.
pub fn of_shape(name: &str) -> String {
    format!("k8s:{name}")
}

/// On a node, a resource that only resource claims can get there.
pub fn by_claim_only(resource: &str) -> String {
    format!("k8s:by-claim/{resource}")
}

/// The labels of something in a namespace, as selectors see them.
pub fn in_namespace(cluster: &Cluster, namespace: &str, own: &Labels) -> Labels {
    let mut labels = own.clone();
    labels.insert(NAMESPACE.to_owned(), namespace.to_owned());
    if let Some(namespace) = cluster.namespaces.get(namespace) {
        let inherited = namespace.metadata.labels.iter();
        labels.extend(inherited.map(|(key, value)| (of_namespace(key), value.clone())));
    }
    labels
}
