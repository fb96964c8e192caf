//! A small client of etcd's v3 API, and the election of a leader through it.

mod client;
mod election;
mod requests;

pub(crate) mod proto {
    tonic::include_proto!("etcdserverpb");
}

pub use client::Etcd;
pub(crate) use client::{EtcdError, Lease};
pub use election::{Election, Term};
pub use proto::{Compare, RequestOp, TxnRequest};
pub(crate) use proto::{KeyValue, RangeRequest};
pub use requests::prefix_end;
