//! The one check of whether a shape fits a node, and the search for the best that it fits.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::capacity::Capacity;
use super::filters::{self, Pairing, Refusal};
use super::node::Node;
use super::shape::{PreferenceScore, Reach, Shape};
use super::state::Nodes;
use super::stranding::Loss;
use crate::engine::api::{Domain, LabelTest, Misfit, Requirement};
use crate::engine::common::{Assignment, GroupId, NodeId, ShapeId};
use crate::policy::ratio;
use crate::resource::{Kind, Name, Total};

/// Up to this many nodes, checking each one beats a search of their groups.
const SHORTLIST_MAX: usize = 128;

type Shortlist = SmallVec<[NodeId; 4]>;
/// Lower is better: by preference, then without GPUs to pack, then by the loss or the policy.
type Rank = ((PreferenceScore, bool), Loss);

#[derive(Clone, Copy, Default)]
pub(crate) struct Search<'a> {
    pub within: Option<&'a Domain>,
    /// Takes the fullest node, whatever the policy.
    pub pack: bool,
}

impl Nodes {
    /// The first thing that keeps a prepared shape off a node, with the kind that is lacking.
    pub fn check(
        &self,
        on: Assignment,
        within: Option<&Domain>,
        capacity: Capacity,
    ) -> Result<(), (Misfit, Option<Kind>)> {
        self.check_with(on, within, |node, kind| node.room(capacity, kind))
    }

    /// The same, where the caller says how much of the node's room counts.
    pub fn check_with(
        &self,
        on: Assignment,
        within: Option<&Domain>,
        room: impl Fn(&Node, Kind) -> i128,
    ) -> Result<(), (Misfit, Option<Kind>)> {
        let it @ Pairing { shape, node, .. } = self.pairing(on, within);
        filters::of_node(it).map_err(|refusal| (refusal.misfit, None))?;
        if shape.lacks(|kind| room(node, kind)).is_none() {
            return filters::of_peers(it).map_err(|refusal| (refusal.misfit, None));
        }
        let too_small = shape.lacks(|kind| node.capacity.amount(kind));
        Err(match (too_small, shape.lacks(|kind| node.room(Capacity::Free, kind))) {
            (Some(kind), _) => (Misfit::TooSmall, Some(kind)),
            (None, Some(kind)) => (Misfit::Short, Some(kind)),
            (None, None) => (Misfit::Held, None),
        })
    }

    /// The part of the check that does not depend on what runs there.
    pub fn suits(&self, on: Assignment, within: Option<&Domain>) -> bool {
        filters::of_node(self.pairing(on, within)).is_ok()
    }

    /// The part of the check that is about ports, affinity and spread.
    pub fn peers_allow(&self, on: Assignment) -> bool {
        filters::of_peers(self.pairing(on, None)).is_ok()
    }

    /// The part of the check that is about room: the first kind that is lacking.
    pub fn lacks(&self, (node, shape): Assignment, capacity: Capacity) -> Option<Kind> {
        self.shapes[shape].lacks(|kind| self.nodes[node].room(capacity, kind))
    }

    fn pairing<'a>(&'a self, (node, shape): Assignment, within: Option<&'a Domain>) -> Pairing<'a> {
        let (shape, node) = (&self.shapes[shape], &self.nodes[node]);
        Pairing { shape, node, within, counters: &self.counters }
    }

    pub(super) fn find(&mut self, id: ShapeId, search: Search<'_>) -> Option<NodeId> {
        self.prepare(id);
        let shortlist = self.shortlist(&self.shapes[id], search.within);
        if shortlist.is_none() {
            self.sort_moved_nodes();
        }
        if self.shapes[id].reach.iter().any(|reach| reach.is_packed) {
            for index in 0..self.shapes[id].reach.len() {
                self.refresh_gauge(self.shapes[id].reach[index].group);
            }
        }
        let (shape, reverse) = (&self.shapes[id], search.pack && self.policy.spreads());
        let mut best: Option<(Rank, NodeId)> = None;
        let offer = |best: &mut Option<_>, node: NodeId, rank: Rank| {
            let name = |id: NodeId| &self.nodes[id].name;
            if best.is_none_or(|(top, other)| rank < top || rank == top && name(node) < name(other))
            {
                *best = Some((rank, node));
            }
        };
        let rank = |node: &Node, score: PreferenceScore, order: &dyn Fn() -> i64| {
            let group = node.group().map(|group| &self.groups[group]);
            match group.and_then(|group| Some((group, group.gpu?))).filter(|_| !shape.is_pinned()) {
                Some(packed) => ((score, true), self.loss(packed, node, shape)),
                None => ((score, false), (if reverse { -order() } else { order() }, 0)),
            }
        };
        let score = |node: &Node| shape.score(&node.traits.labels, &node.traits.taints);
        if let Some(shortlist) = shortlist {
            let fits = |node: &NodeId| self.check((*node, id), search.within, Capacity::Unheld);
            for id in shortlist.into_iter().filter(|node| fits(node).is_ok()) {
                let node = &self.nodes[id];
                offer(&mut best, id, rank(node, score(node), &|| self.order_of(node)));
            }
            return best.map(|(_, node)| node);
        }
        for reach in &shape.reach {
            let is_beaten = |((top, _), _): (Rank, _)| top < (reach.score, reach.is_packed);
            if !shape.prefers_by_node && best.is_some_and(is_beaten) {
                break;
            }
            let mut last = None;
            // Says whether the node suits, or breaks if none of the group does.
            let mut consider = |node: NodeId, order: i64| {
                let it = self.pairing((node, id), search.within);
                match filters::of_node(it).and_then(|()| filters::of_peers(it)) {
                    Err(Refusal { label: Some(key), .. }) if self.is_uniform(key) => {
                        ControlFlow::Break(())
                    }
                    Err(_) => ControlFlow::Continue(false),
                    Ok(()) => {
                        let score =
                            if shape.prefers_by_node { score(it.node) } else { reach.score };
                        let is_outscored = best.is_some_and(|(((top, _), _), _)| top < score);
                        // A node in the same state as the one before it cannot be better.
                        let is_repeat = last.replace((score, order)) == Some((score, order));
                        if !(is_outscored || is_repeat && reach.is_packed) {
                            offer(&mut best, node, rank(it.node, score, &|| order));
                        }
                        ControlFlow::Continue(!shape.prefers_by_node)
                    }
                }
            };
            let group = &self.groups[reach.group];
            match group.gpu {
                Some(gpu) => self.sample(reach, gpu, consider),
                None => group.tree.visit(&reach.need, reverse, |node, order| {
                    if consider(node, order)? {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                }),
            }
        }
        best.map(|(_, node)| node)
    }

    /// The few nodes that a prepared shape is confined to, if it is.
    pub fn shortlist(&self, shape: &Shape, within: Option<&Domain>) -> Option<Shortlist> {
        if let Some(name) = &shape.constraints.required_node {
            return Some(self.named(name).into_iter().collect());
        }
        let named = |wanted: &Requirement| match &wanted.test {
            LabelTest::In(values) if !self.is_uniform(&wanted.key) => {
                self.few_labelled(&wanted.key, values)
            }
            _ => None,
        };
        let selected = || {
            let selector =
                shape.constraints.node_selector.as_ref().filter(|_| shape.selects_by_node)?;
            let mut nodes = Shortlist::new();
            for term in &selector.any_of {
                nodes.extend(term.all_of.iter().find_map(named)?);
            }
            Some(nodes)
        };
        selected()
            .or_else(|| within.and_then(|domain| self.few_labelled(&domain.key, [&domain.value])))
    }

    fn few_labelled<'a>(
        &self,
        key: &Name,
        values: impl IntoIterator<Item = &'a Name>,
    ) -> Option<Shortlist> {
        let by_value = self.labelled.get(key);
        let nodes = values.into_iter().filter_map(|value| by_value?.get(value)).flatten();
        let nodes: Shortlist = nodes.copied().take(SHORTLIST_MAX + 1).collect();
        (nodes.len() <= SHORTLIST_MAX).then_some(nodes)
    }

