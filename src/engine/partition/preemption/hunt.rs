//! Victims taken on trial. They leave their nodes, and come back when the hunt ends.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::prey::{Prey, Rank, VictimClass};
use crate::engine::Time;
use crate::engine::cluster::Resident;
use crate::engine::collections::Sign;
use crate::engine::partition::meters::MeterId;
use crate::engine::partition::{AppId, AskId, Partition, QueueId};
use crate::resource::{Kind, Name, Total};

#[derive(Default)]
pub(super) struct Hunt {
    pub prey: Prey,
    pub units: Vec<Unit>,
    /// The earliest that something too young or exempt could be taken.
    pub ripens: Option<Time>,
    /// What earlier preemptors need beside them.
    pub anchors: HashSet<AskId>,
    taken: HashSet<AskId>,
    gone: HashMap<MeterId, Total>,
    gone_from_gangs: HashMap<AppId, Total>,
    /// Gangs that go whole.
    broken: HashSet<AppId>,
    spent: HashMap<Name, u64>,
    /// Guarantees that earlier victims were taken on the strength of.
    floors: HashMap<Floor, u64>,
}

type Floor = (QueueId, Kind);

/// What goes or stays as one: an allocation, or the rest of a gang.
pub(super) struct Unit {
    pub asks: SmallVec<[AskId; 1]>,
    pub rank: Rank,
    app: AppId,
    is_whole: bool,
    floors: SmallVec<[Floor; 2]>,
}

/// Lower goes first: the milder, then the newer.
pub(super) type Candidate = (Rank, Reverse<u64>, AskId);

/// Gangs are broken only once single allocations have not been enough.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Singles,
    Gangs,
}

impl Pass {
    pub const BOTH: [Self; 2] = [Self::Singles, Self::Gangs];
}

impl Hunt {
    pub fn new(prey: Prey) -> Self {
        Self { prey, ..Self::default() }
    }

    pub fn gone(&self, meter: MeterId, kind: Kind) -> i128 {
        self.gone.get(&meter).map_or(0, |gone| gone.get(kind))
    }

    pub fn candidate(&self, resident: &Resident) -> Option<Candidate> {
        Some((self.prey.rank(resident)?, Reverse(resident.sequence), resident.ask))
    }
}

impl Partition {
    /// Takes an allocation, or its gang, if the rules allow. `short` are the kinds that it is wanted for.
    pub(super) fn take(&mut self, hunt: &mut Hunt, id: AskId, pass: Pass, short: &[Kind]) -> bool {
        let app = self.asks[id].app;
        if hunt.prey.app == Some(app) || !self.is_on_offer(hunt, id) {
            return false;
        }
        let is_whole = !self.is_elastic(hunt, id);
        if is_whole != (pass == Pass::Gangs) {
            return false;
        }
        let mut asks = SmallVec::from_buf([id]);
        if is_whole {
            // A member that is about to take a placeholder's place would be left on its own.
            if self.apps[app].gang.as_ref().is_some_and(|gang| !gang.successors.is_empty()) {
                return false;
            }
            asks = self.asks_of(app).into_iter().filter(|id| self.is_on_offer(hunt, *id)).collect();
        }
        let Some(rank) = self.worst_rank(hunt, &asks) else { return false };
        let floors = self.floors_kept(hunt, &asks, short);
        let Some(floors) = floors.filter(|_| self.is_within_budgets(hunt, &asks)) else {
            return false;
        };
        let unit = Unit { asks, rank, app, is_whole, floors };
        self.count_unit(hunt, &unit, Sign::Plus);
        hunt.units.push(unit);
        true
    }

    fn is_on_offer(&self, hunt: &Hunt, id: AskId) -> bool {
        self.asks[id].placement().is_some_and(|placement| placement.releasing.is_none())
            && !hunt.taken.contains(&id)
    }

    /// Whether its application keeps its gang's minimum without it.
    fn is_elastic(&self, hunt: &Hunt, id: AskId) -> bool {
        let (ask, app) = (&self.asks[id], &self.apps[self.asks[id].app]);
        let Some(gang) = &app.gang else { return true };
        let (size, gone) =
            (&self.cluster.shapes[ask.shape].size, hunt.gone_from_gangs.get(&ask.app));
        gang.total.iter().all(|(kind, minimum)| {
            let lost = gang.releasing.get(kind) + gone.map_or(0, |gone| gone.get(kind));
            app.allocated.get(kind) - lost - size.amount(kind) >= minimum
        })
    }

    /// `None` if any of them cannot be a victim now.
    fn worst_rank(&self, hunt: &mut Hunt, asks: &[AskId]) -> Option<Rank> {
        let (mut worst, mut ripe) = (None, Time::default());
        for id in asks {
            let ask = &self.asks[*id];
            if self.cluster.shapes[ask.shape].is_pinned()
                || self.is_in_kept_place(*id)
                || hunt.anchors.contains(id)
            {
                return None;
            }
            let queue = self.apps[ask.app].queue;
            worst = worst.max(Some(hunt.prey.rank_of(
                queue,
                VictimClass::of(ask.flags),
                ask.priority,
            )?));
            let has_run =
                ask.placement()?.since + self.queues[queue].settings.preemption_min_runtime;
            let exempt_until = self.preemption.exempt_until.get(id).copied().unwrap_or_default();
            ripe = ripe.max(has_run).max(exempt_until);
        }
        if ripe > self.now() {
            hunt.ripens = Some(hunt.ripens.map_or(ripe, |other| other.min(ripe)));
            return None;
        }
        worst
    }

