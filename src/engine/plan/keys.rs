//! Gathers the facts that the policies sort queues and applications by.

use crate::engine::collections::Key;
use crate::engine::ledger::{Application, Ledger, Queue};
use crate::engine::nodes::Nodes;
use crate::policy::{ApplicationFacts, QueueFacts, ratio, with_past_use};
use crate::resource::{Kind, Total};

fn share(nodes: &Nodes, queue: &Queue, (kind, amount): (Kind, i128)) -> u64 {
    let of_cluster = || nodes.totals().whole.get(kind);
    ratio(amount, queue.divisors.get(kind).map_or_else(of_cluster, i128::from)).to_bits()
}

/// The share of the cluster that a queue has above its guarantee. If that names any resource of
/// `work`, only those count.
pub(crate) fn share_above_guarantee(
    nodes: &Nodes,
    queue: &Queue,
    used: &Total,
    work: &Total,
) -> f64 {
    let is_named = |kind| queue.guaranteed.get(kind).is_some() && work.get(kind) > 0;
    let names_none = !queue.guaranteed.kinds().any(is_named);
    let counted = used.iter().filter(|(kind, _)| names_none || is_named(*kind));
    let above = counted.map(|(kind, amount)| (kind, amount - queue.guaranteed.amount(kind)));
    f64::from_bits(nodes.share_of(above.filter(|(_, amount)| *amount > 0)))
}

/// Below 1 while its guarantee has room for what it asks for, and from there on by weight.
fn weighted_share(
    nodes: &Nodes,
    queue: &Queue,
    counts_past: bool,
    [used, pending]: [&Total; 2],
) -> f64 {
    let named = queue.guaranteed.iter().filter(|(kind, _)| pending.get(*kind) > 0);
    let filled = named.map(|(kind, floor)| ratio(used.get(kind), floor)).reduce(f64::max);
    filled.filter(|filled| *filled < 1.0).unwrap_or_else(|| {
        let above = if counts_past {
            queue.past_use
        } else {
            share_above_guarantee(nodes, queue, used, pending)
        };
        1.0 + above / queue.settings.weight.unwrap_or(1.0)
    })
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
        share: match ledger[parent].splits_by_weight {
            true => weighted_share(
                nodes,
                queue,
                ledger[parent].settings.half_life.is_some(),
                [used, pending],
            )
            .to_bits(),
            false => used.iter().map(|used| share(nodes, queue, used)).max().unwrap_or(0),
        },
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
    let key = queue.settings.sort_policy.key(&ApplicationFacts {
        priority: app.priorities.max(),
        by_priority: queue.settings.sort_by_priority,
        created: app.created.0,
        sequence: app.sequence,
        shares: &shares,
    });
    match queue.settings.half_life {
        Some(_) => with_past_use(key, queue.settings.sort_by_priority, app.past_use.to_bits()),
        None => key,
    }
}
