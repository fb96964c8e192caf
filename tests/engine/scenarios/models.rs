//! Guarantees and maxima for each model of GPU.

use allot::engine::{NodeAction, ReasonKind::*};

use crate::harness::*;

const PRODUCT: &str = "nvidia.com/gpu.product";

fn gpus(count: u32) -> String {
    format!("{GPU}={count}")
}

fn of_model(id: &str, model: &str) -> Node {
    node(id, &gpus(4)).labels(&format!("{PRODUCT}={model}"))
}

/// Four GPUs each on `h` and `a`.
fn cluster(queues: &[&str]) -> Sim {
    let mut sim = Sim::new(queues, &[]);
    sim.send(of_model("h", "H100")).send(of_model("a", "A10"));
    sim
}

#[test]
fn an_ask_for_any_model_takes_one_that_its_queue_has_quota_for() {
    let mut sim = cluster(&["q max:nvidia.com/gpu:H100=1,nvidia.com/gpu:A10=2", "free"]);
    assert_eq!(sim.submit("x", "q", 5, &gpus(1)).nodes_of("x"), "a a h");
    let reason = sim.explain("x").reason;
    assert_eq!(reason.kind, QueueMax);
    assert!(reason.summary.contains("max of nvidia.com/gpu:"), "{}", reason.summary);
    assert_eq!(sim.queue("root.q").unwrap().allocated.get("nvidia.com/gpu:A10"), Some(2));
    for key in ["x/1", "x/2"] {
        let node = sim.node_of(key);
        let next = sim.forget().send(stop(key)).placed();
        assert_eq!(sim.node_of(&next), node);
    }
    assert_eq!(sim.submit("y", "free", 9, &gpus(1)).running("y"), 5);
}

#[test]
fn models_that_no_quota_names_count_together() {
    let mut sim = cluster(&["q max:nvidia.com/gpu:H100=1", "only max:nvidia.com/gpu:*=0"]);
    assert_eq!(sim.submit("x", "only", 2, &gpus(1)).nodes_of("x"), "h h");
    assert_eq!(sim.submit("y", "q", 8, &gpus(1)).nodes_of("y"), "a a a a h");
}

#[test]
fn an_ask_that_selects_a_model_waits_for_the_quota_of_that_one() {
    let mut sim = cluster(&["q max:nvidia.com/gpu:H100=1,nvidia.com/gpu:A10=4"]);
    sim.tell(app("x", "q")).many(2, ask("x", &gpus(1)).selects(&format!("{PRODUCT}=H100")));
    let shortfall = sim.explain("x").reason.shortfall.unwrap();
    assert_eq!((shortfall.resource.as_str(), shortfall.limit), ("nvidia.com/gpu:H100", 1));
    assert_eq!(sim.send(stop("x/1")).nodes_of("x"), "h");
}

#[test]
fn shares_count_against_a_model() {
    let mut sim = cluster(&["q max:nvidia.com/gpu:H100=1,nvidia.com/gpu:A10=0"]);
    assert_eq!(sim.submit("x", "q", 5, &format!("{GPU}=0.3")).nodes_of("x"), "h h h");
}

#[test]
fn a_gang_takes_one_model_that_has_quota_for_all_of_it() {
    let mut sim = cluster(&["q max:nvidia.com/gpu:H100=2,nvidia.com/gpu:A10=4"]);
    sim.tell(app("g", "q").gang(&gpus(3))).many(3, ask("g", &gpus(1)).placeholder("w"));
    assert_eq!(sim.many(3, ask("g", &gpus(1)).member("w")).confirm().nodes_of("g"), "a a a");
}

#[test]
fn a_guarantee_of_a_model_reclaims_that_model() {
    let mut sim = cluster(&["owner guaranteed:nvidia.com/gpu:H100=2", "borrower"]);
    sim.submit("b", "borrower", 8, &gpus(1));
    sim.tell(app("o", "owner")).many(3, ask("o", &gpus(1)).preempts());
    assert_eq!(sim.advance(31).confirm().advance(60).confirm().nodes_of("o"), "h h");
    assert_eq!(sim.running("b"), 6);
}

#[test]
fn a_guarantee_of_a_model_reclaims_once_it_covers_an_ask_that_it_did_not() {
    let mut sim = Sim::new(&["owner guaranteed:nvidia.com/gpu:H100=4", "borrower"], &[]);
    sim.send(of_model("h", "H100")).send(of_model("h2", "H100"));
    sim.tell(app("o", "owner")).tell(ask("o/small", &gpus(1)).on("h"));
    sim.submit("b", "borrower", 7, &gpus(1));
    sim.send(ask("o/large", &gpus(4)).preempts()).advance(60);
    assert_eq!(sim.running("b"), 7);
    assert_eq!(sim.send(stop("o/small")).advance(2).confirm().node_of("o/large"), "h");
}

#[test]
fn what_runs_is_counted_again_when_the_file_or_a_label_changes() {
    let mut sim = cluster(&["q"]);
    sim.submit("x", "q", 8, &gpus(1)).reload(&["q max:nvidia.com/gpu:H100=2"]);
    let h100 = |sim: &Sim| sim.queue("root.q").unwrap().allocated.get("nvidia.com/gpu:H100");
    assert_eq!(h100(&sim), Some(4));
    assert_eq!(h100(sim.send(of_model("a", "H100").action(NodeAction::Update))), Some(8));
    assert_eq!(h100(sim.reload(&["q"])), None);
    assert_eq!(sim.send(remove_app("x")).engine.live_records(), 0);
}

#[test]
fn another_label_can_name_the_model() {
    let mut sim = Sim::new(&["root gpu.model.label:card", "q max:nvidia.com/gpu:T4=1"], &[]);
    sim.send(node("t", &gpus(4)).labels("card=T4"));
    assert_eq!(sim.submit("x", "q", 2, &gpus(1)).running("x"), 1);
}

#[test]
fn work_may_not_ask_for_a_model_as_a_resource() {
    let mut sim = cluster(&["q"]);
    let rejection = sim.tell(app("x", "q")).verdict(ask("x", "nvidia.com/gpu:H100=1")).unwrap();
    assert!(rejection.message.contains("only a quota may"), "{rejection}");
}
