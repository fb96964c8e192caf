//! Users, their groups, and the limits that they are charged to.

use std::time::Duration;

use foldhash::HashMap;

use super::applications::AppId;
use super::meters::{Meter, MeterOwner};
use super::{Partition, QueueId};
use crate::config::{Limit, User};
use crate::engine::Time;
use crate::engine::collections::Sign;
use crate::resource::{Name, Total};

const ANYONE: &str = "*";
const GROUPS_KEPT_FOR: Duration = Duration::from_secs(300);

/// The `limits` of one queue, by name.
#[derive(Default)]
pub(super) struct QueueLimits {
    entries: Vec<Limit>,
    users: HashMap<Name, usize>,
    /// The entry, and the place of the name among all the groups listed.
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

    fn of(&self, owner: &MeterOwner) -> Option<&Limit> {
        let index = match owner {
            MeterOwner::Queue => return None,
            MeterOwner::User(name) => *self.users.get(name).or_else(|| self.users.get(ANYONE))?,
            MeterOwner::Group(name) => self.groups.get(name)?.0,
        };
        self.entries.get(index)
    }

    fn group_for(&self, user: &User) -> Option<Name> {
        let listed =
            user.groups.iter().filter_map(|group| Some((self.groups.get(group)?.1, group)));
        let anyone = || self.groups.contains_key(ANYONE).then(|| ANYONE.into());
        listed.min().map(|(_, group)| group.clone()).or_else(anyone)
    }
}

/// The groups that users lately named, for their applications that name none.
#[derive(Default)]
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

impl Partition {
    /// Charges an application, and what it has, to the limits on its path.
    pub(super) fn attach_limits(&mut self, id: AppId) {
        let app = &self.apps[id];
        let limited = self.path(app.queue).filter(|(_, queue)| !queue.limits.entries.is_empty());
        let group = limited.clone().find_map(|(_, queue)| queue.limits.group_for(&app.user));

        let owners =
            [Some(MeterOwner::User(app.user.name.clone())), group.clone().map(MeterOwner::Group)];
        let queues: Vec<QueueId> = limited.map(|(queue, _)| queue).collect();

        let leaving = self.leaving_of(id);
        let app = &mut self.apps[id];
        app.group = group;
        for (queue, owner) in
            queues.iter().flat_map(|queue| owners.iter().flatten().map(|owner| (*queue, owner)))
        {
            let Some(limit) = self.queues[queue].limits.of(owner) else { continue };
            let meter_id = *self.limit_meters.entry((queue, owner.clone())).or_insert_with(|| {
                let mut meter = Meter::new(queue, owner.clone());
                meter.max = self.cluster.kinds.limit(&limit.max_resources);
                meter.max_applications = limit.max_applications;
                self.meters.insert(meter)
            });
            let meter = &mut self.meters[meter_id];
            meter.members += 1;
            meter.running += u64::from(app.has_slot);
            meter.used.add(app.allocated.iter());
            meter.leaving.add(leaving.iter());
            app.meters.push(meter_id);
        }
    }

    fn leaving_of(&self, id: AppId) -> Total {
        let app = &self.apps[id];
        let asks = app.asks.iter().take_while(|_| app.unconfirmed > 0).map(|ask| &self.asks[*ask]);
        asks.filter(|ask| ask.is_leaving())
            .flat_map(|ask| self.cluster.shapes[ask.shape].size.iter())
            .collect()
    }

    pub(super) fn detach_limits(&mut self, id: AppId) {
        let leaving = self.leaving_of(id);
        let app = &mut self.apps[id];
        for meter_id in app.meters.drain(self.queues[app.queue].depth + 1..) {
            let meter = &mut self.meters[meter_id];
            meter.running -= u64::from(app.has_slot);
            meter.used.subtract(app.allocated.iter());
            meter.leaving.subtract(leaving.iter());
            Sign::Minus.step(&mut meter.members);
            if meter.members == 0 {
                let meter = self.meters.remove(meter_id);
                self.limit_meters.remove(&(meter.queue, meter.owner));
            }
        }
    }
}
