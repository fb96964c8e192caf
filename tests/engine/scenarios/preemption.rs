//! The four kinds of preemption, the choice of victims, budgets and refusals.

use allot::engine::{Command, EventKind, NodeAction, ReasonKind::*, Termination};

use crate::harness::*;

const LENDER_AND_OWNER: [&str; 2] = ["a", "b guaranteed:10"];

/// Application `b`, in queue `b`, sends an ask that may preempt, and waits for the delay.
fn victims_of(sim: &mut Sim, ask: Ask) -> String {
    sim.tell(app("b", "b")).send(ask.preempts()).advance(30).released().replace(":Preempted", "")
}

#[test]
fn a_starved_queue_takes_its_guarantee_back_after_the_delay() {
    let mut sim = Sim::new(&["a guaranteed:4", "b guaranteed:6"], &["10"]);
    sim.submit("a", "a", 5, "2").forget().tell(app("b", "b")).send(ask("b", "2").preempts());
    assert_eq!(sim.advance(29).released(), "");
    assert_eq!(sim.advance(1).released(), "a/5:Preempted");
    assert_eq!((sim.placed(), sim.why("b")), ("".into(), AwaitingPreemption));
    assert_eq!(sim.confirm().placed(), "b/1");

    let event = sim.events(EventKind::Preempted)[0];
    assert_eq!((event.subject.key.as_str(), event.subject.node.as_str()), ("a/5", "n1"));
    assert_eq!(event.beneficiary.as_ref().unwrap().key, "b/1");
}

#[test]
fn each_condition_of_preemption_between_queues_is_needed() {
    for (rows, priority, victims) in [
        (["root", "a", "b guaranteed:6"], 0, "a/5"),
        (["root", "a", "b"], 0, ""),
        (["root", "a", "b guaranteed:1"], 0, ""),
        (["root", "a", "b guaranteed:memory=1Gi"], 0, ""),
        (["root", "a guaranteed:10", "b guaranteed:6"], 0, ""),
        (["root", "a guaranteed:9", "b guaranteed:6"], 0, "a/5"),
        (["root", "a guaranteed:8", "b guaranteed:6"], 0, "a/5"),
        (["root", "a", "b guaranteed:6 user[*]:1"], 0, ""),
        (["root", "a", "b guaranteed:6 preemption.delay:1m"], 0, ""),
        (["partition preemption.enabled:false", "a", "b guaranteed:6"], 0, ""),
        (["root", "a preemption.policy:disabled", "b guaranteed:6"], 0, ""),
        (["root", "a", "b guaranteed:6 preemption.policy:fence"], 0, ""),
        (["root", "a preemption.policy:fence", "b guaranteed:6"], 0, "a/5"),
        (["root", "a preemption.min.runtime:1m", "b guaranteed:6"], 0, ""),
        (["root", "a", "b guaranteed:6"], -1, "a/5"),
        (["root", "a", "b guaranteed:6 priority.offset:-1"], 9, ""),
        (["root", "a priority.offset:5", "b guaranteed:6"], 9, ""),
        (["root", "a priority.offset:5", "b guaranteed:6 priority.offset:5"], -9, "a/5"),
        (["root", "a priority.offset:5", "b guaranteed:6 priority.policy:fence"], 9, ""),
        (["root", "a priority.policy:fence priority.offset:-1", "b guaranteed:6"], -1, "a/5"),
    ] {
        let mut sim = Sim::new(&rows, &["10"]);
        sim.submit("a", "a", 5, "2");
        assert_eq!(victims_of(&mut sim, ask("b", "2").priority(priority)), victims, "{rows:?}");
    }
}

#[test]
fn an_ask_that_may_not_preempt_waits() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["4"]);
    assert_eq!(sim.submit("a", "a", 4, "1").submit("b", "b", 1, "1").advance(600).released(), "");
}

#[test]
fn the_guarantee_of_a_parent_protects_its_leaves_and_lets_them_preempt() {
    let mut sim = Sim::new(&["p guaranteed:3", "p.a", "q guaranteed:4", "q.b"], &["4"]);
    sim.submit("a", "p.a", 4, "1").tell(app("b", "q.b")).many(3, ask("b", "1").preempts());
    assert_eq!(sim.advance(600).released(), "a/4:Preempted");
}

