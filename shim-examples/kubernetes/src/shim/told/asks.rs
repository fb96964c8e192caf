//! What the core holds for each pod, and the releases that are to be sent.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use prost::Message;

use super::wire::{REQUEST_ITEMS, fingerprint};
use crate::objects::{Key, Pod};
use crate::proto::si::{self, Allocation, AllocationRelease, TerminationType};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::Write;
use crate::shim::known::Known;

/// How the core ends the message of a release for `allot kill`.
const KILLED: &str = "has killed it";

/// What the core holds under a pod's key.
struct Sent {
    /// Empty for a foreign allocation.
    application: String,
    /// Empty for an ask.
    node: String,
    /// A fingerprint of what matters even once it has a node: size, labels, whom it keeps away.
    presence: u64,
    /// A fingerprint of what it needs of a node, which matters only until it has one.
    needs: u64,
}

impl Sent {
    fn of(allocation: &mut Allocation) -> Self {
        let constraints = allocation.constraints.take().unwrap_or_default();
        let node = std::mem::take(&mut allocation.node_id);
        // The core knows when it started what it placed itself.
        let started = std::mem::take(&mut allocation.started_unix_milli_seconds);
        let terms = constraints.anti_affinity.iter().map(Message::encode_to_vec);
        let ports = constraints.host_ports.iter().map(Message::encode_to_vec);
        let rest = [constraints.required_node.clone().into(), allocation.encode_to_vec()];
        let presence = fingerprint(terms.chain(ports).chain(rest));
        let needs = fingerprint([constraints.encode_to_vec()]);
        (allocation.constraints, allocation.node_id) = (Some(constraints), node.clone());
        allocation.started_unix_milli_seconds = started;
        Self { application: allocation.application_id.clone(), node, presence, needs }
    }

    fn release(&self, uid: &Key, kind: TerminationType, message: String) -> AllocationRelease {
        AllocationRelease {
            application_id: self.application.clone(),
            allocation_key: uid.to_string(),
            termination_type: kind.into(),
            message,
            ..Default::default()
        }
    }
}

#[derive(Default)]
struct Entry {
    sent: Option<Sent>,
    /// The core has released it, and we confirm that when the pod is gone.
    evicting: Option<TerminationType>,
    /// Why the core refused the ask, until the next try.
    rejection: Option<String>,
    /// Rejections, and nodes that were given back.
    failures: u32,
}

#[derive(Default)]
pub struct Asks {
    entries: HashMap<Key, Entry>,
    /// The pods to compare with what was sent, in order and as a set.
    queue: VecDeque<Key>,
    dirty: HashSet<Key>,
    dirty_budgets: BTreeSet<Key>,
    releases: VecDeque<AllocationRelease>,
    /// The keys in `releases`. The core applies a request's releases last, so none
    /// of these may be sent as an allocation until its release has gone.
    releasing: HashSet<String>,
    refusals: Vec<AllocationRelease>,
    /// Running pods that are between two applications.
    moving: HashSet<Key>,
}

impl Asks {
    pub fn is_sent(&self, uid: &str) -> bool {
        self.sent(uid).is_some()
    }

    /// Whether the core holds room on the node for the pod, in its application.
    pub fn holds_room(&self, uid: &str, node: &str) -> bool {
        self.sent(uid).is_some_and(|it| it.node == node && !it.application.is_empty())
    }

    pub fn rejection(&self, uid: &str) -> Option<&str> {
        self.entries.get(uid)?.rejection.as_deref()
    }

    pub fn is_victim(&self, uid: &str) -> bool {
        self.entries.get(uid).is_some_and(|entry| entry.evicting.is_some())
    }

    pub fn has_failed(&self, uid: &str) -> bool {
        self.entries.get(uid).is_some_and(|entry| entry.failures > 0)
    }

    /// Whether every pod has been compared, and every release sent.
    pub fn is_settled(&self) -> bool {
        self.queue.is_empty() && self.releases.is_empty()
    }

    fn sent(&self, uid: &str) -> Option<&Sent> {
        self.entries.get(uid)?.sent.as_ref()
    }

    // ---- What is out of date

    pub fn touch(&mut self, uid: &Key) {
        if self.dirty.insert(uid.clone()) {
            self.queue.push_back(uid.clone());
        }
    }

    pub fn touch_budget(&mut self, name: Key) {
        self.dirty_budgets.insert(name);
    }

    /// A pod whose release is still to go is touched again when it has.
    pub fn next_dirty(&mut self) -> Option<Key> {
        loop {
            let uid = self.queue.pop_front()?;
            self.dirty.remove(&uid);
            if !self.releasing.contains(&*uid) {
                return Some(uid);
            }
        }
    }

