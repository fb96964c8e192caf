//! The search for the best node that a shape fits.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::capacity::Capacity;
use super::closures::{Closures, Look, Walker};
use super::filters::{self, Refusal};
use super::fit_tree::FitTree;
use super::node::{Group, Node};
use super::shape::{PreferenceScore, Reach, Shape};
use super::sources::{FEW_NODES, Source, Sources};
use super::state::Nodes;
use super::stranding::Loss;
use crate::engine::api::{Domain, KnownLabel};
use crate::engine::common::{Assignment, NodeId, ShapeId};
use crate::resource::Kind;

/// How many nodes are passed over for the sake of a preference about peers.
const PASSED_FOR_PEERS: usize = 64;

/// Lower is better: by preference, then without GPUs to pack, then by the loss or the policy.
type Rank = ((PreferenceScore, bool), Loss);

#[derive(Clone, Copy, Default)]
pub(crate) struct Search<'a> {
    pub within: Option<&'a Domain>,
    /// Takes the fullest node, whatever the policy.
    pub pack: bool,
}

struct Finder<'a> {
    nodes: &'a Nodes,
    id: ShapeId,
    shape: &'a Shape,
    within: Option<&'a Domain>,
    reverse: bool,
    /// The preferences, and then those about peers, whose nodes have all been searched.
    searched: SmallVec<[usize; 4]>,
    best: Option<(Rank, NodeId)>,
}

impl Finder<'_> {
    fn offer(&mut self, id: NodeId, score: PreferenceScore, order: impl FnOnce() -> i64) {
        let (nodes, node) = (self.nodes, &self.nodes[id]);
        let group = node.group().map(|group| &nodes.groups[group]);
        let rank =
            match group.and_then(|it| Some((it, it.gpu?))).filter(|_| !self.shape.is_pinned()) {
                Some(packed) => ((score, true), nodes.loss(packed, node, self.shape)),
                None => ((score, false), (if self.reverse { -order() } else { order() }, 0)),
            };
        if self.best.is_none_or(|(top, other)| (rank, &node.name) < (top, &nodes[other].name)) {
            self.best = Some((rank, id));
        }
    }

    /// The most weight that a node with this label can have, unless it has been searched already.
    fn most_weight(&self, label: Option<KnownLabel<'_>>) -> i64 {
        let (constraints, sight) = (&self.shape.constraints, self.nodes.sight);
        let of_nodes = constraints.preferences.iter().map(|it| {
            let is_met = label.and_then(|label| it.term.verdict(label)).unwrap_or(it.weight > 0);
            i64::from(it.weight) * i64::from(is_met)
        });
        let peers = constraints.peer_preferences.iter().zip(&self.shape.counters.preferred);
        let of_peers = peers.map(|(it, id)| {
            let counter = &self.nodes.counters[*id];
            let matches = match label.filter(|(key, _)| **key == counter.term.topology_key) {
                Some((_, domain)) => {
                    domain.map_or(0, |it| counter.count_in(it).matches.present(sight))
                }
                None if it.weight > 0 => counter.most(sight),
                None => 0,
            };
            i64::from(it.weight).saturating_mul(matches as i64)
        });
        let weights = of_nodes.chain(of_peers).enumerate();
        let open = weights.filter(|(index, _)| !self.searched.contains(index));
        open.map(|(_, weight)| weight).fold(0, i64::saturating_add)
    }

    fn search(&mut self, source: Source, closures: &mut Option<Closures>) {
        let nodes = self.nodes;
        if let Some(few) = nodes.few_in(source) {
            for id in few {
                if nodes.check((id, self.id), self.within, Capacity::Unheld).is_ok() {
                    self.offer(id, nodes.score((id, self.id)), || nodes.order_of(&nodes[id]));
                }
            }
            return;
        }
        let label = match source {
            Source::Pool(pool) => Some(nodes.pools[pool].label()),
            _ => None,
        };
        let weight = Reverse(self.most_weight(label));
        for reach in &self.shape.reach {
            let bound = (reach.avoided_taints, weight);
            if self.best.is_some_and(|((top, _), _)| top < (bound, reach.is_packed)) {
                break;
            } else if let Some(tree) = nodes.tree_of(source, reach) {
                let mut search = |tree: Walker| self.search_tree(tree, reach, bound, label);
                match closures {
                    Some(it) => it.with((source, reach.group), |it| search(Walker(tree, Some(it)))),
                    None => search(Walker(tree, None)),
                }
            }
        }
    }

    /// Goes through the nodes in order, until one has the best score that any of them could.
    fn search_tree(
        &mut self,
        mut tree: Walker,
        reach: &Reach,
        bound: PreferenceScore,
        label: Option<KnownLabel<'_>>,
    ) {
        let (nodes, shape, reverse) = (self.nodes, self.shape, self.reverse);
        let (mut last, mut passed) = (None, 0);
        // It breaks if no node here will do.
        let mut consider = |id: NodeId, order: i64| {
            let it = nodes.pairing((id, self.id), self.within);
            match filters::of_node(it).and_then(|()| filters::of_peers(it)) {
                Err(Refusal { label: key @ Some(_), .. }) if key == label.map(|it| it.0) => {
                    ControlFlow::Break(())
                }
                Err(_) => ControlFlow::Continue(Look::Refused),
                Ok(()) => {
                    let score = (reach.avoided_taints, Reverse(nodes.weight_of(shape, it.node)));
                    let is_outscored = self.best.is_some_and(|(((top, _), _), _)| top < score);
                    // A node in the same state as the one before it cannot be better.
                    let is_repeat = last.replace((score, order)) == Some((score, order));
                    if !(is_outscored || is_repeat && reach.is_packed) {
                        self.offer(id, score, || order);
                    }
                    passed += usize::from(score > bound && !shape.counters.preferred.is_empty());
                    let is_enough = score <= bound || passed > PASSED_FOR_PEERS;
                    ControlFlow::Continue(if is_enough { Look::GoodEnough } else { Look::Passed })
                }
            }
        };
        match nodes.groups[reach.group].gpu {
            Some(gpu) => nodes.sample(&mut tree, reach, gpu, consider),
            None => tree.visit(&reach.need, reverse, |node, order| match consider(node, order)? {
                Look::GoodEnough => ControlFlow::Break(()),
                look => ControlFlow::Continue(look),
            }),
        }
    }
}

