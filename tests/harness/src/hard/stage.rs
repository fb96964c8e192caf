//! What a case is played on, and how its events are measured.

use std::sync::Arc;
use std::time::Duration;

use allot::config::Config;
use allot::engine::{Action, AskDetails, AskSpec, Command, Release, Target, Termination};
use allot::resource::{Name, Quantities};

use super::build::{PROBE, add, application, ask, constrained, node, queue_file, release, size};

/// An engine in virtual time, or a server.
pub trait Cluster {
    /// Returns once all that follows from the commands is decided.
    fn run(&mut self, commands: Vec<Command>) -> Outcome;

    /// Returns as soon as there are this many allocations, or no more are coming.
    fn run_until(&mut self, commands: Vec<Command>, allocations: usize) -> Outcome;

    fn pass(&mut self, time: Duration) -> Outcome;

    /// Sends what an operator does, and does not wait for it.
    fn act(&mut self, target: Target, action: Action);

    /// Whether all that follows from the commands and actions so far is done.
    fn is_at_rest(&mut self) -> bool;

    /// The work that it has done so far.
    fn cost(&mut self) -> f64;

    /// A clock for waits, in the same unit.
    fn clock(&mut self) -> f64;
}

#[derive(Default)]
pub struct Outcome {
    /// The application and the key of each.
    pub allocated: Vec<(Name, Name)>,
    /// What the scheduler has released itself, and waits to have confirmed.
    pub released: Vec<Release>,
}

impl Outcome {
    pub fn note_release(&mut self, release: Release) {
        self.released.extend((release.termination != Termination::Stopped).then_some(release));
    }

    pub fn extend(&mut self, more: Self) {
        self.allocated.extend(more.allocated);
        self.released.extend(more.released);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Hard,
    /// Without labels or constraints.
    Plain,
    /// Without the burden too.
    Easy,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    Event,
    Eviction,
    /// It includes searches for victims that may fail.
    Searches,
    /// The cost of a second in which nothing happens.
    Rest,
    /// The longest that other work waits.
    Stall,
    /// The same, behind a command that must read each queue, or each ask of an application.
    StallForReading,
}

pub struct Figure {
    pub event: &'static str,
    pub measure: Measure,
    pub value: f64,
}

pub struct Stage<'a> {
    cluster: &'a mut dyn Cluster,
    pub nodes: usize,
    pub form: Form,
    pub figures: Vec<Figure>,
    /// For how many seconds rest is measured.
    pub rest: usize,
    /// Each new ask is a pod of the service that its application is.
    pub(super) labels_asks: bool,
    keys: usize,
}

impl<'a> Stage<'a> {
    /// How often an event is repeated for its mean.
    pub const REPEATS: usize = 40;

    pub fn new(cluster: &'a mut dyn Cluster, nodes: usize, form: Form) -> Self {
        Self { cluster, nodes, form, figures: Vec::new(), rest: 2, labels_asks: false, keys: 0 }
    }

    /// Configures these children of root, and adds the usual nodes.
    pub(super) fn open(&mut self, queues: impl IntoIterator<Item = String>) {
        self.open_with(queues, (0..self.nodes).map(|index| node(index, &[])));
    }

    pub(super) fn open_with(
        &mut self,
        queues: impl IntoIterator<Item = String>,
        nodes: impl Iterator<Item = Command>,
    ) {
        self.run([reconfigure(&queue_file("", queues))]);
        self.run(nodes);
        self.run([add(application(PROBE, PROBE))]);
    }

    pub(super) fn run(&mut self, commands: impl IntoIterator<Item = Command>) -> Outcome {
        let commands = commands.into_iter().map(|it| self.in_form(it)).collect();
        self.cluster.run(commands)
    }

    /// What makes the cluster hard.
    pub(super) fn burden(&mut self, commands: impl IntoIterator<Item = Command>) -> Outcome {
        if self.form == Form::Easy { Outcome::default() } else { self.run(commands) }
    }

    pub(super) fn pass(&mut self, seconds: f64) -> Outcome {
        // On an easy cluster nothing waits, so there is nothing to wait for.
        let seconds = if self.form == Form::Easy { seconds.min(0.05) } else { seconds };
        self.cluster.pass(Duration::from_secs_f64(seconds))
    }

