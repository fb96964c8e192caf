//! Large work does not starve, and short work fills the gaps.

use std::collections::VecDeque;

use allot::engine::{AffinityTerm, EventKind, LabelTest, NodeAction, ReasonKind::*, Selector};

use crate::harness::*;

/// Every 10 s an ask of 1 arrives in `a` and runs for 80 s. At 100 s `submit` sends `big`.
/// Returns how many seconds `big` waits, if it starts at all.
fn wait_under_a_stream(queues: &[&str], nodes: &[&str], submit: fn(&mut Sim)) -> Option<u64> {
    let mut sim = Sim::new(queues, nodes);
    let mut ends: VecDeque<(u64, String)> = VecDeque::new();
    for second in (0..600).step_by(10) {
        while let Some((_, key)) = ends.pop_front_if(|(end, _)| *end <= second) {
            sim.send(stop(&key));
        }
        if second == 100 {
            submit(&mut sim);
        }
        sim.submit(&format!("small{second}"), "p.a", 1, "1");
        if sim.running("big") > 0 {
            return Some(second - 100);
        }
        ends.extend(sim.placed().split_whitespace().map(|key| (second + 80, key.to_owned())));
        sim.advance(10);
    }
    None
}

#[test]
fn large_work_starts_within_the_delay_plus_one_run() {
    let single: fn(&mut Sim) = |sim| _ = sim.submit("big", "p.a", 1, "8");
    let in_a_sibling: fn(&mut Sim) = |sim| _ = sim.submit("big", "p.b", 1, "8");
    let gated: fn(&mut Sim) = |sim| _ = sim.tell(app("big", "p.a").min("8")).send(ask("big", "8"));
    let gang: fn(&mut Sim) = |sim| {
        sim.tell(app("big", "p.a").gang("8")).many(2, ask("big", "4").placeholder("w"));
    };
    for (case, parent, nodes, submit) in [
        ("one ask", "p", &["8"][..], single),
        ("another queue", "p", &["8"], in_a_sibling),
        ("gated", "p", &["8"], gated),
        ("a gang", "p", &["4", "4"], gang),
        ("quota", "p max:8", &["100"], single),
        ("quota shared with a sibling", "p max:8", &["100"], in_a_sibling),
        ("a gang's quota", "p max:8", &["100"], gang),
        ("a user's limit", "p user[*]:8", &["100"], single),
    ] {
        let waited = wait_under_a_stream(&[parent, "p.a", "p.b"], nodes, submit);
        assert!(waited.is_some_and(|seconds| seconds <= 82), "{case}: {waited:?}");
    }
}

#[test]
fn without_reservations_large_work_starves() {
    let queues = ["p reservation.delay:off", "p.a"];
    assert_eq!(
        wait_under_a_stream(&queues, &["8"], |sim| _ = sim.submit("big", "p.a", 1, "8")),
        None
    );
}

/// `old` runs 2 of the 4 cores of `n1`, and `big` has waited long enough for all of them.
fn big_waits(old: App) -> Sim {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.tell(old).send(ask("old", "2")).submit("big", "a", 1, "4").advance(10).forget();
    sim
}

#[test]
fn a_reservation_holds_off_equals_and_yields_to_higher_priority() {
    let mut sim = big_waits(app("old", "a"));
    assert_eq!(sim.submit("equal", "a", 1, "1").why("equal"), HeldForOthers);
    assert_eq!(sim.misfits("equal"), "1 held");
    assert_eq!(sim.events(EventKind::Reserved)[0].subject.application, "big");
    assert_eq!(sim.engine.node("default", "n1").unwrap().0.held_for, ["big"]);
    assert_eq!(
        sim.tell(app("urgent", "a")).send(ask("urgent", "1").priority(1)).placed(),
        "urgent/1"
    );
}

#[test]
fn priorities_of_different_queues_meet_after_offsets_and_fences() {
    for (other, priority, overtakes) in [
        ("b", 0, false),
        ("b priority.offset:1", 0, true),
        ("b priority.offset:-9", 5, false),
        ("b priority.policy:fence", 5, false),
    ] {
        let mut sim = Sim::new(&["a", other], &["4"]);
        sim.submit("old", "a", 1, "2").submit("big", "a", 1, "4").advance(10);
        sim.tell(app("x", "b")).send(ask("x", "1").priority(priority));
        assert_eq!(sim.running("x") == 1, overtakes, "{other}");
    }
}