impl Nodes {
    pub(super) fn find(&mut self, id: ShapeId, search: Search<'_>) -> Option<NodeId> {
        self.prepare(id);
        let possible = self.possible(id, search.within);
        let preferred = self.preferred(&self.shapes[id], &possible);
        let sources = preferred.iter().flat_map(|(_, sources)| sources).chain(&possible);
        sources.for_each(|source| self.sort_source(*source));
        for index in 0..self.shapes[id].reach.len() {
            self.refresh_gauge(self.shapes[id].reach[index].group);
        }
        let mut closures = self.take_closures(id, search.within);
        let mut finder = Finder {
            nodes: self,
            id,
            shape: &self.shapes[id],
            within: search.within,
            reverse: search.pack && self.policy.spreads(),
            searched: SmallVec::new(),
            best: None,
        };
        for (preference, sources) in preferred {
            sources.into_iter().for_each(|source| finder.search(source, &mut closures));
            finder.searched.push(preference);
        }
        possible.into_iter().for_each(|source| finder.search(source, &mut closures));
        let best = finder.best;
        closures.into_iter().for_each(|it| self.keep_closures(id, it));
        best.map(|(_, node)| node)
    }

    /// The nodes that each preference draws a shape to, where they are fewer than the `possible`.
    fn preferred(&self, shape: &Shape, possible: &Sources) -> Vec<(usize, Sources)> {
        let constraints = &shape.constraints;
        if constraints.preferences.is_empty() && constraints.peer_preferences.is_empty() {
            return Vec::new();
        }
        let among = self.count_in(possible);
        let of_nodes = constraints.preferences.iter();
        let of_nodes = of_nodes.map(|it| (it.weight > 0).then(|| self.matching(&it.term))?);
        let peers = constraints.peer_preferences.iter().zip(&shape.counters.preferred);
        let of_peers = peers.map(|(it, id)| (it.weight > 0).then(|| self.beside(*id))?);
        let drawn = of_nodes.chain(of_peers).enumerate().filter_map(|(at, it)| Some((at, it?)));
        drawn.filter(|(_, sources)| self.count_in(sources) < among).collect()
    }