    pub(super) fn ask(&mut self, application: &str, size: &Quantities) -> AskSpec {
        self.keys += 1;
        let ask = ask(application, self.keys, size);
        if self.labels_asks { constrained(ask, <_>::default()) } else { ask }
    }

    /// Places all of these, and releases them again.
    pub(super) fn come_and_go(&mut self, asks: Vec<AskSpec>) {
        let count = asks.len();
        let allocated = self.run(asks.into_iter().map(Command::Ask)).allocated;
        assert_eq!(allocated.len(), count, "not all were placed");
        self.run(allocated.iter().map(release));
    }

    /// A small task without a GPU.
    pub(super) fn task(&mut self) {
        let task = self.ask(PROBE, &size(1, 1, 0));
        self.come_and_go(vec![task]);
    }

    /// Notes the cost of `play`, for each of `count` things that it does.
    pub(super) fn measure(
        &mut self,
        (event, measure): (&'static str, Measure),
        count: usize,
        play: impl FnOnce(&mut Self),
    ) {
        let before = self.cluster.cost();
        play(self);
        let value = (self.cluster.cost() - before) / count as f64;
        self.figures.push(Figure { event, measure, value });
    }

    pub(super) fn once(&mut self, event: &'static str, play: impl FnOnce(&mut Self)) {
        self.measure((event, Measure::Event), 1, play);
    }

    pub(super) fn repeat(&mut self, event: &'static str, mut play: impl FnMut(&mut Self, usize)) {
        let all = |stage: &mut Self| (0..Self::REPEATS).for_each(|round| play(stage, round));
        self.measure((event, Measure::Event), Self::REPEATS, all);
    }

    pub(super) fn rest(&mut self) {
        // The last change may still have a search for victims to repeat.
        self.pass(3.0);
        self.measure(("At rest", Measure::Rest), self.rest, |it| _ = it.pass(it.rest as f64));
        // It may have completed meanwhile.
        self.run([add(application(PROBE, PROBE))]);
    }

    pub(super) fn stall(&mut self, event: &'static str, command: Command) {
        let measure = match command {
            // A node may change every queue's share.
            Command::Reconfigure(_) | Command::Node(_) => Measure::StallForReading,
            _ => Measure::Stall,
        };
        let (command, before) = (self.in_form(command), self.cluster.clock());
        self.longest_wait((event, measure), vec![command], before);
    }

    pub(super) fn stall_by_hand(&mut self, event: &'static str, target: Target, action: Action) {
        let before = self.cluster.clock();
        self.cluster.act(target, action);
        self.longest_wait((event, Measure::StallForReading), Vec::new(), before);
    }

    /// Sends one small task after another, from straight after the commands until all is done.
    fn longest_wait(
        &mut self,
        (event, measure): (&'static str, Measure),
        mut commands: Vec<Command>,
        mut before: f64,
    ) {
        let mut value = 0.0_f64;
        loop {
            let task = self.ask(PROBE, &size(1, 1, 0));
            let own = (task.application.clone(), task.key.clone());
            commands.push(Command::Ask(task));
            loop {
                let Outcome { allocated, released } =
                    self.cluster.run_until(std::mem::take(&mut commands), 1);
                commands.extend(released.into_iter().map(Command::Release));
                assert!(!allocated.is_empty(), "the task was not placed");
                if allocated.contains(&own) {
                    break;
                }
            }
            value = value.max(self.cluster.clock() - before);
            let is_done = commands.is_empty() && self.cluster.is_at_rest();
            commands.push(release(&own));
            if is_done {
                break;
            }
            before = self.cluster.clock();
        }
        self.figures.push(Figure { event, measure, value });
        self.run(commands);
    }

    fn in_form(&self, mut command: Command) -> Command {
        match &mut command {
            _ if self.form == Form::Hard => {}
            Command::Node(node) => node.traits = None,
            Command::AddApplication(application) => application.gang_topology = None,
            Command::Ask(ask) => {
                let group = ask.details.take().map(|it| it.task_group.clone());
                let only = |task_group| Arc::new(AskDetails { task_group, ..Default::default() });
                ask.details = group.filter(|it| !it.is_empty()).map(only);
            }
            _ => {}
        }
        command
    }
}

pub(super) fn reconfigure(text: &str) -> Command {
    Command::Reconfigure(Arc::new(Config::parse(text).expect("a valid queue file")))
}
