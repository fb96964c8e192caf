//! Rolling updates that keep their place.
//!
//! A [`Controller`] decides, with no I/O. For each active rollout a runner
//! carries that out in a fixed order: the engine keeps a place, the store
//! records the step, and only then is the shim instructed.

mod advance;
mod controller;
mod course;
mod fleet;
mod link;
mod places;
mod plan;
mod runner;
mod start;
mod supervisor;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use controller::Turn;
pub use controller::{Cause, Controller, Ended};
pub use fleet::Fleet;
pub(crate) use link::{Link, Notice};
pub(crate) use plan::Invalid;
pub use plan::{Plan, layout_of};
pub use supervisor::Rollouts;
pub(crate) use supervisor::Supervisor;

use crate::config::DEFAULT_PARTITION;
use crate::proto::admin as pb;
use crate::resource::Name;
use crate::runtime::{Closed, LookupError};
use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum RolloutError {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Ended(#[from] Ended),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Shim(#[from] LookupError),
    #[error(transparent)]
    Closed(#[from] Closed),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Exists(String),
    /// It may work once something else has changed.
    #[error("{0}")]
    NotReady(String),
}

impl RolloutError {
    pub fn unknown(key: &str) -> Self {
        Self::NotFound(format!("there is no rollout {key:?}"))
    }
}

/// An application, among those of all shims.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Subject {
    shim: Name,
    partition: Name,
    application: Name,
}

impl Subject {
    fn new(shim: &str, partition: &str, application: &str) -> Self {
        let partition = partition_name(shim, partition).into();
        Self { shim: shim.into(), partition, application: application.into() }
    }

    fn of(summary: &pb::RolloutSummary) -> Self {
        Self::new(&summary.shim, &summary.partition, &summary.application)
    }
}

/// The one spelling of a partition, since the engine takes several.
pub(crate) fn partition_name(shim: &str, partition: &str) -> String {
    match partition.strip_prefix(&format!("[{shim}]")).unwrap_or(partition) {
        "" => DEFAULT_PARTITION.into(),
        name => name.to_ascii_lowercase(),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
