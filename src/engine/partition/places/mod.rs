//! Places: room and quota that stay an instance's own while it is replaced.
//!
//! A place has a node and a size. Whatever part of that the instance does not
//! occupy is a firm hold, older than any other, so it binds all work. Commands
//! only mark a place, and scheduling recounts it before it serves a ticket.

mod secure;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use smallvec::SmallVec;

use super::asks::Ask;
use super::holds::{Hold, Slot};
use super::tickets::{Demand, GATE_RANK, TicketId, Work};
use super::timers::Timer;
use super::{AppId, AskId, Partition};
use crate::engine::cluster::{NodeId, ShapeId};
use crate::engine::collections::{Arena, Sign, id};
use crate::engine::{EventKind, PlaceSpec, Subject};
use crate::resource::{Name, Quantities, Total};

id!(PlaceId);

struct Place {
    application: Name,
    instance: u32,
    replaces: Name,
    keep_for: Duration,
    /// What is asked for and not yet secured.
    wanted: Option<Quantities>,
    /// By its node's name, since a restored place comes before its node.
    kept: Option<(Name, ShapeId)>,
    /// The owner of its hold.
    ticket: Option<TicketId>,
}

#[derive(Default)]
pub(super) struct Places {
    all: Arena<PlaceId, Place>,
    ids: BTreeMap<(Name, u32), PlaceId>,
    /// Every ask that names an instance, whether or not that has a place.
    asks: BTreeMap<(AppId, u32), SmallVec<[AskId; 2]>>,
    /// Room that is kept for an application that is not known yet, and so has no ticket.
    unowned: BTreeMap<PlaceId, Slot>,
    marked: BTreeSet<PlaceId>,
    /// Those that need more than they have, with their priorities.
    wanting: BTreeMap<PlaceId, i32>,
    /// Those of them that have not been tried since room came free, the first at the end.
    due: Vec<PlaceId>,
}

impl Places {
    pub fn len(&self) -> usize {
        self.all.len() + self.asks.len()
    }

    pub fn mark(&mut self, id: PlaceId) {
        self.marked.insert(id);
    }

    pub fn mark_all(&mut self) {
        self.marked.extend(self.ids.values());
    }

    pub fn mark_application(&mut self, application: &Name) {
        let ids: Vec<PlaceId> = self.of(application).collect();
        self.marked.extend(ids);
    }

    /// The node has come, or is about to change or go.
    pub fn mark_node(&mut self, node: &Name) {
        let there = self.ids.values().filter(|id| self.all[**id].node() == Some(node));
        self.marked.extend(there);
    }

    pub fn has_any(&self, application: &Name) -> bool {
        !self.ids.is_empty() && self.of(application).next().is_some()
    }

    fn of(&self, application: &Name) -> impl Iterator<Item = PlaceId> + use<'_> {
        self.ids
            .range((application.clone(), 0)..=(application.clone(), u32::MAX))
            .map(|(_, id)| *id)
    }
}

impl Place {
    fn node(&self) -> Option<&Name> {
        self.kept.as_ref().map(|(node, _)| node)
    }
}

impl Ask {
    fn instance(&self) -> Option<u32> {
        self.details.as_ref()?.instance
    }
}

impl Partition {
    pub fn keep_place(&mut self, spec: PlaceSpec) {
        let PlaceSpec { application, instance, replaces, resources, node, keep_for, .. } = spec;
        // It could not be secured, and so would never expire.
        if node.is_none() && !self.app_ids.contains_key(&application) {
            return;
        }
        let Places { all, ids, .. } = &mut self.places;
        let id = *ids.entry((application.clone(), instance)).or_insert_with(|| {
            let (replaces, wanted, kept, ticket) = Default::default();
            all.insert(Place { application, instance, replaces, keep_for, wanted, kept, ticket })
        });
        let place = &mut all[id];
        (place.replaces, place.keep_for) = (replaces, keep_for);
        match node {
            Some(node) if self.check_quantities("the place", &resources).is_ok() => {
                let size = self.cluster.kinds.size(&resources).iter().collect();
                self.set_kept(id, node, &size);
                self.note_secured(id);
            }
            _ => self.places.all[id].wanted = Some(resources),
        }
        self.places.mark(id);
    }

    /// With no instance, all of the application's.
    pub fn drop_places(&mut self, application: &Name, instance: Option<u32>) {
        let ids: Vec<PlaceId> = match instance {
            Some(instance) => {
                self.places.ids.get(&(application.clone(), instance)).copied().into_iter().collect()
            }
            None => self.places.of(application).collect(),
        };
        ids.iter().for_each(|id| self.remove_place(*id));
        // Its places may be all that kept it from completing.
        if let Some(&app) = self.app_ids.get(application).filter(|_| !ids.is_empty()) {
            self.note_departure(app, true);
        }
    }

