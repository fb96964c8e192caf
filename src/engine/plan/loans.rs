//! Backfill: which work may borrow the room that is kept for another, and how much of it.

use std::time::Duration;

use super::outlook::{Owner, is_overdue, loads, short_of};
use super::precedence::{binds, with_a_max};
use super::rights::Rights;
use super::view::View;
use crate::engine::agenda::Work;
use crate::engine::api::Time;
use crate::engine::collections::Key;
use crate::engine::common::*;
use crate::engine::holds::Outlook;
use crate::policy::priority_key;
use crate::resource::{Kind, Total};

/// After this many typical runs of waiting, an owner lends for half as long on an estimate,
/// and holds work that declares a run time to that.
const HALF_AS_TRUSTING: f64 = 3.0;

/// How much of what reservations and claims keep a ticket may use.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    Nothing,
    /// What they lend it.
    Lent,
    /// All of it. What still does not fit is not worth a closer look.
    All,
}

/// Why all of the room is lent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Loan {
    /// It could take the room back from the owner.
    Entitled,
    EndsInTime,
    ShouldEndInTime,
    Evictable,
}

/// The longest that any of a ticket's members is likely to run.
fn estimate(view: View, id: TicketId) -> Option<Duration> {
    let likely = |&(shape, _): &(ShapeId, u32)| {
        view.ledger
            .estimate(view[id].app, &view[shape].quantities, view.demand(id).declared())
            .map(|it| it.likely)
    };
    view.demand(id).runs.iter().map(likely).max()?
}

