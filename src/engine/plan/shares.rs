//! Weighted shares: what each queue would have if the cluster were split afresh.

use super::View;
use crate::engine::common::QueueId;
use crate::resource::{Kind, Total, Vector};

pub(crate) fn share_of(view: View, id: QueueId) -> Vector {
    let Some(parent) = view[id].parent else {
        let totals = view.nodes.totals();
        let own = |(kind, all)| (kind, Total::clamp(all - totals.foreign.get(kind)).max(0));
        // Nobody asks for a model, so nobody has a share of one.
        let is_asked = |(kind, _): &(Kind, i128)| view.nodes.kinds().device_of(*kind).is_none();
        return totals.schedulable.capacity.iter().filter(is_asked).map(own).collect();
    };
    part_of(view, id, &share_of(view, parent))
}

/// Those of many queues, of which most have the parent of the one before.
#[derive(Default)]
pub(crate) struct Shares(Option<(QueueId, Vector)>);

impl Shares {
    pub fn of(&mut self, view: View, id: QueueId) -> Vector {
        let Some(parent) = view[id].parent else { return share_of(view, id) };
        self.0.take_if(|(known, _)| *known != parent);
        part_of(view, id, &self.0.get_or_insert_with(|| (parent, share_of(view, parent))).1)
    }
}

fn part_of(view: View, id: QueueId, pool: &Vector) -> Vector {
    pool.iter().map(|it| (it.0, Total::clamp(view.ledger.part_of(id, it)))).collect()
}
