//! One rollout as a state machine: reports, requests and the time go in, and
//! events come out. It reads no clock and does no I/O.
//!
//! Its events are all that it remembers. The caller stores them before it acts
//! on them, and if it cannot, builds the controller again from what is stored.

use std::time::Duration;

use super::course::{Course, Phase, Step};
use super::plan::{Invalid, Plan};
use crate::engine::Time;
use crate::proto::admin::{self as pb, InstanceAction as Action, RolloutState as State};
use crate::store::{Change, Record};

/// The user of what the scheduler does by itself.
pub const SCHEDULER: &str = "allot";
const MESSAGE_BYTES: usize = 1024;

/// Who asks for something, and why.
#[derive(Clone, Debug, Default)]
pub struct Cause {
    pub user: String,
    pub message: String,
}

impl Cause {
    pub fn scheduler(message: impl Into<String>) -> Self {
        Self { user: SCHEDULER.into(), message: message.into() }
    }
}

/// An instance whose turn has come. It gets its instruction once its place is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub instance: u32,
    pub replaces: String,
    /// `None` removes the instance.
    pub spec: Option<pb::InstanceSpec>,
}

/// What a controller wants next.
#[derive(Debug, Default)]
pub struct Next {
    pub turns: Vec<Turn>,
    /// When to advance again if no report comes first.
    pub deadline: Option<Time>,
    /// Why no more turns are due, if it is for the floor.
    pub held_back: Option<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the rollout has ended as {}", .0.text())]
pub struct Ended(pub State);

impl Ended {
    /// Asking for the end that it has come to is no error.
    pub fn allows(self, control: pb::RolloutControl) -> Result<(), Self> {
        match (control, self.0) {
            (pb::RolloutControl::Abort, State::Aborted)
            | (pb::RolloutControl::RollBack, State::RolledBack) => Ok(()),
            _ => Err(self),
        }
    }
}

pub struct Controller {
    pub(super) plan: Plan,
    pub(super) forward: Course,
    pub(super) back: Option<Course>,
    /// Who caused the last change of state, and so the instructions that follow.
    driver: String,
    /// The message with which it turned back, which its end repeats.
    pub(super) why_back: String,
    last_pulse: Option<Time>,
    /// The summary, and the events that are not yet taken.
    change: Change,
}

impl Controller {
    /// `summary` says which rollout this is. Its user is the cause's.
    pub fn start(now: Time, plan: Plan, summary: pb::RolloutSummary, cause: Cause) -> Self {
        let summary =
            pb::RolloutSummary { user: cause.user.clone(), started_at: nanos(now), ..summary };
        let mut controller = Self::new(plan, summary);
        let is_idle = controller.plan.work.is_empty();
        controller.enter(now, controller.moving(now, false), cause);
        if is_idle {
            let cause = Cause::scheduler("every instance runs the target already");
            controller.enter(now, State::RolledForward, cause);
        }
        controller
    }

    pub fn recover(record: &Record) -> Result<Self, Invalid> {
        let plan = Plan::new(&record.plan, &record.previous)?;
        let mut controller = Self::new(plan, record.summary.clone());
        record.instance_events.iter().for_each(|event| controller.apply(event));
        for event in record.events.iter() {
            controller.note_state(event);
        }
        Ok(controller)
    }

    fn new(plan: Plan, summary: pb::RolloutSummary) -> Self {
        let instances = plan.work.len() as u32;
        let (in_progress, updated, failed, rolled_back) = Default::default();
        let summary =
            pb::RolloutSummary { instances, in_progress, updated, failed, rolled_back, ..summary };
        Self {
            forward: Course::new(plan.work.iter().copied().zip(plan.batches())),
            plan,
            back: None,
            driver: String::new(),
            why_back: String::new(),
            last_pulse: None,
            change: Change { summary, ..Change::default() },
        }
    }

    pub fn summary(&self) -> &pb::RolloutSummary {
        &self.change.summary
    }

