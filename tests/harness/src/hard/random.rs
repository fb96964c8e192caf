//! Seeded hard clusters that mix every feature. A seed decides the mix, whatever the size.

use std::time::Duration;

use allot::engine::{ApplicationSpec, AskSpec, Command, NodeAction, Release};
use allot::resource::{Name, Quantities, thousandths_of};
use fastrand::Rng;

use super::build::*;
use super::stage::{Figure, Measure, Outcome, Stage};
use allot::engine::steps_taken;

/// What a seed has drawn. Counts are for each hundred nodes.
#[derive(Debug)]
pub struct Mix {
    queues: usize,
    users: usize,
    sizes: usize,
    priorities: usize,
    waiting: usize,
    pools: usize,
    /// Of eight on each node.
    running: usize,
    /// Those of every leaf.
    properties: String,
    resources: String,
    limits: String,
    /// The kinds of job that wait and come.
    kinds: Vec<Kind>,
    /// What waits has done so for many times as long as work runs.
    is_overdue: bool,
    /// There are two models of GPU, and each leaf has a `max` for one of them.
    has_models: bool,
    /// All jobs that are spread or kept apart are one service, by this label. Each pod has a GPU.
    vast_service_by: Option<&'static str>,
    /// Only one victim stops with each event.
    victims_linger: bool,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Plain,
    Gpu,
    WholeNode,
    Share,
    Selector,
    Preference,
    Spread,
    Apart,
    Port,
    Gang,
    RackGang,
    Minimum,
}

impl Mix {
    pub fn new(seed: u64) -> Self {
        use Kind::*;
        let mut random = Rng::with_seed(seed);
        let all = [
            Gpu, WholeNode, Share, Selector, Preference, Spread, Apart, Port, Gang, RackGang,
            Minimum,
        ];
        let kinds = all.into_iter().filter(|_| random.u8(..3) == 0).chain([Plain]).collect();
        let mut some = |options: &[&str]| {
            options.iter().copied().filter(|_| random.u8(..3) == 0).collect::<Vec<_>>().join(", ")
        };
        let properties = some(&[
            "preemption.delay: 1s",
            "preemption.priority: everywhere",
            "preemption.min.runtime: 1h",
            "share.reclaim: enabled",
            "share.halflife: 24h",
        ]);
        let resources = some(&["guaranteed: {nvidia.com/gpu: 8}", "max: {vcore: 20000}"]);
        let limits = some(&["{users: ['*'], maxresources: {vcore: 200}}"]);
        let mut pick = |among: &[usize]| among[random.usize(..among.len())];
        Self {
            queues: pick(&[0, 10, 100]),
            users: pick(&[0, 100]),
            sizes: pick(&[0, 20, 200]),
            priorities: pick(&[0, 20]),
            waiting: pick(&[20, 200]),
            pools: pick(&[0, 1]),
            running: pick(&[6, 7, 8]),
            properties,
            resources,
            limits,
            kinds,
            is_overdue: pick(&[0, 1]) == 1,
            has_models: pick(&[0, 1, 2, 3]) == 0,
            vast_service_by: [HOST, RACK, ZONE].get(pick(&[0, 0, 1, 2, 3, 3, 3, 3])).copied(),
            victims_linger: pick(&[0, 1]) == 1,
        }
    }

    fn leaf(&self, index: usize) -> String {
        let Self { properties, resources, limits, .. } = self;
        let of_model = format!("max: {{'nvidia.com/gpu:{}': 4, ", MODELS[index % 2]);
        let resources = match resources.contains("max") {
            _ if !self.has_models => resources.clone(),
            true => resources.replace("max: {", &of_model),
            false => format!("{of_model}}}, {resources}"),
        };
        format!(
            "name: q{index}, properties: {{{properties}}}, resources: {{{resources}}}, \
             limits: [{limits}]"
        )
    }
}

struct Play<'a> {
    mix: &'a Mix,
    nodes: usize,
    random: Rng,
    jobs: usize,
    running: Vec<(Name, Name)>,
    stopping: Vec<Release>,
}

