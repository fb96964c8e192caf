//! What every owner is handed: the time, the timers, and a place for what it wants done.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::effects::{Call, Effect, Event, Write};
use crate::objects::{Difference, Key, Pod, StatefulSet};
use crate::translate::Obstacle;

/// News from one owner for the others. A `Key` is a pod's uid, unless it says otherwise.
pub enum Change {
    /// What the core has for this pod may be out of date.
    Pod(Key),
    PodGone(Arc<Pod>),
    /// The pod was bound, and its kubelet has not let it start.
    Refused(Key),
    /// The pod has moved on, or back, on its way to a node.
    Stage(Key),
    /// What the core has for this node may be out of date.
    Node(String),
    /// With the name of the disruption budget.
    Budget(Key),
    /// The config maps have changed, and could be read or not.
    Settings(Result<(), String>),
    StatefulSet(Difference<StatefulSet>),
    /// The group of this id has changed, or one of its pods has.
    Group(String),
    /// A stand-in pod came, changed or went.
    StandIn,
    /// A claim of the pod cannot be provisioned on its node.
    ProvisioningFailed(Key, String),
    /// The core has chosen this node for the pod.
    Decided(Arc<Pod>, String),
    /// The core no longer holds the node of a pod that is not bound yet.
    Revoked(Arc<Pod>),
    /// If the pod has a node and is not bound, it may now be bindable, or no longer fit.
    Recheck(Key),
    /// Why the core gets no ask for a pod, or `None` if it gets one.
    Obstacle(Key, Option<Obstacle>),
    /// The pod has lost its node, with the cause if it was a failure.
    WaitsAgain(Key, Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Timer {
    /// Sends again an ask that the core rejected.
    RetryPod(Key),
    RetryApplication(Key),
    /// A pod has waited too long for its claims to be bound.
    Volumes(Key),
    /// Free storage has changed, so the asks of pods with claims are worked out again.
    Storage,
    /// The same for pods whose disks are, or were, attached somewhere.
    Sharing,
    /// This pod's resource claims are looked at again.
    Claims(Key),
    /// This resource claim loses the reservations of pods that have no node.
    Unreserve(Key),
    /// This resource claim has had its time to be freed.
    Leaving(Key),
    /// The pods with claims of this shape choose again what to ask for.
    Shape(Key),
    /// Shapes that no pod has are forgotten.
    Shapes,
    /// Every pod that the core has explained is due for a report.
    Review,
    /// This pod is due for a report.
    Report(Key),
    /// The next batch of reports goes out.
    Reports,
    /// The record of this application's gang is brought up to date.
    Gang(Key),
    /// This application is compared with the group that it was made from.
    Regroup(Key),
    /// This application's gang is bound, if all of it can be.
    Launch(Key),
    /// This application's gang is undone, if a member is left without a node.
    Undo(Key),
    /// The status of the PodGroup of this id is brought up to date.
    GroupStatus(String),
    StandIns,
    /// Whatever is due is done for this application's StatefulSet.
    Rollout(Key),
    /// The queue file is sent again.
    Config,
}

pub struct Context {
    now: Instant,
    timers: BTreeSet<(Instant, Timer)>,
    due: HashMap<Timer, Instant>,
    changes: VecDeque<Change>,
    effects: Vec<Effect>,
}

impl Context {
    pub fn new(now: Instant) -> Self {
        let (timers, due, changes, effects) = Default::default();
        Self { now, timers, due, changes, effects }
    }

    pub fn now(&self) -> Instant {
        self.now
    }

    pub fn set_time(&mut self, now: Instant) {
        self.now = now;
    }

    /// Sets a timer, unless it is set for sooner.
    pub fn after(&mut self, delay: Duration, timer: Timer) {
        let Some(at) = self.now.checked_add(delay) else { return };
        if self.due.get(&timer).is_none_or(|sooner| at < *sooner) {
            self.cancel(timer.clone());
            self.due.insert(timer.clone(), at);
            self.timers.insert((at, timer));
        }
    }

    /// 1 s after the first failure, doubling to a little over a minute.
    pub fn back_off(&mut self, failures: u32, timer: Timer) {
        self.after(Duration::from_secs(1 << failures.saturating_sub(1).min(6)), timer);
    }

    pub fn cancel(&mut self, timer: Timer) {
        if let Some(at) = self.due.remove(&timer) {
            self.timers.remove(&(at, timer));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self) -> Option<Timer> {
        self.next_deadline().filter(|at| *at <= self.now)?;
        let (_, timer) = self.timers.pop_first()?;
        self.due.remove(&timer);
        Some(timer)
    }

    pub fn note(&mut self, change: Change) {
        self.changes.push_back(change);
    }

    pub fn note_pods<'a>(&mut self, uids: impl IntoIterator<Item = &'a Key>) {
        self.changes.extend(uids.into_iter().cloned().map(Change::Pod));
    }

    pub fn pop_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    pub fn write(&mut self, write: Write) {
        self.effects.push(Effect::Write(write));
    }

    pub fn event(&mut self, event: Event) {
        self.effects.push(Effect::Event(event));
    }

    pub fn call(&mut self, call: Call) {
        self.effects.push(Effect::Call(call));
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }
}
