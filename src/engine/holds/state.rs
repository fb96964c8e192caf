//! All the holds of a partition, by ticket, node and quota.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::hold::{Hold, HoldKind};
use super::places::Places;
use crate::engine::api::Time;
use crate::engine::collections::{Arena, SideTable, Sign, indexed};
use crate::engine::common::*;
use crate::resource::Total;

#[derive(Clone, Default)]
pub(crate) struct Holds {
    holds: Arena<HoldId, Hold>,
    of_ticket: SideTable<TicketId, Option<HoldId>>,
    of_place: SideTable<PlaceId, Option<HoldId>>,
    on_node: SideTable<NodeId, SmallVec<[HoldId; 2]>>,
    in_quota: SideTable<QuotaId, HeldQuota>,
    /// The reservations that have nodes.
    reserved: BTreeSet<HoldId>,
    reservations: usize,
    moves: BTreeSet<(Option<AppId>, HoldId)>,
    places: Places,
}

indexed!(Holds { HoldId => holds: Hold, QuotaId => in_quota: HeldQuota, });

#[derive(Clone, Default)]
pub(crate) struct HeldQuota {
    pub total: Total,
    /// The part of `total` that firm holds keep.
    pub firm: Total,
    /// The part of `firm` that rollouts and moves keep.
    pub for_places: Total,
    pub places: BTreeSet<HoldId>,
    /// By their sequence numbers.
    pub preemptions: BTreeSet<(u64, HoldId)>,
    pub reservations: BTreeSet<HoldId>,
    /// The one reservation that this leaf, user or group may have.
    pub reservation: Option<HoldId>,
}

impl HeldQuota {
    pub fn holds(&self) -> impl Iterator<Item = HoldId> {
        let others = self.reservations.iter().chain(&self.places).copied();
        others.chain(self.preemptions.iter().map(|(_, id)| *id))
    }

    pub fn oldest_preemption(&self) -> Option<HoldId> {
        self.preemptions.first().map(|(_, id)| *id)
    }
}

impl Holds {
    pub fn all(&self) -> &Arena<HoldId, Hold> {
        &self.holds
    }

    pub fn of(&self, ticket: TicketId) -> Option<HoldId> {
        self.of_ticket[ticket]
    }

    pub fn of_place(&self, place: PlaceId) -> Option<HoldId> {
        self.of_place[place]
    }

    pub fn moves_of(&self, app: AppId) -> impl Iterator<Item = HoldId> {
        let from = self.moves.range((Some(app), HoldId::default())..);
        from.take_while(move |(of, _)| *of == Some(app)).map(|(_, id)| *id)
    }

    pub fn on(&self, node: NodeId) -> &[HoldId] {
        &self.on_node[node]
    }

    /// The reservations that compete with work under these quotas, in no order.
    pub fn reserved_in(&self, quotas: &[QuotaId]) -> BTreeSet<HoldId> {
        quotas.iter().flat_map(|quota| &self.in_quota[*quota].reservations).copied().collect()
    }

    pub fn reserved(&self) -> impl Iterator<Item = HoldId> {
        self.reserved.iter().copied()
    }