impl Play<'_> {
    /// At least four, and more with more nodes.
    fn count(&self, per_hundred: usize) -> usize {
        (self.nodes * per_hundred / 100).max(4)
    }

    fn draw(&mut self, per_hundred: usize) -> usize {
        self.random.usize(..self.count(per_hundred))
    }

    /// With more nodes there are more of them in the same range, as there are of sizes.
    fn priority(&mut self) -> i32 {
        1001 + (self.draw(self.mix.priorities) * 617 % 2000) as i32
    }

    fn open_job(&mut self) -> ApplicationSpec {
        self.jobs += 1;
        let queue = format!("q{}", self.draw(self.mix.queues));
        let mut spec = application(&format!("j{}", self.jobs), &queue);
        spec.user.name = format!("u{}", self.draw(self.mix.users)).into();
        spec.max_run_time = (self.jobs.is_multiple_of(3)).then_some(Duration::from_hours(9));
        spec
    }

    fn job(&mut self, stage: &mut Stage, kind: Kind) -> Vec<Command> {
        let (mut spec, memory) = (self.open_job(), 16_384 + self.draw(self.mix.sizes) * 7 % 8192);
        let (name, priority) = (spec.id.clone(), self.priority());
        let vast_by =
            self.mix.vast_service_by.filter(|_| matches!(kind, Kind::Spread | Kind::Apart));
        let service = if vast_by.is_some() { format!("{kind:?}").into() } else { name.clone() };
        let size: Quantities = match kind {
            _ if vast_by.is_some() => exact_size(2000, memory, 1),
            Kind::Gpu | Kind::Minimum => exact_size(8000, memory, 2),
            Kind::WholeNode | Kind::RackGang => exact_size(32_000, memory, 8),
            Kind::Share => {
                let whole = exact_size(4000, memory, 0);
                let share = (thousandths_of("nvidia.com/gpu"), 250 * self.random.i64(1..4));
                whole.iter().map(|(name, amount)| (name.clone(), amount)).chain([share]).collect()
            }
            _ => exact_size([2000, 30_000][self.random.usize(..2)], memory, 0),
        };
        match kind {
            Kind::Gang => spec = gang(spec, &size, 3),
            Kind::RackGang => spec = in_one_rack(gang(spec, &size, 3)),
            Kind::Minimum => spec.min_resources = gang(spec.clone(), &size, 3).placeholder_ask,
            _ => {}
        }
        let key = vast_by.unwrap_or([HOST, RACK, ZONE][self.random.usize(..3)]);
        let constraints = match kind {
            Kind::Selector => Some(selecting("pool", &self.draw(self.mix.pools).to_string())),
            Kind::Preference => Some(preferring(HOST, &node_id(self.draw(100)))),
            Kind::Spread => Some(spread(&service, key)),
            Kind::Apart => Some(apart(&service, key)),
            Kind::Port => Some(with_port(80 + self.random.u32(..4))),
            _ => None,
        };
        let asks = (0..3).map(|_| {
            let ask = AskSpec { priority, ..stage.ask(&name, &size) };
            Command::Ask(match (kind, constraints.clone()) {
                (Kind::Gang | Kind::RackGang, _) => placeholder(ask),
                (_, Some(constraints)) => in_service(&service, ask, constraints),
                _ => ask,
            })
        });
        [add(spec)].into_iter().chain(asks).collect()
    }

    fn any_job(&mut self, stage: &mut Stage) -> Vec<Command> {
        self.job(stage, self.mix.kinds[self.jobs % self.mix.kinds.len()])
    }

    /// Confirms what is released, one at a time. Returns how many things were decided.
    fn settle(&mut self, stage: &mut Stage, mut outcome: Outcome) -> usize {
        let (mut decided, mut has_confirmed) = (0, false);
        loop {
            decided += outcome.allocated.len() + outcome.released.len();
            self.running.append(&mut outcome.allocated);
            self.stopping.append(&mut outcome.released);
            if self.stopping.is_empty() || (has_confirmed && self.mix.victims_linger) {
                return decided;
            }
            // One that has lingered is an event of its own.
            decided += usize::from(self.mix.victims_linger);
            let victim = self.stopping.swap_remove(self.random.usize(..self.stopping.len()));
            (outcome, has_confirmed) = (stage.run([Command::Release(victim)]), true);
        }
    }

    fn fill(&mut self, stage: &mut Stage) {
        let mut commands = Vec::new();
        for node in 0..self.nodes {
            let spec = self.open_job();
            let (name, priority) = (spec.id.clone(), self.priority());
            commands.push(add(spec));
            for _ in 0..self.mix.running {
                let ask = AskSpec { priority, ..stage.ask(&name, &size(11, 32, 1)) };
                self.running.push((name.clone(), ask.key.clone()));
                commands.push(running_on(node, ask));
            }
        }
        stage.run(commands);
    }

    /// Notes the mean steps for an event and for each decision that it leads to, with those of
    /// searches for victims apart.
    fn event(
        &mut self,
        stage: &mut Stage,
        event: &'static str,
        mut commands: impl FnMut(&mut Self, &mut Stage) -> Vec<Command>,
    ) {
        let (before, mut count) = (steps_taken(), Stage::REPEATS);
        for _ in 0..Stage::REPEATS {
            let commands = commands(self, stage);
            let mut outcome = stage.run(commands);
            outcome.extend(stage.pass(0.05));
            count += self.settle(stage, outcome);
        }
        let after = steps_taken();
        let (all, for_victims) = (after.all - before.all, after.for_victims - before.for_victims);
        let figure =
            |(measure, steps)| Figure { event, measure, value: steps as f64 / count as f64 };
        stage.figures.extend(
            [(Measure::Event, all - for_victims), (Measure::Searches, for_victims)].map(figure),
        );
    }
}

