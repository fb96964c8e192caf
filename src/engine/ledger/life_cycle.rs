//! How applications come, pass through their states, and go.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use super::application::{Application, Finished, History};
use super::gang::Gang;
use super::state::Ledger;
use crate::config::{ApplicationTags, Submission, User};
use crate::engine::api::ApplicationState::{self, *};
use crate::engine::api::{ApplicationSpec, Cause, Decision, EventKind, Rejection, Target, Time};
use crate::engine::collections::Sign;
use crate::engine::collections::fingerprint;
use crate::engine::common::{AppId, Change, Context, QueueId, Timer};
use crate::resource::{Kinds, Name, Total};

const COMPLETING_FOR: Duration = Duration::from_secs(30);
const HISTORY_KEPT: usize = 16;
/// How many finished applications are remembered, to be shown.
const FINISHED_KEPT: usize = 1000;

const RUN: Name = Name::new_static("runApplication");
const COMPLETE: Name = Name::new_static("completeApplication");

impl Ledger {
    /// Who an application's user is, and the path of the leaf that the placement rules give it.
    pub fn place_application(
        &mut self,
        now: Time,
        spec: &ApplicationSpec,
        tags: &ApplicationTags,
    ) -> Result<(User, Name), Rejection> {
        let invalid = |message: &str| Err(Rejection::new(Cause::Invalid, message));
        let topology = spec.gang_topology.as_ref();
        if topology.is_some_and(|topology| topology.label_key.is_empty() || !spec.is_gang()) {
            return invalid("gangTopology needs a labelKey and a placeholderAsk");
        }
        let user = match spec.user.name.as_str() {
            "" if tags.forced => User { name: "nobody".into(), groups: vec!["nogroup".into()] },
            "" => return invalid("the user is empty: set ugi.user"),
            name if name.contains(char::is_control) => {
                return invalid("the user name has a control character");
            }
            _ => self.known_groups.resolve(&spec.user, now),
        };
        let moved = self.control_of(&spec.id).and_then(|control| control.moved.as_ref());
        if let Some((path, _)) = moved.filter(|(path, _)| self.can_be_leaf(path)) {
            return Ok((user, path.clone()));
        }
        let submission = Submission { queue: &spec.queue, user: &user, tags: &spec.tags };
        match self.settings.placement.place(&submission, self) {
            Ok(path) => Ok((user, path)),
            Err(error) => Err(Rejection::new(Cause::Placement, error.to_string())),
        }
    }

    pub fn accept(
        &mut self,
        cx: &mut Context,
        kinds: &mut Kinds,
        spec: Arc<ApplicationSpec>,
        (queue, user, tags): (QueueId, User, ApplicationTags),
    ) {
        let (now, minimum) = (cx.now, kinds.size(&spec.minimum()));
        let age = tags.created.map(|created| now.since(Time::from_unix_seconds(created)));
        let gang = spec
            .is_gang()
            .then(|| Gang::new(kinds.size(&spec.placeholder_ask), age.unwrap_or_default()));
        let id = self.apps.insert(Application {
            spec: spec.clone(),
            history_print: fingerprint((&user.name, &spec.kind)),
            user,
            queue,
            sequence: cx.next_sequence(),
            quotas: self.path(queue).map(|(_, queue)| queue.quota).collect(),
            history: History::from_slice(&[(now, New)]),
            submitted: now,
            created: now,
            gang: gang.map(Box::new),
            ..Application::default()
        });
        self.app_ids.insert(spec.id.clone(), id);
        self.queues[queue].apps.insert(id);
        cx.decide(Decision::ApplicationAccepted { id: spec.id.clone() });
        cx.report(Change::ApplicationAdded { id, queue, has_minimum: !minimum.is_empty() });
        self.count_state(id, Sign::Plus);
        self.attach_limits(kinds, id, &Total::default());
        self.arrive_at_gate(cx, id, minimum);
        self.count_account(id, Sign::Plus);
        if self.holder_of(id).is_some() {
            self.unsettle(id);
        }
    }

    pub fn note_rejected(&mut self, now: Time, spec: Arc<ApplicationSpec>, why: &Rejection) {
        let (queue, history) = (spec.queue.clone(), History::from_slice(&[(now, Rejected)]));
        self.remember(Finished {
            spec,
            queue,
            submitted: now,
            history,
            announced: false,
            message: why.message.as_str().into(),
        });
    }

