//! How preemptors wait while their victims stop. There may be thousands, so they wait in classes
//! for room elsewhere. Each is woken by itself when a node that it has cleared gains room.

use super::class_of;
use crate::engine::agenda::{Block, Condition, Parking};
use crate::engine::collections::BlockClass;
use crate::engine::common::{QueueId, TicketId};
use crate::engine::nodes::Capacity;
use crate::engine::plan::proxy;
use crate::engine::plan::view::{Scene, View};

/// For a preemptor, the part of a class in which all are blocked as it is. One that lacks quota may
/// have its room, whatever another lacks. And the oldest under a quota has more of that.
pub(super) fn class(view: View, id: TicketId, block: Block, of: BlockClass) -> Option<BlockClass> {
    view.firm_hold_of(id).filter(|_| !view.app_of(id).is_gated())?;
    let is_oldest = match block {
        Block::Quota(quota, _) => Some(view.holds[quota].oldest_preemption() == view.holds.of(id)),
        Block::Nodes if proxy::may_stand_for(view, id) => None,
        Block::Room(_) => None,
        _ => return None,
    };
    Some(class_of((of, is_oldest)))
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
