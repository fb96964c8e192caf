//! What the shim is writing to the API server.

mod binds;
mod checks;
mod claims;
mod groups;
mod launches;
mod reports;
mod stand_ins;

pub use self::binds::{Binds, claims_failed, volumes_failed, volumes_timed_out, wait_again};
pub use self::claims::unreserve;
pub use self::groups::{plan_group_status, update_group_status};
pub use self::launches::launch;
pub use self::reports::Reports;
pub use self::stand_ins::StandIns;
