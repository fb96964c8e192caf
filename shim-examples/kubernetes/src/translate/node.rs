//! A node's labels and taints.

use super::{labels, selector, zones};
use crate::objects::Node;
use crate::proto::si::{self, TaintEffect};

/// Stands for a cordon, which unlike a drain in the core can be tolerated.
const CORDON: &str = "node.kubernetes.io/unschedulable";

pub fn traits(node: &Node) -> si::NodeTraits {
    let mut labels = node.metadata.labels.clone();
    for key in [labels::NODE, labels::CLUSTER, labels::ZONE, labels::REGION] {
        labels.extend(label(node, key).map(|value| (key.to_owned(), value.to_owned())));
    }
    si::NodeTraits { labels, taints: taints(node), devices: Vec::new() }
}

fn taints(node: &Node) -> Vec<si::Taint> {
    let taint = |key: &str, value: &str, effect: TaintEffect| si::Taint {
        key: key.to_owned(),
        value: value.to_owned(),
        effect: effect.into(),
    };
    let declared = node.spec.taints.iter();
    let mut taints: Vec<_> = declared
        .map(|it| taint(&it.key, &it.value, effect(&it.effect).unwrap_or(TaintEffect::NoSchedule)))
        .collect();
    if node.spec.unschedulable {
        let cordon = taint(CORDON, "", TaintEffect::NoSchedule);
        if !taints.contains(&cordon) {
            taints.push(cordon);
        }
    }
    taints
}

pub fn effect(name: &str) -> Option<TaintEffect> {
    match name {
        "" => Some(TaintEffect::AnyEffect),
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}

/// One of the node's own labels, or of those that we add.
pub fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    match key {
        labels::NODE => Some(&node.metadata.name),
        labels::CLUSTER => Some(""),
        labels::ZONE | labels::REGION => zones::of_node(&node.metadata.labels, key),
        _ => node.metadata.labels.get(key).map(String::as_str),
    }
}

pub fn is_selected(node: &Node, by: &si::Selector) -> bool {
    selector::matches(by, |key| label(node, key))
}

/// Whether its labels and taints let a pod with these constraints on it.
pub fn suits(node: &Node, pod: &si::Constraints) -> bool {
    pod.node_selector.iter().all(|it| is_selected(node, it)) && is_tolerated(node, &pod.tolerations)
}

fn is_tolerated(node: &Node, tolerations: &[si::Toleration]) -> bool {
    let tolerates = |toleration: &si::Toleration, taint: &si::Taint| {
        (toleration.key.is_empty() || toleration.key == taint.key)
            && (toleration.any_value || toleration.value == taint.value)
            && [TaintEffect::AnyEffect, taint.effect()].contains(&toleration.effect())
    };
    taints(node).iter().all(|taint| {
        taint.effect() == TaintEffect::PreferNoSchedule
            || tolerations.iter().any(|toleration| tolerates(toleration, taint))
    })
}
