//! The annotation that says on which nodes a gang stands. Its format must stay readable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::objects::{Key, Pod};

pub const RECORD: &str = "allot/placeholders";

/// How many members or placeholders each group has on each node.
pub type Layout = BTreeMap<String, BTreeMap<String, usize>>;

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// The uid of the pod that it was written on, so that a copy of the manifest has no record.
    pod: Key,
    pub groups: Layout,
}

impl Record {
    pub fn on(pod: &Pod) -> Option<Self> {
        let record: Self = serde_json::from_str(pod.metadata.annotation(RECORD)?).ok()?;
        (record.pod == pod.metadata.uid).then_some(record)
    }

    pub fn text(pod: &Pod, groups: Layout) -> String {
        serde_json::to_string(&Self { pod: pod.metadata.uid.clone(), groups }).unwrap_or_default()
    }
}
