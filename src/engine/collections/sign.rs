//! The direction in which a total changes.

use std::collections::BTreeSet;

/// Whether something is counted in or out.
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

    /// Puts an item in a set, or takes it out.
    pub fn mark<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        _ = if self == Self::Plus { set.insert(item) } else { set.remove(&item) };
    }

    pub fn step<T: Copy + Into<u64> + TryFrom<u64>>(self, count: &mut T) {
        let stepped = (*count).into().checked_add_signed(self.times().into());
        let stepped = stepped.and_then(|it| it.try_into().ok());
        *count = stepped.expect("nothing is counted out that was not counted in");
    }
}
