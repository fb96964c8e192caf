//! The mildest victims that clear one node, or a ticket's quotas.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::scope::{Severity, kinds_above_max};
use super::victims::{Candidate, Unit, VictimSet, has_any_of};
use crate::engine::common::*;
use crate::engine::nodes::Capacity;
use crate::engine::plan::view::{Scene, View};
use crate::resource::{Kind, Total};

/// Lower is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    pub undershoots: bool,
    pub worst: Option<Severity>,
    /// As the bits of a float.
    pub lost_work: u64,
    victims: usize,
}

/// The part of a cost that is never traded for less lost work.
pub(super) type Tier = (bool, Option<Severity>);

impl Cost {
    pub fn tier(self) -> Tier {
        (self.undershoots, self.worst)
    }

    pub fn at_least(self, worst: Option<Severity>) -> Self {
        Self { worst: self.worst.max(worst), ..self }
    }

    pub fn of(units: &[Unit]) -> Self {
        Self {
            undershoots: units.iter().any(|unit| unit.undershoots),
            worst: units.iter().map(|unit| unit.severity).max(),
            lost_work: units.iter().fold(0.0, |sum, unit| sum + unit.lost_work).to_bits(),
            victims: units.iter().map(|unit| unit.asks.len()).sum(),
        }
    }
}

/// What victims are to make room in.
#[derive(Clone, Copy)]
pub(super) enum Want<'a> {
    /// One member, whose ports and affinity count too.
    Member(Assignment),
    Load(NodeId, &'a Total),
    Quota(TicketId, &'a Total),
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Cheapest,
    /// The least work lost for the room that is won.
    Youngest,
    /// Where a floor or a budget allows only a few.
    Largest,
}

impl Want<'_> {
    /// What is still lacking: on the node, or in which quota.
    fn lacking(self, view: View, set: &VictimSet) -> SmallVec<[(Option<QuotaId>, Kind); 4]> {
        let on_node = |node: NodeId| {
            move |(kind, amount): (Kind, i128)| {
                (view[node].room(Capacity::AfterReleases, kind) < amount).then_some((None, kind))
            }
        };
        match self {
            Self::Member((node, shape)) => {
                view[shape].size.iter().filter_map(on_node(node)).collect()
            }
            Self::Load(node, load) => load.iter().filter_map(on_node(node)).collect(),
            Self::Quota(ticket, need) => {
                let of_quota = |&quota: &QuotaId| {
                    let kinds =
                        kinds_above_max(view, (quota, ticket), need, move |it| set.gone(quota, it));
                    kinds.map(move |kind| (Some(quota), kind))
                };
                view.app_of(ticket).quotas.iter().flat_map(of_quota).collect()
            }
        }
    }

    pub fn full_quotas(self, view: View, set: &VictimSet) -> SmallVec<[QuotaId; 4]> {
        let mut full: SmallVec<_> = self.lacking(view, set).iter().filter_map(|it| it.0).collect();
        full.dedup();
        full
    }

    fn has_conflict(self, view: View) -> bool {
        matches!(self, Self::Member(on) if !view.nodes.peers_allow(on))
    }

    pub fn is_met(self, view: View, set: &VictimSet) -> bool {
        self.lacking(view, set).is_empty() && !self.has_conflict(view)
    }

    fn is_eased_by(self, view: View, set: &VictimSet, ask: AskId) -> bool {
        let frees = |(quota, kind): (Option<QuotaId>, Kind)| {
            has_any_of(view, ask, &[kind])
                && quota.is_none_or(|quota| view[view[ask].app].quotas.contains(&quota))
        };
        self.lacking(view, set).into_iter().any(frees)
            || (view[view[ask].shape].has_peer_rules() && self.has_conflict(view))
    }

    /// All that could help.
    pub fn candidates(self, view: View, set: &mut VictimSet) -> Vec<Candidate> {
        match self {
            _ if set.scope.census.is_empty() || self.is_met(view, set) => Vec::new(),
            Self::Member(on @ (node, shape))
                if self.has_conflict(view) && !view[shape].is_pinned() =>
            {
                let elsewhere = view.nodes.conflicts(on);
                let elsewhere = elsewhere.iter().filter(|(at, _)| *at != node).map(|(_, it)| it);
                set.candidates(view, view[node].residents.iter().chain(elsewhere))
            }
            Self::Member((node, _)) | Self::Load(node, _) => {
                set.candidates(view, &view[node].residents)
            }
            Self::Quota(..) => {
                let full = self.full_quotas(view, set).into_iter();
                let mut all: Vec<_> =
                    full.flat_map(|it| set.scope.residents_under(view, it)).collect();
                all.sort_unstable_by_key(|it| it.sequence);
                all.dedup_by_key(|it| it.ask);
                view.agenda.count_looks(all.len());
                set.candidates(view, all)
            }
        }
    }
}

