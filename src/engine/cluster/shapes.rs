//! Asks with equal resources and constraints share a shape, which knows its groups.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::groups::{Amounts, Group};
use super::topology::Ties;
use super::{Cluster, GroupId};
use crate::engine::collections::id;
use crate::engine::{AskDetails, Constraints, Labels, Selector, Taint, TaintEffect, Term};
use crate::resource::{Name, Quantities, Vector};

id!(ShapeId);

/// Past this many, label keys that no selector names any more are forgotten.
const NAMED_LABELS_KEPT: usize = 1024;

static PLAIN: LazyLock<AskDetails> = LazyLock::new(AskDetails::default);

pub(crate) struct Shape {
    pub quantities: Quantities,
    pub size: Vector,
    pub constraints: Constraints,
    /// Only those that some selector names.
    pub(super) labels: Labels,
    pub(super) ties: Ties,
    /// The groups that may suit it, the most preferred first.
    pub(super) reach: Vec<Reach>,
    /// Its node selector names a label that differs within groups.
    pub(super) selects_by_node: bool,
    /// So does one of its preferences.
    pub(super) prefers_by_node: bool,
    /// The layout that `reach` was made for.
    layout: Option<u64>,
}

pub(super) struct Reach {
    pub group: GroupId,
    pub need: Amounts,
    pub liking: Liking,
}

/// Lower is better: taints that it would rather avoid, then preference weights.
pub(super) type Liking = (usize, Reverse<i64>);

impl Shape {
    pub fn is_pinned(&self) -> bool {
        self.constraints.required_node.is_some()
    }

    /// Whether it bears on where others may run, or they on it, beyond taking room.
    pub fn is_entangled(&self) -> bool {
        !self.ties.is_empty() || !self.constraints.host_ports.is_empty()
    }
}

impl Constraints {
    pub(super) fn tolerates(&self, taints: &[Taint]) -> bool {
        self.untolerated(taints).all(|taint| taint.effect == TaintEffect::PreferNoSchedule)
    }

    pub(super) fn selects(&self, labels: &Labels) -> bool {
        self.node_selector.as_ref().is_none_or(|selector| selector.matches(labels))
    }

    pub(super) fn liking(&self, labels: &Labels, taints: &[Taint]) -> Liking {
        let met = self.preferences.iter().filter(|preference| preference.term.matches(labels));
        (self.untolerated(taints).count(), Reverse(met.map(|met| i64::from(met.weight)).sum()))
    }

    fn untolerated<'a>(&'a self, taints: &'a [Taint]) -> impl Iterator<Item = &'a Taint> {
        taints.iter().filter(|taint| !self.tolerations.iter().any(|own| own.tolerates(taint)))
    }

    fn selector_keys(&self) -> impl Iterator<Item = &Name> {
        self.node_selector.iter().flat_map(Selector::keys)
    }

    fn preference_keys(&self) -> impl Iterator<Item = &Name> {
        self.preferences.iter().flat_map(|preference| preference.term.keys())
    }

    /// The labels of other allocations that it looks at.
    fn allocation_keys(&self) -> impl Iterator<Item = &Name> {
        let terms = self.affinity.iter().chain(&self.anti_affinity).map(|term| &term.selector);
        terms.chain(self.spread.iter().map(|spread| &spread.selector)).flat_map(Selector::keys)
    }
}

impl Cluster {
    /// Notes the labels that these constraints look at. Returns whether any is new,
    /// in which case everything that has labels needs its shape made again.
    pub fn name_labels(&mut self, constraints: &Constraints) -> bool {
        if constraints.allocation_keys().all(|key| self.named_labels.contains(key)) {
            return false;
        }
        if self.named_labels.len() > NAMED_LABELS_KEPT {
            let in_use =
                self.shapes.iter().flat_map(|(_, shape)| shape.constraints.allocation_keys());
            self.named_labels = in_use.cloned().collect::<BTreeSet<Name>>();
        }
        self.named_labels.extend(constraints.allocation_keys().cloned());
        true
    }

    /// The caller becomes a user of the shape.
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
        let shape = Shape {
            quantities: quantities.clone(),
            size: self.kinds.size(quantities),
            constraints: constraints.clone(),
            ties: self.tie(constraints, &labels),
            labels,
            reach: Vec::new(),
            selects_by_node: false,
            prefers_by_node: false,
            layout: None,
        };
        self.shapes.insert(hash, shape)
    }

    pub fn release_shape(&mut self, id: ShapeId) {
        if let Some(shape) = self.shapes.release(id) {
            self.untie(&shape.ties);
        }
    }

    /// Brings up to date all that a search for this shape reads.
    pub fn prepare(&mut self, id: ShapeId) {
        if self.shapes[id].layout != Some(self.layout) {
            self.find_reach(id);
        }
        if !self.shapes[id].ties.is_empty() {
            self.refresh_counters(id);
        }
    }

    fn find_reach(&mut self, id: ShapeId) {
        let shape = &self.shapes[id];
        let keys = shape.constraints.selector_keys().chain(shape.constraints.preference_keys());
        self.group_by(keys.chain(self.topology_keys(&shape.ties)).cloned().collect());

        let Shape { size, constraints, .. } = &self.shapes[id];
        let may_match = |term: &Term, group: &Group| {
            term.all_of
                .iter()
                .all(|wanted| !self.is_uniform(&wanted.key) || wanted.holds(&group.labels))
        };
        let may_suit = |(_, group): &(GroupId, &Group)| {
            let selector = constraints.node_selector.as_ref();
            size.kinds().all(|kind| group.kinds.contains(&kind))
                && constraints.tolerates(&group.taints)
                && selector.is_none_or(|selector| {
                    selector.any_of.iter().any(|term| may_match(term, group))
                })
        };
        let reach_of = |(id, group): (GroupId, &Group)| Reach {
            group: id,
            need: group.need(size),
            liking: constraints.liking(&group.labels, &group.taints),
        };
        let mut reach: Vec<Reach> = self.groups.iter().filter(may_suit).map(reach_of).collect();
        reach.sort_by_key(|reach| reach.liking);
        let selects_by_node = !constraints.selector_keys().all(|key| self.is_uniform(key));
        let prefers_by_node = !constraints.preference_keys().all(|key| self.is_uniform(key));

        let shape = &mut self.shapes[id];
        shape.reach = reach;
        shape.selects_by_node = selects_by_node;
        shape.prefers_by_node = prefers_by_node;
        shape.layout = Some(self.layout);
    }
}
