//! The owner of queues, applications and asks, with their quotas and the totals of the gate.

mod application;
mod ask;
mod charges;
mod controls;
mod estimates;
mod gang;
mod gangs;
mod gate;
mod life_cycle;
mod limits;
mod memory;
mod meter;
mod queue;
mod queue_tree;
mod run_times;
mod splits;
mod stale;
mod state;
mod sweep;
mod totals;
mod usage;
mod users;

pub(crate) use application::{Application, Finished, Stage};
pub(crate) use ask::{Ask, AskMarks, AskState, Placement};
pub(crate) use gang::Gang;
pub(crate) use memory::{ApplicationMemory, LedgerMemory};
pub(crate) use queue::{Queue, Quota, QuotaOwner};
pub(crate) use state::Ledger;
pub(crate) use sweep::Fate;
