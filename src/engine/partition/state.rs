//! A partition's four owners, and the changes that keep tickets, shapes and holds in step.

use smallvec::SmallVec;

use super::keeper::{self, Keeper};
use crate::engine::agenda::{Agenda, Demand, Demands, Work};
use crate::engine::api::Time;
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind, Holds};
use crate::engine::ledger::Ledger;
use crate::engine::nodes::{Capacity, Nodes, Trial};
use crate::engine::plan::preemption::Shortlists;
use crate::engine::plan::{Scene, View, demand, models};
use crate::resource::Total;

/// In long work, a change to an ask takes about as long as so many looks at one.
pub(super) const LOOKS_PER_CHANGE: usize = 64;

#[derive(Clone, Default)]
pub(crate) struct Partition {
    pub(super) nodes: Nodes,
    pub(super) ledger: Ledger,
    pub(super) holds: Holds,
    pub(super) agenda: Agenda,
    /// A cache, for searches for victims.
    pub(super) shortlists: Shortlists,
}

impl Partition {
    pub fn view<'a>(&'a self, cx: &'a Context) -> View<'a> {
        let Self { nodes, ledger, holds, agenda, .. } = self;
        View { nodes, ledger, holds, agenda, cx }
    }

    pub fn scene<'a>(&'a mut self, cx: &'a Context) -> Scene<'a> {
        let Self { nodes, ledger, holds, agenda, .. } = self;
        Scene { nodes: Trial::new(nodes), ledger, holds, agenda, cx }
    }

    /// The agenda, once it has absorbed what the other owners have reported.
    pub fn agenda(&mut self, cx: &mut Context) -> &mut Agenda {
        self.agenda.absorb(cx);
        &mut self.agenda
    }

    pub(super) fn keeper<'a>(&'a mut self, cx: &'a mut Context) -> Keeper<'a> {
        let Self { nodes, ledger, holds, agenda, .. } = self;
        Keeper { nodes, ledger, holds, agenda, cx }
    }

    pub(super) fn add_ticket(
        &mut self,
        cx: &mut Context,
        app: AppId,
        demand: Demand,
        work: Work,
    ) -> TicketId {
        let demands = self.by_model(cx, app, demand);
        self.agenda(cx).add_ticket(app, demands, work)
    }

    /// The demands of a ticket, whose shapes the caller must release.
    fn by_model(&mut self, cx: &Context, app: AppId, demand: Demand) -> Demands {
        let shapes = demand.runs.iter().map(|(shape, _)| *shape);
        let models =
            self.nodes.has_models().then(|| models::choices(self.view(cx), app, shapes.clone()));
        let Some(models) = models.filter(|models| !models.is_empty()) else {
            shapes.for_each(|shape| self.nodes.retain_shape(shape));
            return Demands::from_buf([demand]);
        };
        let of_model = |model| {
            let runs = demand.runs.iter().map(|&(shape, count)| {
                let model = self.nodes.models_for(shape).find(|it| *it == model);
                (self.nodes.with_model(shape, model), count)
            });
            Demand { runs: runs.collect(), ..demand.clone() }
        };
        models.into_iter().map(of_model).collect()
    }

    fn shapes_of(&self, id: TicketId) -> SmallVec<[ShapeId; 2]> {
        let runs = self.agenda[id].demands.iter().flat_map(|demand| &self.agenda[*demand].runs);
        runs.map(|(shape, _)| *shape).collect()
    }

    fn drop_proxies(&mut self, cx: &mut Context, id: TicketId) {
        if self.agenda[id].proxies.is_some() {
            self.agenda(cx).leave_lines(id);
            self.agenda.drop_proxies(id).into_iter().for_each(|it| self.nodes.release_shape(it));
        }
    }

    pub(super) fn drop_ticket(&mut self, cx: &mut Context, id: TicketId) {
        self.drop_hold_of(cx, id);
        self.drop_proxies(cx, id);
        let shapes = self.shapes_of(id);
        self.agenda(cx).remove_ticket(id);
        shapes.into_iter().for_each(|shape| self.nodes.release_shape(shape));
    }

