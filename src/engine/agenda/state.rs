//! Tickets, and the lines that they stand in.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use super::doubts::Doubts;
use super::lending::Lending;
use super::retries::Retries;
use super::ticket::{Demand, Demands, LaneEntry, LaneKey, LineKind, Ticket, Work};
use super::timers::Timers;
use super::waits::{Block, Obstacle, Parking, Wait, Waits};
use crate::engine::api::Time;
use crate::engine::collections::BlockClass;
use crate::engine::collections::*;
use crate::engine::common::ShapeId;
use crate::engine::common::*;

#[derive(Clone, Default)]
pub(crate) struct Agenda {
    pub(super) ranking: Ranking,
    pub(super) queues: SideTable<QueueId, QueueEntry>,
    pub(super) apps: SideTable<AppId, AppEntry>,
    pub(super) tickets: Arena<TicketId, Ticket>,
    tickets_made: u64,
    pub(super) demands: Interner<DemandId, Demand>,
    pub(super) doubts: Doubts,
    pub(super) lines: Lines,
    pub(super) waits: Waits,
    pub(super) timers: Timers,
    /// When each ticket that has waited long enough to reserve is next looked at.
    reviews: BTreeSet<(Time, u64, TicketId)>,
    pub effort: Effort,
    /// Until a time, the applications that bear on the outlook of a ticket, by its number, in a quota.
    pub in_the_way: RefCell<(Time, InTheWay)>,
    pub(super) news: News,
    pub(super) retries: Retries,
    pub(super) lending: Lending,
}

type InTheWay = foldhash::HashMap<(u64, QuotaId), Vec<AppId>>;

indexed!(Agenda {
    QueueId => queues: QueueEntry,
    AppId => apps: AppEntry,
    TicketId => tickets: Ticket,
    DemandId => demands: Demand,
});

#[derive(Clone)]
pub(super) struct Lines([Line<TicketId>; LineKind::COUNT]);

impl Default for Lines {
    fn default() -> Self {
        let order = |index| match index == LineKind::Backfill as usize {
            true => Order::Backfill,
            false => Order::Scheduling,
        };
        Self(std::array::from_fn(|index| Line::new(order(index))))
    }
}

impl Index<LineKind> for Lines {
    type Output = Line<TicketId>;

    fn index(&self, line: LineKind) -> &Self::Output {
        &self.0[line as usize]
    }
}

impl IndexMut<LineKind> for Lines {
    fn index_mut(&mut self, line: LineKind) -> &mut Self::Output {
        &mut self.0[line as usize]
    }
}

#[derive(Clone, Default)]
pub(crate) struct QueueEntry {
    pub rank: RankId,
    /// When the newest work arrived that was served here while other work starved.
    pub newest_served: Time,
}

#[derive(Clone, Default)]
pub(crate) struct AppEntry {
    pub rank: RankId,
    pub lanes: BTreeMap<LaneKey, TicketId>,
    pub all_at_once: Option<TicketId>,
    pub gate: Option<TicketId>,
    /// Whether its lanes are in line.
    pub open: bool,
    /// How many of its tickets are stuck.
    pub stuck: u64,
    pub(super) gated: bool,
    pub(super) waited_for_slot: bool,
}

/// What has gone into reservations since the last start, or since rest.
#[derive(Clone, Default)]
pub(crate) struct Effort {
    pub looks: usize,
    /// How many reviews have searched for nodes.
    pub searches: usize,
}

/// What those who wait have not been told yet.
#[derive(Clone, Default)]
pub(super) struct News {
    pub freed_nodes: MarkedIds<NodeId>,
    pub eased_quotas: MarkedIds<QuotaId>,
    /// The layout of node groups that the waits were filed under.
    pub layout: u64,
}

impl Agenda {
    pub fn demand_of(&self, ticket: TicketId) -> &Demand {
        &self.demands[self.tickets[ticket].demand()]
    }

    /// Has a ticket stand for another of its demands. A planner must change it back.
    pub fn choose_demand(&self, ticket: TicketId, demand: DemandId) -> DemandId {
        self.tickets[ticket].demand.replace(demand)
    }

    /// Whether a ticket is still there, with this among its demands.
    pub fn has_ticket(&self, id: TicketId, demand: DemandId) -> bool {
        self.tickets.get(id).is_some_and(|ticket| ticket.demands.contains(&demand))
    }

