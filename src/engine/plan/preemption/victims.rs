//! Victims that are taken on trial, and the rules for which may be.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::scope::{Severity, VictimScope};
use crate::engine::api::Time;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, AskId, QueueId, QuotaId, VictimClass};
use crate::engine::nodes::{Nodes, Resident};
use crate::engine::plan::place;
use crate::engine::plan::view::{Scene, View};
use crate::resource::{Kind, Name, Total};

#[derive(Default)]
pub(super) struct VictimSet {
    pub scope: VictimScope,
    pub units: Vec<Unit>,
    /// The earliest that something too young or exempt could be taken.
    pub eligible_at: Option<Time>,
    /// What earlier preemptors need beside them for their affinity.
    pub anchors: HashSet<AskId>,
    taken: HashSet<AskId>,
    gone: HashMap<QuotaId, Total>,
    gone_from_gangs: HashMap<AppId, Total>,
    /// Gangs that go whole.
    broken: HashSet<AppId>,
    spent: HashMap<Name, u64>,
    /// The guarantees that must stay met, because earlier victims were taken on that condition.
    floors: HashMap<Floor, u64>,
}

type Floor = (QueueId, Kind);

/// What goes or stays as one: an allocation, or the rest of a gang.
pub(super) struct Unit {
    pub asks: SmallVec<[AskId; 1]>,
    pub severity: Severity,
    app: AppId,
    is_whole: bool,
    floors: SmallVec<[Floor; 2]>,
}

/// Lower goes first: the milder, then the newer.
pub(super) type Candidate = (Severity, Reverse<u64>, AskId);

/// Gangs are broken only once single allocations have not been enough.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Singles,
    Gangs,
}

impl Pass {
    pub const BOTH: [Self; 2] = [Self::Singles, Self::Gangs];
}

pub(super) fn has_any_of(view: View, ask: AskId, kinds: &[Kind]) -> bool {
    view.size(ask).kinds().any(|kind| kinds.contains(&kind))
}

impl VictimSet {
    pub fn new(scope: VictimScope) -> Self {
        Self { scope, ..Self::default() }
    }

    pub fn gone(&self, quota: QuotaId, kind: Kind) -> i128 {
        self.gone.get(&quota).map_or(0, |gone| gone.get(kind))
    }

    pub fn candidate(&self, resident: &Resident) -> Option<Candidate> {
        Some((self.scope.severity(resident)?, Reverse(resident.sequence), resident.ask))
    }

