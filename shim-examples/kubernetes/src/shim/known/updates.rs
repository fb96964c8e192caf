//! What each watch event changes, and what that may put out of date.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Known, STORAGE_DELAY, Stage, groups};
use crate::objects::{
    self, Budget, Claim, Cluster, CsiNode, Difference, FinishedPod, Key, Node, Pod, Update, Volume,
    qualified,
};
use crate::shim::context::{Change, Context, Timer};
use crate::translate::gang::{self, PodGroup};
use crate::translate::settings::Settings;

impl Known {
    pub fn update(&mut self, cx: &mut Context, update: Update) {
        let cluster = &mut self.cluster;
        match update {
            Update::Pods(it) => {
                cluster.pods.apply(it).iter().for_each(|it| self.pod_changed(cx, it))
            }
            Update::Nodes(it) => {
                cluster.nodes.apply(it).iter().for_each(|it| self.node_changed(cx, it))
            }
            Update::Namespaces(it) => {
                for namespace in cluster.namespaces.apply(it) {
                    cx.note_pods(self.pods.in_namespace(&namespace.key));
                }
            }
            Update::PriorityClasses(it) => {
                if !cluster.priority_classes.apply(it).is_empty() {
                    cx.note_pods(self.groups.all_live());
                }
            }
            Update::ConfigMap(place, it) => {
                if !cluster.config_maps.entry(place).or_default().apply(it).is_empty() {
                    let maps = cluster.config_maps.values().flat_map(|store| store.values());
                    let read = Settings::read(maps.map(AsRef::as_ref));
                    cx.note(Change::Settings(read.map(|settings| self.settings = settings)));
                    cx.note_pods(self.groups.all_live());
                }
            }
            Update::Budgets(it) => {
                cluster.budgets.apply(it).iter().for_each(|it| self.budget_changed(cx, it))
            }
            Update::Claims(it) => {
                cluster.claims.apply(it).iter().for_each(|it| self.claim_changed(cx, it))
            }
            Update::Volumes(it) => {
                cluster.apply_volumes(it).iter().for_each(|it| self.volume_changed(cx, it))
            }
            Update::StorageClasses(it) => {
                let changes = cluster.storage_classes.apply(it);
                self.storage_changed(cx, !changes.is_empty());
            }
            Update::CsiDrivers(it) => {
                let changes = cluster.csi_drivers.apply(it);
                self.storage_changed(cx, !changes.is_empty());
            }
            Update::Capacities(it) => {
                let changes = cluster.capacities.apply(it);
                self.storage_changed(cx, !changes.is_empty());
            }
            Update::DeviceSlices(it) => self.slices_changed(it),
            Update::DeviceClasses(it) => self.classes_changed(it),
            Update::DeviceClaims(it) => self.device_claims_changed(cx, it),
            Update::StatefulSets(it) => {
                cluster
                    .stateful_sets
                    .apply(it)
                    .into_iter()
                    .for_each(|it| cx.note(Change::StatefulSet(it)));
            }
            Update::Jobs(it) => {
                for job in cluster.jobs.apply(it) {
                    cx.note_pods(self.unbound_of_job.get(&job.key));
                }
            }
            Update::FinishedPods(it) => self.pods_finished(cx, it),
            Update::VolcanoGroups(it) => {
                for it in cluster.volcano_groups.apply(it) {
                    self.group_changed(cx, [it.old, it.new].map(|it| it.map(PodGroup::Volcano)));
                }
            }
            Update::PluginGroups(it) => {
                for it in cluster.plugin_groups.apply(it) {
                    self.group_changed(cx, [it.old, it.new].map(|it| it.map(PodGroup::Plugin)));
                }
            }
            Update::JobSets(it) => {
                for set in cluster.job_sets.apply(it).iter().filter_map(|it| it.both().next()) {
                    cx.note_pods(self.groups.live(&gang::job_set_id(&set.metadata)));
                }
            }
            Update::LeaderWorkerSets(it) => {
                let changes = cluster.leader_worker_sets.apply(it);
                for set in changes.iter().filter_map(|it| it.both().next()) {
                    cx.note_pods(self.groups.live(&gang::leader_worker_set_id(&set.metadata)));
                }
            }
            Update::CsiNodes(it) => self.limits_changed(cx, it),
            Update::Attachments(it) => {
                for attachment in cluster.apply_attachments(it) {
                    attachment
                        .both()
                        .for_each(|it| cx.note(Change::Node(it.spec.node_name.clone())));
                }
            }
        }
    }

