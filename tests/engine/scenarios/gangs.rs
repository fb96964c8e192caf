//! Atomic placement, replacement, timeouts and lost nodes.

use allot::engine::{Cause, Command, EventKind, NodeAction, ReasonKind::*, Termination};

use crate::harness::*;

/// Gang `g` with one task group `w`, all of whose placeholders have been sent.
fn gang(nodes: &[&str], members: usize, cores: usize) -> Sim {
    let mut sim = Sim::new(&["a"], nodes);
    sim.tell(app("g", "a").gang(&(members * cores).to_string()).hard().timeout(60));
    sim.many(members, ask("g", &cores.to_string()).placeholder("w"));
    sim
}

fn real(size: &str) -> Ask {
    ask("g/real", size).member("w")
}

#[test]
fn a_gang_that_does_not_fit_takes_nothing_and_waits_without_a_limit() {
    let mut sim = gang(&["10"], 3, 4);
    sim.advance(86_400);
    assert_eq!((sim.placed(), sim.released()), ("".into(), "".into()));
    assert_eq!(sim.send(node("n2", "4")).running("g"), 3);
    assert_eq!(sim.states("g"), "Accepted Running");
}

#[test]
fn a_gang_that_does_not_fit_leaves_its_room_to_others() {
    let mut sim = gang(&["10"], 3, 4);
    assert_eq!(sim.advance(120).submit("x", "a", 1, "10").placed(), "x/1");
}

#[test]
fn two_gangs_never_hold_half_each() {
    let mut sim = Sim::new(&["root overcommit-factor:off", "a", "b"], &["3", "3"]);
    sim.tell(app("x", "a").gang("4")).tell(app("y", "b").gang("4"));
    for _ in 0..4 {
        sim.send(ask("x", "1").placeholder("w")).send(ask("y", "1").placeholder("w"));
    }
    assert_eq!((sim.running("x"), sim.running("y"), sim.why("y")), (4, 0, GangDoesNotFit));
    assert_eq!(sim.send(remove_app("x")).running("y"), 4);
}

#[test]
fn task_groups_of_different_shapes_are_placed_together() {
    let mut sim = Sim::new(&["a"], &["4", "2"]);
    sim.tell(app("g", "a").gang("6")).many(2, ask("g", "1").placeholder("small"));
    assert_eq!((sim.send(ask("g", "1")).placed(), sim.why("g")), ("".into(), GangIncomplete));
    assert_eq!(sim.send(ask("g", "4").placeholder("large")).nodes_of("g"), "n1 n2 n2");
}

#[test]
fn a_gang_that_spreading_would_fragment_is_packed() {
    let mut sim = Sim::new(&["a"], &["6", "6"]);
    sim.tell(app("g", "a").gang("12")).tell_many(2, ask("g", "3").placeholder("large"));
    assert_eq!(sim.many(3, ask("g", "2").placeholder("small")).running("g"), 5);
}

#[test]
fn members_are_announced_largest_first_but_after_those_that_they_need() {
    let plain = ask("g", "2").placeholder("w");
    for (worker, order) in [(plain.clone(), "g/2 g/1"), (plain.near("role=db", HOST), "g/1 g/2")] {
        let mut sim = Sim::new(&["a"], &["4"]);
        sim.tell(app("g", "a").gang("3")).tell(ask("g", "1").placeholder("db").labels("role=db"));
        assert_eq!(sim.send(worker).placed(), order);
    }
}

#[test]
fn asks_beyond_the_minimum_are_elastic() {
    let mut sim = Sim::new(&["a"], &["3"]);
    sim.tell(app("g", "a").gang("2")).many(5, ask("g", "1").placeholder("w"));
    assert_eq!(sim.running("g"), 3);
}

#[test]
fn a_gang_fits_its_quota_whole_or_waits() {
    for leaf in ["a max:4 overcommit-factor:off", "a user[*]:4"] {
        let mut sim = Sim::new(&[leaf], &["10"]);
        sim.submit("x", "a", 1, "2").tell(app("g", "a").gang("3"));
        assert_eq!(sim.many(3, ask("g", "1").placeholder("w")).running("g"), 0, "{leaf}");
        assert_eq!(sim.send(stop("x/1")).running("g"), 3, "{leaf}");
    }
}

