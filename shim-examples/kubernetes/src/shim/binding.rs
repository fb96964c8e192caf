//! From the core's decision to a bound pod.

use super::pods::{Entry, Stage};
use super::{Effect, Event, Shim, Timer, Write};
use crate::objects::{Key, Node, Object, Pod, qualified};
use crate::proto::si::{self, TerminationType};
use crate::translate::volumes::Step;
use crate::translate::{attachments, node, request};

impl Shim {
    pub(super) fn allocated(&mut self, allocation: si::Allocation) {
        if allocation.placeholder {
            return self.placeholder_allocated(allocation);
        }
        // A decision that crossed our release on its way is void.
        let key = allocation.allocation_key.as_str();
        let pod = self.cluster.pods.get(key).filter(|_| !self.session.is_releasing(key)).cloned();
        let Some((pod, entry)) = pod.zip(self.pods.get_mut(key)) else { return };
        let Some(sent) = &mut entry.sent else { return };
        sent.node.clone_from(&allocation.node_id);
        match entry.node() {
            Some(node) if node == allocation.node_id => {}
            Some(_) => self.session.touch_pod(&pod.metadata.uid),
            None => {
                self.place(&pod, Some((&allocation.node_id, Stage::Decided)));
                self.member_allocated(&allocation.application_id, &pod, &allocation.node_id);
                self.to_bind.push_back(pod.metadata.uid.clone());
            }
        }
    }

    /// Pods wait for their turn here, so that each is checked just before its bind.
    pub fn start_binds(&mut self) {
        while self.is_live()
            && self.binds_in_flight < self.options.concurrent_binds
            && let Some(uid) = self.to_bind.pop_front()
        {
            self.advance(&uid);
        }
    }

    fn advance(&mut self, uid: &Key) -> Option<()> {
        let entry = self.pods.get(uid).filter(|entry| entry.is_tentative())?;
        let (pod, node) = (self.cluster.pods.get(uid)?.clone(), entry.node()?.to_owned());
        let steps = match self.check(&pod, entry, &node) {
            Ok(steps) => steps,
            Err(objection) => {
                metrics::counter!("allot_kubernetes_binds_total", "result" => "outdated")
                    .increment(1);
                self.give_back(&pod, objection);
                return None;
            }
        };
        let awaiting = entry.stage() == Some(Stage::AwaitingVolumes);
        let id = entry.application.clone()?;
        if self.gang(&id).is_some_and(|gang| !gang.is_recorded()) {
            self.record_gang(&id);
        } else if steps.is_empty() {
            self.place(&pod, Some((&node, Stage::Binding)));
            self.binds_in_flight += 1;
            self.effects.push(Effect::Write(Write::Bind { pod, node }));
        } else if !awaiting {
            self.prepare_volumes(&pod, node, steps);
        }
        Some(())
    }

    fn prepare_volumes(&mut self, pod: &Pod, node: String, steps: Vec<Step>) {
        let uid = &pod.metadata.uid;
        self.place(pod, Some((&node, Stage::AwaitingVolumes)));
        self.after(self.config.settings.volume_timeout, Timer::Volumes(uid.clone()));
        for step in &steps {
            if let Step::Reserve(volume, claim) = step {
                self.promises.insert(volume.key(), claim.key());
                self.storage_changed(true);
            }
        }
        self.effects.push(Effect::Write(Write::PrepareVolumes { pod: uid.clone(), node, steps }));
    }

    /// The API server checks no fit, and the cluster may have changed since the decision.
    fn check(&self, pod: &Pod, entry: &Entry, name: &str) -> Result<Vec<Step>, String> {
        let node = self.cluster.nodes.get(name).ok_or_else(|| format!("node {name} is gone"))?;
        if entry.sent.as_ref().is_none_or(|it| it.node != name || it.application.is_empty()) {
            return Err(format!("the core no longer holds room on node {name}"));
        }
        if pod.metadata.is_terminating() {
            return Err("the pod is being deleted".to_owned());
        }
        let all = self.constraints(pod, entry).map_err(|hold| hold.message)?;
        let selected = all.node_selector.iter().all(|it| node::is_selected(node, it));
        if !selected || !node::is_tolerated(node, &all.tolerations) {
            return Err(format!("node {name} no longer suits the pod"));
        }
        self.check_room(entry, node)?;
        if pod.claims().next().is_none() {
            return Ok(Vec::new());
        }
        self.check_attach_limits(pod, name)?;
        self.storage().plan(pod, node).map_err(|hold| hold.message)
    }

