//! TLS, identities and roles: for a server's ports, and for its clients.

mod address;
mod client;
mod guard;
mod identities;
mod listener;
mod pem;
mod roles;
mod settings;

pub use client::{Connection, Credentials};
pub(crate) use listener::{Listener, Peer};
pub(crate) use roles::{Access, Caller, Role, Table};
pub use settings::{Security, Settings};

#[allow(deprecated, reason = "tonic and kube use ring too, and two providers make them panic")]
pub fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    std::sync::Arc::new(rustls::crypto::ring::default_provider())
}
