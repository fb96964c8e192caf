//! Who is covered, who may reclaim from whom, and preemption by priority across queues.

use allot::config::Config;
use allot::engine::{EventKind, ReasonKind::*};

use crate::harness::*;

fn preemptions(sim: &Sim) -> usize {
    sim.events(EventKind::Preempted).len()
}

#[test]
fn a_large_job_does_not_hide_behind_a_small_guarantee() {
    let mut sim = Sim::new(&["low guaranteed:1", "owner guaranteed:31"], &["8"; 4]);
    sim.start_gang("low", "low", 4, "8");
    sim.tell(app("x", "owner")).send(ask("x", "8").preempts()).advance(30).confirm();
    assert_eq!((sim.running("x"), sim.running("low")), (1, 0));
}

#[test]
fn a_queue_is_left_under_its_guarantee_only_if_nothing_else_would_do() {
    let mut sim = Sim::new(&["a guaranteed:1", "b guaranteed:4", "c"], &["4", "4"]);
    sim.tell(app("c", "c")).send(ask("c", "4").priority(9)).advance(600).submit("a", "a", 1, "4");
    sim.tell(app("b", "b")).send(ask("b", "4").preempts());
    assert_eq!(sim.advance(30).released(), "c/1:Preempted");
}

#[test]
fn small_victims_do_not_shield_the_large_one_that_is_needed() {
    let mut sim = Sim::new(&["a guaranteed:7", "b guaranteed:7"], &["9"]);
    sim.submit("a", "a", 1, "6").advance(60).many(3, ask("a", "1"));
    sim.tell(app("b", "b")).send(ask("b", "7").preempts());
    assert_eq!(sim.advance(30).confirm().running("b"), 1);
    assert_eq!(sim.running("a"), 2);
}

#[test]
fn a_tenants_priority_does_not_void_a_guarantee_but_the_systems_does() {
    for (priority, reclaimed) in [(1, 4), (1_999_999_999, 4), (2_000_000_000, 0)] {
        let mut sim = Sim::new(&["a guaranteed:4", "b guaranteed:4"], &["8"]);
        sim.tell(app("a", "a")).many(8, ask("a", "1").priority(priority));
        sim.tell(app("b", "b")).many(5, ask("b", "1").preempts()).advance(60).confirm();
        assert_eq!(sim.running("b"), reclaimed, "priority {priority}");
    }
}

#[test]
fn a_guarantee_of_one_resource_does_not_shield_work_without_it() {
    let mut sim =
        Sim::new(&["hog guaranteed:gpu=4", "owner guaranteed:gpu=4"], &["gpu=8,vcore=64"]);
    sim.submit("trainer", "hog", 1, "gpu=1,vcore=4").submit("hog", "hog", 15, "4");
    sim.tell(app("x", "owner")).send(ask("x", "gpu=4,vcore=16").preempts()).advance(30).confirm();
    assert_eq!([sim.running("x"), sim.running("trainer"), sim.running("hog")], [1, 1, 11]);
}

#[test]
fn a_parents_guarantee_serves_a_child_that_is_over_its_own_against_outsiders_only() {
    let queues = ["p guaranteed:6", "p.a guaranteed:1", "p.b", "out"];
    let mut sim = Sim::new(&queues, &["8"]);
    sim.submit("out", "out", 6, "1").submit("b", "p.b", 2, "1");
    sim.tell(app("a", "p.a")).send(ask("a", "2").preempts()).send(ask("a", "2").preempts());
    sim.send(ask("a", "2").preempts()).advance(600).confirm().advance(600);
    assert_eq!([sim.running("a"), sim.running("b"), sim.running("out")], [2, 2, 2]);
}

#[test]
fn nothing_is_started_only_to_be_evicted() {
    for (queues, owner, spare) in [
        (&["prod guaranteed:16", "spare"][..], "prod", "spare"),
        (&["p guaranteed:16", "p.prod", "spare"], "p.prod", "spare"),
        (&["p guaranteed:20", "p.prod guaranteed:16", "p.spare"], "p.prod", "p.spare"),
    ] {
        for priority in [0, 100] {
            let mut sim = Sim::new(queues, &[]);
            sim.tell(app("spare", spare)).many(20, ask("spare", "1").priority(priority).preempts());
            sim.tell(app("prod", owner)).many(16, ask("prod", "1").preempts());
            sim.send(node("n1", "20")).advance(600);
            assert_eq!([sim.running("prod"), sim.running("spare"), preemptions(&sim)], [16, 4, 0]);
        }
    }
}

#[test]
fn a_covered_gang_goes_before_work_that_it_would_evict() {
    let mut sim = Sim::new(&["prod guaranteed:8", "spare"], &[]);
    sim.tell(app("spare", "spare")).many(9, ask("spare", "1").priority(9));
    sim.tell(app("g", "prod").gang("8")).many(2, ask("g", "4").placeholder("w").preempts());
    assert_eq!((sim.send(node("n1", "9")).running("g"), sim.running("spare")), (2, 1));
}

