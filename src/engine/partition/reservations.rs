//! Reservations, which keep small work from starving large.
//!
//! A ticket that has waited reserves only when something is about to overtake
//! it, so a plain backlog, which is served in order anyway, reserves nothing.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::fit::{Block, Likeness, Run, Seating, in_demand_order};
use super::gate::Passage;
use super::holds::{Hold, Slot};
use super::meters::{MeterId, MeterOwner};
use super::tickets::{LineKind, TicketId};
use super::waits::{Filing, Filings, Parking, Source};
use super::{HoldId, Partition};
use crate::engine::cluster::{Cluster, Domain, Node, NodeId, Search, ShapeId, ratio};
use crate::engine::collections::Sign;
use crate::engine::order::Class;
use crate::engine::{EventKind, Subject, Time};
use crate::resource::{Kind, Total};

/// How many nodes of a group are compared, beyond one for each member.
const SPARE_CANDIDATES: usize = 32;

/// On what grounds a ticket reserves.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    InTurn,
    /// It also displaces the reservations of newer work.
    Overdue,
    /// The same, and what was placed before this time is taken never to end.
    Move {
        placed_before: Time,
    },
}

/// Why a ticket could not reserve.
pub(super) enum Refusal {
    /// This leaf, user or group has its one reservation.
    Taken(MeterId),
    /// It would not fit even the empty cluster or quota.
    TooLarge,
    NoNodes,
    /// Room is not what it lacks.
    NotNow(Filings),
}

impl Partition {
    /// Lets the first starving ticket reserve before `next` overtakes it.
    /// Returns whether anything changed, in which case `next` must be tried again.
    pub(super) fn protect_overtaken(&mut self, next: TicketId) -> bool {
        self.protect_first(next) || self.protect_overdue(next)
    }

    fn protect_first(&mut self, next: TicketId) -> bool {
        if self.lines[LineKind::Starving as usize].is_at_rest() || self.tickets[next].hold.is_some()
        {
            return false;
        }
        let Some(starving) = self.first(LineKind::Starving).filter(|starving| *starving != next)
        else {
            return false;
        };
        if !self.confirm_patience(LineKind::Starving, starving) {
            return true;
        }
        let has_waited =
            self.tickets[next].waited || self.waiting_since(next) <= self.waiting_since(starving);
        let is_its_turn = has_waited
            && self.ranking.precedes(self.tickets[next].seat, self.tickets[starving].seat);
        if (is_its_turn && !self.is_pressing(starving)) || self.goes_before(next, starving) {
            return false;
        }
        let Some(block) = self.starving_block(starving) else { return false };
        if let Err(refusal) = self.reserve(starving, block, Claim::InTurn) {
            self.park_refused(starving, refusal);
        }
        true
    }

    /// A gated application is tried last, so it is overtaken even when it fits.
    pub(super) fn starving_block(&mut self, id: TicketId) -> Option<Block> {
        let is_gated = self.apps[self.tickets[id].app].is_gated();
        self.attempt(id).err().or(is_gated.then_some(Block::Nodes))
    }

    /// A blocked ticket that is pressing reserves at once, and one with a reservation adds what it now lacks.
    pub(super) fn press_reservation(&mut self, id: TicketId, block: Block) {
        if let Some(hold) = self.tickets[id].hold.filter(|hold| !self.holds[*hold].firm)
            && (matches!(block, Block::Slots(_)) || self.is_too_large(id) || self.is_shut_out(hold))
        {
            return self.revoke(hold);
        }
        // The gate hides what else a reservation lacks.
        let block = match block {
            Block::Gate(_) if self.tickets[id].hold.is_some() => {
                self.starving_block(id).unwrap_or(block)
            }
            _ => block,
        };
        let wants_more = match (self.tickets[id].hold.map(|hold| &self.holds[hold]), block) {
            (Some(hold), _) if hold.firm => false,
            (Some(hold), Block::Quota(meter, _)) => !hold.meters.contains(&meter),
            (Some(hold), Block::Nodes | Block::Room(_)) => hold.nodes.is_empty(),
            (None, Block::Nodes) => {
                self.is_pressing(id)
                    && self.lines[LineKind::Starving as usize].contains(self.tickets[id].seat)
            }
            _ => false,
        };
        // Half a reservation would keep quota idle for work that may never get its nodes.
        if wants_more && self.reserve(id, block, Claim::InTurn).is_err() {
            self.tickets[id].hold.into_iter().for_each(|hold| self.revoke(hold));
        }
    }