    pub fn state(&self) -> State {
        self.summary().state()
    }

    /// The events since the last call, if there are any.
    pub fn take_change(&mut self) -> Option<Change> {
        let Change { summary, events, instance_events } = &mut self.change;
        (!events.is_empty() || !instance_events.is_empty()).then(|| Change {
            summary: summary.clone(),
            events: std::mem::take(events),
            instance_events: std::mem::take(instance_events),
        })
    }

    pub fn control(
        &mut self,
        now: Time,
        control: pb::RolloutControl,
        cause: Cause,
    ) -> Result<(), Ended> {
        use pb::RolloutControl::*;
        let (state, back) = (self.state(), self.back.is_some());
        let next = match control {
            _ if !state.is_active() => return Ended(state).allows(control),
            Pause if back => State::BackPaused,
            Pause => State::ForwardPaused,
            Resume => self.moving(now, back),
            Abort => State::Aborted,
            RollBack if !back => self.moving(now, true),
            RollBack | Unspecified => state,
        };
        self.enter(now, next, cause);
        Ok(())
    }

    pub fn pulse(&mut self, now: Time, user: String) {
        self.last_pulse = Some(now);
        if matches!(self.state(), State::ForwardAwaitingPulse | State::BackAwaitingPulse) {
            let cause = Cause { user, message: "a pulse has come".into() };
            self.enter(now, self.moving(now, self.back.is_some()), cause);
        }
    }

    /// Ends a rollout that cannot go on.
    pub(crate) fn give_up(&mut self, now: Time, why: String) {
        if self.state().is_active() {
            self.enter(now, State::Error, Cause::scheduler(why));
        }
    }

    /// Notices that pulses have stopped. Returns when the last one runs out.
    pub(crate) fn watch_pulse(&mut self, now: Time) -> Option<Time> {
        let interval = self.plan.pulse_interval().filter(|_| self.is_rolling())?;
        let cause = Cause::scheduler(format!("no pulse has come within {}", words(interval)));
        self.enter(now, self.moving(now, self.back.is_some()), cause);
        Some(self.last_pulse? + interval).filter(|_| self.is_rolling())
    }

    /// Records the instruction of a turn. `node` is where its place is kept, if anywhere.
    pub fn order(&mut self, now: Time, turn: Turn, node: String) {
        let action = if self.back.is_some() { Action::RollingBack } else { Action::Updating };
        let is_added = self.plan.is_removed(turn.instance, self.back.is_none());
        let message = match turn.spec {
            None => "it is removed",
            Some(_) if is_added => "it is added",
            Some(_) => "",
        };
        let event = instance_event(now, turn.instance, action, self.driver.clone(), message);
        self.record(pb::InstanceEvent { replaces: turn.replaces, node, ..event });
    }

    /// The instruction that an instance is under.
    pub fn instruction(&self, instance: u32) -> Option<pb::Instruction> {
        let is_open = |step: &&Step| step.phase == Phase::Ordered && self.state().is_active();
        let (step, summary) = (self.course().step(instance).filter(is_open)?, self.summary());
        Some(pb::Instruction {
            rollout: summary.key.clone(),
            partition: summary.partition.clone(),
            application: summary.application.clone(),
            instance,
            replaces: step.replaces.clone(),
            spec: self.plan.spec(instance, self.back.is_some()),
            rolling_back: self.back.is_some(),
        })
    }

    pub fn instructions(&self) -> Vec<pb::Instruction> {
        let Course { under_way, steps, .. } = self.course();
        under_way.iter().filter_map(|at| self.instruction(steps[*at].instance)).collect()
    }

    pub(super) fn course(&self) -> &Course {
        self.back.as_ref().unwrap_or(&self.forward)
    }

    pub(super) fn is_rolling(&self) -> bool {
        matches!(self.state(), State::RollingForward | State::RollingBack)
    }

