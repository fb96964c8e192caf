//! Charges queues and users for what they hold, as time passes.

use super::state::Ledger;
use super::usage::{Account, NEGLIGIBLE, TICKS, units};
use crate::engine::api::{PastUsage, Time};
use crate::engine::common::{AppId, QueueId};
use crate::resource::Name;

impl Ledger {
    /// Notes the share of the cluster that a queue has from now on.
    pub fn charge_queue(&mut self, now: Time, id: QueueId, share: impl Fn(&Self) -> f64) {
        let half_life = self.queues[id].parent.and_then(|it| self.queues[it].settings.half_life);
        if let Some(half_life) = half_life {
            let (share, owner) = (share(self), (self.queues[id].path.clone(), Name::default()));
            let account = self.usage.open(now, owner, half_life);
            account.current = units(share);
            // What it has now counts as used for one more tick, which orders queues between ticks.
            self.queues[id].past_use = account.past + share / f64::from(TICKS);
        }
    }

    /// Notes the share of the cluster that an application has from now on.
    pub fn charge_user(&mut self, now: Time, id: AppId, share: impl Fn(&Self) -> f64) {
        let Some(half_life) = self.leaf_of(id).settings.half_life else { return };
        let owner = (self.leaf_of(id).path.clone(), self.apps[id].user.name.clone());
        let new = units(share(self));
        let old = std::mem::replace(&mut self.usage.charged[id], new);
        let account = self.usage.open(now, owner, half_life);
        account.current += new - old;
        self.apps[id].past_use = account.past_at_tick;
    }

    /// Brings every account up to now, if that is due.
    pub fn tick_usage(&mut self, now: Time) {
        if self.usage.next_tick.is_some_and(|it| it <= now) && self.first_unsorted().is_none() {
            self.usage.accounts.retain(|_, account| {
                *account = account.advanced(now);
                account.past_at_tick = account.past;
                account.current != 0 || account.past >= NEGLIGIBLE
            });
            self.usage.pause(now);
            self.touch_shares();
        }
    }

    /// The half-lives may change, so all are charged afresh.
    pub(super) fn close_accounts(&mut self, now: Time) {
        for account in self.usage.accounts.values_mut() {
            *account = Account { current: 0, ..account.advanced(now) };
        }
        self.usage.charged = Default::default();
        self.touch_shares();
    }

    pub fn past_usage(&self, now: Time) -> impl Iterator<Item = PastUsage> {
        let accounts = self.usage.accounts.iter().map(move |(owner, it)| (owner, it.advanced(now)));
        accounts.filter(|(_, it)| it.past >= NEGLIGIBLE).map(|((queue, user), account)| PastUsage {
            partition: self.settings.name.clone(),
            queue: queue.clone(),
            user: user.clone(),
            share: account.past,
            at: account.at,
            half_life: account.half_life,
        })
    }

    pub fn restore_usage(&mut self, now: Time, usage: PastUsage) {
        let PastUsage { queue, user, share, at, half_life, .. } = usage;
        if share.is_finite() && share > 0.0 && !half_life.is_zero() {
            let stored = Account { past: share, at, half_life, ..Account::default() }.advanced(now);
            let account = self.usage.accounts.entry((queue, user)).or_default();
            *account =
                Account { current: account.current, past_at_tick: stored.past, at: now, ..stored };
            self.usage.tick_soon(now, half_life);
            self.touch_shares();
        }
    }
}
