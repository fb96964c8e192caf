//! Large work that scheduling order alone would pass over for ever.
//!
//! A stream of small work can always stand a little ahead in a fair order, keep the
//! reservations to itself, or find the reserved node pinned by work that never ends.
//! So each placement also reviews a few of the tickets that have waited longest.

use std::time::Duration;

use super::precedence::{goes_before, is_no_smaller, is_older};
use super::reservation::{self, Refusal, Reservation, ReserveReason};
use super::view::{Scene, View};
use crate::engine::api::Time;
use crate::engine::common::TicketId;
use crate::engine::holds::{Hold, HoldKind};

/// How long after `reservation.delay` a ticket may reserve out of turn.
const OVERDUE_AFTER: Duration = Duration::from_secs(60);
/// How long a ticket waits before its reservation may move.
const MOVES_AFTER: Duration = Duration::from_secs(600);
const REVIEW_PAUSE: Duration = Duration::from_secs(5);

pub(crate) fn overdue_at(view: View, id: TicketId) -> Option<Time> {
    Some(view.waiting_since(id)? + view.leaf_of(id).settings.reservation_delay? + OVERDUE_AFTER)
}

/// What a ticket reserves before `next` starts, and when it is reviewed again.
pub(crate) fn review(
    scene: &mut Scene,
    id: TicketId,
    next: TicketId,
) -> (Option<Reservation>, Option<Time>) {
    let (view, now) = (scene.view(), scene.cx.now);
    let waited = now.since(view.waiting_since(id).unwrap_or(now));
    let again = overdue_at(view, id).map(|at| at.max(now + REVIEW_PAUSE));
    let reason = reason_to_reserve(view, id, next);
    let blocked = reason.and_then(|reason| Some((reason, reservation::starving_block(scene, id)?)));
    match blocked.map(|(reason, block)| reservation::plan(scene, id, block, reason)) {
        // These searches are dear, and work that never fits must cost next to nothing.
        Some(Err(Refusal::TooLarge | Refusal::NoNodes)) => (None, Some(now + waited / 4)),
        planned => (planned.and_then(Result::ok), again),
    }
}

fn reason_to_reserve(view: View, id: TicketId, next: TicketId) -> Option<ReserveReason> {
    let (now, since) = (view.cx.now, view.waiting_since(id)?);
    if overdue_at(view, id)? > now || !is_passed_over(view, id, next) {
        return None;
    }
    let (waited, midway) = (now.since(since), since + now.since(since) / 2);
    match view.hold_of(id) {
        Some(Hold { kind: HoldKind::Reservation { since, .. }, assignments, .. })
            if !assignments.is_empty() =>
        {
            let may_move = waited >= MOVES_AFTER && *since <= midway;
            may_move.then_some(ReserveReason::Move { placed_before: midway })
        }
        own => own.is_none_or(|own| !own.is_firm()).then_some(ReserveReason::Overdue),
    }
}

/// Whether `next` is newer and smaller, and a fair share is no reason to let it pass.
fn is_passed_over(view: View, id: TicketId, next: TicketId) -> bool {
    if !is_older(view, id, next) || goes_before(view, next, id) || is_no_smaller(view, next, id) {
        return false;
    }
    let app = view.app_of(id);
    let is_passed_in_leaf = view.waiting_since(id) < Some(view.agenda[app.queue].newest_served);
    let has =
        if is_passed_in_leaf { &app.allocated } else { &view.ledger.quota_of(app.queue).used };
    view.holds.of(id).is_some()
        || view.agenda.precedes(id, next)
        || view.nodes.share_of(has.iter()) < view.nodes.share_of(view.need(id).iter())
}