    /// The application is going.
    pub(super) fn remove_places_of(&mut self, app: AppId) {
        if !self.places.ids.is_empty() {
            let ids: Vec<PlaceId> = self.places.of(&self.apps[app].spec.id).collect();
            ids.into_iter().for_each(|id| self.remove_place(id));
        }
    }

    pub(super) fn expire_place(&mut self, id: PlaceId) {
        let place = &self.places.all[id];
        let (application, instance) = (place.application.clone(), place.instance);
        let known = self.app_ids.get(&application).map(|app| self.app_subject(*app));
        let node = place.node().cloned().unwrap_or_default();
        let subject =
            Subject { application: application.clone(), node, ..known.unwrap_or_default() };
        let message = format!("the place of instance {instance} is no longer kept");
        self.record(EventKind::PlaceExpired, subject, message);
        self.drop_places(&application, Some(instance));
    }

    fn remove_place(&mut self, id: PlaceId) {
        self.release_place(id);
        self.timers.cancel(Timer::Place(id));
        let place = self.places.all.remove(id);
        self.places.ids.remove(&(place.application, place.instance));
        self.places.marked.remove(&id);
        self.places.wanting.remove(&id);
        place.kept.into_iter().for_each(|(_, shape)| self.cluster.release_shape(shape));
        self.preemption.note_change();
    }

    /// Counts an ask in or out of those that name an instance.
    pub(super) fn index_instance(&mut self, id: AskId, sign: Sign) {
        let ask = &self.asks[id];
        let Some(key) = ask.instance().map(|instance| (ask.app, instance)) else { return };
        let asks = self.places.asks.entry(key).or_default();
        match sign {
            Sign::Plus => asks.push(id),
            Sign::Minus => asks.retain(|other| *other != id),
        }
        if asks.is_empty() {
            self.places.asks.remove(&key);
        }
    }

    fn place_of(&self, id: AskId) -> Option<PlaceId> {
        if self.places.ids.is_empty() {
            return None;
        }
        let ask = &self.asks[id];
        let instance = ask.instance()?;
        self.places.ids.get(&(self.apps[ask.app].spec.id.clone(), instance)).copied()
    }

    /// Something about an ask has changed.
    pub(super) fn touch_place(&mut self, ask: AskId) {
        if let Some(place) = self.place_of(ask) {
            self.places.mark(place);
        }
    }

    /// Preempting it would free nothing, since its place would hold the room.
    pub(super) fn is_in_kept_place(&self, ask: AskId) -> bool {
        self.place_of(ask).is_some_and(|place| self.places.all[place].kept.is_some())
    }

    /// An unowned hold cannot outlive its node.
    pub(super) fn release_unowned_on(&mut self, node: NodeId) {
        for (id, (on, _)) in self.places.unowned.clone() {
            if on == node {
                self.release_place(id);
            }
        }
    }

    /// What a node holds beside its holds.
    pub(super) fn unowned_on(&self, node: NodeId) -> impl Iterator<Item = ShapeId> {
        let slots = self.places.unowned.values().copied();
        slots.filter(move |(on, _)| *on == node).map(|(_, shape)| shape)
    }

    fn owner_of_place(&self, id: PlaceId) -> Option<AppId> {
        self.app_ids.get(&self.places.all[id].application).copied()
    }

    fn asks_in(&self, id: PlaceId) -> impl Iterator<Item = AskId> {
        let key = self.owner_of_place(id).map(|app| (app, self.places.all[id].instance));
        key.and_then(|key| self.places.asks.get(&key)).into_iter().flatten().copied()
    }

    /// One that the scheduler is releasing is left out, since its room is promised to others.
    fn allocations_in(&self, id: PlaceId) -> impl Iterator<Item = (AskId, Slot)> {
        let staying = self.asks_in(id).filter(|ask| self.asks[*ask].releasing().is_none());
        staying.filter_map(|ask| Some((ask, (self.asks[ask].node()?, self.asks[ask].shape))))
    }

    /// What the instance occupies on one node, or with `None` on all.
    fn occupied(&self, id: PlaceId, on: Option<NodeId>) -> Total {
        let slots = self.allocations_in(id).map(|(_, slot)| slot);
        let there = slots.filter(|(node, _)| on.is_none_or(|on| on == *node));
        there.flat_map(|(_, shape)| self.cluster.shapes[shape].size.iter()).collect()
    }

    fn kept_size(&self, id: PlaceId) -> Total {
        let shapes = self.places.all[id].kept.iter().map(|(_, shape)| &self.cluster.shapes[*shape]);
        shapes.flat_map(|shape| shape.size.iter()).collect()
    }

