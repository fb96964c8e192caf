//! A node, and the group of nodes that it is like.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::capacity::Capacity;
use super::devices::{Devices, Layout};
use super::fit_tree::{FitTree, Position};
use super::gauge::Gauge;
use super::presence::Tally;
use crate::engine::api::{AskDetails, Domain, HostPort, NodeTraits, Taint, Time};
use crate::engine::common::{AskId, GroupId, PoolId, QueueId, ShapeId, VictimClass};
use crate::resource::{Kind, Name, Quantities, Total, Vector};

#[derive(Clone, Default)]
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
    /// The capacity as the shim gave it.
    pub declared: Quantities,
    pub attributes: Arc<BTreeMap<Name, Name>>,
    pub given_traits: Arc<NodeTraits>,
    /// Those, with a label for its domain at each level of topology.
    pub traits: Arc<NodeTraits>,
    /// The pools that it must tell when it changes.
    pub(super) watchers: Vec<PoolId>,
    /// What has left it since waiting work was last woken. `None` if more than room has changed.
    pub(super) gained: Option<Total>,
    pub(super) devices: Devices,
    pub(super) ports: Vec<(HostPort, Tally)>,
    /// `None` while it is drained.
    pub(super) position: Option<(GroupId, Position)>,
    /// Its position is out of date.
    pub(super) moved: bool,
    /// When an allocation last started on it.
    pub(super) last_start: Time,
}

/// An allocation as its node knows it, so that a search for victims need not fetch it.
#[derive(Clone, Copy)]
pub(crate) struct Resident {
    pub ask: AskId,
    pub shape: ShapeId,
    pub queue: QueueId,
    pub priority: i32,
    pub class: VictimClass,
    pub is_releasing: bool,
    pub since: Time,
    /// Higher for one that was placed later.
    pub sequence: u64,
}

/// Something that another scheduler placed.
#[derive(Clone)]
pub(crate) struct Foreign {
    pub shape: ShapeId,
    pub priority: i32,
    pub details: Option<Arc<AskDetails>>,
    pub since: Time,
}

impl Node {
    /// The most that one ask can get.
    #[inline]
    pub fn room(&self, capacity: Capacity, kind: Kind) -> i128 {
        match self.has_gaps(kind) {
            true => self.layout(capacity, kind).largest(),
            false => self.unused(capacity, kind),
        }
    }

    /// Whether this is a GPU of which a device is shared, or has failed in use.
    pub fn has_gaps(&self, kind: Kind) -> bool {
        self.devices.is_irregular(kind)
    }

    pub(super) fn layout(&self, capacity: Capacity, kind: Kind) -> Layout<'_> {
        self.devices.layout(kind, capacity, self.unused(capacity, kind))
    }

    /// Like [`Self::room`], but with the gaps of all shared GPUs added up.
    pub fn unused(&self, capacity: Capacity, kind: Kind) -> i128 {
        let unheld = || self.used.get(kind) + self.held.get(kind);
        self.capacity.amount(kind)
            - match capacity {
                Capacity::Unheld => unheld(),
                Capacity::Free => self.used.get(kind),
                Capacity::AfterReleases => unheld() - self.releasing.get(kind),
                Capacity::WhenEmpty => self.foreign_used.get(kind),
                Capacity::Whole => 0,
            }
    }

    pub fn group(&self) -> Option<GroupId> {
        self.position.map(|(group, _)| group)
    }

    pub fn is_in(&self, domain: &Domain) -> bool {
        self.traits.labels.get(&domain.key) == Some(&domain.value)
    }

    pub fn shapes(&self) -> impl Iterator<Item = ShapeId> {
        let own = self.residents.iter().map(|resident| resident.shape);
        own.chain(self.foreign.values().map(|foreign| foreign.shape))
    }
}

/// Amounts in the order of a group's kinds.
pub(super) type Amounts = SmallVec<[i64; 8]>;

/// Schedulable nodes with the same kinds and taints. Packed ones are of like size and model too.
#[derive(Clone)]
pub(super) struct Group {
    pub kinds: Vec<Kind>,
    /// Of a packed group: the label that asks for GPUs select most, and its value here.
    pub label: Option<(Name, Option<Name>)>,
    pub taints: Vec<Taint>,
    pub tree: FitTree,
    /// No member has ever had more capacity.
    pub largest: Amounts,
    /// The kind of GPU by which it is packed. Without one, the policy orders it.
    pub gpu: Option<Kind>,
    /// The number of those GPUs, and the powers of two of the other kinds.
    pub size_class: Amounts,
    pub gauge: Gauge,
}

impl Group {
    /// A kind that is not asked for fits even an overfull node.
    pub fn need(&self, size: &Vector) -> Amounts {
        self.kinds.iter().map(|kind| size.get(*kind).unwrap_or(i64::MIN)).collect()
    }

    pub fn unheld(&self, node: &Node) -> Amounts {
        self.kinds.iter().map(|kind| Total::clamp(node.room(Capacity::Unheld, *kind))).collect()
    }
}
