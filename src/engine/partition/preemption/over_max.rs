//! Quota preemption, which brings a queue back within a lowered `max`.

use std::collections::{BTreeMap, BinaryHeap};

use foldhash::{HashMap, HashSet};

use super::RETRY_PAUSE;
use super::hunt::{Candidate, Hunt, Pass};
use super::prey::Prey;
use crate::engine::partition::meters::MeterId;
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

    /// Nested queues are dealt with together and the inner first, as their victims count for both.
    pub(in crate::engine::partition) fn preempt_over_max(&mut self, id: QueueId) {
        if self.queues.get(id).is_none_or(|queue| queue.over_max_since.is_none()) {
            return;
        }
        let is_due = |other: &QueueId| {
            let queue = &self.queues[*other];
            let wait = queue.over_max_since.zip(queue.settings.quota_preemption_delay);
            *other == id || wait.is_some_and(|(since, delay)| since + delay <= self.now())
        };
        let outermost = self.path(id).map(|(id, _)| id).filter(is_due).last().unwrap_or(id);
        let due: Vec<QueueId> = self.subtree(outermost).into_iter().rev().filter(is_due).collect();
        let (mut hunt, mut taken_for) = (Hunt::default(), HashMap::default());
        for &queue in &due {
            self.preemption.over_max.insert(queue);
            self.timers.cancel(Timer::OverMax(queue));
            let before = hunt.units.len();
            self.take_excess(&mut hunt, queue);
            let taken = hunt.units[before..].iter().flat_map(|unit| &unit.asks);
            taken_for.extend(taken.map(|ask| (*ask, queue)));
        }
        let meters: HashSet<MeterId> = due.iter().map(|id| self.queues[*id].meter).collect();
        self.spare(&mut hunt, 0, |partition, hunt, unit| {
            unit.asks.iter().all(|&ask| {
                let own = partition.apps[partition.asks[ask].app].meters.iter();
                own.filter(|meter| meters.contains(meter))
                    .all(|meter| !partition.has_any_of(ask, &partition.over_max_in(hunt, *meter)))
            })
        });
        for victim in self.end_hunt(&mut hunt) {
            let queue = &self.queues[taken_for.get(&victim).copied().unwrap_or(id)];
            self.preempt(victim, None, format!("{} is above its max", queue.path));
        }
        self.pause_preemption(RETRY_PAUSE, hunt.ripens);
    }

    /// Each queue comes before those below it.
    fn subtree(&self, top: QueueId) -> Vec<QueueId> {
        let (mut queues, mut next) = (vec![top], 0);
        while let Some(&id) = queues.get(next) {
            queues.extend(&self.queues[id].children);
            next += 1;
        }
        queues
    }

    /// The kinds that would still be above a `max` when the victims so far have gone.
    fn over_max_in(&self, hunt: &Hunt, id: MeterId) -> Vec<Kind> {
        let meter = &self.meters[id];
        let over =
            meter.max.iter().filter(|&(kind, max)| meter.staying(kind) - hunt.gone(id, kind) > max);
        over.map(|(kind, _)| kind).collect()
    }

    fn take_excess(&mut self, hunt: &mut Hunt, id: QueueId) {
        let meter = self.queues[id].meter;
        let kinds = self.over_max_in(hunt, meter);
        if kinds.is_empty() {
            return;
        }
        hunt.prey = Prey::default();
        for below in self.subtree(id) {
            if self.queues[below].may_lose_work() {
                hunt.prey.mark(below, &self.queues[below], i32::MAX);
            }
        }
        for pass in Pass::BOTH {
            for &kind in &kinds {
                self.take_evenly(hunt, pass, kind, |partition, hunt| {
                    partition.over_max_in(hunt, meter).contains(&kind)
                });
            }
        }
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
