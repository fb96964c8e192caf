//! What a guarantee has won from outside is not given to work that no guarantee covers.
//!
//! An outsider could take it from that work by share or priority, the guarantee would win it back,
//! and so on for ever.

use super::victims::VictimSet;
use crate::engine::common::{AskId, QueueId, TicketId};
use crate::engine::plan::rights::{Ground, committed, is_within};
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
