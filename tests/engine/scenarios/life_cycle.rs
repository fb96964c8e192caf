//! Application states, and binds that fail.

use allot::engine::{Command, EventKind, ReasonKind, Termination};

use crate::harness::*;

#[test]
fn an_application_completes_30_seconds_after_its_last_allocation() {
    let mut sim = Sim::new(&["a"], &[]);
    assert_eq!(sim.send(app("x", "a")).advance(3_600).states("x"), "");
    assert_eq!(sim.send(ask("x", "1")).states("x"), "Accepted");
    sim.send(node("n1", "1")).send(stop("x/1")).advance(29);
    assert_eq!(sim.states("x"), "Accepted Running Completing");
    assert_eq!(sim.advance(1).states("x"), "Accepted Running Completing Completed");

    assert_eq!(sim.engine.live_records(), 0);
    assert_eq!(sim.engine.next_deadline(), None);
    assert_eq!(sim.engine.finished_applications("default").unwrap()[0].id, "x");
    assert_eq!(sim.submit("x", "a", 1, "1").running("x"), 1);
}

#[test]
fn a_new_ask_revives_a_completing_application() {
    let mut sim = Sim::new(&["a"], &["1"]);
    sim.submit("x", "a", 1, "1").send(stop("x/1")).advance(20).send(ask("x", "1")).advance(60);
    assert_eq!(sim.states("x"), "Accepted Running Completing Running");
}

#[test]
fn withdrawing_the_only_ask_completes_an_application() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.submit("x", "a", 1, "1").send(stop("x/1")).advance(30);
    assert_eq!(sim.states("x"), "Accepted Completing Completed");
}

#[test]
fn removing_an_application_frees_its_room_at_once() {
    let mut sim = Sim::new(&["a"], &["2"]);
    sim.submit("x", "a", 3, "1").submit("y", "a", 1, "2").forget().send(remove_app("x"));
    assert_eq!((sim.released(), sim.placed()), ("x/1:Stopped x/2:Stopped".into(), "y/1".into()));
    assert!(sim.engine.application("default", "x").is_err());
    assert_eq!(sim.send(remove_app("y")).send(remove_app("y")).engine.live_records(), 0);
}

fn bind_failed(key: &str) -> Command {
    Command::Release(release(key, Termination::SchedulingFailed))
}

#[test]
fn an_ask_whose_bind_fails_lets_the_next_one_run() {
    let mut sim = Sim::new(&["a"], &["gpu=1"]);
    sim.submit("x", "a", 1, "gpu=1").submit("y", "a", 1, "gpu=1").forget();
    assert_eq!(sim.send(bind_failed("x/1")).placed(), "y/1");
    assert_eq!(sim.why("x"), ReasonKind::BackingOff);
    assert_eq!(sim.events(EventKind::BindFailed).len(), 1);
}

#[test]
fn the_back_off_doubles_up_to_a_minute() {
    let mut sim = Sim::new(&["a"], &["1"]);
    sim.submit("x", "a", 1, "1").forget();
    for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
        assert_eq!(sim.send(bind_failed("x/1")).advance(seconds - 1).placed(), "");
        assert_eq!(sim.advance(1).placed(), "x/1", "after {seconds} s");
    }
}
