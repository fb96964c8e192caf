//! Takes in what the other owners report, and wakes the tickets that it may have unblocked.

use super::state::{Agenda, AppEntry, QueueEntry};
use super::ticket::{Demand, LineKind};
use super::waits::{Condition, Wait};
use crate::engine::collections::{Key, WaitId};
use crate::engine::common::*;
use crate::resource::{Kind, Total};

/// How much there is now of what tickets wait for. Holds that may not bind them are left out.
pub(crate) trait Rooms {
    fn layout(&self) -> u64;
    /// `None` if the quota has gone.
    fn queue_of(&self, quota: QuotaId) -> Option<QueueId>;
    /// `None` if the node has gone, and `Some(None)` if it is drained.
    fn group_of(&self, node: NodeId) -> Option<Option<GroupId>>;
    /// `None` is no limit.
    fn room(&self, cause: WakeCause, kind: Kind) -> Option<i128>;
    fn label_causes(&self, node: NodeId) -> impl Iterator<Item = WakeCause>;
    /// Those who have cleared room on a node.
    fn preemptors_on(&self, node: NodeId) -> impl Iterator<Item = TicketId>;
    fn offer(&self, assignment: Assignment) -> Offer;
    /// False if the free room of the node's domain is surely too little for a demand.
    fn domain_may_hold(&self, node: NodeId, demand: &Demand) -> bool;
}

/// What a node's free room means to a shape.
pub(crate) enum Offer {
    /// The shape needs this much of a kind that the node lacks.
    Short(Kind, i128),
    Unsuited,
    /// It fits, but no more often than before, or its peers keep it off.
    NoGain,
    Fits,
}

impl Agenda {
    #[inline]
    pub fn absorb(&mut self, cx: &mut Context) {
        if !cx.changes.is_empty() {
            cx.changes.drain(..).for_each(|change| self.absorb_one(change));
        }
    }

    fn absorb_one(&mut self, change: Change) {
        match change {
            Change::QueueAdded { id, parent } => {
                let rank = self.ranking.add(parent.map(|id| self.queues[id].rank), Key::default());
                self.queues[id] = QueueEntry { rank, ..QueueEntry::default() };
            }
            Change::QueueRemoved(id) => self.ranking.remove(self.queues[id].rank),
            Change::ApplicationAdded { id, queue, has_minimum } => {
                let rank = self.ranking.add(Some(self.queues[queue].rank), Key::default());
                self.apps[id] = AppEntry { rank, open: !has_minimum, ..AppEntry::default() };
            }
            Change::ApplicationRemoved(id) => {
                self.ranking.remove(std::mem::take(&mut self.apps[id]).rank);
            }
            Change::ApplicationMoved { id, queue } => {
                let (tickets, old) = (self.tickets_of(id), self.apps[id].rank);
                let new = self.ranking.add(Some(self.queues[queue].rank), Key::default());
                for ticket in tickets {
                    let ticket = &mut self.tickets[ticket];
                    self.ranking.remove(ticket.rank);
                    ticket.rank = self.ranking.add(Some(new), ticket.work.key());
                }
                self.ranking.remove(old);
                self.apps[id].rank = new;
            }
            Change::Gated(id, gated) => {
                self.apps[id].gated = gated;
                self.apps[id].gate.into_iter().for_each(|ticket| self.remove_ticket(ticket));
            }
            // A claimant sees the gate as no other does, so its tickets leave their classes.
            Change::Claimed(id) => {
                let AppEntry { gate, all_at_once, .. } = self.apps[id];
                gate.into_iter().chain(all_at_once).for_each(|ticket| self.enter_line(ticket));
            }
            Change::SlotTaken(id) => {
                if std::mem::take(&mut self.apps[id].waited_for_slot) {
                    for ticket in self.tickets_of(id) {
                        // It leaves the classes of those that lack one.
                        self.withdraw(LineKind::Preemption, ticket);
                        self.enter_line(ticket);
                    }
                }
            }
            Change::Oldest(id) => self.number_of(id).into_iter().for_each(|_| self.try_again(id)),
            Change::NodeFreed(node) => self.news.freed_nodes.mark(node),
            Change::QuotaEased(quota) => self.news.eased_quotas.mark(quota),
            Change::QuotaLeft(quota) => {
                for cause in WakeCause::of_limit(quota) {
                    let all = self.waits.satisfied(cause, usize::MAX, |_| i128::MAX);
                    all.into_iter().for_each(|(id, _)| self.end(id));
                }
            }
            Change::NodesChanged => {
                self.doubt_all_demands();
                [WakeCause::Nodes, WakeCause::Shrinkage]
                    .into_iter()
                    .for_each(|it| self.waits.signal(it));
            }
            Change::Victims => self.retries.has_news = true,
            Change::Signal(cause) => self.waits.signal(cause),
            Change::SetTimer(timer, at) => self.timers.set(timer, at),
            Change::HastenTimer(timer, at) => self.timers.hasten(timer, at),
            Change::CancelTimer(timer) => self.timers.cancel(timer),
        }
    }

    pub fn eased_quotas(&self) -> &[QuotaId] {
        self.news.eased_quotas.as_slice()
    }

    /// Whether any node or quota has gained room since the last waking.
    pub fn has_new_room(&self) -> bool {
        !self.eased_quotas().is_empty() || !self.news.freed_nodes.as_slice().is_empty()
    }

