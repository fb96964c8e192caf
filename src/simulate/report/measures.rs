//! The figures of a run. Only work that completes counts, unless a name says otherwise.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::resource::{Name, is_gpu};
use crate::simulate::{Fate, PodRun, Record, RunEnd};

const WINDOW_SECONDS: u64 = 60;
const SAMPLE_SECONDS: u64 = 5;
/// Keeps the shortest jobs from ruling the mean slowdown. Published figures use the same.
const SLOWDOWN_FLOOR: Duration = Duration::from_secs(10);

/// Lengths of time in seconds, sorted.
pub struct Sample(Vec<f64>);

impl FromIterator<Duration> for Sample {
    fn from_iter<I: IntoIterator<Item = Duration>>(lengths: I) -> Self {
        let mut seconds: Vec<_> = lengths.into_iter().map(|length| length.as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        Self(seconds)
    }
}

impl Sample {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.iter().sum::<f64>() / self.0.len() as f64)
    }

    /// By nearest rank, so it is always a value that occurred.
    pub fn percentile(&self, percent: usize) -> Option<f64> {
        self.0.get((self.0.len() * percent).div_ceil(100).checked_sub(1)?).copied()
    }
}

pub struct Measures {
    /// By job, for one that has ended: when the first and the last of its pods began and ended.
    pub spans: Vec<Option<(Duration, Duration)>>,
    pub create_to_start: Sample,
    pub start_to_complete: Sample,
    pub pod_waiting: Sample,
    pub pod_completion: Sample,
    pub mean_bounded_slowdown: Option<f64>,
    pub max_throughput: f64,
    pub jobs: usize,
    pub pods: u64,
    /// The first arrival, and the last arrival or end of a pod.
    pub period: (Duration, Duration),
    /// From 0 to 1, of the resource that is used most. `None` if nothing waited.
    pub use_while_waiting: Option<f64>,
    /// The mean number of GPUs that are free while a job waits for any. `None` if none did.
    pub stranded_gpus: Option<f64>,
    pub preempted_pods: usize,
    pub unfinished_jobs: usize,
}

impl Measures {
    pub fn new(record: &Record, capacity: &BTreeMap<Name, f64>) -> Self {
        let Record { jobs, runs } = record;
        let submit = |job: usize| jobs[job].job.submit;
        let mut spans = vec![None; jobs.len()];
        for run in completed(record).filter(|run| jobs[run.job].fate.has_ended()) {
            let (start, end) = spans[run.job].unwrap_or((run.start, run.end));
            spans[run.job] = Some((start.min(run.start), end.max(run.end)));
        }
        let finished = || spans.iter().enumerate().filter_map(|(job, span)| Some((job, (*span)?)));
        let submits = || jobs.iter().map(|record| record.job.submit);
        let last = submits().chain(runs.iter().map(|run| run.end)).max();
        let slowdowns = finished().map(|(job, (start, end))| {
            let stay = end.saturating_sub(submit(job));
            stay.div_duration_f64((end - start).max(SLOWDOWN_FLOOR)).max(1.0)
        });
        let ended = finished().count();
        Self {
            create_to_start: finished()
                .map(|(job, (at, _))| at.saturating_sub(submit(job)))
                .collect(),
            start_to_complete: finished().map(|(_, (start, end))| end - start).collect(),
            pod_waiting: completed(record).map(|r| r.start.saturating_sub(submit(r.job))).collect(),
            pod_completion: completed(record).map(|run| run.end - run.start).collect(),
            mean_bounded_slowdown: (ended > 0).then(|| slowdowns.sum::<f64>() / ended as f64),
            max_throughput: max_throughput(jobs.iter().filter_map(|job| job.admitted)),
            jobs: jobs.len(),
            pods: jobs.iter().map(|record| u64::from(record.job.pods)).sum(),
            period: (submits().min().unwrap_or_default(), last.unwrap_or_default()),
            use_while_waiting: use_while_waiting(record, capacity),
            stranded_gpus: stranded_gpus(record, capacity, last.unwrap_or_default()),
            preempted_pods: runs.iter().filter(|run| run.ended_by == RunEnd::Preemption).count(),
            unfinished_jobs: jobs.len() - ended,
            spans,
        }
    }
}

