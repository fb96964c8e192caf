//! The one check of whether a shape fits a node.

use super::capacity::Capacity;
use super::filters::{self, Pairing};
use super::node::Node;
use super::state::Nodes;
use crate::engine::api::{Domain, Misfit};
use crate::engine::collections::fingerprint;
use crate::engine::common::{Assignment, CounterId, ShapeId, WakeCause};
use crate::resource::Kind;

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

    /// The same for a shape that may not be prepared. It errs on the side of yes.
    pub fn peers_may_allow(&self, on: Assignment) -> bool {
        let is_stale = |id| self.counters[id].roster != Some(self.roster);
        self.shapes[on.1].counters_read().any(is_stale) || self.peers_allow(on)
    }

    /// If peers keep a prepared shape off a node's whole domain: a fingerprint that all who are
    /// refused alike share, and what may open it.
    pub fn refusal_of_domain(&self, on: Assignment) -> Option<(u64, Vec<WakeCause>)> {
        let it = self.pairing(on, None);
        let key = filters::of_peers(it).err()?.label?;
        let counters =
            it.shape.counters_read().filter(|id| self.counters[*id].term.topology_key == *key);
        let of_domain = counters.map(|id| self.peers_cause(id, on.0));
        let causes = of_domain.chain(it.shape.counters.own().map(WakeCause::Extremes));
        let alike = fingerprint((it.shape.rules_key, key, it.node.traits.labels.get(key)));
        Some((alike, causes.chain([WakeCause::Roster]).collect()))
    }

    /// For each spread of a prepared shape that rules a node out, how many matches must leave its domain.
    pub fn excesses_of_spread(&self, on: Assignment) -> impl Iterator<Item = (CounterId, u64)> {
        let all = filters::excesses(self.pairing(on, None));
        all.map(|(id, excess)| (*id, excess)).filter(|(_, excess)| *excess > 0)
    }

    pub fn is_counted_by(&self, shape: ShapeId, counter: CounterId) -> bool {
        self.shapes[shape].counters.matched_by.contains(&counter)
    }

    /// A port comes free only as its node gains room.
    pub fn has_ports_for(&self, on: Assignment) -> bool {
        filters::of_ports(self.pairing(on, None)).is_ok()
    }

    /// The part of the check that is about room: the first kind that is lacking.
    pub fn lacks(&self, (node, shape): Assignment, capacity: Capacity) -> Option<Kind> {
        self.shapes[shape].lacks(|kind| self.nodes[node].room(capacity, kind))
    }

    pub(super) fn pairing<'a>(
        &'a self,
        (node, shape): Assignment,
        within: Option<&'a Domain>,
    ) -> Pairing<'a> {
        let (shape, node) = (&self.shapes[shape], &self.nodes[node]);
        Pairing { shape, node, within, sight: self.sight, counters: &self.counters }
    }
}
