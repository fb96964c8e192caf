//! A node's labels must match the ask's node selector.

use super::pairing::{Pairing, Verdict, require};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    require(it.shape.constraints.selects(&it.node.traits.labels), Misfit::NodeSelector)
}
