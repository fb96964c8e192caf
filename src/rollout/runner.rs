//! The task that joins one controller to the engine, the store and the shim.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::supervisor::Handle;
use super::{Cause, Controller, Link, Notice, RolloutError, Subject, Supervisor, Turn, lock};
use crate::engine::{Command, Engine, PlaceView, Time};
use crate::proto::admin as pb;
use crate::runtime::{Closed, Shim};
use crate::store::StoreError;

const RETRY_STORE_AFTER: Duration = Duration::from_secs(1);
/// While a place cannot be kept, the engine is asked at intervals that double between these.
const FIRST_LOOK: Duration = Duration::from_millis(5);
const SLOWEST_LOOK: Duration = Duration::from_millis(500);
/// A shim's streams are not ordered, so its reports may come before its application.
const APPLICATION_GRACE: Duration = Duration::from_secs(5);

pub(super) enum Ask {
    Control(pb::RolloutControl, Cause),
    Pulse(String),
}

pub(super) struct Request {
    pub ask: Ask,
    pub answer: oneshot::Sender<Result<(), RolloutError>>,
}

pub(super) struct Runner {
    supervisor: Arc<Supervisor>,
    handle: Arc<Handle>,
    subject: Subject,
    controller: Controller,
    /// A write has failed, so the controller may be ahead of the store.
    is_stale: bool,
    /// The stream that has been sent the open instructions.
    link: Option<Arc<Link>>,
    /// The turns whose places the engine has been asked for.
    asked: BTreeMap<u32, Turn>,
    next_look: Duration,
    missing_since: Option<Time>,
}

/// Why a runner has nothing to do, and until when at most.
#[derive(Default)]
struct Rest {
    until: Option<Time>,
    waiting_for: String,
}

impl Rest {
    fn by(&mut self, time: Time) {
        self.until = Some(self.until.map_or(time, |until| until.min(time)));
    }
}

impl Runner {
    pub fn new(supervisor: Arc<Supervisor>, handle: Arc<Handle>, controller: Controller) -> Self {
        let subject = Subject::of(controller.summary());
        let (is_stale, link, asked, missing_since) = Default::default();
        Self {
            supervisor,
            handle,
            subject,
            controller,
            is_stale,
            link,
            asked,
            next_look: FIRST_LOOK,
            missing_since,
        }
    }

