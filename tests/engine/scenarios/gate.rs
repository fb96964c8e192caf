//! The overcommit gate.

use allot::engine::{EventKind, NodeAction, ReasonKind::*};

use crate::harness::*;

const TWO_NODES: [&str; 2] = ["vcore=2,memory=4Gi", "vcore=4,memory=16Gi"];

#[test]
fn a_minimum_passes_up_to_capacity_times_the_factor() {
    for (factors, minimum, passes) in [
        ("", "vcore=2,memory=2G", true),
        ("overcommit-factor:0.8", "vcore=2,memory=2G", true),
        ("", "vcore=20,memory=20G", false),
        ("overcommit-factor:0.8", "vcore=20,memory=20G", false),
        ("overcommit-factor:1.2", "7.2", true),
        ("overcommit-factor:0.8", "7.2", true),
        ("overcommit-factor:1.2", "7.201", false),
        ("overcommit-factor:0.8", "7.201", false),
        ("overcommit-factor:1", "6.001", false),
        ("overcommit-factor:off", "1000", true),
        ("overcommit-factor.cpu:2", "12", true),
        ("overcommit-factor.cpu:2", "vcore=12,memory=25Gi", false),
        ("overcommit-factor.memory:off", "vcore=1,memory=1Ti", true),
        ("", "gpu=1", false),
    ] {
        let mut sim = Sim::new(&[&format!("root {factors}"), "a"], &TWO_NODES);
        assert_eq!(sim.verdict(app("x", "a").min(minimum)), None);
        assert_eq!(!sim.gated("x"), passes, "{minimum} with {factors:?}");
    }
}

#[test]
fn an_application_without_a_minimum_passes_even_in_a_tiny_queue() {
    let mut sim = Sim::new(&["a max:1m"], &TWO_NODES);
    assert!(!sim.submit("x", "a", 1, "1").gated("x"));
    assert_eq!(sim.queue("root.a").unwrap().counters.admitted_applications, 1);
}

#[test]
fn a_max_gates_with_its_own_factor_and_inherits_none() {
    for (queues, passes) in [
        (["root overcommit-factor:2", "a max:4"], false),
        (["root", "a max:4 overcommit-factor:1.25"], true),
        (["p max:4 overcommit-factor:2", "p.a max:4"], false),
        (["p max:4", "p.a overcommit-factor:2"], false),
        (["root", "a max:memory=1Gi"], true),
    ] {
        let mut sim = Sim::new(&queues, &TWO_NODES);
        let leaf = queues[1].split(' ').next().unwrap();
        assert_eq!(!sim.send(app("x", leaf).min("5")).gated("x"), passes, "{queues:?}");
    }
}

#[test]
fn allocations_and_unallocated_minimums_both_count_but_never_twice() {
    let mut sim = Sim::new(&["a"], &["10"]);
    sim.send(foreign("f", "1", "n1")).submit("plain", "a", 1, "2");
    sim.tell(app("x", "a").min("5")).send(ask("x", "3"));
    let gate = sim.queue("root").unwrap().gate;
    let gate = gate.iter().find(|gate| gate.resource == "vcore").unwrap();
    assert_eq!((gate.limit, gate.allocated, gate.promised), (12_000, 6_000, 2_000));
    assert!(sim.send(app("over", "a").min("4.001")).gated("over"));
    assert!(!sim.send(app("exact", "a").min("4")).gated("exact"));
}

#[test]
fn a_drained_node_counts_on_neither_side() {
    let mut sim = Sim::new(&["a"], &["10", "10"]);
    sim.submit("old", "a", 1, "10").send(change_node("n1", NodeAction::Drain));
    assert!(sim.send(app("over", "a").min("12.001")).gated("over"));
    assert!(!sim.send(app("exact", "a").min("12")).gated("exact"));
}

#[test]
fn a_guarantee_never_makes_the_gate_stricter() {
    let mut sim = Sim::new(&["a guaranteed:100"], &["10", "10"]);
    sim.submit("old", "a", 1, "10").send(change_node("n1", NodeAction::Drain));
    assert!(!sim.send(app("exact", "a").min("12")).gated("exact"));
}

