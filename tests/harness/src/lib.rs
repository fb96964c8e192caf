//! What the tests and benchmarks share: a server process, a shim that talks to it, and the
//! messages that they exchange.

pub mod hard;
mod messages;
mod pki;
pub mod rig;
pub mod router;
pub mod samples;
mod server;
mod shim;

use std::time::{Duration, Instant};

pub use allot::proto::{admin, si};
pub use messages::*;
pub use pki::*;
pub use server::*;
pub use shim::*;
pub use tonic::Code;

/// Only a broken server takes this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, future).await;
    outcome.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A `queues.yaml` whose root has these children, each a YAML flow mapping.
pub fn queues(children: &[&str]) -> String {
    let root = format!("{{name: root, submitacl: '*', queues: [{}]}}", children.join(", "));
    format!("partitions:\n  - name: default\n    queues: [{root}]\n")
}
