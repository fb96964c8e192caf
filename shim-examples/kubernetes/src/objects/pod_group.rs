//! The PodGroups of Volcano and of scheduler-plugins, which share most fields.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::{Amounts, Condition, Meta, fields};

fields! {
    pub struct VolcanoGroup {
        pub metadata: Meta,
        pub spec: PodGroupSpec,
        pub status: PodGroupStatus,
    }

    pub struct PluginGroup {
        pub metadata: Meta,
        pub spec: PodGroupSpec,
        pub status: PodGroupStatus,
    }

    pub struct PodGroupSpec {
        pub min_member: i64,
        pub min_task_member: BTreeMap<String, i64>,
        pub min_resources: Amounts,
        pub queue: String,
        pub priority_class_name: String,
        pub network_topology: Option<NetworkTopology>,
        pub sub_group_policy: Vec<IgnoredAny>,
    }

    pub struct NetworkTopology {
        pub mode: String,
        pub highest_tier_allowed: Option<i64>,
        pub highest_tier_name: String,
    }

    pub struct PodGroupStatus {
        pub phase: String,
        pub running: usize,
        pub succeeded: usize,
        pub failed: usize,
        pub conditions: Vec<Condition>,
    }

    /// A pod that has succeeded or failed. It still counts for its group.
    pub struct FinishedPod {
        pub metadata: Meta,
        pub spec: FinishedSpec,
        pub status: FinishedStatus,
    }

    pub struct FinishedSpec {
        pub scheduler_name: String,
    }

    pub struct FinishedStatus {
        pub phase: String,
        pub message: String,
    }
}

impl FinishedPod {
    pub fn has_succeeded(&self) -> bool {
        self.status.phase == "Succeeded"
    }

    /// Whether its kubelet did not admit it. The reasons are many, and only the words are fixed.
    pub fn was_refused(&self) -> bool {
        self.status.message.starts_with("Pod was rejected")
    }
}
