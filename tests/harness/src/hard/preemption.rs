//! Full clusters on which gangs wait, or work looks for victims.

use allot::engine::{AskSpec, Command, Constraints};
use allot::resource::{Name, Quantities};

use super::build::*;
use super::reservations::fill;
use super::stage::{Form, Measure, Stage};

/// `owner` is guaranteed the whole cluster, and reclaims after a second.
pub(super) fn open_with_owner(stage: &mut Stage, of_busy: &str) {
    let guaranteed = format!("{{nvidia.com/gpu: {}}}", 8 * stage.nodes);
    stage.open([
        "name: safe, properties: {preemption.policy: disabled}".to_owned(),
        format!("name: busy, properties: {{{of_busy}}}"),
        format!(
            "name: owner, properties: {{preemption.delay: 1s}}, \
             resources: {{guaranteed: {guaranteed}}}"
        ),
    ]);
}

/// Tasks come and go for two seconds, so that failed searches are repeated.
fn trickle(stage: &mut Stage) {
    stage.measure(
        ("A task without a GPU, 20 a second", Measure::Searches),
        Stage::REPEATS,
        |stage| {
            for _ in 0..Stage::REPEATS {
                stage.task();
                assert!(stage.pass(0.05).released.is_empty());
            }
        },
    );
}

/// Each node has one GPU free, and each gang its own queue.
pub fn gangs_wait_for_racks(stage: &mut Stage) {
    let (gangs, member) = ((stage.nodes / 25).max(20), size(16, 128, 4));
    stage.open(leaves(gangs));
    fill(stage, 7, &size(4, 32, 1));
    for name in (0..gangs).map(|index| format!("q{index}")) {
        let spec = in_one_rack(gang(application(&name, &name), &member, 4));
        let members: Vec<_> = (0..4).map(|_| placeholder(stage.ask(&name, &member))).collect();
        stage.burden([add(spec)].into_iter().chain(members.into_iter().map(Command::Ask)));
    }
    stage.pass(2.5);
    stage.repeat("A task without a GPU", |stage, _| stage.task());
    stage.rest();
}

fn preemptors_of_many_sizes(stage: &mut Stage) {
    stage.burden([add(application("owner", "owner"))]);
    let size = |index| exact_size(4000, 1024 + index, 8);
    let asks: Vec<_> = (0..stage.nodes * 2 / 5).map(|it| stage.ask("owner", &size(it))).collect();
    stage.burden(asks.into_iter().map(Command::Ask));
    assert!(stage.pass(1.5).released.is_empty());
    trickle(stage);
    stage.rest();
}

/// Each wants a whole node, and every node has a GPU that nobody can take.
pub fn no_victim_helps(stage: &mut Stage) {
    let nodes = stage.nodes;
    open_with_owner(stage, "");
    fill(stage, 7, &size(4, 32, 1));
    stage.run([add(application("safe", "safe"))]);
    let pod = |node| running_on(node, stage.ask("safe", &size(1, 1, 1)));
    let pods: Vec<_> = (0..nodes).map(pod).collect();
    stage.run(pods);
    preemptors_of_many_sizes(stage);
}

pub fn victims_too_young(stage: &mut Stage) {
    open_with_owner(stage, "preemption.min.runtime: 1h");
    fill(stage, 8, &size(4, 32, 1));
    preemptors_of_many_sizes(stage);
}

/// Each node runs the work of a queue of its own, and as many other queues wait for their guarantee.
pub fn many_queues_find_no_victims(stage: &mut Stage) {
    let (nodes, one) = (stage.nodes, size(4, 32, 1));
    let young = |it| format!("name: busy{it}, properties: {{preemption.min.runtime: 1h}}");
    let owner = |it| {
        format!(
            "name: q{it}, properties: {{preemption.delay: 1s}}, \
             resources: {{guaranteed: {{nvidia.com/gpu: 1}}}}"
        )
    };
    stage.open((0..nodes).map(young).chain((0..nodes).map(owner)));
    let [mut running, mut waiting] = [Vec::new(), Vec::new()];
    for (index, [busy, owner]) in
        (0..nodes).map(|it| [format!("busy{it}"), format!("q{it}")]).enumerate()
    {
        running.push(add(application(&busy, &busy)));
        running.extend((0..8).map(|_| running_on(index, stage.ask(&busy, &one))));
        waiting.extend([add(application(&owner, &owner)), Command::Ask(stage.ask(&owner, &one))]);
    }
    stage.run(running);
    stage.burden(waiting);
    assert!(stage.pass(1.5).released.is_empty());
    stage.run([]);
    trickle(stage);
}

