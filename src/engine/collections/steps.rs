//! Counts the engine's steps in debug builds, which measures its work without noise.
//!
//! A step is a look at one record or one entry of an index. No decision depends on the count.

use std::cell::Cell;

thread_local! {
    static ALL: Cell<u64> = const { Cell::new(0) };
    static FOR_VICTIMS: Cell<u64> = const { Cell::new(0) };
}

/// Those of all engines on this thread.
#[derive(Clone, Copy)]
pub struct Steps {
    pub all: u64,
    /// The part of those that searches for victims took.
    pub for_victims: u64,
}

#[inline(always)]
pub(crate) fn count_step() {
    if cfg!(debug_assertions) {
        ALL.with(|steps| steps.set(steps.get() + 1));
    }
}

pub(crate) fn for_victims<T>(search: impl FnOnce() -> T) -> T {
    let before = ALL.get();
    let found = search();
    FOR_VICTIMS.set(FOR_VICTIMS.get() + ALL.get() - before);
    found
}

pub fn steps_taken() -> Steps {
    Steps { all: ALL.get(), for_victims: FOR_VICTIMS.get() }
}
