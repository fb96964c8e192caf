//! Pure conversions between `si.v1` messages and the engine's types.

mod constraints;
mod inbound;
pub mod limits;
mod outbound;
mod split;

pub use inbound::{Inbound, bare_partition};
pub use outbound::{Reply, reply_length, resource};
pub use split::{Parts, Update, WHOLE_BYTES};