/// Sends asks, lets them preempt, and confirms each release until all run.
fn preempt(stage: &mut Stage, event: &'static str, commands: Vec<Command>, count: usize) {
    if stage.form == Form::Easy {
        return;
    }
    stage.measure((event, Measure::Eviction), count, |stage| {
        let mut outcome = stage.run(commands);
        outcome.extend(stage.pass(1.2));
        outcome.extend(stage.run([]));
        let victims = std::mem::take(&mut outcome.released);
        outcome.extend(stage.run(victims.into_iter().map(Command::Release)));
        assert_eq!(outcome.allocated.len(), count);
    });
}

/// As many preemptors as nodes, in services of ten.
fn burst_of(stage: &mut Stage, priorities: usize, constraints: fn(&str) -> Option<Constraints>) {
    open_with_owner(stage, "");
    stage.run([add(application("busy", "busy"))]);
    let (nodes, one) = (stage.nodes, size(4, 32, 1));
    let victims = (0..8 * nodes).map(|index| {
        let priority = (index * 7919 % priorities) as i32;
        running_on(index / 8, AskSpec { priority, ..stage.ask("busy", &one) })
    });
    let victims: Vec<_> = victims.collect();
    stage.run(victims);
    let name = |index: usize| format!("s{}", index / 10);
    stage.run((0..nodes).step_by(10).map(|index| add(application(&name(index), "owner"))));
    let asks = (0..nodes).map(name).map(|name| {
        let ask = stage.ask(&name, &one);
        Command::Ask(constraints(&name).into_iter().fold(ask, constrained))
    });
    let asks = asks.collect();
    preempt(stage, "Each preemptor", asks, nodes);
}

pub fn burst(stage: &mut Stage) {
    burst_of(stage, 1, |_| None);
}

pub fn burst_with_anti_affinity(stage: &mut Stage) {
    burst_of(stage, 1, |service| Some(apart(service, HOST)));
}

pub fn burst_among_priorities(stage: &mut Stage) {
    burst_of(stage, stage.nodes / 5, |_| None);
}

/// Each node runs the work of a queue of its own, which is a little above its guarantee. A fifth as
/// many other queues each reclaim a whole node.
pub fn burst_below_guarantees(stage: &mut Stage) {
    let (nodes, owners) = (stage.nodes, stage.nodes / 5);
    let queue = |name: String, gpus: usize| {
        format!(
            "name: {name}, properties: {{preemption.delay: 1s}}, \
             resources: {{guaranteed: {{nvidia.com/gpu: {gpus}}}}}"
        )
    };
    let busy = (0..nodes).map(|it| queue(format!("busy{it}"), 6));
    stage.open(busy.chain((0..owners).map(|it| queue(format!("q{it}"), 8))));
    let (whole, mut commands) = (size(32, 256, 8), Vec::new());
    for (index, name) in (0..nodes).map(|it| format!("busy{it}")).enumerate() {
        commands
            .extend([add(application(&name, &name)), running_on(index, stage.ask(&name, &whole))]);
    }
    stage.run(std::mem::take(&mut commands));
    for name in (0..owners).map(|it| format!("q{it}")) {
        commands.extend([add(application(&name, &name)), Command::Ask(stage.ask(&name, &whole))]);
    }
    preempt(stage, "Each preemptor", commands, owners);
}

const BY_PRIORITY: &str = "preemption.delay: 1s, preemption.priority: enabled";

/// A leaf has four GPUs of each node, which is its `max`. Returns what runs.
pub(super) fn open_at_a_max(stage: &mut Stage) -> Vec<(Name, Name)> {
    let max = format!("{{nvidia.com/gpu: {}}}", 4 * stage.nodes);
    let properties = format!("{{{BY_PRIORITY}, application.sort.policy: fair}}");
    stage.open([format!("name: busy, properties: {properties}, resources: {{max: {max}}}")]);
    fill(stage, 4, &size(4, 32, 1))
}