#[test]
fn a_preemptor_that_a_reservation_kept_out_takes_the_room_of_its_victim() {
    let mut sim = Sim::new(&["a preemption.priority:enabled"], &["4", "2"]);
    sim.tell(app("old", "a")).tell(app("big", "a")).tell(app("new", "a"));
    sim.tell(ask("old/kept", "2").on("n1")).tell(ask("old/low", "2").priority(-1).on("n2"));
    sim.send(ask("big", "4")).advance(3).forget();
    assert_eq!(sim.send(ask("new", "2").preempts()).advance(30).released(), "old/low:Preempted");
    assert_eq!(sim.placed(), "");
    assert_eq!(sim.confirm().nodes_of("new"), "n2");
}

#[test]
fn nothing_is_reserved_before_the_delay() {
    let mut sim = Sim::new(&["a reservation.delay:1m"], &["4"]);
    sim.submit("old", "a", 1, "2").submit("big", "a", 1, "4");
    assert_eq!(sim.advance(59).submit("x", "a", 1, "1").running("x"), 1);
    assert_eq!(sim.advance(1).submit("y", "a", 1, "1").running("y"), 0);
}

#[test]
fn work_that_can_never_fit_reserves_nothing() {
    for (leaf, big) in [
        ("a", ask("big", "5")),
        ("a", ask("big", "4")),
        ("a max:2", ask("big", "3")),
        ("a user[*]:2", ask("big", "3")),
        ("a", ask("big", "3").selects("zone=mars")),
    ] {
        let mut sim = Sim::new(&[leaf], &["4"]);
        sim.send(foreign("f", "1", "n1")).submit("old", "a", 1, "1");
        sim.tell(app("big", "a")).send(big).advance(60);
        assert_eq!(sim.submit("x", "a", 1, "1").running("x"), 1, "{leaf}");
    }
}

#[test]
fn a_reservation_keeps_only_what_it_needs() {
    let mut sim = Sim::new(&["a"], &["vcore=8,gpu=2"]);
    sim.submit("old", "a", 1, "gpu=1").submit("big", "a", 1, "vcore=2,gpu=2").advance(10);
    assert_eq!(sim.submit("x", "a", 8, "1").running("x"), 6);
    assert_eq!(sim.send(stop("old/1")).running("big"), 1);
}

#[test]
fn a_reservation_ends_with_its_reason() {
    let endings: [fn(&mut Sim) -> &mut Sim; 5] = [
        |sim| sim.send(stop("big/1")),
        |sim| sim.send(remove_app("big")),
        |sim| sim.send(node("n2", "4")),
        |sim| sim.send(node("n1", "3").action(NodeAction::Update)),
        |sim| sim.reload(&["a max:3"]),
    ];
    for (index, end) in endings.into_iter().enumerate() {
        let mut sim = big_waits(app("old", "a"));
        assert_eq!(sim.submit("x", "a", 1, "1").running("x"), 0);
        assert_eq!(end(&mut sim).running("x"), 1, "ending {index}");
        assert_eq!(sim.engine.partitions()[0].reservations, 0);
    }
}

#[test]
fn only_a_node_that_suits_the_ask_is_reserved() {
    let mut sim = Sim::new(&["a"], &["4", "4"]);
    sim.submit("old", "a", 2, "2").tell(app("big", "a")).send(ask("big", "4").pinned("n2"));
    assert_eq!(sim.advance(10).submit("x", "a", 4, "1").nodes_of("x"), "n1 n1");
}

#[test]
fn work_that_ends_in_time_backfills() {
    for (old, short, backfills) in [
        (app("old", "a").runs_at_most(100), app("x", "a").runs_at_most(60), true),
        (app("old", "a").runs_at_most(100), app("x", "a").runs_at_most(95), false),
        (app("old", "a").runs_at_most(100), app("x", "a"), false),
        (app("old", "a"), app("x", "a").runs_at_most(1), false),
    ] {
        let mut sim = big_waits(old);
        assert_eq!(sim.tell(short).send(ask("x", "1")).running("x") == 1, backfills);
        assert_eq!(sim.events(EventKind::Backfilled).len() == 1, backfills);
    }
}

#[test]
fn an_application_is_released_when_its_run_time_is_up() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.tell(app("x", "a").runs_at_most(60)).many(2, ask("x", "1")).advance(100);
    assert_eq!(sim.send(node("n1", "1")).advance(59).released(), "");
    assert_eq!(sim.advance(1).released(), "x/1:Timeout x/2:Timeout");
    assert_eq!((sim.cores_used(), sim.events(EventKind::RunTimeExceeded).len()), ("1".into(), 1));
    assert_eq!(sim.confirm().states("x"), "Accepted Running Failing Failed");
}

