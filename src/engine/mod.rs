//! The scheduler as a synchronous state machine: commands and the time go in,
//! decisions come out. It holds no lock and reads no clock, so the same inputs
//! always give the same decisions. `docs/architecture.md` is the guide to its rooms.

mod agenda;
mod api;
mod collections;
mod common;
mod holds;
mod inspect;
mod ledger;
mod nodes;
mod partition;
mod plan;

pub use api::*;
pub use collections::{Steps, steps_taken};
pub use inspect::{AuditCursor, Standing};
pub use partition::{Engine, Snapshot};