    /// `None` if the ticket has gone.
    pub fn number_of(&self, id: TicketId) -> Option<u64> {
        self.tickets.get(id).map(|ticket| ticket.number)
    }

    pub fn tickets_of(&self, app: AppId) -> Vec<TicketId> {
        let app = &self.apps[app];
        app.lanes.values().copied().chain(app.all_at_once).chain(app.gate).collect()
    }

    pub fn ranking(&self) -> &Ranking {
        &self.ranking
    }

    /// Whether a walk in scheduling order reaches `a` before `b`.
    pub fn precedes(&self, a: TicketId, b: TicketId) -> bool {
        self.ranking.precedes(self.tickets[a].rank, self.tickets[b].rank)
    }

    pub fn is_in(&self, line: LineKind, ticket: TicketId) -> bool {
        self.lines[line].contains(self.tickets[ticket].rank)
    }

    /// Whether a ticket stands in a line by itself, and not in a class, parked or woken.
    pub fn is_ready_in(&self, line: LineKind, ticket: TicketId) -> bool {
        self.lines[line].is_ready(self.tickets[ticket].rank)
    }

    /// Whether a ticket that is in a line was last parked there in this class.
    pub fn was_in(&self, line: LineKind, ticket: TicketId, class: BlockClass) -> bool {
        self.lines[line].was_in(self.tickets[ticket].rank, class)
    }

    /// The block that a ticket is parked for.
    pub fn block_of(&self, id: TicketId) -> Option<Block> {
        let ticket = &self.tickets[id];
        self.waits.waits[self.lines[ticket.line?].wait_of(ticket.rank)?].block
    }

    /// What its latest search for victims ran into.
    pub fn obstacle_of(&self, id: TicketId) -> Option<Obstacle> {
        self.waits.waits[self.lines[LineKind::Preemption].wait_of(self.tickets[id].rank)?].obstacle
    }

    /// What a class of preemptors has run into, if it has had its search since the last retry.
    pub fn recent_obstacle(&self, top: RankId, class: BlockClass) -> Option<Obstacle> {
        let wait = &self.waits.waits[self.lines[LineKind::Preemption].wait_of_class(top, class)?];
        wait.obstacle.filter(|_| wait.conditions.iter().all(|it| it.amount > self.retries.through))
    }

    pub fn waits(&self) -> &Arena<WaitId, Wait> {
        &self.waits.waits
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn live_records(&self, queues: usize) -> usize {
        let in_lines: usize = self.lines.0.iter().map(|line| line.len()).sum();
        let tickets = self.tickets.len() + self.demands.len() + self.reviews.len();
        self.ranking.len() - queues + in_lines + tickets + self.waits.len() + self.timers.len()
    }

    /// The asks in an application's lanes, in scheduling order.
    pub fn queued_asks(&self, app: AppId) -> impl Iterator<Item = AskId> {
        let mut lanes: Vec<_> = self.lanes(app).collect();
        let entry = |index: usize, (priority, asks): &mut (Reverse<i32>, _)| {
            Iterator::next(asks).map(|entry: &LaneEntry| Reverse((*priority, *entry, index)))
        };
        let mut heads: BinaryHeap<_> =
            lanes.iter_mut().enumerate().filter_map(|(index, lane)| entry(index, lane)).collect();
        std::iter::from_fn(move || {
            let Reverse((_, (_, _, id), index)) = heads.pop()?;
            heads.extend(entry(index, &mut lanes[index]));
            Some(id)
        })
    }

    fn lanes(
        &self,
        app: AppId,
    ) -> impl Iterator<Item = (Reverse<i32>, impl Iterator<Item = &LaneEntry>)> {
        self.apps[app].lanes.values().filter_map(|id| match &self.tickets[*id].work {
            Work::Each { key, asks } => Some((key.priority, asks.iter())),
            _ => None,
        })
    }

    pub fn set_key(&mut self, rank: RankId, key: Key) {
        self.ranking.set_key(rank, key);
    }

    /// Puts an application where its key belongs in every line, parked or not.
    pub fn catch_up(&mut self, app: AppId) {
        let lines = self.lines.0.iter_mut().filter(|line| line.len() > 0);
        lines.for_each(|line| line.catch_up(&self.ranking, self.apps[app].rank));
    }

    pub fn set_backfill_key(&mut self, app: AppId, key: Key) {
        self.ranking.set_backfill_key(self.apps[app].rank, key);
    }

    /// Parked or not.
    pub fn has_any(&self, line: LineKind) -> bool {
        self.lines[line].len() > 0
    }

    pub fn has_ready(&self, line: LineKind) -> bool {
        self.lines[line].has_ready()
    }

    /// The first ticket if these ranks stood behind all their siblings, in this order.
    pub fn first_before(&mut self, line: LineKind, last: &[RankId]) -> Option<TicketId> {
        let keys: Vec<_> = last.iter().map(|rank| (*rank, *self.ranking.key(*rank))).collect();
        for (place, (rank, _)) in (0..).zip(&keys) {
            self.ranking.set_key(*rank, [u64::MAX, u64::MAX, u64::MAX, 0, 0, place]);
        }
        let first = self.first(line);
        keys.into_iter().for_each(|(rank, key)| self.ranking.set_key(rank, key));
        first
    }

    /// The first ticket in a line that is not parked. The keys must be current.
    pub fn first(&mut self, line: LineKind) -> Option<TicketId> {
        let first = self.lines[line].first(&self.ranking);
        self.forget_ended_waits(line);
        first
    }

    pub fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.timers.pop_due(now)
    }

