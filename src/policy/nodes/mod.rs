//! The order in which nodes are tried, from a node's weighted usage in billionths.

mod binpacking;
mod fair;

use super::table::policies;

policies! {
    /// `nodesortpolicy.type`
    NodePolicy: i64 => i64 {
        Fair => fair,
        Binpacking => binpacking,
    }
}

impl NodePolicy {
    /// Whether an empty node goes before a full one.
    pub(crate) fn spreads(self) -> bool {
        self.key(0) < self.key(1_000_000_000)
    }
}