pub fn play(stage: &mut Stage, mix: &Mix) {
    let (nodes, random) = (stage.nodes, Rng::with_seed(1));
    let mut play = Play { mix, nodes, random, jobs: 0, running: Vec::new(), stopping: Vec::new() };
    let queues = (0..play.count(mix.queues)).map(|it| mix.leaf(it));
    let pools = play.count(mix.pools);
    let labels =
        |it: usize| [("pool", (it % pools).to_string()), (MODEL, MODELS[it / 7 % 2].to_owned())];
    stage.open_with(queues, (0..nodes).map(|it| node(it, &labels(it))));
    play.fill(stage);
    let backlog: Vec<_> = (0..play.count(mix.waiting)).flat_map(|_| play.any_job(stage)).collect();
    let outcome = stage.run(backlog);
    play.settle(stage, outcome);
    // What has just come is tried once in each way. That is work for each ask, not for an event.
    for seconds in [1.5, 1.0, 30.0, 2.0] {
        let outcome = stage.pass(seconds);
        play.settle(stage, outcome);
    }
    let a_release = |play: &mut Play, _: &mut Stage| {
        vec![release(&play.running.swap_remove(play.random.usize(..play.running.len())))]
    };
    play.event(stage, "The first releases", a_release);
    if mix.is_overdue {
        let outcome = stage.pass(300.0);
        play.settle(stage, outcome);
        play.event(stage, "The first releases since", a_release);
    }
    stage.figures.clear();

    play.event(stage, "A release", a_release);
    play.event(stage, "A job", Play::any_job);
    let mut jobs = (1..play.jobs).step_by(play.jobs / Stage::REPEATS - 1);
    play.event(stage, "The end of a job", |_, _| {
        jobs.next().map(|it| remove(&format!("j{it}"))).into_iter().collect()
    });
    play.event(stage, "A node update", |play, _| vec![update_node(play.draw(100))]);
    play.event(stage, "A cordon and its end", |play, _| {
        let node = play.draw(100);
        [NodeAction::Drain, NodeAction::Undrain].map(|it| change_node(node, it, None)).into()
    });
    play.event(stage, "A foreign pod", |play, stage| {
        let pod = AskSpec { foreign: true, ..stage.ask("", &size(1, 1, 0)) };
        vec![running_on(play.draw(100), pod)]
    });
    let mut lost = (1..nodes).step_by(nodes / Stage::REPEATS - 1);
    play.event(stage, "A node that is replaced", |_, _| {
        let index = lost.next().unwrap_or_default();
        let new = node(nodes + index, &labels(index));
        vec![change_node(index, NodeAction::Remove, None), new]
    });
}
