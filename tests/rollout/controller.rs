//! The controller in virtual time, with a shim that the test plays and places that are always there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allot::engine::Time;
use allot::proto::admin::{self as pb, RolloutControl as Control, RolloutState as State};
use allot::rollout::{Cause, Controller, Ended, Fleet, Plan, layout_of};
use allot::store::Record;

use crate::plans::*;

struct Run {
    controller: Controller,
    record: Record,
    now: Time,
    fleet: Fleet,
    reports: BTreeMap<u32, pb::InstanceReport>,
    /// Each start of an instance, as `0:v2`.
    starts: Vec<String>,
    held_back: Option<String>,
    deadline: Option<Time>,
    keys: u32,
}

fn by(user: &str) -> Cause {
    Cause { user: user.into(), message: String::new() }
}

impl Run {
    /// Of `count` healthy instances of v1.
    fn new(count: u32, plan: pb::RolloutPlan) -> Self {
        let previous = layout_of(&(0..count).map(|number| (number, spec("v1", 1))).collect());
        let (now, checked) = (Time(1), Plan::new(&plan, &previous).unwrap());
        let controller = Controller::start(now, checked, pb::RolloutSummary::default(), by("ann"));
        let (plan, previous) = (Arc::new(plan), Arc::new(previous));
        let record = Record {
            summary: Default::default(),
            plan,
            previous,
            events: vec![].into(),
            instance_events: vec![].into(),
        };
        let (fleet, reports, starts, held_back, deadline, keys) = Default::default();
        let mut run =
            Self { controller, record, now, fleet, reports, starts, held_back, deadline, keys };
        for number in 0..count {
            run.launch(number, Some(spec("v1", 1)));
            run.report(number, |it| it.healthy = true);
        }
        run.starts.clear();
        run.store();
        run
    }

    fn launch(&mut self, instance: u32, spec: Option<pb::InstanceSpec>) {
        self.keys += 1;
        self.starts.push(format!("{instance}:{}", spec.as_ref().map_or("-", |spec| &spec.payload)));
        let allocation_key =
            spec.as_ref().map(|_| format!("key-{}", self.keys)).unwrap_or_default();
        self.report(instance, |it| {
            *it = pb::InstanceReport { instance, allocation_key, spec, ..Default::default() }
        });
    }

    fn report(&mut self, instance: u32, change: impl FnOnce(&mut pb::InstanceReport)) -> &mut Self {
        let report = self.reports.entry(instance).or_default();
        change(report);
        self.fleet.report(self.now, report.clone());
        self
    }

    /// What is stored must always be enough to go on from.
    fn store(&mut self) -> bool {
        let Some(change) = self.controller.take_change() else { return false };
        self.record.summary = change.summary;
        self.record.events.append(change.events);
        self.record.instance_events.append(change.instance_events);
        let recovered = Controller::recover(&self.record).unwrap();
        assert_eq!(recovered.summary(), self.controller.summary());
        assert_eq!(recovered.instructions(), self.controller.instructions());
        true
    }

    /// Advances without the shim acting.
    fn decide(&mut self) -> bool {
        let next = self.controller.advance(self.now, &self.fleet, Time(0));
        next.turns.into_iter().for_each(|turn| self.controller.order(self.now, turn, "n1".into()));
        (self.held_back, self.deadline) = (next.held_back, next.deadline);
        self.store()
    }

    fn obey(&mut self, instruction: pb::Instruction) {
        let key = self.fleet.get(instruction.instance).map(|it| &it.key);
        if key.map_or(instruction.spec.is_some(), |key| *key == instruction.replaces) {
            self.launch(instruction.instance, instruction.spec);
        }
    }

    /// Runs to rest, and returns the instances that were started meanwhile.
    fn settle(&mut self) -> String {
        while self.decide() {
            self.controller
                .instructions()
                .into_iter()
                .for_each(|instruction| self.obey(instruction));
        }
        std::mem::take(&mut self.starts).join(" ")
    }

    fn heal(&mut self, instances: impl IntoIterator<Item = u32>) -> String {
        for instance in instances {
            self.report(instance, |it| it.healthy = true);
        }
        self.settle()
    }

    fn fail(&mut self, instance: u32) -> String {
        self.report(instance, |it| (it.failed, it.message) = (true, "exit 1".into())).settle()
    }

