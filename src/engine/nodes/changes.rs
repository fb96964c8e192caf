//! How nodes, and what runs or is held on them, come, change and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::capacity::Capacity;
use super::devices::Holder;
use super::models::Models;
use super::node::{Foreign, Node, Resident};
use super::presence::Presence;
use super::sources::label_cause;
use super::state::{Effect, Nodes};
use crate::engine::api::NodeTraits;
use crate::engine::collections::{Sign, fingerprint};
use crate::engine::common::*;
use crate::resource::{Name, Quantities, Total};

impl Nodes {
    pub fn add(
        &mut self,
        cx: &mut Context,
        (name, schedulable): (Name, bool),
        declared: Quantities,
        attributes: BTreeMap<Name, Name>,
        traits: NodeTraits,
    ) {
        let given_traits = Arc::new(traits);
        let (capacity, traits) =
            (self.capacity_of(&declared, &given_traits), self.with_paths(&given_traits));
        let id = self.nodes.insert(Node {
            name: name.clone(),
            schedulable,
            capacity,
            declared,
            attributes: attributes.into(),
            given_traits,
            traits,
            ..Node::default()
        });
        self.ids.insert(name, id);
        self.orders.changed.mark(id);
        self.count_labels(cx, id, Sign::Plus);
        self.count_node(id, Sign::Plus);
        self.regroup_node(id);
        self.report_changed(cx, id);
    }

    /// Only foreign allocations may be left on it.
    pub fn remove(&mut self, cx: &mut Context, id: NodeId) {
        for key in self.nodes[id].foreign.keys().cloned().collect::<Vec<_>>() {
            self.remove_foreign(cx, &key);
        }
        self.count_node(id, Sign::Minus);
        self.nodes[id].schedulable = false;
        self.regroup_node(id);
        self.count_labels(cx, id, Sign::Minus);
        self.report_changed(cx, id);
        self.orders.changed.mark(id);
        self.ids.remove(&self.nodes.remove(id).name);
        cx.signal(WakeCause::Node(id));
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
        let traits = traits.filter(|traits| *traits != *node.given_traits);
        let schedulable = schedulable.unwrap_or(node.schedulable);
        let is_changed = declared.is_some() || traits.is_some() || schedulable != node.schedulable;
        if is_changed {
            let declared = declared.unwrap_or_else(|| node.declared.clone());
            self.restate(cx, id, (schedulable, declared), traits.map(Arc::new));
        }
        is_changed
    }

    /// Returns whether either is new, in which case nodes and the shapes of what runs must be renewed.
    pub fn set_scheme(&mut self, levels: &[Name], models: Models) -> bool {
        if (&self.levels[..], &self.models) == (levels, &models) {
            return false;
        }
        (self.levels, self.models) = (levels.to_vec(), models);
        self.intern_models();
        true
    }

    /// Gives a node the labels and the models of the current scheme.
    pub fn renew(&mut self, cx: &mut Context, id: NodeId) {
        let Node { schedulable, declared, given_traits, traits, .. } = &self.nodes[id];
        let has_new_paths = self.with_paths(given_traits) != *traits;
        let traits = has_new_paths.then(|| given_traits.clone());
        self.restate(cx, id, (*schedulable, declared.clone()), traits);
    }

    fn restate(
        &mut self,
        cx: &mut Context,
        id: NodeId,
        (schedulable, declared): (bool, Quantities),
        traits: Option<Arc<NodeTraits>>,
    ) {
        if let Some(given) = traits {
            self.count_labels(cx, id, Sign::Minus);
            (self.nodes[id].traits, self.nodes[id].given_traits) = (self.with_paths(&given), given);
            self.count_labels(cx, id, Sign::Plus);
            self.labelling += 1;
            cx.signal(WakeCause::Relabel);
        }
        self.count_node(id, Sign::Minus);
        let capacity = self.capacity_of(&declared, &self.nodes[id].given_traits.clone());
        let node = &mut self.nodes[id];
        (node.schedulable, node.declared, node.capacity) = (schedulable, declared, capacity);
        self.count_node(id, Sign::Plus);
        self.regroup_node(id);
        self.review_devices(id);
        self.report_changed(cx, id);
    }

    fn count_labels(&mut self, cx: &mut Context, id: NodeId, sign: Sign) {
        self.roster += 1;
        self.count_own_domains(id, sign);
        self.nodes[id].watchers = self.pools.count(id, &self.nodes[id].traits.labels, sign);
        cx.signal(WakeCause::Roster);
    }

    fn report_changed(&mut self, cx: &mut Context, id: NodeId) {
        self.note_gain(id, None);
        self.held_changed.mark(id);
        self.vacating.changed.mark(id);
        cx.report(Change::NodesChanged);
        report_more_capacity(cx, id);
    }

    /// A shape has left a node, or with `None` anything there may have changed.
    fn note_gain(&mut self, id: NodeId, shape: Option<ShapeId>) {
        let plain = shape.map(|it| &self.shapes[it]).filter(|it| !it.has_peer_rules());
        match (&mut self.nodes[id].gained, plain) {
            (Some(gained), Some(shape)) => gained.add(shape.size.iter()),
            (gained, _) => *gained = None,
        }
        self.gainers.mark(id);
    }

