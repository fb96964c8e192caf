//! A log in the Standard Workload Format of the Parallel Workloads Archive.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use smol_str::format_smolstr;

use super::{Faults, Job, Node, check_pod_count, value};
use crate::resource::{Quantities, VCORE};

const COLUMNS: usize = 18;
/// The statuses of the lines that list each stretch of a job that was swapped out.
const PARTIAL_RUNS: std::ops::RangeInclusive<u32> = 2..=4;

/// The format does not say where processors are, so the machine is one node and a job one pod.
pub fn parse(text: &str, warnings: &mut Vec<String>) -> Result<(Node, Vec<Job>)> {
    let (mut jobs, mut faults, mut left_out) = (Vec::new(), Faults::default(), 0);
    let (mut machine, mut previous) = (Machine::default(), None);
    for (line, text) in (1..).zip(text.lines()) {
        let (cells, comment) = text.split_once(';').unwrap_or((text, ""));
        if cells.trim().is_empty() {
            faults.note(line, machine.read(comment))?;
        } else if let Some(row) = faults.note(line, Row::read(cells))? {
            // A line for the whole job comes before those for its parts.
            if previous.replace(row.number) == Some(row.number) && row.is_partial {
                continue;
            }
            match row.job() {
                Some(job) => jobs.push(job),
                None => left_out += 1,
            }
            check_pod_count(jobs.len() as u64)?;
        }
    }
    faults.check()?;
    ensure!(!jobs.is_empty(), "it has no job with a submit time, a run time and processors");
    if left_out > 0 {
        let all = left_out + jobs.len();
        warnings.push(format!(
            "left out {left_out} of {all} jobs, for want of a submit time, a run time or processors"
        ));
    }
    Ok((Node { model: None, id: "machine".into(), capacity: cores(machine.size(warnings)?) }, jobs))
}

/// What the header says of the cluster.
#[derive(Default)]
struct Machine {
    processors: Option<u32>,
    nodes: Option<u32>,
}

impl Machine {
    fn read(&mut self, comment: &str) -> Result<()> {
        let Some((label, text)) = comment.split_once(':') else { return Ok(()) };
        let label = label.trim_start_matches(';').trim();
        let field = match label.to_lowercase().as_str() {
            "maxprocs" => &mut self.processors,
            "maxnodes" => &mut self.nodes,
            _ => return Ok(()),
        };
        // The sizes of the partitions may follow, in brackets.
        let total = text.split(['(', ';']).next().unwrap_or_default();
        if let Some(new) = known(total, value::whole).context(label.to_owned())?.filter(|n| *n > 0)
        {
            let old = *field.get_or_insert(new);
            ensure!(old == new, "{label} is {new}, and was {old} further up");
        }
        Ok(())
    }

    fn size(&self, warnings: &mut Vec<String>) -> Result<u32> {
        match (self.processors, self.nodes) {
            (Some(processors), _) => Ok(processors),
            (None, Some(nodes)) => {
                warnings.push(format!("there is no MaxProcs, so MaxNodes gives {nodes} cores"));
                Ok(nodes)
            }
            (None, None) => bail!("no line gives the cluster's size, as in `; MaxProcs: 128`"),
        }
    }
}

/// The columns that matter to a schedule. `None` is unknown.
struct Row {
    number: u64,
    submit: Option<Duration>,
    run_time: Option<Duration>,
    processors: Option<u32>,
    requested_time: Option<Duration>,
    is_partial: bool,
    user: Option<u64>,
}

impl Row {
    fn read(text: &str) -> Result<Self> {
        let cells: Vec<_> = text.split_whitespace().take(COLUMNS + 1).collect();
        ensure!(
            cells.len() == COLUMNS,
            "a job needs {COLUMNS} numbers with spaces between them, and a comment starts with `;`"
        );
        let time = |index: usize, name| known(cells[index], value::duration).context(name);
        let count = |index: usize, name| known(cells[index], value::whole).context(name);
        let processors = [count(7, "processors requested")?, count(4, "processors given")?];
        Ok(Self {
            number: value::whole(cells[0]).context("job number")?,
            submit: time(1, "submit time")?,
            run_time: time(3, "run time")?.filter(|time| !time.is_zero()),
            processors: processors.into_iter().flatten().find(|count| *count > 0),
            requested_time: known(cells[8], value::max_run_time)
                .context("time requested")?
                .flatten(),
            is_partial: count(10, "status")?.is_some_and(|status| PARTIAL_RUNS.contains(&status)),
            user: known(cells[11], value::whole).context("user")?,
        })
    }

    fn job(&self) -> Option<Job> {
        let default = Job::default();
        Some(Job {
            name: format_smolstr!("{}", self.number),
            // A queue file cannot name a user whose name starts with a digit.
            user: self.user.map_or(default.user.clone(), |user| format_smolstr!("user-{user}")),
            submit: self.submit?,
            run_time: self.run_time?,
            max_run_time: self.requested_time,
            resources: cores(self.processors?),
            ..default
        })
    }
}

/// The format writes -1 for what it does not know.
fn known<T>(text: &str, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
    if text.trim().parse() == Ok(-1.0) { Ok(None) } else { read(text).map(Some) }
}

fn cores(count: u32) -> Quantities {
    [(VCORE, i64::from(count) * 1000)].into_iter().collect()
}
