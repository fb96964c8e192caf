//! An engine with a clock, and short ways to fill it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allot::config::{Config, User};
use allot::engine::{
    Allocation, ApplicationSpec, AskSpec, Command, Decision, Engine, NodeCommand, Release, Time,
};
use allot::resource::Quantities;
pub use allot_harness::hard::{add, remove};

use crate::common::node_id;

pub struct Rig {
    pub engine: Engine,
    pub now: Time,
}

/// What the engine decided before it came to rest, and how long that took.
#[derive(Default)]
pub struct Settled {
    pub took: Duration,
    pub allocated: Vec<Allocation>,
    pub released: Vec<Release>,
}

impl Rig {
    pub fn new(queue_file: &str) -> Self {
        let config = Config::parse(queue_file).expect("a valid queue file");
        Self { engine: Engine::new(Arc::new(config)), now: Time::from_unix_seconds(1_000_000) }
    }

    pub fn with_nodes(mut self, capacities: impl IntoIterator<Item = Quantities>) -> Self {
        self.run(capacities.into_iter().enumerate().map(|(index, capacity)| {
            let id = node_id(index).into();
            Command::Node(Box::new(NodeCommand { id, capacity: Some(capacity), ..<_>::default() }))
        }));
        self
    }

    /// Times the commands and the scheduling that follows, but not the making of the commands.
    pub fn run(&mut self, commands: impl IntoIterator<Item = Command>) -> Settled {
        let commands: Vec<_> = commands.into_iter().collect();
        let start = Instant::now();
        for command in commands {
            self.engine.handle(self.now, command);
        }
        while self.engine.schedule(self.now, 4096) {}
        let mut settled = Settled { took: start.elapsed(), ..Settled::default() };
        for decision in self.engine.take_decisions() {
            match decision {
                Decision::Allocated(allocation) => settled.allocated.push(allocation),
                Decision::Released(release) => settled.released.push(release),
                Decision::NodeRejected { rejection, .. }
                | Decision::ApplicationRejected { rejection, .. }
                | Decision::AskRejected { rejection, .. } => panic!("rejected: {rejection}"),
                _ => {}
            }
        }
        settled
    }

    pub fn release(&mut self, allocations: Vec<Allocation>) -> Settled {
        self.run(allocations.into_iter().map(|Allocation { key, application, .. }| {
            Command::Release(Release { key, application, ..Release::default() })
        }))
    }
}

pub fn application(id: &str, queue: &str) -> ApplicationSpec {
    let user = User { name: "bench".into(), groups: Vec::new() };
    ApplicationSpec { id: id.into(), queue: queue.into(), user, ..ApplicationSpec::default() }
}

pub fn ask(application: &str, index: usize, resources: &Quantities) -> AskSpec {
    AskSpec {
        key: format!("{application}-{index}").into(),
        application: application.into(),
        resources: resources.clone(),
        ..AskSpec::default()
    }
}

pub fn running_on(node: usize, ask: AskSpec) -> Command {
    Command::Ask(AskSpec { node: Some(node_id(node).into()), ..ask })
}
