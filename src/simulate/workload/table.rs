//! A CSV file as people save it: any delimiter, under any titles.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;

use super::number::DecimalMark;
use super::value;
use crate::resource::{MEMORY, Name, VCORE, is_gpu};

/// How far down the header may be, below titles and notes.
const TITLE_LINES_MAX: usize = 100;
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "subtotal", "grand total", "sum"];

pub trait Column: PartialEq {
    fn is_numeric(&self) -> bool;
}

pub struct Table<'a, C> {
    /// From the header down.
    text: &'a str,
    pub line: usize,
    delimiter: u8,
    header: StringRecord,
    /// `None` for one that is ignored.
    pub columns: Vec<Option<C>>,
}

/// A column that holds amounts of a resource.
#[derive(Clone)]
pub struct Amount {
    pub resource: Name,
    /// What its plain numbers count, such as `Mi`.
    suffix: &'static str,
}

impl PartialEq for Amount {
    fn eq(&self, other: &Self) -> bool {
        self.resource == other.resource
    }
}

/// A heading without what differs between its spellings.
pub fn letters(heading: &str) -> String {
    heading.to_lowercase().replace("(s)", "").replace(['_', '-', ' ', '\u{a0}'], "")
}

impl Amount {
    /// `resources` are those that a heading may name, besides cores and memory.
    pub fn named(heading: &str, resources: &BTreeSet<Name>) -> Option<Self> {
        let name = value::resource_name(heading);
        let mut known = resources.iter().map(Name::as_str).chain([VCORE, MEMORY]);
        let (resource, suffix) =
            match (known.find(|it| it.eq_ignore_ascii_case(&name)), letters(heading).as_str()) {
                (Some(resource), _) => (resource, ""),
                (_, "cpumilli") => (VCORE, "m"),
                (_, "memorymib") => (MEMORY, "Mi"),
                (_, "numgpu") => (resources.iter().find(|it| is_gpu(it))?.as_str(), ""),
                _ => return None,
            };
        Some(Self { resource: resource.into(), suffix })
    }

    pub fn read(&self, cell: &str, mark: &DecimalMark) -> Result<Vec<(Name, i64)>> {
        let number = mark.normalise(cell, !self.suffix.is_empty())?;
        match self.suffix {
            "" => value::amounts(&self.resource, &number),
            suffix => value::amounts(
                &self.resource,
                &format!("{}{suffix}", value::whole::<u64>(&number)?),
            ),
        }
    }
}

impl<'a, C: Column> Table<'a, C> {
    /// The header is the first line that, under some delimiter, `read_header` makes columns of.
    pub fn find(
        text: &'a str,
        read_header: impl Fn(&StringRecord) -> Option<Vec<Option<C>>>,
    ) -> Option<Self> {
        let mut offset = 0;
        for (line, words) in (1..=TITLE_LINES_MAX).zip(text.split_inclusive('\n')) {
            for delimiter in *b",;\t|" {
                let header =
                    reader(words, delimiter).into_records().flatten().next().unwrap_or_default();
                if let Some(columns) =
                    read_header(&header).filter(|it| it.iter().flatten().count() > 1)
                {
                    return Some(Self { text: &text[offset..], line, delimiter, header, columns });
                }
            }
            offset += words.len();
        }
        None
    }

    /// Refuses a column that comes twice. Returns the headings of those that are ignored.
    pub fn check_header(&self) -> Result<Vec<&str>> {
        let (mut seen, mut ignored) = (Vec::new(), Vec::new());
        for (column, name) in self.columns.iter().zip(&self.header) {
            match column {
                None => ignored.extend((!name.is_empty()).then_some(name)),
                Some(column) => {
                    ensure!(
                        !seen.contains(&column),
                        "line {}: {name:?} repeats an earlier column",
                        self.line
                    );
                    seen.push(column);
                }
            }
        }
        Ok(ignored)
    }

    pub fn decimal_mark(&self) -> DecimalMark {
        let mut mark = DecimalMark::default();
        mark.doubt_points = self.delimiter == b';';
        for (_, row) in self.rows() {
            let cells = self
                .columns
                .iter()
                .zip(&row)
                .filter(|(column, _)| column.as_ref().is_some_and(C::is_numeric));
            cells.for_each(|(_, cell)| mark.observe(cell));
        }
        mark
    }

    /// With their line numbers, and without empty rows or copies of the header.
    pub fn rows(&self) -> impl Iterator<Item = (usize, StringRecord)> {
        let rows = reader(self.text, self.delimiter).into_records().flatten();
        rows.filter(|row| *row != self.header && row.iter().any(|cell| !cell.is_empty())).map(
            |row| {
                // A record's position is before the empty lines that precede it.
                let (byte, line) =
                    row.position().map_or((0, 1), |at| (at.byte() as usize, at.line()));
                let empty = self.text.bytes().skip(byte).take_while(|&byte| byte == b'\n').count();
                (self.line - 1 + line as usize + empty, row)
            },
        )
    }

    /// A label such as `Total` comes first, and no other column of text is filled.
    pub fn is_total(&self, row: &StringRecord) -> bool {
        let mut cells = self.columns.iter().zip(row).filter(|(_, cell)| !cell.is_empty());
        let is_label = |cell: &str| {
            let label = cell.trim_end_matches(':');
            TOTAL_LABELS.iter().any(|total| total.eq_ignore_ascii_case(label))
        };
        cells.next().is_some_and(|(_, cell)| is_label(cell))
            && cells.all(|(column, _)| column.as_ref().is_none_or(C::is_numeric))
    }

    /// Calls `read` with each cell that is filled. Those that `is_required` must be.
    pub fn read_row(
        &self,
        row: &StringRecord,
        is_required: impl Fn(&C) -> bool,
        mut read: impl FnMut(&C, &str) -> Result<()>,
    ) -> Result<()> {
        ensure!(
            row.iter().skip(self.columns.len()).all(str::is_empty),
            "it has {} cells, and the header {}",
            row.len(),
            self.columns.len()
        );
        for (index, (column, name)) in self.columns.iter().zip(&self.header).enumerate() {
            match (column, row.get(index).unwrap_or_default()) {
                (None, _) => {}
                (Some(column), "") => ensure!(!is_required(column), "{name} is empty"),
                (Some(column), cell) => read(column, cell).with_context(|| name.to_owned())?,
            }
        }
        Ok(())
    }
}

/// It cannot fail: the text is UTF-8 and rows may have any length.
fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(csv::Trim::All)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
}