    fn wait(&mut self, seconds: u64) -> String {
        self.now = self.now + Duration::from_secs(seconds);
        self.settle()
    }

    fn control(&mut self, control: Control) -> String {
        self.controller.control(self.now, control, by("bob")).unwrap();
        self.settle()
    }

    fn state(&self) -> State {
        self.controller.state()
    }

    fn last_message(&self) -> String {
        let mut messages = self.record.instance_events.iter().map(|event| event.message.clone());
        messages.by_ref().filter(|message| !message.is_empty()).last().unwrap()
    }
}

#[test]
fn a_window_slides() {
    let mut run = Run::new(4, plan("v2", |it| it.sizes = vec![2]));
    assert_eq!(run.settle(), "0:v2 1:v2");
    assert_eq!(run.heal([1]), "2:v2");
    assert_eq!(run.heal([2]), "3:v2");
    assert_eq!((run.heal([0, 3]), run.state()), ("".into(), State::RolledForward));
    assert_eq!((run.record.summary.updated, run.record.summary.in_progress), (4, 0));
}

#[test]
fn batches_grow_and_each_waits_for_the_whole_of_the_last() {
    let mut run = Run::new(8, plan("v2", |it| batches(it, &[1, 3])));
    assert_eq!(run.settle(), "0:v2");
    assert_eq!(run.heal([0]), "1:v2 2:v2 3:v2");
    assert_eq!(run.heal([1, 3]), "");
    assert_eq!(run.heal([2]), "4:v2 5:v2 6:v2");
    assert_eq!(run.heal(4..7), "7:v2");
}

#[test]
fn it_pauses_after_each_batch_but_the_last_and_a_restart_keeps_that() {
    let mut run =
        Run::new(3, plan("v2", |it| (batches(it, &[1, 2]), it.pause_after_batch = true).1));
    run.settle();
    assert_eq!((run.heal([0]), run.state()), ("".into(), State::ForwardPaused));
    run.controller = Controller::recover(&run.record).unwrap();
    assert_eq!(run.wait(3600), "");
    assert_eq!(run.control(Control::Resume), "1:v2 2:v2");
    assert_eq!((run.heal([1, 2]), run.state()), ("".into(), State::RolledForward));
    let causes: Vec<_> = run.record.events.iter().map(|event| event.user.as_str()).collect();
    assert_eq!(causes, ["ann", "allot", "bob", "allot"]);
    let causes: Vec<_> =
        run.record.instance_events.iter().map(|event| event.user.as_str()).collect();
    assert_eq!(causes, ["ann", "allot", "bob", "bob", "allot", "allot"]);
}

#[test]
fn an_instance_counts_once_it_has_stayed_healthy() {
    let mut run =
        Run::new(2, plan("v2", |it| (it.healthy_for_ms, it.deadline_ms) = (Some(30_000), 10_000)));
    run.settle();
    run.wait(9);
    assert_eq!((run.heal([0]), run.deadline), ("".into(), Some(run.now + Duration::from_secs(30))));
    assert_eq!(run.wait(29), "");
    assert_eq!(run.wait(1), "1:v2");

    run.heal([1]);
    run.wait(20);
    // The relapse is over before the controller looks.
    run.report(1, |it| it.healthy = false).report(1, |it| it.healthy = true);
    assert_eq!(run.settle(), "1:v1");
    assert_eq!(run.last_message(), "it did not stay healthy for 30s");
}

#[test]
fn a_missed_deadline_rolls_back_in_reverse_order() {
    let mut run = Run::new(5, plan("v2", |it| it.deadline_ms = 60_000));
    run.settle();
    (0..2).for_each(|number| drop(run.heal([number])));
    assert_eq!(run.wait(59), "");
    assert_eq!((run.wait(1), run.state()), ("2:v1".into(), State::RollingBack));
    assert_eq!(run.last_message(), "it was not healthy within 1m");
    assert_eq!([2, 1, 0].map(|number| run.heal([number])), ["1:v1", "0:v1", ""]);
    assert_eq!((run.state(), run.record.summary.rolled_back), (State::RolledBack, 3));
    assert_eq!(run.record.summary.message, "1 of 5 instances failed, and at most 0 may");
}

