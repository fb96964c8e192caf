//! Sizes and fingerprints of what is sent.

use std::hash::{DefaultHasher, Hasher};

/// Well below the 4 MiB that gRPC servers take by default.
pub const REQUEST_BYTES: usize = 512 << 10;
/// For items that are all small, such as releases.
pub const REQUEST_ITEMS: usize = 1000;

/// Kept in place of a message, to tell whether it has changed.
pub fn fingerprint(parts: impl IntoIterator<Item = Vec<u8>>) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.into_iter().for_each(|part| hasher.write(&part));
    hasher.finish()
}
