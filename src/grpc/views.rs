//! The engine's snapshots as `allot.v1` messages.

use std::collections::BTreeMap;

use crate::engine::{
    ApplicationState, ApplicationView, Event, Explanation, NodeView, PartitionView, QueueView,
    Subject, Taint, TaintEffect, Time,
};
use crate::proto::admin;
use crate::resource::{Name, Quantities};
use crate::runtime::ConfigSource;
use crate::serving::limits::clip;

pub fn nanos(time: Time) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

pub fn amounts(quantities: &Quantities) -> BTreeMap<String, i64> {
    quantities.iter().map(|(name, amount)| (name.to_string(), amount)).collect()
}

fn texts(map: BTreeMap<Name, Name>) -> BTreeMap<String, String> {
    map.into_iter().map(|(key, value)| (key.into(), value.into())).collect()
}

fn by_state(counts: BTreeMap<ApplicationState, u64>) -> BTreeMap<String, u64> {
    counts.into_iter().map(|(state, count)| (state.as_str().into(), count)).collect()
}

pub fn config_source(source: ConfigSource) -> i32 {
    i32::from(match source {
        ConfigSource::Default => admin::ConfigSource::Default,
        ConfigSource::File => admin::ConfigSource::File,
        ConfigSource::Shim => admin::ConfigSource::Shim,
    })
}

pub fn partition(view: PartitionView) -> admin::Partition {
    admin::Partition {
        name: view.name.into(),
        draining: view.draining,
        capacity: amounts(&view.capacity),
        allocated: amounts(&view.allocated),
        foreign: amounts(&view.foreign),
        nodes: view.nodes as u64,
        drained_nodes: view.drained_nodes as u64,
        applications: by_state(view.applications),
        pending_asks: view.pending_asks,
        allocations: view.allocations,
        reservations: view.reservations as u64,
        node_policy: view.node_policy.name().into(),
    }
}

pub fn queue(view: QueueView) -> admin::Queue {
    let gate = view.gate.into_iter().map(|budget| admin::GateBudget {
        resource: budget.resource.into(),
        factor: budget.factor.to_string(),
        limit: budget.limit,
        allocated: budget.allocated,
        promised: budget.promised,
    });
    admin::Queue {
        path: view.path.into(),
        leaf: view.is_leaf,
        dynamic: view.dynamic,
        draining: view.draining,
        guaranteed: amounts(&view.guaranteed),
        max: amounts(&view.max),
        allocated: amounts(&view.allocated),
        pending: amounts(&view.pending),
        releasing: amounts(&view.releasing),
        held: amounts(&view.held),
        priority: view.priority,
        max_applications: view.max_applications,
        running_applications: view.running_applications,
        applications: by_state(view.applications),
        waiting_applications: view.waiting_applications,
        gated_applications: view.gated_applications,
        pending_asks: view.pending_asks,
        allocations: view.allocations,
        gate: gate.collect(),
        properties: view.settings.properties.clone(),
    }
}

pub fn node(view: NodeView) -> admin::Node {
    admin::Node {
        id: view.id.into(),
        schedulable: view.schedulable,
        attributes: texts(view.attributes),
        labels: texts(view.traits.labels),
        taints: view.traits.taints.iter().map(taint).collect(),
        capacity: amounts(&view.capacity),
        allocated: amounts(&view.allocated),
        foreign: amounts(&view.foreign),
        held: amounts(&view.held),
        held_for: view.held_for.into_iter().map(String::from).collect(),
        allocations: view.allocations as u64,
        devices: view.devices.into_iter().map(device).collect(),
    }
}

fn device((device, allocated_thousandths): (crate::engine::Device, i64)) -> admin::Device {
    admin::Device {
        name: device.name.into(),
        resource: device.resource.into(),
        attributes: texts(device.attributes),
        capacity: amounts(&device.capacity),
        failed: device.is_failed,
        allocated_thousandths,
    }
}

fn taint(taint: &Taint) -> String {
    let effect = match taint.effect {
        TaintEffect::NoSchedule => "NO_SCHEDULE",
        TaintEffect::PreferNoSchedule => "PREFER_NO_SCHEDULE",
        TaintEffect::NoExecute => "NO_EXECUTE",
    };
    format!("{}={}:{effect}", taint.key, taint.value)
}

pub fn application(view: ApplicationView) -> admin::Application {
    admin::Application {
        id: view.id.into(),
        queue: view.queue.into(),
        user: view.user.name.into(),
        groups: view.user.groups.into_iter().map(String::from).collect(),
        state: view.state.as_str().into(),
        submitted_at: nanos(view.submitted),
        gated: view.gated,
        minimum: amounts(&view.minimum),
        allocated: amounts(&view.allocated),
        pending: amounts(&view.pending),
        pending_asks: view.pending_asks,
        allocations: view.allocations,
        priority: view.priority,
        message: view.message,
        expected_start: None,
    }
}

pub fn explanation(explanation: Explanation) -> admin::ExplainResponse {
    let Explanation { application, ask, queue, position, reason } = explanation;
    let nodes = reason.nodes.into_iter().map(|nodes| admin::NodeCount {
        misfit: nodes.misfit.as_str().into(),
        resource: nodes.resource.unwrap_or_default().into(),
        count: nodes.count,
    });
    admin::ExplainResponse {
        application: application.into(),
        ask: ask.unwrap_or_default().into(),
        queue: queue.into(),
        position: position.map(|at| admin::Position { place: at.place, of: at.of }),
        reason: reason.kind.as_str().into(),
        summary: reason.summary,
        limiting_queue: reason.queue.unwrap_or_default().into(),
        shortfall: reason.shortfall.map(|shortfall| admin::Shortfall {
            resource: shortfall.resource.into(),
            needed: shortfall.needed,
            left: shortfall.left,
            limit: shortfall.limit,
        }),
        nodes: nodes.collect(),
        more_nodes_would_help: reason.more_nodes_would_help,
        expected_start: None,
    }
}

pub fn event((id, event): (u64, Event)) -> admin::Event {
    admin::Event {
        id,
        at: nanos(event.at),
        kind: event.kind.as_str().into(),
        partition: event.partition.into(),
        subject: Some(subject(event.subject)),
        beneficiary: event.beneficiary.map(subject),
        message: clip(&event.message).into(),
    }
}

pub fn subject(subject: Subject) -> admin::Subject {
    admin::Subject {
        queue: subject.queue.into(),
        application: subject.application.into(),
        key: subject.key.into(),
        node: subject.node.into(),
    }
}
