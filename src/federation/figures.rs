//! What the router knows of a member: its queue file, and its last poll.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::config::{Acl, Config, PlacementRules, QueueLimits};
use crate::proto::admin as pb;
use crate::resource::{Name, Quantities};

/// A member's configured queues. It is read again only when their file changes.
pub struct Layout {
    pub checksum: String,
    pub(super) placement: PlacementRules,
    pub(super) queues: HashMap<Name, ConfiguredQueue>,
}

pub(super) struct ConfiguredQueue {
    pub is_parent: bool,
    pub quota: Quota,
    pub acls: [Acl; 2],
    pub limits: QueueLimits,
    /// Of a leaf that is yet to be made below it.
    pub template: Option<Quota>,
}

#[derive(Default)]
pub(super) struct Quota {
    pub max: Quantities,
    /// 0 is unlimited.
    pub max_applications: u64,
}

impl Layout {
    /// `None` if the configuration lacks the partition, which is then draining.
    pub fn new(config: &Config, partition: &str) -> Option<Self> {
        let partition =
            config.partitions.iter().find(|p| p.name.eq_ignore_ascii_case(partition))?;
        let queues = partition.root.subtree().map(|queue| {
            let template = queue.template.as_ref().map(|template| Quota {
                max: template.max.clone(),
                max_applications: template.max_applications,
            });
            let configured = ConfiguredQueue {
                is_parent: queue.is_parent,
                quota: Quota { max: queue.max.clone(), max_applications: queue.max_applications },
                acls: [queue.submit_acl.clone(), queue.admin_acl.clone()],
                limits: QueueLimits::new(&queue.limits),
                template,
            };
            (queue.path.clone(), configured)
        });
        Some(Self {
            checksum: config.checksum.clone(),
            placement: partition.placement.clone(),
            queues: queues.collect(),
        })
    }
}

pub struct Figures {
    pub(super) layout: Arc<Layout>,
    pub(super) waiting_applications: u64,
    pub(super) shim_connected: bool,
    pub(super) supplies: SmallVec<[Supply; 4]>,
    /// Each with its number of nodes.
    pub(super) node_sizes: Vec<(Quantities, u64)>,
    pub(super) node_rooms: Vec<(Quantities, u64)>,
    /// Those that are in use, or that the layout does not describe.
    pub(super) queues: HashMap<Name, LiveQueue>,
}

/// One resource of the nodes that take work.
pub(super) struct Supply {
    pub resource: Name,
    pub capacity: i64,
    pub free: i64,
    /// What waits, less what its queues' maxima hold back: that takes no room from others.
    pub backlog: i64,
}

pub(super) struct LiveQueue {
    pub is_parent: bool,
    pub draining: bool,
    pub quota: Quota,
    pub allocated: Quantities,
    pub pending: Quantities,
    pub running_applications: u64,
}

impl Figures {
    pub fn new(load: &pb::GetLoadResponse, layout: Arc<Layout>) -> Self {
        let queues = load.queues.iter().map(|queue| {
            // Root shows the nodes' capacity as its max, but has no quota.
            let max = if queue.path == "root" { <_>::default() } else { quantities(&queue.max) };
            let live = LiveQueue {
                is_parent: !queue.leaf,
                draining: queue.draining,
                quota: Quota { max, max_applications: queue.max_applications },
                allocated: quantities(&queue.allocated),
                pending: quantities(&queue.pending),
                running_applications: queue.running_applications,
            };
            (Name::from(&queue.path), live)
        });
        let queues: HashMap<_, _> = queues.collect();
        let backlog = backlog(&queues);
        let supplies = load.capacity.iter().map(|(resource, capacity)| Supply {
            resource: resource.into(),
            capacity: *capacity,
            free: load.free.get(resource).copied().unwrap_or(0),
            backlog: backlog.get(resource) as i64,
        });
        let sets = |sets: &[pb::NodeSet]| -> Vec<_> {
            sets.iter().map(|set| (quantities(&set.each), set.count)).collect()
        };
        Self {
            layout,
            waiting_applications: load.waiting_applications,
            shim_connected: load.shim_connected,
            supplies: supplies.filter(|supply| supply.capacity > 0).collect(),
            node_sizes: sets(&load.node_sizes),
            node_rooms: sets(&load.node_rooms),
            queues,
        }
    }

    pub(super) fn supply(&self, resource: &Name) -> Option<&Supply> {
        self.supplies.iter().find(|supply| supply.resource == *resource)
    }
}

pub(super) fn quantities(amounts: &BTreeMap<String, i64>) -> Quantities {
    amounts.iter().map(|(name, amount)| (name.as_str(), *amount)).collect()
}

fn backlog(queues: &HashMap<Name, LiveQueue>) -> Tally {
    let mut waiting: Vec<_> = queues.iter().filter(|(_, q)| !q.pending.is_empty()).collect();
    // Children come before their parents.
    waiting.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    let mut held_back = HashMap::<&str, Tally>::default();
    let mut backlog = Tally::default();
    for (path, queue) in waiting {
        let below = held_back.remove(path.as_str()).unwrap_or_default();
        for (resource, pending) in queue.pending.iter() {
            let allocated = queue.allocated.get(resource).unwrap_or(0);
            let room = queue.quota.max.get(resource).unwrap_or(i64::MAX).saturating_sub(allocated);
            let passing = pending.saturating_sub(below.get(resource) as i64).min(room).max(0);
            match path.rsplit_once('.') {
                Some((parent, _)) => {
                    held_back.entry(parent).or_default().add(resource, pending - passing);
                }
                None => backlog.add(resource, passing),
            }
        }
    }
    backlog
}

/// Sums by resource name. They only rank members, so floats will do, and cannot overflow.
#[derive(Clone, Default)]
pub(super) struct Tally(SmallVec<[(Name, f64); 3]>);

impl Tally {
    pub fn get(&self, resource: &str) -> f64 {
        self.0.iter().find(|(name, _)| name == resource).map_or(0.0, |(_, sum)| *sum)
    }

    pub fn add(&mut self, resource: &Name, amount: i64) {
        match self.0.iter_mut().find(|(name, _)| name == resource) {
            Some((_, sum)) => *sum += amount as f64,
            None => self.0.push((resource.clone(), amount as f64)),
        }
    }
}
