//! A cluster like one in production: mixed nodes at 95%, many queues, and jobs of every kind.

use std::collections::{HashMap, VecDeque};

use allot::engine::{AskSpec, Command, Release};
use allot::resource::{Name, Quantities, VCORE};

use super::build::*;
use super::stage::{Cluster, Outcome, reconfigure};

const LEAVES_PER_PARENT: usize = 50;
/// The asks that are sent in one round.
const ROUND: usize = 1000;
/// The part of the cores that long-running work takes, and that all work takes.
const RESIDENT: f64 = 0.8;
const FULL: f64 = 0.95;

/// Each has all that the one before it has.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Load {
    Jobs,
    Backlog,
    Preemption,
}

pub struct Production {
    random: fastrand::Rng,
    queues: usize,
    preempts: bool,
    /// In thousandths, as are those of the jobs.
    cores_for_jobs: usize,
    cores_asked: usize,
    /// Oldest first, each with its cores.
    jobs: VecDeque<(Name, usize)>,
    /// Their sizes, by key, for when they are evicted.
    residents: HashMap<Name, Quantities>,
    victims: Vec<Release>,
    count: usize,
    pub evictions: usize,
}

/// 60% CPU nodes, 25% memory nodes and 15% GPU nodes.
fn kind_of(node: usize) -> (&'static str, [usize; 3]) {
    match node / NODES_PER_RACK % 20 {
        0..12 => ("cpu", [64, 256, 0]),
        12..17 => ("memory", [32, 512, 0]),
        _ => ("gpu", [96, 768, 8]),
    }
}

fn queue(index: usize) -> String {
    format!("p{}.q{index}", index / LEAVES_PER_PARENT)
}

/// Every leaf has a guarantee, and every tenth a `max` that its backlog is above.
fn parents(queues: usize) -> impl Iterator<Item = String> {
    let leaf = |index: usize| {
        let max = if index.is_multiple_of(10) { ", max: {vcore: 64}" } else { "" };
        format!("{{name: q{index}, resources: {{guaranteed: {{vcore: 64}}{max}}}}}")
    };
    (0..queues.div_ceil(LEAVES_PER_PARENT)).map(move |parent| {
        let leaves = (parent * LEAVES_PER_PARENT..queues).take(LEAVES_PER_PARENT);
        format!("name: p{parent}, queues: [{}]", leaves.map(leaf).collect::<Vec<_>>().join(", "))
    })
}

impl Production {
    /// There are two queues for every five nodes, and four standing asks for each node.
    pub fn start(cluster: &mut dyn Cluster, nodes: usize, load: Load) -> Self {
        let queues = nodes * 2 / 5;
        let cores: usize = (0..nodes).map(|node| 1000 * kind_of(node).1[0]).sum();
        let mut it = Self {
            random: fastrand::Rng::with_seed(1),
            queues,
            preempts: load == Load::Preemption,
            cores_for_jobs: (cores as f64 * FULL) as usize,
            cores_asked: 0,
            jobs: VecDeque::new(),
            residents: HashMap::new(),
            victims: Vec::new(),
            count: 0,
            evictions: 0,
        };
        let urgent =
            format!("name: urgent, resources: {{guaranteed: {{vcore: {}}}}}", cores / 10_000);
        let file = queue_file("preemption.delay: 100ms", parents(queues).chain([urgent]));
        cluster.run(vec![reconfigure(&file)]);
        let node = |index| {
            let (pool, [cores, memory, gpus]) = kind_of(index);
            node_of(index, size(cores, memory, gpus), &[("pool", pool.to_owned())])
        };
        let owner = |index| add(application(&format!("resident-{index}"), &queue(index)));
        cluster.run((0..nodes).map(node).chain((0..queues).map(owner)).collect());
        cluster.run((0..nodes).flat_map(|node| it.residents_of(node)).collect());
        let standing = if load >= Load::Backlog { 4 * nodes } else { 0 };
        let backlog = (0..standing).map(|index| it.standing_ask(index));
        cluster.run(backlog.collect());
        // A scheduler that cannot keep up is left with an emptier cluster.
        while it.cores_asked + 4000 * ROUND < it.cores_for_jobs && it.round(cluster) > ROUND / 2 {}
        it
    }

