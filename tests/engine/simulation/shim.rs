//! A shim that runs jobs, and is as slow, repetitive and unlucky as a real one.

use std::collections::BTreeMap;
use std::time::Duration;

use allot::engine::*;
use allot::resource::Name;

use super::books::Books;
use crate::harness::*;
use crate::model::random::Dice;
use crate::model::{Amounts, World};

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Work arrives and things go wrong.
    Busy,
    /// Nothing arrives and nothing ends, but victims come back: preemption must cease.
    Standstill,
    /// Work ends.
    Draining,
}

enum Chore {
    Send(Ask),
    Finish(Name),
    FailBind(Name),
    Answer(Release),
}

pub struct Shim {
    pub books: Books,
    pub steps: u64,
    pub transcript: Option<Vec<Decision>>,
    /// The step after which the engine is cloned. From there on the clone gets every call too.
    pub clones_at: Option<u64>,
    clone: Option<Engine>,
    pub engine: Engine,
    dice: Dice,
    phase: Phase,
    /// Whether this history has rollouts.
    rolls: bool,
    agenda: BTreeMap<(Time, u64), Chore>,
    chores_made: u64,
    last_preemption: Time,
}

impl Shim {
    pub fn new(seed: u64) -> Self {
        Self::with(Dice::new(seed, true))
    }

    pub fn with(mut dice: Dice) -> Self {
        let config = dice.config();
        trace(START, || config.text.to_string());
        Self {
            books: Books::new(World::new(config.clone())),
            steps: 0,
            transcript: None,
            clones_at: None,
            clone: None,
            engine: Engine::new(config),
            rolls: dice.chance(25),
            dice,
            phase: Phase::Busy,
            agenda: BTreeMap::new(),
            chores_made: 0,
            last_preemption: START,
        }
    }

    /// The engine at rest after the busy part of a history.
    pub fn busy_engine(seed: u64) -> (Engine, Time, u64) {
        let mut shim = Self::new(seed);
        shim.be_busy();
        shim.settle();
        (shim.engine, shim.books.world.now, shim.steps)
    }

    /// One whole history.
    pub fn live(&mut self) {
        self.be_busy();
        self.stand_still();
        self.drain();
    }

    fn now(&self) -> Time {
        self.books.world.now
    }

    fn engines(&mut self) -> impl Iterator<Item = &mut Engine> {
        [&mut self.engine].into_iter().chain(&mut self.clone)
    }

    fn be_busy(&mut self) {
        let (gangs, recovery) = (self.dice.pick(&[0, 5, 15]), self.dice.pick(&[0, 0, 0, 15]));
        self.send(Command::BeginRecovery);
        for _ in 0..4 {
            let command = self.dice.node_command(&self.books.world);
            self.send(command);
        }
        for turn in 0..self.dice.pick(&[40, 150, 300]) {
            if turn == recovery {
                self.send(Command::FinishRecovery);
            }
            if self.dice.chance(gangs) {
                self.submit_gang();
            } else {
                self.act();
            }
            match self.dice.rng.u32(..10) {
                0 | 1 => {}
                2 => _ = self.schedule(1),
                3..7 => self.settle(),
                _ => {
                    let pause = self.dice.pick(&[1, 300, 1_000, 3_000, 12_000]);
                    self.pass(Duration::from_millis(pause));
                }
            }
        }
    }

    fn act(&mut self) {
        let commands = match self.dice.rng.u32(..50) {
            0 => vec![Command::ResendReleases],
            1 => vec![budget("shared", self.dice.pick(&[None, Some(0), Some(1), Some(3)]))],
            2 | 3 if self.rolls => return self.roll(),
            _ => self.dice.commands(&self.books.world),
        };
        for mut command in commands {
            let world = &self.books.world;
            match &mut command {
                Command::AddApplication(spec) if !world.apps.contains_key(&spec.id) => {
                    let seconds = self.dice.pick(&[0, 0, 0, 10, 30, 120]);
                    spec.max_run_time = (seconds > 0).then(|| Duration::from_secs(seconds));
                }
                Command::Ask(spec) if world.ask(&spec.key).is_none() && self.dice.chance(15) => {
                    *spec = Ask(spec.clone()).budget("shared").0;
                }
                Command::Ask(spec)
                    if self.rolls && world.ask(&spec.key).is_none() && !spec.foreign =>
                {
                    let instance = Some(self.steps as u32);
                    *spec = Ask(spec.clone()).details(|it| it.instance = instance).0;
                }
                _ => {}
            }
            self.send(command);
        }
    }

    /// Replaces an instance in a kept place, without waiting until that is secured.
    fn roll(&mut self) {
        let instances = self.books.world.placed().filter(|ask| ask.details().instance.is_some());
        let Some(old) = self.dice.any(instances) else { return };
        let (mut spec, instance) = (old.spec.clone(), old.details().instance.unwrap());
        if self.dice.chance(40) {
            spec.resources = self.dice.size().quantities();
        }
        self.send(Command::KeepPlace(Box::new(PlaceSpec {
            application: spec.application.clone(),
            instance,
            replaces: spec.key.clone(),
            resources: spec.resources.clone(),
            keep_for: Duration::from_secs(20),
            ..PlaceSpec::default()
        })));
        self.later(&[0, 1, 5], Chore::Finish(spec.key.clone()));
        self.send_again_later(spec, &[1, 5, 30]);
    }

