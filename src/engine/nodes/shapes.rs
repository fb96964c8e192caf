//! Makes shapes, and works out which groups of nodes each can reach.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::mix;
use super::node::Group;
use super::shape::{Reach, Shape};
use super::state::Nodes;
use crate::engine::api::{AskDetails, Constraints, Labels, Selector, Term};
use crate::engine::common::{GroupId, ShapeId};
use crate::resource::{Kind, Name, Quantities, Total};

/// Past this many, label keys that no selector names any more are forgotten.
const NAMED_LABELS_KEPT: usize = 1024;

static PLAIN: LazyLock<AskDetails> = LazyLock::new(AskDetails::default);

fn selector_keys(shape: &Shape) -> impl Iterator<Item = &Name> {
    shape.constraints.node_selector.iter().flat_map(Selector::keys)
}

fn preference_keys(shape: &Shape) -> impl Iterator<Item = &Name> {
    shape.constraints.preferences.iter().flat_map(|preference| preference.term.keys())
}

/// The labels of other allocations that these constraints look at.
fn peer_keys(of: &Constraints) -> impl Iterator<Item = &Name> {
    let terms = of.affinity.iter().chain(&of.anti_affinity).map(|term| &term.selector);
    terms.chain(of.spread.iter().map(|spread| &spread.selector)).flat_map(Selector::keys)
}

impl Nodes {
    /// Notes the labels that these constraints look at. Returns whether any is new,
    /// in which case everything that has labels needs its shape made again.
    pub fn name_labels(&mut self, constraints: &Constraints) -> bool {
        if peer_keys(constraints).all(|key| self.named_labels.contains(key)) {
            return false;
        }
        if self.named_labels.len() > NAMED_LABELS_KEPT {
            let in_use = self.shapes.iter().flat_map(|(_, shape)| peer_keys(&shape.constraints));
            self.named_labels = in_use.cloned().collect::<BTreeSet<Name>>();
        }
        self.named_labels.extend(peer_keys(constraints).cloned());
        true
    }

    /// Finds or makes a shape, which the caller must release.
    pub fn shape(&mut self, quantities: &Quantities, details: Option<&AskDetails>) -> ShapeId {
        let AskDetails { constraints, labels, .. } = details.unwrap_or(&PLAIN);
        let named = labels.iter().filter(|(key, _)| self.named_labels.contains(*key));
        let mut labels = Labels::new();
        labels.extend(named.map(|(key, value)| (key.clone(), value.clone())));
        let is_plain =
            labels.is_empty() && (details.is_none() || *constraints == PLAIN.constraints);
        let hash = self.shapes.hash((quantities, (!is_plain).then_some((constraints, &labels))));
        let same = |shape: &Shape| {
            shape.quantities == *quantities
                && shape.constraints == *constraints
                && shape.labels == labels
        };
        if let Some(id) = self.shapes.share(hash, same) {
            return id;
        }
        let size = self.kinds.size(quantities);
        let gpus = size.iter().filter(|(kind, _)| self.kinds.is_gpu(*kind));
        let mut shape = Shape {
            quantities: quantities.clone(),
            gpus: gpus.map(|(kind, amount)| (kind, Total::clamp(amount))).collect(),
            size,
            constraints: constraints.clone(),
            counters: self.share_counters(constraints, &labels),
            labels,
            ..Shape::default()
        };
        if !shape.gpus.is_empty() {
            shape.gpus.sort_by_key(|(kind, _)| self.kinds.name(*kind));
            shape.size_key = mix::size_key(&shape);
        }
        self.shapes.insert(hash, shape)
    }

    pub fn retain_shape(&mut self, id: ShapeId) {
        self.shapes.retain(id);
    }

    pub fn release_shape(&mut self, id: ShapeId) {
        if let Some(shape) = self.shapes.release(id) {
            self.release_counters(&shape.counters);
        }
    }

    /// Brings up to date all that a search for this shape reads.
    pub fn prepare(&mut self, id: ShapeId) {
        if self.shapes[id].layout != Some(self.layout) {
            self.find_reach(id);
        }
        if !self.shapes[id].counters.is_empty() {
            self.refresh_counters(id);
        }
    }

    /// False if no node of a group has these kinds and meets these constraints.
    pub(super) fn may_suit(
        &self,
        group: &Group,
        mut kinds: impl Iterator<Item = Kind>,
        constraints: &Constraints,
    ) -> bool {
        let may_match = |term: &Term| {
            term.all_of
                .iter()
                .all(|wanted| !self.is_uniform(&wanted.key) || wanted.holds(&group.labels))
        };
        kinds.all(|kind| group.kinds.contains(&kind))
            && constraints.tolerates(&group.taints)
            && constraints.node_selector.as_ref().is_none_or(|it| it.any_of.iter().any(may_match))
    }

    fn find_reach(&mut self, id: ShapeId) {
        let shape = &self.shapes[id];
        let of_peers = shape.counters_read().map(|it| &self.counters[it].term.topology_key);
        let keys = selector_keys(shape).chain(preference_keys(shape)).chain(of_peers);
        self.group_by(keys.cloned().collect());

        let shape @ Shape { size, constraints, .. } = &self.shapes[id];
        let may_suit =
            |(_, group): &(GroupId, &Group)| self.may_suit(group, size.kinds(), constraints);
        let reach_of = |(id, group): (GroupId, &Group)| Reach {
            group: id,
            need: group.need(size),
            score: shape.score(&group.labels, &group.taints),
            is_packed: group.gpu.is_some(),
        };
        let mut reach: Vec<Reach> = self.groups.iter().filter(may_suit).map(reach_of).collect();
        reach.sort_by_key(|reach| (reach.score, reach.is_packed));
        let selects_by_node = !selector_keys(shape).all(|key| self.is_uniform(key));
        let prefers_by_node = !preference_keys(shape).all(|key| self.is_uniform(key));

        let shape = &mut self.shapes[id];
        shape.reach = reach;
        shape.selects_by_node = selects_by_node;
        shape.prefers_by_node = prefers_by_node;
        shape.layout = Some(self.layout);
    }
}