#[test]
fn failures_are_capped_for_each_instance_and_in_all() {
    let mut run = Run::new(
        3,
        plan("v2", |it| (it.max_failures_per_instance, it.max_failed_instances) = (1, 1)),
    );
    run.settle();
    assert_eq!([0, 0, 1].map(|number| run.fail(number)), ["0:v2", "1:v2", "1:v2"]);
    assert_eq!(
        (run.heal([1]), run.heal([2]), run.state()),
        ("2:v2".into(), "".into(), State::RolledForward)
    );
    assert_eq!(run.record.summary.message, "1 of 3 instances failed");
}

#[test]
fn it_fails_without_rollback_or_on_the_way_back() {
    let mut run = Run::new(2, plan("v2", |it| it.no_rollback = true));
    run.settle();
    assert_eq!((run.fail(0), run.state()), ("".into(), State::Failed));
    assert_eq!(run.last_message(), "the shim reports that it has failed: exit 1");

    let mut run = Run::new(2, plan("v2", |_| ()));
    run.settle();
    assert_eq!((run.fail(0), run.fail(0), run.state()), ("0:v1".into(), "".into(), State::Failed));
}

#[test]
fn the_floor_narrows_the_window_and_lets_the_unhealthy_go_first() {
    let mut run = Run::new(5, plan("v2", |it| (it.sizes, it.min_healthy) = (vec![2], 4)));
    run.report(3, |it| it.healthy = false);
    assert_eq!(run.settle(), "3:v2");
    assert_eq!(run.heal([3]), "0:v2");
    run.report(4, |it| it.healthy = false).report(3, |it| it.healthy = false);
    assert_eq!(run.heal([0]), "4:v2");
    assert_eq!(run.heal([4]), "");
    assert!(run.held_back.as_ref().unwrap().contains("instance 1 would leave fewer than 4"));
    assert_eq!(run.heal([3]), "1:v2");
}

#[test]
fn instances_are_added_and_removed_and_a_rollback_undoes_both() {
    let mut run = Run::new(1, retargeted(plan("", |_| ()), |it| it.count = Some(3)));
    assert_eq!([run.settle(), run.heal([1]), run.fail(2)], ["1:v1", "2:v1", "2:- 1:-"]);
    assert_eq!(run.state(), State::RolledBack);

    let mut run =
        Run::new(3, retargeted(plan("v2", |it| it.highest_first = true), |it| it.count = Some(1)));
    assert_eq!(run.settle(), "2:- 1:- 0:v2");
    assert!(run.controller.keeps_place(2));
    assert_eq!([run.fail(0), run.heal([0]), run.heal([1])], ["0:v1", "1:v1", "2:v1"]);
}

#[test]
fn it_goes_on_only_while_pulses_come_in_either_direction() {
    let mut run = Run::new(3, plan("v2", |it| it.pulse_interval_ms = 10_000));
    let pulse = |run: &mut Run| (run.controller.pulse(run.now, "monitor".into()), run.settle()).1;
    assert_eq!((run.settle(), run.state()), ("".into(), State::ForwardAwaitingPulse));
    assert_eq!(pulse(&mut run), "0:v2");
    run.wait(10);
    assert_eq!((run.heal([0]), run.state()), ("".into(), State::ForwardAwaitingPulse));
    run.control(Control::Pause);
    assert_eq!((pulse(&mut run), run.state()), ("".into(), State::ForwardPaused));
    assert_eq!(run.control(Control::Resume), "1:v2");
    run.wait(10);
    assert_eq!(
        (run.control(Control::RollBack), run.state()),
        ("".into(), State::BackAwaitingPulse)
    );
    assert_eq!(pulse(&mut run), "1:v1");
    assert_eq!((run.control(Control::Pause), run.state()), ("".into(), State::BackPaused));
}

#[test]
fn a_failure_during_a_pause_waits_for_the_resume() {
    let mut run = Run::new(2, plan("v2", |_| ()));
    run.settle();
    run.control(Control::Pause);
    assert_eq!((run.fail(0), run.state()), ("".into(), State::ForwardPaused));
    assert_eq!(run.control(Control::Resume), "0:v1");
}

#[test]
fn an_end_is_final() {
    let mut run = Run::new(2, plan("v2", |_| ()));
    run.settle();
    assert_eq!([run.control(Control::Abort), run.control(Control::Abort), run.heal([0])], [""; 3]);
    assert_eq!(
        run.controller.control(run.now, Control::Resume, by("bob")),
        Err(Ended(State::Aborted))
    );
    assert!(run.controller.stored_places(run.now).is_empty());
    assert_eq!(Run::new(2, plan("v1", |_| ())).state(), State::RolledForward);
}

