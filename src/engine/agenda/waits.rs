//! Who waits for what. Parked tickets are filed under each change that could unblock
//! them, by the amount that they need, so a release finds only those that it may help.

use std::collections::BTreeSet;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::ticket::LineKind;
use crate::engine::collections::count_step;
use crate::engine::collections::{Arena, BlockClass, BranchId, RankId, WaitId};
use crate::engine::common::{
    Assignment, DemandId, NodeId, Passage, QueueId, QuotaId, ShapeId, WakeCause,
};
use crate::resource::{Kind, Total};

/// The one thing that holds a ticket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Block {
    Gate(GateBlock),
    /// An overdue application has a claim at this gate.
    Claimed(QueueId),
    Slots(QuotaId),
    Quota(QuotaId, Kind),
    /// The cluster as a whole has too little free.
    Room(Kind),
    Nodes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GateBlock {
    pub queue: QueueId,
    pub kind: Kind,
    pub passage: Passage,
    /// It would not pass even if nothing else were there.
    pub never: bool,
}

/// Why there are no victims that would let a ticket start.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    /// No guarantee or share covers it, and it may not preempt by priority.
    NoGround,
    MaxApplications,
    Gate,
    NoVictims,
    Floors,
    Budgets,
    TooYoung,
    TooLittle,
}

/// A ticket is woken when `cause` offers at least `amount` of `kind`.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Condition {
    pub cause: WakeCause,
    pub kind: Kind,
    pub amount: i64,
    /// The shape that must fit the node, or for a change of peers any node. `kind` is one that the
    /// last node lacked.
    pub shape: Option<ShapeId>,
    /// Members of other shapes may use what this one cannot.
    pub has_others: bool,
    /// A demand that must fit the domain of that node whole.
    pub together: Option<DemandId>,
}

pub(crate) type Classes = SmallVec<[BlockClass; 3]>;
pub(crate) type Conditions = SmallVec<[Condition; 2]>;

/// How a blocked ticket waits. All tickets of its class below `top` wait with it.
#[derive(Clone)]
pub(crate) struct Parking {
    pub class: BlockClass,
    /// Classes that are blocked just as surely. A ticket that was in one stays there, since
    /// otherwise all of that class would move, one by one.
    pub finer: Classes,
    pub top: RankId,
    pub conditions: Conditions,
    pub block: Option<Block>,
    pub obstacle: Option<Obstacle>,
    /// Ranks below `top`, each with what wakes only the part of the class below it.
    pub parts: Vec<(RankId, Conditions)>,
}

#[derive(Clone)]
pub(crate) struct Wait {
    pub line: LineKind,
    pub branch: BranchId,
    pub block: Option<Block>,
    pub obstacle: Option<Obstacle>,
    pub conditions: Conditions,
    /// The only room that has woken its class. It is parked again once that is taken.
    pub(super) roused_by: Option<Assignment>,
}

#[derive(Clone, Default)]
pub(super) struct Waits {
    pub waits: Arena<WaitId, Wait>,
    index: HashMap<WakeCause, Waiters>,
    signalled: Vec<WakeCause>,
    roused: BTreeSet<(NodeId, WaitId)>,
    /// How many of the causes are labels.
    labels: usize,
    /// How many waits have been added. It is the amount of a rationed condition that has none.
    pub added: i64,
}

#[derive(Clone, Default)]
struct Waiters {
    /// The last field says which of the wait's conditions this is.
    entries: BTreeSet<(Kind, i64, WaitId, usize)>,
    signalled: bool,
}

impl Parking {
    pub fn new(class: BlockClass, top: RankId, conditions: Conditions) -> Self {
        let (finer, block, obstacle, parts) = Default::default();
        Self { class, finer, top, conditions, block, obstacle, parts }
    }
}

impl Condition {
    /// Any change will do.
    pub fn on(cause: WakeCause) -> Self {
        Self::amount(cause, Kind::FIRST, i64::MIN.into())
    }

    /// For a cause whose amounts are negated.
    pub fn less_than(cause: WakeCause, kind: Kind, amount: i128) -> Self {
        Self::amount(cause, kind, 1 - amount)
    }

