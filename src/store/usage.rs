//! What the queues and users of each shim have used in the past.
//!
//! Each save of a shim is a new generation of keys. The older ones go once it is whole.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Backend, Batch, Result, StoreError, Write};
use crate::engine::{PastUsage, Time};
use crate::resource::Name;

const PREFIX: &str = "usage/";
const PARTS_PER_SCAN: usize = 8;
/// A part holds about this much of names.
const PART_BYTES: usize = 64 << 10;
const BYTES_BESIDE_NAMES: usize = 128;

pub struct UsageStore {
    backend: Backend,
    /// The numbers of each shim's generations, the oldest first.
    generations: BTreeMap<Name, Vec<u64>>,
}

#[derive(Serialize, Deserialize)]
struct Part {
    shim: Name,
    generation: u64,
    accounts: Vec<Account>,
}

#[derive(Serialize, Deserialize)]
struct Account {
    partition: Name,
    queue: Name,
    user: Name,
    share: f64,
    half_life_nanos: u64,
    at_unix_nanos: u64,
}

impl From<&PastUsage> for Account {
    fn from(usage: &PastUsage) -> Self {
        let PastUsage { partition, queue, user, share, half_life, at } = usage.clone();
        let half_life_nanos = half_life.as_nanos().try_into().unwrap_or(u64::MAX);
        Self { partition, queue, user, share, half_life_nanos, at_unix_nanos: at.0 }
    }
}

impl From<Account> for PastUsage {
    fn from(
        Account { partition, queue, user, share, half_life_nanos, at_unix_nanos }: Account,
    ) -> Self {
        let half_life = Duration::from_nanos(half_life_nanos);
        Self { partition, queue, user, share, half_life, at: Time(at_unix_nanos) }
    }
}

fn prefix_of(shim: &str, generation: u64) -> String {
    format!("{PREFIX}{:x}/{generation:020}/", Sha256::digest(shim))
}

impl UsageStore {
    /// Returns what each shim has stored. After a save that was cut short an account may come
    /// twice, and the later counts.
    pub async fn open(backend: Backend) -> Result<(Self, BTreeMap<Name, Vec<PastUsage>>)> {
        let (mut generations, mut usage) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut after = None;
        loop {
            let entries = backend.scan(PREFIX, after.as_deref(), PARTS_PER_SCAN).await?;
            let Some(last) = entries.last() else {
                return Ok((Self { backend, generations }, usage));
            };
            after = Some(last.key.clone());
            for entry in entries {
                let part: Part =
                    serde_json::from_slice(&entry.value).map_err(|error| StoreError::Damaged {
                        place: backend.place().to_owned(),
                        cause: format!("{}: {error}", entry.key),
                    })?;
                let known = generations.entry(part.shim.clone()).or_default();
                known.extend((known.last() != Some(&part.generation)).then_some(part.generation));
                usage
                    .entry(part.shim)
                    .or_default()
                    .extend(part.accounts.into_iter().map(PastUsage::from));
            }
        }
    }

    /// Replaces what a shim has stored. It writes nothing for one that has no use and had none.
    pub async fn save(&mut self, shim: &Name, usage: &[PastUsage]) -> Result<()> {
        let known = self.generations.entry(shim.clone()).or_default();
        let generation = known.last().map_or(0, |last| last.saturating_add(1));
        // A write that fails may have been made all the same.
        known.extend((!usage.is_empty()).then_some(generation));
        let (mut accounts, mut parts) = (usage.iter().peekable(), 0);
        while accounts.peek().is_some() {
            let mut bytes = 0;
            let mut has_room = |it: &&PastUsage| {
                let has_room = bytes < PART_BYTES;
                bytes += it.partition.len() + it.queue.len() + it.user.len() + BYTES_BESIDE_NAMES;
                has_room
            };
            let accounts =
                std::iter::from_fn(|| accounts.next_if(&mut has_room)).map(Account::from).collect();
            let part = Part { shim: shim.clone(), generation, accounts };
            let value = serde_json::to_vec(&part).expect("names and numbers are JSON");
            let write = Write::Put(format!("{}{parts:06}", prefix_of(shim, generation)), value);
            self.backend.commit(Batch { expects: Vec::new(), writes: vec![write] }).await?;
            parts += 1;
        }
        while let Some(&old) = known.first().filter(|old| **old != generation) {
            let writes = vec![Write::DeletePrefix(prefix_of(shim, old))];
            self.backend.commit(Batch { expects: Vec::new(), writes }).await?;
            known.remove(0);
        }
        Ok(())
    }
}