    /// The state of a rollout that nobody has paused.
    fn moving(&self, now: Time, back: bool) -> State {
        let is_fresh = |interval| self.last_pulse.is_some_and(|pulse| now < pulse + interval);
        match (self.plan.pulse_interval().is_none_or(is_fresh), back) {
            (true, false) => State::RollingForward,
            (true, true) => State::RollingBack,
            (false, false) => State::ForwardAwaitingPulse,
            (false, true) => State::BackAwaitingPulse,
        }
    }

    pub(super) fn enter(&mut self, now: Time, state: State, Cause { user, message }: Cause) {
        if state != self.state() {
            let event = pb::RolloutEvent {
                at: nanos(now),
                state: state.into(),
                user,
                message: clip(&message),
            };
            self.note_state(&event);
            self.change.summary.changed_at = event.at;
            self.change.events.push(event);
        }
    }

    fn note_state(&mut self, event: &pb::RolloutEvent) {
        if event.state().is_back() && !self.state().is_back() {
            self.back.get_or_insert_with(|| self.forward.reversed());
            self.why_back = event.message.clone();
        }
        self.driver = event.user.clone();
        let summary = &mut self.change.summary;
        (summary.state, summary.message) = (event.state, event.message.clone());
    }

    pub(super) fn record(&mut self, event: pb::InstanceEvent) {
        self.apply(&event);
        self.change.summary.changed_at = event.at;
        self.change.instance_events.push(event);
    }

    fn apply(&mut self, event: &pb::InstanceEvent) {
        if event.action() == Action::RollingBack && self.back.is_none() {
            self.back = Some(self.forward.reversed());
        }
        self.tally(event.instance).into_iter().for_each(|count| *count -= 1);
        self.back.as_mut().unwrap_or(&mut self.forward).apply(event);
        self.tally(event.instance).into_iter().for_each(|count| *count += 1);
    }

    /// The last step that has touched an instance, and whether it is of the way back.
    pub(super) fn last_step(&self, instance: u32) -> Option<(&Step, bool)> {
        let courses = self.back.iter().map(|back| (back, true)).chain([(&self.forward, false)]);
        let mut steps = courses.filter_map(|(course, back)| Some((course.step(instance)?, back)));
        steps.find(|(step, _)| step.phase != Phase::Untouched)
    }

    /// The count of the summary that an instance is in.
    fn tally(&mut self, instance: u32) -> Option<&mut u32> {
        let (phase, back) = self.last_step(instance).map(|(step, back)| (step.phase, back))?;
        let summary = &mut self.change.summary;
        Some(match phase {
            Phase::Done if back => &mut summary.rolled_back,
            Phase::Done => &mut summary.updated,
            Phase::Failed => &mut summary.failed,
            _ => &mut summary.in_progress,
        })
    }
}

pub(super) fn instance_event(
    now: Time,
    instance: u32,
    action: Action,
    user: String,
    message: &str,
) -> pb::InstanceEvent {
    let (at, action, message) = (nanos(now), action.into(), clip(message));
    pb::InstanceEvent { at, instance, action, user, message, ..pb::InstanceEvent::default() }
}

pub(super) fn clip(message: &str) -> String {
    message[..message.floor_char_boundary(MESSAGE_BYTES)].to_owned()
}

pub(super) fn nanos(time: Time) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

pub(super) fn words(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(duration)
}

impl State {
    fn is_back(self) -> bool {
        matches!(self, Self::RollingBack | Self::BackPaused | Self::BackAwaitingPulse)
    }

    /// As `rolling-forward`.
    pub fn text(self) -> String {
        self.as_str_name().trim_start_matches("ROLLOUT_STATE_").to_lowercase().replace('_', "-")
    }
}

impl Action {
    /// As `rolled-back`.
    pub fn text(self) -> String {
        self.as_str_name().trim_start_matches("INSTANCE_ACTION_").to_lowercase().replace('_', "-")
    }
}
