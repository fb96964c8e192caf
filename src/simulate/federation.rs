//! Several simulated clusters under the real router, on one clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};

use super::workload::{Job, Workload};
use super::{Cluster, Fate, JobRecord, Record};
use crate::config::{Config, DEFAULT_PARTITION, User};
use crate::engine::Time;
use crate::federation::{self, Figures, Layout, Router, Settings};
use crate::grpc::load;

/// `configs` has one for each of the workload's members. Without `names_queues`, the router
/// is not told a job's queue. `progress` hears how many jobs are over.
pub fn run_federation(
    workload: &Workload,
    configs: &[Arc<Config>],
    settings: Settings,
    names_queues: bool,
    mut progress: impl FnMut(usize),
) -> Result<Record> {
    let names = workload.members.iter().map(|member| member.name.clone());
    let mut router = Router::new(settings, names, workload.seed);
    let (mut clusters, mut layouts) = (Vec::new(), Vec::new());
    for (member, config) in workload.members.iter().zip(configs) {
        let layout = Layout::new(config, DEFAULT_PARTITION)
            .with_context(|| format!("member {} has no partition \"default\"", member.name))?;
        layouts.push(Arc::new(layout));
        clusters.push(Cluster::new(config.clone(), &workload.nodes[member.nodes.clone()])?);
    }

    let mut record = Record::default();
    let mut sent = vec![Vec::new(); clusters.len()];
    let mut last_poll = None;
    for arrivals in workload.jobs.chunk_by(|a, b| a.submit == b.submit) {
        let now = arrivals[0].submit;
        // Only the last poll before an arrival matters, so the others are left out.
        let poll =
            now - Duration::from_nanos_u128(now.as_nanos() % settings.poll_interval.as_nanos());
        if last_poll.replace(poll) != Some(poll) {
            for (index, cluster) in clusters.iter_mut().enumerate() {
                cluster.run_before(poll)?;
                let load = load::of_engine(cluster.engine(), DEFAULT_PARTITION)?;
                router.end_poll(
                    Time(0) + poll,
                    index,
                    Ok(Figures::new(&load, layouts[index].clone())),
                );
            }
        }
        clusters.iter_mut().try_for_each(|cluster| cluster.run_before(now))?;
        for job in arrivals {
            let mut entry = JobRecord::new(job.clone());
            match router.route(Time(0) + now, &request(job, names_queues)) {
                Ok(member) => {
                    sent[member].push(record.jobs.len());
                    clusters[member].submit(job.clone());
                }
                Err(refusal) => entry.fate = Fate::Rejected(refusal.to_string().into()),
            }
            record.jobs.push(entry);
        }
        clusters.iter_mut().for_each(|cluster| cluster.advance(now));
        progress(clusters.iter().map(Cluster::closed_jobs).sum());
    }

    for (member, (mut cluster, indexes)) in clusters.into_iter().zip(sent).enumerate() {
        cluster.run_before(Duration::MAX)?;
        let Record { jobs, mut runs } = cluster.finish();
        for (job, &index) in jobs.into_iter().zip(&indexes) {
            record.jobs[index] = JobRecord { member: Some(member), ..job };
        }
        runs.iter_mut().for_each(|run| run.job = indexes[run.job]);
        record.runs.append(&mut runs);
    }
    record.runs.sort_by_key(|run| run.end);
    Ok(record)
}

/// The minimum is the one that the simulated shim declares at the gate.
fn request(job: &Job, names_queue: bool) -> federation::Job {
    let pods = if job.gang { job.pods } else { 1 };
    let total =
        job.resources.iter().map(|(name, each)| (name.clone(), each.saturating_mul(pods.into())));
    federation::Job {
        queue: if names_queue { job.queue.clone() } else { <_>::default() },
        user: User { name: job.user.clone(), groups: vec![job.user.clone()] },
        tags: BTreeMap::from([("namespace".into(), job.queue.clone())]),
        minimum: total.collect(),
        pods,
    }
}
