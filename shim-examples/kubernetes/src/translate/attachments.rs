//! Attach limits, as one resource for each CSI driver that has any.

use std::collections::BTreeSet;

use crate::objects::{Cluster, Pod, qualified};

/// What a node offers of a driver whose limit only other nodes state.
const UNLIMITED: i64 = 1_000_000;

/// Volumes, each as its driver and its name. A claim stands in for a volume to come.
pub type Attached<'a> = BTreeSet<(&'a str, String)>;

pub fn resource(driver: &str) -> String {
    format!("attachable-volumes-csi-{driver}")
}

pub fn limit(cluster: &Cluster, node: &str, driver: &str) -> i64 {
    let mut limits = cluster.csi_nodes.get(node).into_iter().flat_map(|node| node.limits());
    limits.find(|(name, _)| *name == driver).map_or(UNLIMITED, |(_, limit)| limit)
}

pub fn count(volumes: &Attached, driver: &str) -> i64 {
    volumes.iter().filter(|(of, _)| *of == driver).map(|_| 1).sum()
}

/// The pod's volumes that count against some limit.
pub fn of_pod<'a>(cluster: &'a Cluster, pod: &Pod) -> Attached<'a> {
    let volume = |(name, _): (String, bool)| {
        let key = qualified(&pod.metadata.namespace, &name);
        let claim = cluster.claims.get(&key)?;
        match cluster.volumes.get(&claim.spec.volume_name) {
            Some(volume) => Some((volume.driver()?, volume.metadata.name.clone())),
            None => Some((cluster.storage_classes.get(claim.class())?.driver(), key)),
        }
    };
    let volumes = pod.claims().filter_map(volume);
    volumes.filter(|(driver, _)| cluster.limited_drivers.has(driver)).collect()
}

/// What is attached to a node, whether or not a pod still uses it.
pub fn of_node<'a>(cluster: &'a Cluster, node: &str) -> Attached<'a> {
    let names = cluster.attachments_by_node.get(node);
    let specs = names.filter_map(|name| Some(&cluster.attachments.get(name)?.spec));
    specs
        .filter(|spec| !spec.source.persistent_volume_name.is_empty())
        .map(|spec| (spec.attacher.as_str(), spec.source.persistent_volume_name.clone()))
        .collect()
}
