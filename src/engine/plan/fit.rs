//! Whether a ticket can start now, and if not, what holds it.

use super::gang;
use super::gate::Gate;
use super::loans::{self, Terms, keeps_out, quota_kept};
use super::precedence::{goes_before, is_pressing};
use super::view::{Scene, View};
use crate::engine::agenda::{Block, Site};
use crate::engine::api::Domain;
use crate::engine::common::*;
use crate::engine::nodes::{Capacity, Search, Sight};
use crate::resource::{Kind, Total};

/// Scheduling and explanations both call this, so they cannot disagree.
pub(crate) fn attempt(scene: &mut Scene, id: TicketId, terms: Terms) -> Result<Assignments, Block> {
    let view = scene.view();
    let need = view.need(id);
    if let Some(block) = lacks_limit(view, id, &need, terms) {
        return Err(block);
    }
    let free = &view.nodes.totals().schedulable.free;
    if view.demand(id).single().is_none()
        && !view.has_pinned_member(id)
        && let Some((kind, _)) = need.iter().find(|(kind, amount)| free.get(*kind) < *amount)
    {
        return Err(Block::Room(kind));
    }
    let found = find_nodes(scene, id, terms);
    let found = found.filter(|it| scene.nodes.seat_together(it).is_some()).ok_or(Block::Nodes)?;
    claimed_gate(scene.view(), id, &need, terms).map_or(Ok(found), |gate| Err(Block::Claimed(gate)))
}

/// The `maxapplications` or the `max` that holds a ticket.
#[inline]
pub(super) fn lacks_limit(view: View, id: TicketId, need: &Total, terms: Terms) -> Option<Block> {
    let lacks =
        |quota: &QuotaId| Some(Block::Quota(*quota, lacks_quota(view, id, *quota, need, terms)?));
    let out_of_slots = lacks_slot(view, id, terms).map(Block::Slots);
    out_of_slots.or_else(|| view.app_of(id).quotas.iter().find_map(lacks))
}

/// The `maxapplications` that holds a ticket. A reservation keeps a slot if its owner has none.
pub(crate) fn lacks_slot(view: View, id: TicketId, terms: Terms) -> Option<QuotaId> {
    let app = view.app_of(id);
    if app.has_slot {
        return None;
    }
    let keeps_one = |hold: &&HoldId| {
        let owner = view[**hold].reserver().map(|owner| view[owner].app);
        owner.is_some_and(|it| it != view[id].app && !view[it].has_slot)
            && keeps_out(view, **hold, id, terms)
    };
    let is_kept = |id: &&QuotaId| {
        let (quota, holds) = (&view[**id], &view.holds[**id].reservations);
        quota.max_applications != 0
            && quota.running + holds.iter().filter(keeps_one).count() as u64
                >= quota.max_applications
    };
    let full = app.quotas.iter().find(|quota| view[**quota].is_out_of_slots());
    full.or_else(|| app.quotas.iter().find(is_kept)).copied()
}

pub(crate) fn lacks_quota(
    view: View,
    ticket: TicketId,
    id: QuotaId,
    need: &Total,
    terms: Terms,
) -> Option<Kind> {
    let is_short = |&(kind, max): &(Kind, i128)| {
        let spare = max - view[id].used.get(kind) - need.get(kind);
        need.get(kind) > 0
            && spare < view.holds[id].total.get(kind)
            && (spare < 0 || spare < quota_kept(view, id, kind, ticket, terms))
    };
    view[id].max.iter().find(is_short).map(|(kind, _)| kind)
}

/// The gate at which work that was promised nothing would take what a claimant waits for.
fn claimed_gate(view: View, id: TicketId, need: &Total, terms: Terms) -> Option<QueueId> {
    let app = view.app_of(id);
    if !view.ledger.has_claims()
        || app.is_promised()
        || app.has_claim()
        || view.firm_hold_of(id).is_some()
        || is_pressing(view, id)
    {
        return None;
    }
    let is_claimed = |gate: &QueueId| {
        let lacking = view[*gate].gate.claimant.map(|it| view[it].lacking()).unwrap_or_default();
        let is_short = |(kind, claimed): (Kind, i128)| {
            let gate = Gate::at(view, *gate, kind);
            let wanted = gate.taken(Passage::Admission) + claimed + need.get(kind);
            need.get(kind) > 0 && gate.limit().is_some_and(|(_, limit)| wanted > limit)
        };
        lacking.iter().any(is_short) && loans::claim_keeps_out(view, *gate, id, terms)
    };
    view.ledger.path(app.queue).map(|(gate, _)| gate).find(is_claimed)
}

