//! A partition's four owners, and the changes that keep tickets, shapes and holds in step.

use super::keeper::{self, Keeper};
use crate::engine::agenda::{Agenda, Demand, Work};
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind, Holds};
use crate::engine::ledger::Ledger;
use crate::engine::nodes::{Nodes, Trial};
use crate::engine::plan::{Scene, View, demand};

#[derive(Clone, Default)]
pub(crate) struct Partition {
    pub(super) nodes: Nodes,
    pub(super) ledger: Ledger,
    pub(super) holds: Holds,
    pub(super) agenda: Agenda,
}

impl Partition {
    pub fn view<'a>(&'a self, cx: &'a Context) -> View<'a> {
        let Self { nodes, ledger, holds, agenda } = self;
        View { nodes, ledger, holds, agenda, cx }
    }

    pub fn scene<'a>(&'a mut self, cx: &'a Context) -> Scene<'a> {
        let Self { nodes, ledger, holds, agenda } = self;
        Scene { nodes: Trial::new(nodes), ledger, holds, agenda, cx }
    }

    /// The agenda, once it has absorbed what the other owners have reported.
    pub fn agenda(&mut self, cx: &mut Context) -> &mut Agenda {
        self.agenda.absorb(cx);
        &mut self.agenda
    }

    pub(super) fn keeper<'a>(&'a mut self, cx: &'a mut Context) -> Keeper<'a> {
        let Self { nodes, ledger, holds, agenda } = self;
        Keeper { nodes, ledger, holds, agenda, cx }
    }

    pub(super) fn add_ticket(
        &mut self,
        cx: &mut Context,
        app: AppId,
        demand: Demand,
        work: Work,
    ) -> TicketId {
        demand.runs.iter().for_each(|(shape, _)| self.nodes.retain_shape(*shape));
        self.agenda(cx).add_ticket(app, demand, work)
    }

    pub(super) fn drop_ticket(&mut self, cx: &mut Context, id: TicketId) {
        self.drop_hold_of(cx, id);
        let runs = self.agenda.demand_of(id).runs.clone();
        self.agenda(cx).remove_ticket(id);
        runs.into_iter().for_each(|(shape, _)| self.nodes.release_shape(shape));
    }

    /// A ticket whose demand changes is tried afresh. It keeps its hold if only its minimum is another.
    pub(super) fn set_demand(&mut self, cx: &mut Context, id: TicketId, new: Demand) {
        let old = self.agenda.demand_of(id).clone();
        if old == new {
            return;
        }
        if old != (Demand { minimum: old.minimum.clone(), ..new.clone() }) {
            self.drop_hold_of(cx, id);
        }
        new.runs.iter().for_each(|(shape, _)| self.nodes.retain_shape(*shape));
        self.agenda(cx).set_demand(id, new);
        old.runs.into_iter().for_each(|(shape, _)| self.nodes.release_shape(shape));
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
