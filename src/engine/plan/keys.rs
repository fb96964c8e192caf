//! Gathers the facts that the policies sort queues and applications by.

use crate::engine::collections::Key;
use crate::engine::ledger::{Application, Ledger, Queue};
use crate::engine::nodes::Nodes;
use crate::policy::{ApplicationFacts, QueueFacts, ratio};
use crate::resource::{Kind, Total};

fn share(nodes: &Nodes, queue: &Queue, (kind, amount): (Kind, i128)) -> u64 {
    let of_cluster = || nodes.totals().capacity.get(kind);
    ratio(amount, queue.divisors.get(kind).map_or_else(of_cluster, i128::from)).to_bits()
}

/// The key that a queue has with these totals.
pub(crate) fn of_queue(
    nodes: &Nodes,
    ledger: &Ledger,
    queue: &Queue,
    [used, pending]: [&Total; 2],
) -> Key {
    let Some(parent) = queue.parent else { return Key::default() };
    let facts = QueueFacts {
        priority: queue.priority,
        by_priority: ledger[parent].settings.sort_by_priority,
        share: used.iter().map(|used| share(nodes, queue, used)).max().unwrap_or(0),
        pending: nodes.share_of(pending.iter().filter(|(_, amount)| *amount > 0)),
        sequence: queue.sequence,
    };
    facts.key()
}

/// The key that an application has with this much allocated.
#[inline]
pub(crate) fn of_app(nodes: &Nodes, ledger: &Ledger, app: &Application, allocated: &Total) -> Key {
    let queue = &ledger[app.queue];
    let shares = || {
        let mut largest = [0; 3];
        for (kind, amount) in allocated.iter() {
            let real = amount - app.gang.as_ref().map_or(0, |gang| gang.placeholders.get(kind));
            let mut share = if real > 0 { share(nodes, queue, (kind, real)) } else { 0 };
            for kept in &mut largest {
                (*kept, share) = (share.max(*kept), share.min(*kept));
            }
        }
        largest
    };
    queue.settings.sort_policy.key(&ApplicationFacts {
        priority: app.priorities.max(),
        by_priority: queue.settings.sort_by_priority,
        created: app.created.0,
        sequence: app.sequence,
        shares: &shares,
    })
}
