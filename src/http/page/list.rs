//! Every list of the page is searched, sorted and paged here, so that answers stay small.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::engine::Time;
use crate::http::request::Refusal;

const ROWS_USUAL: usize = 50;
/// For a list in the details, where several stand below each other.
const ROWS_FEW: usize = 20;
const ROWS_MAX: usize = 500;
const WORDS_MAX: usize = 16;

/// The parameters in the page's address.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Params(BTreeMap<String, String>);

impl Params {
    /// Empty if it is missing.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let refuse = |error| Refusal::bad_request(format!("the parameter {name}: {error}"));
        self.0.get(name).map(|text| text.parse()).transpose().map_err(refuse)
    }

    /// The list that `q`, `sort`, `from` and `limit` describe, each with this prefix.
    pub fn list<T: Row>(&self, prefix: &str) -> Result<List<T>, Refusal> {
        let [q, sort, from, limit] =
            ["q", "sort", "from", "limit"].map(|name| format!("{prefix}{name}"));
        let (sought, sort) = (self.text(&q).trim().to_lowercase(), self.text(&sort));
        let usual = if prefix.is_empty() { ROWS_USUAL } else { ROWS_FEW };
        Ok(List {
            words: sought.split_whitespace().take(WORDS_MAX).map(str::to_owned).collect(),
            sought,
            column: sort.trim_start_matches('-').to_owned(),
            is_descending: sort.starts_with('-'),
            from: self.number(&from)?.unwrap_or(0),
            limit: self.number(&limit)?.unwrap_or(usual).clamp(1, ROWS_MAX),
            rows: BTreeMap::new(),
            total: 0,
        })
    }
}

pub trait Row {
    fn name(&self) -> &str;

    /// All that a search looks through.
    fn text(&self) -> String;

    /// Any column that it does not know stands for the list's usual order.
    fn key(&self, column: &str) -> Key;
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Number(i128),
    Text(String),
}

impl Key {
    pub fn number(number: impl Into<i128>) -> Self {
        Self::Number(number.into())
    }

    pub fn text(text: &str) -> Self {
        Self::Text(counting_order(text))
    }

    /// The latest time is the least.
    pub fn age(time: Time) -> Self {
        Self::Number(-i128::from(time.0))
    }

    /// For a number that is not negative.
    pub fn fraction(fraction: f64) -> Self {
        Self::number(fraction.to_bits())
    }
}

/// A key under which `node-9-b` comes before `node-10-a`, and a queue just before those below it.
pub fn counting_order(name: &str) -> String {
    let (mut key, mut rest) = (String::with_capacity(name.len() + 4), name);
    while let Some(letter) = rest.chars().next() {
        let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
        let (piece, after) = rest.split_at(digits.max(letter.len_utf8()));
        match letter {
            '.' => key.push('\0'),
            '0'..='9' => {
                key.extend(['0', char::from(u8::try_from(digits).unwrap_or(u8::MAX))]);
                key.push_str(piece);
            }
            _ => key.extend(letter.to_lowercase()),
        }
        rest = after;
    }
    key
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Directed {
    Up(Key),
    Down(Reverse<Key>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    /// Unless a column is chosen, the row whose name was searched for comes first.
    is_other: bool,
    key: Directed,
    name: String,
    arrival: usize,
}

/// Keeps the rows up to the end of the wanted page, and counts the rest.
pub struct List<T> {
    sought: String,
    words: Vec<String>,
    column: String,
    is_descending: bool,
    from: usize,
    limit: usize,
    rows: BTreeMap<Place, T>,
    total: usize,
}

impl<T: Row> List<T> {
    /// Whether it is neither searched nor sorted.
    pub fn is_plain(&self) -> bool {
        self.words.is_empty() && self.column.is_empty()
    }

    /// Returns whether the row has every word of the search, in any letter case.
    pub fn offer(&mut self, row: T) -> bool {
        let mut is_other = true;
        if !self.words.is_empty() {
            let text = row.text().to_lowercase();
            if !self.words.iter().all(|word| text.contains(word)) {
                return false;
            }
            is_other = !self.column.is_empty() || row.name().to_lowercase() != self.sought;
        }
        let key = row.key(&self.column);
        let key = if self.is_descending { Directed::Down(Reverse(key)) } else { Directed::Up(key) };
        self.total += 1;
        let name = counting_order(row.name());
        self.rows.insert(Place { is_other, key, name, arrival: self.total }, row);
        if self.rows.len() > self.from.saturating_add(self.limit) {
            self.rows.pop_last();
        }
        true
    }

    pub fn with(mut self, rows: impl IntoIterator<Item = T>) -> Self {
        rows.into_iter().for_each(|row| _ = self.offer(row));
        self
    }

    /// A list that has shrunk shows its last page, not an empty one.
    fn start(&self) -> usize {
        let last_page = self.total.saturating_sub(1) / self.limit * self.limit;
        if self.from < self.total { self.from } else { last_page }
    }

    pub fn shown(&self) -> impl Iterator<Item = &T> {
        self.rows.values().skip(self.start()).take(self.limit)
    }

    pub fn json(&self, convert: impl FnMut(&T) -> Value) -> Value {
        let items: Value = self.shown().map(convert).collect();
        json!({"total": self.total, "from": self.start(), "limit": self.limit, "items": items})
    }
}
