//! Amounts by resource name, as they cross the engine's boundary.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{Name, QuantityError, format_exact, parse_exact};

/// Amounts in wire units, sorted by name and cheap to clone. A name set to 0
/// differs from a missing one: in a `max` it forbids the resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Quantities(Arc<[(Name, i64)]>);

impl Quantities {
    /// Apart from `from_iter`, which would compile a sort of its own for each type of iterator.
    fn sorted(mut amounts: Vec<(Name, i64)>) -> Self {
        amounts.sort_by(|a, b| a.0.cmp(&b.0));
        amounts.dedup_by(|a, b| a.0 == b.0);
        Self(amounts.into())
    }

    pub fn get(&self, resource: &str) -> Option<i64> {
        let found = self.0.binary_search_by(|(name, _)| name.as_str().cmp(resource));
        found.ok().map(|index| self.0[index].1)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Name, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Of several amounts under one name, the first is kept.
impl<N: Into<Name>> FromIterator<(N, i64)> for Quantities {
    fn from_iter<I: IntoIterator<Item = (N, i64)>>(amounts: I) -> Self {
        Self::sorted(amounts.into_iter().map(|(name, amount)| (name.into(), amount)).collect())
    }
}

/// Reads `vcore=1.5,memory=4Gi`.
impl FromStr for Quantities {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut amounts = Vec::new();
        for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (name, amount) = pair.split_once('=').unwrap_or((pair, ""));
            amounts.extend(parse_exact(name.trim(), amount.trim())?);
        }
        Ok(Self::sorted(amounts))
    }
}

/// Writes `memory=4Gi,vcore=1.5`.
impl fmt::Display for Quantities {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (name, amount)) in self.exact().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(out, "{comma}{name}={}", format_exact(name, amount))?;
        }
        Ok(())
    }
}

impl serde::Serialize for Quantities {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> serde::Deserialize<'de> for Quantities {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(std::collections::BTreeMap::<Name, i64>::deserialize(input)?.into_iter().collect())
    }
}
