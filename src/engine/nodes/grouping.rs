//! Sorts schedulable nodes into groups, and keeps each group in order.

use super::fit_tree::FitTree;
use super::node::{Amounts, Group, Node};
use super::state::Nodes;

use crate::engine::common::{GroupId, NodeId};
use crate::policy::ratio;
use crate::resource::{Kind, Total};

impl Nodes {
    /// Puts a node in the group that it now belongs to, or in none if it is drained.
    pub(super) fn regroup_node(&mut self, id: NodeId) {
        let old = self.nodes[id].position.take();
        self.pools.note_moved(id, &self.nodes[id].watchers);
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
        let (taints, gpu) = (&node.traits.taints, self.packed_kind(node));
        let key = self.grouped_key.as_ref().filter(|_| gpu.is_some());
        let label = key.map(|key| (key.clone(), node.traits.labels.get(key).cloned()));
        let class = |(kind, amount): (Kind, i128)| {
            if Some(kind) == gpu { Total::clamp(amount) } else { amount.max(1).ilog2().into() }
        };
        let size_class: Amounts =
            node.capacity.iter().take_while(|_| gpu.is_some()).map(class).collect();
        let hash = self.groups.hash((&kinds, &label, taints, &size_class));
        let same = |group: &Group| {
            (&group.kinds, &group.label, &group.taints, &group.size_class)
                == (&kinds, &label, taints, &size_class)
        };
        self.groups.share(hash, same).unwrap_or_else(|| {
            self.layout += 1;
            let (tree, largest) = (FitTree::new(kinds.len()), Amounts::from_elem(0, kinds.len()));
            let (taints, gauge) = (taints.clone(), Default::default());
            self.groups
                .insert(hash, Group { kinds, label, taints, tree, largest, gpu, size_class, gauge })
        })
    }

    pub(super) fn regroup_all(&mut self) {
        self.layout += 1;
        for node in self.nodes.ids() {
            self.regroup_node(node);
        }
    }

    /// Brings the trees up to date. It is put off until a search, so that a
    /// batch of releases, or a trial that is undone, moves each node once at most.
    pub(super) fn sort_moved_nodes(&mut self) {
        while let Some(id) = self.moved.pop() {
            let Some(node) = self.nodes.get_mut(id) else { continue };
            self.pools.note_moved(id, &node.watchers);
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

    pub(super) fn order_in(&self, group: &Group, node: &Node) -> i64 {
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
