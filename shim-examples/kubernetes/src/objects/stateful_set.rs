use std::sync::Arc;

use super::template::as_admitted;
use super::{Meta, Owner, Pod, fields};

const REVISION: &str = "controller-revision-hash";

fields! {
    pub struct StatefulSet {
        pub metadata: Meta,
        pub spec: StatefulSetSpec,
        pub status: StatefulSetStatus,
    }

    pub struct StatefulSetSpec {
        pub replicas: u32,
        pub ordinals: Ordinals,
        pub update_strategy: Strategy,
        #[serde(deserialize_with = "as_admitted")]
        pub template: Arc<Pod>,
    }

    pub struct Ordinals {
        pub start: u32,
    }

    pub struct Strategy {
        #[serde(rename = "type")]
        pub kind: String,
    }

    pub struct StatefulSetStatus {
        pub observed_generation: i64,
        pub update_revision: String,
    }
}

impl StatefulSet {
    /// The revision that new pods get, once the controller has seen the latest template.
    pub fn revision(&self) -> Option<&str> {
        let current = self.status.observed_generation >= self.metadata.generation;
        current.then_some(&self.status.update_revision)
    }

    /// A pod's number, from 0.
    pub fn instance(&self, pod: &Pod) -> Option<u32> {
        let ordinal: u32 = pod.metadata.name.rsplit('-').next()?.parse().ok()?;
        ordinal.checked_sub(self.spec.ordinals.start)
    }
}

impl Pod {
    pub fn stateful_set(&self) -> Option<&Owner> {
        self.metadata.controller().filter(|owner| owner.kind == "StatefulSet")
    }

    pub fn revision(&self) -> &str {
        self.metadata.label(REVISION).unwrap_or_default()
    }
}
