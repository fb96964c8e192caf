//! The groups that users are in.

use std::time::Duration;

use foldhash::HashMap;

use crate::config::User;
use crate::engine::api::Time;
use crate::resource::Name;

const GROUPS_KEPT_FOR: Duration = Duration::from_secs(300);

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
