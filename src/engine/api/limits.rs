//! How much the engine takes.

use std::time::Duration;

/// The least that a search for victims counts as.
const LOOKS_PER_SEARCH: u64 = 128;
/// Each GPU of an allocation is named in one message.
pub const GPUS_PER_NODE_MAX: usize = 4096;

/// The most that one partition takes. An item past a limit is rejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub resource_kinds: usize,
    /// Of all partitions together.
    pub pending_asks: usize,
    pub applications: usize,
    pub nodes: usize,
    pub queues: usize,
    /// No limit on input: how many of those who wait an event looks at, where it could be any
    /// number. The other bounds on one event's work are parts of this.
    pub turn: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            resource_kinds: 1024,
            pending_asks: 5_000_000,
            applications: 1_000_000,
            nodes: 500_000,
            queues: 100_000,
            turn: 128,
        }
    }
}

impl Limits {
    /// How many asks one command goes through. More than that are left for between placements.
    pub fn asks_at_once(&self) -> usize {
        8 * self.turn
    }

    /// How many nodes, queues and victims a search looks at before other work is served.
    pub(crate) fn looks_at_once(&self) -> u64 {
        32 * self.turn as u64
    }

    /// How many nodes with the mildest victims are compared, the newest work first.
    pub(crate) fn ties_compared(&self) -> usize {
        self.turn.div_ceil(2)
    }

    /// How long retries of preemption pause for a search that has looked at so many nodes, queues
    /// and victims. A second pays for eight turns of the shortest searches.
    pub(crate) fn pause_after(&self, looks: u64) -> Duration {
        let turns =
            looks.max(LOOKS_PER_SEARCH) as f64 / (LOOKS_PER_SEARCH * self.turn as u64) as f64;
        Duration::from_secs_f64(turns / 8.0)
    }
}
