//! What the shim is writing to the API server.

mod binds;
mod checks;
mod reports;
mod stand_ins;

pub use self::binds::{Binds, volumes_failed, volumes_timed_out, wait_again};
pub use self::reports::Reports;
pub use self::stand_ins::StandIns;
