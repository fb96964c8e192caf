//! Gangs. Each way of asking for one is a *dialect*: a file here that yields a `GangSpec`.

mod record;
mod spec;
mod yunikorn;

pub use self::record::{Layout, RECORD, Record};
pub use self::spec::{GangSpec, STAND_IN, TaskGroup};
pub use self::yunikorn::{declared, is_declared};
