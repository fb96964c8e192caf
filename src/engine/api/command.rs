//! What goes into the engine. It checks every item itself, and answers a bad
//! one with a rejection. An empty partition name means `default`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::constraints::{Constraints, GangTopology, Labels, NodeTraits};
use super::control::Control;
use super::time::Time;
use crate::config::{Config, User};
use crate::resource::{Name, Quantities};

pub const REQUIRED_NODE_TAG: &str = "yunikorn.apache.org/requiredNode";

#[derive(Clone, Debug)]
pub enum Command {
    Node(Box<NodeCommand>),
    AddApplication(Box<ApplicationSpec>),
    RemoveApplication {
        partition: Name,
        id: Name,
    },
    /// A new ask, something that already runs, a repeat or a resize.
    Ask(AskSpec),
    /// A release by the shim, or its confirmation of one by the engine.
    Release(Release),
    /// The shim cannot carry out this preemption.
    RefuseRelease(Release),
    /// `None` forgets the budget.
    SetDisruptionBudget {
        name: Name,
        allowed: Option<u32>,
    },
    KeepPlace(Box<PlaceSpec>),
    /// With no instance, all of the application's.
    DropPlaces {
        partition: Name,
        application: Name,
        instance: Option<u32>,
    },
    /// Repeats every release that the shim has not confirmed.
    ResendReleases,
    /// Brings back what [`Engine::past_usage`](crate::engine::Engine::past_usage) gave.
    RestoreUsage(Vec<PastUsage>),
    /// Brings back what [`Engine::controls`](crate::engine::Engine::controls) gave.
    RestoreControls(Vec<Control>),
    /// An earlier engine's accounts reach this time, so replayed work is counted from there.
    CountFrom(Time),
    /// Cannot fail: what the configuration drops is drained.
    Reconfigure(Arc<Config>),
    /// Nothing is placed, gated, preempted or timed out until `FinishRecovery`.
    BeginRecovery,
    FinishRecovery,
}

#[derive(Clone, Debug, Default)]
pub struct NodeCommand {
    pub id: Name,
    pub action: NodeAction,
    /// `si/node-partition` picks the partition.
    pub attributes: BTreeMap<Name, Name>,
    pub capacity: Option<Quantities>,
    pub traits: Option<NodeTraits>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeAction {
    #[default]
    Create,
    CreateDrained,
    Update,
    Drain,
    Undrain,
    Remove,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApplicationSpec {
    pub id: Name,
    pub partition: Name,
    pub queue: Name,
    pub user: User,
    pub tags: BTreeMap<Name, Name>,
    /// Not empty for a gang.
    pub placeholder_ask: Quantities,
    /// `None` means 15 minutes.
    pub gang_timeout: Option<Duration>,
    pub hard_gang: bool,
    pub gang_topology: Option<GangTopology>,
    pub min_resources: Quantities,
    pub max_run_time: Option<Duration>,
    /// Applications of one user and kind share a history of run times.
    pub kind: Name,
}

impl ApplicationSpec {
    pub(crate) fn is_gang(&self) -> bool {
        self.placeholder_ask.iter().any(|(_, amount)| amount != 0)
    }

    /// What the gate counts: of each resource, the more of `placeholder_ask` and `min_resources`.
    pub(crate) fn minimum(&self) -> Quantities {
        match (&self.placeholder_ask, &self.min_resources) {
            (only, none) | (none, only) if none.is_empty() => only.clone(),
            (gang, declared) => gang.at_least(declared),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AskSpec {
    pub key: Name,
    pub application: Name,
    pub partition: Name,
    pub resources: Quantities,
    pub priority: i32,
    /// Set for something that already runs.
    pub node: Option<Name>,
    /// From the tag `creationTime`. `None` means on arrival.
    pub created: Option<Time>,
    /// Since when it has run on `node`. `None` means now.
    pub started: Option<Time>,
    /// The GPUs that it has on `node`. Any that it does not name are chosen for it.
    pub devices: Box<[Name]>,
    /// From the tag `foreign`.
    pub foreign: bool,
    pub flags: AskFlags,
    /// `None` when all of it would be empty, which keeps a plain ask small.
    pub details: Option<Arc<AskDetails>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AskFlags {
    pub placeholder: bool,
    pub originator: bool,
    /// Whether the ask carried a `preemptionPolicy`, so that it can be echoed.
    pub has_preemption_policy: bool,
    pub allow_preempt_self: bool,
    pub allow_preempt_other: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AskDetails {
    pub task_group: Name,
    /// How many members its task group needs, where a replay has no placeholders to count.
    pub group_minimum: Option<u32>,
    /// Kept only to be shown.
    pub tags: BTreeMap<Name, Name>,
    pub labels: Labels,
    /// The tag [`REQUIRED_NODE_TAG`] arrives here, as `required_node`.
    pub constraints: Constraints,
    pub disruption_budgets: Vec<Name>,
    /// Which instance of its application it is, for rollouts.
    pub instance: Option<u32>,
    /// It should end within this long. Unlike `max_run_time`, nothing is ended for it.
    pub run_time_bound: Option<Duration>,
}

/// A release, in either direction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Release {
    /// Without the `[rmID]` that it has on the wire.
    pub partition: Name,
    /// Empty for a foreign allocation.
    pub application: Name,
    /// Empty for all of the application.
    pub key: Name,
    pub termination: Termination,
    pub message: Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Termination {
    #[default]
    Stopped,
    Timeout,
    Preempted,
    PlaceholderReplaced,
    SchedulingFailed,
}

/// Asks for a place, or changes what is asked of one. What it has kept so far stays.
#[derive(Clone, Debug, Default)]
pub struct PlaceSpec {
    pub partition: Name,
    pub application: Name,
    pub instance: u32,
    /// The key that is to go. Any other ask that names the instance takes the place.
    pub replaces: Name,
    /// Empty means as much as the instance has.
    pub resources: Quantities,
    /// Restores a place that was kept there, whatever the room. Neither the
    /// node nor the application need be known yet.
    pub node: Option<Name>,
    /// From when it is secured.
    pub keep_for: Duration,
}

/// What a queue, or a user in a leaf, has used, as it stood at one time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastUsage {
    pub partition: Name,
    pub queue: Name,
    /// Empty for the queue itself.
    pub user: Name,
    /// Its mean share of the cluster, in which each moment counts half as much after a half-life.
    pub share: f64,
    pub half_life: Duration,
    pub at: Time,
}