    pub fn all_candidates<'a>(
        &'a self,
        nodes: &'a Nodes,
    ) -> impl Iterator<Item = (&'a Resident, Candidate)> {
        let nodes = nodes.all().iter().take_while(|_| self.scope.mildest.is_some());
        nodes.flat_map(|(_, node)| &node.residents).filter_map(|it| Some((it, self.candidate(it)?)))
    }

    pub fn by_arrival(&self, view: View) -> Vec<AskId> {
        let mut victims: Vec<AskId> = self.units.iter().flat_map(|it| &it.asks).copied().collect();
        victims.sort_unstable_by_key(|id| view[*id].sequence);
        victims
    }

    /// Takes an allocation, or its gang, if the rules allow. `short` are the kinds that it is wanted for.
    pub fn take(&mut self, scene: &mut Scene, id: AskId, pass: Pass, short: &[Kind]) -> bool {
        let Some(unit) = self.unit_of(scene.view(), id, pass, short) else { return false };
        self.count(scene, &unit, Sign::Plus);
        self.units.push(unit);
        true
    }

    fn unit_of(&mut self, view: View, id: AskId, pass: Pass, short: &[Kind]) -> Option<Unit> {
        let (app, is_whole) = (view[id].app, pass == Pass::Gangs);
        let is_left = |id: &AskId| {
            view[*id].placement().is_some_and(|it| it.releasing.is_none())
                && !self.taken.contains(id)
        };
        if self.scope.app == Some(app) || !is_left(&id) || self.is_spare(view, id) == is_whole {
            return None;
        }
        let mut asks = SmallVec::from_buf([id]);
        if is_whole {
            // A member that is about to replace a placeholder would be left on its own.
            view[app].gang.as_ref().filter(|gang| gang.successors.is_empty())?;
            asks = view.ledger.asks_of(app).into_iter().filter(is_left).collect();
        }
        let severity = self.worst_severity(view, &asks)?;
        let floors = self.floors_kept(view, &asks, short)?;
        self.is_within_budgets(view, &asks).then_some(Unit {
            asks,
            severity,
            app,
            is_whole,
            floors,
        })
    }

    /// Whether its application keeps its gang's minimum without it.
    fn is_spare(&self, view: View, id: AskId) -> bool {
        let (app, gone) = (&view[view[id].app], self.gone_from_gangs.get(&view[id].app));
        let Some(gang) = &app.gang else { return true };
        gang.total.iter().all(|(kind, minimum)| {
            let lost = gang.releasing.get(kind) + gone.map_or(0, |gone| gone.get(kind));
            app.allocated.get(kind) - lost - view.size(id).amount(kind) >= minimum
        })
    }

    /// `None` if any of them cannot be a victim now.
    fn worst_severity(&mut self, view: View, asks: &[AskId]) -> Option<Severity> {
        let (mut worst, mut eligible_at) = (None, Time::default());
        for &id in asks {
            let (ask, queue) = (&view[id], view[view[id].app].queue);
            // The room of an instance with a place would stay held, so nothing would be freed.
            let has_place =
                place::of_ask(view, id).is_some_and(|it| view.holds.places()[it].kept.is_some());
            if view[ask.shape].is_pinned() || has_place || self.anchors.contains(&id) {
                return None;
            }
            worst = worst.max(Some(self.scope.severity_of(
                queue,
                VictimClass::of(ask.flags),
                ask.priority,
            )?));
            let has_run = ask.placement()?.since + view[queue].settings.preemption_min_runtime;
            eligible_at = eligible_at.max(has_run).max(view.ledger.exempt_until(id));
        }
        if eligible_at > view.cx.now {
            self.eligible_at = Some(self.eligible_at.map_or(eligible_at, |it| it.min(eligible_at)));
            return None;
        }
        worst
    }

    fn is_within_budgets(&self, view: View, asks: &[AskId]) -> bool {
        let mut wanted: HashMap<&Name, u64> = HashMap::default();
        asks.iter().flat_map(|id| view.ledger[*id].budgets()).all(|name| {
            let count = wanted.entry(name).or_insert(self.spent.get(name).copied().unwrap_or(0));
            *count += 1;
            view.cx.budgets.left(name).is_none_or(|left| *count <= left)
        })
    }

    /// The guarantees that stay met without these asks. `None` if one would be broken.
    fn floors_kept(
        &self,
        view: View,
        asks: &[AskId],
        short: &[Kind],
    ) -> Option<SmallVec<[Floor; 2]>> {
        let mut floors = SmallVec::new();
        let Some(asker) = self.scope.leaf else { return Some(floors) };
        let (leaf, sizes) =
            (view[view[*asks.first()?].app].queue, || asks.iter().map(|id| view.size(*id)));
        for (id, queue) in view.ledger.below(leaf, view.ledger.common_ancestor(leaf, asker)) {
            let mut kept = SmallVec::<[Kind; 4]>::new();
            for (kind, floor) in queue.guaranteed.iter() {
                let lost: i128 = sizes().map(|size| size.amount(kind)).sum();
                let is_needed = || self.floors.get(&(id, kind)).is_some_and(|count| *count > 0);
                if view[queue.quota].staying(kind) - self.gone(queue.quota, kind) - lost >= floor {
                    kept.push(kind);
                } else if lost > 0 && (short.contains(&kind) || is_needed()) {
                    return None;
                }
            }
            for size in
                sizes().filter(|it| it.kinds().any(|kind| queue.guaranteed.get(kind).is_some()))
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
    fn count(&mut self, scene: &mut Scene, unit: &Unit, sign: Sign) {
        let (app, is_taken) = (&scene.ledger[unit.app], sign == Sign::Plus);
        for &id in &unit.asks {
            let ask = &scene.ledger[id];
            ask.assignment().into_iter().for_each(|on| scene.nodes.occupy(on, sign.opposite()));
            let size = &scene.nodes[ask.shape].size;
            for &quota in &app.quotas {
                self.gone.entry(quota).or_default().add_times(size.iter(), sign.times());
            }
            if app.gang.is_some() {
                self.gone_from_gangs
                    .entry(unit.app)
                    .or_default()
                    .add_times(size.iter(), sign.times());
            }
            ask.budgets()
                .iter()
                .for_each(|it| sign.step(self.spent.entry(it.clone()).or_default()));
            _ = if is_taken { self.taken.insert(id) } else { self.taken.remove(&id) };
        }
        unit.floors.iter().for_each(|floor| sign.step(self.floors.entry(*floor).or_default()));
        if unit.is_whole {
            _ = if is_taken { self.broken.insert(unit.app) } else { self.broken.remove(&unit.app) };
        }
    }

    /// Puts back all but the first `kept` units.
    pub fn put_back(&mut self, scene: &mut Scene, kept: usize) {
        for unit in self.units.split_off(kept).iter().rev() {
            self.count(scene, unit, Sign::Minus);
        }
    }

    /// Puts back each unit after the first `kept` that `is_enough` can do without, the worst first.
    pub fn spare(
        &mut self,
        scene: &mut Scene,
        kept: usize,
        mut is_enough: impl FnMut(&mut Scene, &Self, &Unit) -> bool,
    ) {
        let mut needed = Vec::new();
        for unit in self.units.split_off(kept).into_iter().rev() {
            if unit.is_whole || !self.broken.contains(&unit.app) {
                self.count(scene, &unit, Sign::Minus);
                if is_enough(scene, self, &unit) {
                    continue;
                }
                self.count(scene, &unit, Sign::Plus);
            }
            needed.push(unit);
        }
        self.units.extend(needed.into_iter().rev());
    }
}
