//! All the rollouts of a server, for as long as it leads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::controller::nanos;
use super::runner::{Ask, Request, Runner};
use super::{Cause, Controller, Ended, Link, Notice, RolloutError, Subject, lock};
use crate::engine::{Command, Time};
use crate::proto::admin as pb;
use crate::resource::Name;
use crate::runtime::{Closed, Registry, Shim};
use crate::store::{Backend, Filter, Record, Retention, RolloutStore, StoreError};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);
const REQUESTS_WAITING: usize = 64;

/// The supervisor of the present term, if there is one.
#[derive(Clone, Default)]
pub struct Rollouts(Arc<Mutex<Option<Arc<Supervisor>>>>);

impl Rollouts {
    /// Takes up what the store holds. Call it before any shim may register.
    pub(crate) async fn begin(
        &self,
        registry: Arc<Registry>,
        backend: Backend,
        retention: Retention,
    ) -> Result<Arc<Supervisor>, StoreError> {
        let store = Arc::new(RolloutStore::open(backend).await?);
        let (stored, clock) = (Arc::clone(&store), registry.clock());
        registry.open_with("rollouts", move |shim| restore_places(&stored, &shim.id, clock.now()));
        let (stopped, changes, pruning, starting, links, active) = Default::default();
        let supervisor = Arc::new(Supervisor {
            store,
            registry,
            stopped,
            changes,
            pruning,
            starting,
            links,
            active,
        });
        for record in supervisor.store.active() {
            supervisor.take_up(&record).await.inspect_err(|_| supervisor.stop())?;
        }
        supervisor.spawn(Arc::clone(&supervisor).prune(retention));
        lock(&self.0).replace(Arc::clone(&supervisor)).inspect(|earlier| earlier.stop());
        Ok(supervisor)
    }

    pub fn current(&self) -> Result<Arc<Supervisor>, Closed> {
        lock(&self.0).clone().filter(|it| !it.stopped.is_cancelled()).ok_or(Closed::Standby)
    }
}

fn restore_places(store: &RolloutStore, shim: &str, now: Time) -> Vec<Command> {
    let own = store.active().into_iter().filter(|record| record.summary.shim == shim);
    let controllers = own.filter_map(|record| Controller::recover(&record).ok());
    let places = controllers.flat_map(|controller| controller.stored_places(now));
    places.map(|place| Command::KeepPlace(Box::new(place))).collect()
}

pub struct Supervisor {
    pub store: Arc<RolloutStore>,
    pub stopped: CancellationToken,
    pub(super) registry: Arc<Registry>,
    /// Tells those who watch that some rollout has changed.
    pub(super) changes: watch::Sender<()>,
    pub(super) pruning: Notify,
    /// Held for a start. It has the keys of starts whose write may or may not have been made.
    pub(super) starting: tokio::sync::Mutex<Vec<String>>,
    links: Mutex<HashMap<Name, Arc<Link>>>,
    active: Mutex<HashMap<Subject, Arc<Handle>>>,
}

/// The way to a rollout's runner.
pub(super) struct Handle {
    pub key: String,
    pub requests: mpsc::Sender<Request>,
    pub wake: Notify,
    pub waiting_for: Mutex<String>,
}

