//! No domain may get more than `maxSkew` matches ahead of the emptiest.

use super::pairing::{Pairing, Verdict};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let terms = &it.shape.counters;
    let broken = terms.spread.iter().zip(&it.shape.constraints.spread).find(|(id, spread)| {
        let counter = &it.counters[**id];
        let emptiest = if counter.domains >= spread.min_domains as usize {
            counter.least(it.sight)
        } else {
            0
        };
        let itself = u64::from(terms.matched_by.contains(id));
        let most = emptiest + u64::from(spread.max_skew);
        counter.at(it.node).is_none_or(|count| count.matches.present(it.sight) + itself > most)
    });
    it.blame(broken.map(|(id, _)| id), Misfit::Spread)
}
