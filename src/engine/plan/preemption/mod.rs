//! Plans preemptions.
//!
//! `scope` says whose work may be taken, and `victims` takes it on trial. `choice` picks the
//! mildest victims for one node, `quotas` for a `max`, `cheapest` the nodes for one shape, and `room`
//! those that let a ticket start. `search` tries `shortlists` first, which many tickets share.
//! `progress` cuts a long search into slices. `moves` takes only victims that can run elsewhere.

mod census;
mod cheapest;
mod choice;
mod exact;
mod for_ticket;
mod glance;
mod moves;
mod outsider;
mod over_max;
mod progress;
mod quotas;
mod reclaimed;
mod room;
mod scope;
mod search;
mod shortlists;
mod stand_in;
mod surplus;
mod victims;

pub(crate) use for_ticket::{Outcome, plan};
pub(crate) use moves::place_for;
pub(crate) use over_max::plan_over_max;
pub(crate) use scope::is_full;
pub(crate) use shortlists::Shortlists;
pub(crate) use stand_in::StandIn;
pub(crate) use victims::Evictions;
