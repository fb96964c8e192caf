//! A small client of etcd's v3 API, and the election of a leader through it.

mod client;
mod election;
mod requests;

pub mod proto {
    tonic::include_proto!("etcdserverpb");
}

pub use client::{Etcd, EtcdError, Lease};
pub use election::{Election, Term};
pub use proto::{Compare, KeyValue, RangeRequest, RequestOp, TxnRequest, TxnResponse};
pub use requests::prefix_end;
