//! Preemptors that hold room while their victims stop, which those do one at a time.

use allot::engine::{AskSpec, Command, Constraints};
use allot::resource::{Name, Quantities};

use super::build::*;
use super::preemption::{open_at_a_max, open_with_owner};
use super::reservations::fill;
use super::stage::{Form, Measure, Stage};

fn one_gpu() -> Quantities {
    size(4, 32, 1)
}

/// They differ a little, as pods do.
fn sized(index: usize) -> Quantities {
    exact_size(4000, 16_384 + index % 8192, 1)
}

/// The commands make `count` asks preempt one victim each of those that are `running`.
fn linger(stage: &mut Stage, mut running: Vec<(Name, Name)>, commands: Vec<Command>, count: usize) {
    let (mut victims, mut started) = (Vec::new(), 0);
    if stage.form != Form::Easy {
        stage.measure(("Each preemptor", Measure::Eviction), count, |stage| {
            let outcomes = [stage.run(commands), stage.pass(1.2), stage.run([])];
            victims.extend(outcomes.into_iter().flat_map(|it| it.released));
        });
        assert_eq!(victims.len(), count);
    }
    stage.repeat("A node update", |stage, round| _ = stage.run([update_node(round)]));
    stage.repeat("A foreign pod", |stage, round| {
        let pod = AskSpec { foreign: true, ..stage.ask("", &size(1, 1, 0)) };
        stage.run([running_on(round, pod)]);
    });
    let mut random = fastrand::Rng::with_seed(1);
    let leaving: std::collections::HashSet<_> = victims.iter().map(|it| &it.key).collect();
    running.retain(|(_, key)| !leaving.contains(key));
    random.shuffle(&mut running);
    stage.repeat("The end of other work", |stage, round| {
        started += stage.run([release(&running[round])]).allocated.len();
    });
    if stage.form != Form::Easy {
        random.shuffle(&mut victims);
        stage.measure(("Each victim that stops", Measure::Eviction), count, |stage| {
            let stop = |it| stage.run([Command::Release(it)]).allocated.len();
            started += victims.into_iter().map(stop).sum::<usize>();
        });
        assert_eq!(started, count);
    }
}

/// `count` asks of one application, which `shape` makes of their index.
fn of_one_owner(stage: &mut Stage, count: usize, shape: impl Fn(usize, AskSpec) -> AskSpec) {
    open_with_owner(stage, "");
    let running = fill(stage, 8, &one_gpu());
    let asks = (0..count).map(|it| Command::Ask(shape(it, stage.ask("owner", &sized(it)))));
    let commands = [add(application("owner", "owner"))].into_iter().chain(asks).collect();
    linger(stage, running, commands, count);
}

fn of_one_service(stage: &mut Stage, count: usize, constraints: Constraints) {
    of_one_owner(stage, count, |_, ask| constrained(ask, constraints.clone()));
}

pub fn victims_linger(stage: &mut Stage) {
    of_one_owner(stage, stage.nodes, |_, ask| ask);
}

pub fn victims_of_small_services_linger(stage: &mut Stage) {
    of_one_owner(stage, stage.nodes, |index, ask| {
        let service = Name::from(format!("s{}", index / 10));
        in_service(&service, AskSpec { resources: one_gpu(), ..ask }, apart(&service, HOST))
    });
}

pub fn victims_of_a_vast_service_linger(stage: &mut Stage) {
    of_one_service(stage, stage.nodes * 4 / 5, apart("owner", HOST));
}

pub fn victims_of_a_spread_linger(stage: &mut Stage) {
    of_one_service(stage, stage.nodes, spread("owner", ZONE));
}

/// Half of the hosts get a second pod, which must wait until all have a first.
pub fn victims_of_a_second_round_linger(stage: &mut Stage) {
    of_one_service(stage, stage.nodes * 3 / 2, spread("owner", HOST));
}

pub fn victims_of_gangs_linger(stage: &mut Stage) {
    open_with_owner(stage, "");
    let (running, mut commands) = (fill(stage, 8, &one_gpu()), Vec::new());
    for name in (0..stage.nodes / 4).map(|index| format!("g{index}")) {
        commands.push(add(gang(application(&name, "owner"), &one_gpu(), 4)));
        commands.extend((0..4).map(|_| Command::Ask(placeholder(stage.ask(&name, &one_gpu())))));
    }
    linger(stage, running, commands, stage.nodes / 4 * 4);
}

/// Applications take turns, so quota does not come to preemptors in the order in which they began.
pub fn victims_linger_at_a_max(stage: &mut Stage) {
    let (running, count) = (open_at_a_max(stage), stage.nodes);
    let name = |index: usize| format!("a{}", index / 10);
    stage.run((0..count).step_by(10).map(|it| add(application(&name(it), "busy"))));
    let urgent = |it| Command::Ask(AskSpec { priority: 1, ..stage.ask(&name(it), &sized(it)) });
    let asks = (0..count).map(urgent).collect();
    linger(stage, running, asks, count);
}
