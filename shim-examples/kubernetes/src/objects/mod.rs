//! The fields of Kubernetes objects that scheduling reads.
//!
//! Everything else is skipped while parsing. That keeps a large cluster small in
//! memory, and makes most updates compare equal to what is already known.

mod cluster;
mod devices;
mod disk;
mod job;
mod pod;
mod pod_group;
mod quantity;
mod sets;
mod stateful_set;
mod storage;
mod store;
mod template;

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer};

pub use self::cluster::{Cluster, Index, Update};
pub use self::devices::*;
pub use self::disk::{Attachable, Disk};
pub use self::job::Job;
pub use self::pod::*;
pub use self::pod_group::*;
pub use self::quantity::{Amounts, Quantity};
pub use self::sets::{JobSet, LeaderWorkerSet, ReplicatedJob};
pub use self::stateful_set::StatefulSet;
pub use self::storage::*;
pub use self::store::{Change, Difference, Key, Object, Store};

pub type Labels = BTreeMap<String, String>;

/// Declares structs that read camel-case JSON, where any field may be missing.
macro_rules! fields {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $item
    )*};
}
pub(crate) use fields;

fields! {
    pub struct Meta {
        pub name: String,
        pub namespace: String,
        pub uid: Key,
        pub resource_version: Version,
        pub generation: i64,
        pub creation_timestamp: Option<Time>,
        pub deletion_timestamp: Option<Time>,
        pub labels: Labels,
        #[serde(deserialize_with = "scheduling_annotations")]
        pub annotations: Labels,
        pub owner_references: Vec<Owner>,
        #[serde(deserialize_with = "delete_protection")]
        pub finalizers: Vec<String>,
    }

    pub struct Owner {
        pub api_version: String,
        pub kind: String,
        pub name: String,
        pub uid: Key,
        pub controller: bool,
    }

    pub struct Requirement {
        pub key: String,
        pub operator: String,
        pub values: Vec<String>,
    }

    pub struct LabelSelector {
        pub match_labels: Labels,
        pub match_expressions: Vec<Requirement>,
    }

    pub struct NodeSelector {
        pub node_selector_terms: Vec<NodeSelectorTerm>,
    }

    pub struct NodeSelectorTerm {
        pub match_expressions: Vec<Requirement>,
        pub match_fields: Vec<Requirement>,
    }

    pub struct Node {
        pub metadata: Meta,
        pub spec: NodeSpec,
        pub status: NodeStatus,
    }

    pub struct NodeSpec {
        pub unschedulable: bool,
        pub taints: Vec<Taint>,
    }

    pub struct NodeStatus {
        pub allocatable: Amounts,
    }

    pub struct Taint {
        pub key: String,
        pub value: String,
        pub effect: String,
    }

    pub struct Namespace {
        pub metadata: Meta,
    }

    pub struct PriorityClass {
        pub metadata: Meta,
        pub value: i32,
    }

    pub struct ConfigMap {
        pub metadata: Meta,
        pub data: BTreeMap<String, String>,
        pub binary_data: BTreeMap<String, ByteString>,
    }

    pub struct Budget {
        pub metadata: Meta,
        pub spec: BudgetSpec,
        pub status: BudgetStatus,
    }

    pub struct BudgetSpec {
        pub selector: Option<LabelSelector>,
        pub unhealthy_pod_eviction_policy: String,
    }

    pub struct BudgetStatus {
        pub observed_generation: i64,
        pub disruptions_allowed: i64,
        pub current_healthy: i64,
        pub desired_healthy: i64,
    }
}

/// A `resourceVersion`. All are equal, so that objects compare by content.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Version(pub String);

impl PartialEq for Version {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Meta {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// In Unix seconds.
    pub fn created(&self) -> i64 {
        self.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second())
    }
}

/// The key of a namespaced object in its store.
pub fn qualified(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

fn scheduling_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<Labels, D::Error> {
    const PREFIXES: [&str; 15] = [
        "yunikorn.apache.org/",
        "allot/",
        "volume.",
        "pv.kubernetes.io/",
        "gpu-",
        "scheduling.k8s.io/group-name",
        "scheduling.volcano.sh/",
        "volcano.sh/task-spec",
        "kueue.x-k8s.io/pod-group-",
        "kueue.x-k8s.io/pod-index-label",
        "kueue.x-k8s.io/podset-",
        "gang.scheduling.koordinator.sh/name",
        "pod-group-name",
        "leaderworkerset.sigs.k8s.io/",
        "alpha.jobset.sigs.k8s.io/",
    ];
    let mut annotations = Labels::deserialize(from)?;
    annotations.retain(|key, _| PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    Ok(annotations)
}

/// Other finalizers do not concern scheduling.
fn delete_protection<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let all = Vec::<String>::deserialize(from)?;
    Ok(all.iter().filter(|it| *it == DELETE_PROTECTION).cloned().collect())
}

/// An object from its JSON, for tests.
#[cfg(test)]
pub fn parse<T: serde::de::DeserializeOwned>(value: serde_json::Value) -> T {
    serde_json::from_value(value).unwrap()
}
