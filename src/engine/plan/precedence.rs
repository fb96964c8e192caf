//! Who goes before whom, and whom a hold keeps out.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::view::View;
use crate::engine::api::Time;
use crate::engine::common::*;
use crate::engine::nodes::Capacity;
use crate::resource::{Kind, Total};

/// It requires a node or stands for a lost member, so it does not wait its turn to reserve.
pub(crate) fn is_pressing(view: View, ticket: TicketId) -> bool {
    view.demand(ticket).urgent || view.pinned_shape(ticket).is_some()
}

/// Lost members go first, then the higher priority, then an ask that requires a node.
pub(crate) fn goes_before(view: View, a: TicketId, b: TicketId) -> bool {
    let [urgent, other] = [a, b].map(|id| view.demand(id).urgent);
    if urgent != other {
        return urgent;
    }
    let [own, theirs] =
        [a, b].map(|id| view.demand(id)).map(|it| (it.priority, it.priority_domain));
    // Between fences, ties are not transitive, and breaking them could go round in a circle.
    view.ledger.outranks(own, theirs)
        || (own == theirs && view.pinned_shape(a).is_some() && view.pinned_shape(b).is_none())
}

pub(crate) fn is_older(view: View, a: TicketId, b: TicketId) -> bool {
    view.waiting_since(a) < view.waiting_since(b)
}

/// Whether a hold keeps its room from a ticket. Without a hold of its own, that depends on its demand alone.
pub(crate) fn binds(view: View, id: HoldId, asker: TicketId) -> bool {
    let (hold, own) = (&view[id], view.hold_of(asker));
    let is_older =
        own.is_some_and(|it| it.is_firm() == hold.is_firm() && it.sequence < hold.sequence);
    let Some(owner) = hold.reserver().filter(|owner| *owner != asker) else {
        return hold.ticket() != Some(asker) && !is_older;
    };
    !(own.is_some_and(|own| own.is_firm())
        || goes_before(view, asker, owner)
        || (is_older && !goes_before(view, owner, asker))
        || is_no_smaller(view, asker, owner)
        || ends_before(view, asker, id))
}

/// Whenever such an ask fits, so does the owner, and scheduling order decides between them.
pub(crate) fn is_no_smaller(view: View, asker: TicketId, owner: TicketId) -> bool {
    let shapes = view.demand(asker).single().zip(view.demand(owner).single());
    shapes.is_some_and(|(own, held)| {
        !is_pressing(view, owner) && view[held].lacks(|kind| view[own].size.amount(kind)).is_none()
    })
}

pub(crate) fn ends_before(view: View, asker: TicketId, hold: HoldId) -> bool {
    view.demand(asker).run_time.is_some_and(|run_time| view.cx.now + run_time <= met_at(view, hold))
}

/// The earliest that a reservation can be met. Work without a run time could end now.
fn met_at(view: View, id: HoldId) -> Time {
    let hold = &view[id];
    if view.ledger.deadlines().is_empty() {
        return Time::default();
    }
    if let Some((_, time)) = hold.met_at.get().filter(|(found, _)| *found == view.cx.sequence) {
        return time;
    }
    let mut needs: HashMap<NodeId, Total> = HashMap::default();
    for &(node, shape) in &hold.assignments {
        needs.entry(node).or_default().add(view[shape].size.iter());
    }
    let on_nodes = needs.iter().map(|(node, need)| {
        let timed = view[*node].residents.iter().filter_map(|resident| {
            Some((
                view[view[resident.ask].app].deadline?,
                view[resident.shape].size.iter().collect(),
            ))
        });
        let mut timed: Vec<(Time, Total)> = timed.collect();
        timed.sort_by_key(|(deadline, _)| Reverse(*deadline));
        let room = |kind| Some(view[*node].room(Capacity::WhenEmpty, kind));
        last_in_the_way(need, room, timed.iter().map(|(deadline, size)| (*deadline, size)))
    });
    let in_quota = hold.quotas.iter().filter(|quota| !view[**quota].max.is_empty()).map(|quota| {
        let timed = view.ledger.deadlines().iter().rev().map(|(end, app)| (*end, &view[*app]));
        let charged = timed.filter(|(_, app)| app.quotas.contains(quota));
        let room = |kind| view[*quota].max.get(kind).map(i128::from);
        last_in_the_way(&hold.need, room, charged.map(|(end, app)| (end, &app.allocated)))
    });
    let time = on_nodes.chain(in_quota).flatten().max().unwrap_or_default();
    hold.met_at.set(Some((view.cx.sequence, time)));
    time
}

/// The latest end among the work that must go before `need` fits.
fn last_in_the_way<'a>(
    need: &Total,
    room: impl Fn(Kind) -> Option<i128>,
    mut latest_first: impl Iterator<Item = (Time, &'a Total)>,
) -> Option<Time> {
    let mut staying = Total::default();
    let in_the_way = latest_first.find(|(_, size)| {
        staying.add(size.iter());
        need.iter()
            .any(|(kind, amount)| room(kind).is_some_and(|it| staying.get(kind) + amount > it))
    });
    in_the_way.map(|(end, _)| end)
}

/// The holds whose room or quota an allocation of this application on this node takes.
pub(crate) fn holds_beside(
    view: View<'_>,
    app: AppId,
    node: NodeId,
) -> impl Iterator<Item = HoldId> {
    let limited = view.ledger[app].quotas.iter().filter(move |quota| !view[**quota].max.is_empty());
    view.holds.on(node).iter().chain(limited.flat_map(|quota| &view.holds[*quota].holds)).copied()
}

/// Whether new work that is known to end late puts a reservation off, which lets more backfill.
pub(crate) fn puts_off_a_reservation(view: View, app: AppId, node: NodeId) -> bool {
    let Some(end) = view[app].deadline.filter(|_| view.holds.all().len() > 0) else { return false };
    let mut holds = holds_beside(view, app, node).map(|id| &view.holds[id]);
    holds.any(|hold| !hold.is_firm() && hold.met_at.get().is_none_or(|(_, met_at)| met_at < end))
}

pub(crate) fn quota_held(
    view: View,
    quota: QuotaId,
    kind: Kind,
    counts: impl Fn(HoldId) -> bool,
) -> i128 {
    let holds = view.holds[quota].holds.iter().filter(|hold| counts(**hold));
    holds.map(|hold| view[*hold].need.get(kind)).sum()
}

/// The held room that does not bind a ticket, on nodes where that could matter to it.
pub(crate) fn room_that_yields_to(view: View, ticket: TicketId) -> Vec<Assignment> {
    let own = view.firm_hold_of(ticket).into_iter().flat_map(|own| &own.assignments);
    let beside = own.flat_map(|(node, _)| view.holds.on(*node)).copied();
    let mut firm: Vec<HoldId> = beside.filter(|hold| view[*hold].is_firm()).collect();
    firm.sort_unstable();
    firm.dedup();
    let could_matter = |(node, _): &Assignment| {
        let mut shapes = view.demand(ticket).runs.iter();
        shapes.any(|(shape, _)| view.nodes.lacks((*node, *shape), Capacity::Free).is_none())
    };
    let yielding = view.holds.reserved().chain(firm).filter(|hold| !binds(view, *hold, ticket));
    yielding.flat_map(|hold| &view.holds[hold].assignments).copied().filter(could_matter).collect()
}
