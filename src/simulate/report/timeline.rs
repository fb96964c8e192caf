//! Amounts over the course of a run, averaged over equal slices of time.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Run;
use super::measures::completed;
use crate::resource::Name;
use crate::simulate::{Fate, RunEnd};

pub const SLICES: usize = 160;

#[derive(Clone)]
pub struct Series(pub Vec<f64>);

impl Default for Series {
    fn default() -> Self {
        Self(vec![0.0; SLICES])
    }
}

impl Series {
    pub fn peak(&self) -> f64 {
        self.0.iter().copied().fold(0.0, f64::max)
    }

    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / SLICES as f64
    }

    /// Adds an amount that lasts from one position to another, both counted in slices.
    fn add(&mut self, (from, to): (f64, f64), amount: f64) {
        let slices = self.0.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize);
        for (slice, value) in slices {
            *value += amount * (to.min(slice as f64 + 1.0) - from.max(slice as f64)).max(0.0);
        }
    }
}

#[derive(Default)]
pub struct Timeline {
    pub seconds: f64,
    /// By resource, as a percentage of the cluster; work that is later preempted is included.
    pub allocated: BTreeMap<Name, Series>,
    /// The same by queue, and then by resource. A parent is there if it has a guarantee.
    pub queues: BTreeMap<Name, BTreeMap<Name, Series>>,
    pub waiting_pods: Series,
    /// How many fell in each slice.
    pub preemptions: Series,
}

impl Timeline {
    pub fn new(run: &Run) -> Self {
        let (first, last) = run.measures.period;
        let seconds = (last - first).as_secs_f64().max(0.001);
        let at =
            |time: Duration| time.saturating_sub(first).as_secs_f64() / seconds * SLICES as f64;
        let mut timeline = Self { seconds, ..Self::default() };
        let jobs = &run.record.jobs;

        for pod in &run.record.runs {
            let (job, span) = (&jobs[pod.job].job, (at(pod.start), at(pod.end)));
            let parents = job.queue.match_indices('.').map(|(dot, _)| &job.queue[..dot]);
            let guaranteed = parents.filter(|parent| run.guarantees.contains_key(*parent));
            for (resource, amount) in job.amounts() {
                let Some(capacity) = run.capacity.get(resource) else { continue };
                let percent = 100.0 * amount / capacity;
                timeline.allocated.entry(resource.into()).or_default().add(span, percent);
                for queue in guaranteed.clone().map(Name::from).chain([job.queue.clone()]) {
                    let queue = timeline.queues.entry(queue).or_default();
                    queue.entry(resource.into()).or_default().add(span, percent);
                }
            }
            if pod.ended_by == RunEnd::Preemption {
                timeline.preemptions.0[(span.1 as usize).min(SLICES - 1)] += 1.0;
            }
        }

        // A pod waits from its job's arrival until its last start, but for its runs in between.
        let mut unfinished: Vec<_> = jobs.iter().map(|record| record.job.pods).collect();
        for pod in completed(&run.record) {
            unfinished[pod.job] -= 1;
            timeline.waiting_pods.add((at(jobs[pod.job].job.submit), at(pod.start)), 1.0);
        }
        for (record, pods) in jobs.iter().zip(unfinished) {
            if matches!(record.fate, Fate::Waiting(_)) {
                timeline.waiting_pods.add((at(record.job.submit), at(last)), pods.into());
            }
        }
        for pod in run.record.runs.iter().filter(|pod| pod.ended_by != RunEnd::Completion) {
            if !matches!(jobs[pod.job].fate, Fate::Rejected(_)) {
                timeline.waiting_pods.add((at(pod.start), at(pod.end)), -1.0);
            }
        }
        timeline
    }
}
