//! A shape: the resources, constraints and labels that equal asks share.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::node::Amounts;
use crate::engine::api::{Constraints, Labels};
use crate::engine::common::{CounterId, GroupId, WakeCause};
use crate::resource::{Kind, Name, Quantities, Vector, WHOLE_GPU};

/// The engine's own label on the members of a gang's part.
pub(super) const PART_LABEL: Name = Name::new_static("\0part");

#[derive(Clone, Default)]
pub(crate) struct Shape {
    pub quantities: Quantities,
    /// Those, and its GPUs once more under `model`.
    pub size: Vector,
    pub model: Option<Kind>,
    /// The part of `size` that is GPUs, in the order of their names.
    pub gpus: SmallVec<[(Kind, i64); 1]>,
    /// What it counts as in the mix of sizes.
    pub(super) size_key: u64,
    pub constraints: Constraints,
    /// Only those that some selector names.
    pub labels: Labels,
    /// A fingerprint of those two.
    pub(super) rules_key: u64,
    pub(super) counters: PeerCounters,
    /// The groups that may suit it, the least avoided first.
    pub(super) reach: Vec<Reach>,
    /// The layout of groups that `reach` was made for.
    pub(super) layout: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Reach {
    pub group: GroupId,
    pub need: Amounts,
    pub avoided_taints: usize,
    /// Work without GPUs goes to such a group last.
    pub is_packed: bool,
}

/// Lower is better: taints that it would rather avoid, then preference weights.
pub(crate) type PreferenceScore = (usize, Reverse<i64>);

/// The counters of a shape's own terms, and of the terms that match it.
#[derive(Clone, Default)]
pub(super) struct PeerCounters {
    pub affinity: Vec<CounterId>,
    pub anti_affinity: Vec<CounterId>,
    /// In the order of the shape's spread constraints.
    pub spread: Vec<CounterId>,
    pub part: Option<CounterId>,
    pub matched_by: Vec<CounterId>,
    /// These two are for preferences, and so are no rules.
    pub preferred: Vec<CounterId>,
    pub noticed_by: Vec<CounterId>,
}

impl PeerCounters {
    pub fn is_empty(&self) -> bool {
        [&self.matched_by, &self.affinity, &self.anti_affinity, &self.spread]
            .iter()
            .all(|counters| counters.is_empty())
    }

    pub fn own(&self) -> impl Iterator<Item = CounterId> {
        let terms = self.affinity.iter().chain(&self.anti_affinity).chain(&self.spread);
        terms.chain(&self.part).copied()
    }

    /// Those of the terms that match it.
    pub fn of_others(&mut self, are_soft: bool) -> &mut Vec<CounterId> {
        if are_soft { &mut self.noticed_by } else { &mut self.matched_by }
    }
}

impl Shape {
    pub fn is_pinned(&self) -> bool {
        self.constraints.required_node.is_some()
    }

    /// Whether it has part of a GPU.
    pub fn has_share(&self) -> bool {
        self.gpus.iter().any(|(_, amount)| amount % WHOLE_GPU != 0)
    }

    /// Whether it bears on where others may run, or they on it, beyond taking room.
    pub fn has_peer_rules(&self) -> bool {
        self.has_terms() || !self.constraints.host_ports.is_empty()
    }

    /// Whether it has, or is matched by, a term of affinity, anti-affinity or spread.
    pub fn has_terms(&self) -> bool {
        !self.counters.is_empty()
    }

    /// Whether it needs a peer beside it.
    pub(super) fn is_drawn(&self) -> bool {
        !self.counters.affinity.is_empty() || self.counters.part.is_some()
    }

    /// The first kind of which `room` gives too little.
    pub fn lacks(&self, room: impl Fn(Kind) -> i128) -> Option<Kind> {
        self.size.iter().find(|(kind, amount)| room(*kind) < *amount).map(|(kind, _)| kind)
    }

    /// How many times it fits in `room`.
    pub fn copies_in(&self, room: impl Fn(Kind) -> i128) -> i128 {
        let whole = i128::from(WHOLE_GPU);
        let copies = |(kind, amount): (Kind, i128)| match room(kind).max(0) {
            room if amount < whole && self.gpus.iter().any(|(gpu, _)| *gpu == kind) => {
                room / whole * (whole / amount) + room % whole / amount
            }
            room => room / amount,
        };
        self.size.iter().map(copies).min().unwrap_or(u32::MAX.into())
    }

    /// The counters whose change may let this shape run where it could not.
    pub(super) fn counters_read(&self) -> impl Iterator<Item = CounterId> {
        self.counters.own().chain(self.counters.matched_by.iter().copied())
    }

    /// The changes of its peers that may open a domain to it.
    pub fn openings(&self) -> impl Iterator<Item = WakeCause> {
        let PeerCounters { affinity, part, spread, .. } = &self.counters;
        let more = affinity.iter().chain(part).copied().map(WakeCause::MorePeers);
        let levels = spread.iter().copied().map(WakeCause::Extremes);
        self.counters_read().map(WakeCause::FewerPeers).chain(more).chain(levels)
    }

    /// Whether it could keep another shape off a node.
    pub fn bears_on(&self, other: &Self) -> bool {
        [self, other].iter().all(|it| !it.constraints.host_ports.is_empty())
            || self.counters_fed().any(|fed| other.counters_read().any(|read| read == fed))
    }

    /// The counters that change when this shape comes or goes.
    pub(super) fn counters_fed(&self) -> impl Iterator<Item = CounterId> {
        self.counters.matched_by.iter().chain(&self.counters.anti_affinity).copied()
    }
}
