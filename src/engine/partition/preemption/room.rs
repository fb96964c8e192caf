//! The search for nodes and quota that victims could free for a ticket.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashSet;
use smallvec::SmallVec;

use super::hunt::{Candidate, Hunt, Pass, Unit};
use super::prey::Rank;
use crate::engine::cluster::{Domain, Node, NodeId, Search, ShapeId};
use crate::engine::collections::Sign;
use crate::engine::partition::fit::{Run, Seating, in_demand_order};
use crate::engine::partition::holds::Slot;
use crate::engine::partition::reservations::lasting_room;
use crate::engine::partition::tickets::TicketId;
use crate::engine::partition::{AskId, HoldId, Partition};
use crate::resource::{Kind, Total};

/// How many nodes with an equally bad worst victim are compared.
const TIES_COMPARED: usize = 64;

type Kinds = SmallVec<[Kind; 4]>;
/// The worst victim, and how many there are.
type Cost = (Option<Rank>, usize);

/// What stays the same while one ticket's members are seated.
struct Plan<'a> {
    ticket: TicketId,
    need: &'a Total,
    within: Option<&'a Domain>,
    /// Nodes whose room is coming free already.
    freeing: &'a [NodeId],
    /// Reserved nodes, where victims would die for the reservation too.
    closed: &'a HashSet<NodeId>,
}

impl Partition {
    /// A node for each member, once the victims in `hunt` have gone.
    pub(super) fn make_room(
        &mut self,
        hunt: &mut Hunt,
        id: TicketId,
        need: &Total,
    ) -> Option<Seating> {
        let yields = |hold: HoldId| self.yields_to_preemptor(hold, id, &hunt.prey);
        let is_reserved = |meter, kind| {
            self.quota_held(meter, kind, |hold| !self.holds[hold].firm && !yields(hold))
        };
        for &meter in &self.apps[self.tickets[id].app].meters {
            let record = &self.meters[meter];
            for (kind, max) in record.max.iter().filter(|(kind, _)| need.get(*kind) > 0) {
                let has_reservations = record.held.get(kind) > record.held_firmly.get(kind);
                let reserved = if has_reservations { is_reserved(meter, kind) } else { 0 };
                if reserved > 0 && self.committed(meter, kind, id) + reserved + need.get(kind) > max
                {
                    return None;
                }
            }
        }
        let own = self.tickets[id].hold.filter(|hold| self.holds[*hold].firm);
        let (lifted, binding): (Vec<_>, Vec<_>) =
            self.reserved.iter().copied().partition(|hold| yields(*hold));
        let lifted: Vec<Slot> =
            lifted.into_iter().chain(own).flat_map(|hold| self.slots(hold)).collect();
        let closed =
            binding.into_iter().flat_map(|hold| &self.holds[hold].nodes).copied().collect();
        let held = own.map(|own| self.holds[own].nodes.clone()).unwrap_or_default();
        if self.cluster.has_terms() && self.pinned_shape(id).is_none() {
            hunt.anchors = self.anchors_of_others(id);
        }
        let phantoms = self.phantoms(id);
        phantoms.iter().for_each(|&((node, shape), sign)| self.cluster.entangle(node, shape, sign));
        let seating = self.with_lifted(&lifted, |partition| {
            let plan = Plan { ticket: id, need, within: None, freeing: &[], closed: &closed };
            partition.seat_by_force(hunt, &plan, held)
        });
        for &((node, shape), sign) in phantoms.iter().rev() {
            self.cluster.entangle(node, shape, sign.opposite());
        }
        seating
    }

    fn slots_of_other_preemptors(&self, id: TicketId) -> impl Iterator<Item = Slot> {
        let firm = self.holds.iter().filter(move |(_, hold)| hold.firm && hold.ticket != id);
        firm.flat_map(|(hold, _)| self.slots(hold))
    }

    /// The oldest match for each affinity of another preemptor, whose victims would
    /// otherwise have gone for nothing.
    fn anchors_of_others(&self, id: TicketId) -> HashSet<AskId> {
        let slots = self.slots_of_other_preemptors(id);
        let needs: HashSet<_> =
            slots.flat_map(|(node, shape)| self.cluster.attractions(node, shape)).collect();
        let oldest = needs.into_iter().filter_map(|(counter, domain)| {
            let matches = self.cluster.matches_in(counter, domain);
            let staying = matches.filter(|resident| !self.asks[resident.ask].is_leaving());
            staying.min_by_key(|resident| resident.sequence)
        });
        oldest.map(|resident| resident.ask).collect()
    }

