//! The simulated shim. Like the engine it does no I/O and reads no clock, so
//! that one shim serves both virtual and real time.

use std::collections::{BTreeMap, BTreeSet};

use std::time::Duration;

use foldhash::HashMap;
use smol_str::format_smolstr;

use super::record::{Fate, JobRecord, PodRun, Record, RunEnd};
use super::workload::Job;
use crate::config::{DEFAULT_PARTITION, User};
use crate::engine::{ApplicationSpec, AskFlags, AskSpec, Release, Termination, Time};
use crate::resource::Name;

/// An explanation may look at every node, so only this many kinds of job get one.
const EXPLAINED_KINDS_MAX: usize = 1000;

pub enum Request {
    Add(Box<ApplicationSpec>),
    Ask(AskSpec),
    Release(Release),
    Remove(Name),
}

pub enum Reply {
    Accepted { application: Name },
    Rejected { application: Name, reason: Name },
    Allocated { application: Name, key: Name },
    Released(Release),
}

/// One attempt at a job. A gang that loses a member starts again as a new application.
struct Application {
    job: usize,
    unfinished_pods: u32,
    unplaced_placeholders: u32,
    /// By key; `Some` while it runs.
    pods: BTreeMap<Name, Option<Running>>,
    placeholders: BTreeSet<Name>,
}

#[derive(Clone, Copy)]
struct Running {
    start: Duration,
    /// Its entry in [`Shim::ends`].
    end: (Duration, u64),
}

pub struct Shim {
    origin: Time,
    /// Of the ids of its applications.
    prefix: &'static str,
    record: Record,
    applications: HashMap<Name, Application>,
    /// The application and key of each running pod, by when it will finish.
    ends: BTreeMap<(Duration, u64), (Name, Name)>,
    requests: Vec<Request>,
    serial: u64,
}

impl Shim {
    /// `origin` is the scheduler's time at the start of the run.
    pub fn new(origin: Time, prefix: &'static str) -> Self {
        Self {
            origin,
            prefix,
            record: Record::default(),
            applications: HashMap::default(),
            ends: BTreeMap::new(),
            requests: Vec::new(),
            serial: 0,
        }
    }

    pub fn submit(&mut self, job: Job) {
        let index = self.record.jobs.len();
        self.record.jobs.push(JobRecord::new(job));
        self.add_application(format_smolstr!("{}-{}", self.prefix, index + 1), index, None);
    }

    pub fn handle(&mut self, now: Duration, reply: Reply) {
        match reply {
            Reply::Accepted { application } => self.send_first_asks(&application),
            Reply::Rejected { application, reason } => {
                if let Some(job) = self.abandon(now, &application, RunEnd::Loss) {
                    self.record.jobs[job].fate = Fate::Rejected(reason);
                }
            }
            Reply::Allocated { application, key } => self.start(now, application, key),
            Reply::Released(release) => self.give_up(now, release),
        }
    }

    /// Finishes the pods whose time is up.
    pub fn advance(&mut self, now: Duration) {
        while let Some(entry) = self.ends.first_entry().filter(|entry| entry.key().0 <= now) {
            let (id, key) = entry.remove();
            let application = self.applications.get_mut(&id).expect("a running pod has its owner");
            let Running { start, .. } = application.pods.remove(&key).flatten().expect("it runs");
            let job = application.job;
            self.record.runs.push(PodRun { job, start, end: now, ended_by: RunEnd::Completion });
            self.requests.push(Request::Release(Release {
                partition: DEFAULT_PARTITION.into(),
                application: id.clone(),
                key,
                ..Release::default()
            }));
            application.unfinished_pods -= 1;
            if application.unfinished_pods == 0 {
                let JobRecord { job, fate, .. } = &mut self.record.jobs[job];
                *fate = if job.length() < job.run_time { Fate::Cut } else { Fate::Completed };
                self.applications.remove(&id);
                self.requests.push(Request::Remove(id));
            }
        }
    }

