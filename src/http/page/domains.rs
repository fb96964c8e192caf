//! The zones, blocks or racks of `topology.levels`, each with the totals of its nodes.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::list::{Key, Row};
use crate::engine::NodeView;
use crate::resource::{Name, WHOLE_GPU, is_gpu};

/// A level of this label would repeat the list of nodes.
const HOST: &str = "kubernetes.io/hostname";

/// Amounts of GPUs are in thousandths.
type Sums = BTreeMap<String, i64>;

#[derive(Default)]
pub struct Domain {
    /// Its label's value after those of the wider levels, as `zone-a / rack-1`.
    path: String,
    level: Name,
    nodes: u64,
    stranded: i64,
    /// Capacity, allocated, foreign and held.
    sums: [Sums; 4],
}

pub struct Domains {
    levels: Vec<Name>,
    all: BTreeMap<String, Domain>,
}

impl Domains {
    pub fn new(mut levels: Vec<Name>) -> Self {
        levels.retain(|level| level != HOST);
        Self { levels, all: BTreeMap::new() }
    }

    /// Returns whether the node is in the domain with this path.
    pub fn add(&mut self, node: &NodeView, sought: &str) -> bool {
        let (mut path, mut is_within) = (String::new(), false);
        for level in &self.levels {
            let Some(value) = node.traits.labels.get(level) else { break };
            path.extend([if path.is_empty() { "" } else { " / " }, value]);
            is_within |= path == sought;
            let new = || Domain { path: path.clone(), level: level.clone(), ..Domain::default() };
            let domain = self.all.entry(path.clone()).or_insert_with(new);
            domain.nodes += 1;
            domain.stranded += node.stranded;
            let amounts = [&node.capacity, &node.allocated, &node.foreign, &node.held];
            for (sums, amounts) in domain.sums.iter_mut().zip(amounts) {
                for (name, amount) in amounts.exact() {
                    let sum = sums.entry(name.to_owned()).or_default();
                    *sum = sum.saturating_add(amount);
                }
            }
        }
        is_within
    }

    pub fn into_rows(self) -> impl Iterator<Item = Domain> {
        self.all.into_values()
    }
}

pub fn gpus(thousandths: i64) -> f64 {
    thousandths as f64 / WHOLE_GPU as f64
}

impl Domain {
    pub fn json(&self) -> Value {
        let shown = |(name, sum): (&String, &i64)| {
            (name.clone(), if is_gpu(name) { json!(gpus(*sum)) } else { json!(sum) })
        };
        let [capacity, allocated, foreign, held] =
            self.sums.each_ref().map(|sums| sums.iter().map(shown).collect::<Value>());
        json!({
            "path": self.path,
            "level": self.level,
            "nodes": self.nodes,
            "stranded": gpus(self.stranded),
            "capacity": capacity,
            "allocated": allocated,
            "foreign": foreign,
            "held": held,
        })
    }
}

impl Row for Domain {
    fn name(&self) -> &str {
        &self.path
    }

    fn text(&self) -> String {
        format!("{} {}", self.path, self.level)
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "level" => Key::text(&self.level),
            "nodes" => Key::number(self.nodes),
            "stranded" => Key::number(self.stranded),
            _ => Key::text(&self.path),
        }
    }
}
