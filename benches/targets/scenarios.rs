//! The clusters and asks that the steady load runs on.

use std::collections::HashSet;

use allot::grpc::proto::si;
use allot::resource::Quantities;

use crate::churn::Scenario;
use crate::common::{mixed_nodes, mixed_shapes, size};
use crate::messages::{application_id, equal_nodes, node};
use crate::process::Program;

const NODES: usize = 5000;
const POOLS: usize = 4;
const HOST_NAME: &str = "kubernetes.io/hostname";

/// 100 applications in two queues keep 10,000 equal allocations running.
pub fn plain(nodes: usize) -> Scenario {
    Scenario {
        program: Program::Allot,
        nodes: equal_nodes(nodes, &size(64, 256)),
        queues: 2,
        policy: "fifo",
        standing_applications: 0,
        applications: 100,
        residents: Vec::new(),
        shapes: vec![size(1, 4)],
        running: 10_000,
        waiting: 0,
        constrain: |_, _| {},
        obeyed: |_| true,
    }
}

/// A full cluster, so that every queue and application has asks waiting at every decision.
/// Fair sorting makes all of them take turns.
pub fn saturated(queues: usize, applications: usize) -> Scenario {
    Scenario {
        nodes: equal_nodes(NODES, &size(20, 80)),
        queues,
        policy: "fair",
        applications,
        running: NODES * 20,
        waiting: 200_000,
        ..plain(0)
    }
}

/// Half of each node is taken for good.
pub fn half_taken() -> Scenario {
    Scenario { standing_applications: 1000, residents: vec![size(32, 128); NODES], ..plain(NODES) }
}

/// 10,000 sizes that [`half_taken`] has no room for. Half are short of cores and
/// half of memory. Most would fit an empty node, so they cannot be set aside for good.
pub fn unplaceable_shapes() -> Vec<Quantities> {
    let shape = |index: i64| match index % 2 {
        0 => size(33 + index / 2 % 50, 1 + index / 100),
        _ => size(1 + index / 2 % 25, 129 + index / 50),
    };
    (0..10_000).map(shape).collect()
}

pub fn mixed(full: bool) -> Scenario {
    let nodes = mixed_nodes(NODES);
    Scenario {
        nodes: nodes.iter().enumerate().map(|(index, kind)| node(index, &kind.capacity)).collect(),
        standing_applications: 100,
        residents: nodes.into_iter().filter(|_| full).map(|node| node.resident).collect(),
        shapes: mixed_shapes(),
        running: 1000,
        ..plain(0)
    }
}

/// Nodes are in four pools. Each ask selects its application's pool, and tolerates its taint.
pub fn selectors() -> Scenario {
    let mut scenario = labelled();
    for (index, node) in scenario.nodes.iter_mut().enumerate() {
        let effect = si::TaintEffect::NoSchedule.into();
        let taint = si::Taint { key: "pool".into(), value: pool(index), effect };
        node.traits.get_or_insert_default().taints.push(taint);
    }
    Scenario {
        constrain: |ask, application| {
            let toleration =
                si::Toleration { key: "pool".into(), value: pool(application), ..<_>::default() };
            let constraints = ask.constraints.get_or_insert_default();
            constraints.node_selector = selector("pool", pool(application));
            constraints.tolerations.push(toleration);
        },
        obeyed: |placed| {
            placed.iter().all(|(application, node)| application % POOLS == node % POOLS)
        },
        ..scenario
    }
}

/// No two allocations of an application share a node.
pub fn anti_affinity() -> Scenario {
    Scenario {
        constrain: |ask, application| {
            let selector = selector("app", application_id(application));
            let term = si::AffinityTerm { selector, topology_key: HOST_NAME.into() };
            ask.labels.insert("app".into(), application_id(application));
            ask.constraints.get_or_insert_default().anti_affinity.push(term);
        },
        obeyed: |placed| placed.iter().collect::<HashSet<_>>().len() == placed.len(),
        ..labelled()
    }
}

fn labelled() -> Scenario {
    let mut scenario = plain(NODES);
    for (index, node) in scenario.nodes.iter_mut().enumerate() {
        let labels = [(HOST_NAME.into(), node.node_id.clone()), ("pool".into(), pool(index))];
        node.traits = Some(si::NodeTraits { labels: labels.into(), ..Default::default() });
    }
    scenario
}

fn pool(index: usize) -> String {
    format!("pool-{}", index % POOLS)
}

fn selector(key: &str, value: String) -> Option<si::Selector> {
    let is = si::LabelRequirement { key: key.into(), values: vec![value], ..Default::default() };
    Some(si::Selector { any_of: vec![si::SelectorTerm { all_of: vec![is] }] })
}
