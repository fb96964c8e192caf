//! Which node each pod is on or going to, and what the pods take of each node.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::objects::{Index, Key, Pod, qualified};
use crate::translate::request::{self, Resources};

/// How far a pod that has a node has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The core has chosen the node.
    Decided,
    AwaitingVolumes,
    Binding,
    /// The watch may not show it yet.
    Bound,
}

#[derive(Default)]
pub struct PodState {
    ours: bool,
    request: Resources,
    place: Option<(String, Stage)>,
    /// Where its own scheduler has made room for it. Were that room taken, it would evict again.
    nomination: Option<String>,
}

impl PodState {
    pub fn is_ours(&self) -> bool {
        self.ours
    }

    pub fn request(&self) -> &Resources {
        &self.request
    }

    pub fn node(&self) -> Option<&str> {
        self.place.as_ref().map(|(node, _)| node.as_str())
    }

    /// The node on which it takes room, which for another scheduler's pod may precede its bind.
    pub fn room_on(&self) -> Option<&str> {
        self.node().or(self.nomination.as_deref())
    }

    pub fn stage(&self) -> Option<Stage> {
        self.place.as_ref().map(|(_, stage)| *stage)
    }
}

/// Exists while a pod names the node, even if the node is gone.
#[derive(Default)]
struct Load {
    pods: BTreeSet<Key>,
    used: BTreeMap<String, i128>,
}

impl Load {
    fn charge(&mut self, request: &Resources, sign: i128) {
        for (name, amount) in request.iter() {
            let change = sign * i128::from(amount);
            match self.used.get_mut(name) {
                Some(used) => *used += change,
                None => drop(self.used.insert(name.to_owned(), change)),
            }
        }
    }
}

/// Every unfinished pod but the stand-ins, by uid.
#[derive(Default)]
pub struct Pods {
    states: HashMap<Key, PodState>,
    loads: HashMap<String, Load>,
    by_namespace: Index,
    by_claim: Index,
    by_device_claim: Index,
    by_nomination: Index,
    claimants: HashSet<Key>,
}

impl Pods {
    pub fn get(&self, uid: &str) -> Option<&PodState> {
        self.states.get(uid)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &PodState)> {
        self.states.iter()
    }

    pub fn node(&self, uid: &str) -> Option<&str> {
        self.get(uid)?.node()
    }

    pub fn stage(&self, uid: &str) -> Option<Stage> {
        self.get(uid)?.stage()
    }

    /// Whether it has a node that can still be taken away.
    pub fn is_tentative(&self, uid: &str) -> bool {
        matches!(self.stage(uid), Some(Stage::Decided | Stage::AwaitingVolumes))
    }

    /// Whether it may be running.
    pub fn is_started(&self, uid: &str) -> bool {
        matches!(self.stage(uid), Some(Stage::Binding | Stage::Bound))
    }

    pub fn on_node(&self, name: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.loads.get(name).into_iter().flat_map(|load| &load.pods)
    }

    /// Those on the node, and those that are nominated for it.
    pub fn with_room_on(&self, name: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.on_node(name).chain(self.by_nomination.get(name))
    }

    pub fn used(&self, node: &str, resource: &str) -> i128 {
        self.loads.get(node).and_then(|load| load.used.get(resource)).copied().unwrap_or(0)
    }

    pub fn in_namespace(&self, name: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.by_namespace.get(name)
    }

    /// By the claim's qualified name.
    pub fn users_of(&self, claim: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.by_claim.get(claim)
    }

    /// By the resource claim's qualified name.
    pub fn device_users(&self, claim: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.by_device_claim.get(claim)
    }

    /// Our pods that have claims and are not bound yet.
    pub fn claimants(&self) -> impl Iterator<Item = &Key> {
        self.claimants.iter()
    }

    /// Adds a pod, or brings it up to date. It keeps its place.
    pub(super) fn put(&mut self, pod: &Pod, ours: bool) {
        let request = request::of(pod);
        let state = self.states.entry(pod.metadata.uid.clone()).or_default();
        if let Some(load) = state.node().and_then(|node| self.loads.get_mut(node)) {
            load.charge(&state.request, -1);
            load.charge(&request, 1);
        }
        (state.ours, state.request) = (ours, request);
        self.index(pod, true, ours && pod.node().is_none());
        let waits = !ours && pod.node().is_none() && !pod.metadata.is_terminating();
        let nominated = Some(&pod.status.nominated_node_name).filter(|it| waits && !it.is_empty());
        self.nominate(&pod.metadata.uid, nominated.cloned());
    }

    fn nominate(&mut self, uid: &Key, node: Option<String>) {
        let Some(state) = self.states.get_mut(uid) else { return };
        state.nomination.iter().for_each(|old| self.by_nomination.set(old, uid, false));
        node.iter().for_each(|new| self.by_nomination.set(new, uid, true));
        state.nomination = node;
    }

    /// The pod must have no place.
    pub(super) fn remove(&mut self, pod: &Pod) {
        self.nominate(&pod.metadata.uid, None);
        self.states.remove(&pod.metadata.uid);
        self.index(pod, false, false);
    }

    /// A pod's namespace and claims never change, once they have their names.
    fn index(&mut self, pod: &Pod, present: bool, awaits_bind: bool) {
        let meta = &pod.metadata;
        self.by_namespace.set(&meta.namespace, &meta.uid, present);
        pod.device_claim_keys().for_each(|it| self.by_device_claim.set(&it, &meta.uid, present));
        for (claim, _) in pod.claims() {
            self.by_claim.set(&qualified(&meta.namespace, &claim), &meta.uid, present);
            if awaits_bind {
                self.claimants.insert(meta.uid.clone());
            } else {
                self.claimants.remove(&meta.uid);
            }
        }
    }

    /// Returns the nodes that it has left or joined.
    pub(super) fn place(&mut self, uid: &Key, to: Option<(&str, Stage)>) -> Vec<String> {
        let Some(state) = self.states.get_mut(uid) else { return Vec::new() };
        let to = to.map(|(node, stage)| (node.to_owned(), stage));
        let from = std::mem::replace(&mut state.place, to).map(|(node, _)| node);
        if from.as_deref() == state.node() {
            return Vec::new();
        }
        if let Some((name, load)) = from.as_ref().and_then(|it| Some((it, self.loads.get_mut(it)?)))
        {
            load.charge(&state.request, -1);
            load.pods.remove(uid);
            if load.pods.is_empty() {
                self.loads.remove(name);
            }
        }
        if let Some(name) = state.node() {
            let load = self.loads.entry(name.to_owned()).or_default();
            load.charge(&state.request, 1);
            load.pods.insert(uid.clone());
        }
        from.into_iter().chain(state.node().map(str::to_owned)).collect()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.states.is_empty() && self.loads.is_empty() && self.by_namespace.names().count() == 0
    }
}
