//! Disruption budgets, by the rules of the eviction API.

use std::collections::HashMap;

use super::selector;
use crate::objects::{Budget, Cluster, Key, Pod};
use crate::proto::si;

/// Always spent. It covers the pods that have several budgets, which the API
/// server never evicts. A real budget's name has a slash.
const OVERLAP: &str = "overlapping-budgets";

/// What decides which pods a budget guards.
#[derive(PartialEq)]
struct Cover {
    selector: si::Selector,
    guards_unready: bool,
}

#[derive(Default)]
pub struct Budgets(HashMap<Key, Cover>);

impl Budgets {
    /// Returns whether it may now guard other pods than before.
    pub fn set(&mut self, name: &Key, budget: Option<&Budget>) -> bool {
        let Some(Budget { spec, status, .. }) = budget else {
            return self.0.remove(name).is_some();
        };
        let is_healthy = (1..=status.current_healthy).contains(&status.desired_healthy);
        let cover = Cover {
            selector: selector::of_labels(spec.selector.as_ref()).unwrap_or_default(),
            guards_unready: spec.unhealthy_pod_eviction_policy != "AlwaysAllow" && !is_healthy,
        };
        let is_news = self.0.get(name) != Some(&cover);
        self.0.insert(name.clone(), cover);
        is_news
    }

    pub fn names(&self) -> impl Iterator<Item = Key> {
        self.0.keys().cloned().chain([OVERLAP.into()])
    }

    /// The budgets whose selectors match the pod.
    pub fn covering<'a>(&self, cluster: &'a Cluster, pod: &Pod) -> Vec<&'a Key> {
        let covers = |name: &&Key| {
            let cover = self.0.get(*name);
            cover.is_some_and(|it| selector::matches_labels(&it.selector, &pod.metadata.labels))
        };
        let names = cluster.budgets.in_namespace(&pod.metadata.namespace).map(|(name, _)| name);
        names.filter(covers).collect()
    }

    /// The budget that must allow the pod's eviction, if there is one.
    pub fn guarding<'a>(&self, cluster: &'a Cluster, pod: &Pod) -> Option<&'a str> {
        if pod.metadata.is_terminating() || pod.status.phase == "Pending" {
            return None;
        }
        match self.covering(cluster, pod)[..] {
            [] => None,
            [name] => (pod.is_ready() || self.0.get(name)?.guards_unready).then_some(name),
            _ => Some(OVERLAP),
        }
    }
}

pub fn allowance(cluster: &Cluster, name: &str) -> si::DisruptionBudget {
    let budget = cluster.budgets.get(name);
    // The API server evicts nothing under a budget whose status is behind.
    let current = budget.filter(|it| it.status.observed_generation >= it.metadata.generation);
    let allowed = current.and_then(|it| u32::try_from(it.status.disruptions_allowed).ok());
    si::DisruptionBudget {
        name: name.to_owned(),
        allowed: allowed.unwrap_or(0),
        remove: budget.is_none() && name != OVERLAP,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;
    use crate::objects::{Change, parse};

    /// With budgets that have a policy, and so many healthy pods of two that are wanted.
    fn guard(phase: &str, ready: &str, all: &[(&str, u8)]) -> Option<String> {
        let (mut cluster, mut budgets) = (Cluster::default(), Budgets::default());
        for (number, (policy, healthy)) in all.iter().enumerate() {
            let budget = parse(json!({
                "metadata": {"namespace": "ml", "name": format!("b{number}")},
                "spec": {"selector": {}, "unhealthyPodEvictionPolicy": policy},
                "status": {"currentHealthy": healthy, "desiredHealthy": 2},
            }));
            for it in cluster.budgets.apply(Change::Put(Arc::new(budget))) {
                budgets.set(&it.key, it.new.as_deref());
            }
        }
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": ready}]});
        let pod = parse(json!({"metadata": {"namespace": "ml"}, "status": status}));
        budgets.guarding(&cluster, &pod).map(str::to_owned)
    }

    #[test]
    fn a_budget_guards_only_what_the_api_server_would_keep() {
        for (phase, ready, budgets, expected) in [
            ("Running", "True", &[("AlwaysAllow", 2)][..], Some("ml/b0")),
            ("Running", "False", &[("", 1)], Some("ml/b0")),
            ("Running", "False", &[("", 2)], None),
            ("Running", "False", &[("AlwaysAllow", 1)], None),
            ("Running", "False", &[("AlwaysAllow", 2), ("", 2)], Some(OVERLAP)),
            ("Pending", "False", &[("", 1), ("", 1)], None),
        ] {
            assert_eq!(guard(phase, ready, budgets).as_deref(), expected, "{phase} {budgets:?}");
        }
    }
}
