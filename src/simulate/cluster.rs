//! One simulated cluster: the real engine and the simulated shim, in virtual time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::record::Record;
use super::shim::{Reply, Request, Shim};
use super::workload::{Job, LONGEST, MODEL_LABEL, Node, Workload};
use crate::config::{Config, DEFAULT_PARTITION};
use crate::engine::{
    Allocation, Command, Decision, Engine, NodeCommand, NodeTraits, Release, Time,
};
use crate::forecast::{LIKELY, Stay, Tenants};

/// Any fixed instant would do.
const ORIGIN: Time = Time(1_000_000_000 * 1_000_000_000);
/// With nothing running, the engine's timers get this long to start something.
const PATIENCE: Duration = Duration::from_secs(3600);
const STEPS_PER_SLICE: usize = 4096;

/// The caller owns the clock: it submits jobs, and calls [`Self::advance`] when
/// they arrive and at each [`Self::next_event`]. So several clusters can share one time.
pub struct Cluster {
    engine: Engine,
    shim: Shim,
    /// The work of a snapshot that the run began with.
    tenants: Option<Tenants>,
    origin: Time,
    now: Duration,
    /// When a job last arrived or a pod last ran.
    last_active: Duration,
}

impl Cluster {
    pub fn new(config: Arc<Config>, nodes: &[Node]) -> Result<Self> {
        Self::with(Engine::new(config), ORIGIN, nodes, "job")
    }

    /// Goes on from an engine with one partition, at its time. `nodes` are added.
    pub(super) fn resume(engine: Engine, origin: Time, nodes: &[Node]) -> Result<Self> {
        let tenants = Tenants::new(Rc::new(engine.clone()), origin, Some(LIKELY)).keeping_stays();
        Ok(Self { tenants: Some(tenants), ..Self::with(engine, origin, nodes, "added-job")? })
    }

    /// A command from neither shim.
    pub(super) fn handle(&mut self, command: Command) {
        self.engine.handle(self.time(), command);
    }

    /// As the engine has it.
    pub fn time(&self) -> Time {
        self.origin + self.now
    }

