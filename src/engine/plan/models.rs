//! The choice among models of GPU, where quotas tell them apart.
//!
//! Such a ticket has a demand for each model. Every other planner sees only the one that the ticket
//! stands for, so all the members of a gang take one model.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::covered;
use super::fit;
use super::loans::Terms;
use super::rights::Rights;
use super::stuck;
use super::view::{Scene, View};
use crate::engine::agenda::Block;
use crate::engine::common::{AppId, Assignments, DemandId, ShapeId, TicketId};
use crate::engine::ledger::Quota;
use crate::resource::Kind;

/// The models that an application's quotas make these members choose from.
pub(crate) fn choices(
    view: View,
    app: AppId,
    mut shapes: impl Iterator<Item = ShapeId>,
) -> Vec<Kind> {
    let is_named = |model: Kind| {
        let names_it = |quota| {
            let quota: &Quota = &view.ledger[quota];
            quota.max.get(model).or(view[quota.queue].guaranteed.get(model)).is_some()
        };
        view[app].quotas.iter().copied().any(names_it)
    };
    let models =
        shapes.find_map(|it| Some(view.nodes.models_for(it)).filter(|it| it.clone().any(is_named)));
    models.into_iter().flatten().collect()
}

/// What `judge` says while the ticket stands for one of its demands.
pub(crate) fn with<T>(
    scene: &mut Scene,
    (id, demand): (TicketId, DemandId),
    judge: impl FnOnce(&mut Scene) -> T,
) -> T {
    let before = scene.agenda.choose_demand(id, demand);
    let verdict = judge(scene);
    scene.agenda.choose_demand(id, before);
    verdict
}

/// A ticket's demands, the one that it had best wait for first: the one that room is held for,
/// then one that could run, that has quota, that a guarantee covers, and that is plentiful.
pub(crate) fn by_promise(scene: &mut Scene, id: TicketId) -> SmallVec<[DemandId; 1]> {
    let mut demands = scene.agenda[id].demands.clone();
    demands.sort_by_cached_key(|&demand| {
        with(scene, (id, demand), |scene| {
            let (view, need) = (scene.view(), scene.view().need(id));
            let lacks =
                |quota: &_| fit::lacks_quota(view, id, *quota, &need, Terms::Nothing).is_some();
            (
                view.hold_of(id).is_none_or(|hold| hold.need != need),
                view.agenda.fits_empty(demand) == Some(false) || stuck::is_above_a_max(view, id),
                view.app_of(id).quotas.iter().any(lacks),
                !Rights::of(view, id).may_reclaim(),
                Reverse(model_of(view, id).map(|it| view.nodes.totals().capacity.get(it))),
            )
        })
    });
    demands
}

pub(super) fn model_of(view: View, id: TicketId) -> Option<Kind> {
    view.demand(id).runs.iter().find_map(|(shape, _)| view[*shape].model)
}

/// What holds each of a ticket's other demands, in their order.
pub(crate) type OtherBlocks = Vec<(DemandId, Block)>;

/// Like [`fit::attempt`], for the best of a ticket's demands, which it returns too. Of those that
/// fit, that is one that a guarantee covers, then the preferred, then the one with the most free.
pub(crate) fn attempt(
    scene: &mut Scene,
    id: TicketId,
    terms: Terms,
) -> (DemandId, Result<Assignments, (Block, OtherBlocks)>) {
    if let [only] = scene.agenda[id].demands[..] {
        return (only, fit::attempt(scene, id, terms).map_err(|it| (it, Vec::new())));
    }
    let (demands, mut others) = (by_promise(scene, id), Vec::new());
    let mut try_one = |demand| {
        with(scene, (id, demand), |scene| {
            let (planned, view) = (fit::attempt(scene, id, terms), scene.view());
            let rank = planned.as_ref().ok().map(|found| {
                let free =
                    model_of(view, id).map(|it| view.nodes.totals().schedulable.free.get(it));
                let worst = found.iter().map(|on| view.nodes.score(*on)).max();
                (!covered::is_covered_by_its_leaf(view, id), worst, Reverse(free))
            });
            ((rank.is_none(), rank), demand, planned)
        })
    };
    let mut best = try_one(demands[0]);
    for next in demands[1..].iter().map(|it| try_one(*it)) {
        others.extend(next.2.as_ref().err().map(|block| (next.1, *block)));
        if next.0 < best.0 {
            best = next;
        }
    }
    others.sort_by_key(|(demand, _)| scene.agenda[id].demands.iter().position(|it| it == demand));
    (best.1, best.2.map_err(|block| (block, others)))
}
