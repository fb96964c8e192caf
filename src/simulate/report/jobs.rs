//! What became of each job.

use std::io::Write;
use std::time::Duration;

use super::Run;
use crate::simulate::{Fate, JobRecord};
use crate::text::as_cell;

const HEADINGS: [&str; 10] =
    ["name", "submit", "start", "end", "outcome", "class", "queue", "user", "member", "config"];

/// One row for each job of each run, in order of arrival.
pub fn jobs_csv(runs: &[Run], out: impl Write) -> anyhow::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(HEADINGS)?;
    for run in runs {
        for (record, span) in run.record.jobs.iter().zip(&run.measures.spans) {
            let JobRecord { job, fate, member, .. } = record;
            let outcome = match fate {
                Fate::Completed => "completed",
                Fate::Cut => "cut",
                Fate::Rejected(_) => "rejected",
                Fate::Waiting(_) => "waiting",
            };
            writer.write_record([
                as_cell(&job.name),
                seconds(job.submit),
                span.map(|(start, _)| seconds(start)).unwrap_or_default(),
                span.map(|(_, end)| seconds(end)).unwrap_or_default(),
                outcome.to_owned(),
                as_cell(&job.class),
                as_cell(&job.queue),
                as_cell(&job.user),
                member.map(|member| as_cell(&run.members[member].name)).unwrap_or_default(),
                as_cell(&run.label),
            ])?;
        }
    }
    Ok(writer.flush()?)
}

/// Exact, and without needless decimals.
fn seconds(time: Duration) -> String {
    let text = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}