#[test]
fn covered_work_takes_room_that_uncovered_work_has_reserved() {
    let mut sim = Sim::new(&["prod guaranteed:2", "spare"], &["4"]);
    sim.submit("old", "spare", 1, "2").tell(app("big", "spare")).send(ask("big", "4").priority(9));
    assert_eq!(sim.advance(10).submit("x", "spare", 1, "1").why("x"), HeldForOthers);
    assert_eq!(
        sim.tell(app("prod", "prod")).many(3, ask("prod", "1").preempts()).running("prod"),
        2
    );
}

#[test]
fn urgent_work_preempts_to_clear_a_limit() {
    for limit in ["a user[*]:3", "a max:3", "a group[ml]:3"] {
        let mut sim = Sim::new(&[&format!("{limit} preemption.priority:enabled")], &["9"]);
        sim.tell(app("low", "a").user("ann", &["ml"])).many(3, ask("low", "1").priority(1));
        sim.tell(app("other", "a").user("raj", &["web"])).send(ask("other", "1"));
        sim.tell(app("x", "a").user("ann", &["ml"])).send(ask("x", "1").priority(100).preempts());
        assert_eq!(sim.advance(30).released(), "low/3:Preempted", "{limit}");
        assert_eq!(sim.confirm().running("x"), 1, "{limit}");
    }
}

#[test]
fn a_full_max_and_a_full_node_are_both_cleared() {
    let mut sim = Sim::new(&["a max:2 preemption.priority:everywhere", "b"], &["1", "2"]);
    sim.tell(app("low", "a")).send(ask("low", "1").on("n1")).submit("b", "b", 2, "1");
    sim.tell(app("x", "a")).send(ask("x", "2").priority(1).preempts());
    assert_eq!(sim.advance(30).released(), "b/1:Preempted b/2:Preempted low/1:Preempted");
}

#[test]
fn the_built_in_configuration_preempts_by_priority_in_any_namespace() {
    for namespace in ["same", "other"] {
        let mut sim = Sim::with_config(Config::parse("").unwrap().into());
        sim.tell(node("n1", "4")).tell(app("low", "").tag("namespace", "same"));
        sim.many(4, ask("low", "1").priority(10)).tell(app("x", "").tag("namespace", namespace));
        sim.send(ask("x", "1").priority(100_000).preempts()).advance(30).confirm();
        assert_eq!((sim.running("x"), sim.running("low")), (1, 3), "{namespace}");
    }
}

#[test]
fn priority_preempts_across_queues_only_where_it_may_and_in_what_nothing_covers() {
    for (a, b, victims) in [
        ("a", "b preemption.priority:everywhere", 4),
        ("a", "b preemption.priority:enabled", 0),
        ("a preemption.priority:everywhere", "b", 0),
        ("a guaranteed:3", "b preemption.priority:everywhere", 1),
        ("a priority.offset:9", "b preemption.priority:everywhere", 0),
        ("a preemption.policy:disabled", "b preemption.priority:everywhere", 0),
        ("a", "b preemption.priority:everywhere preemption.policy:fence", 0),
        ("a", "b preemption.priority:everywhere priority.policy:fence", 0),
        ("a share.reclaim:enabled", "b preemption.priority:everywhere", 2),
    ] {
        let mut sim = Sim::new(&[a, b], &["4"]);
        sim.submit("a", "a", 4, "1")
            .tell(app("b", "b"))
            .many(4, ask("b", "1").priority(9).preempts());
        // The victims ask again, as a controller's would.
        for _ in 0..3 {
            let lost = sim.advance(60).released().split_whitespace().count();
            sim.tell_many(lost, ask("a", "1")).confirm();
        }

        assert_eq!(preemptions(&sim), victims, "{a}; {b}");
    }
}

#[test]
fn priority_never_takes_a_queue_below_its_guarantee() {
    let mut sim = Sim::new(&["a guaranteed:4", "b preemption.priority:everywhere"], &["9"]);
    sim.submit("a", "a", 1, "6").send(ask("a", "3")).tell(app("b", "b"));
    assert_eq!(sim.send(ask("b", "9").priority(9).preempts()).advance(600).released(), "");
}

