//! YuniKorn's annotations: task groups and their parameters.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::spec::{GangSpec, MEMBERS_MAX, Membership, TaskGroup, placement};
use crate::objects::{Amounts, Key, Labels, Meta, Pod, PodSpec};
use crate::proto::si;
use crate::translate::request::Resources;
use crate::translate::{Obstacle, go_json};

const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
const TASK_GROUP_NAME: &str = "yunikorn.apache.org/task-group-name";
const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";

pub fn is_declared(pod: &Pod) -> bool {
    pod.metadata.annotation(TASK_GROUPS).is_some()
}

/// Whether the pod declares task groups, or names one.
pub fn is_spoken(pod: &Meta) -> bool {
    pod.annotation(TASK_GROUPS).or(pod.annotation(TASK_GROUP_NAME)).is_some()
}

fn group_name(pod: &Pod) -> Option<&str> {
    pod.metadata.annotation(TASK_GROUP_NAME)
}

/// `None` if the pod declares no task group. What has no effect is added to `ignored`.
pub fn declared(pod: &Pod, ignored: &mut Vec<String>) -> Result<Option<GangSpec>, Obstacle> {
    let Some(text) = pod.metadata.annotation(TASK_GROUPS) else { return Ok(None) };
    let about = |cause: String| format!("annotation {TASK_GROUPS}: {cause}");
    let groups = task_groups(text, &mut |cause| ignored.push(about(cause)));
    let groups = groups.map_err(|cause| Obstacle::rejected(about(cause)))?;
    let mut gang = GangSpec::new(groups, Membership::Named(group_name));
    let parameters = pod.metadata.annotation(PARAMETERS).unwrap_or_default();
    for parameter in parameters.split([' ', ',', ';', '\t', '\r', '\n']).filter(|it| !it.is_empty())
    {
        if let Err(cause) = set(&mut gang, parameter) {
            ignored.push(format!("annotation {PARAMETERS}: {parameter:?} {cause}, and is ignored"));
        }
    }
    Ok(Some(gang).filter(|gang| !gang.groups.is_empty()))
}

fn set(gang: &mut GangSpec, parameter: &str) -> Result<(), &'static str> {
    let (key, value) = parameter.split_once('=').ok_or("is not key=value")?;
    let topology = |required| {
        Some(si::GangTopology { label_key: value.to_owned(), required, ..Default::default() })
    };
    match key.to_ascii_lowercase().as_str() {
        "placeholdertimeoutinseconds" => {
            let seconds: i64 = value.parse().map_err(|_| "needs a whole number")?;
            gang.timeout_ms = seconds.saturating_mul(1000);
        }
        "gangschedulingstyle" => {
            let known = ["Soft", "Hard"].into_iter().find(|it| it.eq_ignore_ascii_case(value));
            gang.style = known.ok_or("needs Soft or Hard")?;
        }
        "requiredtopology" | "preferredtopology" if value.is_empty() => {
            return Err("needs a node label");
        }
        "requiredtopology" => gang.topology = topology(true),
        "preferredtopology" => gang.topology = topology(false),
        _ => return Err("is not known"),
    }
    Ok(())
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
    Ok(TaskGroup {
        name: fields.name,
        members,
        present: 0,
        resources,
        labels: fields.labels,
        spec,
        sample: None,
        part: None,
        like: Key::default(),
        written,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::parse;

    fn read(groups: &str, parameters: &str) -> (Result<Option<GangSpec>, Obstacle>, String) {
        let annotations = json!({TASK_GROUPS: groups, PARAMETERS: parameters});
        let mut ignored = Vec::new();
        let gang =
            declared(&parse(json!({"metadata": {"annotations": annotations}})), &mut ignored);
        (gang, ignored.join("\n"))
    }

    fn gang(groups: &str, parameters: &str) -> Result<Option<GangSpec>, Obstacle> {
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
