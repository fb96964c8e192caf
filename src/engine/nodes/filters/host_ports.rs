//! No two allocations on a node use the same host port.

use super::pairing::{Pairing, Verdict, require};
use crate::engine::api::Misfit;

pub(in crate::engine::nodes) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let mut used = it.node.ports.iter().filter(|(_, users)| users.is_in_the_way(it.sight));
    let wanted = &it.shape.constraints.host_ports;
    let clashes = !wanted.is_empty()
        && used.any(|(used, _)| wanted.iter().any(|port| port.clashes_with(used)));
    require(!clashes, Misfit::HostPort)
}
