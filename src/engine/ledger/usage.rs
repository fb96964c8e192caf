//! What queues and users have used in the past, for the order under `share.halflife`.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::api::Time;
use crate::engine::collections::SideTable;
use crate::engine::common::AppId;
use crate::resource::Name;

/// How often in a half-life every key catches up with the time that has passed.
pub(super) const TICKS: u32 = 1024;
/// Shares of the cluster are added up as whole numbers of this, so that sums return to 0.
const SHARE_UNIT: f64 = 1e-12;
/// Less than this is forgotten.
pub(super) const NEGLIGIBLE: f64 = 1e-9;

#[derive(Clone, Default)]
pub(super) struct Usage {
    /// By the queue's path, so that they outlast a dynamic queue, and the user or none.
    pub accounts: BTreeMap<(Name, Name), Account>,
    /// What each application adds to its user's account.
    pub charged: SideTable<AppId, i128>,
    pub next_tick: Option<Time>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Account {
    pub past: f64,
    /// `past` at the latest tick, which all of a user's applications sort by.
    pub past_at_tick: f64,
    pub current: i128,
    pub at: Time,
    pub half_life: Duration,
}

impl Account {
    pub fn advanced(self, now: Time) -> Self {
        let kept = (-now.since(self.at).div_duration_f64(self.half_life)).exp2();
        let past = self.past * kept + self.current as f64 * SHARE_UNIT * (1.0 - kept);
        Self { past, at: now.max(self.at), ..self }
    }
}

impl Usage {
    pub fn tick_soon(&mut self, now: Time, half_life: Duration) {
        let tick = now + (half_life / TICKS).max(Duration::from_nanos(1));
        self.next_tick = Some(self.next_tick.map_or(tick, |next| next.min(tick)));
    }

    /// The next tick counts from now, so that sorting leaves time for other work however long it takes.
    pub fn pause(&mut self, now: Time) {
        self.next_tick = None;
        if let Some(shortest) = self.accounts.values().map(|it| it.half_life).min() {
            self.tick_soon(now, shortest);
        }
    }

    pub fn open(&mut self, now: Time, owner: (Name, Name), half_life: Duration) -> &mut Account {
        self.tick_soon(now, half_life);
        let new = Account { half_life, ..Account::default() };
        let account = self.accounts.entry(owner).or_insert(new);
        *account = Account { half_life, ..account.advanced(now) };
        account
    }
}

pub(super) fn units(share: f64) -> i128 {
    ((share / SHARE_UNIT) as i64).into()
}