    fn pod_changed(&mut self, cx: &mut Context, change: &Difference<Pod>) {
        self.groups.index(change, false).into_iter().for_each(|id| cx.note(Change::Group(id)));
        for (pod, present) in [(&change.old, false), (&change.new, true)] {
            if let Some(owner) = pod.as_ref().and_then(|pod| self.stand_in_owner(pod)) {
                self.stand_ins.set(owner, &change.key, present);
                cx.note(Change::StandIn);
            }
            let unbound = pod.as_ref().filter(|pod| pod.node().is_none());
            let owner = unbound.and_then(|pod| pod.metadata.controller());
            if let Some(job) = owner.filter(|owner| owner.kind == "Job") {
                self.unbound_of_job.set(&job.uid, &change.key, present);
            }
        }
        let Some(pod) = change.new.as_ref().filter(|pod| self.stand_in_owner(pod).is_none()) else {
            return change.old.iter().for_each(|old| self.pod_gone(cx, old));
        };
        self.pods.put(pod, pod.spec.scheduler_name == self.options.scheduler_name);
        if let Some(node) = pod.node() {
            // Another scheduler may have taken room that pods of ours are about to use.
            if change.old.is_some() && self.pods.node(&change.key).is_none() {
                let rivals = self.pods.on_node(node).filter(|uid| self.pods.is_tentative(uid));
                rivals.for_each(|uid| cx.note(Change::Recheck(uid.clone())));
            }
            self.place(cx, pod, Some((node, Stage::Bound)));
        }
        self.review_claims_of(cx, pod);
        cx.note(Change::Pod(change.key.clone()));
    }

    fn pod_gone(&mut self, cx: &mut Context, pod: &Arc<Pod>) {
        if self.pods.stage(&pod.metadata.uid) == Some(Stage::AwaitingVolumes) {
            self.drop_promises(cx, pod);
        }
        self.place(cx, pod, None);
        self.pods.remove(pod);
        self.review_claims_of(cx, pod);
        cx.note(Change::PodGone(pod.clone()));
    }

    fn pods_finished(&mut self, cx: &mut Context, change: objects::Change<FinishedPod>) {
        for pod in self.cluster.finished_pods.apply(groups::only_members(change)) {
            // A kubelet that restarts also refuses pods that have run.
            if pod.new.as_ref().is_some_and(|it| it.was_refused())
                && !self.pod(&pod.key).is_some_and(|it| it.has_run())
            {
                cx.note(Change::Refused(pod.key.clone()));
            }
            for id in self.groups.index(&pod, true) {
                // The pods that wait may now need fewer others.
                let waits = |uid: &&Key| self.pods.node(uid).is_none();
                cx.note_pods(self.groups.live(&id).find(waits));
                cx.note(Change::Group(id));
            }
        }
    }