impl Supervisor {
    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub fn now(&self) -> Time {
        self.registry.clock().now()
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Gives an active rollout its runner, unless it has one.
    pub(super) async fn take_up(self: &Arc<Self>, record: &Record) -> Result<(), StoreError> {
        let (key, subject) = (&record.summary.key, Subject::of(&record.summary));
        let mut controller = self.recover(record)?;
        match self.handle(&subject) {
            _ if !controller.state().is_active() => {}
            Some(other) if other.key == *key => {}
            Some(other) => {
                let why =
                    format!("its start was stored too late, and {:?} runs instead", other.key);
                controller.give_up(self.now(), why);
                if let Some(change) = controller.take_change() {
                    self.store.append(change).await?;
                }
            }
            None => {
                let (requests, inbox) = mpsc::channel(REQUESTS_WAITING);
                let (wake, waiting_for) = Default::default();
                let handle = Arc::new(Handle { key: key.clone(), requests, wake, waiting_for });
                lock(&self.active).insert(subject, Arc::clone(&handle));
                self.spawn(Runner::new(Arc::clone(self), handle, controller).run(inbox));
            }
        }
        Ok(())
    }

    pub(super) fn recover(&self, record: &Record) -> Result<Controller, StoreError> {
        Controller::recover(record).map_err(|cause| self.store.damaged(&record.summary.key, cause))
    }

    pub(super) fn retire(&self, subject: &Subject) {
        lock(&self.active).remove(subject);
        self.pruning.notify_one();
    }

    pub(super) fn handle(&self, subject: &Subject) -> Option<Arc<Handle>> {
        lock(&self.active).get(subject).cloned()
    }

    async fn prune(self: Arc<Self>, retention: Retention) {
        loop {
            if let Err(error) = self.store.prune(nanos(self.now()), retention).await {
                tracing::warn!("old rollouts stay for now: {error}");
            }
            let pause = retention.age.clamp(Duration::from_secs(1), PRUNE_EVERY);
            tokio::time::timeout(pause, self.pruning.notified()).await.ok();
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Adds what is not stored.
    pub fn live(&self, mut summary: pb::RolloutSummary) -> pb::RolloutSummary {
        if summary.state().is_active()
            && let Some(handle) = self.handle(&Subject::of(&summary))
        {
            summary.waiting_for = lock(&handle.waiting_for).clone();
        }
        summary
    }

    pub fn summary(&self, key: &str) -> Result<pb::RolloutSummary, RolloutError> {
        Ok(self.live(self.store.summary(key).ok_or_else(|| RolloutError::unknown(key))?))
    }

    pub fn list(
        &self,
        filter: &Filter,
        from: Option<u64>,
        limit: usize,
    ) -> (Vec<pb::RolloutSummary>, Option<u64>) {
        let (page, next) = self.store.list(filter, from, limit);
        (page.into_iter().map(|summary| self.live(summary)).collect(), next)
    }

    pub async fn control(
        &self,
        key: &str,
        control: pb::RolloutControl,
        cause: Cause,
    ) -> Result<pb::RolloutSummary, RolloutError> {
        let has_ended = !self.ask(key, Ask::Control(control, cause)).await?;
        let summary = self.summary(key)?;
        if has_ended {
            Ended(summary.state()).allows(control)?;
        }
        Ok(summary)
    }

    pub async fn pulse(&self, key: &str, user: String) -> Result<pb::RolloutSummary, RolloutError> {
        self.ask(key, Ask::Pulse(user)).await?;
        self.summary(key)
    }

    /// Returns false if the rollout had ended first.
    async fn ask(&self, key: &str, ask: Ask) -> Result<bool, RolloutError> {
        let handle = self.handle(&Subject::of(&self.summary(key)?));
        if let Some(handle) = handle.filter(|handle| handle.key == key) {
            let (answer, answered) = oneshot::channel();
            handle.requests.send(Request { ask, answer }).await.ok();
            if let Ok(outcome) = answered.await {
                return outcome.map(|()| true);
            }
        }
        // A runner leaves an active rollout only when the term ends.
        if self.summary(key)?.state().is_active() { Err(Closed::Standby.into()) } else { Ok(false) }
    }

    /// Makes this the shim's stream, in place of any other.
    pub fn attach(&self, shim: Arc<Shim>) -> (Arc<Link>, mpsc::UnboundedReceiver<Notice>) {
        let (link, notices) = Link::new(shim);
        let earlier = lock(&self.links).insert(link.shim.id.clone(), Arc::clone(&link));
        earlier.inspect(|earlier| earlier.ended.cancel());
        let own = self.store.active().into_iter().filter(|it| it.summary.shim == link.shim.id);
        link.send(own.map(|record| Notice::Rollout(record.summary.clone())));
        self.wake_all(&link.shim.id);
        (link, notices)
    }

    pub fn detach(&self, link: &Arc<Link>) {
        link.ended.cancel();
        lock(&self.links).retain(|_, other| !Arc::ptr_eq(other, link));
        self.wake_all(&link.shim.id);
    }

    pub fn report(
        &self,
        link: &Link,
        reports: Vec<pb::InstanceReport>,
        complete: bool,
    ) -> Vec<pb::RejectedReport> {
        let (heard, rejected) = link.report(self.now(), reports);
        if complete && link.complete.set(self.now()).is_ok() {
            self.wake_all(&link.shim.id);
        }
        heard.iter().filter_map(|subject| self.handle(subject)).for_each(|it| it.wake.notify_one());
        rejected
    }

    pub(super) fn link(&self, shim: &str) -> Option<Arc<Link>> {
        let link = lock(&self.links).get(shim).cloned();
        link.filter(|link| link.is_open())
    }

    fn wake_all(&self, shim: &str) {
        let active = lock(&self.active);
        active.iter().filter(|(it, _)| it.shim == shim).for_each(|(_, it)| it.wake.notify_one());
    }
}
