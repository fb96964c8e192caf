//! Where room is reserved, and to whom it is lent.

use allot::engine::{EventKind, ReasonKind::*};

use crate::harness::*;

fn of(user: &str, id: &str) -> App {
    app(id, "a").user(user, &[])
}

/// Each user runs one job of a core for so many seconds, on a node that goes again.
fn with_history(nodes: &[&str], runs: &[(&str, u64)]) -> Sim {
    let mut sim = Sim::new(&["a"], nodes);
    for (user, seconds) in runs {
        sim.tell(of(user, "past"))
            .send(ask("past", "1"))
            .advance(*seconds)
            .send(remove_app("past"));
    }
    sim.forget();
    sim
}

#[test]
fn the_node_where_the_owner_can_start_soonest_is_reserved() {
    for slow_nodes in [1, 100] {
        let mut sim = Sim::new(&["a"], &["8"]);
        sim.tell(app("short", "a").runs_at_most(20)).many(4, ask("short", "2"));
        (0..slow_nodes).for_each(|index| _ = sim.tell(node(&format!("slow{index}"), "8")));
        sim.tell(app("day", "a").runs_at_most(86_400)).many(slow_nodes, ask("day", "1"));
        sim.submit("big", "a", 1, "8").advance(3).submit("passer", "a", 1, "1");
        assert_eq!(sim.engine.node("default", "n1").unwrap().0.held_for, ["big"]);
    }
}

#[test]
fn work_of_any_length_takes_what_a_reservation_can_spare() {
    for (leaf, node) in [("a", "8"), ("a max:8", "100")] {
        let mut sim = Sim::new(&[leaf], &[node]);
        sim.tell(app("old", "a").runs_at_most(100)).send(ask("old", "5"));
        sim.submit("big", "a", 1, "6").advance(10);
        assert_eq!(sim.submit("x", "a", 3, "1").running("x"), 2, "{leaf}");
        assert_eq!(sim.send(stop("old/1")).running("big"), 1, "{leaf}");
    }
}

#[test]
fn a_refused_borrower_asks_again_at_once_or_after_a_flurry_of_events_within_a_second() {
    for (events, at_once) in [(0, 1), (9, 0)] {
        let mut sim = Sim::new(&["a"], &["8"]);
        sim.engine.set_turn(4);
        sim.tell(app("old", "a").runs_at_most(100)).send(ask("old", "5"));
        sim.submit("big", "a", 1, "8").advance(10);
        sim.tell(app("x", "a").runs_at_most(200)).send(ask("x", "1")).advance(10);
        for _ in 0..events {
            sim.send(ask("old/gone", "memory=1").on("n1")).send(stop("old/gone"));
        }
        assert_eq!(sim.running("x"), 0);
        sim.tell(app("long", "a").runs_at_most(1000)).send(ask("long/1", "1").on("n1"));
        assert_eq!([sim.running("x"), sim.advance(1).running("x")], [at_once, 1]);
    }
}

#[test]
fn among_many_applications_quota_is_lent_until_enough_of_them_have_ended() {
    // With the shorter turn, only a few of them are looked at after the first time.
    for turn in [128, 4] {
        let mut sim = Sim::new(&["a max:41"], &["100"]);
        sim.engine.set_turn(turn);
        for index in 0..40 {
            let name = format!("old{index}");
            sim.tell(app(&name, "a").runs_at_most(1_000 + index * 7 % 40 * 100))
                .send(ask(&name, "1"));
        }
        sim.submit("big", "a", 1, "4").advance(10).forget();
        for (name, seconds) in [("long", 1_250), ("longer", 2_000), ("short", 1_150)] {
            sim.tell(app(name, "a").runs_at_most(seconds)).send(ask(name, "1"));
        }
        assert_eq!(sim.placed(), "short/1", "{turn}");
    }
}

#[test]
fn work_that_should_end_in_time_backfills_and_is_not_ended_if_it_does_not() {
    let mut sim = with_history(&["4"], &[("slow", 1_000), ("quick", 10)]);
    sim.tell(of("slow", "old")).send(ask("old", "2")).submit("big", "a", 1, "4").advance(10);
    sim.tell(of("slow", "long"))
        .send(ask("long", "1"))
        .tell(of("quick", "short"))
        .send(ask("short", "1"));
    assert_eq!((sim.why("long"), sim.running("short")), (HeldForOthers, 1));
    assert!(sim.events(EventKind::Backfilled)[0].message.contains("should end"));
    assert_eq!(sim.forget().advance(100_000).released(), "");
}

#[test]
fn history_corrects_a_run_time_that_is_declared_far_too_long() {
    let mut sim = with_history(&["4"], &[("slow", 1_000), ("quick", 10)]);
    sim.tell(of("slow", "old").runs_at_most(1_000))
        .send(ask("old", "2"))
        .submit("big", "a", 1, "4");
    assert_eq!(
        sim.advance(10).tell(of("quick", "x").runs_at_most(3_600)).send(ask("x", "1")).running("x"),
        1
    );
}

#[test]
fn the_shortest_backfills_first_within_one_priority() {
    for (priority, first) in [(-1, "short/1"), (0, "longer/1")] {
        let mut sim = with_history(&["4"], &[("slow", 1_000), ("middling", 100), ("quick", 10)]);
        sim.tell(of("slow", "old")).send(ask("old", "3")).submit("filler", "a", 1, "1");
        sim.submit("big", "a", 1, "4").advance(10);
        sim.tell(of("middling", "longer")).send(ask("longer", "1").priority(priority));
        sim.tell(of("quick", "short")).send(ask("short", "1").priority(-1));
        assert_eq!(sim.forget().send(stop("filler/1")).placed(), first);
        assert_eq!(sim.events(EventKind::Reserved)[0].subject.application, "big");
    }
}

