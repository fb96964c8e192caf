//! Makes shapes, and works out which groups of nodes each can reach.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use smallvec::SmallVec;

use super::mix;
use super::node::Group;
use super::shape::{PART_LABEL, Reach, Shape};
use super::state::Nodes;
use crate::engine::api::{AskDetails, Constraints, LabelTest, Labels, Selector, Term};
use crate::engine::collections::{Sign, fingerprint};
use crate::engine::common::{GroupId, ShapeId};
use crate::resource::{Kind, Name, Quantities, Total};

/// Past this many, label keys that no selector names any more are forgotten.
const NAMED_LABELS_KEPT: usize = 1024;

static PLAIN: LazyLock<AskDetails> = LazyLock::new(AskDetails::default);

/// The labels of other allocations that these constraints look at.
pub(super) fn peer_keys(of: &Constraints) -> impl Iterator<Item = &Name> {
    let preferred = of.peer_preferences.iter().map(|it| &it.term);
    let terms = of.affinity.iter().chain(&of.anti_affinity).chain(preferred).map(|it| &it.selector);
    terms.chain(of.spread.iter().map(|spread| &spread.selector)).flat_map(Selector::keys)
}

impl Nodes {
    /// Notes the labels that these constraints look at. Returns the new ones. Whatever has one of
    /// those needs its shape made again.
    pub fn name_labels(&mut self, constraints: &Constraints) -> Vec<Name> {
        let new = peer_keys(constraints).filter(|key| !self.named_labels.contains(*key));
        let new: Vec<Name> = new.cloned().collect();
        if !new.is_empty() && self.named_labels.len() > NAMED_LABELS_KEPT {
            let in_use = self.shapes.iter().flat_map(|(_, shape)| peer_keys(&shape.constraints));
            self.named_labels = in_use.cloned().collect::<BTreeSet<Name>>();
        }
        self.named_labels.extend(peer_keys(constraints).take_while(|_| !new.is_empty()).cloned());
        new
    }

    /// Finds or makes a shape, which the caller must release.
    pub fn shape(&mut self, quantities: &Quantities, details: Option<&AskDetails>) -> ShapeId {
        let AskDetails { constraints, labels, .. } = details.unwrap_or(&PLAIN);
        let named = labels.iter().filter(|(key, _)| self.named_labels.contains(*key));
        let mut labels = Labels::new();
        labels.extend(named.map(|(key, value)| (key.clone(), value.clone())));
        labels.extend(constraints.part.as_ref().map(|part| (PART_LABEL, part.name.clone())));
        let is_plain =
            labels.is_empty() && (details.is_none() || *constraints == PLAIN.constraints);
        self.intern((quantities, None), (!is_plain).then_some((constraints, labels)))
    }

    /// The same shape with another model of GPU or none, which the caller must release.
    pub fn with_model(&mut self, id: ShapeId, model: Option<Kind>) -> ShapeId {
        let shape = &self.shapes[id];
        if shape.model == model {
            self.shapes.retain(id);
            return id;
        }
        let (quantities, constraints) = (shape.quantities.clone(), shape.constraints.clone());
        let is_plain = shape.labels.is_empty() && constraints == PLAIN.constraints;
        self.intern((&quantities, model), (!is_plain).then(|| (&constraints, shape.labels.clone())))
    }

