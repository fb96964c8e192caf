//! Reads YAML values by type, and words every error and warning in one way.

use std::fmt::{self, Display};

use super::bounds::{MAX_INHERITED_BYTES, MAX_WARNINGS};
use super::yaml::{Node, Value};
use crate::resource::Name;

/// Names the line, the key and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

impl ConfigError {
    pub(super) fn at(line: usize, cause: impl Display) -> Self {
        Self(format!("line {line}: {cause}"))
    }
}

/// What the reading of one file gathers on its way.
#[derive(Default)]
pub struct Reading {
    pub queues: usize,
    pub patterns: usize,
    inherited_bytes: usize,
    warnings: Vec<(usize, String)>,
    unlisted_warnings: usize,
}

impl Reading {
    pub fn warn(&mut self, field: &Field<'_>, cause: impl Display) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push((field.line, field.error(cause).0));
        } else {
            self.unlisted_warnings += 1;
        }
    }

    /// Inheritance multiplies what the file says by the number of queues, so it has a budget.
    pub fn inherit(&mut self, field: &Field<'_>, bytes: usize) -> Result<(), ConfigError> {
        self.inherited_bytes += bytes;
        field.require(self.inherited_bytes <= MAX_INHERITED_BYTES, || {
            let most = MAX_INHERITED_BYTES >> 20;
            format!("what queues pass to each other is over the limit of {most} MiB")
        })
    }

    pub fn into_warnings(mut self) -> Vec<String> {
        self.warnings.sort_by_key(|(line, _)| *line);
        let unlisted = self.unlisted_warnings;
        let rest = (unlisted > 0).then(|| format!("{unlisted} more warnings are not listed"));
        self.warnings.into_iter().map(|(_, warning)| warning).chain(rest).collect()
    }
}

/// A value and its place. A missing key reads as null, on the line of its map.
#[derive(Clone)]
pub struct Field<'a> {
    value: &'a Value<'a>,
    pub line: usize,
    queue: Name,
    key: Name,
}

impl<'a> Field<'a> {
    pub fn document(node: &'a Node<'a>) -> Self {
        Self { value: &node.value, line: node.line, queue: Name::default(), key: Name::default() }
    }

    /// From here on, messages name this queue and the keys below it.
    pub fn in_queue(&self, path: &Name) -> Self {
        Self { queue: path.clone(), key: Name::default(), ..*self }
    }

    pub fn error(&self, cause: impl Display) -> ConfigError {
        ConfigError(format!("{self}: {cause}"))
    }

    pub fn require<C: Display>(
        &self,
        holds: bool,
        cause: impl FnOnce() -> C,
    ) -> Result<(), ConfigError> {
        if holds { Ok(()) } else { Err(self.error(cause())) }
    }

    pub fn is_set(&self) -> bool {
        !matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Result<&'a str, ConfigError> {
        self.scalar("a single value")
    }

    pub fn flag(&self, default: bool) -> Result<bool, ConfigError> {
        let expected = "true or false";
        match self.scalar(expected)?.trim().to_ascii_lowercase().as_str() {
            "" => Ok(default),
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(self.mismatch(expected)),
        }
    }

    pub fn count(&self) -> Result<u64, ConfigError> {
        let expected = "a whole number of 0 or more that fits 64 bits";
        match self.scalar(expected)?.trim() {
            "" => Ok(0),
            digits => digits.parse().map_err(|_| self.mismatch(expected)),
        }
    }