#[test]
fn an_owner_that_has_waited_long_lends_nothing_on_an_estimate() {
    let mut sim = with_history(&["4"], &[("quick", 10)]);
    sim.tell(of("slow", "old").runs_at_most(10_000))
        .send(ask("old", "2"))
        .submit("big", "a", 1, "4");
    assert_eq!(sim.advance(3).tell(of("quick", "x")).send(ask("x", "1")).running("x"), 1);
    assert_eq!(sim.advance(10).send(stop("x/1")).advance(60).send(ask("x", "1")).running("x"), 0);
    assert_eq!(sim.tell(of("slow", "y").runs_at_most(100)).send(ask("y", "1")).running("y"), 1);
}

#[test]
fn room_behind_a_service_goes_on_being_lent() {
    let mut sim = with_history(&["4"], &[("quick", 10)]);
    sim.tell(of("ops", "service"))
        .send(ask("service", "1"))
        .submit("big", "a", 1, "4")
        .advance(1_000);
    sim.tell(of("quick", "x"));
    for run in 1..100 {
        assert_eq!(sim.send(ask("x", "1")).running("x"), 1, "run {run}");
        sim.advance(10).send(stop(&format!("x/{run}")));
    }
    assert_eq!(sim.send(stop("service/1")).running("big"), 1);
}

#[test]
fn reserved_room_is_lent_to_work_that_its_owner_can_evict() {
    for (spare, borrower, lent) in [
        ("spare", ask("x", "1"), 8),
        ("spare", ask("x", "1").budget("db"), 0),
        ("spare preemption.min.runtime:1h", ask("x", "1"), 0),
        ("spare preemption.policy:disabled", ask("x", "1"), 0),
    ] {
        let mut sim = Sim::new(&["owner guaranteed:32", spare], &["8"; 4]);
        sim.submit("service", "owner", 1, "1").tell(app("g", "owner").gang("32"));
        sim.many(4, ask("g", "8").placeholder("w").preempts()).advance(60);
        assert_eq!(
            sim.tell(app("x", "spare")).many(8, borrower).advance(3_600).running("x"),
            lent,
            "{spare}"
        );
        assert_eq!(sim.released(), "");
        assert_eq!(sim.send(stop("service/1")).advance(1).confirm().running("g"), 4, "{spare}");
    }
}

#[test]
fn nothing_is_lent_that_the_owner_is_about_to_evict() {
    let mut sim = Sim::new(&["owner guaranteed:4", "spare"], &["4"]);
    sim.submit("old", "spare", 1, "1").tell(app("big", "owner")).send(ask("big", "4").preempts());
    assert_eq!(sim.advance(10).submit("x", "spare", 1, "1").running("x"), 0);
    assert_eq!(sim.advance(20).released(), "old/1:Preempted");
}

#[test]
fn a_reservation_keeps_its_host_port_and_its_distance() {
    let port = |key| ask(key, "1").port(80, "TCP", "");
    let (shy, shunned) =
        (|key| ask(key, "1").away_from("role=db", "zone"), |key| ask(key, "1").labels("role=db"));
    for (big, old, newer) in [
        (port("big"), port("old"), port("x").pinned("n1")),
        (shy("big"), shunned("old"), shunned("x")),
        (shunned("big"), shy("old"), shy("x")),
    ] {
        let mut sim = Sim::new(&["a"], &[]);
        sim.tell(node("n1", "9").labels("zone=a")).tell(node("n2", "9").labels("zone=a"));
        sim.tell(app("old", "a"))
            .send(old.on("n1"))
            .tell(app("big", "a"))
            .send(big.pinned("n1"))
            .advance(10);
        assert_eq!(sim.submit("plain", "a", 1, "1").running("plain"), 1);
        assert_eq!(sim.tell(app("x", "a")).send(newer).running("x"), 0);
        assert_eq!(sim.send(stop("old/1")).running("big"), 1);
    }
}

#[test]
fn a_bound_on_a_run_time_lets_work_backfill_and_ends_nothing() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.tell(app("old", "a")).send(ask("old", "2").should_end_within(100));
    sim.submit("big", "a", 1, "4").advance(10).tell(app("x", "a"));
    sim.send(ask("x", "1").should_end_within(500)).send(ask("x", "1").should_end_within(50));
    assert_eq!(sim.placed(), "old/1 x/2");
    assert_eq!(sim.advance(1_000).released(), "");
}

#[test]
fn applications_of_one_kind_share_their_history() {
    let mut sim = with_history(&["4"], &[("slow", 1_000)]);
    for (kind, seconds) in [("hourly", 10), ("nightly", 2_000)] {
        sim.tell(of("ann", "past").of_kind(kind)).send(ask("past", "1"));
        sim.advance(seconds).send(remove_app("past"));
    }
    sim.tell(of("slow", "old")).send(ask("old", "2")).submit("big", "a", 1, "4").advance(10);
    for kind in ["nightly", "hourly"] {
        sim.tell(of("ann", kind).of_kind(kind)).send(ask(kind, "1"));
    }
    assert_eq!((sim.running("hourly"), sim.running("nightly")), (1, 0));
}