    fn submit_gang(&mut self) {
        let (dice, world) = (&mut self.dice, &self.books.world);
        let Some(mut gang) = dice.app(world) else { return };
        let mut members = Vec::new();
        for group in &["workers", "driver"][..dice.pick(&[1, 1, 2])] {
            let Some(member) = dice.bare_ask(world, &gang.0.id) else { return };
            let member = dice.constrain(member).placeholder(group);
            members.extend(vec![member; dice.rng.usize(1..=3)]);
        }
        let sizes = members.iter().map(|member| Amounts::of(&member.0.resources));
        gang.0.placeholder_ask = sizes.sum::<Amounts>().quantities();
        gang.0.hard_gang = dice.chance(50);
        gang = gang.timeout(dice.pick(&[10, 60]));
        if dice.chance(20) {
            let required = dice.chance(50);
            gang = gang.within("zone", required);
            if let Some(lower) = dice.extra(if required { 50 } else { 0 }, &["gen", HOST]) {
                gang = gang.preferably_within(lower);
            }
        }
        if dice.chance(15) {
            gang = gang.runs_at_most(60);
        }
        match dice.rng.u32(..10) {
            0 => _ = members.pop(),
            1 => members.push(members[0].clone()),
            _ => {}
        }
        self.send(gang.into());
        for member in members {
            self.send_again_later(member.0, &[0, 0, 0, 0, 2]);
        }
        self.do_due_chores();
    }

    fn later(&mut self, seconds: &[u64], chore: Chore) {
        let due = self.now() + Duration::from_secs(self.dice.pick(seconds));
        self.chores_made += 1;
        self.agenda.insert((due, self.chores_made), chore);
    }

    /// Sends a copy of an ask, under a new key.
    fn send_again_later(&mut self, spec: AskSpec, seconds: &[u64]) {
        let key = self.dice.name(&format!("{}/", spec.application)).into();
        self.later(seconds, Chore::Send(Ask(AskSpec { key, node: None, ..spec })));
    }

    fn send(&mut self, command: Command) {
        trace(self.now(), || describe(&command));
        let now = self.now();
        self.engines().for_each(|engine| engine.handle(now, command.clone()));
        let decisions: Vec<_> = self.engine.take_decisions().collect();
        match decisions.first() {
            Some(Decision::ApplicationRejected { rejection, .. }) => {
                assert_eq!(rejection.cause, Cause::Gang, "{rejection}");
            }
            Some(Decision::AskRejected { application, rejection, .. }) => {
                let state = self.books.world.apps[application].state;
                assert_eq!(state, ApplicationState::Failing, "{rejection}");
            }
            Some(Decision::NodeRejected { rejection, .. }) => panic!("{rejection}"),
            _ => self.books.record_command(&command),
        }
        self.finish_step(decisions);
    }

    fn schedule(&mut self, steps: usize) -> bool {
        trace(self.now(), || format!("schedule {steps}"));
        let now = self.now();
        let more = self.engines().fold(false, |more, engine| engine.schedule(now, steps) | more);
        let decisions = self.engine.take_decisions().collect();
        self.finish_step(decisions);
        if !more {
            self.books.come_to_rest();
            self.books.check_reasons(&mut self.engine);
            self.books.check_reclaimed(&self.engine);
            self.clone.iter_mut().for_each(|clone| self.books.check_reasons(clone));
            assert!(self.engine.next_deadline().is_none_or(|at| at > self.now()), "a timer spins");
        }
        more
    }

    fn settle(&mut self) {
        let steps = self.dice.pick(&[2, 1_000, 1_000, 1_000]);
        assert!((0..10_000).any(|_| !self.schedule(steps)), "the engine never comes to rest");
    }

    fn finish_step(&mut self, decisions: Vec<Decision>) {
        self.steps += 1;
        if let Some(clone) = &mut self.clone {
            assert_eq!(clone.take_decisions().collect::<Vec<_>>(), decisions);
            assert_eq!(clone.next_deadline(), self.engine.next_deadline());
        } else if self.clones_at == Some(self.steps) {
            self.clone = Some(self.engine.clone());
        }
        decisions.iter().for_each(|decision| trace(self.now(), || format!("    {decision:?}")));
        self.books.record_step(&decisions, &self.engine);
        decisions.iter().for_each(|decision| self.react(decision));
        if let Some(transcript) = &mut self.transcript {
            transcript.extend(decisions);
        }
    }

