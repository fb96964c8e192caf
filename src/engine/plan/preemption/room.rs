//! The search for nodes and quota that victims could free for a ticket.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::scope::{Severity, committed};
use super::victims::{Candidate, Pass, Unit, VictimSet, has_any_of};
use crate::engine::api::Domain;
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::nodes::{Capacity, Nodes, Search, Trial};
use crate::engine::plan::gang::{self, Members};
use crate::engine::plan::precedence::quota_held;
use crate::engine::plan::view::{Scene, View};
use crate::resource::{Kind, Total};

/// How many nodes with an equally bad worst victim are compared.
const TIES_COMPARED: usize = 64;

type Kinds = SmallVec<[Kind; 4]>;
/// The worst victim, and how many there are.
type Cost = (Option<Severity>, usize);

/// What stays the same while nodes are found for one ticket's members.
struct Goal<'a> {
    ticket: TicketId,
    need: &'a Total,
    within: Option<&'a Domain>,
    /// Nodes whose room is coming free already.
    freeing: &'a [NodeId],
    /// Reserved nodes, where what victims free would go to the reservation.
    closed: &'a HashSet<NodeId>,
}

/// A node for each member, once the victims that this adds to `set` have gone.
pub(super) fn make_room(
    scene: &mut Scene,
    set: &mut VictimSet,
    id: TicketId,
    need: &Total,
) -> Option<Assignments> {
    let view = scene.view();
    let binds = |hold: HoldId| !view[hold].is_firm() && !set.scope.overrides(view, hold, id);
    for &quota in &view.app_of(id).quotas {
        for (kind, max) in view[quota].max.iter().filter(|(kind, _)| need.get(*kind) > 0) {
            let has_reservations =
                view.holds[quota].total.get(kind) > view.holds[quota].firm.get(kind);
            let reserved = if has_reservations { quota_held(view, quota, kind, binds) } else { 0 };
            if reserved > 0 && committed(view, quota, kind, id) + reserved + need.get(kind) > max {
                return None;
            }
        }
    }
    let held = view.firm_hold_of(id).map(|own| own.assignments.clone()).unwrap_or_default();
    let (mut lifted, mut closed) = (held.to_vec(), HashSet::default());
    for hold in view.holds.reserved() {
        match binds(hold) {
            true => closed.extend(view[hold].assignments.iter().map(|(node, _)| *node)),
            false => lifted.extend(&view[hold].assignments),
        }
    }
    if view.nodes.has_terms() && view.pinned_shape(id).is_none() {
        set.anchors = anchors_of_others(view, id);
    }
    coming_and_going(view, id).into_iter().for_each(|(on, sign)| scene.nodes.count_peer(on, sign));
    scene.nodes.lift(lifted);

    let goal = Goal {
        ticket: id,
        need,
        within: scene.agenda.demand_of(id).within(),
        freeing: &[],
        closed: &closed,
    };
    if !held.is_empty() && quota_short(scene.view(), set, &goal).is_empty() {
        let mut nodes = scene.nodes.nested();
        if held.iter().all(|on| assign_to(&mut nodes, *on, goal.within)) {
            return Some(held);
        }
    }
    let view = scene.view();
    let vacating = view.nodes.totals().vacating.counts().keys().copied();
    let freeing: Vec<NodeId> = held.iter().map(|(node, _)| *node).chain(vacating).collect();
    let runs = gang::largest_first(view, id);
    // The domain that is held comes first, then those with the most free room.
    let mut sites = gang::sites(view, id, Capacity::WhenEmpty);
    let is_held = |domain: &Domain| held.first().is_some_and(|(node, _)| view[*node].is_in(domain));
    sites.reverse();
    sites.sort_by_key(|site| (site.is_none(), !site.as_ref().is_some_and(is_held)));
    sites.iter().find_map(|site| {
        let goal = Goal { within: site.as_ref(), freeing: &freeing, ..goal };
        make_room_in(&mut scene.trial(), set, &goal, &runs)
    })
}

fn room_of_other_preemptors(view: View<'_>, id: TicketId) -> impl Iterator<Item = Assignment> {
    let holds = view.holds.all().iter().map(|(_, hold)| hold);
    holds
        .filter(move |it| it.is_firm() && it.ticket() != Some(id))
        .flat_map(|it| it.assignments.clone())
}

/// The oldest match for each affinity of another preemptor, whose victims would
/// otherwise have gone for nothing.
fn anchors_of_others(view: View, id: TicketId) -> HashSet<AskId> {
    let terms = room_of_other_preemptors(view, id).flat_map(|on| view.nodes.affinities(on));
    let oldest = terms.collect::<HashSet<_>>().into_iter().filter_map(|(counter, domain)| {
        let staying =
            view.nodes.matches_in(counter, domain).filter(|it| !view[it.ask].is_leaving());
        staying.min_by_key(|resident| resident.sequence)
    });
    oldest.map(|resident| resident.ask).collect()
}

