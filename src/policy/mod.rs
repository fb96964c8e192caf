//! The orders that a queue file can name: of applications in a leaf, and of nodes.
//!
//! Each is a pure function from facts to a key, where lower goes first.

mod applications;
mod keys;
mod nodes;
mod table;

pub use applications::SortPolicy;
pub(crate) use keys::{ApplicationFacts, QueueFacts, priority_key, ratio, with_past_use};
pub use nodes::NodePolicy;
