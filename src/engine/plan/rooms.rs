//! Tells the agenda how much there is of what parked tickets wait for.

use super::gate;
use crate::engine::agenda::{Demand, Offer, Rooms, Site};
use crate::engine::common::*;
use crate::engine::holds::{Hold, Holds};
use crate::engine::ledger::Ledger;
use crate::engine::nodes::{Capacity, Nodes};
use crate::resource::Kind;

pub(crate) struct CurrentRooms<'a>(pub &'a Nodes, pub &'a Ledger, pub &'a Holds);

impl CurrentRooms<'_> {
    /// A reservation may let a ticket in. A firm hold lets only those in who hold room there.
    fn open_room(&self, node: NodeId) -> Capacity {
        let is_all_firm = self.2.on(node).iter().all(|it| self.2[*it].is_firm());
        if is_all_firm { Capacity::Unheld } else { Capacity::Free }
    }
}

impl Rooms for CurrentRooms<'_> {
    fn layout(&self) -> u64 {
        self.0.layout()
    }

    fn queue_of(&self, quota: QuotaId) -> Option<QueueId> {
        Some(self.1.quotas().get(quota)?.queue)
    }

    fn group_of(&self, node: NodeId) -> Option<Option<GroupId>> {
        Some(self.0.all().get(node)?.group())
    }

    fn room(&self, cause: WakeCause, kind: Kind) -> Option<i128> {
        let Self(nodes, ledger, _) = *self;
        match cause {
            WakeCause::Node(node) => Some(nodes[node].room(self.open_room(node), kind)),
            WakeCause::Quota(quota) => ledger[quota].room(kind),
            WakeCause::Use(quota) => Some(-ledger[quota].staying(kind)),
            WakeCause::Shrinkage => Some(
                nodes.totals().foreign.get(kind) - nodes.totals().schedulable.capacity.get(kind),
            ),
            WakeCause::Room => Some(nodes.totals().schedulable.free.get(kind)),
            WakeCause::Gate(queue, passage) => {
                let gate = gate::Gate::new(nodes, ledger, queue, kind);
                Some(gate.limit()?.1 - gate.taken(passage))
            }
            _ => None,
        }
    }

    fn label_causes(&self, node: NodeId) -> impl Iterator<Item = WakeCause> {
        self.0.label_causes(node)
    }

    fn preemptors_on(&self, node: NodeId) -> impl Iterator<Item = TicketId> {
        let holds = self.2.on(node).iter().map(|it| &self.2[*it]);
        holds.filter(|it| it.is_firm()).filter_map(Hold::ticket)
    }

    fn offer(&self, on: Assignment) -> Offer {
        match self.0.lacks(on, self.open_room(on.0)) {
            Some(kind) => Offer::Short(kind, self.0[on.1].size.amount(kind)),
            None if !self.0.suits(on, None) || !self.0.has_ports_for(on) => Offer::Unsuited,
            None if self.0.has_gained_for(on) && self.0.peers_may_allow(on) => Offer::Fits,
            None => Offer::NoGain,
        }
    }

    fn domain_may_hold(&self, node: NodeId, demand: &Demand) -> bool {
        let Site::OneDomain(ladder) = &demand.site else { return true };
        let holds = |&(shape, count): &(ShapeId, u32)| {
            let copies = self.0.copies_around((node, shape), &ladder.keys[0]);
            copies.is_none_or(|copies| copies >= count.into())
        };
        demand.runs.iter().all(holds)
    }
}
