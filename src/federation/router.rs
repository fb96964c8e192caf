//! The members' health, and the choice among them.

use std::fmt;

use super::figures::Supply;
use super::prospect::{Prospect, Routed, Start};
use super::{Figures, Job, Policy, Settings};
use crate::engine::Time;
use crate::proto::admin as pb;
use crate::resource::Name;

/// Equal prospects go by the number of jobs ahead, and then by lot.
type Rank = (Prospect, (u64, u32));

pub struct Router {
    settings: Settings,
    members: Vec<Member>,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Member {
    name: Name,
    drained: bool,
    /// Of the last poll that was answered.
    figures: Option<Figures>,
    polled: Time,
    /// When its shim was last seen to be connected; at first, when it was first polled.
    shim_seen: Time,
    /// Why the last poll failed.
    outage: Option<Outage>,
    /// Since the poll that gave the figures was sent.
    routed: Routed,
    /// Since the poll that is under way was sent.
    routed_meanwhile: Option<Routed>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outage {
    Slow,
    Down(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Up,
    Drained,
    Down,
    Slow,
    Stale,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Up, Self::Drained, Self::Down, Self::Slow, Self::Stale];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Drained => "drained",
            Self::Down => "down",
            Self::Slow => "slow",
            Self::Stale => "stale",
        }
    }
}

#[derive(Debug)]
pub struct NoMember {
    pub verdicts: Vec<pb::Verdict>,
    /// A member is out of service, so asking later may succeed.
    pub is_temporary: bool,
}

/// Members with the same reason are named together.
impl fmt::Display for NoMember {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut groups: Vec<(&str, Vec<&str>)> = Vec::new();
        for pb::Verdict { name, reason, .. } in &self.verdicts {
            match groups.iter_mut().find(|(known, _)| known == reason) {
                Some((_, names)) => names.push(name),
                None => groups.push((reason, vec![name])),
            }
        }
        out.write_str("no member can take the job")?;
        groups.iter().try_for_each(|(why, names)| write!(out, "\n  {}: {why}", names.join(", ")))
    }
}

impl Router {
    pub fn new(settings: Settings, names: impl IntoIterator<Item = Name>, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut router = Self { settings, members: Vec::new(), random };
        router.reconfigure(settings, names);
        router
    }

    /// A member that stays keeps its figures.
    pub(crate) fn reconfigure(
        &mut self,
        settings: Settings,
        names: impl IntoIterator<Item = Name>,
    ) {
        let mut old: foldhash::HashMap<_, _> =
            self.members.drain(..).map(|member| (member.name.clone(), member)).collect();
        let member = |name| old.remove(&name).unwrap_or(Member { name, ..Member::default() });
        (self.settings, self.members) = (settings, names.into_iter().map(member).collect());
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.members.iter().position(|member| member.name == name)
    }

    pub fn name(&self, member: usize) -> &Name {
        &self.members[member].name
    }

    pub fn set_drained(&mut self, member: usize, drained: bool) {
        self.members[member].drained = drained;
    }

    /// Call when a poll is sent: its answer cannot show what is routed from now on.
    pub fn begin_poll(&mut self, member: usize) {
        self.members[member].routed_meanwhile = Some(Routed::default());
    }

    pub fn end_poll(&mut self, now: Time, member: usize, answer: Result<Figures, Outage>) {
        let member = &mut self.members[member];
        let meanwhile = member.routed_meanwhile.take().unwrap_or_default();
        match answer {
            Ok(figures) => {
                if figures.shim_connected || member.figures.is_none() {
                    member.shim_seen = now;
                }
                (member.figures, member.polled) = (Some(figures), now);
                (member.outage, member.routed) = (None, meanwhile);
            }
            Err(outage) => member.outage = Some(outage),
        }
    }

    /// Chooses by the policy, and counts the job against the member.
    pub fn route(&mut self, now: Time, job: &Job) -> Result<usize, NoMember> {
        let choice = match self.settings.policy {
            Policy::Headroom => self.soonest(now, job),
            Policy::Load => self.draw(now, job, self.weights(now)),
            Policy::Random => self.draw(now, job, vec![1.0; self.members.len()]),
        };
        let Some((index, leaf)) = choice else {
            let is_temporary = self.in_service(now).count() < self.members.len();
            return Err(NoMember { verdicts: self.verdicts(now, job), is_temporary });
        };
        let Member { figures, routed, routed_meanwhile, .. } = &mut self.members[index];
        for routed in routed_meanwhile.iter_mut().chain([routed]) {
            figures.iter().for_each(|figures| routed.add(job, &leaf, figures));
        }
        Ok(index)
    }

    /// What each member could do for a job.
    pub fn verdicts(&self, now: Time, job: &Job) -> Vec<pb::Verdict> {
        let verdict = |(member, weight): (&Member, f64)| {
            let figures = member.figures.as_ref().filter(|_| self.state(now, member) == State::Up);
            let prospect = figures.ok_or_else(|| self.why_out(now, member)).and_then(|figures| {
                let leaf = figures.admit(job)?;
                Ok(figures.prospect(job, &leaf, &member.routed))
            });
            pb::Verdict {
                name: member.name.to_string(),
                eligible: prospect.is_ok(),
                starts_now: prospect.as_ref().is_ok_and(|prospect| prospect.start == Start::Now),
                reason: prospect.map_or_else(|why| why, describe),
                weight,
            }
        };
        self.members.iter().zip(self.weights(now)).map(verdict).collect()
    }

