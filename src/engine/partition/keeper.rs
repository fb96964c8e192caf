//! Keeps held room in step with the nodes, and the places of rollouts in step with their instances.

use super::checks;
use crate::engine::agenda::Agenda;
use crate::engine::api::PlaceSpec;
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind, Holds};
use crate::engine::ledger::Ledger;
use crate::engine::nodes::{Nodes, Trial};
use crate::engine::plan::place::{self, Instance, Need};
use crate::engine::plan::{Scene, View};
use crate::resource::{Name, Quantities, Total};

/// The part of the writer that changes only nodes and holds.
pub(super) struct Keeper<'a> {
    pub nodes: &'a mut Nodes,
    pub holds: &'a mut Holds,
    pub ledger: &'a mut Ledger,
    pub agenda: &'a Agenda,
    pub cx: &'a mut Context,
}

pub(super) fn add_hold(nodes: &mut Nodes, holds: &mut Holds, hold: Hold) -> HoldId {
    hold.assignments.iter().for_each(|(_, shape)| nodes.retain_shape(*shape));
    nodes.hold(&hold.assignments, hold.is_firm(), Sign::Plus);
    holds.add(hold)
}

/// For a hold that binds less than it did. Its ports come free with its room.
pub(super) fn signal_peers(nodes: &Nodes, cx: &mut Context, hold: &Hold) {
    let counters = hold.assignments.iter().flat_map(|(_, shape)| nodes.counters_apart(*shape));
    counters.for_each(|it| cx.signal(WakeCause::FewerPeers(it)));
}