    fn with(
        mut engine: Engine,
        origin: Time,
        nodes: &[Node],
        prefix: &'static str,
    ) -> Result<Self> {
        for Node { id, capacity, model } in nodes.iter().cloned() {
            let traits = model.map(|it| NodeTraits {
                labels: [(MODEL_LABEL.into(), it)].into(),
                ..NodeTraits::default()
            });
            let node =
                NodeCommand { id, capacity: Some(capacity), traits, ..NodeCommand::default() };
            engine.handle(origin, Command::Node(Box::new(node)));
        }
        for decision in engine.take_decisions() {
            if let Decision::NodeRejected { id, rejection } = decision {
                bail!("node {id} was rejected: {rejection}");
            }
        }
        let now = Duration::ZERO;
        Ok(Self {
            engine,
            shim: Shim::new(origin, prefix),
            tenants: None,
            origin,
            now,
            last_active: now,
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The engine sees the job at the next [`Self::advance`].
    pub fn submit(&mut self, job: Job) {
        self.last_active = self.last_active.max(job.submit);
        self.shim.submit(job);
    }

    /// `None` when nothing more will happen unless a job is submitted.
    pub fn next_event(&self) -> Option<Duration> {
        let timer = self.engine.next_deadline().map(|at| at.since(self.origin).max(self.now));
        let has_jobs = self.shim.open_jobs() > 0 || self.tenants.is_some();
        match self.next_end() {
            Some(end) => Some(timer.map_or(end, |timer| timer.min(end))),
            None => timer.filter(|&at| has_jobs && at < self.last_active + PATIENCE),
        }
    }

    fn next_end(&self) -> Option<Duration> {
        let inherited = self.tenants.as_ref().and_then(Tenants::next_end);
        self.shim
            .next_deadline()
            .into_iter()
            .chain(inherited.map(|end| end.since(self.origin)))
            .min()
    }

    /// Moves to `now`, which is at most [`Self::next_event`], and runs until all is at rest.
    pub fn advance(&mut self, now: Duration) {
        self.now = self.now.max(now);
        let time = self.time();
        if self.next_end().is_some() {
            self.last_active = self.last_active.max(self.now);
        }
        self.shim.advance(self.now);
        self.tenants.iter_mut().for_each(|it| _ = it.advance(&mut self.engine, time));
        // What arrives in one instant is all there before any of it is placed.
        self.exchange(time);
        loop {
            let has_more = self.engine.schedule(time, STEPS_PER_SLICE);
            if self.exchange(time) || has_more {
                continue;
            }
            self.tenants.iter_mut().for_each(|it| it.use_placeholders(&self.engine));
            if !self.exchange(time) {
                break;
            }
        }
    }

    /// Goes through every event that comes before `end`.
    pub fn run_before(&mut self, end: Duration) -> Result<()> {
        while let Some(next) = self.next_event().filter(|next| *next < end) {
            check_time(next)?;
            self.advance(next);
        }
        Ok(())
    }

    /// How many jobs have ended or were rejected.
    pub fn closed_jobs(&self) -> usize {
        self.shim.closed_jobs()
    }

    pub fn finish(self) -> Record {
        self.into_parts().0
    }

    /// With the stays of a snapshot's work, and the engine as it has ended.
    pub(super) fn into_parts(mut self) -> (Record, Vec<Stay>, Engine) {
        let time = self.time();
        let record = self.shim.finish(|application| {
            let explanation = self.engine.explain(time, DEFAULT_PARTITION, application, None);
            explanation.map_or_else(|error| error.to_string(), |found| found.reason.summary)
        });
        (record, self.tenants.map(Tenants::into_stays).unwrap_or_default(), self.engine)
    }

    /// Submits jobs as they arrive, and runs until all is over. `progress` hears how many of them are.
    pub fn run(&mut self, jobs: &[Job], mut progress: impl FnMut(usize)) -> Result<()> {
        let mut arrivals = jobs.iter().peekable();
        while let Some(now) =
            arrivals.peek().map(|job| job.submit).into_iter().chain(self.next_event()).min()
        {
            check_time(now)?;
            while let Some(job) = arrivals.next_if(|job| job.submit <= now) {
                self.submit(job.clone());
            }
            self.advance(now);
            progress(self.closed_jobs());
        }
        Ok(())
    }

    /// Passes messages both ways until there are none. Returns whether the engine got any.
    fn exchange(&mut self, time: Time) -> bool {
        let mut sent = false;
        loop {
            for decision in self.engine.take_decisions() {
                match (&mut self.tenants, &decision) {
                    (
                        Some(tenants),
                        Decision::Allocated(Allocation { application, .. })
                        | Decision::Released(Release { application, .. }),
                    ) if tenants.has(application) => tenants.react(time, &decision),
                    _ => reply(decision).into_iter().for_each(|it| self.shim.handle(self.now, it)),
                }
            }
            let requests = self.shim.take_requests();
            let has_told = self.tenants.as_mut().is_some_and(|it| it.tell(&mut self.engine, time));
            if requests.is_empty() && !has_told {
                return sent;
            }
            sent = true;
            requests.into_iter().for_each(|request| self.engine.handle(time, command(request)));
        }
    }
}

/// Runs a workload to its end. `progress` hears how many jobs are over.
pub fn run_virtual(
    workload: &Workload,
    config: Arc<Config>,
    progress: impl FnMut(usize),
) -> Result<Record> {
    let mut cluster = Cluster::new(config, &workload.nodes)?;
    cluster.run(&workload.jobs, progress)?;
    Ok(cluster.finish())
}

fn check_time(now: Duration) -> Result<()> {
    ensure!(now < LONGEST * 10, "the jobs are not done after 100 years of virtual time");
    Ok(())
}

fn command(request: Request) -> Command {
    match request {
        Request::Add(application) => Command::AddApplication(application),
        Request::Ask(ask) => Command::Ask(ask),
        Request::Release(release) => Command::Release(release),
        Request::Remove(id) => {
            Command::RemoveApplication { partition: DEFAULT_PARTITION.into(), id }
        }
    }
}

fn reply(decision: Decision) -> Option<Reply> {
    Some(match decision {
        Decision::ApplicationAccepted { id } => Reply::Accepted { application: id },
        Decision::ApplicationRejected { id: application, rejection }
        | Decision::AskRejected { application, rejection, .. } => {
            Reply::Rejected { application, reason: rejection.message.into() }
        }
        Decision::Allocated(new) => Reply::Allocated { application: new.application, key: new.key },
        Decision::Released(release) => Reply::Released(release),
        _ => return None,
    })
}
