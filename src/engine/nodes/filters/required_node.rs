//! An ask that requires a node runs only there. Any other needs a node that is not draining.

use super::pairing::{Pairing, Verdict, require};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    match &it.shape.constraints.required_node {
        Some(name) => require(*name == it.node.name, Misfit::RequiredNode),
        None => require(it.node.schedulable, Misfit::Draining),
    }
}