    /// The ports and labels that are about to leave their nodes, or to come with other preemptors.
    fn phantoms(&self, id: TicketId) -> Vec<(Slot, Sign)> {
        let is_entangled = |shape: ShapeId| self.cluster.shapes[shape].is_entangled();
        if !self.demand_of(id).runs.iter().any(|(shape, _)| is_entangled(*shape)) {
            return Vec::new();
        }
        let leaving = self.preemption.vacating.counts().keys().flat_map(|node| {
            let residents = self.cluster.nodes[*node].residents.iter();
            let leaving = residents.filter(|resident| self.asks[resident.ask].is_leaving());
            leaving.map(|resident| ((*node, resident.shape), Sign::Minus))
        });
        let coming = self.slots_of_other_preemptors(id).map(|slot| (slot, Sign::Plus));
        leaving.chain(coming).filter(|((_, shape), _)| is_entangled(*shape)).collect()
    }

    fn seat_by_force(
        &mut self,
        hunt: &mut Hunt,
        plan: &Plan<'_>,
        held: Seating,
    ) -> Option<Seating> {
        let demand = self.demand_of(plan.ticket).clone();
        if !held.is_empty() && self.quota_short(hunt, plan).is_empty() {
            let slots = held.iter().copied().zip(demand.shapes());
            let seated: Vec<Slot> =
                slots.take_while(|slot| self.sit(*slot, demand.within())).collect();
            self.vacate(&seated);
            if seated.len() == held.len() {
                return Some(held);
            }
        }
        let vacating = self.preemption.vacating.counts().keys();
        let freeing: Vec<NodeId> = held.iter().chain(vacating).copied().collect();
        let runs = self.largest_first(&demand);
        // The domain that is held comes first, then those with the most free room.
        let mut sites = self.sites(&demand, lasting_room);
        sites.reverse();
        sites.sort_by_key(|site| {
            let is_held = |domain: &Domain| {
                held.first().is_some_and(|node| domain.has(&self.cluster.nodes[*node]))
            };
            (site.is_none(), !site.as_ref().is_some_and(is_held))
        });
        sites.iter().find_map(|site| {
            self.seat_in_site(
                hunt,
                &Plan { within: site.as_ref(), freeing: &freeing, ..*plan },
                &runs,
            )
        })
    }

    fn seat_in_site(&mut self, hunt: &mut Hunt, plan: &Plan<'_>, runs: &[Run]) -> Option<Seating> {
        let mut seated = Vec::new();
        let is_found = runs
            .iter()
            .all(|&(shape, count, _)| self.seat_run(hunt, plan, shape, count, &mut seated))
            && self.free_quota(hunt, plan);
        if is_found {
            self.spare(hunt, 0, |partition, hunt, unit| {
                partition.quota_short(hunt, plan).is_empty()
                    && partition.reseat(plan, unit, &mut seated)
            });
        } else {
            self.put_back(hunt, 0);
        }
        self.vacate(&seated);
        is_found.then(|| in_demand_order(runs, &seated))
    }

    fn fits_soon(&self, (node, shape): Slot) -> bool {
        let (shape, node) = (&self.cluster.shapes[shape], &self.cluster.nodes[node]);
        shape.lacks(|kind| node.unheld_soon(kind)).is_none()
            && self.cluster.conflict(shape, node).is_none()
    }

    /// Seats a member on trial, if it needs no further victim there.
    fn sit(&mut self, (node, shape): Slot, within: Option<&Domain>) -> bool {
        self.cluster.prepare(shape);
        let fits = self.fits_soon((node, shape))
            && self.cluster.shapes[shape].unsuited(&self.cluster.nodes[node], within).is_none();
        if fits {
            self.cluster.occupy(node, shape, Sign::Plus);
        }
        fits
    }

