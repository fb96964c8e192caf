//! The annotation that says on which nodes a gang stands. Its format must stay readable.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::objects::{Key, Pod};

pub const RECORD: &str = "allot/placeholders";

/// How many members or placeholders each group has on each node.
pub type Layout = BTreeMap<String, BTreeMap<String, usize>>;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// The uid of the pod that it was written on, so that a copy of the manifest has no record.
    pod: Key,
    pub groups: Layout,
    /// How many members each group has lost before they ran.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub vacant: BTreeMap<String, i64>,
}

impl Record {
    pub fn on(pod: &Pod) -> Option<Self> {
        let record: Self = serde_json::from_str(pod.metadata.annotation(RECORD)?).ok()?;
        (record.pod == pod.metadata.uid).then_some(record)
    }

    pub fn text(pod: &Pod, groups: Layout, vacant: BTreeMap<String, i64>) -> String {
        let record = Self { pod: pod.metadata.uid.clone(), groups, vacant };
        serde_json::to_string(&record).unwrap_or_default()
    }
}