#[test]
fn a_full_parent_keeps_preemption_among_its_children() {
    let mut sim = Sim::new(&["p max:4", "p.a", "p.b guaranteed:2", "other"], &["4", "4", "4"]);
    sim.submit("a", "p.a", 4, "1").submit("other", "other", 4, "1");
    sim.tell(app("b", "p.b")).send(ask("b", "1").preempts()).advance(30);
    assert!(sim.released().starts_with("a/"));
    sim.confirm();
    assert_eq!([sim.running("a"), sim.running("b"), sim.running("other")], [3, 1, 4]);
}

#[test]
fn victims_stand_by_consent_then_role_then_priority_then_age() {
    let willing = || ask("a", "1").preemptible();
    for (older, newer, victim) in [
        (willing(), willing(), "a/2"),
        (willing(), ask("a", "1"), "a/1"),
        (willing(), willing().originator(), "a/1"),
        (ask("a", "1"), ask("a", "1").originator(), "a/1"),
        (willing().priority(-1), willing(), "a/1"),
        (willing(), ask("a", "1").priority(-1), "a/1"),
        (willing(), willing().requires("n1"), "a/1"),
    ] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["2"]);
        sim.tell(app("a", "a")).send(older).send(newer);
        assert_eq!(victims_of(&mut sim, ask("b", "1")), victim);
    }
}

#[test]
fn free_room_counts_and_no_victim_could_be_spared() {
    for (running, size, victims) in [
        (&["2", "2", "2", "2"][..], "4", "a/4"),
        (&["5", "4", "1"], "4", "a/2"),
        (&["6", "1", "1", "1", "1"], "6", "a/1"),
        (&["5", "5"], "11", ""),
    ] {
        let mut sim = Sim::new(&["a", "b guaranteed:20"], &["10"]);
        sim.tell(app("a", "a"));
        running.iter().for_each(|size| _ = sim.send(ask("a", size)));
        assert_eq!(victims_of(&mut sim, ask("b", size)), victims, "{running:?}");
    }
}

#[test]
fn a_victim_is_spared_when_one_taken_for_quota_also_makes_room() {
    let mut sim = Sim::new(&["p max:7", "p.a", "p.b guaranteed:4"], &["5", "5"]);
    sim.tell(app("a", "p.a")).send(ask("a", "5").on("n1"));
    sim.send(ask("a", "2").preemptible().on("n2"));
    sim.tell(app("b", "p.b")).send(ask("b", "4").preempts());
    assert_eq!(sim.advance(30).released(), "a/1:Preempted");
    assert_eq!(sim.confirm().nodes_of("b"), "n1");
}

#[test]
fn a_victim_is_spared_when_one_taken_for_a_later_member_makes_room_for_both() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["2", "4"]);
    sim.tell(app("a", "a")).send(ask("a", "2").preemptible().on("n1"));
    sim.send(ask("a", "4").on("n2")).tell(app("b", "b").gang("4"));
    sim.many(2, ask("b", "2").placeholder("w").preempts());
    assert_eq!(sim.advance(30).released(), "a/2:Preempted");
    assert_eq!(sim.confirm().nodes_of("b"), "n2 n2");
}

#[test]
fn the_node_with_the_mildest_victims_and_then_the_least_lost_work_wins() {
    for (large, victims) in [(ask("a", "2").preemptible(), "a/3"), (ask("a", "2"), "a/1 a/2")] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["2", "2"]);
        sim.tell(app("a", "a")).many(2, ask("a", "1").preemptible().on("n1")).send(large.on("n2"));
        assert_eq!(victims_of(&mut sim, ask("b", "2")), victims);
    }
}

#[test]
fn foreign_allocations_and_unsuitable_nodes_are_left_alone() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["2", "2"]);
    sim.send(foreign("f", "2", "n1")).submit("a", "a", 1, "2");
    assert_eq!(victims_of(&mut sim, ask("b", "2").pinned("n1")), "");
}

#[test]
fn a_victim_that_holds_a_needed_port_is_the_one_to_go() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["2"]);
    sim.tell(app("a", "a")).send(ask("a", "1").port(80, "TCP", "")).send(ask("a", "1"));
    assert_eq!(victims_of(&mut sim, ask("b", "1").port(80, "TCP", "")), "a/1");
    assert_eq!(sim.confirm().running("b"), 1);
}