#[test]
fn a_reservation_is_given_up_when_it_can_no_longer_be_met() {
    let mut sim = Sim::new(&["a"], &["4", "4"]);
    sim.submit("old", "a", 2, "1").tell(app("big", "a").gang("8"));
    sim.many(2, ask("big", "4").placeholder("w")).advance(10);
    assert_eq!(sim.submit("x", "a", 1, "1").running("x"), 0);
    assert_eq!(sim.send(foreign("f", "1", "n2")).running("x"), 1);

    let mut sim = Sim::new(&["partition create:true"], &["4"]);
    sim.submit("old", "a", 1, "2").submit("big", "a", 1, "4").advance(10).submit("x", "a", 1, "1");
    let quota = r#"{"resources":{"vcore":{"value":3000}}}"#;
    assert_eq!(sim.send(app("y", "a").tag("namespace.resourcequota", quota)).running("x"), 1);
}

#[test]
fn a_reservation_is_given_up_when_a_neighbour_shuts_its_owner_out() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.submit("old", "a", 1, "2").tell(app("big", "a")).send(ask("big", "3").port(80, "TCP", ""));
    assert_eq!(sim.advance(10).submit("x", "a", 1, "1").running("x"), 0);
    assert_eq!(sim.send(foreign("f", "0.5", "n1").port(80, "TCP", "")).running("x"), 1);
}

#[test]
fn a_gang_gives_its_reservation_up_when_the_neighbour_that_it_needs_has_gone() {
    let mut sim = Sim::new(&["a"], &["5"]);
    sim.tell(app("db", "a")).send(ask("db", "2").labels("role=db")).tell(app("big", "a").gang("4"));
    sim.many(2, ask("big", "2").placeholder("w").near("role=db", HOST)).advance(10);
    assert_eq!(sim.submit("x", "a", 1, "2").running("x"), 0);
    assert_eq!(sim.send(stop("db/1")).running("x"), 1);
}

#[test]
fn reserved_quota_is_given_up_when_no_node_can_be_reserved_to_go_with_it() {
    let mut sim = Sim::new(&["a max:4"], &["10"]);
    sim.submit("old", "a", 1, "2").tell(app("big", "a")).send(ask("big", "4").port(80, "TCP", ""));
    assert_eq!(sim.advance(10).submit("x", "a", 1, "1").running("x"), 0);
    assert_eq!(
        sim.send(foreign("f", "1", "n1").port(80, "TCP", "")).send(stop("old/1")).running("x"),
        1
    );
}

#[test]
fn a_reservation_keeps_a_slot_and_is_given_up_when_higher_priority_takes_that() {
    let mut sim = Sim::new(&["a apps:1", "b"], &["4", "1"]);
    sim.submit("old", "b", 1, "2").submit("big", "a", 1, "4").advance(10);
    assert_eq!(sim.submit("x", "b", 1, "2").running("x"), 0);
    assert_eq!(sim.submit("equal", "a", 1, "1").why("equal"), HeldForOthers);
    sim.tell(app("higher", "a")).send(ask("higher", "1").priority(1));
    assert_eq!(sim.send(stop("old/1")).running("x"), 1);
    assert_eq!(sim.why("big"), MaxApplications);
}

#[test]
fn work_too_large_for_its_user_does_not_keep_another_users_from_reserving() {
    let mut sim = Sim::new(&["a user[ann]:3"], &["4"]);
    sim.submit("old", "a", 1, "2").submit("over", "a", 1, "4");
    sim.tell(app("big", "a").user("raj", &[])).send(ask("big", "4")).advance(10);
    assert_eq!(sim.submit("x", "a", 1, "1").why("x"), HeldForOthers);
}

#[test]
fn work_that_was_too_large_reserves_once_a_foreign_allocation_has_gone() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.send(foreign("f", "1", "n1")).submit("old", "a", 1, "1").submit("big", "a", 1, "4");
    assert_eq!(sim.advance(10).submit("x", "a", 1, "1").running("x"), 1);
    assert_eq!(sim.send(stop("f")).submit("y", "a", 1, "1").running("y"), 0);
}

#[test]
fn a_reservation_made_at_the_gate_outlives_admission() {
    let mut sim = Sim::new(&["root overcommit-factor:1.5", "a"], &["4"]);
    sim.tell(app("old", "a").runs_at_most(15))
        .many(3, ask("old", "1"))
        .tell(app("big", "a").min("4"))
        .send(ask("big", "4"));
    assert!(sim.advance(10).submit("x", "a", 1, "1").gated("big"));
    assert!(!sim.send(stop("old/1")).gated("big"));
    assert_eq!((sim.running("x"), sim.events(EventKind::Reserved).len()), (0, 1));
}

#[test]
fn a_reservation_does_not_bind_an_ask_at_least_as_large() {
    let mut sim = Sim::new(&["a application.sort.policy:fair"], &["4", "1"]);
    sim.tell(app("big", "a")).send(ask("big", "1").on("n2")).submit("old", "a", 1, "2");
    sim.send(ask("big", "4")).advance(10).submit("small", "a", 1, "1").submit("same", "a", 1, "4");
    assert_eq!(sim.engine.node("default", "n1").unwrap().0.held_for, ["big"]);
    assert_eq!(sim.forget().send(stop("old/1")).placed(), "same/1");
}

