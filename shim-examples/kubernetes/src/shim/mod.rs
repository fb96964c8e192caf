//! The shim's decisions, as a state machine without I/O.
//!
//! Watch events, the core's responses and the outcomes of writes go in. Requests
//! for the core and effects on the API server come out. A change only marks what
//! it touches as dirty. What to send is then worked out by comparing how things
//! are with what the core was last told, so a replay is just "all is dirty".

mod applications;
mod asks;
mod binding;
mod changes;
mod config;
mod effects;
mod gangs;
mod nodes;
mod pods;
mod releases;
mod reports;
mod rollouts;
mod session;
mod stand_ins;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

pub use self::effects::*;
pub use self::session::{Request, Response};
use crate::objects::{Cluster, Index, Key};
use crate::translate::attachments::Sharing;
use crate::translate::budget::Budgets;
use crate::translate::volumes::{Promises, Storage};

#[derive(Clone, Debug)]
pub struct Options {
    pub scheduler_name: String,
    pub trust_user_info: bool,
    pub stand_in_pods: bool,
    pub rollouts: bool,
    pub concurrent_binds: usize,
}

pub struct Shim {
    options: Options,
    now: Instant,
    cluster: Cluster,
    config: config::Config,
    session: session::Session,

    pods: HashMap<Key, pods::Entry>,
    nodes: HashMap<String, nodes::Entry>,
    applications: HashMap<Key, applications::Application>,
    budgets: Budgets,
    sharing: Sharing,
    promises: Promises,

    pods_by_namespace: Index,
    pods_by_claim: Index,
    /// Our pods that have claims and are not bound yet.
    claimants: HashSet<Key>,
    /// By the uid of their owner.
    stand_ins: Index,
    /// Gangs that may lack stand-ins.
    short_gangs: BTreeSet<Key>,

    /// Pods that have a node, and are next to be bound.
    to_bind: VecDeque<Key>,
    binds_in_flight: usize,
    to_report: VecDeque<Key>,
    /// Pods that show a reason which came from the core.
    explained: BTreeSet<Key>,
    timers: Timers,
    effects: Vec<Effect>,
}

/// Counts for the metrics.
#[derive(Debug, Default)]
pub struct Census {
    pub nodes: usize,
    pub applications: usize,
    pub held: usize,
    pub waiting: usize,
    pub binding: usize,
    pub bound: usize,
    pub foreign: usize,
}

impl Shim {
    pub fn new(options: Options, now: Instant) -> Self {
        Self {
            options,
            now,
            cluster: Cluster::default(),
            config: config::Config::default(),
            session: session::Session::default(),
            pods: HashMap::new(),
            nodes: HashMap::new(),
            applications: HashMap::new(),
            budgets: Budgets::default(),
            sharing: Sharing::default(),
            promises: Promises::new(),
            pods_by_namespace: Index::default(),
            pods_by_claim: Index::default(),
            claimants: HashSet::new(),
            stand_ins: Index::default(),
            short_gangs: BTreeSet::new(),
            to_bind: VecDeque::new(),
            binds_in_flight: 0,
            to_report: VecDeque::new(),
            explained: BTreeSet::new(),
            timers: Timers::default(),
            effects: Vec::new(),
        }
    }

    /// Moves the clock on, and does what has come due.
    pub fn tick(&mut self, now: Instant) {
        self.now = now;
        while let Some(timer) = self.timers.pop(now) {
            match timer {
                Timer::RetryPod(uid) => self.retry_pod(&uid),
                Timer::RetryApplication(id) => self.retry_application(&id),
                Timer::Volumes(uid) => self.volumes_timed_out(&uid),
                Timer::Storage => self.reconsider_claimants(),
                Timer::Sharing => self.reconsider_sharers(),
                Timer::Review => self.review(),
                Timer::Report(uid) => self.report_due(uid),
                Timer::Reports => self.send_reports(),
                Timer::Gang(id) => self.record_gang(&id),
                Timer::StandIns => self.sweep_stand_ins(),
                Timer::Rollout(id) => drop(self.roll(&id)),
                Timer::Config => self.push_config(),
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.order.first().map(|(at, _)| *at)
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn finish(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Bound(uid, result) => self.bind_ended(&uid, result),
            Outcome::VolumesFailed(uid, cause) => self.volumes_failed(&uid, &cause),
            Outcome::Evicted(pod, why) => self.evicted(&pod, why),
            Outcome::EvictionRefused(uid, cause) => self.eviction_refused(&uid, cause),
            Outcome::Recorded(id, pod, text) => self.gang_recorded(&id, &pod, text),
            Outcome::Explained(uid, explanation) => self.explained(&uid, &explanation),
            Outcome::RolloutCalled { application, answered, refusal } => {
                self.rollout_called(&application, answered, refusal)
            }
            Outcome::Configured(queues, verdict) => self.configured(queues, verdict),
        }
    }

    pub fn binds_in_flight(&self) -> usize {
        self.binds_in_flight
    }

    pub fn census(&self) -> Census {
        let mut census = Census {
            nodes: self.cluster.nodes.iter().count(),
            applications: self.applications.len(),
            ..Census::default()
        };
        for entry in self.pods.values() {
            *match (entry.ours, entry.stage()) {
                (false, None) => continue,
                (false, _) => &mut census.foreign,
                (_, Some(pods::Stage::Bound)) => &mut census.bound,
                (_, Some(_)) => &mut census.binding,
                (_, None) if entry.sent.is_some() => &mut census.waiting,
                (_, None) => &mut census.held,
            } += 1;
        }
        census
    }

    fn storage(&self) -> Storage<'_> {
        Storage { cluster: &self.cluster, promises: &self.promises }
    }

    /// Sets a timer, unless it is set for sooner.
    fn after(&mut self, delay: Duration, timer: Timer) {
        if let Some(at) = self.now.checked_add(delay) {
            self.timers.set(at, timer);
        }
    }
}

/// 1 s after the first failure, doubling to a little over a minute.
fn back_off(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.saturating_sub(1).min(6))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Timer {
    RetryPod(Key),
    RetryApplication(Key),
    Volumes(Key),
    Storage,
    Sharing,
    Review,
    Report(Key),
    Reports,
    Gang(Key),
    StandIns,
    Rollout(Key),
    Config,
}

#[derive(Default)]
struct Timers {
    order: BTreeSet<(Instant, Timer)>,
    due: HashMap<Timer, Instant>,
}

impl Timers {
    fn set(&mut self, at: Instant, timer: Timer) {
        if self.due.get(&timer).is_none_or(|sooner| at < *sooner) {
            self.cancel(timer.clone());
            self.due.insert(timer.clone(), at);
            self.order.insert((at, timer));
        }
    }

    fn cancel(&mut self, timer: Timer) {
        if let Some(at) = self.due.remove(&timer) {
            self.order.remove(&(at, timer));
        }
    }

    fn pop(&mut self, now: Instant) -> Option<Timer> {
        self.order.first().filter(|(at, _)| *at <= now)?;
        let (_, timer) = self.order.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }
}