    /// The id of a known application has come again.
    pub fn repeat_application(
        &mut self,
        cx: &mut Context,
        known: AppId,
        spec: &ApplicationSpec,
    ) -> Result<(), Rejection> {
        let (id, app) = (spec.id.clone(), &self.apps[known]);
        let partition = app.spec.partition.clone();
        if *app.spec != (ApplicationSpec { partition, ..spec.clone() }) {
            let message = format!("a different application already has the id {id:?}");
            return Err(Rejection::new(Cause::Duplicate, message));
        }
        if app.state == Completing {
            // Asks are likely to follow, and must not find it gone.
            self.linger(cx, known);
        }
        cx.decide(Decision::ApplicationAccepted { id });
        Ok(())
    }

    /// It must be in a final state, and have left the gate with no ask or ticket.
    pub fn remove_application(&mut self, cx: &mut Context, id: AppId, message: Name) {
        self.review_slot(cx, id);
        self.lend_priority(id, None);
        self.charge_user(cx.now, id, |_| 0.0);
        self.take_reconfigured(id);
        self.detach_limits(id);
        self.count_state(id, Sign::Minus);
        self.stop_run_time(id);
        self.end_sweep(id);
        self.count_account(id, Sign::Minus);
        self.controls.remove(&Target::Application(self.apps[id].spec.id.clone()));
        for timer in [Timer::Complete, Timer::Gang, Timer::RunTime, Timer::Kill] {
            cx.report(Change::CancelTimer(timer(id)));
        }
        cx.report(Change::ApplicationRemoved(id));
        let Application { spec, queue, state, history, submitted, announced, .. } =
            self.apps.remove(id);
        self.app_ids.remove(&spec.id);
        self.queues[queue].apps.remove(&id);
        self.tally(queue, |it| match state {
            Failed => it.failed_applications += 1,
            _ => it.completed_applications += 1,
        });
        let (path, announced) = (self.queues[queue].path.clone(), announced.is_some());
        self.remember(Finished { spec, queue: path, submitted, history, announced, message });
        self.drop_queue_when_idle(cx, queue);
    }

    fn remember(&mut self, finished: Finished) {
        if self.finished.len() == FINISHED_KEPT {
            self.finished.pop_front();
        }
        self.finished.push_back(finished);
    }

    pub(super) fn count_state(&mut self, id: AppId, sign: Sign) {
        let Application { state, queue, .. } = self.apps[id];
        self.up_the_path(queue, |queue| sign.step(queue.states.entry(state).or_default()));
    }

    /// Changes the state without telling the shim.
    fn note_state(&mut self, cx: &mut Context, id: AppId, state: ApplicationState) {
        self.count_state(id, Sign::Minus);
        let app = &mut self.apps[id];
        if app.history.len() == HISTORY_KEPT {
            app.history.remove(0);
        }
        app.history.push((cx.now, state));
        (app.state, app.announced) = (state, None);
        if std::mem::take(&mut app.lingers) {
            cx.report(Change::CancelTimer(Timer::Complete(id)));
        }
        self.count_state(id, Sign::Plus);
        self.review_slot(cx, id);
    }

    pub(super) fn enter_state(
        &mut self,
        cx: &mut Context,
        id: AppId,
        state: ApplicationState,
        message: Name,
    ) {
        self.note_state(cx, id, state);
        self.apps[id].announced = Some(message.clone());
        let id = self.apps[id].spec.id.clone();
        cx.decide(Decision::ApplicationUpdated { id, state, at: cx.now, message });
    }

    /// The latest change of state that the shim was told of, for each application that is remembered.
    pub fn announced_states(&self) -> impl Iterator<Item = Decision> {
        let update = |spec: &ApplicationSpec, history: &History, message: &Name| {
            let (id, &(at, state)) = (spec.id.clone(), history.last()?);
            Some(Decision::ApplicationUpdated { id, state, at, message: message.clone() })
        };
        let live = (self.apps.iter())
            .filter_map(move |(_, app)| update(&app.spec, &app.history, app.announced.as_ref()?));
        // An id that was used again speaks only of its latest application.
        let mut seen = HashSet::default();
        let ended = self.finished.iter().rev().filter(move |it| {
            let was_rejected = it.history.last().is_some_and(|(_, state)| *state == Rejected);
            !was_rejected
                && !self.app_ids.contains_key(&it.spec.id)
                && seen.insert(&it.spec.id)
                && it.announced
        });
        live.chain(ended.filter_map(move |it| update(&it.spec, &it.history, &it.message)))
    }