#[test]
fn a_minimum_that_was_met_is_not_charged_again() {
    let mut sim = Sim::new(&["root overcommit-factor:1", "a"], &["4"]);
    sim.tell(app("x", "a").min("4")).many(4, ask("x", "1")).send(app("y", "a").min("3"));
    assert!(sim.send(stop("x/1")).send(stop("x/2")).gated("y"));
    assert!(!sim.send(stop("x/3")).gated("y"));
}

#[test]
fn a_recovered_allocation_admits_its_application() {
    let mut sim = Sim::new(&["a"], &["4"]);
    assert!(sim.send(app("x", "a").min("99")).gated("x"));
    assert_eq!(sim.send(ask("x", "1").on("n1")).send(ask("x", "1")).running("x"), 2);
}

#[test]
fn room_admits_gated_applications_in_scheduling_order() {
    let mut sim = Sim::new(&["a"], &[]);
    for (id, priority) in [("low", 0), ("older", 5), ("newer", 5)] {
        sim.tell(app(id, "a").min("4")).send(ask(id, "4").priority(priority));
    }
    for (index, next) in ["older/1", "newer/1", "low/1"].into_iter().enumerate() {
        assert_eq!(sim.send(node(&format!("n{index}"), "4")).placed(), next);
    }
    assert_eq!(sim.events(EventKind::Admitted).len(), 3);
}

#[test]
fn one_that_can_never_pass_blocks_nobody() {
    let mut sim = Sim::new(&["a"], &TWO_NODES);
    sim.tell(app("huge", "a").min("20")).send(ask("huge", "1")).advance(600);
    assert_eq!(sim.why("huge"), NeverAdmissible);
    assert_eq!(sim.tell(app("x", "a").min("4")).send(ask("x", "4")).placed(), "x/1");
    assert_eq!(sim.send(node("n3", "20")).placed(), "huge/1");
}

#[test]
fn a_backlog_on_one_node_does_not_lock_the_other() {
    let mut sim = Sim::new(&["a"], &["4", "4"]);
    for index in 0..1_000 {
        let id = format!("backlog{index}");
        sim.engine.handle(sim.now, app(&id, "a").min("1").into());
        sim.engine.handle(sim.now, ask(&format!("{id}/1"), "1").pinned("n1").into());
    }
    sim.settle().advance(60).forget().tell(app("last", "a").min("1"));
    assert_eq!(sim.send(ask("last", "1").pinned("n2")).placed(), "last/1");
}

#[test]
fn a_job_that_fits_no_node_does_not_keep_its_share() {
    let mut sim = Sim::new(&["a max:gpu=8"], &["gpu=4", "gpu=4"]);
    sim.tell(app("big", "a").min("gpu=8")).send(ask("big", "gpu=8")).advance(10);
    assert_eq!(sim.misfits("big"), "2 too_small gpu");
    assert_eq!(
        sim.tell(app("small", "a").min("gpu=1")).send(ask("small", "gpu=1")).placed(),
        "small/1"
    );
}

#[test]
fn nobody_is_let_through_to_start_a_part_of_its_minimum() {
    let mut sim = Sim::new(&["a"], &["4", "4"]);
    sim.tell(app("stuck", "a").min("8")).send(ask("stuck", "8"));
    sim.tell(app("x", "a").min("6")).many(2, ask("x", "3").pinned("n1"));
    assert_eq!((sim.placed(), sim.why("x")), ("".into(), Gated));
}

#[test]
fn abandoned_submissions_give_their_share_back() {
    let mut sim = Sim::new(&["a max:4"], &["10"]);
    sim.send(app("idle1", "a").min("2")).send(app("idle2", "a").min("2"));
    sim.tell(app("x", "a").min("2")).many(2, ask("x", "1"));
    assert_eq!(sim.advance(29).why("x"), Gated);
    assert_eq!(sim.advance(1).running("x"), 2);
    assert_eq!(sim.events(EventKind::AdmissionLapsed).len(), 2);

    assert_eq!(sim.send(ask("idle1", "2")).running("idle1"), 1);
    assert_eq!(sim.send(ask("idle2", "2")).why("idle2"), Gated);
}