    fn ask(&mut self, application: &str, size: &Quantities) -> AskSpec {
        self.count += 1;
        let mut ask = ask(application, self.count, size);
        ask.flags.allow_preempt_other = self.preempts;
        ask
    }

    /// One of the queues without a `max`. A few of them have most of the work.
    fn open_queue(&mut self) -> usize {
        (self.random.f64().powi(2) * self.queues as f64) as usize | 1
    }

    /// They take all GPUs.
    fn residents_of(&mut self, node: usize) -> Vec<Command> {
        let [cores, memory, gpus] = kind_of(node).1;
        let part = (cores as f64 * RESIDENT * 125.0) as usize;
        let size = exact_size(part, memory * 80, gpus / 8);
        self.cores_for_jobs -= 8 * part;
        let resident = |_| {
            let owner = format!("resident-{}", self.open_queue());
            let ask = self.ask(&owner, &size);
            self.residents.insert(ask.key.clone(), size.clone());
            running_on(node, ask)
        };
        (0..8).map(resident).collect()
    }

    /// Half wait for GPUs, and half for their queue's `max`.
    fn standing_ask(&mut self, index: usize) -> Command {
        let (owner, size) = match index % 2 {
            0 => (self.open_queue(), exact_size(8000, 16_384 + index % 500, 1 << (index / 2 % 4))),
            _ => (self.random.usize(..self.queues / 10) * 10, size(48, 64, 0)),
        };
        let mut ask = self.ask(&format!("resident-{owner}"), &size);
        ask.flags.allow_preempt_other = false;
        Command::Ask(ask)
    }

    /// Of a hundred jobs, 10 select a pool, 15 are spread, 8 are gangs, and 2 must preempt.
    fn job(&mut self, commands: &mut Vec<Command>) -> usize {
        let name = format!("job-{}", self.count);
        let mut spec = application(&name, &queue(self.open_queue()));
        let (kind, mut count) = (self.random.usize(..100), self.random.usize(1..=20));
        let mut each = exact_size(250 * self.random.usize(1..=10), 512 << self.random.u8(..4), 0);
        match kind {
            25..33 => spec = gang(spec, &each, count),
            33..35 if self.preempts => {
                (spec.queue, each, count) = ("root.urgent".into(), size(30, 32, 0), 1)
            }
            _ => {}
        }
        commands.push(add(spec));
        for _ in 0..count {
            let ask = self.ask(&name, &each);
            commands.push(Command::Ask(match kind {
                0..10 => constrained(ask, selecting("pool", ["cpu", "memory"][kind % 2])),
                10..25 => constrained(ask, spread(&name, [ZONE, HOST][kind % 2])),
                25..33 => placeholder(ask),
                _ => ask,
            }));
        }
        let cores = each.get(VCORE).unwrap_or(0) as usize * count;
        self.cores_asked += cores;
        self.jobs.push_back((name.into(), cores));
        count
    }

    /// The oldest jobs end and new ones come. Returns how many asks were placed.
    pub fn round(&mut self, cluster: &mut dyn Cluster) -> usize {
        let (mut commands, mut asks) = (Vec::new(), 0);
        self.evictions += self.victims.len();
        for victim in std::mem::take(&mut self.victims) {
            // A resident's controller asks again.
            let size = self.residents.remove(&victim.key);
            let again = size.map(|size| self.ask(&victim.application, &size));
            self.residents.extend(again.iter().map(|it| (it.key.clone(), it.resources.clone())));
            commands.extend([Command::Release(victim)].into_iter().chain(again.map(Command::Ask)));
        }
        while self.cores_asked > self.cores_for_jobs
            && let Some((name, cores)) = self.jobs.pop_front()
        {
            self.cores_asked -= cores;
            commands.push(remove(&name));
        }
        while asks < ROUND {
            asks += self.job(&mut commands);
        }
        // A few wait for victims, or for a larger gap.
        self.note(cluster.run_until(commands, asks * 9 / 10))
    }

    /// Returns how many asks were placed.
    pub fn note(&mut self, outcome: Outcome) -> usize {
        self.victims.extend(outcome.released);
        outcome.allocated.len()
    }
}
