//! What the core should know about a pod, and what it was told.

use std::hash::{DefaultHasher, Hasher};

use prost::Message;

use super::applications::State;
use super::pods::{Entry, Stage};
use super::{Shim, Timer, back_off};
use crate::objects::{Key, Labels, Pod};
use crate::proto::si::{self, Allocation, Constraints, TerminationType};
use crate::translate::{
    Hold, application, attachments, constraints, labels, request, selector, volumes,
};

/// What the core holds under a pod's key.
#[derive(Clone)]
pub struct Sent {
    /// Empty for a foreign allocation.
    pub application: String,
    /// Empty for an ask.
    pub node: String,
    /// A fingerprint of what matters once it is placed.
    presence: u64,
    /// A fingerprint of what matters only until then.
    needs: u64,
}

impl Sent {
    fn of(allocation: &mut Allocation) -> Self {
        let constraints = allocation.constraints.take().unwrap_or_default();
        let node = std::mem::take(&mut allocation.node_id);
        let terms = constraints.anti_affinity.iter().map(Message::encode_to_vec);
        let ports = constraints.host_ports.iter().map(Message::encode_to_vec);
        let rest = [constraints.required_node.clone().into(), allocation.encode_to_vec()];
        let presence = fingerprint(terms.chain(ports).chain(rest));
        let needs = fingerprint([constraints.encode_to_vec()]);
        (allocation.constraints, allocation.node_id) = (Some(constraints), node.clone());
        Self { application: allocation.application_id.clone(), node, presence, needs }
    }

    /// The core may have dropped it. It is sent again, or released if it is not wanted.
    pub fn invalidate(&mut self) {
        self.node.clear();
        self.presence = self.presence.wrapping_add(1);
    }
}

pub fn fingerprint(parts: impl IntoIterator<Item = Vec<u8>>) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.into_iter().for_each(|part| hasher.write(&part));
    hasher.finish()
}

enum Wanted {
    Nothing,
    /// Its application's verdict is due, and will make it dirty again.
    Later,
    This(Box<Allocation>),
}

impl Shim {
    /// What to send for a dirty pod, if anything.
    pub(super) fn sync_pod(&mut self, uid: &Key) -> Option<Allocation> {
        let pod = self.cluster.pods.get(uid)?.clone();
        self.report_instance(&pod, true);
        let mut allocation = match self.wanted(&pod)? {
            Wanted::This(allocation) => *allocation,
            Wanted::Later => return None,
            Wanted::Nothing => {
                self.withdraw(&pod);
                self.end_move(uid);
                return None;
            }
        };
        let mut next = Sent::of(&mut allocation);
        let entry = self.pods.get_mut(uid)?;
        if let Some(sent) = &entry.sent {
            let moved = !sent.node.is_empty() && sent.node != next.node;
            if moved || sent.application != next.application {
                let stays = !next.node.is_empty() && sent.node == next.node;
                self.withdraw(&pod);
                return stays.then(|| self.begin_move(uid, allocation));
            }
            if !next.node.is_empty() && sent.presence == next.presence {
                next.needs = sent.needs;
            }
            if (sent.presence, sent.needs, &sent.node) == (next.presence, next.needs, &next.node) {
                return None;
            }
        }
        entry.sent = Some(next);
        self.end_move(uid);
        if let Some(application) = self.applications.get_mut(allocation.application_id.as_str()) {
            application.has_asked = true;
        }
        Some(allocation)
    }

    /// A change of application takes two requests. Between them a foreign twin holds the room.
    fn begin_move(&mut self, uid: &Key, mut twin: Allocation) -> Allocation {
        self.session.moving.insert(uid.clone());
        twin.allocation_tags.insert("foreign".into(), "default".into());
        Allocation {
            allocation_key: format!("moving-{uid}"),
            allocation_tags: twin.allocation_tags,
            resource_per_alloc: twin.resource_per_alloc,
            node_id: twin.node_id,
            constraints: twin.constraints,
            labels: twin.labels,
            ..Allocation::default()
        }
    }

    pub(super) fn end_move(&mut self, uid: &Key) {
        if self.session.moving.remove(uid) {
            self.session.release(si::AllocationRelease {
                allocation_key: format!("moving-{uid}"),
                termination_type: TerminationType::StoppedByRm.into(),
                ..Default::default()
            });
        }
    }