/// Among the applications of a leaf, the shortest of one priority backfills first.
pub(crate) fn backfill_key(view: View, id: TicketId) -> Key {
    let (app, length) = (view.app_of(id), estimate(view, id).or(view.demand(id).declared()));
    let nanos = length.and_then(|it| it.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
    [priority_key(app.priorities.max()), nanos, app.created.0, 0, 0, app.sequence]
}

/// Whether a disruption budget may count the asks that a ticket would start.
pub(crate) fn has_budget(view: View, id: TicketId) -> bool {
    let has_one = |ask: &AskId| !view[*ask].budgets().is_empty();
    match &view[id].work {
        Work::AllAtOnce { members, .. } => members.iter().any(has_one),
        work => work.head().as_ref().is_some_and(has_one),
    }
}

fn loan_by(
    view: View,
    (owner, its_id): (&Owner, TicketId),
    outlook: Outlook,
    id: TicketId,
) -> Option<Loan> {
    let (demand, gap) = (view.demand(id), outlook.moment.since(view.cx.now));
    let declared = if owner.is_strict() { demand.run_time } else { demand.declared() };
    let should_end_in_time = || {
        let waits = owner.waited.div_duration_f64(view.ledger.typical_run()?) / HALF_AS_TRUSTING;
        let caution = match outlook.is_blocked_for_long {
            true => 1.0,
            false if owner.trusts_estimates() && (declared.is_none() || waits < 1.0) => {
                1.0 + waits * waits
            }
            false => return None,
        };
        Some(estimate(view, id)?.as_secs_f64() * caution <= gap.as_secs_f64())
    };
    let is_evictable = || {
        view[id].app != view[its_id].app
            && view.leaf_of(id).settings.preemption_min_runtime <= gap
            && !has_budget(view, id)
            && owner.rights.ground_against_ticket(view, id).is_some()
    };
    if view.demand(id).may_reclaim && Rights::of(view, id).could_reclaim_from(view, its_id) {
        Some(Loan::Entitled)
    } else if declared.is_some_and(|declared| declared <= gap) {
        Some(Loan::EndsInTime)
    } else if outlook.is_blocked_by_old_work && is_evictable() {
        // Without such work the owner starts or preempts soon, and it would start only to be evicted.
        Some(Loan::Evictable)
    } else {
        (!gap.is_zero() && should_end_in_time() == Some(true)).then_some(Loan::ShouldEndInTime)
    }
}

fn loan(view: View, hold: HoldId, id: TicketId) -> Option<Loan> {
    let its_id = view[hold].reserver()?;
    let owner = Owner::new(view, its_id);
    loan_by(view, (&owner, its_id), owner.outlook_of(&view[hold]), id)
}

/// Whether a hold keeps its room from a ticket, apart from what it can spare.
pub(crate) fn keeps_out(view: View, hold: HoldId, id: TicketId, terms: Terms) -> bool {
    binds(view, hold, id)
        && match terms {
            Terms::Nothing => true,
            Terms::Lent => loan(view, hold, id).is_none(),
            Terms::All => view[hold].is_firm(),
        }
}

/// The part of a reservation on each of its nodes that will come free by its moment anyway.
pub(super) fn spare_of(view: View, hold: HoldId) -> Vec<(NodeId, Total)> {
    view[hold].spare.get_or(view.cx, || work_out_spare(view, hold))
}

fn work_out_spare(view: View, hold: HoldId) -> Vec<(NodeId, Total)> {
    let Some(owner) = view[hold].reserver().map(|it| Owner::new(view, it)) else {
        return Vec::new();
    };
    let spare = |(node, mut load): (NodeId, Total)| {
        let ended = owner.ended_by(&owner.stays_on(node), owner.outlook_of(&view[hold]).moment);
        // What ends on a shared GPU may free no device that the owner can use.
        let kept = short_of(&load, |kind| {
            Some(if view[node].has_gaps(kind) { 0 } else { ended.get(kind) })
        });
        load.subtract(kept.iter());
        (node, load)
    };
    let loads = loads(view, &view[hold].assignments).into_iter();
    loads.map(spare).filter(|(_, spare)| !spare.is_zero()).collect()
}

/// How much of a quota the holds keep from a ticket. Preemptors each free what they need, so they
/// may use each other's. Only the oldest keeps its own, and so none is passed for ever.
pub(crate) fn quota_kept(
    view: View,
    quota: QuotaId,
    kind: Kind,
    id: TicketId,
    terms: Terms,
) -> i128 {
    let held = &view.holds[quota];
    if view.firm_hold_of(id).is_some() {
        let oldest = held.oldest_preemption().filter(|it| view.holds.of(id) != Some(*it));
        return held.for_places.get(kind) + oldest.map_or(0, |it| view[it].need.get(kind));
    }
    let kept = |hold: &HoldId| {
        let owner = view[*hold].reserver().filter(|_| terms == Terms::Lent);
        let spare = owner.map(|it| Owner::new(view, it)).map_or(0, |owner| {
            owner
                .ended_by(
                    &owner.stays_in(quota, &Total::default()),
                    owner.outlook_of(&view[*hold]).moment,
                )
                .get(kind)
        });
        (view[*hold].need.get(kind) - spare).max(0)
    };
    let binding = held.reservations.iter().filter(|hold| keeps_out(view, **hold, id, terms));
    held.firm.get(kind) + binding.map(kept).sum::<i128>()
}

/// The gate ticket of an overdue claimant that has too few asks to reserve nodes for its minimum.
fn overdue_claim(view: View, gate: QueueId) -> Option<TicketId> {
    let entry = &view.agenda[view[gate].gate.claimant?];
    let has_its_asks = |it: TicketId| view.size_of(it).covers(&view.demand(it).minimum);
    entry.gate.filter(|it| is_overdue(view, *it) && !entry.all_at_once.is_some_and(has_its_asks))
}

/// Such a claim binds all work, as a reservation would.
pub(super) fn claim_keeps_out(view: View, gate: QueueId, id: TicketId, terms: Terms) -> bool {
    let Some(claim) = overdue_claim(view, gate).filter(|_| terms != Terms::All) else {
        return false;
    };
    let is_lent = || {
        let owner = Owner::new(view, claim);
        let outlook = owner.outlook_at_gates();
        // What is promised to others may never start, and room kept idle would not change that.
        outlook.is_hopeless || loan_by(view, (&owner, claim), outlook, id).is_some()
    };
    !super::precedence::goes_before(view, id, claim) && (terms == Terms::Nothing || !is_lent())
}

/// When time alone may next let a ticket borrow what it was refused.
pub(crate) fn next_change(view: View, id: TicketId) -> Option<Time> {
    let holds = view.holds.reserved_in(&view.app_of(id).quotas).into_iter();
    let holds = holds.map(|hold| &view.holds[hold]).filter_map(|hold| {
        // Only those that were just asked have an outlook.
        let outlook = hold.outlook.get(view.cx)?;
        Owner::new(view, hold.reserver()?).next_change(outlook)
    });
    let claims = view.ledger.path(view.app_of(id).queue).filter_map(|(gate, _)| {
        let owner = Owner::new(view, overdue_claim(view, gate)?);
        owner.next_change(owner.outlook_at_gates())
    });
    holds.chain(claims).min()
}

/// The owner of a reservation whose room a ticket is about to borrow, and why it may.
pub(crate) fn lender(
    view: View,
    id: TicketId,
    found: &[Assignment],
) -> Option<(AppId, Option<Loan>)> {
    let in_quotas = with_a_max(view, view[id].app).flat_map(|it| &view.holds[it].reservations);
    let mut holds =
        found.iter().flat_map(|(node, _)| view.holds.on(*node)).chain(in_quotas).copied();
    let hold = holds.find(|hold| !view[*hold].is_firm() && binds(view, *hold, id))?;
    Some((view[hold].app?, loan(view, hold, id)))
}
