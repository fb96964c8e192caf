//! What became of each job.

use std::io::Write;
use std::time::Duration;

use super::Run;
use super::summary::inert;
use crate::simulate::{Fate, JobRecord};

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
                inert(&job.name),
                seconds(job.submit),
                span.map(|(start, _)| seconds(start)).unwrap_or_default(),
                span.map(|(_, end)| seconds(end)).unwrap_or_default(),
                outcome.to_owned(),
                inert(&job.class),
                inert(&job.queue),
                inert(&job.user),
                member.map(|member| inert(&run.members[member].name)).unwrap_or_default(),
                inert(&run.label),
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
