//! Large work that scheduling order alone would pass over for ever.
//!
//! A stream of small work can always stand a little ahead in a fair order, keep the
//! reservations to itself, or find the reserved node pinned by work that never ends.
//! So each placement also reviews a few of the tickets that have waited longest.

use std::time::Duration;

use super::gate;
pub(crate) use super::outlook::overdue_at;
use super::outlook::{Owner, is_overdue, patience};
use super::precedence::{goes_before, is_no_smaller, is_older};
use super::reservation::{self, Refusal, Reservation, ReserveReason};
use super::view::{Scene, View};
use crate::engine::agenda::Block;
use crate::engine::api::Time;
use crate::engine::common::{QueueId, TicketId};

/// How often overdue work is reviewed in the time that it took to become overdue.
const REVIEWS: u32 = 32;

pub(crate) struct Review {
    pub planned: Option<Reservation>,
    pub has_searched: bool,
    pub again: Time,
}

/// What a ticket reserves before `next` starts, and when it is reviewed again.
pub(crate) fn review(scene: &mut Scene, id: TicketId, next: TicketId) -> Review {
    let (view, now) = (scene.view(), scene.cx.now);
    let waited = now.since(view.waiting_since(id).unwrap_or(now));
    let after = |pause: Duration| now + pause.max(Duration::from_nanos(1));
    // These searches are dear, and work that never fits must cost next to nothing.
    let seldom = after(waited / 4);
    let is_overdue = is_overdue(view, id);
    let again = match overdue_at(view, id).zip(patience(view)) {
        Some((_, patience)) if is_overdue => after(patience / REVIEWS),
        due => due.map_or(after(waited), |(at, _)| at.min(after(waited))),
    };
    let reason = if is_overdue { ReserveReason::Overdue } else { ReserveReason::InTurn };
    let (planned, has_searched, again) = match view.hold_of(id) {
        Some(hold) if hold.is_firm() || id == next => (None, false, again),
        Some(hold) if !hold.assignments.is_empty() => {
            // Once it trusts no estimate, moving for one would put its start off without end.
            let owner = Owner::new(view, id);
            let may_move = !owner.is_strict() || owner.outlook_of(hold).is_blocked_for_long;
            (may_move.then(|| reservation::moved(scene, id, reason)).flatten(), may_move, seldom)
        }
        _ if is_overdue && is_passed_over(view, id, next) => {
            // It reserves even if it fits, or `next` would take that room.
            let block = reservation::starving_block(scene, id).unwrap_or(Block::Nodes);

            match reservation::plan(scene, id, block, reason) {
                Ok(planned) => (Some(planned), true, again),
                Err(Refusal::NoNodes) => (None, true, seldom),
                Err(Refusal::TooLarge) => (None, false, seldom),
                Err(_) => (None, false, again),
            }
        }
        _ => (None, false, again),
    };
    Review { planned, has_searched, again }
}

/// Whether an application may claim at a gate, which has one claim at a time.
fn may_claim(view: View, id: TicketId, gate: QueueId) -> bool {
    let app = view[id].app;
    // Between fences, ties are not transitive, so age and priority together could go round.
    let may_use_age = is_overdue(view, id)
        && view[app].admission.as_ref().is_some_and(|it| it.displaced_at != Some(view.cx.now));
    view[gate].gate.claimant.is_none_or(|rival| {
        let is_newer = view.agenda[rival].gate.is_some_and(|theirs| is_older(view, id, theirs));
        rival == app
            || gate::outranks(view, app, rival)
            || (is_newer && may_use_age && !gate::outranks(view, rival, app))
    })
}

/// The gates to claim at: the one that holds it, and once it is overdue all that could.
pub(crate) fn gates_to_claim(view: View, id: TicketId, holding: QueueId) -> Vec<QueueId> {
    let could_hold = |gate: QueueId| {
        let mut kinds = view.demand(id).minimum.kinds();
        is_overdue(view, id) && kinds.any(|kind| gate::Gate::at(view, gate, kind).limit().is_some())
    };
    let path = view.ledger.path(view.app_of(id).queue).map(|(gate, _)| gate);
    path.filter(|gate| (*gate == holding || could_hold(*gate)) && may_claim(view, id, *gate))
        .collect()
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
