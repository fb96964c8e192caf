//! The queue tree, and its dynamic queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Partition;
use super::applications::AppId;
use super::meters::{Meter, MeterId, MeterOwner};
use super::preemption::VictimClass;
use super::timers::Timer;
use super::users::QueueLimits;
use crate::config::{
    Acl, ApplicationTags, QueueFacts, QueueLookup, QueueSettings, RECOVERY_QUEUE, Template, User,
};
use crate::engine::collections::{Multiset, id};
use crate::engine::order::{Key, SeatId};
use crate::engine::{ApplicationState, EventKind, QueueCounters, Rejection, Subject, Time};
use crate::resource::{Name, Total, Vector};

id!(QueueId);

/// How long an empty dynamic queue lasts.
const IDLE_QUEUE_LIFE: Duration = Duration::from_secs(10);

pub(super) struct Queue {
    pub path: Name,
    pub parent: Option<QueueId>,
    pub depth: usize,
    pub sequence: u64,
    pub seat: SeatId,
    /// Has its max, and what is allocated below it.
    pub meter: MeterId,
    pub children: BTreeSet<QueueId>,
    pub apps: BTreeSet<AppId>,

    pub is_parent: bool,
    pub dynamic: bool,
    pub draining: bool,
    pub guaranteed: Vector,
    pub acls: [Acl; 2],
    pub settings: Arc<QueueSettings>,
    pub template: Option<Arc<Template>>,
    pub limits: QueueLimits,
    /// What shares are measured against, where that is not the cluster.
    pub divisors: Vector,

    /// Those of the children and applications that have something pending.
    pub priorities: Multiset<i32>,
    pub priority: Option<i32>,
    pub stale: bool,

    pub pending: Total,
    pub releasing: Total,
    pub pending_asks: u64,
    pub allocations: u64,
    pub waiting_apps: u64,
    pub states: BTreeMap<ApplicationState, u64>,
    pub counters: QueueCounters,
    pub gate: super::gate::Ledger,
    /// Of its own applications' allocations that could be victims.
    pub victims: Multiset<(VictimClass, i32)>,
    pub over_max_since: Option<Time>,
    /// When the newest work arrived that was served here while other work starved.
    pub newest_served: Time,
}

impl Queue {
    /// A priority from inside, as the parent sees it.
    pub fn carry(&self, priority: i32) -> i32 {
        let QueueSettings { priority_fence, priority_offset, .. } = *self.settings;
        if priority_fence { priority_offset } else { priority.saturating_add(priority_offset) }
    }

    pub fn subject(&self) -> Subject {
        Subject { queue: self.path.clone(), ..Subject::default() }
    }
}

impl QueueLookup for Partition {
    fn find(&self, path: &str) -> Option<QueueFacts> {
        let queue = &self.queues[*self.queue_ids.get(path)?];
        Some(QueueFacts { is_parent: queue.is_parent, draining: queue.draining })
    }

    fn may_submit(&self, path: &str, user: &User) -> bool {
        let admits = |(_, queue): (QueueId, &Queue)| queue.acls.iter().any(|acl| acl.admits(user));
        self.queue_ids.get(path).is_some_and(|id| self.path(*id).any(admits))
    }
}

impl Partition {
    /// From a queue up to root.
    pub(super) fn path(&self, from: QueueId) -> impl Iterator<Item = (QueueId, &Queue)> + Clone {
        let with_queue = |id| (id, &self.queues[id]);
        std::iter::successors(Some(with_queue(from)), move |(_, queue)| {
            queue.parent.map(with_queue)
        })
    }

    pub(super) fn up_the_path(&mut self, from: QueueId, mut change: impl FnMut(&mut Queue)) {
        let mut at = Some(from);
        while let Some(id) = at {
            change(&mut self.queues[id]);
            at = self.queues[id].parent;
        }
    }

    pub(super) fn common_ancestor(&self, mut a: QueueId, mut b: QueueId) -> QueueId {
        while a != b {
            let deeper = if self.queues[a].depth >= self.queues[b].depth { &mut a } else { &mut b };
            *deeper = self.queues[*deeper].parent.unwrap_or(self.root());
        }
        a
    }

    /// The queues from `from` up to, but without, its ancestor `top`.
    pub(super) fn below(
        &self,
        from: QueueId,
        top: QueueId,
    ) -> impl Iterator<Item = (QueueId, &Queue)> + Clone {
        self.path(from).take_while(move |(id, _)| *id != top)
    }

    /// A priority in `from`, as its ancestor `top` sees it.
    pub(super) fn carried(&self, priority: i32, from: QueueId, top: QueueId) -> i32 {
        self.below(from, top).fold(priority, |priority, (_, queue)| queue.carry(priority))
    }

