//! Snapshots of the engine's state, for queries. Sums saturate at `i64::MAX`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::command::{AskDetails, AskFlags, Termination};
use super::constraints::{Device, NodeTraits};
use super::decision::ApplicationState;
use super::named::named_enum;
use super::time::Time;
use crate::config::{Factor, NodePolicy, QueueSettings, Template, User};
use crate::resource::{Name, Quantities};

/// Items come in storage order, which is stable while they exist.
#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    /// 0, or the `next` of the page before.
    pub from: usize,
    pub limit: usize,
}

impl PageRequest {
    pub const ALL: Self = Self { from: 0, limit: usize::MAX };
}

#[derive(Clone, Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("no {what} {name:?}")]
pub struct NotFound {
    pub what: &'static str,
    pub name: Name,
}

#[derive(Clone, Debug)]
pub struct PartitionView {
    pub name: Name,
    /// It has left the configuration, and goes with its last application.
    pub draining: bool,
    /// Of all nodes, drained ones too.
    pub capacity: Quantities,
    pub allocated: Quantities,
    pub foreign: Quantities,
    pub nodes: usize,
    pub drained_nodes: usize,
    pub applications: BTreeMap<ApplicationState, u64>,
    pub pending_asks: u64,
    pub allocations: u64,
    pub reservations: usize,
    pub node_policy: NodePolicy,
    pub topology_levels: Vec<Name>,
}

/// Amounts and counts cover the queue's whole subtree.
#[derive(Clone, Debug)]
pub struct QueueView {
    pub path: Name,
    pub is_leaf: bool,
    pub dynamic: bool,
    pub draining: bool,
    pub guaranteed: Quantities,
    /// For root, the capacity of all nodes.
    pub max: Quantities,
    pub allocated: Quantities,
    pub pending: Quantities,
    /// Allocated, but released by the scheduler and not yet confirmed.
    pub releasing: Quantities,
    /// Kept for reservations and for asks that preempted.
    pub held: Quantities,
    /// `None` while nothing is pending.
    pub priority: Option<i32>,
    pub max_applications: u64,
    /// Those that count against `max_applications`.
    pub running_applications: u64,
    pub applications: BTreeMap<ApplicationState, u64>,
    /// Those that have a pending ask, gated or not.
    pub waiting_applications: u64,
    pub gated_applications: u64,
    pub pending_asks: u64,
    pub allocations: u64,
    /// One entry for each resource that this queue gates.
    pub gate: Vec<GateBudget>,
    pub counters: QueueCounters,
    pub settings: Arc<QueueSettings>,
    pub template: Option<Arc<Template>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GateBudget {
    pub resource: Name,
    pub factor: Factor,
    /// Capacity or `max`, times the factor.
    pub limit: i64,
    pub allocated: i64,
    /// The unallocated minimums of admitted applications.
    pub promised: i64,
}

/// Since the queue was made. Only the queue that holds the application counts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QueueCounters {
    /// Once for each application; one without a minimum counts when it is accepted.
    pub admitted_applications: u64,
    pub completed_applications: u64,
    pub failed_applications: u64,
    pub allocations: u64,
    pub releases: u64,
    pub preemptions: u64,
}

#[derive(Clone, Debug)]
pub struct NodeView {
    pub id: Name,
    pub schedulable: bool,
    pub attributes: BTreeMap<Name, Name>,
    pub traits: NodeTraits,
    pub capacity: Quantities,
    pub allocated: Quantities,
    pub foreign: Quantities,
    pub held: Quantities,
    /// The applications that room is held for.
    pub held_for: Vec<Name>,
    pub allocations: usize,
    /// Each with the thousandths of it that are allocated. One that has gone but is in use has failed.
    pub devices: Vec<(Device, i64)>,
    /// The thousandths of its free GPUs that none of the common sizes of ask could use.
    pub stranded: i64,
}

#[derive(Clone, Debug)]
pub struct NodeRoom {
    pub capacity: Quantities,
    /// Neither used nor held.
    pub free: Quantities,
}

