//! Whether a blocked ticket preempts, and whom.

use super::scope::{self, VictimScope};
use super::{room, victims::VictimSet};
use crate::engine::api::{Subject, Time};
use crate::engine::common::{AskId, QuotaId, TicketId};
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::ledger::QuotaOwner;
use crate::engine::plan::escalation::may_preempt;
use crate::engine::plan::reservation::hold_for;
use crate::engine::plan::{fit, view::Scene};

pub(crate) enum Outcome {
    /// The victims, each with the reason, and the hold of the room that they free.
    Evict(Vec<(AskId, String)>, Box<Hold>),
    /// The room that is held for it is coming free.
    Wait,
    Fail {
        /// A user or group limit, or a count of applications, that no victim could lift.
        limit: Option<QuotaId>,
        /// When more work may become a victim.
        eligible_at: Option<Time>,
    },
}

pub(crate) fn plan(scene: &mut Scene, id: TicketId) -> Outcome {
    let view = scene.view();
    let (need, is_pinned) = (view.need(id), view.pinned_shape(id).is_some());
    let is_at_limit =
        |it: &QuotaId| view[*it].owner != QuotaOwner::Queue && scope::is_full(view, *it, id, &need);
    let limit = fit::lacks_slot(view, id)
        .or_else(|| view.app_of(id).quotas.iter().copied().find(is_at_limit));
    let is_entitled = limit.is_none() && (may_preempt(view, id) || is_pinned);
    let scope = is_entitled.then(|| VictimScope::of(view, id, &need)).flatten();
    // With nobody left to take, what it has freed already may still be enough.
    let scope = scope.or_else(|| view.firm_hold_of(id).map(|_| VictimScope::default()));
    let Some(scope) = scope.filter(|it| limit.is_none() && it.opens_gate(view, id)) else {
        return Outcome::Fail { limit, eligible_at: None };
    };

    let mut set = VictimSet::new(scope);
    let Some(found) = room::make_room(&mut scene.trial(), &mut set, id, &need) else {
        return Outcome::Fail { limit, eligible_at: set.eligible_at };
    };
    let view = scene.view();
    if set.units.is_empty() && view.firm_hold_of(id).is_some_and(|own| own.assignments == found) {
        return Outcome::Wait;
    }
    let Subject { application, queue, .. } = view.ticket_subject(id);
    let reason = |victim: AskId| match Some(view[view[victim].app].queue) == set.scope.leaf {
        _ if is_pinned => format!("{application} requires this node"),
        true => format!("{application} has a higher priority in this queue"),
        false => format!("{application} in {queue} is within a guarantee, and this work is not"),
    };
    let victims = set.by_arrival(view).into_iter().map(|victim| (victim, reason(victim))).collect();
    let kind = HoldKind::Preemption { ticket: id, kept_until: Time::default() };
    Outcome::Evict(victims, Box::new(hold_for(view, id, kind, found)))
}
