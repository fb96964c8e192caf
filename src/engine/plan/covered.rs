//! Nothing is started only to be evicted: who could take back the room that a ticket is about to get.

use super::rights::{Rights, committed, is_within};
use super::view::View;
use crate::engine::collections::RankId;
use crate::engine::common::{QueueId, TicketId};

/// What to do with a ticket of the covered line before `next` starts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    GoesFirst,
    /// It is covered, but not against `next`. These are the ranks to look past, the narrowest first.
    NoRight(Vec<RankId>),
    /// No floor covers it now.
    Uncovered,
}

pub(super) fn is_covered_by_its_leaf(view: View, id: TicketId) -> bool {
    let (leaf, need) = (view.leaf_of(id), view.need(id));
    let level = |kind| committed(view, leaf.quota, kind, id) + need.get(kind);
    is_within(&leaf.guaranteed, |kind| need.get(kind), level)
}

/// False where nobody could reclaim from a ticket, which is quick to tell.
pub(crate) fn is_exposed(view: View, id: TicketId) -> bool {
    view.leaf_of(id).may_lose_work() && !is_covered_by_its_leaf(view, id)
}

/// As far as can be told without working out the shares.
pub(crate) fn is_surely_uncovered(view: View, id: TicketId) -> bool {
    view[id].demands.len() == 1
        && !view.leaf_of(id).settings.reclaims_share
        && !Rights::of(view, id).may_reclaim()
}

pub(crate) fn judge(view: View, id: TicketId, next: TicketId) -> Verdict {
    let rights = Rights::of(view, id);
    if !rights.may_reclaim() {
        return Verdict::Uncovered;
    }
    if rights.could_reclaim_from(view, next) {
        return Verdict::GoesFirst;
    }
    let (leaf, theirs) = (view.app_of(id).queue, view.app_of(next).queue);
    let mut side = view.ledger.below(leaf, view.ledger.common_ancestor(leaf, theirs));
    let has_floor =
        side.any(|(_, it)| !it.guaranteed.is_empty() || view[leaf].settings.reclaims_share);
    let speaks_for_leaf = !has_floor || is_covered_by_its_leaf(view, id);
    let own =
        [view[id].rank, view.agenda[view[id].app].rank].into_iter().filter(|_| !speaks_for_leaf);
    Verdict::NoRight(own.chain(queue_ranks(view, id)).collect())
}

/// Those of a ticket's queues below root, from its leaf up.
pub(crate) fn queue_ranks(view: View<'_>, id: TicketId) -> impl Iterator<Item = RankId> {
    view.ledger.below(view.app_of(id).queue, QueueId::ROOT).map(move |(id, _)| view.agenda[id].rank)
}
