//! An application that loses more asks than one command goes through.

use allot::engine::{Action, Cause, Command, Release, Termination};

use crate::harness::*;

/// `big` has 100 allocations and 100 pending asks, and 64 go at once.
fn crowded() -> Sim {
    let mut sim = Sim::new(&["a"], &["100"]);
    sim.engine.set_turn(8);
    sim.submit("big", "a", 200, "1").tell(app("small", "a")).forget();
    sim
}

fn release_all() -> Command {
    Command::Release(Release { application: "big".into(), ..release("", Termination::Stopped) })
}

fn count(words: &str) -> usize {
    words.split_whitespace().count()
}

#[test]
fn other_work_starts_before_a_large_application_has_gone() {
    let mut sim = crowded();
    sim.tell(remove_app("big")).tell(ask("small", "1"));
    sim.engine.schedule(sim.now, 2);
    assert_eq!((sim.running("small"), sim.running("big")), (1, 36));
    assert_eq!((sim.settle().placed(), count(&sim.released())), ("small/1".into(), 100));
    assert_eq!((sim.cores_used(), sim.states("big")), ("1".into(), "Accepted Running".into()));
    assert_eq!(sim.engine.finished_applications("default").unwrap()[0].id, "big");
}

#[test]
fn an_id_that_comes_again_is_a_new_application() {
    let mut sim = crowded();
    sim.tell(remove_app("big")).tell(remove_app("big")).tell(app("big", "a").user("bo", &[]));
    assert_eq!(sim.send(ask("big/1", "7")).placed(), "big/1");
    assert_eq!((count(&sim.released()), sim.cores_used()), (100, "7".into()));
}

#[test]
fn an_ask_after_the_removal_finds_no_application() {
    let mut sim = crowded();
    let verdict = sim.tell(remove_app("big")).verdict(ask("big/late", "1"));
    assert_eq!(verdict.map(|it| it.cause), Some(Cause::UnknownApplication));
}

#[test]
fn an_ask_after_the_release_of_all_is_kept() {
    let mut sim = crowded();
    assert_eq!(sim.tell(release_all()).send(ask("big/200", "1")).placed(), "big/200");
    assert_eq!(sim.cores_used(), "1");
    assert_eq!(sim.many(200, ask("big", "1")).forget().send(release_all()).placed(), "");
    assert_eq!(sim.send(ask("big/last", "1")).placed(), "big/last");
}

#[test]
fn a_killed_application_fails_once_every_release_is_confirmed() {
    let mut sim = crowded();
    assert_eq!(count(&sim.act(Action::Kill, "big").released()), 200);
    assert_eq!(sim.confirm().placed(), "");
    assert_eq!(sim.states("big"), "Accepted Running Failing Failed");
}

#[test]
fn a_snapshot_has_nothing_of_a_removed_application() {
    let mut sim = crowded();
    sim.tell(remove_app("big")).engine.start_afresh();
    let snapshot = serde_json::to_string(&sim.engine.snapshot(sim.now)).unwrap();
    assert!(snapshot.contains("small") && !snapshot.contains("big/"));
}