#[test]
fn explain_says_why_preemption_is_not_tried_or_does_not_help() {
    let urgent = || ask("b", "2").priority(1).preempts();
    for (rows, victim, waiter, seconds, words) in [
        (["a", "b guaranteed:2"], ask("a", "2"), urgent(), 0, "tried once it has waited for 30s"),
        (["a", "b guaranteed:2"], ask("a", "2"), ask("b", "2"), 60, "its own preemption policy"),
        (["a", "b"], ask("a", "2"), urgent(), 60, "no guarantee covers it"),
        (["a", "b guaranteed:1"], ask("a", "2"), urgent(), 60, "no guarantee covers it"),
        (["a guaranteed:2", "b guaranteed:2"], ask("a", "2"), urgent(), 60, "is covered"),
        (["a", "b guaranteed:2"], ask("a", "2").budget("none"), urgent(), 60, "disruption budget"),
        (
            ["a preemption.min.runtime:1h", "b guaranteed:2"],
            ask("a", "2"),
            urgent(),
            60,
            "min.runtime",
        ),
        (
            ["a", "b preemption.priority:everywhere"],
            ask("a", "2").priority(1),
            urgent(),
            60,
            "lower priority",
        ),
        (["a", "b guaranteed:9"], ask("a", "2"), ask("b", "3").preempts(), 60, "empty cluster"),
    ] {
        let mut sim = Sim::new(&rows, &["2"]);
        sim.tell(budget("none", Some(0))).tell(app("a", "a")).send(victim);
        let summary =
            sim.tell(app("b", "b")).send(waiter).advance(seconds).explain("b").reason.summary;
        assert!(summary.contains("preempt") && summary.contains(words), "{rows:?}: {summary}");
        assert!(sim.application("b").message.contains(words));
    }
}

#[test]
fn explain_says_when_the_victims_would_be_too_few() {
    let mut sim = Sim::new(&["a", "b guaranteed:9"], &["2"]);
    sim.tell(foreign("daemon", "1", "n1")).submit("a", "a", 1, "1");
    sim.tell(app("b", "b")).send(ask("b", "2").preempts()).advance(60);
    assert!(sim.explain("b").reason.summary.ends_with("all that it may evict is too little"));
}

#[test]
fn covered_work_reclaims_once_it_has_a_slot() {
    let mut sim = Sim::new(&["a guaranteed:2 apps:1", "b"], &["2"]);
    sim.tell(app("first", "a").runs_at_most(100)).send(ask("first", "1")).send(ask("first", "9"));
    sim.send(stop("first/1")).submit("borrower", "b", 2, "1");
    sim.tell(app("second", "a")).send(ask("second", "2").preempts());
    assert_eq!(sim.advance(102).confirm().running("second"), 1);
}

#[test]
fn priority_does_not_undo_what_a_guarantee_has_reclaimed() {
    let queues = ["a guaranteed:8 preemption.priority:enabled", "b preemption.priority:everywhere"];
    let mut sim = Sim::new(&queues, &["12"]);
    sim.tell(app("low", "a")).tell(app("mid", "a")).tell(app("fits", "a")).tell(app("top", "b"));
    sim.send(ask("top", "12").priority(9)).send(ask("low", "8").preempts()).advance(30).confirm();
    assert_eq!(sim.forget().running("low"), 1);

    // `top` would take the room from `mid`, and `low` from `top`, for ever.
    sim.send(ask("top", "12").priority(9).preempts()).send(ask("mid", "12").priority(5).preempts());
    assert_eq!(sim.advance(600).released(), "");
    // The guarantee covers this one.
    let released = sim.send(ask("fits", "7").priority(6).preempts()).advance(30).released();
    assert_eq!(released, "low/1:Preempted");
}

#[test]
fn queues_that_reclaim_and_then_borrow_do_not_take_turns_for_ever() {
    let mut sim = Sim::new(&["a guaranteed:2", "b guaranteed:2"], &["9"]);
    // An ask that never fits keeps each from completing.
    sim.tell(app("a", "a")).tell(app("b", "b")).tell(ask("a", "99")).tell(ask("b", "99"));
    // Each needs the whole node, since both pods of the other have the label that it shuns.
    let mut turn = |own: &str, other: &str| {
        let (labels, shunned) = (format!("team={own}"), format!("team={other}"));
        let small = ask(own, "2").labels(&labels).away_from(&shunned, HOST);
        let before = preemptions(&sim);
        sim.send(small.preempts()).advance(600).confirm();
        if sim.running(own) > 0 {
            sim.send(ask(own, "7").labels(&labels)).advance(600);
        }
        preemptions(&sim) - before
    };
    let turns = [("a", "b"), ("b", "a")].repeat(3).into_iter();
    assert_eq!(turns.map(|(own, other)| turn(own, other)).collect::<Vec<_>>(), [0, 2, 2, 2, 0, 0]);
}

#[test]
fn priority_takes_covered_work_of_its_own_leaf_that_has_reclaimed_nothing() {
    let mut sim = Sim::new(&["a guaranteed:8 preemption.priority:enabled"], &["12"]);
    sim.tell(app("low", "a")).tell(app("mid", "a")).send(ask("low", "8").preempts());
    let released = sim.send(ask("mid", "12").priority(5).preempts()).advance(30).released();
    assert_eq!(released, "low/1:Preempted");
}