/// The units that meet a want at the least cost. It leaves the set as it is.
pub(super) fn choose(
    scene: &mut Scene,
    set: &mut VictimSet,
    want: Want,
    candidates: &[Candidate],
) -> Option<Vec<Unit>> {
    let is_like = |a: &Candidate, b: &Candidate| {
        (a.resident.shape, a.is_whole) == (b.resident.shape, b.is_whole)
    };
    let differ = !candidates.is_sorted_by(is_like);
    let refusals = |set: &VictimSet| [set.refusals.by_floors, set.refusals.by_budgets];
    let before = refusals(set);
    let mut attempt = |set: &mut VictimSet, order, may_undershoot| {
        (differ || order == Order::Cheapest)
            .then(|| take_in_order(scene, set, want, candidates, order, may_undershoot))?
    };
    let plain = [Order::Cheapest, Order::Youngest].map(|order| attempt(set, order, false));
    let mut best = plain.into_iter().flatten().min_by_key(|units| Cost::of(units));
    if best.is_none() && refusals(set) != before {
        best = attempt(set, Order::Largest, false);
    }
    if best.is_none() && refusals(set)[0] != before[0] {
        best = attempt(set, Order::Cheapest, true).or_else(|| attempt(set, Order::Largest, true));
    }
    best
}

fn take_in_order(
    scene: &mut Scene,
    set: &mut VictimSet,
    want: Want,
    candidates: &[Candidate],
    order: Order,
    may_undershoot: bool,
) -> Option<Vec<Unit>> {
    let key = |(index, it): (usize, &Candidate)| {
        let (severity, lost_work, is_whole, age) = it.key();
        let first = match order {
            Order::Cheapest => (Some(severity), lost_work),
            Order::Youngest => {
                (Some(severity), (it.lost_work / it.share.max(f64::MIN_POSITIVE)).to_bits())
            }
            Order::Largest if is_whole => (None, 0),
            Order::Largest => (None, u64::MAX - it.share.to_bits()),
        };
        Reverse((first, it.key().0, lost_work, is_whole, age, index))
    };
    let (before, mut line) =
        (set.units.len(), candidates.iter().enumerate().map(key).collect::<BinaryHeap<_>>());
    while !want.is_met(scene.view(), set) {
        let Some(Reverse((.., index))) = line.pop() else {
            set.put_back(scene, before);
            return None;
        };
        if want.is_eased_by(scene.view(), set, candidates[index].resident.ask) {
            set.take(scene, &candidates[index], may_undershoot);
        }
    }
    set.spare(scene, before, |scene, set, _| want.is_met(scene.view(), set));
    Some(set.put_back(scene, before))
}

/// Takes the victims that a want needs, or none.
pub(super) fn clear(scene: &mut Scene, set: &mut VictimSet, want: Want) -> Option<Cost> {
    let candidates = want.candidates(scene.view(), set);
    let units = choose(scene, set, want, &candidates)?;
    let cost = Cost::of(&units);
    set.add(scene, units);
    Some(cost)
}

/// What is to be done once a want is met, with the steps that are left. It undoes itself if it fails.
type Sequel<'a> = dyn FnMut(&mut Scene, &mut VictimSet, &mut usize) -> Option<()> + 'a;

/// Meets a want in one way after another, the mildest first, until the sequel succeeds.
pub(super) fn each_way(
    scene: &mut Scene,
    set: &mut VictimSet,
    want: Want,
    steps: &mut usize,
    sequel: &mut Sequel,
) -> Option<()> {
    let refusals = |set: &VictimSet| set.refusals.by_floors + set.refusals.by_budgets;
    let (before, refused) = (set.units.len(), refusals(set));
    let mut candidates = want.candidates(scene.view(), set);
    *steps = steps.saturating_sub(candidates.len());
    if let Some(units) = choose(scene, set, want, &candidates) {
        let is_only_way = units.is_empty();
        set.add(scene, units);
        if sequel(scene, set, steps).is_some() {
            return Some(());
        }
        set.put_back(scene, before);
        if is_only_way {
            return None;
        }
    }
    // Other victims can help only where the rules let one stand in the way of another.
    candidates.sort_unstable_by_key(Candidate::key);
    (refusals(set) > refused).then(|| take_any(scene, set, want, &candidates, steps, sequel))?
}

/// Tries the sets of candidates that meet a want, until the sequel succeeds.
pub(super) fn take_any(
    scene: &mut Scene,
    set: &mut VictimSet,
    want: Want,
    candidates: &[Candidate],
    steps: &mut usize,
    sequel: &mut Sequel,
) -> Option<()> {
    if want.is_met(scene.view(), set) {
        return sequel(scene, set, steps);
    }
    let before = set.units.len();
    for (index, candidate) in candidates.iter().enumerate() {
        *steps = steps.checked_sub(1)?;
        if want.is_eased_by(scene.view(), set, candidate.resident.ask)
            && set.take(scene, candidate, true)
        {
            if take_any(scene, set, want, &candidates[index + 1..], steps, sequel).is_some() {
                return Some(());
            }
            set.put_back(scene, before);
        }
    }
    None
}
