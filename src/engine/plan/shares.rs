//! Weighted shares: what each queue would have if the cluster were split afresh.

use std::cell::RefCell;

use foldhash::HashMap;

use super::view::View;
use crate::engine::common::QueueId;
use crate::resource::{Kind, Total, Vector};

/// Worked out on demand, for all the children of a queue at once.
#[derive(Default)]
pub(crate) struct Shares(RefCell<HashMap<QueueId, Vector>>);

impl Shares {
    pub fn of(&self, view: View, id: QueueId) -> Vector {
        let Some(parent) = view[id].parent else {
            let totals = view.nodes.totals();
            let own = |(kind, all)| (kind, Total::clamp(all - totals.foreign.get(kind)).max(0));
            // Nobody asks for a model, so nobody has a share of one.
            let is_asked = |(kind, _): &(Kind, i128)| view.nodes.kinds().device_of(*kind).is_none();
            return totals.schedulable.capacity.iter().filter(is_asked).map(own).collect();
        };
        if !self.0.borrow().contains_key(&id) {
            let children: Vec<QueueId> = view[parent].children.iter().copied().collect();
            let pool = self.of(view, parent);
            let parts: Vec<_> = pool.iter().map(|it| (it.0, split(view, &children, it))).collect();
            let share =
                |at: usize| parts.iter().map(|(kind, of)| (*kind, Total::clamp(of[at]))).collect();
            self.0
                .borrow_mut()
                .extend(children.iter().enumerate().map(|(at, id)| (*id, share(at))));
        }
        self.0.borrow().get(&id).cloned().unwrap_or_default()
    }
}

/// Each gets its guarantee, and the rest goes by weight. None gets more than it wants.
fn split(view: View, queues: &[QueueId], (kind, pool): (Kind, i128)) -> Vec<i128> {
    let wants = |id: QueueId| {
        let quota = view.ledger.quota_of(id);
        let all = quota.staying(kind) + view[id].pending.get(kind);
        quota.max.get(kind).map_or(all, |max| all.min(max.into()))
    };
    let mut shares: Vec<i128> =
        queues.iter().map(|id| wants(*id).min(view[*id].guaranteed.amount(kind))).collect();
    let weight = |at: usize| view[queues[at]].settings.weight.unwrap_or(1.0);
    let mut beyond: Vec<_> =
        (0..queues.len()).map(|at| (at, wants(queues[at]) - shares[at])).collect();
    beyond.sort_by_key(|(at, wanted)| (*wanted as f64 / weight(*at)).to_bits());
    let mut left = (pool - shares.iter().sum::<i128>()).max(0);
    let mut weights: f64 = (0..queues.len()).map(weight).sum();
    for (at, wanted) in beyond {
        // A hair is added, so that a third of nine is three.
        let part = (left as f64 * (weight(at) / weights).min(1.0) * (1.0 + 1e-12)) as i128;
        let given = part.min(wanted).clamp(0, left);
        shares[at] += given;
        (left, weights) = (left - given, weights - weight(at));
    }
    shares
}
