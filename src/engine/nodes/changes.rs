//! How nodes, and what runs or is held on them, come, change and go.

use std::collections::BTreeMap;

use super::devices::Holder;
use super::node::{Foreign, Node, Resident};
use super::state::{Effect, Nodes};
use crate::engine::api::NodeTraits;
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::resource::{Name, Quantities};

impl Nodes {
    pub fn add(
        &mut self,
        cx: &mut Context,
        (name, schedulable): (Name, bool),
        declared: Quantities,
        attributes: BTreeMap<Name, Name>,
        traits: NodeTraits,
    ) {
        let id = self.nodes.insert(Node {
            name: name.clone(),
            schedulable,
            capacity: self.kinds.size(&declared),
            declared,
            attributes: attributes.into(),
            traits: traits.into(),
            ..Node::default()
        });
        self.ids.insert(name, id);
        self.by_last_start.insert((Default::default(), id));
        self.index_labels(id, Sign::Plus);
        self.count_node(id, Sign::Plus);
        self.regroup_node(id);
        report_changed(cx, id);
    }

    /// Only foreign allocations may be left on it.
    pub fn remove(&mut self, cx: &mut Context, id: NodeId) {
        for key in self.nodes[id].foreign.keys().cloned().collect::<Vec<_>>() {
            self.remove_foreign(cx, &key);
        }
        self.count_node(id, Sign::Minus);
        self.nodes[id].schedulable = false;
        self.regroup_node(id);
        self.index_labels(id, Sign::Minus);
        self.by_last_start.remove(&(self.nodes[id].last_start[1], id));
        self.ids.remove(&self.nodes.remove(id).name);
        cx.signal(WakeCause::Node(id));
        report_changed(cx, id);
    }

    /// `None` leaves a thing as it is. Returns whether anything changed.
    pub fn update(
        &mut self,
        cx: &mut Context,
        id: NodeId,
        schedulable: Option<bool>,
        declared: Option<Quantities>,
        traits: Option<NodeTraits>,
    ) -> bool {
        let node = &self.nodes[id];
        let declared = declared.filter(|declared| *declared != node.declared);
        let traits = traits.filter(|traits| *traits != *node.traits);
        let schedulable = schedulable.unwrap_or(node.schedulable);
        let is_resized = declared.is_some() || schedulable != node.schedulable;
        if !is_resized && traits.is_none() {
            return false;
        }
        if is_resized {
            self.count_node(id, Sign::Minus);
            let node = &mut self.nodes[id];
            node.schedulable = schedulable;
            if let Some(declared) = declared {
                (node.capacity, node.declared) = (self.kinds.size(&declared), declared);
            }
            self.count_node(id, Sign::Plus);
            self.regroup_node(id);
        }
        if let Some(traits) = traits {
            self.index_labels(id, Sign::Minus);
            self.nodes[id].traits = traits.into();
            self.index_labels(id, Sign::Plus);
            self.regroup_node(id);
        }
        self.review_devices(id);
        report_changed(cx, id);
        true
    }

    fn count_node(&mut self, id: NodeId, sign: Sign) {
        let node = &self.nodes[id];
        self.totals.capacity.add_times(node.capacity.iter(), sign.times());
        self.totals.schedulable.count(node, sign);
        if !node.schedulable {
            sign.step(&mut self.totals.drained);
        }
    }

    /// Counts an allocation in or out. One that `is_leaving` frees its room once the shim confirms.
    pub fn count(&mut self, cx: &mut Context, on: Assignment, is_leaving: bool, sign: Sign) {
        self.apply(Effect::Runs, on, sign);
        let (node, shape) = (on.0, &self.shapes[on.1]);
        shape.counters_fed().for_each(|counter| cx.signal(WakeCause::Counter(counter)));
        if is_leaving {
            self.nodes[node].releasing.add_times(shape.size.iter(), sign.times());
            self.totals.vacating.count(node, sign);
        }
    }

    /// Keeps room from everyone who does not lift it in a trial.
    pub fn hold(&mut self, held: &[Assignment], sign: Sign) {
        held.iter().for_each(|held| self.apply(Effect::Holds, *held, sign));
    }

