//! Members in flux: those for which room is firmly held, and allocations on their way out.

use super::Nodes;
use super::presence::Presence;
use super::state::Effect;
use crate::engine::collections::{Multiset, Sign};
use crate::engine::common::{Assignment, CounterId, NodeId, ShapeId};

/// A term that is new must count them.
pub(super) type Flux = Multiset<(ShapeId, Presence, NodeId)>;

impl Nodes {
    pub(super) fn count_flux(&mut self, on: Assignment, presence: Presence, sign: Sign) {
        self.flux.count((on.1, presence, on.0), sign);
        self.apply(Effect::Peer(presence), on, sign);
    }

    pub(super) fn in_flux(&self, shape: ShapeId) -> impl Iterator<Item = (NodeId, Presence)> {
        let from = self.flux.counts().range((shape, Presence::There, NodeId::default())..);
        from.take_while(move |((of, ..), _)| *of == shape).flat_map(
            |(&(_, presence, node), count)| std::iter::repeat_n((node, presence), *count as usize),
        )
    }

    /// Whether room is held for a member whose ports or anti-affinity clash with a prepared shape.
    pub fn clashes_with_held(&self, (node, shape): Assignment) -> bool {
        let (node, shape) = (&self.nodes[node], &self.shapes[shape]);
        let count = |id: &CounterId| self.counters[*id].at(node).unwrap_or_default();
        let is_wanted = |used| shape.constraints.host_ports.iter().any(|it| it.clashes_with(used));
        let of_ports = node.ports.iter().filter(|(used, _)| is_wanted(used)).map(|it| it.1);
        let shunned = shape.counters.anti_affinity.iter().map(|it| count(it).matches);
        let shunning = shape.counters.matched_by.iter().map(|it| count(it).shunners);
        let mut all = of_ports.chain(shunned).chain(shunning);
        all.any(|it| it.of(Presence::Coming) + it.of(Presence::Reserved) > 0)
    }

    /// Whether a member that is coming has an affinity that this shape would meet.
    pub fn is_sought(&self, shape: ShapeId) -> bool {
        self.shapes[shape].counters.matched_by.iter().any(|it| self.counters[*it].seekers > 0)
    }

    /// For a prepared shape that has left a node: whether such a member has no match left there.
    pub fn is_missed(&self, (node, shape): Assignment) -> bool {
        let counters = self.shapes[shape].counters.matched_by.iter();
        let mut counts = counters.filter_map(|it| self.counters[*it].at(&self.nodes[node]));
        counts.any(|it| it.seekers > 0 && it.matches.staying() == 0)
    }
}
