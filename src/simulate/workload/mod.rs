//! A workload: nodes, and the jobs that come to them.

mod file;
mod number;
mod trace;
mod value;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::resource::{Name, Quantities};

pub const NODES_MAX: usize = 1_000_000;
pub const PODS_MAX: u64 = 10_000_000;
/// For a run time, and for the time of an arrival: ten years.
pub const LONGEST: Duration = Duration::from_secs(3653 * 24 * 3600);
const WORKLOAD_MIB_MAX: usize = 16;
const TRACE_MIB_MAX: usize = 512;

#[derive(Debug)]
pub struct Workload {
    /// The queue file that it names, if any.
    pub config: Option<PathBuf>,
    /// In a federation, those of all members.
    pub nodes: Vec<Node>,
    /// Empty unless it is a federation.
    pub members: Vec<Member>,
    /// The router's file that it names, if any.
    pub federation: Option<PathBuf>,
    pub seed: u64,
    /// In order of arrival.
    pub jobs: Vec<Job>,
    /// What was read, but is probably a mistake.
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct Member {
    pub name: Name,
    /// Its own queue file, if any.
    pub config: Option<PathBuf>,
    /// Into [`Workload::nodes`].
    pub nodes: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub id: Name,
    pub capacity: Quantities,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: Name,
    pub class: Name,
    /// A full path, in lower case.
    pub queue: Name,
    pub user: Name,
    /// From the start of the run.
    pub submit: Duration,
    pub run_time: Duration,
    pub pods: u32,
    /// Of each pod.
    pub resources: Quantities,
    pub priority: i32,
    pub gang: bool,
}

impl Default for Job {
    fn default() -> Self {
        Self {
            name: Name::default(),
            class: "trace".into(),
            queue: "root.default".into(),
            user: "simulator".into(),
            submit: Duration::ZERO,
            run_time: Duration::ZERO,
            pods: 1,
            resources: Quantities::default(),
            priority: 0,
            gang: false,
        }
    }
}

impl Workload {
    /// `seed` overrides the file's. The paths in the file count from its folder.
    pub fn load(path: &Path, seed: Option<u64>) -> Result<Self> {
        Self::read(path, seed).with_context(|| path.display().to_string())
    }

    fn read(path: &Path, seed: Option<u64>) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut warnings = Vec::new();
        let file = file::WorkloadFile::parse(&read_text(path, WORKLOAD_MIB_MAX)?)?;
        let (nodes, members) = file.clusters(folder)?;
        let seed = seed.unwrap_or(file.seed());
        let mut jobs = file.jobs(seed)?;
        if let Some(trace) = file.trace.as_ref().map(|trace| folder.join(trace)) {
            let traced = read_text(&trace, TRACE_MIB_MAX)
                .and_then(|text| trace::parse(&text, &file.offered_resources(), &mut warnings));
            jobs.extend(traced.with_context(|| trace.display().to_string())?);
        }
        ensure!(!jobs.is_empty(), "there are no jobs: give `jobs` or a `trace`");
        check_pod_count(jobs.iter().map(|job| u64::from(job.pods)).sum())?;
        jobs.sort_by_key(|job| job.submit);
        let [config, federation] = [file.config, file.federation].map(|p| Some(folder.join(p?)));
        Ok(Self { config, nodes, members, federation, seed, jobs, warnings })
    }
}

fn check_pod_count(pods: u64) -> Result<()> {
    ensure!(pods <= PODS_MAX, "there are more than {PODS_MAX} pods");
    Ok(())
}

fn read_text(path: &Path, mebibytes_max: usize) -> Result<String> {
    let text = crate::text::read(path, mebibytes_max << 20)?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
