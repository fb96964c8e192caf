//! Which applications and queues have changed since scheduling last caught up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::state::Ledger;
use crate::config::SortPolicy;
use crate::engine::collections::SideTable;
use crate::engine::common::{AppId, Context, QueueId};

#[derive(Clone, Default)]
pub(super) struct Stale {
    unsettled: VecDeque<AppId>,
    reconfigured: VecDeque<AppId>,
    /// Apart from the records, since one reload may mark them all.
    is_reconfigured: SideTable<AppId, bool>,
    /// Queues that have been released from a hold, until no application is left in `reconfigured`.
    reopening: BTreeSet<QueueId>,
    apps: Vec<AppId>,
    queues: Vec<QueueId>,
    shares: bool,
    /// The applications of each leaf whose keys predate a change of all shares.
    unsorted: BTreeMap<QueueId, Vec<AppId>>,
}

impl Ledger {
    /// Something about an application has changed, so its tickets and its key may have to.
    pub fn touch(&mut self, id: AppId) {
        self.touch_key(id);
        if self.apps[id].admission.is_some() || self.apps[id].gang.is_some() {
            self.unsettle(id);
        }
    }

    /// Its key and those of its queues may have changed.
    pub fn touch_key(&mut self, id: AppId) {
        self.note_wants(self.apps[id].queue);
        let app = &mut self.apps[id];
        if !std::mem::replace(&mut app.stale, true) {
            self.stale.apps.push(id);
            let mut at = Some(app.queue);
            while let Some(queue) = at {
                self.touch_queue(queue);
                at = self.queues[queue].parent;
            }
        }
    }

    pub(super) fn touch_queue(&mut self, id: QueueId) {
        if !std::mem::replace(&mut self.queues[id].stale, true) {
            self.stale.queues.push(id);
        }
    }

    /// The capacity that shares are measured against has changed, or past use has faded.
    pub fn touch_shares(&mut self) {
        self.stale.shares = true;
    }

    pub fn unsettle(&mut self, id: AppId) {
        if !std::mem::replace(&mut self.apps[id].unsettled, true) {
            self.stale.unsettled.push_back(id);
        }
    }

    /// It may have gone or been settled since.
    pub fn next_unsettled(&mut self) -> Option<AppId> {
        self.stale.unsettled.pop_front()
    }

    pub fn note_settled(&mut self, id: AppId) {
        self.apps[id].unsettled = false;
    }

    /// The rules for it have changed, and its tickets are to be tried afresh when it is next settled.
    pub fn note_reconfigured(&mut self, id: AppId) {
        if !std::mem::replace(&mut self.stale.is_reconfigured[id], true) {
            self.stale.reconfigured.push_back(id);
        }
    }

    pub fn is_reconfigured(&self, id: AppId) -> bool {
        self.stale.is_reconfigured[id]
    }

    /// Unsettles the next that is reconfigured.
    pub fn next_reconfigured(&mut self) -> Option<AppId> {
        let is_due = |id: &AppId| self.stale.is_reconfigured[*id];
        let next = std::iter::from_fn(|| self.stale.reconfigured.pop_front()).find(is_due);
        next.inspect(|id| self.unsettle(*id))
    }

    pub fn take_reconfigured(&mut self, id: AppId) -> bool {
        std::mem::take(&mut self.stale.is_reconfigured[id])
    }

    pub fn note_reopening(&mut self, id: QueueId) {
        self.stale.reopening.insert(id);
    }

    /// Whether others that were on hold with it may not be back in line yet.
    pub fn is_reopening(&self, id: AppId) -> bool {
        let is_reopening = |(queue, _)| self.stale.reopening.contains(&queue);
        !self.stale.reopening.is_empty() && self.path(self.apps[id].queue).any(is_reopening)
    }

    /// Returns whether any queue was.
    pub fn end_reopening(&mut self) -> bool {
        !std::mem::take(&mut self.stale.reopening).is_empty()
    }

    /// After a change of all shares, few keys are made again at once, and many in turns.
    pub fn review_order(&mut self, cx: &Context) {
        if !std::mem::take(&mut self.stale.shares) {
            return;
        }
        for id in self.queues.ids() {
            self.touch_queue(id);
            let queue = &self.queues[id];
            let settings = &queue.settings;
            let has_shares =
                settings.sort_policy != SortPolicy::Fifo || settings.half_life.is_some();
            if has_shares && !queue.apps.is_empty() {
                self.stale.unsorted.insert(id, queue.apps.iter().copied().collect());
            }
        }
        if self.stale.unsorted.values().map(Vec::len).sum::<usize>() <= cx.limits.asks_at_once() {
            self.stale
                .apps
                .extend(std::mem::take(&mut self.stale.unsorted).into_values().flatten());
        }
    }

    pub fn is_unsorted(&self, leaf: QueueId) -> bool {
        self.stale.unsorted.contains_key(&leaf)
    }

    pub fn first_unsorted(&self) -> Option<QueueId> {
        self.stale.unsorted.keys().next().copied()
    }

    /// A turn of a leaf's applications, whose keys are now to be made again.
    pub fn take_unsorted(&mut self, cx: &Context, leaf: QueueId) -> Vec<AppId> {
        let mut left = self.stale.unsorted.remove(&leaf).unwrap_or_default();
        let mut taken = left.split_off(left.len().saturating_sub(cx.limits.turn));
        self.stale.unsorted.extend((!left.is_empty()).then_some((leaf, left)));
        if self.stale.unsorted.is_empty() {
            self.usage.pause(cx.now);
        }
        taken.retain(|id| self.apps.get(*id).is_some());
        self.stale.apps.extend(&taken);
        taken
    }

    pub fn next_stale_app(&mut self) -> Option<AppId> {
        std::iter::from_fn(|| self.stale.apps.pop())
            .find(|id| self.apps.get_mut(*id).map(|app| app.stale = false).is_some())
    }

    pub fn next_stale_queue(&mut self) -> Option<QueueId> {
        std::iter::from_fn(|| self.stale.queues.pop())
            .find(|id| self.queues.get_mut(*id).map(|queue| queue.stale = false).is_some())
    }
}
