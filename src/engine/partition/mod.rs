//! One partition: its queue tree, its applications and its nodes.
//!
//! Commands change the books (`books`) and mark what they touched. Scheduling
//! (`schedule`) first catches up with those marks, then serves the first ticket
//! in line. A ticket that is blocked waits (`waits`) until its block may be gone.

mod applications;
mod asks;
mod audit;
mod books;
mod budgets;
mod explain;
mod fit;
mod gangs;
mod gate;
mod holds;
mod keys;
mod life_cycle;
mod meters;
mod nodes;
mod overdue;
mod parts;
mod patience;
mod placeholders;
mod places;
mod preemption;
mod queries;
mod queues;
mod quota_turn;
mod reconfigure;
mod releases;
mod reservations;
mod schedule;
mod settle;
mod tickets;
mod timers;
mod users;
mod waits;

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

pub(crate) use asks::AskId;
pub(crate) use audit::Cursor as AuditCursor;
pub(crate) use holds::HoldId;
pub(crate) use preemption::VictimClass;
pub use queries::PendingAsk;
pub(crate) use queues::QueueId;

use super::cluster::{Cluster, NodeId};
use super::collections::{Arena, Id, Interner};
use super::order::{Line, Ranking};
use super::{Cause, Decision, Event, EventKind, Limits, Rejection, Subject, Time};
use crate::config::{PartitionConfig, PlacementRules};
use crate::resource::{Name, Quantities};
use applications::{AppId, Application};
use meters::{Meter, MeterId, MeterOwner};
use tickets::{Demand, DemandId, LineKind, Ticket, TicketId};

/// What all the partitions of an engine share. It is lent to one at a time.
#[derive(Default)]
pub(crate) struct Shared {
    pub now: Time,
    pub decisions: Vec<Decision>,
    pub budgets: budgets::Budgets,
    pub limits: Limits,
    pub pending_asks: u64,
}

#[derive(Default)]
pub(crate) struct Partition {
    pub name: Name,
    pub shared: Box<Shared>,
    pub is_recovering: bool,
    draining: bool,
    placement: PlacementRules,
    preemption_enabled: bool,
    quota_preemption_enabled: bool,
    /// Numbers everything in the order of its arrival, to break ties.
    sequence: u64,

    cluster: Cluster,
    queues: Arena<QueueId, queues::Queue>,
    queue_ids: HashMap<Name, QueueId>,
    meters: Arena<MeterId, Meter>,
    limit_meters: HashMap<(QueueId, MeterOwner), MeterId>,
    known_groups: users::KnownGroups,
    apps: Arena<AppId, Application>,
    app_ids: HashMap<Name, AppId>,
    finished: VecDeque<applications::Finished>,
    /// The applications whose run time is counting, by its end.
    deadlines: BTreeSet<(Time, AppId)>,
    asks: Arena<AskId, asks::Ask>,
    key_hasher: foldhash::fast::RandomState,
    foreign_nodes: HashMap<Name, NodeId>,

    ranking: Ranking,
    tickets: Arena<TicketId, Ticket>,
    demands: Interner<DemandId, Demand>,
    lines: [Line<TicketId>; LineKind::COUNT],
    waits: waits::Waits,
    timers: timers::Timers,
    holds: Arena<HoldId, holds::Hold>,
    /// The reservations that have nodes.
    reserved: BTreeSet<HoldId>,
    /// When each ticket that has waited long enough to reserve is next looked at.
    reviews: BTreeSet<(Time, u64, TicketId)>,
    tickets_made: u64,
    preemption: preemption::State,
    places: places::Places,
    marks: Marks,
}

/// What has changed since scheduling last caught up.
#[derive(Default)]
struct Marks {
    unsettled_apps: VecDeque<AppId>,
    stale_apps: Vec<AppId>,
    stale_queues: Vec<QueueId>,
    /// The divisors of shares have changed.
    all_keys_stale: bool,
    freed_nodes: Vec<NodeId>,
    eased_meters: Vec<MeterId>,
    /// The cluster's layout that the waits were filed under.
    layout: u64,
}

impl Partition {
    pub fn new(config: &PartitionConfig) -> Self {
        let mut partition = Self { name: config.name.clone(), ..Self::default() };
        partition.reconfigure(config);
        partition
    }

    /// It has left the configuration and has nothing left to run.
    pub fn is_drained(&self) -> bool {
        self.draining && self.apps.len() == 0
    }

    fn root(&self) -> QueueId {
        QueueId::from_index(0)
    }

    fn now(&self) -> Time {
        self.shared.now
    }

    fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    fn decide(&mut self, decision: Decision) {
        self.shared.decisions.push(decision);
    }

    fn record(&mut self, kind: EventKind, subject: Subject, message: String) {
        self.record_for(kind, subject, None, message);
    }

    fn record_for(
        &mut self,
        kind: EventKind,
        subject: Subject,
        beneficiary: Option<Subject>,
        message: String,
    ) {
        let event = Event {
            at: self.now(),
            kind,
            partition: self.name.clone(),
            subject,
            beneficiary,
            message,
        };
        self.decide(Decision::Event(Box::new(event)));
    }

    /// Refuses amounts that the books cannot take.
    fn check_quantities(&mut self, what: &str, quantities: &Quantities) -> Result<(), Rejection> {
        if let Some((name, amount)) =
            quantities.iter().find(|(name, amount)| *amount < 0 || name.is_empty())
        {
            let fault = match name.is_empty() {
                true => "a resource without a name".to_owned(),
                false => format!("a negative amount of {name:?}: {amount}"),
            };
            return Err(Rejection::new(Cause::Invalid, format!("{what} has {fault}")));
        }
        let most = self.shared.limits.resource_kinds;
        let fits = |cluster: &Cluster| {
            let new =
                || quantities.iter().filter(|(name, _)| cluster.kinds.find(name).is_none()).count();
            cluster.kinds.count() + quantities.iter().len() <= most
                || cluster.kinds.count() + new() <= most
        };
        if !fits(&self.cluster) {
            self.forget_unused_kinds();
            if !fits(&self.cluster) {
                let message =
                    format!("{what} would take the partition past {most} kinds of resource");
                return Err(Rejection::new(Cause::Limit, message));
            }
        }
        Ok(())
    }

    fn forget_unused_kinds(&mut self) {
        let mut used: BTreeSet<_> = self.cluster.kinds_in_use().collect();
        used.extend(self.meters.iter().flat_map(|(_, meter)| meter.max.kinds()));
        used.extend(self.queues.iter().flat_map(|(_, queue)| queue.guaranteed.kinds()));
        used.extend(self.demands.iter().flat_map(|(_, demand)| demand.minimum.kinds()));
        for (_, app) in self.apps.iter() {
            used.extend(app.minimum().iter().filter_map(|(name, _)| self.cluster.kinds.find(name)));
        }
        self.cluster.kinds.retain(|kind| used.contains(&kind));
    }

    fn check_count(&self, what: &str, count: usize, most: usize) -> Result<(), Rejection> {
        if count < most {
            return Ok(());
        }
        let message = format!("partition {:?} is at its limit of {most} {what}", self.name);
        Err(Rejection::new(Cause::Limit, message))
    }

    fn check_not_draining(&self) -> Result<(), Rejection> {
        if !self.draining {
            return Ok(());
        }
        let message =
            format!("partition {:?} has left the configuration and is draining", self.name);
        Err(Rejection::new(Cause::UnknownPartition, message))
    }
}