    /// Takes back whatever the core holds for a pod.
    pub(super) fn withdraw(&mut self, pod: &Pod) {
        let uid = &pod.metadata.uid;
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let Some(sent) = entry.sent.take() else { return };
        let evicted = entry.evicting.take();
        self.session.release(si::AllocationRelease {
            application_id: sent.application,
            allocation_key: uid.to_string(),
            termination_type: evicted.unwrap_or(TerminationType::StoppedByRm).into(),
            ..Default::default()
        });
        if evicted.is_some() {
            self.resend_budgets(pod);
        }
    }

    fn wanted(&mut self, pod: &Pod) -> Option<Wanted> {
        let entry = self.pods.get(&pod.metadata.uid)?;
        Some(match entry.node() {
            None if entry.ours => self.wanted_ask(pod)?,
            Some(node) if self.core_has_node(node) => self.wanted_allocation(pod)?,
            _ => Wanted::Nothing,
        })
    }

    fn wanted_ask(&mut self, pod: &Pod) -> Option<Wanted> {
        let uid = &pod.metadata.uid;
        if pod.metadata.is_terminating() || !pod.spec.scheduling_gates.is_empty() {
            self.leave_application(uid);
            return Some(Wanted::Nothing);
        }
        let entry = self.pods.get(uid)?;
        let (rejection, constraints) = (entry.rejection.clone(), self.constraints(pod, entry));
        let asked = match constraints {
            Ok(constraints) => Ok((self.join_application(pod), constraints)),
            Err(hold) => {
                self.leave_application(uid);
                Err(hold)
            }
        };
        let wanted = asked.and_then(|(id, constraints)| {
            match (self.applications.get(&id).map(|it| &it.state), rejection) {
                (Some(State::Refused(hold)), _) => Err(hold.clone()),
                (_, Some(reason)) => Err(Hold::rejected(reason)),
                (Some(State::Accepted), _) => Ok(Some((id, constraints))),
                _ => Ok(None),
            }
        });
        match wanted {
            Ok(None) => Some(Wanted::Later),
            Ok(Some((id, constraints))) => {
                self.set_hold(uid, None);
                self.allocation(pod, Some(&id), constraints)
            }
            Err(hold) => {
                self.set_hold(uid, Some(hold));
                Some(Wanted::Nothing)
            }
        }
    }

    /// A pod of ours that the core will not count in a queue still takes its room, as foreign.
    fn wanted_allocation(&mut self, pod: &Pod) -> Option<Wanted> {
        let uid = &pod.metadata.uid;
        let joined = self.pods.get(uid)?.ours.then(|| self.join_application(pod));
        let entry = self.pods.get(uid)?;
        let id = match joined.as_ref().and_then(|id| self.applications.get(id)).map(|it| &it.state)
        {
            Some(State::Absent | State::Adding) => return Some(Wanted::Later),
            Some(State::Accepted) if entry.rejection.is_none() => joined,
            _ => None,
        };
        // Until it is bound, it may have to be placed again.
        let tentative = entry.stage() != Some(Stage::Bound);
        let full = tentative.then(|| self.constraints(pod, entry).ok()).flatten();
        let constraints = full.or_else(|| self.exclusions(pod).ok()).unwrap_or_default();
        self.allocation(pod, id.as_ref(), constraints)
    }

    fn exclusions(&self, pod: &Pod) -> Result<Constraints, Hold> {
        let namespace = &pod.metadata.namespace;
        let mut all = constraints::exclusions(&pod.spec, namespace)?;
        let claims = volumes::exclusive_claims(&self.cluster, pod);
        all.anti_affinity.extend(claims.iter().map(|it| constraints::sole_user(namespace, it)));
        // A required node makes an ask preempt there, and keeps an allocation from being a victim.
        let required =
            constraints::daemon_node(pod).filter(|_| pod.node().is_some() || pod.may_preempt());
        all.required_node = required.unwrap_or_default().to_owned();
        Ok(all)
    }

    pub(super) fn constraints(&self, pod: &Pod, entry: &Entry) -> Result<Constraints, Hold> {
        let meta = &pod.metadata;
        constraints::check_supported(pod)?;
        if self.cluster.namespaces.get(&meta.namespace).is_none() {
            return Err(Hold::waiting(format!("namespace {} has not been seen", meta.namespace)));
        }
        let mut all = self.exclusions(pod)?;
        constraints::add_needs(&mut all, &pod.spec, &meta.namespace, &meta.labels)?;
        if pod.has_storage() {
            let mut reach = self.storage().narrow(pod, all.node_selector.clone())?;
            if entry.placement.is_none() {
                let own = attachments::of_pod(&self.cluster, pod);
                selector::narrow(&mut reach, self.sharing.reach(&self.cluster, &own))?;
            }
            constraints::restrict(&mut all, reach);
        }
        Ok(all)
    }

