//! Whether one member could ever run a job, and how soon.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::figures::{Figures, Quota, Tally};
use crate::config::{Limit, QueueFacts, QueueLookup, Submission, User};
use crate::resource::{Name, Quantities, VCORE, format_quantity};

/// What a job without a minimum counts as, so that a burst of them spreads too.
static NOMINAL: LazyLock<Quantities> = LazyLock::new(|| [(VCORE, 1000)].into_iter().collect());

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// Empty leaves it to the placement rules.
    pub queue: Name,
    /// Without a name, ACLs and limits are not checked.
    pub user: User,
    pub tags: BTreeMap<Name, Name>,
    /// Every amount is above 0.
    pub minimum: Quantities,
    /// The minimum is this many equal pods; 0 if that is not known.
    pub pods: u32,
}

impl Job {
    fn size(&self) -> &Quantities {
        if self.minimum.is_empty() { &NOMINAL } else { &self.minimum }
    }

    /// One pod. It is empty if the pods are not known.
    fn pod(&self) -> impl Iterator<Item = (&Name, i64)> {
        let each = |(name, total): (_, i64)| Some((name, total.checked_div(self.pods.into())?));
        self.minimum.iter().filter_map(each).filter(|(_, amount)| *amount > 0)
    }
}

/// What has been sent to a member, and is not in its figures yet.
#[derive(Default)]
pub(super) struct Routed {
    pub all: Sent,
    /// For the queues that have a quota.
    by_queue: HashMap<Name, Sent>,
}

#[derive(Default)]
pub(super) struct Sent {
    pub jobs: u64,
    amounts: Tally,
}

impl Routed {
    pub fn add(&mut self, job: &Job, leaf: &str, figures: &Figures) {
        let add = |sent: &mut Sent| {
            sent.jobs += 1;
            job.size().iter().for_each(|(resource, amount)| sent.amounts.add(resource, amount));
        };
        add(&mut self.all);
        for (path, _) in figures.quotas(leaf) {
            add(self.by_queue.entry(path.into()).or_default());
        }
    }
}

/// The lower is the better.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Prospect {
    pub start: Start,
    /// What runs and waits, with this job, over what may run at once, in the tightest resource.
    /// Above 1, the excess is the wait, in units of a job's run time.
    pub pressure: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum Start {
    Now,
    /// There is room, but other work waits and may take it.
    Contested,
    Later,
}

impl Figures {
    /// From the cluster's totals alone. It is quick, and never worse than [`Self::prospect`].
    pub(super) fn best_case(&self, job: &Job, routed: &Routed) -> Prospect {
        let mut prospect = Prospect { start: Start::Now, pressure: 0.0 };
        for (resource, amount) in job.size().iter() {
            let Some(supply) = self.supply(resource) else { continue };
            let wanted = amount as f64 + routed.all.amounts.get(resource);
            let free = supply.free as f64;
            prospect.bound(supply.capacity as f64, free, wanted, supply.backlog as f64);
        }
        prospect
    }

    /// For a job that [`Self::admit`] gave this leaf.
    pub(super) fn prospect(&self, job: &Job, leaf: &str, routed: &Routed) -> Prospect {
        let mut prospect = self.best_case(job, routed);
        let mut by_quota = Prospect { start: Start::Now, pressure: 0.0 };
        for (path, quota) in self.quotas(leaf) {
            let (live, sent) = (self.queues.get(path), routed.by_queue.get(path));
            for (resource, amount) in job.size().iter() {
                let Some(max) = quota.max.get(resource).map(|max| max as f64) else { continue };
                let [allocated, pending] = live
                    .map_or([None; 2], |q| [q.allocated.get(resource), q.pending.get(resource)])
                    .map(|amount| amount.unwrap_or(0) as f64);
                let wanted = amount as f64 + sent.map_or(0.0, |s| s.amounts.get(resource));
                by_quota.bound(max, max - allocated, wanted, pending);
            }
            if quota.max_applications > 0 {
                let slots = quota.max_applications as f64;
                let running = live.map_or(0, |queue| queue.running_applications) as f64;
                by_quota.bound(
                    slots,
                    slots - running,
                    1.0 + sent.map_or(0, |s| s.jobs) as f64,
                    0.0,
                );
            }
        }
        // A quota that leaves room says nothing of which member is the less busy.
        if by_quota.start != Start::Now {
            prospect.worsen(by_quota);
        }
        // Nobody knows where the routed work will land, so it is taken to fill this job's places.
        let displaced =
            job.pod().map(|(name, each)| routed.all.amounts.get(name) as i64 / each).max();
        let pods = u64::from(job.pods) + displaced.unwrap_or(0).unsigned_abs();
        if prospect.start != Start::Later && !holds(&self.node_rooms, job, pods) {
            prospect.start = Start::Later;
        }
        prospect
    }

    /// The leaf that the job would go to, or why it would never run here.
    pub(super) fn admit(&self, job: &Job) -> Result<Name, String> {
        let leaf = self.place(job)?;
        let quotas = self.quotas(&leaf).map(|(path, quota)| ("the max of", path, &quota.max));
        let limits = self.limits(&leaf, &job.user);
        for (what, path, max) in quotas.chain(limits) {
            for (resource, needed) in job.minimum.iter() {
                if let Some(max) = max.get(resource).filter(|max| needed > *max) {
                    return Err(too_large(resource, needed, &format!("{what} {path} is"), max));
                }
            }
        }
        if self.node_sizes.is_empty() {
            return Err("it has no node that takes work".to_owned());
        }
        for (resource, needed) in job.minimum.iter() {
            let capacity = self.supply(resource).map_or(0, |supply| supply.capacity);
            if needed > capacity {
                return Err(too_large(resource, needed, "its nodes have", capacity));
            }
        }
        if !holds(&self.node_sizes, job, job.pods.into()) {
            let pod: Quantities = job.pod().map(|(name, each)| (name.clone(), each)).collect();
            return Err(format!("even empty, its nodes cannot hold {} × {pod}", job.pods));
        }
        Ok(leaf)
    }

