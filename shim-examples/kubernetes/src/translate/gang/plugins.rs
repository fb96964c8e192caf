//! scheduler-plugins: a label names a PodGroup of `scheduling.x-k8s.io`.

use super::group::{Dialect, Group, Source, count, node_resources};
use super::roster::Roster;
use crate::objects::Meta;
use crate::translate::Obstacle;

pub(super) const KIND: &str = "podgroup";

pub(super) const DIALECT: Dialect = Dialect { name, read };

fn name(pod: &Meta) -> Option<(&str, &str)> {
    Some((KIND, pod.label("scheduling.x-k8s.io/pod-group")?))
}

fn read(from: Source) -> Result<Group, Obstacle> {
    let spec = &from.find("PodGroup", &from.cluster.plugin_groups)?.spec;
    let minimum = count(format_args!("PodGroup {:?}", from.name), spec.min_member)?;
    Ok(Group { min_resources: node_resources(&spec.min_resources), ..Roster::of(minimum).into() })
}
