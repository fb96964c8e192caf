//! All that the outside sees: commands go in, and decisions and views come out.

mod account;
mod command;
mod constraints;
mod control;
mod decision;
mod limits;
mod named;
mod time;
mod view;

pub use account::*;
pub use command::*;
pub use constraints::*;
pub use control::*;
pub use decision::*;
pub use limits::{GPUS_PER_NODE_MAX, Limits};
pub use time::Time;
pub use view::*;