#[test]
fn a_gang_above_a_max_or_in_a_fair_leaf_is_rejected() {
    let mut sim = Sim::new(&["p max:7", "p.a", "fair application.sort.policy:fair"], &["1"]);
    let rejection = sim.verdict(app("x", "p.a").gang("9")).unwrap();
    assert_eq!(rejection.cause, Cause::Gang);
    assert!(
        ["root.p", "7", "9"].iter().all(|part| rejection.message.contains(part)),
        "{rejection}"
    );
    assert_eq!(sim.verdict(app("y", "fair").gang("1")).unwrap().cause, Cause::Gang);
    assert_eq!(sim.verdict(app("z", "p.a").gang("7")), None);
}

#[test]
fn a_real_ask_takes_the_node_of_its_placeholder_once_that_is_confirmed() {
    let mut sim = gang(&["4"], 1, 4);
    sim.send(node("n2", "40")).forget().send(real("3"));
    assert_eq!((sim.released(), sim.placed()), ("g/1:PlaceholderReplaced".into(), "".into()));
    assert_eq!((sim.why("g/real"), sim.cores_used()), (AwaitingPlaceholder, "4".into()));
    assert_eq!(sim.confirm().node_of("g/real"), "n1");
    assert_eq!((sim.cores_used(), sim.states("g")), ("3".into(), "Accepted Running".into()));
}

#[test]
fn nobody_takes_the_room_in_the_middle_of_a_replacement() {
    let mut sim = gang(&["4"], 1, 4);
    sim.tell(app("x", "a")).send(ask("x", "4").priority(9)).forget();
    assert_eq!(sim.send(real("4")).confirm().placed(), "g/real");
}

#[test]
fn a_replacement_needs_no_quota() {
    let mut sim = gang(&["4"], 1, 4);
    assert_eq!(sim.reload(&["a max:1"]).send(real("4")).confirm().node_of("g/real"), "n1");
}

#[test]
fn surplus_asks_and_other_task_groups_are_scheduled_normally() {
    let mut sim = gang(&["4"], 1, 1);
    sim.forget().many(2, ask("g", "1").member("w")).send(ask("g", "1").member("other"));
    assert_eq!(sim.released(), "g/1:PlaceholderReplaced");
    assert_eq!(sim.confirm().running("g"), 3);
}

#[test]
fn an_ask_that_outgrows_its_placeholder_is_placed_after_it_goes() {
    for (node, placeholder, size) in [("4", 1, "1.5"), ("10", 4, "5")] {
        let mut sim = gang(&[node], 1, placeholder);
        sim.forget().send(real(size));
        assert_eq!((sim.released(), sim.placed()), ("g/1:Timeout".into(), "".into()));
        assert_eq!((sim.confirm().placed(), sim.cores_used()), ("g/real".into(), size.into()));
        let message = &sim.events(EventKind::PlaceholderTooSmall)[0].message;
        assert!(
            message.contains(size) && message.contains(&format!("={placeholder}")),
            "{message}"
        );
    }
}

#[test]
fn a_confirmation_that_comes_twice_or_unasked_keeps_the_totals() {
    let replaced = |key| Command::Release(release(key, Termination::PlaceholderReplaced));
    let mut sim = gang(&["1"], 1, 1);
    sim.forget().send(real("1")).send(replaced("g/1")).send(replaced("g/1"));
    assert_eq!((sim.placed(), sim.cores_used()), ("g/real".into(), "1".into()));

    let mut sim = gang(&["2"], 2, 1);
    assert_eq!(sim.forget().send(replaced("g/1")).placed(), "");
    assert_eq!(sim.cores_used(), sim.running("g").to_string());
    assert_eq!(sim.send(remove_app("g")).engine.live_records(), 0);
}

