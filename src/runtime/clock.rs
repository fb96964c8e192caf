//! Unix time that never runs backwards.

use std::time::{Instant, SystemTime};

use crate::engine::Time;

/// Reads the wall clock once, and counts on from there.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Time,
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { origin: Time(0) + unix, started: Instant::now() }
    }

    pub fn now(&self) -> Time {
        self.origin + self.started.elapsed()
    }
}
