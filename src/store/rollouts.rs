//! The rollouts in a backend. Every summary is in memory, as are the active
//! rollouts and those that were read last, so one process at a time may use it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use foldhash::HashMap;
use prost::Message;

use super::record::{HEADS, Head};
use super::{Backend, Batch, Change, Entry, Record, Result, StoreError, Version, Write};
use crate::proto::admin as pb;

/// Of the rollouts that have ended, by their stored size.
const CACHED_BYTES: u64 = 16 << 20;
const HEADS_PER_SCAN: usize = 1000;
const PARTS_PER_BATCH: usize = 3;

pub struct RolloutStore {
    backend: Backend,
    index: RwLock<Index>,
    last_number: AtomicU64,
}

#[derive(Default)]
struct Index {
    slots: HashMap<String, Slot>,
    by_number: BTreeMap<u64, String>,
    /// The ended rollouts that were put in memory, oldest first, with their sizes.
    cached: VecDeque<(String, u64)>,
    cached_bytes: u64,
}

#[derive(Clone)]
struct Slot {
    head: Head,
    version: Version,
    record: Option<Arc<Record>>,
}

/// An empty field matches everything.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub shim: String,
    pub partition: String,
    pub application: String,
    pub states: Vec<pb::RolloutState>,
    pub user: String,
}

/// How much is kept of the rollouts that have ended.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub per_application: usize,
    pub age: Duration,
}

impl Filter {
    fn matches(&self, summary: &pb::RolloutSummary) -> bool {
        let fields = [
            (&self.shim, &summary.shim),
            (&self.partition, &summary.partition),
            (&self.application, &summary.application),
            (&self.user, &summary.user),
        ];
        fields.iter().all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
            && (self.states.is_empty() || self.states.contains(&summary.state()))
    }
}

impl Index {
    fn insert(&mut self, key: &str, slot: Slot) {
        if slot.record.is_some() && !slot.head.is_active() {
            while self.cached_bytes > CACHED_BYTES
                && let Some((oldest, bytes)) = self.cached.pop_front()
            {
                self.cached_bytes -= bytes;
                if let Some(slot) =
                    self.slots.get_mut(&oldest).filter(|slot| !slot.head.is_active())
                {
                    slot.record = None;
                }
            }
            self.cached.push_back((key.to_owned(), slot.head.bytes));
            self.cached_bytes += slot.head.bytes;
        }
        self.remove(key);
        self.by_number.insert(slot.head.number, key.to_owned());
        self.slots.insert(key.to_owned(), slot);
    }

    fn remove(&mut self, key: &str) {
        if let Some(slot) = self.slots.remove(key) {
            self.by_number.remove(&slot.head.number);
        }
    }

    fn newest_first(&self, before: u64) -> impl Iterator<Item = (u64, &pb::RolloutSummary)> {
        let keys = self.by_number.range(..before).rev();
        keys.filter_map(|(number, key)| {
            Some((*number, self.slots.get(key)?.head.summary.as_ref()?))
        })
    }
}

impl RolloutStore {
    /// Reads every summary and every active rollout. It writes nothing to a damaged store.
    pub async fn open(backend: Backend) -> Result<Self> {
        let store = Self { backend, index: RwLock::default(), last_number: AtomicU64::new(0) };
        let (mut after, mut unfinished) = (None, Vec::new());
        loop {
            let page = store.backend.scan(HEADS, after.as_deref(), HEADS_PER_SCAN).await?;
            for entry in &page {
                unfinished.extend(store.adopt(entry).await?);
            }
            if page.len() < HEADS_PER_SCAN {
                break;
            }
            after = page.into_iter().next_back().map(|entry| entry.key);
        }
        if !unfinished.is_empty() {
            store.backend.commit_each(unfinished).await?;
        }
        Ok(store)
    }

    /// Indexes a stored head. For a rollout whose first write did not finish, returns its removal.
    async fn adopt(&self, entry: &Entry) -> Result<Option<Batch>> {
        let key = entry.key.strip_prefix(HEADS).unwrap_or_default();
        let head = Head::decode(&*entry.value).map_err(|error| self.damaged(key, error))?;
        self.last_number.fetch_max(head.number, Ordering::Relaxed);
        if head.number == 0 || head.summary.as_ref().is_some_and(|summary| summary.key != key) {
            return Err(self.damaged(key, "its head is not its own"));
        }
        if head.summary.is_none() {
            return Ok(Some(removal(key, &head, entry.version)));
        }
        let record = if head.is_active() { Some(self.load(key, &head).await?) } else { None };
        self.write().insert(key, Slot { head, version: entry.version, record });
        Ok(None)
    }

