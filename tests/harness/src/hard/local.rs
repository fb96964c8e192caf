//! An engine in this process, in virtual time. Its cost is the steps that it counts.

use std::sync::Arc;
use std::time::Duration;

use allot::config::Config;
use allot::engine::{Action, Command, Decision, Engine, Target, Time, steps_taken};

use super::{Cluster, Outcome};

const ROUND_TRIP: Duration = Duration::from_micros(100);

pub struct Local {
    pub engine: Engine,
    pub transcript: Option<Vec<Decision>>,
    now: Time,
    slice: usize,
    has_more: bool,
}

impl Default for Local {
    fn default() -> Self {
        let config = Config::parse("").expect("the built-in configuration");
        let (engine, now) = (Engine::new(Arc::new(config)), Time::from_unix_seconds(1_000_000));
        Self { engine, transcript: None, now, slice: 16, has_more: false }
    }
}

impl Local {
    /// One whose bounds on the work for an event are reached on a hundred nodes.
    pub fn with_short_turns() -> Self {
        let mut local = Self::default();
        local.engine.set_turn(8);
        local
    }

    /// It schedules in slices of this many steps.
    pub fn recording(self, slice: usize) -> Self {
        Self { transcript: Some(Vec::new()), slice, ..self }
    }

    fn collect(&mut self, outcome: &mut Outcome) {
        for decision in self.engine.take_decisions() {
            self.transcript.iter_mut().for_each(|all| all.push(decision.clone()));
            match decision {
                Decision::Allocated(it) if it.waited.is_some() => {
                    outcome.allocated.push((it.application, it.key));
                }
                Decision::Released(release) => outcome.note_release(release),
                Decision::NodeRejected { rejection, .. }
                | Decision::ApplicationRejected { rejection, .. }
                | Decision::AskRejected { rejection, .. } => panic!("rejected: {rejection}"),
                _ => {}
            }
        }
    }
}

impl Cluster for Local {
    fn run(&mut self, commands: Vec<Command>) -> Outcome {
        self.run_until(commands, usize::MAX)
    }

    fn run_until(&mut self, commands: Vec<Command>, allocations: usize) -> Outcome {
        self.now = self.now + ROUND_TRIP;
        commands.into_iter().for_each(|command| self.engine.handle(self.now, command));
        let mut outcome = Outcome::default();
        self.has_more = true;
        while self.has_more && outcome.allocated.len() < allocations {
            self.has_more = self.engine.schedule(self.now, self.slice);
            self.collect(&mut outcome);
            // As on a server, unless runs with different slices are to be compared.
            self.now = self.now + Duration::from_nanos(self.transcript.is_none().into());
        }
        outcome
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        let (end, mut outcome) = (self.now + time, Outcome::default());
        while let Some(due) = self.engine.next_deadline().filter(|due| *due <= end) {
            self.now = due.max(self.now);
            outcome.extend(self.run(Vec::new()));
        }
        self.now = end.max(self.now);
        outcome
    }

    fn act(&mut self, target: Target, action: Action) {
        let done = self.engine.act(self.now, "", (&target, &action), &"ann".into());
        done.unwrap_or_else(|rejection| panic!("rejected: {rejection}"));
    }

    fn is_at_rest(&mut self) -> bool {
        !self.has_more && self.engine.next_deadline().is_none_or(|it| it > self.now + ROUND_TRIP)
    }

    fn cost(&mut self) -> f64 {
        steps_taken().all as f64
    }

    fn clock(&mut self) -> f64 {
        self.cost()
    }
}
