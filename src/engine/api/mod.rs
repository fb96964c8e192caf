//! All that the outside sees: commands go in, and decisions and views come out.

mod command;
mod constraints;
mod decision;
mod limits;
mod named;
mod time;
mod view;

pub use command::*;
pub use constraints::*;
pub use decision::*;
pub use limits::{GPUS_PER_NODE_MAX, Limits};
pub use time::Time;
pub use view::*;
