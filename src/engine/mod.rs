//! The scheduler as a synchronous state machine: commands and the time go in,
//! decisions come out. It holds no lock and reads no clock, so the same inputs
//! always give the same decisions.

mod cluster;
mod collections;
mod command;
mod constraints;
mod decision;
mod order;
mod partition;
mod places;
mod queries;
mod time;
mod view;

use std::sync::Arc;

pub use command::*;
pub use constraints::*;
pub use decision::*;
pub use partition::PendingAsk;
pub use places::{PlaceSpec, PlaceView};
pub use queries::AuditCursor;
pub use time::Time;
pub use view::*;

use crate::config::{Config, DEFAULT_PARTITION};
use partition::{Partition, Shared};

/// The node attribute that picks a partition.
const NODE_PARTITION: &str = "si/node-partition";

/// The most that one partition takes. An item past a limit is rejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub resource_kinds: usize,
    /// Of all partitions together.
    pub pending_asks: usize,
    pub applications: usize,
    pub nodes: usize,
    pub queues: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            resource_kinds: 1024,
            pending_asks: 5_000_000,
            applications: 1_000_000,
            nodes: 500_000,
            queues: 100_000,
        }
    }
}

/// All the partitions of one shim.
pub struct Engine {
    config: Arc<Config>,
    partitions: Vec<Partition>,
    shared: Box<Shared>,
    is_recovering: bool,
}

impl Engine {
    pub fn new(config: Arc<Config>) -> Self {
        Self::with_limits(config, Limits::default())
    }

    pub fn with_limits(config: Arc<Config>, limits: Limits) -> Self {
        let partitions = config.partitions.iter().map(Partition::new).collect();
        let shared = Box::new(Shared { limits, ..Shared::default() });
        Self { config, partitions, shared, is_recovering: false }
    }

    /// Applies a command. It places nothing: call [`Self::schedule`] after a batch.
    pub fn handle(&mut self, now: Time, command: Command) {
        self.shared.now = now;
        match command {
            Command::Node(node) => {
                let id = node.id.clone();
                if let Err(rejection) = self.handle_node(*node) {
                    self.shared.decisions.push(Decision::NodeRejected { id, rejection });
                }
            }
            Command::AddApplication(spec) => match self.find(&spec.partition) {
                Ok(index) => self.lend(index, |partition| partition.add_application(spec)),
                Err(rejection) => self
                    .shared
                    .decisions
                    .push(Decision::ApplicationRejected { id: spec.id, rejection }),
            },
            Command::RemoveApplication { partition, id } => match self.find(&partition) {
                Ok(index) => self.lend(index, |partition| partition.remove_application(id)),
                Err(rejection) => {
                    self.shared.decisions.push(Decision::ApplicationRejected { id, rejection })
                }
            },
            Command::Ask(spec) => match self.find(&spec.partition) {
                Ok(index) => self.lend(index, |partition| partition.submit(&spec)),
                Err(rejection) => {
                    let AskSpec { key, application, .. } = spec;
                    self.shared.decisions.push(Decision::AskRejected {
                        key,
                        application,
                        rejection,
                    });
                }
            },
            Command::Release(release) => {
                if let Ok(index) = self.find(&release.partition) {
                    self.lend(index, |partition| partition.release(&release));
                }
            }
            Command::RefuseRelease(release) => {
                if let Ok(index) = self.find(&release.partition) {
                    self.lend(index, |partition| partition.refuse_release(&release));
                }
            }
            Command::SetDisruptionBudget { name, allowed } => {
                self.shared.budgets.report(name, allowed);
                self.partitions.iter_mut().for_each(Partition::note_budget);
            }
            Command::KeepPlace(spec) => {
                if let Ok(index) = self.find(&spec.partition) {
                    self.lend(index, |partition| partition.keep_place(*spec));
                }
            }
            Command::DropPlaces { partition, application, instance } => {
                if let Ok(index) = self.find(&partition) {
                    self.lend(index, |partition| partition.drop_places(&application, instance));
                }
            }
            Command::ResendReleases => self.lend_to_all(Partition::resend_releases),
            Command::Reconfigure(config) => self.reconfigure(config),
            Command::BeginRecovery => self.set_recovering(true),
            Command::FinishRecovery => self.set_recovering(false),
        }
    }

