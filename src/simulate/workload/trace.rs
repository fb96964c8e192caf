//! A CSV trace: one job a row.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use smol_str::format_smolstr;

use super::number::DecimalMark;
use super::table::{self, Amount, Table};
use super::{Faults, Job, LONGEST, check_pod_count, value};
use crate::resource::{Name, WHOLE_GPU, is_gpu, thousandths_of};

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
    Models,
    /// These stand in for `Submit` and `RunTime`.
    Created,
    Started,
    Ended,
    /// The thousandths that a pod of one GPU needs of it.
    GpuShare,
    Resource(Amount),
}

/// What the cells of a row have given so far.
#[derive(Default)]
struct Row {
    job: Job,
    amounts: Vec<(Name, i64)>,
    share: Option<i64>,
    started: Option<Duration>,
    ended: Option<Duration>,
}

/// `resources` are those that the nodes offer; a column may name one.
/// `run_time` is for a trace that gives none.
pub fn parse(
    text: &str,
    resources: &BTreeSet<Name>,
    run_time: Option<Duration>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Job>> {
    let table = Table::find(text, |header| read_header(header, resources, run_time.is_some()))
        .context("no header names a `runtime` column and a resource, as in: submit,runtime,vcore; or give the workload a `runtime`")?;
    let ignored = table.check_header()?;
    if !ignored.is_empty() {
        warnings.push(format!(
            "these columns of the trace are ignored, being neither a field of a job nor a resource of a node: {ignored:?}"
        ));
    }
    let has_resource = table.columns.iter().flatten().any(|it| matches!(it, Column::Resource(_)));
    ensure!(has_resource, "line {}: no column names a resource, such as vcore", table.line);
    let mark = table.decimal_mark();
    let (mut jobs, mut faults, mut pods) = (Vec::new(), Faults::default(), 0);
    let (mut has_dates, mut classes) = (None, BTreeMap::new());
    for (line, row) in table.rows() {
        if table.is_total(&row) {
            warnings.push(format!("line {line} of the trace is taken for a total, and left out"));
            continue;
        }
        let job = Job {
            name: format_smolstr!("line {line}"),
            run_time: run_time.unwrap_or_default(),
            ..Job::default()
        };
        let mut read = Row { job, ..Row::default() };
        let is_required =
            |it: &Column| matches!(it, Column::RunTime | Column::Submit | Column::Ended);
        let cells =
            table.read_row(&row, is_required, |column, cell| read.take(column, cell, &mark));
        let job = cells.and_then(|()| read.finish()).and_then(|job| {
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

fn read_header(
    header: &StringRecord,
    resources: &BTreeSet<Name>,
    has_run_time: bool,
) -> Option<Vec<Option<Column>>> {
    let named: Vec<_> = header.iter().map(|name| Column::named(name, resources)).collect();
    let has = |column: Column| named.contains(&Some(column));
    let settle = |column: &Option<Column>| match column.clone()? {
        Column::Created => (!has(Column::Submit)).then_some(Column::Submit),
        Column::Started | Column::Ended if has(Column::RunTime) || !has(Column::Ended) => None,
        column => Some(column),
    };
    (has_run_time || has(Column::RunTime) || has(Column::Ended))
        .then(|| named.iter().map(settle).collect())
}

impl Column {
    fn named(name: &str, resources: &BTreeSet<Name>) -> Option<Self> {
        Some(match table::letters(name).as_str() {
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
            "models" | "gpuspec" => Self::Models,
            "creationtime" => Self::Created,
            "scheduledtime" => Self::Started,
            "deletiontime" => Self::Ended,
            "gpumilli" => Self::GpuShare,
            _ => Self::Resource(Amount::named(name, resources)?),
        })
    }
}

impl table::Column for Column {
    fn is_numeric(&self) -> bool {
        !matches!(
            self,
            Self::Name | Self::Class | Self::Queue | Self::User | Self::Gang | Self::Models
        )
    }
}

impl Row {
    fn take(&mut self, column: &Column, cell: &str, mark: &DecimalMark) -> Result<()> {
        let job = &mut self.job;
        match column {
            Column::Name => job.name = cell.into(),
            Column::Class => job.class = cell.into(),
            Column::Queue => job.queue = value::queue(cell),
            Column::User => job.user = cell.into(),
            Column::Submit | Column::Created => job.submit = submit_time(cell, mark)?,
            Column::Started => self.started = Some(submit_time(cell, mark)?),
            Column::Ended => self.ended = Some(submit_time(cell, mark)?),
            Column::RunTime => job.run_time = value::duration(&mark.normalise(cell, false)?)?,
            Column::MaxRunTime => {
                job.max_run_time = value::max_run_time(&mark.normalise(cell, false)?)?
            }
            Column::Pods => job.pods = value::pod_count(&mark.normalise(cell, true)?)?,
            Column::Priority => job.priority = value::whole(&mark.normalise(cell, true)?)?,
            Column::Gang => job.gang = value::flag(cell)?,
            Column::Models => job.models = cell.split('|').map(|it| it.trim().into()).collect(),
            Column::GpuShare => self.share = Some(value::whole(&mark.normalise(cell, true)?)?),
            Column::Resource(amount) => self.amounts.extend(amount.read(cell, mark)?),
        }
        Ok(())
    }

    fn finish(self) -> Result<Job> {
        let Self { mut job, mut amounts, share, started, ended } = self;
        if let Some(ended) = ended {
            let length = ended.checked_sub(started.unwrap_or(job.submit));
            job.run_time = length
                .filter(|it| *it <= LONGEST)
                .context("it ends before it starts, or ten years after")?;
        }
        amounts.retain(|(_, amount)| *amount > 0);
        let gpu = amounts.iter_mut().find(|(name, _)| is_gpu(name));
        if let Some((share, gpu)) = share.filter(|share| *share != WHOLE_GPU).zip(gpu) {
            ensure!(
                gpu.1 == 1 && (1..WHOLE_GPU).contains(&share),
                "a share is from 1 to {WHOLE_GPU} thousandths of one GPU"
            );
            *gpu = (thousandths_of(&gpu.0), share);
        }
        job.resources = amounts.into_iter().collect();
        ensure!(!job.resources.is_empty(), "the job asks for no resources");
        Ok(job)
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
