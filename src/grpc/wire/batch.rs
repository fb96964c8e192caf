//! Where one response ends and the next begins.

use std::collections::VecDeque;

use prost::encoding::encoded_len_varint;

use crate::engine::{Allocation, Decision, Release};
use crate::resource::Name;
use crate::runtime::Outgoing;
use crate::serving::limits::{RESPONSE_BYTES, TEXT_BYTES};

/// Responses are kept to this, so that the shim works on one while the next is made.
const USUAL_BYTES: usize = 128 << 10;
/// Leaves room for the epoch and the acknowledgement.
const MOST_BYTES: usize = RESPONSE_BYTES - 64;

/// How many of the oldest items go into the next response.
///
/// A shim reads a response field by field. An item that would be read before an
/// older one therefore starts a new response, and so does a gang that would be cut.
pub fn reply_length(shim: &str, items: &VecDeque<Outgoing>) -> usize {
    let (mut bytes, mut field, mut gang) = (0, 0, None);
    for (index, item) in items.iter().enumerate() {
        let Outgoing::Decision(decision) = item else { continue };
        let size = most_bytes(shim, decision);
        let member_of = gang_of(item);
        let fits = match member_of {
            None => bytes + size <= USUAL_BYTES,
            Some(_) if member_of == gang => bytes + size <= MOST_BYTES,
            Some(_) => bytes + gang_bytes(shim, items, index) <= USUAL_BYTES,
        };
        if bytes > 0 && (!fits || field_of(decision) < field) {
            return index;
        }
        (bytes, field, gang) = (bytes + size, field_of(decision), member_of);
    }
    items.len()
}

fn gang_of(item: &Outgoing) -> Option<&Name> {
    match item {
        Outgoing::Decision(Decision::Allocated(allocation)) if allocation.flags.placeholder => {
            Some(&allocation.application)
        }
        _ => None,
    }
}

/// The size of the gang that starts at `first`, counted only as far as matters.
fn gang_bytes(shim: &str, items: &VecDeque<Outgoing>, first: usize) -> usize {
    let gang = gang_of(&items[first]);
    let mut bytes = 0;
    for item in items.range(first..) {
        match item {
            Outgoing::Decision(member) if gang_of(item) == gang && bytes <= USUAL_BYTES => {
                bytes += most_bytes(shim, member);
            }
            _ => break,
        }
    }
    bytes
}

/// The place of the decision's field in its response.
fn field_of(decision: &Decision) -> u8 {
    match decision {
        Decision::Allocated(_)
        | Decision::NodeRejected { .. }
        | Decision::ApplicationRejected { .. } => 0,
        Decision::Released(_)
        | Decision::NodeAccepted { .. }
        | Decision::ApplicationAccepted { .. } => 1,
        Decision::AskRejected { .. } | Decision::ApplicationUpdated { .. } | Decision::Event(_) => {
            2
        }
    }
}

/// A bound on the encoded size. It is tight for allocations, so that a gang is not cut early.
fn most_bytes(shim: &str, decision: &Decision) -> usize {
    const SMALL_FIELDS: usize = 48;
    let field = |length: usize| 1 + encoded_len_varint(length as u64) + length;
    let text = |text: &str| text.len().min(TEXT_BYTES) + SMALL_FIELDS;
    match decision {
        Decision::Allocated(Allocation {
            key,
            application,
            node,
            resources,
            devices,
            task_group,
            flags,
            ..
        }) => {
            let entry = |(name, amount): (&Name, i64)| {
                field(field(name.len()) + 3 + encoded_len_varint(amount as u64))
            };
            let names = [key, application, node, task_group].map(|name| field(name.len()));
            let flags = 4 + 6 * usize::from(flags.has_preemption_policy);
            // Their field's number takes a second byte.
            let devices: usize = devices.iter().map(|name| field(name.len()) + 1).sum();
            field(
                names.iter().sum::<usize>()
                    + field(resources.iter().map(entry).sum())
                    + devices
                    + flags,
            )
        }
        Decision::Released(Release { partition, application, key, message, .. }) => {
            shim.len() + partition.len() + application.len() + key.len() + text(message)
        }
        Decision::AskRejected { key, application, rejection } => {
            key.len() + application.len() + text(&rejection.message)
        }
        Decision::NodeAccepted { id } | Decision::ApplicationAccepted { id } => id.len() + 8,
        Decision::NodeRejected { id, rejection }
        | Decision::ApplicationRejected { id, rejection } => id.len() + text(&rejection.message),
        Decision::ApplicationUpdated { id, message, .. } => id.len() + text(message),
        Decision::Event(_) => 0,
    }
}
