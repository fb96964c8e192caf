//! What searches have learnt of the nodes that a shape's peers keep it off, so that the next pod of
//! a vast service need not pass all the others again.
//!
//! A peer that leaves changes its node's place in the trees, which opens the ranges around it. If
//! that can open other nodes too, all that was learnt ceases to hold.

use std::collections::hash_map::Entry;
use std::ops::ControlFlow;

use foldhash::HashMap;

use super::fit_tree::{FitTree, OpenRoom};
use super::sources::Source;
use super::state::Nodes;
use crate::engine::api::Domain;
use crate::engine::collections::fingerprint;
use crate::engine::common::{Assignment, GroupId, NodeId, ShapeId};

/// For more sets of constraints and labels than this, all is learnt afresh.
const CLOSURES_KEPT: usize = 256;

/// Shapes that differ only in size share them.
#[derive(Clone, Default)]
pub(super) struct Closures {
    /// A fingerprint of all that they rest on, beyond each node's own state.
    terms: u64,
    by_tree: HashMap<(Source, GroupId), OpenRoom>,
}

impl Closures {
    /// Lends those of one tree to a search.
    pub fn with(&mut self, tree: (Source, GroupId), search: impl FnOnce(&mut OpenRoom)) {
        let mut closed = self.by_tree.remove(&tree).unwrap_or_default();
        search(&mut closed);
        self.by_tree.extend((!closed.is_empty()).then_some((tree, closed)));
    }
}

/// What a search makes of a node with room.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    Refused,
    /// A later one may be better.
    Passed,
    GoodEnough,
}

/// A tree, with what is closed in it to the shape that is searched for.
pub(super) struct Walker<'a>(pub &'a FitTree, pub Option<&'a mut OpenRoom>);

impl Walker<'_> {
    pub fn visit(
        &mut self,
        need: &[i64],
        reverse: bool,
        mut offer: impl FnMut(NodeId, i64) -> ControlFlow<(), Look>,
    ) {
        match self {
            Self(tree, Some(closed)) => tree.visit_open(need, reverse, closed, |node, order| {
                offer(node, order).map_continue(|it| it == Look::Refused)
            }),
            Self(tree, None) => {
                tree.visit(need, reverse, |node, order| offer(node, order).map_continue(drop))
            }
        }
    }
}

impl Nodes {
    /// For a prepared shape. `None` if it has no peers, or if one that comes may open a node to it.
    pub(super) fn take_closures(
        &mut self,
        id: ShapeId,
        within: Option<&Domain>,
    ) -> Option<Closures> {
        let shape = &self.shapes[id];
        if !shape.has_peer_rules() || shape.is_drawn() {
            return None;
        }
        let counters = shape.counters_read().map(|it| &self.counters[it]);
        let of_peers =
            counters.fold(0, |all, it| fingerprint((all, it.reopened, it.least(self.sight))));
        let terms =
            fingerprint((of_peers, within, self.labelling, self.layout, self.pools.trees_dropped));
        let known = match self.closures.entry((shape.rules_key, self.sight)) {
            Entry::Occupied(known) if known.get().terms == terms => known.remove(),
            _ => Closures { terms, ..Closures::default() },
        };
        Some(known)
    }

    /// A fingerprint of what closes nodes to a prepared shape. While it stays the same, no peer that
    /// comes opens one. `None` if one may.
    pub fn closing_terms(&self, id: ShapeId) -> Option<u64> {
        let shape = Some(&self.shapes[id]).filter(|it| !it.is_drawn())?;
        let levels = shape.counters.spread.iter().map(|it| self.counters[*it].least(self.sight));
        Some(levels.fold(shape.rules_key, |all, least| fingerprint((all, least))))
    }

    /// Older ones are kept while nothing new is learnt, as a spread's terms may come back.
    pub(super) fn keep_closures(&mut self, id: ShapeId, closures: Closures) {
        if !closures.by_tree.is_empty() {
            if self.closures.len() >= CLOSURES_KEPT {
                self.closures.clear();
            }
            self.closures.insert((self.shapes[id].rules_key, self.sight), closures);
        }
    }

    pub(super) fn note_peer_gone(&mut self, (node, shape): Assignment) {
        self.mark_moved(node);
        for id in self.shapes[shape].counters_fed() {
            let key = &self.counters[id].term.topology_key;
            let domain = self.nodes[node].traits.labels.get(key);
            let pool = domain.and_then(|it| self.pools.find(key, it));
            if pool.is_some_and(|it| self.pools[it].nodes.len() > 1) {
                self.reopenings += 1;
                self.counters[id].reopened = self.reopenings;
            }
        }
    }
}
