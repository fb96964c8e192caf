//! Gangs. Each way of asking for one is a *dialect*, and has one file here.
//!
//! YuniKorn's annotation describes the members, and yields a `GangSpec` at once. The
//! other dialects only count them: each yields a `Group`, and the `GangSpec` follows
//! from the group's pods.

mod controller;
mod domains;
mod group;
mod job_set;
mod kueue;
mod leader_worker_set;
mod plugins;
mod record;
mod roster;
mod spec;
mod status;
#[cfg(test)]
mod tests;
mod volcano;
mod yunikorn;

pub use self::domains::{part, topology};
pub use self::group::Group;
use self::group::{Dialect, Source};
pub use self::record::{Layout, RECORD, Record};
pub use self::roster::Muster;
pub use self::spec::{GangSpec, STAND_IN, TaskGroup};
pub use self::status::{Members, PodGroup};
pub use self::yunikorn::{declared, is_declared, is_spoken};
use super::Obstacle;
use super::settings::Settings;
use crate::objects::{Cluster, Meta, Object, Owner, qualified};

/// A pod that speaks several is read in the first.
const NAMED: [Dialect; 4] =
    [volcano::DIALECT, plugins::DIALECT, kueue::DIALECT, controller::DIALECT];
/// These are gangs without being asked, and come after those.
const SETS: [Dialect; 2] = [leader_worker_set::DIALECT, job_set::DIALECT];

/// Labels and annotations that name a group which no dialect reads.
const UNREAD: [&str; 4] = [
    "pod-group.scheduling.sigs.k8s.io",
    "pod-group.scheduling.sigs.k8s.io/name",
    "gang.scheduling.koordinator.sh/name",
    "pod-group-name",
];

/// A group, as one of its pods names it.
#[derive(Clone, Copy)]
struct Mention<'a> {
    dialect: &'static Dialect,
    kind: &'a str,
    name: &'a str,
    pod: &'a Meta,
}

impl<'a> Mention<'a> {
    fn among(dialects: &'static [Dialect], pod: &'a Meta) -> Option<Self> {
        dialects.iter().find_map(|dialect| {
            (dialect.name)(pod).map(|(kind, name)| Self { dialect, kind, name, pod })
        })
    }

    /// The group that decides its gang, and then its set if that is another.
    fn all(pod: &'a Meta) -> impl Iterator<Item = Self> {
        let both = [Self::among(&NAMED, pod), Self::among(&SETS, pod)];
        both.into_iter().flatten().filter(|_| !yunikorn::is_spoken(pod))
    }

    fn id(self) -> String {
        id(self.kind, &self.pod.namespace, self.name)
    }

    fn read(self, cluster: &Cluster, settings: &Settings) -> Result<Group, Obstacle> {
        (self.dialect.read)(Source { cluster, settings, pod: self.pod, name: self.name })
    }

    fn application(self, group: Option<Group>) -> String {
        let whole = format!("{}/{}", self.kind.to_ascii_lowercase(), self.name);
        match group.map(|it| it.roster.part).filter(|part| !part.is_empty()) {
            Some(part) => format!("{whole}/{part}"),
            None => whole,
        }
    }
}

fn id(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind}/{namespace}/{name}")
}

/// The ids of the groups that a pod is in. The first decides its gang.
pub fn group_ids(pod: &Meta) -> impl Iterator<Item = String> {
    Mention::all(pod).map(Mention::id)
}

pub fn is_grouped(pod: &Meta) -> bool {
    Mention::all(pod).next().is_some()
}

pub fn job_set_id(set: &Meta) -> String {
    id(job_set::KIND, &set.namespace, &set.name)
}

pub fn leader_worker_set_id(set: &Meta) -> String {
    id(leader_worker_set::KIND, &set.namespace, &set.name)
}

/// The group that a pod names. If that cannot be read, the pod must not run without it.
pub fn group(
    cluster: &Cluster,
    settings: &Settings,
    pod: &Meta,
) -> Result<Option<Group>, Obstacle> {
    if settings.gangs_disabled || yunikorn::is_spoken(pod) {
        return Ok(None);
    }
    let mut mentions = Mention::all(pod);
    let Some(first) = mentions.next() else {
        return names_none(cluster, pod).map(|()| None);
    };
    let mut group = first.read(cluster, settings)?;
    // A PodGroup also counts pods that its set makes only after others have run.
    if let Some(set) = mentions.next().filter(|_| pod.annotation(controller::MIN_MEMBERS).is_none())
        && let Ok(set) = set.read(cluster, settings)
        && set.roster.is_staged
    {
        let (topology, min_resources) = (set.topology.or(group.topology), set.min_resources);
        group = Group { roster: set.roster, topology, min_resources, ..group };
    }
    Ok(Some(group))
}

/// Holds a pod that asks for a gang in a way that no dialect reads.
fn names_none(cluster: &Cluster, pod: &Meta) -> Result<(), Obstacle> {
    if let Some(key) =
        UNREAD.into_iter().find(|key| pod.label(key).or(pod.annotation(key)).is_some())
    {
        return Err(Obstacle::unsupported(format_args!("the group named by {key}")));
    }
    let Some(job) = cluster.job_of(pod).map(|job| &job.metadata) else { return Ok(()) };
    let sizes = [controller::MIN_MEMBERS, "scheduling.volcano.sh/group-min-member"];
    match sizes.into_iter().find(|key| job.annotation(key).is_some_and(|size| size != "1")) {
        Some(key) => Err(Obstacle::rejected(format!(
            "Job {:?} has the annotation {key}; to be a gang, it needs {} in its pod template",
            job.name,
            controller::MIN_MEMBERS
        ))),
        None => Ok(()),
    }
}

/// The application that all pods of the pod's gang share, if it names a group.
pub fn application(cluster: &Cluster, settings: &Settings, pod: &Meta) -> Option<String> {
    let first = Mention::all(pod).next().filter(|_| !settings.gangs_disabled)?;
    Some(first.application(group(cluster, settings, pod).ok().flatten()))
}

/// The same by its JobSet or LeaderWorkerSet alone, whose pods have several controllers.
pub fn set_application(cluster: &Cluster, settings: &Settings, pod: &Meta) -> Option<String> {
    Mention::among(&SETS, pod).map(|set| set.application(set.read(cluster, settings).ok()))
}

/// What the user of a gang's pod looks at: its set, else its controller, else its PodGroup.
pub fn owner(cluster: &Cluster, pod: &Meta) -> Option<Owner> {
    let set = Mention::among(&SETS, pod).and_then(|set| {
        let key = qualified(&pod.namespace, set.name);
        match set.kind {
            job_set::KIND => Some(cluster.job_sets.get(&key)?.as_owner("JobSet")),
            _ => Some(cluster.leader_worker_sets.get(&key)?.as_owner("LeaderWorkerSet")),
        }
    });
    let group = || Some(PodGroup::find(cluster, &group_ids(pod).next()?)?.as_owner());
    set.or_else(|| pod.controller().cloned()).or_else(group)
}
