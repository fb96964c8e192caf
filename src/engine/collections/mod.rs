//! The containers that the engine is built from.

mod arena;
mod interner;
mod multiset;
mod ordered_set;
mod sorted_deque;

pub(crate) use arena::{Arena, Id, id};
pub(crate) use interner::Interner;
pub(crate) use multiset::Multiset;
pub(crate) use ordered_set::OrderedSet;
pub(crate) use sorted_deque::SortedDeque;

/// Whether something enters the books or leaves them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Plus,
    Minus,
}

impl Sign {
    pub fn times(self) -> i32 {
        match self {
            Self::Plus => 1,
            Self::Minus => -1,
        }
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Plus => Self::Minus,
            Self::Minus => Self::Plus,
        }
    }

    pub fn step(self, count: &mut u64) {
        let stepped = count.checked_add_signed(self.times().into());
        *count = stepped.expect("nothing leaves the books that did not enter them");
    }
}
