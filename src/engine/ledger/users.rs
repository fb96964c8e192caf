//! The limits that a queue sets for users and groups, and the groups that users are in.

use std::time::Duration;

use foldhash::HashMap;

use crate::config::{Limit, User};
use crate::engine::api::Time;
use crate::resource::Name;

const ANYONE: &str = "*";
const GROUPS_KEPT_FOR: Duration = Duration::from_secs(300);

/// The `limits` of one queue, by name.
#[derive(Clone, Default)]
pub(super) struct QueueLimits {
    entries: Vec<Limit>,
    users: HashMap<Name, usize>,
    /// The entry, and the position of the name among all the groups listed.
    groups: HashMap<Name, (usize, usize)>,
}

impl QueueLimits {
    pub fn new(entries: &[Limit]) -> Self {
        let mut limits = Self { entries: entries.to_vec(), ..Self::default() };
        for (index, entry) in entries.iter().enumerate() {
            limits.users.extend(entry.users.iter().map(|user| (user.clone(), index)));
            for group in &entry.groups {
                limits.groups.insert(group.clone(), (index, limits.groups.len()));
            }
        }
        limits
    }

    pub fn of_user(&self, name: &Name) -> Option<&Limit> {
        self.entries.get(*self.users.get(name).or_else(|| self.users.get(ANYONE))?)
    }

    pub fn of_group(&self, name: &Name) -> Option<&Limit> {
        self.entries.get(self.groups.get(name)?.0)
    }

    pub fn group_for(&self, user: &User) -> Option<Name> {
        let listed =
            user.groups.iter().filter_map(|group| Some((self.groups.get(group)?.1, group)));
        let anyone = || self.groups.contains_key(ANYONE).then(|| ANYONE.into());
        listed.min().map(|(_, group)| group.clone()).or_else(anyone)
    }
}

/// The groups that users lately named, for their applications that name none.
#[derive(Clone, Default)]
pub(super) struct KnownGroups {
    by_user: HashMap<Name, (Vec<Name>, Time)>,
    next_sweep: Time,
}

impl KnownGroups {
    pub fn resolve(&mut self, user: &User, now: Time) -> User {
        let is_fresh = |seen: Time| now.since(seen) < GROUPS_KEPT_FOR;
        if now >= self.next_sweep {
            self.by_user.retain(|_, (_, seen)| is_fresh(*seen));
            self.next_sweep = now + GROUPS_KEPT_FOR / 10;
        }
        if !user.groups.is_empty() {
            self.by_user.insert(user.name.clone(), (user.groups.clone(), now));
            return user.clone();
        }
        let known = self.by_user.get(&user.name).filter(|(_, seen)| is_fresh(*seen));
        let groups = known.map_or_else(|| vec![user.name.clone()], |(groups, _)| groups.clone());
        User { name: user.name.clone(), groups }
    }
}
