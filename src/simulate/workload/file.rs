//! The workload's YAML, and the nodes and jobs that it stands for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Deserializer};
use smol_str::format_smolstr;

use super::{Job, LONGEST, Member, NODES_MAX, Node, check_pod_count, value};
use crate::resource::{Name, Quantities};

const MEMBERS_MAX: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkloadFile {
    pub config: Option<PathBuf>,
    pub trace: Option<PathBuf>,
    /// For the jobs of a trace that gives none.
    runtime: Option<Text<Duration>>,
    pub nodelist: Option<PathBuf>,
    pub federation: Option<PathBuf>,
    seed: Option<Text<u64>>,
    #[serde(default)]
    nodes: Vec<NodeGroup>,
    #[serde(default)]
    members: Vec<MemberEntry>,
    jobs: Option<Vec<JobClass>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MemberEntry {
    name: String,
    config: Option<PathBuf>,
    nodes: Vec<NodeGroup>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeGroup {
    name: Option<String>,
    count: Option<Text<u64>>,
    resources: Resources,
    model: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobClass {
    name: Option<String>,
    queue: Option<String>,
    queues: Option<Vec<String>>,
    user: Option<String>,
    count: Option<Text<u64>>,
    pods: Option<Text<Pods>>,
    resources: Resources,
    #[serde(default)]
    models: Vec<String>,
    priority: Option<Text<i32>>,
    gang: Option<Text<bool>>,
    runtime: Text<RunTime>,
    maxruntime: Option<Text<MaxRunTime>>,
    arrivals: Option<Arrivals>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Arrivals {
    start: Option<Text<Duration>>,
    every: Option<Text<Duration>>,
    random: Option<Text<bool>>,
    burst: Option<Text<u64>>,
}

impl WorkloadFile {
    pub fn parse(text: &str) -> Result<Self> {
        let options = serde_saphyr::options! {
            with_snippet: false,
            // One list of queues may well serve hundreds of classes.
            budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
        };
        serde_saphyr::from_str_with_options(text, options).map_err(|error| {
            match text.lines().position(|line| line.contains('\u{a0}')) {
                Some(index) => anyhow!("{error}; line {} has a no-break space", index + 1),
                None => anyhow!("{error}"),
            }
        })
    }

    pub fn seed(&self) -> u64 {
        or(self.seed, 1)
    }

    pub fn run_time(&self) -> Option<Duration> {
        self.runtime.map(|Text(time)| time)
    }

    /// `nodes` are those of its list.
    pub fn clusters(
        &self,
        folder: &Path,
        mut nodes: Vec<Node>,
    ) -> Result<(Vec<Node>, Vec<Member>)> {
        let mut members = Vec::<Member>::new();
        if self.members.is_empty() {
            ensure!(self.federation.is_none(), "`federation` needs `members`");
            if nodes.is_empty() || !self.nodes.is_empty() {
                add_nodes(&self.nodes, &mut nodes)?;
            }
            return Ok((nodes, members));
        }
        ensure!(
            self.nodes.is_empty() && nodes.is_empty(),
            "with `members`, all `nodes` go under a member"
        );
        ensure!(self.members.len() <= MEMBERS_MAX, "there are more than {MEMBERS_MAX} members");
        for entry in &self.members {
            let (name, first) = (Name::from(entry.name.trim()), nodes.len());
            ensure!(members.iter().all(|m| m.name != name), "there are two members {name:?}");
            add_nodes(&entry.nodes, &mut nodes).with_context(|| format!("member {name:?}"))?;
            let config = entry.config.as_ref().map(|config| folder.join(config));
            members.push(Member { name, config, nodes: first..nodes.len() });
        }
        Ok((nodes, members))
    }

    pub fn jobs(&self, seed: u64) -> Result<Vec<Job>> {
        let classes = self.jobs.as_deref().unwrap_or_default();
        check_pod_count(classes.iter().map(JobClass::pod_count).fold(0, u64::saturating_add))?;
        let mut seeds = fastrand::Rng::with_seed(seed);
        let mut jobs = Vec::new();
        for (index, class) in classes.iter().enumerate() {
            let name = class.name.clone().unwrap_or_else(|| format!("class-{}", index + 1));
            // With a source of its own, a class stays the same when another is edited.
            let added = class.generate(&name, &mut seeds.fork(), &mut jobs);
            added.with_context(|| format!("jobs {name:?}"))?;
        }
        Ok(jobs)
    }
}

fn add_nodes(groups: &[NodeGroup], nodes: &mut Vec<Node>) -> Result<()> {
    let before = nodes.len();
    for group in groups {
        let count = or(group.count, 1);
        ensure!(count <= (NODES_MAX - nodes.len()) as u64, "there are more than {NODES_MAX} nodes");
        // Numbering runs through the groups, so two of one name do not clash.
        for number in nodes.len() + 1..=nodes.len() + count as usize {
            let id = format_smolstr!("{}-{number:04}", group.name.as_deref().unwrap_or("node"));
            nodes.push(Node {
                id,
                capacity: group.resources.0.clone(),
                model: group.model.as_deref().map(|it| it.trim().into()),
            });
        }
    }
    ensure!(nodes.len() > before, "there are no nodes");
    Ok(())
}

impl JobClass {
    fn pod_count(&self) -> u64 {
        let queues = self.queues.as_ref().map_or(1, Vec::len) as u64;
        or(self.count, 1).saturating_mul(queues).saturating_mul(or(self.pods, Pods(1)).0.into())
    }

    fn generate(&self, name: &str, random: &mut fastrand::Rng, jobs: &mut Vec<Job>) -> Result<()> {
        let default = Job::default();
        let queues = match (&self.queue, &self.queues) {
            (Some(_), Some(_)) => bail!("give `queue` or `queues`, not both"),
            (Some(queue), None) => vec![value::queue(queue)],
            (None, Some(queues)) => queues.iter().map(|queue| value::queue(queue)).collect(),
            (None, None) => vec![default.queue.clone()],
        };
        ensure!(!queues.is_empty(), "`queues` is empty");
        let template = Job {
            class: name.trim().into(),
            user: self.user.as_deref().map_or(default.user.clone(), |user| user.trim().into()),
            max_run_time: or(self.maxruntime, MaxRunTime(None)).0,
            pods: or(self.pods, Pods(1)).0,
            resources: self.resources.0.clone(),
            models: self.models.iter().map(|it| it.trim().into()).collect(),
            priority: or(self.priority, 0),
            gang: or(self.gang, false),
            ..default
        };
        let Arrivals { start, every, random: is_random, burst } = self.arrivals.unwrap_or_default();
        let burst = or(burst, 1);
        ensure!(burst > 0, "a `burst` needs at least one job");
        let (every, RunTime(shortest, longest)) = (or(every, Duration::ZERO), self.runtime.0);
        let first = jobs.len();
        for queue in queues {
            let mut submit = or(start, Duration::ZERO);
            for number in 1..=or(self.count, 1) {
                ensure!(submit <= LONGEST, "they arrive for more than ten years");
                jobs.push(Job {
                    name: format_smolstr!("{}-{}", template.class, jobs.len() - first + 1),
                    queue: queue.clone(),
                    submit,
                    run_time: shortest + whole_microseconds(longest - shortest, random.f64()),
                    ..template.clone()
                });
                submit += match or(is_random, false) {
                    _ if !number.is_multiple_of(burst) => Duration::ZERO,
                    true => whole_microseconds(every, -(1.0 - random.f64()).ln()),
                    false => every,
                };
            }
        }
        Ok(())
    }
}

/// Rounding hides the last bits of `ln`, in which platforms differ.
fn whole_microseconds(length: Duration, factor: f64) -> Duration {
    Duration::from_micros((length.as_secs_f64() * factor * 1e6).round() as u64)
}

/// A value that is read from its text, so that quotes make no difference.
#[derive(Clone, Copy)]
struct Text<T>(T);

fn or<T>(value: Option<Text<T>>, default: T) -> T {
    value.map_or(default, |Text(value)| value)
}

#[derive(Clone, Copy)]
struct Pods(u32);

#[derive(Clone, Copy)]
struct MaxRunTime(Option<Duration>);

/// The shortest and the longest.
#[derive(Clone, Copy)]
struct RunTime(Duration, Duration);

fn run_time(text: &str) -> Result<RunTime> {
    let (shortest, longest) = text.split_once("..").unwrap_or((text, text));
    let (shortest, longest) = (value::duration(shortest)?, value::duration(longest)?);
    ensure!(shortest <= longest, "the range {text:?} runs backwards");
    Ok(RunTime(shortest, longest))
}

macro_rules! read_from_text {
    ($($type:ty => $read:expr,)+) => {$(
        impl<'de> Deserialize<'de> for Text<$type> {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let text = String::deserialize(input)?;
                $read(&text).map(Text).map_err(serde::de::Error::custom)
            }
        }
    )+};
}

read_from_text! {
    u64 => value::whole,
    i32 => value::whole,
    bool => value::flag,
    Duration => value::duration,
    RunTime => run_time,
    MaxRunTime => |text| value::max_run_time(text).map(MaxRunTime),
    Pods => |text| value::pod_count(text).map(Pods),
}

#[derive(Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
struct Resources(Quantities);

impl TryFrom<BTreeMap<String, String>> for Resources {
    type Error = anyhow::Error;

    fn try_from(texts: BTreeMap<String, String>) -> Result<Self> {
        let (mut names, mut amounts) = (Vec::new(), Vec::new());
        for (key, text) in texts {
            let name = value::resource_name(&key);
            amounts
                .extend(value::amounts(&name, &text).map_err(|error| anyhow!("{key}: {error}"))?);
            ensure!(!names.contains(&name), "{name} is given twice");
            names.push(name);
        }
        amounts.retain(|(_, amount)| *amount > 0);
        ensure!(!amounts.is_empty(), "`resources` has no amount above 0");
        Ok(Self(amounts.into_iter().collect()))
    }
}
