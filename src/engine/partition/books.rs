//! The totals of applications, queues, limits and nodes. Every change goes through here.

use std::time::Duration;

use super::asks::{AskState, Placement};
use super::preemption::VictimClass;
use super::waits::Source;
use super::{AskId, Partition};
use crate::engine::cluster::{NodeId, Resident, ShapeId};
use crate::engine::collections::Sign;
use crate::engine::{Allocation, Decision};

impl Partition {
    pub(super) fn count_pending(&mut self, id: AskId, sign: Sign) {
        let ask = &self.asks[id];
        let (app_id, size) = (ask.app, &self.cluster.shapes[ask.shape].size);
        let app = &mut self.apps[app_id];
        let highest_before = app.priorities.max();
        app.priorities.count(ask.priority, sign);
        app.pending.add_times(size.iter(), sign.times());
        sign.step(&mut app.pending_asks);
        sign.step(&mut self.shared.pending_asks);
        let (leaf, highest) = (app.queue, app.priorities.max());
        if let Some(gang) = &mut app.gang {
            gang.count_pending(ask, size, sign);
        }

        let mut at = Some(leaf);
        while let Some(queue) = at.map(|id| &mut self.queues[id]) {
            queue.pending.add_times(size.iter(), sign.times());
            sign.step(&mut queue.pending_asks);
            if highest.is_some() != highest_before.is_some() {
                sign.step(&mut queue.waiting_apps);
            }
            at = queue.parent;
        }
        if highest != highest_before {
            self.queues[leaf].priorities.replace(highest_before, highest);
            self.refresh_priority(leaf);
            self.watch_idleness(app_id);
        }
        self.touch(app_id);
    }

    /// Counts an allocation in or out as it stands. To change it, count it out and in again.
    pub(super) fn count_placed(&mut self, id: AskId, sign: Sign) {
        self.touch_place(id);
        let ask = &self.asks[id];
        let Some(Placement { node, releasing, .. }) = ask.placement() else { return };
        self.cluster.occupy(node, ask.shape, sign);
        let (app_id, shape) = (ask.app, &self.cluster.shapes[ask.shape]);
        let (size, times) = (&shape.size, sign.times());
        self.waits.signal_counters(shape);

        let app = &mut self.apps[app_id];
        app.allocated.add_times(size.iter(), times);
        sign.step(&mut app.allocations);
        if ask.flags.placeholder {
            sign.step(&mut app.placeholders);
        }
        if let Some(gang) = &mut app.gang {
            gang.count_placed(id, ask, size, sign);
        }
        for &meter in &app.meters {
            self.meters[meter].used.add_times(size.iter(), times);
            if ask.is_leaving() {
                self.meters[meter].leaving.add_times(size.iter(), times);
            }
        }
        let mut at = Some(app.queue);
        while let Some(queue) = at.map(|id| &mut self.queues[id]) {
            sign.step(&mut queue.allocations);
            if releasing.is_some() {
                queue.releasing.add_times(size.iter(), times);
            }
            at = queue.parent;
        }

        if ask.is_leaving() {
            self.cluster.nodes[node].releasing.add_times(size.iter(), times);
            self.preemption.vacating.count(node, sign);
        }
        if releasing.is_some() {
            sign.step(&mut app.unconfirmed);
        } else if !shape.is_pinned() {
            self.queues[app.queue].victims.count((VictimClass::of(ask.flags), ask.priority), sign);
        }
        self.preemption.note_change();
        self.touch(app_id);
    }

    /// Puts a loose ask on a node.
    pub(super) fn place(&mut self, id: AskId, node: NodeId) {
        let sequence = self.next_sequence();
        let ask = &mut self.asks[id];
        let (app, residents) = (ask.app, &mut self.cluster.nodes[node].residents);
        let resident = residents.len() as u32;
        residents.push(Resident {
            ask: id,
            shape: ask.shape,
            queue: self.apps[app].queue,
            priority: ask.priority,
            class: VictimClass::of(ask.flags),
            sequence,
        });
        ask.state =
            AskState::Placed(Placement { node, resident, since: self.shared.now, releasing: None });
        self.count_placed(id, Sign::Plus);
        self.queues[self.apps[app].queue].counters.allocations += 1;
        self.review_slot(app);
        self.start_run_time(app);
        self.note_timed_work(app, node);
        self.note_if_minimum_met(app);
    }

    /// Takes an allocation off its node, and leaves it loose.
    pub(super) fn unplace(&mut self, id: AskId) {
        let Some(Placement { node, resident, .. }) = self.asks[id].placement() else { return };
        self.unpair_placeholder(id);
        self.count_placed(id, Sign::Minus);
        let ask = &mut self.asks[id];
        ask.state = AskState::Loose;
        let (app, shape) = (ask.app, ask.shape);

        let residents = &mut self.cluster.nodes[node].residents;
        residents.swap_remove(resident as usize);
        if let Some(moved) = residents.get(resident as usize)
            && let AskState::Placed(placement) = &mut self.asks[moved.ask].state
        {
            placement.resident = resident;
        }
        self.queues[self.apps[app].queue].counters.releases += 1;
        self.preemption.forget(id);
        self.note_freed(node, shape);
        self.ease_meters(app);
    }

    /// Allocates a pending ask, as a decision of the scheduler.
    pub(super) fn allocate(&mut self, id: AskId, node: NodeId) {
        self.dequeue(id);
        self.count_pending(id, Sign::Minus);
        self.place(id, node);
        self.announce_allocation(id, Some(self.now().since(self.asks[id].arrived)));
        self.note_placed(id);
    }

    pub(super) fn note_placed(&mut self, id: AskId) {
        let app = self.asks[id].app;
        if !self.asks[id].flags.placeholder {
            self.note_start(app);
        }
        if self.apps[app].gang.is_some() {
            self.note_member_placed(id);
        }
    }

    pub(super) fn announce_allocation(&mut self, id: AskId, waited: Option<Duration>) {
        let ask = &self.asks[id];
        let Some(node) = ask.node() else { return };
        self.decide(Decision::Allocated(Allocation {
            key: ask.key.clone(),
            application: self.apps[ask.app].spec.id.clone(),
            node: self.cluster.nodes[node].name.clone(),
            resources: self.cluster.shapes[ask.shape].quantities.clone(),
            task_group: ask.task_group().cloned().unwrap_or_default(),
            flags: ask.flags,
            waited,
        }));
    }

    /// A shape has left a node.
    pub(super) fn note_freed(&mut self, node: NodeId, shape: ShapeId) {
        self.waits.signal_counters(&self.cluster.shapes[shape]);
        self.mark_freed(node);
        self.sequence += 1;
    }

    pub(super) fn mark_freed(&mut self, node: NodeId) {
        if !std::mem::replace(&mut self.cluster.nodes[node].freed, true) {
            self.marks.freed_nodes.push(node);
        }
    }

    pub(super) fn note_lasting_room_changed(&mut self) {
        self.waits.signal(Source::Lasting);
        self.waits.signal(Source::Backfill);
        self.sequence += 1;
    }

    /// The cluster has more room than before, or different room.
    pub(super) fn note_cluster_eased(&mut self) {
        self.ease_meter(self.queues[self.root()].meter);
        self.waits.signal(Source::Reservable);
        self.note_lasting_room_changed();
        self.preemption.note_change();
    }
}
