//! The owner of queues, applications and asks, with their quotas and the totals of the gate.

mod application;
mod ask;
mod gang;
mod gangs;
mod gate;
mod life_cycle;
mod queue;
mod queue_tree;
mod state;
mod totals;
mod users;

pub(crate) use application::{Application, Finished};
pub(crate) use ask::{Ask, AskState, Placement};
pub(crate) use queue::{Queue, Quota, QuotaOwner};
pub(crate) use state::Ledger;
