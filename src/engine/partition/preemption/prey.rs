//! Whose work a ticket may take: fences, guarantees and priorities.

use crate::config::PreemptionPolicy;
use crate::engine::AskFlags;
use crate::engine::cluster::Resident;
use crate::engine::collections::Id;
use crate::engine::partition::gate::Passage;
use crate::engine::partition::meters::MeterId;
use crate::engine::partition::queues::Queue;
use crate::engine::partition::tickets::TicketId;
use crate::engine::partition::{AppId, HoldId, Partition, QueueId};
use crate::resource::{Kind, Total};

/// Earlier classes are taken first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum VictimClass {
    Willing,
    Unwilling,
    Originator,
}

impl VictimClass {
    pub fn of(flags: AskFlags) -> Self {
        match (flags.originator, flags.allow_preempt_self) {
            (true, _) => Self::Originator,
            (false, true) => Self::Willing,
            (false, false) => Self::Unwilling,
        }
    }
}

/// Lower is a milder loss: not in the asker's own leaf, then the class, then the priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u64);

impl Rank {
    fn new(is_in_leaf: bool, class: VictimClass, priority: i32) -> Self {
        let priority = u64::from(priority.abs_diff(i32::MIN));
        Self(u64::from(is_in_leaf) << 40 | (class as u64) << 32 | priority)
    }
}

#[derive(Default)]
pub(super) struct Prey {
    /// The asker's leaf, if guarantees protect the victims.
    pub leaf: Option<QueueId>,
    /// The asker, which is never its own victim.
    pub app: Option<AppId>,
    /// No victim ranks lower. `None` when there is no victim.
    pub mildest: Option<Rank>,
    /// By queue index, the highest priority that may be taken there.
    ceilings: Vec<Option<i32>>,
    /// The asker's ancestors among whose other children it may preempt.
    reach: Vec<QueueId>,
    /// The most that victims could free, under each queue from the leaf upward.
    spare: Vec<(QueueId, Total)>,
}

impl Prey {
    pub fn rank(&self, resident: &Resident) -> Option<Rank> {
        self.rank_of(resident.queue, resident.class, resident.priority)
    }

    pub fn rank_of(&self, queue: QueueId, class: VictimClass, priority: i32) -> Option<Rank> {
        let ceiling = (*self.ceilings.get(queue.index())?)?;
        (priority <= ceiling).then(|| Rank::new(self.leaf == Some(queue), class, priority))
    }

    /// `None` when there is no bound.
    pub fn most(&self, kind: Kind) -> Option<i128> {
        self.spare.last().map(|(_, spare)| spare.get(kind))
    }

    /// Returns whether the queue's own applications have a victim.
    pub fn mark(&mut self, id: QueueId, queue: &Queue, ceiling: i32) -> bool {
        let mildest_of = |class| {
            let (found, priority) = queue.victims.first_from((class, i32::MIN))?;
            (priority <= ceiling).then(|| Rank::new(self.leaf == Some(id), found, priority))
        };
        let classes = [VictimClass::Willing, VictimClass::Unwilling, VictimClass::Originator];
        let Some(mildest) = classes.into_iter().find_map(mildest_of) else { return false };
        self.mildest = Some(self.mildest.map_or(mildest, |other| other.min(mildest)));
        if self.ceilings.len() <= id.index() {
            self.ceilings.resize(id.index() + 1, None);
        }
        self.ceilings[id.index()] = Some(ceiling);
        true
    }
}

impl Queue {
    pub(super) fn may_lose_work(&self) -> bool {
        self.settings.preemption_policy != PreemptionPolicy::Disabled
    }

    /// The highest priority inside that the parent sees as no more than `ceiling`.
    fn uncarry(&self, ceiling: i32) -> Option<i32> {
        if self.carry(i32::MAX) <= ceiling {
            return Some(i32::MAX);
        }
        (self.carry(i32::MIN) <= ceiling)
            .then(|| ceiling.saturating_sub(self.settings.priority_offset))
    }
}

impl Partition {
    /// `None` when the ticket is entitled to nothing.
    pub(super) fn prey_for(&self, id: TicketId, need: &Total) -> Option<Prey> {
        let (app, priority) = (self.tickets[id].app, self.demand_of(id).lowest_priority);
        let mut prey = Prey { app: Some(app), ..Prey::default() };
        let Some(shape) = self.pinned_shape(id) else {
            self.find_prey(&mut prey, id, need);
            return (prey.mildest.is_some() || !prey.reach.is_empty()).then_some(prey);
        };
        let name = self.cluster.shapes[shape].constraints.required_node.as_ref()?;
        for resident in &self.cluster.nodes[*self.cluster.node_ids.get(name)?].residents {
            prey.mark(resident.queue, &self.queues[resident.queue], priority);
        }
        self.apps[app].meters.iter().all(|meter| !self.is_full(*meter, id, need)).then_some(prey)
    }

