//! When the work in an owner's way is expected to have ended.
//!
//! Every span of time here is a multiple of the cluster's typical run or of the owner's wait.

use std::time::Duration;

use foldhash::HashMap;

use super::gate::Gate;
use super::rights::Rights;
use super::view::View;
use crate::engine::api::Time;
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind, Outlook};
use crate::engine::ledger::Ask;
use crate::engine::nodes::{Capacity, Resident};
use crate::resource::{Kind, Quantities, Total};

/// After how many typical runs work is overdue, and for how many a reservation trusts estimates.
const PATIENCE: u32 = 4;
/// Work that outruns its estimate is expected to run this many times as long.
const OVERRUN: u32 = 4;

/// When something that runs will be out of the way.
#[derive(Clone, Copy, PartialEq)]
enum End {
    /// It has declared this, or is on its way out.
    Certain(Time),
    Estimated(Time),
    /// It has run for long already and declared no end, so it may be a service.
    Lasting(Time),
    Unknown,
    /// The owner may evict it.
    OnDemand,
}

/// Something that runs, as one owner sees it.
#[derive(Clone)]
pub(super) struct Stay {
    end: End,
    pub since: Time,
    pub size: Total,
}

/// A ticket that waits for room.
pub(super) struct Owner<'a> {
    pub view: View<'a>,
    pub id: TicketId,
    /// Those that it will have at its moment.
    pub rights: Rights,
    pub waited: Duration,
    /// When it stops trusting estimates. `None` while there is nothing to estimate from.
    pub strict_at: Option<Time>,
}

/// `None` until something has ended.
pub(super) fn patience(view: View) -> Option<Duration> {
    view.ledger.typical_run().map(|typical| typical.saturating_mul(PATIENCE))
}

pub(crate) fn overdue_at(view: View, id: TicketId) -> Option<Time> {
    Some(view.waiting_since(id)? + view.leaf_of(id).settings.reservation_delay? + patience(view)?)
}

pub(super) fn is_overdue(view: View, id: TicketId) -> bool {
    overdue_at(view, id).is_some_and(|at| at <= view.cx.now)
}

impl<'a> Owner<'a> {
    pub fn new(view: View<'a>, id: TicketId) -> Self {
        let waited = view.cx.now.since(view.waiting_since(id).unwrap_or(view.cx.now));
        let trusts_from = match view.hold_of(id).map(|it| it.kind) {
            Some(HoldKind::Reservation { since, .. }) => since,
            // A claim binds only once it is overdue.
            _ if view.demand(id).runs.is_empty() => view.waiting_since(id).unwrap_or_default(),
            _ => view.cx.now,
        };
        let strict_at = patience(view).map(|patience| trusts_from + patience);
        let rights =
            Rights::after(view, id, |quota, kind| own_work_in_the_way(view, id, quota, kind));
        Self { view, id, rights, waited, strict_at }
    }

    pub fn trusts_estimates(&self) -> bool {
        self.strict_at.is_some_and(|at| self.view.cx.now < at)
    }

    /// It believes only the ends that are enforced.
    pub fn is_strict(&self) -> bool {
        self.strict_at.is_some_and(|at| at <= self.view.cx.now)
    }

    /// From what age work without a declared end is lasting.
    fn lasting_age(&self) -> Option<Duration> {
        Some(patience(self.view)?.max(self.waited / 2))
    }

    fn end_of(&self, ask: &Ask, size: &Quantities, since: Time) -> End {
        let (view, app, age) = (self.view, ask.app, self.view.cx.now.since(since));
        let bound = ask.run_time_bound().filter(|bound| *bound > age && !self.is_strict());
        let deadline = view[app].deadline.into_iter().chain(bound.map(|it| since + it)).min();
        let declared = view[app].spec.max_run_time.into_iter().chain(bound).min();
        let is_lasting = deadline.is_none() && self.lasting_age().is_some_and(|it| age > it);
        let estimate = (is_lasting || self.trusts_estimates()).then(|| {
            let mut span =
                view.ledger.estimate(app, size, declared)?.generous.max(Duration::from_nanos(1));
            while span <= age {
                span = span.saturating_mul(OVERRUN);
            }
            Some(since + span)
        });
        match (estimate.flatten(), deadline) {
            (estimate, _) if is_lasting => End::Lasting(estimate.unwrap_or(view.cx.now + age)),
            (Some(end), _) if deadline.is_none_or(|deadline| end < deadline) => End::Estimated(end),
            (_, Some(deadline)) => End::Certain(deadline),
            (_, None) => End::Unknown,
        }
    }

