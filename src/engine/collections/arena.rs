//! Records addressed by typed ids. An id is used again once its record goes.

use std::ops::{Index, IndexMut};

use super::count_step;

const PAGE: usize = 128;
const IN_USE: &str = "the id is in use";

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

/// It grows a page at a time: copying all records to a larger place would hold up other work.
#[derive(Clone)]
pub(crate) struct Arena<I, T> {
    pages: Vec<Box<[Option<T>; PAGE]>>,
    /// The last of these is used next.
    vacant: Vec<I>,
    /// One past the highest index ever used.
    end: usize,
}

impl<I, T> Default for Arena<I, T> {
    fn default() -> Self {
        Self { pages: Vec::new(), vacant: Vec::new(), end: 0 }
    }
}

impl<I: Id, T> Arena<I, T> {
    /// The id that the next record will get.
    pub fn next_id(&self) -> I {
        self.vacant.last().copied().unwrap_or(I::from_index(self.end))
    }

    pub fn insert(&mut self, record: T) -> I {
        let index = self.vacant.pop().map_or(self.end, Id::index);
        if index == self.pages.len() * PAGE {
            self.add_page();
        }
        self.end = self.end.max(index + 1);
        self.pages[index / PAGE][index % PAGE] = Some(record);
        I::from_index(index)
    }

    #[cold]
    fn add_page(&mut self) {
        self.pages.push(Box::new([const { None }; PAGE]));
    }

    pub fn remove(&mut self, id: I) -> T {
        self.vacant.push(id);
        self.pages[id.index() / PAGE][id.index() % PAGE].take().expect(IN_USE)
    }

    pub fn get(&self, id: I) -> Option<&T> {
        count_step();
        self.pages.get(id.index() / PAGE)?[id.index() % PAGE].as_ref()
    }

    pub fn get_mut(&mut self, id: I) -> Option<&mut T> {
        count_step();
        self.pages.get_mut(id.index() / PAGE)?[id.index() % PAGE].as_mut()
    }

    pub fn len(&self) -> usize {
        self.end - self.vacant.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.iter_from(0)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (I, &mut T)> {
        let slots = self.pages.iter_mut().flat_map(|page| page.iter_mut()).take(self.end);
        let used = slots.enumerate().filter_map(|(at, it)| Some((I::from_index(at), it.as_mut()?)));
        used.inspect(|_| count_step())
    }

    pub fn iter_from(&self, start: usize) -> impl Iterator<Item = (I, &T)> {
        let used =
            |at: usize| Some((I::from_index(at), self.pages[at / PAGE][at % PAGE].as_ref()?));
        (start..self.end).filter_map(used).inspect(|_| count_step())
    }

    pub fn ids(&self) -> Vec<I> {
        self.iter().map(|(id, _)| id).collect()
    }
}

impl<I: Id, T> Index<I> for Arena<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        self.get(id).expect(IN_USE)
    }
}

impl<I: Id, T> IndexMut<I> for Arena<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        self.get_mut(id).expect(IN_USE)
    }
}
