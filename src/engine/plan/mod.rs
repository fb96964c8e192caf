//! The planners. Each reads the owners and returns a plan, or the reason why there is none.
//! None changes anything that outlasts the call.

mod close;
pub(crate) mod covered;
pub(crate) mod demand;
pub(crate) mod escalation;
pub(crate) mod fit;
pub(crate) mod gang;
pub(crate) mod gate;
pub(crate) mod harm;
pub(crate) mod keys;
pub(crate) mod loans;
pub(crate) mod models;
mod outlook;
pub(crate) mod overdue;
mod packing;
pub(crate) mod parking;
pub(crate) mod place;
pub(crate) mod precedence;
pub(crate) mod preemption;
pub(crate) mod proxy;
mod quota_stays;
pub(crate) mod reservation;
mod rights;
mod rooms;
mod rounding;
pub(crate) mod shares;
mod sites;
pub(super) mod soonest;
pub(crate) mod stuck;
mod view;

pub(crate) use rooms::CurrentRooms;
pub(crate) use view::{Scene, View};