    pub fn take_dirty_budgets(&mut self) -> impl Iterator<Item = Key> {
        std::iter::from_fn(|| self.dirty_budgets.pop_first()).take(REQUEST_ITEMS)
    }

    /// The core may have dropped it. It is sent again, or released if it is not wanted.
    pub fn invalidate(&mut self, uid: &Key) {
        if let Some(sent) = self.entries.get_mut(uid).and_then(|entry| entry.sent.as_mut()) {
            sent.node.clear();
            sent.presence = sent.presence.wrapping_add(1);
        }
        self.touch(uid);
    }

    /// The core has dropped the application, and with it whatever the pod had there.
    pub fn application_ended(&mut self, uid: &Key, application: &str) {
        if let Some(entry) = self.entries.get_mut(uid)
            && entry.sent.as_ref().is_none_or(|sent| sent.application == application)
        {
            *entry = Entry { failures: entry.failures, ..Entry::default() };
        }
        self.touch(uid);
    }

    /// The core has forgotten everything.
    pub fn reset(&mut self) {
        let failed = self.entries.drain().filter(|(_, entry)| entry.failures > 0);
        let kept = |(uid, entry): (Key, Entry)| {
            (uid, Entry { failures: entry.failures, ..Entry::default() })
        };
        *self = Self { entries: failed.map(kept).collect(), ..Self::default() };
    }

    // ---- To the core

