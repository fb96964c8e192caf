//! Volcano: an annotation names a PodGroup of `scheduling.volcano.sh`.

use super::group::{Dialect, Group, Source, count, node_resources};
use super::roster::{Made, Roster, Task};
use crate::objects::{Meta, NetworkTopology};
use crate::proto::si;
use crate::translate::Obstacle;
use crate::translate::settings::{Settings, TOPOLOGY_TIERS};

pub(super) const KIND: &str = "volcano";

pub(super) const DIALECT: Dialect = Dialect { name, read };

fn name(pod: &Meta) -> Option<(&str, &str)> {
    let keys = ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"];
    Some((KIND, keys.into_iter().find_map(|key| pod.annotation(key))?))
}

fn read(from: Source) -> Result<Group, Obstacle> {
    let (spec, name) = (&from.find("PodGroup", &from.cluster.volcano_groups)?.spec, from.name);
    if !spec.sub_group_policy.is_empty() {
        return Err(Obstacle::unsupported(format_args!("the subGroupPolicy of PodGroup {name:?}")));
    }
    let count = |number: i64| count(format_args!("PodGroup {name:?}"), number);
    let mut roster = Roster {
        task_of: |pod| pod.annotation("volcano.sh/task-spec").unwrap_or_default(),
        ..Roster::of(count(spec.min_member)?)
    };
    for (task, members) in &spec.min_task_member {
        roster.tasks.insert(task.clone(), Task { members: count(*members)?, made: Made::AtOnce });
    }
    // As in Volcano, whose Jobs list all of a task's pods here whatever their minimum.
    if roster.tasks.values().map(|task| task.members).sum::<usize>() > roster.minimum {
        roster.tasks.clear();
    }
    let mut group = Group {
        min_resources: node_resources(&spec.min_resources),
        // The API server writes `default` where none is given.
        queue: Some(spec.queue.clone()).filter(|queue| queue != "default").unwrap_or_default(),
        priority: from.cluster.priority_classes.get(&spec.priority_class_name).map(|it| it.value),
        ..roster.into()
    };
    if let Some(topology) = &spec.network_topology {
        let required = topology.mode != "soft";
        let unknown = |tier| {
            format!("{TOPOLOGY_TIERS} has no node label for tier {tier} of PodGroup {name:?}")
        };
        match tier_label(from.settings, topology).map_err(unknown) {
            Ok(label_key) => {
                group.topology =
                    Some(si::GangTopology { label_key, required, ..Default::default() })
            }
            Err(cause) if required => return Err(Obstacle::rejected(cause)),
            Err(cause) => group.ignored = Some(format!("networkTopology is ignored: {cause}")),
        }
    }
    Ok(group)
}

/// The node label of its highest tier, or else that tier's name or number.
fn tier_label(settings: &Settings, topology: &NetworkTopology) -> Result<String, String> {
    let number = topology.highest_tier_allowed.unwrap_or(1).to_string();
    let wanted = Some(&topology.highest_tier_name).filter(|it| !it.is_empty()).unwrap_or(&number);
    let mut tiers = settings.topology_tiers.iter();
    let found = tiers.find(|(tier, _)| tier == wanted);
    found.map(|(_, label)| label.clone()).ok_or_else(|| wanted.clone())
}
