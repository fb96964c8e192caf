//! What each kind of watch event makes dirty.

use std::time::Duration;

use super::{Shim, Timer};
use crate::objects::{Budget, Change, Claim, Difference, Key, Update, Volume, qualified};
use crate::proto::si;
use crate::translate::selector;

/// Volumes come and go in bursts, and each may matter to every waiting claimant.
const STORAGE_DELAY: Duration = Duration::from_millis(500);

impl Shim {
    pub fn update(&mut self, update: Update) {
        let cluster = &mut self.cluster;
        match update {
            Update::Pods(change) => {
                cluster.pods.apply(change).into_iter().for_each(|it| self.pod_changed(it));
            }
            Update::Nodes(change) => {
                for node in cluster.nodes.apply(change) {
                    self.session.touch_node(&node.key);
                }
            }
            Update::Namespaces(change) => {
                for namespace in cluster.namespaces.apply(change) {
                    self.session.touch_pods(self.pods_by_namespace.get(&namespace.key));
                }
            }
            Update::PriorityClasses(change) => drop(cluster.priority_classes.apply(change)),
            Update::ConfigMap(place, change) => {
                if !cluster.config_maps.entry(place).or_default().apply(change).is_empty() {
                    self.config_changed();
                }
            }
            Update::Budgets(change) => {
                cluster.budgets.apply(change).iter().for_each(|it| self.budget_changed(it));
            }
            Update::Claims(change) => {
                cluster.claims.apply(change).iter().for_each(|it| self.claim_changed(it));
            }
            Update::Volumes(change) => {
                cluster.apply_volumes(change).iter().for_each(|it| self.volume_changed(it));
            }
            Update::StorageClasses(change) => {
                let changes = cluster.storage_classes.apply(change);
                self.storage_changed(!changes.is_empty());
            }
            Update::CsiDrivers(change) => {
                let changes = cluster.csi_drivers.apply(change);
                self.storage_changed(!changes.is_empty());
            }
            Update::Capacities(change) => {
                let changes = cluster.capacities.apply(change);
                self.storage_changed(!changes.is_empty());
            }
            Update::StatefulSets(change) => {
                cluster
                    .stateful_sets
                    .apply(change)
                    .iter()
                    .for_each(|it| self.stateful_set_changed(it));
            }
            Update::CsiNodes(change) => self.limits_changed(change),
            Update::Attachments(change) => {
                for attachment in cluster.apply_attachments(change) {
                    attachment.both().for_each(|it| self.session.touch_node(&it.spec.node_name));
                }
            }
        }
    }

    fn budget_changed(&mut self, budget: &Difference<Budget>) {
        self.session.dirty_budgets.insert(budget.key.clone());
        let covers = budget.new.as_ref().map(|it| selector::of_labels(it.spec.selector.as_ref()));
        let covers = covers.map(Result::unwrap_or_default);
        if covers.as_ref() == self.budgets.get(&budget.key) {
            return;
        }
        match covers {
            Some(covers) => self.budgets.insert(budget.key.clone(), covers),
            None => self.budgets.remove(&budget.key),
        };
        if let Some(budget) = budget.both().next() {
            self.session.touch_pods(self.pods_by_namespace.get(&budget.metadata.namespace));
        }
    }

    pub(super) fn budget(&self, name: &Key) -> si::DisruptionBudget {
        let budget = self.cluster.budgets.get(name);
        // The API server evicts nothing under a budget whose status is behind.
        let current = budget.filter(|it| it.status.observed_generation >= it.metadata.generation);
        let allowed = current.and_then(|it| u32::try_from(it.status.disruptions_allowed).ok());
        si::DisruptionBudget {
            name: name.to_string(),
            allowed: allowed.unwrap_or(0),
            remove: budget.is_none(),
        }
    }

    fn claim_changed(&mut self, claim: &Difference<Claim>) {
        if claim.new.as_ref().is_none_or(|it| it.is_bound()) {
            self.promises.retain(|_, to| *to != claim.key);
        }
        // This is how a provisioner asks for another node.
        let given_up = claim.old.as_ref().is_some_and(|it| it.selected_node().is_some())
            && claim.new.as_ref().is_some_and(|it| it.selected_node().is_none() && !it.is_bound());
        if given_up {
            for uid in self.pods_by_claim.get(&claim.key).cloned().collect::<Vec<_>>() {
                self.volumes_failed(&uid, &format!("claim {} could not be provisioned", claim.key));
            }
        }
        self.claim_users_changed(&claim.key);
    }

    fn volume_changed(&mut self, volume: &Difference<Volume>) {
        if volume.new.as_ref().is_none_or(|it| it.spec.claim_ref.is_some()) {
            self.promises.remove(&volume.key);
        }
        for to in volume.both().filter_map(|it| it.spec.claim_ref.as_ref()) {
            self.claim_users_changed(&qualified(&to.namespace, &to.name));
        }
        self.storage_changed(volume.both().any(|it| it.spec.claim_ref.is_none()));
    }

    fn claim_users_changed(&mut self, claim: &str) {
        for uid in self.pods_by_claim.get(claim) {
            self.session.touch_pod(uid);
            if let Some(placement) = self.pods.get(uid).and_then(|it| it.placement.as_ref()) {
                self.session.touch_node(&placement.node);
                self.to_bind.push_back(uid.clone());
            }
        }
    }

    fn limits_changed(&mut self, change: Change<crate::objects::CsiNode>) {
        let drivers = |shim: &Self| -> std::collections::BTreeSet<String> {
            shim.cluster.limited_drivers.names().map(str::to_owned).collect()
        };
        let before = drivers(self);
        for node in self.cluster.apply_csi_nodes(change) {
            self.session.touch_node(&node.key);
        }
        if drivers(self) != before {
            self.cluster.nodes.iter().for_each(|(name, _)| self.session.touch_node(name));
            for claim in self.pods_by_claim.names() {
                self.session.touch_pods(self.pods_by_claim.get(claim));
            }
        }
    }

    pub(super) fn storage_changed(&mut self, changed: bool) {
        if changed && !self.claimants.is_empty() {
            self.after(STORAGE_DELAY, Timer::Storage);
        }
    }

    pub(super) fn reconsider_claimants(&mut self) {
        for uid in &self.claimants {
            if let Some(entry) = self.pods.get_mut(uid) {
                entry.ruled_out.clear();
                self.session.touch_pod(uid);
            }
        }
    }
}
