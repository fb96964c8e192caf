//! Devices, shares of them, and the default packing.

use allot::engine::{Cause, Command, Decision, NodeAction, ReasonKind};

use crate::harness::*;

const EIGHT: &str = "vcore=64,nvidia.com/gpu=8";

fn gpus(amount: &str) -> String {
    format!("{GPU}={amount}")
}

fn one_node(queues: &[&str], count: &str) -> Sim {
    let mut sim = Sim::new(queues, &[&format!("vcore=64,{}", gpus(count))]);
    sim.tell(app("a", "a"));
    sim
}

#[test]
fn small_work_leaves_whole_nodes_whole() {
    let mut sim = Sim::new(&["a"], &[EIGHT, EIGHT, EIGHT, EIGHT, "64", "64", "64", "64"]);
    sim.submit("small", "a", 8, "vcore=4,nvidia.com/gpu=1").submit("plain", "a", 24, "4");
    assert_eq!(sim.nodes_of("small"), ["n1"; 8].join(" "));
    assert_eq!(
        sim.nodes_of("plain"),
        ["n5", "n6", "n7", "n8"].map(|it| [it; 6].join(" ")).join(" ")
    );
    assert_eq!(sim.submit("large", "a", 3, "vcore=32,nvidia.com/gpu=8").running("large"), 3);
}

#[test]
fn cores_stay_beside_free_gpus() {
    let mut sim = Sim::new(&["a"], &["64", EIGHT]);
    sim.submit("gpu", "a", 1, "vcore=8,nvidia.com/gpu=1").submit("plain", "a", 8, "8");
    assert_eq!(sim.many(7, ask("gpu", "vcore=8,nvidia.com/gpu=1")).running("gpu"), 8);

    // Where every node has GPUs, other work goes to the one with cores to spare.
    let mut sim = Sim::new(&["a"], &[EIGHT, "vcore=64,nvidia.com/gpu=2"]);
    sim.submit("gpu", "a", 1, "vcore=8,nvidia.com/gpu=1").submit("plain", "a", 6, "8");
    assert_eq!(sim.many(9, ask("gpu", "vcore=8,nvidia.com/gpu=1")).running("gpu"), 10);
}

#[test]
fn work_that_takes_any_model_spares_the_one_that_others_need() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.tell(node("n1", EIGHT).labels("model=h100")).tell(node("n2", EIGHT).labels("model=a10"));
    sim.tell(app("picky", "a")).send(ask("picky", &gpus("1")).selects("model=h100"));
    assert_eq!(sim.submit("any", "a", 3, &gpus("1")).nodes_of("any"), "n2 n2 n2");
}

#[test]
fn a_named_policy_places_gpus_as_it_does_all_else() {
    let mut sim = Sim::new(&["partition nodesortpolicy.type:fair", "a"], &[EIGHT, EIGHT]);
    assert_eq!(sim.submit("a", "a", 2, "vcore=1,nvidia.com/gpu=1").nodes_of("a"), "n1 n2");
    sim.reload(&["a"]).many(3, ask("a", "vcore=1,nvidia.com/gpu=1"));
    assert_eq!(sim.nodes_of("a"), "n1 n1 n1 n1 n2");
}

#[test]
fn a_share_is_of_one_device_and_takes_the_tightest() {
    let mut sim = one_node(&["a"], "2");
    sim.many(3, ask("a", &gpus("0.6")));
    assert_eq!([1, 2, 3].map(|it| sim.devices_of(&format!("a/{it}"))), ["0", "1", ""]);
    assert_eq!(sim.misfits("a/3"), "1 short nvidia.com/gpu");
    sim.send(ask("a", &gpus("0.3"))).send(ask("a", &gpus("0.1"))).send(ask("a", &gpus("0.4")));
    assert_eq!([4, 5, 6].map(|it| sim.devices_of(&format!("a/{it}"))), ["0", "0", "1"]);
    assert_eq!(sim.queue("root.a").unwrap().allocated.to_string(), gpus("2"));
    assert_eq!(sim.send(stop("a/2")).devices_of("a/3"), "1");
}

#[test]
fn a_whole_gpu_is_one_that_nobody_shares() {
    let mut sim = one_node(&["a"], "3");
    sim.send(ask("a", &gpus("0.1"))).send(ask("a", &gpus("2"))).send(ask("a", &gpus("1")));
    assert_eq!([2, 3].map(|it| sim.devices_of(&format!("a/{it}"))), ["1 2", ""]);
    let Some(Decision::Allocated(last)) = sim.send(stop("a/1")).decisions.last() else { panic!() };
    assert_eq!((last.key.as_str(), last.devices.join(" ").as_str()), ("a/3", "0"));
}

