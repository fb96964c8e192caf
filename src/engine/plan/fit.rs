//! Whether a ticket can start now, and if not, what holds it.

use super::gang;
use super::precedence::{binds, quota_held, room_that_yields_to};
use super::view::{Scene, View};
use crate::engine::agenda::Block;
use crate::engine::common::{Assignments, HoldId, QuotaId, TicketId};
use crate::resource::{Kind, Total};

/// Scheduling and explanations both call this, so they cannot disagree.
pub(crate) fn attempt(scene: &mut Scene, id: TicketId) -> Result<Assignments, Block> {
    let view = scene.view();
    let need = view.need(id);
    let lacks = |quota: &QuotaId| Some(Block::Quota(*quota, lacks_quota(view, id, *quota, &need)?));
    let out_of_slots = lacks_slot(view, id).map(Block::Slots);
    if let Some(block) = out_of_slots.or_else(|| view.app_of(id).quotas.iter().find_map(lacks)) {
        return Err(block);
    }
    let free = &view.nodes.totals().schedulable.free;
    if view.demand(id).single().is_none()
        && !view.has_pinned_member(id)
        && let Some((kind, _)) = need.iter().find(|(kind, amount)| free.get(*kind) < *amount)
    {
        return Err(Block::Room(kind));
    }
    find_nodes(scene, id).ok_or(Block::Nodes)
}

/// The `maxapplications` that holds a ticket. A reservation keeps a slot if its owner has none.
pub(crate) fn lacks_slot(view: View, id: TicketId) -> Option<QuotaId> {
    let app = view.app_of(id);
    if app.has_slot {
        return None;
    }
    let keeps_one = |hold: &&HoldId| {
        let owner = view[**hold].reserver().map(|owner| view[owner].app);
        owner.is_some_and(|it| it != view[id].app && !view[it].has_slot) && binds(view, **hold, id)
    };
    let is_kept = |id: &&QuotaId| {
        let (quota, holds) = (&view[**id], &view.holds[**id].holds);
        quota.max_applications != 0
            && quota.running + holds.iter().filter(keeps_one).count() as u64
                >= quota.max_applications
    };
    let full = app.quotas.iter().find(|quota| view[**quota].is_out_of_slots());
    full.or_else(|| app.quotas.iter().find(is_kept)).copied()
}

pub(crate) fn lacks_quota(view: View, ticket: TicketId, id: QuotaId, need: &Total) -> Option<Kind> {
    let is_short = |&(kind, max): &(Kind, i128)| {
        let spare = max - view[id].used.get(kind) - need.get(kind);
        need.get(kind) > 0
            && spare < view.holds[id].total.get(kind)
            && (spare < 0 || spare < quota_held(view, id, kind, |hold| binds(view, hold, ticket)))
    };
    view[id].max.iter().find(is_short).map(|(kind, _)| kind)
}

/// Tries the room that nobody holds, then the ticket's own hold and those that do not bind it.
fn find_nodes(scene: &mut Scene, id: TicketId) -> Option<Assignments> {
    let own = scene.holds.of(id).map(|hold| &scene.holds[hold].assignments);
    let own = own.filter(|held| !held.is_empty());
    if own.is_none()
        && let Some(found) = gang::assign(scene, id)
    {
        return Some(found);
    }
    let yielding = room_that_yields_to(scene.view(), id);
    if yielding.is_empty() && own.is_none() {
        return None;
    }
    let scene = &mut scene.trial();
    scene.nodes.lift(yielding);
    own.filter(|held| gang::fits_on(scene, id, held)).cloned().or_else(|| gang::assign(scene, id))
}
