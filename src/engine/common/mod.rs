//! What the owners have in common: ids, the context of a call, and the changes that they report.

mod budgets;
mod cached;
mod change;
mod context;
mod ids;
mod victim_class;

pub(crate) use cached::Cached;
pub(crate) use change::{Change, Passage, Timer, WakeCause};
pub(crate) use context::Context;
pub(crate) use ids::*;
pub(crate) use victim_class::VictimClass;