    fn stay_of(&self, resident: &Resident) -> Stay {
        let (view, ask) = (self.view, &self.view[resident.ask]);
        let shape = &view[resident.shape];
        let may_evict = || {
            let place = (resident.queue, resident.priority);
            self.rights.ground_against(view, place, |kind| shape.size.amount(kind), true).is_some()
                && ask.app != view[self.id].app
                && !shape.is_pinned()
                && ask.budgets().iter().all(|name| view.cx.budgets.left(name) != Some(0))
                && resident.since + view[resident.queue].settings.preemption_min_runtime
                    <= view.cx.now
        };
        let end = match ask.is_leaving() {
            true => End::Certain(view.cx.now),
            false if may_evict() => End::OnDemand,
            false => self.end_of(ask, &shape.quantities, resident.since),
        };
        Stay { end, since: resident.since, size: shape.size.iter().collect() }
    }

    pub fn stays_on(&self, node: NodeId) -> Vec<Stay> {
        self.view[node].residents.iter().map(|resident| self.stay_of(resident)).collect()
    }

    /// What must go from a member's node or domain, whatever its size.
    pub fn stays_in_conflict(&self, on: Assignment) -> Vec<Stay> {
        self.view.nodes.conflicts(on).iter().map(|(_, resident)| self.stay_of(resident)).collect()
    }

    /// Like one of its allocations, but as large as all and as new as its newest.
    pub fn stay_of_application(&self, app: AppId) -> Stay {
        let view = self.view;
        let (since, size) = (view[app].last_start, view[app].allocated.clone());
        let placement = view.ledger.sample_allocation(app).and_then(|it| view[it].placement());
        let resident = placement.map(|it| view[it.node].residents[it.resident as usize]);
        let end = resident.map_or(End::Unknown, |it| self.stay_of(&Resident { since, ..it }).end);
        Stay { end, since, size }
    }

    /// The soonest that something could be gone. Room is lent only until then.
    pub fn earliest(&self, stay: &Stay) -> Time {
        match stay.end {
            End::Certain(end) | End::Estimated(end) | End::Lasting(end) => end,
            End::Unknown | End::OnDemand => self.view.cx.now,
        }
    }

    /// The end by which nodes are compared.
    pub fn expected(&self, stay: &Stay) -> Time {
        match stay.end {
            End::Lasting(_) => Time(u64::MAX),
            End::Unknown => self.view.cx.now + self.waited,
            _ => self.earliest(stay),
        }
    }

    /// What has surely enough ended by a moment for its room to be counted on.
    pub fn ended_by(&self, stays: &[Stay], moment: Time) -> Total {
        let has_ended = |stay: &&Stay| matches!(stay.end, End::Certain(end) | End::Estimated(end) if end <= moment);
        stays.iter().filter(has_ended).flat_map(|stay| stay.size.iter()).collect()
    }

    pub fn outlook_of(&self, hold: &Hold) -> Outlook {
        hold.outlook.get_or(self.view.cx, || self.work_out_outlook(hold))
    }

    fn work_out_outlook(&self, hold: &Hold) -> Outlook {
        let (view, mut outlook) = (self.view, Outlook::default());
        for (node, load) in loads(view, &hold.assignments) {
            let short = short_of(&load, |kind| Some(view[node].room(Capacity::Free, kind)));
            self.add(&mut outlook, || self.stays_on(node), &short);
        }
        for &on in hold.assignments.iter().filter(|(_, shape)| view[*shape].has_peer_rules()) {
            let stays = self.stays_in_conflict(on);
            let all = stays.iter().flat_map(|stay| stay.size.iter()).collect();
            self.add(&mut outlook, || stays, &all);
        }
        for &quota in &hold.quotas {
            let short = short_of(&hold.need, |kind| view[quota].room(kind));
            self.add(&mut outlook, || self.stays_in(quota, &short), &short);
        }
        outlook
    }

