//! Short ways to build requests. Asks, applications and nodes are known by number.

use allot::grpc::proto::si;
use allot::resource::Quantities;
use anyhow::{Context, Result};
use prost::Message;

use crate::common::node_id;

pub const RM_ID: &str = "bench";

pub fn resource(amounts: &Quantities) -> Option<si::Resource> {
    let resources = amounts.iter().map(|(name, value)| (name.to_string(), si::Quantity { value }));
    Some(si::Resource { resources: resources.collect() })
}

pub fn node(index: usize, capacity: &Quantities) -> si::NodeInfo {
    si::NodeInfo {
        node_id: node_id(index),
        action: si::node_info::ActionFromRm::Create.into(),
        schedulable_resource: resource(capacity),
        ..Default::default()
    }
}

pub fn equal_nodes(count: usize, capacity: &Quantities) -> Vec<si::NodeInfo> {
    (0..count).map(|index| node(index, capacity)).collect()
}

pub fn application_id(index: usize) -> String {
    format!("app-{index}")
}

/// Dealt to the queues in turn.
pub fn applications(count: usize, queues: usize) -> Vec<si::AddApplicationRequest> {
    let application = |index| si::AddApplicationRequest {
        application_id: application_id(index),
        queue_name: format!("root.q{}", index % queues),
        ugi: Some(si::UserGroupInformation { user: "bench".into(), groups: Vec::new() }),
        ..Default::default()
    };
    (0..count).map(application).collect()
}

pub fn ask(index: usize, application: usize, size: &Quantities) -> si::Allocation {
    si::Allocation {
        allocation_key: format!("ask-{index}"),
        application_id: application_id(application),
        resource_per_alloc: resource(size),
        ..Default::default()
    }
}

pub fn release(index: usize, application: usize) -> si::AllocationRelease {
    si::AllocationRelease {
        allocation_key: format!("ask-{index}"),
        application_id: application_id(application),
        termination_type: si::TerminationType::StoppedByRm.into(),
        ..Default::default()
    }
}

/// An encoded `AllocationRequest`.
pub fn request(allocations: Vec<si::Allocation>, releases: Vec<si::AllocationRelease>) -> Vec<u8> {
    let releases = (!releases.is_empty())
        .then_some(si::AllocationReleasesRequest { allocations_to_release: releases });
    si::AllocationRequest { rm_id: RM_ID.into(), allocations, releases, ..Default::default() }
        .encode_to_vec()
}

/// Encoded requests of 1,000 asks each.
pub fn requests(asks: impl IntoIterator<Item = si::Allocation>) -> Vec<Vec<u8>> {
    let mut asks = asks.into_iter();
    let batches = std::iter::repeat_with(|| asks.by_ref().take(1000).collect::<Vec<_>>());
    batches.take_while(|batch| !batch.is_empty()).map(|batch| request(batch, Vec::new())).collect()
}

/// The number at the end of an ask's key or a node's id.
pub fn number(id: &[u8]) -> Result<usize> {
    let id = std::str::from_utf8(id)?;
    let digits = id.rsplit_once('-').and_then(|(_, digits)| digits.parse().ok());
    digits.with_context(|| format!("{id:?} is not an id that was sent"))
}
