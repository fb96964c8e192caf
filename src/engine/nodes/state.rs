//! The nodes of a partition, and their totals.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;

use super::capacity::Capacity;
use super::closures::Closures;
use super::counter::Counter;
use super::devices::{Holder, Unseated};
use super::domain_counts::DomainCounts;
use super::flux::Flux;
use super::matcher::Matcher;
use super::mix::Mix;
use super::models::Models;
use super::node::{Group, Node};
use super::orders::Orders;
use super::outdated::Outdated;
use super::pool::Pools;
use super::presence::{Presence, Sight, Tally};
use super::shape::Shape;
use super::vacating::Vacating;
use crate::engine::collections::{Arena, Interner, MarkedIds, Sign, indexed};
use crate::engine::common::{AskId, Assignment, CounterId, GroupId, NodeId, ShapeId};
use crate::policy::{NodePolicy, ratio};
use crate::resource::{Kind, Kinds, Name, Total, WHOLE_GPU};

/// Shares are measured afresh when the capacity has changed by one part in so many.
const WHOLE_STEPS: i128 = 256;

#[derive(Clone, Default)]
pub(crate) struct Nodes {
    pub(super) kinds: Kinds,
    pub(super) nodes: Arena<NodeId, Node>,
    pub(super) ids: HashMap<Name, NodeId>,
    pub(super) shapes: Interner<ShapeId, Shape>,
    pub(super) policy: NodePolicy,
    /// No policy is named, so nodes with GPUs are chosen by what an ask strands there.
    pub(super) packs_gpus: bool,
    pub(super) mix: Mix,
    pub(super) weights: Vec<(Kind, f64)>,
    pub(super) totals: Totals,
    /// The node of each foreign allocation.
    pub(super) foreign: HashMap<Name, NodeId>,

    pub(super) pools: Pools,
    pub(super) groups: Interner<GroupId, Group>,
    /// The label that tells packed groups apart.
    pub(super) grouped_key: Option<Name>,
    /// Of topology, the widest first.
    pub(super) levels: Vec<Name>,
    pub(super) models: Models,
    /// Those whose `gained` is not nothing.
    pub(super) gainers: MarkedIds<NodeId>,
    /// Those on which more or less of the held room may now be free.
    pub(super) held_changed: MarkedIds<NodeId>,
    /// Rises whenever a shape's list of groups may be out of date.
    pub(super) layout: u64,
    pub(super) moved: Vec<NodeId>,
    pub(super) orders: Orders,
    pub(super) flux: Flux,
    pub(super) vacating: Vacating,

    pub(super) counters: Interner<CounterId, Counter>,
    pub(super) matcher: Matcher,
    /// Since that was last asked, a shape has lost a term that matched it.
    pub(super) term_has_gone: bool,
    pub(super) domain_counts: DomainCounts,
    /// Rises whenever a node comes, goes or is relabelled.
    pub(super) roster: u64,
    /// Rises whenever one is relabelled.
    pub(super) labelling: u64,
    /// The last number that a counter has been given.
    pub(super) reopenings: u64,
    /// By the shapes' `rules_key`.
    pub(super) closures: HashMap<(u64, Sight), Closures>,
    /// Only a trial changes it.
    pub(super) sight: Sight,
    /// The allocation labels that some selector names. Only these are part of a shape.
    pub(super) named_labels: BTreeSet<Name>,
    /// The one that is being made up for, and then all that has come since.
    pub(super) outdated: VecDeque<Outdated>,
    /// What the open trials have to undo.
    pub(super) journal: Vec<(Effect, Assignment, Sign)>,
    pub(super) lent: Vec<(NodeId, Total)>,
}

indexed!(Nodes { NodeId => nodes: Node, ShapeId => shapes: Shape, });

/// What a member does to its node.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// An allocation that is there, and has its seats.
    Runs,
    /// The same on trial.
    Stays(AskId),
    /// On trial, a member that has no seats yet.
    Occupies,
    Holds,
    /// Its ports and labels count, and its size does not.
    Peer(Presence),
}