    /// Reads one rollout again, to learn what has come of a write that failed.
    pub async fn refresh(&self, key: &str) -> Result<Option<Arc<Record>>> {
        match self.backend.get(vec![Head::key(key)]).await?.pop().flatten() {
            Some(entry) => {
                if let Some(unfinished) = self.adopt(&entry).await? {
                    self.backend.commit(unfinished).await?;
                }
            }
            None => self.write().remove(key),
        }
        self.fetch(key).await
    }

    /// Fails with [`StoreError::Conflict`] if the key is taken.
    pub async fn create(
        &self,
        plan: pb::RolloutPlan,
        previous: pb::InstanceLayout,
        first: Change,
    ) -> Result<Arc<Record>> {
        let (summary, mut body) = split(first);
        (body.plan, body.previous) = (Some(plan), Some(previous));
        let (key, number) = (&summary.key, self.last_number.fetch_add(1, Ordering::Relaxed) + 1);
        let mut head = Head { number, ..Head::default() };
        let unfinished = head.clone();
        let parts = head.extend(summary.clone(), &body);
        // Parts that are written ahead need a head, by which to be found after a crash.
        let mut version = None;
        if parts.len() > PARTS_PER_BATCH {
            version = Some(self.commit(key, None, &unfinished, Vec::new()).await?);
        }
        let version = self.commit(key, version, &head, parts).await?;
        let record = Arc::new(Record::new(summary.clone(), body));
        self.write().insert(key, Slot { head, version, record: Some(Arc::clone(&record)) });
        Ok(record)
    }

    /// Adds to a rollout's history, all or nothing. A rollout has one writer at a time.
    pub async fn append(&self, change: Change) -> Result<Arc<Record>> {
        let (summary, body) = split(change);
        let key = &summary.key;
        let conflict = || StoreError::Conflict(key.clone());
        let Slot { mut head, version, record } = self.slot(key).ok_or_else(conflict)?;
        let record = match record {
            Some(record) => record,
            None => self.load(key, &head).await?,
        };
        let parts = head.extend(summary.clone(), &body);
        let version = self.commit(key, Some(version), &head, parts).await?;
        let record = Arc::new(record.extended(summary.clone(), body));
        self.write().insert(key, Slot { head, version, record: Some(Arc::clone(&record)) });
        Ok(record)
    }

    /// Parts that do not fit one batch go ahead. They count once the head does.
    async fn commit(
        &self,
        key: &str,
        expected: Option<Version>,
        head: &Head,
        mut parts: Vec<Write>,
    ) -> Result<Version> {
        let send = async |writes| {
            let batch = Batch { expects: vec![(Head::key(key), expected)], writes };
            self.backend.commit(batch).await?.ok_or_else(|| StoreError::Conflict(key.to_owned()))
        };
        while parts.len() > PARTS_PER_BATCH {
            send(parts.drain(..PARTS_PER_BATCH).collect()).await?;
        }
        parts.push(Write::Put(Head::key(key), head.encode_to_vec()));
        send(parts).await
    }

    /// The rollout if it is in memory, as every active one is.
    pub fn cached(&self, key: &str) -> Option<Arc<Record>> {
        self.read().slots.get(key)?.record.clone()
    }

    pub async fn fetch(&self, key: &str) -> Result<Option<Arc<Record>>> {
        match self.cached(key) {
            Some(record) => Ok(Some(record)),
            // Boxed, so that a warm fetch does not pay for the size of a cold one.
            None => Box::pin(self.fetch_cold(key)).await,
        }
    }

    /// Reads from the backend whatever is in memory.
    pub async fn fetch_cold(&self, key: &str) -> Result<Option<Arc<Record>>> {
        let Some(slot) = self.slot(key) else { return Ok(None) };
        let loaded = self.load(key, &slot.head).await;
        let mut index = self.write();
        let Some(now) = index.slots.get(key).filter(|now| now.head.number == slot.head.number)
        else {
            return Ok(None);
        };
        let record = loaded?;
        if now.version == slot.version && now.record.is_none() {
            index.insert(key, Slot { record: Some(Arc::clone(&record)), ..slot });
        }
        Ok(Some(record))
    }

