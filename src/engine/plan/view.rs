//! What a planner is given: all the owners, to read.

use std::time::Duration;

use crate::engine::agenda::{Agenda, Demand, Ticket};
use crate::engine::api::{Allocation, AskSpec, Decision, Subject, Time};
use crate::engine::collections::indexed;
use crate::engine::common::*;
use crate::engine::holds::{Hold, Holds};
use crate::engine::ledger::{Application, Ask, Ledger, Placement, Queue, Quota};
use crate::engine::nodes::{Holder, Node, Nodes, Shape, Trial};
use crate::resource::{Name, Total, Vector};

#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub nodes: &'a Nodes,
    pub ledger: &'a Ledger,
    pub holds: &'a Holds,
    pub agenda: &'a Agenda,
    pub cx: &'a Context,
}

indexed!(View<'_> {
    NodeId => nodes: Node,
    ShapeId => nodes: Shape,
    QueueId => ledger: Queue,
    QuotaId => ledger: Quota,
    AppId => ledger: Application,
    AskId => ledger: Ask,
    HoldId => holds: Hold,
    TicketId => agenda: Ticket,
});

/// A view whose nodes can be changed on trial.
pub(crate) struct Scene<'a> {
    pub nodes: Trial<'a>,
    pub ledger: &'a Ledger,
    pub holds: &'a Holds,
    pub agenda: &'a Agenda,
    pub cx: &'a Context,
}

impl Scene<'_> {
    pub fn view(&self) -> View<'_> {
        let Self { ledger, holds, agenda, cx, .. } = *self;
        View { nodes: &self.nodes, ledger, holds, agenda, cx }
    }

    /// What is done in it is undone when it is dropped.
    pub fn trial(&mut self) -> Scene<'_> {
        let Self { ledger, holds, agenda, cx, .. } = *self;
        Scene { nodes: self.nodes.nested(), ledger, holds, agenda, cx }
    }
}

impl<'a> View<'a> {
    pub fn demand(self, ticket: TicketId) -> &'a Demand {
        self.agenda.demand_of(ticket)
    }

    pub fn app_of(self, ticket: TicketId) -> &'a Application {
        &self.ledger[self[ticket].app]
    }

    pub fn leaf_of(self, ticket: TicketId) -> &'a Queue {
        self.ledger.leaf_of(self[ticket].app)
    }

    pub fn hold_of(self, ticket: TicketId) -> Option<&'a Hold> {
        self.holds.of(ticket).map(|hold| &self.holds[hold])
    }

    pub fn firm_hold_of(self, ticket: TicketId) -> Option<&'a Hold> {
        self.hold_of(ticket).filter(|hold| hold.is_firm())
    }

    pub fn size(self, ask: AskId) -> &'a Vector {
        &self.nodes[self[ask].shape].size
    }

    /// What a ticket's members come to.
    pub fn size_of(self, ticket: TicketId) -> Total {
        self.size_of_members(self.demand(ticket))
    }

    fn size_of_members(self, demand: &Demand) -> Total {
        let mut total = Total::default();
        for &(shape, count) in &demand.runs {
            total.add_times(self[shape].size.iter(), count as i32);
        }
        total
    }

    /// The quota and room that must be there: the members, and no less than the minimum.
    pub fn need(self, ticket: TicketId) -> Total {
        self.need_of(self[ticket].demand())
    }

    pub fn need_of(self, demand: DemandId) -> Total {
        let demand = &self.agenda[demand];
        let mut need = self.size_of_members(demand);
        for (kind, amount) in demand.minimum.iter() {
            need.add([(kind, (amount - need.get(kind)).max(0))].into_iter());
        }
        need
    }

    /// The shape of a ticket for one ask that requires a node.
    pub fn pinned_shape(self, ticket: TicketId) -> Option<ShapeId> {
        self.demand(ticket).single().filter(|shape| self[*shape].is_pinned())
    }

    pub fn has_pinned_member(self, ticket: TicketId) -> bool {
        self.demand(ticket).runs.iter().any(|(shape, _)| self[*shape].is_pinned())
    }

    pub fn has_peer_rules(self, ticket: TicketId) -> bool {
        self.demand(ticket).runs.iter().any(|(shape, _)| self[*shape].has_peer_rules())
    }

    /// Whether it is one ask, and a change of its peers may matter to many who wait.
    pub fn is_of_vast_service(self, ticket: TicketId) -> bool {
        self.demand(ticket).single().is_some_and(|it| self.nodes.is_in_vast_service(it))
    }

    /// Whether room is held for an application's gang or minimum.
    pub fn holds_its_minimum(self, app: AppId) -> bool {
        self.agenda[app].all_at_once.is_some_and(|ticket| self.holds.of(ticket).is_some())
    }

    /// What an application has that comes free once the shim confirms.
    pub fn leaving_of(self, app: AppId) -> Total {
        let asks = self[app].asks.iter().take_while(|_| self[app].unconfirmed > 0);
        self.nodes.size_of(asks.filter(|ask| self[**ask].is_leaving()).map(|ask| self[*ask].shape))
    }

    pub fn waiting_since(self, ticket: TicketId) -> Option<Time> {
        self[ticket].work.since(|head| self[head].arrived)
    }

    /// `waited` is `None` where this only echoes a known or recovered allocation.
    #[inline]
    pub fn allocation(self, id: AskId, waited: Option<Duration>) -> Option<Decision> {
        let ask = &self[id];
        Some(Decision::Allocated(Allocation {
            key: ask.key.clone(),
            application: self[ask.app].spec.id.clone(),
            node: self[ask.node()?].name.clone(),
            resources: self[ask.shape].quantities.clone(),
            devices: self.devices_of(id),
            task_group: ask.task_group().cloned().unwrap_or_default(),
            flags: ask.flags,
            waited,
        }))
    }

    /// What a shim would send to replay it.
    pub fn ask_spec(self, id: AskId) -> AskSpec {
        let ask = &self[id];
        AskSpec {
            key: ask.key.clone(),
            application: self[ask.app].spec.id.clone(),
            partition: self.ledger.settings().name.clone(),
            resources: self[ask.shape].quantities.clone(),
            priority: ask.priority,
            node: ask.node().map(|node| self[node].name.clone()),
            created: Some(ask.created),
            started: ask.placement().map(|placement| placement.since),
            devices: self.devices_of(id).into(),
            foreign: false,
            flags: ask.flags,
            details: ask.details.clone(),
        }
    }

    /// What runs goes first, in the order in which it started, and then what waits.
    pub fn order_of_replay(self, id: AskId) -> (bool, u64) {
        let resident = |it: Placement| self[it.node].residents[it.resident as usize].sequence;
        self[id].placement().map_or((true, self[id].sequence), |it| (false, resident(it)))
    }

    pub fn devices_of(self, id: AskId) -> Vec<Name> {
        let on = self[id].assignment().filter(|(_, shape)| !self[*shape].gpus.is_empty());
        on.map_or_else(Vec::new, |on| self.nodes.devices_of(on, &Holder::Ask(id)))
    }

    pub fn ask_subject(self, id: AskId) -> Subject {
        let node = self[id].node().map(|node| self[node].name.clone()).unwrap_or_default();
        Subject { key: self[id].key.clone(), node, ..self.ledger.app_subject(self[id].app) }
    }

    pub fn ticket_subject(self, id: TicketId) -> Subject {
        match (self[id].work.head(), self.demand(id).shapes().nth(1)) {
            (Some(ask), None) => self.ask_subject(ask),
            _ => self.ledger.app_subject(self[id].app),
        }
    }
}