    /// A ticket whose demand changes is tried afresh. It keeps its hold if only its minimum is another.
    pub(super) fn set_demand(&mut self, cx: &mut Context, id: TicketId, new: Demand) {
        let (new, shapes) = (self.by_model(cx, self.agenda[id].app, new), self.shapes_of(id));
        let old = || self.agenda[id].demands.iter().map(|demand| &self.agenda[*demand]);
        if !old().eq(&new) {
            let minimum = &self.agenda.demand_of(id).minimum;
            let as_before = |it: &Demand| Demand { minimum: minimum.clone(), ..it.clone() };
            if !old().cloned().eq(new.iter().map(as_before)) {
                self.drop_hold_of(cx, id);
            }
            self.drop_proxies(cx, id);
            self.agenda(cx).set_demands(id, new);
        }
        shapes.into_iter().for_each(|shape| self.nodes.release_shape(shape));
    }

    /// Has all of an application's tickets tried afresh, because the rules for it have changed.
    pub(super) fn reconsider(&mut self, cx: &mut Context, app: AppId) {
        self.ledger.drop_claims(cx, app);
        for id in self.agenda(cx).tickets_of(app) {
            self.agenda(cx).leave_lines(id);
            self.agenda.doubt(id);
            if let Work::Each { key, .. } = self.agenda[id].work {
                self.set_demand(cx, id, demand::of_lane(self.view(cx), app, key));
            }
            self.agenda(cx).enter_line(id);
        }
        self.ledger.touch(app);
    }

    /// Has a few applications reconsidered before the next placement. Many are between placements,
    /// and each before it starts anything. Returns whether they are few.
    pub(super) fn reconsider_soon(&mut self, cx: &mut Context, apps: &[AppId]) -> bool {
        let most = cx.limits.asks_at_once();
        let work = apps.iter().take(most + 1).map(|app| self.ledger[*app].pending_asks.max(1));
        let are_few = apps.len() == 1 || work.sum::<u64>() <= most as u64;
        for &app in apps {
            self.ledger.drop_claims(cx, app);
            self.ledger.note_reconfigured(app);
            if are_few {
                self.ledger.unsettle(app);
            }
        }
        are_few
    }

    /// Replaces any hold that the ticket has. It keeps its age if it is of the same kind.
    pub(super) fn hold_for(&mut self, cx: &mut Context, ticket: TicketId, mut hold: Hold) {
        let own = self.view(cx).hold_of(ticket).filter(|own| own.is_firm() == hold.is_firm());
        hold.sequence = own.map(|own| own.sequence).unwrap_or_else(|| cx.next_sequence());
        self.drop_hold_of(cx, ticket);
        keeper::add_hold(&mut self.nodes, &mut self.holds, hold);
        cx.signal(WakeCause::Backfill);
        self.agenda(cx).note_held(ticket);
    }

    pub(super) fn drop_hold_of(&mut self, cx: &mut Context, ticket: TicketId) {
        if let Some(hold) = self.holds.of(ticket) {
            self.keeper(cx).drop_hold(hold);
        }
    }

    /// Tells the accounts how much of what is held stands idle.
    pub(super) fn meter_held_room(&mut self, now: Time) {
        while let Some(id) = self.nodes.next_held_changed() {
            let (mut left, mut kept) = (Total::default(), Vec::new());
            if let Some(node) = self.nodes.all().get(id) {
                left.add(
                    node.held
                        .iter()
                        .map(|(kind, _)| (kind, node.unused(Capacity::Free, kind).max(0))),
                );
            }
            for hold in self.holds.on(id).iter().map(|hold| &self.holds[*hold]) {
                let here = hold.assignments.iter().filter(|(node, _)| *node == id);
                let size = self.nodes.size_of(here.map(|(_, shape)| *shape));
                let idle: Total =
                    size.iter().map(|(kind, it)| (kind, it.min(left.get(kind)))).collect();
                left.subtract(idle.iter());
                kept.extend(hold.app.map(|app| (app, idle)));
            }
            self.ledger.meter_kept(now, id, kept);
        }
    }

    /// Takes a hold from an owner that goes on waiting.
    pub(super) fn revoke(&mut self, cx: &mut Context, id: HoldId) {
        let hold = self.keeper(cx).drop_hold(id);
        match hold.kind {
            HoldKind::Rollout(place) => self.holds.places_mut().mark([place]),
            _ => hold.ticket().into_iter().for_each(|ticket| self.agenda(cx).enter_line(ticket)),
        }
        hold.app.into_iter().for_each(|app| self.ledger.touch(app));
    }
}
