//! Tickets: what stands in line for an application.
//!
//! A lane holds the application's asks of one shape and priority, and is served
//! an ask at a time. A whole is served all at once: a gang, or the minimum of a
//! gated application. A gate ticket asks only for admission.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use smallvec::SmallVec;

use super::applications::AppId;
use super::asks::{AskOrder, AskState};
use super::keys::priority_rank;
use super::places::PlaceId;
use super::timers::Timer;
use super::{AskId, HoldId, Partition, QueueId};
use crate::engine::cluster::{Domain, ShapeId};
use crate::engine::collections::{SortedDeque, id};
use crate::engine::order::{Key, SeatId};
use crate::engine::{GangTopology, Time};
use crate::resource::{Total, Vector};

id!(TicketId);
id!(DemandId);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum LineKind {
    /// Lost members of gangs.
    Urgent,
    Placement,
    /// The minimums of gated applications, tried when nothing admitted can be placed.
    LetThrough,
    /// Gate tickets that have waited long enough to claim.
    Claims,
    /// Tickets that have waited long enough to reserve.
    Starving,
    Preemption,
}

impl LineKind {
    pub const COUNT: usize = 6;
    pub const PATIENT: [Self; 3] = [Self::Claims, Self::Starving, Self::Preemption];
}

pub(super) struct Ticket {
    pub app: AppId,
    pub seat: SeatId,
    pub demand: DemandId,
    pub work: Work,
    /// Where it is served. `None` while its application is closed.
    pub line: Option<LineKind>,
    pub hold: Option<HoldId>,
    /// It has been blocked at least once.
    pub waited: bool,
    pub review_at: Option<Time>,
    /// Breaks ties: higher for a newer ticket.
    pub number: u64,
}

pub(super) enum Work {
    Lane {
        key: LaneKey,
        asks: SortedDeque<AskOrder>,
    },
    /// `members` follow the runs of the demand. The times are those of the last to come.
    Whole {
        members: Vec<AskId>,
        arrived: Time,
        created: Time,
    },
    Gate {
        since: Time,
    },
    /// Never in line: it only owns the hold of a place.
    Place(PlaceId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct LaneKey {
    pub priority: Reverse<i32>,
    pub shape: ShapeId,
    pub urgent: bool,
    pub may_preempt: bool,
    /// An ask that has preempted has a lane to itself, which owns the freed room.
    pub alone: Option<AskId>,
}

/// Everything that decides whether a ticket finds nodes. Tickets that share one are blocked together.
#[derive(Clone, PartialEq, Hash)]
pub(super) struct Demand {
    pub runs: SmallVec<[(ShapeId, u32); 1]>,
    /// What the application still lacks of its minimum, while it is gated.
    pub minimum: Vector,
    pub priority: i32,
    /// That of its lowest member, which is all that it may preempt with.
    pub lowest_priority: i32,
    /// The nearest queue that changes priorities. All below it compare alike with any other.
    pub priority_domain: QueueId,
    pub urgent: bool,
    pub may_preempt: bool,
    pub run_time: Option<Duration>,
    pub site: Site,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) enum Site {
    Anywhere,
    Within(Domain),
    OneDomain(GangTopology),
}

impl Demand {
    /// The shape, if this is one ask and no more.
    pub fn single(&self) -> Option<ShapeId> {
        match self.runs[..] {
            [(shape, 1)] if self.minimum.is_empty() => Some(shape),
            _ => None,
        }
    }

    /// The shape of each member.
    pub fn shapes(&self) -> impl Iterator<Item = ShapeId> + '_ {
        self.runs.iter().flat_map(|&(shape, count)| std::iter::repeat_n(shape, count as usize))
    }

    pub fn within(&self) -> Option<&Domain> {
        match &self.site {
            Site::Within(domain) => Some(domain),
            _ => None,
        }
    }
}

impl Ticket {
    /// The ask that it is known by.
    pub fn head(&self) -> Option<AskId> {
        match &self.work {
            Work::Lane { asks, .. } => asks.first().map(|(_, _, id)| *id),
            Work::Whole { members, .. } => members.first().copied(),
            Work::Gate { .. } | Work::Place(_) => None,
        }
    }
}

impl Partition {
    pub(super) fn demand_of(&self, ticket: TicketId) -> &Demand {
        &self.demands[self.tickets[ticket].demand]
    }

    pub(super) fn size_of(&self, demand: &Demand) -> Total {
        let mut total = Total::default();
        for &(shape, count) in &demand.runs {
            total.add_times(self.cluster.shapes[shape].size.iter(), count as i32);
        }
        total
    }

    /// The quota and room that must be there: the members, and no less than the minimum.
    pub(super) fn need_of(&self, demand: &Demand) -> Total {
        let mut need = self.size_of(demand);
        for (kind, amount) in demand.minimum.iter() {
            need.add([(kind, (amount - need.get(kind)).max(0))].into_iter());
        }
        need
    }

