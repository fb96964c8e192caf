//! The description of a gang, which every dialect yields.

use std::sync::Arc;

use serde_json::{Value, json};

use super::roster::Seating;
use crate::objects::{Key, Labels, Pod, PodSpec};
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
    membership: Membership,
}

#[derive(Clone, Debug)]
pub(super) enum Membership {
    /// Each member names its task group, which this reads.
    Named(fn(&Pod) -> Option<&str>),
    Seated(Box<Seating>),
}

/// Members that are alike.
#[derive(Clone, Debug)]
pub struct TaskGroup {
    pub name: String,
    pub members: usize,
    /// How many of those were there when a group's gang was made, and so are bound together.
    pub present: usize,
    pub resources: Resources,
    pub labels: Labels,
    /// At least the fields that choose a node are set.
    pub spec: PodSpec,
    /// A member, if all exist already. Its volumes stand for those of all.
    pub sample: Option<Arc<Pod>>,
    pub part: Option<si::GangPart>,
    /// The uid of the pod that it was made from, if one was.
    pub like: Key,
    /// `minResource` and those fields as JSON, for stand-ins. Null if it can have none.
    pub(super) written: Value,
}

impl GangSpec {
    pub(super) fn new(groups: Vec<TaskGroup>, membership: Membership) -> Self {
        Self { groups, timeout_ms: 0, style: "Soft", topology: None, membership }
    }

    /// The pod's task group, with its place in `groups`.
    pub fn group_of(&self, pod: &Pod) -> Option<(usize, &TaskGroup)> {
        let place = match &self.membership {
            Membership::Named(read) => {
                read(pod).and_then(|name| self.groups.iter().position(|it| it.name == name))?
            }
            Membership::Seated(seating) => seating.place_of(pod)?,
        };
        Some((place, self.groups.get(place)?))
    }
}

/// The fields that a task group shares with a pod's spec.
pub(super) fn placement(group: &Value) -> Value {
    let keys = ["nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"];
    keys.iter().filter_map(|key| Some((*key, group.get(key)?.clone()))).collect()
}

impl TaskGroup {
    pub fn can_have_stand_ins(&self) -> bool {
        !self.written.is_null()
    }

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
