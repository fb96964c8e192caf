//! From when a blocked ticket may claim at the gate, reserve, or preempt.

use super::precedence::is_pressing;
use super::view::View;
use crate::engine::agenda::{LineKind, Work};
use crate::engine::api::Time;
use crate::engine::common::{QueueId, TicketId};

pub(crate) fn due_in(view: View, line: LineKind, id: TicketId) -> Option<Time> {
    let (settings, arrived) = (&view.leaf_of(id).settings, view.waiting_since(id)?);
    let created = match &view[id].work {
        Work::Gate { .. } if line == LineKind::Claims => {
            return Some(arrived + settings.reservation_delay?);
        }
        Work::Gate { .. } => return None,
        Work::AllAtOnce { created, .. } => *created,
        lane => view[lane.head()?].created,
    };
    let is_owed = || view.pinned_shape(id).is_some() || view.firm_hold_of(id).is_some();
    match line {
        LineKind::Starving if view.holds.of(id).is_none() => {
            let delay = settings.reservation_delay?;
            Some(if is_pressing(view, id) { arrived } else { arrived + delay })
        }
        LineKind::Preemption if is_owed() => Some(arrived),
        LineKind::Preemption if may_preempt(view, id) => {
            Some(created.min(arrived) + settings.preemption_delay)
        }
        _ => None,
    }
}

/// Whether anything in the configuration could entitle a ticket to victims.
pub(crate) fn may_preempt(view: View, id: TicketId) -> bool {
    let mut path = view.ledger.below(view.app_of(id).queue, QueueId::ROOT);
    view.ledger.settings().preemption_enabled
        && view.demand(id).may_preempt
        && (view.leaf_of(id).settings.preempt_by_priority
            || path.any(|(_, queue)| !queue.guaranteed.is_empty()))
}
