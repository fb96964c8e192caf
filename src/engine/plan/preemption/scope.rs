//! Whose work a ticket may take: fences, guarantees and priorities.

use crate::config::PreemptionPolicy;
use crate::engine::collections::SideTable;
use crate::engine::common::*;
use crate::engine::ledger::Queue;
use crate::engine::nodes::Resident;
use crate::engine::plan::gate;
use crate::engine::plan::precedence::{binds, goes_before};
use crate::engine::plan::view::View;
use crate::resource::{Kind, Total};

/// Lower is a milder loss: not in the asker's own leaf, then the class, then the priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Severity(u64);

impl Severity {
    fn new(is_in_leaf: bool, class: VictimClass, priority: i32) -> Self {
        let priority = u64::from(priority.abs_diff(i32::MIN));
        Self(u64::from(is_in_leaf) << 40 | (class as u64) << 32 | priority)
    }
}

#[derive(Default)]
pub(super) struct VictimScope {
    /// The asker's leaf, if guarantees protect the victims.
    pub leaf: Option<QueueId>,
    /// The asker, which is never its own victim.
    pub app: Option<AppId>,
    /// `None` when there is no victim.
    pub mildest: Option<Severity>,
    /// The highest priority that may be taken in each queue.
    ceilings: SideTable<QueueId, Option<i32>>,
    /// The asker's ancestors among whose other children it may preempt.
    reach: Vec<QueueId>,
    /// The most that victims could free, under each queue from the leaf upward.
    spare: Vec<(QueueId, Total)>,
}

impl VictimScope {
    /// `None` when the ticket is entitled to nothing.
    pub fn of(view: View, id: TicketId, need: &Total) -> Option<Self> {
        let mut scope = Self { app: Some(view[id].app), ..Self::default() };
        let Some(shape) = view.pinned_shape(id) else {
            scope.widen(view, id, need);
            return (scope.mildest.is_some() || !scope.reach.is_empty()).then_some(scope);
        };
        let node = view.nodes.named(view[shape].constraints.required_node.as_ref()?)?;
        for resident in &view[node].residents {
            scope.include(view, resident.queue, view.demand(id).lowest_priority);
        }
        view.app_of(id).quotas.iter().all(|it| !is_full(view, *it, id, need)).then_some(scope)
    }

    pub fn severity(&self, resident: &Resident) -> Option<Severity> {
        self.severity_of(resident.queue, resident.class, resident.priority)
    }

    pub fn severity_of(
        &self,
        queue: QueueId,
        class: VictimClass,
        priority: i32,
    ) -> Option<Severity> {
        (priority <= self.ceilings[queue]?)
            .then(|| Severity::new(self.leaf == Some(queue), class, priority))
    }

    /// The most that victims could free. `None` when that is not known.
    pub fn most(&self, kind: Kind) -> Option<i128> {
        self.spare.last().map(|(_, spare)| spare.get(kind))
    }

    /// Includes a queue's own applications up to a priority. Returns whether they have a victim.
    pub fn include(&mut self, view: View, id: QueueId, ceiling: i32) -> bool {
        let mildest_of = |class| {
            let (found, priority) = view[id].victims.first_from((class, i32::MIN))?;
            (priority <= ceiling).then(|| Severity::new(self.leaf == Some(id), found, priority))
        };
        let classes = [VictimClass::Willing, VictimClass::Unwilling, VictimClass::Originator];
        let Some(mildest) = classes.into_iter().find_map(mildest_of) else { return false };
        self.mildest = Some(self.mildest.map_or(mildest, |other| other.min(mildest)));
        self.ceilings[id] = Some(ceiling);
        true
    }

    /// Walks up from the ticket's leaf, including other subtrees for as long as it is entitled to.
    fn widen(&mut self, view: View, id: TicketId, need: &Total) {
        let (leaf, mut priority) = (view.app_of(id).queue, view.demand(id).lowest_priority);
        self.leaf = Some(leaf);
        let (mut spare, mut is_entitled) = (Total::default(), false);
        if view[leaf].settings.preempt_by_priority
            && view[leaf].may_lose_work()
            && priority.checked_sub(1).is_some_and(|ceiling| self.include(view, leaf, ceiling))
        {
            spare.add(view.ledger.quota_of(leaf).used.iter());
        }
        for (at, queue) in view.ledger.path(leaf) {
            self.spare.push((at, spare.clone()));
            let is_within = is_within_guarantee(view, queue, id, need);
            let is_closed = queue.settings.preemption_policy == PreemptionPolicy::Fence
                || is_within == Some(false)
                || is_full(view, queue.quota, id, need);
            let Some(parent) = queue.parent.filter(|_| !is_closed) else { return };
            priority = queue.carry(priority);
            is_entitled |= is_within.is_some();
            if is_entitled {
                self.reach.push(parent);
                for &sibling in view[parent].children.iter().filter(|child| **child != at) {
                    spare.add(self.include_subtree(view, sibling, priority, need).iter());
                }
            }
        }
    }

