//! The tickets that an application's state calls for.

use std::collections::BTreeMap;
use std::time::Duration;

use smallvec::SmallVec;

use super::view::View;
use crate::engine::agenda::{Demand, LaneKey, Site, Work};
use crate::engine::api::ApplicationState;
use crate::engine::common::{AppId, AskId, QueueId, ShapeId};
use crate::engine::ledger::{Ask, Gang, Queue};
use crate::resource::{Total, Vector};

/// A demand without members.
fn bare(view: View, app: AppId, priority: i32) -> Demand {
    let app = &view[app];
    let changes_priority = |(_, queue): &(QueueId, &Queue)| {
        queue.settings.priority_fence || queue.settings.priority_offset != 0
    };
    let priority_domain = view.ledger.path(app.queue).find(changes_priority);
    let within = app.domain().cloned();
    let entered = app.gang.iter().flat_map(|gang| &gang.domains).map(|(_, domain)| domain);
    let near: Vec<_> = entered.filter(|it| Some(*it) != within.as_ref()).cloned().collect();
    Demand {
        runs: SmallVec::new(),
        minimum: Vector::default(),
        priority,
        lowest_priority: priority,
        priority_domain: priority_domain.map_or(QueueId::ROOT, |(id, _)| id),
        urgent: false,
        may_preempt: false,
        may_reclaim: false,
        is_gang: false,
        is_proxy: false,
        run_time: app.spec.max_run_time,
        run_time_bound: None,
        site: match near.is_empty() {
            true => within.map_or(Site::Anywhere, Site::Within),
            false => Site::Near(near, within),
        },
    }
}

/// Whether a guarantee or a share could ever entitle these members to victims.
fn has_floor(view: View, app: AppId, shapes: impl Iterator<Item = ShapeId> + Clone) -> bool {
    let names_one = |(_, queue): (QueueId, &Queue)| {
        let mut named = queue.guaranteed.kinds();
        named.any(|kind| {
            let kind = view.nodes.kinds().device_of(kind).unwrap_or(kind);
            shapes.clone().any(|shape| view[shape].size.get(kind).is_some())
        })
    };
    view.ledger.settings().preemption_enabled
        && (view.ledger.leaf_of(app).settings.reclaims_share
            || view.ledger.below(view[app].queue, QueueId::ROOT).any(names_one))
}

pub(crate) fn of_lane(view: View, app: AppId, key: LaneKey) -> Demand {
    let LaneKey { priority, shape, urgent, may_preempt, run_time_bound, .. } = key;
    let runs = SmallVec::from_buf([(shape, 1)]);
    let may_reclaim = may_preempt && has_floor(view, app, std::iter::once(shape));
    Demand { runs, urgent, may_preempt, may_reclaim, run_time_bound, ..bare(view, app, priority.0) }
}

pub(crate) fn at_gate(view: View, app: AppId) -> Demand {
    Demand { minimum: view[app].lacking(), run_time: None, ..bare(view, app, view[app].priority()) }
}