    /// The new ticket enters its line.
    pub fn add_ticket(&mut self, app: AppId, demands: Demands, work: Work) -> TicketId {
        let (id, entry) = (self.tickets.next_id(), &mut self.apps[app]);
        match work {
            Work::Each { key, .. } => _ = entry.lanes.insert(key, id),
            Work::AllAtOnce { .. } => entry.all_at_once = Some(id),
            Work::Gate { .. } => entry.gate = Some(id),
        }
        let rank = self.ranking.add(Some(entry.rank), work.key());
        self.tickets_made += 1;
        let demands: SmallVec<[_; 1]> = demands.into_iter().map(|it| self.share(it)).collect();
        let (demand, number) = (demands[0].into(), self.tickets_made);
        let (line, waited, is_stuck, review_at) = Default::default();
        self.tickets.insert(Ticket {
            app,
            rank,
            demands,
            demand,
            proxies: None,
            narrow_proxies: SmallVec::new(),
            work,
            line,
            waited,
            is_stuck,
            obstacle: None,
            review_at,
            number,
        });
        self.doubt(id);
        self.enter_line(id);
        id
    }

    pub fn remove_ticket(&mut self, id: TicketId) {
        self.leave_lines(id);
        let ticket = self.tickets.remove(id);
        let entry = &mut self.apps[ticket.app];
        entry.stuck -= u64::from(ticket.is_stuck);
        match ticket.work {
            Work::Each { key, .. } => _ = entry.lanes.remove(&key),
            Work::AllAtOnce { .. } => entry.all_at_once = None,
            Work::Gate { .. } => entry.gate = None,
        }
        self.ranking.remove(ticket.rank);
        ticket.demands.into_iter().for_each(|demand| self.unshare(demand));
    }

    /// The ticket stops waiting for what blocked it, and is tried afresh.
    pub fn set_demands(&mut self, id: TicketId, demands: Demands) {
        self.leave_lines(id);
        let new: SmallVec<[_; 1]> = demands.into_iter().map(|it| self.share(it)).collect();
        self.choose_demand(id, new[0]);
        for old in std::mem::replace(&mut self.tickets[id].demands, new) {
            self.unshare(old);
        }
        self.doubt(id);
        self.enter_line(id);
    }

    /// A closer one that most others share goes first. That spares them all a move to it later.
    pub fn set_proxies(&mut self, id: TicketId, proxies: Vec<Demand>) {
        let mut all: SmallVec<[_; 2]> = proxies.into_iter().map(|it| self.share(it)).collect();
        if let [coarse, closer] = all[..]
            && 2 * self.demands.users(closer) > self.demands.users(coarse) + 2
        {
            all.reverse();
        }
        self.tickets[id].proxies = Some(all);
    }

    pub fn prefer_proxy(&mut self, id: TicketId, proxy: DemandId) {
        self.tickets[id].proxies.iter_mut().for_each(|all| all.sort_by_key(|it| *it != proxy));
    }

