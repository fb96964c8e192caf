//! Victims that are taken on trial, and the rules for which may be.

use std::cmp::Reverse;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::progress::Progress;
use super::reclaimed;
use super::scope::{Severity, VictimScope};
use super::surplus::Surpluses;
use crate::engine::api::Time;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, AskId, NodeId, QueueId, QuotaId, ShapeId, VictimClass};
use crate::engine::holds::Hold;
use crate::engine::nodes::Resident;
use crate::engine::plan::place;
use crate::engine::plan::rights::{Floor, Ground, is_within};
use crate::engine::plan::view::{Scene, View};
use crate::resource::{Kind, Name, Total};

/// How many earlier victims are tried as the one that takes a queue below its floor.
const LAST_VICTIMS_TRIED: usize = 64;

/// What the writer is to release.
pub(crate) struct Evictions {
    /// Each with the reason.
    pub victims: Vec<(AskId, String)>,
    /// Those that go whole.
    pub gangs: Vec<AppId>,
    /// The new places of those that move.
    pub places: Vec<Hold>,
}

#[derive(Default)]
pub(super) struct VictimSet {
    pub scope: VictimScope,
    pub units: Vec<Unit>,
    pub refusals: Refusals,
    /// Another preemptor keeps a match for its affinity, or its victims would go for nothing.
    pub spares_last_match: bool,
    /// The asker's leaf, once it is known that it may not take what a guarantee has reclaimed.
    pub minds_reclaimed: Option<QueueId>,
    pub surpluses: Surpluses,
    /// Only whether there is room matters, and not what it costs.
    pub takes_any_way: bool,
    /// Victims cannot free enough quota, whatever the nodes.
    pub lacks_quota: bool,
    /// Nodes that looked promising, and that the greedy choice could not clear.
    pub doubtful: Vec<NodeId>,
    /// The only nodes that members of one shape are tried on.
    pub shortlist: Option<(ShapeId, Vec<NodeId>)>,
    pub progress: Progress,
    /// What each gang would cost whole, once that has been needed.
    gang_costs: HashMap<AppId, Option<(Severity, f64)>>,
    taken: Taken,
}

/// What the units come to.
#[derive(Default)]
struct Taken {
    asks: HashSet<AskId>,
    from_quotas: HashMap<QuotaId, Total>,
    from_gangs: HashMap<AppId, Total>,
    from_groups: HashMap<(AppId, Name), u64>,
    from_budgets: HashMap<Name, u64>,
    whole_gangs: HashSet<AppId>,
}

/// Why work in the scope could not be taken.
#[derive(Clone, Default)]
pub(super) struct Refusals {
    /// The earliest that something too young or exempt could be.
    pub eligible_at: Option<Time>,
    pub by_budgets: u64,
    pub by_floors: u64,
}

/// What goes or stays as one: an allocation, or the rest of a gang.
#[derive(Clone)]
pub(super) struct Unit {
    pub asks: SmallVec<[AskId; 1]>,
    pub severity: Severity,
    /// Its dominant share of the cluster times the seconds that it has run.
    pub lost_work: f64,
    /// It takes a queue below a floor.
    pub undershoots: bool,
    pub size: Total,
    pub app: AppId,
    is_whole: bool,
}

/// An allocation that may be taken, alone or with all of its gang.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub severity: Severity,
    pub lost_work: f64,
    /// Of the allocation alone.
    pub share: f64,
    pub is_whole: bool,
    pub resident: Resident,
}

impl Candidate {
    /// Lower goes first: the milder, then the cheaper, then the newer.
    pub fn key(&self) -> (Severity, u64, bool, Reverse<u64>) {
        (self.severity, self.lost_work.to_bits(), self.is_whole, Reverse(self.resident.sequence))
    }
}

pub(super) fn has_any_of(view: View, ask: AskId, kinds: &[Kind]) -> bool {
    view.size(ask).kinds().any(|kind| kinds.contains(&kind))
}

/// For a victim that has been taken on trial.
fn is_missed(scene: &mut Scene, ask: AskId) -> bool {
    let on = scene.ledger[ask].assignment().filter(|(_, shape)| scene.nodes.is_sought(*shape));
    on.inspect(|(_, shape)| scene.nodes.prepare(*shape)).is_some_and(|on| scene.nodes.is_missed(on))
}

fn share_of(view: View, ask: AskId) -> f64 {
    f64::from_bits(view.nodes.share_of(view.size(ask).iter()))
}

