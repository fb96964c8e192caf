//! A queue, and the quotas that it and its users are held to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::config::{Acl, PreemptionPolicy, QueueLimits, QueueSettings, Template};
use crate::engine::api::{ApplicationState, QueueCounters, Subject, Time};
use crate::engine::collections::Multiset;
use crate::engine::common::{AppId, Passage, QueueId, QuotaId, VictimClass};
use crate::resource::{Kind, Name, Total, Vector};

#[derive(Clone, Default)]
pub(crate) struct Queue {
    pub path: Name,
    pub parent: Option<QueueId>,
    pub depth: usize,
    pub sequence: u64,
    /// Has its max, and what is allocated below it.
    pub quota: QuotaId,
    pub children: BTreeSet<QueueId>,
    pub apps: BTreeSet<AppId>,
    /// Those of `apps` that have an allocation.
    pub running_apps: BTreeSet<AppId>,

    pub is_parent: bool,
    pub dynamic: bool,
    pub draining: bool,
    pub guaranteed: Vector,
    pub acls: [Acl; 2],
    pub settings: Arc<QueueSettings>,
    pub template: Option<Arc<Template>>,
    pub(super) limits: QueueLimits,
    /// What shares are measured against, where that is not the cluster.
    pub divisors: Vector,
    /// Its children stand by weight and past use.
    pub splits_by_weight: bool,
    pub past_use: f64,

    /// Those of the children and applications that have something pending.
    pub priorities: Multiset<i32>,
    pub priority: Option<i32>,
    /// Its sort key is out of date.
    pub(super) stale: bool,

    pub pending: Total,
    pub releasing: Total,
    pub pending_asks: u64,
    pub allocations: u64,
    pub waiting_apps: u64,
    pub states: BTreeMap<ApplicationState, u64>,
    pub counters: QueueCounters,
    pub gate: GateTotals,
    /// Of its own applications' allocations that could be victims.
    pub victims: Multiset<(VictimClass, i32)>,
    pub over_max_since: Option<Time>,
}

impl Queue {
    /// A priority from inside, as the parent sees it.
    pub fn carry(&self, priority: i32) -> i32 {
        let QueueSettings { priority_fence, priority_offset, .. } = *self.settings;
        if priority_fence { priority_offset } else { priority.saturating_add(priority_offset) }
    }

    pub fn may_lose_work(&self) -> bool {
        self.settings.preemption_policy != PreemptionPolicy::Disabled
    }

    pub fn subject(&self) -> Subject {
        Subject { queue: self.path.clone(), ..Subject::default() }
    }
}

/// What the gate of one queue counts, for its whole subtree.
#[derive(Clone, Default)]
pub(crate) struct GateTotals {
    /// The unallocated minimums of admitted applications.
    pub promised: Total,
    /// The part of that whose applications have no ask to place.
    pub promised_idle: Total,
    pub gated: u64,
    pub claimant: Option<AppId>,
}

impl GateTotals {
    pub fn promised(&self, kind: Kind, passage: Passage) -> i128 {
        match passage {
            Passage::Admission => self.promised.get(kind),
            Passage::LetThrough => self.promised_idle.get(kind),
        }
    }
}

/// What a queue, or a user or group within it, has and may have.
#[derive(Clone, Default)]
pub(crate) struct Quota {
    pub queue: QueueId,
    pub owner: QuotaOwner,
    pub max: Vector,
    /// 0 is unlimited.
    pub max_applications: u64,
    pub used: Total,
    /// The part of `used` that comes free when the shim confirms its release.
    pub leaving: Total,
    /// Applications that have a slot.
    pub running: u64,
    /// Of a user or group: the applications that are charged to it.
    pub members: Multiset<AppId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum QuotaOwner {
    #[default]
    Queue,
    User(Name),
    Group(Name),
}

impl Quota {
    /// Holds are not taken off. `None` is unlimited.
    pub fn room(&self, kind: Kind) -> Option<i128> {
        Some(i128::from(self.max.get(kind)?) - self.used.get(kind))
    }

    pub fn staying(&self, kind: Kind) -> i128 {
        self.used.get(kind) - self.leaving.get(kind)
    }

    pub fn is_out_of_slots(&self) -> bool {
        self.max_applications != 0 && self.running >= self.max_applications
    }
}
