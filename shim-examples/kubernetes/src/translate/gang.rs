//! Task groups and their parameters.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::Hold;
use super::request::Resources;
use crate::objects::{Amounts, Labels, Pod, PodSpec};
use crate::proto::si;

pub const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub const TASK_GROUP_NAME: &str = "yunikorn.apache.org/task-group-name";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";
/// The label of a stand-in pod.
pub const STAND_IN: &str = "allot/stand-in";

pub const MEMBERS_MAX: usize = 20_000;

#[derive(Clone, Debug, Default)]
pub struct GangSpec {
    pub groups: Vec<TaskGroup>,
    pub timeout_ms: i64,
    pub style: &'static str,
    pub topology: Option<si::GangTopology>,
}

#[derive(Clone, Debug)]
pub struct TaskGroup {
    pub name: String,
    pub members: usize,
    pub resources: Resources,
    pub labels: Labels,
    /// Only the fields that choose a node are set.
    pub spec: PodSpec,
    written: Value,
}

/// The fields that a task group shares with a pod's spec.
const PLACEMENT: [&str; 4] =
    ["nodeSelector", "tolerations", "affinity", "topologySpreadConstraints"];

/// `None` if the pod declares no task group.
pub fn declared(pod: &Pod) -> Result<Option<GangSpec>, Hold> {
    let bad = |key: &str, cause: String| Hold::rejected(format!("annotation {key}: {cause}"));
    let Some(text) = pod.metadata.annotation(TASK_GROUPS) else { return Ok(None) };
    let groups = task_groups(text).map_err(|cause| bad(TASK_GROUPS, cause))?;
    let mut gang = GangSpec { groups, style: "Soft", ..GangSpec::default() };
    let parameters = pod.metadata.annotation(PARAMETERS).unwrap_or_default();
    for parameter in parameters.split([' ', ',', ';', '\t', '\r', '\n']).filter(|it| !it.is_empty())
    {
        gang.set(parameter).map_err(|cause| bad(PARAMETERS, format!("{parameter:?} {cause}")))?;
    }
    Ok(Some(gang).filter(|gang| !gang.groups.is_empty()))
}

impl GangSpec {
    fn set(&mut self, parameter: &str) -> Result<(), &'static str> {
        let (key, value) = parameter.split_once('=').ok_or("is not key=value")?;
        let topology = |required| Some(si::GangTopology { label_key: value.to_owned(), required });
        match key.to_ascii_lowercase().as_str() {
            "placeholdertimeoutinseconds" => {
                let seconds: i64 = value.parse().map_err(|_| "needs a whole number")?;
                self.timeout_ms = seconds.saturating_mul(1000);
            }
            "gangschedulingstyle" => {
                let known = ["Soft", "Hard"].into_iter().find(|it| it.eq_ignore_ascii_case(value));
                self.style = known.ok_or("needs Soft or Hard")?;
            }
            "requiredtopology" | "preferredtopology" if value.is_empty() => {
                return Err("needs a node label");
            }
            "requiredtopology" => self.topology = topology(true),
            "preferredtopology" => self.topology = topology(false),
            _ => {}
        }
        Ok(())
    }
}

fn task_groups(text: &str) -> Result<Vec<TaskGroup>, String> {
    let text = text.trim_start_matches('\u{feff}');
    let written: Vec<Value> = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let (mut groups, mut names, mut members) = (Vec::new(), HashSet::new(), 0_usize);
    for (written, place) in written.into_iter().zip(1..) {
        let group = task_group(written).map_err(|cause| format!("group {place}: {cause}"))?;
        if !names.insert(group.name.clone()) {
            return Err(format!("two groups are named {:?}", group.name));
        }
        members = members.saturating_add(group.members);
        groups.push(group);
    }
    if members > MEMBERS_MAX {
        return Err(format!("{members} members are more than the limit of {MEMBERS_MAX}"));
    }
    Ok(groups)
}

fn task_group(mut written: Value) -> Result<TaskGroup, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        name: String,
        min_member: Value,
        min_resource: Amounts,
        #[serde(default)]
        labels: Labels,
    }
    drop_nulls(&mut written);
    let fields = Fields::deserialize(&written).map_err(|error| error.to_string())?;
    let members = fields.min_member.to_string().trim_matches('"').parse().ok();
    let members = members.filter(|members| *members > 0).ok_or("minMember must be 1 or more")?;
    if fields.name.is_empty() {
        return Err("name is empty".to_owned());
    }
    if let Some((name, _)) = fields.min_resource.iter().find(|(_, amount)| amount.is_negative()) {
        return Err(format!("minResource {name} is negative"));
    }
    let spec = PodSpec::deserialize(placement(&written)).map_err(|error| error.to_string())?;
    let resources = Resources::of_pod(&fields.min_resource);
    Ok(TaskGroup { name: fields.name, members, resources, labels: fields.labels, spec, written })
}

fn placement(group: &Value) -> Value {
    PLACEMENT.iter().filter_map(|key| Some((*key, group.get(key)?.clone()))).collect()
}

/// Programs that write the annotation often put `null` for a field that is not set.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::parse;

    fn gang(groups: &str, parameters: &str) -> Result<Option<GangSpec>, Hold> {
        let annotations = json!({TASK_GROUPS: groups, PARAMETERS: parameters});
        declared(&parse(json!({"metadata": {"annotations": annotations}})))
    }

    const GROUP: &str = r#"[{"name": "w", "minMember": 2, "minResource": {"cpu": "1"}}]"#;

    #[test]
    fn groups_are_read_as_people_and_programs_write_them() {
        let loose = "\u{feff}[{\"name\": \"w\", \"minMember\": \"2\",\r\n\
            \"minResource\": {\"cpu\": 1}, \"affinity\": null, \"labels\": null}]\n";
        for text in [GROUP, loose] {
            let parameters =
                "placeholderTimeoutInSeconds=30, gangSchedulingStyle=hard requiredTopology=rack";
            let gang = gang(text, parameters).unwrap().unwrap();
            let group = &gang.groups[0];
            assert_eq!(group.resources.iter().collect::<Vec<_>>(), [("pods", 1), ("vcore", 1000)]);
            assert_eq!((group.members, gang.timeout_ms, gang.style), (2, 30_000, "Hard"));
            assert!(gang.topology.unwrap().required);
        }
        assert!(gang("[]", "").unwrap().is_none());
    }

    #[test]
    fn a_fault_is_named() {
        for (groups, parameters, cause) in [
            (&*GROUP.replace("minMember", "members"), "", "group 1: missing field `minMember`"),
            (&GROUP.replace('2', "0"), "", "minMember must be 1 or more"),
            (&GROUP.replace('2', "20001"), "", "limit of 20000"),
            (&GROUP.replace("\"1\"", "\"-1\""), "", "cpu is negative"),
            ("[{", "", "line 1 column 2"),
            (GROUP, "placeholderTimeoutInSeconds=1m", "needs a whole number"),
        ] {
            let message = gang(groups, parameters).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
