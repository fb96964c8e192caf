//! Sorts schedulable nodes into groups, so that a selector is decided once for each group.

use super::fit_tree::FitTree;
use super::node::{Amounts, Group, Node};
use super::state::Nodes;
use crate::engine::api::Labels;
use crate::engine::collections::Sign;
use crate::engine::common::{GroupId, NodeId};
use crate::policy::ratio;
use crate::resource::{Kind, Name, Total};

/// A label with more values than this, such as the host name, is checked node by node.
const GROUPED_VALUES_MAX: usize = 32;

impl Nodes {
    /// Puts a node in the group that it now belongs to, or in none if it is drained.
    pub(super) fn regroup_node(&mut self, id: NodeId) {
        let old = self.nodes[id].position.take();
        if self.nodes[id].schedulable {
            let group_id = self.join_group(id);
            let order = self.order_in(&self.groups[group_id], &self.nodes[id]);
            let (node, group) = (&mut self.nodes[id], &mut self.groups[group_id]);
            for (largest, (_, capacity)) in group.largest.iter_mut().zip(node.capacity.iter()) {
                *largest = (*largest).max(Total::clamp(capacity));
            }
            let free = group.unheld(node);
            node.position =
                Some((group_id, group.tree.insert(id, node.name.clone(), order, &free)));
        }
        if let Some((group, position)) = old {
            self.groups[group].tree.remove(position);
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
        let gpu = self.packed_kind(node);
        let class = |(kind, amount): (Kind, i128)| {
            if Some(kind) == gpu { Total::clamp(amount) } else { amount.max(1).ilog2().into() }
        };
        let size_class: Amounts =
            node.capacity.iter().take_while(|_| gpu.is_some()).map(class).collect();
        let hash = self.groups.hash((&kinds, &labels, taints, &size_class));
        let same = |group: &Group| {
            (&group.kinds, &group.labels, &group.taints, &group.size_class)
                == (&kinds, &labels, taints, &size_class)
        };
        self.groups.share(hash, same).unwrap_or_else(|| {
            self.layout += 1;
            let (tree, largest) = (FitTree::new(kinds.len()), Amounts::from_elem(0, kinds.len()));
            let (taints, gauge) = (taints.clone(), Default::default());
            self.groups.insert(
                hash,
                Group { kinds, labels, taints, tree, largest, gpu, size_class, gauge },
            )
        })
    }

    pub(super) fn index_labels(&mut self, id: NodeId, sign: Sign) {
        self.roster += 1;
        for (key, value) in &self.nodes[id].traits.labels {
            let values = self.labelled.entry(key.clone()).or_default();
            if values.is_empty() {
                // Selectors took this key to be absent from every group.
                self.layout += 1;
            }
            let nodes = values.entry(value.clone()).or_default();
            if sign == Sign::Plus {
                nodes.insert(id);
            } else if nodes.remove(&id) && nodes.is_empty() {
                values.remove(value);
                if values.is_empty() {
                    self.labelled.remove(key);
                }
            }
        }
        if sign == Sign::Plus {
            self.ungroup_crowded_keys();
        }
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

    fn ungroup_crowded_keys(&mut self) {
        let before = self.grouped_keys.len();
        let is_few = |key: &Name| {
            self.labelled.get(key).is_some_and(|values| values.len() <= GROUPED_VALUES_MAX)
        };
        self.grouped_keys.retain(is_few);
        if self.grouped_keys.len() != before {
            self.regroup_all();
        }
    }

    pub(super) fn regroup_all(&mut self) {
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
            if let (true, Some((group, position))) =
                (std::mem::take(&mut node.moved), node.position)
            {
                let node = &self.nodes[id];
                let (order, free) =
                    (self.order_in(&self.groups[group], node), self.groups[group].unheld(node));
                self.groups[group].tree.update(position, order, &free);
            }
        }
    }

    fn order_in(&self, group: &Group, node: &Node) -> i64 {
        group.gpu.map_or_else(|| self.order_of(node), |gpu| self.packing_order(node, gpu))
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
        self.policy.key(usage)
    }
}