    fn check_room(&self, entry: &Entry, node: &Node) -> Result<(), String> {
        let name = &node.metadata.name;
        for (resource, _) in entry.request.iter() {
            let mut offers = request::converted(&node.status.allocatable);
            let offered = offers.find(|(it, _)| *it == resource).map_or(0, |(_, amount)| amount);
            if self.nodes.get(name).is_some_and(|it| it.used(resource) > i128::from(offered)) {
                return Err(format!("node {name} no longer has enough {resource}"));
            }
        }
        Ok(())
    }

    fn check_attach_limits(&self, pod: &Pod, node: &str) -> Result<(), String> {
        let own = attachments::of_pod(&self.cluster, pod);
        if own.is_empty() {
            return Ok(());
        }
        // Pods that have only been decided are checked in their turn.
        let is_ahead = |uid: &Key| {
            let stage = self.pods.get(uid).and_then(Entry::stage);
            *uid != pod.metadata.uid && stage != Some(Stage::Decided)
        };
        let present =
            &self.volumes_in_use(node, is_ahead) | &attachments::of_node(&self.cluster, node);
        match attachments::exceeded(&self.cluster, node, &present, &own) {
            Some(driver) => Err(format!("node {node} can attach no more volumes of {driver}")),
            None => Ok(()),
        }
    }

    /// The core frees the room, backs off, and places the pod again.
    fn give_back(&mut self, pod: &Pod, why: String) {
        let uid = &pod.metadata.uid;
        self.unplace(pod);
        let Some(entry) = self.pods.get_mut(uid) else { return };
        entry.failures = entry.failures.saturating_add(1);
        entry.setback = Some(why.clone());
        let plain = entry.evicting.is_none();
        match entry.sent.as_mut().filter(|sent| plain && !sent.application.is_empty()) {
            Some(sent) if sent.node.is_empty() => {}
            Some(sent) => {
                sent.node.clear();
                self.session.release(si::AllocationRelease {
                    application_id: sent.application.clone(),
                    allocation_key: uid.to_string(),
                    termination_type: TerminationType::SchedulingFailedOnRm.into(),
                    message: why.clone(),
                    ..Default::default()
                });
            }
            None => self.withdraw(pod),
        }
        self.effects.push(Effect::Event(Event::warning(
            "Pod",
            &pod.metadata,
            "FailedBinding",
            why,
        )));
    }

    /// Makes a pod that is not bound wait again.
    pub(super) fn unplace(&mut self, pod: &Pod) {
        let uid = &pod.metadata.uid;
        self.place(pod, None);
        self.drop_promises(pod);
        self.session.touch_pod(uid);
        self.report_soon(uid);
    }

    /// Frees the volumes that were picked for the pod's claims.
    pub(super) fn drop_promises(&mut self, pod: &Pod) {
        let before = self.promises.len();
        for (claim, _) in pod.claims() {
            let claim = qualified(&pod.metadata.namespace, &claim);
            self.promises.retain(|_, to| **to != claim);
        }
        self.storage_changed(self.promises.len() < before);
    }

    pub(super) fn bind_ended(&mut self, uid: &Key, result: Result<String, String>) {
        self.binds_in_flight = self.binds_in_flight.saturating_sub(1);
        let (Some(pod), Some(entry)) = (self.cluster.pods.get(uid).cloned(), self.pods.get(uid))
        else {
            return;
        };
        match result {
            Ok(node) => {
                let meta = &pod.metadata;
                let message =
                    format!("Successfully assigned {}/{} to {node}", meta.namespace, meta.name);
                if entry.node() != Some(&node) {
                    self.session.touch_pod(uid);
                }
                self.place(&pod, Some((&node, Stage::Bound)));
                self.effects.push(Effect::Event(Event::normal("Pod", meta, "Scheduled", message)));
            }
            Err(cause) if entry.stage() == Some(Stage::Binding) => self.give_back(&pod, cause),
            Err(_) => {}
        }
    }

    pub(super) fn volumes_timed_out(&mut self, uid: &Key) {
        let limit = humantime::format_duration(self.config.settings.volume_timeout);
        self.volumes_failed(uid, &format!("the pod's claims were not bound within {limit}"));
    }

    pub(super) fn volumes_failed(&mut self, uid: &Key, cause: &str) {
        if self.pods.get(uid).is_some_and(|entry| entry.stage() == Some(Stage::AwaitingVolumes))
            && let Some(pod) = self.cluster.pods.get(uid).cloned()
        {
            self.give_back(&pod, cause.to_owned());
        }
    }
}
