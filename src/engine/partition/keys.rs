//! The sort keys of queues and applications.

use super::applications::{AppId, Application};
use super::queues::Queue;
use super::{Partition, QueueId};
use crate::config::SortPolicy;
use crate::engine::cluster::ratio;
use crate::engine::order::Key;
use crate::resource::{Kind, Total};

/// Lower for a higher priority.
pub(super) fn priority_rank(priority: Option<i32>) -> u64 {
    u64::from(i32::MAX.abs_diff(priority.unwrap_or(i32::MIN)))
}

impl Partition {
    /// The bits of a float that is not negative sort as the float does.
    fn share(&self, queue: &Queue, (kind, amount): (Kind, i128)) -> u64 {
        let divisor =
            queue.divisors.get(kind).map_or_else(|| self.cluster.capacity.get(kind), i128::from);
        ratio(amount, divisor).to_bits()
    }

    /// The largest ratio of any of these amounts to the capacity of all nodes.
    pub(super) fn cluster_share(&self, amounts: impl Iterator<Item = (Kind, i128)>) -> u64 {
        amounts
            .map(|(kind, amount)| ratio(amount, self.cluster.capacity.get(kind)).to_bits())
            .max()
            .unwrap_or(0)
    }

    pub(super) fn queue_key(&self, queue: &Queue, more: Option<&Total>) -> Key {
        let Some(parent) = queue.parent else { return Key::default() };
        let priority = priority_rank(queue.priority);
        let (mut used, mut pending) =
            (self.meters[queue.meter].used.clone(), queue.pending.clone());
        used.add(more.iter().flat_map(|more| more.iter()));
        pending.subtract(more.iter().flat_map(|more| more.iter()));
        let share = used.iter().map(|used| self.share(queue, used)).max().unwrap_or(0);
        let less_pending =
            u64::MAX - self.cluster_share(pending.iter().filter(|(_, amount)| *amount > 0));
        match self.queues[parent].settings.sort_by_priority {
            true => [priority, share, less_pending, 0, 0, queue.sequence],
            false => [share, priority, less_pending, 0, 0, queue.sequence],
        }
    }

    pub(super) fn app_key(&self, app: &Application, more: Option<&Total>) -> Key {
        let queue = &self.queues[app.queue];
        let (priority, age) = (priority_rank(app.priorities.max()), app.age.0);
        if queue.settings.sort_policy == SortPolicy::Fifo {
            return match queue.settings.sort_by_priority {
                true => [priority, age, 0, 0, 0, app.sequence],
                false => [age, priority, 0, 0, 0, app.sequence],
            };
        }
        let mut largest = [0; 3];
        let mut allocated = app.allocated.clone();
        allocated.add(more.iter().flat_map(|more| more.iter()));
        for (kind, amount) in allocated.iter() {
            let real = amount - app.gang.as_ref().map_or(0, |gang| gang.placeholders.get(kind));
            let mut share = if real > 0 { self.share(queue, (kind, real)) } else { 0 };
            for kept in &mut largest {
                (*kept, share) = (share.max(*kept), share.min(*kept));
            }
        }
        let [first, second, third] = largest;
        match queue.settings.sort_by_priority {
            true => [priority, first, second, third, age, app.sequence],
            false => [first, second, third, priority, age, app.sequence],
        }
    }

    pub(super) fn mark_queue_stale(&mut self, id: QueueId) {
        if !std::mem::replace(&mut self.queues[id].stale, true) {
            self.marks.stale_queues.push(id);
        }
    }

    /// Marks the application and its queues. Whatever is marked has its ancestors marked.
    pub(super) fn mark_stale(&mut self, id: AppId) {
        if std::mem::replace(&mut self.apps[id].stale, true) {
            return;
        }
        self.marks.stale_apps.push(id);
        let mut at = Some(self.apps[id].queue);
        while let Some(queue) = at {
            self.mark_queue_stale(queue);
            at = self.queues[queue].parent;
        }
    }

    pub(super) fn refresh_app_key(&mut self, id: AppId) {
        let app = &self.apps[id];
        self.ranking.set_key(app.seat, self.app_key(app, None));
    }

    pub(super) fn refresh_keys(&mut self) {
        if std::mem::take(&mut self.marks.all_keys_stale) {
            for id in self.queues.ids() {
                self.mark_queue_stale(id);
                let queue = &self.queues[id];
                if queue.settings.sort_policy == SortPolicy::Fair {
                    self.marks.stale_apps.extend(&queue.apps);
                }
            }
        }
        while let Some(id) = self.marks.stale_apps.pop() {
            if let Some(app) = self.apps.get_mut(id) {
                app.stale = false;
                self.refresh_app_key(id);
            }
        }
        while let Some(id) = self.marks.stale_queues.pop() {
            if let Some(queue) = self.queues.get_mut(id) {
                queue.stale = false;
                let queue = &self.queues[id];
                self.ranking.set_key(queue.seat, self.queue_key(queue, None));
            }
        }
    }

    /// Works out a queue's priority again, and that of the ancestors that it changes.
    pub(super) fn refresh_priority(&mut self, mut id: QueueId) {
        loop {
            let queue = &mut self.queues[id];
            let new = queue.priorities.max().map(|highest| queue.carry(highest));
            let old = std::mem::replace(&mut queue.priority, new);
            let Some(parent) = queue.parent.filter(|_| old != new) else { return };
            self.queues[parent].priorities.replace(old, new);
            id = parent;
        }
    }
}