#[test]
fn freed_room_is_held_for_the_ask_that_caused_it() {
    let mut sim = Sim::new(&["root reservation.delay:off", "a", "b guaranteed:4", "c"], &["4"]);
    assert_eq!(victims_of(sim.submit("a", "a", 4, "1"), ask("b", "2")), "a/3 a/4");
    sim.forget().submit("c", "c", 1, "1").send(stop("a/4"));
    assert_eq!((sim.placed(), sim.why("c")), ("".into(), HeldForOthers));
    assert_eq!(sim.confirm().placed(), "b/1");
}

#[test]
fn freed_room_stays_held_when_nobody_else_could_be_a_victim() {
    let mut sim =
        Sim::new(&["root reservation.delay:off", "b preemption.priority:enabled"], &["2"]);
    assert_eq!(
        victims_of(sim.submit("low", "b", 2, "1"), ask("b", "2").priority(1)),
        "low/1 low/2"
    );
    sim.forget().submit("c", "b", 1, "1").advance(5).send(stop("low/1")).advance(120);
    assert_eq!(sim.confirm().placed(), "b/1");
}

#[test]
fn the_neighbour_that_a_preemptor_needs_is_spared_until_that_has_started() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &[]);
    sim.send(node("n1", "2").labels("zone=a")).tell(app("a", "a"));
    sim.many(2, ask("a", "1").labels("role=db"));
    assert_eq!(victims_of(&mut sim, ask("b", "1").near("role=db", "zone")), "a/2");
    assert_eq!(sim.forget().send(ask("b", "1").preempts()).advance(60).released(), "");
    assert_eq!(sim.confirm().placed(), "b/1");
    assert_eq!(sim.released(), "a/1:Preempted");
}

#[test]
fn a_preemptor_may_take_any_neighbour_of_another_but_the_last() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &[]);
    sim.send(node("n1", "3").labels("zone=a")).tell(app("a", "a"));
    sim.many(3, ask("a", "1").labels("role=db"));
    assert_eq!(victims_of(&mut sim, ask("b", "1").near("role=db", "zone")), "a/3");
    assert_eq!(sim.many(2, ask("b", "1").preempts()).advance(60).released(), "a/2:Preempted");
}

#[test]
fn a_spread_preemptor_whose_victim_stops_early_waits_for_the_other_zone() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &[]);
    sim.send(node("n1", "2").labels("zone=a")).send(node("n2", "1").labels("zone=b"));
    sim.tell(app("a", "a")).tell(app("b", "b"));
    for (key, node) in [("a/1", "n1"), ("a/2", "n1"), ("a/3", "n2")] {
        sim.send(ask(key, "1").on(node));
    }
    let pod = ask("b", "1").labels("app=b").spreads(spread("app=b", "zone")).preempts();
    assert_eq!(sim.forget().many(3, pod).advance(30).released().split(' ').count(), 3);
    let stopped = |key| Command::Release(release(key, Termination::Preempted));
    sim.send(stopped("a/1")).send(stopped("a/2"));
    assert_eq!(sim.running("b"), 1);
    assert_eq!(sim.send(stopped("a/3")).running("b"), 3);
}

#[test]
fn under_a_max_only_the_oldest_preemptor_keeps_its_quota_from_the_others() {
    let mut sim = Sim::new(&["q max:4 preemption.priority:enabled"], &["1"; 4]);
    sim.submit("a", "q", 4, "1").tell(app("b", "q"));
    sim.many(4, ask("b", "1").priority(1).preempts()).advance(30).forget();
    let stopped = |key| Command::Release(release(key, Termination::Preempted));
    assert_eq!(sim.send(stopped("a/1")).placed(), "");
    assert_eq!(sim.send(stopped("a/2")).placed(), "b/3");
    assert_eq!(sim.send(stopped("a/3")).send(stopped("a/4")).running("b"), 4);
}

