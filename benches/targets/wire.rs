//! The commands of the hard cases as `si.v1` messages. It has only the fields that they use.

use allot::engine::{
    Action, ApplicationSpec, AskSpec, Constraints, LabelTest, Labels, NodeAction, NodeCommand,
    Release, Selector, Target, Term,
};
use allot::proto::admin::{ControlAction, ControlRequest};
use allot::proto::si;
use allot::proto::si::node_info::ActionFromRm;

use crate::messages::resource;

fn labels<T: FromIterator<(String, String)>>(labels: &Labels) -> T {
    labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

pub fn node(node: &NodeCommand) -> si::NodeInfo {
    let action = match node.action {
        NodeAction::Create => ActionFromRm::Create,
        NodeAction::CreateDrained => ActionFromRm::CreateDrain,
        NodeAction::Update => ActionFromRm::Update,
        NodeAction::Drain => ActionFromRm::DrainNode,
        NodeAction::Undrain => ActionFromRm::DrainToSchedulable,
        NodeAction::Remove => ActionFromRm::Decomission,
    };
    let traits = node.traits.as_ref();
    si::NodeInfo {
        node_id: node.id.to_string(),
        action: action.into(),
        schedulable_resource: node.capacity.as_ref().and_then(resource),
        traits: traits.map(|it| si::NodeTraits { labels: labels(&it.labels), ..<_>::default() }),
        ..Default::default()
    }
}

pub fn application(spec: &ApplicationSpec) -> si::AddApplicationRequest {
    si::AddApplicationRequest {
        application_id: spec.id.to_string(),
        queue_name: spec.queue.to_string(),
        ugi: Some(si::UserGroupInformation { user: spec.user.name.to_string(), groups: vec![] }),
        placeholder_ask: resource(&spec.placeholder_ask).filter(|it| !it.resources.is_empty()),
        gang_topology: spec.gang_topology.as_ref().map(|it| si::GangTopology {
            label_key: it.label_key.to_string(),
            required: it.required,
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn ask(spec: &AskSpec) -> si::Allocation {
    let details = spec.details.as_deref();
    let foreign = spec.foreign.then(|| ("foreign".to_owned(), "default".to_owned()));
    let constrained = details.map(|it| &it.constraints).filter(|it| **it != Constraints::default());
    si::Allocation {
        allocation_key: spec.key.to_string(),
        application_id: spec.application.to_string(),
        resource_per_alloc: resource(&spec.resources),
        priority: spec.priority,
        node_id: spec.node.as_deref().unwrap_or_default().to_owned(),
        allocation_tags: foreign.into_iter().collect(),
        placeholder: spec.flags.placeholder,
        task_group_name: details.map(|it| it.task_group.to_string()).unwrap_or_default(),
        labels: details.map(|it| labels(&it.labels)).unwrap_or_default(),
        constraints: constrained.map(|it| Box::new(constraints(it))),
        preemption_policy: Some(si::PreemptionPolicy {
            allow_preempt_self: spec.flags.allow_preempt_self,
            allow_preempt_other: spec.flags.allow_preempt_other,
        }),
        ..Default::default()
    }
}

pub fn release(release: &Release) -> si::AllocationRelease {
    let termination = match release.termination {
        allot::engine::Termination::Preempted => si::TerminationType::PreemptedByScheduler,
        _ => si::TerminationType::StoppedByRm,
    };
    si::AllocationRelease {
        application_id: release.application.to_string(),
        allocation_key: release.key.to_string(),
        termination_type: termination.into(),
        ..Default::default()
    }
}

fn constraints(of: &Constraints) -> si::Constraints {
    let preferences = of.preferences.iter();
    let anti_affinity = of.anti_affinity.iter().map(|it| si::AffinityTerm {
        selector: Some(selector(&it.selector)),
        topology_key: it.topology_key.to_string(),
    });
    let spread = of.spread.iter().map(|it| si::SpreadConstraint {
        selector: Some(selector(&it.selector)),
        topology_key: it.topology_key.to_string(),
        max_skew: it.max_skew,
        ..Default::default()
    });
    si::Constraints {
        node_selector: of.node_selector.as_ref().map(selector),
        preferences: preferences
            .map(|it| si::NodePreference { weight: it.weight, term: Some(term(&it.term)) })
            .collect(),
        anti_affinity: anti_affinity.collect(),
        spread: spread.collect(),
        ..Default::default()
    }
}

fn selector(selector: &Selector) -> si::Selector {
    si::Selector { any_of: selector.any_of.iter().map(term).collect() }
}

fn term(term: &Term) -> si::SelectorTerm {
    let all_of = term.all_of.iter().map(|it| {
        let LabelTest::In(values) = &it.test else { panic!("the cases select only by lists") };
        let values = values.iter().map(ToString::to_string).collect();
        si::LabelRequirement { key: it.key.to_string(), values, ..Default::default() }
    });
    si::SelectorTerm { all_of: all_of.collect() }
}

pub fn control(target: Target, action: Action) -> ControlRequest {
    let mut request = ControlRequest::default();
    match target {
        Target::Application(id) => request.application = id.into(),
        Target::Queue(path) => request.queue = path.into(),
    }
    request.set_action(match &action {
        Action::Hold => ControlAction::Hold,
        Action::Release => ControlAction::Release,
        Action::SetPriority(_) => ControlAction::SetPriority,
        Action::Move(_) => ControlAction::Move,
        Action::Kill => ControlAction::Kill,
    });
    match action {
        Action::SetPriority(priority) => ControlRequest { priority, ..request },
        Action::Move(path) => ControlRequest { to_queue: path.into(), ..request },
        _ => request,
    }
}