    /// A demand without members, for the caller to fill in.
    pub(super) fn bare_demand(&self, app: AppId, priority: i32) -> Demand {
        let app = &self.apps[app];
        let changes_priority = |(_, queue): &(QueueId, &super::queues::Queue)| {
            queue.settings.priority_fence || queue.settings.priority_offset != 0
        };
        Demand {
            runs: SmallVec::new(),
            minimum: Vector::default(),
            priority,
            lowest_priority: priority,
            priority_domain: self
                .path(app.queue)
                .find(changes_priority)
                .map_or(self.root(), |(id, _)| id),
            urgent: false,
            may_preempt: false,
            run_time: app.spec.max_run_time,
            site: app
                .gang
                .as_ref()
                .and_then(|gang| gang.domain.clone())
                .map_or(Site::Anywhere, Site::Within),
        }
    }

    fn lane_demand(&self, app: AppId, key: LaneKey) -> Demand {
        let LaneKey { priority: Reverse(priority), shape, urgent, may_preempt, .. } = key;
        Demand {
            runs: SmallVec::from_buf([(shape, 1)]),
            urgent,
            may_preempt,
            ..self.bare_demand(app, priority)
        }
    }

    fn share_demand(&mut self, demand: Demand) -> DemandId {
        let hash = self.demands.hash(&demand);
        self.demands.share(hash, |known| *known == demand).unwrap_or_else(|| {
            demand.runs.iter().for_each(|(shape, _)| self.cluster.shapes.retain(*shape));
            self.demands.insert(hash, demand)
        })
    }

    fn release_demand(&mut self, id: DemandId) {
        for (shape, _) in self.demands.release(id).into_iter().flat_map(|demand| demand.runs) {
            self.cluster.release_shape(shape);
        }
    }

    pub(super) fn add_ticket(
        &mut self,
        app: AppId,
        demand: Demand,
        work: Work,
        key: Key,
    ) -> TicketId {
        let (seat, demand) =
            (self.ranking.add(Some(self.apps[app].seat), key), self.share_demand(demand));
        self.tickets_made += 1;
        self.tickets.insert(Ticket {
            number: self.tickets_made,
            app,
            seat,
            demand,
            work,
            line: None,
            hold: None,
            waited: false,
            review_at: None,
        })
    }

    pub(super) fn drop_ticket(&mut self, id: TicketId) {
        self.leave_lines(id);
        let ticket = self.tickets.remove(id);
        self.ranking.remove(ticket.seat);
        self.release_demand(ticket.demand);
    }

    /// Returns whether the demand is another, in which case the ticket has left the lines.
    pub(super) fn set_demand(&mut self, id: TicketId, demand: Demand) -> bool {
        if *self.demand_of(id) == demand {
            return false;
        }
        self.leave_lines(id);
        let new = self.share_demand(demand);
        let old = std::mem::replace(&mut self.tickets[id].demand, new);
        self.release_demand(old);
        true
    }

    /// Makes a ticket ready in the line that its application's state calls for, if any.
    pub(super) fn enter_line(&mut self, id: TicketId) {
        let ticket = &self.tickets[id];
        let app = &self.apps[ticket.app];
        let line = match ticket.work {
            Work::Place(place) => return self.places.mark(place),
            Work::Lane { .. } if !app.open => return,
            Work::Whole { .. } if app.is_gated() => LineKind::LetThrough,
            _ if self.demands[ticket.demand].urgent => LineKind::Urgent,
            _ => LineKind::Placement,
        };
        if let Some(old) = ticket.line.filter(|old| *old != line) {
            self.withdraw(old, id);
        }
        self.tickets[id].line = Some(line);
        self.refresh_app_key(self.tickets[id].app);
        self.offer(line, id);
    }

    pub(super) fn leave_lines(&mut self, id: TicketId) {
        if let Some(line) = self.tickets[id].line.take() {
            self.withdraw(line, id);
        }
        self.drop_hold_of(id);
        self.lose_patience(id);
    }

    fn lose_patience(&mut self, id: TicketId) {
        if self.tickets[id].waited {
            self.timers.cancel(Timer::Patience(id));
            self.plan_review(id, None);
            LineKind::PATIENT.into_iter().for_each(|line| self.withdraw(line, id));
        }
    }

    pub(super) fn tickets_of(&self, id: AppId) -> Vec<TicketId> {
        let app = &self.apps[id];
        let gate = app.admission.as_ref().and_then(|admission| admission.ticket);
        app.lanes.values().copied().chain(app.whole).chain(gate).collect()
    }

    /// Takes an application's tickets out of their waits, because the rules are about to change.
    pub(super) fn recall_tickets(&mut self, app: AppId) {
        self.drop_claims(app);
        for id in self.tickets_of(app) {
            if let Some(line) = self.tickets[id].line {
                self.withdraw(line, id);
            }
            self.lose_patience(id);
        }
    }