#[test]
fn a_gang_whose_last_victim_hangs_takes_other_room_for_that_member() {
    // With the shorter turn, gangs wait in a class, and the next round of retries finds that.
    for (turn, seconds) in [(128, 0), (1, 2)] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["1"; 5]);
        sim.engine.set_turn(turn);
        sim.submit("a", "a", 5, "1");
        for name in ["g", "h"] {
            sim.tell(app(name, "b").gang("2"));
            sim.many(2, ask(name, "1").placeholder("w").preempts());
        }
        let victims = sim.forget().advance(30).released().replace(":Preempted", "");
        let victims: Vec<_> = victims.split(' ').collect();
        let other = (1..=5).map(|it| format!("a/{it}")).find(|it| !victims.contains(&&it[..]));
        sim.send(Command::Release(release(victims[0], Termination::Preempted)));
        assert_eq!(sim.send(stop(&other.unwrap())).advance(seconds).placed(), "h/1 h/2");
    }
}

#[test]
fn a_gang_preempts_with_the_priority_of_its_lowest_member() {
    for (lowest, victims) in [(1, "a/1:Preempted a/2:Preempted"), (0, "")] {
        let mut sim = Sim::new(&["a", "b preemption.priority:everywhere"], &["2"]);
        let member = |priority| ask("b", "1").placeholder("w").preempts().priority(priority);
        sim.submit("a", "a", 2, "1").tell(app("b", "b").gang("2")).tell(member(9));
        assert_eq!(sim.send(member(lowest)).advance(60).released(), victims);
    }
}

#[test]
fn the_delay_counts_from_the_earlier_of_creation_and_arrival() {
    for (created, delay) in [(1_799_999_980, 10), (1_900_000_000, 30)] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["1"]);
        sim.submit("a", "a", 1, "1").tell(app("b", "b"));
        assert_eq!(
            sim.send(ask("b", "1").preempts().created(created)).advance(delay - 1).released(),
            ""
        );
        assert_eq!(sim.advance(1).released(), "a/1:Preempted");
    }
}

#[test]
fn a_victim_that_never_confirms_causes_no_more_kills() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["4", "4"]);
    assert_eq!(victims_of(sim.submit("a", "a", 8, "1"), ask("b", "1")).len(), "a/8".len());
    for _ in 0..10 {
        sim.advance(600).send(node("n3", "0.5")).send(change_node("n3", NodeAction::Remove));
    }
    assert_eq!((sim.released(), sim.cores_used()), ("".into(), "8".into()));
}

#[test]
fn a_victim_that_comes_back_does_not_preempt_in_return() {
    let mut sim = Sim::new(&["a guaranteed:2", "b guaranteed:3"], &["4"]);
    sim.tell(app("a", "a")).many(4, ask("a", "1").preempts());
    sim.tell(app("b", "b")).many(4, ask("b", "1").preempts()).advance(30).confirm();
    assert_eq!(sim.forget().many(2, ask("a", "1").preempts()).advance(600).released(), "");
    assert_eq!((sim.running("a"), sim.running("b")), (2, 2));
}

#[test]
fn a_young_allocation_becomes_a_victim_when_it_has_run_long_enough() {
    let mut sim = Sim::new(&["a preemption.min.runtime:5m", "b guaranteed:1"], &["1"]);
    assert_eq!(victims_of(sim.submit("a", "a", 1, "1"), ask("b", "1")), "");
    assert_eq!(sim.advance(269).released(), "");
    assert_eq!(sim.advance(2).released(), "a/1:Preempted");
}

#[test]
fn a_disruption_budget_bounds_the_victims() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["4"]);
    sim.tell(budget("db", Some(1))).tell(app("a", "a")).many(4, ask("a", "1").budget("db"));
    assert_eq!(victims_of(&mut sim, ask("b", "2")), "");
    assert_eq!(
        sim.send(budget("db", Some(2))).advance(1).released(),
        "a/3:Preempted a/4:Preempted"
    );
    assert_eq!(victims_of(sim.confirm(), ask("b", "1")), "");
    assert_eq!(sim.send(budget("db", None)).advance(1).released(), "a/2:Preempted");
}

