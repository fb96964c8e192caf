//! How a ticket waits to be covered by a guarantee or a share.

use super::{class_of, until};
use crate::config::PreemptionPolicy;
use crate::engine::agenda::{Condition, Conditions, Parking};
use crate::engine::common::{DemandId, QueueId, TicketId, WakeCause};
use crate::engine::ledger::Queue;
use crate::engine::plan::View;
use crate::engine::plan::rights::committed;
use crate::engine::plan::rounding::round_down;
use crate::resource::{Kind, Total};

/// Why a guarantee does not cover a demand.
#[derive(Hash)]
enum Reason {
    NamesNothing,
    /// The queue would have to use no more than this.
    IsExceeded(Kind, i128),
    /// One that no other demand need share.
    Own(DemandId),
}

/// For a ticket that none covers now, in any model of GPU.
pub(crate) fn uncovered(view: View, id: TicketId) -> Parking {
    let leaf = view.app_of(id).queue;
    let has_shares = view[leaf].settings.reclaims_share;
    let has_floor = |(_, queue): &(QueueId, &Queue)| !queue.guaranteed.is_empty() || has_shares;
    // From a fence upward no floor serves it, and so it cannot speak for those whom one does.
    let is_open =
        |(_, it): &(QueueId, &Queue)| it.settings.preemption_policy != PreemptionPolicy::Fence;
    let floors = || view.ledger.path(leaf).take_while(is_open).filter(has_floor);
    let nearest = floors().next().map_or(leaf, |(id, _)| id);
    let mut conditions = if has_shares { until(WakeCause::Shares) } else { Conditions::new() };
    let mut reasons = Vec::new();
    for &demand in &view[id].demands {
        let need = view.need_of(demand);
        for (_, queue) in floors() {
            let (reason, cause) =
                (reason(view, (id, demand), &need, queue), WakeCause::Use(queue.quota));
            conditions.extend(match reason {
                Reason::NamesNothing => None,
                Reason::IsExceeded(kind, most) if view[queue.quota].staying(kind) > most => {
                    Some(Condition::amount(cause, kind, -most))
                }
                _ => Some(Condition::on(cause)),
            });
            reasons.push(reason);
        }
        reasons.extend(has_shares.then_some(Reason::Own(demand)));
    }
    let top = if view.holds.of(id).is_some() { view[id].rank } else { view.agenda[nearest].rank };
    Parking::new(class_of((view[nearest].quota, reasons)), top, conditions)
}

/// It waits with all that need a little less, if those are not covered either.
fn reason(view: View, (id, demand): (TicketId, DemandId), need: &Total, queue: &Queue) -> Reason {
    let named = queue.guaranteed.iter().filter(|(kind, _)| need.get(*kind) > 0);
    let exceeded = |round: fn(i128) -> i128| {
        let mut slack = named.clone().map(|(kind, floor)| (kind, floor - round(need.get(kind))));
        slack.find(|(kind, most)| committed(view, queue.quota, *kind, id) > *most)
    };
    match exceeded(round_down).or_else(|| exceeded(|it| it)) {
        Some((kind, most)) => Reason::IsExceeded(kind, most),
        None if named.count() == 0 => Reason::NamesNothing,
        None => Reason::Own(demand),
    }
}