#[test]
fn quota_and_the_gate_count_shares_exactly() {
    let mut sim = one_node(&["a max:nvidia.com/gpu=1 overcommit-factor:1"], "8");
    assert_eq!(sim.many(4, ask("a", &gpus("0.3"))).running("a"), 3);
    assert_eq!(sim.queue("root.a").unwrap().allocated.to_string(), gpus("0.9"));
    let summary = sim.explain("a").reason.summary;
    assert!(
        summary.contains("max of nvidia.com/gpu: 0.3 is needed, and 0.1 of 1 is left"),
        "{summary}"
    );
    sim.send(app("over", "a").min(&gpus("0.101"))).send(app("under", "a").min(&gpus("0.1")));
    assert_eq!((sim.gated("over"), sim.gated("under")), (true, false));
}

#[test]
fn a_replay_keeps_its_devices() {
    let mut sim = one_node(&["a"], "4");
    sim.tell(ask("a", &gpus("0.5")).on("n1").using("2"))
        .tell(ask("a", &gpus("2")).on("n1").using("0 3"));
    sim.tell(foreign("other", &gpus("0.2"), "n1").using("2"));
    sim.send(ask("a", &gpus("0.3"))).send(ask("a", &gpus("0.3")));
    assert_eq!([1, 2, 3, 4].map(|it| sim.devices_of(&format!("a/{it}"))), ["2", "0 3", "2", "1"]);
    assert_eq!(sim.send(ask("a/2", &gpus("1")).on("n1")).devices_of("a/2"), "0");
}

#[test]
fn a_device_fails_and_returns_by_itself() {
    let update = |names| node("n1", "64").devices(names).action(NodeAction::Update);
    let mut sim = Sim::new(&["a"], &[]);
    sim.tell(node("n1", "64").devices("left right!")).submit("a", "a", 1, &gpus("0.5"));
    sim.send(update("left! right!")).send(ask("a", &gpus("0.5")));
    assert_eq!([1, 2].map(|it| sim.devices_of(&format!("a/{it}"))), ["left", ""]);
    assert_eq!(sim.send(update("left! right")).devices_of("a/2"), "right");
    let devices = sim.engine.node_view("default", "n1").unwrap().devices;
    let states: Vec<_> =
        devices.iter().map(|(it, used)| (it.name.as_str(), it.is_failed, *used)).collect();
    assert_eq!(states, [("left", true, 500), ("right", false, 500)]);
}

#[test]
fn preemption_clears_one_device_and_not_a_part_of_each() {
    let mut sim = one_node(&["a", "b guaranteed:nvidia.com/gpu=1"], "2");
    for device in ["0", "1", "0", "1"] {
        sim.tell(ask("a", &gpus("0.5")).on("n1").using(device));
    }
    sim.tell(app("b", "b")).send(ask("b", &gpus("0.8")).preempts()).advance(30);
    assert_eq!(sim.released(), "a/2:Preempted a/4:Preempted");
    assert_eq!(sim.why("b"), ReasonKind::AwaitingPreemption);
    sim.send(ask("a", &gpus("0.3"))).confirm();
    assert_eq!((sim.devices_of("b/1"), sim.devices_of("a/5")), ("1".into(), "".into()));
}

#[test]
fn a_reservation_keeps_small_shares_out_of_the_gaps() {
    let mut sim = one_node(&["a"], "1");
    sim.many(3, ask("a", &gpus("0.3"))).submit("large", "a", 1, &gpus("1")).advance(5);
    sim.tell(app("late", "a").runs_at_most(1000)).send(ask("late", &gpus("0.3")));
    sim.send(stop("a/1")).send(stop("a/2")).send(stop("a/3"));
    assert_eq!((sim.running("large"), sim.running("late")), (1, 0));
}

#[test]
fn a_gang_of_shares_starts_only_if_each_has_a_device() {
    for (count, placed) in [("2", 0), ("3", 3)] {
        let mut sim = one_node(&["a"], count);
        sim.tell(app("g", "a").gang(&gpus("1.8"))).many(3, ask("g", &gpus("0.6")).placeholder("w"));
        assert_eq!(sim.running("g"), placed);
    }
}

#[test]
fn what_cannot_be_devices_is_refused_by_name() {
    let mut sim = one_node(&["a"], "8");
    for (command, cause, words) in [
        (Command::from(ask("a", &gpus("1.5"))), Cause::Invalid, "not both"),
        (node("n2", &gpus("0.5")).into(), Cause::Invalid, "whole GPUs"),
        (node("n2", &gpus("4097")).into(), Cause::Limit, "at most 4096"),
        (node("n2", "1").devices("x x").into(), Cause::Invalid, "\"x\""),
        (ask("a", &gpus("9000000000000000")).into(), Cause::Invalid, "too many"),
    ] {
        let rejection = sim.verdict(command).unwrap();
        assert!(rejection.cause == cause && rejection.message.contains(words), "{rejection}");
    }
}