/// The ports and labels that are about to leave their nodes, or to come with other preemptors.
fn coming_and_going(view: View, id: TicketId) -> Vec<(Assignment, Sign)> {
    if !view.demand(id).runs.iter().any(|(shape, _)| view[*shape].has_peer_rules()) {
        return Vec::new();
    }
    let going = view.nodes.totals().vacating.counts().keys().flat_map(|node| {
        let leaving = view.nodes[*node].residents.iter().filter(|it| view[it.ask].is_leaving());
        leaving.map(|resident| ((*node, resident.shape), Sign::Minus))
    });
    let coming = room_of_other_preemptors(view, id).map(|on| (on, Sign::Plus));
    going.chain(coming).filter(|((_, shape), _)| view[*shape].has_peer_rules()).collect()
}

fn make_room_in(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: &Goal,
    runs: &[Members],
) -> Option<Assignments> {
    let mut found = Vec::new();
    if !runs
        .iter()
        .all(|&(shape, count, _)| make_room_for(scene, set, goal, (shape, count), &mut found))
        || !free_quota(scene, set, goal)
    {
        set.put_back(scene, 0);
        return None;
    }
    set.spare(scene, 0, |scene, set, unit| {
        quota_short(scene.view(), set, goal).is_empty() && reassign(scene, goal, unit, &mut found)
    });
    Some(gang::in_demand_order(runs, &found))
}

fn fits_soon(nodes: &Nodes, on: Assignment) -> bool {
    nodes.lacks(on, Capacity::AfterReleases).is_none() && nodes.peers_allow(on)
}

/// Puts a member on a node, if it needs no further victim there.
fn assign_to(nodes: &mut Trial, on: Assignment, within: Option<&Domain>) -> bool {
    nodes.prepare(on.1);
    nodes.check(on, within, Capacity::AfterReleases).map(|()| nodes.occupy(on, Sign::Plus)).is_ok()
}

/// Puts a member where it needs no further victim. Drops the nodes of `freeing` that have no room.
fn assign(
    nodes: &mut Trial,
    shape: ShapeId,
    within: Option<&Domain>,
    freeing: &mut &[NodeId],
) -> Option<Assignment> {
    while let Some((&node, rest)) = freeing.split_first() {
        if assign_to(nodes, (node, shape), within) {
            return Some((node, shape));
        }
        *freeing = rest;
    }
    nodes.assign(shape, Search { within, pack: false })
}

fn make_room_for(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: &Goal,
    (shape, count): (ShapeId, u32),
    found: &mut Vec<Assignment>,
) -> bool {
    let (end, mut freeing, mut cheapest) =
        (found.len() + count as usize, goal.freeing, BinaryHeap::new());
    while found.len() < end {
        if let Some(on) = assign(&mut scene.nodes, shape, goal.within, &mut freeing) {
            found.push(on);
            continue;
        }
        if cheapest.is_empty() {
            cheapest = cheapest_nodes(scene, set, goal, shape, end - found.len());
        }
        let Some(Reverse((expected, node))) = cheapest.pop() else { return false };
        let before = set.units.len();
        // Earlier members have changed what this node costs.
        let Some(cost) = clear_node(scene, set, (node, shape)) else { continue };
        if cost <= expected {
            scene.nodes.occupy((node, shape), Sign::Plus);
            found.push((node, shape));
        } else {
            set.put_back(scene, before);
        }
        cheapest.push(Reverse((cost, node)));
    }
    true
}

fn cheapest_nodes(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: &Goal,
    shape: ShapeId,
    members: usize,
) -> BinaryHeap<Reverse<(Cost, NodeId)>> {
    let mut found = BinaryHeap::new();
    let Some(mildest) = set.scope.mildest else { return found };
    let shortlist = scene.nodes.shortlist(&scene.nodes[shape], goal.within);
    let (mut best, mut ties) = (None, 0);
    for node in shortlist.map_or_else(|| scene.nodes.all().ids(), |few| few.to_vec()) {
        let has_enough_ties = ties >= members - 1 + TIES_COMPARED;
        if has_enough_ties && best <= Some(mildest) {
            break;
        }
        let is_bounded = members == 1 || has_enough_ties;
        let is_better = |it: Severity| {
            best.is_none_or(|best| !is_bounded || it < best || (it == best && !has_enough_ties))
        };
        if !might_clear(&scene.nodes, set, (node, shape), is_better)
            || !scene.nodes.suits((node, shape), goal.within)
            || goal.closed.contains(&node)
        {
            continue;
        }
        let before = set.units.len();
        let Some(cost) = clear_node(scene, set, (node, shape)) else { continue };
        set.put_back(scene, before);
        found.push(Reverse((cost, node)));
        let worst = cost.0.unwrap_or(mildest);
        if best.is_none_or(|best| worst < best) {
            (best, ties) = (Some(worst), 0);
        }
        ties += usize::from(best == Some(worst));
    }
    found
}

