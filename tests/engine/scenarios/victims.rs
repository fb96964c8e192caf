//! Victims are taken by priority, and among equals by the least work lost.

use allot::engine::{NodeAction, Time};

use crate::harness::*;

const LENDER_AND_OWNER: [&str; 2] = ["a", "b guaranteed:1000"];

fn victims_of(sim: &mut Sim, size: &str) -> String {
    sim.forget().tell(app("b", "b")).send(ask("b", size).preempts());
    sim.advance(30).released().replace(":Preempted", "")
}

#[test]
fn loose_work_goes_before_a_gang_that_would_lose_more() {
    for nodes in [8, 200] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["8"]);
        sim.submit("loose", "a", 8, "1").advance(5);
        (1..nodes).for_each(|index| _ = sim.tell(node(&format!("more{index}"), "8")));
        sim.start_gang("g", "a", nodes - 1, "8");
        victims_of(&mut sim, "8");
        assert_eq!((sim.running("loose"), sim.running("g")), (0, nodes - 1));
    }
}

#[test]
fn a_gang_goes_before_loose_work_of_a_higher_priority_or_that_would_lose_more() {
    for (priority, age) in [(1, 0), (0, 3_600)] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["4"]);
        sim.tell(app("loose", "a")).send(ask("loose", "2").priority(priority)).advance(age);
        sim.start_gang("g", "a", 2, "1");
        victims_of(&mut sim, "1");
        assert_eq!((sim.running("loose"), sim.running("g")), (1, 0));
    }
}

#[test]
fn the_least_work_is_lost_on_a_node() {
    for (older, newer, pause, size, victims) in [
        ((1, "1"), (1, "8"), 60, "1", "a/1"),
        ((1, "1"), (1, "8"), 600, "1", "a/2"),
        ((4, "1"), (1, "4"), 10, "4", "a/5"),
    ] {
        let total = older.0 * older.1.parse::<usize>().unwrap() + newer.1.parse::<usize>().unwrap();
        let mut sim = Sim::new(&LENDER_AND_OWNER, &[&total.to_string()]);
        sim.submit("a", "a", older.0, older.1).advance(pause).many(newer.0, ask("a", newer.1));
        assert_eq!(victims_of(&mut sim, size), victims);
    }
}

#[test]
fn the_least_work_is_lost_across_many_nodes() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &["1"; 300]);
    sim.submit("a", "a", 300, "1").advance(600).send(stop("a/200")).submit("young", "a", 1, "1");
    assert_eq!(victims_of(&mut sim, "1"), "young/1");
}

#[test]
fn the_least_work_is_lost_across_racks() {
    for young in ["a", "b", "c"] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &[]);
        let mut racks = ["a", "b", "c"];
        racks.sort_by_key(|rack| *rack == young);
        for rack in racks {
            (1..=2).for_each(|n| {
                _ = sim.tell(node(&format!("{rack}{n}"), "2").labels(&format!("rack={rack}")))
            });
            sim.advance(600).submit(&format!("in-{rack}"), "a", 2, "2");
        }
        sim.tell(app("b", "b").gang("4").within("rack", true));
        sim.many(2, ask("b", "2").placeholder("w").preempts()).advance(30).confirm();
        assert_eq!(sim.nodes_of("b"), format!("{young}1 {young}2"));
    }
}

#[test]
fn a_replay_says_how_long_work_has_run_or_else_when_it_was_made() {
    for says_start in [true, false] {
        let mut sim = Sim::new(&LENDER_AND_OWNER, &["1", "1"]);
        let running = |node, seconds: u64| {
            let time = Some(Time(START.0 - seconds * 1_000_000_000));
            ask("a", "1")
                .on(node)
                .with(|it| *if says_start { &mut it.started } else { &mut it.created } = time)
        };
        sim.tell(app("a", "a")).tell(running("n1", 60)).send(running("n2", 86_400));
        assert_eq!(victims_of(&mut sim, "1"), "a/1");
    }
}

#[test]
fn a_replay_does_not_restart_a_run_time() {
    let mut sim = Sim::new(&["a"], &["1"]);
    let started = Some(Time(START.0 - 50_000_000_000));
    sim.tell(app("a", "a").runs_at_most(60))
        .send(ask("a", "1").on("n1").with(|it| it.started = started));
    assert_eq!(sim.advance(9).released(), "");
    assert_eq!(sim.advance(1).released(), "a/1:Timeout");
}

#[test]
fn work_in_another_part_of_a_domain_goes_if_it_is_what_keeps_the_ask_out() {
    let mut sim = Sim::new(&LENDER_AND_OWNER, &[]);
    sim.tell(node("n1", "1").labels("zone=a")).tell(node("n2", "2").labels("zone=a"));
    sim.tell(app("a", "a")).send(ask("a", "1").labels("role=db").on("n1"));
    sim.send(change_node("n1", NodeAction::Drain)).tell(app("b", "b"));
    sim.send(ask("b", "2").away_from("role=db", "zone").preempts());
    assert_eq!(sim.advance(30).confirm().nodes_of("b"), "n2");
}

#[test]
fn a_refused_victim_whose_time_has_run_out_goes_all_the_same() {
    let mut sim = Sim::new(&["a", "b guaranteed:1"], &["1"]);
    sim.tell(app("a", "a").runs_at_most(40)).send(ask("a", "1"));
    sim.tell(app("b", "b")).send(ask("b", "1").preempts()).advance(45);
    assert_eq!(sim.released(), "a/1:Preempted");
    assert_eq!(sim.refuse("a/1").released(), "a/1:Timeout");
    assert_eq!(sim.confirm().running("b"), 1);
}

#[test]
fn an_application_that_gets_a_slot_preempts_though_others_still_lack_one() {
    let mut sim = Sim::new(&["a", "b guaranteed:9 apps:1"], &["3"]);
    sim.submit("holder", "b", 1, "1").submit("a", "a", 2, "1");
    for id in ["first", "second"] {
        sim.tell(app(id, "b")).send(ask(id, "1").preempts());
    }
    sim.advance(40).send(ask("second", "memory=1").on("n1")).advance(2);
    assert_eq!(sim.released(), "a/2:Preempted");
}

#[test]
fn what_a_preemptor_shuns_does_not_take_the_place_of_its_victim() {
    let mut sim = Sim::new(&["a", "b guaranteed:1"], &["4"]);
    let shunned = || ask("a", "1").labels("role=db");
    sim.tell(app("a", "a")).send(shunned()).tell(app("b", "b"));
    sim.send(ask("b", "1").away_from("role=db", HOST).preempts()).advance(30);
    assert_eq!(sim.released(), "a/1:Preempted");
    sim.send(shunned()).confirm();
    assert_eq!((sim.running("a"), sim.running("b")), (0, 1));
}
