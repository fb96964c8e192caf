//! Reservations, which keep small work from starving large.
//!
//! A ticket that has waited reserves only when something is about to overtake
//! it, so a plain backlog, which is served in order anyway, reserves nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use super::gang::{self, Members};
use super::precedence::{ends_before, goes_before, is_older, is_pressing};
use super::view::{Scene, View};
use super::{fit, gate};
use crate::engine::agenda::{Block, LineKind};
use crate::engine::api::{Domain, Time};
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::ledger::QuotaOwner;
use crate::engine::nodes::{Capacity, Node, Nodes, Search, Trial};
use crate::policy::ratio;
use crate::resource::{Kind, Total};

/// How many nodes of a group are compared, beyond one for each member.
const SPARE_CANDIDATES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReserveReason {
    InTurn,
    /// It also displaces the reservations of newer work.
    Overdue,
    /// The same, and what was placed before this time is taken never to end.
    Move {
        placed_before: Time,
    },
}

pub(crate) struct Reservation {
    pub hold: Hold,
    pub displaced: Vec<HoldId>,
}

/// Why a ticket cannot reserve.
pub(crate) enum Refusal {
    /// This leaf, user or group has its one reservation.
    Taken(QuotaId),
    /// It would not fit even the empty cluster or quota.
    TooLarge,
    NoNodes,
    NoSlot(QuotaId),
}

/// Whether `next` may start before a starving ticket without that one reserving first.
pub(crate) fn may_pass(view: View, next: TicketId, starving: TicketId) -> bool {
    let has_waited = view[next].waited || !is_older(view, starving, next);
    let is_its_turn = has_waited && view.agenda.precedes(next, starving);
    (is_its_turn && !is_pressing(view, starving)) || goes_before(view, next, starving)
}

/// What a reservation would be for. A gated application is tried last, so it is overtaken even when it fits.
pub(crate) fn starving_block(scene: &mut Scene, id: TicketId) -> Option<Block> {
    let is_gated = scene.view().app_of(id).is_gated();
    fit::attempt(scene, id).err().or(is_gated.then_some(Block::Nodes))
}

/// For a ticket that was just blocked: `Ok` is a reservation to make, and `Err` that it gives its own up.
pub(crate) fn revise(
    scene: &mut Scene,
    id: TicketId,
    mut block: Block,
) -> Option<Result<Reservation, ()>> {
    let own = scene.holds.of(id).map(|hold| &scene.holds[hold]);
    let wants_more = match own {
        Some(hold) if hold.is_firm() => false,
        Some(Hold { assignments, quotas, .. }) => {
            if matches!(block, Block::Slots(_))
                || is_too_large(scene.view(), id)
                || (!assignments.is_empty() && gang::member_order(scene, id, assignments).is_none())
            {
                return Some(Err(()));
            }
            if let Block::Gate(_) = block {
                // The gate hides what else it lacks.
                block = starving_block(scene, id).unwrap_or(block);
            }
            match block {
                Block::Quota(quota, _) => !quotas.contains(&quota),
                Block::Nodes | Block::Room(_) => assignments.is_empty(),
                _ => false,
            }
        }
        None => {
            block == Block::Nodes
                && is_pressing(scene.view(), id)
                && scene.agenda.is_in(LineKind::Starving, id)
        }
    };
    // If it cannot have all, it keeps none: quota would idle for work that may never get its nodes.
    wants_more.then(|| plan(scene, id, block, ReserveReason::InTurn).map_err(|_| ()))
}

/// Whether it could not start even when all of the partition's own work had ended.
fn is_too_large(view: View, id: TicketId) -> bool {
    let (app, need, totals) = (view.app_of(id), view.need(id), view.nodes.totals());
    let is_above_max = |it: &QuotaId| view[*it].max.iter().any(|(kind, max)| need.get(kind) > max);
    let is_above_nodes = |(kind, amount): (Kind, i128)| {
        let nodes = view.nodes.all().iter().map(|(_, node)| node).filter(|node| node.schedulable);
        amount > totals.schedulable.capacity.get(kind) - totals.foreign.get(kind)
            && amount > nodes.map(|node| node.room(Capacity::WhenEmpty, kind).max(0)).sum()
    };
    app.quotas.iter().any(is_above_max)
        || (!view.has_pinned_member(id) && need.iter().any(is_above_nodes))
        || (app.is_gated()
            && gate::block(view, view[id].app, Passage::Admission).is_some_and(|it| it.never))
}

