//! How a blocked ticket waits: for which changes, and with which other tickets.

mod floors;
mod gates;
mod preemptors;

use std::hash::Hash;

pub(crate) use floors::uncovered;
use gates::at_gate;
pub(crate) use gates::unclaimed;
pub(crate) use preemptors::shut_out;

use super::fit::lacks_slot;
use super::harm::Need;
use super::loans::{Terms, has_budget};
use super::reservation::Refusal;
use super::rounding::round_down;
use super::view::{Scene, View};
use crate::config::PriorityReach;
use crate::engine::agenda::{Block, Condition, Conditions, Parking, Site};
use crate::engine::collections::{BlockClass, Id, RankId, fingerprint};
use crate::engine::common::{DemandId, Passage, QueueId, QuotaId, TicketId, WakeCause};
use crate::engine::ledger::QuotaOwner;
use crate::engine::nodes::Shape;

/// Why the tickets of a class are blocked alike.
#[derive(Clone, Copy)]
enum Alike {
    Demand,
    Gate,
    Slots,
    Loan,
    LoanWithBudget,
    /// They agree in what the class is a fingerprint of.
    Terms,
}

fn class(alike: Alike, demand: Option<DemandId>, quota: Option<QuotaId>) -> BlockClass {
    let number = |index: Option<usize>| index.map_or(0, |index| index as u64 + 1);
    BlockClass(number(demand.map(Id::index)) << 32 | number(quota.map(Id::index)), alike as u32)
}

fn class_of(terms: impl Hash) -> BlockClass {
    BlockClass(fingerprint(terms), Alike::Terms as u32)
}

fn until(cause: WakeCause) -> Conditions {
    Conditions::from_iter([Condition::on(cause)])
}

fn rank_of_leaf(view: View, id: TicketId) -> RankId {
    view.agenda[view.app_of(id).queue].rank
}

/// For a ticket that cannot start.
pub(crate) fn blocked(scene: &mut Scene, id: TicketId, block: Block) -> Parking {
    let on_nodes = (block == Block::Nodes).then(|| for_nodes(scene, id));
    let view = scene.view();
    let (demand, own) = (Some(view[id].demand()), view[id].rank);
    let (alike, root) = (class(Alike::Demand, demand, None), view.agenda[QueueId::ROOT].rank);
    let rank_of = |quota: QuotaId| view.agenda[view[quota].queue].rank;
    let enough = |cause, kind| {
        Conditions::from_iter([Condition::amount(cause, kind, view.need(id).get(kind))])
    };
    let mut parking = match block {
        Block::Gate(gate) => at_gate(view, id, gate),
        Block::Claimed(gate) => {
            let causes = [WakeCause::Gate(gate, Passage::Admission), WakeCause::Backfill];
            let class = class(Alike::Gate, demand, Some(view[gate].quota));
            Parking::new(class, view.agenda[gate].rank, causes.map(Condition::on).into())
        }
        Block::Slots(quota) if view[quota].is_out_of_slots() => {
            let class = class(Alike::Slots, None, Some(quota));
            Parking::new(class, rank_of(quota), until(WakeCause::Slots(quota)))
        }
        Block::Slots(quota) => Parking::new(alike, own, until(WakeCause::Slots(quota))),
        Block::Quota(quota, kind) => {
            let limit = (view[quota].owner != QuotaOwner::Queue).then_some(quota);
            let class = class(Alike::Demand, demand, limit);
            Parking::new(class, rank_of(quota), enough(WakeCause::Quota(quota), kind))
        }
        Block::Room(kind) => Parking::new(alike, root, enough(WakeCause::Room, kind)),
        Block::Nodes => Parking::new(alike, root, on_nodes.unwrap_or_default()),
    };
    let Parking { class, conditions, parts, top, .. } = &mut parking;

    match view.hold_of(id) {
        Some(_) if view.app_of(id).is_gated() => {
            conditions.push(Condition::on(WakeCause::Capacity))
        }
        // One with nodes is revoked when they cease to do.
        Some(hold) if hold.assignments.is_empty() => {
            let too_little =
                |(kind, amount)| Condition::less_than(WakeCause::Shrinkage, kind, amount);
            conditions.extend(hold.need.iter().map(too_little));
        }
        _ => {}
    }
    let is_reserver = view.hold_of(id).is_some_and(|it| !it.is_firm());
    if is_reserver && view.has_peer_rules(id) {
        conditions.extend([WakeCause::ForeignPeer, WakeCause::Roster].map(Condition::on));
    }

    // With a hold, or the claim at its gate, it sees room that others do not, so it waits alone.
    let is_claimant =
        matches!(block, Block::Gate(it) if view[it.queue].gate.claimant == Some(view[id].app));
    if let Some(of_preemptors) = preemptors::class(view, id, block, *class) {
        *class = of_preemptors;
    } else if view.holds.of(id).is_some() || is_claimant {
        conditions.extend(parts.drain(..).flat_map(|(_, conditions)| conditions));
        *top = own;
    }
    Parking { block: Some(block), ..parking }
}

