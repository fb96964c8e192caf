//! Limits on users and groups.

use std::collections::{HashMap, HashSet};

use super::acl::{WILDCARD, check_identity};
use super::field::{Field, Reading, quoted};
use super::{ConfigError, Limit, QueueConfig, resources};
use crate::resource::Name;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    User,
    Group,
}

/// One ancestor's limits, by name.
pub struct LimitsAbove<'a> {
    path: &'a str,
    by_name: HashMap<(Kind, &'a str), &'a Limit>,
}

impl<'a> LimitsAbove<'a> {
    pub fn new(queue: &'a QueueConfig) -> Self {
        let by_name = queue.limits.iter().flat_map(|limit| {
            let users = limit.users.iter().map(|name| (Kind::User, name.as_str()));
            let groups = limit.groups.iter().map(|name| (Kind::Group, name.as_str()));
            users.chain(groups).map(move |key| (key, limit))
        });
        Self { path: &queue.path, by_name: by_name.collect() }
    }
}

pub fn read<'a>(
    field: &Field<'_>,
    queue: &QueueConfig,
    ancestors: impl Iterator<Item = &'a LimitsAbove<'a>> + Clone,
    reading: &mut Reading,
) -> Result<Vec<Limit>, ConfigError> {
    let ancestors = ancestors.filter(|above| !above.by_name.is_empty());
    let (mut seen_users, mut seen_groups) = (HashSet::new(), HashSet::new());
    let mut limits = Vec::new();
    for field in field.list()? {
        let keys = ["limit", "users", "groups", "maxresources", "maxapplications"];
        let [description, users, groups, amounts, applications] = field.record(keys, reading)?;
        description.text()?;
        let limit = Limit {
            users: read_names(&users, Kind::User, &mut seen_users)?,
            groups: read_names(&groups, Kind::Group, &mut seen_groups)?,
            max_resources: resources::read(&amounts, reading)?,
            max_applications: applications.count()?,
        };
        field.require(
            !limit.users.is_empty() || !limit.groups.is_empty(),
            || "a limit needs users or groups",
        )?;
        if limit.max_resources.is_empty() {
            field.require(
                limit.max_applications > 0,
                || "a limit needs maxresources or maxapplications",
            )?;
        } else {
            amounts.require(
                resources::any_positive(&limit.max_resources),
                || "at least one amount must be above 0",
            )?;
        }
        if let Some(excess) = resources::excess(&limit.max_resources, &queue.max) {
            return Err(amounts.error(format!("{excess} max of the queue")));
        }
        let most = queue.max_applications;
        applications.require(most == 0 || limit.max_applications <= most, || {
            format!("{} is above the queue's maxapplications of {most}", limit.max_applications)
        })?;

        let ancestors: Vec<_> = ancestors.clone().collect();
        let comparisons = ancestors.len() * (1 + limit.max_resources.iter().len());
        for (kind, names) in [(Kind::User, &limit.users), (Kind::Group, &limit.groups)] {
            reading.inherit(&field, names.len() * comparisons * size_of::<i64>())?;
            for name in names {
                check_below(&limit, kind, name, &ancestors, [&amounts, &applications])?;
            }
        }
        limits.push(limit);
    }
    Ok(limits)
}

/// `seen` holds the names of this kind in the queue's earlier entries.
fn read_names<'a>(
    field: &Field<'a>,
    kind: Kind,
    seen: &mut HashSet<&'a str>,
) -> Result<Vec<Name>, ConfigError> {
    let mut names = Vec::new();
    for field in field.list()? {
        let name = field.text()?.trim();
        field.require(!seen.contains(name), || {
            format!("{} already has a limit on this queue", quoted(name))
        })?;
        if name == WILDCARD {
            field.require(
                kind == Kind::User || !seen.is_empty(),
                || "the group \"*\" needs a limit for a named group before it",
            )?;
        } else {
            check_identity(name).map_err(|cause| field.error(cause))?;
            field.require(!seen.contains(WILDCARD), || {
                format!("{} must come before \"*\"", quoted(name))
            })?;
        }
        seen.insert(name);
        names.push(name.into());
    }
    Ok(names)
}

/// A name is bound by its own limits above, or else by the wildcard's.
fn check_below(
    limit: &Limit,
    kind: Kind,
    name: &str,
    ancestors: &[&LimitsAbove<'_>],
    [amounts, applications]: [&Field<'_>; 2],
) -> Result<(), ConfigError> {
    let is_listed = ancestors.iter().any(|above| above.by_name.contains_key(&(kind, name)));
    let bound_as = if is_listed { name } else { WILDCARD };
    for above in ancestors {
        let Some(bound) = above.by_name.get(&(kind, bound_as)) else { continue };
        let source = || format!("that {} allows {}", above.path, quoted(bound_as));
        if let Some(excess) = resources::excess(&limit.max_resources, &bound.max_resources) {
            return Err(amounts.error(format!("for {}, {excess} {}", quoted(name), source())));
        }
        let most = bound.max_applications;
        applications.require(most == 0 || (1..=most).contains(&limit.max_applications), || {
            format!("for {}, must be from 1 to the {most} {}", quoted(name), source())
        })?;
    }
    Ok(())
}
