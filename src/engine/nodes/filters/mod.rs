//! What can rule a node out, apart from room. Each constraint has a file, and a line here.

mod affinity;
mod anti_affinity;
mod gang_domain;
mod gang_part;
mod host_ports;
mod node_selector;
mod pairing;
mod required_node;
mod spread;
mod taints;

pub(super) use host_ports::check as of_ports;
pub(super) use pairing::{Pairing, Refusal};
pub(super) use spread::excesses;

/// The constraints that do not depend on what runs on the nodes.
pub(super) fn of_node(it: Pairing<'_>) -> pairing::Verdict<'_> {
    required_node::check(it)?;
    taints::check(it)?;
    node_selector::check(it)?;
    gang_domain::check(it)
}

/// The constraints between allocations.
pub(super) fn of_peers(it: Pairing<'_>) -> pairing::Verdict<'_> {
    host_ports::check(it)?;
    gang_part::check(it)?;
    affinity::check(it)?;
    anti_affinity::check(it)?;
    spread::check(it)
}
