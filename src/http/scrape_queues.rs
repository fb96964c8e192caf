//! The series of queues. With thousands of queues not all fit a scrape, so each has a rank.

use std::collections::BTreeMap;

use crate::engine::QueueView;
use crate::resource::Quantities;
use crate::serving::exposition::{Exposition, Family, Labels, families};

families! {
    QUEUE_ALLOCATED: Gauge "allot_queue_allocated" "Resources allocated in the queue's subtree.",
    QUEUE_PENDING: Gauge "allot_queue_pending" "Resources asked for in the queue's subtree.",
    QUEUE_RELEASING: Gauge "allot_queue_releasing" "Resources whose release the shim has yet to confirm.",
    QUEUE_GUARANTEED: Gauge "allot_queue_guaranteed" "Resources guaranteed to the queue.",
    QUEUE_MAX: Gauge "allot_queue_max" "The most resources that the queue may have.",
    QUEUE_ASKS: Gauge "allot_queue_pending_asks" "Asks that wait in the queue's subtree.",
    QUEUE_WAITING: Gauge "allot_queue_waiting_applications" "Applications with a pending ask in the queue's subtree.",
    QUEUE_GATED: Gauge "allot_queue_gated_applications" "Applications held at the overcommit gate in the queue's subtree.",
    ADMITTED: Counter "allot_admitted_applications_total" "Applications that passed the overcommit gate.",
    COMPLETED: Counter "allot_completed_applications_total" "Applications that completed.",
    FAILED: Counter "allot_failed_applications_total" "Applications that failed.",
    ALLOCATIONS: Counter "allot_allocations_total" "Allocations that were made.",
    RELEASES: Counter "allot_releases_total" "Allocations that were released.",
    PREEMPTIONS: Counter "allot_preemptions_total" "Allocations of the queue that were preempted.",
}

/// The earlier is kept first.
#[derive(Clone, Copy)]
enum Need {
    /// What tells whether a queue that waits is below its guarantee.
    Alerts,
    Dashboard,
    Other,
    Zero,
}

/// A resource that only `zeros` names is there at zero.
pub(super) fn with_zeros(amounts: &Quantities, zeros: &Quantities) -> BTreeMap<String, f64> {
    let zeros = zeros.in_units().map(|(name, _)| (name.to_string(), 0.0));
    zeros.chain(amounts.in_units().map(|(name, amount)| (name.to_string(), amount))).collect()
}

/// Of one need, those of parents are kept first, and then those of the queues that are listed first.
pub(super) fn add(
    series: &mut Exposition,
    labels: &Labels,
    queues: &[QueueView],
    capacity: &Quantities,
) {
    let mut queues: Vec<_> = queues.iter().collect();
    queues.sort_by_key(|queue| queue.is_leaf);
    for (place, queue) in queues.into_iter().enumerate() {
        let labels = labels.with("queue", &queue.path);
        each_series(queue, capacity, |family, resource, value, need| {
            series.rank = if place == 0 { 0 } else { (need as usize) << 24 | place };
            series.add(
                family,
                resource.map_or(labels.clone(), |it| labels.with("resource", it)),
                value,
            );
        });
    }
    series.rank = 0;
}

fn each_series(
    queue: &QueueView,
    capacity: &Quantities,
    mut add: impl FnMut(Family, Option<&str>, f64, Need),
) {
    let none = Quantities::default();
    let [pending, guaranteed] = [&queue.pending, &queue.guaranteed].map(|it| with_zeros(it, &none));
    let is_watched =
        |name: &String| guaranteed.contains_key(name) && pending.get(name) > Some(&0.0);
    let amounts = [
        (QUEUE_ALLOCATED, &queue.allocated, capacity, Need::Alerts),
        (QUEUE_PENDING, &queue.pending, capacity, Need::Alerts),
        (QUEUE_GUARANTEED, &queue.guaranteed, &none, Need::Alerts),
        (QUEUE_MAX, &queue.max, &none, Need::Dashboard),
        (QUEUE_RELEASING, &queue.releasing, &none, Need::Other),
    ];
    for (family, amounts, zeros, need) in amounts {
        for (resource, amount) in with_zeros(amounts, zeros) {
            let need = match need {
                Need::Alerts if is_watched(&resource) => need,
                _ if amount == 0.0 => Need::Zero,
                Need::Alerts => Need::Dashboard,
                _ => need,
            };
            add(family, Some(&resource), amount, need);
        }
    }
    let counters = &queue.counters;
    let counts = [
        (QUEUE_WAITING, queue.waiting_applications, Need::Dashboard),
        (QUEUE_GATED, queue.gated_applications, Need::Dashboard),
        (PREEMPTIONS, counters.preemptions, Need::Dashboard),
        (QUEUE_ASKS, queue.pending_asks, Need::Other),
        (ADMITTED, counters.admitted_applications, Need::Other),
        (COMPLETED, counters.completed_applications, Need::Other),
        (FAILED, counters.failed_applications, Need::Other),
        (ALLOCATIONS, counters.allocations, Need::Other),
        (RELEASES, counters.releases, Need::Other),
    ];
    for (family, count, need) in counts {
        add(family, None, count as f64, if count == 0 { Need::Zero } else { need });
    }
}