    /// It takes the place of all but those that are `kept`, whose shapes it returns. They hold until
    /// `parking` is woken. The caller is to park the ticket in `line`.
    pub fn set_narrow_proxy(
        &mut self,
        (line, id): (LineKind, TicketId),
        (proxy, kept): (Demand, &[DemandId]),
        parking: Parking,
    ) -> Vec<ShapeId> {
        let new = kept.iter().copied().chain([self.share(proxy)]).collect();
        self.offer(LineKind::Narrowed, id);
        self.park(LineKind::Narrowed, id, parking);
        let mut old = std::mem::replace(&mut self.tickets[id].narrow_proxies, new);
        old.retain(|it| !kept.contains(it));
        // In other lines it may wait for an old one's shape.
        for other in
            self.tickets[id].line.into_iter().chain([LineKind::Backfill, LineKind::Covered])
        {
            if !old.is_empty() && other != line && self.is_in(other, id) {
                self.offer(other, id);
            }
        }
        old.into_iter().map(|it| self.drop_proxy(it)).collect()
    }

    /// The ticket must be parked in no line. Returns their shapes.
    pub fn drop_proxies(&mut self, id: TicketId) -> SmallVec<[ShapeId; 3]> {
        let Ticket { proxies, narrow_proxies, .. } = &mut self.tickets[id];
        let all = proxies.take().into_iter().flatten().chain(std::mem::take(narrow_proxies));
        all.map(|it| self.drop_proxy(it)).collect()
    }

    fn drop_proxy(&mut self, proxy: DemandId) -> ShapeId {
        let shape = self.demands[proxy].runs[0].0;
        self.unshare(proxy);
        shape
    }

    pub fn users_of(&self, demand: DemandId) -> u64 {
        self.demands.users(demand)
    }

    pub fn set_work(&mut self, id: TicketId, work: Work) {
        self.tickets[id].work = work;
    }

    fn share(&mut self, demand: Demand) -> DemandId {
        let hash = self.demands.hash(&demand);
        let known = self.demands.share(hash, |known| *known == demand);
        known.unwrap_or_else(|| {
            let id = self.demands.insert(hash, demand);
            self.doubts.forget(id);
            id
        })
    }

    fn unshare(&mut self, id: DemandId) {
        if self.demands.release(id).is_some() {
            self.doubts.forget(id);
        }
    }

    /// Puts an ask in a lane or takes it out. Returns the lane's head.
    pub fn change_lane(&mut self, id: TicketId, entry: LaneEntry, sign: Sign) -> Option<AskId> {
        let Ticket { rank, work, .. } = &mut self.tickets[id];
        match (&mut *work, sign) {
            (Work::Each { asks, .. }, Sign::Plus) => asks.insert(entry),
            (Work::Each { asks, .. }, Sign::Minus) => asks.remove(&entry),
            _ => {}
        }
        work.head().inspect(|_| self.ranking.set_key(*rank, work.key()))
    }

    /// Puts an application's lanes in line, or takes them out. Returns those that it took out.
    pub fn set_open(&mut self, app: AppId, open: bool) -> Vec<TicketId> {
        let entry = &mut self.apps[app];
        let is_changed = std::mem::replace(&mut entry.open, open) != open;
        let lanes: Vec<_> = entry.lanes.values().copied().take_while(|_| is_changed).collect();
        lanes.iter().for_each(|id| if open { self.enter_line(*id) } else { self.leave_lines(*id) });
        if open { Vec::new() } else { lanes }
    }

    /// A ticket with a hold sees room that others do not, so it leaves its class.
    pub fn note_held(&mut self, id: TicketId) {
        self.withdraw(LineKind::Starving, id);
        self.enter_line(id);
    }

    /// Makes a ticket ready in the line that its application's state calls for, if any.
    pub fn enter_line(&mut self, id: TicketId) {
        let ticket = &self.tickets[id];
        let line = match ticket.work {
            Work::Each { .. } if !self.apps[ticket.app].open => return,
            Work::AllAtOnce { .. } if self.apps[ticket.app].gated => LineKind::LetThrough,
            _ if self.demands[ticket.demand()].urgent => LineKind::Urgent,
            _ => LineKind::Placement,
        };
        if let Some(old) = self.tickets[id].line.replace(line).filter(|old| *old != line) {
            self.withdraw(old, id);
        }
        self.offer(line, id);
        if self.tickets[id].waited {
            self.withdraw(LineKind::Backfill, id);
        }
        if self.demand_of(id).may_reclaim {
            self.offer(LineKind::Covered, id);
        }
    }

    /// Makes a ticket ready where it is served, and in no other line.
    pub fn try_again(&mut self, id: TicketId) {
        self.tickets[id].line.into_iter().for_each(|line| self.offer(line, id));
    }

