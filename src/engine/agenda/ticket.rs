//! Tickets: what stands in line for an application.

use std::cell::Cell;
use std::cmp::Reverse;
use std::time::Duration;

use smallvec::SmallVec;

use super::waits::Obstacle;
use crate::engine::api::{Domain, Ladder, Time};
use crate::engine::collections::{Key, RankId, SortedDeque};
use crate::engine::common::{AppId, AskId, DemandId, QueueId, ShapeId};
use crate::policy::priority_key;
use crate::resource::Vector;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LineKind {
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
    /// Blocked tickets, tried again with the reserved room that they may borrow.
    Backfill,
    /// Tickets that may be entitled to room that other work is about to take.
    Covered,
    /// Tickets with narrow proxies, some of which hold only until their peers change.
    Narrowed,
    /// Preemptors whose peers keep them out of the domain in which they have cleared room.
    Cleared,
}

impl LineKind {
    pub const COUNT: usize = 10;
    /// The lines that a blocked ticket joins once it has waited.
    pub const ESCALATIONS: [Self; 4] =
        [Self::Claims, Self::Starving, Self::Preemption, Self::Backfill];
}

#[derive(Clone)]
pub(crate) struct Ticket {
    pub app: AppId,
    pub rank: RankId,
    /// One for each model of GPU that quotas tell apart, and else just one.
    pub demands: SmallVec<[DemandId; 1]>,
    /// The one that it stands for now.
    pub(super) demand: Cell<DemandId>,
    /// Made when it is first blocked. The one that last stood for it is first.
    pub proxies: Option<SmallVec<[DemandId; 2]>>,
    /// The closest proxy for each model, made if the others fail. They are out of date unless the
    /// ticket is in that line.
    pub narrow_proxies: SmallVec<[DemandId; 2]>,
    pub work: Work,
    /// Where it is served. `None` while its application's lanes are closed.
    pub line: Option<LineKind>,
    /// It has been blocked at least once.
    pub waited: bool,
    /// It could not start even on the empty cluster.
    pub is_stuck: bool,
    /// What it was last parked with as a preemptor.
    pub obstacle: Option<Obstacle>,
    pub(super) review_at: Option<Time>,
    /// Breaks ties: higher for a newer ticket.
    pub number: u64,
}

/// When an ask was created, its sequence number, and the ask. Lower goes first.
pub(super) type LaneEntry = (Time, u64, AskId);

#[derive(Clone)]
pub(crate) enum Work {
    /// A lane: the application's asks of one shape and priority, served one at a time.
    Each { key: LaneKey, asks: SortedDeque<LaneEntry> },
    /// A gang, or the minimum of a gated application. `members` follow the runs of the
    /// demand. The times are those of the last to come.
    AllAtOnce { members: Vec<AskId>, arrived: Time, created: Time },
    /// Asks only for admission.
    Gate { since: Time },
}

pub(crate) type Demands = SmallVec<[Demand; 1]>;

/// Equal members: their shape, and how many there are.
pub(crate) type Run = (ShapeId, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LaneKey {
    pub priority: Reverse<i32>,
    pub shape: ShapeId,
    pub urgent: bool,
    pub may_preempt: bool,
    pub run_time_bound: Option<Duration>,
    /// An ask that has preempted has a lane to itself, which owns the freed room.
    pub alone: Option<AskId>,
}

/// Everything that decides whether a ticket finds nodes. Tickets that share one are blocked together.
#[derive(Clone, PartialEq, Hash)]
pub(crate) struct Demand {
    pub runs: SmallVec<[Run; 1]>,
    /// What the application still lacks of its minimum, while it is gated.
    pub minimum: Vector,
    pub priority: i32,
    /// That of its lowest member, which is all that it may preempt with.
    pub lowest_priority: i32,
    /// The nearest queue that changes priorities. All below it compare alike with any other.
    pub priority_domain: QueueId,
    pub urgent: bool,
    pub may_preempt: bool,
    /// A guarantee or a share could entitle it to victims.
    pub may_reclaim: bool,
    /// Its members are a gang's.
    pub is_gang: bool,
    /// It stands for larger demands, of up to twice its size.
    pub is_proxy: bool,
    pub run_time: Option<Duration>,
    /// Unlike `run_time`, nothing enforces it.
    pub run_time_bound: Option<Duration>,
    pub site: Site,
}

#[derive(Clone, PartialEq, Hash)]
pub(crate) enum Site {
    Anywhere,
    Within(Domain),
    OneDomain(Ladder),
    /// In one of these if it can be, the first first. Else anywhere within what it requires.
    Near(Vec<Domain>, Option<Domain>),
}

impl Ticket {
    pub fn demand(&self) -> DemandId {
        self.demand.get()
    }
}

impl Demand {
    /// The shape, if this is one ask and no more.
    pub fn single(&self) -> Option<ShapeId> {
        match self.runs[..] {
            [(shape, 1)] if self.minimum.is_empty() => Some(shape),
            _ => None,
        }
    }

    /// The least of what it has declared.
    pub fn declared(&self) -> Option<Duration> {
        self.run_time.into_iter().chain(self.run_time_bound).min()
    }

    /// The shape of each member.
    pub fn shapes(&self) -> impl Iterator<Item = ShapeId> + '_ {
        self.runs.iter().flat_map(|&(shape, count)| std::iter::repeat_n(shape, count as usize))
    }

    pub fn within(&self) -> Option<&Domain> {
        match &self.site {
            Site::Within(domain) | Site::Near(_, Some(domain)) => Some(domain),
            _ => None,
        }
    }
}

impl Work {
    pub fn is_lane(&self) -> bool {
        matches!(self, Self::Each { .. })
    }

    /// The ask that it is known by.
    pub fn head(&self) -> Option<AskId> {
        match self {
            Self::Each { asks, .. } => asks.first().map(|(_, _, id)| *id),
            Self::AllAtOnce { members, .. } => members.first().copied(),
            Self::Gate { .. } => None,
        }
    }

    /// When it began to wait. A lane is as old as its head.
    pub fn since(&self, arrival_of: impl Fn(AskId) -> Time) -> Option<Time> {
        match self {
            Self::Gate { since } | Self::AllAtOnce { arrived: since, .. } => Some(*since),
            Self::Each { .. } => self.head().map(arrival_of),
        }
    }

    /// Its order among the tickets of its application.
    pub(super) fn key(&self) -> Key {
        match self {
            Self::Gate { .. } => [0; 6],
            Self::AllAtOnce { .. } => [1, 0, 0, 0, 0, 0],
            Self::Each { key, asks } => {
                let (created, sequence, _) = asks.first().copied().unwrap_or_default();
                [2, priority_key(Some(key.priority.0)), created.0, sequence, 0, 0]
            }
        }
    }
}
