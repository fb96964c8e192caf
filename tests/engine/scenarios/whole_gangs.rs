//! A gang stays a gang: when it shrinks, after an eviction or a drain, and in its racks.

use allot::engine::{EventKind, NodeAction, ReasonKind::*};

use crate::harness::*;

const LENDER_AND_OWNER: [&str; 2] = ["a", "b guaranteed:100"];

fn reclaim(sim: &mut Sim, size: &str) -> String {
    sim.forget().tell(app("b", "b")).send(ask("b", size).preempts());
    sim.advance(30).released().replace(":Preempted", "")
}

#[test]
fn each_task_group_keeps_its_minimum() {
    for (size, victims) in [("2", "g/w4"), ("4", "g/w3 g/w4"), ("6", "g/ps g/w1 g/w2 g/w3 g/w4")] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["12"]);
        sim.tell(app("g", "a").gang("8")).tell(ask("g", "4").placeholder("ps"));
        sim.many(2, ask("g", "2").placeholder("w"));
        (1..=4).for_each(|n| _ = sim.send(ask(&format!("g/w{n}"), "2").member("w")).confirm());
        sim.advance(10).send(ask("g/ps", "4").member("ps")).confirm();
        assert_eq!(reclaim(&mut sim, size), victims);
    }
}

#[test]
fn a_replayed_gang_keeps_the_minimums_that_it_states_or_else_one_of_each_and_its_total() {
    for (stated, victims) in [(Some(1), "g/ps2"), (Some(2), "g/w4"), (None, "g/ps2")] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["6"]);
        let member = |key, group, minimum| {
            ask(key, "1").member(group).on("n1").details(|it| it.group_minimum = minimum)
        };
        sim.tell(app("g", "a").gang("4"));
        ["g/w1", "g/w2", "g/w3", "g/w4"]
            .into_iter()
            .for_each(|key| _ = sim.tell(member(key, "w", stated.map(|_| 2))));
        ["g/ps1", "g/ps2"].into_iter().for_each(|key| _ = sim.tell(member(key, "ps", stated)));
        assert_eq!(reclaim(&mut sim, "1"), victims);
    }
}

/// Gang `g` of four members has been evicted from a node of 4 for an ask of 2.
fn evicted(extras: usize) -> Sim {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["4"]);
    sim.start_gang("g", "a", 4, "1").many(extras, ask("g", "1").member("w"));
    reclaim(&mut sim, "2");
    assert_eq!((sim.confirm().running("b"), sim.running("g")), (1, 0));
    sim
}

#[test]
fn an_evicted_gang_returns_whole() {
    for extras in [0, 2] {
        let mut sim = evicted(extras);
        assert_eq!(sim.send(ask("g", "1").member("w")).why("g"), GangIncomplete);
        assert_eq!(sim.many(3, ask("g", "1").member("w")).advance(3_600).why("g"), GangDoesNotFit);
        assert_eq!(sim.running("g"), 0);
        assert_eq!(sim.send(stop("b/1")).running("g"), 4);
        assert_eq!(
            sim.send(node("n2", "9")).send(ask("g", "1").member("w")).running("g"),
            5 + extras
        );
    }
}

#[test]
fn members_that_had_finished_are_not_waited_for() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["4"]);
    sim.start_gang("g", "a", 4, "1").send(stop("g/5"));
    reclaim(&mut sim, "4");
    assert_eq!(sim.confirm().many(3, ask("g", "1").member("w")).send(stop("b/1")).running("g"), 3);
}

#[test]
fn an_evicted_gang_whose_members_never_all_ask_again_times_out() {
    let mut sim = evicted(1);
    assert_eq!(sim.advance(899).released(), "");
    assert_eq!(sim.advance(1).events(EventKind::GangTimedOut).len(), 1);
    assert_eq!(sim.confirm().send(ask("g", "1").member("w")).running("g"), 1);
}

#[test]
fn a_member_lost_to_a_drain_comes_back_first() {
    for asks_early in [false, true] {
        let mut sim = Sim::new(&["a"], &["2", "2"]);
        sim.start_gang("g", "a", 2, "2").tell(app("x", "a")).send(ask("x", "2").priority(9));
        let lost = ["g/3", "g/4"].into_iter().find(|key| sim.node_of(key) == "n1").unwrap();
        sim.send(change_node("n1", NodeAction::Drain));
        match asks_early {
            true => sim.send(ask("g/again", "2").member("w")).send(stop(lost)),
            false => sim.send(stop(lost)).send(ask("g/again", "2").member("w")),
        };
        assert_eq!(sim.forget().send(node("n3", "2")).placed(), "g/again");
    }
}

#[test]
fn a_gang_that_fits_in_only_one_way_is_placed() {
    let nodes = ["vcore=16,memory=64Gi", "vcore=16,memory=128Gi", "vcore=16,memory=64Gi"];
    let mut sim = Sim::new(&["a"], &nodes);
    sim.tell(app("g", "a").gang("vcore=36,memory=128Gi"));
    sim.tell_many(2, ask("g", "vcore=16,memory=16Gi").placeholder("cores"));
    assert_eq!(
        sim.many(2, ask("g", "vcore=2,memory=48Gi").placeholder("memory")).nodes_of("g"),
        "n1 n2 n2 n3"
    );
}

#[test]
fn a_gang_that_prefers_one_rack_takes_the_fewest_and_grows_in_them() {
    for (members, more, racks) in [(10, 0, 2), (4, 4, 1), (4, 8, 2), (10, 6, 2)] {
        let mut sim = Sim::new(&["a"], &[]);
        for (rack, index) in
            ["a", "b", "c", "d"].into_iter().flat_map(|rack| [(rack, 1), (rack, 2)])
        {
            sim.tell(node(&format!("{rack}{index}"), "8").labels(&format!("rack={rack}")));
        }
        sim.tell(app("g", "a").gang(&(2 * members).to_string()).within("rack", false));
        sim.many(members, ask("g", "2").placeholder("w"))
            .many(members + more, ask("g", "2").member("w"));
        let mut used: Vec<_> =
            sim.confirm().nodes_of("g").split(' ').map(|it| it[..1].to_owned()).collect();
        assert_eq!(used.len(), members + more);
        used.dedup();
        assert_eq!(used.len(), racks, "{members} and {more}");
    }
}