/// A quick look at a node, which errs on the side of yes.
fn might_clear(
    nodes: &Nodes,
    set: &VictimSet,
    (node, shape): Assignment,
    is_allowed: impl Fn(Severity) -> bool,
) -> bool {
    nodes[shape].size.iter().all(|(kind, amount)| {
        let mut short = amount - nodes[node].room(Capacity::AfterReleases, kind);
        let residents = nodes[node].residents.iter();
        let mut allowed = residents.filter(|it| set.scope.severity(it).is_some_and(&is_allowed));
        short <= 0
            || (set.scope.most(kind).is_none_or(|most| short <= most)
                && allowed.any(|resident| {
                    short -= nodes[resident.shape].size.amount(kind);
                    short <= 0
                }))
    })
}

/// Takes the victims that one member needs on a node, or none.
fn clear_node(
    scene: &mut Scene,
    set: &mut VictimSet,
    on @ (node, shape): Assignment,
) -> Option<Cost> {
    let (before, residents) = (set.units.len(), scene.nodes[node].residents.iter());
    let mut candidates: Vec<Candidate> = residents.filter_map(|it| set.candidate(it)).collect();
    candidates.sort_unstable();
    let lacking = |nodes: &Nodes| -> Kinds {
        let size = &nodes[shape].size;
        size.kinds()
            .filter(|it| nodes[node].room(Capacity::AfterReleases, *it) < size.amount(*it))
            .collect()
    };
    let short = lacking(&scene.nodes);
    for (pass, (.., ask)) in
        Pass::BOTH.into_iter().flat_map(|pass| candidates.iter().map(move |it| (pass, *it)))
    {
        let (view, lacking) = (scene.view(), lacking(&scene.nodes));
        let has_conflict = !view.nodes.peers_allow(on);
        if lacking.is_empty() && !has_conflict {
            break;
        }
        if has_any_of(view, ask, &lacking)
            || (has_conflict && view[view[ask].shape].has_peer_rules())
        {
            set.take(scene, ask, pass, &short);
        }
    }
    if !fits_soon(&scene.nodes, on) {
        set.put_back(scene, before);
        return None;
    }
    set.spare(scene, before, |scene, _, _| fits_soon(&scene.nodes, on));
    let units = &set.units[before..];
    Some((
        units.iter().map(|unit| unit.severity).max(),
        units.iter().map(|unit| unit.asks.len()).sum(),
    ))
}

/// The kinds in which some `max` on the ticket's path still has too little room.
fn quota_short(view: View, set: &VictimSet, goal: &Goal) -> Kinds {
    let quotas = view.app_of(goal.ticket).quotas.iter();
    let maxima =
        quotas.flat_map(|id| view.ledger[*id].max.iter().map(|(kind, max)| (*id, kind, max)));
    let short = maxima.filter(|&(quota, kind, max)| {
        let need = goal.need.get(kind);
        need > 0 && committed(view, quota, kind, goal.ticket) - set.gone(quota, kind) + need > max
    });
    short.map(|(_, kind, _)| kind).collect()
}

/// The scope ends at the first full `max`, so any victim in it will do, on any node.
fn free_quota(scene: &mut Scene, set: &mut VictimSet, goal: &Goal) -> bool {
    let short = quota_short(scene.view(), set, goal);
    let mut lacking = short.clone();
    for pass in Pass::BOTH {
        let candidates = set.all_candidates(&scene.nodes).take_while(|_| !lacking.is_empty());
        let mut mildest: BinaryHeap<_> = candidates.map(|(_, it)| Reverse(it)).collect();
        while !lacking.is_empty()
            && let Some(Reverse((.., ask))) = mildest.pop()
        {
            if has_any_of(scene.view(), ask, &lacking) && set.take(scene, ask, pass, &short) {
                lacking = quota_short(scene.view(), set, goal);
            }
        }
    }
    lacking.is_empty()
}

/// Whether the members that a spared unit displaces find other nodes. If not, nothing moves.
fn reassign(scene: &mut Scene, goal: &Goal, unit: &Unit, found: &mut [Assignment]) -> bool {
    let view = scene.view();
    let its_nodes: HashSet<NodeId> = unit.asks.iter().filter_map(|ask| view[*ask].node()).collect();
    let reaches_far = unit.asks.iter().any(|ask| view[view[*ask].shape].has_peer_rules());
    let is_displaced = |(node, shape): Assignment| {
        its_nodes.contains(&node) || (reaches_far && view[shape].has_peer_rules())
    };
    let displaced: Vec<usize> =
        (0..found.len()).filter(|index| is_displaced(found[*index])).collect();
    let (old, nodes) =
        (displaced.iter().map(|index| found[*index]).collect::<Vec<_>>(), &mut scene.nodes);
    old.iter().for_each(|on| nodes.occupy(*on, Sign::Minus));
    let new = old.iter().map_while(|&on| match assign_to(nodes, on, goal.within) {
        true => Some(on),
        false => assign(nodes, on.1, goal.within, &mut { goal.freeing }),
    });
    let new: Vec<Assignment> = new.collect();
    if new.len() < old.len() {
        new.iter().rev().for_each(|on| nodes.occupy(*on, Sign::Minus));
        old.iter().rev().for_each(|on| nodes.occupy(*on, Sign::Plus));
        return false;
    }
    displaced.into_iter().zip(new).for_each(|(index, on)| found[index] = on);
    true
}