/// Joins the ways in which a ticket waits for each model of GPU. If one is for nodes, it waits
/// with work of other queues, and each `max` that holds it in another model wakes its part.
pub(crate) fn in_every_model(
    view: View,
    id: TicketId,
    mut first: Parking,
    mut others: Vec<Parking>,
) -> Parking {
    let (own, root) = (view[id].rank, view.agenda[QueueId::ROOT].rank);
    let is_alone = others.iter().chain([&first]).any(|it| it.top == own);
    let block = first.block;
    if let Some(for_nodes) = others.iter_mut().find(|it| it.top == root && first.top != root) {
        std::mem::swap(&mut first, for_nodes);
    }
    let (mut joined, mut terms) = (first, Vec::new());
    let (first_class, first_top) = (joined.class, joined.top);
    for other in others {
        match other.block {
            Some(Block::Quota(quota, kind))
                if !is_alone
                    && first_top == root
                    && other.top != root
                    && view[quota].owner == QuotaOwner::Queue =>
            {
                terms.push((other.class, Err((view[view[quota].queue].depth, kind))));
                match joined.parts.iter_mut().find(|(rank, _)| *rank == other.top) {
                    Some((_, conditions)) => conditions.extend(other.conditions),
                    None => joined.parts.push((other.top, other.conditions)),
                }
            }
            _ => {
                terms.push((other.class, Ok(other.top)));
                joined.conditions.extend(other.conditions);
            }
        }
    }
    let class = class_of((first_class, first_top, terms));
    Parking { class, block, top: if is_alone { own } else { root }, ..joined }
}

fn for_nodes(scene: &mut Scene, id: TicketId) -> Conditions {
    let (demand, mut conditions) = (scene.agenda.demand_of(id), until(WakeCause::Layout));
    let has_others = demand.runs.len() > 1 || scene.view().has_peer_rules(id);
    let needs_a_domain = matches!(&demand.site, Site::OneDomain(ladder) if ladder.required);
    let together = needs_a_domain.then_some(scene.agenda[id].demand());
    for &(id, _) in &demand.runs {
        scene.nodes.prepare(id);
        let shape = &scene.nodes[id];
        let fits = |(cause, kind)| Condition {
            shape: Some(id),
            has_others: has_others && demand.single().is_none(),
            together,
            ..Condition::amount(cause, kind, shape.size.amount(kind))
        };
        conditions.extend(scene.nodes.wake_causes(shape, demand.within()).into_iter().map(fits));
        // Many classes of a vast service have one shape, and one search answers for them all.
        let shared = demand.single().filter(|_| demand.is_proxy);
        let opens = |cause| Condition { shape: shared, ..Condition::on(cause) };
        conditions.extend(changes_of_peers(shape).map(opens));
    }
    conditions
}

/// What may open a domain to a shape. For spread, so may one that comes or goes.
fn changes_of_peers(shape: &Shape) -> impl Iterator<Item = WakeCause> {
    let is_spread = !shape.constraints.spread.is_empty();
    let labels = if is_spread { WakeCause::Roster } else { WakeCause::Relabel };
    shape.openings().chain(shape.has_terms().then_some(labels))
}

/// For a ticket that must not start before some long work has been done.
pub(crate) fn until_renewed(view: View) -> Parking {
    let cause = WakeCause::Renewed;
    Parking::new(class_of(cause), view.agenda[QueueId::ROOT].rank, until(cause))
}

/// For a ticket whose narrow proxy has just been made. Only one that names domains goes out of date.
pub(crate) fn until_outdated(view: View, id: TicketId, names_domains: bool) -> Parking {
    let shapes = view.demand(id).runs.iter().filter(|_| names_domains);
    let causes = shapes.flat_map(|(it, _)| changes_of_peers(&view.nodes[*it]));
    let class = class(Alike::Demand, names_domains.then(|| view[id].demand()), None);
    Parking::new(class, view.agenda[QueueId::ROOT].rank, causes.map(Condition::on).collect())
}