#[derive(Clone, Default)]
pub(crate) struct Totals {
    /// Of all nodes.
    pub capacity: Total,
    /// What shares are measured against. It follows `capacity` in steps.
    pub whole: Total,
    pub foreign: Total,
    pub drained: u64,
    pub schedulable: Schedulable,
    /// How many allocations have room that comes free when the shim confirms.
    pub leaving: u64,
}

/// Sums over the nodes that take work.
#[derive(Clone, Default, PartialEq, Debug)]
pub(crate) struct Schedulable {
    pub capacity: Total,
    pub used: Total,
    /// An overfull node counts as 0.
    pub free: Total,
}

impl Schedulable {
    pub fn count(&mut self, node: &Node, sign: Sign) {
        if node.schedulable {
            let free = |kind| (kind, node.unused(Capacity::Free, kind).max(0));
            self.capacity.add_times(node.capacity.iter(), sign.times());
            self.used.add_times(node.used.iter(), sign.times());
            self.free.add_times(node.capacity.kinds().map(free), sign.times());
        }
    }
}

impl Nodes {
    pub fn all(&self) -> &Arena<NodeId, Node> {
        &self.nodes
    }

    pub fn named(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    pub fn kinds_mut(&mut self) -> &mut Kinds {
        &mut self.kinds
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    pub fn policy(&self) -> NodePolicy {
        self.policy
    }

    pub fn layout(&self) -> u64 {
        self.layout
    }

    pub fn has_shape(&self, id: ShapeId) -> bool {
        self.shapes.contains(id)
    }

    pub fn has_foreign(&self) -> bool {
        !self.foreign.is_empty()
    }

    pub fn live_records(&self) -> usize {
        self.shapes.len() + self.counters.len() + self.totals.leaving as usize
    }

    /// The largest ratio of any of these amounts to the capacity of all nodes, as a sort key.
    pub fn share_of(&self, amounts: impl Iterator<Item = (Kind, i128)>) -> u64 {
        let shares = amounts.map(|(kind, amount)| ratio(amount, self.totals.whole.get(kind)));
        shares.map(f64::to_bits).max().unwrap_or(0)
    }

    /// The kind of which a shape takes the largest share.
    pub fn dominant_kind(&self, shape: ShapeId) -> Option<Kind> {
        let key =
            |it: &(Kind, i128)| (self.share_of([*it].into_iter()), Reverse(self.kinds.name(it.0)));
        self.shapes[shape].size.iter().max_by_key(key).map(|(kind, _)| kind)
    }

    /// Returns whether shares have changed. Every key must then be made again, so a large cluster
    /// does not do that for each node.
    pub fn review_whole(&mut self) -> bool {
        let Totals { capacity, whole, .. } = &mut self.totals;
        let has_drifted = |(kind, _)| {
            (capacity.get(kind) - whole.get(kind)).abs() > whole.get(kind) / WHOLE_STEPS
        };
        let is_stale = capacity.iter().chain(whole.iter()).any(has_drifted);
        if is_stale {
            whole.clone_from(capacity);
        }
        is_stale
    }

    pub fn size_of(&self, shapes: impl Iterator<Item = ShapeId>) -> Total {
        shapes.flat_map(|shape| self.shapes[shape].size.iter()).collect()
    }

    pub fn set_policy(&mut self, policy: Option<NodePolicy>, weights: &BTreeMap<Name, f64>) {
        let weights = weights.iter().map(|(name, weight)| (self.kinds.intern(name), *weight));
        let new = (policy.unwrap_or_default(), weights.collect::<Vec<_>>());
        if (self.policy, &self.weights) != (new.0, &new.1) {
            (self.policy, self.weights) = new;
            self.nodes.ids().into_iter().for_each(|node| self.mark_moved(node));
        }
        if std::mem::replace(&mut self.packs_gpus, policy.is_none()) != policy.is_none() {
            self.regroup_all();
        }
    }

    /// Forgets the kinds of resource that neither the nodes nor `others` use.
    pub fn forget_unused_kinds(&mut self, mut others: BTreeSet<Kind>) {
        others.extend(self.nodes.iter().flat_map(|(_, node)| node.capacity.kinds()));
        others.extend(self.shapes.iter().flat_map(|(_, shape)| shape.size.kinds()));
        others.extend(self.weights.iter().map(|(kind, _)| *kind));
        others.extend(self.intern_models());
        // The mix may name them, and is soon learnt again.
        (self.mix, self.layout) = (Mix::default(), self.layout + 1);
        self.kinds.retain(|kind| others.contains(&kind));
    }

    pub(super) fn apply(&mut self, effect: Effect, (id, shape): Assignment, sign: Sign) {
        let (node, record) = (&mut self.nodes[id], &self.shapes[shape]);
        let (size, times) = (&record.size, sign.times());
        match effect {
            Effect::Holds => node.held.add_times(size.iter(), times),
            Effect::Runs | Effect::Stays(_) | Effect::Occupies => {
                if node.schedulable {
                    let taken = size.iter().map(|(kind, amount)| {
                        let free = node.unused(Capacity::Free, kind);
                        (kind, free.max(0) - (free - amount * i128::from(times)).max(0))
                    });
                    self.totals.schedulable.free.subtract(taken);
                    self.totals.schedulable.used.add_times(size.iter(), times);
                }
                node.used.add_times(size.iter(), times);
            }
            Effect::Peer(_) => {}
        }
        for &(kind, amount) in &record.gpus {
            match (effect, amount % WHOLE_GPU) {
                (Effect::Stays(ask), _) => {
                    node.devices.change(&Holder::Ask(ask), |it| it.is_out = sign == Sign::Minus)
                }
                (Effect::Holds, share @ 1..) => {
                    node.devices.count_unseated((kind, share, Unseated::Held), sign)
                }
                (Effect::Occupies, share @ 1..) => {
                    node.devices.count_unseated((kind, share, Unseated::OnTrial), sign)
                }
                _ => {}
            }
        }
        if effect != Effect::Holds
            && (record.has_peer_rules() || !record.counters.noticed_by.is_empty())
        {
            let presence = if let Effect::Peer(it) = effect { it } else { Presence::There };
            self.count_peer((id, shape), presence, sign);
            if (sign == Sign::Plus) == (presence == Presence::Going) {
                self.note_peer_gone((id, shape));
            }
        }
        if !matches!(effect, Effect::Peer(_)) {
            self.mark_moved(id);
        }
    }

    fn count_peer(&mut self, (id, shape): Assignment, presence: Presence, sign: Sign) {
        let (node, shape, labelling) = (&mut self.nodes[id], &self.shapes[shape], self.labelling);
        for port in &shape.constraints.host_ports {
            let known = node.ports.iter().position(|(other, _)| other == port);
            let (port, mut users) = known
                .map_or_else(|| (port.clone(), Tally::default()), |it| node.ports.swap_remove(it));
            users.step(presence, sign);
            node.ports.extend((users != Tally::default()).then_some((port, users)));
        }
        for &counter in shape.counters.matched_by.iter().chain(&shape.counters.noticed_by) {
            self.counters[counter].step(id, node, labelling, |it| it.matches.step(presence, sign));
        }
        for &counter in &shape.counters.anti_affinity {
            self.counters[counter].step(id, node, labelling, |it| it.shunners.step(presence, sign));
        }
        for &counter in shape.counters.affinity.iter().filter(|_| presence == Presence::Coming) {
            sign.step(&mut self.counters[counter].seekers);
            self.counters[counter].step(id, node, labelling, |it| sign.step(&mut it.seekers));
        }
    }

    pub(super) fn mark_moved(&mut self, id: NodeId) {
        if !std::mem::replace(&mut self.nodes[id].moved, true) {
            self.moved.push(id);
        }
    }
}
