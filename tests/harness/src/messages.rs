use si::node_info::ActionFromRm;

use super::si;

pub fn resource(amounts: &str) -> Option<si::Resource> {
    Some(allot::grpc::wire::resource(&amounts.parse().unwrap()))
}

pub fn node(id: &str, capacity: &str) -> si::NodeInfo {
    si::NodeInfo {
        schedulable_resource: resource(capacity),
        ..node_action(id, ActionFromRm::Create)
    }
}

pub fn node_action(id: &str, action: ActionFromRm) -> si::NodeInfo {
    si::NodeInfo { node_id: id.into(), action: action.into(), ..Default::default() }
}

pub fn application(id: &str, queue: &str) -> si::AddApplicationRequest {
    si::AddApplicationRequest {
        application_id: id.into(),
        queue_name: queue.into(),
        // The default configuration places by this tag alone.
        tags: [("namespace".into(), queue.into())].into(),
        ugi: Some(si::UserGroupInformation { user: "user".into(), groups: vec![] }),
        ..Default::default()
    }
}

pub fn ask(application: &str, key: &str, size: &str) -> si::Allocation {
    si::Allocation {
        allocation_key: key.into(),
        application_id: application.into(),
        resource_per_alloc: resource(size),
        ..Default::default()
    }
}

pub fn member(application: &str, key: &str, size: &str) -> si::Allocation {
    si::Allocation { task_group_name: "members".into(), ..ask(application, key, size) }
}

pub fn placeholder(application: &str, key: &str, size: &str) -> si::Allocation {
    si::Allocation { placeholder: true, ..member(application, key, size) }
}

pub fn stop(application: &str, key: &str) -> si::AllocationRelease {
    si::AllocationRelease {
        application_id: application.into(),
        allocation_key: key.into(),
        termination_type: si::TerminationType::StoppedByRm.into(),
        ..Default::default()
    }
}

pub fn asking(allocations: impl IntoIterator<Item = si::Allocation>) -> si::AllocationRequest {
    si::AllocationRequest { allocations: allocations.into_iter().collect(), ..Default::default() }
}

pub fn releasing(
    releases: impl IntoIterator<Item = si::AllocationRelease>,
) -> si::AllocationRequest {
    let allocations_to_release = releases.into_iter().collect();
    let releases = Some(si::AllocationReleasesRequest { allocations_to_release });
    si::AllocationRequest { releases, ..Default::default() }
}

pub fn keys(allocations: &[si::Allocation]) -> Vec<&str> {
    allocations.iter().map(|allocation| allocation.allocation_key.as_str()).collect()
}
