//! Reservations, which keep small work from starving large.
//!
//! A ticket that has waited reserves only when something is about to overtake
//! it, so a plain backlog, which is served in order anyway, reserves nothing.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::harm::{Need, Start};
use super::loans::Terms;
use super::precedence::{goes_before, is_older, is_pressing};
use super::view::{Scene, View};
use super::{fit, gate, soonest, stuck};
use crate::engine::agenda::{Block, LineKind};
use crate::engine::api::Time;
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::ledger::QuotaOwner;
use crate::engine::nodes::{Capacity, Nodes};
use crate::resource::Kind;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ReserveReason {
    InTurn,
    /// It also displaces the reservations of newer work.
    Overdue,
}

pub(crate) struct Reservation {
    pub hold: Hold,
    pub displaced: Vec<HoldId>,
}

/// Why a ticket cannot reserve.
pub(crate) enum Refusal {
    /// It need not, as long as so much is left.
    Unharmed(Block, Vec<Need>),
    /// This queue, user or group has all the reservations that it may.
    Taken(QuotaId),
    /// It would not fit even the empty cluster or quota.
    TooLarge,
    NoNodes,
    NoSlot(QuotaId),
    /// An overdue claim at this gate goes first.
    Claimed(QueueId),
}

/// Whether `next` may start before a starving ticket without that one reserving first.
fn may_pass(view: View, next: TicketId, starving: TicketId) -> bool {
    let has_waited = view[next].waited || !is_older(view, starving, next);
    let is_its_turn = has_waited && view.agenda.precedes(next, starving);
    (is_its_turn && !is_pressing(view, starving)) || goes_before(view, next, starving)
}

/// What the first starving ticket does before `next` starts. `None` is that it lets it.
pub(crate) fn in_turn(
    scene: &mut Scene,
    id: TicketId,
    (next, start): (TicketId, &Start),
) -> Option<Result<Reservation, Refusal>> {
    let block = (!may_pass(scene.view(), next, id)).then(|| starving_block(scene, id))??;
    Some(match start.spares(scene.view(), id, block) {
        Some(needs) => Err(Refusal::Unharmed(block, needs)),
        None => plan(scene, id, block, ReserveReason::InTurn),
    })
}

/// What a reservation would be for. A gated application is tried last, so it is overtaken even when it fits.
pub(crate) fn starving_block(scene: &mut Scene, id: TicketId) -> Option<Block> {
    let view = scene.view();
    if let Some(parked_for @ (Block::Nodes | Block::Room(_))) = view.agenda.block_of(id) {
        return fit::lacks_limit(view, id, &view.need(id), Terms::Nothing).or(Some(parked_for));
    }
    let is_gated = view.app_of(id).is_gated();
    fit::attempt(scene, id, Terms::Nothing).err().or(is_gated.then_some(Block::Nodes))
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
            if matches!(block, Block::Slots(_) | Block::Claimed(_))
                || is_too_large(scene.view(), id)
                || (!assignments.is_empty() && soonest::is_shut_out(scene, id, assignments))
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
    let (need, totals) = (view.need(id), view.nodes.totals());
    let is_above_nodes = |(kind, amount): (Kind, i128)| {
        let nodes = view.nodes.all().iter().map(|(_, node)| node).filter(|node| node.schedulable);
        amount > totals.schedulable.capacity.get(kind)
            || amount > totals.schedulable.capacity.get(kind) - totals.foreign.get(kind)
                && amount > nodes.map(|node| node.unused(Capacity::WhenEmpty, kind).max(0)).sum()
    };
    stuck::is_above_a_max(view, id)
        || (!view.has_pinned_member(id) && need.iter().any(is_above_nodes))
        || (view.app_of(id).is_gated()
            && gate::block(view, view[id].app, Passage::Admission).is_some_and(|it| it.never))
}

/// Whether a node would have room for its part of a hold once its own allocations had ended.
pub(crate) fn can_be_met_on(nodes: &Nodes, hold: &Hold, node: NodeId) -> bool {
    let here = || hold.assignments.iter().copied().filter(|(on, _)| *on == node);
    let need = nodes.size_of(here().map(|(_, shape)| shape));
    here().all(|on| nodes.suits(on, hold.within.as_ref()))
        && need.iter().all(|(kind, amount)| amount <= nodes[node].unused(Capacity::WhenEmpty, kind))
        && nodes.gpus_fit_when_empty(node, here().map(|(_, shape)| shape))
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
        Block::Claimed(gate) => return Err(Refusal::Claimed(gate)),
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
    let (own, need, mut quotas) = (view.hold_of(id), view.need(id), view.app_of(id).quotas.clone());
    // Nodes, and quota that others could use, would stand idle while it waits for its own.
    let lacks_quota = matches!(block, Block::Quota(..));
    quotas.retain(|quota| {
        !lacks_quota
            || own.is_some_and(|own| own.quotas.contains(quota))
            || fit::lacks_quota(view, id, *quota, &need, Terms::Nothing).is_some()
    });
    let rivals = make_way(view, id, (&quotas, rival), reason)?;
    let (_, mut assignments) = choose_nodes(scene, id, reason)?;
    assignments.retain(|_| !lacks_quota);
    let view = scene.view();
    let since = match view.hold_of(id).map(|own| own.kind) {
        Some(HoldKind::Reservation { since, .. }) => since,
        _ => view.cx.now,
    };
    let kind = HoldKind::Reservation { ticket: id, counted_by, since };
    Ok(reservation(view, id, Hold { quotas, ..hold_for(view, id, kind, assignments) }, rivals))
}