impl Keeper<'_> {
    pub fn drop_hold(&mut self, id: HoldId) -> Hold {
        let hold = self.holds.remove(self.cx, id);
        self.nodes.hold(&hold.assignments, hold.is_firm(), Sign::Minus);
        signal_peers(self.nodes, self.cx, &hold);
        hold.assignments.iter().for_each(|(_, shape)| self.nodes.release_shape(*shape));
        hold
    }

    fn instance(&self, id: PlaceId) -> Instance<'_> {
        let Self { nodes, holds, ledger, agenda, cx } = self;
        Instance::new(View { nodes, ledger, holds, agenda, cx }, id)
    }

    fn can_count(&mut self, amounts: &Quantities) -> bool {
        checks::quantities((self.nodes, self.ledger), self.cx, "the place", amounts).is_ok()
    }

    pub fn keep_place(&mut self, spec: PlaceSpec) {
        // Without either, it could not be secured, and so would never expire.
        if spec.node.is_none() && self.ledger.app_named(&spec.application).is_none() {
            return;
        }
        let id = self.holds.places_mut().want(&spec);
        if let Some(node) = spec.node.filter(|_| self.can_count(&spec.resources)) {
            let size = self.nodes.kinds_mut().size(&spec.resources).iter().collect();
            self.set_kept(id, node, &size);
            self.holds.places_mut().note_secured(self.cx, id);
        }
    }

    /// With no instance, all of the application's. Returns whether there was any.
    pub fn remove_places(&mut self, application: &Name, instance: Option<u32>) -> bool {
        let ids = self.holds.places().of(application, instance);
        for &id in &ids {
            self.holds.of_place(id).map(|hold| self.drop_hold(hold));
            let shape = self.holds.places_mut().remove(self.cx, id);
            shape.into_iter().for_each(|shape| self.nodes.release_shape(shape));
        }
        !ids.is_empty()
    }

    /// Finds or makes a shape without constraints, which the caller must release.
    fn plain_shape(&mut self, size: &Total) -> ShapeId {
        self.nodes.shape(&self.nodes.kinds().quantities(size.iter()), None)
    }

    fn set_kept(&mut self, id: PlaceId, node: Name, size: &Total) {
        let shape = self.plain_shape(size);
        if let Some(old) = self.holds.places_mut().keep(id, node, shape) {
            self.nodes.release_shape(old);
        }
    }

    /// Holds what the instance does not occupy. It changes nothing if that is held already.
    pub fn recount(&mut self, id: PlaceId) {
        if let Some((node, shape)) = self.instance(id).moved_to() {
            let size = self.nodes[shape].size.iter().collect();
            self.set_kept(id, self.nodes[node].name.clone(), &size);
        }
        let instance = self.instance(id);
        let (app, within, (room, need)) = (instance.app, instance.within(), instance.vacancy());
        let room = room.map(|(node, room)| (node, self.plain_shape(&room)));
        let assignments: Assignments = room.into_iter().collect();
        let is_wanted = room.is_some() || !need.is_zero();
        let is_same = |it: &Hold| it.assignments == assignments && it.need == need && it.app == app;
        let own = self.holds.of_place(id);
        if own.map_or(is_wanted, |own| !is_same(&self.holds[own])) {
            own.map(|own| self.drop_hold(own));
            if is_wanted {
                let quotas = app.map(|app| self.ledger[app].quotas.clone()).unwrap_or_default();
                // It is older than any other hold, and so binds all work.
                let (kind, sequence) = (HoldKind::Rollout(id), 0);
                let (outlook, spare) = Default::default();
                let hold =
                    Hold { kind, app, sequence, assignments, within, need, quotas, outlook, spare };
                add_hold(self.nodes, self.holds, hold);
            }
        }
        room.into_iter().for_each(|(_, shape)| self.nodes.release_shape(shape));
    }

    /// Secures a place, or returns the replacement that can start in it. Unless it `may_grow`, only within what it has.
    pub fn pursue(&mut self, id: PlaceId, may_grow: bool) -> Option<(AskId, NodeId)> {
        self.holds.places_mut().set_wanting(id, None, false);
        let need = self.instance(id).need()?;
        if need.resources.iter().all(|(_, amount)| amount == 0) || !self.can_count(&need.resources)
        {
            return None;
        }
        let (is_due, may_grow) = (!may_grow, may_grow && !self.instance(id).is_on_hold());
        let shape = self.nodes.shape(&need.resources, need.details.as_deref());
        let app = &self.ledger[need.app];
        let lacks_slot =
            !app.has_slot && app.quotas.iter().any(|it| self.ledger[*it].is_out_of_slots());
        let has_quota = !(lacks_slot && need.replacement.is_some())
            && self.instance(id).lacks_quota(&need, may_grow).is_none();
        let Self { nodes, holds, ledger, agenda, cx } = self;
        let mut scene = Scene { nodes: Trial::new(nodes), ledger, holds, agenda, cx };
        let node = has_quota.then(|| place::find_node(&mut scene, id, shape, may_grow)).flatten();
        drop(scene);
        // The node decides the model, which has a quota too.
        let node = node.filter(|node| {
            let on_node = self.nodes.shape_on((*node, shape));
            let resources = self.nodes.kinds().quantities(self.nodes[on_node].size.iter());
            self.nodes.release_shape(on_node);
            self.instance(id)
                .lacks_quota(&Need { resources, details: None, ..need }, may_grow)
                .is_none()
        });
        if let Some(node) = node {
            let had = self.instance(id).had_on(node);
            let on_node = self.nodes.shape_on((node, shape));
            let more = self.nodes[on_node]
                .size
                .iter()
                .map(|(kind, it)| (kind, (it - had.get(kind)).max(0)));
            let size = had.iter().chain(more).collect();
            self.nodes.release_shape(on_node);
            self.set_kept(id, self.nodes[node].name.clone(), &size);
            if need.replacement.is_none() {
                self.holds.places_mut().note_secured(self.cx, id);
            }
            self.holds.places_mut().mark([id]);
        } else {
            self.holds.places_mut().set_wanting(id, Some(need.priority), is_due);
        }
        self.nodes.release_shape(shape);
        need.replacement.zip(node)
    }
}
