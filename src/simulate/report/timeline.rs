//! Amounts over the course of a run: the mean and the peak in each of its equal slices.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Run;
use crate::resource::Name;
use crate::simulate::{Fate, RunEnd};

const SLICES: usize = 160;

pub struct Series {
    pub means: Vec<f64>,
    pub peaks: Vec<f64>,
    /// In millionths, so that parts of a GPU add up to nothing again.
    level: i128,
    /// When the level last changed, counted in slices.
    since: f64,
}

impl Default for Series {
    fn default() -> Self {
        Self { means: vec![0.0; SLICES], peaks: vec![0.0; SLICES], level: 0, since: 0.0 }
    }
}

impl Series {
    /// Changes must come in the order of time. A level that lasts no time is no peak.
    fn change(&mut self, at: f64, amount: f64) {
        let (from, level) = (self.since, self.level.max(0) as f64 / 1e6);
        let slices = self.means.iter_mut().zip(&mut self.peaks).enumerate();
        for (slice, (mean, peak)) in slices.take(at.ceil() as usize).skip(from as usize) {
            let length = at.min(slice as f64 + 1.0) - from.max(slice as f64);
            if length > 0.0 {
                *mean += level * length;
                *peak = peak.max(level);
            }
        }
        (self.since, self.level) = (at, self.level + (amount * 1e6).round() as i128);
    }
}

#[derive(Default)]
pub struct Timeline {
    pub seconds: f64,
    /// By resource. Work that is later preempted is included.
    pub allocated: BTreeMap<Name, Series>,
    /// The same by queue, and then by resource. A parent is there if it has a guarantee.
    pub queues: BTreeMap<Name, BTreeMap<Name, Series>>,
    pub waiting_pods: Series,
    /// How many fell in each slice.
    pub preemptions: Vec<u64>,
}

impl Timeline {
    pub fn new(run: &Run) -> Self {
        let (first, last) = run.measures.period;
        let seconds = (last - first).as_secs_f64().max(0.001);
        let at =
            |time: Duration| time.saturating_sub(first).as_secs_f64() / seconds * SLICES as f64;
        let mut timeline = Self { seconds, preemptions: vec![0; SLICES], ..Self::default() };
        let (jobs, pods) = (&run.record.jobs, &run.record.runs);

        let mut changes: Vec<_> = pods
            .iter()
            .flat_map(|pod| [(pod.start, pod.job, 1_i8), (pod.end, pod.job, -1)])
            .collect();
        changes.sort_unstable();
        for (time, job, sign) in changes {
            let job = &jobs[job].job;
            let parents = job.queue.match_indices('.').map(|(dot, _)| &job.queue[..dot]);
            let guaranteed = parents.filter(|parent| run.guarantees.contains_key(*parent));
            for (resource, amount) in job.amounts() {
                let (at, amount) = (at(time), amount * f64::from(sign));
                timeline.allocated.entry(resource.into()).or_default().change(at, amount);
                for queue in guaranteed.clone().map(Name::from).chain([job.queue.clone()]) {
                    let queue = timeline.queues.entry(queue).or_default();
                    queue.entry(resource.into()).or_default().change(at, amount);
                }
            }
        }
        for pod in pods.iter().filter(|pod| pod.ended_by == RunEnd::Preemption) {
            timeline.preemptions[(at(pod.end) as usize).min(SLICES - 1)] += 1;
        }
        for (time, pods) in waits(run) {
            timeline.waiting_pods.change(at(time), pods as f64);
        }
        timeline
    }
}

/// When the number of waiting pods changes, and by how many. A pod waits from its job's arrival
/// until its last start, but for its runs in between.
fn waits(run: &Run) -> Vec<(Duration, i64)> {
    let (jobs, mut changes) = (&run.record.jobs, Vec::new());
    let mut unfinished: Vec<_> = jobs.iter().map(|record| i64::from(record.job.pods)).collect();
    for pod in &run.record.runs {
        if pod.ended_by == RunEnd::Completion {
            unfinished[pod.job] -= 1;
            changes.extend([(jobs[pod.job].job.submit, 1), (pod.start, -1)]);
        } else if !matches!(jobs[pod.job].fate, Fate::Rejected(_)) {
            changes.extend([(pod.start, -1), (pod.end, 1)]);
        }
    }
    for (record, pods) in jobs.iter().zip(unfinished) {
        if matches!(record.fate, Fate::Waiting(_)) {
            changes.extend([(record.job.submit, pods), (run.measures.period.1, -pods)]);
        }
    }
    changes.sort_unstable();
    changes
}
