//! `queues.yaml` to a validated tree.

mod model;
mod pending;

pub use model::*;
pub use pending::*;
