//! Finds a node for each member of some work, all at once.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use super::close;
use super::packing::{self, Members};
use super::sites::{self, Tier};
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
    if let ([(shape, ..), ..], Site::OneDomain(_)) = (&runs[..], &demand.site)
        && !scene.nodes[*shape].has_peer_rules()
    {
        // On a full cluster this spares a look at each domain.
        scene.nodes.find(*shape, Search::default())?;
    }
    sites::closest(scene, id, Capacity::Unheld, |scene, Tier { sites, below }| {
        sites.iter().find_map(|within| {
            let within = within.as_ref();
            if within.is_some()
                && !runs.iter().all(|run| has_room_for(&mut scene.nodes, run, within))
            {
                return None;
            }
            let close =
                (!below.is_empty()).then(|| close::assign(&mut scene.nodes, &runs, within, below));
            let close = close.flatten().map(|found| in_demand_order(&runs, &found));
            // Its peers must allow it in an order in which it can start.
            let close = close.filter(|it| {
                !scene.view().has_peer_rules(id) || member_order(scene, id, it).is_some()
            });
            let nodes = &mut scene.nodes;
            close.or_else(|| assign_within(nodes, runs.clone(), within)).or_else(|| {
                // Equal members that do not mind each other have been tried in every way.
                (demand.is_gang && runs.len() > 1 && packing::applies(nodes, &runs)).then(|| {
                    Some(in_demand_order(&runs, &packing::assign(nodes, &runs, within)?))
                })?
            })
        })
    })
}

/// A quick look at a domain, which errs on the side of yes and changes nothing.
fn has_room_for(nodes: &mut Trial, &(shape, count, _): &Members, within: Option<&Domain>) -> bool {
    let mut homeless = i128::from(count);
    nodes.visit_suitable((shape, within), true, |nodes, node| {
        let room = |kind| nodes[node].unused(Capacity::Unheld, kind);
        homeless -= nodes[shape].size.iter().map(|(kind, it)| room(kind) / it).min().unwrap_or(0);
        if homeless > 0 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    homeless <= 0 || nodes[shape].has_share()
}

/// The parts go before the other members, each with its runs together.
pub(crate) fn largest_first(view: View, id: TicketId) -> Vec<Members> {
    let mut next = 0;
    let number = |&(shape, count): &(ShapeId, u32)| {
        next += count as usize;
        (shape, count, next - count as usize)
    };
    let mut runs: Vec<Members> = view.demand(id).runs.iter().map(number).collect();
    runs.sort_by_cached_key(|(shape, ..)| {
        let shape = &view.nodes[*shape];
        let part = shape.constraints.part.as_ref();
        (part.is_none(), part, Reverse(view.nodes.share_of(shape.size.iter())))
    });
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
    let (mut found, mut index) = (Vec::new(), 0);
    for part in sites::by_part(&nodes, runs) {
        found.extend(sites::assign_part(&mut nodes, part, search).ok_or(index)?);
        index += part.len();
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