    fn kept_node(&self, id: PlaceId) -> Option<NodeId> {
        self.cluster.node_ids.get(self.places.all[id].node()?).copied()
    }

    /// The caller becomes a user of the shape.
    fn plain_shape(&mut self, size: &Total) -> ShapeId {
        let quantities = self.cluster.kinds.quantities(size.iter());
        self.cluster.shape(&quantities, None)
    }

    fn set_kept(&mut self, id: PlaceId, node: Name, size: &Total) {
        let shape = self.plain_shape(size);
        if let Some((_, old)) = self.places.all[id].kept.replace((node, shape)) {
            self.cluster.release_shape(old);
        }
    }

    fn note_secured(&mut self, id: PlaceId) {
        self.places.all[id].wanted = None;
        self.timers.set(Timer::Place(id), self.now() + self.places.all[id].keep_for);
    }

    /// Recounts one marked place, and returns whether there was one.
    pub(super) fn tend_places(&mut self) -> bool {
        let Some(id) = self.places.marked.pop_first() else {
            self.note_room_for_places();
            return false;
        };
        self.follow_instance(id);
        self.recount_place(id);
        self.pursue_place(id, false);
        true
    }

    /// A replacement that has been allocated elsewhere takes its place along.
    fn follow_instance(&mut self, id: PlaceId) {
        let (place, kept) = (&self.places.all[id], self.kept_node(id));
        let is_new = |(ask, _): &(AskId, Slot)| self.asks[*ask].key != place.replaces;
        let newest = self.allocations_in(id).filter(is_new).last().filter(|_| place.kept.is_some());
        if let Some((_, (node, shape))) = newest.filter(|(_, (node, _))| Some(*node) != kept) {
            let size = self.cluster.shapes[shape].size.iter().collect();
            self.set_kept(id, self.cluster.nodes[node].name.clone(), &size);
        }
    }

    /// Holds what the instance does not occupy. It changes nothing if that is held already.
    fn recount_place(&mut self, id: PlaceId) {
        let (app, size, node) = (self.owner_of_place(id), self.kept_size(id), self.kept_node(id));
        let beyond = |occupied: Total| -> Total {
            size.iter().map(|(kind, amount)| (kind, (amount - occupied.get(kind)).max(0))).collect()
        };
        let quota = app.map(|_| beyond(self.occupied(id, None))).unwrap_or_default();
        let room = node.map(|node| (node, beyond(self.occupied(id, Some(node)))));
        let room = room.filter(|(_, room)| !room.is_zero());
        let slot = room.map(|(node, room)| (node, self.plain_shape(&room)));

        let hold = self.hold_of_place(id);
        let is_held = self.slot_of_place(id) == slot
            && hold.map_or(quota.is_zero(), |hold| self.holds[hold].quota == quota)
            && (app.is_none() || !self.places.unowned.contains_key(&id));
        if !is_held {
            self.release_place(id);
            self.hold_place(id, slot, quota);
        }
        slot.into_iter().for_each(|(_, shape)| self.cluster.release_shape(shape));
    }

    fn hold_of_place(&self, id: PlaceId) -> Option<super::HoldId> {
        self.tickets[self.places.all[id].ticket?].hold
    }

    fn slot_of_place(&self, id: PlaceId) -> Option<Slot> {
        self.hold_of_place(id).and_then(|hold| self.slots(hold).next()).or(self
            .places
            .unowned
            .get(&id)
            .copied())
    }

    fn hold_place(&mut self, id: PlaceId, slot: Option<Slot>, quota: Total) {
        match (self.owner_of_place(id), slot) {
            (None, Some((node, shape))) => {
                self.cluster.shapes.retain(shape);
                self.cluster.hold(node, shape, Sign::Plus);
                self.places.unowned.insert(id, (node, shape));
            }
            (Some(app), _) if slot.is_some() || !quota.is_zero() => {
                let runs = slot.iter().map(|(_, shape)| (*shape, 1)).collect();
                let demand = Demand { runs, ..self.bare_demand(app, 0) };
                let ticket = self.add_ticket(app, demand, Work::Place(id), GATE_RANK);
                self.places.all[id].ticket = Some(ticket);
                let nodes = slot.iter().map(|(node, _)| *node).collect();
                let mut hold = Hold::new(ticket, 0, nodes, quota, self.apps[app].meters.clone());
                hold.firm = true;
                self.add_hold(hold);
            }
            _ => {}
        }
    }

    fn release_place(&mut self, id: PlaceId) {
        if let Some(ticket) = self.places.all[id].ticket.take() {
            self.drop_ticket(ticket);
        }
        if let Some((node, shape)) = self.places.unowned.remove(&id) {
            self.cluster.hold(node, shape, Sign::Minus);
            self.cluster.release_shape(shape);
            self.mark_freed(node);
        }
    }
}
