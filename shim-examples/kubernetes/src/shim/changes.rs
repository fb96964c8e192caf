//! What each kind of watch event makes dirty.

use std::time::Duration;

use super::{Shim, Timer};
use crate::objects::{Budget, Change, Claim, Difference, Update, Volume, qualified};
use crate::translate::attachments;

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
                    // The asks of some claimants list their nodes.
                    let [old, new] =
                        [&node.old, &node.new].map(|it| Some(&it.as_ref()?.metadata.labels));
                    self.storage_changed(old != new);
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
        if self.budgets.set(&budget.key, budget.new.as_deref())
            && let Some(budget) = budget.both().next()
        {
            self.session.touch_pods(self.pods_by_namespace.get(&budget.metadata.namespace));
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
            self.sharing_changed();
        }
        if drivers(self) != before {
            self.cluster.nodes.iter().for_each(|(name, _)| self.session.touch_node(name));
            let pods = self.cluster.pods.iter().filter(|(_, pod)| pod.has_storage());
            self.session.touch_pods(pods.map(|(uid, _)| uid));
        }
    }

    pub(super) fn storage_changed(&mut self, changed: bool) {
        if changed && !self.claimants.is_empty() {
            self.after(STORAGE_DELAY, Timer::Storage);
        }
    }

    pub(super) fn reconsider_claimants(&mut self) {
        self.session.touch_pods(&self.claimants);
    }

    pub(super) fn sharing_changed(&mut self) {
        self.after(STORAGE_DELAY, Timer::Sharing);
    }

    pub(super) fn reconsider_sharers(&mut self) {
        for pod in self.claimants.iter().filter_map(|uid| self.cluster.pods.get(uid)) {
            if self.sharing.concerns(&attachments::of_pod(&self.cluster, pod)) {
                self.session.touch_pod(&pod.metadata.uid);
            }
        }
        self.sharing.settle();
    }
}
