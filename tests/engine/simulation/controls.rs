//! An operator acts at random in the middle of a history.

use std::collections::BTreeSet;

use allot::engine::{Action, ApplicationView, Command, Decision, PageRequest};

use super::shim::Shim;
use crate::harness::*;

fn applications(sim: &Sim) -> Vec<ApplicationView> {
    sim.engine.applications("", PageRequest::ALL).unwrap().items
}

#[test]
fn every_control_takes_effect_and_leaves_the_books_right() {
    Seeds { steps: 10_000 }.run(|seed| {
        let (engine, now, steps) = Shim::busy_engine(seed);
        let (mut sim, mut rng) =
            (Sim::with_config(engine.config().clone()), fastrand::Rng::with_seed(seed));
        (sim.engine, sim.now) = (engine, now);
        sim.send(Command::ResendReleases);
        for _ in 0..20 {
            let Some(app) = rng.choice(applications(&sim)) else { break };
            let queue =
                rng.choice(sim.engine.queues("", PageRequest::ALL).unwrap().items).unwrap().path;
            let (action, name) = match rng.u32(..12) {
                0 => (Action::Hold, queue),
                1 | 2 => (Action::Release, queue),
                3 | 4 => (Action::Hold, app.id),
                5 => (Action::Release, app.id),
                6 | 7 => (Action::SetPriority(rng.i32(-2..5)), app.id),
                8 => (Action::Kill, app.id),
                _ => (Action::Move(queue), app.id),
            };
            sim.decisions.clear();
            let before = sim.engine.clone();
            if sim.try_to(action.clone(), &name).is_ok() {
                check_effect(&sim, &action, &name);
            }
            let ids = applications(&sim).into_iter().map(|it| it.id);
            let held: BTreeSet<_> = ids.filter(|id| sim.engine.is_held(id)).collect();
            sim.advance(rng.u64(..40)).confirm();
            for decision in &sim.decisions {
                // A member that takes over its placeholder had started before, as had an instance.
                if let Decision::Allocated(new) = decision
                    && new.task_group.is_empty()
                    && held.contains(&new.application)
                {
                    let places = before.places("", &new.application, &Vec::from_iter(0..2000));
                    let mut kept = places.into_iter().filter_map(|it| it?.node);
                    assert!(kept.any(|node| node == new.node), "{} is on hold", new.key);
                }
            }
        }
        applications(&sim).iter().for_each(|it| _ = sim.send(remove_app(&it.id)));
        assert_eq!(sim.queue("root").unwrap().allocated, amount(""));
        steps
    });
}

fn check_effect(sim: &Sim, action: &Action, id: &str) {
    match action {
        Action::Kill => assert_eq!(sim.running(id), 0),
        Action::Move(path) => assert_eq!(sim.application(id).queue, *path),
        Action::SetPriority(priority) => {
            let asks = sim.engine.asks("", Some(id), PageRequest::ALL).unwrap().items;
            assert!(asks.iter().all(|ask| ask.priority == *priority));
        }
        Action::Hold | Action::Release => {}
    }
}