    async fn load(&self, key: &str, head: &Head) -> Result<Arc<Record>> {
        let parts = self.backend.scan(&head.parts_prefix(), None, head.parts as usize).await?;
        let pieces: Vec<&[u8]> =
            parts.iter().map(|part| &*part.value).chain([&*head.tail]).collect();
        let bytes = pieces.concat();
        if bytes.len() as u64 != head.bytes {
            return Err(
                self.damaged(key, format!("it has {} of {} bytes", bytes.len(), head.bytes))
            );
        }
        let body = pb::Rollout::decode(&*bytes).map_err(|error| self.damaged(key, error))?;
        Ok(Arc::new(Record::new(head.summary.clone().unwrap_or_default(), body)))
    }

    pub fn summary(&self, key: &str) -> Option<pb::RolloutSummary> {
        self.read().slots.get(key)?.head.summary.clone()
    }

    /// A page, the newest first, and the `from` of the next.
    pub fn list(
        &self,
        filter: &Filter,
        from: Option<u64>,
        limit: usize,
    ) -> (Vec<pb::RolloutSummary>, Option<u64>) {
        let index = self.read();
        let all = index.newest_first(from.map_or(u64::MAX, |from| from.saturating_add(1)));
        let mut matching = all.filter(|(_, summary)| filter.matches(summary));
        let page = matching.by_ref().take(limit).map(|(_, summary)| summary.clone()).collect();
        (page, matching.next().map(|(number, _)| number))
    }

    pub fn active(&self) -> Vec<Arc<Record>> {
        let index = self.read();
        let slots = index.by_number.values().filter_map(|key| index.slots.get(key));
        slots.filter(|slot| slot.head.is_active()).filter_map(|slot| slot.record.clone()).collect()
    }

    /// Deletes those of these rollouts that have ended, and counts them.
    pub async fn delete(&self, keys: Vec<String>) -> Result<usize> {
        let ended = |key: String| {
            let slot = self.slot(&key).filter(|slot| !slot.head.is_active())?;
            Some((removal(&key, &slot.head, slot.version), key))
        };
        let (removals, keys): (Vec<Batch>, Vec<String>) =
            keys.into_iter().filter_map(ended).unzip();
        if keys.is_empty() {
            return Ok(0);
        }
        let mut deleted = 0;
        for (key, outcome) in keys.iter().zip(self.backend.commit_each(removals).await?) {
            match outcome {
                Some(_) => self.write().remove(key),
                None => drop(self.refresh(key).await?),
            }
            deleted += usize::from(outcome.is_some());
        }
        Ok(deleted)
    }

    pub async fn delete_all(&self) -> Result<usize> {
        let keys = self.read().slots.keys().cloned().collect();
        self.delete(keys).await
    }

    /// Deletes what has ended and is past the retention. `now` is in Unix nanoseconds.
    pub async fn prune(&self, now: i64, retention: Retention) -> Result<usize> {
        let oldest = now.saturating_sub(retention.age.as_nanos().try_into().unwrap_or(i64::MAX));
        let mut keys = Vec::new();
        {
            let (index, mut counts) = (self.read(), HashMap::<_, usize>::default());
            let summaries = index.newest_first(u64::MAX).map(|(_, summary)| summary);
            for ended in summaries.filter(|summary| !summary.state().is_active()) {
                let count =
                    counts.entry((&ended.shim, &ended.partition, &ended.application)).or_default();
                *count += 1;
                if *count > retention.per_application || ended.changed_at < oldest {
                    keys.push(ended.key.clone());
                }
            }
        }
        self.delete(keys).await
    }

    fn slot(&self, key: &str) -> Option<Slot> {
        self.read().slots.get(key).cloned()
    }

    fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Index> {
        self.index.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn damaged(&self, key: &str, cause: impl std::fmt::Display) -> StoreError {
        let cause = format!("rollout {key:?}: {cause}");
        StoreError::Damaged { place: self.backend.place().to_owned(), cause }
    }
}

fn split(change: Change) -> (pb::RolloutSummary, pb::Rollout) {
    let Change { summary, events, instance_events } = change;
    (summary, pb::Rollout { events, instance_events, ..pb::Rollout::default() })
}

fn removal(key: &str, head: &Head, version: Version) -> Batch {
    let mut batch = Batch::swap(Head::key(key), Some(version), None);
    batch.writes.push(Write::DeletePrefix(head.parts_prefix()));
    batch
}
