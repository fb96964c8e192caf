//! Parks a blocked ticket in each of its lines, so that no later start has to look at it, and
//! wakes it again.

use super::state::Partition;
use crate::engine::agenda::{Block, Demand, LineKind, Parking};
use crate::engine::common::{Assignment, Context, TicketId, WakeCause};
use crate::engine::plan::loans::Terms;
use crate::engine::plan::models::OtherBlocks;
use crate::engine::plan::proxy::{self, Proxy};
use crate::engine::plan::{CurrentRooms, covered, fit, harm, models, parking};

pub(super) fn wake(partition: &mut Partition, cx: &mut Context) {
    let Partition { nodes, ledger, holds, agenda, .. } = partition;
    if nodes.take_term_has_gone() {
        // A reservation whose owner it matched may now let more work by.
        cx.signal(WakeCause::Backfill);
    }
    if agenda.has_new_room() {
        holds.places_mut().note_room();
        agenda.eased_quotas().iter().for_each(|quota| ledger.note_quota_eased(cx, *quota));
    }
    agenda.absorb(cx);
    let for_shapes = agenda.wake(&CurrentRooms(nodes, ledger, holds), cx);
    nodes.forget_gains();
    for waits in for_shapes.chunk_by(|a, b| a.0 == b.0) {
        if fit::may_fit_somewhere(&mut partition.scene(cx), waits[0].0) {
            waits.iter().for_each(|(_, wait)| partition.agenda.end(*wait));
        }
    }
}

/// For room that has just been taken.
pub(super) fn lull(partition: &mut Partition, taken: &[Assignment]) {
    let Partition { nodes, ledger, holds, agenda, .. } = partition;
    taken.iter().for_each(|(node, _)| agenda.lull(&CurrentRooms(nodes, ledger, holds), *node));
}

pub(super) fn park_blocked(
    partition: &mut Partition,
    cx: &mut Context,
    (line, id): (LineKind, TicketId),
    (block, others): (Block, OtherBlocks),
    terms: Terms,
) {
    let lacks_room = |block| matches!(block, Block::Nodes | Block::Room(_) | Block::Quota(..));
    // Or the first room that their peers close would have them all make a narrow proxy at once.
    let starts_narrow = lacks_room(block)
        && make_proxies(partition, cx, id)
        && proxy::is_of_main_service(partition.view(cx), id);
    let parking_for = |partition: &mut Partition, block| {
        if starts_narrow && block == Block::Nodes {
            make_narrow_proxy(partition, cx, (line, id), terms);
        }
        let by_proxy = lacks_room(block).then(|| by_proxy(partition, cx, (line, id), block, terms));
        by_proxy.flatten().unwrap_or_else(|| parking::blocked(&mut partition.scene(cx), id, block))
    };
    let mut parking = parking_for(partition, block);
    if !others.is_empty() && !matches!(block, Block::Slots(_)) {
        let chosen = partition.agenda[id].demand();
        let for_model = |(demand, block)| {
            partition.agenda.choose_demand(id, demand);
            parking_for(partition, block)
        };
        let others = others.into_iter().map(for_model).collect();
        partition.agenda.choose_demand(id, chosen);
        parking = parking::in_every_model(partition.view(cx), id, parking, others);
    }
    // With nothing to borrow it is blocked alike in both lines, which spares the first reservation
    // a look at each who waits.
    let is_own = partition.agenda[id].line == Some(line);
    let has_members = !partition.agenda.demand_of(id).runs.is_empty();
    if is_own
        && has_members
        && partition.view(cx).firm_hold_of(id).is_none()
        && !partition.may_lend()
        && !partition.agenda.is_in(LineKind::Backfill, id)
    {
        partition.agenda(cx).offer(LineKind::Backfill, id);
        partition.agenda.park(LineKind::Backfill, id, parking.clone());
    }
    partition.agenda(cx).park(line, id, parking);
}

/// For the demand that a ticket stands for, if a proxy is blocked as it is.
fn by_proxy(
    partition: &mut Partition,
    cx: &Context,
    (line, id): (LineKind, TicketId),
    block: Block,
    terms: Terms,
) -> Option<Parking> {
    make_proxies(partition, cx, id);
    let blocked = proxy::blocked(&mut partition.scene(cx), id, block, terms);
    let (proxy, parking) = blocked.or_else(|| {
        let is_made = block == Block::Nodes && make_narrow_proxy(partition, cx, (line, id), terms);
        is_made.then(|| proxy::blocked(&mut partition.scene(cx), id, block, terms))?
    })?;
    partition.agenda.prefer_proxy(id, proxy);
    Some(parking)
}

