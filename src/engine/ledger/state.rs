//! The ledger's records, and the ways to look them up.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::BuildHasher;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::application::{Application, Finished};
use super::ask::Ask;
use super::meter::Meter;
use super::queue::{Queue, Quota, QuotaOwner};
use super::run_times::RunTimes;
use super::splits::Splits;
use super::stale::Stale;
use super::sweep::Sweep;
use super::usage::Usage;
use super::users::KnownGroups;
use crate::config::{PartitionProperties, PlacementRules};
use crate::engine::api::*;
use crate::engine::collections::{Arena, indexed};
use crate::engine::common::{AppId, AskId, Change, Context, QueueId, QuotaId};
use crate::resource::{Kind, Kinds, Name};

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub(super) settings: PartitionSettings,
    pub(super) queues: Arena<QueueId, Queue>,
    pub(super) queue_ids: HashMap<Name, QueueId>,
    pub(super) quotas: Arena<QuotaId, Quota>,
    /// The quotas of users and groups.
    pub(super) limits: HashMap<(QueueId, QuotaOwner), QuotaId>,
    /// Queues whose delay above `max` has run out.
    pub(super) over_max: BTreeSet<QueueId>,
    /// No queue's offsets add up to less, and it is not above 0.
    pub(super) least_offset: i32,
    pub(super) known_groups: KnownGroups,
    /// Of all queues, dropped ones too, since they were last taken.
    counters: QueueCounters,

    pub(super) apps: Arena<AppId, Application>,
    pub(super) app_ids: HashMap<Name, AppId>,
    pub(super) finished: VecDeque<Finished>,
    /// The applications whose run time is counting, by its end.
    pub(super) deadlines: BTreeSet<(Time, AppId)>,
    /// How many applications have a claim at a gate.
    pub(super) claims: u64,
    pub(super) run_times: RunTimes,
    pub(super) usage: Usage,
    pub(super) meter: Meter,
    pub(super) controls: BTreeMap<Target, Control>,
    pub(super) sweeps: BTreeMap<AppId, Sweep>,

    pub(super) asks: Arena<AskId, Ask>,
    pub(super) key_hasher: foldhash::fast::RandomState,
    /// The asks that name an instance, for rollouts.
    pub(super) instances: BTreeMap<(AppId, u32), SmallVec<[AskId; 2]>>,
    /// Victims that the shim refused to release.
    pub(super) exempt_until: HashMap<AskId, Time>,
    /// When each of the latest moves stops counting against `moves.per.hour`.
    pub(super) moves: VecDeque<Time>,
    /// A cache, for weighted shares.
    pub(super) splits: RefCell<Splits>,
    pub(super) stale: Stale,
}

indexed!(Ledger {
    QueueId => queues: Queue,
    QuotaId => quotas: Quota,
    AppId => apps: Application,
    AskId => asks: Ask,
});

#[derive(Clone, Default)]
pub(crate) struct PartitionSettings {
    pub name: Name,
    /// It has left the configuration.
    pub draining: bool,
    pub placement: PlacementRules,
    pub preemption_enabled: bool,
    pub quota_preemption_enabled: bool,
    pub properties: PartitionProperties,
}

impl Ledger {
    pub fn settings(&self) -> &PartitionSettings {
        &self.settings
    }

    /// It has left the configuration and has nothing left to run.
    pub fn is_drained(&self) -> bool {
        self.settings.draining && self.apps.len() == 0
    }

    pub fn take_counters(&mut self) -> QueueCounters {
        std::mem::take(&mut self.counters)
    }

    /// Counts in a queue and in the partition.
    pub(super) fn tally(&mut self, queue: QueueId, count: impl Fn(&mut QueueCounters)) {
        count(&mut self.queues[queue].counters);
        count(&mut self.counters);
    }

    pub fn queues(&self) -> &Arena<QueueId, Queue> {
        &self.queues
    }

    pub fn quotas(&self) -> &Arena<QuotaId, Quota> {
        &self.quotas
    }

    pub fn apps(&self) -> &Arena<AppId, Application> {
        &self.apps
    }

    pub fn asks(&self) -> &Arena<AskId, Ask> {
        &self.asks
    }

    pub fn finished(&self) -> &VecDeque<Finished> {
        &self.finished
    }

    pub fn deadlines(&self) -> &BTreeSet<(Time, AppId)> {
        &self.deadlines
    }

    pub fn has_claims(&self) -> bool {
        self.claims > 0
    }

    pub fn over_max(&self) -> &BTreeSet<QueueId> {
        &self.over_max
    }

    pub fn queue_named(&self, path: &str) -> Option<QueueId> {
        self.queue_ids.get(path).copied()
    }

    pub fn app_named(&self, name: &str) -> Option<AppId> {
        self.app_ids.get(name).copied()
    }

    pub fn ask_named(&self, app: AppId, key: &str) -> Option<AskId> {
        let hash = self.key_hasher.hash_one(key);
        self.apps[app].asks.find(hash, |id| self.asks[*id].key == key).copied()
    }

    /// In the order of their arrival.
    pub fn asks_of(&self, app: AppId) -> Vec<AskId> {
        let mut asks: Vec<AskId> = self.apps[app].asks.iter().copied().collect();
        asks.sort_unstable_by_key(|id| self.asks[*id].sequence);
        asks
    }

    /// Its newest allocation if that still runs, and else the one that arrived last.
    pub fn sample_allocation(&self, id: AppId) -> Option<AskId> {
        let app = &self.apps[id];
        let runs =
            |ask: &AskId| self.asks.get(*ask).is_some_and(|it| it.app == id && it.node().is_some());
        let newest =
            || app.asks.iter().copied().filter(runs).max_by_key(|ask| self.asks[*ask].sequence);
        Some(app.last_started).filter(runs).or_else(newest)
    }

