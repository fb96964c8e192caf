//! Decisions to responses.

use prost::Message;

use crate::engine::{Allocation, Decision, Release, Termination};
use crate::proto::{si, undecoded};
use crate::resource::{Quantities, WHOLE_GPU, whole_of};
use crate::runtime::Outgoing;
use crate::serving::limits::clip;

/// About what an allocation takes, so that the buffer seldom grows.
const BYTES_PER_ITEM: usize = 96;

/// The response to one kind of stream. Messages that follow each other merge, so each item
/// is written as a response of its own, and the usual ones allocate nothing.
pub fn encode_reply(shim: &str, epoch: u64, items: Vec<Outgoing>) -> Vec<u8> {
    let mut writer = Writer {
        shim,
        encoded: Vec::with_capacity(items.len() * BYTES_PER_ITEM),
        allocation: undecoded::AllocationResponse::default(),
        size: None,
        release: si::AllocationResponse::default(),
    };
    let mut acknowledged = 0;
    for item in items {
        match item {
            Outgoing::Decision(decision) => writer.write(decision),
            Outgoing::Acknowledged(sequence) => acknowledged = sequence,
        }
    }
    // These two fields have the same numbers in all three kinds of response.
    si::NodeResponse { acknowledged, epoch, ..Default::default() }.encode_raw(&mut writer.encoded);
    writer.encoded
}

struct Writer<'a> {
    shim: &'a str,
    encoded: Vec<u8>,
    allocation: undecoded::AllocationResponse,
    /// What `allocation` holds encoded.
    size: Option<Quantities>,
    release: si::AllocationResponse,
}

impl Writer<'_> {
    fn write(&mut self, decision: Decision) {
        let out = &mut self.encoded;
        match decision {
            Decision::Allocated(allocation) => self.write_allocation(allocation),
            Decision::Released(release) => self.write_release(&release),
            Decision::AskRejected { key, application, rejection } => {
                let rejected_allocations = vec![si::RejectedAllocation {
                    allocation_key: key.into(),
                    application_id: application.into(),
                    reason: clip(&rejection.message).into(),
                }];
                si::AllocationResponse { rejected_allocations, ..Default::default() }
                    .encode_raw(out);
            }
            Decision::NodeAccepted { id } => {
                let accepted = vec![si::AcceptedNode { node_id: id.into() }];
                si::NodeResponse { accepted, ..Default::default() }.encode_raw(out);
            }
            Decision::NodeRejected { id, rejection } => {
                let reason = clip(&rejection.message).into();
                let rejected = vec![si::RejectedNode { node_id: id.into(), reason }];
                si::NodeResponse { rejected, ..Default::default() }.encode_raw(out);
            }
            Decision::ApplicationAccepted { id } => {
                let accepted = vec![si::AcceptedApplication { application_id: id.into() }];
                si::ApplicationResponse { accepted, ..Default::default() }.encode_raw(out);
            }
            Decision::ApplicationRejected { id, rejection } => {
                let reason = clip(&rejection.message).into();
                let rejected = vec![si::RejectedApplication { application_id: id.into(), reason }];
                si::ApplicationResponse { rejected, ..Default::default() }.encode_raw(out);
            }
            Decision::ApplicationUpdated { id, state, at, message } => {
                let updated = vec![si::UpdatedApplication {
                    application_id: id.into(),
                    state: state.as_str().into(),
                    state_transition_timestamp: at.0.try_into().unwrap_or(i64::MAX),
                    message: clip(&message).into(),
                }];
                si::ApplicationResponse { updated, ..Default::default() }.encode_raw(out);
            }
            Decision::Event(_) => {}
        }
    }

    fn write_allocation(&mut self, allocation: Allocation) {
        let (wire, flags) = (sole(&mut self.allocation.new), allocation.flags);
        allocation.key.as_str().clone_into(&mut wire.allocation_key);
        allocation.application.as_str().clone_into(&mut wire.application_id);
        allocation.node.as_str().clone_into(&mut wire.node_id);
        allocation.task_group.as_str().clone_into(&mut wire.task_group_name);
        (wire.placeholder, wire.originator) = (flags.placeholder, flags.originator);
        wire.preemption_policy = flags.has_preemption_policy.then_some(si::PreemptionPolicy {
            allow_preempt_self: flags.allow_preempt_self,
            allow_preempt_other: flags.allow_preempt_other,
        });
        wire.devices.resize_with(allocation.devices.len(), String::new);
        for (wire, device) in wire.devices.iter_mut().zip(&allocation.devices) {
            device.as_str().clone_into(wire);
        }
        if self.size.as_ref() != Some(&allocation.resources) {
            let (resources, share) = size(&allocation.resources);
            (wire.resource_per_alloc, wire.device_share) = (Some(resources.encode_to_vec()), share);
            self.size = Some(allocation.resources);
        }
        self.allocation.encode_raw(&mut self.encoded);
    }

    fn write_release(&mut self, release: &Release) {
        let wire = sole(&mut self.release.released);
        wire.partition_name.clear();
        wire.partition_name.extend(["[", self.shim, "]", &release.partition]);
        release.application.as_str().clone_into(&mut wire.application_id);
        release.key.as_str().clone_into(&mut wire.allocation_key);
        clip(&release.message).clone_into(&mut wire.message);
        wire.set_termination_type(match release.termination {
            Termination::Stopped => si::TerminationType::StoppedByRm,
            Termination::Timeout => si::TerminationType::Timeout,
            Termination::Preempted => si::TerminationType::PreemptedByScheduler,
            Termination::PlaceholderReplaced => si::TerminationType::PlaceholderReplaced,
            Termination::SchedulingFailed => si::TerminationType::SchedulingFailedOnRm,
        });
        self.release.encode_raw(&mut self.encoded);
    }
}

fn sole<T: Default>(list: &mut Vec<T>) -> &mut T {
    list.resize_with(1, T::default);
    &mut list[0]
}

/// The resources of an ask, with a share of a GPU apart.
pub fn size(quantities: &Quantities) -> (si::Resource, Option<si::DeviceShare>) {
    let mut whole = resource(quantities);
    let share = quantities.iter().find_map(|(name, amount)| {
        let (gpu, thousandths) = (
            whole_of(name)?,
            u32::try_from(amount).ok().filter(|it| (1..=WHOLE_GPU).contains(&i64::from(*it)))?,
        );
        whole.resources.remove(name.as_str());
        Some(si::DeviceShare { resource: gpu.into(), thousandths })
    });
    (whole, share)
}

pub fn resource(quantities: &Quantities) -> si::Resource {
    let mut resource = si::Resource::default();
    // Collecting would first copy and sort the entries.
    for (name, value) in quantities.iter() {
        resource.resources.insert(name.as_str().into(), si::Quantity { value });
    }
    resource
}