pub fn completed(record: &Record) -> impl Iterator<Item = &PodRun> {
    record.runs.iter().filter(|run| run.ended_by == RunEnd::Completion)
}

/// The count starts from nothing, so jobs that all start at once are not missed.
fn max_throughput(admissions: impl Iterator<Item = Duration>) -> f64 {
    let mut samples = BTreeMap::<u64, usize>::new();
    admissions.for_each(|at| *samples.entry(at.as_secs() / SAMPLE_SECONDS).or_default() += 1);
    let window = |&first: &u64| -> usize {
        samples.range(first..first + WINDOW_SECONDS / SAMPLE_SECONDS).map(|(_, count)| count).sum()
    };
    samples.keys().map(window).max().unwrap_or(0) as f64 / WINDOW_SECONDS as f64
}

fn use_while_waiting(record: &Record, capacity: &BTreeMap<Name, f64>) -> Option<f64> {
    let waits = completed(record).map(|run| (record.jobs[run.job].job.submit, run.start));
    let waiting = Intervals::union(waits.collect());
    let total = waiting.length_before(Duration::MAX).as_secs_f64();
    let mut used = BTreeMap::<&str, f64>::new();
    for run in completed(record) {
        let overlap = waiting.length_before(run.end) - waiting.length_before(run.start);
        for (resource, amount) in record.jobs[run.job].job.amounts() {
            *used.entry(resource).or_default() += amount * overlap.as_secs_f64();
        }
    }
    let shares = used.into_iter().filter_map(|(name, used)| Some(used / capacity.get(name)?));
    shares.reduce(f64::max).filter(|_| total > 0.0).map(|share| share / total)
}

fn stranded_gpus(record: &Record, capacity: &BTreeMap<Name, f64>, end: Duration) -> Option<f64> {
    let gpus = |job: usize| -> f64 {
        record.jobs[job].job.amounts().filter(|(name, _)| is_gpu(name)).map(|(_, it)| it).sum()
    };
    let unfinished =
        record.jobs.iter().enumerate().filter(|(_, it)| matches!(it.fate, Fate::Waiting(_)));
    let waits = completed(record)
        .map(|run| (run.job, run.start))
        .chain(unfinished.map(|(job, _)| (job, end)));
    let waits = waits
        .filter(|(job, _)| gpus(*job) > 0.0)
        .map(|(job, until)| (record.jobs[job].job.submit, until));
    let waiting = Intervals::union(waits.collect());
    let overlap = |run: &PodRun| waiting.length_before(run.end) - waiting.length_before(run.start);
    let used: f64 = record.runs.iter().map(|run| gpus(run.job) * overlap(run).as_secs_f64()).sum();
    let all: f64 = capacity.iter().filter(|(name, _)| is_gpu(name)).map(|(_, it)| it).sum();
    let total = waiting.length_before(Duration::MAX).as_secs_f64();
    (total > 0.0).then(|| (all - used / total).max(0.0))
}

/// Apart and in order: each has its start, its end, and the length of all before it.
struct Intervals(Vec<(Duration, Duration, Duration)>);

impl Intervals {
    fn union(mut intervals: Vec<(Duration, Duration)>) -> Self {
        intervals.sort_unstable();
        let mut merged: Vec<(Duration, Duration, Duration)> = Vec::new();
        for (start, end) in intervals.into_iter().filter(|(start, end)| start < end) {
            match merged.last_mut() {
                Some((_, last_end, _)) if start <= *last_end => *last_end = end.max(*last_end),
                last => {
                    let before = last.map(|&mut (start, end, before)| before + (end - start));
                    merged.push((start, end, before.unwrap_or_default()));
                }
            }
        }
        Self(merged)
    }

    fn length_before(&self, time: Duration) -> Duration {
        let begun = &self.0[..self.0.partition_point(|&(start, ..)| start < time)];
        begun
            .last()
            .map_or(Duration::ZERO, |&(start, end, before)| before + (end.min(time) - start))
    }
}
