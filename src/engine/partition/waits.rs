//! Who waits for what. A blocked class is filed under each change that could
//! unblock it, by the amount that it needs, so a release finds only those it may help.

use std::collections::BTreeSet;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::fit::Block;
use super::gate::Passage;
use super::meters::MeterId;
use super::tickets::{LineKind, TicketId};
use super::{Partition, QueueId};
use crate::engine::cluster::{CounterId, GroupId, NodeId, Shape, ShapeId};
use crate::engine::collections::{Arena, Id};
use crate::engine::order::{BranchId, Class, SeatId, WaitId};
use crate::resource::{Kind, Total};

/// Something that changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Meter(MeterId),
    Slots(MeterId),
    Gate(QueueId, Passage),
    /// The claim at a gate has ended.
    Claim(QueueId),
    /// The free room of the whole cluster.
    Room,
    /// A node of this group has gained room.
    Group(GroupId),
    Node(NodeId),
    Counter(CounterId),
    /// A node has come, gone or changed.
    Nodes,
    /// The reservation of this leaf, user or group has ended.
    Reservation(MeterId),
    /// More of the nodes can be reserved.
    Reservable,
    /// What the nodes offer beside foreign allocations has changed.
    Lasting,
    /// A reservation may have been put off.
    Backfill,
    Preemption,
}

#[derive(Clone, Copy)]
pub(super) struct Filing {
    source: Source,
    kind: Kind,
    amount: i64,
    /// For nodes: what must fit. It is filed by one kind that it lacked.
    shape: Option<ShapeId>,
}

pub(super) type Filings = SmallVec<[Filing; 2]>;

/// Where a blocked ticket goes, and with whom.
pub(super) struct Parking {
    pub class: Class,
    pub top: SeatId,
    pub filings: Filings,
    pub block: Option<Block>,
}

type Entry = (Kind, i64, WaitId, usize);

struct Wait {
    line: LineKind,
    branch: BranchId,
    block: Option<Block>,
    filings: Filings,
}

#[derive(Default)]
pub(super) struct Waits {
    waits: Arena<WaitId, Wait>,
    index: HashMap<Source, Drawer>,
    signalled: Vec<Source>,
}

#[derive(Default)]
struct Drawer {
    entries: BTreeSet<Entry>,
    signalled: bool,
}

impl Filing {
    /// Any change will do.
    pub fn on(source: Source) -> Self {
        Self { source, kind: Kind::FIRST, amount: i64::MIN, shape: None }
    }

    pub fn amount(source: Source, kind: Kind, amount: i128) -> Self {
        Self { source, kind, amount: Total::clamp(amount), shape: None }
    }

    pub fn shape(source: Source, id: ShapeId, shape: &Shape, kind: Kind) -> Self {
        Self { shape: Some(id), ..Self::amount(source, kind, shape.size.amount(kind)) }
    }
}

impl Waits {
    pub fn len(&self) -> usize {
        self.waits.len() + self.index.len()
    }

    pub fn has(&self, source: Source) -> bool {
        self.index.contains_key(&source)
    }

    pub fn block(&self, id: WaitId) -> Option<Block> {
        self.waits[id].block
    }

    pub fn signal(&mut self, source: Source) {
        if let Some(drawer) = self.index.get_mut(&source)
            && !std::mem::replace(&mut drawer.signalled, true)
        {
            self.signalled.push(source);
        }
    }

    pub fn signal_counters(&mut self, shape: &Shape) {
        shape.counters_fed().for_each(|counter| self.signal(Source::Counter(counter)));
    }

    fn file(&mut self, id: WaitId, index: usize, filing: Filing) {
        self.index.entry(filing.source).or_default().entries.insert((
            filing.kind,
            filing.amount,
            id,
            index,
        ));
    }

    fn unfile(&mut self, id: WaitId, index: usize, filing: Filing) {
        if let Some(drawer) = self.index.get_mut(&filing.source) {
            drawer.entries.remove(&(filing.kind, filing.amount, id, index));
            if drawer.entries.is_empty() {
                self.index.remove(&filing.source);
            }
        }
    }

    /// The filings under a source that `room` satisfies.
    fn satisfied(&self, source: Source, room: impl Fn(Kind) -> i128) -> Vec<(WaitId, usize)> {
        let mut found = Vec::new();
        let Some(drawer) = self.index.get(&source) else { return found };
        let from = |kind| drawer.entries.range((kind, i64::MIN, WaitId::from_index(0), 0)..);
        let mut next = Kind::FIRST;
        while let Some(&(kind, ..)) = from(next).next() {
            let room = Total::clamp(room(kind));
            let within = from(kind).take_while(|entry| entry.0 == kind && entry.1 <= room);
            found.extend(within.map(|&(_, _, id, index)| (id, index)));
            next = kind.next();
        }
        found
    }
}

