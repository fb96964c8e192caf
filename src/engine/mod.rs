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
pub use inspect::{AuditCursor, PendingAsk, Standing};
pub use partition::{Engine, Snapshot};
