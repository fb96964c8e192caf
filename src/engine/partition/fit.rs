//! Whether a ticket can be served now, and if not, what it waits for.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::gate::GateBlock;
use super::meters::{MeterId, MeterOwner};
use super::tickets::{Demand, DemandId, LineKind, Site, TicketId};
use super::waits::{Filing, Filings, Parking, Source};
use super::{HoldId, Partition};
use crate::engine::cluster::{Domain, NodeId, Search, ShapeId};
use crate::engine::collections::{Id, Sign};
use crate::engine::order::Class;
use crate::resource::{Kind, Total};

/// A node for each member, in the order of the demand.
pub(super) type Seating = SmallVec<[NodeId; 1]>;

/// The one thing that holds a ticket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Block {
    Gate(GateBlock),
    Slots(MeterId),
    Quota(MeterId, Kind),
    /// The cluster as a whole has too little free.
    Room(Kind),
    Nodes,
}

/// What makes tickets a class, beside their demand.
#[derive(Clone, Copy)]
pub(super) enum Likeness {
    Demand,
    Gate,
    Slots,
    Reservation,
}

impl Likeness {
    pub fn class(self, demand: Option<DemandId>, meter: Option<MeterId>) -> Class {
        let number = |index: Option<usize>| index.map_or(0, |index| index as u64 + 1);
        Class(number(demand.map(Id::index)) << 32 | number(meter.map(Id::index)), self as u32)
    }
}

/// A run of a demand: its shape, its length, and the index of its first member.
pub(super) type Run = (ShapeId, u32, usize);

impl Partition {
    /// Changes nothing. Scheduling and explanations both call this, so they cannot disagree.
    pub(super) fn attempt(&mut self, ticket: TicketId) -> Result<Seating, Block> {
        let demand = self.demand_of(ticket);
        let need = self.need_of(demand);
        if let Some(block) = self.slot_block(ticket).or_else(|| self.quota_block(ticket, &need)) {
            return Err(block);
        }
        if demand.single().is_none()
            && !demand.runs.iter().any(|(shape, _)| self.cluster.shapes[*shape].is_pinned())
            && let Some((kind, _)) = need
                .iter()
                .find(|(kind, amount)| self.cluster.schedulable.free.get(*kind) < *amount)
        {
            return Err(Block::Room(kind));
        }
        self.find_nodes(ticket).ok_or(Block::Nodes)
    }

    pub(super) fn slot_block(&self, ticket: TicketId) -> Option<Block> {
        let app = &self.apps[self.tickets[ticket].app];
        if app.has_slot {
            return None;
        }
        let meters = || app.meters.iter().copied();
        let full = meters().find(|meter| self.meters[*meter].is_out_of_slots());
        full.or_else(|| meters().find(|meter| self.keeps_last_slot(*meter, ticket)))
            .map(Block::Slots)
    }

    /// A reservation also keeps a slot under `maxapplications`, if its owner has none.
    fn keeps_last_slot(&self, id: MeterId, asker: TicketId) -> bool {
        let meter = &self.meters[id];
        let keeps_one = |hold: &&HoldId| {
            let owner = self.tickets[self.holds[**hold].ticket].app;
            !self.holds[**hold].firm
                && owner != self.tickets[asker].app
                && !self.apps[owner].has_slot
                && self.binds(**hold, asker)
        };
        meter.max_applications != 0
            && meter.running + meter.holds.iter().filter(keeps_one).count() as u64
                >= meter.max_applications
    }

    pub(super) fn quota_block(&self, ticket: TicketId, need: &Total) -> Option<Block> {
        let meters = self.apps[self.tickets[ticket].app].meters.iter();
        meters
            .copied()
            .find_map(|meter| Some(Block::Quota(meter, self.lacks_quota(ticket, meter, need)?)))
    }

    pub(super) fn lacks_quota(&self, ticket: TicketId, id: MeterId, need: &Total) -> Option<Kind> {
        let meter = &self.meters[id];
        let is_short = |&(kind, max): &(Kind, i128)| {
            let spare = max - meter.used.get(kind) - need.get(kind);
            need.get(kind) > 0
                && spare < meter.held.get(kind)
                && (spare < 0 || spare < self.quota_held(id, kind, |hold| self.binds(hold, ticket)))
        };
        meter.max.iter().find(is_short).map(|(kind, _)| kind)
    }

    /// Unheld room is tried first, then the ticket's own hold and those that do not bind it.
    fn find_nodes(&mut self, ticket: TicketId) -> Option<Seating> {
        let demand = self.tickets[ticket].demand;
        let own = self.tickets[ticket].hold.filter(|hold| !self.holds[*hold].nodes.is_empty());
        if own.is_none()
            && let Some(seating) = self.seat(demand)
        {
            return Some(seating);
        }
        let lifted = self.holds_that_yield_to(ticket);
        if lifted.is_empty() && own.is_none() {
            return None;
        }
        self.with_lifted(&lifted, |partition| {
            let held = own.map(|hold| partition.holds[hold].nodes.clone());
            held.filter(|seating| partition.seating_fits(demand, seating))
                .or_else(|| partition.seat(demand))
        })
    }

