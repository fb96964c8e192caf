//! JobSet: its Jobs are one gang, but for those that wait for another to complete.

use std::collections::HashMap;

use super::group::{Dialect, Group, Source, count};
use super::roster::{Made, Roster, Task};
use crate::objects::{JobSet, Meta, ReplicatedJob};
use crate::translate::Obstacle;

pub(super) const KIND: &str = "jobset";

const NAME: &str = "jobset.sigs.k8s.io/jobset-name";
const JOB: &str = "jobset.sigs.k8s.io/replicatedjob-name";
const RUN: [&str; 2] = ["jobset.sigs.k8s.io/jobset-uid", "jobset.sigs.k8s.io/restart-attempt"];
/// Each Job's other pods are refused until its first is bound,
const EXCLUSIVE: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
/// unless its nodes are labelled beforehand.
const BY_NODE_SELECTOR: &str = "alpha.jobset.sigs.k8s.io/node-selector";

pub(super) const DIALECT: Dialect = Dialect { name, read };

fn name(pod: &Meta) -> Option<(&str, &str)> {
    Some((KIND, pod.label(NAME)?))
}

fn task_of(pod: &Meta) -> &str {
    pod.label(JOB).unwrap_or_default()
}

fn read(from: Source) -> Result<Group, Obstacle> {
    let set = from.find("JobSet", &from.cluster.job_sets)?;
    let stages = stages(set);
    let Some(own) = stages.get(task_of(from.pod)) else {
        let (name, job) = (from.name, task_of(from.pod));
        return Err(Obstacle::waiting(format!("JobSet {name:?} has no replicated job {job:?}")));
    };
    let mut roster =
        Roster { task_of, run_labels: &RUN, part: own.part.to_owned(), ..Roster::default() };
    let mut total = 0_usize;
    for job in &set.spec.replicated_jobs {
        let (spec, stage) = (&job.template.spec, &stages[job.name.as_str()]);
        let each = spec.parallelism.unwrap_or(1).min(spec.completions.unwrap_or(usize::MAX));
        let made = match stage.is_later {
            true => Made::Later(spec.template.clone()),
            false if is_led(set, job) => Made::BehindFirst(each),
            false => Made::AtOnce,
        };
        roster.is_staged |= !stage.part.is_empty() || !matches!(made, Made::AtOnce);
        if stage.part == own.part {
            let members = each.saturating_mul(job.replicas.unwrap_or(1));
            total = total.saturating_add(members);
            roster.tasks.insert(job.name.clone(), Task { members, made });
        }
    }
    count(format_args!("the size of JobSet {:?}", from.name), total)?;
    Ok(roster.into())
}

fn is_led(set: &JobSet, job: &ReplicatedJob) -> bool {
    [&set.metadata, &job.template.metadata].iter().any(|meta| {
        meta.annotation(EXCLUSIVE).is_some() && !meta.annotations.contains_key(BY_NODE_SELECTOR)
    })
}

struct Stage<'a> {
    /// The replicated job that starts its gang, or nothing for the first gang.
    part: &'a str,
    /// Whether it is made only once others of its gang are ready.
    is_later: bool,
}

/// By the name of each replicated job, which can depend only on earlier ones.
fn stages(set: &JobSet) -> HashMap<&str, Stage<'_>> {
    let in_order = set.spec.startup_policy.startup_policy_order == "InOrder";
    let (mut stages, mut previous) = (HashMap::<_, Stage>::new(), None);
    for job in &set.spec.replicated_jobs {
        let awaited = job.depends_on.iter().map(|it| it.name.as_str()).chain(previous);
        let mut parts = awaited.filter_map(|name| Some(stages.get(name)?.part));
        let stage = match parts.next() {
            None => Stage { part: "", is_later: false },
            Some(part)
                if parts.all(|other| other == part)
                    && job.depends_on.iter().all(|it| it.status == "Ready") =>
            {
                Stage { part, is_later: true }
            }
            Some(_) => Stage { part: &job.name, is_later: false },
        };
        stages.insert(job.name.as_str(), stage);
        previous = in_order.then_some(job.name.as_str());
    }
    stages
}
