//! Room and quota kept for a ticket, and whom that binds.
//!
//! A firm hold keeps what a preemption frees. Any other is a reservation, which
//! yields to higher priority and to work that is known to end in time.

use std::cell::Cell;
use std::cmp::Reverse;

use foldhash::HashMap;

use super::fit::Seating;
use super::meters::{MeterId, Meters};
use super::tickets::TicketId;
use super::waits::Source;
use super::{AppId, Partition, QueueId};
use crate::engine::Time;
use crate::engine::cluster::{NodeId, ShapeId};
use crate::engine::collections::{Sign, id};
use crate::resource::{Kind, Total};

id!(HoldId);

pub(super) struct Hold {
    pub ticket: TicketId,
    pub firm: bool,
    /// Of two holds that compete, the older wins, so they cannot block each other.
    pub sequence: u64,
    /// A node for each member, or none while only quota is held.
    pub nodes: Seating,
    pub quota: Total,
    pub meters: Meters,
    /// Of a reservation: the leaf, user or group whose one reservation this is.
    pub counted_by: Option<MeterId>,
    /// Of a reservation: when it was made or last moved.
    pub since: Time,
    /// Of a firm hold: until when it stays even though nobody can be preempted for it.
    pub kept_until: Time,
    /// The earliest that it can be met, and the partition's sequence when that was found.
    met_at: Cell<Option<(u64, Time)>>,
}

/// Room on a node that is held for one member.
pub(super) type Slot = (NodeId, ShapeId);

impl Hold {
    pub fn new(
        ticket: TicketId,
        sequence: u64,
        nodes: Seating,
        quota: Total,
        meters: Meters,
    ) -> Self {
        let (firm, counted_by, since, kept_until, met_at) = Default::default();
        Self { ticket, firm, sequence, nodes, quota, meters, counted_by, since, kept_until, met_at }
    }
}

impl Partition {
    pub(super) fn slots(&self, id: HoldId) -> impl Iterator<Item = Slot> {
        let hold = &self.holds[id];
        hold.nodes.iter().copied().zip(self.demand_of(hold.ticket).shapes())
    }

    pub(super) fn firm_hold_of(&self, ticket: TicketId) -> Option<&Hold> {
        self.tickets[ticket].hold.map(|hold| &self.holds[hold]).filter(|hold| hold.firm)
    }

    /// Replaces any hold that the ticket has.
    pub(super) fn add_hold(&mut self, hold: Hold) {
        let ticket = hold.ticket;
        self.drop_hold_of(ticket);
        let id = self.holds.insert(hold);
        self.tickets[ticket].hold = Some(id);
        self.count_hold_quota(id, Sign::Plus);
        for (node, shape) in self.slots(id).collect::<Vec<_>>() {
            self.cluster.hold(node, shape, Sign::Plus);
            let holds = &mut self.cluster.nodes[node].holds;
            holds.extend((!holds.contains(&id)).then_some(id));
        }
        if !self.holds[id].firm && !self.holds[id].nodes.is_empty() {
            self.reserved.insert(id);
        }
        self.withdraw(super::LineKind::Starving, ticket);
        // It now sees room that others do not, so it must wait alone.
        self.enter_line(ticket);
    }

    pub(super) fn count_hold_quota(&mut self, id: HoldId, sign: Sign) {
        let hold = &mut self.holds[id];
        for &meter in &hold.meters {
            let meter = &mut self.meters[meter];
            meter.held.add_times(hold.quota.iter(), sign.times());
            if hold.firm {
                meter.held_firmly.add_times(hold.quota.iter(), sign.times());
            }
            if sign == Sign::Plus {
                meter.holds.insert(id);
            } else {
                meter.holds.remove(&id);
            }
        }
        if let Some(meter) = hold.counted_by {
            self.meters[meter].reservation = (sign == Sign::Plus).then_some(id);
        }
    }

    pub(super) fn drop_hold_of(&mut self, ticket: TicketId) {
        let Some(id) = self.tickets[ticket].hold.take() else { return };
        for (node, shape) in self.slots(id).collect::<Vec<_>>() {
            self.cluster.hold(node, shape, Sign::Minus);
            self.cluster.nodes[node].holds.retain(|other| *other != id);
            self.mark_freed(node);
        }
        self.count_hold_quota(id, Sign::Minus);
        let hold = self.holds.remove(id);
        for &meter in &hold.meters {
            self.ease_meter(meter);
            self.waits.signal(Source::Slots(meter));
        }
        hold.counted_by.into_iter().for_each(|meter| self.waits.signal(Source::Reservation(meter)));
        if self.reserved.remove(&id) {
            self.waits.signal(Source::Reservable);
        }
        self.preemption.note_change();
    }

    /// Takes a hold from a ticket that goes on waiting.
    pub(super) fn revoke(&mut self, id: HoldId) {
        let ticket = self.holds[id].ticket;
        self.drop_hold_of(ticket);
        self.enter_line(ticket);
        self.touch(self.tickets[ticket].app);
    }