    /// `None` unless the pod is one of our stand-ins.
    fn stand_in_owner<'a>(&self, pod: &'a Pod) -> Option<&'a Key> {
        let is_ours =
            pod.node().is_none() && pod.spec.scheduler_name == self.options.scheduler_name;
        pod.metadata.label(gang::STAND_IN).filter(|_| is_ours)?;
        pod.metadata.controller().filter(|owner| owner.kind == "Pod").map(|owner| &owner.uid)
    }

    fn group_changed(&self, cx: &mut Context, [old, new]: [Option<PodGroup>; 2]) {
        let Some(id) = old.as_ref().or(new.as_ref()).map(PodGroup::id) else { return };
        if old.as_ref().map(PodGroup::spec) != new.as_ref().map(PodGroup::spec) {
            cx.note_pods(self.groups.live(&id));
        }
        cx.note(Change::Group(id));
    }

    fn node_changed(&mut self, cx: &mut Context, node: &Difference<Node>) {
        self.touch_devices(cx, &node.key);
        cx.note(Change::Node(node.key.to_string()));
        // The asks of some pods with claims list their nodes by name.
        let [old, new] = [&node.old, &node.new].map(|it| Some(&it.as_ref()?.metadata.labels));
        self.storage_changed(cx, old != new);
    }

    fn budget_changed(&mut self, cx: &mut Context, budget: &Difference<Budget>) {
        cx.note(Change::Budget(budget.key.clone()));
        if self.budgets.set(&budget.key, budget.new.as_deref())
            && let Some(budget) = budget.both().next()
        {
            cx.note_pods(self.pods.in_namespace(&budget.metadata.namespace));
        }
    }

    fn claim_changed(&mut self, cx: &mut Context, claim: &Difference<Claim>) {
        if claim.new.as_ref().is_none_or(|it| it.is_bound()) {
            self.promises.retain(|_, to| *to != claim.key);
        }
        // A provisioner asks for another node by removing the one that was selected.
        let given_up = claim.old.as_ref().is_some_and(|it| it.selected_node().is_some())
            && claim.new.as_ref().is_some_and(|it| it.selected_node().is_none() && !it.is_bound());
        for uid in self.pods.users_of(&claim.key).filter(|_| given_up) {
            let cause = format!("claim {} could not be provisioned", claim.key);
            cx.note(Change::ProvisioningFailed(uid.clone(), cause));
        }
        self.note_users(cx, &claim.key);
    }

    fn volume_changed(&mut self, cx: &mut Context, volume: &Difference<Volume>) {
        if volume.new.as_ref().is_none_or(|it| it.spec.claim_ref.is_some()) {
            self.promises.remove(&volume.key);
        }
        for to in volume.both().filter_map(|it| it.spec.claim_ref.as_ref()) {
            self.note_users(cx, &qualified(&to.namespace, &to.name));
        }
        self.storage_changed(cx, volume.both().any(|it| it.spec.claim_ref.is_none()));
    }

    fn note_users(&self, cx: &mut Context, claim: &str) {
        for uid in self.pods.users_of(claim) {
            cx.note(Change::Pod(uid.clone()));
            if let Some(node) = self.pods.node(uid) {
                cx.note(Change::Node(node.to_owned()));
                cx.note(Change::Recheck(uid.clone()));
            }
        }
    }

    fn limits_changed(&mut self, cx: &mut Context, change: objects::Change<CsiNode>) {
        let drivers = |cluster: &Cluster| -> BTreeSet<String> {
            cluster.limited_drivers.names().map(str::to_owned).collect()
        };
        let before = drivers(&self.cluster);
        for node in self.cluster.apply_csi_nodes(change) {
            cx.note(Change::Node(node.key.to_string()));
            cx.after(STORAGE_DELAY, Timer::Sharing);
        }
        // Each driver with a limit is a resource, which every node offers.
        if drivers(&self.cluster) != before {
            self.cluster.nodes.iter().for_each(|(name, _)| cx.note(Change::Node(name.to_string())));
            let pods = self.cluster.pods.iter().filter(|(_, pod)| pod.has_storage());
            cx.note_pods(pods.map(|(uid, _)| uid));
        }
    }

    pub(super) fn storage_changed(&self, cx: &mut Context, changed: bool) {
        if changed && self.pods.claimants().next().is_some() {
            cx.after(STORAGE_DELAY, Timer::Storage);
        }
    }
}
