//! The domains in which a ticket's members, or the parts of its gang, may be tried.

use std::iter::repeat_n;

use super::packing::Members;
use super::view::Scene;
use crate::engine::agenda::Site;
use crate::engine::api::Domain;
use crate::engine::collections::Sign;
use crate::engine::common::{Assignment, TicketId};
use crate::engine::nodes::{Capacity, Nodes, Search, Trial};
use crate::resource::{Name, Total};

/// How many sites that would do are compared, the roomiest first.
pub(super) const SITES_COMPARED: usize = 8;

/// Sites that are equally close, the one with the least free room first. `None` is the cluster.
pub(super) struct Tier<'a> {
    pub sites: Vec<Option<Domain>>,
    /// The levels inside one of them, the widest first.
    pub below: &'a [Name],
}

/// The first that `try_tier` finds, from the closest tier on. Domains are left out where
/// `capacity` is too little.
pub(super) fn closest<'a, T>(
    scene: &mut Scene<'a>,
    id: TicketId,
    capacity: Capacity,
    mut try_tier: impl FnMut(&mut Scene<'a>, Tier<'_>) -> Option<T>,
) -> Option<T> {
    let demand = scene.agenda.demand_of(id);
    let widest = |below| Tier { sites: vec![demand.within().cloned()], below };
    match &demand.site {
        Site::OneDomain(ladder) => {
            // A member may require a drained node, which a domain's room leaves out.
            let capacity = (!scene.view().has_pinned_member(id)).then_some(capacity);
            let size = scene.view().size_of(id);
            let in_domain = (0..=ladder.preferred).rev().find_map(|level| {
                let domains = scene.nodes.domains((&ladder.keys[level], None), &size, capacity);
                let is_allowed = |it: &Domain| {
                    !ladder.required
                        || level == 0
                        || scene.nodes.value_around(it, &ladder.keys[0]).is_some()
                };
                let sites = domains.into_iter().filter(is_allowed).map(Some).collect();
                try_tier(scene, Tier { sites, below: &ladder.keys[level + 1..] })
            });
            in_domain
                .or_else(|| (!ladder.required).then(|| try_tier(scene, widest(&ladder.keys)))?)
        }
        Site::Near(domains, required) => {
            let near = domains.chunk_by(|a, b| a.key == b.key).find_map(|level| {
                let is_allowed = |it: &&Domain| {
                    required.as_ref().is_none_or(|wider| {
                        scene.nodes.value_around(it, &wider.key) == Some(&wider.value)
                    })
                };
                let sites = level.iter().filter(is_allowed).cloned().map(Some).collect();
                try_tier(scene, Tier { sites, below: &[] })
            });
            near.or_else(|| try_tier(scene, widest(&[])))
        }
        Site::Anywhere | Site::Within(_) => try_tier(scene, widest(&[])),
    }
}

/// Splits runs into those of each part. A run without a part is alone.
pub(super) fn by_part<'a>(nodes: &Nodes, runs: &'a [Members]) -> Vec<&'a [Members]> {
    let part = |(shape, ..): &Members| nodes[*shape].constraints.part.as_ref();
    runs.chunk_by(|a, b| part(a).is_some() && part(a) == part(b)).collect()
}

pub(super) fn size_of(nodes: &Nodes, runs: &[Members]) -> Total {
    let mut size = Total::default();
    runs.iter()
        .for_each(|&(shape, count, _)| size.add_times(nodes[shape].size.iter(), count as i32));
    size
}

/// The domains that a part may take, the one with the least free room first. `None` without a part.
pub(super) fn of_part(
    nodes: &mut Trial,
    part: &[Members],
    within: Option<&Domain>,
    capacity: Capacity,
) -> Option<Vec<Domain>> {
    let key = nodes.part_key(part.first()?.0)?.clone();
    let domains = nodes.domains((&key, within), &size_of(nodes, part), Some(capacity));
    Some(domains)
}

/// Occupies nodes for all of one part, or of a run without one, in the tightest domain that holds it.
pub(super) fn assign_part(
    nodes: &mut Trial,
    part: &[Members],
    search: Search<'_>,
) -> Option<Vec<Assignment>> {
    let assign = |nodes: &mut Trial, within| {
        let shapes = part.iter().flat_map(|&(shape, count, _)| repeat_n(shape, count as usize));
        shapes
            .map(|shape| nodes.assign(shape, Search { within, ..search }))
            .collect::<Option<Vec<_>>>()
    };
    let Some(domains) = of_part(nodes, part, search.within, Capacity::Unheld) else {
        return assign(nodes, search.within);
    };
    let found = domains.iter().find_map(|domain| assign(&mut nodes.nested(), Some(domain)))?;
    found.iter().for_each(|on| nodes.occupy(*on, Sign::Plus));
    Some(found)
}
