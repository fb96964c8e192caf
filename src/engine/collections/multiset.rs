//! Counts of ordered values, for their least and greatest.

use std::collections::BTreeMap;

use super::sign::Sign;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Multiset<T>(BTreeMap<T, u64>);

impl<T> Default for Multiset<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Ord + Copy> Multiset<T> {
    pub fn count(&mut self, value: T, sign: Sign) {
        let count = self.0.entry(value).or_default();
        sign.step(count);
        if *count == 0 {
            self.0.remove(&value);
        }
    }

    pub fn replace(&mut self, old: Option<T>, new: Option<T>) {
        new.into_iter().for_each(|new| self.count(new, Sign::Plus));
        old.into_iter().for_each(|old| self.count(old, Sign::Minus));
    }

    pub fn min(&self) -> Option<T> {
        self.0.first_key_value().map(|(value, _)| *value)
    }

    pub fn max(&self) -> Option<T> {
        self.0.last_key_value().map(|(value, _)| *value)
    }

    pub fn first_from(&self, start: T) -> Option<T> {
        self.0.range(start..).next().map(|(value, _)| *value)
    }

    pub fn counts(&self) -> &BTreeMap<T, u64> {
        &self.0
    }
}