    /// How many there are, with nodes or without.
    pub fn reservations(&self) -> usize {
        self.reservations
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    pub fn places_mut(&mut self) -> &mut Places {
        &mut self.places
    }

    pub fn live_records(&self) -> usize {
        self.holds.len() + self.places.len()
    }

    /// Its ticket or place must have no other.
    pub fn add(&mut self, hold: Hold) -> HoldId {
        let id = self.holds.insert(hold);
        self.link(id, Some(id));
        self.count_quota(id, Sign::Plus);
        let hold = &self.holds[id];
        for (node, _) in &hold.assignments {
            let there = &mut self.on_node[*node];
            there.extend((!there.contains(&id)).then_some(id));
        }
        self.reservations += usize::from(!hold.is_firm());
        if !hold.is_firm() && !hold.assignments.is_empty() {
            self.reserved.insert(id);
        }
        id
    }

    pub fn remove(&mut self, cx: &mut Context, id: HoldId) -> Hold {
        self.link(id, None);
        self.count_quota(id, Sign::Minus);
        let hold = self.holds.remove(id);
        for (node, _) in &hold.assignments {
            self.on_node[*node].retain(|other| *other != id);
        }
        report_loosened(cx, &hold);
        if let HoldKind::Reservation { counted_by, .. } = hold.kind {
            self.reservations -= 1;
            let quotas = hold.quotas.iter().chain([&counted_by]);
            quotas.for_each(|quota| cx.signal(WakeCause::Reservation(*quota)));
        }
        if let HoldKind::Move = hold.kind {
            cx.report(Change::CancelTimer(Timer::Move(id)));
        }
        for &quota in hold.quotas.iter().filter(|_| hold.is_firm()) {
            let next = self.in_quota[quota].preemptions.first().filter(|it| it.0 > hold.sequence);
            cx.changes.extend(next.and_then(|it| self.holds[it.1].ticket()).map(Change::Oldest));
        }
        self.reserved.remove(&id);
        if !hold.assignments.is_empty() {
            cx.signal(WakeCause::Reservable);
        }
        cx.report(Change::Victims);
        hold
    }

    /// Moves a hold to other quotas, as those of users and groups are made anew by a reload.
    pub fn set_quotas(&mut self, id: HoldId, quotas: Quotas) {
        self.count_quota(id, Sign::Minus);
        self.holds[id].quotas = quotas;
        self.count_quota(id, Sign::Plus);
    }

    /// Makes a reservation the newest.
    pub fn renumber(&mut self, cx: &mut Context, id: HoldId) {
        self.holds[id].sequence = cx.next_sequence();
        // It no longer binds the owners of the others.
        report_loosened(cx, &self.holds[id]);
    }

    pub fn keep_until(&mut self, id: HoldId, until: Time) {
        if let HoldKind::Preemption { kept_until, .. } = &mut self.holds[id].kind {
            *kept_until = until;
        }
    }

    fn link(&mut self, id: HoldId, link: Option<HoldId>) {
        let hold = &self.holds[id];
        match hold.kind {
            HoldKind::Rollout(place) => self.of_place[place] = link,
            HoldKind::Reservation { ticket, .. } | HoldKind::Preemption { ticket, .. } => {
                self.of_ticket[ticket] = link
            }
            HoldKind::Move if link.is_some() => _ = self.moves.insert((hold.app, id)),
            HoldKind::Move => _ = self.moves.remove(&(hold.app, id)),
        }
    }

    fn count_quota(&mut self, id: HoldId, sign: Sign) {
        let hold = &self.holds[id];
        for &quota in &hold.quotas {
            let held = &mut self.in_quota[quota];
            held.total.add_times(hold.need.iter(), sign.times());
            held.firm.add_times(hold.need.iter().filter(|_| hold.is_firm()), sign.times());
            match hold.kind {
                HoldKind::Reservation { .. } => sign.mark(&mut held.reservations, id),
                HoldKind::Preemption { .. } => {
                    sign.mark(&mut held.preemptions, (hold.sequence, id))
                }
                HoldKind::Rollout(_) | HoldKind::Move => {
                    held.for_places.add_times(hold.need.iter(), sign.times());
                    sign.mark(&mut held.places, id);
                }
            }
        }
        if let HoldKind::Reservation { counted_by, .. } = hold.kind {
            self.in_quota[counted_by].reservation = (sign == Sign::Plus).then_some(id);
        }
    }
}

fn report_loosened(cx: &mut Context, hold: &Hold) {
    hold.assignments.iter().for_each(|(node, _)| cx.report(Change::NodeFreed(*node)));
    for &quota in &hold.quotas {
        cx.report(Change::QuotaEased(quota));
        cx.signal(WakeCause::Slots(quota));
    }
}
