//! The clusters and queue files that both benchmarks use.

use std::fmt::Write;

use allot::resource::{MEMORY, Quantities, VCORE};

pub const GPU: &str = "nvidia.com/gpu";
const GIB: i64 = 1 << 30;

pub fn size(cores: i64, gibibytes: i64) -> Quantities {
    [(VCORE, cores * 1000), (MEMORY, gibibytes * GIB)].into_iter().collect()
}

pub fn node_id(index: usize) -> String {
    format!("node-{index:05}")
}

/// Leaves `root.q0`, `root.q1` and so on, which sort their applications by `policy`.
pub fn queue_file(leaves: usize, policy: &str) -> String {
    let mut text = format!(
        "partitions:
- name: default
  queues:
  - name: root
    submitacl: '*'
    properties: {{application.sort.policy: {policy}}}
    queues:
"
    );
    for leaf in 0..leaves {
        writeln!(text, "    - name: q{leaf}").unwrap();
    }
    text
}

pub struct MixedNode {
    pub capacity: Quantities,
    /// What runs there when the cluster is 95% full.
    pub resident: Quantities,
}

/// 60% CPU nodes, 25% memory nodes and 15% GPU nodes. Each resource of a node is
/// filled apart from the others, so the node with the most cores free may have no memory.
pub fn mixed_nodes(count: usize) -> Vec<MixedNode> {
    let mut random = fastrand::Rng::with_seed(1);
    let node = |index: usize| {
        let capacity: Quantities = match index % 20 {
            0..12 => size(64, 128),
            12..17 => size(32, 512),
            _ => [(VCORE, 64_000), (MEMORY, 256 * GIB), (GPU, 8)].into_iter().collect(),
        };
        let filled = capacity.iter().map(|(resource, amount)| {
            let used = match resource.as_str() {
                GPU => amount - i64::from(random.u8(..10) < 4),
                _ => amount * random.i64(900..=1000) / 1000,
            };
            (resource.clone(), used)
        });
        MixedNode { resident: filled.collect(), capacity }
    };
    (0..count).map(node).collect()
}

/// 1,000 different sizes up to 3 cores and 6Gi, of which one in 20 needs a GPU.
pub fn mixed_shapes() -> Vec<Quantities> {
    let shape = |index: i64| {
        let vcore = 100 + index * 619 % 1000 * 29 / 10;
        let memory = (128 + index * 6) << 20;
        let gpu = (index % 20 == 0).then_some((GPU, 1));
        [(VCORE, vcore), (MEMORY, memory)].into_iter().chain(gpu).collect()
    };
    (0..1000).map(|index| shape(index * 387 % 1000)).collect()
}
