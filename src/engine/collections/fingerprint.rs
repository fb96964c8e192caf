//! Hashes that decisions may depend on.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

/// The same in every run.
pub(crate) fn fingerprint(of: impl Hash) -> u64 {
    FixedState::default().hash_one(of)
}