    fn intern(
        &mut self,
        (quantities, model): (&Quantities, Option<Kind>),
        details: Option<(&Constraints, Labels)>,
    ) -> ShapeId {
        let hash = self.shapes.hash((quantities, model, &details));
        let (constraints, labels) = details.unwrap_or((&PLAIN.constraints, Labels::new()));
        // The levels of topology decide what a part's label means, and may have changed.
        let part_key = constraints.part.as_ref().map(|part| self.domain_key(&part.label_key));
        let same = |shape: &Shape| {
            (&shape.quantities, shape.model) == (quantities, model)
                && shape.constraints == *constraints
                && shape.labels == labels
                && shape.counters.part.map(|it| &self.counters[it].term.topology_key)
                    == part_key.as_ref()
        };
        if let Some(id) = self.shapes.share(hash, same) {
            return id;
        }
        let size = self.kinds.size(quantities);
        let amounts = || size.iter().map(|(kind, amount)| (kind, Total::clamp(amount)));
        let of_model = model.and_then(|it| Some((it, size.get(self.kinds.device_of(it)?)?)));
        let mut shape = Shape {
            quantities: quantities.clone(),
            size: amounts().chain(of_model).collect(),
            model,
            gpus: amounts().filter(|(kind, _)| self.kinds.is_device(*kind)).collect(),
            constraints: constraints.clone(),
            rules_key: fingerprint((constraints, &labels)),
            counters: self.share_counters(constraints, &labels),
            labels,
            ..Shape::default()
        };
        if !shape.gpus.is_empty() {
            shape.gpus.sort_by_key(|(kind, _)| self.kinds.name(*kind));
            shape.size_key = mix::size_key(&self.kinds, &shape);
        }
        let id = self.shapes.insert(hash, shape);
        self.matcher.count_shape(id, &self.shapes[id].labels, Sign::Plus);
        id
    }

    pub fn retain_shape(&mut self, id: ShapeId) {
        self.shapes.retain(id);
    }

    pub fn release_shape(&mut self, id: ShapeId) {
        if let Some(shape) = self.shapes.release(id) {
            self.matcher.count_shape(id, &shape.labels, Sign::Minus);
            self.release_counters(&shape.counters);
        }
    }

    /// The label whose domains the members of a shape's part share, if it has a part.
    pub fn part_key(&self, id: ShapeId) -> Option<&Name> {
        self.shapes[id].counters.part.map(|it| &self.counters[it].term.topology_key)
    }

    /// Brings up to date all that a search for this shape reads.
    pub fn prepare(&mut self, id: ShapeId) {
        if self.shapes[id].layout != Some(self.layout) {
            self.find_reach(id);
        }
        let shape @ Shape { constraints, counters, .. } = &self.shapes[id];
        let has_counters = !counters.is_empty() || !counters.preferred.is_empty();
        if has_counters
            || constraints.node_selector.is_some()
            || !constraints.preferences.is_empty()
        {
            let selected = constraints.node_selector.iter().flat_map(|it| &it.any_of);
            let unlisted = selected.flat_map(|term| &term.all_of);
            let unlisted = unlisted.filter(|it| !matches!(it.test, LabelTest::In(_)));
            let keys = self.deciding_keys(shape).chain(unlisted.map(|it| &it.key));
            keys.cloned().collect::<SmallVec<[_; 4]>>().iter().for_each(|key| self.split_by(key));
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
        let label = group.label.as_ref().map(|(key, value)| (key, value.as_ref()));
        let may_match = |term: &Term| label.and_then(|it| term.verdict(it)) != Some(false);
        kinds.all(|kind| group.kinds.contains(&kind))
            && constraints.tolerates(&group.taints)
            && constraints.node_selector.as_ref().is_none_or(|it| it.any_of.iter().any(may_match))
    }

    fn find_reach(&mut self, id: ShapeId) {
        let Shape { size, constraints, .. } = &self.shapes[id];
        let may_suit =
            |(_, group): &(GroupId, &Group)| self.may_suit(group, size.kinds(), constraints);
        let reach_of = |(id, group): (GroupId, &Group)| Reach {
            group: id,
            need: group.need(size),
            avoided_taints: constraints.untolerated(&group.taints).count(),
            is_packed: group.gpu.is_some(),
        };
        let mut reach: Vec<Reach> = self.groups.iter().filter(may_suit).map(reach_of).collect();
        reach.sort_by_key(|reach| (reach.avoided_taints, reach.is_packed));
        (self.shapes[id].reach, self.shapes[id].layout) = (reach, Some(self.layout));
    }
}