    pub(super) fn drop_holds_on(&mut self, node: NodeId, is_meant: impl Fn(&Self, HoldId) -> bool) {
        for hold in self.cluster.nodes[node].holds.clone() {
            if is_meant(self, hold) {
                self.revoke(hold);
            }
        }
    }

    /// Whether a node would hold its part of a hold once its own allocations had ended.
    pub(super) fn can_be_met_on(&self, hold: HoldId, id: NodeId) -> bool {
        let (node, within) =
            (&self.cluster.nodes[id], self.demand_of(self.holds[hold].ticket).within());
        let shapes = || {
            self.slots(hold)
                .filter(|(on, _)| *on == id)
                .map(|(_, shape)| &self.cluster.shapes[shape])
        };
        let need: Total = shapes().flat_map(|shape| shape.size.iter()).collect();
        shapes().all(|shape| shape.unsuited(node, within).is_none())
            && need.iter().all(|(kind, amount)| {
                amount <= node.capacity.amount(kind) - node.foreign_used.get(kind)
            })
    }

    /// Compares priorities in different queues at their common ancestor.
    pub(super) fn outranks(
        &self,
        (a, queue_a): (i32, QueueId),
        (b, queue_b): (i32, QueueId),
    ) -> bool {
        let top = self.common_ancestor(queue_a, queue_b);
        self.carried(a, queue_a, top) > self.carried(b, queue_b, top)
    }

    pub(super) fn ticket_outranks(&self, a: TicketId, b: TicketId) -> bool {
        let [a, b] = [a, b]
            .map(|id| self.demand_of(id))
            .map(|demand| (demand.priority, demand.priority_domain));
        self.outranks(a, b)
    }

    pub(super) fn pinned_shape(&self, ticket: TicketId) -> Option<ShapeId> {
        self.demand_of(ticket).single().filter(|shape| self.cluster.shapes[*shape].is_pinned())
    }

    /// It requires a node or stands for a lost member, so it does not wait its turn to reserve.
    pub(super) fn is_pressing(&self, ticket: TicketId) -> bool {
        self.demand_of(ticket).urgent || self.pinned_shape(ticket).is_some()
    }

    /// Whether `asker` may displace a reservation of `holder`: lost members go first, then
    /// higher priority, then an ask that requires a node.
    pub(super) fn goes_before(&self, asker: TicketId, holder: TicketId) -> bool {
        let (mine, theirs) = (self.demand_of(asker), self.demand_of(holder));
        if mine.urgent != theirs.urgent {
            return mine.urgent;
        }
        // Between fences, ties are not transitive, and breaking them could go round in a circle.
        let is_tie =
            (mine.priority, mine.priority_domain) == (theirs.priority, theirs.priority_domain);
        self.ticket_outranks(asker, holder)
            || (is_tie && self.pinned_shape(asker).is_some() && self.pinned_shape(holder).is_none())
    }

    /// For a ticket without a hold, this depends on its demand alone.
    pub(super) fn binds(&self, id: HoldId, asker: TicketId) -> bool {
        let (hold, own) = (&self.holds[id], self.tickets[asker].hold.map(|own| &self.holds[own]));
        let is_older = own.is_some_and(|own| own.firm == hold.firm && own.sequence < hold.sequence);
        if hold.ticket == asker || hold.firm {
            return hold.ticket != asker && !is_older;
        }
        !(own.is_some_and(|own| own.firm)
            || self.goes_before(asker, hold.ticket)
            || (is_older && !self.goes_before(hold.ticket, asker))
            || self.is_no_smaller(asker, hold.ticket)
            || self.ends_before(asker, id))
    }

    /// Whenever such an ask fits, so does the holder, and scheduling order decides between them.
    pub(super) fn is_no_smaller(&self, asker: TicketId, holder: TicketId) -> bool {
        let shape =
            |ticket| self.demand_of(ticket).single().map(|shape| &self.cluster.shapes[shape]);
        let (Some(asker), Some(held)) =
            (shape(asker), shape(holder).filter(|_| !self.is_pressing(holder)))
        else {
            return false;
        };
        held.lacks(|kind| asker.size.amount(kind)).is_none()
    }

    pub(super) fn ends_before(&self, asker: TicketId, hold: HoldId) -> bool {
        self.demand_of(asker)
            .run_time
            .is_some_and(|run_time| self.now() + run_time <= self.met_at(hold))
    }

