//! What happened in a run. Times count from its start.

use std::time::Duration;

use super::workload::Job;
use crate::resource::Name;

#[derive(Debug, Default)]
pub struct Record {
    /// In order of submission.
    pub jobs: Vec<JobRecord>,
    /// In the order in which they ended.
    pub runs: Vec<PodRun>,
}

#[derive(Debug)]
pub struct JobRecord {
    pub job: Job,
    /// When a pod of it first got a node, even one that it later lost.
    pub admitted: Option<Duration>,
    pub fate: Fate,
    /// In a federation, which of the workload's members it was sent to.
    pub member: Option<usize>,
}

impl JobRecord {
    pub fn new(job: Job) -> Self {
        Self { job, admitted: None, fate: Fate::Waiting(Name::default()), member: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Completed,
    /// It ran until its declared run time was up.
    Cut,
    /// With the scheduler's reason.
    Rejected(Name),
    /// It has not finished. At the end of a run this holds the scheduler's reason.
    Waiting(Name),
}

impl Fate {
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Completed | Self::Cut)
    }
}

/// One stay of a pod on a node.
#[derive(Clone, Copy, Debug)]
pub struct PodRun {
    /// An index into [`Record::jobs`].
    pub job: usize,
    pub start: Duration,
    pub end: Duration,
    pub ended_by: RunEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEnd {
    /// At its own end, or at its job's declared one.
    Completion,
    Preemption,
    /// The scheduler took the node back for another reason.
    Loss,
}