    fn react(&mut self, decision: &Decision) {
        let is_busy = self.phase == Phase::Busy;
        match decision {
            Decision::Allocated(Allocation { key, flags, waited: Some(_), .. }) => {
                if flags.placeholder {
                    self.start_member(key);
                } else if is_busy && self.dice.chance(5) {
                    self.later(&[0, 1], Chore::FailBind(key.clone()));
                } else {
                    self.later(&[2, 20, 60, 200], Chore::Finish(key.clone()));
                }
            }
            Decision::Released(release) if release.termination != Termination::Stopped => {
                let delays: &[u64] = if is_busy { &[0, 0, 0, 1, 1, 5, 30, 9_999] } else { &[0, 1] };
                self.later(delays, Chore::Answer(release.clone()));
                if release.termination == Termination::Preempted {
                    self.last_preemption = self.now();
                }
            }
            _ => {}
        }
    }

    /// Most placeholders get a real ask, and a few of those have another size.
    fn start_member(&mut self, placeholder: &str) {
        let Some(placeholder) = self.books.world.ask(placeholder) else { return };
        let mut member = placeholder.spec.clone();
        member.flags.placeholder = false;
        if self.dice.chance(15) {
            member.resources = self.dice.size().quantities();
        }
        if self.dice.chance(90) {
            self.send_again_later(member, &[0, 1, 1, 8]);
        }
    }

    fn do_due_chores(&mut self) {
        while self.agenda.first_key_value().is_some_and(|((due, _), _)| *due <= self.now()) {
            let (_, chore) = self.agenda.pop_first().unwrap();
            let world = &self.books.world;
            let runs = |key| world.ask(key).filter(|ask| ask.node.is_some());
            match &chore {
                Chore::Send(ask) if world.apps.contains_key(&ask.0.application) => {
                    self.send(ask.clone().into());
                }
                Chore::Finish(key) if self.phase != Phase::Standstill && runs(key).is_some() => {
                    self.send(stop(key));
                }
                Chore::FailBind(key) if runs(key).is_some_and(|ask| ask.releasing.is_none()) => {
                    self.send(Command::Release(release(key, Termination::SchedulingFailed)));
                }
                Chore::Answer(release) => self.answer(release.clone()),
                _ => {}
            }
        }
    }

    fn answer(&mut self, release: Release) {
        let ask = self.books.world.ask(&release.key);
        if ask.is_some_and(|ask| ask.releasing != Some(release.termination)) {
            return;
        }
        let victim = ask.filter(|_| release.termination == Termination::Preempted);
        if let Some(victim) = victim.map(|ask| ask.spec.clone()) {
            if self.phase == Phase::Busy && self.dice.chance(15) {
                return self.send(Command::RefuseRelease(release));
            }
            if !victim.flags.placeholder {
                self.send_again_later(victim, &[0, 1]);
            }
        }
        for _ in 0..self.dice.pick(&[1, 1, 1, 1, 2]) {
            self.send(Command::Release(release.clone()));
        }
    }

    fn next_moment(&self) -> Option<Time> {
        let chore = self.agenda.keys().next().map(|(due, _)| *due);
        chore.into_iter().chain(self.engine.next_deadline()).min()
    }

    /// Wakes the engine only for its own deadlines and after commands.
    fn pass(&mut self, time: Duration) {
        let end = self.now() + time;
        self.settle();
        while let Some(moment) = self.next_moment().filter(|at| *at <= end) {
            self.books.world.now = self.now().max(moment);
            let steps_before = self.steps;
            self.do_due_chores();
            if self.steps > steps_before
                || self.engine.next_deadline().is_some_and(|at| at <= self.now())
            {
                self.settle();
            }
        }
        self.books.world.now = end;
    }

    fn stand_still(&mut self) {
        trace(self.now(), || "standstill".into());
        self.phase = Phase::Standstill;
        for chore in std::mem::take(&mut self.agenda).into_values() {
            self.later(&[0, 1], chore);
        }
        self.pass(Duration::from_secs(1_500));
        assert!(self.now().since(self.last_preemption).as_secs() > 300, "preemption loops");
    }

    fn drain(&mut self) {
        trace(self.now(), || "draining".into());
        self.phase = Phase::Draining;
        let running = self.books.world.placed().filter(|ask| !ask.spec.flags.placeholder);
        for key in running.map(|ask| ask.spec.key.clone()).collect::<Vec<_>>() {
            self.later(&[0, 5, 20], Chore::Finish(key));
        }
        loop {
            self.pass(Duration::from_secs(86_400));
            assert_eq!(self.next_moment(), None, "it is still busy after a day");
            self.books.check_stuck();
            let Some(id) = self.dice.any(self.books.world.apps.keys()) else { break };
            self.send(remove_app(id));
        }
        self.send(budget("shared", None));
        assert_eq!(self.engine.live_records(), 0);
        assert_eq!((self.books.holds.quota, self.books.holds.owners.len()), (Amounts::ZERO, 0));
        for queue in self.engine.queues("default", PageRequest::ALL).unwrap().items {
            assert!(queue.gate.iter().all(|gate| (gate.allocated, gate.promised) == (0, 0)));
            assert_eq!((queue.running_applications, queue.draining), (0, false), "{}", queue.path);
        }
    }
}