    /// Returns its index among the node's residents.
    pub fn add_resident(&mut self, id: NodeId, resident: Resident) -> u32 {
        let Node { residents, last_start: [last_start, _], .. } = &mut self.nodes[id];
        *last_start = resident.since.max(*last_start);
        self.started_on.mark(id);
        residents.push(resident);
        residents.len() as u32 - 1
    }

    /// Put off until a search needs it, so that a start costs next to nothing.
    pub(super) fn sort_by_last_start(&mut self) {
        while let Some(id) = self.started_on.pop() {
            if let Some(Node { last_start: [new, old], .. }) = self.nodes.get_mut(id) {
                self.by_last_start.remove(&(std::mem::replace(old, *new), id));
                self.by_last_start.insert((*new, id));
            }
        }
    }

    /// Returns the allocation that now has this index.
    pub fn remove_resident(&mut self, cx: &mut Context, node: NodeId, index: u32) -> Option<AskId> {
        report_freed(cx, node);
        let residents = &mut self.nodes[node].residents;
        residents.swap_remove(index as usize);
        residents.get(index as usize).map(|moved| moved.ask)
    }

    pub fn reshape_resident(&mut self, cx: &mut Context, (node, shape): Assignment, index: u32) {
        self.nodes[node].residents[index as usize].shape = shape;
        report_freed(cx, node);
    }

    /// Takes over the caller's use of its shape.
    pub fn add_foreign(&mut self, cx: &mut Context, node: NodeId, key: Name, foreign: Foreign) {
        self.count_foreign(cx, (node, foreign.shape), Sign::Plus);
        self.foreign.insert(key.clone(), node);
        self.nodes[node].foreign.insert(key, foreign);
    }

    pub fn remove_foreign(&mut self, cx: &mut Context, key: &str) {
        if let Some((node, foreign)) = self.take_foreign(cx, key) {
            self.unseat(node, &Holder::Foreign(key.into()));
            self.release_shape(foreign.shape);
        }
    }

    /// Makes the shapes of foreign allocations again, since more labels are now part of them.
    pub fn reshape_foreign(&mut self, cx: &mut Context) {
        let keys = self.nodes.iter().flat_map(|(_, node)| node.foreign.keys().cloned());
        for key in keys.collect::<Vec<_>>() {
            let Some((node, old)) = self.take_foreign(cx, &key) else { continue };
            let quantities = self.shapes[old.shape].quantities.clone();
            let shape = self.shape(&quantities, old.details.as_deref());
            self.release_shape(old.shape);
            self.add_foreign(cx, node, key, Foreign { shape, ..old });
        }
    }

    fn take_foreign(&mut self, cx: &mut Context, key: &str) -> Option<(NodeId, Foreign)> {
        let node = self.foreign.remove(key)?;
        let foreign = self.nodes[node].foreign.remove(key)?;
        self.count_foreign(cx, (node, foreign.shape), Sign::Minus);
        report_more_capacity(cx, node);
        Some((node, foreign))
    }

    fn count_foreign(&mut self, cx: &mut Context, on: Assignment, sign: Sign) {
        self.count(cx, on, false, sign);
        let size = &self.shapes[on.1].size;
        self.totals.foreign.add_times(size.iter(), sign.times());
        self.nodes[on.0].foreign_used.add_times(size.iter(), sign.times());
    }
}

fn report_freed(cx: &mut Context, node: NodeId) {
    cx.report(Change::NodeFreed(node));
    cx.next_sequence();
}

fn report_more_capacity(cx: &mut Context, node: NodeId) {
    report_freed(cx, node);
    cx.report(Change::QuotaEased(QuotaId::ROOT));
    cx.report(Change::Victims);
    cx.changes.extend([WakeCause::Reservable, WakeCause::Capacity].map(Change::Signal));
}

fn report_changed(cx: &mut Context, node: NodeId) {
    cx.signal(WakeCause::Nodes);
    report_more_capacity(cx, node);
}
