//! The controller's decisions: verdicts on instances, what they mean for the rollout, and whose turn it is.

use super::controller::{Cause, Controller, Next, SCHEDULER, Turn, instance_event, words};
use super::course::{Course, Phase, Step};
use super::fleet::{Fleet, Instance};
use crate::engine::Time;
use crate::proto::admin::{InstanceAction as Action, RolloutState as State};

enum Verdict {
    /// Until when, at the latest.
    Open(Time),
    Done,
    Failed(String),
    /// Something else has restarted the instance, so the instruction did nothing.
    Void,
}

impl Controller {
    /// Judges the instances that are under way, and says whose turn it is.
    /// Time counts against them only from `heard_since`, when the shim's reports began.
    pub fn advance(&mut self, now: Time, fleet: &Fleet, heard_since: Time) -> Next {
        let mut next = Next { deadline: self.watch_pulse(now), ..Next::default() };
        if !self.state().is_active() {
            return next;
        }
        let (batch, mut void) = (self.course().batch(), Vec::new());
        for at in self.course().under_way.clone() {
            match self.judge(now, at, fleet, heard_since) {
                None => {}
                Some(Verdict::Open(until)) => {
                    next.deadline = next.deadline.into_iter().chain([until]).min()
                }
                Some(Verdict::Void) => void.push(at),
                Some(Verdict::Done) => self.conclude(now, at, None),
                Some(Verdict::Failed(why)) => self.conclude(now, at, Some(why)),
            }
        }
        let was_back = self.back.is_some();
        self.review(now, batch);
        if was_back != self.back.is_some() {
            return self.advance(now, fleet, heard_since);
        }
        if self.is_rolling() {
            self.choose(fleet, void, &mut next);
        }
        next
    }

    /// `None` for a step that waits for its next instruction.
    fn judge(&mut self, now: Time, at: usize, fleet: &Fleet, heard_since: Time) -> Option<Verdict> {
        let (plan, back) = (&self.plan, self.back.is_some());
        let step = &mut self.back.as_mut().unwrap_or(&mut self.forward).steps[at];
        if step.phase != Phase::Ordered {
            return None;
        }
        let report = fleet.get(step.instance);
        let deadline = step.ordered_at.max(heard_since) + plan.deadline();
        let in_time = |what: &str| match now < deadline {
            true => Verdict::Open(deadline),
            false => Verdict::Failed(format!("{what} within {}", words(plan.deadline()))),
        };
        if step.seen.is_some() && step.seen.as_ref() != report.map(|report| &report.key) {
            return Some(Verdict::Failed(
                "it ended before it had been healthy for long enough".into(),
            ));
        }
        let new = match report {
            None if plan.is_removed(step.instance, back) => return Some(Verdict::Done),
            None => return Some(in_time("it was not started")),
            Some(old) if old.key == step.replaces => return Some(in_time("it was not stopped")),
            Some(new) => new,
        };
        if !plan.is_wanted(step.instance, back, &new.spec) {
            let is_first_time = step.orders <= step.failures + 1;
            let failure = || Verdict::Failed("it keeps coming back with another spec".into());
            return Some(if is_first_time { Verdict::Void } else { failure() });
        }
        step.seen = Some(new.key.clone());
        let verdict = match new.healthy_since.map(|since| since + plan.healthy_for()) {
            _ if new.failed => Verdict::Failed("the shim reports that it has failed".into()),
            _ if new.relapsed.is_some_and(|relapsed| relapsed >= step.ordered_at) => {
                Verdict::Failed(format!(
                    "it did not stay healthy for {}",
                    words(plan.healthy_for())
                ))
            }
            Some(proven) if proven <= now => Verdict::Done,
            Some(proven) => Verdict::Open(proven),
            None => in_time("it was not healthy"),
        };
        Some(match verdict {
            Verdict::Failed(why) if !new.message.is_empty() => {
                Verdict::Failed(format!("{why}: {}", new.message))
            }
            other => other,
        })
    }

    fn conclude(&mut self, now: Time, at: usize, failure: Option<String>) {
        let step = &self.course().steps[at];
        let action = match (&failure, self.back.is_some()) {
            (None, false) => Action::Updated,
            (None, true) => Action::RolledBack,
            _ if step.failures < self.plan.settings.max_failures_per_instance => {
                Action::AttemptFailed
            }
            (_, false) => Action::UpdateFailed,
            (_, true) => Action::RollbackFailed,
        };
        let message = failure.unwrap_or_default();
        self.record(instance_event(now, step.instance, action, SCHEDULER.into(), &message));
    }