    /// Whether it could not start even when all of the partition's own work had ended.
    fn is_too_large(&self, id: TicketId) -> bool {
        let (app, demand) = (self.tickets[id].app, self.demand_of(id));
        let (need, cluster) = (self.need_of(demand), &self.cluster);
        let is_above_max = |meter: &MeterId| {
            self.meters[*meter].max.iter().any(|(kind, max)| need.get(kind) > max)
        };
        let is_above_nodes = |(kind, amount): (Kind, i128)| {
            let nodes = cluster.nodes.iter().map(|(_, node)| node).filter(|node| node.schedulable);
            amount > cluster.schedulable.capacity.get(kind) - cluster.foreign.get(kind)
                && amount > nodes.map(|node| lasting_room(node, kind).max(0)).sum()
        };
        let is_pinned = demand.runs.iter().any(|(shape, _)| cluster.shapes[*shape].is_pinned());
        self.apps[app].meters.iter().any(is_above_max)
            || (!is_pinned && need.iter().any(is_above_nodes))
            || (self.apps[app].is_gated()
                && self.gate_block(app, Passage::Admission).is_some_and(|block| block.never))
    }

    /// Whether other allocations keep it off a reserved node, room or no room.
    fn is_shut_out(&mut self, hold: HoldId) -> bool {
        let Hold { ticket, nodes, .. } = &self.holds[hold];
        let (demand, nodes) = (self.tickets[*ticket].demand, nodes.clone());
        !nodes.is_empty() && self.member_order(demand, &nodes).is_none()
    }

    fn displaces(&self, id: TicketId, holder: TicketId, claim: Claim) -> bool {
        self.goes_before(id, holder)
            || (claim != Claim::InTurn
                && self.is_older(id, holder)
                && !self.goes_before(holder, id)
                && !self.is_pressing(holder))
    }

    pub(super) fn reserve(
        &mut self,
        id: TicketId,
        block: Block,
        claim: Claim,
    ) -> Result<(), Refusal> {
        let (app_id, own) = (self.tickets[id].app, self.tickets[id].hold);
        let app = &self.apps[app_id];
        let counted_by = match block {
            Block::Slots(meter) => {
                return Err(Refusal::NotNow(Filings::from_iter([Filing::on(Source::Slots(
                    meter,
                ))])));
            }
            Block::Quota(meter, _) if self.meters[meter].owner != MeterOwner::Queue => meter,
            _ => self.queues[app.queue].meter,
        };
        let rival = self.meters[counted_by].reservation.filter(|rival| Some(*rival) != own);
        if rival.is_some_and(|rival| !self.displaces(id, self.holds[rival].ticket, claim)) {
            return Err(Refusal::Taken(counted_by));
        }
        let quota = self.need_of(self.demand_of(id));
        if self.is_too_large(id) {
            return Err(Refusal::TooLarge);
        }
        let mut nodes = self.choose_nodes(id, claim)?;
        let mut meters = self.apps[app_id].meters.clone();
        if let Block::Quota(..) = block {
            // Nodes, and quota that others could use, would stand idle while it waits for its own.
            nodes.clear();
            let was_held =
                |meter: &MeterId| own.is_some_and(|own| self.holds[own].meters.contains(meter));
            meters
                .retain(|meter| was_held(meter) || self.lacks_quota(id, *meter, &quota).is_some());
        }
        rival.into_iter().for_each(|rival| self.revoke(rival));
        for &node in &nodes {
            // Those that it outranks yield by that alone.
            self.drop_holds_on(node, |partition, hold| {
                let Hold { ticket, firm, .. } = partition.holds[hold];
                !firm && ticket != id && !partition.goes_before(id, ticket)
            });
        }
        let message = match &nodes[..] {
            [] => "it reserves quota".to_owned(),
            [node] => format!("it reserves room on {}", self.cluster.nodes[*node].name),
            nodes => format!("it reserves room for {} members", nodes.len()),
        };
        let sequence =
            own.map(|own| self.holds[own].sequence).unwrap_or_else(|| self.next_sequence());
        let mut hold = Hold::new(id, sequence, nodes, quota, meters);
        (hold.counted_by, hold.since) = (Some(counted_by), self.now());
        self.add_hold(hold);
        self.renumber_outranked(id);
        self.record(EventKind::Reserved, self.ticket_subject(id), message);
        Ok(())
    }

