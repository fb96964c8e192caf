//! Finds room for a rollout's place.
//!
//! What an instance has already is its own, against any priority. For more it
//! waits behind work of higher priority, and it neither reserves nor preempts.

use std::sync::Arc;

use super::view::{Scene, View};
use crate::engine::api::{AskDetails, Domain};
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::ledger::{Ask, AskState};
use crate::engine::nodes::{Capacity, Node, Search};
use crate::resource::{Kind, Quantities, Total};

/// One place, with all that is known about its instance.
#[derive(Clone, Copy)]
pub(crate) struct Instance<'a> {
    view: View<'a>,
    id: PlaceId,
    pub app: Option<AppId>,
}

/// What room is to be found for.
pub(crate) struct Need {
    pub app: AppId,
    pub resources: Quantities,
    pub details: Option<Arc<AskDetails>>,
    pub priority: i32,
    /// Set once that has been asked for, and the old allocation has gone.
    pub replacement: Option<AskId>,
}

/// The place of the instance that an ask names, if there is one.
pub(crate) fn of_ask(view: View, ask: AskId) -> Option<PlaceId> {
    let (places, ask) = (view.holds.places(), &view[ask]);
    let instance = (places.len() > 0).then(|| ask.instance())??;
    places.of(&view[ask.app].spec.id, Some(instance)).pop()
}

impl<'a> Instance<'a> {
    pub fn new(view: View<'a>, id: PlaceId) -> Self {
        Self { view, id, app: view.ledger.app_named(&view.holds.places()[id].application) }
    }

    fn asks(self) -> impl Iterator<Item = AskId> {
        let instance = Some(self.view.holds.places()[self.id].instance);
        self.app.into_iter().flat_map(move |app| self.view.ledger.instance(app, instance))
    }

    /// One that the scheduler is releasing is left out, since its room is promised to others.
    pub fn allocations(self) -> impl Iterator<Item = (AskId, Assignment)> {
        let staying = self.asks().filter(move |ask| self.view[*ask].releasing().is_none());
        staying.filter_map(move |ask| Some((ask, self.view[ask].assignment()?)))
    }

    /// What it occupies on one node, or with `None` on all.
    fn occupied(self, on: Option<NodeId>) -> Total {
        let there = self.allocations().filter(|(_, (node, _))| on.is_none_or(|on| on == *node));
        self.view.nodes.size_of(there.map(|(_, (_, shape))| shape))
    }

    fn kept_node(self) -> Option<NodeId> {
        self.view.nodes.named(self.view.holds.places()[self.id].node()?)
    }

    fn held(self) -> Option<Assignment> {
        self.view[self.view.holds.of_place(self.id)?].assignments.first().copied()
    }

    /// What is its own on a node, occupied or held.
    pub fn had_on(self, node: NodeId) -> Total {
        let mut had = self.occupied(Some(node));
        let held = self.held().filter(|(on, _)| *on == node);
        held.into_iter().for_each(|(_, shape)| had.add(self.view[shape].size.iter()));
        had
    }

    /// Where its replacement runs, if that is not in the place. The place then follows.
    pub fn moved_to(self) -> Option<Assignment> {
        let place = &self.view.holds.places()[self.id];
        let new = self.allocations().filter(|(ask, _)| self.view[*ask].key != place.replaces);
        let (_, (node, shape)) = new.last().filter(|_| place.kept.is_some())?;
        (Some(node) != self.kept_node()).then_some((node, shape))
    }

    /// The part of its place that it does not occupy: on the node, and of quota.
    pub fn vacancy(self) -> (Option<(NodeId, Total)>, Total) {
        let kept = self.view.holds.places()[self.id].kept.iter().map(|(_, shape)| *shape);
        let size = self.view.nodes.size_of(kept);
        let beyond = |occupied: Total| -> Total {
            size.iter().map(|(kind, amount)| (kind, (amount - occupied.get(kind)).max(0))).collect()
        };
        let room = self.kept_node().map(|node| (node, beyond(self.occupied(Some(node)))));
        let quota = self.app.map(|_| beyond(self.occupied(None))).unwrap_or_default();
        (room.filter(|(_, room)| !room.is_zero()), quota)
    }

    pub fn within(self) -> Option<Domain> {
        self.view[self.app?].domain().cloned()
    }

