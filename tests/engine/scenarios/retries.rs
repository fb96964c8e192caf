//! Many preemptors on many nodes: what they share, and when they search again. A turn is 8 here.

use std::sync::Arc;

use allot::config::Config;
use allot::engine::Command;

use crate::harness::*;

const NODES: usize = 100;
const OWNERS: usize = 20;

/// The lender `a`, and a queue for each owner.
fn queues(of_lender: &str) -> Arc<Config> {
    let owners = (0..OWNERS).map(|it| format!("q{it} guaranteed:2 preemption.priority:enabled"));
    config(&owners.chain([format!("a {of_lender}")]).collect::<Vec<_>>())
}

/// The nodes run `a/0` to `a/99`, with those priorities, and none may be a victim for an hour.
fn lent() -> Sim {
    let mut sim = Sim::with_config(queues("preemption.min.runtime:1h"));
    sim.engine.set_turn(8);
    sim.tell(app("a", "a"));
    for index in 0..NODES {
        let name = format!("n{index}");
        sim.tell(node(&name, "1"));
        sim.tell(ask(&format!("a/{index}"), "1").priority(index as i32).on(&name));
    }
    (0..OWNERS).for_each(|it| _ = sim.tell(app(&format!("o{it}"), &format!("q{it}"))));
    sim.settle().forget();
    sim
}

fn all_owners_ask(sim: &mut Sim) -> &mut Sim {
    (0..OWNERS).for_each(|it| _ = sim.tell(ask(&format!("o{it}"), "1").priority(5).preempts()));
    sim.settle()
}

fn victims(sim: &mut Sim) -> Vec<String> {
    sim.released().split_whitespace().map(|it| it.replace(":Preempted", "")).collect()
}

#[test]
fn a_burst_takes_the_lowest_priorities_even_if_every_victim_leaves_its_queue_below_a_guarantee() {
    let mut sim = Sim::with_config(config(&Vec::from_iter(
        (0..NODES).map(|it| format!("a{it} guaranteed:1")).chain(["b guaranteed:999".to_owned()]),
    )));
    sim.engine.set_turn(8);
    for index in 0..NODES {
        let (name, priority) = (format!("a{index}"), (index * 37 % NODES) as i32);
        sim.tell(node(&name, "2")).tell(app(&name, &name));
        sim.tell(ask(&format!("{name}/p{priority:02}"), "2").priority(priority).on(&name));
    }
    sim.tell(app("b", "b")).many(40, ask("b", "2").preempts()).advance(30);
    let mut taken: Vec<_> = victims(&mut sim).iter().map(|it| it[it.len() - 2..].parse()).collect();
    taken.sort_by_key(|it| it.clone().ok());
    assert_eq!(taken, (0..40).map(Ok).collect::<Vec<_>>());
}

#[test]
fn a_burst_spares_its_own_queue_for_as_long_as_there_is_room_to_reclaim() {
    let mut sim = Sim::new(&["a", "b guaranteed:999 preemption.priority:enabled"], &["1"; NODES]);
    sim.engine.set_turn(8);
    sim.submit("low", "b", 1, "1").submit("a", "a", NODES - 1, "1").tell(app("b", "b"));
    sim.many(40, ask("b", "1").priority(1).preempts()).advance(30).confirm();
    assert_eq!(["low", "b"].map(|it| sim.running(it)), [1, 40]);
}

#[test]
fn where_all_others_find_no_victims_one_still_finds_those_of_its_own_queue() {
    let mut sim = lent();
    sim.tell(node("own", "1")).tell(app("low", "q19")).send(ask("low", "1").on("own"));
    all_owners_ask(&mut sim).advance(30);
    assert_eq!(victims(&mut sim), ["low/1"]);
    assert!(sim.explain("o7").reason.summary.contains("preemption.min.runtime"));
}

#[test]
fn work_that_comes_of_age_is_taken_however_many_others_search_after_its_preemptor() {
    let mut sim = lent();
    sim.tell(node("large", "3")).send(ask("a/large", "3").priority(999).on("large"));
    sim.send(ask("o0", "1").preempts()).advance(31);
    // No guarantee covers these, so they have no time at which to try again.
    (1..OWNERS).for_each(|it| _ = sim.send(ask(&format!("o{it}"), "3").preempts()));
    sim.advance(60).send(stop("nobody/0"));
    sim.advance(3_600);
    assert_eq!(victims(&mut sim), ["a/0"]);
}

#[test]
fn a_change_reaches_all_who_have_shared_a_search_that_failed() {
    let mut sim = lent();
    all_owners_ask(&mut sim).advance(60);
    assert_eq!(victims(&mut sim), [""; 0]);
    sim.send(Command::Reconfigure(queues("")));
    let mut expected: Vec<_> = (0..OWNERS).map(|it| format!("a/{it}")).collect();
    expected.sort_by_key(|it| format!("{it}:"));
    assert_eq!(victims(sim.advance(1)), expected);
}
