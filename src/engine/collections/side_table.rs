//! What one owner keeps about the records of another, by their ids.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use super::arena::Id;

/// Every id has an entry, which starts as the default.
#[derive(Clone)]
pub(crate) struct SideTable<I, T> {
    entries: Vec<T>,
    unset: T,
    id: PhantomData<I>,
}

impl<I, T: Default> Default for SideTable<I, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), unset: T::default(), id: PhantomData }
    }
}

impl<I: Id, T> Index<I> for SideTable<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        self.entries.get(id.index()).unwrap_or(&self.unset)
    }
}

impl<I: Id, T: Default> IndexMut<I> for SideTable<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        if self.entries.len() <= id.index() {
            self.entries.resize_with(id.index() + 1, T::default);
        }
        &mut self.entries[id.index()]
    }
}

/// A stack that holds each id once at most.
#[derive(Clone)]
pub(crate) struct MarkedIds<I> {
    ids: Vec<I>,
    is_marked: SideTable<I, bool>,
}

impl<I> Default for MarkedIds<I> {
    fn default() -> Self {
        Self { ids: Vec::new(), is_marked: SideTable::default() }
    }
}

impl<I: Id> MarkedIds<I> {
    pub fn mark(&mut self, id: I) {
        if !std::mem::replace(&mut self.is_marked[id], true) {
            self.ids.push(id);
        }
    }

    pub fn pop(&mut self) -> Option<I> {
        self.ids.pop().inspect(|id| self.is_marked[*id] = false)
    }

    pub fn as_slice(&self) -> &[I] {
        &self.ids
    }
}
