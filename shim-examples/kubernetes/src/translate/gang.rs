//! Task groups and their parameters.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};

use super::request::Resources;
use super::{Hold, go_json};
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

/// `None` if the pod declares no task group. What has no effect is added to `ignored`.
pub fn declared(pod: &Pod, ignored: &mut Vec<String>) -> Result<Option<GangSpec>, Hold> {
    let Some(text) = pod.metadata.annotation(TASK_GROUPS) else { return Ok(None) };
    let about = |cause: String| format!("annotation {TASK_GROUPS}: {cause}");
    let groups = task_groups(text, &mut |cause| ignored.push(about(cause)));
    let groups = groups.map_err(|cause| Hold::rejected(about(cause)))?;
    let mut gang = GangSpec { groups, style: "Soft", ..GangSpec::default() };
    let parameters = pod.metadata.annotation(PARAMETERS).unwrap_or_default();
    for parameter in parameters.split([' ', ',', ';', '\t', '\r', '\n']).filter(|it| !it.is_empty())
    {
        if let Err(cause) = gang.set(parameter) {
            ignored.push(format!("annotation {PARAMETERS}: {parameter:?} {cause}, and is ignored"));
        }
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
            _ => return Err("is not known"),
        }
        Ok(())
    }
}

fn task_groups(text: &str, ignore: &mut impl FnMut(String)) -> Result<Vec<TaskGroup>, String> {
    let written = go_json::parse(text).and_then(Option::<Vec<Value>>::deserialize);
    let written = written.map_err(|error| error.to_string())?.unwrap_or_default();
    let (mut groups, mut names, mut members) = (Vec::new(), HashSet::new(), 0_usize);
    for (written, place) in written.into_iter().zip(1..) {
        let group = task_group(written).map_err(|cause| format!("group {place}: {cause}"))?;
        let name = &group.name;
        if group.members == 0 {
            ignore(format!("group {name:?} has a minMember of 0, so no room is kept for it"));
        } else if !names.insert(name.clone()) {
            ignore(format!("group {place} is ignored, since an earlier one is named {name:?}"));
        } else {
            if group.written.get("minResource").is_none() {
                ignore(format!(
                    "group {name:?} has no minResource, so only pod slots are kept for it"
                ));
            }
            members = members.saturating_add(group.members);
            groups.push(group);
        }
    }
    if members > MEMBERS_MAX {
        return Err(format!("{members} members are more than the limit of {MEMBERS_MAX}"));
    }
    Ok(groups)
}

fn task_group(written: Value) -> Result<TaskGroup, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Fields {
        name: String,
        min_member: Value,
        #[serde(default)]
        min_resource: Amounts,
        #[serde(default)]
        labels: Labels,
    }
    let fields = Fields::deserialize(&written).map_err(|error| error.to_string())?;
    let members = fields.min_member.to_string().trim_matches('"').parse().ok();
    let members = members.ok_or("minMember must be a whole number, and not negative")?;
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

    fn read(groups: &str, parameters: &str) -> (Result<Option<GangSpec>, Hold>, String) {
        let annotations = json!({TASK_GROUPS: groups, PARAMETERS: parameters});
        let mut ignored = Vec::new();
        let gang =
            declared(&parse(json!({"metadata": {"annotations": annotations}})), &mut ignored);
        (gang, ignored.join("\n"))
    }

    fn gang(groups: &str, parameters: &str) -> Result<Option<GangSpec>, Hold> {
        let (gang, ignored) = read(groups, parameters);
        assert_eq!(ignored, "");
        gang
    }

    const GROUP: &str = r#"[{"name": "w", "minMember": 2, "minResource": {"cpu": "1"}}]"#;

    #[test]
    fn groups_are_read_as_people_and_programs_write_them() {
        let loose = "\u{feff}[{\"name\": \"w\", \"minMember\": \"2\",\r\n\
            \"minResource\": {\"cpu\": 1}, \"affinity\": null, \"labels\": null}]\n";
        let capitals = r#"[{"Name": "w", "MinMember": 2, "MINRESOURCE": {"cpu": "1"}}, null]"#;
        for text in [GROUP, loose, capitals] {
            let parameters =
                "placeholderTimeoutInSeconds=30, gangSchedulingStyle=hard requiredTopology=rack";
            let gang = gang(text, parameters).unwrap().unwrap();
            let group = &gang.groups[0];
            assert_eq!(group.resources.iter().collect::<Vec<_>>(), [("pods", 1), ("vcore", 1000)]);
            assert_eq!((group.members, gang.timeout_ms, gang.style), (2, 30_000, "Hard"));
            assert!(gang.topology.unwrap().required);
        }
        assert!(gang("[]", "").unwrap().is_none());
        assert!(gang("null", "").unwrap().is_none());
    }

    #[test]
    fn nested_fields_take_any_case_and_labels_keep_theirs() {
        let text = json!([{
            "name": "w", "minMember": 1, "minResource": {},
            "NodeSelector": {"Key": "a"}, "Tolerations": [{"Key": "gpu", "Operator": "Exists"}],
        }]);
        let spec = gang(&text.to_string(), "").unwrap().unwrap().groups.remove(0).spec;
        assert_eq!((&*spec.tolerations[0].key, &*spec.tolerations[0].operator), ("gpu", "Exists"));
        assert_eq!(spec.node_selector["Key"], "a");
    }

    #[test]
    fn what_has_no_effect_is_named_and_the_rest_is_a_gang() {
        let after = |group: &str| GROUP.replace("}]", &format!("}}, {group}]"));
        for (groups, parameters, members, note) in [
            (after(r#"{"minResource": {}, "name": "z", "minMember": 0}"#), "", 2, "minMember of 0"),
            (
                after(r#"{"name": "w", "minMember": 5, "minResource": {}}"#),
                "",
                2,
                "group 2 is ignored",
            ),
            (after(r#"{"name": "bare", "minMember": 1}"#), "", 3, "no minResource"),
            (GROUP.to_owned(), "placeholderTimeoutInSeconds=60s", 2, "needs a whole number"),
            (GROUP.to_owned(), "gangSchedulingStyle=Strict", 2, "needs Soft or Hard"),
            (GROUP.to_owned(), "Hard", 2, "is not key=value"),
            (GROUP.to_owned(), "timeout=5", 2, "is not known"),
        ] {
            let (gang, ignored) = read(&groups, parameters);
            let gang = gang.unwrap().unwrap();
            assert!(ignored.contains(note), "{ignored}");
            assert_eq!(gang.groups.iter().map(|it| it.members).sum::<usize>(), members);
            assert_eq!((gang.timeout_ms, gang.style), (0, "Soft"));
        }
    }

    #[test]
    fn a_fault_is_named() {
        for (groups, parameters, cause) in [
            (&*GROUP.replace("minMember", "members"), "", "group 1: missing field `minMember`"),
            (&GROUP.replace('2', "-2"), "", "minMember must be a whole number"),
            (&GROUP.replace('2', "20001"), "", "limit of 20000"),
            (&GROUP.replace("\"1\"", "\"-1\""), "", "cpu is negative"),
            ("[{", "", "line 1 column 2"),
        ] {
            let message = gang(groups, parameters).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
