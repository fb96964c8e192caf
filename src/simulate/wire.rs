//! The simulated shim's requests and replies as `si.v1` messages.

use super::shim::{Reply, Request};
use super::workload::{MODEL_LABEL, Node};
use crate::config::DEFAULT_PARTITION;
use crate::engine::{ApplicationSpec, AskSpec, LabelTest, Release, Selector, Termination};
use crate::grpc::proto::si::{self, TerminationType};
use crate::resource::Quantities;

/// Keeps a message far below gRPC's usual limit of 4 MiB.
const ITEMS_PER_MESSAGE: usize = 1000;

const TERMINATIONS: [(Termination, TerminationType); 5] = [
    (Termination::Stopped, TerminationType::StoppedByRm),
    (Termination::Timeout, TerminationType::Timeout),
    (Termination::Preempted, TerminationType::PreemptedByScheduler),
    (Termination::PlaceholderReplaced, TerminationType::PlaceholderReplaced),
    (Termination::SchedulingFailed, TerminationType::SchedulingFailedOnRm),
];

pub fn node_requests(rm_id: &str, nodes: &[Node]) -> Vec<si::NodeRequest> {
    let node = |node: &Node| si::NodeInfo {
        node_id: node.id.to_string(),
        action: si::node_info::ActionFromRm::Create.into(),
        schedulable_resource: resource(&node.capacity),
        traits: node.model.as_ref().map(|it| si::NodeTraits {
            labels: [(MODEL_LABEL.into(), it.to_string())].into(),
            ..Default::default()
        }),
        ..Default::default()
    };
    let request = |nodes: &[Node]| si::NodeRequest {
        rm_id: rm_id.to_owned(),
        nodes: nodes.iter().map(node).collect(),
        ..Default::default()
    };
    nodes.chunks(ITEMS_PER_MESSAGE).map(request).collect()
}

/// Packs requests into messages for the two streams. A message may be empty.
pub fn pack(
    rm_id: &str,
    requests: &[Request],
) -> Vec<(si::ApplicationRequest, si::AllocationRequest)> {
    let pack_one = |requests: &[Request]| {
        let mut applications = si::ApplicationRequest { rm_id: rm_id.into(), ..Default::default() };
        let mut asks = si::AllocationRequest { rm_id: rm_id.into(), ..Default::default() };
        for request in requests {
            match request {
                Request::Add(spec) => applications.new.push(application(spec)),
                Request::Remove(id) => applications.remove.push(si::RemoveApplicationRequest {
                    application_id: id.to_string(),
                    partition_name: DEFAULT_PARTITION.into(),
                }),
                Request::Ask(spec) => asks.allocations.push(ask(spec)),
                Request::Release(spec) => {
                    asks.releases
                        .get_or_insert_default()
                        .allocations_to_release
                        .push(release(spec));
                }
            }
        }
        (applications, asks)
    };
    requests.chunks(ITEMS_PER_MESSAGE).map(pack_one).collect()
}

pub fn application_replies(response: si::ApplicationResponse) -> Vec<Reply> {
    let accepted = (response.accepted.into_iter())
        .map(|accepted| Reply::Accepted { application: accepted.application_id.into() });
    let rejected = response.rejected.into_iter().map(|rejected| Reply::Rejected {
        application: rejected.application_id.into(),
        reason: rejected.reason.into(),
    });
    accepted.chain(rejected).collect()
}

pub fn allocation_replies(response: si::AllocationResponse) -> Vec<Reply> {
    let new = response.new.into_iter().map(|new| Reply::Allocated {
        application: new.application_id.into(),
        key: new.allocation_key.into(),
    });
    let released = response.released.into_iter().map(|released| {
        let known = TERMINATIONS.iter().find(|(_, wire)| *wire == released.termination_type());
        Reply::Released(Release {
            partition: DEFAULT_PARTITION.into(),
            termination: known.map_or(Termination::Stopped, |(ours, _)| *ours),
            application: released.application_id.into(),
            key: released.allocation_key.into(),
            message: released.message.into(),
        })
    });
    let rejected = response.rejected_allocations.into_iter().map(|rejected| Reply::Rejected {
        application: rejected.application_id.into(),
        reason: rejected.reason.into(),
    });
    new.chain(released).chain(rejected).collect()
}

fn application(spec: &ApplicationSpec) -> si::AddApplicationRequest {
    si::AddApplicationRequest {
        application_id: spec.id.to_string(),
        queue_name: spec.queue.to_string(),
        partition_name: spec.partition.to_string(),
        ugi: Some(si::UserGroupInformation {
            user: spec.user.name.to_string(),
            groups: spec.user.groups.iter().map(ToString::to_string).collect(),
        }),
        tags: spec.tags.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        placeholder_ask: resource(&spec.placeholder_ask),
        min_resources: resource(&spec.min_resources),
        // Rounded up, since 0 would declare nothing.
        max_run_time_milli_seconds: spec.max_run_time.map_or(0, |time| {
            i64::try_from(time.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
        }),
        ..Default::default()
    }
}

/// The simulated shim selects only by lists of values.
fn constraints(selector: &Selector) -> Box<si::Constraints> {
    let requirements = selector.any_of.iter().flat_map(|term| &term.all_of);
    let all_of = requirements.filter_map(|it| match &it.test {
        LabelTest::In(values) => Some(si::LabelRequirement {
            key: it.key.to_string(),
            values: values.iter().map(ToString::to_string).collect(),
            ..Default::default()
        }),
        _ => None,
    });
    let any_of = vec![si::SelectorTerm { all_of: all_of.collect() }];
    Box::new(si::Constraints { node_selector: Some(si::Selector { any_of }), ..Default::default() })
}

fn ask(spec: &AskSpec) -> si::Allocation {
    let (resources, device_share) = crate::grpc::wire::size(&spec.resources);
    let selector = spec.details.as_ref().and_then(|it| it.constraints.node_selector.as_ref());
    si::Allocation {
        device_share,
        constraints: selector.map(constraints),
        allocation_key: spec.key.to_string(),
        application_id: spec.application.to_string(),
        partition_name: spec.partition.to_string(),
        resource_per_alloc: Some(resources),
        priority: spec.priority,
        task_group_name: spec
            .details
            .as_ref()
            .map(|d| d.task_group.to_string())
            .unwrap_or_default(),
        placeholder: spec.flags.placeholder,
        preemption_policy: Some(si::PreemptionPolicy {
            allow_preempt_self: spec.flags.allow_preempt_self,
            allow_preempt_other: spec.flags.allow_preempt_other,
        }),
        ..Default::default()
    }
}

fn release(spec: &Release) -> si::AllocationRelease {
    let known = TERMINATIONS.iter().find(|(ours, _)| *ours == spec.termination);
    si::AllocationRelease {
        partition_name: spec.partition.to_string(),
        application_id: spec.application.to_string(),
        allocation_key: spec.key.to_string(),
        termination_type: known.map_or(TerminationType::StoppedByRm, |(_, wire)| *wire).into(),
        message: String::new(),
    }
}

fn resource(amounts: &Quantities) -> Option<si::Resource> {
    let resources = amounts.iter().map(|(name, value)| (name.to_string(), si::Quantity { value }));
    (!amounts.is_empty()).then(|| si::Resource { resources: resources.collect() })
}
