//! Short ways to write requests and to read their answers.

use super::proto::compare::{Operand, Relation, Target};
use super::proto::request_op::Request;
use super::proto::response_op::Response;
use super::proto::*;

/// The first key after all that begin with `prefix`.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    match prefix.iter().rposition(|byte| *byte < u8::MAX) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat(),
        // etcd's name for the end of all keys.
        None => vec![0],
    }
}

impl Compare {
    pub fn absent(key: impl Into<Vec<u8>>) -> Self {
        Self::created_at(key, 0)
    }

    pub(crate) fn created_at(key: impl Into<Vec<u8>>, revision: i64) -> Self {
        Self::equal(key.into(), Target::Create, Operand::CreateRevision(revision))
    }

    /// Revision 0 stands for a key that is absent.
    pub fn modified_at(key: impl Into<Vec<u8>>, revision: i64) -> Self {
        Self::equal(key.into(), Target::Mod, Operand::ModRevision(revision))
    }

    pub fn holds(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self::equal(key.into(), Target::Value, Operand::Value(value.into()))
    }

    fn equal(key: Vec<u8>, target: Target, operand: Operand) -> Self {
        Self { result: Relation::Equal.into(), target: target.into(), key, operand: Some(operand) }
    }
}

impl RequestOp {
    pub fn get(key: impl Into<Vec<u8>>) -> Self {
        let range = RangeRequest { key: key.into(), ..Default::default() };
        Self { request: Some(Request::Range(range)) }
    }

    pub fn put(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self::put_leased(key, value, 0)
    }

    pub(crate) fn put_leased(
        key: impl Into<Vec<u8>>,
        value: impl Into<Vec<u8>>,
        lease: i64,
    ) -> Self {
        let put = PutRequest { key: key.into(), value: value.into(), lease };
        Self { request: Some(Request::Put(put)) }
    }

    pub fn delete(key: impl Into<Vec<u8>>) -> Self {
        let delete = DeleteRangeRequest { key: key.into(), range_end: Vec::new() };
        Self { request: Some(Request::DeleteRange(delete)) }
    }

    pub(crate) fn delete_prefix(prefix: impl Into<Vec<u8>>) -> Self {
        let key = prefix.into();
        let delete = DeleteRangeRequest { range_end: prefix_end(&key), key };
        Self { request: Some(Request::DeleteRange(delete)) }
    }
}

impl TxnResponse {
    /// The revision of what it wrote.
    pub fn revision(&self) -> i64 {
        self.header.map_or(0, |header| header.revision)
    }

    /// What its reads found, in their order.
    pub fn into_found(self) -> impl Iterator<Item = KeyValue> {
        self.responses.into_iter().flat_map(|operation| match operation.response {
            Some(Response::Range(range)) => range.kvs,
            _ => Vec::new(),
        })
    }
}
