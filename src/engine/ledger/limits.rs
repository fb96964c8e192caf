//! Charges applications to the quotas of their users and groups, which last while they have members.

use super::queue::{Quota, QuotaOwner};
use super::state::Ledger;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, QuotaId, Quotas};
use crate::resource::{Kinds, Name, Total};

impl Ledger {
    /// Charges an application to the limits on its path, as they now stand. `leaving` is part of
    /// what it has. Returns the quotas that it had, which it must be discharged from.
    pub fn attach_limits(&mut self, kinds: &mut Kinds, id: AppId, leaving: &Total) -> Quotas {
        let (had, app) = (self.take_limits(id), &self.apps[id]);
        let group = self.path(app.queue).find_map(|(_, queue)| queue.limits.group_for(&app.user));
        let (mut at, app) = (Some(app.queue), &mut self.apps[id]);
        while let Some(queue) = at {
            let limits = &self.queues[queue].limits;
            let user = limits.of_user(&app.user.name);
            let user = user.map(|limit| (QuotaOwner::User(app.user.name.clone()), limit));
            let of_group =
                |name: &Name| Some((QuotaOwner::Group(name.clone()), limits.of_group(name)?));
            for (owner, limit) in user.into_iter().chain(group.as_ref().and_then(of_group)) {
                let known = self.limits.entry((queue, owner.clone()));
                let new = || self.quotas.insert(Quota { queue, owner, ..Quota::default() });
                let quota_id = *known.or_insert_with(new);
                let quota = &mut self.quotas[quota_id];
                (quota.max, quota.max_applications) =
                    (kinds.limit(&limit.max_resources), limit.max_applications);
                quota.members.count(id, Sign::Plus);
                quota.running += u64::from(app.has_slot);
                quota.used.add(app.allocated.iter());
                quota.leaving.add(leaving.iter());
                app.quotas.push(quota_id);
            }
            at = self.queues[queue].parent;
        }
        app.group = group;
        had
    }

    /// For an application that has nothing leaving.
    pub(super) fn detach_limits(&mut self, id: AppId) {
        self.take_limits(id).into_iter().for_each(|it| self.discharge(id, it, &Total::default()));
    }

    fn take_limits(&mut self, id: AppId) -> Quotas {
        let app = &mut self.apps[id];
        app.quotas.drain(self.queues[app.queue].depth + 1..).collect()
    }

    pub fn discharge(&mut self, app: AppId, id: QuotaId, leaving: &Total) {
        self.quotas[id].members.count(app, Sign::Minus);
        let (app, quota) = (&self.apps[app], &mut self.quotas[id]);
        quota.running -= u64::from(app.has_slot);
        quota.used.subtract(app.allocated.iter());
        quota.leaving.subtract(leaving.iter());
        if quota.members.counts().is_empty() {
            let quota = self.quotas.remove(id);
            self.limits.remove(&(quota.queue, quota.owner));
        }
    }
}
