//! The validated configuration. Inheritance is already resolved.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Acl, PlacementRules};
pub use crate::policy::{NodePolicy, SortPolicy};
use crate::resource::{Name, Quantities};

#[derive(Clone, Debug)]
pub struct Config {
    pub partitions: Vec<PartitionConfig>,
    /// The text that this was read from.
    pub text: Arc<str>,
    pub checksum: String,
    /// What loaded but is probably a mistake, each with its line.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct PartitionConfig {
    pub name: Name,
    pub root: QueueConfig,
    pub placement: PlacementRules,
    pub preemption_enabled: bool,
    pub quota_preemption_enabled: bool,
    /// `None` is `fair`, except that nodes with GPUs are packed.
    pub node_policy: Option<NodePolicy>,
    /// Never empty; finite and not negative.
    pub resource_weights: BTreeMap<Name, f64>,
}

impl PartitionConfig {
    /// The resources of every guarantee, `max` and limit.
    pub fn limited_resources(&self) -> impl Iterator<Item = &Name> {
        let amounts = self.root.subtree().flat_map(|queue| {
            let template = queue.template.iter().flat_map(|it| [&it.guaranteed, &it.max]);
            let limits = queue.limits.iter().map(|limit| &limit.max_resources);
            [&queue.guaranteed, &queue.max].into_iter().chain(template).chain(limits)
        });
        amounts.flat_map(|amounts| amounts.iter().map(|(name, _)| name))
    }
}

#[derive(Clone, Debug, Default)]
pub struct QueueConfig {
    /// In lower case, from `root` down, joined by dots.
    pub path: Name,
    pub is_parent: bool,
    pub children: Vec<QueueConfig>,
    pub guaranteed: Quantities,
    pub max: Quantities,
    /// 0 is unlimited.
    pub max_applications: u64,
    pub submit_acl: Acl,
    pub admin_acl: Acl,
    pub settings: QueueSettings,
    /// For dynamic leaves below this parent: its own, else the nearest above.
    pub template: Option<Arc<Template>>,
    pub limits: Vec<Limit>,
}

impl QueueConfig {
    /// This queue and all below it, parents first, in the file's order.
    pub fn subtree(&self) -> impl Iterator<Item = &Self> {
        let mut ahead = vec![self];
        std::iter::from_fn(move || {
            let queue = ahead.pop()?;
            ahead.extend(queue.children.iter().rev());
            Some(queue)
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Template {
    pub guaranteed: Quantities,
    pub max: Quantities,
    pub max_applications: u64,
    pub settings: QueueSettings,
}

/// One entry of `limits`. A name may be `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limit {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    pub max_resources: Quantities,
    /// 0 is unlimited.
    pub max_applications: u64,
}

/// A queue's effective `properties`.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueSettings {
    /// All of them as text, unknown keys included.
    pub properties: BTreeMap<String, String>,
    /// `application.sort.policy`
    pub sort_policy: SortPolicy,
    /// `application.sort.priority`
    pub sort_by_priority: bool,
    /// `priority.policy: fence`
    pub priority_fence: bool,
    /// `priority.offset`
    pub priority_offset: i32,
    /// `preemption.policy`
    pub preemption_policy: PreemptionPolicy,
    /// `preemption.delay`
    pub preemption_delay: Duration,
    /// `quota.preemption.delay`
    pub quota_preemption_delay: Option<Duration>,
    /// `preemption.priority`, inherited: where this leaf's asks may preempt a lower priority.
    pub preempt_by_priority: PriorityReach,
    /// `share.weight`, never inherited. `None` counts as 1.
    pub weight: Option<f64>,
    /// `share.reclaim`, inherited: this leaf's asks may preempt up to a weighted share.
    pub reclaims_share: bool,
    /// `share.halflife`, inherited: how long the past use of its children or users counts.
    pub half_life: Option<Duration>,
    /// `preemption.min.runtime`, inherited: how long an allocation runs before it can be a victim.
    pub preemption_min_runtime: Duration,
    /// `reservation.delay`, inherited: how long work waits before it may reserve. `None` is `off`.
    pub reservation_delay: Option<Duration>,
    /// `admission.timeout`, inherited: how long an application without asks keeps its share at the gate.
    pub admission_timeout: Duration,
    /// `overcommit-factor` and `overcommit-factor.<resource>`, never inherited.
    pub overcommit: Overcommit,
    /// `None` on any queue but root.
    pub partition: Option<PartitionProperties>,
}

/// The properties that only root may have.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionProperties {
    /// `topology.levels`: node labels, the widest first.
    pub topology_levels: Vec<Name>,
    /// `gpu.model.label`
    pub gpu_model_label: Option<Name>,
    /// `moves.per.hour`
    pub moves_per_hour: u32,
}

impl Default for QueueSettings {
    fn default() -> Self {
        Self {
            properties: BTreeMap::new(),
            sort_policy: SortPolicy::Fifo,
            sort_by_priority: true,
            priority_fence: false,
            priority_offset: 0,
            preemption_policy: PreemptionPolicy::Default,
            preemption_delay: Duration::from_secs(30),
            quota_preemption_delay: None,
            preempt_by_priority: PriorityReach::Nowhere,
            weight: None,
            reclaims_share: false,
            half_life: None,
            preemption_min_runtime: Duration::ZERO,
            reservation_delay: Some(Duration::from_secs(2)),
            admission_timeout: Duration::from_secs(30),
            overcommit: Overcommit::default(),
            partition: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptionPolicy {
    Default,
    Fence,
    Disabled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PriorityReach {
    Nowhere,
    OwnLeaf,
    Everywhere,
}

/// The factors of one gate. `None` is `off`.
#[derive(Clone, Debug, PartialEq)]
pub struct Overcommit {
    /// 1.2 on root and 1 elsewhere, unless set.
    pub factor: Option<Factor>,
    pub by_resource: BTreeMap<Name, Option<Factor>>,
}

impl Overcommit {
    pub fn factor_for(&self, resource: &str) -> Option<Factor> {
        self.by_resource.get(resource).copied().unwrap_or(self.factor)
    }
}

impl Default for Overcommit {
    fn default() -> Self {
        Self { factor: Some(Factor::ONE), by_resource: BTreeMap::new() }
    }
}

/// An exact decimal of at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    pub billionths: u64,
}

impl Factor {
    pub const ONE: Self = Self { billionths: 1_000_000_000 };

    /// `amount × factor`, rounded down.
    pub fn scale(self, amount: i128) -> i128 {
        amount.saturating_mul(self.billionths.into()) / i128::from(Self::ONE.billionths)
    }
}

impl std::fmt::Display for Factor {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let one = Self::ONE.billionths;
        let text = format!("{}.{:09}", self.billionths / one, self.billionths % one);
        out.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Who submits an application.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub groups: Vec<Name>,
}
