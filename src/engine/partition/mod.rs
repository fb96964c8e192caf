//! The writer: the only code that changes the owners. It applies a command, or commits a plan.

mod applications;
mod asks;
mod checks;
mod cluster;
mod engine;
mod keeper;
mod schedule;
mod state;

pub use engine::Engine;
