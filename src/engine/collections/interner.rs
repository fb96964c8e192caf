//! Records that equal things share, freed with their last user.

use std::hash::{BuildHasher, Hash};
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

use super::arena::{Arena, Id};

/// They grow one at a time, so that no insertion holds other work up for long.
const TABLES: usize = 32;

/// By bits that a table itself has no use for.
fn table_of(hash: u64) -> usize {
    (hash >> 40) as usize % TABLES
}

#[derive(Clone)]
pub(crate) struct Interner<I, T> {
    entries: Arena<I, Entry<T>>,
    /// With their hashes, so that one grows without a look at each record.
    tables: [HashTable<(I, u64)>; TABLES],
    hasher: foldhash::fast::RandomState,
}

#[derive(Clone)]
struct Entry<T> {
    record: T,
    hash: u64,
    users: u64,
}

impl<I, T> Default for Interner<I, T> {
    fn default() -> Self {
        Self { entries: Arena::default(), tables: Default::default(), hasher: Default::default() }
    }
}

impl<I: Id, T> Interner<I, T> {
    pub fn hash(&self, identity: impl Hash) -> u64 {
        self.hasher.hash_one(identity)
    }

    /// Becomes one more user of an existing record.
    pub fn share(&mut self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<I> {
        let (id, _) =
            *self.tables[table_of(hash)].find(hash, |(id, _)| is_it(&self.entries[*id].record))?;
        self.retain(id);
        Some(id)
    }

    /// Adds a record with one user.
    pub fn insert(&mut self, hash: u64, record: T) -> I {
        let id = self.entries.insert(Entry { record, hash, users: 1 });
        self.tables[table_of(hash)].insert_unique(hash, (id, hash), |(_, hash)| *hash);
        id
    }

    pub fn users(&self, id: I) -> u64 {
        self.entries[id].users
    }

    pub fn retain(&mut self, id: I) {
        self.entries[id].users += 1;
    }

    /// Returns the record if this was its last user.
    pub fn release(&mut self, id: I) -> Option<T> {
        let entry = &mut self.entries[id];
        entry.users -= 1;
        if entry.users > 0 {
            return None;
        }
        if let Ok(found) =
            self.tables[table_of(entry.hash)].find_entry(entry.hash, |(other, _)| *other == id)
        {
            found.remove();
        }
        Some(self.entries.remove(id).record)
    }

    pub fn contains(&self, id: I) -> bool {
        self.entries.get(id).is_some()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn ids_from(&self, start: I) -> impl Iterator<Item = I> {
        self.entries.iter_from(start.index()).map(|(id, _)| id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.entries.iter().map(|(id, entry)| (id, &entry.record))
    }
}

impl<I: Id, T> Index<I> for Interner<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.entries[id].record
    }
}

impl<I: Id, T> IndexMut<I> for Interner<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.entries[id].record
    }
}