/// The reservations that must end, so that no queue or group has more than half a turn of them.
/// That bounds the idle room, and what a start has to mind.
fn make_way(
    view: View,
    id: TicketId,
    (quotas, rival): (&[QuotaId], Option<HoldId>),
    reason: ReserveReason,
) -> Result<Vec<HoldId>, Refusal> {
    let mut rivals = Vec::from_iter(rival);
    for &quota in quotas {
        let all = &view.holds[quota].reservations;
        let mut ending = rivals.iter().copied().chain(view.holds.of(id));
        if all.len() >= view.cx.limits.turn / 2 && !ending.any(|it| all.contains(&it)) {
            let standing = |hold: &HoldId| {
                let owner = view[*hold].reserver()?;
                Some((
                    view.demand(owner).priority,
                    Reverse(view.waiting_since(owner)),
                    Reverse(view[*hold].sequence),
                ))
            };
            let yielding = all.iter().copied().filter(|it| displaces(view, id, *it, reason));
            rivals.push(yielding.min_by_key(standing).ok_or(Refusal::Taken(quota))?);
        }
    }
    Ok(rivals)
}

fn reservation(view: View, id: TicketId, hold: Hold, rivals: Vec<HoldId>) -> Reservation {
    // A reservation that it outranks can stay, since that yields to it anyway.
    let is_in_the_way = |owner| owner != id && !goes_before(view, id, owner);
    let beside = hold.assignments.iter().flat_map(|(node, _)| view.holds.on(*node)).copied();
    let beside = beside.filter(|hold| view[*hold].reserver().is_some_and(is_in_the_way));
    let mut seen = HashSet::default();
    let displaced = rivals.into_iter().chain(beside).filter(|hold| seen.insert(*hold)).collect();
    Reservation { hold, displaced }
}

/// The same reservation on other nodes, if its owner can start sooner there.
pub(crate) fn moved(scene: &mut Scene, id: TicketId, reason: ReserveReason) -> Option<Reservation> {
    let (moment, assignments) = choose_nodes(scene, id, reason).ok()?;
    let view = scene.view();
    let own = view.hold_of(id)?;
    let hold =
        Hold { assignments, outlook: Default::default(), spare: Default::default(), ..own.clone() };
    (moment < soonest::moment_on(view, id, &own.assignments))
        .then(|| reservation(view, id, hold, Vec::new()))
}

fn choose_nodes(
    scene: &mut Scene,
    id: TicketId,
    reason: ReserveReason,
) -> Result<(Time, Assignments), Refusal> {
    for &(shape, _) in &scene.agenda.demand_of(id).runs {
        scene.nodes.prepare(shape);
        if !scene.nodes.may_ever_fit(&scene.nodes[shape]) {
            return Err(Refusal::TooLarge);
        }
    }
    let Scene { ledger, holds, agenda, cx, .. } = *scene;
    let is_taken = |nodes: &Nodes, node: NodeId| {
        let view = View { nodes, ledger, holds, agenda, cx };
        let is_anothers = |hold: &HoldId| {
            view[*hold].reserver().is_some_and(|owner| owner != id)
                && !displaces(view, id, *hold, reason)
        };
        holds.on(node).iter().any(is_anothers)
    };
    soonest::choose(scene, id, &is_taken).ok_or(Refusal::NoNodes)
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
        outlook: Default::default(),
        spare: Default::default(),
    }
}

/// The reservations that must count as newer than this ticket's, oldest first. Otherwise, between
/// fences, rank and age together could make a ring of reservations that each wait for the next.
pub(crate) fn outranked_by(view: View, id: TicketId) -> Vec<HoldId> {
    let is_outranked =
        |it: &HoldId| view[*it].reserver().is_some_and(|it| goes_before(view, id, it));
    let rivals = view.holds.reserved_in(&view.app_of(id).quotas);
    let mut outranked: Vec<_> = rivals.into_iter().filter(is_outranked).collect();
    outranked.sort_unstable_by_key(|hold| view[*hold].sequence);
    let own = view.hold_of(id).map(|own| own.sequence);
    let any_is_older = outranked.first().is_some_and(|it| Some(view[*it].sequence) < own);
    if any_is_older { outranked } else { Vec::new() }
}
