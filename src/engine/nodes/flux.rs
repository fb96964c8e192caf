//! Shapes in flux: those for which room is held, or whose allocations are on their way out.
//!
//! Each counter lists the ones that it would count, so a ticket finds those that bear on its
//! ports and terms without a look at all holds.

use std::collections::BTreeSet;

use super::Nodes;
use crate::engine::collections::{Multiset, Sign};
use crate::engine::common::{Assignment, NodeId, ShapeId};

#[derive(Clone, Default)]
pub(super) struct Flux {
    with_ports: BTreeSet<ShapeId>,
    with_affinity: BTreeSet<ShapeId>,
    leaving: Multiset<(ShapeId, NodeId)>,
}

impl Nodes {
    pub(super) fn count_flux(&mut self, id: ShapeId, sign: Sign) {
        let shape = &mut self.shapes[id];
        sign.step(&mut shape.in_flux);
        if shape.in_flux == u64::from(sign == Sign::Plus) {
            shape.counters_fed().for_each(|it| sign.mark(&mut self.counters[it].in_flux, id));
            if !shape.constraints.host_ports.is_empty() {
                sign.mark(&mut self.flux.with_ports, id);
            }
            if !shape.counters.affinity.is_empty() {
                sign.mark(&mut self.flux.with_affinity, id);
            }
        }
    }

    pub(super) fn count_leaving(&mut self, (node, shape): Assignment, sign: Sign) {
        self.flux.leaving.count((shape, node), sign);
        self.count_flux(shape, sign);
    }

    /// Those that bear on where these shapes may run.
    pub fn in_flux_around(&self, shapes: impl Iterator<Item = ShapeId>) -> BTreeSet<ShapeId> {
        let mut found = BTreeSet::new();
        for shape in shapes.map(|id| &self.shapes[id]) {
            found.extend(shape.counters_read().flat_map(|it| &self.counters[it].in_flux));
            if !shape.constraints.host_ports.is_empty() {
                found.extend(&self.flux.with_ports);
            }
        }
        found
    }

    pub fn in_flux_with_affinity(&self) -> impl Iterator<Item = ShapeId> {
        self.flux.with_affinity.iter().copied()
    }

    /// The allocations of a shape whose room comes free when the shim confirms.
    pub fn leaving(&self, shape: ShapeId) -> impl Iterator<Item = Assignment> {
        let from = self.flux.leaving.counts().range((shape, NodeId::default())..);
        let own = from.take_while(move |((of, _), _)| *of == shape);
        own.flat_map(|(&(shape, node), count)| std::iter::repeat_n((node, shape), *count as usize))
    }
}