    /// For an application that has a claim. It must pass every gate on its path.
    pub fn outlook_at_gates(&self) -> Outlook {
        let (view, mut outlook) = (self.view, Outlook::default());
        for (gate, queue) in view.ledger.path(view.app_of(self.id).queue) {
            let short = short_of(&view.need(self.id), |kind| {
                let gate = Gate::at(view, gate, kind);
                Some(gate.limit()?.1 - gate.taken(Passage::Admission))
            });
            self.add(&mut outlook, || self.stays_in(queue.quota, &short), &short);
        }
        outlook
    }

    fn add(&self, outlook: &mut Outlook, stays: impl FnOnce() -> Vec<Stay>, short: &Total) {
        if short.is_zero() {
            return;
        }
        let (mut stays, now) = (stays(), self.view.cx.now);
        let is_in_the_way = |stays: &[Stay], is_meant: &dyn Fn(&Stay) -> bool| {
            let others: Total =
                stays.iter().filter(|it| !is_meant(it)).flat_map(|it| it.size.iter()).collect();
            stays.iter().any(is_meant)
                && short.iter().any(|(kind, amount)| others.get(kind) < amount)
        };
        outlook.is_blocked_for_long |=
            is_in_the_way(&stays, &|it| matches!(it.end, End::Lasting(_)));
        outlook.is_blocked_by_old_work |= is_in_the_way(&stays, &|it| {
            it.end != End::OnDemand
                && it.end != End::Certain(now)
                && now.since(it.since) >= self.waited / 2
        });
        let moment = when_freed(&mut stays, short, |stay| self.earliest(stay));
        outlook.is_hopeless |= moment.is_none();
        outlook.moment = outlook.moment.max(moment.unwrap_or(now));
    }

    /// When time alone may next let more work borrow.
    pub fn next_change(&self, outlook: Outlook) -> Option<Time> {
        let now = self.view.cx.now;
        let may_be_lasting =
            self.lasting_age().map(|age| now + age).filter(|_| !outlook.is_blocked_for_long);
        let times = [Some(outlook.moment), self.strict_at, may_be_lasting];
        let waits_for_an_end = outlook.moment >= now && !outlook.is_hopeless;
        times.into_iter().flatten().filter(|at| *at > now && waits_for_an_end).min()
    }
}

/// How much of one of its own queues must end before an owner can start, whatever it evicts.
fn own_work_in_the_way(view: View, id: TicketId, quota: QuotaId, kind: Kind) -> i128 {
    let members = view.hold_of(id).map_or(&[][..], |hold| &hold.assignments);
    let on_nodes = loads(view, members).into_iter().map(|(node, load)| {
        let own =
            view[node].residents.iter().filter(|it| view[view[it.ask].app].quotas.contains(&quota));
        let own: i128 = own.map(|resident| view[resident.shape].size.amount(kind)).sum();
        (own + load.get(kind) - view[node].room(Capacity::WhenEmpty, kind)).max(0)
    });
    let above_max = view[quota].room(kind).map_or(0, |room| view.need(id).get(kind) - room);
    above_max.max(on_nodes.sum())
}

/// What some members come to on each of their nodes.
pub(super) fn loads(view: View, members: &[Assignment]) -> HashMap<NodeId, Total> {
    let mut loads: HashMap<NodeId, Total> = HashMap::default();
    for &(node, shape) in members {
        loads.entry(node).or_default().add(view[shape].size.iter());
    }
    loads
}

/// How much of `need` is more than `room`, where `None` is no limit.
pub(super) fn short_of(need: &Total, room: impl Fn(Kind) -> Option<i128>) -> Total {
    need.iter().filter_map(|(kind, amount)| Some((kind, (amount - room(kind)?).max(0)))).collect()
}

/// When enough has ended to make up for `short`. `None` if nothing need end, or all is too little.
pub(super) fn when_freed(
    stays: &mut [Stay],
    short: &Total,
    end: impl Fn(&Stay) -> Time,
) -> Option<Time> {
    stays.sort_by_key(&end);
    let count = count_to_cover(stays.iter().take_while(|_| !short.is_zero()), short)?;
    Some(end(&stays[count - 1]))
}

/// How many of the first it takes to come to some amounts.
pub(super) fn count_to_cover<'a>(
    mut stays: impl Iterator<Item = &'a Stay>,
    amounts: &Total,
) -> Option<usize> {
    let mut sum = Total::default();
    let last = stays.position(|stay| {
        sum.add(stay.size.iter());
        amounts.iter().all(|(kind, amount)| sum.get(kind) >= amount)
    });
    last.map(|it| it + 1)
}