    fn find_prey(&self, prey: &mut Prey, id: TicketId, need: &Total) {
        let (leaf, mut priority) =
            (self.apps[self.tickets[id].app].queue, self.demand_of(id).lowest_priority);
        prey.leaf = Some(leaf);
        let (own, mut spare, mut is_entitled) = (&self.queues[leaf], Total::default(), false);
        if own.settings.preempt_by_priority
            && own.may_lose_work()
            && priority.checked_sub(1).is_some_and(|ceiling| prey.mark(leaf, own, ceiling))
        {
            spare.add(self.meters[own.meter].used.iter());
        }
        for (at, queue) in self.path(leaf) {
            prey.spare.push((at, spare.clone()));
            let is_within = self.is_within_guarantee(queue, id, need);
            let is_closed = queue.settings.preemption_policy == PreemptionPolicy::Fence
                || is_within == Some(false)
                || self.is_full(queue.meter, id, need);
            let Some(parent) = queue.parent.filter(|_| !is_closed) else { return };
            priority = queue.carry(priority);
            is_entitled |= is_within.is_some();
            if is_entitled {
                prey.reach.push(parent);
                for &sibling in self.queues[parent].children.iter().filter(|child| **child != at) {
                    spare.add(self.gather(prey, sibling, priority, need).iter());
                }
            }
        }
    }

    /// Marks the prey in a subtree, and returns what it has above its guarantees.
    fn gather(&self, prey: &mut Prey, id: QueueId, ceiling: i32, need: &Total) -> Total {
        let queue = &self.queues[id];
        let meter = &self.meters[queue.meter];
        let is_sheltered = queue
            .guaranteed
            .iter()
            .all(|(kind, floor)| meter.staying(kind) <= floor)
            && queue.guaranteed.kinds().any(|kind| need.get(kind) > 0 && meter.staying(kind) > 0);
        let mut spare = Total::default();
        let Some(ceiling) =
            queue.uncarry(ceiling).filter(|_| queue.allocations > 0 && !is_sheltered)
        else {
            return spare;
        };
        if queue.may_lose_work() && prey.mark(id, queue, ceiling) {
            spare.add(meter.used.iter());
        }
        for &child in &queue.children {
            spare.add(self.gather(prey, child, ceiling, need).iter());
        }
        let above = |kind| (meter.staying(kind) - queue.guaranteed.amount(kind)).max(0);
        spare.iter().map(|(kind, amount)| (kind, amount.min(above(kind)))).collect()
    }

    /// What a meter will count once releases are confirmed and other preemptors have started.
    pub(super) fn committed(&self, id: MeterId, kind: Kind, asker: TicketId) -> i128 {
        let own = self.firm_hold_of(asker);
        let meter = &self.meters[id];
        meter.staying(kind) + meter.held_firmly.get(kind) - own.map_or(0, |own| own.quota.get(kind))
    }

    pub(in crate::engine::partition) fn is_full(
        &self,
        meter: MeterId,
        asker: TicketId,
        need: &Total,
    ) -> bool {
        self.meters[meter].max.iter().any(|(kind, max)| {
            need.get(kind) > 0 && self.committed(meter, kind, asker) + need.get(kind) > max
        })
    }

    /// `None` when the guarantee names nothing that is needed.
    fn is_within_guarantee(&self, queue: &Queue, asker: TicketId, need: &Total) -> Option<bool> {
        let mut named = queue.guaranteed.iter().filter(|(kind, _)| need.get(*kind) > 0).peekable();
        named.peek()?;
        Some(named.all(|(kind, floor)| {
            self.committed(queue.meter, kind, asker) + need.get(kind) <= floor
        }))
    }

    /// What it may preempt does not count against a gated application.
    pub(super) fn passes_gate_with(&self, id: TicketId, prey: &Prey) -> bool {
        let (app, demand) = (self.tickets[id].app, self.demand_of(id));
        if !self.apps[app].is_gated() {
            return true;
        }
        let gone = |gate: QueueId, kind| {
            let spare = prey.spare.iter().find(|(queue, _)| *queue == gate).or(prey.spare.last());
            let leaving = self.meters[self.queues[gate].meter].leaving.get(kind);
            leaving + spare.map_or(0, |(_, spare)| spare.get(kind))
        };
        // With all its asks there, real room is found for it, so promises to others do not matter.
        let is_all_asked = self.size_of(demand).covers(&demand.minimum);
        let passage = if is_all_asked { Passage::LetThrough } else { Passage::Admission };
        self.gate_block_after(app, passage, gone).is_none()
    }

    /// A reservation yields to a ticket that could preempt its holder once that ran.
    pub(super) fn yields_to_preemptor(&self, id: HoldId, asker: TicketId, prey: &Prey) -> bool {
        let hold = &self.holds[id];
        if hold.firm {
            return hold.ticket == asker;
        }
        if !self.binds(id, asker) {
            return true;
        }
        let Some(leaf) = prey.leaf else { return false };
        let theirs = self.apps[self.tickets[hold.ticket].app].queue;
        let top = self.common_ancestor(leaf, theirs);
        let side = self.below(theirs, top);
        let mut within =
            side.filter_map(|(_, queue)| self.is_within_guarantee(queue, hold.ticket, &hold.quota));
        prey.reach.contains(&top)
            && !self.goes_before(hold.ticket, asker)
            && !within.any(|is_within| is_within)
    }
}
