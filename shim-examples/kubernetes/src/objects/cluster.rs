use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::*;

/// News from a watch.
#[derive(Debug)]
pub enum Update {
    Pods(Change<Pod>),
    Nodes(Change<Node>),
    Namespaces(Change<Namespace>),
    PriorityClasses(Change<PriorityClass>),
    /// With the map's place in the order of overriding.
    ConfigMap(usize, Change<ConfigMap>),
    Budgets(Change<Budget>),
    Claims(Change<Claim>),
    Volumes(Change<Volume>),
    StorageClasses(Change<StorageClass>),
    CsiNodes(Change<CsiNode>),
    CsiDrivers(Change<CsiDriver>),
    Capacities(Change<StorageCapacity>),
    Attachments(Change<Attachment>),
    DeviceSlices(Change<DeviceSlice>),
    DeviceClasses(Change<DeviceClass>),
    DeviceClaims(Change<DeviceClaim>),
    StatefulSets(Change<StatefulSet>),
    Jobs(Change<Job>),
    FinishedPods(Change<FinishedPod>),
    VolcanoGroups(Change<VolcanoGroup>),
    PluginGroups(Change<PluginGroup>),
    JobSets(Change<JobSet>),
    LeaderWorkerSets(Change<LeaderWorkerSet>),
}

/// What the watches have shown.
#[derive(Default)]
pub struct Cluster {
    pub pods: Store<Pod>,
    pub nodes: Store<Node>,
    pub namespaces: Store<Namespace>,
    pub priority_classes: Store<PriorityClass>,
    pub config_maps: BTreeMap<usize, Store<ConfigMap>>,
    pub budgets: Store<Budget>,
    pub claims: Store<Claim>,
    pub volumes: Store<Volume>,
    pub storage_classes: Store<StorageClass>,
    pub csi_nodes: Store<CsiNode>,
    pub csi_drivers: Store<CsiDriver>,
    pub capacities: Store<StorageCapacity>,
    pub attachments: Store<Attachment>,
    pub device_slices: Store<DeviceSlice>,
    pub device_classes: Store<DeviceClass>,
    pub device_claims: Store<DeviceClaim>,
    pub stateful_sets: Store<StatefulSet>,
    pub jobs: Store<Job>,
    /// Only members of gangs.
    pub finished_pods: Store<FinishedPod>,
    pub volcano_groups: Store<VolcanoGroup>,
    pub plugin_groups: Store<PluginGroup>,
    pub job_sets: Store<JobSet>,
    pub leader_worker_sets: Store<LeaderWorkerSet>,

    /// Volumes that name no claim, by class.
    pub free_volumes: Index,
    /// Volumes by the claim that they name.
    pub claimed_volumes: Index,
    pub attachments_by_node: Index,
    /// The nodes that state an attach limit, by driver.
    pub limited_drivers: Index,
}

/// Sets of keys, by name.
#[derive(Default)]
pub struct Index(HashMap<String, BTreeSet<Key>>);

impl Index {
    pub fn get(&self, name: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.0.get(name).into_iter().flatten()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn set(&mut self, name: &str, key: &Key, present: bool) {
        match self.0.get_mut(name) {
            Some(keys) if present => drop(keys.insert(key.clone())),
            Some(keys) => {
                keys.remove(key);
                if keys.is_empty() {
                    self.0.remove(name);
                }
            }
            None if present => drop(self.0.insert(name.to_owned(), [key.clone()].into())),
            None => {}
        }
    }
}

impl Cluster {
    pub fn job_of(&self, pod: &Meta) -> Option<&Job> {
        self.jobs.get(&pod.controller()?.uid).map(AsRef::as_ref)
    }

    pub fn apply_volumes(&mut self, change: Change<Volume>) -> Vec<Difference<Volume>> {
        indexed(self.volumes.apply(change), |volume, key, present| match &volume.spec.claim_ref {
            Some(to) => self.claimed_volumes.set(&qualified(&to.namespace, &to.name), key, present),
            None => self.free_volumes.set(volume.class(), key, present),
        })
    }

    pub fn apply_csi_nodes(&mut self, change: Change<CsiNode>) -> Vec<Difference<CsiNode>> {
        indexed(self.csi_nodes.apply(change), |node, key, present| {
            node.limits().for_each(|(driver, _)| self.limited_drivers.set(driver, key, present));
        })
    }

    pub fn apply_attachments(&mut self, change: Change<Attachment>) -> Vec<Difference<Attachment>> {
        indexed(self.attachments.apply(change), |attachment, key, present| {
            self.attachments_by_node.set(&attachment.spec.node_name, key, present);
        })
    }
}

fn indexed<T>(
    differences: Vec<Difference<T>>,
    mut index: impl FnMut(&T, &Key, bool),
) -> Vec<Difference<T>> {
    for difference in &differences {
        difference.old.iter().for_each(|old| index(old, &difference.key, false));
        difference.new.iter().for_each(|new| index(new, &difference.key, true));
    }
    differences
}
