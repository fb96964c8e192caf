//! What every dialect that counts its pods yields.

use super::roster::Roster;
use super::spec::MEMBERS_MAX;
use crate::objects::{Amounts, Cluster, Meta, Object, Store, qualified};
use crate::proto::si;
use crate::translate::Obstacle;
use crate::translate::request::Resources;
use crate::translate::settings::Settings;

pub(super) struct Dialect {
    /// The kind and the name of the pod's group, if the pod speaks this dialect.
    pub name: fn(&Meta) -> Option<(&str, &str)>,
    pub read: fn(Source) -> Result<Group, Obstacle>,
}

/// What a group is read from.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    /// Any one of its pods.
    pub pod: &'a Meta,
    pub name: &'a str,
}

impl Source<'_> {
    /// The object that has the group's name.
    pub fn find<'s, T: Object>(self, kind: &str, among: &'s Store<T>) -> Result<&'s T, Obstacle> {
        let found = among.get(&qualified(&self.pod.namespace, self.name)).map(AsRef::as_ref);
        found.ok_or_else(|| {
            let (name, api) = (self.name, T::API);
            Obstacle::waiting(format!(
                "its {kind} {name:?} of {api} does not exist, or cannot be read"
            ))
        })
    }

    pub fn count_in(self, annotation: &str) -> Result<usize, Obstacle> {
        count(
            format_args!("annotation {annotation}"),
            self.pod.annotation(annotation).unwrap_or(""),
        )
    }
}

#[derive(Debug, Default)]
pub struct Group {
    pub roster: Roster,
    /// What it will come to need, with the pods that are made only once it runs.
    pub min_resources: Resources,
    pub queue: String,
    /// Takes the place of each pod's own.
    pub priority: Option<i32>,
    pub topology: Option<si::GangTopology>,
    /// What it asks for that has no effect.
    pub ignored: Option<String>,
}

impl From<Roster> for Group {
    fn from(roster: Roster) -> Self {
        Self { roster, ..Self::default() }
    }
}

/// A number of members, as an object or an annotation gives it.
pub(super) fn count(what: impl std::fmt::Display, given: impl ToString) -> Result<usize, Obstacle> {
    let text = given.to_string();
    let count = text.trim().parse().ok().filter(|count| *count <= MEMBERS_MAX);
    count.ok_or_else(|| {
        Obstacle::rejected(format!(
            "{what}: {text:?} is not a number of pods from 0 to {MEMBERS_MAX}"
        ))
    })
}

/// Volcano's controller adds the names of a ResourceQuota, which no node offers.
pub(super) fn node_resources(amounts: &Amounts) -> Resources {
    let is_for_quota =
        |name: &str| ["count/", "requests.", "limits."].iter().any(|it| name.starts_with(it));
    let mut kept = Amounts::default();
    for (name, amount) in amounts.iter().filter(|(name, _)| !is_for_quota(name)) {
        kept.set(name, amount);
    }
    Resources::of(&kept)
}