impl VictimSet {
    pub fn new(scope: VictimScope) -> Self {
        Self { scope, ..Self::default() }
    }

    /// Forgets the victims, once their trial has ended.
    pub fn put_aside(&mut self) {
        (self.units, self.taken) = Default::default();
    }

    fn lost_work(&self, view: View, ask: AskId) -> f64 {
        let since = view[ask].placement().map_or(view.cx.now, |placement| placement.since);
        let since =
            if view[ask].marks.start_is_unknown { since.min(view[ask].created) } else { since };
        share_of(view, ask) * self.progress.began.unwrap_or(view.cx.now).since(since).as_secs_f64()
    }

    pub fn shortlist_for(&self, shape: ShapeId) -> Option<&[NodeId]> {
        self.shortlist.as_ref().filter(|it| it.0 == shape).map(|it| &it.1[..])
    }

    pub fn gone(&self, quota: QuotaId, kind: Kind) -> i128 {
        self.taken.from_quotas.get(&quota).map_or(0, |gone| gone.get(kind))
    }

    fn is_left(&self, view: View, id: AskId) -> bool {
        view[id].placement().is_some_and(|it| it.releasing.is_none())
            && !self.taken.asks.contains(&id)
    }

    /// A member of a gang is there twice: alone, and with its gang.
    pub fn candidates<'a>(
        &mut self,
        view: View,
        residents: impl IntoIterator<Item = &'a Resident>,
    ) -> Vec<Candidate> {
        let mut found = Vec::new();
        for &resident in residents {
            let Some(severity) = self.scope.severity(view, &resident) else { continue };
            let (id, app) = (resident.ask, view[resident.ask].app);
            if self.scope.app == Some(app) || !self.is_left(view, id) {
                continue;
            }
            let (share, lost_work) = (share_of(view, id), self.lost_work(view, id));
            let alone = Candidate { severity, lost_work, share, is_whole: false, resident };
            found.extend(self.is_spare(view, id).then_some(alone));
            if view[app].gang.as_ref().is_some_and(|gang| !gang.total.is_empty()) {
                let cost = self.gang_costs.get(&app).copied().unwrap_or_else(|| {
                    let members = view.ledger.asks_of(app).into_iter();
                    self.cost_of(
                        view,
                        &members.filter(|it| view[*it].node().is_some()).collect::<Vec<_>>(),
                    )
                });
                self.gang_costs.insert(app, cost);
                found.extend(cost.map(|(severity, lost_work)| Candidate {
                    severity,
                    lost_work,
                    is_whole: true,
                    ..alone
                }));
            }
        }
        found
    }

    /// The worst severity, and the lost work. `None` if one of them is outside the scope.
    fn cost_of(&self, view: View, asks: &[AskId]) -> Option<(Severity, f64)> {
        let severity = |id: &AskId| {
            let ask = &view[*id];
            let standing = (VictimClass::of(ask.flags), ask.priority);
            self.scope.severity_of(view, view[ask.app].queue, standing)
        };
        let worst =
            asks.iter().map(severity).try_fold(None, |worst, it| Some(worst.max(Some(it?))))??;
        Some((worst, asks.iter().map(|id| self.lost_work(view, *id)).sum()))
    }

    pub fn evictions(&self, view: View, reason: impl Fn(&Unit) -> String) -> Evictions {
        let with_reason =
            |unit: &'_ Unit| unit.asks.clone().into_iter().zip(std::iter::repeat(reason(unit)));
        let mut victims: Vec<_> = self.units.iter().flat_map(with_reason).collect();
        victims.sort_unstable_by_key(|(id, _)| view[*id].sequence);
        let gangs = self.units.iter().filter(|unit| unit.is_whole).map(|unit| unit.app).collect();
        Evictions { victims, gangs, places: Vec::new() }
    }

    /// Takes it if the rules allow.
    pub fn take(&mut self, scene: &mut Scene, candidate: &Candidate, may_undershoot: bool) -> bool {
        let Some(mut unit) = self.unit_of(scene.view(), candidate) else { return false };
        scene.agenda.count_looks(unit.asks.len());
        let is_kept =
            |leaf| unit.asks.iter().any(|it| reclaimed::is_kept_from(scene.view(), *it, leaf));
        let is_open =
            unit.severity.0 == Ground::Guarantee || !self.minds_reclaimed.is_some_and(is_kept);
        let is_allowed = |undershoots: &bool| {
            is_open && !(*undershoots && reclaimed::is_lost_again(scene.view(), self, &unit))
        };
        match self.undershoots(scene.view(), &unit, may_undershoot).filter(is_allowed) {
            Some(undershoots) => unit.undershoots = undershoots,
            None => {
                self.refusals.by_floors += 1;
                return false;
            }
        }
        self.count(scene, &unit, Sign::Plus);
        let is_missed = self.spares_last_match && unit.asks.iter().any(|it| is_missed(scene, *it));
        match is_missed {
            true => self.count(scene, &unit, Sign::Minus),
            false => self.units.push(unit),
        }
        !is_missed
    }

    pub fn add(&mut self, scene: &mut Scene, units: impl IntoIterator<Item = Unit>) {
        for unit in units {
            scene.agenda.count_looks(unit.asks.len());
            self.count(scene, &unit, Sign::Plus);
            self.units.push(unit);
        }
    }

    fn unit_of(
        &mut self,
        view: View,
        &Candidate { resident, is_whole, .. }: &Candidate,
    ) -> Option<Unit> {
        let (id, app) = (resident.ask, view[resident.ask].app);
        let mut asks = SmallVec::from_buf([id]);
        if !self.is_left(view, id) || !(is_whole || self.is_spare(view, id)) {
            return None;
        }
        if is_whole {
            // A member that is about to replace a placeholder would be left on its own.
            view[app].gang.as_ref().filter(|gang| gang.successors.is_empty())?;
            asks =
                view.ledger.asks_of(app).into_iter().filter(|it| self.is_left(view, *it)).collect();
        }
        let (severity, lost_work) = self.cost_of(view, &asks)?;
        let size = asks.iter().flat_map(|id| view.size(*id).iter()).collect();
        (self.are_unshielded(view, &asks) && self.is_within_budgets(view, &asks)).then_some(Unit {
            asks,
            severity,
            lost_work,
            undershoots: false,
            size,
            app,
            is_whole,
        })
    }

    /// Whether its task group, if it has one, keeps its minimum without it.
    fn is_spare(&self, view: View, id: AskId) -> bool {
        let (ask, app) = (&view[id], &view[view[id].app]);
        let Some(gang) = app.gang.as_ref().filter(|gang| !gang.total.is_empty()) else {
            return true;
        };
        let keeps_minimum = |name: &Name| {
            let gone = self.taken.from_groups.get(&(ask.app, name.clone())).copied().unwrap_or(0);
            gang.groups.get(name).is_none_or(|group| group.staying > group.minimum + gone)
        };
        let keeps_total = |(kind, total): (Kind, i128)| {
            let gone = self.taken.from_gangs.get(&ask.app).map_or(0, |gone| gone.get(kind));
            app.allocated.get(kind) - gang.releasing.get(kind) - gone - view.size(id).amount(kind)
                >= total
        };
        ask.task_group().is_none_or(keeps_minimum)
            && (gang.placed && !gang.lacks_minimums || gang.total.iter().all(keeps_total))
    }

    fn are_unshielded(&mut self, view: View, asks: &[AskId]) -> bool {
        let mut eligible_at = Time::default();
        for &id in asks {
            // The room of an instance with a place would stay held, so nothing would be freed.
            let has_place =
                place::of_ask(view, id).is_some_and(|it| view.holds.places()[it].kept.is_some());
            if view[view[id].shape].is_pinned() || has_place {
                return false;
            }
            let least = view.ledger.leaf_of(view[id].app).settings.preemption_min_runtime;
            let has_run = view[id].placement().map(|it| it.since + least).unwrap_or_default();
            eligible_at = eligible_at.max(has_run).max(view.ledger.exempt_until(id));
        }
        if eligible_at > view.cx.now {
            let known = self.refusals.eligible_at.get_or_insert(eligible_at);
            *known = eligible_at.min(*known);
        }
        eligible_at <= view.cx.now
    }

    fn is_within_budgets(&mut self, view: View, asks: &[AskId]) -> bool {
        let mut wanted: HashMap<&Name, u64> = HashMap::default();
        let is_within = asks.iter().flat_map(|id| view.ledger[*id].budgets()).all(|name| {
            let count = wanted
                .entry(name)
                .or_insert(self.taken.from_budgets.get(name).copied().unwrap_or(0));
            *count += 1;
            view.cx.budgets.left(name).is_none_or(|left| *count <= left)
        });
        self.refusals.by_budgets += u64::from(!is_within);
        is_within
    }

    pub fn floors_of(&self, view: View, unit: &Unit) -> Rc<[Floor]> {
        self.scope.floors(view, view[unit.app].queue, unit.severity.0)
    }

    /// Whether a unit would take a queue from above a floor to below it. `None` if the floors forbid it.
    fn undershoots(&self, view: View, unit: &Unit, may_undershoot: bool) -> Option<bool> {
        let floors = self.floors_of(view, unit);
        let level = |quota: QuotaId, kind| view[quota].staying(kind) - self.gone(quota, kind);
        let mut undershoots = false;
        for Floor { quota, amounts, ground } in floors.iter() {
            let falls_below = amounts.iter().any(|(kind, floor)| {
                let lost = unit.size.get(kind);
                lost > 0 && view[*quota].staying(kind) > floor && level(*quota, kind) - lost < floor
            });
            // What it takes from below a stronger floor would be taken back.
            if falls_below && (!may_undershoot || *ground != unit.severity.0) {
                return None;
            }
            undershoots |= falls_below;
        }
        let is_covered =
            |unit: &Unit, floors: &[Floor], back: Option<&Unit>, gone: Option<&Unit>| {
                floors.iter().any(|Floor { quota, amounts, .. }| {
                    let part = |it: Option<&Unit>, kind| {
                        it.filter(|it| view[it.app].quotas.contains(quota))
                            .map_or(0, |it| it.size.get(kind))
                    };
                    let shift = |kind| part(back, kind) - part(gone, kind);
                    is_within(
                        amounts,
                        |kind| unit.size.get(kind),
                        |kind| level(*quota, kind) + shift(kind),
                    )
                })
            };
        // No victim is covered when its turn comes, but an earlier, larger one can go after it.
        let can_go_last = |earlier: &Unit| {
            !is_covered(unit, &floors, Some(earlier), None)
                && !is_covered(earlier, &self.floors_of(view, earlier), Some(earlier), Some(unit))
        };
        let mut earlier = self.units.iter().rev().take(LAST_VICTIMS_TRIED);
        (!is_covered(unit, &floors, None, None) || (may_undershoot && earlier.any(can_go_last)))
            .then_some(undershoots)
    }

    /// `Plus` takes a unit, and `Minus` puts it back.
    fn count(&mut self, scene: &mut Scene, unit: &Unit, sign: Sign) {
        let (app, is_taken) = (&scene.ledger[unit.app], sign == Sign::Plus);
        for &quota in &app.quotas {
            self.taken
                .from_quotas
                .entry(quota)
                .or_default()
                .add_times(unit.size.iter(), sign.times());
        }
        if app.gang.is_some() {
            self.taken
                .from_gangs
                .entry(unit.app)
                .or_default()
                .add_times(unit.size.iter(), sign.times());
        }
        for &id in &unit.asks {
            let ask = &scene.ledger[id];
            ask.assignment()
                .into_iter()
                .for_each(|on| scene.nodes.count_resident(id, on, sign.opposite()));
            if let Some(group) = ask.task_group() {
                sign.step(self.taken.from_groups.entry((unit.app, group.clone())).or_default());
            }
            ask.budgets()
                .iter()
                .for_each(|it| sign.step(self.taken.from_budgets.entry(it.clone()).or_default()));
            _ = if is_taken { self.taken.asks.insert(id) } else { self.taken.asks.remove(&id) };
        }
        if unit.is_whole {
            _ = if is_taken {
                self.taken.whole_gangs.insert(unit.app)
            } else {
                self.taken.whole_gangs.remove(&unit.app)
            };
        }
    }

    /// Puts back all but the first `kept` units, and returns them.
    pub fn put_back(&mut self, scene: &mut Scene, kept: usize) -> Vec<Unit> {
        let units = self.units.split_off(kept);
        units.iter().rev().for_each(|unit| self.count(scene, unit, Sign::Minus));
        units
    }

    /// Puts back each unit after the first `kept` that `is_enough` can do without, the worst first.
    pub fn spare(
        &mut self,
        scene: &mut Scene,
        kept: usize,
        mut is_enough: impl FnMut(&mut Scene, &Self, &Unit) -> bool,
    ) {
        let mut units = self.units.split_off(kept);
        // A gang is tried before its spare members, which cannot stay while it goes.
        let alone_in_broken =
            |unit: &Unit| !unit.is_whole && self.taken.whole_gangs.contains(&unit.app);
        units.sort_by_key(|it| {
            (!alone_in_broken(it), it.undershoots, it.severity, it.lost_work.to_bits())
        });
        let mut needed = Vec::new();
        for unit in units.into_iter().rev() {
            if unit.is_whole || !self.taken.whole_gangs.contains(&unit.app) {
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
