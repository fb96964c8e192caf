//! Node policies and actions, foreign and recovered allocations, and resizes.

use allot::engine::{Command, NodeAction::*, ReasonKind};

use crate::harness::*;

#[test]
fn the_policy_and_its_weights_pick_the_node() {
    for (partition, chosen) in [
        ("partition", "n1"),
        ("partition nodesortpolicy.type:binpacking", "n2"),
        ("partition weights:vcore=3,memory=1", "n2"),
    ] {
        let mut sim = Sim::new(&[partition, "a"], &["vcore=10,memory=10Gi"; 2]);
        sim.send(foreign("f1", "vcore=8,memory=2Gi", "n1"));
        sim.send(foreign("f2", "vcore=4,memory=7Gi", "n2"));
        assert_eq!(sim.submit("x", "a", 1, "1").node_of("x/1"), chosen, "{partition}");
    }
}

#[test]
fn ties_go_to_the_lower_node_id() {
    for policy in ["fair", "binpacking"] {
        let mut sim = Sim::new(&[&format!("partition nodesortpolicy.type:{policy}"), "a"], &[]);
        sim.send(node("m", "4")).send(node("c", "4")).send(node("t", "4"));
        assert_eq!(sim.submit("x", "a", 1, "1").node_of("x/1"), "c");
    }
}

#[test]
fn any_resource_name_counts_and_a_missing_one_is_zero() {
    let mut sim = Sim::new(&["a"], &["8", "vcore=1,example.com/fpga=1"]);
    assert_eq!(sim.submit("x", "a", 2, "example.com/fpga=1").nodes_of("x"), "n2");
}

#[test]
fn a_drained_node_keeps_its_work_and_takes_no_more() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.send(node("n1", "4").action(CreateDrained)).submit("x", "a", 1, "1");
    assert_eq!(sim.running("x"), 0);
    assert_eq!(sim.send(change_node("n1", Undrain)).running("x"), 1);
    assert_eq!(sim.send(change_node("n1", Drain)).send(ask("x", "1")).running("x"), 1);
    assert_eq!(sim.released(), "");
}

#[test]
fn a_new_capacity_wakes_what_waits_and_evicts_nothing() {
    let mut sim = Sim::new(&["a"], &["2"]);
    sim.submit("x", "a", 5, "1");
    assert_eq!(sim.send(node("n1", "4").action(Update)).running("x"), 4);
    assert_eq!(sim.send(node("n1", "1").action(Update)).running("x"), 4);
    assert_eq!(sim.send(stop("x/1")).running("x"), 3);
}

#[test]
fn an_update_without_a_capacity_keeps_the_old_one() {
    let mut sim = Sim::new(&["a"], &["2"]);
    assert_eq!(sim.send(change_node("n1", Update)).submit("x", "a", 3, "1").running("x"), 2);
}

#[test]
fn a_removed_node_releases_its_work_for_good() {
    let mut sim = Sim::new(&["a"], &["2"]);
    sim.submit("x", "a", 2, "1").send(node("n2", "2")).forget();
    assert_eq!(sim.send(change_node("n1", Remove)).released(), "x/1:Stopped x/2:Stopped");
    assert_eq!((sim.placed(), sim.cores_used()), ("".into(), "0".into()));
}

#[test]
fn a_foreign_allocation_takes_room_until_it_is_released() {
    let mut sim = Sim::new(&["a"], &["10"]);
    sim.send(foreign("f", "7", "n1")).submit("x", "a", 1, "4");
    assert_eq!((sim.placed(), sim.cores_used()), ("".into(), "0".into()));
    assert_eq!(sim.send(stop("f")).placed(), "x/1");
    assert_eq!(sim.released(), "");
}

#[test]
fn a_foreign_allocation_may_overfill_a_node_and_be_resized() {
    let mut sim = Sim::new(&["a"], &["10"]);
    assert_eq!(sim.send(foreign("f", "12", "n1")).submit("x", "a", 1, "4").running("x"), 0);
    assert_eq!(sim.send(foreign("f", "6", "n1")).running("x"), 1);
}

#[test]
fn a_recovered_allocation_passes_every_check_and_is_echoed() {
    let mut sim = Sim::new(&["a max:4"], &["10"]);
    assert_eq!(sim.tell(app("x", "a")).send(ask("x", "6").on("n1")).placed(), "x/1");
    assert_eq!(sim.cores_used(), "6");
    assert_eq!(sim.send(ask("x", "1")).why("x"), ReasonKind::QueueMax);
}

#[test]
fn naming_a_node_binds_a_pending_ask_but_never_moves_an_allocation() {
    let mut sim = Sim::new(&["a"], &["1", "1"]);
    assert_eq!(sim.submit("x", "a", 1, "2").send(ask("x/1", "2").on("n2")).placed(), "x/1");
    assert_eq!(sim.send(ask("x/1", "2").on("n1")).node_of("x/1"), "n2");
}

#[test]
fn a_resize_charges_the_difference() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.submit("x", "a", 2, "3");
    assert_eq!(sim.send(ask("x/1", "5").on("n1")).cores_used(), "5");
    assert_eq!(sim.send(ask("x/1", "1").on("n1")).running("x"), 2);
    assert_eq!(sim.cores_used(), "4");
}

#[test]
fn a_pending_ask_can_shrink_to_fit() {
    let mut sim = Sim::new(&["a"], &["4.1"]);
    assert_eq!(sim.submit("x", "a", 1, "4.25").placed(), "");
    assert_eq!(sim.send(ask("x/1", "4.1")).placed(), "x/1");
}

#[test]
fn nothing_is_placed_preempted_or_timed_out_during_recovery() {
    let mut sim = Sim::new(&["a", "b guaranteed:4"], &[]);
    sim.send(Command::BeginRecovery).send(node("n1", "4"));
    sim.tell(app("new", "b")).send(ask("new", "2").preempts());
    sim.tell(app("gang", "a").gang("2").hard().timeout(10));
    sim.send(ask("gang", "1").placeholder("w").on("n1"));
    sim.tell(app("old", "a")).send(ask("old", "2").on("n1")).advance(600);
    sim.send(ask("gang", "1").placeholder("w").on("n1"));
    assert!(sim.engine.is_recovering());
    assert_eq!((sim.placed(), sim.released()), ("gang/1 old/1 gang/2".into(), "".into()));
    assert_eq!(sim.why("new"), ReasonKind::Recovering);

    sim.send(stop("old/1")).send(Command::FinishRecovery);
    assert!(!sim.engine.is_recovering());
    assert_eq!(sim.placed(), "new/1");
}

#[test]
fn a_forced_application_without_a_queue_lands_in_the_recovery_queue() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.send(app("x", "gone").user("", &[]).tag("application.create.force", "true"));
    assert_eq!(sim.send(ask("x", "1").on("n1")).application("x").queue, "root.@recovery@");
    assert_eq!(sim.application("x").user.name, "nobody");
}