    /// The shim has removed it, and so needs no telling.
    pub fn note_removed(&mut self, cx: &mut Context, id: AppId) {
        self.note_state(cx, id, if self.apps[id].state == Failing { Failed } else { Completed });
    }

    /// An ask or a recovered allocation has arrived.
    pub(super) fn note_arrival(&mut self, cx: &mut Context, id: AppId) {
        match self.apps[id].state {
            New => self.enter_state(cx, id, Accepted, RUN),
            Completing => self.enter_state(cx, id, Running, RUN),
            _ => {}
        }
    }

    /// A real allocation was made, or the gang was placed.
    pub(super) fn note_start(&mut self, cx: &mut Context, id: AppId) {
        if matches!(self.apps[id].state, Accepted | Completing) {
            self.enter_state(cx, id, Running, RUN);
        }
    }

    /// An ask or allocation has gone. If that ends the application, returns the message to remove it with.
    pub fn note_departure(
        &mut self,
        cx: &mut Context,
        id: AppId,
        was_placeholder: bool,
        has_places: bool,
    ) -> Option<Name> {
        self.review_slot(cx, id);
        let app = (!self.is_losing_asks(id)).then_some(&self.apps[id])?;
        let has_work = app.pending_asks > 0 || app.allocations > app.placeholders || has_places;
        let (state, message) = match app.state {
            // A gang that is placed but not yet started is not finishing.
            Accepted | Running if !has_work && (!was_placeholder || app.placeholders == 0) => {
                self.start_completing(cx, id);
                return None;
            }
            Completing if app.asks.is_empty() && !app.lingers => (Completed, COMPLETE),
            Failing if app.asks.is_empty() => (Failed, app.cause.clone()),
            Resuming if app.unconfirmed == 0 => (Accepted, RUN),
            _ => return None,
        };
        self.enter_state(cx, id, state, message.clone());
        match state {
            Accepted => self.unsettle(id),
            _ => return Some(message),
        }
        None
    }

    pub(super) fn start_completing(&mut self, cx: &mut Context, id: AppId) {
        self.enter_state(cx, id, Completing, COMPLETE);
        self.linger(cx, id);
    }

    fn linger(&mut self, cx: &mut Context, id: AppId) {
        self.apps[id].lingers = true;
        cx.report(Change::SetTimer(Timer::Complete(id), cx.now + COMPLETING_FOR));
    }

    /// It completes as soon as it has nothing left.
    pub fn stop_lingering(&mut self, id: AppId) {
        self.apps[id].lingers = false;
    }

    /// It fails as soon as it has nothing left.
    pub(super) fn start_failing(&mut self, cx: &mut Context, id: AppId, cause: Name) {
        self.apps[id].cause = cause.clone();
        self.enter_state(cx, id, Failing, cause);
        self.leave_gate(cx, id);
    }

    /// The run time counts from the earliest allocation.
    pub(super) fn start_run_time(&mut self, cx: &mut Context, id: AppId, since: Time) {
        let Some(deadline) = self.apps[id].spec.max_run_time.map(|it| since + it) else { return };
        if self.apps[id].deadline.is_none_or(|known| deadline < known) {
            self.stop_run_time(id);
            self.apps[id].deadline = Some(deadline);
            self.deadlines.insert((deadline, id));
            cx.report(Change::SetTimer(Timer::RunTime(id), deadline));
        }
    }

    /// Its run time is up. Returns why all of it must be released, if it must.
    pub fn end_run_time(&mut self, cx: &mut Context, id: AppId) -> Option<Name> {
        let app = &self.apps[id];
        if app.state == Failing || (app.state == Completing && app.asks.is_empty()) {
            // If it runs again, its run time starts afresh.
            self.stop_run_time(id);
            return None;
        }
        let run_time = humantime::format_duration(app.spec.max_run_time.unwrap_or_default());
        let message = format!("its longest run time of {run_time} is up");
        self.record(cx, EventKind::RunTimeExceeded, self.app_subject(id), message.clone());
        self.start_failing(cx, id, message.as_str().into());
        Some(message.into())
    }

    pub(super) fn stop_run_time(&mut self, id: AppId) {
        if let Some(deadline) = self.apps[id].deadline.take() {
            self.deadlines.remove(&(deadline, id));
        }
    }
}
