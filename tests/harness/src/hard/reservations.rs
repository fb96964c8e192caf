//! Full clusters on which much work has waited long enough to reserve.

use std::time::Duration;

use allot::engine::{ApplicationSpec, AskSpec, Command, NodeAction};
use allot::resource::{Name, Quantities};

use super::build::*;
use super::stage::{Form, Stage, reconfigure};

/// Longer than the default `reservation.delay`.
const STARVED: f64 = 2.5;

/// Runs `each` allocations of one size on every node, and returns them.
pub(super) fn fill(stage: &mut Stage, each: usize, size: &Quantities) -> Vec<(Name, Name)> {
    stage.run([add(application("busy", "busy"))]);
    let asks: Vec<_> = (0..stage.nodes * each).map(|_| stage.ask("busy", size)).collect();
    let names = asks.iter().map(|it| (it.application.clone(), it.key.clone())).collect();
    let nodes = stage.nodes;
    stage.run(asks.into_iter().enumerate().map(|(index, ask)| running_on(index % nodes, ask)));
    names
}

/// Each of these queues gets an application with `each` asks, which wait.
fn wait_in_queues(
    stage: &mut Stage,
    (queues, each): (usize, usize),
    size: impl Fn(usize) -> Quantities,
) {
    let name = |queue: usize| format!("q{queue}");
    stage.burden((0..queues).map(|queue| add(application(&name(queue), &name(queue)))));
    let asks = (0..queues * each).map(|it| Command::Ask(stage.ask(&name(it / each), &size(it))));
    let asks: Vec<_> = asks.collect();
    assert!(stage.burden(asks).allocated.is_empty());
    stage.pass(STARVED);
}

pub fn queues_wait_for_gpus(stage: &mut Stage) {
    stage.open(leaves(stage.nodes));
    let running = fill(stage, 8, &size(4, 32, 1));
    wait_in_queues(stage, (stage.nodes, 1), |_| size(4, 32, 1));
    stage.once("The first task without a GPU", Stage::task);
    stage.repeat("A release of a GPU", |stage, round| _ = stage.run([release(&running[round])]));
    stage.repeat("A node update", |stage, round| _ = stage.run([update_node(round)]));
    stage.rest();
}

/// Sixty asks wait for each node, in a fifth as many sizes as there are nodes.
pub fn large_backlog(stage: &mut Stage) {
    let nodes = stage.nodes;
    stage.open(leaves(nodes));
    let running = fill(stage, 8, &size(4, 32, 1));
    wait_in_queues(stage, (nodes, 60), |it| exact_size(3000, 1024 + it % (nodes / 5), 1));
    stage.once("The first task without a GPU", Stage::task);
    stage.repeat("A release of a GPU", |stage, round| _ = stage.run([release(&running[round])]));
    let one_more = leaves(nodes).chain(["name: new, resources: {max: {vcore: 9}}".to_owned()]);
    stage.stall("A reload that adds a queue", reconfigure(&queue_file("", one_more)));
    let all = queue_file("reservation.delay: 1s", leaves(nodes));
    stage.stall("A reload that changes every queue", reconfigure(&all));
    for (event, limits) in [
        ("A reload that limits every user", "[{users: ['*'], maxresources: {vcore: 1000000}}]"),
        ("A reload that changes that limit", "[{users: ['*'], maxresources: {vcore: 2000000}}]"),
        ("A reload that lifts it", "[]"),
    ] {
        stage.pass(STARVED);
        let limited =
            all.replacen("    submitacl", &format!("    limits: {limits}\n    submitacl"), 1);
        stage.stall(event, reconfigure(&limited));
    }
    stage.pass(STARVED);
    stage.stall("A release", release(&running[Stage::REPEATS]));
    stage.stall("A cordon", change_node(0, NodeAction::Drain, None));
    stage.stall("The loss of a node", change_node(1, NodeAction::Remove, None));
    stage.stall("A node of a new size", node_of(nodes, size(8, 32, 0), &[]));
    let levels = format!("topology.levels: '{ZONE},{RACK}'");
    stage.stall("A reload that names the levels", reconfigure(&queue_file(&levels, leaves(nodes))));
    let by_model = "name: new, resources: {max: {'nvidia.com/gpu:H100': 8}}".to_owned();
    let with_model = queue_file(&levels, leaves(nodes).chain([by_model]));
    stage.stall("A reload that names a model of GPU", reconfigure(&with_model));
    stage.rest();
}