    /// On hold, an instance that does not run gets no more room than its place has.
    pub fn is_on_hold(self) -> bool {
        self.app.is_some_and(|app| self.view.ledger.holder_of(app).is_some())
            && self.allocations().next().is_none()
    }

    pub fn need(self) -> Option<Need> {
        let (view, place, app) = (self.view, &self.view.holds.places()[self.id], self.app?);
        let like = |id: AskId| Need {
            app,
            resources: view[view[id].shape].quantities.clone(),
            details: view[id].details.clone(),
            priority: view[id].priority,
            replacement: None,
        };
        let current = self.allocations().last().map(|(ask, _)| ask);
        let Some(wanted) = &place.wanted else {
            let is_ready = |ask: &Ask| {
                matches!(ask.state, AskState::Queued(_))
                    && ask.key != place.replaces
                    && !ask.flags.placeholder
            };
            let ready =
                self.asks().find(|ask| is_ready(&view[*ask])).filter(|_| current.is_none())?;
            return Some(Need { replacement: Some(ready), ..like(ready) });
        };
        // The replacement's constraints are not known yet, so those of the instance or a sibling stand in.
        let sibling = || {
            let mut need = like(view.ledger.instance(app, None).next()?);
            need.details
                .iter_mut()
                .for_each(|it| Arc::make_mut(it).constraints.required_node = None);
            Some(need)
        };
        let resources = wanted.clone();
        Some(match current.or_else(|| self.asks().last()).map(like).or_else(sibling) {
            Some(like) if wanted.is_empty() => like,
            Some(like) => Need { resources, ..like },
            None => Need { app, resources, details: None, priority: 0, replacement: None },
        })
    }

    /// The first quota and kind with too little, and how much is left for the instance.
    pub fn lacks_quota(self, need: &Need, may_grow: bool) -> Option<(QuotaId, Kind, i128)> {
        let (view, occupied) = (self.view, self.occupied(None));
        let hold = view.holds.of_place(self.id);
        need.resources.exact().filter(|(_, amount)| *amount > 0).find_map(|(name, amount)| {
            let kind = view.nodes.kinds().find(name)?;
            let had = occupied.get(kind) + hold.map_or(0, |hold| view[hold].need.get(kind));
            view[need.app].quotas.iter().find_map(|&quota| {
                let room = view[quota].room(kind)?;
                let more =
                    if may_grow { (room - view.holds[quota].total.get(kind)).max(0) } else { 0 };
                let left = (had + more).min(room + occupied.get(kind));
                (left < amount.into()).then_some((quota, kind, left))
            })
        })
    }

    /// Whether a ticket goes before this place's wish to grow.
    pub fn yields_to(self, first: TicketId, priority: i32) -> bool {
        let (view, demand) = (self.view, self.view.demand(first));
        let theirs = (demand.priority, demand.priority_domain);
        self.app.is_some_and(|it| {
            demand.urgent || view.ledger.outranks(theirs, (priority, view[it].queue))
        })
    }
}

/// The node that a place has, if that will do, and else the best other. Unless it `may_grow`, only its own room counts.
pub(crate) fn find_node(
    scene: &mut Scene,
    id: PlaceId,
    shape: ShapeId,
    may_grow: bool,
) -> Option<NodeId> {
    let instance = Instance::new(scene.view(), id);
    let own: Vec<(AskId, Assignment)> = instance.allocations().collect();
    let homes = instance.kept_node().into_iter().chain(own.iter().map(|(_, (node, _))| *node));
    let homes: Vec<_> = homes.map(|node| (node, instance.had_on(node))).collect();
    let (held, within) = (instance.held(), instance.within());

    let (mut nodes, within) = (scene.nodes.nested(), within.as_ref());
    nodes.prepare(shape);
    own.into_iter().for_each(|(ask, on)| nodes.count_resident(ask, on, Sign::Minus));
    nodes.lift(held);
    let home = homes.iter().find(|(home, had)| {
        let room = |node: &Node, kind| {
            let unheld = if may_grow { node.room(Capacity::Unheld, kind) } else { 0 };
            had.get(kind).max(unheld).min(node.room(Capacity::Free, kind))
        };
        nodes.check_with((*home, shape), within, room).is_ok()
    });
    let elsewhere = || may_grow.then(|| nodes.find(shape, Search { within, pack: false }))?;
    home.map(|(node, _)| *node).or_else(elsewhere)
}
