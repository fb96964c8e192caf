//! Finds a node for each member of some work, all at once.

use std::cmp::Reverse;

use super::packing::{self, Members};
use super::view::{Scene, View};
use crate::engine::agenda::Site;
use crate::engine::api::Domain;
use crate::engine::collections::Sign;
use crate::engine::common::{Assignment, Assignments, ShapeId, TicketId};
use crate::engine::nodes::{Capacity, Search, Trial};

/// The nodes for a ticket's members in the room that is not held, in the order of its demand.
pub(crate) fn assign(scene: &mut Scene, id: TicketId) -> Option<Assignments> {
    let demand = scene.agenda.demand_of(id);
    if let (Some(shape), Site::Anywhere | Site::Within(_)) = (demand.single(), &demand.site) {
        let node = scene.nodes.find(shape, Search { within: demand.within(), pack: false })?;
        return Some(Assignments::from_buf([(node, shape)]));
    }
    let runs = largest_first(scene.view(), id);
    let sites = sites(scene.view(), id, Capacity::Unheld);
    sites.iter().find_map(|within| {
        let compact = within.is_none().then(|| assign_to_few_domains(scene, id, &runs)).flatten();
        let (nodes, within) = (&mut scene.nodes, within.as_ref());
        compact.or_else(|| assign_within(nodes, runs.clone(), within)).or_else(|| {
            // Equal members that do not mind each other have been tried in every way.
            (demand.is_gang && runs.len() > 1 && packing::applies(nodes, &runs))
                .then(|| Some(in_demand_order(&runs, &packing::assign(nodes, &runs, within)?)))?
        })
    })
}

/// Where no one domain holds a gang that prefers one, it fills those with the most room.
fn assign_to_few_domains(scene: &mut Scene, id: TicketId, runs: &[Members]) -> Option<Assignments> {
    let Site::OneDomain(topology) = &scene.agenda.demand_of(id).site else { return None };
    let domains = scene.nodes.domains(&topology.label_key, &scene.view().size_of(id), None);
    let (mut nodes, mut found) = (scene.nodes.nested(), Vec::new());
    for &(shape, count, _) in runs {
        let (mut domains, end) = (domains.iter().rev().peekable(), found.len() + count as usize);
        while found.len() < end {
            match nodes.assign(shape, Search { within: Some(domains.peek()?), pack: false }) {
                Some(on) => found.push(on),
                None => _ = domains.next(),
            }
        }
    }
    Some(in_demand_order(runs, &found))
}

/// The domains to try, the one with the least free room first. `None` is the whole cluster.
pub(crate) fn sites(view: View, id: TicketId, capacity: Capacity) -> Vec<Option<Domain>> {
    let demand = view.demand(id);
    let topology = match &demand.site {
        Site::OneDomain(topology) => topology,
        Site::Near(domains) => return domains.iter().cloned().map(Some).chain([None]).collect(),
        _ => return vec![demand.within().cloned()],
    };
    // A member may require a drained node, which a domain's room leaves out.
    let capacity = (!view.has_pinned_member(id)).then_some(capacity);
    let domains = view.nodes.domains(&topology.label_key, &view.size_of(id), capacity);
    domains.into_iter().map(Some).chain((!topology.required).then_some(None)).collect()
}

pub(crate) fn largest_first(view: View, id: TicketId) -> Vec<Members> {
    let mut next = 0;
    let number = |&(shape, count): &(ShapeId, u32)| {
        next += count as usize;
        (shape, count, next - count as usize)
    };
    let mut runs: Vec<Members> = view.demand(id).runs.iter().map(number).collect();
    runs.sort_by_cached_key(|(shape, ..)| Reverse(view.nodes.share_of(view[*shape].size.iter())));
    runs
}

/// Greedy: by the policy, then packed, then packed with the members that failed moved.
fn assign_within(
    nodes: &mut Trial,
    mut runs: Vec<Members>,
    within: Option<&Domain>,
) -> Option<Assignments> {
    if let Ok(found) = assign_in_order(nodes.nested(), &runs, Search { within, pack: false }) {
        return Some(found);
    }
    if matches!(runs[..], [(shape, ..)] if !nodes[shape].has_peer_rules()) {
        // Equal members that do not mind each other fit in any order or in none.
        return None;
    }
    let packed = Search { within, pack: true };
    match assign_in_order(nodes.nested(), &runs, packed) {
        Ok(found) => return Some(found),
        Err(0) => runs.rotate_left(1),
        Err(failed) => runs[..=failed].rotate_right(1),
    }
    assign_in_order(nodes.nested(), &runs, packed).ok()
}

/// On failure, the index of the run that found no node.
fn assign_in_order(
    mut nodes: Trial,
    runs: &[Members],
    search: Search,
) -> Result<Assignments, usize> {
    let mut found = Vec::new();
    for (index, &(shape, count, _)) in runs.iter().enumerate() {
        for _ in 0..count {
            found.push(nodes.assign(shape, search).ok_or(index)?);
        }
    }
    Ok(in_demand_order(runs, &found))
}

fn indices(runs: &[Members]) -> impl Iterator<Item = usize> {
    runs.iter().flat_map(|&(_, count, first)| first..first + count as usize)
}

/// `found` lists the members as `runs` does.
pub(crate) fn in_demand_order(runs: &[Members], found: &[Assignment]) -> Assignments {
    let mut numbered: Vec<_> = indices(runs).zip(found).collect();
    numbered.sort_unstable();
    numbered.into_iter().map(|(_, assignment)| *assignment).collect()
}

/// Whether a ticket's members fit these very nodes.
pub(crate) fn fits_on(scene: &mut Scene, id: TicketId, wanted: &[Assignment]) -> bool {
    let (within, mut nodes) = (scene.agenda.demand_of(id).within(), scene.nodes.nested());
    let has_room = wanted.iter().all(|&on| {
        let fits = nodes.suits(on, within) && nodes.lacks(on, Capacity::Unheld).is_none();
        nodes.occupy(on, Sign::Plus);
        fits
    });
    drop(nodes);
    has_room && member_order(scene, id, wanted).is_some()
}

/// An order of the members in which the ports, affinity and spread of each hold, given
/// those before it: the largest first, or another that the search could have tried.
pub(crate) fn member_order(
    scene: &mut Scene,
    id: TicketId,
    found: &[Assignment],
) -> Option<Vec<usize>> {
    let largest_first = largest_first(scene.view(), id);
    let mut orders = (0..=largest_first.len()).map(|failed| {
        let mut runs = largest_first.clone();
        match failed {
            0 => {}
            _ if failed == runs.len() => runs.rotate_left(1),
            _ => runs[..=failed].rotate_right(1),
        }
        indices(&runs).collect::<Vec<_>>()
    });
    orders.find(|order| {
        let mut nodes = scene.nodes.nested();
        order.iter().map(|index| found[*index]).all(|on| {
            !nodes[on.1].has_peer_rules() || {
                nodes.prepare(on.1);
                let is_allowed = nodes.peers_allow(on);
                nodes.count_peer(on, Sign::Plus);
                is_allowed
            }
        })
    })
}
