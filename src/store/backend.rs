//! Ordered keys with versioned values, changed by conditional batches.

use std::sync::Arc;

use super::{Embedded, InEtcd, Result};

const ENTRIES_PER_SCAN: usize = 8;

/// Rises with each write of a key, also after the key was deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub version: Version,
}

#[derive(Clone, Debug)]
pub enum Write {
    Put(String, Vec<u8>),
    Delete(String),
    DeletePrefix(String),
}

impl Write {
    /// Or its prefix.
    pub(super) fn key(&self) -> &str {
        let (Self::Put(key, _) | Self::Delete(key) | Self::DeletePrefix(key)) = self;
        key
    }
}

/// Applied whole if all that it expects is so, and otherwise not at all.
/// It writes each key once at most.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    /// `None` expects the key to be absent.
    pub expects: Vec<(String, Option<Version>)>,
    pub writes: Vec<Write>,
}

impl Batch {
    /// So much fits one request to an etcd with default settings, in up to 64 writes.
    pub(crate) const MAX_BYTES: usize = 1 << 20;

    /// Sets a key, or with no value deletes it, if its version is `expected`.
    pub fn swap(key: String, expected: Option<Version>, value: Option<Vec<u8>>) -> Self {
        let write = match value {
            Some(value) => Write::Put(key.clone(), value),
            None => Write::Delete(key.clone()),
        };
        Self { expects: vec![(key, expected)], writes: vec![write] }
    }
}

#[derive(Clone)]
pub enum Backend {
    Embedded(Arc<Embedded>),
    Etcd(Arc<InEtcd>),
}

impl From<Embedded> for Backend {
    fn from(embedded: Embedded) -> Self {
        Self::Embedded(Arc::new(embedded))
    }
}

impl From<InEtcd> for Backend {
    fn from(etcd: InEtcd) -> Self {
        Self::Etcd(Arc::new(etcd))
    }
}

impl Backend {
    /// Whether other processes may write to it too.
    pub(crate) fn is_shared(&self) -> bool {
        matches!(self, Self::Etcd(_))
    }

    /// Where it is, for messages.
    pub fn place(&self) -> &str {
        match self {
            Self::Embedded(file) => file.place(),
            Self::Etcd(etcd) => etcd.place(),
        }
    }

    pub async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Entry>>> {
        match self {
            Self::Embedded(file) => file.off_thread(move |file| file.get(keys)).await,
            Self::Etcd(etcd) => etcd.get(keys).await,
        }
    }

    /// Up to `limit` entries under a prefix, in key order, from after the key `after`.
    pub async fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let from = after.map_or_else(|| prefix.to_owned(), |after| format!("{after}\0"));
        let prefix = prefix.to_owned();
        match self {
            Self::Embedded(file) => {
                file.off_thread(move |file| file.scan(&prefix, &from, limit)).await
            }
            Self::Etcd(etcd) => etcd.scan(&prefix, &from, limit).await,
        }
    }

    /// Visits every entry under a prefix, from after the key `after`, and holds only a few at a time.
    pub(super) async fn for_each(
        &self,
        prefix: &str,
        mut after: Option<String>,
        mut visit: impl FnMut(&Entry) -> Result<()>,
    ) -> Result<()> {
        loop {
            let entries = self.scan(prefix, after.as_deref(), ENTRIES_PER_SCAN).await?;
            entries.iter().try_for_each(&mut visit)?;
            let Some(last) = entries.last() else { return Ok(()) };
            after = Some(last.key.clone());
        }
    }

    /// The version of what it wrote, or `None` if something was not as expected.
    /// It is durable once this returns.
    pub async fn commit(&self, batch: Batch) -> Result<Option<Version>> {
        Ok(self.commit_each(vec![batch]).await?.pop().flatten())
    }

    /// Commits each in turn, but with shared syncs or round trips. Each wins or loses alone.
    pub async fn commit_each(&self, batches: Vec<Batch>) -> Result<Vec<Option<Version>>> {
        match self {
            Self::Embedded(file) => file.off_thread(move |file| file.commit_each(&batches)).await,
            Self::Etcd(etcd) => etcd.commit_each(batches).await,
        }
    }
}
