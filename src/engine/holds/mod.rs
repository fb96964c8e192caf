//! The owner of holds: room and quota that are kept for a reservation, a preemption or a rollout.

mod hold;
mod places;
mod state;

pub(crate) use hold::{Hold, HoldKind, Outlook};
pub(crate) use places::Place;
pub(crate) use state::Holds;
