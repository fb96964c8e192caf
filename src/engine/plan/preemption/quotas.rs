//! The victims that make room under a ticket's `max` and limits, wherever they run.

use super::cheapest::Walk;
use super::choice::{self, Cost, Want};
use super::scope::kinds_above_max;
use super::victims::{Candidate, Unit, VictimSet};
use crate::engine::common::{QueueId, QuotaId, TicketId, VictimClass};
use crate::engine::nodes::Resident;
use crate::engine::plan::{Scene, View};
use crate::resource::Total;

/// It leaves the set as it is.
pub(super) fn clear(
    scene: &mut Scene,
    set: &mut VictimSet,
    (id, need): (TicketId, &Total),
) -> Option<Vec<Unit>> {
    let (view, want) = (scene.view(), Want::Quota(id, need));
    if want.full_quotas(view, set).into_iter().any(|it| keeps_too_much(view, set, it, need)) {
        return None;
    }
    if !want.is_met(scene.view(), set)
        && let Some(units) = among_the_most_exposed(scene, set, (id, need))
    {
        return Some(units);
    }
    let candidates = want.candidates(scene.view(), set);
    choose(scene, set, (id, need), &candidates)
}

/// Far above a user's or a group's limit, a little of the work may show that too much must stay.
fn keeps_too_much(view: View, set: &VictimSet, quota: QuotaId, need: &Total) -> bool {
    let limits = || view[quota].max.iter().filter(|(kind, _)| need.get(*kind) > 0);
    if limits().all(|(kind, max)| view[quota].staying(kind) <= 2 * max) {
        return false;
    }
    let mut kept = need.clone();
    let running = view[quota].members.counts().keys().filter(|it| view[**it].allocations > 0);
    running.flat_map(|app| &view.ledger[*app].asks).map(|id| &view.ledger[*id]).any(|ask| {
        view.agenda.count_looks(1);
        let standing = (VictimClass::of(ask.flags), ask.priority);
        let must_stay = ask.placement().is_some_and(|it| it.releasing.is_none())
            && set.scope.severity_of(view, view[ask.app].queue, standing).is_none();
        kept.add_times(view[ask.shape].size.iter(), must_stay.into());
        limits().any(|(kind, max)| kept.get(kind) > max)
    })
}

/// Under a large quota the first few nodes mostly show that no others have milder victims. It gives
/// up once it would have been as quick to go through all that the quota has.
fn among_the_most_exposed(
    scene: &mut Scene,
    set: &mut VictimSet,
    (id, need): (TicketId, &Total),
) -> Option<Vec<Unit>> {
    let full = Want::Quota(id, need).full_quotas(scene.view(), set);
    let size = full.iter().map(|it| allocations_under(scene.view(), *it)).max();
    let mut left = size.filter(|it| *it > scene.cx.limits.asks_at_once())?;
    let (mut walk, mut candidates, mut enough) =
        (Walk::everywhere(), Vec::new(), scene.cx.limits.ties_compared());
    while let Some(next) = walk.next(scene).filter(|_| !set.scope.census.is_empty()) {
        if candidates.len() >= enough {
            enough = 2 * candidates.len();
            set.scope.read_on(scene.view(), enough);
            let least = (false, Some(set.scope.at_least(scene.view(), next.mildest)));
            let units = choose(scene, set, (id, need), &candidates);
            if units.as_ref().is_some_and(|it| Cost::of(it).tier() <= least) {
                return units;
            }
        }
        let view = scene.view();
        let residents = &view[next.node.0].residents;
        let is_charged =
            |it: &&Resident| view[view[it.ask].app].quotas.iter().any(|it| full.contains(it));
        left = left.checked_sub(residents.len().max(1))?;
        candidates.extend(set.candidates(view, residents.iter().filter(is_charged)));
    }
    None
}

/// None is tried if all together are too little.
fn choose(
    scene: &mut Scene,
    set: &mut VictimSet,
    (id, need): (TicketId, &Total),
    candidates: &[Candidate],
) -> Option<Vec<Unit>> {
    let (view, want) = (scene.view(), Want::Quota(id, need));
    let most = view.nodes.size_of(candidates.iter().map(|it| it.resident.shape));
    let is_too_little = |quota: QuotaId| {
        kinds_above_max(view, (quota, id), need, |it| most.get(it)).next().is_some()
    };
    let is_hopeless = want.full_quotas(view, set).into_iter().any(is_too_little);
    (!is_hopeless).then(|| choice::choose(scene, set, want, candidates))?
}

/// An estimate, by its share of all that runs.
fn allocations_under(view: View, quota: QuotaId) -> usize {
    let share = |id: QuotaId| f64::from_bits(view.nodes.share_of(view[id].used.iter()));
    (view[QueueId::ROOT].allocations as f64 * share(quota) / share(QuotaId::ROOT)) as usize
}
