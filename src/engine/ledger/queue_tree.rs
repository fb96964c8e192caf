//! How queues come, change and go: from the configuration, and on demand.

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::queue::{Queue, Quota};
use super::state::{Ledger, PartitionSettings};
use crate::config::QueueConfig;
use crate::config::bounds::MAX_QUEUE_DEPTH;
use crate::config::*;
use crate::engine::api::{Cause, EventKind, Rejection};
use crate::engine::common::{AppId, Change, Context, QueueId, QuotaId, Timer};
use crate::resource::{Kinds, Name, Total};

/// How long an empty dynamic queue lasts.
const IDLE_QUEUE_LIFE: Duration = Duration::from_secs(10);

impl QueueLookup for Ledger {
    fn find(&self, path: &str) -> Option<QueueFacts> {
        let queue = &self.queues[*self.queue_ids.get(path)?];
        Some(QueueFacts { is_parent: queue.is_parent, draining: queue.draining })
    }

    fn may_submit(&self, path: &str, user: &User) -> bool {
        let admits = |(_, queue): (QueueId, &Queue)| queue.acls.iter().any(|acl| acl.admits(user));
        self.queue_ids.get(path).is_some_and(|id| self.path(*id).any(admits))
    }
}

impl Ledger {
    /// The queues that a configuration has other rules for, and those of them with other limits.
    pub fn changed_by(
        &self,
        kinds: &mut Kinds,
        config: &PartitionConfig,
    ) -> [BTreeSet<QueueId>; 2] {
        let (old, [mut changed, mut limited]) =
            (&self.settings, <[BTreeSet<QueueId>; 2]>::default());
        let differs_for_all = (old.preemption_enabled, old.quota_preemption_enabled)
            != (config.preemption_enabled, config.quota_preemption_enabled);
        for new in config.root.subtree() {
            let Some(id) = self.queue_named(&new.path) else { continue };
            let (queue, quota) = (&self.queues[id], self.quota_of(id));
            let has_new_limits = queue.limits.entries() != new.limits;
            let differs = *queue.settings != new.settings
                || queue.guaranteed != kinds.limit(&new.guaranteed)
                || (&quota.max, quota.max_applications)
                    != (&kinds.limit(&new.max), new.max_applications);
            for (set, is_in) in [
                (&mut changed, differs_for_all || differs || has_new_limits),
                (&mut limited, has_new_limits),
            ] {
                if is_in && !set.contains(&id) {
                    set.extend(self.subtree(id));
                }
            }
        }
        [changed, limited]
    }

    /// What the configuration drops is left draining. The limits that it changes must be attached again.
    pub fn configure(&mut self, cx: &mut Context, kinds: &mut Kinds, config: &PartitionConfig) {
        self.settings = PartitionSettings {
            name: config.name.clone(),
            draining: false,
            placement: config.placement.clone(),
            preemption_enabled: config.preemption_enabled,
            quota_preemption_enabled: config.quota_preemption_enabled,
            properties: config.root.settings.partition.clone().unwrap_or_default(),
        };
        let has_new_half_life = |new: &QueueConfig| {
            self.queue_named(&new.path)
                .is_some_and(|id| self.queues[id].settings.half_life != new.settings.half_life)
        };
        if config.root.subtree().any(has_new_half_life) {
            self.close_accounts(cx.now);
        }
        self.splits.get_mut().clear();
        let mut listed = HashSet::default();
        for config in config.root.subtree() {
            let id = self.queue_named(&config.path);
            let id = id.unwrap_or_else(|| self.add_queue(cx, config.path.clone()));
            listed.insert(id);
            let queue = &mut self.queues[id];
            (queue.is_parent, queue.dynamic, queue.draining) = (config.is_parent, false, false);
            queue.guaranteed = kinds.limit(&config.guaranteed);
            queue.acls = [config.submit_acl.clone(), config.admin_acl.clone()];
            queue.settings = Arc::new(config.settings.clone());
            queue.template = config.template.clone();
            queue.limits = QueueLimits::new(&config.limits);
            let quota = &mut self.quotas[queue.quota];
            (quota.max, quota.max_applications) =
                (kinds.limit(&config.max), config.max_applications);
        }
        let mut queues = self.queues.ids();
        queues.sort_by_key(|id| (self.queues[*id].depth, self.queues[*id].sequence));
        for &id in queues.iter().filter(|id| !listed.contains(id)) {
            self.configure_unlisted_queue(cx, id);
        }
        self.least_offset = queues.iter().map(|id| self.offset_of(*id)).fold(0, i32::min);
        for &id in queues.iter().rev() {
            self.find_divisors(id);
            self.find_weights(id);
            self.refresh_priority(id);
            self.watch_max(cx, id);
        }
    }

    /// The partition has left the configuration.
    pub fn drain(&mut self, cx: &mut Context) {
        self.settings.draining = true;
        self.queues.ids().into_iter().for_each(|id| self.set_draining(cx, id, true));
        self.drop_drained_queues(cx);
    }

