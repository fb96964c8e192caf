//! Work that could not start even on the empty cluster, and so gives its queue no priority.

use std::ops::ControlFlow;

use foldhash::HashMap;

use super::gate::{self, Gate};
use super::view::{Scene, View};
use crate::engine::agenda::{Site, Work};
use crate::engine::common::ShapeId;
use crate::engine::common::{AppId, DemandId, Passage, QueueId, QuotaId, TicketId};
use crate::engine::nodes::Capacity;
use crate::resource::Total;

/// Whether the nodes are large and many enough for each shape, and together for all.
/// Before the first node has come, nothing is known to be stuck.
pub(crate) fn fits_empty_cluster(scene: &mut Scene, id: DemandId) -> bool {
    let (view, demand, mut size) = (scene.view(), &scene.agenda[id], Total::default());
    demand.runs.iter().for_each(|(it, count)| size.add_times(view[*it].size.iter(), *count as i32));
    let passes_root = |(kind, amount)| {
        Gate::at(view, QueueId::ROOT, kind).limit().is_none_or(|(_, limit)| amount <= limit)
    };
    let fits_all = demand.minimum.iter().all(passes_root)
        && size.iter().all(|(kind, amount)| amount <= view.nodes.totals().capacity.get(kind));
    let mut has_nodes = |&(shape, count): &(ShapeId, u32)| {
        let mut homeless = i128::from(count);
        scene.nodes.visit_suitable((shape, demand.within()), false, |nodes, node| {
            homeless -= nodes[shape].copies_in(|kind| nodes[node].room(Capacity::Whole, kind));
            if homeless > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        homeless <= 0
    };
    let required = match &demand.site {
        Site::OneDomain(ladder) if ladder.required => ladder.keys.first(),
        _ => None,
    };
    (fits_all
        && demand.runs.iter().all(&mut has_nodes)
        && required.is_none_or(|key| scene.nodes.has_domain(key, &size)))
        || scene.nodes.all().len() == 0
}

pub(crate) fn is_above_a_max(view: View, id: TicketId) -> bool {
    let is_above = |quota: &QuotaId| {
        !view[*quota].max.is_empty() && {
            let need = view.need(id);
            view[*quota].max.iter().any(|(kind, max)| need.get(kind) > max)
        }
    };
    view.app_of(id).quotas.iter().any(is_above)
}

pub(crate) fn is_stuck(view: View, id: TicketId, fits_empty_cluster: bool) -> bool {
    match view[id].work {
        Work::Gate { .. } => {
            let block = gate::block(view, view[id].app, Passage::Admission);
            !fits_empty_cluster || block.is_some_and(|it| it.never && it.queue != QueueId::ROOT)
        }
        // The asks of a minimum can start one by one.
        Work::AllAtOnce { .. } if !view.demand(id).is_gang => false,
        _ => !fits_empty_cluster || is_above_a_max(view, id),
    }
}

/// That of its highest pending ask that is not stuck.
pub(crate) fn priority_to_lend(view: View, app: AppId) -> Option<i32> {
    if view.ledger.is_sidelined(app) {
        return None;
    }
    if view.agenda[app].stuck == 0 {
        return view[app].priorities.max();
    }
    let mut stuck: HashMap<i32, u64> = HashMap::default();
    for ticket in view.agenda.tickets_of(app).into_iter().filter(|it| view[*it].is_stuck) {
        let Work::Each { key, asks } = &view[ticket].work else { return None };
        *stuck.entry(key.priority.0).or_default() += asks.len() as u64;
    }
    let mut pending = view[app].priorities.counts().iter().rev();
    pending
        .find(|(priority, count)| stuck.get(priority) != Some(count))
        .map(|(priority, _)| *priority)
}