    /// The asks of one instance, or with `None` of all, in the order of their instances.
    pub fn instance(&self, app: AppId, instance: Option<u32>) -> impl Iterator<Item = AskId> {
        let range = (app, instance.unwrap_or(0))..=(app, instance.unwrap_or(u32::MAX));
        self.instances.range(range).flat_map(|(_, asks)| asks).copied()
    }

    pub fn exempt_until(&self, victim: AskId) -> Time {
        self.exempt_until.get(&victim).copied().unwrap_or_default()
    }

    pub fn leaf_of(&self, app: AppId) -> &Queue {
        &self.queues[self.apps[app].queue]
    }

    pub fn quota_of(&self, queue: QueueId) -> &Quota {
        &self.quotas[self.queues[queue].quota]
    }

    pub fn owner_of(&self, quota: QuotaId) -> String {
        let path = &self.queues[self.quotas[quota].queue].path;
        match &self.quotas[quota].owner {
            QuotaOwner::Queue => path.to_string(),
            QuotaOwner::User(user) => format!("user {user} in {path}"),
            QuotaOwner::Group(group) => format!("group {group} in {path}"),
        }
    }

    /// From a queue up to root.
    pub fn path(&self, from: QueueId) -> impl Iterator<Item = (QueueId, &Queue)> + Clone {
        let with_queue = |id| (id, &self.queues[id]);
        std::iter::successors(Some(with_queue(from)), move |(_, queue)| {
            queue.parent.map(with_queue)
        })
    }

    pub fn common_ancestor(&self, mut a: QueueId, mut b: QueueId) -> QueueId {
        while a != b {
            let deeper = if self.queues[a].depth >= self.queues[b].depth { &mut a } else { &mut b };
            *deeper = self.queues[*deeper].parent.unwrap_or(QueueId::ROOT);
        }
        a
    }

    /// The queues from `from` up to, but without, its ancestor `top`.
    pub fn below(
        &self,
        from: QueueId,
        top: QueueId,
    ) -> impl Iterator<Item = (QueueId, &Queue)> + Clone {
        self.path(from).take_while(move |(id, _)| *id != top)
    }

    /// Each queue comes before those below it.
    pub fn subtree(&self, top: QueueId) -> Vec<QueueId> {
        let (mut queues, mut next) = (vec![top], 0);
        while let Some(&id) = queues.get(next) {
            queues.extend(&self.queues[id].children);
            next += 1;
        }
        queues
    }

    /// What a priority of 0 in a queue has become at the root.
    pub fn offset_of(&self, id: QueueId) -> i32 {
        self.below(id, QueueId::ROOT).fold(0, |offset, (_, it)| it.carry(offset))
    }

    pub fn least_offset(&self) -> i32 {
        self.least_offset
    }

    /// Compares priorities in different queues as their common ancestor sees them.
    pub fn outranks(&self, a: (i32, QueueId), b: (i32, QueueId)) -> bool {
        let top = self.common_ancestor(a.1, b.1);
        let carried = |(priority, from)| {
            self.below(from, top).fold(priority, |priority, (_, queue)| queue.carry(priority))
        };
        carried(a) > carried(b)
    }

    pub(super) fn up_the_path(&mut self, from: QueueId, mut change: impl FnMut(&mut Queue)) {
        let mut at = Some(from);
        while let Some(id) = at {
            change(&mut self.queues[id]);
            at = self.queues[id].parent;
        }
    }

    pub fn app_subject(&self, id: AppId) -> Subject {
        let app = &self.apps[id];
        let (application, user) = (app.spec.id.clone(), app.user.name.clone());
        Subject { application, submitted: app.submitted, user, ..self.queues[app.queue].subject() }
    }

    pub fn event(&self, cx: &Context, kind: EventKind, subject: Subject, message: String) -> Event {
        let (at, partition) = (cx.now, self.settings.name.clone());
        Event { at, kind, partition, subject, beneficiary: None, message }
    }

    pub fn record(&self, cx: &mut Context, kind: EventKind, subject: Subject, message: String) {
        cx.decide(Decision::Event(Box::new(self.event(cx, kind, subject, message))));
    }

    /// Refuses one more of something, if the partition is draining or has the most that it takes.
    pub fn check_growth(&self, what: &str, count: usize, most: usize) -> Result<(), Rejection> {
        let name = &self.settings.name;
        if self.settings.draining {
            let message = format!("partition {name:?} has left the configuration and is draining");
            Err(Rejection::new(Cause::UnknownPartition, message))
        } else if count >= most {
            let message = format!("partition {name:?} is at its limit of {most} {what}");
            Err(Rejection::new(Cause::Limit, message))
        } else {
            Ok(())
        }
    }

    pub fn kinds_in_use(&self, kinds: &Kinds) -> BTreeSet<Kind> {
        let minimums = self.apps.iter().flat_map(|(_, app)| {
            app.spec.placeholder_ask.iter().chain(app.spec.min_resources.iter())
        });
        let mut used: BTreeSet<_> = minimums.filter_map(|(name, _)| kinds.find(name)).collect();
        used.extend(self.quotas.iter().flat_map(|(_, quota)| quota.max.kinds()));
        used.extend(self.queues.iter().flat_map(|(_, queue)| queue.guaranteed.kinds()));
        used
    }

    pub fn live_records(&self) -> usize {
        let work = self.apps.len() + self.asks.len() + self.instances.len() + self.deadlines.len();
        work + self.quotas.len() - self.queues.len() + self.exempt_until.len() + self.over_max.len()
    }

    pub fn ease_quotas(&self, cx: &mut Context, app: AppId) {
        self.apps[app].quotas.iter().for_each(|quota| cx.report(Change::QuotaEased(*quota)));
    }
}