/// Tries the room that nobody holds, then the ticket's own hold and those that let it in.
fn find_nodes(scene: &mut Scene, id: TicketId, terms: Terms) -> Option<Assignments> {
    if scene.holds.all().len() == 0 {
        return gang::assign(scene, id);
    }
    let scene = &mut scene.trial();
    if scene.view().firm_hold_of(id).is_some() {
        return on_cleared(scene, id).or_else(|| beyond_cleared(scene, id));
    }
    let own = held_for(scene, id);
    scene.nodes.see(Sight::Warded);
    ward(scene, id, |view, hold| keeps_out(view, hold, id, terms));
    if own.is_none()
        && let Some(found) = gang::assign(scene, id)
    {
        return Some(found);
    }
    if let Some(on) = (terms == Terms::All).then(|| any_reserved(scene, id)).flatten() {
        return Some(Assignments::from_buf([on]));
    }
    if !open_holds(scene, id, terms) && own.is_none() {
        return None;
    }
    own.filter(|held| gang::fits_on(scene, id, held)).cloned().or_else(|| gang::assign(scene, id))
}

/// A node that only reservations keep from one ask. It need not be the best.
fn any_reserved(scene: &mut Scene, id: TicketId) -> Option<Assignment> {
    let (holds, demand) = (scene.holds, scene.agenda.demand_of(id));
    let shape =
        demand.single().filter(|_| matches!(demand.site, Site::Anywhere | Site::Within(_)))?;
    let is_lent = |(node, _): &Assignment| holds.on(*node).iter().all(|it| !holds[*it].is_firm());
    reserved_with_room(scene, shape, demand.within()).find(is_lent)
}

/// The reserved nodes that a shape would fit if nothing were held there.
fn reserved_with_room<'a>(
    scene: &'a mut Scene,
    shape: ShapeId,
    within: Option<&'a Domain>,
) -> impl Iterator<Item = Assignment> {
    scene.nodes.prepare(shape);
    let view = scene.view();
    let held = view.holds.reserved().flat_map(move |it| &view.holds[it].assignments);
    let fits = move |on: &Assignment| view.nodes.check(*on, within, Capacity::Free).is_ok();
    held.map(move |(node, _)| (*node, shape)).filter(fits)
}

/// False if a shape fits nowhere, whoever has it and whatever is lent.
pub(crate) fn may_fit_somewhere(scene: &mut Scene, shape: ShapeId) -> bool {
    let scene = &mut scene.trial();
    scene.nodes.see(Sight::Warded);
    reserved_with_room(scene, shape, None).next().is_some()
        || scene.nodes.find(shape, Search::default()).is_some()
}

/// What is held may be of another model than the one that is tried, and is of no use to a proxy.
fn held_for<'a>(scene: &Scene<'a>, id: TicketId) -> Option<&'a Assignments> {
    let (held, demand) =
        (&scene.holds[scene.holds.of(id)?].assignments, scene.agenda.demand_of(id));
    (!held.is_empty() && !demand.is_proxy && held.iter().map(|on| on.1).eq(demand.shapes()))
        .then_some(held)
}

/// The nodes that a preemptor has cleared, if it can start on them.
pub(crate) fn on_cleared(scene: &mut Scene, id: TicketId) -> Option<Assignments> {
    let (held, scene) = (held_for(scene, id)?, &mut scene.trial());
    open_holds(scene, id, Terms::Nothing);
    gang::fits_on(scene, id, held).then(|| held.clone())
}

