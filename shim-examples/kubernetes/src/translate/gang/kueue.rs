//! Kueue: each pod of a group has its name and its size.

use super::group::{Dialect, Group, Source};
use super::roster::{Made, Roster, Task};
use crate::objects::Meta;
use crate::translate::Obstacle;

const NAME: &str = "kueue.x-k8s.io/pod-group-name";
const TOTAL: &str = "kueue.x-k8s.io/pod-group-total-count";
/// The first pod is admitted for all, and the others may wait for it, as in a StatefulSet.
const FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";

pub(super) const DIALECT: Dialect = Dialect { name, read };

fn name(pod: &Meta) -> Option<(&str, &str)> {
    Some(("kueue", pod.label(NAME).or(pod.annotation(NAME))?))
}

fn read(from: Source) -> Result<Group, Obstacle> {
    let members = from.count_in(TOTAL)?;
    let mut roster = Roster::of(members);
    if from.pod.annotation(FAST_ADMISSION) == Some("true") {
        roster.tasks.insert(String::new(), Task { members, made: Made::BehindFirst(members) });
    }
    Ok(roster.into())
}
