//! Clusters with many labels, selectors and terms.

use allot::engine::{AskSpec, Command, Constraints, NodeAction};

use super::build::*;
use super::stage::{Measure, Stage};

const BATCH: usize = 200;
const INDEPENDENT: [(&str, usize); 5] = [("a", 3), ("b", 5), ("c", 7), ("d", 12), ("e", 20)];

/// Notes the cost of each ask in batches that come and go.
fn batches(stage: &mut Stage, event: &'static str, constrain: impl Fn(usize) -> Constraints) {
    stage.measure((event, Measure::Event), 5 * BATCH, |stage| {
        for round in 0..5 {
            let ask = |it| constrained(stage.ask(PROBE, &size(1, 1, 0)), constrain(it));
            let asks = (round * BATCH..).take(BATCH).map(ask).collect();
            stage.come_and_go(asks);
        }
    });
}

/// A selector has named each label once.
fn open_with_labels(stage: &mut Stage) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut labels = move || INDEPENDENT.map(|(key, of)| (key, random.usize(..of).to_string()));
    stage.open_with(leaves(0), (0..stage.nodes).map(move |index| node(index, &labels())));
    for (key, _) in INDEPENDENT {
        let ask = constrained(stage.ask(PROBE, &size(1, 1, 0)), selecting(key, "0"));
        stage.come_and_go(vec![ask]);
    }
}

pub fn independent_labels(stage: &mut Stage) {
    open_with_labels(stage);
    batches(stage, "A plain ask", |_| Constraints::default());
}

/// Two sizes wait for every five nodes.
pub fn labels_and_sizes(stage: &mut Stage) {
    open_with_labels(stage);
    super::reservations::fill(stage, 1, &size(32, 256, 8));
    let sizes = (0..stage.nodes * 2 / 5).map(|index| exact_size(4000, 1024 + index, 1));
    let asks: Vec<_> = sizes.map(|size| Command::Ask(stage.ask("busy", &size))).collect();
    stage.burden(asks);
    stage.repeat("A cordon", |stage, round| {
        stage.run([change_node(round, NodeAction::Drain, None)]);
    });
}

/// Notes the cost of each pod, as services of three arrive and stay.
fn services(stage: &mut Stage, count: usize, constrain: fn(&str) -> Constraints) {
    stage.open(leaves(0));
    let names: Vec<_> = (0..count).map(|index| format!("s{index}")).collect();
    stage.run(names.iter().map(|name| add(application(name, "busy"))));
    stage.measure(("A pod", Measure::Event), 3 * count, |stage| {
        for names in names.chunks(BATCH / 3) {
            let pod = |name: &String| -> AskSpec {
                constrained(stage.ask(name, &size(1, 1, 0)), constrain(name))
            };
            let pods: Vec<_> = names.iter().flat_map(|name| [name; 3]).map(pod).collect();
            let placed = stage.run(pods.into_iter().map(Command::Ask)).allocated;
            assert_eq!(placed.len(), 3 * names.len());
        }
    });
}

pub fn spread_by_host(stage: &mut Stage) {
    services(stage, stage.nodes * 2 / 5, |name| spread(name, HOST));
}

pub fn spread_by_zone(stage: &mut Stage) {
    services(stage, stage.nodes, |name| spread(name, ZONE));
}

pub fn anti_affinity_terms(stage: &mut Stage) {
    services(stage, 2 * stage.nodes, |name| apart(name, HOST));
}

/// Three services that may each have one pod on a host get one on four of five, in turns. GPUs are
/// packed, so the nodes that they have come first.
pub fn vast_services(stage: &mut Stage) {
    stage.open(leaves(0));
    let services = [
        ("apart", apart("apart", HOST)),
        ("spread", spread("spread", HOST)),
        ("port", with_port(80)),
    ];
    stage.run(services.iter().map(|(name, _)| add(application(name, "busy"))));
    let pod = |stage: &mut Stage, index: usize| {
        let (name, constraints) = &services[index % services.len()];
        Command::Ask(constrained(stage.ask(name, &size(1, 1, 1)), constraints.clone()))
    };
    let (count, mut running) = (services.len() * stage.nodes * 4 / 5, Vec::new());
    stage.measure(("A pod", Measure::Event), count, |stage| {
        for first in (0..count).step_by(BATCH) {
            let pods: Vec<_> = (first..count).take(BATCH).map(|it| pod(stage, it)).collect();
            running.extend(stage.run(pods).allocated);
        }
        assert_eq!(running.len(), count);
    });
    stage.repeat("A pod that comes as another goes", |stage, round| {
        let commands = [release(&running[round * count / Stage::REPEATS]), pod(stage, round)];
        assert_eq!(stage.run(commands).allocated.len(), 1);
    });
    stage.repeat("A pod that comes with a new node", |stage, round| {
        let commands = [node(stage.nodes + round, &[]), pod(stage, round)];
        assert_eq!(stage.run(commands).allocated.len(), 1);
    });
}

pub fn preferences(stage: &mut Stage) {
    let nodes = stage.nodes;
    stage.open(leaves(0));
    batches(stage, "An ask that prefers a host", |it| preferring(HOST, &node_id(it % nodes)));
    let racks = nodes / NODES_PER_RACK;
    batches(stage, "An ask that prefers a rack", |it| preferring(RACK, &rack(it % racks)));
}

/// A pool has 147 nodes, so there are 34 at the usual size.
pub fn pools(stage: &mut Stage) {
    let pools = (stage.nodes / 147).max(1);
    let pool = |index: usize| format!("p{}", index % pools);
    stage.open_with(leaves(0), (0..stage.nodes).map(|it| node(it, &[("pool", pool(it))])));
    batches(stage, "An ask that selects a pool", |it| selecting("pool", &pool(it)));
}
