//! Says why preemption has not let a blocked ticket start.

use crate::config::PriorityReach;
use crate::engine::agenda::{LineKind, Obstacle};
use crate::engine::api::Reason;
use crate::engine::api::ReasonKind::*;
use crate::engine::common::{AppId, TicketId};
use crate::engine::plan::{View, escalation};

/// Adds that to a reason, if it is other work that stands in the way. A gated application has no `ticket`.
pub(super) fn add_preemption(
    view: View,
    app: AppId,
    ticket: Option<TicketId>,
    reason: &mut Reason,
) {
    let ticket = match reason.kind {
        Gated => view.agenda[app].all_at_once,
        QueueMax | UserLimit | GroupLimit | MaxApplications => ticket,
        HeldForOthers | NoNode | GangDoesNotFit => ticket,
        _ => None,
    };
    if let Some(id) = ticket {
        reason.summary += &match view.agenda.obstacle_of(id) {
            _ if view[id].is_stuck => {
                "; preemption would not help, as it could not run on the empty cluster".to_owned()
            }
            Some(Obstacle::NoGround) | None => format!("; {}", why_not_tried(view, id)),
            Some(obstacle) => {
                format!("; preemption would not help, as {}", cause(view, id, obstacle))
            }
        };
    }
}

fn why_not_tried(view: View, id: TicketId) -> String {
    let leaf = view.leaf_of(id);
    let cause = match escalation::due_in(view, LineKind::Preemption, id) {
        _ if view.agenda.obstacle_of(id).is_some() => cause(view, id, Obstacle::NoGround),
        Some(due) if due <= view.cx.now => {
            return "it is about to look for work to preempt".to_owned();
        }
        Some(_) => {
            let delay = humantime::format_duration(leaf.settings.preemption_delay);
            return format!("preemption is tried once it has waited for {delay}");
        }
        None if !view.ledger.settings().preemption_enabled => "the partition has it disabled",
        None if !view.demand(id).may_preempt => "its own preemption policy forbids it",
        None => cause(view, id, Obstacle::NoGround),
    };
    format!("preemption is not tried, as {cause}")
}

fn cause(view: View, id: TicketId, obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::NoGround => {
            "no guarantee covers it and its queue has preemption.priority disabled"
        }
        Obstacle::MaxApplications => "no eviction frees a slot under maxapplications",
        Obstacle::Gate => "what it may evict would not open the gate",
        Obstacle::NoVictims => match view.leaf_of(id).settings.preempt_by_priority {
            PriorityReach::Nowhere => "all other work is covered, exempt or beyond a fence",
            PriorityReach::OwnLeaf => {
                "it can reclaim nothing, and nothing in its queue has a lower priority"
            }
            PriorityReach::Everywhere => {
                "it can reclaim nothing, and nothing that it may evict has a lower priority"
            }
        },
        Obstacle::Floors => "the work in its way is covered by a guarantee or a share",
        Obstacle::Budgets => "a disruption budget protects the work in its way",
        Obstacle::TooYoung => {
            "the work in its way is within preemption.min.runtime, or its eviction was refused"
        }
        Obstacle::TooLittle => "all that it may evict is too little",
    }
}
