//! A pod as an ask or an allocation.

use crate::objects::{Labels, Pod};
use crate::proto::si::{self, Allocation, Constraints};
use crate::shim::known::{Known, PodState};
use crate::translate::attachments::{self, Sharing};
use crate::translate::{
    Obstacle, application, constraints, gang, labels, preferences, request, run_time, selector,
    volumes,
};

#[derive(Clone, Copy)]
pub struct Description<'a> {
    pub known: &'a Known,
    pub sharing: &'a Sharing,
    pub pod: &'a Pod,
    pub state: &'a PodState,
}

impl Description<'_> {
    /// All that the pod needs of a node, and what it keeps away from itself.
    pub fn constraints(self) -> Result<Constraints, Obstacle> {
        let (Self { known, pod, .. }, meta) = (self, &self.pod.metadata);
        constraints::check_supported(pod)?;
        known.group(pod)?;
        if known.cluster().namespaces.get(&meta.namespace).is_none() {
            return Err(Obstacle::waiting(format!(
                "namespace {} has not been seen",
                meta.namespace
            )));
        }
        let mut all = self.exclusions()?;
        constraints::add_needs(&mut all, &pod.spec, &meta.namespace, &meta.labels)?;
        if known.settings().spreads_replicas {
            preferences::add_default_spread(&mut all, pod);
        }
        if pod.has_storage() {
            let mut reach = known.storage().narrow(pod, all.node_selector.clone())?;
            if self.state.node().is_none() {
                let own = attachments::of_pod(known.cluster(), pod);
                selector::narrow(&mut reach, self.sharing.reach(known.cluster(), &own))?;
            }
            constraints::restrict(&mut all, reach);
        }
        if self.state.node().is_none() {
            known.add_device_needs(pod, &mut all)?;
        }
        Ok(all)
    }

    /// The constraints that still matter once the pod is bound.
    pub fn exclusions(self) -> Result<Constraints, Obstacle> {
        let (pod, namespace) = (self.pod, &self.pod.metadata.namespace);
        let mut all = constraints::exclusions(&pod.spec, namespace)?;
        let claims = volumes::exclusive_claims(self.known.cluster(), pod);
        all.anti_affinity.extend(claims.iter().map(|it| constraints::sole_user(namespace, it)));
        all.gang_part = gang::part(&pod.metadata)?;
        // A required node makes an ask preempt there, and keeps an allocation from being a victim.
        let required =
            constraints::daemon_node(pod).filter(|_| pod.node().is_some() || pod.may_preempt());
        all.required_node = required.unwrap_or_default().to_owned();
        Ok(all)
    }

    /// Without an application it is foreign. With `disks` it also takes its attachments.
    pub fn allocation(
        self,
        application: Option<&str>,
        constraints: Constraints,
        disks: bool,
    ) -> Allocation {
        let (Self { known, pod, state, .. }, meta) = (self, &self.pod.metadata);
        let mut request = state.request().clone();
        let device_share = known.add_devices(&meta.uid, &mut request);
        let mut resources = request::total(request.iter());
        if disks {
            resources.resources.extend(self.attachment_charge().resources);
        }
        let mut tags = Labels::from([
            ("kubernetes.io/meta/namespace".to_owned(), meta.namespace.clone()),
            ("kubernetes.io/meta/podName".to_owned(), meta.name.clone()),
            ("creationTime".to_owned(), meta.created().to_string()),
        ]);
        if application.is_none() {
            let is_static = meta.owner_references.iter().any(|owner| owner.kind == "Node");
            tags.insert("foreign".into(), if is_static { "static" } else { "default" }.into());
        }
        let budget = application.and_then(|_| known.budgets().guarding(known.cluster(), pod));
        Allocation {
            allocation_key: meta.uid.to_string(),
            allocation_tags: tags,
            resource_per_alloc: Some(resources),
            device_share,
            priority: priority(known, pod),
            node_id: state.room_on().unwrap_or_default().to_owned(),
            started_unix_milli_seconds: pod.bound_at().unwrap_or(0),
            run_time_bound_milli_seconds: run_time::bound(known.cluster(), pod),
            application_id: application.unwrap_or_default().to_owned(),
            preemption_policy: Some(application::preemption_policy(pod, known.cluster())),
            constraints: Some(constraints),
            labels: self.labels(),
            disruption_budgets: budget.into_iter().map(str::to_owned).collect(),
            ..Allocation::default()
        }
    }

    fn labels(self) -> Labels {
        let (cluster, meta) = (self.known.cluster(), &self.pod.metadata);
        let mut all = labels::in_namespace(cluster, &meta.namespace, &meta.labels);
        let claims = volumes::exclusive_claims(cluster, self.pod);
        all.extend(claims.iter().map(|claim| (labels::of_claim(claim), String::new())));
        all.extend(labels::of_replica(meta).map(|uid| (labels::REPLICA_OF.to_owned(), uid.into())));
        if meta.is_terminating() {
            all.insert(labels::TERMINATING.to_owned(), String::new());
        }
        all
    }

    /// A disk that pods share on a node is charged to the one with the lowest uid.
    fn attachment_charge(self) -> si::Resource {
        let mut disks = attachments::of_pod(self.known.cluster(), self.pod);
        match self.state.node().filter(|_| !disks.is_empty()) {
            Some(node) => {
                disks =
                    &disks - &self.known.disks_in_use(node, |other| *other < self.pod.metadata.uid);
            }
            None => disks.retain(|disk| !self.sharing.is_attached(disk)),
        }
        attachments::charge(&disks)
    }
}

/// That of its group, if that has one.
pub fn priority(known: &Known, pod: &Pod) -> i32 {
    known.group(pod).ok().flatten().and_then(|group| group.priority).unwrap_or(pod.spec.priority)
}