    pub(super) fn labels(&self, pod: &Pod) -> Labels {
        let meta = &pod.metadata;
        let mut all = labels::in_namespace(&self.cluster, &meta.namespace, &meta.labels);
        let claims = volumes::exclusive_claims(&self.cluster, pod);
        all.extend(claims.iter().map(|claim| (labels::of_claim(claim), String::new())));
        if meta.is_terminating() {
            all.insert(labels::TERMINATING.to_owned(), String::new());
        }
        all
    }

    fn allocation(&self, pod: &Pod, id: Option<&Key>, constraints: Constraints) -> Option<Wanted> {
        let (meta, entry) = (&pod.metadata, self.pods.get(&pod.metadata.uid)?);
        let application = id.and_then(|id| self.applications.get(id));
        let task_group = application.and_then(|it| it.gang.as_ref()?.group_of(pod));

        let mut resources = request::total(entry.request.iter());
        // No placeholder has room for volumes, so a member first tries without them.
        if task_group.is_none() || entry.placement.is_some() || entry.failures > 0 {
            resources.resources.extend(self.attachment_charge(pod, entry).resources);
        }
        let mut tags = Labels::from([
            ("kubernetes.io/meta/namespace".to_owned(), meta.namespace.clone()),
            ("kubernetes.io/meta/podName".to_owned(), meta.name.clone()),
            ("creationTime".to_owned(), meta.created().to_string()),
        ]);
        if id.is_none() {
            let is_static = meta.owner_references.iter().any(|owner| owner.kind == "Node");
            tags.insert("foreign".into(), if is_static { "static" } else { "default" }.into());
        }
        let budget = id.and_then(|_| self.budgets.guarding(&self.cluster, pod));
        Some(Wanted::This(Box::new(Allocation {
            allocation_key: meta.uid.to_string(),
            allocation_tags: tags,
            resource_per_alloc: Some(resources),
            priority: pod.spec.priority,
            node_id: entry.node().unwrap_or_default().to_owned(),
            application_id: id.map(Key::to_string).unwrap_or_default(),
            task_group_name: task_group.map(|(_, it)| it.name.clone()).unwrap_or_default(),
            originator: application.is_some_and(|it| it.originator == meta.uid),
            preemption_policy: Some(application::preemption_policy(pod, &self.cluster)),
            constraints: Some(constraints),
            labels: self.labels(pod),
            instance: entry
                .instance
                .as_ref()
                .filter(|(of, _)| Some(of) == id)
                .map(|(_, number)| *number),
            disruption_budgets: budget.into_iter().map(str::to_owned).collect(),
            ..Allocation::default()
        })))
    }

    /// A volume that pods share on a node is charged to the first of them.
    fn attachment_charge(&self, pod: &Pod, entry: &Entry) -> si::Resource {
        let mut volumes = attachments::of_pod(&self.cluster, pod);
        match entry.node().filter(|_| !volumes.is_empty()) {
            Some(node) => {
                volumes = &volumes - &self.volumes_in_use(node, |other| *other < pod.metadata.uid);
            }
            None => volumes.retain(|disk| !self.sharing.is_attached(disk)),
        }
        attachments::charge(&volumes)
    }

    pub(super) fn rejected(&mut self, rejected: si::RejectedAllocation) {
        let si::RejectedAllocation { allocation_key: key, application_id, reason } = rejected;
        let Some(pod) = self.cluster.pods.get(&key).cloned() else {
            return self.placeholder_rejected(&application_id, &key, &reason);
        };
        let uid = &pod.metadata.uid;
        let Some(entry) = self.pods.get_mut(uid).filter(|it| it.sent.is_some()) else { return };
        tracing::warn!(
            pod.metadata.namespace,
            pod.metadata.name,
            reason,
            "the core rejected a pod"
        );
        if !application_id.is_empty() {
            entry.rejection = Some(reason);
            entry.failures = entry.failures.saturating_add(1);
            let delay = back_off(entry.failures);
            self.after(delay, Timer::RetryPod(uid.clone()));
            self.session.touch_pod(uid);
        }
    }

    pub(super) fn retry_pod(&mut self, uid: &Key) {
        if let Some(entry) = self.pods.get_mut(uid) {
            entry.rejection = None;
            self.session.touch_pod(uid);
        }
    }
}
