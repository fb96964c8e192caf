//! Nodes in the order of what runs on them, for the searches for victims and for reservations.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Bound;

use super::Nodes;
use crate::engine::api::Time;
use crate::engine::collections::{MarkedIds, SideTable};
use crate::engine::common::{NodeId, VictimClass};

/// Lower goes first: the node with the mildest victim, then the one with the newest work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Exposure {
    /// The class and the priority. Without a victim, both are the highest.
    pub mildest: (VictimClass, i32),
    last_start: Reverse<Time>,
    pub node: Reverse<NodeId>,
}

/// They are brought up to date only when a search needs them, so a start costs next to nothing.
#[derive(Clone, Default)]
pub(super) struct Orders {
    pub changed: MarkedIds<NodeId>,
    filed: SideTable<NodeId, Option<Exposure>>,
    by_exposure: BTreeSet<Exposure>,
    by_last_start: BTreeSet<(Reverse<Time>, Reverse<NodeId>)>,
}

impl Nodes {
    fn sort_orders(&mut self) {
        let Orders { changed, filed, by_exposure, by_last_start } = &mut self.orders;
        while let Some(id) = changed.pop() {
            let new = self.nodes.get(id).map(|node| {
                let staying = node.residents.iter().filter(|it| !it.is_releasing);
                let victims = staying.filter(|it| !self.shapes[it.shape].is_pinned());
                let mildest = victims.map(|it| (it.class, it.priority)).min();
                let mildest = mildest.unwrap_or((VictimClass::Originator, i32::MAX));
                Exposure { mildest, last_start: Reverse(node.last_start), node: Reverse(id) }
            });
            if let Some(old) = std::mem::replace(&mut filed[id], new) {
                by_exposure.remove(&old);
                by_last_start.remove(&(old.last_start, old.node));
            }
            by_exposure.extend(new);
            by_last_start.extend(new.map(|it| (it.last_start, it.node)));
        }
    }

    pub(super) fn by_last_start(&mut self) -> impl Iterator<Item = NodeId> {
        self.sort_orders();
        self.orders.by_last_start.iter().map(|(_, Reverse(node))| *node)
    }

    pub(super) fn exposures(&mut self, nodes: Vec<NodeId>) -> Vec<Exposure> {
        self.sort_orders();
        let mut all: Vec<_> = nodes.into_iter().filter_map(|it| self.orders.filed[it]).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    pub(super) fn exposed_after(&mut self, last: Option<Exposure>, count: usize) -> Vec<Exposure> {
        self.sort_orders();
        let later = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.orders.by_exposure.range(later).take(count).copied().collect()
    }
}
