//! Anti-affinity holds both ways: the ask's against others, and theirs against it.

use super::pairing::{Pairing, Verdict};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let terms = &it.shape.counters;
    let here = |id| it.counters[id].at(it.node).unwrap_or_default();
    let own = terms.anti_affinity.iter().find(|id| here(**id).matches.is_in_the_way(it.sight));
    let broken = own
        .or_else(|| terms.matched_by.iter().find(|id| here(**id).shunners.is_in_the_way(it.sight)));
    it.blame(broken, Misfit::AntiAffinity)
}