    /// The rules may fall back on another queue, which is not what was asked for.
    fn place(&self, job: &Job) -> Result<Name, String> {
        let submission = Submission { queue: &job.queue, user: &job.user, tags: &job.tags };
        let placed = self.layout.placement.place(&submission, self);
        if job.queue.is_empty() || placed.as_ref().is_ok_and(|leaf| is_named(leaf, &job.queue)) {
            return placed.map_err(|error| error.to_string());
        }
        let asked = job.queue.to_ascii_lowercase();
        let is_full = asked == "root" || asked.starts_with("root.");
        let path = if is_full { asked } else { format!("root.{}", asked.replace('.', "_dot_")) };
        Err(match (self.find(&path), placed) {
            (None, Err(error)) if error.has_other_cause_than(&path) => error.to_string(),
            (None, _) => format!("it has no queue {path}"),
            (Some(queue), _) if queue.is_parent => format!("{path} is a parent queue"),
            (Some(queue), _) if queue.draining => format!("{path} is draining"),
            _ if !self.may_submit(&path, &job.user) => {
                format!("{path} denies the user {:?}", job.user.name)
            }
            (_, Ok(other)) => format!("its placement rules give {other}, not {path}"),
            (_, Err(error)) => error.to_string(),
        })
    }

    /// Of the queues from a leaf up that have one.
    fn quotas<'a>(&'a self, leaf: &'a str) -> impl Iterator<Item = (&'a str, &'a Quota)> {
        let configured = |path: &str| self.layout.queues.get(path);
        let quota = move |path: &'a str| {
            let live = self.queues.get(path).map(|queue| &queue.quota);
            let template = || upward(path).find_map(configured)?.template.as_ref();
            let to_be_made = || template().filter(|_| path == leaf);
            Some((path, live.or_else(|| Some(&configured(path)?.quota)).or_else(to_be_made)?))
        };
        upward(leaf).filter_map(quota).filter(|(_, q)| !q.max.is_empty() || q.max_applications > 0)
    }

    /// The limits of the user and the group from a leaf up, each with its wording and its queue.
    fn limits<'a>(
        &'a self,
        leaf: &'a str,
        user: &'a User,
    ) -> impl Iterator<Item = (&'static str, &'a str, &'a Quantities)> {
        let limited = upward(leaf)
            .filter(|_| !user.name.is_empty())
            .filter_map(|path| Some((path, &self.layout.queues.get(path)?.limits)))
            .filter(|(_, limits)| !limits.is_empty());
        let group = limited.clone().find_map(|(_, limits)| limits.group_for(user));
        limited.flat_map(move |(path, limits)| {
            let of_group = group.as_ref().and_then(|group| limits.of_group(group));
            let row = |what, limit: Option<&'a Limit>| Some((what, path, &limit?.max_resources));
            let own = row("the user's limit in", limits.of_user(&user.name));
            own.into_iter().chain(row("the group's limit in", of_group))
        })
    }
}

impl QueueLookup for Figures {
    fn find(&self, path: &str) -> Option<QueueFacts> {
        let live = self.queues.get(path).map(|queue| (queue.is_parent, queue.draining));
        let (is_parent, draining) =
            live.or_else(|| Some((self.layout.queues.get(path)?.is_parent, false)))?;
        Some(QueueFacts { is_parent, draining })
    }

    fn may_submit(&self, path: &str, user: &User) -> bool {
        let queues = upward(path).filter_map(|path| self.layout.queues.get(path));
        user.name.is_empty() || queues.flat_map(|queue| &queue.acls).any(|acl| acl.admits(user))
    }
}

impl Prospect {
    /// Takes one more limit into account.
    fn bound(&mut self, limit: f64, free: f64, wanted: f64, waiting: f64) {
        let start = match free - wanted {
            left if left >= waiting => Start::Now,
            0.0.. => Start::Contested,
            _ => Start::Later,
        };
        self.worsen(Self { start, pressure: (limit - free + waiting + wanted) / limit.max(1.0) });
    }

    fn worsen(&mut self, other: Self) {
        self.start = if other.start > self.start { other.start } else { self.start };
        self.pressure = self.pressure.max(other.pressure);
    }
}

/// A queue's path, and those above it.
fn upward(path: &str) -> impl Iterator<Item = &str> + Clone {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0))
}

/// A short name may stand below any parent, as a placement rule decides.
fn is_named(leaf: &str, queue: &str) -> bool {
    let (_, last) = leaf.rsplit_once('.').unwrap_or_default();
    leaf.eq_ignore_ascii_case(queue) || last.eq_ignore_ascii_case(&queue.replace('.', "_dot_"))
}

/// Whether these nodes have places for so many of the job's pods.
fn holds(nodes: &[(Quantities, u64)], job: &Job, pods: u64) -> bool {
    let mut places = 0_u64;
    job.pod().next().is_none()
        || nodes.iter().any(|(node, count)| {
            let each = job.pod().map(|(name, amount)| node.get(name).unwrap_or(0) / amount).min();
            let each = u64::try_from(each.unwrap_or(0)).unwrap_or(0);
            places = places.saturating_add(each.saturating_mul(*count));
            places >= pods
        })
}

fn too_large(resource: &str, needed: i64, bound: &str, limit: i64) -> String {
    let [needed, limit] = [needed, limit].map(|amount| format_quantity(resource, amount));
    format!("the job needs {needed} {resource}, and {bound} {limit}")
}