/// Returns whether they are new.
fn make_proxies(partition: &mut Partition, cx: &Context, id: TicketId) -> bool {
    let are_new =
        partition.agenda[id].proxies.is_none() && proxy::may_stand_for(partition.view(cx), id);
    if are_new {
        let demands = partition.agenda[id].demands.clone();
        let of_demand = |it| {
            models::with(&mut partition.scene(cx), (id, it), |it| proxy::wanted(it.view(), id))
        };
        let wanted: Vec<_> = demands.into_iter().flat_map(of_demand).collect();
        let proxies = wanted.into_iter().map(|it| with_shape(partition, it)).collect();
        partition.agenda.set_proxies(id, proxies);
    }
    are_new
}

/// Returns whether it has made one.
fn make_narrow_proxy(
    partition: &mut Partition,
    cx: &Context,
    (line, id): (LineKind, TicketId),
    terms: Terms,
) -> bool {
    let Some(wanted) = proxy::narrow(&mut partition.scene(cx), id, terms) else { return false };
    let demand = with_shape(partition, wanted);
    let shape = demand.runs[0].0;
    // Each line would find it useless and make it again, which wakes the ticket in the others.
    if !proxy::is_easier(partition.view(cx), id, &partition.nodes[shape]) {
        partition.nodes.release_shape(shape);
        return false;
    }
    let (view, kept) = (partition.view(cx), proxy::narrow_for_other_models(partition.view(cx), id));
    let all = kept.iter().map(|it| &view.agenda[*it]).chain([&demand]);
    let parking = parking::until_outdated(view, id, proxy::name_domains(view, id, all));
    let old = partition.agenda.set_narrow_proxy((line, id), (demand, &kept), parking);
    old.into_iter().for_each(|shape| partition.nodes.release_shape(shape));
    true
}

fn with_shape(partition: &mut Partition, proxy: Proxy) -> Demand {
    let of_any_model = partition.nodes.shape(&proxy.resources, Some(&proxy.details));
    let shape = partition.nodes.with_model(of_any_model, proxy.model);
    partition.nodes.release_shape(of_any_model);
    Demand { runs: [(shape, proxy.count)].into(), ..proxy.demand }
}

/// For a ticket that is blocked in its own line. It may take room that is reserved.
pub(super) fn park_among_covered(
    partition: &mut Partition,
    cx: &mut Context,
    id: TicketId,
    block: Block,
) {
    let (view, line) = (partition.view(cx), LineKind::Covered);
    if view.agenda.is_in(line, id) && covered::is_surely_uncovered(view, id) {
        let parking = parking::uncovered(view, id);
        partition.agenda(cx).park(line, id, parking);
    } else if view.agenda.is_ready_in(line, id) {
        let (demand, planned) = match block {
            Block::Gate(_) => (view[id].demand(), Err((block, Vec::new()))),
            _ => models::attempt(&mut partition.scene(cx), id, Terms::All),
        };
        let before = partition.agenda.choose_demand(id, demand);
        if let Err(blocks) = planned {
            park_blocked(partition, cx, (line, id), blocks, Terms::All);
        }
        partition.agenda.choose_demand(id, before);
    }
}

/// Returns whether it is a preemptor whose peers keep it off the node that it has cleared.
pub(super) fn park_if_shut_out(partition: &mut Partition, cx: &mut Context, id: TicketId) -> bool {
    let Some(parking) = parking::shut_out(&mut partition.scene(cx), id) else {
        partition.agenda(cx).withdraw(LineKind::Cleared, id);
        return false;
    };
    partition.agenda(cx).offer(LineKind::Cleared, id);
    partition.agenda.park(LineKind::Cleared, id, parking);
    true
}

/// For a ticket that may just have begun to starve.
pub(super) fn park_until_harmed(partition: &mut Partition, cx: &mut Context, id: TicketId) {
    let view = partition.view(cx);
    let block = view.agenda.is_in(LineKind::Starving, id).then(|| view.agenda.block_of(id));
    if let Some(block) = block.flatten()
        && let Some(needs) = harm::rounded_needs(view, id, block)
    {
        let parking = parking::unharmed(view, id, block, needs);
        partition.agenda(cx).park(LineKind::Starving, id, parking);
    }
}
