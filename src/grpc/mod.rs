//! gRPC services, and the conversion between wire and engine types.

pub mod proto;
