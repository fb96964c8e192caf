//! The nodes of a partition, what runs on them, and the search for room.

mod fit_tree;
mod groups;
mod nodes;
mod search;
mod shapes;
mod topology;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

pub(crate) use groups::GroupId;
pub(crate) use nodes::{Foreign, Node, NodeId, Resident};
pub(crate) use search::{Domain, Search};
pub(crate) use shapes::{Shape, ShapeId};
pub(crate) use topology::CounterId;

use super::collections::{Arena, Interner, Sign};
use crate::config::NodePolicy;
use crate::resource::{Kind, Kinds, Name, Total};

#[derive(Default)]
pub(crate) struct Cluster {
    pub kinds: Kinds,
    pub nodes: Arena<NodeId, Node>,
    pub node_ids: HashMap<Name, NodeId>,
    pub shapes: Interner<ShapeId, Shape>,
    pub policy: NodePolicy,
    weights: Vec<(Kind, f64)>,

    /// Of all nodes.
    pub capacity: Total,
    pub foreign: Total,
    pub drained: u64,
    pub schedulable: Schedulable,

    /// Nodes by label key and value.
    labelled: HashMap<Name, BTreeMap<Name, BTreeSet<NodeId>>>,
    groups: Interner<GroupId, groups::Group>,
    /// The label keys that tell groups apart.
    grouped_keys: BTreeSet<Name>,
    /// Rises whenever a shape's list of groups may be out of date.
    pub layout: u64,
    /// Nodes whose place in their group's tree is out of date.
    moved: Vec<NodeId>,

    counters: Interner<CounterId, topology::Counter>,
    /// Rises whenever a node comes, goes or is relabelled.
    roster: u64,
    /// The allocation labels that some selector names. Only these are part of a shape.
    named_labels: BTreeSet<Name>,
}

/// Sums over the nodes that take work.
#[derive(Default, PartialEq, Debug)]
pub(crate) struct Schedulable {
    pub capacity: Total,
    pub used: Total,
    /// An overfull node counts as 0.
    pub free: Total,
}

impl Schedulable {
    pub fn count(&mut self, node: &Node, sign: Sign) {
        if node.schedulable {
            let free = node.capacity.kinds().map(|kind| (kind, node.free(kind).max(0)));
            self.capacity.add_times(node.capacity.iter(), sign.times());
            self.used.add_times(node.used.iter(), sign.times());
            self.free.add_times(free, sign.times());
        }
    }
}

impl Cluster {
    pub fn set_policy(&mut self, policy: NodePolicy, weights: &BTreeMap<Name, f64>) {
        self.policy = policy;
        self.weights =
            weights.iter().map(|(name, weight)| (self.kinds.intern(name), *weight)).collect();
        for node in self.nodes.ids() {
            self.mark_moved(node);
        }
    }

    /// Counts a shape in or out of a node. Trial placements use this too, and undo it.
    pub fn occupy(&mut self, id: NodeId, shape: ShapeId, sign: Sign) {
        let (node, record) = (&mut self.nodes[id], &self.shapes[shape]);
        if node.schedulable {
            let taken = record.size.iter().map(|(kind, amount)| {
                let free = node.free(kind);
                (kind, free.max(0) - (free - amount * i128::from(sign.times())).max(0))
            });
            self.schedulable.free.subtract(taken);
            self.schedulable.used.add_times(record.size.iter(), sign.times());
        }
        node.used.add_times(record.size.iter(), sign.times());
        if record.is_entangled() {
            self.entangle(id, shape, sign);
        }
        self.mark_moved(id);
    }

    /// Keeps room on a node from everyone who does not lift the hold first.
    pub fn hold(&mut self, node: NodeId, shape: ShapeId, sign: Sign) {
        self.nodes[node].held.add_times(self.shapes[shape].size.iter(), sign.times());
        self.mark_moved(node);
    }

    fn mark_moved(&mut self, id: NodeId) {
        if !std::mem::replace(&mut self.nodes[id].moved, true) {
            self.moved.push(id);
        }
    }

    /// The kinds that nodes, shapes or weights use.
    pub fn kinds_in_use(&self) -> impl Iterator<Item = Kind> {
        let nodes = self.nodes.iter().flat_map(|(_, node)| node.capacity.kinds());
        let shapes = self.shapes.iter().flat_map(|(_, shape)| shape.size.kinds());
        nodes.chain(shapes).chain(self.weights.iter().map(|(kind, _)| *kind))
    }

    pub fn live_records(&self) -> usize {
        self.shapes.len() + self.counters.len()
    }
}

/// `part / whole` for sorting; 1 when there is no whole.
pub(crate) fn ratio(part: i128, whole: i128) -> f64 {
    // Converting from 64 bits is one instruction, and from 128 a call.
    let float =
        |amount: i128| i64::try_from(amount).map_or_else(|_| wide(amount), |small| small as f64);
    if whole > 0 { float(part) / float(whole) } else { 1.0 }
}

#[cold]
#[inline(never)]
fn wide(amount: i128) -> f64 {
    amount as f64
}
