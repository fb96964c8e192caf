//! Nodes, and how they come, change and go.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::fit_tree::Slot;
use super::{Cluster, GroupId, ShapeId};
use crate::engine::collections::{Sign, id};
use crate::engine::partition::{AskId, HoldId, QueueId, VictimClass};
use crate::engine::{AskDetails, HostPort, NodeTraits, Time};
use crate::resource::{Kind, Name, Quantities, Total, Vector};

id!(NodeId);

#[derive(Default)]
pub(crate) struct Node {
    pub name: Name,
    pub schedulable: bool,
    pub capacity: Vector,
    /// Own and foreign allocations.
    pub used: Total,
    pub held: Total,
    /// The part of `used` that comes free when the shim confirms its release.
    pub releasing: Total,
    pub foreign_used: Total,
    pub residents: Vec<Resident>,
    pub foreign: BTreeMap<Name, Foreign>,
    pub holds: SmallVec<[HoldId; 2]>,
    /// The capacity as the shim gave it.
    pub declared: Quantities,
    pub attributes: BTreeMap<Name, Name>,
    pub traits: NodeTraits,
    /// It has gained room, and those who wait have not been told yet.
    pub freed: bool,
    pub(super) ports: Vec<HostPort>,
    /// `None` while it is drained.
    pub(super) place: Option<(GroupId, Slot)>,
    pub(super) moved: bool,
}

/// What a search for victims needs of an allocation, without fetching it.
#[derive(Clone, Copy)]
pub(crate) struct Resident {
    pub ask: AskId,
    pub shape: ShapeId,
    pub queue: QueueId,
    pub priority: i32,
    pub class: VictimClass,
    /// Higher for one that was placed later.
    pub sequence: u64,
}

/// Something that another scheduler placed.
pub(crate) struct Foreign {
    pub shape: ShapeId,
    pub priority: i32,
    pub details: Option<Arc<AskDetails>>,
    pub since: Time,
}

impl Node {
    pub fn free(&self, kind: Kind) -> i128 {
        self.capacity.amount(kind) - self.used.get(kind)
    }

    pub fn unheld(&self, kind: Kind) -> i128 {
        self.free(kind) - self.held.get(kind)
    }

    /// What will be unheld once every release is confirmed.
    pub fn unheld_soon(&self, kind: Kind) -> i128 {
        self.unheld(kind) + self.releasing.get(kind)
    }

    pub fn group(&self) -> Option<GroupId> {
        self.place.map(|(group, _)| group)
    }

    pub fn shapes(&self) -> impl Iterator<Item = ShapeId> {
        let own = self.residents.iter().map(|resident| resident.shape);
        own.chain(self.foreign.values().map(|foreign| foreign.shape))
    }
}

impl Cluster {
    pub fn add_node(&mut self, node: Node) -> NodeId {
        let name = node.name.clone();
        let id = self.nodes.insert(node);
        self.node_ids.insert(name, id);
        self.index_labels(id, Sign::Plus);
        self.count_node(id, Sign::Plus);
        self.regroup_node(id);
        id
    }

    /// The node must be empty.
    pub fn remove_node(&mut self, id: NodeId) {
        self.count_node(id, Sign::Minus);
        self.nodes[id].schedulable = false;
        self.regroup_node(id);
        self.index_labels(id, Sign::Minus);
        let node = self.nodes.remove(id);
        self.node_ids.remove(&node.name);
    }

    /// Changes a node's capacity, or whether it is schedulable.
    pub fn change_node(&mut self, id: NodeId, change: impl FnOnce(&mut Node)) {
        self.count_node(id, Sign::Minus);
        change(&mut self.nodes[id]);
        self.count_node(id, Sign::Plus);
        self.regroup_node(id);
    }

    pub fn set_traits(&mut self, id: NodeId, traits: NodeTraits) {
        self.index_labels(id, Sign::Minus);
        self.nodes[id].traits = traits;
        self.index_labels(id, Sign::Plus);
        self.regroup_node(id);
    }

    fn count_node(&mut self, id: NodeId, sign: Sign) {
        let node = &self.nodes[id];
        self.capacity.add_times(node.capacity.iter(), sign.times());
        self.schedulable.count(node, sign);
        if !node.schedulable {
            sign.step(&mut self.drained);
        }
    }

    fn index_labels(&mut self, id: NodeId, sign: Sign) {
        self.roster += 1;
        for (key, value) in &self.nodes[id].traits.labels {
            let values = self.labelled.entry(key.clone()).or_default();
            if values.is_empty() {
                // Selectors took this key to be absent from every group.
                self.layout += 1;
            }
            let nodes = values.entry(value.clone()).or_default();
            if sign == Sign::Plus {
                nodes.insert(id);
            } else if nodes.remove(&id) && nodes.is_empty() {
                values.remove(value);
                if values.is_empty() {
                    self.labelled.remove(key);
                }
            }
        }
        if sign == Sign::Plus {
            self.ungroup_crowded_keys();
        }
    }
}
