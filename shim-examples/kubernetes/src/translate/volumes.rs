//! Which nodes can reach a pod's claims, and how to bind those that wait for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::selector::{self, all_of, equals, missing, requirement};
use super::{Hold, labels, node};
use crate::objects::{Claim, Cluster, Key, Node, Object, Pod, StorageClass, Volume, qualified};
use crate::proto::si::Selector;
use crate::proto::si::label_requirement::Operator;

/// Each old label of a volume's place, and the one that replaced it.
const ZONE_LABELS: [[&str; 2]; 2] = [
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"],
    ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"],
];

/// Volumes that were picked for a claim, until the watch shows it.
pub type Promises = HashMap<Key, Key>;

/// What must happen to a claim before the pod is bound.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Reserve(Arc<Volume>, Arc<Claim>),
    Provision(Arc<Claim>),
    /// It has been asked for already.
    Await,
}

#[derive(Clone, Copy)]
pub struct Storage<'a> {
    pub cluster: &'a Cluster,
    pub promises: &'a Promises,
}

/// The ways in which a claim can be served, the best first, and from where.
type Choices = Vec<(Option<Step>, Selector)>;

impl Storage<'_> {
    /// The nodes from which each claim, taken alone, can be served. `None` is all.
    pub fn reach(self, pod: &Pod) -> Result<Option<Selector>, Hold> {
        let mut reach = None;
        for claim in self.claims(pod)? {
            let terms = self.choices(&claim)?.into_iter().flat_map(|(_, nodes)| nodes.any_of);
            selector::narrow(&mut reach, selector::any_of(terms))?;
        }
        Ok(reach)
    }

    /// What is left to do for the pod to run on the node.
    pub fn plan(self, pod: &Pod, node: &Node) -> Result<Vec<Step>, Hold> {
        let mut steps = Vec::new();
        for claim in self.claims(pod)? {
            let taken = |volume: &Arc<Volume>| {
                steps.iter().any(|step| matches!(step, Step::Reserve(other, _) if other == volume))
            };
            let mut choices = self.choices(&claim)?.into_iter();
            let choice = choices.find(|(step, nodes)| {
                node::is_selected(node, nodes)
                    && !matches!(step, Some(Step::Reserve(volume, _)) if taken(volume))
            });
            let (name, node) = (&claim.metadata.name, &node.metadata.name);
            let none = || Hold::waiting(format!("node {node} has no volume for claim {name:?}"));
            steps.extend(choice.ok_or_else(none)?.0);
        }
        Ok(steps)
    }

    /// Each once, the smallest first, so that a small claim leaves the large volumes.
    fn claims(self, pod: &Pod) -> Result<Vec<Arc<Claim>>, Hold> {
        let mut claims = Vec::new();
        for (name, owned) in pod.claims().collect::<BTreeMap<_, _>>() {
            let held = |why: &str| Hold::waiting(format!("claim {name:?} {why}"));
            let claim = self.cluster.claims.get(&qualified(&pod.metadata.namespace, &name));
            let claim = claim.ok_or_else(|| held("does not exist"))?;
            if claim.metadata.is_terminating() {
                return Err(held("is being deleted"));
            }
            if owned && claim.metadata.controller().is_none_or(|it| it.uid != pod.metadata.uid) {
                return Err(held("was not made for this pod"));
            }
            claims.push(claim.clone());
        }
        claims.sort_by_key(|claim| claim.size());
        Ok(claims)
    }

    fn choices(self, claim: &Arc<Claim>) -> Result<Choices, Hold> {
        let held = |why: &str| Hold::waiting(format!("claim {:?} {why}", claim.metadata.name));
        if claim.is_bound() {
            let volume = self.cluster.volumes.get(&claim.spec.volume_name);
            let volume = volume.ok_or_else(|| held("is bound to a volume that does not exist"))?;
            return Ok(vec![(None, nodes_of(volume)?)]);
        }
        let class = self.cluster.storage_classes.get(claim.class());
        let class = class.filter(|it| it.volume_binding_mode == "WaitForFirstConsumer");
        let class = class.ok_or_else(|| held("is not bound yet"))?;
        if let Some(volume) = self.reserved(claim) {
            return Ok(vec![(Some(Step::Await), nodes_of(volume)?)]);
        }
        if let Some(node) = claim.selected_node() {
            return Ok(vec![(Some(Step::Await), all_of([equals(labels::NODE, node)]))]);
        }
        if !claim.spec.volume_name.is_empty() {
            return Err(held("is not bound yet"));
        }

        let mut choices = Choices::new();
        for volume in self.matching(claim)? {
            choices.push((Some(Step::Reserve(volume.clone(), claim.clone())), nodes_of(volume)?));
        }
        if class.provisions() {
            choices.push((Some(Step::Provision(claim.clone())), self.provisionable(class, claim)?));
        }
        if choices.iter().all(|(_, nodes)| nodes.any_of.is_empty()) {
            return Err(held("matches no free volume, and its class cannot provision one"));
        }
        Ok(choices)
    }

    fn reserved(&self, claim: &Claim) -> Option<&Arc<Volume>> {
        let key = claim.key();
        let mut named =
            self.cluster.claimed_volumes.get(&key).filter_map(|it| self.cluster.volumes.get(it));
        let is_for_claim = |volume: &&Arc<Volume>| {
            let to = volume.spec.claim_ref.as_ref();
            to.is_some_and(|to| to.uid.is_empty() || to.uid == claim.metadata.uid)
                && volume.size() >= claim.size()
        };
        named.find(is_for_claim).or_else(|| {
            let (volume, _) = self.promises.iter().find(|(_, to)| **to == key)?;
            self.cluster.volumes.get(volume)
        })
    }

    /// The free volumes that suit a claim, the smallest first.
    fn matching(&self, claim: &Claim) -> Result<Vec<&Arc<Volume>>, Hold> {
        let wanted = &claim.spec;
        let by_label = wanted.selector.as_ref().map(|it| selector::of_labels(Some(it)));
        let by_label = by_label.transpose()?;
        let free = self.cluster.free_volumes.get(claim.class());
        let mut volumes: Vec<_> = free
            .filter(|name| !self.promises.contains_key(*name))
            .filter_map(|name| self.cluster.volumes.get(name))
            .filter(|volume| {
                let (meta, spec) = (&volume.metadata, &volume.spec);
                volume.status.phase == "Available"
                    && !meta.is_terminating()
                    && volume.size() >= claim.size()
                    && spec.volume_mode == wanted.volume_mode
                    && spec.volume_attributes_class_name == wanted.volume_attributes_class_name
                    && wanted.access_modes.iter().all(|mode| spec.access_modes.contains(mode))
                    && by_label.iter().all(|it| selector::matches_labels(it, &meta.labels))
            })
            .collect();
        volumes.sort_by_key(|volume| volume.size());
        Ok(volumes)
    }

    fn provisionable(self, class: &StorageClass, claim: &Claim) -> Result<Selector, Hold> {
        let allowed = class.allowed_topologies.iter().flat_map(|term| {
            let values = term.match_label_expressions.iter();
            all_of(values.map(|it| requirement(&it.key, Operator::In, &it.values))).any_of
        });
        let mut allowed = selector::any_of(allowed.filter(|term| !term.all_of.is_empty()));
        if class.allowed_topologies.is_empty() {
            allowed = all_of([]);
        }
        let driver = self.cluster.csi_drivers.get(&class.provisioner);
        if driver.is_none_or(|driver| !driver.spec.storage_capacity) {
            return Ok(allowed);
        }
        let mut roomy = Vec::new();
        for pool in self.cluster.capacities.values() {
            let largest = pool.maximum_volume_size.or(pool.capacity);
            if pool.storage_class_name == class.metadata.name && largest >= Some(claim.size()) {
                roomy.extend(selector::of_labels(pool.node_topology.as_ref())?.any_of);
            }
        }
        selector::and(&allowed, &selector::any_of(roomy))
    }
}