    /// Between fences, rank and age together could make a ring of reservations that
    /// each wait for the next. So whatever is outranked also counts as newer.
    fn renumber_outranked(&mut self, id: TicketId) {
        let Some(own) = self.tickets[id].hold.map(|own| self.holds[own].sequence) else { return };
        let outranked =
            self.holds.iter().filter(|(_, hold)| !hold.firm && self.goes_before(id, hold.ticket));
        let mut outranked: Vec<_> = outranked.map(|(id, hold)| (hold.sequence, id)).collect();
        outranked.sort_unstable();
        if outranked.first().is_some_and(|(oldest, _)| *oldest < own) {
            for (_, hold) in outranked {
                self.holds[hold].sequence = self.next_sequence();
            }
            self.waits.signal(Source::Lasting);
        }
    }

    fn park_refused(&mut self, id: TicketId, refusal: Refusal) {
        let ticket = &self.tickets[id];
        let (demand, leaf) = (self.demand_of(id), self.queues[self.apps[ticket.app].queue].seat);
        let alike = Likeness::Demand.class(Some(ticket.demand), None);
        let (class, top, filings) = match refusal {
            Refusal::Taken(meter) => {
                let Class(by_meter, _) = Likeness::Reservation.class(None, Some(meter));
                let standing = u64::from(demand.priority.cast_unsigned()) << 32;
                let haste =
                    2 * u32::from(demand.urgent) + u32::from(self.pinned_shape(id).is_some());
                let class = Class(standing | by_meter, Likeness::Reservation as u32 + haste);
                (class, leaf, Filings::from_iter([Filing::on(Source::Reservation(meter))]))
            }
            Refusal::TooLarge => {
                // Its user's limit may be what it is too large for.
                let app = &self.apps[ticket.app];
                let top = if app.meters.len() > self.queues[app.queue].depth + 1 {
                    app.seat
                } else {
                    leaf
                };
                (alike, top, Filings::from_iter([Filing::on(Source::Lasting)]))
            }
            Refusal::NoNodes => {
                let counters = demand
                    .runs
                    .iter()
                    .flat_map(|(shape, _)| self.cluster.shapes[*shape].counters_read());
                let sources = counters.map(Source::Counter).chain([Source::Reservable]);
                (
                    Likeness::Gate.class(Some(ticket.demand), None),
                    leaf,
                    sources.map(Filing::on).collect(),
                )
            }
            Refusal::NotNow(filings) => (alike, ticket.seat, filings),
        };
        self.park(LineKind::Starving, id, Parking { class, top, filings, block: None });
    }

    /// The nodes that are nearest to having room for each member.
    fn choose_nodes(&mut self, id: TicketId, claim: Claim) -> Result<Seating, Refusal> {
        let demand = self.demand_of(id).clone();
        for &(shape, _) in &demand.runs {
            self.cluster.prepare(shape);
            if !self.cluster.may_ever_fit(&self.cluster.shapes[shape]) {
                return Err(Refusal::TooLarge);
            }
        }
        let mut lasting = HashMap::default();
        if let Claim::Move { placed_before } = claim {
            lasting = self.placed_before(placed_before);
            if self.tickets[id].hold.is_some_and(|hold| self.fits_beside(hold, lasting.clone())) {
                return Err(Refusal::NoNodes);
            }
        }
        let (mut lifted, mut taken) = (Vec::new(), foldhash::HashSet::default());
        for &hold in &self.reserved {
            let holder = self.holds[hold].ticket;
            if holder == id || self.displaces(id, holder, claim) {
                lifted.extend(self.slots(hold));
            } else {
                taken.extend(self.holds[hold].nodes.iter().copied());
            }
        }
        let runs = self.largest_first(&demand);
        self.with_lifted(&lifted, |partition| {
            let sites = partition.sites(&demand, lasting_room);
            // The domains with the most free room are the soonest met; the whole cluster comes last.
            let (domains, anywhere): (Vec<_>, Vec<_>) =
                sites.into_iter().partition(Option::is_some);
            let mut sites = domains.into_iter().rev().chain(anywhere);
            sites
                .find_map(|within| {
                    partition.choose_within(&runs, within.as_ref(), &taken, lasting.clone())
                })
                .ok_or(Refusal::NoNodes)
        })
    }

    /// By node, what has run since before `time` and has declared no end.
    fn placed_before(&self, time: Time) -> HashMap<NodeId, Total> {
        let mut old: HashMap<NodeId, Total> = HashMap::default();
        for (_, ask) in self.asks.iter() {
            if let Some(placement) = ask.placement().filter(|placement| placement.since < time)
                && placement.releasing.is_none()
                && self.apps[ask.app].deadline.is_none()
            {
                let size = &self.cluster.shapes[ask.shape].size;
                old.entry(placement.node).or_default().add(size.iter());
            }
        }
        old
    }

