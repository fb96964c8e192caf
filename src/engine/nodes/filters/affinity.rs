//! Each affinity term needs a match in the node's domain, unless the ask is the first to match.

use super::pairing::{Pairing, Verdict};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let terms = &it.shape.counters;
    let is_first = || {
        let is_unmatched = |id| it.counters[id].most(it.sight) == 0;
        terms.affinity.iter().all(|id| terms.matched_by.contains(id) && is_unmatched(*id))
    };
    let is_met = |id| {
        it.counters[id].at(it.node).is_some_and(|at| at.matches.present(it.sight) > 0 || is_first())
    };
    it.blame(terms.affinity.iter().find(|id| !is_met(**id)), Misfit::Affinity)
}