#[test]
fn a_real_ask_goes_elsewhere_when_the_node_goes_or_no_longer_suits() {
    for action in [NodeAction::Remove, NodeAction::Drain] {
        let mut sim = gang(&["1"], 1, 1);
        sim.send(node("n2", "4"))
            .send(real("1"))
            .send(change_node("n1", action))
            .confirm()
            .confirm();
        assert_eq!((sim.nodes_of("g"), sim.node_of("g/real")), ("n2".into(), "n2".into()));
        assert_eq!(sim.send(stop("g/real")).advance(30).cores_used(), "0");
        assert_eq!(sim.engine.live_records(), 0, "{action:?}");
    }
}

#[test]
fn withdrawing_a_real_ask_in_the_middle_of_a_replacement_leaves_nothing() {
    let mut sim = gang(&["1"], 1, 1);
    sim.forget().send(real("1")).send(stop("g/real")).confirm().advance(30);
    assert_eq!((sim.placed(), sim.engine.live_records()), ("".into(), 0));
}

#[test]
fn unused_placeholders_time_out_and_the_state_stays() {
    let mut sim = gang(&["4"], 2, 1);
    sim.send(real("1")).confirm().forget();
    assert_eq!(sim.advance(59).released(), "");
    assert!(sim.advance(1).released().ends_with(":Timeout"));
    assert_eq!(
        (sim.confirm().cores_used(), sim.states("g")),
        ("1".into(), "Accepted Running".into())
    );
}

#[test]
fn leftover_placeholders_are_released_before_an_application_completes() {
    let mut sim = gang(&["4"], 2, 1);
    sim.send(real("1")).confirm().send(stop("g/real")).forget();
    assert!(sim.advance(30).released().ends_with(":Timeout"));
    assert_eq!(sim.states("g"), "Accepted Running Completing");
    assert_eq!(sim.confirm().states("g"), "Accepted Running Completing Completed");
}

fn timed_out(gang: App) -> Sim {
    let mut sim = Sim::new(&["a"], &["10"]);
    sim.tell(gang.gang("3").timeout(60))
        .many(2, ask("g", "1").placeholder("w"))
        .send(ask("g", "1"));
    assert_eq!(sim.advance(59).released(), "");
    assert_eq!(sim.advance(1).released(), "g/1:Timeout g/2:Timeout g/3:Timeout");
    assert_eq!((sim.placed(), sim.events(EventKind::GangTimedOut).len()), ("".into(), 1));
    sim
}

#[test]
fn a_hard_gang_whose_placeholders_never_all_come_fails() {
    let mut sim = timed_out(app("g", "a").hard());
    assert_eq!(sim.states("g"), "Accepted Failing");
    assert_eq!(sim.confirm().states("g"), "Accepted Failing Failed");
    assert_eq!(sim.engine.live_records(), 0);
}

#[test]
fn a_soft_gang_whose_placeholders_never_all_come_goes_on_as_plain_work() {
    let mut sim = timed_out(app("g", "a"));
    assert_eq!(sim.confirm().states("g"), "Accepted Resuming Accepted");
    assert_eq!(sim.send(real("1")).placed(), "g/real");
}

#[test]
fn a_node_lost_before_any_member_starts_puts_the_gang_back_whole() {
    let mut sim = gang(&["2", "2"], 2, 2);
    sim.forget().send(change_node("n1", NodeAction::Remove));
    assert_eq!(sim.released(), "g/1:Stopped g/2:Timeout");
    assert_eq!((sim.confirm().placed(), sim.cores_used()), ("".into(), "0".into()));
    assert_eq!(sim.advance(600).send(node("n3", "2")).placed(), "g/1 g/2");
    assert_eq!(sim.events(EventKind::GangRequeued).len(), 1);
}

#[test]
fn a_new_placeholder_takes_the_place_of_one_that_waits_again() {
    let mut sim = gang(&["2", "2"], 2, 2);
    sim.send(change_node("n1", NodeAction::Remove)).confirm();
    sim.many(2, ask("g", "2").placeholder("w")).forget();
    assert_eq!(sim.send(node("n3", "20")).placed(), "g/3 g/4");
}

