//! Releases that come from the core, preemptions above all.

use super::{Effect, Event, Shim, Write};
use crate::objects::{Key, Pod};
use crate::proto::si::{self, TerminationType};

impl Shim {
    pub(super) fn released(&mut self, release: si::AllocationRelease) {
        let key = release.allocation_key.as_str();
        if key.starts_with("placeholder-") {
            return self.placeholder_released(release);
        }
        let pod = self.cluster.pods.get(key).cloned();
        let Some((pod, entry)) = pod.zip(self.pods.get_mut(key)) else { return };
        // Without `sent`, this echoes or has crossed a release of ours.
        let Some(sent) = &mut entry.sent else { return };
        let kind = release.termination_type();
        match kind {
            TerminationType::SchedulingFailedOnRm => {}
            TerminationType::PreemptedByScheduler | TerminationType::Timeout => {
                entry.evicting = Some(kind);
                if entry.placement.is_none() || entry.is_tentative() {
                    // Nothing has started, so the pod can simply wait again.
                    self.withdraw(&pod);
                    self.unplace(&pod);
                } else if !pod.metadata.is_terminating() {
                    self.effects.push(Effect::Write(Write::Evict { pod, why: release.message }));
                }
            }
            // Its node has gone.
            _ => {
                sent.invalidate();
                self.session.touch_pod(&pod.metadata.uid);
                if entry.is_tentative() {
                    self.unplace(&pod);
                }
            }
        }
    }

    pub(super) fn evicted(&mut self, pod: &Pod, why: String) {
        self.effects.push(Effect::Event(Event::normal("Pod", &pod.metadata, "Preempted", why)));
    }

    pub(super) fn eviction_refused(&mut self, uid: &Key, cause: String) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        let Some((kind, sent)) = entry.evicting.take().zip(entry.sent.as_ref()) else { return };
        self.session.refusals.push(si::AllocationRelease {
            application_id: sent.application.clone(),
            allocation_key: uid.to_string(),
            termination_type: kind.into(),
            message: cause,
            ..Default::default()
        });
        if let Some(pod) = self.cluster.pods.get(uid).cloned() {
            self.resend_budgets(&pod);
        }
    }

    /// The core has counted the victim against its budget, whatever Kubernetes did.
    pub(super) fn resend_budgets(&mut self, pod: &Pod) {
        let budgets = self.budgets.covering(&self.cluster, pod);
        self.session.dirty_budgets.extend(budgets.into_iter().cloned());
    }
}