/// Work of a higher priority comes to such a leaf.
pub fn burst_at_a_max(stage: &mut Stage) {
    let (nodes, one) = (stage.nodes, size(4, 32, 1));
    open_at_a_max(stage);
    stage.run([add(application("urgent", "busy"))]);
    let urgent = |_| Command::Ask(AskSpec { priority: 1, ..stage.ask("urgent", &one) });
    let asks = (0..nodes / 5).map(urgent).collect();
    preempt(stage, "Each preemptor", asks, nodes / 5);
}

/// Two users for each node are at their limit, and each has work of a higher priority come.
pub fn burst_at_user_limits(stage: &mut Stage) {
    let (users, one) = (2 * stage.nodes, size(4, 32, 0));
    let limit = "{users: ['*'], maxresources: {vcore: 4}}";
    stage.open([format!("name: shared, properties: {{{BY_PRIORITY}}}, limits: [{limit}]")]);
    let [running, urgent] = [0, 1].map(|priority| {
        let of_user = |index| {
            let mut spec = application(&format!("u{index}-{priority}"), "shared");
            spec.user.name = format!("u{index}").into();
            let ask = AskSpec { priority, ..stage.ask(&spec.id, &one) };
            [add(spec), Command::Ask(ask)]
        };
        (0..users).flat_map(of_user).collect::<Vec<_>>()
    });
    stage.run(running);
    preempt(stage, "Each preemptor", urgent, users);
}

/// Gangs of a fifth of the nodes each fill the cluster, and one more comes.
pub fn gang_preempts_gangs(stage: &mut Stage) {
    open_with_owner(stage, "");
    let (count, member) = (stage.nodes / 5, size(32, 256, 8));
    let whole = |stage: &mut Stage, name: &str, queue: &str, member: &Quantities| {
        let spec = add(gang(application(name, queue), member, count));
        let members = (0..count).map(|_| Command::Ask(placeholder(stage.ask(name, member))));
        [spec].into_iter().chain(members).collect::<Vec<_>>()
    };
    for index in 0..5 {
        let commands = whole(stage, &format!("g{index}"), "busy", &member);
        assert_eq!(stage.run(commands).allocated.len(), count);
    }
    let commands = whole(stage, "owner", "owner", &member);
    preempt(stage, "Each member", commands, count);
}

/// A gang for every fifty nodes wants four whole nodes of one rack.
pub fn rack_gangs_preempt(stage: &mut Stage) {
    open_with_owner(stage, "");
    fill(stage, 8, &size(4, 32, 1));
    let (gangs, member, mut commands) = (stage.nodes / 50, size(32, 256, 8), Vec::new());
    for name in (0..gangs).map(|index| format!("g{index}")) {
        commands.push(add(in_one_rack(gang(application(&name, "owner"), &member, 4))));
        commands.extend((0..4).map(|_| Command::Ask(placeholder(stage.ask(&name, &member)))));
    }
    preempt(stage, "Each member", commands, 4 * gangs);
}

/// Each queue is a GPU above its guarantee, and its work has two. So every node has a victim, and
/// only a look at all of them shows that none has one that leaves its guarantee whole.
pub fn long_searches(stage: &mut Stage) {
    let (nodes, two) = (stage.nodes, size(8, 64, 2));
    let queue = |name: &str, gpus: usize| {
        format!(
            "name: {name}, properties: {{preemption.delay: 1ns}}, \
             resources: {{guaranteed: {{nvidia.com/gpu: {gpus}}}}}"
        )
    };
    let names: Vec<_> = (0..nodes).map(|it| format!("busy{it}")).collect();
    stage.open(names.iter().map(|it| queue(it, 7)).chain([queue("owner", 64)]));
    let rack_gang = in_one_rack(gang(application("gang", "owner"), &size(8, 32, 2), 2));
    let mut commands = vec![add(application("one", "owner")), add(rack_gang)];
    for (index, name) in names.iter().enumerate() {
        commands.push(add(application(name, name)));
        commands.extend((0..4).map(|_| running_on(index, stage.ask(name, &two))));
    }
    let [first, last] = [(); 2].map(|()| placeholder(stage.ask("gang", &size(8, 32, 2))));
    stage.run(commands.into_iter().chain([Command::Ask(first)]));
    let one = stage.ask("one", &two);
    stage.stall("An ask that must compare the victims of all nodes", Command::Ask(one));
    stage.stall("A gang that must compare those of all racks", Command::Ask(last));
}
