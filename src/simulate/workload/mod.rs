//! A workload: nodes, and the jobs that come to them.

mod faults;
mod file;
mod node_list;
mod number;
mod swf;
mod table;
mod trace;
pub(crate) mod value;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::engine::{AskDetails, LabelTest, Requirement, Selector, Term};
use crate::resource::{Name, Quantities, WHOLE_GPU, is_gpu};
use crate::text::{self, TextError};
use faults::Faults;

pub const NODES_MAX: usize = 1_000_000;
pub const PODS_MAX: u64 = 10_000_000;
/// For a run time, and for the time of an arrival: ten years.
pub const LONGEST: Duration = Duration::from_secs(3653 * 24 * 3600);
/// The node label that a model goes into, as NVIDIA's tools name it.
pub const MODEL_LABEL: &str = "nvidia.com/gpu.product";
const WORKLOAD_MIB_MAX: usize = 16;
const TRACE_MIB_MAX: usize = 512;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Default)]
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
    /// Of its GPUs.
    pub model: Option<Name>,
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
    /// What it declares to the scheduler. It is cut there.
    pub max_run_time: Option<Duration>,
    pub pods: u32,
    /// Of each pod.
    pub resources: Quantities,
    /// The models of GPU that it accepts. Empty is any.
    pub models: Vec<Name>,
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
            max_run_time: None,
            pods: 1,
            resources: Quantities::default(),
            models: Vec::new(),
            priority: 0,
            gang: false,
        }
    }
}

impl Job {
    /// What each pod has, in the units of a node's capacity.
    pub fn amounts(&self) -> impl Iterator<Item = (&str, f64)> {
        let unit = |name| if is_gpu(name) { WHOLE_GPU as f64 } else { 1.0 };
        self.resources.exact().map(move |(name, amount)| (name, amount as f64 / unit(name)))
    }

    /// Its task group and its models, as each of its asks carries them.
    pub fn details(&self) -> Option<Arc<AskDetails>> {
        let mut details = AskDetails {
            task_group: if self.gang { "pods" } else { "" }.into(),
            ..AskDetails::default()
        };
        if !self.models.is_empty() {
            let all_of = vec![Requirement {
                key: MODEL_LABEL.into(),
                test: LabelTest::In(self.models.clone()),
            }];
            details.constraints.node_selector = Some(Selector { any_of: vec![Term { all_of }] });
        }
        (self.gang || !self.models.is_empty()).then(|| Arc::new(details))
    }

    /// How long a pod of it runs if it is left alone.
    pub fn length(&self) -> Duration {
        self.max_run_time.map_or(self.run_time, |max| max.min(self.run_time))
    }
}

impl Workload {
    /// Reads a YAML file or, going by its name, an SWF log.
    /// `seed` overrides the file's. The paths in the file count from its folder.
    pub fn load(path: &Path, seed: Option<u64>) -> Result<Self> {
        Self::load_beside(path, seed, Vec::new())
    }

    /// With nodes that are there already, a YAML file needs no nodes or no jobs of its own.
    pub fn load_beside(path: &Path, seed: Option<u64>, nodes: Vec<Node>) -> Result<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let is_log = name.trim_end_matches(".gz").ends_with(".swf");
        let read =
            if is_log { Self::read_log(path, nodes) } else { Self::read_yaml(path, seed, nodes) };
        let mut workload = read.with_context(|| path.display().to_string())?;
        workload.jobs.sort_by_key(|job| job.submit);
        Ok(workload)
    }

    fn read_log(path: &Path, mut nodes: Vec<Node>) -> Result<Self> {
        let mut warnings = Vec::new();
        let (node, jobs) = swf::parse(&read_text(path, TRACE_MIB_MAX)?, &mut warnings)?;
        nodes.extend(nodes.is_empty().then_some(node));
        Ok(Self { nodes, jobs, warnings, ..Self::default() })
    }

    fn read_yaml(path: &Path, seed: Option<u64>, mut nodes: Vec<Node>) -> Result<Self> {
        let folder = path.parent().unwrap_or(Path::new(""));
        let mut warnings = Vec::new();
        let file = file::WorkloadFile::parse(&read_text(path, WORKLOAD_MIB_MAX)?)?;
        let list = file.nodelist.as_ref().map(|list| folder.join(list)).map(|list| {
            let nodes = read_text(&list, TRACE_MIB_MAX)
                .and_then(|text| node_list::parse(&text, &mut warnings));
            nodes.with_context(|| list.display().to_string())
        });
        let needs_jobs = nodes.is_empty();
        nodes.extend(list.transpose()?.unwrap_or_default());
        let (nodes, members) = file.clusters(folder, nodes)?;
        let seed = seed.unwrap_or(file.seed());
        let mut jobs = file.jobs(seed)?;
        if let Some(trace) = file.trace.as_ref().map(|trace| folder.join(trace)) {
            let offered =
                nodes.iter().flat_map(|node| node.capacity.iter()).map(|(name, _)| name.clone());
            let offered = offered.fold(BTreeSet::new(), |mut all, name| {
                all.insert(name);
                all
            });
            let traced = read_text(&trace, TRACE_MIB_MAX)
                .and_then(|text| trace::parse(&text, &offered, file.run_time(), &mut warnings));
            jobs.extend(traced.with_context(|| trace.display().to_string())?);
        }
        ensure!(!(needs_jobs && jobs.is_empty()), "there are no jobs: give `jobs` or a `trace`");
        check_pod_count(jobs.iter().map(|job| u64::from(job.pods)).sum())?;
        let [config, federation] = [file.config, file.federation].map(|p| Some(folder.join(p?)));
        Ok(Self { config, nodes, members, federation, seed, jobs, warnings })
    }
}

fn check_pod_count(pods: u64) -> Result<()> {
    ensure!(pods <= PODS_MAX, "there are more than {PODS_MAX} pods");
    Ok(())
}

/// A browser may unpack a download and keep its name, so the content says if it is gzipped.
fn read_text(path: &Path, mebibytes_max: usize) -> Result<String> {
    let mut file = BufReader::new(File::open(path)?);
    let (bytes_max, mut bytes) = (mebibytes_max << 20, Vec::new());
    let limit = bytes_max as u64 + 1;
    if file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        MultiGzDecoder::new(file)
            .take(limit)
            .read_to_end(&mut bytes)
            .context("cannot unpack it")?;
    } else {
        file.take(limit).read_to_end(&mut bytes)?;
    }
    ensure!(bytes.len() <= bytes_max, TextError::TooLarge(bytes_max));
    Ok(text::decode(&bytes)?.replace("\r\n", "\n").replace('\r', "\n"))
}
