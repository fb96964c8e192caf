//! The writer: the only code that changes the owners. It applies a command, or commits a plan.

mod actions;
mod applications;
mod asks;
mod checks;
mod cluster;
mod engine;
mod keeper;
mod ordering;
mod preempting;
mod reload;
mod renewing;
mod reserving;
mod restore;
mod schedule;
mod shaping;
mod snapshot;
mod state;
mod sweeping;
mod timers;
mod waiting;

pub use engine::Engine;
pub use snapshot::Snapshot;
