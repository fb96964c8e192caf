//! Records addressed by typed ids. An id is used again once its record goes.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use super::count_step;
use slab::Slab;

pub(crate) trait Id: Copy + Eq {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! id {
    ($name:ident) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);

        impl $crate::engine::collections::Id for $name {
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id;

/// Lets everyone read an owner's records by id, and nobody else change them.
macro_rules! indexed {
    ($owner:ty { $($id:ty => $field:ident: $record:ty,)+ }) => {$(
        impl std::ops::Index<$id> for $owner {
            type Output = $record;

            fn index(&self, id: $id) -> &$record {
                &self.$field[id]
            }
        }
    )+};
}
pub(crate) use indexed;

#[derive(Clone)]
pub(crate) struct Arena<I, T> {
    slab: Slab<T>,
    /// One past the highest index ever used.
    end: usize,
    id: PhantomData<I>,
}

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self { slab: Slab::new(), end: 0, id: PhantomData }
    }
}

impl<I: Id, T> Arena<I, T> {
    /// The id that the next record will get.
    pub fn next_id(&self) -> I {
        I::from_index(self.slab.vacant_key())
    }

    pub fn insert(&mut self, record: T) -> I {
        let index = self.slab.insert(record);
        self.end = self.end.max(index + 1);
        I::from_index(index)
    }

    pub fn remove(&mut self, id: I) -> T {
        self.slab.remove(id.index())
    }

    pub fn get(&self, id: I) -> Option<&T> {
        count_step();
        self.slab.get(id.index())
    }

    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        count_step();
        self.slab.get_mut(id.index())
    }

    pub fn len(&self) -> usize {
        self.slab.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.slab
            .iter()
            .inspect(|_| count_step())
            .map(|(index, record)| (I::from_index(index), record))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        self.slab
            .iter_mut()
            .inspect(|_| count_step())
            .map(|(index, record)| (I::from_index(index), record))
    }

    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (I, &T)> {
        (start..self.end).filter_map(|index| Some((I::from_index(index), self.slab.get(index)?)))
    }

    pub fn ids(&self) -> Vec<I> {
        self.iter().map(|(id, _)| id).collect()
    }
}

impl<I: Id, T> Index<I> for Arena<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        count_step();
        &self.slab[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Arena<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        count_step();
        &mut self.slab[id.index()]
    }
}