/// Away from those nodes, having preempted gives no rights. So preemptors of one size are blocked
/// alike there. Only several members may also have some of their own room.
fn beyond_cleared(scene: &mut Scene, id: TicketId) -> Option<Assignments> {
    let held = &scene.holds[scene.holds.of(id)?].assignments;
    let own = if held.len() > 1 && !scene.view().demand(id).is_proxy { &held[..] } else { &[] };
    scene.nodes.see(Sight::Warded);
    scene.nodes.overlook(own);
    ward(scene, id, |view, hold| {
        view[hold].reserver().is_some_and(|it| !goes_before(view, id, it))
    });
    open_holds_on(scene, id, Terms::Nothing, own);
    gang::assign(scene, id)
}

/// Has reservations keep away a ticket that would clash with their ports or anti-affinity.
pub(super) fn ward(scene: &mut Scene, id: TicketId, keeps_out: impl Fn(View, HoldId) -> bool) {
    let (view, mut wards) = (scene.view(), Vec::new());
    let bears_on_it = |(_, held): &Assignment| {
        view.demand(id).runs.iter().any(|(shape, _)| view[*held].bears_on(&view[*shape]))
    };
    for hold in view.holds.reserved().take_while(|_| view.has_peer_rules(id)) {
        let mut members = view[hold].assignments.iter().copied().filter(bears_on_it).peekable();
        if members.peek().is_some() && keeps_out(view, hold) {
            wards.extend(members);
        }
    }
    wards.into_iter().for_each(|member| scene.nodes.ward(member));
}

/// Frees the held room that a ticket may use, where that could matter. Returns whether there is any.
pub(crate) fn open_holds(scene: &mut Scene, id: TicketId, terms: Terms) -> bool {
    let own = scene.holds.of(id).map(|it| &scene.holds[it]).filter(|it| it.is_firm());
    open_holds_on(scene, id, terms, own.map_or(&[], |it| &it.assignments))
}

/// Of firm holds, only those on the nodes that it has `cleared`.
fn open_holds_on(scene: &mut Scene, id: TicketId, terms: Terms, cleared: &[Assignment]) -> bool {
    let view = scene.view();
    let beside = cleared.iter().flat_map(|(node, _)| view.holds.on(*node)).copied();
    let mut firm: Vec<HoldId> = beside.filter(|hold| view[*hold].is_firm()).collect();
    firm.sort_unstable();
    firm.dedup();
    let could_matter = |node: NodeId| {
        let mut members = view.demand(id).runs.iter().map(|(shape, _)| (node, *shape));
        members.any(|on| view.nodes.lacks(on, Capacity::Free).is_none())
    };
    // Room that is opened must be sorted in, which is dear.
    let is_too_little = |(node, spare): &(NodeId, Total)| {
        let lacks =
            |(kind, amount)| view[*node].unused(Capacity::Unheld, kind) + spare.get(kind) < amount;
        let mut shapes = view.demand(id).runs.iter();
        view.holds.on(*node).len() == 1 && shapes.all(|(it, _)| view[*it].size.iter().any(lacks))
    };
    // Having preempted opens no other node's reservation, or its victims would go for nothing.
    let own = view.holds.of(id).filter(|it| view[*it].is_firm());
    let is_in_reach = |hold: HoldId, node: NodeId| {
        own.is_none_or(|it| view.holds.on(node).contains(&it))
            || view[hold].reserver().is_some_and(|owner| goes_before(view, id, owner))
    };
    let (mut lifted, mut spare) = (Vec::new(), Vec::new());
    for hold in view.holds.reserved().chain(firm) {
        let is_of_use = |node: NodeId| could_matter(node) && is_in_reach(hold, node);
        let members = view[hold].assignments.iter().filter(|(node, _)| is_of_use(*node));
        if members.clone().next().is_none() {
            continue;
        } else if !keeps_out(view, hold, id, terms) {
            lifted.extend(members);
        } else if terms == Terms::Lent {
            let all = loans::spare_of(view, hold).into_iter();
            spare.extend(all.filter(|it| !is_too_little(it) && is_of_use(it.0)));
        }
    }
    let is_any = !lifted.is_empty() || !spare.is_empty();
    scene.nodes.lift(lifted);
    spare.into_iter().for_each(|(node, amounts)| scene.nodes.lend(node, amounts));
    is_any
}
