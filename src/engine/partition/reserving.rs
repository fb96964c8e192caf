//! Commits claims at the gate and reservations, for work that has waited.

use super::keeper;
use super::state::Partition;
use crate::engine::agenda::LineKind;
use crate::engine::api::EventKind;
use crate::engine::common::*;
use crate::engine::plan::harm::Start;
use crate::engine::plan::overdue::Review;
use crate::engine::plan::reservation::{self, Refusal, Reservation};
use crate::engine::plan::{gate, overdue, parking, soonest};

const REVIEWS_PER_PLACEMENT: usize = 8;
/// Before one start, half a turn of looks is spent on those who might reserve. A search for nodes
/// counts as this many.
const LOOKS_PER_SEARCH: usize = 8;

/// Has a gated application that has waited keep its minimum from those behind it.
pub(super) fn claim(partition: &mut Partition, cx: &mut Context, id: TicketId) {
    if !partition.is_due(cx, LineKind::Claims, id) {
        return;
    }
    let (view, app) = (partition.view(cx), partition.agenda[id].app);
    let Some(block) = gate::block(view, app, Passage::Admission) else {
        partition.agenda.enter_line(id);
        return partition.agenda.withdraw(LineKind::Claims, id);
    };
    let (parking, overdue) = (parking::unclaimed(view, id, block), overdue::overdue_at(view, id));
    if block.never {
        partition.ledger.drop_claims(cx, app);
    } else {
        for gate in overdue::gates_to_claim(view, id, block.queue) {
            partition.ledger.claim(cx, app, gate);
        }
        if let Some(at) = overdue.filter(|at| *at > cx.now) {
            cx.report(Change::HastenTimer(Timer::Escalate(id), at));
        }
    }
    match partition.ledger[block.queue].gate.claimant == Some(app) {
        true => partition.agenda(cx).withdraw(LineKind::Claims, id),
        false => partition.agenda(cx).park(LineKind::Claims, id, parking),
    }
}

/// Lets starving work reserve before `next` overtakes it. If any does, `next` must be tried again.
pub(super) fn reserve_before(
    partition: &mut Partition,
    cx: &mut Context,
    next: TicketId,
    found: &[Assignment],
) -> bool {
    if !partition.agenda.has_any(LineKind::Starving) && partition.agenda.first_review().is_none() {
        return false;
    }
    let start = Start::new(partition.view(cx), next, found);
    let Partition { ledger, holds, agenda, .. } = partition;
    for quota in start.quotas.iter().copied().map(Some).chain([None]) {
        agenda.note_scarcity(quota, |kind| {
            start.leaves(
                |it| Some(ledger[it].room(kind)? - holds[it].total.get(kind)),
                (quota, kind),
            )
        });
    }
    while partition.holds.of(next).is_none()
        && partition.agenda.effort.looks < cx.limits.turn / 2
        && let Some(id) = partition.agenda.first(LineKind::Starving).filter(|it| *it != next)
    {
        partition.agenda.effort.looks += 1;
        if !partition.is_due(cx, LineKind::Starving, id) {
            continue;
        }
        let search = LOOKS_PER_SEARCH * soonest::searches_for(partition.view(cx), id);
        let planned = reservation::in_turn(&mut partition.scene(cx), id, (next, &start));
        match planned {
            Some(Ok(reservation)) => {
                partition.agenda.effort.looks += search;
                reserve(partition, cx, id, reservation);
                return true;
            }
            Some(Err(refusal)) => {
                partition.agenda.effort.looks +=
                    search * usize::from(matches!(refusal, Refusal::NoNodes));
                let parking = parking::unreserved(partition.view(cx), id, refusal);
                partition.agenda(cx).park(LineKind::Starving, id, parking);
            }
            None => break,
        }
    }
    if partition.agenda.first_review().is_some() {
        let view = partition.view(cx);
        partition
            .agenda
            .note_served(view.app_of(next).queue, view.waiting_since(next).unwrap_or_default());
    }
    // Reviews have searches of their own, so that a long line cannot keep them from overdue work.
    for _ in 0..REVIEWS_PER_PLACEMENT {
        let review = partition
            .agenda
            .first_review()
            .filter(|_| partition.agenda.effort.searches < REVIEWS_PER_PLACEMENT);
        let Some((_, id)) = review.filter(|(due, _)| *due <= cx.now) else {
            break;
        };
        let Review { planned, has_searched, again } =
            overdue::review(&mut partition.scene(cx), id, next);
        partition.agenda.effort.searches +=
            usize::from(has_searched) * soonest::searches_for(partition.view(cx), id);
        partition.agenda.plan_review(id, Some(again));
        if let Some(reservation) = planned {
            reserve(partition, cx, id, reservation);
            return true;
        }
    }
    false
}

pub(super) fn reserve(
    partition: &mut Partition,
    cx: &mut Context,
    id: TicketId,
    Reservation { hold, displaced }: Reservation,
) {
    displaced.into_iter().for_each(|other| partition.revoke(cx, other));
    let message = match &hold.assignments[..] {
        [] => "it reserves quota".to_owned(),
        [(node, _)] => format!("it reserves room on {}", partition.nodes[*node].name),
        members => format!("it reserves room for {} members", members.len()),
    };
    partition.hold_for(cx, id, hold);
    for outranked in reservation::outranked_by(partition.view(cx), id) {
        partition.holds.renumber(cx, outranked);
        keeper::signal_peers(&partition.nodes, cx, &partition.holds[outranked]);
    }
    let subject = partition.view(cx).ticket_subject(id);
    partition.ledger.record(cx, EventKind::Reserved, subject, message);
}
