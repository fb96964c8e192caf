//! Short ways to write configurations and commands, and to run them in virtual time.

mod commands;
mod seeds;
mod sim;
mod table;

pub use commands::*;
pub use seeds::{Seeds, describe, trace};
pub use sim::{START, Sim};
pub use table::config;
