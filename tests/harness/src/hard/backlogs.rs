//! Full clusters with a long line in one leaf.

use allot::engine::{Action, AskSpec, Command, Target};

use super::build::*;
use super::reservations::fill;
use super::stage::{Form, Stage, reconfigure};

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
    stage.run([node_of(stage.nodes, size(4, 32, 0), &[])]);
    let changed = queue_file("reservation.delay: 1s", leaves(0));
    stage.stall("A reload that changes their queue", reconfigure(&changed));
}

/// Twenty applications for each node, each with work that runs and work that waits.
fn crowd(stage: &mut Stage, properties: &str) {
    stage.open([format!("name: busy, properties: {{{properties}}}")]);
    let mut commands = Vec::new();
    for index in 0..20 * stage.nodes {
        let name = format!("a{index}");
        let mut spec = application(&name, "busy");
        spec.user.name = format!("u{}", index % stage.nodes).into();
        commands.push(add(spec));
        commands.push(running_on(index / 20, stage.ask(&name, &size(4, 32, 0))));
        commands.push(Command::Ask(stage.ask(&name, &size(32, 32, 0))));
    }
    stage.burden(commands);
}

pub fn fair_applications(stage: &mut Stage) {
    crowd(stage, "application.sort.policy: fair");
    stage.repeat("A node update", |stage, round| _ = stage.run([update_node(round)]));
    stage.rest();
}

/// What changes the rules or the order for all of them.
pub fn changes_to_a_crowd(stage: &mut Stage) {
    crowd(stage, "application.sort.policy: fair");
    let (nodes, busy) = (stage.nodes, || Target::Queue("root.busy".into()));
    let vast = node_of(nodes, size(1, 768 * nodes / 10, 0), &[]);
    stage.stall("A node that changes every share", vast);
    stage.stall_by_hand("A hold on their queue", busy(), Action::Hold);
    stage.stall_by_hand("Its end", busy(), Action::Release);
    let fading = ["name: busy, properties: {share.halflife: 1h}".to_owned()];
    stage.stall("A reload that sets a half-life", reconfigure(&queue_file("", fading)));
    // Past use catches up 1,024 times in a half-life.
    stage.pass(4.0);
    stage.stall("A release as past use fades", release(&("a0".into(), "ask-1".into())));
}

/// One application has all that runs, and sixty waiting asks of ten priorities for each node.
pub fn vast_application(stage: &mut Stage) {
    stage.open(leaves(1));
    fill(stage, 8, &size(4, 32, 1));
    let (one, busy) = (size(4, 32, 1), || Target::Application("busy".into()));
    let count = if stage.form == Form::Easy { 0 } else { 60 * stage.nodes };
    let ask = |index| AskSpec { priority: index as i32 % 10, ..stage.ask("busy", &one) };
    let asks: Vec<_> = (0..count).map(ask).map(Command::Ask).collect();
    stage.run(asks);
    stage.stall_by_hand("A new priority for it", busy(), Action::SetPriority(-5));
    stage.stall_by_hand("Its move to another queue", busy(), Action::Move("root.q0".into()));
    stage.stall("Its end", remove("busy"));
}
