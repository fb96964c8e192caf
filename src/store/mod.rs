//! What no shim knows, kept durably: in a file, or in etcd.

mod accounts;
mod backend;
mod embedded;
mod etcd;
mod json;
mod log;
mod record;
mod rollouts;
mod shelf;

pub use accounts::{AccountStore, start_of_day};
pub(crate) use backend::Version;
pub use backend::{Backend, Batch, Entry, Write};
pub use embedded::Embedded;
pub use etcd::InEtcd;
pub use log::Log;
pub use record::{Change, Record};
pub use rollouts::{Filter, Retention, RolloutStore};
pub use shelf::Shelf;

/// The version of the stored format. A store of a later one is refused.
pub(crate) const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error("{0} belongs to another process; give each its own --data-dir")]
    InUse(String),
    #[error(
        "{place} has format {found}, and this release reads up to {FORMAT}; \
         it is left as it is, for a newer release"
    )]
    Newer { place: String, found: u64 },
    #[error("{place} is damaged ({cause}); it is left as it is, so restore a copy or move it away")]
    Damaged { place: String, cause: String },
    #[error("{place} has no room left: {cause}")]
    Full { place: String, cause: String },
    /// A write that fails in this way may have been made all the same.
    #[error("cannot use {place}: {cause}")]
    Unavailable { place: String, cause: String },
    #[error("this server is no longer the leader")]
    NotLeader,
    #[error("the stored rollout {0:?} is not as this server last saw it")]
    Conflict(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

fn check_format(place: &str, found: Option<u64>) -> Result<()> {
    let place = place.to_owned();
    match found {
        Some(1..=FORMAT) => Ok(()),
        Some(found) if found > FORMAT => Err(StoreError::Newer { place, found }),
        _ => Err(StoreError::Damaged { place, cause: "it names no format".into() }),
    }
}