    /// The earliest that a reservation can be met. Work without a run time could end now.
    fn met_at(&self, id: HoldId) -> Time {
        let hold = &self.holds[id];
        if self.deadlines.is_empty() {
            return Time::default();
        }
        if let Some((_, time)) =
            hold.met_at.get().filter(|(sequence, _)| *sequence == self.sequence)
        {
            return time;
        }
        let mut needs: HashMap<NodeId, Total> = HashMap::default();
        for (node, shape) in self.slots(id) {
            needs.entry(node).or_default().add(self.cluster.shapes[shape].size.iter());
        }
        let on_nodes = needs.iter().map(|(node, need)| {
            let node = &self.cluster.nodes[*node];
            let timed = node.residents.iter().filter_map(|resident| {
                let deadline = self.apps[self.asks[resident.ask].app].deadline?;
                Some((deadline, self.cluster.shapes[resident.shape].size.iter().collect()))
            });
            let mut timed: Vec<(Time, Total)> = timed.collect();
            timed.sort_by_key(|(deadline, _)| Reverse(*deadline));
            let room = |kind| Some(node.capacity.amount(kind) - node.foreign_used.get(kind));
            last_in_the_way(need, room, timed.iter().map(|(deadline, size)| (*deadline, size)))
        });
        let in_quota =
            hold.meters.iter().filter(|meter| !self.meters[**meter].max.is_empty()).map(|meter| {
                let timed = self
                    .deadlines
                    .iter()
                    .rev()
                    .map(|(deadline, app)| (*deadline, &self.apps[*app]));
                let charged = timed.filter(|(_, app)| app.meters.contains(meter));
                let room = |kind| self.meters[*meter].max.get(kind).map(i128::from);
                last_in_the_way(
                    &hold.quota,
                    room,
                    charged.map(|(deadline, app)| (deadline, &app.allocated)),
                )
            });
        let time = on_nodes.chain(in_quota).flatten().max().unwrap_or_default();
        hold.met_at.set(Some((self.sequence, time)));
        time
    }

    /// Work that is known to end late may put a reservation off, and so let more be backfilled.
    pub(super) fn note_timed_work(&mut self, app: AppId, node: NodeId) {
        let Some(end) = self.apps[app].deadline.filter(|_| self.holds.len() > 0) else { return };
        let meters = self.apps[app].meters.iter().map(|meter| &self.meters[*meter]);
        let in_quota = meters.filter(|meter| !meter.max.is_empty()).flat_map(|meter| &meter.holds);
        let mut holds =
            self.cluster.nodes[node].holds.iter().chain(in_quota).map(|id| &self.holds[*id]);
        if holds.any(|hold| !hold.firm && hold.met_at.get().is_none_or(|(_, met_at)| met_at < end))
        {
            self.waits.signal(Source::Backfill);
        }
    }

    pub(super) fn quota_held(
        &self,
        meter: MeterId,
        kind: Kind,
        counts: impl Fn(HoldId) -> bool,
    ) -> i128 {
        let holds = self.meters[meter].holds.iter().filter(|hold| counts(**hold));
        holds.map(|hold| self.holds[*hold].quota.get(kind)).sum()
    }

    /// The held slots that do not bind a ticket, on nodes where that could matter to it.
    pub(super) fn holds_that_yield_to(&self, ticket: TicketId) -> Vec<Slot> {
        let own = self.tickets[ticket].hold.filter(|hold| self.holds[*hold].firm);
        let neighbours = own
            .iter()
            .flat_map(|own| &self.holds[*own].nodes)
            .flat_map(|node| &self.cluster.nodes[*node].holds);
        let mut firm: Vec<HoldId> =
            neighbours.copied().filter(|hold| self.holds[*hold].firm).collect();
        firm.sort_unstable();
        firm.dedup();
        let could_matter = |(node, _): &Slot| {
            let fits = |shape: ShapeId| {
                self.cluster.shapes[shape]
                    .lacks(|kind| self.cluster.nodes[*node].free(kind))
                    .is_none()
            };
            self.demand_of(ticket).runs.iter().any(|(shape, _)| fits(*shape))
        };
        let yielding =
            self.reserved.iter().copied().chain(firm).filter(|hold| !self.binds(*hold, ticket));
        yielding.flat_map(|hold| self.slots(hold)).filter(could_matter).collect()
    }

    pub(super) fn with_lifted<T>(
        &mut self,
        slots: &[Slot],
        look: impl FnOnce(&mut Self) -> T,
    ) -> T {
        slots.iter().for_each(|&(node, shape)| self.cluster.hold(node, shape, Sign::Minus));
        let seen = look(self);
        slots.iter().for_each(|&(node, shape)| self.cluster.hold(node, shape, Sign::Plus));
        seen
    }
}

/// The latest end among the work that must go before `need` fits. `latest_first` gives ends and sizes.
fn last_in_the_way<'a>(
    need: &Total,
    room: impl Fn(Kind) -> Option<i128>,
    mut latest_first: impl Iterator<Item = (Time, &'a Total)>,
) -> Option<Time> {
    let mut staying = Total::default();
    let in_the_way = latest_first.find(|(_, size)| {
        staying.add(size.iter());
        need.iter()
            .any(|(kind, amount)| room(kind).is_some_and(|room| staying.get(kind) + amount > room))
    });
    in_the_way.map(|(end, _)| end)
}
