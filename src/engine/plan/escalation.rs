//! From when a blocked ticket may claim at the gate, reserve, preempt or backfill.

use super::precedence::is_pressing;
use super::view::View;
use crate::config::PriorityReach;
use crate::engine::agenda::{LineKind, Work};
use crate::engine::api::Time;
use crate::engine::common::TicketId;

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
        // No reservation binds a preemptor.
        LineKind::Backfill if view.firm_hold_of(id).is_none() => Some(arrived),
        LineKind::Preemption if is_owed() => Some(arrived),
        LineKind::Preemption if may_preempt(view, id) => {
            Some(created.min(arrived) + settings.preemption_delay)
        }
        _ => None,
    }
}

/// Whether anything in the configuration could entitle a ticket to victims.
pub(crate) fn may_preempt(view: View, id: TicketId) -> bool {
    let by_priority = view.leaf_of(id).settings.preempt_by_priority != PriorityReach::Nowhere;
    let demand = view.demand(id);
    let partition = view.ledger.settings();
    let has_means = by_priority || partition.properties.moves_per_hour > 0;
    demand.may_reclaim || (demand.may_preempt && has_means && partition.preemption_enabled)
}
