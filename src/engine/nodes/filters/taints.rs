//! An ask must tolerate the taints of its node.

use super::pairing::{Pairing, Verdict, require};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    require(it.shape.constraints.tolerates(&it.node.traits.taints), Misfit::Taint)
}
