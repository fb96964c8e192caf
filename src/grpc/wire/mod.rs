//! Pure conversions between `si.v1` messages and the engine's types.

mod batch;
mod constraints;
mod inbound;
mod outbound;
mod split;

pub use batch::reply_length;
pub use inbound::Inbound;
pub(crate) use inbound::bare_partition;
pub use outbound::{encode_reply, resource, size};
pub use split::{Parts, Update, WHOLE_BYTES};