    pub fn next_held_changed(&mut self) -> Option<NodeId> {
        self.held_changed.pop()
    }

    /// Waiting work has been woken for all that has come free.
    pub fn forget_gains(&mut self) {
        while let Some(id) = self.gainers.pop() {
            self.nodes.get_mut(id).into_iter().for_each(|it| it.gained = Some(Total::default()));
        }
    }

    /// False if no more copies of a shape fit a node than before its gains.
    pub fn has_gained_for(&self, (node, shape): Assignment) -> bool {
        let (node, shape) = (&self.nodes[node], &self.shapes[shape]);
        let is_plain = node.held.is_zero() && !shape.size.kinds().any(|it| node.has_gaps(it));
        let free = |kind| node.unused(Capacity::Free, kind);
        node.gained.as_ref().filter(|_| is_plain && !shape.has_share()).is_none_or(|gained| {
            shape.copies_in(free) > shape.copies_in(|kind| free(kind) - gained.get(kind))
        })
    }

    /// What a node signals by its labels when it gains room.
    pub fn label_causes(&self, id: NodeId) -> impl Iterator<Item = WakeCause> {
        self.nodes[id].traits.labels.iter().map(|(key, value)| label_cause(key, value))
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
        self.count_and_tell_peers(cx, on, sign);
        if is_leaving || self.totals.leaving > 0 {
            self.vacating.changed.mark(on.0);
        }
        self.orders.changed.mark(on.0);
        if !self.nodes[on.0].held.is_zero() {
            self.held_changed.mark(on.0);
        }
        if sign == Sign::Minus {
            self.note_gain(on.0, Some(on.1));
        }
        if is_leaving {
            self.nodes[on.0].releasing.add_times(self.shapes[on.1].size.iter(), sign.times());
            sign.step(&mut self.totals.leaving);
            self.count_flux(on, Presence::Going, sign);
        }
    }

    fn count_and_tell_peers(&mut self, cx: &mut Context, on: Assignment, sign: Sign) {
        let fed = self.shapes[on.1].counters_fed();
        let before: SmallVec<[_; 2]> = fed.map(|it| (it, self.counters[it].extremes())).collect();
        self.apply(Effect::Runs, on, sign);
        for (id, extremes) in before {
            cx.signal(match sign {
                Sign::Plus => WakeCause::MorePeers(id),
                Sign::Minus => WakeCause::FewerPeers(id),
            });
            cx.signal(self.peers_cause(id, on.0));
            if self.counters[id].extremes() != extremes {
                cx.signal(WakeCause::Extremes(id));
            }
        }
    }

    /// What is signalled when a counter changes in a node's domain.
    pub(super) fn peers_cause(&self, id: CounterId, node: NodeId) -> WakeCause {
        let domain = self.nodes[node].traits.labels.get(&self.counters[id].term.topology_key);
        WakeCause::Peers(fingerprint((id, domain)))
    }

    /// Keeps room from everyone who does not lift it in a trial.
    pub fn hold(&mut self, held: &[Assignment], is_firm: bool, sign: Sign) {
        for &on in held {
            self.apply(Effect::Holds, on, sign);
            if is_firm {
                self.count_flux(on, Presence::Coming, sign);
            }
            self.vacating.changed.mark(on.0);
            self.held_changed.mark(on.0);
            self.note_gain(on.0, None);
        }
    }

    /// Returns its index among the node's residents.
    pub fn add_resident(&mut self, id: NodeId, resident: Resident) -> u32 {
        let Node { residents, last_start, .. } = &mut self.nodes[id];
        *last_start = resident.since.max(*last_start);

        residents.push(resident);
        residents.len() as u32 - 1
    }

    pub fn set_releasing(&mut self, node: NodeId, index: u32, is_releasing: bool) {
        self.nodes[node].residents[index as usize].is_releasing = is_releasing;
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

    pub fn rerank_resident(&mut self, node: NodeId, index: u32, (queue, priority): (QueueId, i32)) {
        let resident = &mut self.nodes[node].residents[index as usize];
        (resident.queue, resident.priority) = (queue, priority);
        self.orders.changed.mark(node);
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

    /// Makes the shape of a foreign allocation again, since more labels are now part of it.
    pub fn reshape_foreign(&mut self, cx: &mut Context, key: Name) {
        let Some((node, old)) = self.take_foreign(cx, &key) else { return };
        let quantities = self.shapes[old.shape].quantities.clone();
        let shape = self.shape(&quantities, old.details.as_deref());
        self.release_shape(old.shape);
        self.add_foreign(cx, node, key, Foreign { shape, ..old });
    }

    fn take_foreign(&mut self, cx: &mut Context, key: &str) -> Option<(NodeId, Foreign)> {
        let node = self.foreign.remove(key)?;
        let foreign = self.nodes[node].foreign.remove(key)?;
        self.count_foreign(cx, (node, foreign.shape), Sign::Minus);
        report_more_capacity(cx, node);
        Some((node, foreign))
    }

    fn count_foreign(&mut self, cx: &mut Context, on: Assignment, sign: Sign) {
        if self.shapes[on.1].has_peer_rules() {
            cx.signal(WakeCause::ForeignPeer);
        }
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