#[test]
fn a_rollback_does_not_trust_an_instance_whose_instruction_is_on_its_way() {
    let mut run = Run::new(1, plan("v2", |_| ()));
    run.decide();
    let late = run.controller.instructions().remove(0);
    run.controller.control(run.now, Control::RollBack, by("bob")).unwrap();
    while run.decide() {}
    assert_eq!(run.state(), State::RollingBack);
    run.obey(late);
    assert_eq!([run.settle(), run.heal([0])], ["0:v2 0:v1", ""]);
    assert_eq!(run.state(), State::RolledBack);
}

#[test]
fn an_instance_that_runs_the_target_by_its_turn_is_not_restarted() {
    let mut run = Run::new(2, plan("v2", |_| ()));
    run.settle();
    run.launch(1, Some(spec("v2", 1)));
    run.starts.clear();
    assert_eq!((run.heal([0, 1]), run.state()), ("".into(), State::RolledForward));
}

#[test]
fn a_place_outlasts_its_step_only_if_the_way_back_needs_more() {
    for (cores, stays) in [(1, false), (2, false), (0, true)] {
        let mut size = spec("v2", cores);
        size.resources.entry("vcore".into()).or_insert(500);
        let mut run = Run::new(2, retargeted(plan("v2", |_| ()), |it| it.spec = Some(size)));
        run.settle();
        run.heal([0]);
        let kept = |at| {
            Vec::from_iter(run.controller.stored_places(at).iter().map(|place| place.instance))
        };
        assert_eq!(kept(run.now), if stays { vec![0, 1] } else { vec![1] });
        assert_eq!(kept(run.now + Duration::from_secs(3600)), [1]);
    }
}

/// Instructions arrive late, health comes and goes, and the controller is rebuilt at any time.
#[test]
fn in_random_runs_the_floor_holds_and_the_end_is_true() {
    let mut ends = BTreeMap::new();
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (count, size) = (random.u32(2..8), random.u32(1..4));
        let floor = random.u32(0..count);
        let mut run = Run::new(
            count,
            plan("v2", |it| {
                (it.sizes, it.min_healthy, it.healthy_for_ms) =
                    (vec![size], floor, Some(random.u64(0..3000)));
                (it.max_failures_per_instance, it.deadline_ms) = (random.u32(0..2), u64::MAX);
                if random.bool() {
                    batches(it, &[1, size]);
                }
            }),
        );
        let (mut on_the_way, mut sent) = (std::collections::VecDeque::<pb::Instruction>::new(), 0);
        for _ in 0..2000 {
            let number = random.u32(0..count);
            match random.u32(0..100) {
                0..30 => _ = run.decide(),
                30..55 if !on_the_way.is_empty() => {
                    let before = run.fleet.healthy();
                    run.obey(on_the_way.pop_front().unwrap());
                    assert!(run.fleet.healthy() >= before.min(floor as usize), "seed {seed}");
                }
                55..85 => _ = run.report(number, |it| it.healthy = true),
                85..95 => run.now = run.now + Duration::from_secs(1),
                95..98 => run.controller = Controller::recover(&run.record).unwrap(),
                98 if !run.fleet.is_healthy(number) && run.state() == State::RollingForward => {
                    run.report(number, |it| it.failed = true);
                }
                99 if random.u8(0..4) == 0 => {
                    run.controller.control(run.now, Control::RollBack, by("bob")).ok();
                    run.store();
                }
                _ => {}
            }
            let new: Vec<_> =
                run.record.instance_events.after(sent).map(|event| event.instance).collect();
            sent += new.len();
            on_the_way
                .extend(new.iter().filter_map(|instance| run.controller.instruction(*instance)));
        }
        let wanted = match run.state() {
            State::RolledForward => "v2",
            State::RolledBack => "v1",
            other => panic!("seed {seed} is stuck as {other:?}: {:?}", run.held_back),
        };
        assert!(
            run.fleet.iter().all(|(_, it)| it.spec.payload == wanted && it.is_healthy()),
            "seed {seed}"
        );
        *ends.entry(wanted).or_insert(0) += 1;
    }
    assert!(ends["v1"] > 40 && ends["v2"] > 40, "{ends:?}");
}