    fn fits_beside(&self, hold: HoldId, mut used: HashMap<NodeId, Total>) -> bool {
        self.slots(hold).all(|(id, shape)| {
            let (used, shape) = (used.entry(id).or_default(), &self.cluster.shapes[shape]);
            let room = |kind| lasting_room(&self.cluster.nodes[id], kind) - used.get(kind);
            let fits = shape.lacks(room).is_none();
            used.add(shape.size.iter());
            fits
        })
    }

    /// `own` starts as the room on each node that it cannot count on.
    fn choose_within(
        &mut self,
        runs: &[Run],
        within: Option<&Domain>,
        taken: &foldhash::HashSet<NodeId>,
        mut own: HashMap<NodeId, Total>,
    ) -> Option<Seating> {
        let mut chosen: Vec<Slot> = Vec::new();
        let is_complete = runs.iter().all(|&(shape, count, _)| {
            let could_hold = |cluster: &Cluster, own: &HashMap<NodeId, Total>, id: NodeId| {
                let (shape, node) = (&cluster.shapes[shape], &cluster.nodes[id]);
                let room =
                    |kind| lasting_room(node, kind) - own.get(&id).map_or(0, |own| own.get(kind));
                !taken.contains(&id)
                    && shape.lacks(room).is_none()
                    && cluster.conflict(shape, node).is_none()
            };
            let wanted = count as usize + SPARE_CANDIDATES;
            let mut candidates = self
                .cluster
                .emptiest(shape, within, wanted, |cluster, id| could_hold(cluster, &own, id));
            candidates.extend(self.cluster.find(shape, Search { within, pack: false }));
            let mut nearest: BinaryHeap<_> =
                candidates.into_iter().map(|node| self.nearness(shape, node)).collect();
            let mut left = count;
            while left > 0
                && let Some(entry @ Reverse((.., node))) = nearest.pop()
            {
                if !could_hold(&self.cluster, &own, node) {
                    continue;
                }
                if entry == self.nearness(shape, node) {
                    self.cluster.occupy(node, shape, Sign::Plus);
                    own.entry(node).or_default().add(self.cluster.shapes[shape].size.iter());
                    chosen.push((node, shape));
                    left -= 1;
                }
                nearest.push(self.nearness(shape, node));
            }
            left == 0
        });
        self.vacate(&chosen);
        is_complete.then(|| in_demand_order(runs, &chosen))
    }

    /// Greater for a node that must free a smaller part of itself.
    fn nearness(&self, shape: ShapeId, id: NodeId) -> Reverse<(u64, NodeId)> {
        let node = &self.cluster.nodes[id];
        let short = |(kind, amount): (Kind, i128)| {
            ratio((amount - node.unheld_soon(kind)).max(0), node.capacity.amount(kind))
        };
        Reverse((
            self.cluster.shapes[shape]
                .size
                .iter()
                .map(|need| short(need).to_bits())
                .max()
                .unwrap_or(0),
            id,
        ))
    }

    pub(super) fn note_backfill(&mut self, id: TicketId, seating: &[NodeId]) {
        if self.demand_of(id).run_time.is_none() {
            return;
        }
        let mut holds = seating.iter().flat_map(|node| &self.cluster.nodes[*node].holds).copied();
        let is_filled = |hold: &HoldId| {
            self.reserved.contains(hold)
                && self.holds[*hold].ticket != id
                && self.ends_before(id, *hold)
        };
        if let Some(hold) = holds.find(is_filled) {
            let holder = &self.apps[self.tickets[self.holds[hold].ticket].app].spec.id;
            let message = format!("it will end before the reservation of {holder} can be met");
            self.record(EventKind::Backfilled, self.ticket_subject(id), message);
        }
    }

    pub(super) fn ticket_subject(&self, id: TicketId) -> Subject {
        let ticket = &self.tickets[id];
        match (ticket.head(), self.demand_of(id).shapes().nth(1)) {
            (Some(ask), None) => self.ask_subject(ask),
            _ => self.app_subject(ticket.app),
        }
    }
}

/// What a node offers once its own allocations have ended. Foreign ones may never end.
pub(super) fn lasting_room(node: &Node, kind: Kind) -> i128 {
    node.capacity.amount(kind) - node.foreign_used.get(kind)
}