/// The same backlog, in which every pod has a label that no selector has named yet.
pub fn labelled_backlog(stage: &mut Stage) {
    let nodes = stage.nodes;
    stage.open(leaves(nodes));
    stage.labels_asks = true;
    fill(stage, 8, &size(4, 32, 1));
    wait_in_queues(stage, (nodes, 60), |it| exact_size(3000, 1024 + it % (nodes / 5), 1));
    let service = constrained(stage.ask(PROBE, &size(1, 1, 0)), apart(PROBE, HOST));
    stage.stall("The first ask that names a label of every pod", Command::Ask(service));
}

/// A leaf is one GPU short of its `max`, with an application on each node. A whole node's worth is
/// reserved there, and short tasks borrow that GPU.
pub fn reservation_at_a_max(stage: &mut Stage) {
    let (nodes, hours) = (stage.nodes, |count: usize| Some(Duration::from_hours(count as u64)));
    stage.open([format!("name: busy, resources: {{max: {{nvidia.com/gpu: {}}}}}", nodes + 1)]);
    let job = |name: &str, max_run_time| {
        add(ApplicationSpec { max_run_time, ..application(name, "busy") })
    };
    let on_node = |index: usize| {
        let name = format!("j{index}");
        [job(&name, hours(2 + index % 50)), running_on(index, stage.ask(&name, &size(4, 32, 1)))]
    };
    let running: Vec<_> = (0..nodes).flat_map(on_node).collect();
    stage.run(running);
    let large = stage.ask("large", &size(28, 224, 7));
    stage.burden([job("large", None), Command::Ask(large)]);
    stage.pass(STARVED);
    stage.run([job("short", hours(1))]);
    stage.repeat("A task that may borrow", |stage, _| {
        let task = stage.ask("short", &size(1, 1, 1));
        let name = (task.application.clone(), task.key.clone());
        stage.run([Command::Ask(task)]);
        stage.run([release(&name)]);
    });
}

/// Half as many queues as nodes each wait for a whole node, while single GPUs come and go.
pub fn many_reservations(stage: &mut Stage) {
    stage.open(leaves(stage.nodes / 2));
    fill(stage, 7, &size(4, 32, 1));
    wait_in_queues(stage, (stage.nodes / 2, 1), |_| size(32, 256, 8));
    let one_gpu = |stage: &mut Stage| {
        let task = stage.ask(PROBE, &size(1, 1, 1));
        stage.come_and_go(vec![task]);
    };
    stage.once("The first task with a GPU", one_gpu);
    stage.repeat("A later task with a GPU", |stage, _| one_gpu(stage));
    stage.repeat("A node update", |stage, round| _ = stage.run([update_node(round)]));
    stage.repeat("A foreign pod", |stage, round| {
        let pod = AskSpec { foreign: true, ..stage.ask("", &size(1, 1, 0)) };
        let name = (Name::default(), pod.key.clone());
        stage.run([running_on(round, pod)]);
        stage.run([release(&name)]);
    });
    stage.rest();
}

/// A gang reserves 64 nodes, on each of which one GPU is free and the work ends within the hour.
/// A fifth as many queues as nodes each have a longer job that would fit there.
pub fn many_may_not_borrow(stage: &mut Stage) {
    let (nodes, reserved, one, whole) = (stage.nodes, 64, size(4, 32, 1), size(32, 256, 8));
    stage.open(leaves(nodes / 5));
    let job = |name: &str, queue: &str, hours| {
        let max_run_time = Some(Duration::from_hours(hours));
        add(ApplicationSpec { max_run_time, ..application(name, queue) })
    };
    stage.run([job("soon", "busy", 1), job("late", "busy", 5)]);
    let on_node = |it: usize| {
        running_on(it % nodes, stage.ask(if it % nodes < reserved { "soon" } else { "late" }, &one))
    };
    let running: Vec<_> = (reserved..8 * nodes).map(on_node).collect();
    stage.run(running);
    let members: Vec<_> = (0..reserved).map(|_| placeholder(stage.ask("gang", &whole))).collect();
    stage.burden([add(gang(application("gang", "busy"), &whole, reserved))]);
    stage.burden(members.into_iter().map(Command::Ask));
    stage.pass(STARVED);
    let mut commands = Vec::new();
    for name in (0..nodes / 5).map(|it| format!("q{it}")) {
        commands.extend([job(&name, &name, 9), Command::Ask(stage.ask(&name, &one))]);
    }
    assert!(stage.burden(commands).allocated.is_empty());
    stage.pass(STARVED);
    stage.repeat("A task without a GPU, 20 a second", |stage, _| {
        stage.task();
        stage.pass(0.05);
    });
    stage.rest();
}