    /// Changes the state if the verdicts call for it. `batch` is the one that had its turn before them.
    fn review(&mut self, now: Time, batch: Option<u32>) {
        let (course, settings, back) = (self.course(), &self.plan.settings, self.back.is_some());
        let (failed, allowed) = (course.failed, settings.max_failed_instances);
        let tally = || format!("{failed} of {} instances failed", course.steps.len());
        let (state, message) = match course.batch() {
            _ if failed > allowed && !self.is_rolling() => return,
            _ if failed > allowed => {
                let state =
                    if back || settings.no_rollback { State::Failed } else { State::RollingBack };
                let way = if back { " on the way back" } else { "" };
                (state, format!("{}{way}, and at most {allowed} may", tally()))
            }
            None if self.is_rolling() => {
                let state = if back { State::RolledBack } else { State::RolledForward };
                (state, if failed > 0 { tally() } else { self.why_back.clone() })
            }
            // This is stored with the batch's last verdict, so a restart cannot skip it.
            Some(next) if Some(next) != batch && settings.pause_after_batch && !back => {
                (State::ForwardPaused, format!("batch {next} has ended"))
            }
            _ => return,
        };
        self.enter(now, state, Cause::scheduler(message));
    }

    /// Fills the window, passing over healthy instances while the floor protects them.
    fn choose(&self, fleet: &Fleet, void: Vec<usize>, next: &mut Next) {
        let (course, floor) = (self.course(), self.plan.settings.min_healthy as usize);
        let step = |at: &usize| &course.steps[*at];
        // An instance that is under way does not count yet, however it seems.
        let unproven = course.under_way.iter().map(step).map(|step| step.instance);
        let left_behind = self.forward.under_way.iter().map(|at| self.forward.steps[*at].instance);
        let left_behind = left_behind.filter(|instance| self.is_left_behind(*instance));
        let unproven = unproven.chain(left_behind).filter(|it| fleet.is_healthy(*it)).count();
        let mut healthy = fleet.healthy() - unproven;

        let again = course.under_way.iter().filter(|at| step(at).phase == Phase::Again);
        let again = again.chain(&void).map(|at| (step(at), true));
        let batch = course.batch();
        let fresh = course.untouched.iter().map(step).take_while(|step| Some(step.batch) == batch);
        let mut room = self.plan.window().saturating_sub(course.under_way.len());
        for (step, is_under_way) in again.chain(fresh.map(|step| (step, false))) {
            if room == 0 && !is_under_way {
                break;
            }
            let turn = self.turn(step, fleet);
            if !turn.replaces.is_empty() && fleet.is_healthy(step.instance) {
                let counts = usize::from(!is_under_way && !self.is_left_behind(step.instance));
                if healthy < floor + counts {
                    let why = || {
                        format!(
                            "more healthy instances: stopping instance {} would leave fewer than {floor}",
                            step.instance
                        )
                    };
                    next.held_back.get_or_insert_with(why);
                    continue;
                }
                healthy -= counts;
            }
            room -= usize::from(!is_under_way);
            next.turns.push(turn);
        }
        // While anything moves, the floor only narrows the window.
        let is_moving = !next.turns.is_empty()
            || course.under_way.iter().any(|at| step(at).phase == Phase::Ordered);
        next.held_back.take_if(|_| is_moving);
    }

    /// It was under way when the rollout turned back, and the way back has not reached it.
    fn is_left_behind(&self, instance: u32) -> bool {
        let phase = |course: &Course| course.step(instance).map(|step| step.phase);
        self.back.as_ref().and_then(phase) == Some(Phase::Untouched)
            && matches!(phase(&self.forward), Some(Phase::Ordered | Phase::Again))
    }

    fn turn(&self, step: &Step, fleet: &Fleet) -> Turn {
        let (instance, back) = (step.instance, self.back.is_some());
        // The shim may yet be carrying out the instruction of the way forward.
        let doomed = self.forward.step(instance).map(|forward| &forward.replaces);
        let needs_restart = |report: &&Instance| {
            step.phase == Phase::Again
                || report.failed
                || Some(&report.key) == doomed
                || !self.plan.is_wanted(instance, back, &report.spec)
        };
        let replaces = fleet.get(instance).filter(needs_restart).map(|report| report.key.clone());
        Turn {
            instance,
            replaces: replaces.unwrap_or_default(),
            spec: self.plan.spec(instance, back),
        }
    }
}
