//! Application tags.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::bounds::MAX_RESOURCES;
use super::resources::any_positive;
use crate::resource::{Name, Quantities};

/// What an application's tags say to the scheduler. Tag names ignore case.
#[derive(Debug, Default)]
pub struct ApplicationTags {
    /// `application.create.force`
    pub forced: bool,
    /// `yunikorn.apache.org/creationTime`, in Unix seconds.
    pub created: Option<u64>,
    /// `namespace.resourcequota`, if valid.
    pub max: Option<Quantities>,
    /// `namespace.resourceguaranteed`, if valid.
    pub guaranteed: Option<Quantities>,
    /// `namespace.resourcemaxapps`, if valid and not 0.
    pub max_applications: Option<u64>,
}

impl ApplicationTags {
    pub fn read(tags: &BTreeMap<Name, Name>) -> Self {
        let number = |name| find(tags, name)?.trim().parse::<u64>().ok();
        Self {
            forced: is_forced(tags),
            created: number("yunikorn.apache.org/creationTime"),
            max: find(tags, "namespace.resourcequota").and_then(quantities),
            guaranteed: find(tags, "namespace.resourceguaranteed").and_then(quantities),
            max_applications: number("namespace.resourcemaxapps").filter(|count| *count > 0),
        }
    }
}

/// The exact name wins over another letter case.
pub fn find<'a>(tags: &'a BTreeMap<Name, Name>, name: &str) -> Option<&'a str> {
    let any_case = || Some(tags.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1);
    tags.get(name).or_else(any_case).map(Name::as_str)
}

pub fn is_forced(tags: &BTreeMap<Name, Name>) -> bool {
    find(tags, "application.create.force")
        .is_some_and(|value| ["true", "t", "1"].iter().any(|yes| yes.eq_ignore_ascii_case(value)))
}

/// An `si.v1.Resource` as JSON.
#[derive(Deserialize)]
struct Resource {
    resources: BTreeMap<Name, Quantity>,
}

/// Go leaves out a value of 0, and protobuf's JSON puts 64-bit numbers in quotes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Quantity {
    value: Option<serde_json::Value>,
}

impl Quantity {
    fn amount(&self) -> Option<i64> {
        let Some(value) = &self.value else { return Some(0) };
        value.as_i64().or_else(|| value.as_str()?.parse().ok()).filter(|amount| *amount >= 0)
    }
}

fn quantities(json: &str) -> Option<Quantities> {
    let Resource { resources } = serde_json::from_str(json).ok()?;
    if resources.len() > MAX_RESOURCES || resources.contains_key("") {
        return None;
    }
    let amounts = resources.into_iter().map(|(name, quantity)| Some((name, quantity.amount()?)));
    amounts.collect::<Option<_>>().filter(any_positive)
}
