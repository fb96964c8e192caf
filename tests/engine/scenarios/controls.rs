use allot::engine::{Action::*, Command, EventKind, ReasonKind};

use crate::harness::*;

#[test]
fn held_work_starts_nothing_and_keeps_no_room_until_it_is_released() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.submit("old", "a", 1, "3").submit("big", "a", 1, "4").advance(10).forget();
    sim.act(Hold, "big").submit("small", "a", 1, "1");
    assert_eq!(sim.placed(), "small/1");
    sim.send(remove_app("old")).send(remove_app("small")).advance(600);
    assert_eq!((sim.placed().as_str(), sim.why("big")), ("", ReasonKind::Held));
    assert!(sim.explain("big").reason.summary.contains("ops"));
    assert_eq!(sim.act(Release, "big").placed(), "big/1");
    assert_eq!(sim.events(EventKind::HoldReleased)[0].message, "ops has released it");
    assert_eq!(sim.try_to(Release, "big").unwrap_err(), "it is not on hold");
}

#[test]
fn a_held_queue_stops_all_below_it_and_what_runs_goes_on() {
    let mut sim = Sim::new(&["team.a", "b"], &["8"]);
    sim.submit("web", "team.a", 1, "1").forget().act(Hold, "root.team");
    sim.send(ask("web", "1")).tell(app("gang", "team.a").gang("2"));
    sim.many(2, ask("gang", "1").placeholder("w")).submit("other", "b", 1, "1").advance(3600);
    assert_eq!((sim.placed(), sim.released()), ("other/1".into(), String::new()));
    assert_eq!(sim.why("gang"), ReasonKind::Held);
    assert_eq!(
        sim.try_to(Release, "web").unwrap_err(),
        "it is the queue root.team that is on hold"
    );
    sim.act(Release, "root.team");
    assert_eq!((sim.running("web"), sim.running("gang")), (2, 2));
}

#[test]
fn a_priority_counts_for_present_and_later_asks() {
    let mut sim = Sim::new(&["a"], &["1"]);
    sim.submit("run", "a", 1, "1").submit("early", "a", 1, "1").submit("late", "a", 1, "1");
    sim.forget().act(SetPriority(5), "late").send(ask("late", "1"));
    sim.send(stop("run/1")).send(stop("late/1"));
    assert_eq!(sim.placed(), "late/1 late/2");
}

#[test]
fn a_move_takes_use_and_waiting_asks_to_the_other_quota() {
    let mut sim = Sim::new(&["a max:2", "b max:3", "team.c"], &["8"]);
    sim.submit("job", "a", 4, "1").submit("next", "a", 1, "2").forget();
    sim.act(Move("root.b".into()), "job");
    assert_eq!((sim.running("job"), sim.running("next")), (3, 1));
    assert_eq!(sim.queue("root.b").unwrap().allocated, amount("3"));
    assert!(sim.try_to(Move("root.team".into()), "job").unwrap_err().contains("is a parent"));
    assert_eq!(sim.try_to(Move("root.no".into()), "job").unwrap_err(), r#"no queue "root.no""#);
    assert_eq!(sim.application("job").queue, "root.b");
}

#[test]
fn a_kill_releases_what_runs_and_what_waits() {
    let mut sim = Sim::new(&["a"], &["1"]);
    sim.submit("job", "a", 2, "1").submit("next", "a", 1, "1").forget().act(Kill, "job");
    assert_eq!(sim.released(), "job/1:Timeout job/2:Timeout");
    assert_eq!(sim.confirm().placed(), "next/1");
    assert!(sim.states("job").ends_with("Failing Failed"), "{}", sim.states("job"));
    assert_eq!(sim.engine.controls(), []);
}

#[test]
fn controls_meet_their_applications_again_after_a_restart() {
    let queues = ["a", "b", "c"];
    let mut before = Sim::new(&queues, &["4"]);
    ["held", "moved", "killed", "gone"].iter().for_each(|id| _ = before.submit(id, "a", 1, "1"));
    before.act(Hold, "held").act(Move("root.b".into()), "moved").act(SetPriority(3), "moved");
    before.act(Kill, "killed").act(Hold, "gone").act(Hold, "root.c");

    let mut sim = Sim::new(&queues, &["4"]);
    sim.tell(Command::RestoreControls(before.engine.controls())).tell(Command::BeginRecovery);
    for id in ["held", "moved", "killed"] {
        sim.tell(app(id, "a")).tell(ask(id, "1").on("n1"));
    }
    sim.send(Command::FinishRecovery);
    assert_eq!(sim.released(), "killed/1:Timeout");
    sim.confirm()
        .forget()
        .send(ask("held", "1"))
        .send(ask("moved", "1"))
        .submit("new", "c", 1, "1");
    assert_eq!(sim.placed(), "moved/2");
    assert_eq!(sim.application("moved").queue, "root.b");
    // One that was not replayed has ended, and this is another of its name.
    assert_eq!(sim.advance(601).submit("gone", "a", 1, "1").placed(), "gone/1");
}
