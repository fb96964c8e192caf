//! The order and the concurrency of writes. What only informs never holds up a bind.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::JoinSet;

use super::{Api, writes};
use crate::shim::{Event, Outcome, Write};

/// Of each sort. Later ones are dropped.
const EVENTS_MAX: usize = 20_000;

/// The shim itself limits the binds.
#[derive(Clone, Copy)]
enum Lane {
    Binds,
    /// Evictions, and what a bind waits for.
    Steps,
    Notes,
    Warnings,
    Events,
}

const WIDTHS: [usize; 5] = [usize::MAX, 32, 8, 4, 2];

enum Job {
    Write(Write),
    Event(Event),
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Job>,
    running: usize,
}

pub struct Writer {
    api: Api,
    reporter: Arc<str>,
    lines: [Line; 5],
    /// The subjects of the notes that wait or run. The shim repeats a note until it shows.
    noted: HashSet<String>,
    tasks: JoinSet<(usize, Option<String>, Option<Outcome>)>,
}

impl Writer {
    pub fn new(api: Api, reporter: &str) -> Self {
        let (lines, noted, tasks) = Default::default();
        Self { api, reporter: reporter.into(), lines, noted, tasks }
    }

    pub fn write(&mut self, write: Write) {
        let lane = match (&write, subject(&write)) {
            (Write::Bind { .. }, _) => Lane::Binds,
            (_, None) => Lane::Steps,
            (_, Some(subject)) if self.noted.contains(&subject) => return,
            (_, Some(subject)) => {
                self.noted.insert(subject);
                Lane::Notes
            }
        };
        self.push(lane, Job::Write(write));
    }

    pub fn report(&mut self, event: Event) {
        let lane = if event.warning { Lane::Warnings } else { Lane::Events };
        if self.lines[lane as usize].waiting.len() < EVENTS_MAX {
            self.push(lane, Job::Event(event));
        } else {
            metrics::counter!("allot_kubernetes_events_dropped_total").increment(1);
        }
    }

    /// Safe to cancel. Writes that wait start only while this is polled.
    pub async fn next(&mut self) -> anyhow::Result<Outcome> {
        while let Some(done) = self.tasks.join_next().await {
            let (lane, subject, outcome) = done?;
            subject.iter().for_each(|subject| _ = self.noted.remove(subject));
            self.lines[lane].running -= 1;
            self.start(lane);
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
        }
        std::future::pending().await
    }

    fn push(&mut self, lane: Lane, job: Job) {
        self.lines[lane as usize].waiting.push_back(job);
        self.start(lane as usize);
    }

    fn start(&mut self, lane: usize) {
        let line = &mut self.lines[lane];
        while line.running < WIDTHS[lane]
            && let Some(job) = line.waiting.pop_front()
        {
            line.running += 1;
            let api = self.api.clone();
            let (subject, work): (_, BoxFuture<_>) = match job {
                Job::Write(write) => (subject(&write), writes::perform(api, write).boxed()),
                Job::Event(event) => {
                    (None, writes::report(api, self.reporter.clone(), event).map(|()| None).boxed())
                }
            };
            self.tasks.spawn(work.map(move |outcome| (lane, subject, outcome)));
        }
    }
}

/// For a note, what it is about.
fn subject(write: &Write) -> Option<String> {
    match write {
        Write::Condition { pod, .. } => Some(pod.metadata.uid.to_string()),
        Write::Unreserve { claim, .. } => Some(claim.metadata.uid.to_string()),
        Write::Delete(pod) => Some(format!("delete {}", pod.metadata.uid)),
        Write::GroupStatus { group, .. } => Some(group.meta().uid.to_string()),
        Write::Revert { set, .. } => Some(set.metadata.uid.to_string()),
        Write::CreateStandIn { manifest, .. } => Some(manifest["metadata"]["name"].to_string()),
        _ => None,
    }
}
