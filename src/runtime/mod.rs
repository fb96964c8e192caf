//! One thread for each shim, which owns its engine: inbox, outbox and timers.

mod clock;
mod driver;
mod journal;
mod outbox;
mod pages;
mod registry;
pub mod reload;
mod shim;
mod tenure;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use clock::Clock;
pub use journal::{EventPage, Journal, Stats, WAIT_BUCKETS};
pub use outbox::{Attachment, Closed, Lane, Outgoing, Taken};
pub use pages::{Pages, QueryError};
pub use registry::{LookupError, MAX_SHIMS, RegisterError, Registration, Registry};
pub use shim::{ConfigSource, ConfigState, Input, Intake, Part, Shim};
pub(crate) use tenure::Tenure;

/// A fault in one shim's thread must not spread through a lock that it held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
