//! No two allocations on a node use the same host port.

use super::pairing::{Pairing, Verdict, require};
use crate::engine::api::Misfit;

pub(in crate::engine::nodes) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let mut wanted = it.shape.constraints.host_ports.iter();
    let clashes = wanted.any(|port| it.node.ports.iter().any(|used| port.clashes_with(used)));
    require(!clashes, Misfit::HostPort)
}
