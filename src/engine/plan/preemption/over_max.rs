//! Quota preemption, which brings a queue back within a lowered `max`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use foldhash::{HashMap, HashSet};

use super::scope::VictimScope;
use super::victims::{Candidate, Evictions, Unit, VictimSet, has_any_of};
use crate::engine::api::Time;
use crate::engine::common::{QueueId, QuotaId};
use crate::engine::plan::view::{Scene, View};
use crate::resource::Kind;

pub(crate) struct Excess {
    /// The queues that were dealt with.
    pub queues: Vec<QueueId>,
    pub victims: Evictions,
    pub eligible_at: Option<Time>,
}

/// Nested queues are dealt with together and the inner first, as their victims count for both.
pub(crate) fn plan_over_max(scene: &mut Scene, id: QueueId) -> Option<Excess> {
    let (ledger, now, scene) = (scene.ledger, scene.cx.now, &mut scene.trial());
    ledger.queues().get(id)?.over_max_since?;
    let is_due = |other: &QueueId| {
        let wait =
            ledger[*other].over_max_since.zip(ledger[*other].settings.quota_preemption_delay);
        *other == id || wait.is_some_and(|(since, delay)| since + delay <= now)
    };
    let outermost = ledger.path(id).map(|(id, _)| id).filter(is_due).last()?;
    let queues: Vec<QueueId> = ledger.subtree(outermost).into_iter().rev().filter(is_due).collect();
    let (mut set, mut taken_for) = (VictimSet::default(), HashMap::default());
    for &queue in &queues {
        let before = set.units.len();
        take_excess(scene, &mut set, queue);
        taken_for.extend(set.units[before..].iter().map(|unit| (unit.asks[0], queue)));
    }
    let quotas: HashSet<QuotaId> = queues.iter().map(|id| ledger[*id].quota).collect();
    set.spare(scene, 0, |scene, set, unit| {
        let view = scene.view();
        unit.asks.iter().all(|&ask| {
            let mut own = view[view[ask].app].quotas.iter().filter(|quota| quotas.contains(quota));
            own.all(|quota| !has_any_of(view, ask, &still_over(view, set, *quota)))
        })
    });
    let reason = |unit: &Unit| {
        format!("{} is above its max", ledger[*taken_for.get(&unit.asks[0]).unwrap_or(&id)].path)
    };
    let victims = set.evictions(scene.view(), reason);
    Some(Excess { queues, victims, eligible_at: set.refusals.eligible_at })
}

/// The kinds that would still be above a `max` when the victims so far have gone.
fn still_over(view: View, set: &VictimSet, id: QuotaId) -> Vec<Kind> {
    let over = view[id]
        .max
        .iter()
        .filter(|&(kind, max)| view[id].staying(kind) - set.gone(id, kind) > max);
    over.map(|(kind, _)| kind).collect()
}

fn take_excess(scene: &mut Scene, set: &mut VictimSet, id: QueueId) {
    let (view, quota) = (scene.view(), scene.ledger[id].quota);
    let kinds = still_over(view, set, quota);
    set.scope = VictimScope::up_to(id, i32::MAX);
    kinds.iter().for_each(|kind| take_evenly(scene, set, quota, *kind));
}

/// Takes each victim from the leaf that is then furthest above its guarantee.
fn take_evenly(scene: &mut Scene, set: &mut VictimSet, quota: QuotaId, kind: Kind) {
    let ledger = scene.ledger;
    let kept = |set: &VictimSet, id: QuotaId| ledger[id].staying(kind) - set.gone(id, kind);
    let is_over = |set: &VictimSet| kept(set, quota) > ledger[quota].max.amount(kind);
    let mut by_leaf: BTreeMap<QueueId, Vec<Candidate>> = BTreeMap::new();
    let view = scene.view();
    let residents = is_over(set).then(|| set.scope.residents_under(view, quota));
    let residents = residents.into_iter().flatten();
    for candidate in
        set.candidates(view, residents.filter(|it| view[it.shape].size.amount(kind) > 0))
    {
        by_leaf.entry(candidate.resident.queue).or_default().push(candidate);
    }
    by_leaf
        .values_mut()
        .for_each(|candidates| candidates.sort_unstable_by_key(|it| Reverse(it.key())));
    let above = |set: &VictimSet, id: QueueId| {
        (kept(set, ledger[id].quota) - ledger[id].guaranteed.amount(kind), id)
    };
    let mut furthest: BinaryHeap<_> = by_leaf.keys().map(|leaf| above(set, *leaf)).collect();
    while is_over(set)
        && let Some((_, leaf)) = furthest.pop()
    {
        if let Some(candidate) = by_leaf.get_mut(&leaf).and_then(Vec::pop) {
            set.take(scene, &candidate, false);
            furthest.push(above(set, leaf));
        }
    }
}
