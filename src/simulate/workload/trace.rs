//! A CSV trace: one job a row.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use smol_str::format_smolstr;

use super::number::DecimalMark;
use super::{Faults, Job, LONGEST, check_pod_count, value};
use crate::resource::{MEMORY, Name, Quantities, VCORE};

/// How far down the header may be, below titles and notes.
const TITLE_LINES_MAX: usize = 100;
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "subtotal", "grand total", "sum"];

#[derive(Clone, PartialEq)]
enum Column {
    Name,
    Class,
    Queue,
    User,
    Submit,
    RunTime,
    MaxRunTime,
    Pods,
    Priority,
    Gang,
    Resource(Name),
    Ignored,
}

struct Table<'a> {
    /// From the header down.
    text: &'a str,
    lines_above: usize,
    delimiter: u8,
    header: StringRecord,
    columns: Vec<Column>,
}

/// `resources` are those that the nodes offer; a column may name one.
pub fn parse(
    text: &str,
    resources: &BTreeSet<Name>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Job>> {
    let table = Table::find(text, resources)?;
    table.check_header(warnings)?;
    let mut mark = DecimalMark::default();
    mark.doubt_points = table.delimiter == b';';
    for (_, row) in table.rows() {
        let cells = table.columns.iter().zip(&row).filter(|(column, _)| column.is_numeric());
        cells.for_each(|(_, cell)| mark.observe(cell));
    }

    let (mut jobs, mut faults, mut pods) = (Vec::new(), Faults::default(), 0);
    let (mut has_dates, mut classes) = (None, BTreeMap::new());
    for (line, row) in table.rows() {
        if table.is_total(&row) {
            warnings.push(format!("line {line} of the trace is taken for a total, and left out"));
            continue;
        }
        let job = table.job(line, &row, &mark).and_then(|job| {
            let is_date = job.submit > LONGEST;
            ensure!(*has_dates.get_or_insert(is_date) == is_date, "submit mixes dates and offsets");
            Ok(job)
        });
        if let Some(mut job) = faults.note(line, job)? {
            // A class keeps its first spelling.
            job.class = classes.entry(job.class.to_lowercase()).or_insert(job.class).clone();
            pods += u64::from(job.pods);
            check_pod_count(pods).with_context(|| format!("line {line}"))?;
            jobs.push(job);
        }
    }
    faults.check()?;
    if has_dates == Some(true) {
        let first = jobs.iter().map(|job| job.submit).min().unwrap_or_default();
        jobs.iter_mut().for_each(|job| job.submit -= first);
        ensure!(jobs.iter().all(|job| job.submit <= LONGEST), "it spans more than ten years");
    }
    Ok(jobs)
}

impl<'a> Table<'a> {
    /// The header is the first line that, under some delimiter, names a run time and another column.
    fn find(text: &'a str, resources: &BTreeSet<Name>) -> Result<Self> {
        let mut offset = 0;
        for (lines_above, line) in text.split_inclusive('\n').take(TITLE_LINES_MAX).enumerate() {
            for delimiter in *b",;\t|" {
                let header =
                    reader(line, delimiter).into_records().flatten().next().unwrap_or_default();
                let columns: Vec<_> =
                    header.iter().map(|name| Column::named(name, resources)).collect();
                let known = columns.iter().filter(|column| **column != Column::Ignored).count();
                if columns.contains(&Column::RunTime) && known > 1 {
                    return Ok(Self {
                        text: &text[offset..],
                        lines_above,
                        delimiter,
                        header,
                        columns,
                    });
                }
            }
            offset += line.len();
        }
        bail!("no header names a `runtime` column and a resource, as in: submit,runtime,vcore")
    }

    fn check_header(&self, warnings: &mut Vec<String>) -> Result<()> {
        let line = self.lines_above + 1;
        let (mut seen, mut ignored) = (Vec::new(), Vec::new());
        for (column, name) in self.columns.iter().zip(&self.header) {
            if *column == Column::Ignored {
                ignored.extend((!name.is_empty()).then_some(name));
            } else {
                ensure!(!seen.contains(&column), "line {line}: {name:?} repeats an earlier column");
                seen.push(column);
            }
        }
        if !ignored.is_empty() {
            warnings.push(format!(
                "these columns of the trace are ignored, being neither a field of a job nor a resource of a node: {ignored:?}"
            ));
        }
        ensure!(
            seen.iter().any(|column| matches!(column, Column::Resource(_))),
            "line {line}: no column names a resource, such as vcore"
        );
        Ok(())
    }

    /// With their line numbers, and without empty rows or copies of the header.
    fn rows(&self) -> impl Iterator<Item = (usize, StringRecord)> {
        let rows = reader(self.text, self.delimiter).into_records().flatten();
        rows.filter(|row| *row != self.header && row.iter().any(|cell| !cell.is_empty())).map(
            |row| {
                // A record's position is before the empty lines that precede it.
                let (byte, line) =
                    row.position().map_or((0, 1), |at| (at.byte() as usize, at.line()));
                let empty = self.text.bytes().skip(byte).take_while(|&byte| byte == b'\n').count();
                (self.lines_above + line as usize + empty, row)
            },
        )
    }

    /// A label such as `Total` comes first, and no other column of text is filled.
    fn is_total(&self, row: &StringRecord) -> bool {
        let mut cells = self.columns.iter().zip(row).filter(|(_, cell)| !cell.is_empty());
        let is_label = |cell: &str| {
            let label = cell.trim_end_matches(':');
            TOTAL_LABELS.iter().any(|total| total.eq_ignore_ascii_case(label))
        };
        cells.next().is_some_and(|(_, cell)| is_label(cell))
            && cells.all(|(column, _)| column.is_numeric() || *column == Column::Ignored)
    }

    fn job(&self, line: usize, row: &StringRecord, mark: &DecimalMark) -> Result<Job> {
        ensure!(
            row.iter().skip(self.columns.len()).all(str::is_empty),
            "it has {} cells, and the header {}",
            row.len(),
            self.columns.len()
        );
        let mut job = Job { name: format_smolstr!("line {line}"), ..Job::default() };
        let mut amounts = Vec::new();
        for (index, (column, name)) in self.columns.iter().zip(&self.header).enumerate() {
            let cell = row.get(index).unwrap_or_default();
            if cell.is_empty() {
                ensure!(!matches!(column, Column::RunTime | Column::Submit), "{name} is empty");
            } else {
                column.read(cell, mark, &mut job, &mut amounts).with_context(|| name.to_owned())?;
            }
        }
        job.resources =
            amounts.into_iter().filter(|(_, amount)| *amount > 0).collect::<Quantities>();
        ensure!(!job.resources.is_empty(), "the job asks for no resources");
        Ok(job)
    }
}

impl Column {
    fn named(name: &str, resources: &BTreeSet<Name>) -> Self {
        let letters = name.to_lowercase().replace("(s)", "").replace(['_', '-', ' ', '\u{a0}'], "");
        match letters.as_str() {
            "name" | "job" | "jobname" => Self::Name,
            "class" => Self::Class,
            "queue" => Self::Queue,
            "user" => Self::User,
            "submit" | "submitted" | "submittime" | "arrival" => Self::Submit,
            "runtime" | "duration" => Self::RunTime,
            "maxruntime" | "timelimit" | "requestedtime" => Self::MaxRunTime,
            "pods" => Self::Pods,
            "priority" => Self::Priority,
            "gang" => Self::Gang,
            _ => {
                let name = value::resource_name(name);
                let mut known = resources.iter().map(Name::as_str).chain([VCORE, MEMORY]);
                let found = known.find(|resource| resource.eq_ignore_ascii_case(&name));
                found.map_or(Self::Ignored, |resource| Self::Resource(resource.into()))
            }
        }
    }

    fn is_numeric(&self) -> bool {
        matches!(
            self,
            Self::Submit
                | Self::RunTime
                | Self::MaxRunTime
                | Self::Pods
                | Self::Priority
                | Self::Resource(_)
        )
    }

    fn read(
        &self,
        cell: &str,
        mark: &DecimalMark,
        job: &mut Job,
        amounts: &mut Vec<(Name, i64)>,
    ) -> Result<()> {
        match self {
            Self::Name => job.name = cell.into(),
            Self::Class => job.class = cell.into(),
            Self::Queue => job.queue = value::queue(cell),
            Self::User => job.user = cell.into(),
            Self::Submit => job.submit = submit_time(cell, mark)?,
            Self::RunTime => job.run_time = value::duration(&mark.normalise(cell, false)?)?,
            Self::MaxRunTime => {
                job.max_run_time = value::max_run_time(&mark.normalise(cell, false)?)?
            }
            Self::Pods => job.pods = value::pod_count(&mark.normalise(cell, true)?)?,
            Self::Priority => job.priority = value::whole(&mark.normalise(cell, true)?)?,
            Self::Gang => job.gang = value::flag(cell)?,
            Self::Resource(name) => {
                amounts.push((name.clone(), value::amount(name, &mark.normalise(cell, false)?)?));
            }
            Self::Ignored => {}
        }
        Ok(())
    }
}

/// An offset, or the time since 1970 of a date. Only a date is above [`LONGEST`].
fn submit_time(cell: &str, mark: &DecimalMark) -> Result<Duration> {
    let with_seconds = |end: &str| humantime::parse_rfc3339_weak(&format!("{cell}{end}")).ok();
    if let Some(date) = ["", ":00", " 00:00:00"].into_iter().find_map(with_seconds) {
        return Ok(date.duration_since(SystemTime::UNIX_EPOCH)?);
    }
    let day = cell.split(' ').next().unwrap_or_default();
    let is_date =
        ['/', '-', '.'].iter().any(|mark| day.matches(*mark).count() == 2 && cell.contains(':'));
    ensure!(!is_date, "{cell:?} is not a date in the form 2026-01-31 14:05:00");
    let text = mark.normalise(cell, false)?;
    match text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
        Some(seconds) if seconds > LONGEST => {
            ensure!(seconds < LONGEST * 100, "{cell:?} is too large for Unix seconds");
            Ok(seconds)
        }
        _ => value::duration(&text),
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