    fn seating_fits(&mut self, id: DemandId, seating: &[NodeId]) -> bool {
        let demand = &self.demands[id];
        let mut taken = Vec::new();
        for (shape, &node) in demand.shapes().zip(seating) {
            let (record, place) = (&self.cluster.shapes[shape], &self.cluster.nodes[node]);
            if record.unsuited(place, demand.within()).is_some()
                || record.lacks(|kind| place.unheld(kind)).is_some()
            {
                break;
            }
            self.cluster.occupy(node, shape, Sign::Plus);
            taken.push((node, shape));
        }
        self.vacate(&taken);
        taken.len() == seating.len() && self.member_order(id, seating).is_some()
    }

    /// The members of a seating, each where its ports, affinity and spread hold given those
    /// before it: the largest first, or in another order that the search could have tried.
    pub(super) fn member_order(&mut self, id: DemandId, seating: &[NodeId]) -> Option<Vec<usize>> {
        let largest_first = self.largest_first(&self.demands[id]);
        let mut orders = (0..=largest_first.len()).map(|failed| {
            let mut runs = largest_first.clone();
            match failed {
                0 => {}
                _ if failed == runs.len() => runs.rotate_left(1),
                _ => runs[..=failed].rotate_right(1),
            }
            runs
        });
        let runs = orders.find(|runs| self.get_along(runs, seating))?;
        Some(runs.iter().flat_map(|&(_, count, first)| first..first + count as usize).collect())
    }

    fn get_along(&mut self, runs: &[Run], seating: &[NodeId]) -> bool {
        let mut taken = Vec::new();
        let cluster = &mut self.cluster;
        let get_along = runs.iter().all(|&(shape, count, first)| {
            !cluster.shapes[shape].is_entangled()
                || seating[first..first + count as usize].iter().all(|&node| {
                    cluster.prepare(shape);
                    let conflict = cluster.conflict(&cluster.shapes[shape], &cluster.nodes[node]);
                    let fits = conflict.is_none();
                    cluster.entangle(node, shape, Sign::Plus);
                    taken.push((node, shape));
                    fits
                })
        });
        taken.into_iter().for_each(|(node, shape)| cluster.entangle(node, shape, Sign::Minus));
        get_along
    }

    /// Undoes trial placements.
    pub(super) fn vacate(&mut self, taken: &[(NodeId, ShapeId)]) {
        for &(node, shape) in taken {
            self.cluster.occupy(node, shape, Sign::Minus);
        }
    }

    pub(super) fn seat(&mut self, id: DemandId) -> Option<Seating> {
        let demand = &self.demands[id];
        if let (Some(shape), Site::Anywhere | Site::Within(_)) = (demand.single(), &demand.site) {
            let node = self.cluster.find(shape, Search { within: demand.within(), pack: false })?;
            return Some(Seating::from_buf([node]));
        }
        let runs = self.largest_first(demand);
        let sites = self.sites(demand, |node, kind| node.unheld(kind));
        sites.iter().find_map(|within| self.seat_within(runs.clone(), within.as_ref()))
    }

    /// The domains to try, in order. `None` is the whole cluster.
    pub(super) fn sites(
        &self,
        demand: &Demand,
        room: impl Fn(&crate::engine::cluster::Node, Kind) -> i128,
    ) -> Vec<Option<Domain>> {
        let Site::OneDomain(topology) = &demand.site else { return vec![demand.within().cloned()] };
        let domains = self.cluster.domains(&topology.label_key, &self.size_of(demand), room);
        domains.into_iter().map(Some).chain((!topology.required).then_some(None)).collect()
    }

    pub(super) fn largest_first(&self, demand: &Demand) -> Vec<Run> {
        let mut next = 0;
        let number = |&(shape, count): &(ShapeId, u32)| {
            next += count as usize;
            (shape, count, next - count as usize)
        };
        let mut runs: Vec<Run> = demand.runs.iter().map(number).collect();
        runs.sort_by_cached_key(|(shape, ..)| {
            Reverse(self.cluster_share(self.cluster.shapes[*shape].size.iter()))
        });
        runs
    }

    /// Greedy: by the policy, then packed, then packed with the run that failed moved.
    fn seat_within(&mut self, mut runs: Vec<Run>, within: Option<&Domain>) -> Option<Seating> {
        if let Ok(seating) = self.seat_runs(&runs, Search { within, pack: false }) {
            return Some(seating);
        }
        if let [(shape, ..)] = runs[..]
            && !self.cluster.shapes[shape].is_entangled()
        {
            // Equal members that do not mind each other fit in any order or in none.
            return None;
        }
        let packed = Search { within, pack: true };
        match self.seat_runs(&runs, packed) {
            Ok(seating) => return Some(seating),
            Err(0) => runs.rotate_left(1),
            Err(failed) => runs[..=failed].rotate_right(1),
        }
        self.seat_runs(&runs, packed).ok()
    }