/// One of the small asks of `stream` ends, and the backlog gets another.
fn turn_over(sim: &mut Sim, running: &mut VecDeque<String>, seconds: u64) {
    running.extend(sim.placed().split_whitespace().map(str::to_owned));
    running.retain(|key| key.starts_with("stream/"));
    sim.advance(seconds).send(ask("stream", "1"));
    running.pop_front().into_iter().for_each(|key| _ = sim.send(stop(&key)));
}

#[test]
fn overdue_work_reserves_against_a_backlog_that_is_always_ahead() {
    let (mut sim, mut running) = (Sim::new(&["a"], &["4"]), VecDeque::new());
    sim.submit("stream", "a", 6, "1").submit("big", "a", 1, "4");
    // Each runs for 40 s, so it is overdue after some 160 s.
    (0..14).for_each(|_| turn_over(&mut sim, &mut running, 10));
    assert!(sim.events(EventKind::Reserved).is_empty());
    (0..7).for_each(|_| turn_over(&mut sim, &mut running, 10));
    assert_eq!(sim.running("big"), 1);
}

#[test]
fn a_queue_that_has_its_share_does_not_reserve_out_of_turn() {
    let (mut sim, mut running) = (Sim::new(&["a", "b"], &["4", "4"]), VecDeque::new());
    sim.submit("big", "a", 1, "4").submit("stream", "b", 6, "1").send(ask("big", "4"));
    (0..20).for_each(|_| turn_over(&mut sim, &mut running, 10));
    assert_eq!((sim.running("big"), sim.running("stream")), (1, 4));
}

#[test]
fn a_reservation_moves_away_from_work_that_never_ends() {
    let (mut sim, mut running) = (Sim::new(&["a"], &["4", "4"]), VecDeque::new());
    sim.tell(app("service", "a")).send(ask("service", "1").on("n1")).tell(app("big", "a"));
    sim.tell(app("stream", "a")).many(3, ask("stream", "1").on("n2")).send(ask("big", "4"));
    sim.advance(10).submit("passer", "a", 1, "1");
    assert_eq!(sim.engine.node("default", "n1").unwrap().0.held_for, ["big"]);
    sim.send(stop("passer/1"));
    (0..12).for_each(|_| turn_over(&mut sim, &mut running, 60));
    assert_eq!(sim.nodes_of("big"), "n2");
}

#[test]
fn reservations_on_both_sides_of_a_fence_do_not_wait_for_each_other() {
    let queues = [
        "p max:4 overcommit-factor:off",
        "p.f priority.policy:fence",
        "p.f.a apps:9",
        "p.f.b apps:9",
        "p.c apps:9",
        "p.d",
        "other",
    ];
    let mut sim = Sim::new(&queues, &["100"]);
    sim.submit("old", "p.d", 1, "2");
    for (id, leaf, priority) in [("b", "p.f.b", 0), ("c", "p.c", 0), ("a", "p.f.a", 1)] {
        sim.tell(app(id, leaf).gang("4")).many(2, ask(id, "2").placeholder("w").priority(priority));
        // Work elsewhere overtakes it, and it has no slot yet, so it reserves.
        sim.advance(10).submit(&format!("passer-{id}"), "other", 1, "1");
    }
    assert_eq!(sim.engine.partitions()[0].reservations, 3);
    assert_eq!(sim.forget().send(stop("old/1")).placed(), "c/1 c/2");
}

/// Such a term matches the proxies that would stand for the ask, so none of them can.
#[test]
fn an_ask_waits_at_rest_beside_a_term_against_all_that_has_no_label() {
    let mut sim = Sim::new(&["a", "b"], &["8"]);
    let unlabelled = Selector { any_of: vec![term("team", LabelTest::DoesNotExist)] };
    let shunned = AffinityTerm { selector: unlabelled, topology_key: "zone".into() };
    let web = |key| ask(key, "1").labels("team=web").port(80, "TCP", "");
    sim.tell(app("first", "a"));
    sim.send(web("first/1").constrained(|it| it.anti_affinity.push(shunned)));
    sim.submit("big", "b", 1, "8").advance(10).submit("passer", "a", 1, "1");
    assert_eq!(sim.engine.partitions()[0].reservations, 1);
    sim.tell(app("second", "a")).send(web("second/1")).advance(10);
    assert_eq!(sim.forget().send(stop("passer/1")).placed(), "");
    assert_eq!(sim.send(stop("first/1")).placed(), "big/1");
    assert_eq!(sim.send(stop("big/1")).placed(), "second/1");
}
