//! Changes to the nodes that a planner makes to see what would fit. They roll back when dropped.

use std::ops::{ControlFlow, Deref};

use super::Exposure;
use super::capacity::Capacity;
use super::presence::{Presence, Sight};
use super::search::Search;
use super::state::{Effect, Nodes};
use crate::engine::api::Domain;
use crate::engine::collections::Sign;
use crate::engine::common::{AskId, Assignment, NodeId, ShapeId};
use crate::resource::{Name, Total};

pub(crate) struct Trial<'a> {
    nodes: &'a mut Nodes,
    /// Where its own steps start in the journal, and its loans in their list.
    start: usize,
    first_loan: usize,
    sight_before: Sight,
}

impl<'a> Trial<'a> {
    pub fn new(nodes: &'a mut Nodes) -> Self {
        let (start, first_loan) = (nodes.journal.len(), nodes.lent.len());
        Self { start, first_loan, sight_before: nodes.sight, nodes }
    }

    pub fn nested(&mut self) -> Trial<'_> {
        Trial::new(self.nodes)
    }

    pub fn occupy(&mut self, assignment: Assignment, sign: Sign) {
        self.step(Effect::Occupies, assignment, sign);
    }

    /// Counts an allocation out, or in again.
    pub fn count_resident(&mut self, ask: AskId, assignment: Assignment, sign: Sign) {
        self.step(Effect::Stays(ask), assignment, sign);
    }

    /// Counts a member's ports and labels in or out, but not its size.
    pub fn count_peer(&mut self, assignment: Assignment, sign: Sign) {
        self.step(Effect::Peer(Presence::There), assignment, sign);
    }

    /// Chooses which peers count.
    pub fn see(&mut self, sight: Sight) {
        self.nodes.sight = sight;
    }

    /// Leaves the members of a firm hold out of those that are coming.
    pub fn overlook(&mut self, held: &[Assignment]) {
        held.iter().for_each(|on| self.step(Effect::Peer(Presence::Coming), *on, Sign::Minus));
    }

    /// Makes held room free.
    pub fn lift(&mut self, held: impl IntoIterator<Item = Assignment>) {
        held.into_iter().for_each(|held| self.step(Effect::Holds, held, Sign::Minus));
    }

    /// Makes a part of a node's held room free.
    pub fn lend(&mut self, node: NodeId, amounts: Total) {
        self.nodes.nodes[node].held.subtract(amounts.iter());
        self.nodes.mark_moved(node);
        self.nodes.lent.push((node, amounts));
    }

    /// Keeps away what would clash with a reserved member's ports or anti-affinity.
    pub fn ward(&mut self, assignment: Assignment) {
        self.step(Effect::Peer(Presence::Reserved), assignment, Sign::Plus);
    }

    /// Brings a shape's caches up to date, as a check of it requires.
    pub fn prepare(&mut self, shape: ShapeId) {
        self.nodes.prepare(shape);
    }

    /// The best node that a shape fits now.
    pub fn find(&mut self, shape: ShapeId, search: Search<'_>) -> Option<NodeId> {
        self.nodes.find(shape, search)
    }

    /// Puts a shape on the best node that it fits.
    pub fn assign(&mut self, shape: ShapeId, search: Search<'_>) -> Option<Assignment> {
        Some((self.find(shape, search)?, shape)).inspect(|found| self.occupy(*found, Sign::Plus))
    }

    /// See [`Nodes::visit_suitable`].
    pub fn visit_suitable(
        &mut self,
        (shape, within): (ShapeId, Option<&Domain>),
        has_room: bool,
        offer: impl FnMut(&Nodes, NodeId) -> ControlFlow<()>,
    ) {
        self.nodes.visit_suitable(shape, within, has_room, offer);
    }

    /// See [`Nodes::domains`].
    pub fn domains(
        &mut self,
        key_within: (&Name, Option<&Domain>),
        need: &Total,
        capacity: Option<Capacity>,
    ) -> Vec<Domain> {
        self.nodes.domains(key_within, need, capacity)
    }

    pub fn has_domain(&mut self, key: &Name, need: &Total) -> bool {
        self.nodes.has_domain(key, need)
    }

    /// All nodes, the one on which something last started first.
    pub fn by_last_start(&mut self) -> impl Iterator<Item = NodeId> {
        self.nodes.by_last_start()
    }

    /// See [`Nodes::vacating_for`].
    pub fn vacating_for(&mut self, shape: ShapeId, most: usize) -> Vec<NodeId> {
        self.nodes.vacating_for(shape, most)
    }

    /// These nodes, the most exposed first.
    pub fn exposures(&mut self, nodes: Vec<NodeId>) -> Vec<Exposure> {
        self.nodes.exposures(nodes)
    }

    /// The next of all nodes in that order.
    pub fn exposed_after(&mut self, last: Option<Exposure>, count: usize) -> Vec<Exposure> {
        self.nodes.exposed_after(last, count)
    }

    fn step(&mut self, effect: Effect, assignment: Assignment, sign: Sign) {
        self.nodes.apply(effect, assignment, sign);
        let journal = &mut self.nodes.journal;
        // A step that undoes the one before leaves nothing to roll back.
        if journal[self.start..].last() == Some(&(effect, assignment, sign.opposite())) {
            journal.pop();
        } else {
            journal.push((effect, assignment, sign));
        }
    }
}

impl Deref for Trial<'_> {
    type Target = Nodes;

    fn deref(&self) -> &Nodes {
        self.nodes
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.nodes.sight = self.sight_before;
        while self.nodes.lent.len() > self.first_loan
            && let Some((node, amounts)) = self.nodes.lent.pop()
        {
            self.nodes.nodes[node].held.add(amounts.iter());
            self.nodes.mark_moved(node);
        }
        while self.nodes.journal.len() > self.start
            && let Some((effect, assignment, sign)) = self.nodes.journal.pop()
        {
            self.nodes.apply(effect, assignment, sign.opposite());
        }
    }
}
