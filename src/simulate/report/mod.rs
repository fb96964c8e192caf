//! `summary.csv`, `jobs.csv` and `report.html`. None holds the time of day, so equal runs give
//! equal bytes.

mod figures;
mod html;
mod jobs;
mod measures;
mod members;
mod summary;
mod timeline;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use html::html;
pub use jobs::jobs_csv;
pub use summary::{summary_csv, summary_text};

use super::Record;
use super::workload::{Node, Workload};
use crate::config::{Config, DEFAULT_PARTITION};
use crate::resource::{Name, Quantities};
use measures::Measures;

/// One run of the workload, ready to be reported.
pub struct Run {
    label: String,
    record: Record,
    capacity: BTreeMap<Name, f64>,
    /// By queue path, summed over the members.
    guarantees: BTreeMap<Name, Quantities>,
    members: Vec<Member>,
    measures: Measures,
}

struct Member {
    name: Name,
    nodes: usize,
    capacity: BTreeMap<Name, f64>,
}

impl Run {
    /// `configs` has one for each cluster.
    pub fn new(
        label: String,
        record: Record,
        workload: &Workload,
        configs: &[Arc<Config>],
    ) -> Self {
        let mut sums = BTreeMap::<Name, BTreeMap<Name, i64>>::new();
        let partitions = configs.iter().flat_map(|config| &config.partitions);
        for partition in partitions.filter(|partition| partition.name == DEFAULT_PARTITION) {
            for queue in partition.root.subtree() {
                for (resource, amount) in queue.guaranteed.iter() {
                    let queue = sums.entry(queue.path.clone()).or_default();
                    let sum = queue.entry(resource.clone()).or_default();
                    *sum = sum.saturating_add(amount);
                }
            }
        }
        let guarantees = sums.into_iter().map(|(path, sum)| (path, sum.into_iter().collect()));
        let members = workload.members.iter().map(|member| Member {
            name: member.name.clone(),
            nodes: member.nodes.len(),
            capacity: capacity(&workload.nodes[member.nodes.clone()]),
        });
        let (guarantees, members) = (guarantees.collect(), members.collect());
        let capacity = capacity(&workload.nodes);
        let measures = Measures::new(&record, &capacity);
        Self { label, record, capacity, guarantees, members, measures }
    }
}

fn capacity(nodes: &[Node]) -> BTreeMap<Name, f64> {
    let mut capacity = BTreeMap::new();
    for (resource, amount) in nodes.iter().flat_map(|node| node.capacity.iter()) {
        *capacity.entry(resource.clone()).or_default() += amount as f64;
    }
    capacity
}
