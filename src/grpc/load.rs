//! What a router needs to know of one partition, gathered page by page.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::proto::admin as pb;
use crate::engine::{Engine, NodeView, NotFound, PageRequest, QueueView};
use crate::resource::Quantities;
use crate::runtime::{Lane, Shim};

/// Above this many kinds of node, amounts are rounded until there are fewer.
const NODE_KINDS_MAX: usize = 128;
const PAGE: usize = 500;

/// Other work goes on between the pages, so the figures are not of one instant.
pub(super) async fn of_shim(
    shim: &Shim,
    partition: crate::resource::Name,
    known_checksum: &str,
) -> Result<pb::GetLoadResponse, tonic::Status> {
    let mut survey = Survey::default();
    let mut next = Some(0);
    while let Some(from) = next {
        let (partition, page) = (partition.clone(), PageRequest { from, limit: PAGE });
        let nodes = shim.query(move |engine, _| engine.nodes(&partition, page)).await??;
        survey.add_nodes(nodes.items);
        next = nodes.next;
    }
    next = Some(0);
    while let Some(from) = next {
        let (partition, page) = (partition.clone(), PageRequest { from, limit: PAGE });
        let queues = shim.query(move |engine, _| engine.queues(&partition, page)).await??;
        survey.add_queues(queues.items);
        next = queues.next;
    }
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
    survey.add_nodes(engine.nodes(partition, PageRequest::ALL)?.items);
    survey.add_queues(engine.queues(partition, PageRequest::ALL)?.items);
    Ok(pb::GetLoadResponse { shim_connected: true, ..survey.finish() })
}

#[derive(Default)]
struct Survey {
    sizes: HashMap<Quantities, u64>,
    rooms: HashMap<Quantities, u64>,
    load: pb::GetLoadResponse,
}

impl Survey {
    fn add_nodes(&mut self, nodes: Vec<NodeView>) {
        for node in nodes.into_iter().filter(|node| node.schedulable) {
            let taken = [&node.allocated, &node.foreign, &node.held];
            let room = node.capacity.iter().map(|(name, capacity)| {
                let taken = taken.iter().filter_map(|amounts| amounts.get(name));
                (name.clone(), taken.fold(capacity, i64::saturating_sub).max(0))
            });
            *self.rooms.entry(room.collect()).or_default() += 1;
            *self.sizes.entry(node.capacity).or_default() += 1;
        }
    }

    fn add_queues(&mut self, queues: Vec<QueueView>) {
        for queue in queues {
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

fn amounts(quantities: &Quantities) -> BTreeMap<String, i64> {
    quantities.iter().map(|(name, amount)| (name.to_string(), amount)).collect()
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