    /// Seats a member where it needs no further victim. Drops the nodes of `freeing` that have no room.
    fn sit_anywhere(
        &mut self,
        shape: ShapeId,
        within: Option<&Domain>,
        freeing: &mut &[NodeId],
    ) -> Option<Slot> {
        while let Some((&node, rest)) = freeing.split_first() {
            if self.sit((node, shape), within) {
                return Some((node, shape));
            }
            *freeing = rest;
        }
        let node = self.cluster.find(shape, Search { within, pack: false })?;
        self.cluster.occupy(node, shape, Sign::Plus);
        Some((node, shape))
    }

    fn seat_run(
        &mut self,
        hunt: &mut Hunt,
        plan: &Plan<'_>,
        shape: ShapeId,
        count: u32,
        seated: &mut Vec<Slot>,
    ) -> bool {
        let (end, mut freeing) = (seated.len() + count as usize, plan.freeing);
        let mut cheapest = BinaryHeap::new();
        while seated.len() < end {
            if let Some(slot) = self.sit_anywhere(shape, plan.within, &mut freeing) {
                seated.push(slot);
                continue;
            }
            if cheapest.is_empty() {
                cheapest = self.cheapest_nodes(hunt, plan, shape, end - seated.len());
            }
            let Some(Reverse((expected, node))) = cheapest.pop() else { return false };
            let before = hunt.units.len();
            // Earlier members have changed what this node costs.
            let Some(cost) = self.clear_node(hunt, (node, shape)) else { continue };
            if cost <= expected {
                self.cluster.occupy(node, shape, Sign::Plus);
                seated.push((node, shape));
            } else {
                self.put_back(hunt, before);
            }
            cheapest.push(Reverse((cost, node)));
        }
        true
    }

