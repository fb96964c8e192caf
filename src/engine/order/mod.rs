//! Scheduling order: who stands where, and who is next.

mod line;
mod ranking;

pub(crate) use line::{BranchId, Class, Line, WaitId};
pub(crate) use ranking::{Key, Ranking, SeatId};