fn nodes_of(volume: &Volume) -> Result<Selector, Hold> {
    let required = volume.spec.node_affinity.required.as_ref();
    let mut nodes = required.map(selector::of_nodes).transpose()?;
    selector::narrow(&mut nodes, zones_of(volume)?)?;
    Ok(nodes.unwrap_or_else(|| all_of([])))
}

/// Zone labels on a volume bind only the nodes that have such labels.
fn zones_of(volume: &Volume) -> Result<Selector, Hold> {
    let mut zones = None;
    for [old, new] in ZONE_LABELS {
        let within = |key: &str, list: &str| requirement(key, Operator::In, list.split("__"));
        if let Some(list) = volume.metadata.label(new) {
            selector::narrow(&mut zones, all_of([within(new, list)]))?;
        }
        if let Some(list) = volume.metadata.label(old) {
            let mut either = all_of([within(old, list)]);
            either.any_of.extend(all_of([missing(old), within(new, list)]).any_of);
            selector::narrow(&mut zones, either)?;
        }
    }
    let Some(mut zones) = zones else { return Ok(all_of([])) };
    zones.any_of.extend(all_of(ZONE_LABELS.as_flattened().iter().map(|key| missing(key))).any_of);
    Ok(zones)
}

/// The names of the pod's claims that only one pod may use.
pub fn exclusive_claims(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let is_exclusive = |name: &String| {
        let claim = cluster.claims.get(&qualified(&pod.metadata.namespace, name));
        claim.is_some_and(|it| it.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"))
    };
    pod.claims().map(|(name, _)| name).filter(is_exclusive).collect()
}
