//! The containers that the engine is built from.

mod arena;
mod fingerprint;
mod interner;
mod line;
mod multiset;
mod ordered_set;
mod ranking;
mod side_table;
mod sign;
mod sorted_deque;
mod steps;

pub(crate) use arena::{Arena, Id, id, indexed};
pub(crate) use fingerprint::fingerprint;
pub(crate) use interner::Interner;
pub(crate) use line::{BlockClass, BranchId, Line, WaitId};
pub(crate) use multiset::Multiset;
pub(crate) use ranking::{Key, Order, RankId, Ranking};
pub(crate) use side_table::{MarkedIds, SideTable};
pub(crate) use sign::Sign;
pub(crate) use sorted_deque::SortedDeque;
pub use steps::{Steps, steps_taken};
pub(crate) use steps::{count_step, for_victims};
