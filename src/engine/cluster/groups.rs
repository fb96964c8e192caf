//! Schedulable nodes, grouped so that a selector is decided once for each group.

use smallvec::SmallVec;

use super::fit_tree::FitTree;
use super::{Cluster, Node, NodeId, ratio};
use crate::config::NodePolicy;
use crate::engine::collections::id;
use crate::engine::{Labels, Taint};
use crate::resource::{Kind, Name, Total, Vector};

id!(GroupId);

/// A label with more values than this, such as the host name, is checked node by node.
const GROUPED_VALUES_MAX: usize = 32;

/// Amounts in the order of a group's kinds.
pub(super) type Amounts = SmallVec<[i64; 8]>;

pub(super) struct Group {
    pub kinds: Vec<Kind>,
    /// Only those under grouped keys.
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub tree: FitTree,
    /// No member has ever had more capacity.
    pub largest: Amounts,
}

impl Group {
    /// A kind that is not asked for fits even an overfull node.
    pub fn need(&self, size: &Vector) -> Amounts {
        self.kinds.iter().map(|kind| size.get(*kind).unwrap_or(i64::MIN)).collect()
    }

    fn unheld(&self, node: &Node) -> Amounts {
        self.kinds.iter().map(|kind| Total::clamp(node.unheld(*kind))).collect()
    }
}

impl Cluster {
    /// Puts a node in the group that it now belongs to, or in none if it is drained.
    pub(super) fn regroup_node(&mut self, id: NodeId) {
        let old = self.nodes[id].place.take();
        if self.nodes[id].schedulable {
            let group_id = self.join_group(id);
            let order = self.order_of(&self.nodes[id]);
            let (node, group) = (&mut self.nodes[id], &mut self.groups[group_id]);
            for (largest, (_, capacity)) in group.largest.iter_mut().zip(node.capacity.iter()) {
                *largest = (*largest).max(Total::clamp(capacity));
            }
            let free = group.unheld(node);
            node.place = Some((group_id, group.tree.insert(id, node.name.clone(), order, &free)));
        }
        if let Some((group, slot)) = old {
            self.groups[group].tree.remove(slot);
            if self.groups.release(group).is_some() {
                self.layout += 1;
            }
        }
    }

    fn join_group(&mut self, id: NodeId) -> GroupId {
        let node = &self.nodes[id];
        let kinds: Vec<Kind> = node.capacity.kinds().collect();
        let labelled = |key: &Name| Some((key.clone(), node.traits.labels.get(key)?.clone()));
        let labels: Labels = self.grouped_keys.iter().filter_map(labelled).collect();
        let taints = &node.traits.taints;
        let hash = self.groups.hash((&kinds, &labels, taints));
        let same = |group: &Group| {
            group.kinds == kinds && group.labels == labels && group.taints == *taints
        };
        self.groups.share(hash, same).unwrap_or_else(|| {
            self.layout += 1;
            let (tree, largest) = (FitTree::new(kinds.len()), Amounts::from_elem(0, kinds.len()));
            self.groups.insert(hash, Group { kinds, labels, taints: taints.clone(), tree, largest })
        })
    }

    /// Tells groups apart by those of these label keys that have few values.
    pub(super) fn group_by(&mut self, keys: Vec<Name>) {
        let before = self.grouped_keys.len();
        for key in keys {
            if self.labelled.get(&key).is_some_and(|values| values.len() <= GROUPED_VALUES_MAX) {
                self.grouped_keys.insert(key);
            }
        }
        if self.grouped_keys.len() != before {
            self.regroup_all();
        }
    }

    pub(super) fn ungroup_crowded_keys(&mut self) {
        let before = self.grouped_keys.len();
        let is_few = |key: &Name| {
            self.labelled.get(key).is_some_and(|values| values.len() <= GROUPED_VALUES_MAX)
        };
        self.grouped_keys.retain(is_few);
        if self.grouped_keys.len() != before {
            self.regroup_all();
        }
    }

    fn regroup_all(&mut self) {
        self.layout += 1;
        for node in self.nodes.ids() {
            self.regroup_node(node);
        }
    }

    /// Whether all the nodes of any one group agree on this label.
    pub(super) fn is_uniform(&self, key: &Name) -> bool {
        self.grouped_keys.contains(key) || !self.labelled.contains_key(key)
    }

    /// Brings the trees up to date. It is put off until a search, so that a
    /// batch of releases, or a trial that is undone, moves each node once at most.
    pub(super) fn sort_moved_nodes(&mut self) {
        while let Some(id) = self.moved.pop() {
            let Some(node) = self.nodes.get_mut(id) else { continue };
            if let (true, Some((group, slot))) = (std::mem::take(&mut node.moved), node.place) {
                let node = &self.nodes[id];
                let (order, free) = (self.order_of(node), self.groups[group].unheld(node));
                self.groups[group].tree.update(slot, order, &free);
            }
        }
    }

    /// Lower goes first under the policy.
    pub(super) fn order_of(&self, node: &Node) -> i64 {
        let (mut sum, mut weights) = (0.0, 0.0);
        for &(kind, weight) in &self.weights {
            if let Some(capacity) = node.capacity.get(kind) {
                sum += weight * ratio(node.used.get(kind), capacity.into());
                weights += weight;
            }
        }
        let usage = if weights > 0.0 { (sum / weights * 1e9 + 0.5) as i64 } else { 0 };
        match self.policy {
            NodePolicy::Fair => usage,
            NodePolicy::Binpacking => -usage,
        }
    }
}
