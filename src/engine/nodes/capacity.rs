//! The ways to count a node's room.

/// Which of a node's room counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Capacity {
    /// Neither used nor held.
    Unheld,
    Free,
    /// Unheld, once the shim has confirmed every release.
    AfterReleases,
    /// All but what foreign allocations use, since those may never end.
    WhenEmpty,
    Whole,
}