    pub fn amount(cause: WakeCause, kind: Kind, amount: i128) -> Self {
        Self {
            cause,
            kind,
            amount: Total::clamp(amount),
            shape: None,
            has_others: false,
            together: None,
        }
    }
}

impl Waits {
    pub fn len(&self) -> usize {
        self.waits.len() + self.index.len()
    }

    pub fn has(&self, cause: WakeCause) -> bool {
        self.index.contains_key(&cause)
    }

    /// The turn of the longest parked of those who wait for a rationed cause.
    pub fn first_turn(&self, cause: WakeCause) -> Option<i64> {
        self.index.get(&cause)?.entries.first().map(|entry| entry.1)
    }

    pub fn has_labels(&self) -> bool {
        self.labels > 0
    }

    pub fn signal(&mut self, cause: WakeCause) {
        if let Some(waiters) = self.index.get_mut(&cause)
            && !std::mem::replace(&mut waiters.signalled, true)
        {
            self.signalled.push(cause);
        }
    }

    pub fn next_signalled(&mut self) -> Option<WakeCause> {
        let cause = self.signalled.pop()?;
        self.index.get_mut(&cause).into_iter().for_each(|waiters| waiters.signalled = false);
        Some(cause)
    }

    pub fn add(&mut self, mut wait: Wait) {
        self.added += 1;
        let rationed = wait.conditions.iter_mut().filter(|it| it.cause.is_rationed());
        rationed.filter(|it| it.amount == i64::MIN).for_each(|it| it.amount = self.added);
        let id = self.waits.next_id();
        wait.conditions.iter().enumerate().for_each(|(index, it)| self.file(id, index, *it));
        self.waits.insert(wait);
    }

    pub fn set_roused(&mut self, id: WaitId, by: Option<Assignment>) {
        if let Some((node, _)) = std::mem::replace(&mut self.waits[id].roused_by, by) {
            self.roused.remove(&(node, id));
        }
        self.roused.extend(by.map(|(node, _)| (node, id)));
    }

    pub fn roused_by(&self, node: NodeId) -> Vec<WaitId> {
        let from = self.roused.range((node, WaitId::default())..);
        from.take_while(|(it, _)| *it == node).map(|(_, id)| *id).collect()
    }

    pub fn remove(&mut self, id: WaitId) {
        self.set_roused(id, None);
        let conditions = self.waits.remove(id).conditions.into_iter();
        conditions.enumerate().for_each(|(index, it)| self.unfile(id, index, it));
    }

    pub fn replace_condition(&mut self, id: WaitId, index: usize, new: Condition) {
        let old = std::mem::replace(&mut self.waits[id].conditions[index], new);
        self.file(id, index, new);
        self.unfile(id, index, old);
    }

    fn file(&mut self, id: WaitId, index: usize, it: Condition) {
        count_step();
        let waiters = self.index.entry(it.cause).or_default();
        self.labels +=
            usize::from(waiters.entries.is_empty() && matches!(it.cause, WakeCause::Label(_)));
        waiters.entries.insert((it.kind, it.amount, id, index));
    }

    fn unfile(&mut self, id: WaitId, index: usize, it: Condition) {
        count_step();
        if let Some(waiters) = self.index.get_mut(&it.cause) {
            waiters.entries.remove(&(it.kind, it.amount, id, index));
            if waiters.entries.is_empty() {
                self.index.remove(&it.cause);
                self.labels -= usize::from(matches!(it.cause, WakeCause::Label(_)));
            }
        }
    }

    /// The conditions on a cause that `room` satisfies, for each kind the first `most`.
    pub fn satisfied(
        &self,
        cause: WakeCause,
        most: usize,
        room: impl Fn(Kind) -> i128,
    ) -> Vec<(WaitId, usize)> {
        let mut found = Vec::new();
        let Some(waiters) = self.index.get(&cause) else { return found };
        let from = |kind| waiters.entries.range((kind, i64::MIN, WaitId::default(), 0)..);
        let mut next = Kind::FIRST;
        while let Some(&(kind, ..)) = from(next).next() {
            let room = Total::clamp(room(kind));
            let within = from(kind).take_while(|entry| entry.0 == kind && entry.1 <= room);

            found.extend(
                within.take(most).inspect(|_| count_step()).map(|&(_, _, id, index)| (id, index)),
            );
            next = kind.next();
        }
        found
    }
}
