//! Finds the shapes that a term matches, and the terms that match a shape, without trying them all.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::engine::api::{Labels, Selector};
use crate::engine::collections::{Sign, fingerprint};
use crate::engine::common::{CounterId, ShapeId};
use crate::resource::Name;

/// A label's fingerprint. A term that lists no values is filed under `None`.
pub(super) type Filing = Option<u64>;

#[derive(Clone, Default)]
pub(super) struct Matcher {
    shapes: HashMap<Filing, BTreeSet<ShapeId>>,
    counters: HashMap<Filing, BTreeSet<CounterId>>,
}

fn filings_of(labels: &Labels) -> impl Iterator<Item = Filing> {
    labels.iter().map(|label| Some(fingerprint(label)))
}

fn file<I: Ord>(files: &mut HashMap<Filing, BTreeSet<I>>, filing: Filing, id: I, sign: Sign) {
    let ids = files.entry(filing).or_default();
    sign.mark(ids, id);
    if ids.is_empty() {
        files.remove(&filing);
    }
}

fn filed<I: Ord + Copy>(
    files: &HashMap<Filing, BTreeSet<I>>,
    filings: impl Iterator<Item = Filing>,
) -> BTreeSet<I> {
    filings.filter_map(|filing| files.get(&filing)).flatten().copied().collect()
}

impl Matcher {
    pub fn count_shape(&mut self, id: ShapeId, labels: &Labels, sign: Sign) {
        filings_of(labels).for_each(|filing| file(&mut self.shapes, filing, id, sign));
    }

    pub fn count_counter(&mut self, id: CounterId, filings: &[Filing], sign: Sign) {
        filings.iter().for_each(|filing| file(&mut self.counters, *filing, id, sign));
    }

    /// Labels of which all that a selector matches has one. Of several lists it takes the rarest.
    pub fn filings(&self, selector: &Selector) -> Vec<Filing> {
        let of_list = |(key, values): (&Name, &[Name])| -> Vec<Filing> {
            values.iter().map(|value| Some(fingerprint((key, value)))).collect()
        };
        let uses = |filing: &Filing| {
            self.shapes.get(filing).map_or(0, BTreeSet::len)
                + self.counters.get(filing).map_or(0, BTreeSet::len)
        };
        let rarest = selector.any_of.iter().flat_map(|term| {
            let lists = term.listed().map(of_list);
            lists.min_by_key(|it| it.iter().map(uses).sum::<usize>()).unwrap_or(vec![None])
        });
        rarest.collect()
    }

    /// The counters that may match these labels.
    pub fn counters_for(&self, labels: &Labels) -> BTreeSet<CounterId> {
        filed(&self.counters, filings_of(labels).chain([None]))
    }

    /// The shapes that a counter may match. `None` is any.
    pub fn shapes_for(&self, filings: &[Filing]) -> Option<BTreeSet<ShapeId>> {
        (!filings.contains(&None)).then(|| filed(&self.shapes, filings.iter().copied()))
    }
}
