//! Applying a configuration. It cannot fail, and no running work is lost.

use std::sync::Arc;

use foldhash::HashSet;

use super::users::QueueLimits;
use super::{Partition, QueueId};
use crate::config::{PartitionConfig, QueueConfig};
use crate::engine::EventKind;
use crate::engine::collections::Sign;

impl Partition {
    pub fn reconfigure(&mut self, config: &PartitionConfig) {
        self.name = config.name.clone();
        self.draining = false;
        self.placement = config.placement.clone();
        self.preemption_enabled = config.preemption_enabled;
        self.quota_preemption_enabled = config.quota_preemption_enabled;
        self.cluster.set_policy(config.node_policy, &config.resource_weights);

        // Holds and tickets name the meters of limits, which are all made anew.
        let apps = self.apps_by_age();
        for hold in self.holds.ids() {
            if self.holds[hold].firm {
                self.count_hold_quota(hold, Sign::Minus);
            } else {
                self.revoke(hold);
            }
        }
        for &app in &apps {
            self.recall_tickets(app);
            self.detach_limits(app);
        }

        let mut configured = HashSet::default();
        self.configure_queue(&config.root, None, &mut configured);
        let mut queues = self.queues.ids();
        queues.sort_by_key(|id| (self.queues[*id].depth, self.queues[*id].sequence));
        for &id in queues.iter().filter(|id| !configured.contains(id)) {
            self.configure_unlisted_queue(id);
        }
        for &id in queues.iter().rev() {
            self.find_divisors(id);
            self.refresh_priority(id);
            self.watch_max(id);
        }

        for &app in &apps {
            self.attach_limits(app);
        }
        for hold in self.holds.ids() {
            self.holds[hold].meters =
                self.apps[self.tickets[self.holds[hold].ticket].app].meters.clone();
            self.count_hold_quota(hold, Sign::Plus);
        }
        for &app in &apps {
            self.reconsider(app);
        }
        self.drop_drained_queues();
        self.places.mark_all();
        self.preemption.note_change();
    }

    /// The partition has left the configuration.
    pub fn drain(&mut self) {
        self.draining = true;
        for id in self.queues.ids() {
            self.set_draining(id, true);
        }
        self.drop_drained_queues();
    }

    fn drop_drained_queues(&mut self) {
        for id in self.queues.ids() {
            if self.queues.get(id).is_some_and(|queue| queue.draining) {
                self.drop_idle_queue(id);
            }
        }
    }

    fn configure_queue(
        &mut self,
        config: &QueueConfig,
        parent: Option<QueueId>,
        seen: &mut HashSet<QueueId>,
    ) {
        let known = self.queue_ids.get(&config.path).copied();
        let id = known.unwrap_or_else(|| self.add_queue(config.path.clone(), parent));
        seen.insert(id);
        let queue = &mut self.queues[id];
        (queue.is_parent, queue.dynamic, queue.draining) = (config.is_parent, false, false);
        queue.guaranteed = self.cluster.kinds.limit(&config.guaranteed);
        queue.acls = [config.submit_acl.clone(), config.admin_acl.clone()];
        queue.settings = Arc::new(config.settings.clone());
        queue.template = config.template.clone();
        queue.limits = QueueLimits::new(&config.limits);
        let meter = &mut self.meters[queue.meter];
        meter.max = self.cluster.kinds.limit(&config.max);
        meter.max_applications = config.max_applications;
        for child in &config.children {
            self.configure_queue(child, Some(id), seen);
        }
    }

    /// A dynamic queue follows its parent; any other has been removed.
    fn configure_unlisted_queue(&mut self, id: QueueId) {
        let Some(parent) = self.queues[id].parent.map(|parent| &self.queues[parent]) else {
            return;
        };
        let (is_sheltered, template) =
            (parent.is_parent && !parent.draining, parent.template.clone());
        let queue = &mut self.queues[id];
        if queue.dynamic && queue.is_parent {
            queue.template = template;
        }
        let stays = queue.dynamic && is_sheltered;
        self.set_draining(id, !stays);
    }

    fn set_draining(&mut self, id: QueueId, draining: bool) {
        if !std::mem::replace(&mut self.queues[id].draining, draining) && draining {
            let message = "it has left the configuration".to_owned();
            self.record(EventKind::QueueDraining, self.queues[id].subject(), message);
        }
    }
}