    pub fn report(&self, now: Time) -> pb::WeightsResponse {
        let count = |count: u64| u32::try_from(count).unwrap_or(u32::MAX);
        let describe = |(member, weight): (&Member, f64)| {
            let figures = member.figures.as_ref();
            let amounts = |amount: fn(&Supply) -> i64| {
                let supplies = figures.into_iter().flat_map(|figures| &figures.supplies);
                supplies.map(|supply| (supply.resource.to_string(), amount(supply))).collect()
            };
            pb::Member {
                name: member.name.to_string(),
                pending: count(figures.map_or(0, |figures| figures.waiting_applications)),
                weight,
                state: self.state(now, member).as_str().to_owned(),
                reason: self.why_out(now, member),
                capacity: amounts(|supply| supply.capacity),
                free: amounts(|supply| supply.free),
                backlog: amounts(|supply| supply.backlog),
                routed: count(member.routed.all.jobs),
                polled_at: member.polled.0.try_into().unwrap_or(i64::MAX),
            }
        };
        pb::WeightsResponse {
            members: self.members.iter().zip(self.weights(now)).map(describe).collect(),
            policy: self.settings.policy.as_str().to_owned(),
        }
    }

    fn state(&self, now: Time, member: &Member) -> State {
        if member.drained { State::Drained } else { self.health(now, member) }
    }

    /// The state that it would have if it were not drained.
    fn health(&self, now: Time, member: &Member) -> State {
        match member.outage {
            Some(Outage::Slow) => State::Slow,
            Some(Outage::Down(_)) => State::Down,
            None if member.figures.is_none() => State::Down,
            None if member.shim_seen + self.settings.stale_after < now => State::Stale,
            None => State::Up,
        }
    }

    /// Empty for one that is up.
    fn why_out(&self, now: Time, member: &Member) -> String {
        self.describe(self.state(now, member), member)
    }

    /// For each member, drained or not, why its figures are old. Empty if they are not.
    pub fn troubles(&self, now: Time) -> Vec<String> {
        self.members.iter().map(|member| self.describe(self.health(now, member), member)).collect()
    }

    fn describe(&self, state: State, member: &Member) -> String {
        let [timeout, stale] =
            [self.settings.poll_timeout, self.settings.stale_after].map(humantime::format_duration);
        match (state, &member.outage) {
            (State::Up, _) => String::new(),
            (State::Drained, _) => "it is drained".to_owned(),
            (State::Slow, _) => format!("it is slow: no answer within {timeout}"),
            (State::Down, Some(Outage::Down(cause))) => format!("it is down: {cause}"),
            (State::Down, _) => "it has not answered yet".to_owned(),
            (State::Stale, _) if member.shim_seen < member.polled => {
                format!("its figures are stale: its shim has been away for over {stale}")
            }
            (State::Stale, _) => format!("its figures are stale: they are over {stale} old"),
        }
    }

    fn in_service(&self, now: Time) -> impl Iterator<Item = (usize, &Member, &Figures)> {
        let up = self.members.iter().enumerate();
        up.filter(move |(_, member)| self.state(now, member) == State::Up)
            .filter_map(|(index, member)| Some((index, member, member.figures.as_ref()?)))
    }

    fn weights(&self, now: Time) -> Vec<f64> {
        let mut loads = vec![None; self.members.len()];
        for (index, _, figures) in self.in_service(now) {
            loads[index] = Some(figures.waiting_applications);
        }
        self.settings.weighting.weights(&loads)
    }

    /// Draws again without a member that refuses, which is to draw among those that admit.
    fn draw(&mut self, now: Time, job: &Job, weights: Vec<f64>) -> Option<(usize, Name)> {
        let mut random = self.random.fork();
        let mut left: Vec<_> = self.in_service(now).collect();
        while !left.is_empty() {
            let weights = || left.iter().map(|(index, ..)| weights[*index]);
            let mut point = random.f64() * weights().sum::<f64>();
            let drawn = weights().position(|weight| {
                point -= weight;
                point < 0.0
            });
            // With only weights of 0 left, they count alike.
            let drawn = drawn.unwrap_or_else(|| random.u32(..left.len() as u32) as usize);
            let (index, _, figures) = left.swap_remove(drawn);
            if let Ok(leaf) = figures.admit(job) {
                return Some((index, leaf));
            }
        }
        None
    }

    /// Looks closely at members in the order of their best case, until none can do better.
    fn soonest(&mut self, now: Time, job: &Job) -> Option<(usize, Name)> {
        let mut random = self.random.fork();
        let mut left = Vec::with_capacity(self.members.len());
        left.extend(self.in_service(now).map(|(index, member, figures)| {
            let tie = (
                figures.waiting_applications.saturating_add(member.routed.all.jobs),
                random.u32(..),
            );
            ((figures.best_case(job, &member.routed), tie), index, figures)
        }));
        let mut best: Option<(Rank, usize, Name)> = None;
        while let Some(next) =
            (0..left.len()).reduce(|a, b| if left[b].0 < left[a].0 { b } else { a })
        {
            let (bound, index, figures) = left.swap_remove(next);
            if best.as_ref().is_some_and(|(rank, ..)| *rank <= bound) {
                break;
            }
            let Ok(leaf) = figures.admit(job) else { continue };
            let rank = (figures.prospect(job, &leaf, &self.members[index].routed), bound.1);
            if rank == bound {
                return Some((index, leaf));
            }
            if best.as_ref().is_none_or(|(known, ..)| rank < *known) {
                best = Some((rank, index, leaf));
            }
        }
        best.map(|(_, index, leaf)| (index, leaf))
    }
}

fn describe(Prospect { start, pressure }: Prospect) -> String {
    let start = match start {
        Start::Now => "it could start the job now",
        Start::Contested => "it has room, but other work waits for it too",
        Start::Later => "the job would wait",
    };
    format!("{start}; with the job, demand is {:.0}% of what may run", pressure * 100.0)
}
