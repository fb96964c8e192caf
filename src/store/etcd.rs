//! The backend in etcd, under a prefix.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Batch, Entry, FORMAT, Result, StoreError, Version, Write, check_format};
use crate::etcd::proto::{request_op, response_op};
use crate::etcd::{
    Compare, Etcd, EtcdError, KeyValue, RangeRequest, RequestOp, Term, TxnRequest, prefix_end,
};

/// By default etcd takes 128 operations, counting the outer ones and those of any one inner.
const OPERATIONS: usize = 64;
const FORMAT_KEY: &str = "format";

pub struct InEtcd {
    etcd: Etcd,
    prefix: String,
    place: String,
    term: Option<Arc<Term>>,
}

impl InEtcd {
    /// With a term, every write is conditional on its being the present one.
    pub async fn open(etcd: Etcd, prefix: &str, term: Option<Arc<Term>>) -> Result<Self> {
        let (prefix, place) = (format!("{prefix}/"), format!("the store {prefix}/ in etcd"));
        let store = Self { etcd, prefix, place, term };
        let format = loop {
            if let Some(format) = store.get(vec![FORMAT_KEY.into()]).await?.pop().flatten() {
                break format.value;
            }
            let ours = Batch::swap(FORMAT_KEY.into(), None, Some(FORMAT.to_string().into()));
            store.commit_each(vec![ours]).await?;
        };
        check_format(&store.place, String::from_utf8_lossy(&format).parse().ok())?;
        Ok(store)
    }

    pub(super) fn place(&self) -> &str {
        &self.place
    }

    fn full(&self, key: &str) -> Vec<u8> {
        format!("{}{key}", self.prefix).into()
    }

    fn entry(&self, found: KeyValue) -> Entry {
        let key = String::from_utf8_lossy(found.key.get(self.prefix.len()..).unwrap_or_default());
        Entry { key: key.into(), value: found.value, version: version(found.mod_revision) }
    }

    fn fault(&self, error: EtcdError) -> StoreError {
        let (place, cause) = (self.place.clone(), error.to_string());
        if error.cause.contains("database space exceeded") {
            return StoreError::Full { place, cause };
        }
        StoreError::Unavailable { place, cause }
    }

    pub(super) async fn get(&self, keys: Vec<String>) -> Result<Vec<Option<Entry>>> {
        // An etcd that is full refuses every transaction, but still answers a plain read.
        if let [key] = &keys[..] {
            let found = self.etcd.get(self.full(key)).await.map_err(|error| self.fault(error))?;
            return Ok(vec![found.map(|found| self.entry(found))]);
        }
        let mut entries = Vec::with_capacity(keys.len());
        for keys in keys.chunks(OPERATIONS) {
            let success = keys.iter().map(|key| RequestOp::get(self.full(key))).collect();
            let answer = self.etcd.txn(TxnRequest { success, ..TxnRequest::default() }).await;
            let found = answer.map_err(|error| self.fault(error))?.into_found();
            let mut found = found.map(|found| self.entry(found)).peekable();
            entries.extend(keys.iter().map(|key| found.next_if(|entry| entry.key == *key)));
        }
        Ok(entries)
    }

    pub(super) async fn scan(&self, prefix: &str, from: &str, limit: usize) -> Result<Vec<Entry>> {
        // To etcd, a limit of 0 is none.
        if limit == 0 {
            return Ok(Vec::new());
        }
        let request = RangeRequest {
            key: self.full(from.max(prefix)),
            range_end: prefix_end(&self.full(prefix)),
            limit: limit.try_into().unwrap_or(i64::MAX),
            ..RangeRequest::default()
        };
        let page = self.etcd.range(request).await.map_err(|error| self.fault(error))?;
        Ok(page.kvs.into_iter().map(|found| self.entry(found)).collect())
    }

    /// Each batch is a transaction inside one that checks the term.
    pub(super) async fn commit_each(&self, batches: Vec<Batch>) -> Result<Vec<Option<Version>>> {
        let mut outcomes = Vec::with_capacity(batches.len());
        let mut batches = batches.into_iter();
        while batches.len() > 0 {
            let count = fitting(batches.as_slice());
            let request = TxnRequest {
                compare: self.term.iter().map(|term| term.fence()).collect(),
                success: batches.by_ref().take(count).map(|batch| self.inner(batch)).collect(),
                failure: Vec::new(),
            };
            let answer = self.etcd.txn(request).await.map_err(|error| self.fault(error))?;
            if !answer.succeeded {
                self.term.iter().for_each(|term| term.end());
                return Err(StoreError::NotLeader);
            }
            outcomes.extend(answer.responses.iter().map(|inner| match &inner.response {
                Some(response_op::Response::Txn(inner)) if inner.succeeded => {
                    Some(version(answer.revision()))
                }
                _ => None,
            }));
        }
        Ok(outcomes)
    }

    fn inner(&self, batch: Batch) -> RequestOp {
        let compare = |(key, expected): (String, Option<Version>)| {
            Compare::modified_at(self.full(&key), expected.map_or(0, |it| it.0.cast_signed()))
        };
        let write = |write| match write {
            Write::Put(key, value) => RequestOp::put(self.full(&key), value),
            Write::Delete(key) => RequestOp::delete(self.full(&key)),
            Write::DeletePrefix(prefix) => RequestOp::delete_prefix(self.full(&prefix)),
        };
        let inner = TxnRequest {
            compare: batch.expects.into_iter().map(compare).collect(),
            success: batch.writes.into_iter().map(write).collect(),
            failure: Vec::new(),
        };
        RequestOp { request: Some(request_op::Request::Txn(inner)) }
    }
}

fn version(revision: i64) -> Version {
    Version(revision.cast_unsigned())
}

/// How many of these can share a request. etcd makes all its comparisons before
/// any write, so a batch must not follow one that writes what it names.
fn fitting(batches: &[Batch]) -> usize {
    let (mut bytes, mut keys, mut prefixes) = (0, BTreeSet::<&str>::new(), Vec::<&str>::new());
    let fit = batches.iter().take(OPERATIONS).take_while(|batch| {
        let expected = batch.expects.iter().map(|(key, _)| key.as_str());
        let named = expected.chain(batch.writes.iter().map(Write::key));
        let is_written = |key: &str| {
            keys.range(key..).next().is_some_and(|written| written.starts_with(key))
                || prefixes.iter().any(|prefix| key.starts_with(prefix))
        };
        let is_apart = !named.clone().any(is_written);
        bytes += named.map(str::len).sum::<usize>();
        for write in &batch.writes {
            keys.insert(write.key());
            match write {
                Write::Put(_, value) => bytes += value.len(),
                Write::DeletePrefix(prefix) => prefixes.push(prefix),
                Write::Delete(_) => {}
            }
        }
        is_apart && bytes <= Batch::MAX_BYTES
    });
    fit.count().max(1)
}
