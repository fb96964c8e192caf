//! Plans preemptions.
//!
//! `scope` says whose work may be taken, `victims` takes it on trial, and `room`
//! searches for the fewest and mildest victims that let a ticket start.

mod for_ticket;
mod over_max;
mod room;
mod scope;
mod victims;

pub(crate) use for_ticket::{Outcome, plan};
pub(crate) use over_max::plan_over_max;
pub(crate) use scope::is_full;
