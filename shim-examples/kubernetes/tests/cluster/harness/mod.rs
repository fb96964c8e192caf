mod allot;
mod devices;
mod kinds;
mod kubelet;
mod objects;
mod plane;
mod process;
#[expect(unused_imports, reason = "tests use only the admin API")]
#[path = "../../../src/proto.rs"]
pub mod proto;
mod storage;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::allot::*;
pub use self::devices::*;
pub use self::kinds::*;
pub use self::objects::*;
pub use self::plane::*;
pub use self::process::*;
pub use self::storage::*;

pub const PATIENCE: Duration = Duration::from_secs(150);

/// `DIFFERENTIAL_SEEDS` is a count, or `FIRST..END`.
pub fn seeds(default: u64) -> std::ops::Range<u64> {
    let text = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or(default.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Waits for `Ok`. The last `Err` says how far things got.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        match look().await {
            Ok(found) => return found,
            Err(state) => assert!(started.elapsed() < PATIENCE, "gave up until {what}: {state}"),
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(Duration::from_millis(200));
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(()).ok_or_else(String::new)).await;
}