#[test]
fn after_a_refusal_the_room_stays_held_and_another_victim_goes() {
    let mut sim = Sim::new(&["root reservation.delay:off", "a", "b guaranteed:4"], &["3"]);
    assert_eq!(victims_of(sim.submit("a", "a", 3, "1"), ask("b", "2")), "a/2 a/3");
    sim.forget().send(ask("a", "1")).send(stop("a/2")).forget().refuse("a/3").advance(1);
    assert_eq!((sim.released(), sim.placed()), ("a/1:Preempted".into(), "".into()));
    assert_eq!(sim.confirm().placed(), "b/1");
    assert_eq!(sim.events(EventKind::PreemptionRefused).len(), 1);
}

#[test]
fn a_refused_victim_is_exempt_for_a_minute() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["1"]);
    assert_eq!(victims_of(sim.submit("a", "a", 1, "1"), ask("b", "1")), "a/1");
    assert_eq!((sim.refuse("a/1").advance(59).released(), sim.running("a")), ("".into(), 1));
    assert_eq!(sim.advance(2).released(), "a/1:Preempted");
}

#[test]
fn a_gang_reclaims_exactly_what_it_lacks() {
    let mut sim = Sim::new(&["a guaranteed:4", "b guaranteed:4"], &["4", "4"]);
    sim.submit("a", "a", 7, "1").tell(app("b", "b").gang("4"));
    assert!(!sim.many(4, ask("b", "1").placeholder("w").preempts()).gated("b"));
    assert_eq!((sim.advance(30).running("a"), sim.running("b")), (4, 0));
    assert_eq!((sim.confirm().advance(60).running("a"), sim.running("b")), (4, 4));
}

#[test]
fn victims_are_chosen_for_a_whole_gang_or_not_at_all() {
    let mut sim = Sim::new(&["a guaranteed:5", "b guaranteed:4"], &["4", "4"]);
    sim.submit("a", "a", 8, "1").tell(app("b", "b").gang("4"));
    assert_eq!(sim.many(4, ask("b", "1").placeholder("w").preempts()).advance(600).released(), "");
}

#[test]
fn a_victim_gang_loses_its_elastic_members_and_otherwise_goes_whole() {
    for (minimum, size, left) in [(1, "1", 10), (8, "3", 8), (8, "4", 0), (11, "1", 0)] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["11"]);
        sim.tell(app("a", "a").gang(&minimum.to_string()));
        sim.many(minimum, ask("a", "1").placeholder("w"));
        sim.many(11, ask("a", "1").member("w")).confirm();
        victims_of(&mut sim, ask("b", size));
        assert_eq!(sim.running("a"), left, "a minimum of {minimum} against {size}");
    }
}

#[test]
fn a_higher_priority_preempts_inside_a_leaf_only_where_that_is_enabled() {
    for (leaf, owner, priority, victims) in [
        ("b preemption.priority:enabled", "low", 1, "low/2"),
        ("b preemption.priority:enabled", "low", 0, ""),
        ("b preemption.priority:enabled", "b", 1, ""),
        ("b preemption.priority:enabled max:2", "low", 1, "low/2"),
        ("b", "low", 1, ""),
    ] {
        let mut sim = Sim::new(&[leaf], &[if leaf.contains("max") { "9" } else { "2" }]);
        sim.submit(owner, "b", 2, "1");
        assert_eq!(victims_of(&mut sim, ask("b", "1").priority(priority)), victims, "{leaf}");
    }
}

#[test]
fn the_gate_does_not_hide_an_application_from_preemption() {
    let mut sim = Sim::new(&["a preemption.priority:enabled max:4"], &["4"]);
    sim.submit("low", "a", 4, "1").tell(app("x", "a").min("2"));
    assert!(sim.many(2, ask("x", "1").priority(1).preempts()).gated("x"));
    assert_eq!(sim.advance(30).released(), "low/3:Preempted low/4:Preempted");
    assert_eq!(sim.confirm().running("x"), 2);
}

#[test]
fn an_ask_that_requires_a_node_evicts_at_once_and_no_more_than_it_needs() {
    for nodes in [&["10", "10"][..], &["10"]] {
        let queues = ["partition preemption.enabled:false", "a guaranteed:8", "b"];
        let mut sim = Sim::new(&queues, nodes);
        sim.tell(app("a", "a")).many(4, ask("a", "2").on("n1")).tell(app("b", "b"));
        assert_eq!(sim.send(ask("b", "4").requires("n1")).released(), "a/4:Preempted");
        assert_eq!(sim.confirm().node_of("b/1"), "n1");
    }
}

