//! Which of a queue's `limits` binds a user or a group.

use foldhash::HashMap;

use super::acl::WILDCARD;
use super::{Limit, User};
use crate::resource::Name;

/// The `limits` of one queue, by name.
#[derive(Clone, Debug, Default)]
pub(crate) struct QueueLimits {
    entries: Vec<Limit>,
    /// The index of each user's entry.
    users: HashMap<Name, usize>,
    groups: HashMap<Name, ListedGroup>,
}

#[derive(Clone, Copy, Debug)]
struct ListedGroup {
    entry: usize,
    /// How many groups the file lists before it in this queue.
    position: usize,
}

impl QueueLimits {
    pub fn new(entries: &[Limit]) -> Self {
        let mut limits = Self { entries: entries.to_vec(), ..Self::default() };
        for (entry, limit) in entries.iter().enumerate() {
            limits.users.extend(limit.users.iter().map(|user| (user.clone(), entry)));
            for group in &limit.groups {
                let position = limits.groups.len();
                limits.groups.insert(group.clone(), ListedGroup { entry, position });
            }
        }
        limits
    }

    pub fn entries(&self) -> &[Limit] {
        &self.entries
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The user's own entry, or else that of `*`.
    pub fn of_user(&self, name: &str) -> Option<&Limit> {
        self.entries.get(*self.users.get(name).or_else(|| self.users.get(WILDCARD))?)
    }

    /// For a group that [`Self::group_for`] gave.
    pub fn of_group(&self, name: &str) -> Option<&Limit> {
        self.entries.get(self.groups.get(name)?.entry)
    }

    /// The first listed group that the user is in, or else `*` if that is listed. An application
    /// is charged to the group of the nearest queue that gives one, from its leaf up.
    pub fn group_for(&self, user: &User) -> Option<Name> {
        let listed = |group| Some((self.groups.get(group)?.position, group));
        let first = user.groups.iter().filter_map(listed).min();
        let anyone = || self.groups.contains_key(WILDCARD).then(|| WILDCARD.into());
        first.map(|(_, group)| group.clone()).or_else(anyone)
    }
}
