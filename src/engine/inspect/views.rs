//! Views of queues, nodes, applications and asks.

use std::collections::BTreeMap;

use super::explain::recorded_reason;
use crate::engine::api::*;
use crate::engine::common::{AppId, AskId, HoldId, NodeId, QueueId};
use crate::engine::ledger::Finished;
use crate::engine::nodes::Holder;
use crate::engine::plan::View;
use crate::engine::plan::gate::Gate;
use crate::resource::{Kind, Name, Quantities, Total};

fn counted(states: &BTreeMap<ApplicationState, u64>) -> BTreeMap<ApplicationState, u64> {
    states.iter().filter(|(_, count)| **count > 0).map(|(state, count)| (*state, *count)).collect()
}

fn named(view: View, total: &Total) -> Quantities {
    view.nodes.kinds().quantities(total.iter())
}

pub(super) fn partition_view(view: View) -> PartitionView {
    let root = &view[QueueId::ROOT];
    PartitionView {
        name: view.ledger.settings().name.clone(),
        draining: view.ledger.settings().draining,
        capacity: named(view, &view.nodes.totals().capacity),
        allocated: named(view, &view[root.quota].used),
        foreign: named(view, &view.nodes.totals().foreign),
        nodes: view.nodes.all().len(),
        drained_nodes: view.nodes.totals().drained as usize,
        applications: counted(&root.states),
        pending_asks: root.pending_asks,
        allocations: root.allocations,
        reservations: view.holds.reservations(),
        topology_levels: view.ledger.settings().properties.topology_levels.clone(),
        node_policy: view.nodes.policy(),
    }
}

pub(super) fn queue_view(view: View, id: QueueId) -> QueueView {
    let queue = &view[id];
    let (quota, kinds) = (&view[queue.quota], &view.nodes.kinds());
    let max: Vec<(Kind, i128)> = match queue.parent {
        None => view.nodes.totals().capacity.iter().collect(),
        Some(_) => quota.max.iter().collect(),
    };
    let budget = |&(kind, _): &(Kind, i128)| {
        let (factor, limit) = Gate::at(view, id, kind).limit()?;
        let amounts = [limit, Gate::at(view, id, kind).allocated(), queue.gate.promised.get(kind)];
        let (resource, [limit, allocated, promised]) = kinds.named(kind, amounts);
        Some(GateBudget { resource, factor, limit, allocated, promised })
    };
    let mut gate: Vec<GateBudget> = max.iter().filter_map(budget).collect();
    gate.sort_by(|a, b| a.resource.cmp(&b.resource));
    QueueView {
        path: queue.path.clone(),
        is_leaf: !queue.is_parent,
        dynamic: queue.dynamic,
        draining: queue.draining,
        guaranteed: kinds.quantities(queue.guaranteed.iter()),
        max: kinds.quantities(max.into_iter()),
        allocated: named(view, &quota.used),
        pending: named(view, &queue.pending),
        releasing: named(view, &queue.releasing),
        held: named(view, &view.holds[queue.quota].total),
        priority: queue.priority,
        max_applications: quota.max_applications,
        running_applications: quota.running,
        applications: counted(&queue.states),
        waiting_applications: queue.waiting_apps,
        gated_applications: queue.gate.gated,
        pending_asks: queue.pending_asks,
        allocations: queue.allocations,
        gate,
        counters: queue.counters,
        settings: queue.settings.clone(),
        template: queue.template.clone(),
    }
}

pub(super) fn node_view(view: View, id: NodeId) -> NodeView {
    let node = &view[id];
    let mut own = node.used.clone();
    own.subtract(node.foreign_used.iter());
    let owner = |hold: &HoldId| Some(view[view[*hold].app?].spec.id.clone());
    NodeView {
        id: node.name.clone(),
        schedulable: node.schedulable,
        attributes: (*node.attributes).clone(),
        traits: (*node.given_traits).clone(),
        capacity: match view.nodes.has_models() {
            true => view.nodes.kinds().quantities(node.capacity.iter()),
            false => node.declared.clone(),
        },
        allocated: named(view, &own),
        foreign: named(view, &node.foreign_used),
        held: named(view, &node.held),
        held_for: view.holds.on(id).iter().filter_map(owner).collect(),
        allocations: node.residents.len(),
        devices: view.nodes.describe_devices(id),
        stranded: view.nodes.stranded(id),
    }
}

pub(super) fn application_view(view: View, id: AppId) -> ApplicationView {
    let app = &view[id];
    ApplicationView {
        id: app.spec.id.clone(),
        queue: view[app.queue].path.clone(),
        user: app.user.clone(),
        charged_group: app.group.clone(),
        state: app.state,
        history: app.history.to_vec(),
        submitted: app.submitted,
        gated: app.is_gated(),
        minimum: app.spec.minimum(),
        allocated: named(view, &app.allocated),
        pending: named(view, &app.pending),
        pending_asks: app.pending_asks,
        allocations: app.allocations,
        priority: app.priorities.max(),
        message: if app.cause.is_empty() {
            recorded_reason(view, id)
        } else {
            app.cause.to_string()
        },
    }
}

pub(super) fn finished_view(finished: &Finished) -> ApplicationView {
    ApplicationView {
        id: finished.spec.id.clone(),
        queue: finished.queue.clone(),
        user: finished.spec.user.clone(),
        charged_group: None,
        state: finished.history.last().map_or(ApplicationState::Completed, |(_, state)| *state),
        history: finished.history.to_vec(),
        submitted: finished.submitted,
        gated: false,
        minimum: finished.spec.minimum(),
        allocated: Quantities::default(),
        pending: Quantities::default(),
        pending_asks: 0,
        allocations: 0,
        priority: None,
        message: finished.message.to_string(),
    }
}

pub(super) fn ask_view(view: View, id: AskId) -> AskView {
    let ask = &view[id];
    AskView {
        key: ask.key.clone(),
        application: view[ask.app].spec.id.clone(),
        resources: view[ask.shape].quantities.clone(),
        priority: ask.priority,
        flags: ask.flags,
        details: ask.details.clone(),
        arrived: ask.arrived,
        placed: ask.placement().map(|placed| (view[placed.node].name.clone(), placed.since)),
        devices: view.devices_of(id),
        releasing: ask.releasing(),
    }
}

pub(super) fn foreign_views(view: View<'_>, id: NodeId) -> impl Iterator<Item = AskView> {
    let node = &view.nodes[id];
    node.foreign.iter().map(move |(key, foreign)| AskView {
        key: key.clone(),
        application: Name::default(),
        resources: view[foreign.shape].quantities.clone(),
        priority: foreign.priority,
        flags: AskFlags::default(),
        details: foreign.details.clone(),
        arrived: foreign.since,
        placed: Some((node.name.clone(), foreign.since)),
        devices: view.nodes.devices_of((id, foreign.shape), &Holder::Foreign(key.clone())),
        releasing: None,
    })
}