    /// When the next pod finishes, if any runs.
    pub fn next_deadline(&self) -> Option<Duration> {
        self.ends.first_key_value().map(|((end, _), _)| *end)
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        std::mem::take(&mut self.requests)
    }

    /// How many jobs wait or run.
    pub fn open_jobs(&self) -> usize {
        self.applications.len()
    }

    /// How many jobs have ended or were rejected.
    pub fn closed_jobs(&self) -> usize {
        self.record.jobs.len() - self.applications.len()
    }

    /// Ends the run. `explain` says why an application waits, and is asked once for alike jobs.
    pub fn finish(mut self, mut explain: impl FnMut(&str) -> String) -> Record {
        let waiting: BTreeMap<_, _> = self.applications.iter().map(|(id, a)| (a.job, id)).collect();
        let mut reasons = HashMap::default();
        for (index, id) in waiting {
            let JobRecord { job, fate, .. } = &mut self.record.jobs[index];
            let Job { queue, user, resources, models, pods, gang, .. } = job.clone();
            let has_room = reasons.len() < EXPLAINED_KINDS_MAX;
            let reason =
                reasons.entry((queue, user, resources, models, pods, gang)).or_insert_with(|| {
                    if has_room {
                        explain(id).into()
                    } else {
                        Name::new_static("too many to explain")
                    }
                });
            *fate = Fate::Waiting(reason.clone());
        }
        self.record
    }

    fn add_application(&mut self, id: Name, index: usize, created: Option<Time>) {
        let job = &self.record.jobs[index].job;
        // The default configuration places by this tag, and most others by the queue's name.
        let mut tags = BTreeMap::from([("namespace".into(), job.queue.clone())]);
        tags.extend(created.map(|Time(nanos)| {
            (
                "yunikorn.apache.org/creationTime".into(),
                format_smolstr!("{}", nanos / 1_000_000_000),
            )
        }));
        let mut spec = ApplicationSpec {
            id: id.clone(),
            partition: DEFAULT_PARTITION.into(),
            queue: job.queue.clone(),
            user: User { name: job.user.clone(), groups: vec![job.user.clone()] },
            tags,
            max_run_time: job.max_run_time,
            ..ApplicationSpec::default()
        };
        if job.gang {
            let total =
                |(name, each): (&Name, i64)| (name.clone(), each.saturating_mul(job.pods.into()));
            spec.placeholder_ask = job.resources.iter().map(total).collect();
        } else {
            spec.min_resources = job.resources.clone();
        }
        let application = Application {
            job: index,
            unfinished_pods: job.pods,
            unplaced_placeholders: if job.gang { job.pods } else { 0 },
            pods: BTreeMap::new(),
            placeholders: BTreeSet::new(),
        };
        self.applications.insert(id, application);
        self.requests.push(Request::Add(Box::new(spec)));
    }

    /// Asks wait for the verdict on their application, as the streams are not ordered.
    fn send_first_asks(&mut self, id: &Name) {
        let Some(application) = self.applications.get(id) else { return };
        if application.pods.is_empty() && application.placeholders.is_empty() {
            let Job { pods, gang, .. } = self.record.jobs[application.job].job;
            self.ask(id, pods, gang);
        }
    }

    fn ask(&mut self, id: &Name, count: u32, placeholder: bool) {
        let Some(application) = self.applications.get_mut(id) else { return };
        let job = &self.record.jobs[application.job].job;
        let details = job.details();
        for _ in 0..count {
            self.serial += 1;
            let key = format_smolstr!("pod-{}", self.serial);
            if placeholder {
                application.placeholders.insert(key.clone());
            } else {
                application.pods.insert(key.clone(), None);
            }
            self.requests.push(Request::Ask(AskSpec {
                key,
                application: id.clone(),
                partition: DEFAULT_PARTITION.into(),
                resources: job.resources.clone(),
                priority: job.priority,
                flags: AskFlags {
                    placeholder,
                    originator: false,
                    has_preemption_policy: true,
                    allow_preempt_self: true,
                    allow_preempt_other: true,
                },
                details: details.clone(),
                ..AskSpec::default()
            }));
        }
    }

