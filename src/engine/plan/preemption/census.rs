//! What all the queues of a scope have to give. They are read only as far as a search needs.

use std::ops::Bound;

use foldhash::HashMap;

use super::scope::{Severity, VictimScope};
use crate::engine::common::{Passage, QueueId, TicketId};
use crate::engine::plan::{View, gate};
use crate::resource::Total;

#[derive(Clone, Default)]
pub(super) struct Census {
    /// `None` once all have been read.
    next: Option<QueueId>,
    mildest: Option<Severity>,
    /// The most that victims could free, by the ancestor that they share with the asker.
    most: HashMap<QueueId, Total>,
}

impl Census {
    pub fn from(top: QueueId) -> Self {
        Self { next: Some(top), ..Self::default() }
    }

    pub fn known(mildest: Option<Severity>) -> Self {
        Self { mildest, ..Self::default() }
    }

    /// The mildest of all victims, if that is known.
    pub fn mildest(&self) -> Option<Severity> {
        self.mildest.filter(|_| self.is_whole())
    }

    pub fn is_whole(&self) -> bool {
        self.next.is_none()
    }

    /// Whether the queue that it was to read next is still there.
    pub fn can_go_on(&self, view: View) -> bool {
        self.next.is_none_or(|it| view.ledger.queues().get(it).is_some())
    }

    /// Whether it is known that there is no victim.
    pub fn is_empty(&self) -> bool {
        self.is_whole() && self.mildest.is_none()
    }
}

impl VictimScope {
    /// Reads up to so many more queues.
    pub fn read_on(&mut self, view: View, count: usize) {
        for _ in 0..count {
            let Some(at) = self.census.next else { return };
            self.census.next = queue_after(view, at, self.top);
            if let Some(access) = self.access(view, at) {
                let Census { mildest, most, .. } = &mut self.census;
                *mildest = mildest.iter().copied().chain([access.mildest]).min();
                let used = view.ledger.quota_of(at).used.iter();
                let uncovered = used.filter(|(kind, _)| !access.covered.contains(kind));
                most.entry(access.right.top).or_default().add(uncovered);
            }
        }
    }

    /// Reads on until something holds. Returns whether it does.
    fn read_until(&mut self, view: View, holds: impl Fn(&Census) -> bool) -> bool {
        let mut count = 1;
        while !holds(&self.census) {
            if self.census.is_whole() {
                return false;
            }
            self.read_on(view, count);
            count *= 2;
        }
        true
    }

    pub fn has_victims(&mut self, view: View) -> bool {
        self.read_until(view, |it| it.mildest.is_some())
    }

    /// What it may preempt does not count against a gated application.
    pub fn opens_gate(&mut self, view: View, id: TicketId) -> bool {
        // With all its asks there, real room is found for it, so promises to others do not matter.
        let is_all_asked = view.size_of(id).covers(&view.demand(id).minimum);
        let passage = if is_all_asked { Passage::LetThrough } else { Passage::Admission };
        let is_open = |census: &Census| {
            let gone = |gate: QueueId, kind| {
                let inside = view.ledger.below(view.app_of(id).queue, gate).map(|(id, _)| id);
                let most = inside.chain([gate]).filter_map(|it| census.most.get(&it));
                view.ledger.quota_of(gate).leaving.get(kind)
                    + most.map(|it| it.get(kind)).sum::<i128>()
            };
            gate::block_after(view, view[id].app, passage, gone).is_none()
        };
        !view.app_of(id).is_gated() || self.read_until(view, is_open)
    }
}

/// Depth first, and not into a queue where nothing runs.
fn queue_after(view: View, at: QueueId, top: QueueId) -> Option<QueueId> {
    let sibling_after = |(id, _): (QueueId, _)| {
        let later = (Bound::Excluded(id), Bound::Unbounded);
        view[view[id].parent?].children.range(later).next()
    };
    let child = view[at].children.first().filter(|_| view[at].allocations > 0);
    child.or_else(|| view.ledger.below(at, top).find_map(sibling_after)).copied()
}