    /// What to send so that the core comes to hold `wanted` for the pod, if anything.
    pub fn reconcile(
        &mut self,
        known: &Known,
        pod: &Pod,
        mut wanted: Allocation,
    ) -> Option<Allocation> {
        let uid = &pod.metadata.uid;
        let mut next = Sent::of(&mut wanted);
        let entry = self.entries.entry(uid.clone()).or_default();
        if let Some(sent) = &entry.sent {
            let moved = !sent.node.is_empty() && sent.node != next.node;
            if moved || sent.application != next.application {
                let stays = !next.node.is_empty() && sent.node == next.node;
                self.withdraw(known, pod);
                return stays.then(|| self.begin_move(uid, wanted));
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
        Some(wanted)
    }

    /// A running pod changes application by a release and, in a later request, a new
    /// allocation. This foreign copy keeps its room taken in between.
    fn begin_move(&mut self, uid: &Key, mut copy: Allocation) -> Allocation {
        self.moving.insert(uid.clone());
        copy.allocation_tags.insert("foreign".into(), "default".into());
        Allocation {
            allocation_key: format!("moving-{uid}"),
            allocation_tags: copy.allocation_tags,
            resource_per_alloc: copy.resource_per_alloc,
            device_share: copy.device_share,
            node_id: copy.node_id,
            constraints: copy.constraints,
            labels: copy.labels,
            ..Allocation::default()
        }
    }

    fn end_move(&mut self, uid: &Key) {
        if self.moving.remove(uid) {
            self.release(AllocationRelease {
                allocation_key: format!("moving-{uid}"),
                termination_type: TerminationType::StoppedByRm.into(),
                ..Default::default()
            });
        }
    }

    /// The core is to hold nothing for the pod.
    pub fn cancel(&mut self, known: &Known, pod: &Pod) {
        self.withdraw(known, pod);
        self.end_move(&pod.metadata.uid);
    }

    pub fn pod_gone(&mut self, known: &Known, pod: &Pod) {
        self.cancel(known, pod);
        self.entries.remove(&pod.metadata.uid);
    }

    fn withdraw(&mut self, known: &Known, pod: &Pod) {
        let uid = &pod.metadata.uid;
        let Some(entry) = self.entries.get_mut(uid) else { return };
        let Some(sent) = entry.sent.take() else { return };
        let evicted = entry.evicting.take();
        self.release(sent.release(
            uid,
            evicted.unwrap_or(TerminationType::StoppedByRm),
            String::new(),
        ));
        if evicted.is_some() {
            self.resend_budgets(known, pod);
        }
    }

    /// The pod could not be bound. The core frees the room, backs off, and places it again.
    pub fn give_back(&mut self, known: &Known, pod: &Pod, why: &str) {
        let uid = &pod.metadata.uid;
        let entry = self.entries.entry(uid.clone()).or_default();
        entry.failures = entry.failures.saturating_add(1);
        let is_victim = entry.evicting.is_some();
        match entry.sent.as_mut().filter(|sent| !is_victim && !sent.application.is_empty()) {
            Some(sent) if sent.node.is_empty() => {}
            Some(sent) => {
                sent.node.clear();
                let release =
                    sent.release(uid, TerminationType::SchedulingFailedOnRm, why.to_owned());
                self.release(release);
            }
            None => self.withdraw(known, pod),
        }
    }

    pub fn eviction_refused(&mut self, known: &Known, uid: &Key, cause: String) {
        let Some(entry) = self.entries.get_mut(uid) else { return };
        let Some((kind, sent)) = entry.evicting.take().zip(entry.sent.as_ref()) else { return };
        self.refusals.push(sent.release(uid, kind, cause));
        known.pod(uid).into_iter().for_each(|pod| self.resend_budgets(known, pod));
    }

    /// The core has counted the victim against its budget, whatever Kubernetes did.
    fn resend_budgets(&mut self, known: &Known, pod: &Pod) {
        self.dirty_budgets
            .extend(known.budgets().covering(known.cluster(), pod).into_iter().cloned());
    }

    pub fn release(&mut self, release: AllocationRelease) {
        self.releasing.insert(release.allocation_key.clone());
        self.releases.push_back(release);
    }

    /// Moves the refusals, and as many releases as fit, into a request.
    pub fn add_releases(&mut self, known: &Known, request: &mut si::AllocationRequest) {
        let count = self.releases.len().min(REQUEST_ITEMS);
        let releases: Vec<_> = self.releases.drain(..count).collect();
        for release in &releases {
            self.releasing.remove(&release.allocation_key);
            known
                .pod(&release.allocation_key)
                .into_iter()
                .for_each(|pod| self.touch(&pod.metadata.uid));
        }
        if !releases.is_empty() {
            request.releases =
                Some(si::AllocationReleasesRequest { allocations_to_release: releases });
        }
        request.refused_releases = std::mem::take(&mut self.refusals);
    }

    // ---- From the core

    /// Returns whether the pod takes the node.
    pub fn allocated(&mut self, known: &Known, uid: &Key, node: &str) -> bool {
        // A decision that crossed our release on its way is void.
        let entry = self.entries.get_mut(uid).filter(|_| !self.releasing.contains(&**uid));
        let Some(sent) = entry.and_then(|entry| entry.sent.as_mut()) else { return false };
        node.clone_into(&mut sent.node);
        let actual = known.pods().node(uid);
        if actual.is_some_and(|actual| actual != node) {
            self.touch(uid);
        }
        actual.is_none()
    }

    pub fn released(&mut self, cx: &mut Context, known: &Known, release: AllocationRelease) {
        let Some(pod) = known.pod(&release.allocation_key) else { return };
        let uid = &pod.metadata.uid;
        // If nothing is sent, this echoes a release of ours, or has crossed one.
        let Some(entry) = self.entries.get_mut(uid).filter(|it| it.sent.is_some()) else { return };
        match release.termination_type() {
            TerminationType::SchedulingFailedOnRm => {}
            kind @ (TerminationType::PreemptedByScheduler | TerminationType::Timeout) => {
                entry.evicting = Some(kind);
                if !known.pods().is_started(uid) {
                    self.withdraw(known, pod);
                    cx.note(Change::Revoked(pod.clone()));
                }
                // Any other pod that has not started just waits again.
                let must_go = known.pods().is_started(uid) || release.message.ends_with(KILLED);
                if must_go && !pod.metadata.is_terminating() {
                    cx.write(Write::Evict { pod: pod.clone(), why: release.message });
                }
            }
            // Its node has gone.
            _ => {
                self.invalidate(uid);
                if known.pods().is_tentative(uid) {
                    cx.note(Change::Revoked(pod.clone()));
                }
            }
        }
    }

    pub fn rejected(&mut self, cx: &mut Context, pod: &Pod, rejected: si::RejectedAllocation) {
        let (meta, reason) = (&pod.metadata, rejected.reason);
        let Some(entry) = self.entries.get_mut(&meta.uid).filter(|it| it.sent.is_some()) else {
            return;
        };
        tracing::warn!(
            pod.metadata.namespace,
            pod.metadata.name,
            reason,
            "the core rejected a pod"
        );
        if !rejected.application_id.is_empty() {
            entry.rejection = Some(reason);
            entry.failures = entry.failures.saturating_add(1);
            cx.back_off(entry.failures, Timer::RetryPod(meta.uid.clone()));
            self.touch(&meta.uid);
        }
    }

    pub fn retry(&mut self, uid: &Key) {
        if self.entries.get_mut(uid).and_then(|entry| entry.rejection.take()).is_some() {
            self.touch(uid);
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