/// For a ticket that would fit reserved room, but may not borrow it. Its user and kind decide its estimate.
pub(crate) fn without_loan(view: View, id: TicketId) -> Parking {
    let alike = if has_budget(view, id) { Alike::LoanWithBudget } else { Alike::Loan };
    let BlockClass(demand, alike) = class(alike, Some(view[id].demand()), None);
    let app = view.app_of(id);
    let class = BlockClass(demand | app.history_print >> 32, alike);
    // An application has its own slot, and lends itself nothing that it would have to evict.
    let top = if app.has_slot || view.holds.of(id).is_some() {
        view[id].rank
    } else {
        rank_of_leaf(view, id)
    };
    Parking::new(class, top, until(WakeCause::Backfill))
}

/// For a starving ticket that no start has set back yet.
pub(crate) fn unharmed(view: View, id: TicketId, block: Block, needs: Vec<Need>) -> Parking {
    let short = |(quota, kind, amount): Need| {
        Condition::less_than(WakeCause::Scarcity(quota), kind, amount)
    };
    let mut conditions: Conditions = needs.into_iter().map(short).collect();
    if let Block::Quota(quota, kind) = block {
        // From then on, nodes matter too.
        let amount = round_down(view.need(id).get(kind));
        conditions.push(Condition::amount(WakeCause::Quota(quota), kind, amount));
    }
    Parking::new(class_of(&conditions), view.agenda[QueueId::ROOT].rank, conditions)
}

/// For a ticket that cannot reserve.
pub(crate) fn unreserved(view: View, id: TicketId, refusal: Refusal) -> Parking {
    let (demand, leaf) = (view.demand(id), rank_of_leaf(view, id));
    let alike = class(Alike::Demand, Some(view[id].demand()), None);
    let (class, top, conditions) = match refusal {
        Refusal::Unharmed(block, needs) => return unharmed(view, id, block, needs),
        Refusal::Taken(quota) => {
            // Whether a ticket displaces a reservation depends on these alone.
            let haste = (demand.urgent, view.pinned_shape(id).is_some());
            let class = class_of((quota, demand.priority, demand.priority_domain, haste));
            (class, view.agenda[view[quota].queue].rank, until(WakeCause::Reservation(quota)))
        }
        Refusal::TooLarge => {
            // Its user's limit may be what it is too large for.
            let has_limit = view.app_of(id).quotas.len() > view.leaf_of(id).depth + 1;
            let top = if has_limit { view.agenda[view[id].app].rank } else { leaf };
            (alike, top, until(WakeCause::Capacity))
        }
        Refusal::NoNodes => {
            let of_peers = demand.runs.iter().flat_map(|(shape, _)| view.nodes[*shape].openings());
            let causes = of_peers.chain([WakeCause::Reservable]);
            (
                class(Alike::Gate, Some(view[id].demand()), None),
                leaf,
                causes.map(Condition::on).collect(),
            )
        }
        Refusal::Claimed(gate) => (
            class(Alike::Gate, Some(view[id].demand()), Some(view[gate].quota)),
            leaf,
            until(WakeCause::Claim(gate)),
        ),
        Refusal::NoSlot(quota) => (alike, view[id].rank, until(WakeCause::Slots(quota))),
    };
    Parking::new(class, top, conditions)
}

/// For a ticket that has no more victims to take.
pub(crate) fn without_victims(view: View, id: TicketId) -> Parking {
    let app = view.app_of(id);
    // An application is never its own victim, so others may find more than it did.
    let spares_itself = view.leaf_of(id).settings.preempt_by_priority != PriorityReach::Nowhere
        || view.pinned_shape(id).is_some();
    let limits = &app.quotas[view.leaf_of(id).depth + 1..];
    let top = if view.holds.of(id).is_some() || app.has_claim() {
        view[id].rank
    } else if (spares_itself && app.allocations > 0) || limits.len() > 1 {
        view.agenda[view[id].app].rank
    } else {
        rank_of_leaf(view, id)
    };
    let class = match lacks_slot(view, id, Terms::Nothing) {
        Some(quota) => class(Alike::Slots, None, Some(quota)),
        None => class(Alike::Demand, Some(view[id].demand()), limits.first().copied()),
    };
    Parking::new(class, top, until(WakeCause::Preemption))
}