#[derive(Clone, Debug)]
pub struct ApplicationView {
    pub id: Name,
    pub queue: Name,
    pub user: User,
    /// The group whose limits it counts against.
    pub charged_group: Option<Name>,
    pub state: ApplicationState,
    /// The latest changes of state, oldest first.
    pub history: Vec<(Time, ApplicationState)>,
    pub submitted: Time,
    pub gated: bool,
    pub minimum: Quantities,
    pub allocated: Quantities,
    pub pending: Quantities,
    pub pending_asks: u64,
    pub allocations: u64,
    /// That of its highest pending ask.
    pub priority: Option<i32>,
    /// Why it waits, in a sentence; for a rejected one, why it was rejected.
    pub message: String,
}

/// An ask or an allocation. A foreign allocation has no application.
#[derive(Clone, Debug)]
pub struct AskView {
    pub key: Name,
    pub application: Name,
    pub resources: Quantities,
    pub priority: i32,
    pub flags: AskFlags,
    pub details: Option<Arc<AskDetails>>,
    pub arrived: Time,
    /// Its node, and since when.
    pub placed: Option<(Name, Time)>,
    pub devices: Vec<Name>,
    /// Released by the scheduler, and not yet confirmed.
    pub releasing: Option<Termination>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlaceView {
    /// `None` until it is secured.
    pub node: Option<Name>,
    /// Whether the instance has an allocation now.
    pub is_allocated: bool,
    /// Why it is not secured.
    pub reason: Option<Reason>,
}

/// Why an application or an ask waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub application: Name,
    /// The ask that is explained: for an application, its first in line.
    pub ask: Option<Name>,
    pub queue: Name,
    pub position: Option<Position>,
    pub reason: Reason,
}

/// The place of the application among those that wait in its queue, from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    pub place: u64,
    pub of: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reason {
    pub kind: ReasonKind,
    /// One sentence, with the numbers in human units.
    pub summary: String,
    /// The queue whose gate, max or limit holds it.
    pub queue: Option<Name>,
    pub shortfall: Option<Shortfall>,
    /// The nodes that do not fit, each under the first thing that rules it out.
    pub nodes: Vec<NodeCount>,
    /// Whether a lack of nodes is all that holds it, given the work before it in its quotas.
    pub more_nodes_would_help: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub resource: Name,
    pub needed: i64,
    pub left: i64,
    pub limit: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeCount {
    pub misfit: Misfit,
    /// For `TooSmall` and `Short`.
    pub resource: Option<Name>,
    pub count: u64,
}

named_enum! {
    ReasonKind {
        /// Nothing waits: the ask is allocated, or the application has no pending ask.
        NotWaiting => "not_waiting",
        /// Nothing holds it, and the scheduler is about to reach it.
        InLine => "in_line",
        Recovering => "recovering",
        Gated => "gated",
        /// Its minimum is above the gate's limit even when nothing else runs.
        NeverAdmissible => "never_admissible",
        QueueMax => "queue_max",
        UserLimit => "user_limit",
        GroupLimit => "group_limit",
        MaxApplications => "max_applications",
        /// The room or quota that it needs is held for other work.
        HeldForOthers => "held_for_others",
        NoNode => "no_node",
        /// Its placeholder asks do not cover `placeholderAsk` yet.
        GangIncomplete => "gang_incomplete",
        /// The members do not all fit at once.
        GangDoesNotFit => "gang_does_not_fit",
        /// It waits for the shim to confirm the release of a placeholder.
        AwaitingPlaceholder => "awaiting_placeholder",
        /// It waits for the shim to confirm the release of its victims.
        AwaitingPreemption => "awaiting_preemption",
        /// The shim could not start it.
        BackingOff => "backing_off",
        /// A rollout has found no room for the replacement of an instance.
        NoPlace => "no_place",
/// An operator holds its application or a queue above.
Held => "held",
    }
}

named_enum! {
    /// What rules a node out, in the order in which it is checked.
    Misfit {
        RequiredNode => "required_node",
        Draining => "draining",
        Taint => "taint",
        NodeSelector => "node_selector",
        GangDomain => "gang_domain",
        TooSmall => "too_small",
        Short => "short",
        Held => "held",
        HostPort => "host_port",
        Affinity => "affinity",
        AntiAffinity => "anti_affinity",
        Spread => "spread",
    }
}
