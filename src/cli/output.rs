//! Tables, JSON and human units, for the commands that talk to a server.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, SystemTime};

use unicode_width::UnicodeWidthStr;

use crate::resource::{
    MEMORY, VCORE, WHOLE_GPU, counts_bytes, format_exact, is_gpu, thousandths_of, whole_of,
};

/// A longer cell pushes its own row aside, and not the whole column.
const WIDEST_COLUMN: usize = 72;
const ITEMS_SHOWN: usize = 8;

pub type Amounts = BTreeMap<String, i64>;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn print<T: serde::Serialize>(
        self,
        value: &T,
        text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = match self {
            Self::Text => text(value),
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

/// Users' text, with nothing left in it that a terminal would obey.
pub fn inert(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

pub fn note(text: &str) {
    writeln!(std::io::stderr(), "{}", inert(text)).ok();
}

pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut table = Self(Vec::new());
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.0.push(cells.into_iter().map(|cell| inert(cell.as_ref()).into_owned()).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == 1
    }

    /// With no row, it says `nothing` on standard error, as kubectl does.
    pub fn or_note(&self, nothing: &str) -> String {
        if !self.is_empty() {
            return self.to_string();
        }
        note(nothing);
        String::new()
    }
}

impl std::fmt::Display for Table {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let width = |column: usize| {
            let widths = self.0.iter().filter_map(|row| Some(row.get(column)?.width()));
            widths.filter(|width| *width <= WIDEST_COLUMN).max().unwrap_or_default()
        };
        let widths: Vec<_> = (0..self.0.first().map_or(0, Vec::len)).map(width).collect();
        for row in &self.0 {
            let padded = row.iter().zip(&widths).map(|(cell, width)| {
                format!("{cell}{}", " ".repeat(width.saturating_sub(cell.width()) + 3))
            });
            writeln!(out, "{}", padded.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

/// How much of a resource a list has, if it names it. A GPU is given in thousandths.
pub fn exact(all: &Amounts, resource: &str) -> Option<i64> {
    let whole = all.get(resource).copied();
    if !is_gpu(resource) {
        return whole;
    }
    let part = all.get(thousandths_of(resource).as_str()).copied();
    whole
        .or(part)
        .map(|_| whole.unwrap_or(0).saturating_mul(WHOLE_GPU).saturating_add(part.unwrap_or(0)))
}

/// Amounts that came under one name, in words, and the resource that they are of.
pub fn named<const N: usize>(name: &str, amounts: [i64; N]) -> (&str, [String; N]) {
    let (resource, unit) =
        (whole_of(name).unwrap_or(name), if is_gpu(name) { WHOLE_GPU } else { 1 });
    (resource, amounts.map(|it| amount(resource, it.saturating_mul(unit))))
}

/// Exact where that is short, such as `1.5` or `4Gi`. Other sizes in bytes are rounded.
/// A GPU is given in thousandths.
pub fn amount(resource: &str, amount: i64) -> String {
    let exact = format_exact(resource, amount);
    if !counts_bytes(resource) || exact.len() <= 5 {
        return exact;
    }
    let power = amount.unsigned_abs().ilog(1024);
    let unit = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power as usize];
    let number = format!("{:.2}", amount as f64 / 1024_f64.powi(power as i32));
    format!("{}{unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

/// Such as `vcore=1.5,memory=4Gi`, or `-`.
pub fn amounts(all: &Amounts) -> String {
    let named = resources([all])
        .into_iter()
        .filter_map(|name| Some((name, exact(all, name).filter(|it| *it != 0)?)));
    let pairs: Vec<_> = named.map(|(name, it)| format!("{name}={}", amount(name, it))).collect();
    or_dash(&pairs.join(","))
}

/// The names in any of the lists: cores, memory, and then the others.
pub fn resources<'a>(lists: impl IntoIterator<Item = &'a Amounts>) -> Vec<&'a str> {
    let names =
        lists.into_iter().flat_map(Amounts::keys).map(|name| whole_of(name).unwrap_or(name));
    let ranked: std::collections::BTreeSet<_> =
        names.map(|name| (name != VCORE, name != MEMORY, name)).collect();
    ranked.into_iter().map(|(.., name)| name).collect()
}

pub fn percent(used: i64, of: i64) -> i128 {
    (i128::from(used) * 100).checked_div(of.into()).unwrap_or_default()
}

pub fn or_dash(text: &str) -> String {
    if text.is_empty() { "-" } else { text }.to_owned()
}

/// The first few, and how many more there are.
pub fn some_of(mut items: impl ExactSizeIterator<Item = String>) -> String {
    let mut shown: Vec<String> = items.by_ref().take(ITEMS_SHOWN).collect();
    shown.extend((items.len() > 0).then(|| format!("and {} more", items.len())));
    shown.join(", ")
}

pub fn counted(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn time(unix_nanos: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_nanos.try_into().unwrap_or_default())
}

/// Such as `90s` or `5h`.
pub fn age(unix_nanos: i64) -> String {
    let seconds = time(unix_nanos).elapsed().unwrap_or_default().as_secs();
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2 * size).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / size)
}
