//! Attach limits, as one resource for each CSI driver that has any.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{labels, request, selector};
use crate::objects::{Attachable, Cluster, Pod, qualified};
use crate::proto::si;
use crate::proto::si::label_requirement::Operator;

/// What a node offers of a driver whose limit only other nodes state.
const UNLIMITED: i64 = 1_000_000;

pub type Disks = BTreeSet<Attachable>;

pub fn resource(driver: &str) -> String {
    format!("attachable-volumes-csi-{driver}")
}

/// One of its driver's resource for each disk.
pub fn charge<'a>(disks: impl IntoIterator<Item = &'a Attachable>) -> si::Resource {
    request::total(disks.into_iter().map(|disk| (resource(&disk.driver), 1)))
}

pub fn limit(cluster: &Cluster, node: &str, driver: &str) -> i64 {
    let mut limits = cluster.csi_nodes.get(node).into_iter().flat_map(|node| node.limits());
    limits.find(|(name, _)| *name == driver).map_or(UNLIMITED, |(_, limit)| limit)
}

pub fn count(disks: &Disks, driver: &str) -> i64 {
    disks.iter().filter(|disk| disk.driver == driver).map(|_| 1).sum()
}

/// The pod's disks that count against some limit. A claim stands for its disk to come.
pub fn of_pod(cluster: &Cluster, pod: &Pod) -> Disks {
    let claimed = |(name, _): (String, bool)| {
        let key = qualified(&pod.metadata.namespace, &name);
        let claim = cluster.claims.get(&key)?;
        match cluster.volumes.get(&claim.spec.volume_name) {
            Some(volume) => volume.attachable(),
            None => {
                Some(Attachable::new(cluster.storage_classes.get(claim.class())?.driver(), &key))
            }
        }
    };
    let inline = pod.spec.volumes.iter().filter_map(|volume| volume.attachable());
    let disks = pod.claims().filter_map(claimed).chain(inline);
    disks.filter(|disk| cluster.limited_drivers.has(&disk.driver)).collect()
}

/// What is attached to a node, whether or not a pod still uses it.
pub fn of_node(cluster: &Cluster, node: &str) -> Disks {
    let names = cluster.attachments_by_node.get(node);
    let specs = names.filter_map(|name| Some(&cluster.attachments.get(name)?.spec));
    specs
        .filter(|spec| !spec.source.persistent_volume_name.is_empty())
        .map(|spec| {
            let name = &spec.source.persistent_volume_name;
            let known = cluster.volumes.get(name).and_then(|volume| volume.attachable());
            known.unwrap_or_else(|| Attachable::new(&spec.attacher, name))
        })
        .collect()
}

/// A driver whose limit the node would pass, if it took `own` beside `present`.
pub fn exceeded<'a>(
    cluster: &Cluster,
    node: &str,
    present: &Disks,
    own: &'a Disks,
) -> Option<&'a str> {
    let mut totals = BTreeMap::new();
    own.iter().filter(|disk| !present.contains(disk)).map(|disk| disk.driver.as_str()).find(
        |driver| {
            let total = totals.entry(*driver).or_insert_with(|| count(present, driver));
            *total += 1;
            *total > limit(cluster, node, driver)
        },
    )
}

/// Which disks each node has, for pods that would share one.
///
/// Such a pod needs fewer attachments on some nodes than on others, and an ask has
/// one size. So it asks only for its disks that no node has, and its selector
/// leaves out the nodes that could not take the rest.
#[derive(Default)]
pub struct Sharing {
    by_node: HashMap<String, Disks>,
    /// How many nodes have each disk.
    node_counts: HashMap<Attachable, usize>,
    /// The disks that have left their last node since `settle`.
    detached: Disks,
}

impl Sharing {
    /// Returns whether that is news.
    pub fn set(&mut self, node: &str, disks: Disks) -> bool {
        let before = self.by_node.remove(node).unwrap_or_default();
        for disk in disks.difference(&before) {
            *self.node_counts.entry(disk.clone()).or_default() += 1;
        }
        for disk in before.difference(&disks) {
            match self.node_counts.get_mut(disk) {
                Some(count @ 2..) => *count -= 1,
                _ => self.detached.extend(self.node_counts.remove_entry(disk).map(|(it, _)| it)),
            }
        }
        let is_news = before != disks;
        if !disks.is_empty() {
            self.by_node.insert(node.to_owned(), disks);
        }
        is_news
    }

    pub fn is_attached(&self, disk: &Attachable) -> bool {
        self.node_counts.contains_key(disk)
    }

    /// Whether the ask of a pod with these disks may be out of date.
    pub fn concerns(&self, own: &Disks) -> bool {
        own.iter().any(|disk| self.is_attached(disk) || self.detached.contains(disk))
    }

    /// Call this once every ask that `concerns` has been marked.
    pub fn settle(&mut self) {
        self.detached.clear();
    }

    /// Leaves out the nodes that the pod's ask would fit, but not all its disks.
    pub fn reach(&self, cluster: &Cluster, own: &Disks) -> si::Selector {
        let shared = own.iter().filter(|disk| self.is_attached(disk));
        let drivers: BTreeSet<_> = shared.map(|disk| &disk.driver).collect();
        let none = Disks::new();
        let full: BTreeSet<&str> = drivers
            .into_iter()
            .flat_map(|driver| cluster.limited_drivers.get(driver).map(|node| &**node))
            .filter(|node| {
                exceeded(cluster, node, self.by_node.get(*node).unwrap_or(&none), own).is_some()
            })
            .collect();
        let full = Some(full).filter(|nodes| !nodes.is_empty());
        selector::all_of(full.map(|it| selector::requirement(labels::NODE, Operator::NotIn, it)))
    }
}
