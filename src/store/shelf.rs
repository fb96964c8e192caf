//! A list for each shim that is always saved whole: its past use, or its controls.
//!
//! Each save is a new generation of keys. The older ones go once it is whole.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::json::{decode, put, shim_key};
use super::{Backend, Batch, Result, Write};
use crate::engine::{Control, PastUsage};
use crate::resource::Name;

/// So many fit one write, even with the longest names.
const ITEMS_PER_PART: usize = 100;

pub trait Shelved: Clone + Serialize + DeserializeOwned {
    const PREFIX: &'static str;
}

impl Shelved for PastUsage {
    const PREFIX: &'static str = "usage/";
}

impl Shelved for Control {
    const PREFIX: &'static str = "controls/";
}

pub struct Shelf<T> {
    backend: Backend,
    /// The numbers of each shim's generations, the oldest first.
    generations: BTreeMap<Name, Vec<u64>>,
    items: PhantomData<T>,
}

#[derive(Serialize, Deserialize)]
struct Part<T> {
    shim: Name,
    generation: u64,
    items: Vec<T>,
}

impl<T: Shelved> Shelf<T> {
    /// Returns what each shim has stored. After a save that was cut short an item may come
    /// twice, and the later counts.
    pub async fn open(backend: Backend) -> Result<(Self, BTreeMap<Name, Vec<T>>)> {
        let (mut generations, mut items) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let parts = backend.for_each(T::PREFIX, None, |entry| {
            let part: Part<T> = decode(&backend, entry)?;
            let known = generations.entry(part.shim.clone()).or_default();
            known.extend((known.last() != Some(&part.generation)).then_some(part.generation));
            items.entry(part.shim).or_default().extend(part.items);
            Ok(())
        });
        parts.await?;
        Ok((Self { backend, generations, items: PhantomData }, items))
    }

    /// Replaces what a shim has stored. It writes nothing for one that has none and had none.
    pub async fn save(&mut self, shim: &Name, items: &[T]) -> Result<()> {
        let prefix = |generation: u64| format!("{}{}/{generation:020}/", T::PREFIX, shim_key(shim));
        let known = self.generations.entry(shim.clone()).or_default();
        let generation = known.last().map_or(0, |last| last.saturating_add(1));
        // A write that fails may have been made all the same.
        known.extend((!items.is_empty()).then_some(generation));
        let parts = items.chunks(ITEMS_PER_PART).enumerate().map(|(index, items)| {
            let part = Part { shim: shim.clone(), generation, items: items.to_vec() };
            put(format!("{}{index:06}", prefix(generation)), &part)
        });
        let parts: Vec<Batch> = parts.collect();
        if !parts.is_empty() {
            self.backend.commit_each(parts).await?;
        }
        while let Some(&old) = known.first().filter(|old| **old != generation) {
            let writes = vec![Write::DeletePrefix(prefix(old))];
            self.backend.commit(Batch { expects: Vec::new(), writes }).await?;
            known.remove(0);
        }
        Ok(())
    }
}