#[test]
fn a_lapsed_application_returns_for_only_what_it_lacks() {
    let mut sim = Sim::new(&["a max:4"], &["10"]);
    sim.tell(app("x", "a").min("3")).send(ask("x", "2")).advance(30).submit("y", "a", 1, "1");
    assert_eq!(sim.events(EventKind::AdmissionLapsed).len(), 1);
    assert_eq!(sim.send(ask("x", "1")).running("x"), 2);
}

#[test]
fn a_queue_within_its_guarantee_is_not_gated_by_what_others_hold() {
    let mut sim = Sim::new(&["a", "b guaranteed:4"], &["8"]);
    sim.submit("hog", "a", 8, "1");
    assert!(!sim.send(app("within", "b").min("4")).gated("within"));
    assert!(sim.send(app("beyond", "b").min("1")).gated("beyond"));
}

#[test]
fn smaller_applications_do_not_overtake_a_gated_one_for_ever() {
    let mut sim = Sim::new(&["root overcommit-factor:1", "a"], &["4"]);
    let small = |sim: &mut Sim, index: usize| {
        let id = format!("small{index}");
        sim.tell(app(&id, "a").min("1")).send(ask(&id, "1"));
    };
    (0..4).for_each(|index| small(&mut sim, index));
    sim.tell(app("big", "a").min("4")).send(ask("big", "4"));
    // Each runs for 40 s at most, so the bound is 362 s.
    let started = (0..36).find(|index| {
        small(sim.advance(10), index + 4);
        sim.send(remove_app(&format!("small{index}"))).running("big") == 1
    });
    assert!(started.is_some());
}

#[test]
fn a_claim_ends_when_the_cluster_shrinks_below_it() {
    let mut sim = Sim::new(&["root overcommit-factor:1", "a"], &["4", "4"]);
    sim.submit("old", "a", 1, "2").send(app("big", "a").min("8")).advance(10);
    assert!(sim.send(app("x", "a").min("1")).gated("x"));
    assert!(!sim.send(change_node("n2", NodeAction::Remove)).gated("x"));
}

#[test]
fn a_claim_at_the_gate_yields_to_higher_priority() {
    let mut sim = Sim::new(&["root overcommit-factor:1", "a"], &["4"]);
    sim.submit("old", "a", 1, "2").tell(app("big", "a").min("4")).send(ask("big", "4"));
    sim.advance(10).forget().tell(app("equal", "a").min("1")).send(ask("equal", "1"));
    sim.tell(app("urgent", "a").min("1")).send(ask("urgent", "1").priority(1));
    assert_eq!(sim.placed(), "urgent/1");
}

#[test]
fn a_claim_does_not_keep_reserved_room_idle() {
    let mut sim = Sim::new(&["root overcommit-factor:1", "a"], &["4"]);
    sim.tell(app("unplaceable", "a").min("4")).send(ask("unplaceable", "5"));
    sim.submit("old", "a", 1, "2");
    sim.tell(app("claimant", "a").min("3")).send(ask("claimant", "vcore=1,gpu=1")).advance(10);
    sim.tell(app("big", "a").min("4")).send(ask("big", "4")).advance(10);
    assert_eq!(sim.submit("small", "a", 1, "1").why("small"), HeldForOthers);
    assert_eq!(sim.send(remove_app("old")).running("big"), 1);
}

#[test]
fn a_gang_is_gated_by_the_larger_of_its_total_and_its_minimum() {
    let mut sim = Sim::new(&["root overcommit-factor:1", "a"], &["8"]);
    sim.submit("old", "a", 1, "4").forget().tell(app("gang", "a").gang("2").min("6"));
    assert_eq!(sim.application("gang").minimum, amount("6"));
    assert_eq!(sim.many(2, ask("gang", "1").placeholder("w")).placed(), "");
    assert_eq!(sim.send(stop("old/1")).placed(), "gang/1 gang/2");
}
