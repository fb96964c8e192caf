//! Adds up what each user has in each queue as time passes, for reports.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;

use super::state::Ledger;
use crate::engine::api::{Account, Seconds, Termination, Time};
use crate::engine::collections::{Arena, Sign};
use crate::engine::common::{AccountId, AppId, AskId, Context, NodeId};
use crate::resource::{Kind, Kinds, Name, Total, Vector, in_units};

#[derive(Clone, Default)]
pub(super) struct Meter {
    accounts: Arena<AccountId, Open>,
    /// By queue and user.
    ids: BTreeMap<(Name, Name), AccountId>,
    /// The model of each allocation's GPUs, as it was counted in.
    models: HashMap<AskId, (Name, i128)>,
    /// The free room that is kept on each node, and for whom.
    kept: HashMap<NodeId, Vec<(AccountId, Total)>>,
}

/// Sums are amounts times nanoseconds.
#[derive(Clone, Default)]
struct Open {
    applications: u64,
    at: Time,
    running: Flow,
    idle: Flow,
    lost: Total,
    /// The sums for running, idle and lost, once they go by name.
    named: [BTreeMap<Name, i128>; 3],
    /// How much of each model runs, and its sum.
    models: BTreeMap<Name, (i128, i128)>,
    starts: u64,
    waited: Duration,
    longest_wait: Duration,
}

#[derive(Clone, Default)]
struct Flow {
    now: Total,
    sum: Total,
}

fn nanos(span: Duration) -> i128 {
    span.as_nanos() as i128
}

fn over(
    amounts: impl Iterator<Item = (Kind, i128)>,
    span: Duration,
) -> impl Iterator<Item = (Kind, i128)> {
    amounts.map(move |(kind, amount)| (kind, amount.saturating_mul(nanos(span))))
}

impl Open {
    fn name_sums(&mut self, kinds: &Kinds) {
        let sums = [&mut self.running.sum, &mut self.idle.sum, &mut self.lost].map(std::mem::take);
        for (sums, named) in sums.iter().zip(&mut self.named) {
            for (kind, sum) in sums.iter().filter(|(kind, _)| kinds.device_of(*kind).is_none()) {
                let entry = named.entry(kinds.name(kind).clone()).or_default();
                *entry = entry.saturating_add(sum);
            }
        }
    }

    fn advance(&mut self, now: Time) -> &mut Self {
        let span = now.since(self.at);
        if !span.is_zero() {
            self.at = now;
            for flow in [&mut self.running, &mut self.idle] {
                flow.sum.add(over(flow.now.iter(), span));
            }
            for (amount, sum) in self.models.values_mut() {
                *sum = sum.saturating_add(amount.saturating_mul(nanos(span)));
            }
        }
        self
    }
}

impl Ledger {
    /// Joins an application to the account of its queue and user, or takes it out.
    pub(super) fn count_account(&mut self, id: AppId, sign: Sign) {
        let (meter, app) = (&mut self.meter, &mut self.apps[id]);
        if sign == Sign::Plus {
            let owner = (self.queues[app.queue].path.clone(), app.user.name.clone());
            app.account =
                *meter.ids.entry(owner).or_insert_with(|| meter.accounts.insert(Open::default()));
        }
        sign.step(&mut meter.accounts[app.account].applications);
    }

    /// Counts an allocation in or out. `model` names that of its GPUs, with their amount.
    pub fn meter_placed(
        &mut self,
        now: Time,
        id: AskId,
        size: &Vector,
        model: Option<(Name, i128)>,
        sign: Sign,
    ) {
        let ask = &self.asks[id];
        let account = self.meter.accounts[self.apps[ask.app].account].advance(now);
        if ask.flags.placeholder {
            return account.idle.now.add_times(size.iter(), sign.times());
        }
        account.running.now.add_times(size.iter(), sign.times());
        let model = match sign {
            Sign::Plus => model.inspect(|model| _ = self.meter.models.insert(id, model.clone())),
            Sign::Minus if self.meter.models.is_empty() => None,
            Sign::Minus => self.meter.models.remove(&id),
        };
        if let Some((name, amount)) = model {
            account.models.entry(name).or_default().0 += amount * i128::from(sign.times());
        }
    }