/// Whether a node would have room for its part of a hold once its own allocations had ended.
pub(crate) fn can_be_met_on(nodes: &Nodes, hold: &Hold, node: NodeId) -> bool {
    let here = || hold.assignments.iter().copied().filter(|(on, _)| *on == node);
    let need = nodes.size_of(here().map(|(_, shape)| shape));
    here().all(|on| nodes.suits(on, hold.within.as_ref()))
        && need.iter().all(|(kind, amount)| amount <= nodes[node].room(Capacity::WhenEmpty, kind))
}

fn displaces(view: View, id: TicketId, hold: HoldId, reason: ReserveReason) -> bool {
    view[hold].reserver().is_some_and(|owner| {
        goes_before(view, id, owner)
            || (reason != ReserveReason::InTurn
                && is_older(view, id, owner)
                && !goes_before(view, owner, id)
                && !is_pressing(view, owner))
    })
}

pub(crate) fn plan(
    scene: &mut Scene,
    id: TicketId,
    block: Block,
    reason: ReserveReason,
) -> Result<Reservation, Refusal> {
    let view = scene.view();
    let counted_by = match block {
        Block::Slots(quota) => return Err(Refusal::NoSlot(quota)),
        Block::Quota(quota, _) if view[quota].owner != QuotaOwner::Queue => quota,
        _ => view.leaf_of(id).quota,
    };
    let rival = view.holds[counted_by].reservation.filter(|it| Some(*it) != view.holds.of(id));
    if rival.is_some_and(|rival| !displaces(view, id, rival, reason)) {
        return Err(Refusal::Taken(counted_by));
    }
    if is_too_large(view, id) {
        return Err(Refusal::TooLarge);
    }
    let mut assignments = choose_nodes(&mut scene.trial(), id, reason)?;
    let view = scene.view();
    let (own, need, mut quotas) = (view.hold_of(id), view.need(id), view.app_of(id).quotas.clone());
    if let Block::Quota(..) = block {
        // Nodes, and quota that others could use, would stand idle while it waits for its own.
        assignments.clear();
        quotas.retain(|quota| {
            own.is_some_and(|own| own.quotas.contains(quota))
                || fit::lacks_quota(view, id, *quota, &need).is_some()
        });
    }
    // A reservation that it outranks can stay, since that yields to it anyway.
    let is_in_the_way = |owner| owner != id && !goes_before(view, id, owner);
    let beside = assignments.iter().flat_map(|(node, _)| view.holds.on(*node)).copied();
    let beside = beside.filter(|hold| view[*hold].reserver().is_some_and(is_in_the_way));
    let mut seen = HashSet::default();
    let displaced = rival.into_iter().chain(beside).filter(|hold| seen.insert(*hold)).collect();
    let kind = HoldKind::Reservation { ticket: id, counted_by, since: view.cx.now };
    Ok(Reservation { hold: Hold { quotas, ..hold_for(view, id, kind, assignments) }, displaced })
}

/// A hold of all that a ticket needs. The writer numbers it.
pub(crate) fn hold_for(view: View, id: TicketId, kind: HoldKind, assignments: Assignments) -> Hold {
    Hold {
        kind,
        app: Some(view[id].app),
        sequence: 0,
        assignments,
        within: view.demand(id).within().cloned(),
        need: view.need(id),
        quotas: view.app_of(id).quotas.clone(),
        met_at: Default::default(),
    }
}

/// The reservations that must count as newer than this ticket's, oldest first. Otherwise, between
/// fences, rank and age together could make a ring of reservations that each wait for the next.
pub(crate) fn outranked_by(view: View, id: TicketId) -> Vec<HoldId> {
    let is_outranked = |hold: &Hold| hold.reserver().is_some_and(|it| goes_before(view, id, it));
    let outranked = view.holds.all().iter().filter(|(_, hold)| is_outranked(hold));
    let mut outranked: Vec<_> = outranked.map(|(id, _)| id).collect();
    outranked.sort_unstable_by_key(|hold| view[*hold].sequence);
    let own = view.hold_of(id).map(|own| own.sequence);
    let any_is_older = outranked.first().is_some_and(|it| Some(view[*it].sequence) < own);
    if any_is_older { outranked } else { Vec::new() }
}

