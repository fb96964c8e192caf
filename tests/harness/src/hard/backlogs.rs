//! Full clusters with a long line in one leaf.

use allot::engine::Command;

use super::build::*;
use super::reservations::fill;
use super::stage::Stage;

/// Twice as many sizes wait as there are nodes.
pub fn many_sizes(stage: &mut Stage) {
    stage.open(leaves(0));
    let running = fill(stage, 8, &size(12, 32, 0));
    stage.burden([add(application("waiting", "busy"))]);
    let sizes = (0..2 * stage.nodes).map(|index| exact_size(12_000, 1024 + index, 0));
    let asks: Vec<_> = sizes.map(|size| Command::Ask(stage.ask("waiting", &size))).collect();
    stage.burden(asks);
    stage.repeat("A release", |stage, round| _ = stage.run([release(&running[round])]));
    stage.rest();
}

/// Twenty applications for each node, each with work that runs and work that waits.
pub fn fair_applications(stage: &mut Stage) {
    stage.open(["name: busy, properties: {application.sort.policy: fair}".to_owned()]);
    let mut commands = Vec::new();
    for index in 0..20 * stage.nodes {
        let name = format!("a{index}");
        commands.push(add(application(&name, "busy")));
        commands.push(running_on(index / 20, stage.ask(&name, &size(4, 32, 0))));
        commands.push(Command::Ask(stage.ask(&name, &size(32, 32, 0))));
    }
    stage.burden(commands);
    stage.repeat("A node update", |stage, round| _ = stage.run([update_node(round)]));
    stage.rest();
}