    /// An allocation has been counted in for the first time.
    pub fn meter_start(&mut self, cx: &Context, id: AskId, size: &Vector, runs_already: bool) {
        let ask = &self.asks[id];
        let (app, Some(placement)) = (&mut self.apps[ask.app], ask.placement()) else { return };
        let account = &mut self.meter.accounts[app.account];
        if !std::mem::replace(&mut app.has_started, true) && !runs_already {
            let wait = cx.now.since(app.created);
            account.starts += 1;
            (account.waited, account.longest_wait) =
                (account.waited.saturating_add(wait), account.longest_wait.max(wait));
        }
        // It ran on while no engine was counting.
        let Some(counted_until) = cx.counted_until.filter(|_| runs_already) else { return };
        let since = if ask.marks.start_is_unknown { ask.created } else { placement.since };
        let missed = cx.now.since(since.max(counted_until));
        let flow = if ask.flags.placeholder { &mut account.idle } else { &mut account.running };
        flow.sum.add(over(size.iter(), missed));
        if let Some((name, amount)) = self.meter.models.get(&id) {
            account.models.entry(name.clone()).or_default().1 += amount * nanos(missed);
        }
    }

    /// An allocation is about to go for good.
    pub fn meter_end(&mut self, now: Time, id: AskId, size: &Vector) {
        let ask = &self.asks[id];
        let victim = ask.placement().filter(|it| it.releasing == Some(Termination::Preempted));
        if let Some(placement) = victim.filter(|_| !ask.flags.placeholder) {
            let account = &mut self.meter.accounts[self.apps[ask.app].account];
            account.lost.add(over(size.iter(), now.since(placement.since)));
        }
    }

    /// Says anew how much of a node's free room is kept, and for whom.
    pub fn meter_kept(&mut self, now: Time, node: NodeId, kept: Vec<(AppId, Total)>) {
        let new: Vec<_> = kept.into_iter().map(|(app, it)| (self.apps[app].account, it)).collect();
        let old = self.meter.kept.remove(&node).unwrap_or_default();
        for (entries, sign) in [(&old, Sign::Minus), (&new, Sign::Plus)] {
            for (account, amounts) in entries {
                let idle = &mut self.meter.accounts[*account].advance(now).idle;
                idle.now.add_times(amounts.iter(), sign.times());
            }
        }
        self.meter.kept.extend((!new.is_empty()).then_some((node, new)));
    }

    /// Keeps the sums by name, so that kinds which only they mention can be forgotten.
    pub fn name_metered_kinds(&mut self, kinds: &Kinds) {
        self.meter.accounts.iter_mut().for_each(|(_, open)| open.name_sums(kinds));
    }

    /// Empties the accounts, and closes those that no application has.
    pub fn take_accounts(&mut self, now: Time, kinds: &Kinds) -> Vec<Account> {
        let seconds = |name: &Name, sum: i128| (name.clone(), in_units(name, sum as f64) / 1e9);
        let in_seconds = |sums: BTreeMap<Name, i128>| -> Seconds {
            sums.iter().map(|(name, sum)| seconds(name, *sum)).collect()
        };
        let (Meter { accounts, ids, .. }, mut taken) = (&mut self.meter, Vec::new());
        ids.retain(|(queue, user), id| {
            let open = accounts[*id].advance(now);
            open.name_sums(kinds);
            let [mut used, idle, lost] = std::mem::take(&mut open.named).map(in_seconds);
            open.models.retain(|name, (amount, sum)| {
                used.extend((*sum != 0).then(|| seconds(name, std::mem::take(sum))));
                *amount != 0
            });
            let account = Account {
                partition: self.settings.name.clone(),
                queue: queue.clone(),
                user: user.clone(),
                used,
                lost,
                idle,
                starts: std::mem::take(&mut open.starts),
                waited_seconds: std::mem::take(&mut open.waited).as_secs_f64(),
                longest_wait_seconds: std::mem::take(&mut open.longest_wait).as_secs_f64(),
            };
            let is_blank =
                [&account.used, &account.lost, &account.idle].iter().all(|it| it.is_empty());
            taken.extend((!is_blank || account.starts > 0).then_some(account));
            let stays = open.applications > 0;
            if !stays {
                accounts.remove(*id);
            }
            stays
        });
        taken
    }
}
