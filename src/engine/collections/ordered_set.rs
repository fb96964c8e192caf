//! An ordered set whose first item is inline, since most sets hold only one.

use std::collections::BTreeSet;

#[derive(Clone)]
pub(crate) struct OrderedSet<T> {
    first: Option<T>,
    rest: BTreeSet<T>,
}

impl<T> Default for OrderedSet<T> {
    fn default() -> Self {
        Self { first: None, rest: BTreeSet::new() }
    }
}

impl<T: Ord + Copy> OrderedSet<T> {
    pub fn first(&self) -> Option<&T> {
        self.first.as_ref()
    }

    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }

    pub fn insert(&mut self, item: T) {
        match self.first {
            None => self.first = Some(item),
            Some(first) => {
                self.first = Some(first.min(item));
                self.rest.insert(first.max(item));
            }
        }
    }

    pub fn remove(&mut self, item: &T) {
        if self.first.as_ref() == Some(item) {
            self.first = self.rest.pop_first();
        } else {
            self.rest.remove(item);
        }
    }

    pub fn replace(&mut self, old: &T, new: T) {
        if self.first.as_ref() == Some(old) && self.rest.first().is_none_or(|next| new < *next) {
            self.first = Some(new);
        } else {
            self.remove(old);
            self.insert(new);
        }
    }
}