#[test]
fn an_ask_that_requires_a_node_respects_priority_and_its_quota() {
    for (leaf, priority) in [("b", -1), ("b max:1", 0)] {
        let mut sim = Sim::new(&["a", leaf], &["2"]);
        sim.submit("a", "a", 2, "1");
        assert_eq!(victims_of(&mut sim, ask("b", "2").requires("n1").priority(priority)), "");
    }
}

const QUOTA_PREEMPTION: &str = "partition preemption.quotapreemptionenabled:true";

#[test]
fn a_lowered_max_evicts_enough_after_its_delay() {
    let mut sim = Sim::new(&["a max:12"], &["20"]);
    sim.submit("a", "a", 3, "4").reload(&[QUOTA_PREEMPTION, "a max:7 quota.preemption.delay:1m"]);
    assert_eq!(sim.advance(59).released(), "");
    assert_eq!(sim.advance(1).released(), "a/2:Preempted a/3:Preempted");
    assert_eq!(sim.advance(600).released(), "");
    assert_eq!(sim.confirm().cores_used(), "4");
    assert_eq!(sim.events(EventKind::Preempted)[0].beneficiary, None);
}

#[test]
fn quota_preemption_needs_its_switch_its_delay_and_a_lasting_excess() {
    let lowered = "a max:1 quota.preemption.delay:1m";
    for (rows, recovers) in [
        (["partition", lowered], false),
        ([QUOTA_PREEMPTION, "a max:1"], false),
        ([QUOTA_PREEMPTION, lowered], true),
    ] {
        let mut sim = Sim::new(&["a"], &["20"]);
        sim.submit("a", "a", 2, "1").reload(&rows).advance(30);
        if recovers {
            sim.send(stop("a/1")).forget();
        }
        assert_eq!(sim.advance(600).released(), "", "{rows:?}");
    }
}

#[test]
fn a_parent_above_its_max_takes_from_the_leaf_furthest_above_its_guarantee() {
    let mut sim = Sim::new(&["p.a", "p.b"], &["20"]);
    sim.submit("a", "p.a", 5, "1").submit("b", "p.b", 5, "1");
    let parent = "p max:7 quota.preemption.delay:1s";
    sim.reload(&[QUOTA_PREEMPTION, parent, "p.a guaranteed:1", "p.b guaranteed:5"]).advance(1);
    assert_eq!((sim.running("a"), sim.running("b")), (2, 5));
}

#[test]
fn the_victims_of_a_leaf_above_its_max_count_for_its_parent() {
    let mut sim = Sim::new(&["p.a", "p.b"], &["20"]);
    sim.submit("a", "p.a", 5, "1").submit("b", "p.b", 3, "1");
    let [parent, leaf] =
        ["p max:6", "p.b max:1"].map(|row| format!("{row} quota.preemption.delay:1s"));
    sim.reload(&[QUOTA_PREEMPTION, &parent, "p.a", &leaf]).advance(1);
    assert_eq!((sim.running("a"), sim.running("b")), (5, 1));
}

#[test]
fn a_refusal_gives_back_only_what_the_latest_report_of_a_budget_had_not_counted() {
    for (report, next_victim) in [(None, "a/3:Preempted"), (Some(0), "")] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["4"]);
        sim.tell(budget("db", Some(1))).tell(app("a", "a")).many(4, ask("a", "1").budget("db"));
        assert_eq!(victims_of(&mut sim, ask("b", "1")), "a/4");
        if report.is_some() {
            sim.send(budget("db", report));
        }
        assert_eq!(sim.refuse("a/4").advance(5).released(), next_victim);
    }
}

#[test]
fn only_its_own_victims_are_a_reason_to_wait() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["1", "1"]);
    sim.submit("a", "a", 2, "1").tell(app("c", "b")).tell(ask("c", "1").pinned("n2").preempts());
    assert_eq!(victims_of(&mut sim, ask("b", "1").pinned("n1")), "a/1 a/2");
    sim.refuse("a/1");
    assert_eq!((sim.why("b"), sim.why("c")), (NoNode, AwaitingPreemption));
}