    fn cheapest_nodes(
        &mut self,
        hunt: &mut Hunt,
        plan: &Plan<'_>,
        shape: ShapeId,
        members: usize,
    ) -> BinaryHeap<Reverse<(Cost, NodeId)>> {
        let mut found = BinaryHeap::new();
        let Some(mildest) = hunt.prey.mildest else { return found };
        let nodes = match self.cluster.shortlist(&self.cluster.shapes[shape], plan.within) {
            Some(shortlist) => shortlist.to_vec(),
            None => self.cluster.nodes.ids(),
        };
        let (mut best, mut ties) = (None, 0);
        for node in nodes {
            let is_tied_out = ties >= members - 1 + TIES_COMPARED;
            if is_tied_out && best <= Some(mildest) {
                break;
            }
            let is_bounded = members == 1 || is_tied_out;
            let is_better = |rank: Rank| {
                best.is_none_or(|best| !is_bounded || rank < best || (rank == best && !is_tied_out))
            };
            let record = &self.cluster.nodes[node];
            if !self.might_clear(hunt, shape, record, is_better)
                || self.cluster.shapes[shape].unsuited(record, plan.within).is_some()
                || plan.closed.contains(&node)
            {
                continue;
            }
            let before = hunt.units.len();
            let Some(cost) = self.clear_node(hunt, (node, shape)) else { continue };
            self.put_back(hunt, before);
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
        &self,
        hunt: &Hunt,
        shape: ShapeId,
        node: &Node,
        is_allowed: impl Fn(Rank) -> bool,
    ) -> bool {
        self.cluster.shapes[shape].size.iter().all(|(kind, amount)| {
            let mut short = amount - node.unheld_soon(kind);
            let mut prey = node
                .residents
                .iter()
                .filter(|resident| hunt.prey.rank(resident).is_some_and(&is_allowed));
            short <= 0
                || (hunt.prey.most(kind).is_none_or(|most| short <= most)
                    && prey.any(|resident| {
                        short -= self.cluster.shapes[resident.shape].size.amount(kind);
                        short <= 0
                    }))
        })
    }

    /// Takes the victims that one member needs on a node, or none.
    fn clear_node(&mut self, hunt: &mut Hunt, slot @ (node, shape): Slot) -> Option<Cost> {
        let before = hunt.units.len();
        let residents = self.cluster.nodes[node].residents.iter();
        let mut candidates: Vec<Candidate> =
            residents.filter_map(|resident| hunt.candidate(resident)).collect();
        candidates.sort_unstable();
        let lacking = |partition: &Self| -> Kinds {
            let (size, node) =
                (&partition.cluster.shapes[shape].size, &partition.cluster.nodes[node]);
            size.iter()
                .filter(|(kind, amount)| node.unheld_soon(*kind) < *amount)
                .map(|(kind, _)| kind)
                .collect()
        };
        let short = lacking(self);
        for (pass, (.., ask)) in
            Pass::BOTH.into_iter().flat_map(|pass| candidates.iter().map(move |it| (pass, *it)))
        {
            let (shapes, lacking) = (&self.cluster.shapes, lacking(self));
            let has_conflict =
                self.cluster.conflict(&shapes[shape], &self.cluster.nodes[node]).is_some();
            if lacking.is_empty() && !has_conflict {
                break;
            }
            if self.has_any_of(ask, &lacking)
                || (has_conflict && shapes[self.asks[ask].shape].is_entangled())
            {
                self.take(hunt, ask, pass, &short);
            }
        }
        if !self.fits_soon(slot) {
            self.put_back(hunt, before);
            return None;
        }
        self.spare(hunt, before, |partition, _, _| partition.fits_soon(slot));
        let units = &hunt.units[before..];
        Some((
            units.iter().map(|unit| unit.rank).max(),
            units.iter().map(|unit| unit.asks.len()).sum(),
        ))
    }

    /// The kinds in which some `max` on the ticket's path still has too little room.
    fn quota_short(&self, hunt: &Hunt, plan: &Plan<'_>) -> Kinds {
        let meters = self.apps[self.tickets[plan.ticket].app].meters.iter();
        let maxima = meters.flat_map(|meter| {
            self.meters[*meter].max.iter().map(|(kind, max)| (*meter, kind, max))
        });
        let short = maxima.filter(|&(meter, kind, max)| {
            let need = plan.need.get(kind);
            need > 0
                && self.committed(meter, kind, plan.ticket) - hunt.gone(meter, kind) + need > max
        });
        short.map(|(_, kind, _)| kind).collect()
    }

    /// All prey is under every full `max`, so any victim will do, on any node.
    fn free_quota(&mut self, hunt: &mut Hunt, plan: &Plan<'_>) -> bool {
        let short = self.quota_short(hunt, plan);
        let mut lacking = short.clone();
        for pass in Pass::BOTH {
            if lacking.is_empty() {
                break;
            }
            let mut mildest: BinaryHeap<_> =
                self.all_candidates(hunt).map(|(_, it)| Reverse(it)).collect();
            while !lacking.is_empty()
                && let Some(Reverse((.., ask))) = mildest.pop()
            {
                if self.has_any_of(ask, &lacking) && self.take(hunt, ask, pass, &short) {
                    lacking = self.quota_short(hunt, plan);
                }
            }
        }
        lacking.is_empty()
    }

    /// Whether the members that a returning unit displaces find other seats. If not, nothing moves.
    fn reseat(&mut self, plan: &Plan<'_>, unit: &Unit, seated: &mut [Slot]) -> bool {
        let is_entangled = |shape: ShapeId| self.cluster.shapes[shape].is_entangled();
        let nodes: HashSet<NodeId> =
            unit.asks.iter().filter_map(|ask| self.asks[*ask].node()).collect();
        let reaches_far = unit.asks.iter().any(|ask| is_entangled(self.asks[*ask].shape));
        let is_displaced =
            |&(node, shape): &Slot| nodes.contains(&node) || (reaches_far && is_entangled(shape));
        let displaced: Vec<usize> =
            (0..seated.len()).filter(|index| is_displaced(&seated[*index])).collect();
        let old: Vec<Slot> = displaced.iter().map(|index| seated[*index]).collect();
        self.vacate(&old);
        let reseated = old.iter().map_while(|&slot| match self.sit(slot, plan.within) {
            true => Some(slot),
            false => self.sit_anywhere(slot.1, plan.within, &mut { plan.freeing }),
        });
        let new: Vec<Slot> = reseated.collect();
        if new.len() < old.len() {
            self.vacate(&new);
            old.iter().for_each(|&(node, shape)| self.cluster.occupy(node, shape, Sign::Plus));
            return false;
        }
        displaced.into_iter().zip(new).for_each(|(index, slot)| seated[index] = slot);
        true
    }
}
