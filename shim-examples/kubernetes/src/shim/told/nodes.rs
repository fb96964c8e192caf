//! The nodes that the core has, and the node stream.

use std::collections::{BTreeSet, HashMap};

use prost::Message;

use super::asks::Asks;
use super::wire::{REQUEST_BYTES, fingerprint};
use crate::objects::Node;
use crate::proto::si::node_info::ActionFromRm;
use crate::proto::si::{self, NodeInfo};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::Event;
use crate::shim::known::{Known, STORAGE_DELAY};
use crate::translate::attachments::{self, Sharing};
use crate::translate::node;
use crate::translate::request::{self, Resources};

struct Sent {
    fingerprint: u64,
    /// A node that joins with pods on it takes no work until the core has those.
    drained: bool,
}

#[derive(Default)]
pub struct Nodes {
    sent: HashMap<String, Sent>,
    dirty: BTreeSet<String>,
    /// Drained nodes whose pods have yet to be sent.
    awaiting_pods: Vec<String>,
    rejected: Vec<String>,
    sharing: Sharing,
}

impl Nodes {
    pub fn has(&self, name: &str) -> bool {
        self.sent.contains_key(name)
    }

    pub fn sharing(&self) -> &Sharing {
        &self.sharing
    }

    pub fn touch(&mut self, name: String) {
        self.dirty.insert(name);
    }

    /// The core has every pod, so the drained nodes can open.
    pub fn pods_sent(&mut self) {
        self.dirty.extend(self.awaiting_pods.drain(..));
    }

    /// Touches the waiting pods whose asks depend on which disks the nodes have.
    pub fn touch_sharers(&mut self, known: &Known, asks: &mut Asks) {
        for pod in known.pods().claimants().filter_map(|uid| known.pod(uid)) {
            if self.sharing.concerns(&attachments::of_pod(known.cluster(), pod)) {
                asks.touch(&pod.metadata.uid);
            }
        }
        self.sharing.settle();
    }

    /// During a replay the core places nothing, so no node needs to be drained.
    pub fn request(
        &mut self,
        cx: &mut Context,
        known: &Known,
        asks: &mut Asks,
        is_live: bool,
    ) -> Option<si::NodeRequest> {
        let rejected = std::mem::take(&mut self.rejected).into_iter();
        let mut nodes: Vec<_> =
            rejected.filter_map(|name| self.remove(cx, known, asks, name)).collect();
        let mut bytes = 0;
        while bytes < REQUEST_BYTES
            && let Some(name) = self.dirty.pop_first()
        {
            let disks = &known.disks_in_use(&name, |_| true)
                | &attachments::of_node(known.cluster(), &name);
            if self.sharing.set(&name, disks) {
                cx.after(STORAGE_DELAY, Timer::Sharing);
            }
            let info = match known.cluster().nodes.get(&name) {
                Some(node) => self.sync(known, asks, node, is_live),
                None => self.remove(cx, known, asks, name),
            };
            bytes += info.as_ref().map_or(0, Message::encoded_len);
            nodes.extend(info);
        }
        (!nodes.is_empty()).then(|| si::NodeRequest { nodes, ..Default::default() })
    }

    fn sync(
        &mut self,
        known: &Known,
        asks: &mut Asks,
        node: &Node,
        is_live: bool,
    ) -> Option<NodeInfo> {
        let name = &node.metadata.name;
        let mut traits = node::traits(node);
        traits.labels.extend(known.device_labels(node));
        let mut info = NodeInfo {
            node_id: name.clone(),
            attributes: [("si/hostname".to_owned(), name.clone())].into(),
            schedulable_resource: Some(capacity(known, node)),
            traits: Some(traits),
            ..NodeInfo::default()
        };
        let fingerprint = fingerprint([info.encode_to_vec()]);
        let (action, drained) = match self.sent.get(name) {
            None => {
                known.pods().with_room_on(name).for_each(|uid| asks.touch(uid));
                match is_live && known.pods().with_room_on(name).next().is_some() {
                    true => (ActionFromRm::CreateDrain, true),
                    false => (ActionFromRm::Create, false),
                }
            }
            Some(sent) if sent.fingerprint != fingerprint => (ActionFromRm::Update, sent.drained),
            Some(sent) if sent.drained && !self.awaiting_pods.contains(name) => {
                (ActionFromRm::DrainToSchedulable, false)
            }
            Some(_) => return None,
        };
        if drained {
            self.awaiting_pods.push(name.clone());
        }
        self.sent.insert(name.clone(), Sent { fingerprint, drained });
        info.set_action(action);
        Some(info)
    }

    fn remove(
        &mut self,
        cx: &mut Context,
        known: &Known,
        asks: &mut Asks,
        name: String,
    ) -> Option<NodeInfo> {
        self.sent.remove(&name)?;
        for uid in known.pods().with_room_on(&name) {
            asks.invalidate(uid);
            cx.note(Change::Recheck(uid.clone()));
        }
        let action = ActionFromRm::Decomission.into();
        Some(NodeInfo { node_id: name, action, ..NodeInfo::default() })
    }

    /// The node is tried again when it next changes.
    pub fn rejected(&mut self, cx: &mut Context, known: &Known, rejected: si::RejectedNode) {
        let si::RejectedNode { node_id, reason } = rejected;
        let Some(node) = known.cluster().nodes.get(&node_id).filter(|_| self.has(&node_id)) else {
            return;
        };
        tracing::warn!(node = node_id, reason, "the core rejected a node");
        cx.event(Event::warning("Node", &node.metadata, "Rejected", reason));
        // After a refused update the core has a stale node, which must take no work.
        self.rejected.push(node_id);
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.sent.is_empty()
    }
}

/// Disks that are still attached, though no pod uses them, lower the attach limits.
fn capacity(known: &Known, node: &Node) -> si::Resource {
    let (cluster, name) = (known.cluster(), &node.metadata.name);
    let mut capacity = request::total(Resources::of(&node.status.allocatable).iter());
    // A device plugin and a driver that offer one resource describe the same devices.
    for (resource, count) in known.device_capacity(name) {
        let offered = capacity.resources.entry(resource.to_owned()).or_default();
        offered.value = offered.value.max(count);
    }
    let mut unused = attachments::of_node(cluster, name);
    if !unused.is_empty() {
        unused = &unused - &known.disks_in_use(name, |_| true);
    }
    for driver in cluster.limited_drivers.names() {
        let limit = attachments::limit(cluster, name, driver);
        let value = limit.saturating_sub(attachments::count(&unused, driver)).max(0);
        capacity.resources.insert(attachments::resource(driver), si::Quantity { value });
    }
    capacity
}