    /// Has all of an application's tickets tried afresh.
    pub(super) fn reconsider(&mut self, app: AppId) {
        self.recall_tickets(app);
        for id in self.tickets_of(app) {
            if let Work::Lane { key, .. } = self.tickets[id].work {
                self.set_demand(id, self.lane_demand(app, key));
            }
            self.enter_line(id);
        }
        self.touch(app);
    }

    /// Puts a loose ask that is counted as pending where it waits.
    pub(super) fn enqueue(&mut self, id: AskId) {
        if !self.await_placeholder(id) {
            self.join_lane(id, false);
        }
    }

    pub(super) fn join_lane(&mut self, id: AskId, alone: bool) -> TicketId {
        let ask = &self.asks[id];
        let (app, order) = (ask.app, ask.order(id));
        let key = LaneKey {
            priority: Reverse(ask.priority),
            shape: ask.shape,
            urgent: ask.marks.urgent,
            may_preempt: ask.flags.allow_preempt_other,
            alone: alone.then_some(id),
        };
        let known = self.apps[app].lanes.get(&key).copied();
        let lane = known.unwrap_or_else(|| {
            let work = Work::Lane { key, asks: SortedDeque::default() };
            self.add_ticket(app, self.lane_demand(app, key), work, lane_rank(key, order))
        });
        self.change_lane(lane, |asks| asks.insert(order));
        self.asks[id].state = AskState::Queued(lane);
        self.touch_place(id);
        if known.is_none() {
            self.apps[app].lanes.insert(key, lane);
            self.enter_line(lane);
        } else if self.tickets[lane].waited && self.tickets[lane].head() == Some(id) {
            self.count_patience(lane);
        }
        lane
    }

    /// Makes a pending ask loose.
    pub(super) fn dequeue(&mut self, id: AskId) {
        let order = self.asks[id].order(id);
        match std::mem::replace(&mut self.asks[id].state, AskState::Loose) {
            AskState::Queued(lane) => self.change_lane(lane, |asks| asks.remove(&order)),
            AskState::BackingOff => self.timers.cancel(Timer::BackOff(id)),
            state => self.stop_awaiting(id, state),
        }
    }

    fn change_lane(&mut self, id: TicketId, change: impl FnOnce(&mut SortedDeque<AskOrder>)) {
        let Ticket { app, seat, work: Work::Lane { key, asks }, .. } = &mut self.tickets[id] else {
            return;
        };
        change(asks);
        if let Some(head) = asks.first() {
            self.ranking.set_key(*seat, lane_rank(*key, *head));
        } else {
            self.apps[*app].lanes.remove(key);
            self.drop_ticket(id);
        }
    }

    /// The asks in an application's lanes, in scheduling order.
    pub(super) fn queued_asks(&self, app: AppId) -> impl Iterator<Item = AskId> {
        let lane_asks = |id: &TicketId| match &self.tickets[*id].work {
            Work::Lane { key, asks } => Some((key.priority, asks.iter())),
            _ => None,
        };
        let mut lanes: Vec<_> = self.apps[app].lanes.values().filter_map(lane_asks).collect();
        let entry = |index: usize, (priority, asks): &mut (Reverse<i32>, _)| {
            Iterator::next(asks).map(|order: &AskOrder| Reverse((*priority, *order, index)))
        };
        let mut heads: BinaryHeap<_> =
            lanes.iter_mut().enumerate().filter_map(|(index, lane)| entry(index, lane)).collect();
        std::iter::from_fn(move || {
            let Reverse((_, (_, _, id), index)) = heads.pop()?;
            heads.extend(entry(index, &mut lanes[index]));
            Some(id)
        })
    }

    /// Calls `visit` for each queued ask in order. It merges only lanes of one priority.
    pub(super) fn visit_queued(&self, app: AppId, mut visit: impl FnMut(AskId)) {
        let lanes = &self.apps[app].lanes;
        if lanes.keys().zip(lanes.keys().skip(1)).any(|(a, b)| a.priority == b.priority) {
            return self.queued_asks(app).for_each(visit);
        }
        for lane in lanes.values() {
            if let Work::Lane { asks, .. } = &self.tickets[*lane].work {
                asks.iter().for_each(|(_, _, id)| visit(*id));
            }
        }
    }
}

/// Gate tickets and wholes come before any lane of their application.
pub(super) const GATE_RANK: Key = [0; 6];
pub(super) const WHOLE_RANK: Key = [1, 0, 0, 0, 0, 0];

fn lane_rank(key: LaneKey, (created, sequence, _): AskOrder) -> Key {
    [2, priority_rank(Some(key.priority.0)), created.0, sequence, 0, 0]
}
