//! The scheduler as a synchronous state machine: commands and the time go in,
//! decisions come out. It holds no lock and reads no clock, so the same inputs
//! always give the same decisions.

mod command;
#[allow(dead_code)]
mod constraints;
mod decision;
mod time;
mod view;

use std::sync::Arc;

pub use command::*;
pub use constraints::*;
pub use decision::*;
pub use time::Time;
pub use view::*;

use crate::config::Config;
use crate::resource::Name;

/// All the partitions of one shim.
pub struct Engine {
    config: Arc<Config>,
    decisions: Vec<Decision>,
}

impl Engine {
    pub fn new(config: Arc<Config>) -> Self {
        Self { config, decisions: Vec::new() }
    }

    /// Applies a command. It places nothing: call [`Self::schedule`] after a batch.
    pub fn handle(&mut self, _now: Time, _command: Command) {}

    /// Fires the timers that are due, then schedules for about `steps` steps.
    /// Returns whether there is more to do.
    pub fn schedule(&mut self, _now: Time, _steps: usize) -> bool {
        false
    }

    /// When to call [`Self::schedule`] if no command comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        None
    }

    pub fn take_decisions(&mut self) -> std::vec::Drain<'_, Decision> {
        self.decisions.drain(..)
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn is_recovering(&self) -> bool {
        false
    }

    pub fn partitions(&self) -> Vec<PartitionView> {
        Vec::new()
    }

    pub fn queues(&self, partition: &str, _page: PageRequest) -> Result<Page<QueueView>, NotFound> {
        missing(partition)
    }

    pub fn nodes(&self, partition: &str, _page: PageRequest) -> Result<Page<NodeView>, NotFound> {
        missing(partition)
    }

    /// A node with everything that runs on it.
    pub fn node(&self, partition: &str, _id: &str) -> Result<(NodeView, Vec<AskView>), NotFound> {
        missing(partition)
    }

    pub fn applications(
        &self,
        partition: &str,
        _page: PageRequest,
    ) -> Result<Page<ApplicationView>, NotFound> {
        missing(partition)
    }

    pub fn application(&self, partition: &str, _id: &str) -> Result<ApplicationView, NotFound> {
        missing(partition)
    }

    /// The latest applications that were completed, failed, rejected or removed.
    pub fn finished_applications(&self, partition: &str) -> Result<Vec<ApplicationView>, NotFound> {
        missing(partition)
    }

    /// The asks and allocations of one application, or with `None` all of them, foreign ones too.
    pub fn asks(
        &self,
        partition: &str,
        _application: Option<&str>,
        _page: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        missing(partition)
    }

    /// Why an application waits, or one of its asks.
    pub fn explain(
        &mut self,
        _now: Time,
        partition: &str,
        _application: &str,
        _ask: Option<&str>,
    ) -> Result<Explanation, NotFound> {
        missing(partition)
    }

    /// The applications that wait in a leaf, in scheduling order.
    pub fn application_order(
        &mut self,
        partition: &str,
        _queue: &str,
    ) -> Result<Vec<Name>, NotFound> {
        missing(partition)
    }

    /// Calls `visit` with the key of each pending ask of an application, in scheduling order.
    pub fn visit_pending(
        &self,
        partition: &str,
        _application: &str,
        _visit: impl FnMut(&Name),
    ) -> Result<(), NotFound> {
        missing(partition)
    }

    /// Recomputes every total from its parts, and lists what disagrees.
    pub fn audit(&self) -> Vec<String> {
        Vec::new()
    }

    /// How many records of any kind are kept beside queues and nodes. It is 0 when all work has gone.
    pub fn live_records(&self) -> usize {
        0
    }
}

fn missing<T>(name: &str) -> Result<T, NotFound> {
    Err(NotFound { what: "partition", name: name.into() })
}
