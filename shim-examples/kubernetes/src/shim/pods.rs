//! The books on each pod: where it is, and what it takes there.

use super::asks::Sent;
use super::reports::Report;
use super::{Shim, Timer};
use crate::objects::{Difference, Key, Pod, qualified};
use crate::proto::si::TerminationType;
use crate::translate::request::{self, Resources};
use crate::translate::{Hold, gang};

#[derive(Default)]
pub struct Entry {
    pub ours: bool,
    pub request: Resources,
    pub placement: Option<Placement>,
    pub application: Option<Key>,
    /// What it was last reported as, for rollouts.
    pub instance: Option<(Key, u32)>,
    pub sent: Option<Sent>,
    /// The core's release, which is confirmed when the pod is gone.
    pub evicting: Option<TerminationType>,
    /// Why the core has no ask for it.
    pub hold: Option<Hold>,
    /// The core's refusal of the ask, until the next try.
    pub rejection: Option<String>,
    /// Why the latest node was given back.
    pub setback: Option<String>,
    pub failures: u32,
    pub report: Report,
}

pub struct Placement {
    pub node: String,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Decided,
    AwaitingVolumes,
    Binding,
    /// The watch may not show it yet.
    Bound,
}

impl Entry {
    pub fn node(&self) -> Option<&str> {
        self.placement.as_ref().map(|it| it.node.as_str())
    }

    pub fn stage(&self) -> Option<Stage> {
        self.placement.as_ref().map(|it| it.stage)
    }

    /// Whether it has a node that can still be taken away.
    pub fn is_tentative(&self) -> bool {
        matches!(self.stage(), Some(Stage::Decided | Stage::AwaitingVolumes))
    }

    pub fn forget_core(&mut self) {
        (self.sent, self.evicting, self.rejection) = (None, None, None);
    }
}

impl Shim {
    pub(super) fn pod_changed(&mut self, change: Difference<Pod>) {
        let uid = &change.key;
        change.old.iter().for_each(|old| self.index(old, false));
        let Some(pod) = &change.new else {
            change.old.iter().for_each(|old| self.pod_gone(old));
            return;
        };
        self.index(pod, true);
        if self.stand_in_owner(pod).is_some() {
            return self.pod_gone(pod);
        }

        let request = request::of(pod);
        let entry = self.pods.entry(uid.clone()).or_default();
        entry.ours = pod.spec.scheduler_name == self.options.scheduler_name;
        if let Some(placement) = &entry.placement {
            let node = self.nodes.entry(placement.node.clone()).or_default();
            node.charge(&entry.request, -1);
            node.charge(&request, 1);
        }
        entry.request = request;
        if let Some(node) = pod.node() {
            self.place(pod, Some((node, Stage::Bound)));
        }
        self.session.touch_pod(uid);
    }

    fn pod_gone(&mut self, pod: &Pod) {
        let uid = &pod.metadata.uid;
        self.withdraw(pod);
        self.end_move(uid);
        self.report_instance(pod, false);
        if self.pods.get(uid).is_some_and(|it| it.stage() == Some(Stage::AwaitingVolumes)) {
            self.drop_promises(pod);
        }
        self.place(pod, None);
        self.explained.remove(uid);
        self.leave_application(uid);
        self.pods.remove(uid);
        self.timers.cancel(Timer::Report(uid.clone()));
    }

    fn index(&mut self, pod: &Pod, present: bool) {
        let meta = &pod.metadata;
        if let Some(owner) = self.stand_in_owner(pod) {
            self.stand_ins.set(owner, &meta.uid, present);
            return self.plan_sweep();
        }
        self.pods_by_namespace.set(&meta.namespace, &meta.uid, present);
        for (claim, _) in pod.claims() {
            self.pods_by_claim.set(&qualified(&meta.namespace, &claim), &meta.uid, present);
            if present && self.is_ours_to_bind(pod) {
                self.claimants.insert(meta.uid.clone());
            } else {
                self.claimants.remove(&meta.uid);
            }
        }
    }

    fn is_ours_to_bind(&self, pod: &Pod) -> bool {
        pod.node().is_none() && pod.spec.scheduler_name == self.options.scheduler_name
    }

    fn stand_in_owner<'a>(&self, pod: &'a Pod) -> Option<&'a Key> {
        pod.metadata.label(gang::STAND_IN).filter(|_| self.is_ours_to_bind(pod))?;
        pod.metadata.controller().filter(|owner| owner.kind == "Pod").map(|owner| &owner.uid)
    }

    /// Moves a pod in the books.
    pub(super) fn place(&mut self, pod: &Pod, to: Option<(&str, Stage)>) {
        let uid = &pod.metadata.uid;
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let to = to.map(|(node, stage)| Placement { node: node.to_owned(), stage });
        let from = std::mem::replace(&mut entry.placement, to);
        if from.as_ref().is_some_and(|it| it.stage == Stage::AwaitingVolumes) {
            self.timers.cancel(Timer::Volumes(uid.clone()));
        }
        if entry.stage() == Some(Stage::Bound) {
            self.explained.remove(uid);
            self.timers.cancel(Timer::Report(uid.clone()));
        }
        let changed = from.as_ref().map(|it| it.stage) != entry.stage();
        let application = entry.application.clone().filter(|_| changed);

        let (from, to) = (from.map(|it| it.node), entry.node().map(str::to_owned));
        if from != to {
            let request = entry.request.clone();
            for (name, present) in [(from, false), (to, true)] {
                let Some(name) = name else { continue };
                self.lodge(&name, uid, &request, present);
                if pod.has_storage() {
                    self.attachments_changed(&name);
                }
            }
        }
        if let Some(id) = application {
            self.gang_changed(&id);
        }
    }
}
