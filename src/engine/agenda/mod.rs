//! The owner of what comes next: who stands in line, who is parked and for what, and the timers.

mod doubts;
mod lending;
mod retries;
mod state;
mod ticket;
mod timers;
mod waits;
mod waking;

pub(crate) use state::Agenda;
pub(crate) use ticket::{Demand, Demands, LaneKey, LineKind, Site, Ticket, Work};
pub(crate) use waits::{Block, Classes, Condition, Conditions, GateBlock, Obstacle, Parking, Wait};
pub(crate) use waking::{Offer, Rooms};
