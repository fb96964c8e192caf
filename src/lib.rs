//! Allot is a cluster scheduler that runs as a gRPC server.
//!
//! Programs use it through its protocol, HTTP routes and command line. This
//! library has no public Rust API: its modules are reachable only so that the
//! binary, the tests and the benchmarks can share them, and they change freely.

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod etcd;
#[doc(hidden)]
pub mod federation;
#[doc(hidden)]
pub mod forecast;
#[doc(hidden)]
pub mod grpc;
mod http;

mod policy;
#[doc(hidden)]
pub mod proto;
#[doc(hidden)]
pub mod records;
#[doc(hidden)]
pub mod resource;
#[doc(hidden)]
pub mod rollout;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod security;
#[doc(hidden)]
pub mod serving;
#[doc(hidden)]
pub mod simulate;
#[doc(hidden)]
pub mod store;
mod text;
