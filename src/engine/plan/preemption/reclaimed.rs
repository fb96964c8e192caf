//! Two limits on taking room that was reclaimed. Without either, preemption could go on for ever.
//!
//! - It is not given to work that no guarantee covers. An outsider could take it from that work by
//!   share or priority, and the guarantee would win it back.
//! - It is not taken a second time from an application that would reclaim it again. Two queues
//!   could each reclaim, borrow a little more, and so lose all of it to the other.

use super::victims::{Unit, VictimSet};
use crate::engine::common::{AskId, QueueId, TicketId};
use crate::engine::plan::rights::{Floor, Ground, committed, is_within};
use crate::engine::plan::view::View;
use crate::resource::Total;

/// Whether an allocation has reclaimed its room, and a guarantee that a leaf shares covers it.
pub(super) fn is_kept_from(view: View, ask: AskId, leaf: QueueId) -> bool {
    view[ask].marks.has_reclaimed && {
        let top = view.ledger.common_ancestor(view[view[ask].app].queue, leaf);
        view.ledger.path(top).any(|(_, queue)| {
            let level = |kind| view[queue.quota].staying(kind);
            is_within(&queue.guaranteed, |kind| view.size(ask).amount(kind), level)
        })
    }
}

/// Whether these victims would do that.
pub(super) fn is_undone(view: View, set: &VictimSet, id: TicketId, need: &Total) -> bool {
    let leaf = view.app_of(id).queue;
    let weaker = set.units.iter().filter(|unit| unit.severity.0 != Ground::Guarantee);
    weaker.flat_map(|unit| &unit.asks).any(|ask| is_kept_from(view, *ask, leaf))
        && !view.ledger.path(leaf).any(|(_, queue)| {
            let left = |kind| committed(view, queue.quota, kind, id) - set.gone(queue.quota, kind);
            is_within(&queue.guaranteed, |kind| need.get(kind), |kind| left(kind) + need.get(kind))
        })
}

/// Whether the last of these victims would leave a floor room for what one of them had reclaimed.
pub(super) fn is_lost_again(view: View, set: &VictimSet, last: &Unit) -> bool {
    let has_lost = |unit: &&Unit| view[unit.app].has_lost_reclaimed;
    set.units.iter().chain([last]).filter(has_lost).any(|unit| {
        let reclaimed = unit.asks.iter().filter(|ask| view[**ask].marks.has_reclaimed);
        let size: Total = reclaimed.flat_map(|ask| view.size(*ask).iter()).collect();
        set.floors_of(view, unit).iter().any(|Floor { quota, amounts, .. }| {
            let is_below = view[last.app].quotas.contains(quota);
            let gone =
                |kind| set.gone(*quota, kind) + if is_below { last.size.get(kind) } else { 0 };
            let level = |kind| view[*quota].staying(kind) - gone(kind) + size.get(kind);
            is_within(amounts, |kind| size.get(kind), level)
        })
    })
}