    /// The groups of a prepared shape, each with the kind that it most likely lacks.
    pub fn scarce_kinds(&self, shape: &Shape) -> impl Iterator<Item = (GroupId, Kind)> {
        shape.reach.iter().filter_map(|reach| {
            let group = &self.groups[reach.group];
            let above =
                |bound: &[i64]| reach.need.iter().zip(bound).position(|(need, bound)| need > bound);
            let scarce = above(&group.largest).or_else(|| above(group.tree.most_free()));
            Some((
                reach.group,
                scarce.map(|index| group.kinds[index]).or(shape.size.kinds().next())?,
            ))
        })
    }

    /// False when no node that may suit a prepared shape would hold it even if empty.
    pub fn may_ever_fit(&self, shape: &Shape) -> bool {
        shape.is_pinned() || shape.reach.iter().any(|reach| self.may_hold(reach))
    }

    fn may_hold(&self, reach: &Reach) -> bool {
        reach.need.iter().zip(&self.groups[reach.group].largest).all(|(need, has)| need <= has)
    }

    /// Offers the nodes that suit a shape, the emptiest of each group first, until `offer` breaks
    /// for that group. With `has_room` it leaves out those that the shape does not fit now.
    pub(super) fn visit_suitable(
        &mut self,
        id: ShapeId,
        within: Option<&Domain>,
        has_room: bool,
        mut offer: impl FnMut(&Self, NodeId) -> ControlFlow<()>,
    ) {
        self.prepare(id);
        self.sort_moved_nodes();
        let shape = &self.shapes[id];
        if let Some(shortlist) = self.shortlist(shape, within) {
            let is_wanted = |node: &NodeId| {
                self.suits((*node, id), within)
                    && (!has_room || self.lacks((*node, id), Capacity::Unheld).is_none())
            };
            return shortlist.into_iter().filter(is_wanted).for_each(|node| _ = offer(self, node));
        }
        for reach in shape.reach.iter().filter(|reach| self.may_hold(reach)) {
            let need = if has_room { &reach.need[..] } else { &[] };
            let is_fullest_first = reach.is_packed || !self.policy.spreads();
            self.groups[reach.group].tree.visit(need, is_fullest_first, |node, _| {
                match self.suits((node, id), within) {
                    true => offer(self, node),
                    false => ControlFlow::Continue(()),
                }
            });
        }
    }

    /// The domains of a label, the one with the least free of `need` first. With a `capacity`,
    /// only those where that covers it.
    pub fn domains(&self, key: &Name, need: &Total, capacity: Option<Capacity>) -> Vec<Domain> {
        let mut ranked = Vec::new();
        for (value, nodes) in self.labelled.get(key).into_iter().flatten() {
            let room = |capacity, kind| -> i128 {
                let nodes = nodes.iter().map(|id| &self.nodes[*id]).filter(|node| node.schedulable);
                nodes.map(|node| node.unused(capacity, kind).max(0)).sum()
            };
            if capacity.is_none_or(|it| need.iter().all(|(kind, amount)| room(it, kind) >= amount))
            {
                let spare = |(kind, amount)| ratio(room(Capacity::Unheld, kind), amount).to_bits();
                ranked.push((need.iter().map(spare).min(), value));
            }
        }
        ranked.sort();
        ranked
            .into_iter()
            .map(|(_, value)| Domain { key: key.clone(), value: value.clone() })
            .collect()
    }
}
