//! What every source yields for a queue, and the parts that they read alike.

use std::collections::{BTreeMap, BTreeSet};

use crate::cli::output::Amounts;
use crate::config::ConfigError;
use crate::config::field::Field;
use crate::resource::{VCORE, parse_quantity};

pub struct Queue {
    pub name: String,
    /// Empty for one below `root`.
    pub parent: String,
    pub quota: Quota,
    pub properties: BTreeMap<&'static str, String>,
}

pub enum Quota {
    Stated {
        guaranteed: Amounts,
        max: Amounts,
    },
    /// It has its own and all that is below it, and may borrow more if it has a parent.
    Pooled {
        own: Amounts,
        borrowing_limit: Amounts,
        is_cohort: bool,
    },
}

impl Queue {
    pub fn new(name: &str, parent: &str, quota: Quota) -> Self {
        Self { name: name.to_owned(), parent: parent.to_owned(), quota, properties: [].into() }
    }

    pub fn set(&mut self, property: &'static str, value: impl ToString) {
        self.properties.insert(property, value.to_string());
    }
}

/// What one object asks for that the queue file does not do.
#[derive(Default)]
pub struct Notes(BTreeSet<String>);

impl Notes {
    pub fn add(&mut self, note: impl Into<String>) {
        self.0.insert(note.into());
    }

    pub fn lost(&mut self, what: impl std::fmt::Display) {
        self.add(format!("{what} is not carried over"));
    }

    /// Names every key but those that were `read`, and those that have their `usual` value.
    pub fn rest(
        &mut self,
        map: &Field,
        read: &[&str],
        usual: &[(&str, &str)],
    ) -> Result<(), ConfigError> {
        for (key, value) in map.entries()? {
            let text = value.text().unwrap_or_default();
            let is_read = read.iter().any(|it| it.eq_ignore_ascii_case(key));
            if value.is_set() && !is_read && !usual.contains(&(key, text)) {
                self.lost(if text.is_empty() { key.to_owned() } else { format!("{key}: {text}") });
            }
        }
        Ok(())
    }

    pub fn into_iter(self) -> impl Iterator<Item = String> {
        self.0.into_iter()
    }
}

pub fn resource_name(name: &str) -> &str {
    if name == "cpu" { VCORE } else { name }
}

pub fn amount(resource: &str, field: &Field) -> Result<i64, ConfigError> {
    let text = field.text()?.trim();
    // The API server turns 1.1Gi into thousandths of a byte.
    let thousandths = text.strip_suffix('m').and_then(|it| it.parse::<u128>().ok());
    let whole = thousandths.filter(|_| resource != VCORE).map(|it| it.div_ceil(1000).to_string());
    parse_quantity(resource, whole.as_deref().unwrap_or(text)).map_err(|cause| field.error(cause))
}

pub fn add(total: &mut Amounts, resource: &str, amount: i64) {
    let sum = total.entry(resource.to_owned()).or_default();
    *sum = sum.saturating_add(amount);
}