    fn weight_of(&self, shape: &Shape, node: &Node) -> i64 {
        let constraints = &shape.constraints;
        let met = constraints.preferences.iter().filter(|it| it.term.matches(&node.traits.labels));
        let peers = constraints.peer_preferences.iter().zip(&shape.counters.preferred);
        let of_peers = peers.map(|(it, id)| {
            let matches =
                self.counters[*id].at(node).unwrap_or_default().matches.present(self.sight);
            i64::from(it.weight).saturating_mul(matches as i64)
        });
        met.map(|it| i64::from(it.weight)).chain(of_peers).fold(0, i64::saturating_add)
    }

    /// How well a prepared shape likes a node.
    pub fn score(&self, (node, shape): Assignment) -> PreferenceScore {
        let (node, shape) = (&self.nodes[node], &self.shapes[shape]);
        let avoided = shape.constraints.untolerated(&node.traits.taints).count();
        (avoided, Reverse(self.weight_of(shape, node)))
    }

    fn few_in(&self, source: Source) -> Option<impl Iterator<Item = NodeId>> {
        self.nodes_in(source).filter(|_| self.count_in(&[source]) <= FEW_NODES)
    }

    fn sort_source(&mut self, source: Source) {
        match source {
            Source::All => self.sort_moved_nodes(),
            Source::Pool(pool) if self.few_in(source).is_none() => self.sort_pool(pool),
            _ => {}
        }
    }

    fn tree_of(&self, source: Source, reach: &Reach) -> Option<&FitTree> {
        match source {
            Source::Pool(pool) => self.pools[pool].tree(reach.group),
            _ => Some(&self.groups[reach.group].tree),
        }
    }

    /// The kind that a shape most likely lacks in a group.
    pub(super) fn scarce_kind(&self, shape: &Shape, reach: &Reach) -> Option<Kind> {
        let group = &self.groups[reach.group];
        let above = |most: &[i64]| reach.need.iter().zip(most).position(|(need, most)| need > most);
        let scarce = above(&group.largest).or_else(|| above(group.tree.most_free()));
        scarce.map(|index| group.kinds[index]).or(shape.size.kinds().next())
    }

    /// False when no node that may suit a prepared shape would hold it even if empty.
    pub fn may_ever_fit(&self, shape: &Shape) -> bool {
        let may_hold = shape.is_pinned() || shape.reach.iter().any(|reach| self.may_hold(reach));
        may_hold && self.count_in(&self.suitable(shape, None)) > 0
    }

    /// The most copies of a shape that any one node could hold.
    pub fn most_copies(&self, shape: &Shape) -> i128 {
        let copies = |group: &Group| {
            let largest =
                |kind| group.kinds.iter().position(|it| *it == kind).map(|at| group.largest[at]);
            shape.copies_in(|kind| largest(kind).unwrap_or(0).into())
        };
        self.groups.iter().map(|(_, group)| copies(group)).max().unwrap_or(0)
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
        let sources = self.suitable(&self.shapes[id], within);
        sources.iter().for_each(|source| self.sort_source(*source));
        // The terms of a selector may overlap.
        let mut seen = (sources.len() > 1).then(foldhash::HashSet::default);
        let mut offer = |node: NodeId| match self.suits((node, id), within)
            && seen.as_mut().is_none_or(|it| it.insert(node))
        {
            true => offer(self, node),
            false => ControlFlow::Continue(()),
        };
        for source in sources {
            if let Some(few) = self.few_in(source) {
                let fits = |node: &NodeId| self.lacks((*node, id), Capacity::Unheld).is_none();
                few.filter(|node| !has_room || fits(node)).for_each(|node| _ = offer(node));
                continue;
            }
            for reach in self.shapes[id].reach.iter().filter(|reach| self.may_hold(reach)) {
                let need = if has_room { &reach.need[..] } else { &[] };
                let is_fullest_first = reach.is_packed || !self.policy.spreads();
                if let Some(tree) = self.tree_of(source, reach) {
                    tree.visit(need, is_fullest_first, |node, _| offer(node));
                }
            }
        }
    }
}