    fn start(&mut self, now: Duration, id: Name, key: Name) {
        let Some(application) = self.applications.get_mut(&id) else { return };
        let record = &mut self.record.jobs[application.job];
        if application.placeholders.remove(&key) {
            application.unplaced_placeholders -= 1;
            if application.unplaced_placeholders == 0 {
                let pods = record.job.pods;
                self.ask(&id, pods, false);
            }
        } else if let Some(pod @ None) = application.pods.get_mut(&key) {
            record.admitted.get_or_insert(now);
            self.serial += 1;
            let end = (now.saturating_add(record.job.length()), self.serial);
            *pod = Some(Running { start: now, end });
            self.ends.insert(end, (id, key));
        }
    }

    /// Confirms the scheduler's release at once, and submits what was lost again.
    fn give_up(&mut self, now: Duration, release: Release) {
        let Release { application: id, key, termination, message, .. } = release.clone();
        if termination != Termination::Stopped {
            self.requests.push(Request::Release(release));
        }
        let ended_by = match termination {
            Termination::PlaceholderReplaced => return,
            Termination::Preempted => RunEnd::Preemption,
            _ => RunEnd::Loss,
        };
        let Some(application) = self.applications.get_mut(&id) else { return };
        let job = application.job;
        let Job { gang, submit, max_run_time, .. } = self.record.jobs[job].job;
        // Placeholders are asked for whole and used at once, so nothing else times out.
        if termination == Termination::Timeout && max_run_time.is_some() {
            return self.run_out_of_time(now, &id, message);
        }
        let is_echo = termination == Termination::Stopped && !application.pods.contains_key(&key);
        if gang && !is_echo {
            self.abandon(now, &id, ended_by);
            self.serial += 1;
            let id = format_smolstr!("{}-{}-again-{}", self.prefix, job + 1, self.serial);
            self.add_application(id, job, Some(self.origin + submit));
        } else if let Some(pod) = application.pods.remove(&key) {
            self.cut_short(now, job, pod, ended_by);
            self.ask(&id, 1, false);
        }
    }

    /// Ends a job for good. If it lost all that it ran to preemption, it did not finish.
    fn run_out_of_time(&mut self, now: Duration, id: &Name, reason: Name) {
        let Some(Application { job, pods, unfinished_pods, .. }) = self.applications.remove(id)
        else {
            return;
        };
        let record = &mut self.record.jobs[job];
        let has_run = unfinished_pods < record.job.pods || pods.values().any(Option::is_some);
        record.fate = if has_run { Fate::Cut } else { Fate::Rejected(reason) };
        pods.into_values().for_each(|pod| self.cut_short(now, job, pod, RunEnd::Completion));
        self.requests.push(Request::Remove(id.clone()));
    }

    /// Stops all of an application, and returns its job.
    fn abandon(&mut self, now: Duration, id: &Name, ended_by: RunEnd) -> Option<usize> {
        let Application { job, pods, unfinished_pods, .. } = self.applications.remove(id)?;
        // A gang starts again whole, so members that had just finished do not count.
        let finished = (self.record.jobs[job].job.pods - unfinished_pods) as usize;
        let runs = self.record.runs.iter_mut().rev();
        let completed = runs.filter(|run| run.job == job && run.ended_by == RunEnd::Completion);
        completed.take(finished).for_each(|run| run.ended_by = ended_by);
        pods.into_values().for_each(|pod| self.cut_short(now, job, pod, ended_by));
        self.requests.push(Request::Remove(id.clone()));
        Some(job)
    }

    fn cut_short(&mut self, now: Duration, job: usize, pod: Option<Running>, ended_by: RunEnd) {
        if let Some(Running { start, end }) = pod {
            self.ends.remove(&end);
            self.record.runs.push(PodRun { job, start, end: now, ended_by });
        }
    }
}
