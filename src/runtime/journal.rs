//! What is remembered of a shim across its registrations: counts and recent events.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::watch;

use super::{Lane, lock};
use crate::engine::{ApplicationState, Cause, Decision, Engine, Event, EventKind, QueueCounters};
use crate::resource::Name;

const EVENTS_KEPT: usize = 10_000;

/// The upper bounds of the histogram of waits.
pub const WAIT_BUCKETS: [Duration; 18] = [
    Duration::from_micros(100),
    Duration::from_micros(250),
    Duration::from_micros(500),
    Duration::from_millis(1),
    Duration::from_micros(2500),
    Duration::from_millis(5),
    Duration::from_millis(10),
    Duration::from_millis(25),
    Duration::from_millis(100),
    Duration::from_millis(250),
    Duration::from_secs(1),
    Duration::from_secs(5),
    Duration::from_secs(15),
    Duration::from_secs(60),
    Duration::from_secs(300),
    Duration::from_secs(900),
    Duration::from_secs(3600),
    Duration::from_secs(21_600),
];

#[derive(Clone, Debug, Default)]
pub struct Stats {
    /// One count for each of [`WAIT_BUCKETS`], and one for longer waits.
    pub waits: [u64; WAIT_BUCKETS.len() + 1],
    pub waited: Duration,
    /// By [`Lane`], then by [`Cause`].
    pub rejections: [[u64; Cause::ALL.len()]; Lane::ALL.len()],
    /// By [`EventKind`].
    pub events: [u64; EventKind::ALL.len()],
    /// Applications that have entered each [`ApplicationState`].
    pub entered: [u64; ApplicationState::ALL.len()],
    pub accepted_applications: u64,
    pub releases: u64,
    pub registrations: u64,
    pub faults: u64,
    /// Commands and decisions. While it stands still, so does the engine.
    pub changes: u64,
    /// By partition, as of the latest [`Journal::collect`].
    pub partitions: BTreeMap<Name, QueueCounters>,
}

impl Stats {
    pub(super) fn add_counters(&mut self, (partition, more): (Name, QueueCounters)) {
        let sum = self.partitions.entry(partition).or_default();
        sum.admitted_applications += more.admitted_applications;
        sum.completed_applications += more.completed_applications;
        sum.failed_applications += more.failed_applications;
        sum.allocations += more.allocations;
        sum.releases += more.releases;
        sum.preemptions += more.preemptions;
    }

    fn count(&mut self, decision: &Decision) {
        self.changes += 1;
        let mut rejected = |lane: Lane, cause: Cause| {
            self.rejections[lane as usize][cause as usize] += 1;
        };
        match decision {
            Decision::Allocated(allocation) => {
                if let Some(waited) = allocation.waited {
                    self.waits[WAIT_BUCKETS.partition_point(|bound| *bound < waited)] += 1;
                    self.waited = self.waited.saturating_add(waited);
                }
            }
            Decision::NodeRejected { rejection, .. } => rejected(Lane::Node, rejection.cause),
            Decision::ApplicationRejected { rejection, .. } => {
                rejected(Lane::Application, rejection.cause);
            }
            Decision::AskRejected { rejection, .. } => rejected(Lane::Allocation, rejection.cause),
            Decision::ApplicationAccepted { .. } => self.accepted_applications += 1,
            Decision::ApplicationUpdated { state, .. } => self.entered[*state as usize] += 1,
            Decision::Released(_) => self.releases += 1,
            Decision::Event(event) => self.events[event.kind as usize] += 1,
            _ => {}
        }
    }
}

pub struct Journal {
    /// Drawn at random, so that a reader can tell when the ids of events start again.
    pub identity: u128,
    stats: Mutex<Stats>,
    history: watch::Sender<History>,
}

impl Default for Journal {
    fn default() -> Self {
        Self { identity: fastrand::u128(..), stats: Mutex::default(), history: Default::default() }
    }
}

#[derive(Default)]
struct History {
    events: VecDeque<Event>,
    /// The id of the newest event. Ids start at 1.
    latest: u64,
    removed: bool,
}

/// Events with consecutive ids.
#[derive(Debug)]
pub struct EventPage {
    pub first_id: u64,
    pub events: Vec<Event>,
}

impl Journal {
    pub fn stats(&self) -> Stats {
        lock(&self.stats).clone()
    }

    /// Adds what the engine has counted since the last time, and forgets the partitions that have gone.
    pub fn collect(&self, engine: &mut Engine) {
        let counted: BTreeMap<_, _> = engine.take_counters().collect();
        self.update(|stats| {
            stats.partitions.retain(|name, _| counted.contains_key(name));
            counted.into_iter().for_each(|more| stats.add_counters(more));
        });
    }

    pub fn latest_event(&self) -> u64 {
        self.history.borrow().latest
    }

    /// The oldest events that are kept of those after the id `after`.
    pub fn events_after(&self, after: u64, limit: usize) -> EventPage {
        let history = self.history.borrow();
        let forgotten = history.latest - history.events.len() as u64;
        let start = after.clamp(forgotten, history.latest);
        let events = history.events.range((start - forgotten) as usize..).take(limit);
        EventPage { first_id: start + 1, events: events.cloned().collect() }
    }

    /// Waits for an event after the id `after`. False if the shim is removed first.
    pub async fn wait_for_event(&self, after: u64) -> bool {
        let mut changes = self.history.subscribe();
        let history = changes.wait_for(|history| history.latest > after || history.removed).await;
        history.is_ok_and(|history| history.latest > after)
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Stats)) {
        change(&mut lock(&self.stats));
    }

    /// Counts the decisions under one lock, keeps the events, and passes on the rest.
    pub(super) fn record(
        &self,
        decisions: impl Iterator<Item = Decision>,
        mut send: impl FnMut(Lane, Decision),
    ) {
        let mut events = Vec::new();
        self.update(|stats| {
            for decision in decisions {
                stats.count(&decision);
                match (Lane::of(&decision), decision) {
                    (Some(lane), decision) => send(lane, decision),
                    (None, Decision::Event(event)) => events.push(*event),
                    (None, _) => {}
                }
            }
        });
        if !events.is_empty() {
            self.history.send_modify(|history| {
                history.latest += events.len() as u64;
                history.events.extend(events);
                let excess = history.events.len().saturating_sub(EVENTS_KEPT);
                history.events.drain(..excess);
            });
        }
    }

    pub(super) fn mark_removed(&self) {
        self.history.send_modify(|history| history.removed = true);
    }
}
