//! Numbers as spreadsheets write them in different countries.

use std::borrow::Cow;

use anyhow::{Result, bail};

/// What the cells of one file show about its decimal mark.
#[derive(Default)]
pub struct DecimalMark {
    seen_point: bool,
    seen_comma: bool,
    /// Semicolons separate cells mostly where the comma is the decimal mark.
    pub doubt_points: bool,
}

impl DecimalMark {
    pub fn observe(&mut self, cell: &str) {
        let (number, _) = split_unit(cell);
        match decimal_mark(&number) {
            Mark::Certain('.') => self.seen_point = true,
            Mark::Certain(_) => self.seen_comma = true,
            Mark::None | Mark::Doubtful(_) => {}
        }
    }

    /// Rewrites the number that a cell starts with to have a decimal point and no grouping.
    pub fn normalise<'a>(&self, cell: &'a str, is_whole: bool) -> Result<Cow<'a, str>> {
        let (number, unit) = split_unit(cell);
        let decimal = match decimal_mark(&number) {
            Mark::None if number.len() + unit.len() == cell.len() => return Ok(cell.into()),
            Mark::None => '.',
            Mark::Certain(mark) => mark,
            Mark::Doubtful(_) if self.seen_point != self.seen_comma => {
                if self.seen_point {
                    '.'
                } else {
                    ','
                }
            }
            Mark::Doubtful('.') if !self.doubt_points => '.',
            Mark::Doubtful(mark) if is_whole => other(mark),
            Mark::Doubtful(mark) => bail!(
                "{cell:?} may be a fraction or thousands: remove the {mark:?}, or add a fourth decimal"
            ),
        };
        let (whole, _) = number.split_once(decimal).unwrap_or((&number, ""));
        if whole.split(other(decimal)).skip(1).any(|group| group.len() != 3) {
            bail!("{cell:?} is not a number");
        }
        Ok((number.replace(other(decimal), "").replace(decimal, ".") + unit).into())
    }
}

enum Mark {
    None,
    /// The decimal mark that this number proves.
    Certain(char),
    /// As in `1,500`.
    Doubtful(char),
}

fn decimal_mark(number: &str) -> Mark {
    let Some((before, after)) = number.rsplit_once(['.', ',']) else { return Mark::None };
    let mark = if number[before.len()..].starts_with('.') { '.' } else { ',' };
    let digits = before.trim_start_matches(['-', '+']);
    if before.contains(mark) {
        Mark::Certain(other(mark))
    } else if after.len() == 3 && (1..=3).contains(&digits.len()) && !digits.starts_with('0') {
        Mark::Doubtful(mark)
    } else {
        Mark::Certain(mark)
    }
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// The leading number without the spaces or apostrophes that group it, and the rest.
fn split_unit(cell: &str) -> (Cow<'_, str>, &str) {
    let is_grouping = |c: char| c.is_whitespace() || matches!(c, '\'' | '’');
    let is_numeric = |c: char| c.is_ascii_digit() || ".,+-".contains(c) || is_grouping(c);
    let (number, unit) = cell.split_at(cell.find(|c| !is_numeric(c)).unwrap_or(cell.len()));
    let groups = || number.trim_end().split(is_grouping);
    let is_group = |group: &str| group.split(['.', ',']).next().is_some_and(|g| g.len() == 3);
    if number.contains(is_grouping) && groups().skip(1).all(is_group) {
        (groups().collect::<String>().into(), unit)
    } else {
        (number.into(), unit)
    }
}
