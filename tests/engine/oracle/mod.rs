//! The engine beside a naive scheduler, on random histories without gangs,
//! reservations or preemption. They must order, gate and place alike.

mod naive;

use std::time::Duration;

use allot::engine::*;
use naive::{Action, Naive};

use crate::harness::{Seeds, describe, trace};
use crate::model::random::Dice;
use crate::model::{Gate, World};

struct Pair {
    engine: Engine,
    naive: Naive,
    steps: u64,
    placements: u64,
}

impl Pair {
    fn new(config: std::sync::Arc<allot::config::Config>) -> Self {
        trace(Time(0), || config.text.to_string());
        let world = World::new(config.clone());
        let naive = Naive { world, let_through: 0, lapsed: 0, labels_matter: false };
        Self { engine: Engine::new(config), naive, steps: 0, placements: 0 }
    }

    fn now(&self) -> Time {
        self.naive.world.now
    }

    fn send(&mut self, command: Command) {
        trace(self.now(), || describe(&command));
        self.naive.handle(&command);
        self.engine.handle(self.now(), command);
        assert_eq!(self.take_actions().iter().find(|it| matches!(it, Action::Place { .. })), None);
        self.steps += 1;
    }

    fn take_actions(&mut self) -> Vec<Action> {
        let now = self.now();
        let actions = self.engine.take_decisions().filter_map(|decision| {
            trace(now, || format!("    {decision:?}"));
            match decision {
                Decision::Allocated(Allocation { key, node, waited: Some(_), .. }) => {
                    Some(Action::Place { key, node })
                }
                Decision::Event(event) if event.kind == EventKind::Admitted => {
                    Some(Action::Admit { application: event.subject.application })
                }
                Decision::NodeRejected { rejection, .. }
                | Decision::ApplicationRejected { rejection, .. }
                | Decision::AskRejected { rejection, .. } => panic!("rejected: {rejection}"),
                _ => None,
            }
        });
        actions.collect()
    }

    /// The naive scheduler goes as far as the engine got. Returns whether there is more to do.
    fn schedule(&mut self, steps: usize) -> bool {
        trace(self.now(), || format!("schedule {steps}"));
        let more = self.engine.schedule(self.now(), steps);
        let actual = self.take_actions();
        self.naive.fire_timers();
        let mut expected = Vec::new();
        while !more || expected.len() < actual.len() {
            let next = self.naive.step();
            if next.is_empty() {
                break;
            }
            expected.extend(next);
        }
        assert_eq!(actual, expected, "the engine is on the left");
        self.placements += actual.len() as u64;
        more
    }

    fn run_to_rest(&mut self, steps: usize) {
        assert!((0..10_000).any(|_| !self.schedule(steps)), "the engine never comes to rest");
        assert_eq!(self.engine.audit(), [""; 0]);
        self.compare_views();
        if let Some(due) = self.naive.next_deadline() {
            assert!(self.engine.next_deadline().is_some_and(|at| at <= due), "it would oversleep");
        }
    }

    fn compare_views(&mut self) {
        let world = &self.naive.world;
        let queues = self.engine.queues("default", PageRequest::ALL).unwrap().items;
        assert_eq!(queues.len(), world.queues.iter().filter(|queue| !queue.gone).count());
        for view in queues {
            let queue = world.find_queue(&view.path).unwrap();
            assert_eq!(view.priority, world.queue_priority(queue), "priority of {}", view.path);
            if view.is_leaf {
                let mut order = world.order(queue);
                order.retain(|app| world.pending_of(app).next().is_some());
                for (place, app) in (1..).zip(order) {
                    let explained =
                        self.engine.explain(world.now, "default", &app.spec.id, None).unwrap();
                    assert_eq!(explained.position.unwrap().place, place, "{}", app.spec.id);
                }
            }
        }
        for (id, app) in &world.apps {
            let view = self.engine.application("default", id).unwrap();
            assert_eq!((view.state, view.gated), (app.state, app.gate == Gate::Gated), "{id}");
        }
    }
}

/// `pace` decides what happens after each command.
fn compare(pace: fn(&mut Pair, &mut Dice)) {
    let (mut placements, mut let_through, mut lapsed) = (0, 0, 0);
    Seeds { steps: 15_000 }.run(|seed| {
        let mut dice = Dice::new(seed, false);
        let mut pair = Pair::new(dice.config());
        for _ in 0..3 {
            pair.send(dice.node_command(&pair.naive.world));
        }
        for _ in 0..150 {
            for command in dice.commands(&pair.naive.world) {
                pair.send(command);
                pace(&mut pair, &mut dice);
            }
            let pause = Duration::from_millis(dice.pick(&[0, 0, 1, 1, 1, 1_000, 1_000, 7_000]));
            pair.naive.world.now = pair.now() + pause;
            if pair.engine.next_deadline().is_some_and(|at| at <= pair.now()) {
                pair.run_to_rest(1_000);
            }
        }
        pair.run_to_rest(1_000);
        placements += pair.placements;
        let_through += pair.naive.let_through;
        lapsed += pair.naive.lapsed;
        pair.steps
    });
    println!("{placements} admissions and placements, {let_through} let through, {lapsed} lapsed");
    assert!(Seeds::replaying() || placements.min(let_through).min(lapsed) > 0, "too tame");
}

#[test]
fn at_rest_after_each_command() {
    compare(|pair, _| pair.run_to_rest(1_000));
}

#[test]
fn at_rest_after_batches() {
    compare(|pair, dice| {
        if dice.chance(15) {
            pair.run_to_rest(1_000);
        }
    });
}

#[test]
fn in_tiny_slices_between_commands() {
    compare(|pair, dice| match dice.rng.u32(..4) {
        0 => pair.run_to_rest(1),
        1 => {}
        _ => _ = pair.schedule(dice.rng.usize(1..=3)),
    });
}

/// Only in a larger cluster are the nodes of a label kept in order of their own.
#[test]
fn among_many_nodes() {
    Seeds { steps: 5_000 }.run(|seed| {
        let mut dice = Dice::new(seed, false);
        let mut pair = Pair::new(dice.config());
        (0..60).for_each(|index| pair.send(dice.node(&format!("m{index}")).into()));
        for _ in 0..150 {
            dice.commands(&pair.naive.world).into_iter().for_each(|command| pair.send(command));
            pair.run_to_rest(1_000);
        }
        pair.steps
    });
}