#[test]
fn members_lost_after_the_start_go_ahead_of_newcomers() {
    let mut sim = gang(&["2", "2"], 2, 2);
    sim.send(real("2")).confirm();
    sim.tell(app("x", "a")).send(ask("x", "2").priority(9)).forget();
    sim.send(change_node("n1", NodeAction::Remove)).send(change_node("n2", NodeAction::Remove));
    sim.send(ask("g/again", "2").member("w")).send(node("n3", "4")).confirm();
    assert_eq!((sim.nodes_of("g"), sim.running("x")), ("n3 n3".into(), 0));
}

#[test]
fn a_real_ask_outwaits_a_lost_placeholder_that_fits_nowhere() {
    let mut sim = gang(&["4", "4"], 2, 4);
    sim.send(real("4")).confirm();
    sim.send(change_node("n2", NodeAction::Remove));
    sim.tell(app("x", "a")).send(ask("x", "2").priority(9));
    sim.send(ask("g/small", "2").member("w")).forget();
    assert_eq!(sim.advance(60).released(), "g/2:Timeout");
    assert_eq!(sim.confirm().send(node("n3", "2")).placed(), "g/small");
}

#[test]
fn a_real_ask_outwaits_a_surplus_placeholder_that_fits_nowhere() {
    let mut sim = gang(&["4"], 1, 1);
    sim.send(real("1")).confirm().send(ask("g/large", "9").placeholder("w")).advance(600);
    assert_eq!(sim.forget().send(ask("g/small", "2").member("w")).advance(59).placed(), "");
    assert_eq!(sim.advance(1).placed(), "g/small");
}

#[test]
fn a_gang_that_has_gone_altogether_starts_over_whole() {
    let mut sim = gang(&["2"], 2, 1);
    sim.many(2, ask("g", "1").member("w")).confirm().send(stop("g/")).forget();
    assert_eq!(sim.send(ask("g", "1").placeholder("w")).why("g"), GangIncomplete);
    assert_eq!(sim.send(ask("g", "1").placeholder("w")).placed(), "g/5 g/6");
}

#[test]
fn recovered_placeholders_are_replaced_like_any_other() {
    let mut sim = Sim::new(&["a"], &["2"]);
    sim.tell(app("g", "a").gang("2")).tell(ask("g", "1").member("w").on("n1"));
    sim.send(ask("g", "1").placeholder("w").on("n1"));
    assert_eq!(sim.send(real("1")).released(), "g/2:PlaceholderReplaced");
    assert_eq!(sim.confirm().running("g"), 2);
}

fn racks(gang: App, members: usize) -> Sim {
    let mut sim = Sim::new(&["a"], &[]);
    for (id, rack) in [("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b"), ("b2", "b")] {
        sim.send(node(id, "1").labels(&format!("rack={rack}")));
    }
    sim.tell(gang.gang(&members.to_string())).many(members, ask("g", "1").placeholder("w"));
    sim
}

#[test]
fn a_gang_takes_the_tightest_domain_that_holds_it() {
    for (members, required, nodes) in
        [(2, true, "b1 b2"), (3, false, "a1 a2 a3"), (4, true, ""), (4, false, "a1 a2 a3 b1")]
    {
        assert_eq!(racks(app("g", "a").within("rack", required), members).nodes_of("g"), nodes);
    }
}

#[test]
fn a_required_domain_binds_later_asks_too() {
    let mut sim = racks(app("g", "a").within("rack", true), 2);
    assert_eq!(sim.send(ask("g/late", "1")).misfits("g/late"), "3 gang_domain, 2 short vcore");
}

#[test]
fn a_gang_that_starts_over_waits_for_the_placeholder_that_was_being_replaced() {
    let mut sim = Sim::new(&["a"], &["1"]);
    sim.tell(app("g", "a").gang("1")).send(ask("g", "1").placeholder("w"));
    sim.send(ask("g", "1").member("w")).send(stop("g/2")).send(ask("g", "1").placeholder("w"));
    assert_eq!(sim.why("g/3"), allot::engine::ReasonKind::AwaitingPlaceholder);
    assert_eq!(sim.confirm().node_of("g/3"), "n1");
}