    pub(super) fn add_queue(&mut self, path: Name, parent: Option<QueueId>) -> QueueId {
        let id = self.queues.next_id();
        let above = parent.map(|parent| &self.queues[parent]);
        let queue = Queue {
            path: path.clone(),
            parent,
            depth: above.map_or(0, |above| above.depth + 1),
            seat: self.ranking.add(above.map(|above| above.seat), Key::default()),
            meter: self.meters.insert(Meter::new(id, MeterOwner::Queue)),
            sequence: self.next_sequence(),
            children: BTreeSet::new(),
            apps: BTreeSet::new(),
            is_parent: false,
            dynamic: false,
            draining: false,
            guaranteed: Vector::default(),
            acls: Default::default(),
            settings: Arc::default(),
            template: None,
            limits: QueueLimits::default(),
            divisors: Vector::default(),
            priorities: Multiset::default(),
            priority: None,
            stale: false,
            pending: Total::default(),
            releasing: Total::default(),
            pending_asks: 0,
            allocations: 0,
            waiting_apps: 0,
            states: BTreeMap::new(),
            counters: QueueCounters::default(),
            gate: Default::default(),
            victims: Multiset::default(),
            over_max_since: None,
            newest_served: Time::default(),
        };
        self.queues.insert(queue);
        self.queue_ids.insert(path, id);
        if let Some(parent) = parent {
            self.queues[parent].children.insert(id);
        }
        self.mark_queue_stale(id);
        id
    }

    /// The leaf at a path that placement chose, made with its ancestors if it is missing.
    pub(super) fn leaf_at(&mut self, path: &Name) -> Result<QueueId, Rejection> {
        if let Some(&id) = self.queue_ids.get(path) {
            return Ok(id);
        }
        self.check_count("queues", self.queues.len(), self.shared.limits.queues)?;
        let mut at = self.root();
        for end in path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]) {
            let prefix = &path[..end];
            at = match self.queue_ids.get(prefix) {
                Some(&id) => id,
                None => self.add_dynamic_queue(prefix.into(), at, end < path.len()),
            };
        }
        self.drop_queue_when_idle(at);
        Ok(at)
    }

    fn add_dynamic_queue(&mut self, path: Name, parent: QueueId, is_parent: bool) -> QueueId {
        let template = self.queues[parent].template.clone().filter(|_| path != RECOVERY_QUEUE);
        let id = self.add_queue(path, Some(parent));
        let queue = &mut self.queues[id];
        (queue.dynamic, queue.is_parent) = (true, is_parent);
        if is_parent {
            queue.template = template;
        } else if let Some(template) = template {
            let meter = &mut self.meters[queue.meter];
            meter.max = self.cluster.kinds.limit(&template.max);
            meter.max_applications = template.max_applications;
            queue.guaranteed = self.cluster.kinds.limit(&template.guaranteed);
            queue.settings = Arc::new(template.settings.clone());
        }
        self.find_divisors(id);
        id
    }

    pub(super) fn apply_quota_tags(
        &mut self,
        id: QueueId,
        tags: &ApplicationTags,
    ) -> Result<(), Rejection> {
        if !self.queues[id].dynamic || self.queues[id].path == RECOVERY_QUEUE {
            return Ok(());
        }
        for quantities in tags.max.iter().chain(&tags.guaranteed) {
            self.check_quantities("a quota tag", quantities)?;
        }
        let queue = &mut self.queues[id];
        let meter = &mut self.meters[queue.meter];
        let before = (meter.max.clone(), queue.guaranteed.clone(), meter.max_applications);
        if tags.max.is_some() || tags.guaranteed.is_some() {
            let mut read = |tag: &Option<_>| tag.as_ref().map(|tag| self.cluster.kinds.limit(tag));
            meter.max = read(&tags.max).unwrap_or_default();
            queue.guaranteed = read(&tags.guaranteed).unwrap_or_default();
        }
        meter.max_applications = tags.max_applications.unwrap_or(meter.max_applications);
        if before != (meter.max.clone(), queue.guaranteed.clone(), meter.max_applications) {
            self.find_divisors(id);
            self.watch_max(id);
            for app in self.queues[id].apps.clone() {
                self.reconsider(app);
            }
        }
        Ok(())
    }

    pub(super) fn find_divisors(&mut self, id: QueueId) {
        let maxima = self.path(id).flat_map(|(_, queue)| self.meters[queue.meter].max.iter());
        let mut nearest = BTreeMap::new();
        for (kind, amount) in self.queues[id].guaranteed.iter().chain(maxima) {
            nearest.entry(kind).or_insert(Total::clamp(amount));
        }
        self.queues[id].divisors = nearest.into_iter().collect();
        self.mark_queue_stale(id);
    }

    /// Call when a queue may have become empty.
    pub(super) fn drop_queue_when_idle(&mut self, id: QueueId) {
        if self.queues[id].draining {
            self.drop_idle_queue(id);
        } else if self.is_droppable(id) {
            self.timers.set(Timer::IdleQueue(id), self.now() + IDLE_QUEUE_LIFE);
        }
    }

    pub(super) fn drop_idle_queue(&mut self, mut id: QueueId) {
        while self.is_droppable(id)
            && let Some(parent) = self.queues[id].parent
        {
            self.note_max_eased(id);
            let queue = self.queues.remove(id);
            self.queue_ids.remove(&queue.path);
            self.queues[parent].children.remove(&id);
            self.meters.remove(queue.meter);
            self.ranking.remove(queue.seat);
            self.timers.cancel(Timer::IdleQueue(id));
            self.record(EventKind::QueueRemoved, queue.subject(), "it is empty".to_owned());
            id = parent;
        }
    }

    fn is_droppable(&self, id: QueueId) -> bool {
        let queue = &self.queues[id];
        (queue.dynamic || queue.draining) && queue.apps.is_empty() && queue.children.is_empty()
    }
}
