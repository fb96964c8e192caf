//! The description of a gang, which every dialect yields.

use serde_json::{Value, json};

use crate::objects::{Labels, Pod, PodSpec};
use crate::proto::si;
use crate::translate::request::Resources;

/// The label of a stand-in pod.
pub const STAND_IN: &str = "allot/stand-in";
pub(super) const MEMBERS_MAX: usize = 20_000;

#[derive(Clone, Debug)]
pub struct GangSpec {
    pub groups: Vec<TaskGroup>,
    /// 0 leaves it to the core.
    pub timeout_ms: i64,
    /// `Soft` or `Hard`.
    pub style: &'static str,
    pub topology: Option<si::GangTopology>,
    /// Reads the name of a member's group.
    group_name: fn(&Pod) -> Option<&str>,
}

/// Members that are alike.
#[derive(Clone, Debug)]
pub struct TaskGroup {
    pub name: String,
    pub members: usize,
    pub resources: Resources,
    pub labels: Labels,
    /// Only the fields that choose a node are set.
    pub spec: PodSpec,
    /// `minResource` and those fields as JSON, for stand-ins.
    pub(super) written: Value,
}

impl GangSpec {
    pub(super) fn new(groups: Vec<TaskGroup>, group_name: fn(&Pod) -> Option<&str>) -> Self {
        Self { groups, timeout_ms: 0, style: "Soft", topology: None, group_name }
    }

    /// The pod's task group, with its place in `groups`.
    pub fn group_of(&self, pod: &Pod) -> Option<(usize, &TaskGroup)> {
        let name = (self.group_name)(pod)?;
        self.groups.iter().enumerate().find(|(_, group)| group.name == name)
    }
}

/// The fields that a task group shares with a pod's spec.
pub(super) fn placement(group: &Value) -> Value {
    let keys = ["nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"];
    keys.iter().filter_map(|key| Some((*key, group.get(key)?.clone()))).collect()
}

impl TaskGroup {
    /// A pod that asks for what a member will, and that nothing ever binds.
    pub fn stand_in(&self, name: &str, owner: &Pod, image: &str) -> Value {
        let resources = &self.written["minResource"];
        let mut spec = placement(&self.written);
        spec["schedulerName"] = json!(owner.spec.scheduler_name);
        spec["priorityClassName"] = json!(owner.spec.priority_class_name);
        spec["automountServiceAccountToken"] = json!(false);
        spec["containers"] = json!([{
            "name": "stand-in",
            "image": image,
            "resources": {"requests": resources, "limits": resources},
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }]);
        let mut labels = self.labels.clone();
        labels.insert(STAND_IN.to_owned(), "true".to_owned());
        let owner = &owner.metadata;
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": labels,
                "ownerReferences": [{
                    "apiVersion": "v1", "kind": "Pod", "name": owner.name, "uid": owner.uid,
                    "controller": true,
                }],
            },
            "spec": spec,
        })
    }
}
