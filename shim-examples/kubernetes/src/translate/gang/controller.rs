//! A plain Job, or any other controller: an annotation in its pod template.

use super::group::{Dialect, Group, Source};
use super::roster::Roster;
use crate::objects::Meta;
use crate::translate::Obstacle;

pub(super) const MIN_MEMBERS: &str = "allot/min-members";

pub(super) const DIALECT: Dialect = Dialect { name, read };

fn name(pod: &Meta) -> Option<(&str, &str)> {
    pod.annotation(MIN_MEMBERS)?;
    Some(pod.controller().map_or(("Pod", &pod.name), |it| (&it.kind, &it.name)))
}

fn read(from: Source) -> Result<Group, Obstacle> {
    let minimum = from.count_in(MIN_MEMBERS)?;
    if minimum > 1 && from.pod.controller().is_none() {
        return Err(Obstacle::rejected(format!(
            "annotation {MIN_MEMBERS} groups the pods of a controller, and this pod has none"
        )));
    }
    Ok(Roster { run_labels: &["batch.kubernetes.io/controller-uid"], ..Roster::of(minimum) }.into())
}
