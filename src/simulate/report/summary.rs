//! The measures of all runs, side by side.

use super::Run;
use super::measures::Measures;
use crate::text::as_cell;

type Figure = fn(&Measures) -> Option<f64>;

/// A heading, how many decimals to show, and the figure.
const COLUMNS: [(&str, usize, Figure); 18] = [
    ("P50 job create-to-start latency (ms)", 0, |m| Some(m.create_to_start.percentile(50)? * 1e3)),
    ("P90 job create-to-start latency (ms)", 0, |m| Some(m.create_to_start.percentile(90)? * 1e3)),
    ("P50 job start-to-complete latency (ms)", 0, |m| {
        Some(m.start_to_complete.percentile(50)? * 1e3)
    }),
    ("P90 job start-to-complete latency (ms)", 0, |m| {
        Some(m.start_to_complete.percentile(90)? * 1e3)
    }),
    ("Max job throughput (jobs/s)", 3, |m| Some(m.max_throughput)),
    ("Total jobs", 0, |m| Some(m.jobs as f64)),
    ("Total pods", 0, |m| Some(m.pods as f64)),
    ("Duration (s)", 3, |m| Some((m.period.1 - m.period.0).as_secs_f64())),
    ("Avg pod waiting time (s)", 3, |m| m.pod_waiting.mean()),
    ("P90 pod waiting time (s)", 3, |m| m.pod_waiting.percentile(90)),
    ("Avg pod completion time (s)", 3, |m| m.pod_completion.mean()),
    ("P90 pod completion time (s)", 3, |m| m.pod_completion.percentile(90)),
    ("Use while work waits (%)", 1, |m| Some(m.use_while_waiting? * 100.0)),
    ("Preempted pods", 0, |m| Some(m.preempted_pods as f64)),
    ("Unfinished jobs", 0, |m| Some(m.unfinished_jobs as f64)),
    ("Mean bounded slowdown", 2, |m| m.mean_bounded_slowdown),
    ("Longest wait (s)", 3, |m| m.create_to_start.percentile(100)),
    ("Stranded GPUs", 1, |m| m.stranded_gpus),
];

/// Each heading with its figure in each run. A figure that does not exist is empty.
pub(super) fn figures(runs: &[Run]) -> impl Iterator<Item = (&'static str, Vec<String>)> {
    COLUMNS.iter().map(move |&(heading, decimals, figure)| {
        let cell = |run: &Run| figure(&run.measures).map(|value| format!("{value:.decimals$}"));
        (heading, runs.iter().map(|run| cell(run).unwrap_or_default()).collect())
    })
}

/// One row for each run.
pub fn summary_csv(runs: &[Run]) -> anyhow::Result<Vec<u8>> {
    let labels = ("Config", runs.iter().map(|run| as_cell(&run.label)).collect());
    let columns: Vec<_> = std::iter::once(labels).chain(figures(runs)).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|(heading, _)| heading))?;
    for run in 0..runs.len() {
        writer.write_record(columns.iter().map(|(_, cells)| &cells[run]))?;
    }
    Ok(writer.into_inner()?)
}

/// For a terminal: one column for each run.
pub fn summary_text(runs: &[Run]) -> String {
    let labels: Vec<_> = runs.iter().map(|run| run.label.replace(char::is_control, " ")).collect();
    let mut text = String::new();
    for (heading, cells) in std::iter::once(("", labels.clone())).chain(figures(runs)) {
        text += &format!("{heading:38}");
        for (cell, label) in cells.iter().zip(&labels) {
            let cell = if cell.is_empty() { "-" } else { cell };
            text += &format!("  {cell:>width$}", width = label.chars().count().max(10));
        }
        text.push('\n');
    }
    text
}
