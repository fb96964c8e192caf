//! How preemptors wait while their victims stop. There may be thousands, so they wait in classes
//! for room elsewhere. Each is woken by itself when a node that it has cleared gains room.

use super::class_of;
use crate::engine::agenda::{Block, Condition, Conditions, Parking};
use crate::engine::common::{QueueId, QuotaId, TicketId, WakeCause};
use crate::engine::nodes::Capacity;
use crate::engine::plan::loans::{Terms, quota_kept};
use crate::engine::plan::proxy;
use crate::engine::plan::view::{Scene, View};
use crate::resource::Kind;

/// What a quota would have left with a ticket's need, if nothing were held.
fn spare(view: View, id: TicketId, quota: QuotaId, kind: Kind) -> Option<i128> {
    Some(view[quota].room(kind)? - view.need(id).get(kind))
}

/// Whether this is a preemptor, and so is blocked any other with its demand.
pub(super) fn are_blocked_alike(view: View, id: TicketId, block: Block) -> bool {
    if view.firm_hold_of(id).is_none() || view.app_of(id).is_gated() {
        return false;
    }
    match block {
        Block::Nodes => proxy::may_stand_for(view, id),
        Block::Room(_) => true,
        Block::Quota(quota, kind) => spare(view, id, quota, kind).is_some_and(|it| it < 0),
        Block::Gate(_) | Block::Claimed(_) | Block::Slots(_) => false,
    }
}

/// For a preemptor from which a few older ones keep a quota: until one of those is done, or there
/// is enough for all.
pub(super) fn behind_older(view: View, id: TicketId, block: Block) -> Option<Conditions> {
    let Block::Quota(quota, kind) = block else { return None };
    let (mut amount, mut conditions) = (view.need(id).get(kind), Conditions::new());
    for (hold, kept) in quota_kept(view, quota, kind, id, Terms::Nothing).take(view.cx.limits.turn)
    {
        conditions.push(Condition::on(WakeCause::Hold(hold?)));
        amount += kept;
        if amount > view[quota].room(kind)? {
            conditions.push(Condition::amount(WakeCause::Quota(quota), kind, amount));
            return Some(conditions);
        }
    }
    None
}

/// For a preemptor of one member, if peers alone keep it out of the domain in which it has cleared room.
pub(crate) fn shut_out(scene: &mut Scene, id: TicketId) -> Option<Parking> {
    let [on] = scene.view().firm_hold_of(id)?.assignments[..] else { return None };
    scene.nodes.prepare(on.1);
    let has_room = scene.nodes.lacks(on, Capacity::Free).is_none();
    let (alike, causes) = has_room.then(|| scene.nodes.refusal_of_domain(on))??;
    let conditions = causes.into_iter().map(Condition::on).collect();
    Some(Parking::new(class_of(alike), scene.agenda[QueueId::ROOT].rank, conditions))
}