/// The asks that must be placed together, if there are any: a gang's placeholders, its
/// members after an eviction, or a minimum.
/// A minimum that has room held for it stays together after admission.
pub(crate) fn all_at_once(view: View, id: AppId) -> Option<(Demand, Work)> {
    let app = &view[id];
    let members = match &app.gang {
        _ if app.state == ApplicationState::Resuming || app.is_gathering() => return None,
        Some(gang) if app.is_assembling() => {
            let (members, is_covered) = asks_up_to(view, id, gang.lacking(), true);
            is_covered.then_some(members)?
        }
        Some(gang) if gang.awaits_members() => return None,
        Some(gang) if gang.is_returning => returning_members(view, id, gang)?,
        _ if app.is_gated() || view.holds_its_minimum(id) => {
            asks_up_to(view, id, app.lacking().iter().collect(), false).0
        }
        _ => return None,
    };
    let asks = || members.iter().map(|ask| &view.ledger[*ask]);
    let bare = bare(view, id, asks().map(|ask| ask.priority).max()?);
    let topology = app.spec.gang_topology.as_ref().map(|it| view.nodes.ladder(it));
    let is_gang = app.is_assembling() || app.is_returning();
    let topology = topology.filter(|_| is_gang && bare.site == Site::Anywhere);
    let may_preempt = asks().all(|ask| ask.flags.allow_preempt_other);
    let runs = by_shape(view, &members);
    let demand = Demand {
        runs: runs.iter().map(|(shape, asks)| (*shape, asks.len() as u32)).collect(),
        minimum: if app.is_gated() { app.lacking() } else { Vector::default() },
        lowest_priority: asks().map(|ask| ask.priority).min()?,
        urgent: asks().all(|ask| ask.marks.urgent),
        run_time_bound: asks()
            .try_fold(Duration::ZERO, |most, it| Some(most.max(it.run_time_bound()?))),
        may_preempt,
        may_reclaim: may_preempt && has_floor(view, id, runs.iter().map(|(shape, _)| *shape)),
        is_gang,
        site: topology.map_or(bare.site.clone(), Site::OneDomain),
        ..bare
    };
    let work = Work::AllAtOnce {
        arrived: asks().map(|ask| ask.arrived).max()?,
        created: asks().map(|ask| ask.created).max()?,
        members: runs.into_iter().flat_map(|(_, asks)| asks).collect(),
    };
    Some((demand, work))
}

/// The first queued asks of each task group, as many as it misses. `None` until all are there.
fn returning_members(view: View, app: AppId, gang: &Gang) -> Option<Vec<AskId>> {
    let mut missing: BTreeMap<_, _> =
        gang.groups.iter().map(|(name, group)| (name, group.missing())).collect();
    let wanted = missing.values().sum::<u64>() as usize;
    let is_missed = |ask: &AskId| {
        let left = view.ledger[*ask].task_group().and_then(|name| missing.get_mut(name));
        left.filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    };

    let members: Vec<AskId> = view.agenda.queued_asks(app).filter(is_missed).take(wanted).collect();
    (members.len() == wanted).then_some(members)
}

/// Groups asks by shape, in the order in which each shape first appears.
fn by_shape(view: View, asks: &[AskId]) -> Vec<(ShapeId, Vec<AskId>)> {
    let mut runs: Vec<(ShapeId, Vec<AskId>)> = Vec::new();
    let mut run_of = foldhash::HashMap::default();
    for &ask in asks {
        let run = *run_of.entry(view[ask].shape).or_insert(runs.len());
        if run == runs.len() {
            runs.push((view[ask].shape, Vec::new()));
        }
        runs[run].1.push(ask);
    }
    runs
}

/// The first queued asks that add to what is lacking, and whether they cover it.
fn asks_up_to(
    view: View,
    app: AppId,
    mut lacking: Total,
    only_placeholders: bool,
) -> (Vec<AskId>, bool) {
    let is_covered = |lacking: &Total| lacking.iter().all(|(_, amount)| amount < 0);
    let mut chosen = Vec::new();
    for id in view.agenda.queued_asks(app) {
        if is_covered(&lacking) {
            break;
        }
        let is_eligible = view[id].flags.placeholder || !only_placeholders;
        if is_eligible && view.size(id).kinds().any(|kind| lacking.get(kind) > 0) {
            lacking.subtract(view.size(id).iter());
            chosen.push(id);
        }
    }
    (chosen, is_covered(&lacking))
}

/// The placeholder that a real ask replaces: one that is large enough, on a node that suits if any does.
pub(crate) fn placeholder_for(view: View, real: AskId) -> Option<AskId> {
    let ask @ Ask { shape, .. } = &view[real];
    let free =
        view.ledger.task_group(ask.app, ask.task_group()?)?.free.iter().map(|(_, _, id)| *id);
    let mut large_enough =
        free.filter(|id| view[*shape].lacks(|kind| view.size(*id).amount(kind)).is_none());
    let suits =
        |id: &AskId| view[*id].node().is_some_and(|on| view.nodes.suits((on, *shape), None));
    large_enough.clone().find(suits).or_else(|| large_enough.next())
}
