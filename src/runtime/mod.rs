//! One thread for each shim, which owns its engine: inbox, outbox and timers.

mod clock;
mod driver;
mod foresight;
mod journal;
mod memory;
mod outbox;
mod pages;
mod registry;
pub(crate) mod reload;
mod shim;
mod tenure;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use clock::Clock;

pub(crate) use journal::{Journal, Stats, WAIT_BUCKETS};
pub use memory::MemoryBudget;
pub(crate) use outbox::{Attachment, Lane, Taken};
pub use outbox::{Closed, Outgoing};
pub(crate) use pages::{Pages, QueryError};
pub(crate) use registry::{LookupError, RegisterError, Registration};
pub use registry::{MAX_SHIMS, Registry};
pub(crate) use shim::{ConfigSource, ConfigState, Input, Intake, Part, Shim};
pub(crate) use tenure::Tenure;

/// A fault in one shim's thread must not spread through a lock that it held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