impl Partition {
    pub(super) fn offer(&mut self, line: LineKind, ticket: TicketId) {
        self.lines[line as usize].offer(&self.ranking, self.tickets[ticket].seat, ticket);
        self.forget_ended_waits(line);
    }

    pub(super) fn withdraw(&mut self, line: LineKind, ticket: TicketId) {
        self.lines[line as usize].remove(self.tickets[ticket].seat);
        self.forget_ended_waits(line);
    }

    pub(super) fn park(&mut self, line: LineKind, ticket: TicketId, parking: Parking) {
        let Parking { class, top, filings, block } = parking;
        let id = self.waits.waits.next_id();
        let branch = self.lines[line as usize].park(
            &self.ranking,
            self.tickets[ticket].seat,
            class,
            top,
            id,
        );
        for (index, filing) in filings.iter().enumerate() {
            self.waits.file(id, index, *filing);
        }
        self.waits.waits.insert(Wait { line, branch, block, filings });
        self.forget_ended_waits(line);
    }

    fn forget_ended_waits(&mut self, line: LineKind) {
        while let Some(id) = self.lines[line as usize].ended_waits.pop() {
            for (index, filing) in self.waits.waits.remove(id).filings.into_iter().enumerate() {
                self.waits.unfile(id, index, filing);
            }
        }
    }

    fn wake(&mut self, id: WaitId) {
        if let Some(&Wait { line, branch, .. }) = self.waits.waits.get(id) {
            self.lines[line as usize].wake(&self.ranking, branch);
            self.forget_ended_waits(line);
        }
    }

    /// Wakes whoever the marked changes may have unblocked.
    pub(super) fn wake_waiters(&mut self) {
        if std::mem::replace(&mut self.marks.layout, self.cluster.layout) != self.cluster.layout {
            let on_nodes =
                self.waits.waits.iter().filter(|(_, wait)| wait.block == Some(Block::Nodes));
            for id in on_nodes.map(|(id, _)| id).collect::<Vec<_>>() {
                self.wake(id);
            }
        }
        while let Some(id) = self.marks.eased_meters.pop() {
            let Some(meter) = self.meters.get_mut(id) else { continue };
            meter.eased = false;
            let queue = meter.queue;
            self.note_max_eased(queue);
            self.waits.signal(Source::Meter(id));
            self.waits.signal(Source::Gate(queue, Passage::Admission));
            self.waits.signal(Source::Gate(queue, Passage::LetThrough));
            if queue == self.root() {
                self.waits.signal(Source::Room);
            }
        }
        while let Some(id) = self.marks.freed_nodes.pop() {
            let Some(node) = self.cluster.nodes.get_mut(id) else { continue };
            node.freed = false;
            for source in node.group().map(Source::Group).into_iter().chain([Source::Node(id)]) {
                self.wake_for_node(source, id);
            }
        }
        while let Some(source) = self.waits.signalled.pop() {
            if let Some(drawer) = self.waits.index.get_mut(&source) {
                drawer.signalled = false;
            }
            for (id, _) in
                self.waits.satisfied(source, |kind| self.room_at(source, kind).unwrap_or(i128::MAX))
            {
                self.wake(id);
            }
        }
    }

    /// Holds and claims are left out: they do not bind everyone.
    fn room_at(&self, source: Source, kind: Kind) -> Option<i128> {
        match source {
            Source::Meter(meter) => self.meters[meter].room(kind),
            Source::Gate(queue, passage) => self.gate_room(queue, kind, passage),
            Source::Room => Some(self.cluster.schedulable.free.get(kind)),
            _ => None,
        }
    }

    fn wake_for_node(&mut self, source: Source, node: NodeId) {
        for (id, index) in self.waits.satisfied(source, |kind| self.cluster.nodes[node].free(kind))
        {
            let Some(filing) = self.waits.waits.get(id).map(|wait| wait.filings[index]) else {
                continue;
            };
            let Some(shape_id) = filing.shape else { continue };
            let (shape, node) = (&self.cluster.shapes[shape_id], &self.cluster.nodes[node]);
            if let Some(kind) = shape.lacks(|kind| node.free(kind)) {
                // The next release is likely to lack the same kind.
                let refiled = Filing::shape(source, shape_id, shape, kind);
                self.waits.file(id, index, refiled);
                self.waits.unfile(id, index, filing);
                self.waits.waits[id].filings[index] = refiled;
            } else if shape.unsuited(node, None).is_none() {
                self.wake(id);
            }
        }
    }
}