    fn is_within_budgets(&self, hunt: &Hunt, asks: &[AskId]) -> bool {
        let mut wanted: HashMap<&Name, u64> = HashMap::default();
        asks.iter().flat_map(|id| self.asks[*id].budgets()).all(|name| {
            let count = wanted.entry(name).or_insert(hunt.spent.get(name).copied().unwrap_or(0));
            *count += 1;
            self.shared.budgets.left(name).is_none_or(|left| *count <= left)
        })
    }

    /// The guarantees that justify taking these asks. `None` if one would be broken.
    fn floors_kept(
        &self,
        hunt: &Hunt,
        asks: &[AskId],
        short: &[Kind],
    ) -> Option<SmallVec<[Floor; 2]>> {
        let mut floors = SmallVec::new();
        let Some(asker) = hunt.prey.leaf else { return Some(floors) };
        let leaf = self.apps[self.asks[*asks.first()?].app].queue;
        let sizes = || asks.iter().map(|id| &self.cluster.shapes[self.asks[*id].shape].size);
        for (id, queue) in self.below(leaf, self.common_ancestor(leaf, asker)) {
            let mut kept = SmallVec::<[Kind; 4]>::new();
            for (kind, floor) in queue.guaranteed.iter() {
                let lost: i128 = sizes().map(|size| size.amount(kind)).sum();
                let left =
                    self.meters[queue.meter].staying(kind) - hunt.gone(queue.meter, kind) - lost;
                let is_needed = || hunt.floors.get(&(id, kind)).is_some_and(|count| *count > 0);
                if left >= floor {
                    kept.push(kind);
                } else if lost > 0 && (short.contains(&kind) || is_needed()) {
                    return None;
                }
            }
            for size in
                sizes().filter(|size| size.kinds().any(|kind| queue.guaranteed.get(kind).is_some()))
            {
                let reason = size.kinds().filter(|kind| kept.contains(kind));
                let reason = reason.max_by_key(|kind| short.contains(kind))?;
                floors.extend((!floors.contains(&(id, reason))).then_some((id, reason)));
            }
            floors.extend(kept.iter().filter(|kind| short.contains(kind)).map(|kind| (id, *kind)));
        }
        Some(floors)
    }

    /// `Plus` takes a unit, and `Minus` puts it back.
    fn count_unit(&mut self, hunt: &mut Hunt, unit: &Unit, sign: Sign) {
        let app = &self.apps[unit.app];
        for &id in &unit.asks {
            let ask = &self.asks[id];
            ask.node()
                .into_iter()
                .for_each(|node| self.cluster.occupy(node, ask.shape, sign.opposite()));
            let size = &self.cluster.shapes[ask.shape].size;
            for &meter in &app.meters {
                hunt.gone.entry(meter).or_default().add_times(size.iter(), sign.times());
            }
            if app.gang.is_some() {
                hunt.gone_from_gangs
                    .entry(unit.app)
                    .or_default()
                    .add_times(size.iter(), sign.times());
            }
            for budget in ask.budgets() {
                sign.step(hunt.spent.entry(budget.clone()).or_default());
            }
            _ = if sign == Sign::Plus { hunt.taken.insert(id) } else { hunt.taken.remove(&id) };
        }
        for floor in &unit.floors {
            sign.step(hunt.floors.entry(*floor).or_default());
        }
        if unit.is_whole {
            _ = if sign == Sign::Plus {
                hunt.broken.insert(unit.app)
            } else {
                hunt.broken.remove(&unit.app)
            };
        }
    }

    /// Puts back all but the first `kept` units.
    pub(super) fn put_back(&mut self, hunt: &mut Hunt, kept: usize) {
        while hunt.units.len() > kept
            && let Some(unit) = hunt.units.pop()
        {
            self.count_unit(hunt, &unit, Sign::Minus);
        }
    }

    /// Puts back each unit after the first `kept` that `is_enough` can do without, the worst first.
    pub(super) fn spare(
        &mut self,
        hunt: &mut Hunt,
        kept: usize,
        mut is_enough: impl FnMut(&mut Self, &Hunt, &Unit) -> bool,
    ) {
        let mut needed = Vec::new();
        while hunt.units.len() > kept
            && let Some(unit) = hunt.units.pop()
        {
            if unit.is_whole || !hunt.broken.contains(&unit.app) {
                self.count_unit(hunt, &unit, Sign::Minus);
                if is_enough(self, hunt, &unit) {
                    continue;
                }
                self.count_unit(hunt, &unit, Sign::Plus);
            }
            needed.push(unit);
        }
        hunt.units.extend(needed.into_iter().rev());
    }

    /// Returns the victims, in the order of their arrival.
    pub(super) fn end_hunt(&mut self, hunt: &mut Hunt) -> Vec<AskId> {
        let mut victims: Vec<AskId> =
            hunt.units.iter().flat_map(|unit| &unit.asks).copied().collect();
        victims.sort_unstable_by_key(|id| self.asks[*id].sequence);
        self.put_back(hunt, 0);
        victims
    }

    /// Every allocation that may be prey.
    pub(super) fn all_candidates<'a>(
        &'a self,
        hunt: &'a Hunt,
    ) -> impl Iterator<Item = (&'a Resident, Candidate)> {
        let nodes = self.cluster.nodes.iter().take_while(|_| hunt.prey.mildest.is_some());
        let residents = nodes.flat_map(|(_, node)| &node.residents);
        residents.filter_map(|resident| Some((resident, hunt.candidate(resident)?)))
    }

    pub(super) fn has_any_of(&self, ask: AskId, kinds: &[Kind]) -> bool {
        self.cluster.shapes[self.asks[ask].shape].size.kinds().any(|kind| kinds.contains(&kind))
    }
}
