//! `summary.csv` and `report.html`. Neither holds the time of day, so equal runs give equal bytes.

mod chart;
mod html;
mod measures;
mod summary;
mod timeline;

use std::collections::BTreeMap;

pub use html::html;
pub use summary::{summary_csv, summary_text};

use super::Record;
use super::workload::Node;
use crate::config::{Config, DEFAULT_PARTITION};
use crate::resource::{Name, Quantities};
use measures::Measures;

/// One run of the workload, ready to be reported.
pub struct Run {
    label: String,
    record: Record,
    capacity: BTreeMap<Name, f64>,
    /// By queue path.
    guarantees: BTreeMap<Name, Quantities>,
    measures: Measures,
}

impl Run {
    pub fn new(label: String, record: Record, nodes: &[Node], config: &Config) -> Self {
        let mut capacity = BTreeMap::new();
        for (resource, amount) in nodes.iter().flat_map(|node| node.capacity.iter()) {
            *capacity.entry(resource.clone()).or_default() += amount as f64;
        }
        let mut guarantees = BTreeMap::new();
        let partition = config.partitions.iter().find(|p| p.name == DEFAULT_PARTITION);
        let mut queues = Vec::from_iter(partition.map(|partition| &partition.root));
        while let Some(queue) = queues.pop() {
            queues.extend(&queue.children);
            if !queue.guaranteed.is_empty() {
                guarantees.insert(queue.path.clone(), queue.guaranteed.clone());
            }
        }
        Self { label, measures: Measures::new(&record, &capacity), record, capacity, guarantees }
    }
}