    /// On failure, the index of the run that found no node.
    fn seat_runs(&mut self, runs: &[Run], search: Search<'_>) -> Result<Seating, usize> {
        let mut taken = Vec::new();
        let failed = runs.iter().position(|&(shape, count, _)| {
            (0..count).any(|_| {
                let Some(node) = self.cluster.find(shape, search) else { return true };
                self.cluster.occupy(node, shape, Sign::Plus);
                taken.push((node, shape));
                false
            })
        });
        self.vacate(&taken);
        failed.map_or_else(|| Ok(in_demand_order(runs, &taken)), Err)
    }

    /// Parks a ticket, with all those that the same block holds.
    pub(super) fn park_blocked(&mut self, line: LineKind, id: TicketId, block: Block) {
        let ticket = &self.tickets[id];
        let (app, demand, root) = (ticket.app, ticket.demand, self.queues[self.root()].seat);
        let alone = (ticket.hold.is_some() || self.apps[app].has_claim()).then_some(ticket.seat);
        let need = |kind| self.need_of(&self.demands[demand]).get(kind);
        let alike = Likeness::Demand.class(Some(demand), None);
        let (class, top, mut filings) = match block {
            Block::Gate(gate) => {
                let (top, filings) = self.gate_parking(app, gate);
                (Likeness::Gate.class(Some(demand), None), top, filings)
            }
            Block::Slots(meter) => {
                self.apps[app].waited_for_slot = true;
                let filing = Filing::on(Source::Slots(meter));
                let filings = Filings::from_iter([filing]);
                match self.meters[meter].is_out_of_slots() {
                    true => {
                        (Likeness::Slots.class(None, Some(meter)), self.seat_of(meter), filings)
                    }
                    false => (alike, self.tickets[id].seat, filings),
                }
            }
            Block::Quota(meter, kind) => {
                let limit = (self.meters[meter].owner != MeterOwner::Queue).then_some(meter);
                let filing = Filing::amount(Source::Meter(meter), kind, need(kind));
                (
                    Likeness::Demand.class(Some(demand), limit),
                    self.seat_of(meter),
                    Filings::from_iter([filing]),
                )
            }
            Block::Room(kind) => {
                (alike, root, Filings::from_iter([Filing::amount(Source::Room, kind, need(kind))]))
            }
            Block::Nodes => (alike, root, self.node_filings(demand)),
        };
        if self.tickets[id].hold.is_some() {
            filings.push(Filing::on(Source::Lasting));
        }
        if self.apps[app].has_claim() {
            // A smaller cluster may never admit it, and then its claim must end.
            filings.push(Filing::on(Source::Nodes));
        }
        if matches!(block, Block::Quota(..) | Block::Nodes | Block::Slots(_))
            && self.demands[demand].run_time.is_some()
        {
            filings.push(Filing::on(Source::Backfill));
        }
        self.park(
            line,
            id,
            Parking { class, top: alone.unwrap_or(top), filings, block: Some(block) },
        );
    }

    pub(super) fn seat_of(&self, meter: MeterId) -> crate::engine::order::SeatId {
        self.queues[self.meters[meter].queue].seat
    }

    fn node_filings(&mut self, demand: DemandId) -> Filings {
        let demand = &self.demands[demand];
        let mut filings = Filings::new();
        // Which node is best for one member decides what is left for the next.
        let mut watches_nodes = demand.runs.len() > 1 || demand.site != Site::Anywhere;
        for &(id, _) in &demand.runs {
            self.cluster.prepare(id);
            let shape = &self.cluster.shapes[id];
            if let Some(shortlist) = self.cluster.shortlist(shape, demand.within()) {
                let first = shape.size.kinds().next().unwrap_or(Kind::FIRST);
                filings.extend(
                    shortlist
                        .into_iter()
                        .map(|node| Filing::shape(Source::Node(node), id, shape, first)),
                );
                watches_nodes = true;
            } else {
                let scarce = self.cluster.scarce_kinds(shape);
                filings.extend(
                    scarce
                        .map(|(group, kind)| Filing::shape(Source::Group(group), id, shape, kind)),
                );
            }
            for counter in shape.counters_read() {
                filings.push(Filing::on(Source::Counter(counter)));
                watches_nodes = true;
            }
        }
        filings.extend(watches_nodes.then_some(Filing::on(Source::Nodes)));
        filings
    }
}

/// `taken` lists the members as `runs` does.
pub(super) fn in_demand_order(runs: &[Run], taken: &[(NodeId, ShapeId)]) -> Seating {
    let members = runs.iter().flat_map(|&(_, count, first)| first..first + count as usize);
    let mut numbered: Vec<(usize, NodeId)> =
        members.zip(taken.iter().map(|(node, _)| *node)).collect();
    numbered.sort_unstable();
    numbered.into_iter().map(|(_, node)| node).collect()
}