    /// Fires the timers that are due, then schedules for about `steps` steps.
    /// Returns whether there is more to do.
    pub fn schedule(&mut self, now: Time, steps: usize) -> bool {
        self.shared.now = now;
        if self.is_recovering {
            return false;
        }
        let (each, mut has_more) = (steps / self.partitions.len().max(1), false);
        self.lend_to_all(|partition| has_more |= partition.schedule(each));
        self.partitions.retain(|partition| !partition.is_drained());
        has_more
    }

    /// When to call [`Self::schedule`] if no command comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = self.partitions.iter().filter_map(Partition::next_deadline);
        deadlines.min().filter(|_| !self.is_recovering)
    }

    pub fn take_decisions(&mut self) -> std::vec::Drain<'_, Decision> {
        self.shared.decisions.drain(..)
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn is_recovering(&self) -> bool {
        self.is_recovering
    }

    fn set_recovering(&mut self, is_recovering: bool) {
        self.is_recovering = is_recovering;
        self.partitions.iter_mut().for_each(|partition| partition.is_recovering = is_recovering);
    }

    fn position(&self, name: &str) -> Option<usize> {
        let name = if name.is_empty() { DEFAULT_PARTITION } else { name };
        let names = || self.partitions.iter().map(|partition| partition.name.as_str());
        let exact = names().position(|known| known == name);
        exact.or_else(|| names().position(|known| known.eq_ignore_ascii_case(name)))
    }

    fn find(&self, name: &str) -> Result<usize, Rejection> {
        let shown = if name.is_empty() { DEFAULT_PARTITION } else { name };
        self.position(name).ok_or_else(|| {
            Rejection::new(Cause::UnknownPartition, format!("no partition {shown:?}"))
        })
    }

    fn lend<T>(&mut self, index: usize, work: impl FnOnce(&mut Partition) -> T) -> T {
        let partition = &mut self.partitions[index];
        std::mem::swap(&mut partition.shared, &mut self.shared);
        let result = work(partition);
        std::mem::swap(&mut partition.shared, &mut self.shared);
        partition.shared.now = self.shared.now;
        result
    }

    fn lend_to_all(&mut self, mut work: impl FnMut(&mut Partition)) {
        (0..self.partitions.len()).for_each(|index| self.lend(index, &mut work));
    }

    /// Only a new node needs to name its partition.
    fn handle_node(&mut self, command: NodeCommand) -> Result<(), Rejection> {
        let known = self.partitions.iter().position(|partition| partition.has_node(&command.id));
        let index = match (known, command.action) {
            (Some(index), _) => index,
            (None, NodeAction::Create | NodeAction::CreateDrained) => {
                self.find(command.attributes.get(NODE_PARTITION).map_or("", |name| name))?
            }
            (None, _) if command.id.is_empty() => {
                return Err(Rejection::new(Cause::Invalid, "the node id is empty"));
            }
            (None, _) => {
                return Err(Rejection::new(
                    Cause::UnknownNode,
                    format!("no node {:?}", command.id),
                ));
            }
        };
        self.lend(index, |partition| partition.handle_node(command))
    }

    fn reconfigure(&mut self, config: Arc<Config>) {
        let mut kept = vec![false; self.partitions.len()];
        for wanted in &config.partitions {
            match self.position(&wanted.name) {
                Some(index) => {
                    kept[index] = true;
                    self.lend(index, |partition| partition.reconfigure(wanted));
                }
                None => {
                    kept.push(true);
                    self.partitions.push(Partition::new(wanted));
                }
            }
        }
        for index in (0..kept.len()).filter(|index| !kept[*index]) {
            self.lend(index, Partition::drain);
        }
        self.config = config;
        self.set_recovering(self.is_recovering);
    }
}
