//! What a router needs to know of one partition, gathered page by page.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::views::amounts;
use crate::engine::{Engine, NodeRoom, NotFound, PageRequest, QueueView};
use crate::proto::admin as pb;
use crate::resource::{Name, Quantities};
use crate::runtime::{Lane, Pages, Shim};

/// Above this many kinds of node, amounts are rounded until there are fewer.
const NODE_KINDS_MAX: usize = 128;

/// Other work goes on between the pages, so the figures are not of one instant.
pub(super) async fn of_shim(
    shim: &Arc<Shim>,
    partition: Name,
    known_checksum: &str,
) -> Result<pb::GetLoadResponse, tonic::Status> {
    let mut survey = Survey::default();
    Pages::new(shim, &partition, Engine::node_rooms).for_each(|node| survey.add_node(node)).await?;
    Pages::new(shim, &partition, Engine::queues).for_each(|queue| survey.add_queue(queue)).await?;
    let (recovering, config) =
        shim.query(|engine, _| (engine.is_recovering(), engine.config().clone())).await?;
    let is_known = config.checksum == known_checksum;
    Ok(pb::GetLoadResponse {
        recovering,
        shim_connected: Lane::ALL.into_iter().any(|lane| shim.is_attached(lane)),
        config: if is_known { String::new() } else { config.text.to_string() },
        checksum: config.checksum.clone(),
        ..survey.finish()
    })
}

/// The same of an engine at hand, without its configuration.
pub fn of_engine(engine: &Engine, partition: &str) -> Result<pb::GetLoadResponse, NotFound> {
    let mut survey = Survey::default();
    let (nodes, queues) = (
        engine.node_rooms(partition, PageRequest::ALL)?,
        engine.queues(partition, PageRequest::ALL)?,
    );
    nodes.items.into_iter().for_each(|node| survey.add_node(node));
    queues.items.into_iter().for_each(|queue| survey.add_queue(queue));
    Ok(pb::GetLoadResponse { shim_connected: true, ..survey.finish() })
}

#[derive(Default)]
struct Survey {
    sizes: HashMap<Quantities, u64>,
    rooms: HashMap<Quantities, u64>,
    load: pb::GetLoadResponse,
}

impl Survey {
    fn add_node(&mut self, node: Option<NodeRoom>) {
        if let Some(NodeRoom { capacity, free }) = node {
            *self.sizes.entry(capacity).or_default() += 1;
            *self.rooms.entry(free).or_default() += 1;
        }
    }

    fn add_queue(&mut self, queue: QueueView) {
        if queue.path == "root" {
            self.load.waiting_applications = queue.waiting_applications;
        }
        let is_busy = queue.allocations + queue.pending_asks + queue.running_applications > 0;
        if is_busy || queue.dynamic || queue.draining {
            self.load.queues.push(pb::QueueLoad {
                path: queue.path.into(),
                leaf: queue.is_leaf,
                draining: queue.draining,
                max: amounts(&queue.max),
                allocated: amounts(&queue.allocated),
                pending: amounts(&queue.pending),
                max_applications: queue.max_applications,
                running_applications: queue.running_applications,
            });
        }
    }

    /// Sizes are rounded up and room down, so neither "never" nor "now" is said wrongly.
    fn finish(self) -> pb::GetLoadResponse {
        pb::GetLoadResponse {
            capacity: total(&self.sizes),
            free: total(&self.rooms),
            node_sizes: coarsened(self.sizes, |amount, low_bits| amount | low_bits),
            node_rooms: coarsened(self.rooms, |amount, low_bits| amount & !low_bits),
            ..self.load
        }
    }
}

fn total(nodes: &HashMap<Quantities, u64>) -> BTreeMap<String, i64> {
    let mut total = BTreeMap::<&str, i64>::new();
    for (each, count) in nodes {
        for (name, amount) in each.iter() {
            let sum = total.entry(name).or_default();
            *sum = sum.saturating_add(amount.saturating_mul(*count as i64));
        }
    }
    total.into_iter().map(|(name, sum)| (name.to_owned(), sum)).collect()
}

fn coarsened(mut nodes: HashMap<Quantities, u64>, round: fn(i64, i64) -> i64) -> Vec<pb::NodeSet> {
    for kept_bits in [8, 4, 2, 1] {
        if nodes.len() <= NODE_KINDS_MAX {
            break;
        }
        for (each, count) in std::mem::take(&mut nodes) {
            let rounded = each.iter().map(|(name, amount)| {
                let low_bits = i64::MAX.checked_shr(amount.leading_zeros() + kept_bits - 1);
                (name.clone(), round(amount, low_bits.unwrap_or(0)))
            });
            *nodes.entry(rounded.collect()).or_default() += count;
        }
    }
    let mut sets: Vec<_> =
        nodes.iter().map(|(each, &count)| pb::NodeSet { each: amounts(each), count }).collect();
    sets.sort_by(|a, b| b.each.cmp(&a.each));
    sets
}
