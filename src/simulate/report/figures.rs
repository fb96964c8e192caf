//! What `report.js` shows. Times are in seconds, and amounts in wire units.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use super::Run;
use super::measures::Sample;
use super::members::members;
use super::summary::figures;
use super::timeline::{Series, Timeline};
use crate::resource::Name;
use crate::simulate::workload::Job;
use crate::simulate::{Fate, RunEnd};

const JOBS_NAMED: usize = 3;

pub fn all_figures(title: &str, runs: &[Run]) -> Value {
    let (summary, runs): (Vec<_>, Value) =
        (figures(runs).collect(), runs.iter().map(run).collect());
    json!({"title": title, "summary": summary, "runs": runs})
}

fn run(run: &Run) -> Value {
    let (timeline, measures) = (Timeline::new(run), &run.measures);
    let paths: BTreeSet<_> = run.guarantees.keys().chain(timeline.queues.keys()).collect();
    let queues = paths.into_iter().map(|path| {
        let allocated = timeline.queues.get(path).map_or_else(|| json!({}), by_resource);
        let guaranteed = run.guarantees.get(path).cloned().unwrap_or_default();
        json!({"path": path, "guaranteed": guaranteed, "allocated": allocated})
    });
    json!({
        "label": run.label,
        "seconds": timeline.seconds,
        "jobs": measures.jobs,
        "unfinishedJobs": measures.unfinished_jobs,
        "preemptedPods": measures.preempted_pods,
        "useWhileWaiting": measures.use_while_waiting,
        "meanWait": measures.create_to_start.mean(),
        "members": members(run),
        "capacity": run.capacity,
        "allocated": by_resource(&timeline.allocated),
        "waiting": series(&timeline.waiting_pods),
        "preemptions": timeline.preemptions,
        "queues": queues.collect::<Value>(),
        "waitsByClass": waits(run, |job| &job.class),
        "waitsByQueue": waits(run, |job| &job.queue),
        "victims": victims(run),
        "unfinished": unfinished(run),
    })
}

fn series(series: &Series) -> Value {
    let means = series.means.iter().map(|mean| (mean * 100.0).round() / 100.0);
    json!({"means": means.collect::<Value>(), "peaks": series.peaks})
}

fn by_resource(all: &BTreeMap<Name, Series>) -> Value {
    all.iter().map(|(resource, it)| (resource.as_str(), series(it))).collect()
}

/// The figures of the waits of some jobs that have ended.
pub fn wait_figures(name: &str, waits: Vec<Duration>) -> Value {
    let waits = Sample::from_iter(waits);
    json!({
        "name": name,
        "completed": waits.count(),
        "mean": waits.mean(),
        "p50": waits.percentile(50),
        "p90": waits.percentile(90),
        "longest": waits.percentile(100),
    })
}

fn waits(run: &Run, group: fn(&Job) -> &Name) -> Value {
    let mut groups = BTreeMap::<&Name, Vec<Duration>>::new();
    for (record, span) in run.record.jobs.iter().zip(&run.measures.spans) {
        let wait = span.map(|(start, _)| start.saturating_sub(record.job.submit));
        groups.entry(group(&record.job)).or_default().extend(wait);
    }
    groups.into_iter().map(|(name, waits)| wait_figures(name, waits)).collect()
}

fn victims(run: &Run) -> Value {
    let mut victims = BTreeMap::<(&Name, &Name), (usize, f64)>::new();
    for pod in run.record.runs.iter().filter(|pod| pod.ended_by == RunEnd::Preemption) {
        let job = &run.record.jobs[pod.job].job;
        let (count, lost) = victims.entry((&job.queue, &job.class)).or_default();
        *count += 1;
        *lost += (pod.end - pod.start).as_secs_f64();
    }
    let row = |((queue, class), (pods, lost))| json!({"queue": queue, "class": class, "pods": pods, "lost": lost});
    victims.into_iter().map(row).collect()
}

fn unfinished(run: &Run) -> Value {
    let mut groups = BTreeMap::<(&Name, &Name, &str, &Name), Vec<&Name>>::new();
    for record in &run.record.jobs {
        let (state, reason) = match &record.fate {
            Fate::Completed | Fate::Cut => continue,
            Fate::Rejected(reason) => ("Rejected", reason),
            Fate::Waiting(reason) => ("Still waiting", reason),
        };
        let job = &record.job;
        groups.entry((&job.queue, &job.class, state, reason)).or_default().push(&job.name);
    }
    let rows = groups.into_iter().map(|((queue, class, state, reason), names)| {
        json!({
            "queue": queue,
            "class": class,
            "state": state,
            "reason": reason,
            "jobs": names.len(),
            "first": names[..names.len().min(JOBS_NAMED)],
        })
    });
    rows.collect()
}