    /// Wakes whoever the absorbed changes may have unblocked. It is put off until
    /// scheduling, so that a batch of commands wakes each ticket once at most.
    ///
    /// Returns the waits that are to end only if a shape now fits somewhere.
    pub fn wake(&mut self, rooms: &impl Rooms, cx: &Context) -> Vec<(ShapeId, WaitId)> {
        if self.has_new_room() {
            self.waits.signal(WakeCause::Backfill);
        }
        if std::mem::replace(&mut self.news.layout, rooms.layout()) != rooms.layout() {
            self.waits.signal(WakeCause::Layout);
        }
        while let Some(quota) = self.news.eased_quotas.pop() {
            let Some(queue) = rooms.queue_of(quota) else { continue };
            self.waits.signal(WakeCause::Quota(quota));
            self.waits.signal(WakeCause::Use(quota));
            self.waits.signal(WakeCause::Gate(queue, Passage::Admission));
            self.waits.signal(WakeCause::Gate(queue, Passage::LetThrough));
            if queue == QueueId::ROOT {
                self.waits.signal(WakeCause::Room);
                self.waits.signal(WakeCause::Shares);
            }
        }
        while let Some(node) = self.news.freed_nodes.pop() {
            let Some(group) = rooms.group_of(node) else { continue };
            rooms.preemptors_on(node).for_each(|ticket| self.try_again(ticket));
            let labels = self.waits.has_labels().then(|| rooms.label_causes(node));
            let own = group.map(WakeCause::Group).into_iter().chain([WakeCause::Node(node)]);
            for cause in own.chain(labels.into_iter().flatten()) {
                self.wake_for_node(rooms, cause, node);
            }
        }
        let mut for_shapes = Vec::new();
        while let Some(cause) = self.waits.next_signalled() {
            if cause == WakeCause::Backfill {
                self.wake_borrowers(cx);
                continue;
            }
            // A node is signalled only when it has gone, which every waiter must learn.
            let has_amount = !matches!(cause, WakeCause::Node(_));
            let room = |kind| has_amount.then(|| rooms.room(cause, kind)).flatten();
            // Those who take turns are woken the longest parked first.
            let most = if cause.is_rationed() { cx.limits.turn } else { usize::MAX };
            let satisfied =
                self.waits.satisfied(cause, most, |kind| room(kind).unwrap_or(i128::MAX));
            for (id, index) in satisfied {
                let wait = self.waits.waits.get(id).filter(|_| has_amount);
                match wait.and_then(|it| it.conditions[index].shape) {
                    Some(shape) => for_shapes.push((shape, id)),
                    None => self.end(id),
                }
            }
        }
        for_shapes.sort_unstable();
        for_shapes
    }

    fn wake_for_node(&mut self, rooms: &impl Rooms, cause: WakeCause, node: NodeId) {
        let free = |kind| rooms.room(WakeCause::Node(node), kind).unwrap_or_default();
        for (id, index) in self.waits.satisfied(cause, usize::MAX, free) {
            let Some(old) = self.waits.waits.get(id).map(|it| it.conditions[index]) else {
                continue;
            };
            let Some(on) = old.shape.map(|shape| (node, shape)) else { continue };
            match rooms.offer(on) {
                // The next release is likely to lack the same kind.
                Offer::Short(kind, amount) => {
                    let condition = Condition { kind, amount: Total::clamp(amount), ..old };
                    self.waits.replace_condition(id, index, condition);
                }
                _ if old
                    .together
                    .is_some_and(|it| !rooms.domain_may_hold(node, &self.demands[it])) => {}
                Offer::Fits | Offer::NoGain if old.has_others => self.end(id),
                Offer::Fits => self.rouse(id, on),
                Offer::Unsuited | Offer::NoGain => {}
            }
        }
    }

    /// One release may wake many classes, and the first mostly takes all that it freed.
    fn rouse(&mut self, id: WaitId, on: Assignment) {
        let Wait { line, branch, roused_by, .. } = self.waits.waits[id];
        if self.lines[line].rouse(&self.ranking, branch, id) {
            self.waits.set_roused(id, Some(on));
        } else if roused_by != Some(on) {
            self.end(id);
        }
    }

    /// Parks again, without a try, those whom only this node has woken and who no longer fit it.
    pub fn lull(&mut self, rooms: &impl Rooms, node: NodeId) {
        for id in self.waits.roused_by(node) {
            let Wait { line, branch, roused_by, .. } = self.waits.waits[id];
            if roused_by.is_some_and(|on| matches!(rooms.offer(on), Offer::Short(..))) {
                self.waits.set_roused(id, None);
                self.lines[line].lull(branch);
            }
        }
    }

    pub fn end(&mut self, id: WaitId) {
        if let Some(&Wait { line, branch, .. }) = self.waits.waits.get(id) {
            self.lines[line].end_wait(&self.ranking, branch, id);
            self.forget_ended_waits(line);
        }
    }

    /// Wakes those who need more than a start leaves. `left` is `None` for a kind that it does not take.
    pub fn note_scarcity(&mut self, quota: Option<QuotaId>, left: impl Fn(Kind) -> Option<i128>) {
        let negated = |kind| left(kind).map_or(i128::MIN, |left| -left);
        let set_back = self.waits.satisfied(WakeCause::Scarcity(quota), usize::MAX, negated);
        set_back.into_iter().for_each(|(id, _)| self.end(id));
    }
}
