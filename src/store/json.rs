//! Records that are stored as JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::{Backend, Batch, Entry, Result, StoreError, Write};

/// A shim's id may have any character, and a key may not.
pub(super) fn shim_key(shim: &str) -> String {
    format!("{:x}", Sha256::digest(shim))
}

pub(super) fn put(key: String, record: &impl Serialize) -> Batch {
    let value = serde_json::to_vec(record).expect("names and numbers are JSON");
    Batch { expects: Vec::new(), writes: vec![Write::Put(key, value)] }
}

pub(super) fn decode<T: DeserializeOwned>(backend: &Backend, entry: &Entry) -> Result<T> {
    serde_json::from_slice(&entry.value).map_err(|error| StoreError::Damaged {
        place: backend.place().to_owned(),
        cause: format!("{}: {error}", entry.key),
    })
}
