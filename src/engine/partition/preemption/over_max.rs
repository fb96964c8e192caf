//! Quota preemption, which brings a queue back within a lowered `max`.

use std::collections::{BTreeMap, BinaryHeap};

use super::RETRY_PAUSE;
use super::hunt::{Candidate, Hunt, Pass};
use crate::engine::partition::timers::Timer;
use crate::engine::partition::{AppId, Partition, QueueId};
use crate::resource::Kind;

impl Partition {
    /// Starts or stops the delay of a queue that may be above its `max`.
    pub(in crate::engine::partition) fn watch_max(&mut self, id: QueueId) {
        let queue = &mut self.queues[id];
        let meter = &self.meters[queue.meter];
        let delay = queue.settings.quota_preemption_delay.filter(|_| {
            self.quota_preemption_enabled
                && meter.max.iter().any(|(kind, max)| meter.used.get(kind) > max)
        });
        if let Some(delay) = delay {
            let due = *queue.over_max_since.get_or_insert(self.shared.now) + delay;
            if due > self.shared.now {
                self.preemption.over_max.remove(&id);
            }
            if !self.preemption.over_max.contains(&id) {
                self.timers.set(Timer::OverMax(id), due);
            }
        } else if queue.over_max_since.take().is_some() {
            self.timers.cancel(Timer::OverMax(id));
            self.preemption.over_max.remove(&id);
        }
    }

    /// An application has grown without asking the quota.
    pub(in crate::engine::partition) fn watch_maxima(&mut self, app: AppId) {
        let mut at = Some(self.apps[app].queue).filter(|_| self.quota_preemption_enabled);
        while let Some(queue) = at {
            self.watch_max(queue);
            at = self.queues[queue].parent;
        }
    }

    pub(in crate::engine::partition) fn note_max_eased(&mut self, id: QueueId) {
        if self.queues[id].over_max_since.is_some() {
            self.watch_max(id);
        }
    }

    pub(in crate::engine::partition) fn preempt_over_max(&mut self, id: QueueId) {
        if self.queues.get(id).is_none_or(|queue| queue.over_max_since.is_none()) {
            return;
        }
        self.preemption.over_max.insert(id);
        let (mut hunt, meter) = (Hunt::default(), self.queues[id].meter);
        let excess = |partition: &Self, hunt: &Hunt, kind| {
            let record = &partition.meters[meter];
            record.staying(kind) - hunt.gone(meter, kind) - record.max.amount(kind)
        };
        let kinds: Vec<Kind> =
            self.meters[meter].max.kinds().filter(|kind| excess(self, &hunt, *kind) > 0).collect();
        let mut subtree = if kinds.is_empty() { Vec::new() } else { vec![id] };
        while let Some(below) = subtree.pop() {
            let queue = &self.queues[below];
            subtree.extend(&queue.children);
            if queue.may_lose_work() {
                hunt.prey.mark(below, queue, i32::MAX);
            }
        }
        for pass in Pass::BOTH {
            for &kind in &kinds {
                self.take_evenly(&mut hunt, pass, kind, |partition, hunt| {
                    excess(partition, hunt, kind) > 0
                });
            }
        }
        self.spare(&mut hunt, 0, |partition, hunt, unit| {
            let is_within = |kind: &Kind| excess(partition, hunt, *kind) <= 0;
            let mut over = kinds.iter().filter(|kind| !is_within(kind));
            over.all(|kind| unit.asks.iter().all(|ask| !partition.has_any_of(*ask, &[*kind])))
        });
        for victim in self.end_hunt(&mut hunt) {
            self.preempt(victim, None, format!("{} is above its max", self.queues[id].path));
        }
        self.pause_preemption(RETRY_PAUSE, hunt.ripens);
    }

    /// Takes each victim from the leaf that is then furthest above its guarantee.
    fn take_evenly(
        &mut self,
        hunt: &mut Hunt,
        pass: Pass,
        kind: Kind,
        is_over: impl Fn(&Self, &Hunt) -> bool,
    ) {
        if !is_over(self, hunt) {
            return;
        }
        let mut by_leaf: BTreeMap<QueueId, Vec<Candidate>> = BTreeMap::new();
        for (resident, candidate) in self.all_candidates(hunt) {
            if self.cluster.shapes[resident.shape].size.amount(kind) > 0 {
                by_leaf.entry(resident.queue).or_default().push(candidate);
            }
        }
        by_leaf.values_mut().for_each(|candidates| candidates.sort_unstable_by(|a, b| b.cmp(a)));
        let above = |partition: &Self, hunt: &Hunt, id: QueueId| {
            let queue = &partition.queues[id];
            let kept = partition.meters[queue.meter].staying(kind) - hunt.gone(queue.meter, kind);
            (kept - queue.guaranteed.amount(kind), id)
        };
        let mut furthest: BinaryHeap<_> =
            by_leaf.keys().map(|leaf| above(self, hunt, *leaf)).collect();
        while is_over(self, hunt)
            && let Some((_, leaf)) = furthest.pop()
        {
            if let Some((.., ask)) = by_leaf.get_mut(&leaf).and_then(Vec::pop) {
                self.take(hunt, ask, pass, &[]);
                furthest.push(above(self, hunt, leaf));
            }
        }
    }
}
