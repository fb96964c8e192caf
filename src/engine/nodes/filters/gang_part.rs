//! The members of one part of a gang share a domain. The first may go to any.

use super::pairing::{Pairing, Verdict};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let is_apart = |id: &&_| {
        let counter = &it.counters[**id];
        counter
            .at(it.node)
            .is_none_or(|at| at.matches.present(it.sight) == 0 && counter.most(it.sight) > 0)
    };
    it.blame(it.shape.counters.part.as_ref().filter(is_apart), Misfit::GangDomain)
}