/// Twice as many users as nodes.
pub fn users_at_their_limit(stage: &mut Stage) {
    stage.open(["name: shared, limits: [{users: ['*'], maxresources: {vcore: 4}}]".to_owned()]);
    let mut commands = Vec::new();
    for user in (0..2 * stage.nodes).map(|index| format!("u{index}")) {
        let mut spec = application(&user, "shared");
        spec.user.name = user.as_str().into();
        commands.push(add(spec));
        commands.extend([3, 2].map(|cores| Command::Ask(stage.ask(&user, &size(cores, 8, 0)))));
    }
    stage.burden(commands);
    stage.pass(STARVED);
    stage.once("The first task that passes them", Stage::task);
    stage.repeat("A later task", |stage, _| stage.task());
    stage.rest();
}

/// Each queue has a `max`, and an overdue application that needs a GPU to be admitted. They have
/// come in another order than they stand in.
pub fn queues_wait_at_the_gate(stage: &mut Stage) {
    let (queues, one) = (stage.nodes, size(4, 32, 1));
    let limited = (0..queues).map(|it| format!("name: q{it}, resources: {{max: {{vcore: 99}}}}"));
    stage.open([]);
    stage.run([reconfigure(&queue_file("overcommit-factor: '1'", limited.chain(leaves(0))))]);
    // Work is overdue after a few of the run times that have been seen.
    stage.task();
    let running = fill(stage, 8, &one);
    for batch in 0..queues / 10 {
        let mut commands = Vec::new();
        for name in (0..10).map(|it| format!("q{}", (batch * 10 + it) * 7919 % queues)) {
            let spec = ApplicationSpec { min_resources: one.clone(), ..application(&name, &name) };
            commands.extend([add(spec), Command::Ask(stage.ask(&name, &one))]);
        }
        assert!(stage.burden(commands).allocated.is_empty());
    }
    stage.pass(STARVED);
    stage.repeat("A release of a GPU", |stage, round| {
        let started = stage.run([release(&running[round])]).allocated.len();
        assert_eq!(started, usize::from(stage.form != Form::Easy));
    });
    stage.rest();
}

/// Half of the nodes have each of two models. Those of one are full, and no queue may have the other.
pub fn queues_wait_for_a_model(stage: &mut Stage) {
    let (nodes, one) = (stage.nodes, size(4, 32, 1));
    let max = "{'nvidia.com/gpu:H100': 8, 'nvidia.com/gpu:A10': 0}";
    let limited = (0..nodes).map(|it| format!("name: q{it}, resources: {{max: {max}}}"));
    let of_model = |it: usize| node(it, &[(MODEL, MODELS[it % 2].to_owned())]);
    stage.open_with(limited.chain(leaves(0)), (0..nodes).map(of_model));
    stage.run([add(application("busy", "busy"))]);
    let asks: Vec<_> = (0..4 * nodes).map(|_| stage.ask("busy", &one)).collect();
    let running: Vec<_> = asks.iter().map(|it| (it.application.clone(), it.key.clone())).collect();
    stage.run(asks.into_iter().enumerate().map(|(index, ask)| running_on(2 * index % nodes, ask)));
    wait_in_queues(stage, (nodes, 4), |it| exact_size(4000, 32_768 + it % (nodes / 5), 1));
    stage.task();
    stage.repeat("A release of a GPU", |stage, round| _ = stage.run([release(&running[round])]));
}
