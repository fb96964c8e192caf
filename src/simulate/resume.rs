//! Runs a snapshot of a live cluster to its end, as it is or with changes.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::cluster::Cluster;
use super::record::{Fate, JobRecord, PodRun, Record, RunEnd};
use super::workload::{Job, MODEL_LABEL, Node, Workload};
use crate::config::{Config, DEFAULT_PARTITION};
use crate::engine::{Command, Engine, NodeAction, NodeCommand, PageRequest, Termination, Time};
use crate::forecast::{Stay, read_snapshot};
use crate::resource::{Name, Quantities};

pub struct Resumed {
    engine: Engine,
    partition: Name,
    at: Time,
    pub nodes: Vec<Node>,
}

/// What differs from the snapshot.
pub struct Changes<'a> {
    pub config: Arc<Config>,
    /// The snapshot's nodes and then the added ones, with the further jobs.
    pub workload: &'a Workload,
    pub lost_nodes: &'a [Name],
}

impl Resumed {
    pub fn load(path: &Path, partition: &str) -> Result<Self> {
        let load = || -> Result<Self> {
            let snapshot = read_snapshot(std::fs::File::open(path)?)?;
            let (at, mut engine) =
                (snapshot.at, Engine::restore(snapshot).context("the snapshot is damaged")?);
            engine.keep_only(partition)?;
            let nodes = engine.nodes(partition, PageRequest::ALL)?.items.into_iter();
            let nodes = nodes.map(|it| Node {
                model: it.traits.labels.get(MODEL_LABEL).cloned(),
                id: it.id,
                capacity: it.capacity,
            });
            Ok(Self { nodes: nodes.collect(), engine, partition: partition.into(), at })
        };
        load().with_context(|| path.display().to_string())
    }

    pub fn config(&self) -> &Arc<Config> {
        self.engine.config()
    }

    /// Also says how many allocations have no known run time, and so ran to the end.
    pub fn run(
        &self,
        changes: &Changes<'_>,
        progress: impl FnMut(usize),
    ) -> Result<(Record, usize)> {
        let Workload { nodes, jobs, .. } = changes.workload;
        let added = &nodes[self.nodes.len()..];
        ensure!(
            self.partition == DEFAULT_PARTITION || added.len() + jobs.len() == 0,
            "nodes and jobs can be added only to the partition {DEFAULT_PARTITION:?}"
        );
        let mut engine = self.engine.clone();
        if changes.config.text != self.config().text {
            engine.handle(self.at, Command::Reconfigure(changes.config.clone()));
            engine.keep_only(&self.partition)?;
        }
        let mut cluster = Cluster::resume(engine, self.at, added)?;
        for id in changes.lost_nodes.iter().cloned() {
            ensure!(self.nodes.iter().any(|node| node.id == id), "the snapshot has no node {id:?}");
            cluster.handle(Command::Node(Box::new(NodeCommand {
                id,
                action: NodeAction::Remove,
                ..Default::default()
            })));
        }
        cluster.advance(Duration::ZERO);
        cluster.run(jobs, progress)?;
        let end = cluster.time();
        let (mut record, stays, engine) = cluster.into_parts();
        let endless = stays.iter().filter(|stay| stay.end.is_none()).count();
        self.add_own_work(&mut record, &stays, (&engine, end))?;
        Ok((record, endless))
    }

    /// Each application is one job for each size of its pods, and is submitted at the start.
    fn add_own_work(
        &self,
        record: &mut Record,
        stays: &[Stay],
        (ended, end): (&Engine, Time),
    ) -> Result<()> {
        let mut jobs: foldhash::HashMap<(Name, Quantities), usize> = Default::default();
        let applications = self.engine.applications(&self.partition, PageRequest::ALL)?.items;
        let applications: BTreeMap<_, _> = applications.iter().map(|it| (&it.id, it)).collect();
        for ask in self.engine.asks(&self.partition, None, PageRequest::ALL)?.items {
            let Some(application) = applications.get(&ask.application) else { continue };
            let index =
                *jobs.entry((ask.application, ask.resources.clone())).or_insert_with(|| {
                    let waits = ended
                        .application(&self.partition, &application.id)
                        .ok()
                        .filter(|it| it.pending_asks > 0);
                    let job = Job {
                        name: application.id.clone(),
                        class: if application.allocations > 0 { "running" } else { "waiting" }
                            .into(),
                        queue: application.queue.clone(),
                        user: application.user.name.clone(),
                        pods: 0,
                        resources: ask.resources,
                        priority: ask.priority,
                        ..Job::default()
                    };
                    let out_of_time = Fate::Rejected(
                        "its declared run time was up before it could finish".into(),
                    );
                    let fate = waits.map_or(out_of_time, |it| Fate::Waiting(it.message.into()));
                    record.jobs.push(JobRecord { fate, ..JobRecord::new(job) });
                    record.jobs.len() - 1
                });
            record.jobs[index].job.pods += 1;
        }
        for Stay { spec, start, end: stop } in stays {
            let Some(&job) = jobs.get(&(spec.application.clone(), spec.resources.clone())) else {
                continue;
            };
            let ended_by = match stop {
                Some((_, Termination::Preempted)) => RunEnd::Preemption,
                Some((_, Termination::SchedulingFailed)) => RunEnd::Loss,
                _ => RunEnd::Completion,
            };
            let (start, end) =
                (start.since(self.at), stop.map_or(end, |(at, _)| at).since(self.at));
            let JobRecord { admitted, fate, .. } = &mut record.jobs[job];
            if ended_by == RunEnd::Completion && matches!(fate, Fate::Rejected(_)) {
                *fate = Fate::Completed;
            }
            *admitted = Some(admitted.map_or(start, |at| at.min(start)));
            record.runs.push(PodRun { job, start, end, ended_by });
        }
        record.runs.sort_by_key(|run| run.end);
        Ok(())
    }
}