/// The nodes that are nearest to having room for each member.
fn choose_nodes(
    scene: &mut Scene,
    id: TicketId,
    reason: ReserveReason,
) -> Result<Assignments, Refusal> {
    for &(shape, _) in &scene.agenda.demand_of(id).runs {
        scene.nodes.prepare(shape);
        if !scene.nodes.may_ever_fit(&scene.nodes[shape]) {
            return Err(Refusal::TooLarge);
        }
    }
    let (view, mut lasting) = (scene.view(), HashMap::default());
    if let ReserveReason::Move { placed_before: time } = reason {
        lasting = placed_before(view, time);
        if view.hold_of(id).is_some_and(|hold| fits_beside(view, hold, lasting.clone())) {
            return Err(Refusal::NoNodes);
        }
    }
    let (mut lifted, mut taken) = (Vec::new(), HashSet::default());
    for hold in view.holds.reserved() {
        match view[hold].ticket() == Some(id) || displaces(view, id, hold, reason) {
            true => lifted.extend(&view[hold].assignments),
            false => taken.extend(view[hold].assignments.iter().map(|(node, _)| *node)),
        }
    }
    let runs = gang::largest_first(view, id);
    scene.nodes.lift(lifted);
    // The domains with the most free room are the soonest met; the whole cluster comes last.
    let mut sites = gang::sites(scene.view(), id, Capacity::WhenEmpty);
    sites.reverse();
    sites.sort_by_key(Option::is_none);
    let mut choose =
        |within| choose_within(scene.nodes.nested(), &runs, within, &taken, lasting.clone());
    sites.iter().find_map(|within| choose(within.as_ref())).ok_or(Refusal::NoNodes)
}

/// By node, what has run since before `time` and has declared no end.
fn placed_before(view: View, time: Time) -> HashMap<NodeId, Total> {
    let mut old: HashMap<NodeId, Total> = HashMap::default();
    for (id, ask) in view.ledger.asks().iter() {
        if let Some(placement) = ask.placement().filter(|placement| placement.since < time)
            && placement.releasing.is_none()
            && view[ask.app].deadline.is_none()
        {
            old.entry(placement.node).or_default().add(view.size(id).iter());
        }
    }
    old
}

fn fits_beside(view: View, hold: &Hold, mut used: HashMap<NodeId, Total>) -> bool {
    hold.assignments.iter().all(|&(node, shape)| {
        let used = used.entry(node).or_default();
        let lacks =
            view[shape].lacks(|kind| view[node].room(Capacity::WhenEmpty, kind) - used.get(kind));
        used.add(view[shape].size.iter());
        lacks.is_none()
    })
}

/// `lasting` starts as the room on each node that it cannot count on.
fn choose_within(
    mut nodes: Trial,
    runs: &[Members],
    within: Option<&Domain>,
    taken: &HashSet<NodeId>,
    mut lasting: HashMap<NodeId, Total>,
) -> Option<Assignments> {
    let mut chosen = Vec::new();
    for &(shape, count, _) in runs {
        let could_hold = |nodes: &Nodes, lasting: &HashMap<NodeId, Total>, id: NodeId| {
            let lasting = |kind| lasting.get(&id).map_or(0, |lasting| lasting.get(kind));
            let room = |node: &Node, kind| node.room(Capacity::WhenEmpty, kind) - lasting(kind);
            !taken.contains(&id) && nodes.check_with((id, shape), within, room).is_ok()
        };
        let (end, wanted) = (chosen.len() + count as usize, count as usize + SPARE_CANDIDATES);
        let mut candidates =
            nodes.emptiest(shape, within, wanted, |nodes, id| could_hold(nodes, &lasting, id));
        candidates.extend(nodes.find(shape, Search { within, pack: false }));
        let mut nearest: BinaryHeap<_> =
            candidates.into_iter().map(|node| nearness(&nodes, (node, shape))).collect();
        while chosen.len() < end {
            let entry @ Reverse((_, node)) = nearest.pop()?;
            if !could_hold(&nodes, &lasting, node) {
                continue;
            }
            if entry == nearness(&nodes, (node, shape)) {
                nodes.occupy((node, shape), Sign::Plus);
                lasting.entry(node).or_default().add(nodes[shape].size.iter());
                chosen.push((node, shape));
            }
            nearest.push(nearness(&nodes, (node, shape)));
        }
    }
    Some(gang::in_demand_order(runs, &chosen))
}

/// Greater for a node that must free a smaller part of itself.
fn nearness(nodes: &Nodes, (id, shape): Assignment) -> Reverse<(u64, NodeId)> {
    let short = |(kind, amount): (Kind, i128)| {
        let lacking = (amount - nodes[id].room(Capacity::AfterReleases, kind)).max(0);
        ratio(lacking, nodes[id].capacity.amount(kind)).to_bits()
    };
    Reverse((nodes[shape].size.iter().map(short).max().unwrap_or(0), id))
}

/// The owner of a reservation whose room a ticket is about to borrow.
pub(crate) fn backfilled(view: View, id: TicketId, found: &[Assignment]) -> Option<AppId> {
    view.demand(id).run_time?;
    let mut holds = found.iter().flat_map(|(node, _)| view.holds.on(*node)).copied();
    let is_lent = |hold: &HoldId| {
        view[*hold].reserver().is_some_and(|owner| owner != id) && ends_before(view, id, *hold)
    };
    view[holds.find(is_lent)?].app
}