    /// One of `choices` in any letter case, or `None` if the value is empty.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Option<T>, ConfigError> {
        match self.text()?.trim() {
            "" => Ok(None),
            text => choose(text, choices).map(Some).map_err(|cause| self.error(cause)),
        }
    }

    /// Empty items are left out.
    pub fn list(&self) -> Result<Vec<Self>, ConfigError> {
        let items = match self.value {
            Value::List(items) => &items[..],
            Value::Null => &[],
            _ => return Err(self.mismatch("a list")),
        };
        let field = |node: &'a Node| Self { value: &node.value, line: node.line, ..self.clone() };
        Ok(items.iter().map(field).filter(Self::is_set).collect())
    }

    /// A map whose keys the user chooses.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, ConfigError> {
        let entries = match self.value {
            Value::Map(entries) => &entries[..],
            Value::Null => &[],
            _ => return Err(self.mismatch("a map of keys and values")),
        };
        Ok(entries
            .iter()
            .map(|entry| (&*entry.key, self.child(&entry.key, &entry.node.value, entry.node.line)))
            .collect())
    }

    /// A map with no other keys than these. The values come in the order of `keys`.
    pub fn record<const N: usize>(
        &self,
        keys: [&str; N],
        reading: &mut Reading,
    ) -> Result<[Self; N], ConfigError> {
        let mut fields = keys.map(|key| self.child(key, &Value::Null, self.line));
        let mut seen = [false; N];
        for (key, field) in self.entries()? {
            let Some(index) = keys.iter().position(|known| known.eq_ignore_ascii_case(key)) else {
                return Err(field.error(match closest(key, keys) {
                    Some(known) => format!("unknown key; did you mean {known}?"),
                    None => format!("unknown key; the keys here are {}", keys.join(", ")),
                }));
            };
            field.require(!seen[index], || "the key is repeated")?;
            if key != keys[index] {
                reading.warn(&field, format!("read as {}, which YuniKorn requires", keys[index]));
            }
            (seen[index], fields[index]) = (true, field);
        }
        Ok(fields)
    }

    /// The value of one key, without a look at the others.
    pub fn peek(&self, key: &str) -> Result<Self, ConfigError> {
        let found = self.entries()?.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        Ok(found.map_or_else(|| self.child(key, &Value::Null, self.line), |(_, field)| field))
    }

    /// The same place with nothing in it.
    pub fn emptied(&self) -> Self {
        Self { value: &Value::Null, ..self.clone() }
    }

    fn child(&self, key: &str, value: &'a Value<'a>, line: usize) -> Self {
        let key = match self.key.as_str() {
            "" => shortened(key).into(),
            above => smol_str::format_smolstr!("{above}.{}", shortened(key)),
        };
        Self { value, line, queue: self.queue.clone(), key }
    }

    fn scalar(&self, expected: &str) -> Result<&'a str, ConfigError> {
        match self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Ok(""),
            _ => Err(self.mismatch(expected)),
        }
    }

    fn mismatch(&self, expected: &str) -> ConfigError {
        let found = match self.value {
            Value::Null => "nothing".to_owned(),
            Value::Text(text) => quoted(text),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a map".to_owned(),
        };
        self.error(format!("expected {expected}, found {found}"))
    }
}

impl Display for Field<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "line {}", self.line)?;
        if !self.queue.is_empty() {
            write!(out, ": queue {}", self.queue)?;
        }
        if !self.key.is_empty() {
            write!(out, ": {}", self.key.escape_debug())?;
        }
        Ok(())
    }
}

/// One of `choices` in any letter case, or why not.
pub fn choose<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        format!("{} is not one of {}", quoted(text), names.join(", "))
    })
}

/// The known word that `typed` is probably a misspelling of.
pub fn closest<'k>(typed: &str, known: impl IntoIterator<Item = &'k str>) -> Option<&'k str> {
    let typed = shortened(typed).to_ascii_lowercase();
    known
        .into_iter()
        .filter(|word| word.len().abs_diff(typed.len()) <= word.len() / 2)
        .map(|word| (strsim::osa_distance(&typed, word), word))
        .filter(|(distance, word)| *distance <= word.len().div_ceil(3).min(4))
        .min()
        .map(|(_, word)| word)
}

/// A user's text for a message: short, and on one line.
pub fn quoted(text: &str) -> String {
    let short = shortened(text);
    format!("{short:?}{}", if short.len() < text.len() { "..." } else { "" })
}

fn shortened(text: &str) -> &str {
    &text[..text.floor_char_boundary(100)]
}
