//! Weights, reclaim up to a share, and past use.

use allot::engine::{Command, EventKind};

use crate::harness::*;

fn running<const N: usize>(sim: &Sim, apps: [&str; N]) -> [usize; N] {
    apps.map(|id| sim.running(id))
}

#[test]
fn weights_split_what_no_guarantee_covers() {
    for (a, b, split) in [
        ("a share.weight:3", "b", [9, 3]),
        ("a share.weight:0.5", "b", [4, 8]),
        ("a share.weight:1 guaranteed:4", "b share.weight:3", [6, 6]),
        ("a share.weight:3 max:2", "b", [2, 10]),
    ] {
        let mut sim = Sim::new(&[a, b], &[]);
        sim.submit("a", "a", 12, "1").submit("b", "b", 12, "1").send(node("n1", "12"));
        assert_eq!(running(&sim, ["a", "b"]), split, "{a}; {b}");
    }
}

#[test]
fn a_queue_reclaims_up_to_its_share_from_those_above_their_own() {
    for (a, b, split) in [
        ("a", "b", [12, 2, 0]),
        ("a", "b share.reclaim:enabled", [6, 2, 6]),
        ("a", "b share.reclaim:enabled share.weight:3", [3, 2, 9]),
        ("a guaranteed:8", "b share.reclaim:enabled", [10, 2, 2]),
        ("a priority.offset:1", "b share.reclaim:enabled", [12, 2, 0]),
    ] {
        let mut sim = Sim::new(&[a, b, "small"], &["14"]);
        sim.submit("small", "small", 2, "1")
            .tell(app("a", "a"))
            .many(24, ask("a", "1").priority(9).preempts());
        sim.tell(app("b", "b"))
            .many(24, ask("b", "1").preempts())
            .advance(60)
            .confirm()
            .advance(600)
            .confirm();
        assert_eq!(running(&sim, ["a", "small", "b"]), split, "{a}; {b}");
        assert_eq!(sim.events(EventKind::Preempted).len(), split[2], "{a}; {b}");
    }
}

/// `busy` has had the one core for a day. Then it and `idle` both ask for it, and `busy` first.
fn next_after_a_day(mut sim: Sim, [busy, idle]: [App; 2], restart: Option<&[&str]>) -> String {
    sim.tell(busy.clone()).send(ask("busy", "1")).advance(86_400).send(stop("busy/1"));
    if let Some(queues) = restart {
        let (usage, now) = (sim.engine.past_usage(sim.now), sim.now);
        sim = Sim::new(queues, &["1"]);
        sim.now = now;
        sim.tell(Command::RestoreUsage(usage));
    }
    sim.advance(3_600).forget().tell(busy).tell(ask("busy/again", "1"));
    sim.tell(idle).send(ask("idle", "1")).placed()
}

#[test]
fn with_a_half_life_a_queue_or_user_that_was_idle_goes_first_also_after_a_restart() {
    let in_two_queues = [app("busy", "a"), app("idle", "b")];
    let of_two_users = [app("busy", "a"), app("idle", "a").user("raj", &[])];
    for (queues, apps, first) in [
        (&["root", "a", "b"][..], &in_two_queues, "busy/again"),
        (&["root share.halflife:7d", "a", "b"], &in_two_queues, "idle/1"),
        (&["root share.halflife:7d", "partition create:true"], &in_two_queues, "idle/1"),
        (&["a"], &of_two_users, "busy/again"),
        (&["a share.halflife:7d"], &of_two_users, "idle/1"),
        (&["a share.halflife:1m"], &of_two_users, "busy/again"),
    ] {
        for restart in [None, Some(queues)] {
            assert_eq!(
                next_after_a_day(Sim::new(queues, &["1"]), apps.clone(), restart),
                first,
                "{queues:?}"
            );
        }
    }
}

#[test]
fn past_use_halves_in_a_half_life() {
    let mut sim = Sim::new(&["root share.halflife:1h", "a"], &["2"]);
    let share = |sim: &Sim| (sim.engine.past_usage(sim.now)[0].share * 1e3).round();
    assert_eq!(share(sim.submit("a", "a", 1, "1").advance(3_600)), 250.0);
    assert_eq!(share(sim.send(stop("a/1")).advance(3_600)), 125.0);
}
