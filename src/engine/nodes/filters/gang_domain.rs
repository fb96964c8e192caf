//! A member stays in its gang's domain.

use super::pairing::{Pairing, Refusal, Verdict};
use crate::engine::api::Misfit;

pub(super) fn check(it: Pairing<'_>) -> Verdict<'_> {
    let missed = it.within.filter(|domain| !it.node.is_in(domain));
    missed.map_or(Ok(()), |it| Err(Refusal { misfit: Misfit::GangDomain, label: Some(&it.key) }))
}