    /// Returns what the subtree has above its guarantees.
    fn include_subtree(&mut self, view: View, id: QueueId, ceiling: i32, need: &Total) -> Total {
        let (queue, quota, mut spare) = (&view[id], view.ledger.quota_of(id), Total::default());
        let is_protected = queue
            .guaranteed
            .iter()
            .all(|(kind, floor)| quota.staying(kind) <= floor)
            && queue.guaranteed.kinds().any(|kind| need.get(kind) > 0 && quota.staying(kind) > 0);
        if queue.allocations == 0 || is_protected || queue.carry(i32::MIN) > ceiling {
            return spare;
        }
        // The highest priority inside that the parent sees as no more than the ceiling.
        let ceiling = match queue.carry(i32::MAX) <= ceiling {
            true => i32::MAX,
            false => ceiling.saturating_sub(queue.settings.priority_offset),
        };
        if queue.may_lose_work() && self.include(view, id, ceiling) {
            spare.add(quota.used.iter());
        }
        for &child in &queue.children {
            spare.add(self.include_subtree(view, child, ceiling, need).iter());
        }
        let above = |kind| (quota.staying(kind) - queue.guaranteed.amount(kind)).max(0);
        spare.iter().map(|(kind, amount)| (kind, amount.min(above(kind)))).collect()
    }

    /// What it may preempt does not count against a gated application.
    pub fn opens_gate(&self, view: View, id: TicketId) -> bool {
        let gone = |gate: QueueId, kind| {
            let spare = self.spare.iter().find(|(queue, _)| *queue == gate).or(self.spare.last());
            view.ledger.quota_of(gate).leaving.get(kind) + spare.map_or(0, |(_, it)| it.get(kind))
        };
        // With all its asks there, real room is found for it, so promises to others do not matter.
        let is_all_asked = view.size_of(id).covers(&view.demand(id).minimum);
        let passage = if is_all_asked { Passage::LetThrough } else { Passage::Admission };
        !view.app_of(id).is_gated()
            || gate::block_after(view, view[id].app, passage, gone).is_none()
    }

    /// A reservation yields to a ticket that could preempt its owner once that ran.
    pub fn overrides(&self, view: View, hold: HoldId, asker: TicketId) -> bool {
        let Some(owner) = view[hold].reserver() else { return view[hold].ticket() == Some(asker) };
        let theirs = view.app_of(owner).queue;
        let could_preempt = |leaf| {
            let top = view.ledger.common_ancestor(leaf, theirs);
            let is_within = |(_, it)| is_within_guarantee(view, it, owner, &view[hold].need);
            self.reach.contains(&top)
                && !goes_before(view, owner, asker)
                && !view.ledger.below(theirs, top).any(|queue| is_within(queue) == Some(true))
        };
        !binds(view, hold, asker) || self.leaf.is_some_and(could_preempt)
    }
}

/// What a quota will count once releases are confirmed and other preemptors have started.
pub(super) fn committed(view: View, id: QuotaId, kind: Kind, asker: TicketId) -> i128 {
    let own = view.firm_hold_of(asker).map_or(0, |own| own.need.get(kind));
    view[id].staying(kind) + view.holds[id].firm.get(kind) - own
}

pub(crate) fn is_full(view: View, quota: QuotaId, asker: TicketId, need: &Total) -> bool {
    let mut needed = view[quota].max.iter().filter(|(kind, _)| need.get(*kind) > 0);
    needed.any(|(kind, max)| committed(view, quota, kind, asker) + need.get(kind) > max)
}

/// `None` when the guarantee names nothing that is needed.
fn is_within_guarantee(view: View, queue: &Queue, asker: TicketId, need: &Total) -> Option<bool> {
    let mut named = queue.guaranteed.iter().filter(|(kind, _)| need.get(*kind) > 0).peekable();
    named.peek()?;
    Some(
        named.all(|(kind, floor)| {
            committed(view, queue.quota, kind, asker) + need.get(kind) <= floor
        }),
    )
}