    pub fn leave_lines(&mut self, id: TicketId) {
        if let Some(line) = self.tickets[id].line.take() {
            self.withdraw(line, id);
            if self.demand_of(id).may_reclaim {
                self.withdraw(LineKind::Covered, id);
            }
        }
        if self.tickets[id].waited {
            self.timers.cancel(Timer::Escalate(id));
            self.plan_review(id, None);
            LineKind::ESCALATIONS.into_iter().for_each(|line| self.withdraw(line, id));
            self.withdraw(LineKind::Narrowed, id);
            self.withdraw(LineKind::Cleared, id);
        }
    }

    /// Puts a blocked ticket in the lines that it is due in, and sets a timer for the others.
    pub fn escalate(&mut self, now: Time, id: TicketId, due: [Option<Time>; 4]) {
        for (line, due) in LineKind::ESCALATIONS.into_iter().zip(due) {
            match due.filter(|_| self.tickets[id].line.is_some()) {
                Some(due) if due > now => self.timers.hasten(Timer::Escalate(id), due),
                Some(_) if !self.is_in(line, id) => {
                    self.offer(line, id);
                    if line == LineKind::Starving && self.tickets[id].review_at.is_none() {
                        self.plan_review(id, Some(now));
                    }
                }
                _ => {}
            }
        }
    }

    pub fn plan_review(&mut self, id: TicketId, at: Option<Time>) {
        let ticket = &mut self.tickets[id];
        if let Some(old) = std::mem::replace(&mut ticket.review_at, at) {
            self.reviews.remove(&(old, ticket.number, id));
        }
        self.reviews.extend(at.map(|at| (at, ticket.number, id)));
    }

    pub fn timers(&self) -> impl Iterator<Item = (Time, Timer)> {
        self.timers.all()
    }

    pub fn recall_timer(&mut self, timer: Timer, at: Time) {
        self.timers.reset(timer, at);
    }

    /// Forgets who is parked or has escalated, so that each is looked at as if it had just come.
    pub fn start_afresh(&mut self, tickets: &[TicketId]) {
        let in_line: Vec<_> =
            tickets.iter().copied().filter(|id| self.tickets[*id].line.is_some()).collect();
        for &id in tickets {
            self.leave_lines(id);
            self.tickets_made += 1;
            (self.tickets[id].number, self.tickets[id].waited) = (self.tickets_made, false);
        }
        in_line.into_iter().for_each(|id| self.enter_line(id));
        self.stop_lending();
        self.forget_retries();
    }

    pub fn first_review(&self) -> Option<(Time, TicketId)> {
        self.reviews.first().map(|(at, _, id)| (*at, *id))
    }

    pub fn note_served(&mut self, leaf: QueueId, arrived: Time) {
        self.queues[leaf].newest_served = arrived.max(self.queues[leaf].newest_served);
    }

    pub fn offer(&mut self, line: LineKind, ticket: TicketId) {
        self.lines[line].offer(&self.ranking, self.tickets[ticket].rank, ticket);
        self.forget_ended_waits(line);
    }

    pub fn withdraw(&mut self, line: LineKind, ticket: TicketId) {
        self.lines[line].remove(self.tickets[ticket].rank);
        self.forget_ended_waits(line);
    }

    pub fn park(&mut self, line: LineKind, id: TicketId, parking: Parking) {
        let Parking { class, finer, top, conditions, block, obstacle, parts } = parking;
        let (ticket, wait) = (&mut self.tickets[id], self.waits.waits.next_id());
        let class =
            finer.into_iter().find(|it| self.lines[line].was_in(ticket.rank, *it)).unwrap_or(class);
        ticket.waited |= block.is_some();
        if line == LineKind::Preemption {
            ticket.obstacle = obstacle;
        }
        self.apps[ticket.app].waited_for_slot |=
            matches!(block, Some(Block::Slots(_))) || obstacle == Some(Obstacle::MaxApplications);
        let branch = self.lines[line].park(&self.ranking, ticket.rank, class, top, wait);
        self.waits.add(Wait { line, branch, block, obstacle, conditions, roused_by: None });
        for (rank, conditions) in parts {
            if let Some(branch) = self.lines[line].watch(rank, class, self.waits.waits.next_id()) {
                self.waits.add(Wait { line, branch, block, obstacle, conditions, roused_by: None });
            }
        }
        self.forget_ended_waits(line);
    }

    pub(super) fn forget_ended_waits(&mut self, line: LineKind) {
        while let Some(id) = self.lines[line].ended_waits.pop() {
            self.waits.remove(id);
        }
    }
}
