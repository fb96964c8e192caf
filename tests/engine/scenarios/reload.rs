//! A new configuration while work runs, and partitions.

use std::sync::Arc;

use allot::config::Config;
use allot::engine::{Cause, Command, EventKind, NodeAction, ReasonKind};

use crate::harness::*;

#[test]
fn a_raised_limit_wakes_what_waits_and_a_lowered_one_evicts_nothing() {
    for limit in ["max", "user[ann]", "user[*]", "group[ops]"] {
        let row = |cores| format!("a {limit}:{cores}");
        let mut sim = Sim::new(&[&row(2)], &["10"]);
        sim.tell(app("x", "a").user("ann", &["ops"])).many(9, ask("x", "1"));
        assert_eq!(sim.reload(&[&row(4)]).running("x"), 4, "{limit}");
        assert_eq!(sim.reload(&[&row(1)]).advance(600).running("x"), 4, "{limit}");
        assert_eq!(sim.send(stop("x/1")).running("x"), 3, "{limit}");
        assert_eq!(sim.reload(&["a"]).running("x"), 8, "{limit}");
    }
}

#[test]
fn limits_change_at_once_for_more_asks_than_a_reload_goes_through() {
    let mut sim = Sim::new(&["a group[ops]:2"], &["20"]);
    sim.engine.set_turn(8);
    sim.tell(app("x", "a").user("raj", &["ops", "ml"])).many(100, ask("x", "1"));
    sim.tell(app("y", "a").user("ann", &["ops"])).many(100, ask("y", "1"));
    for (row, expected) in [
        ("a group[ops]:4", (4, 0)),
        ("a group[ml]:6 group[ops]:3", (6, 3)),
        ("a user[*]:7", (7, 7)),
        ("a user[*]:1", (7, 7)),
        ("a", (13, 7)),
    ] {
        sim.reload(&[row]);
        assert_eq!((sim.running("x"), sim.running("y")), expected, "{row}");
    }
}

#[test]
fn a_new_limit_counts_what_already_runs() {
    let mut sim = Sim::new(&["a"], &["10"]);
    sim.submit("x", "a", 2, "1").reload(&["a user[*]:3"]);
    assert_eq!(sim.many(2, ask("x", "1")).running("x"), 3);
}

#[test]
fn the_charged_group_is_chosen_again() {
    let mut sim = Sim::new(&["a group[ops]:9"], &["10"]);
    sim.tell(app("x", "a").user("raj", &["ops", "ml"])).many(2, ask("x", "1"));
    assert_eq!(sim.reload(&["a group[ml]:3"]).many(2, ask("x", "1")).running("x"), 3);
    assert_eq!(sim.application("x").charged_group.unwrap(), "ml");
}

#[test]
fn the_application_count_of_root_is_reloaded() {
    let mut sim = Sim::new(&["root apps:1", "a apps:1", "b apps:1"], &["10"]);
    assert_eq!(sim.submit("x", "a", 1, "1").submit("y", "b", 1, "1").running("y"), 0);
    assert_eq!(sim.reload(&["root apps:2", "a apps:1", "b apps:1"]).running("y"), 1);
}

#[test]
fn a_removed_queue_drains_and_then_goes() {
    let mut sim = Sim::new(&["a", "p.old"], &["10"]);
    sim.submit("x", "p.old", 1, "1").reload(&["a"]);
    assert!(sim.queue("root.p.old").unwrap().draining);
    assert_eq!(sim.send(ask("x", "1")).running("x"), 2);
    assert_eq!(sim.verdict(app("y", "p.old")).unwrap().cause, Cause::Placement);
    assert!(sim.send(remove_app("x")).queue("root.p").is_none());
    assert_eq!(sim.events(EventKind::QueueRemoved).len(), 2);
}

#[test]
fn a_draining_queue_can_be_restored() {
    let mut sim = Sim::new(&["a", "b"], &["10"]);
    sim.submit("x", "b", 1, "1").reload(&["a"]).reload(&["a", "b"]);
    assert!(!sim.queue("root.b").unwrap().draining);
    assert_eq!(sim.submit("y", "b", 1, "1").running("y"), 1);
}

#[test]
fn a_leaf_that_becomes_a_parent_keeps_scheduling_its_applications() {
    let mut sim = Sim::new(&["a"], &["2"]);
    sim.submit("x", "a", 3, "1").reload(&["a.child"]).submit("y", "a.child", 1, "1");
    sim.send(node("n2", "2"));
    assert_eq!((sim.running("x"), sim.running("y")), (3, 1));
    assert_eq!(sim.verdict(app("z", "a")).unwrap().cause, Cause::Placement);
}

#[test]
fn a_dynamic_queue_outlives_a_reload_and_can_become_configured() {
    let mut sim = Sim::new(&["partition create:true", "root template.max:1"], &["10"]);
    sim.submit("x", "ml", 5, "1").reload(&["partition create:true", "root template.max:2"]);
    assert_eq!(sim.running("x"), 1);
    assert_eq!(sim.reload(&["ml max:3"]).running("x"), 3);
    assert!(!sim.send(remove_app("x")).advance(60).queue("root.ml").unwrap().dynamic);
}

#[test]
fn properties_and_the_node_policy_apply_at_once() {
    let mut sim = Sim::new(&["a", "b"], &["4", "4"]);
    sim.submit("x", "a", 1, "1").tell(ask("x", "1")).tell(app("y", "b")).tell(ask("y", "2"));
    sim.forget().reload(&["partition nodesortpolicy.type:binpacking", "a priority.offset:1", "b"]);
    assert_eq!((sim.placed(), sim.nodes_of("x")), ("x/2 y/1".into(), "n1 n1".into()));
}

#[test]
fn a_new_factor_reopens_the_gate() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.tell(app("x", "a").min("8")).send(ask("x", "1"));
    assert_eq!(sim.why("x"), ReasonKind::NeverAdmissible);
    assert_eq!(sim.reload(&["root overcommit-factor:2", "a"]).running("x"), 1);
}

fn partitions(names: &[&str]) -> Arc<Config> {
    let queues = "queues: [{name: root, submitacl: '*', queues: [{name: a}]}]";
    let each: Vec<_> = names.iter().map(|name| format!("{{name: {name}, {queues}}}")).collect();
    Arc::new(Config::parse(&format!("partitions: [{}]", each.join(", "))).unwrap())
}

#[test]
fn partitions_share_nothing_and_a_removed_one_drains() {
    let mut sim = Sim::with_config(partitions(&["default", "gpu"]));
    let in_gpu = ask("y", "1").with(|it| it.partition = "gpu".into());
    sim.send(node("g1", "4").partition("gpu")).submit("x", "a", 1, "1");
    assert_eq!(sim.tell(app("y", "a").partition("gpu")).send(in_gpu.clone()).placed(), "y/1");

    sim.send(Command::Reconfigure(partitions(&["default"])));
    assert_eq!((sim.send(in_gpu).placed(), sim.released()), ("y/2".into(), "".into()));
    assert!(sim.verdict(app("z", "a").partition("gpu")).is_some());
    sim.send(Command::RemoveApplication { partition: "gpu".into(), id: "y".into() });
    assert_eq!(sim.engine.partitions().len(), 1);
}

#[test]
fn a_node_is_found_without_repeating_its_partition() {
    let mut sim = Sim::with_config(partitions(&["default", "gpu"]));
    sim.send(node("g1", "4").partition("gpu"));
    assert_eq!(sim.verdict(change_node("g1", NodeAction::Drain)), None);
    assert!(!sim.engine.node("gpu", "g1").unwrap().0.schedulable);
}
