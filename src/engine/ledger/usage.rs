//! What queues and users have used in the past, for the order under `share.halflife`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::state::Ledger;
use crate::engine::api::{PastUsage, Time};
use crate::engine::common::{AppId, QueueId};
use crate::resource::Name;

/// How often in a half-life every key catches up with the time that has passed.
const TICKS: u32 = 1024;
/// Shares of the cluster are added up as whole numbers of this, so that sums return to 0.
const SHARE_UNIT: f64 = 1e-12;
/// Less than this is forgotten.
const NEGLIGIBLE: f64 = 1e-9;

#[derive(Clone, Default)]
pub(super) struct Usage {
    /// By the queue's path, so that they outlast a dynamic queue, and the user or none.
    accounts: BTreeMap<(Name, Name), Account>,
    next_tick: Option<Time>,
}

#[derive(Clone, Copy, Default)]
struct Account {
    past: f64,
    /// `past` at the latest tick, which all of a user's applications sort by.
    past_at_tick: f64,
    current: i128,
    at: Time,
    half_life: Duration,
}

impl Account {
    fn advanced(self, now: Time) -> Self {
        let kept = (-now.since(self.at).div_duration_f64(self.half_life)).exp2();
        let past = self.past * kept + self.current as f64 * SHARE_UNIT * (1.0 - kept);
        Self { past, at: now.max(self.at), ..self }
    }
}

impl Usage {
    fn tick_soon(&mut self, now: Time, half_life: Duration) {
        let tick = now + (half_life / TICKS).max(Duration::from_nanos(1));
        self.next_tick = Some(self.next_tick.map_or(tick, |next| next.min(tick)));
    }
    fn open(&mut self, now: Time, owner: (Name, Name), half_life: Duration) -> &mut Account {
        self.tick_soon(now, half_life);
        let new = Account { half_life, ..Account::default() };
        let account = self.accounts.entry(owner).or_insert(new);
        *account = Account { half_life, ..account.advanced(now) };
        account
    }
}

fn units(share: f64) -> i128 {
    ((share / SHARE_UNIT) as i64).into()
}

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
        let (new, app) = (units(share(self)), &mut self.apps[id]);
        let account = self.usage.open(now, owner, half_life);
        account.current += new - std::mem::replace(&mut app.charged, new);
        app.past_use = account.past_at_tick;
    }

    /// Brings every account up to now, if that is due.
    pub fn tick_usage(&mut self, now: Time) {
        if self.usage.next_tick.take_if(|next| *next <= now).is_some() {
            self.usage.accounts.retain(|_, account| {
                *account = account.advanced(now);
                account.past_at_tick = account.past;
                account.current != 0 || account.past >= NEGLIGIBLE
            });
            if let Some(shortest) = self.usage.accounts.values().map(|it| it.half_life).min() {
                self.usage.tick_soon(now, shortest);
            }
            self.touch_shares();
        }
    }

    /// The half-lives may change, so all are charged afresh.
    pub(super) fn close_accounts(&mut self, now: Time) {
        for account in self.usage.accounts.values_mut() {
            *account = Account { current: 0, ..account.advanced(now) };
        }
        self.apps.iter_mut().for_each(|(_, app)| app.charged = 0);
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