    pub async fn run(mut self, mut requests: mpsc::Receiver<Request>) {
        if let Some(link) = self.supervisor.link(&self.subject.shim) {
            link.send([Notice::Rollout(self.controller.summary().clone())]);
        }
        loop {
            let rest = self.work().await.unwrap_or_else(|error| self.after_failure(&error));
            if !self.is_stale && !self.controller.state().is_active() {
                break;
            }
            self.show(rest.waiting_for);
            let pause =
                rest.until.map_or(Duration::MAX, |until| until.since(self.supervisor.now()));
            tokio::select! {
                Some(Request { ask, answer }) = requests.recv() => drop(answer.send(self.serve(ask).await)),
                () = self.handle.wake.notified(), if !self.is_stale => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
        if let Some(shim) = self.supervisor.registry.get(&self.subject.shim) {
            tell(&shim, vec![self.dropping(None)]).await.ok();
        }
        self.supervisor.retire(&self.subject);
    }

    fn after_failure(&self, error: &StoreError) -> Rest {
        let waiting_for = format!("a write to succeed: {error}");
        if *lock(&self.handle.waiting_for) != waiting_for {
            tracing::error!(rollout = ?self.handle.key, "it waits, since its next step cannot be stored: {error}");
        }
        Rest { until: Some(self.supervisor.now() + RETRY_STORE_AFTER), waiting_for }
    }

    fn show(&self, waiting_for: String) {
        let before = std::mem::replace(&mut *lock(&self.handle.waiting_for), waiting_for.clone());
        if before != waiting_for {
            self.supervisor.changes.send_replace(());
        }
    }

    async fn serve(&mut self, ask: Ask) -> Result<(), RolloutError> {
        self.catch_up().await?;
        let now = self.supervisor.now();
        match ask {
            Ask::Control(control, cause) => self.controller.control(now, control, cause)?,
            Ask::Pulse(user) => self.controller.pulse(now, user),
        }
        self.commit().await?;
        Ok(())
    }

    /// Goes back to what is stored, after a write that failed.
    async fn catch_up(&mut self) -> Result<(), StoreError> {
        if self.is_stale {
            match self.supervisor.store.refresh(&self.handle.key).await? {
                Some(record) => self.controller = self.supervisor.recover(&record)?,
                // Someone has deleted its keys, so there is nowhere to record its end.
                None => {
                    self.controller.give_up(self.supervisor.now(), String::new());
                    self.controller.take_change();
                }
            }
            (self.is_stale, self.link) = (false, None);
            self.supervisor.changes.send_replace(());
        }
        Ok(())
    }

    /// Takes one step. If that has changed anything, the rest ends at once.
    async fn work(&mut self) -> Result<Rest, StoreError> {
        self.catch_up().await?;
        let link = self.supervisor.link(&self.subject.shim);
        let heard = link.and_then(|link| Some((*link.complete.get()?, link)));
        let rest = match heard {
            Some((since, link)) => self.step(&link, since).await.ok(),
            None => None,
        };
        let mut rest = rest.unwrap_or_else(|| Rest {
            until: self.controller.watch_pulse(self.supervisor.now()),
            waiting_for: format!("the shim {:?} to report its instances", self.subject.shim),
        });
        if self.commit().await? {
            rest.by(Time::default());
        }
        Ok(rest)
    }

    async fn step(&mut self, link: &Arc<Link>, heard_since: Time) -> Result<Rest, Closed> {
        if self.link.as_ref().is_none_or(|known| !Arc::ptr_eq(known, link)) {
            self.renew_places(&link.shim).await?;
            self.link = Some(Arc::clone(link));
            link.send(self.controller.instructions().into_iter().map(Notice::Instruction));
        }
        if let Some(rest) = self.await_application(&link.shim).await? {
            return Ok(rest);
        }
        let now = self.supervisor.now();
        let next = link
            .with_fleet(&self.subject, |fleet| self.controller.advance(now, fleet, heard_since));
        let mut rest =
            Rest { until: next.deadline, waiting_for: next.held_back.unwrap_or_default() };
        self.ask_for_places(&link.shim, &next.turns).await?;
        let places = self.look_at_places(&link.shim, &next.turns).await?;

        let (now, mut needless) = (self.supervisor.now(), Vec::new());
        for (turn, place) in next.turns.into_iter().zip(places) {
            let instance = turn.instance;
            let Some(PlaceView { node, is_allocated, reason }) = place else {
                // Its time has run out, so it is asked for again.
                self.asked.remove(&instance);
                rest.by(now + SLOWEST_LOOK);
                continue;
            };
            // An instance that has no room, or needs none afterwards, has nothing to lose.
            let is_there = link.with_fleet(&self.subject, |fleet| fleet.get(instance).is_some());
            let needs_place =
                turn.spec.is_some() && (!is_there || (is_allocated && !turn.replaces.is_empty()));
            if node.is_none() && needs_place {
                if rest.waiting_for.is_empty() {
                    rest.waiting_for = reason
                        .map(|reason| format!("room: {}", reason.summary))
                        .unwrap_or_default();
                }
                rest.by(now + self.next_look);
                continue;
            }
            if node.is_none() && !self.controller.keeps_place(instance) {
                needless.push(self.dropping(Some(instance)));
            }
            self.asked.remove(&instance);
            self.controller.order(now, turn, node.unwrap_or_default().into());
        }
        self.next_look = SLOWEST_LOOK.min(self.next_look * 2);
        tell(&link.shim, needless).await?;
        Ok(rest)
    }

    /// Instructions are about to be repeated, and their places may have expired
    /// while the shim was away. The engine may also be a new one, which has been asked nothing.
    async fn renew_places(&self, shim: &Shim) -> Result<(), Closed> {
        let mut places = self.controller.stored_places(self.supervisor.now());
        let asked: Vec<_> =
            self.asked.values().map(|turn| self.controller.place_for(turn)).collect();
        let renew = move |engine: &mut Engine, now| {
            places.retain(|it| {
                engine.places(&it.partition, &it.application, &[it.instance]) == [None]
            });
            for place in places.into_iter().chain(asked) {
                engine.handle(now, Command::KeepPlace(Box::new(place)));
            }
        };
        shim.query(renew).await
    }

    /// `None` if the engine has the application and is not recovering.
    async fn await_application(&mut self, shim: &Shim) -> Result<Option<Rest>, Closed> {
        let Subject { partition, application, .. } = self.subject.clone();
        let look = shim.query(move |engine, now| {
            (engine.is_recovering(), engine.application(&partition, &application).is_ok(), now)
        });
        let (is_recovering, is_known, now) = look.await?;
        self.missing_since =
            (!is_recovering && !is_known).then(|| self.missing_since.unwrap_or(now));
        if self.missing_since.is_some_and(|since| now.since(since) >= APPLICATION_GRACE) {
            self.controller.give_up(now, "its application is gone".into());
        }
        let waiting_for = || format!("the shim {:?} to replay the application", shim.id);
        Ok((is_recovering || !is_known)
            .then(|| Rest { until: Some(now + SLOWEST_LOOK), waiting_for: waiting_for() }))
    }

    /// Asks for the places of new turns, and gives up those of turns that have lapsed.
    async fn ask_for_places(&mut self, shim: &Shim, turns: &[Turn]) -> Result<(), Closed> {
        let (mut lapsed, mut commands) = (std::mem::take(&mut self.asked), Vec::new());
        for turn in turns {
            if lapsed.remove(&turn.instance).as_ref() != Some(turn) {
                commands.push(Command::KeepPlace(Box::new(self.controller.place_for(turn))));
                self.next_look = FIRST_LOOK;
            }
            self.asked.insert(turn.instance, turn.clone());
        }
        commands.extend(self.dropping_unkept(lapsed.into_keys()));
        tell(shim, commands).await
    }

    async fn look_at_places(
        &self,
        shim: &Shim,
        turns: &[Turn],
    ) -> Result<Vec<Option<PlaceView>>, Closed> {
        if turns.is_empty() {
            return Ok(Vec::new());
        }
        let Subject { partition, application, .. } = self.subject.clone();
        let instances: Vec<u32> = turns.iter().map(|turn| turn.instance).collect();
        shim.query(move |engine, _| engine.places(&partition, &application, &instances)).await
    }

    fn dropping(&self, instance: Option<u32>) -> Command {
        let Subject { partition, application, .. } = self.subject.clone();
        Command::DropPlaces { partition, application, instance }
    }

    fn dropping_unkept(&self, instances: impl Iterator<Item = u32>) -> Vec<Command> {
        let is_needed = |it: &u32| self.controller.keeps_place(*it) || self.asked.contains_key(it);
        instances.filter(|it| !is_needed(it)).map(|it| self.dropping(Some(it))).collect()
    }

    /// Stores the controller's new events, and only then acts on them. Returns whether there were any.
    async fn commit(&mut self) -> Result<bool, StoreError> {
        let Some(change) = self.controller.take_change() else { return Ok(false) };
        let mut touched: Vec<u32> =
            change.instance_events.iter().map(|event| event.instance).collect();
        touched.sort_unstable();
        touched.dedup();
        let events = change.events.clone();
        self.is_stale = true;
        let record = self.supervisor.store.append(change).await?;
        self.is_stale = false;
        self.supervisor.changes.send_replace(());
        for event in &events {
            tracing::info!(rollout = ?self.handle.key, user = ?event.user, cause = ?event.message, "{}", event.state().text());
        }
        if let Some(link) = &self.link {
            let instructions = touched.iter().filter_map(|it| self.controller.instruction(*it));
            link.send(instructions.map(Notice::Instruction));
            tell(&link.shim, self.dropping_unkept(touched.into_iter())).await.ok();
        }
        if let Some(link) = self.supervisor.link(&self.subject.shim).filter(|_| !events.is_empty())
        {
            link.send([Notice::Rollout(record.summary.clone())]);
        }
        Ok(true)
    }
}

async fn tell(shim: &Shim, commands: Vec<Command>) -> Result<(), Closed> {
    if commands.is_empty() {
        return Ok(());
    }
    shim.query(|engine, now| commands.into_iter().for_each(|command| engine.handle(now, command)))
        .await
}
