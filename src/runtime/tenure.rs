//! What the runtime needs to know of an election.

use std::ops::Range;

/// One unbroken time in which this server, and no other, may decide.
pub trait Tenure: Send + Sync {
    /// The epochs that it may give to registrations. They are above those of every earlier tenure.
    fn epochs(&self) -> Range<u64>;
    /// Must be right even in a process that has just been woken from a long pause.
    fn is_current(&self) -> bool;
    fn end(&self);
}
