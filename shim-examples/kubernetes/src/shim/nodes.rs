//! The books on each node, and the node stream.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;

use super::asks::fingerprint;
use super::session::{Phase, REQUEST_BYTES};
use super::{Effect, Event, Request, Shim};
use crate::objects::{Key, Node};
use crate::proto::si::node_info::ActionFromRm;
use crate::proto::si::{self, NodeInfo};
use crate::translate::attachments::{self, Disks};
use crate::translate::node;
use crate::translate::request::{self, Resources};

/// Exists while the core knows the node or a pod names it, even if the node is gone.
#[derive(Default)]
pub struct Entry {
    pub pods: BTreeSet<Key>,
    used: BTreeMap<String, i128>,
    /// The fingerprint of what the core was told.
    sent: Option<u64>,
    drained: bool,
}

impl Entry {
    pub fn charge(&mut self, request: &Resources, sign: i128) {
        for (name, amount) in request.iter() {
            let change = sign * i128::from(amount);
            match self.used.get_mut(name) {
                Some(used) => *used += change,
                None => drop(self.used.insert(name.to_owned(), change)),
            }
        }
    }

    pub fn used(&self, resource: &str) -> i128 {
        self.used.get(resource).copied().unwrap_or(0)
    }

    fn is_needed(&self) -> bool {
        self.sent.is_some() || !self.pods.is_empty()
    }
}

impl Shim {
    pub(super) fn core_has_node(&self, name: &str) -> bool {
        self.nodes.get(name).is_some_and(|node| node.sent.is_some())
    }

    pub(super) fn lodge(&mut self, name: &str, uid: &Key, request: &Resources, present: bool) {
        let node = self.nodes.entry(name.to_owned()).or_default();
        node.charge(request, if present { 1 } else { -1 });
        if present {
            node.pods.insert(uid.clone());
        } else if node.pods.remove(uid) && !node.is_needed() {
            self.nodes.remove(name);
        }
    }

    /// Which volumes are shared there, and which only linger, may have changed.
    pub(super) fn attachments_changed(&mut self, name: &str) {
        self.session.touch_node(name);
        let pods = self.nodes.get(name).into_iter().flat_map(|node| &node.pods);
        let has_claims =
            |uid: &&Key| self.cluster.pods.get(uid).is_some_and(|pod| pod.has_storage());
        self.session.touch_pods(pods.filter(has_claims));
    }

    /// The limited volumes of some of the pods on a node.
    pub(super) fn volumes_in_use(&self, name: &str, counts: impl Fn(&Key) -> bool) -> Disks {
        let uids = self.nodes.get(name).into_iter().flat_map(|node| &node.pods);
        let pods = uids.filter(|uid| counts(uid)).filter_map(|uid| self.cluster.pods.get(uid));
        pods.flat_map(|pod| attachments::of_pod(&self.cluster, pod)).collect()
    }

    pub(super) fn forget_nodes(&mut self) {
        self.nodes.retain(|_, node| {
            (node.sent, node.drained) = (None, false);
            node.is_needed()
        });
    }

    pub(super) fn node_request(&mut self) -> Option<Request> {
        let rejected = std::mem::take(&mut self.session.rejected_nodes);
        let mut nodes: Vec<_> =
            rejected.into_iter().filter_map(|it| self.remove_node(it)).collect();
        let mut bytes = 0;
        while bytes < REQUEST_BYTES
            && let Some(name) = self.session.dirty_nodes.pop_first()
        {
            let disks =
                &self.volumes_in_use(&name, |_| true) | &attachments::of_node(&self.cluster, &name);
            if self.sharing.set(&name, disks) {
                self.sharing_changed();
            }
            let info = match self.cluster.nodes.get(&name).cloned() {
                Some(node) => self.sync_node(&node),
                None => self.remove_node(name),
            };
            bytes += info.as_ref().map_or(0, Message::encoded_len);
            nodes.extend(info);
        }
        (!nodes.is_empty()).then(|| Request::Nodes(si::NodeRequest { nodes, ..Default::default() }))
    }

    fn sync_node(&mut self, node: &Node) -> Option<NodeInfo> {
        let name = &node.metadata.name;
        let mut info = NodeInfo {
            node_id: name.clone(),
            attributes: [("si/hostname".to_owned(), name.clone())].into(),
            schedulable_resource: Some(self.capacity(node)),
            traits: Some(node::traits(node)),
            ..NodeInfo::default()
        };
        let print = fingerprint([info.encode_to_vec()]);
        let entry = self.nodes.entry(name.clone()).or_default();
        let action = match entry.sent.replace(print) {
            None => {
                self.session.touch_pods(&entry.pods);
                entry.drained = self.session.phase == Phase::Live && !entry.pods.is_empty();
                if entry.drained {
                    self.session.warming_nodes.push(name.clone());
                    ActionFromRm::CreateDrain
                } else {
                    ActionFromRm::Create
                }
            }
            Some(sent) if sent != print => {
                if entry.drained {
                    self.session.warming_nodes.push(name.clone());
                }
                ActionFromRm::Update
            }
            Some(_) if entry.drained && !self.session.warming_nodes.contains(name) => {
                entry.drained = false;
                ActionFromRm::DrainToSchedulable
            }
            Some(_) => return None,
        };
        info.set_action(action);
        Some(info)
    }

    fn capacity(&self, node: &Node) -> si::Resource {
        let (cluster, name) = (&self.cluster, &node.metadata.name);
        let mut capacity = request::total(Resources::of(&node.status.allocatable).iter());
        let mut lingering = attachments::of_node(cluster, name);
        if !lingering.is_empty() {
            lingering = &lingering - &self.volumes_in_use(name, |_| true);
        }
        for driver in cluster.limited_drivers.names() {
            let limit = attachments::limit(cluster, name, driver);
            let value = limit.saturating_sub(attachments::count(&lingering, driver)).max(0);
            capacity.resources.insert(attachments::resource(driver), si::Quantity { value });
        }
        capacity
    }

    fn remove_node(&mut self, name: String) -> Option<NodeInfo> {
        let entry = self.nodes.get_mut(&name)?;
        entry.sent.take()?;
        for uid in &entry.pods {
            if let Some(sent) = self.pods.get_mut(uid).and_then(|pod| pod.sent.as_mut()) {
                sent.invalidate();
            }
            self.session.touch_pod(uid);
            self.to_bind.push_back(uid.clone());
        }
        if !entry.is_needed() {
            self.nodes.remove(&name);
        }
        let action = ActionFromRm::Decomission.into();
        Some(NodeInfo { node_id: name, action, ..NodeInfo::default() })
    }

    /// It is tried again when it next changes.
    pub(super) fn node_rejected(&mut self, rejected: si::RejectedNode) {
        let si::RejectedNode { node_id, reason } = rejected;
        let known = self.cluster.nodes.get(&node_id).filter(|_| self.core_has_node(&node_id));
        let Some(node) = known else { return };
        tracing::warn!(node = node_id, reason, "the core rejected a node");
        self.effects.push(Effect::Event(Event::warning(
            "Node",
            &node.metadata,
            "Rejected",
            reason,
        )));
        // After a refused update the core has a stale node, which must take no work.
        self.session.rejected_nodes.push(node_id);
    }
}
