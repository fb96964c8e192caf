//! No domain may get more than `maxSkew` matches ahead of the emptiest.

use super::pairing::{Pairing, Verdict};
use crate::engine::api::Misfit;
use crate::engine::common::CounterId;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let broken = excesses(it).find(|(_, excess)| *excess > 0);
    it.blame(broken.map(|(id, _)| id), Misfit::Spread)
}

/// For each term, how many matches the node's domain would have too many.
pub(in crate::engine::nodes) fn excesses(
    it: Pairing<'_>,
) -> impl Iterator<Item = (&CounterId, u64)> {
    let terms = &it.shape.counters;
    terms.spread.iter().zip(&it.shape.constraints.spread).map(move |(id, spread)| {
        let counter = &it.counters[*id];
        let emptiest =
            if counter.domains >= spread.min_domains.into() { counter.least(it.sight) } else { 0 };
        let itself = u64::from(terms.matched_by.contains(id));
        let most = emptiest + u64::from(spread.max_skew);
        let matches = counter.at(it.node).map(|count| count.matches.present(it.sight) + itself);
        (id, matches.map_or(u64::MAX, |it| it.saturating_sub(most)))
    })
}