    /// Its parent must be there.
    fn add_queue(&mut self, cx: &mut Context, path: Name) -> QueueId {
        let id = self.queues.next_id();
        let parent = path.rsplit_once('.').and_then(|(above, _)| self.queue_named(above));
        self.queues.insert(Queue {
            path: path.clone(),
            parent,
            depth: parent.map_or(0, |parent| self.queues[parent].depth + 1),
            quota: self.quotas.insert(Quota { queue: id, ..Quota::default() }),
            sequence: cx.next_sequence(),
            ..Queue::default()
        });
        self.queue_ids.insert(path, id);
        if let Some(parent) = parent {
            self.queues[parent].children.insert(id);
        }
        self.touch_queue(id);
        cx.report(Change::QueueAdded { id, parent });
        id
    }

    /// Whether a path is that of a leaf which takes work, or one could be made there.
    pub(super) fn can_be_leaf(&self, path: &str) -> bool {
        let above = path.rmatch_indices('.').map(|(dot, _)| &path[..dot]);
        let nearest = [path].into_iter().chain(above).find_map(|it| self.queue_named(it));
        nearest
            .map(|id| &self.queues[id])
            .is_some_and(|it| !it.draining && it.is_parent != (it.path == path))
    }

    /// The leaf at a path that placement chose, made with its ancestors if it is missing.
    pub fn leaf_at(
        &mut self,
        cx: &mut Context,
        kinds: &mut Kinds,
        path: &Name,
    ) -> Result<QueueId, Rejection> {
        if let Some(id) = self.queue_named(path) {
            return Ok(id);
        }
        self.check_growth("queues", self.queues.len(), cx.limits.queues)?;
        let mut at = QueueId::ROOT;
        for end in path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]) {
            let (prefix, above) = (&path[..end], at);
            if let Some(known) = self.queue_named(prefix) {
                at = known;
                continue;
            }
            at = self.add_queue(cx, prefix.into());
            let template = self.queues[above].template.clone().filter(|_| prefix != RECOVERY_QUEUE);
            let queue = &mut self.queues[at];
            (queue.dynamic, queue.is_parent) = (true, end < path.len());
            if queue.is_parent {
                queue.template = template;
            } else if let Some(template) = template {
                let quota = &mut self.quotas[queue.quota];
                quota.max = kinds.limit(&template.max);
                quota.max_applications = template.max_applications;
                queue.guaranteed = kinds.limit(&template.guaranteed);
                queue.settings = Arc::new(template.settings.clone());
            }
            self.find_divisors(at);
            self.find_weights(at);
            self.least_offset = self.offset_of(at).min(self.least_offset);
        }
        self.drop_queue_when_idle(cx, at);
        Ok(at)
    }

    /// The leaf that a snapshot names, even if the configuration no longer has it.
    pub fn restore_leaf(
        &mut self,
        cx: &mut Context,
        kinds: &mut Kinds,
        path: &Name,
    ) -> Result<QueueId, Rejection> {
        let names = path.strip_prefix("root.").map(|below| below.split('.'));
        if path != "root"
            && names
                .is_none_or(|mut it| it.clone().count() > MAX_QUEUE_DEPTH || it.any(str::is_empty))
        {
            return Err(Rejection::new(
                Cause::Invalid,
                format!("{path:?} is not the path of a queue"),
            ));
        }
        self.leaf_at(cx, kinds, path)
    }

    /// Sets a dynamic leaf's quota from an application's tags. Returns whether that changed it.
    pub fn apply_quota_tags(
        &mut self,
        cx: &mut Context,
        kinds: &mut Kinds,
        id: QueueId,
        tags: &ApplicationTags,
    ) -> bool {
        let queue = &mut self.queues[id];
        let quota = &mut self.quotas[queue.quota];
        let before = (quota.max.clone(), queue.guaranteed.clone(), quota.max_applications);
        if tags.max.is_some() || tags.guaranteed.is_some() {
            let mut read = |tag: &Option<_>| tag.as_ref().map(|tag| kinds.limit(tag));
            quota.max = read(&tags.max).unwrap_or_default();
            queue.guaranteed = read(&tags.guaranteed).unwrap_or_default();
        }
        quota.max_applications = tags.max_applications.unwrap_or(quota.max_applications);
        let changed =
            before != (quota.max.clone(), queue.guaranteed.clone(), quota.max_applications);
        if changed {
            self.find_divisors(id);
            self.watch_max(cx, id);
        }
        changed
    }

    /// Call when a queue may have become empty.
    pub fn drop_queue_when_idle(&mut self, cx: &mut Context, id: QueueId) {
        if self.queues[id].draining {
            self.drop_idle_queue(cx, id);
        } else if self.is_droppable(id) {
            cx.report(Change::SetTimer(Timer::IdleQueue(id), cx.now + IDLE_QUEUE_LIFE));
        }
    }

    pub fn drop_idle_queue(&mut self, cx: &mut Context, mut id: QueueId) {
        while self.is_droppable(id)
            && let Some(parent) = self.queues[id].parent
        {
            self.watch_max(cx, id);
            self.charge_queue(cx.now, id, |_| 0.0);
            self.note_wants(id);
            self.splits.get_mut().remove(&id);
            let queue = self.queues.remove(id);
            self.queue_ids.remove(&queue.path);
            self.queues[parent].children.remove(&id);
            self.quotas.remove(queue.quota);
            cx.report(Change::QueueRemoved(id));
            cx.report(Change::CancelTimer(Timer::IdleQueue(id)));
            self.record(cx, EventKind::QueueRemoved, queue.subject(), "it is empty".to_owned());
            id = parent;
        }
    }

    fn is_droppable(&self, id: QueueId) -> bool {
        let queue = &self.queues[id];
        (queue.dynamic || queue.draining) && queue.apps.is_empty() && queue.children.is_empty()
    }

    pub fn drop_drained_queues(&mut self, cx: &mut Context) {
        for id in self.queues.ids() {
            if self.queues.get(id).is_some_and(|queue| queue.draining) {
                self.drop_idle_queue(cx, id);
            }
        }
    }

    /// A dynamic queue follows its parent; any other has been removed.
    fn configure_unlisted_queue(&mut self, cx: &mut Context, id: QueueId) {
        let Some(parent) = self.queues[id].parent.map(|parent| &self.queues[parent]) else {
            return;
        };
        let (takes_children, template) =
            (parent.is_parent && !parent.draining, parent.template.clone());
        let queue = &mut self.queues[id];
        if queue.dynamic && queue.is_parent {
            queue.template = template;
        }
        let stays = queue.dynamic && takes_children;
        self.set_draining(cx, id, !stays);
    }

    fn set_draining(&mut self, cx: &mut Context, id: QueueId, draining: bool) {
        if !std::mem::replace(&mut self.queues[id].draining, draining) && draining {
            let message = "it has left the configuration".to_owned();
            self.record(cx, EventKind::QueueDraining, self.queues[id].subject(), message);
        }
    }

    fn find_divisors(&mut self, id: QueueId) {
        let maxima = self.path(id).flat_map(|(_, queue)| self.quotas[queue.quota].max.iter());
        let mut nearest = BTreeMap::new();
        for (kind, amount) in self.queues[id].guaranteed.iter().chain(maxima) {
            nearest.entry(kind).or_insert(Total::clamp(amount));
        }
        self.queues[id].divisors = nearest.into_iter().collect();
        self.note_wants(id);
        self.touch_queue(id);
    }

    fn find_weights(&mut self, id: QueueId) {
        let queue = &self.queues[id];
        let children = queue.children.iter().map(|child| &*self.queues[*child].settings);
        let mut below = children.chain(queue.template.as_ref().map(|it| &it.settings));
        self.queues[id].splits_by_weight = queue.settings.half_life.is_some()
            || below.any(|settings| settings.weight.is_some() || settings.reclaims_share);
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

    /// Starts or stops the delay of a queue that may be above its `max`.
    fn watch_max(&mut self, cx: &mut Context, id: QueueId) {
        let queue = &mut self.queues[id];
        let quota = &self.quotas[queue.quota];
        let delay = queue.settings.quota_preemption_delay.filter(|_| {
            self.settings.quota_preemption_enabled
                && quota.max.iter().any(|(kind, max)| quota.used.get(kind) > max)
        });
        if let Some(delay) = delay {
            let due = *queue.over_max_since.get_or_insert(cx.now) + delay;
            if due > cx.now {
                self.over_max.remove(&id);
            }
            if !self.over_max.contains(&id) {
                cx.report(Change::SetTimer(Timer::OverMax(id), due));
            }
        } else if queue.over_max_since.take().is_some() {
            cx.report(Change::CancelTimer(Timer::OverMax(id)));
            self.over_max.remove(&id);
        }
    }

    /// An application has grown without asking the quota.
    pub fn watch_maxima(&mut self, cx: &mut Context, app: AppId) {
        let mut at = Some(self.apps[app].queue).filter(|_| self.settings.quota_preemption_enabled);
        while let Some(queue) = at {
            self.watch_max(cx, queue);
            at = self.queues[queue].parent;
        }
    }

    /// The quota may have gone since.
    pub fn note_quota_eased(&mut self, cx: &mut Context, quota: QuotaId) {
        let queue = self.quotas.get(quota).map(|quota| quota.queue);
        if let Some(id) = queue.filter(|id| self.queues[*id].over_max_since.is_some()) {
            self.watch_max(cx, id);
        }
    }

    /// Victims have been sought for this queue. It is tried again with the preemptions that failed.
    pub fn note_over_max(&mut self, cx: &mut Context, id: QueueId) {
        self.over_max.insert(id);
        cx.report(Change::CancelTimer(Timer::OverMax(id)));
    }

    pub fn take_over_max(&mut self) -> impl Iterator<Item = QueueId> + use<> {
        std::mem::take(&mut self.over_max).into_iter()
    }
}
