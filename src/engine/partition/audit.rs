//! Checks each total against its direct parts. No check needs another, so they can run in slices.

use std::fmt::Debug;

use foldhash::HashMap;

use super::applications::Application;
use super::meters::{Meter, MeterId, MeterOwner};
use super::queues::Queue;
use super::{AppId, Partition};
use crate::engine::cluster::{Node, NodeId, Schedulable, ShapeId};
use crate::engine::collections::{Arena, Id, Multiset, Sign};
use crate::resource::Total;

/// Where an audit of one partition stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    stage: u8,
    index: usize,
}

/// About how many records one slice reads.
const SLICE: usize = 10_000;

struct Findings<'a> {
    lines: &'a mut Vec<String>,
    partition: &'a str,
}

impl Findings<'_> {
    fn compare<T: PartialEq + Debug>(
        &mut self,
        (what, name): (&str, &str),
        field: &str,
        booked: &T,
        counted: &T,
    ) {
        if booked != counted {
            let partition = self.partition;
            self.lines.push(format!("{partition}: {what} {name:?} has {field} {booked:?}, and its parts come to {counted:?}"));
        }
    }
}

/// Checks records until a slice is spent. `check` returns how many parts it read.
fn slice_of<I: Id, T>(
    arena: &Arena<I, T>,
    from: usize,
    mut check: impl FnMut(I, &T) -> usize,
) -> Option<usize> {
    let mut read = 0;
    arena.iter_from(from).find_map(|(id, record)| {
        if read >= SLICE {
            return Some(id.index());
        }
        read += 1 + check(id, record);
        None
    })
}

impl Partition {
    /// Adds what disagrees to `lines`, and returns where to go on.
    pub fn audit(
        &self,
        Cursor { stage, index }: Cursor,
        lines: &mut Vec<String>,
    ) -> Option<Cursor> {
        let found = &mut Findings { lines, partition: &self.name };
        let next = match stage {
            0 => slice_of(&self.cluster.nodes, index, |id, node| self.audit_node(id, node, found)),
            1 => slice_of(&self.apps, index, |_, app| self.audit_application(app, found)),
            2 => slice_of(&self.queues, index, |_, queue| self.audit_queue(queue, found)),
            3 => slice_of(&self.meters, index, |_, meter| self.audit_holds(meter, found)),
            4 => self.audit_limits(found),
            _ => {
                self.audit_cluster(found);
                return None;
            }
        };
        Some(next.map_or(Cursor { stage: stage + 1, index: 0 }, |index| Cursor { stage, index }))
    }

    fn sum(&self, shapes: impl Iterator<Item = ShapeId>) -> Total {
        shapes.flat_map(|shape| self.cluster.shapes[shape].size.iter()).collect()
    }

    fn audit_node(&self, id: NodeId, node: &Node, found: &mut Findings<'_>) -> usize {
        let it = ("node", node.name.as_str());
        let residents = || node.residents.iter().map(|resident| &self.asks[resident.ask]);
        let held = node.holds.iter().flat_map(|hold| self.slots(*hold)).filter(|(on, _)| *on == id);
        found.compare(it, "used", &node.used, &self.sum(node.shapes()));
        found.compare(
            it,
            "foreign",
            &node.foreign_used,
            &self.sum(node.foreign.values().map(|foreign| foreign.shape)),
        );
        let held = held.map(|(_, shape)| shape).chain(self.unowned_on(id));
        found.compare(it, "held", &node.held, &self.sum(held));
        found.compare(
            it,
            "releasing",
            &node.releasing,
            &self.sum(residents().filter(|ask| ask.is_leaving()).map(|ask| ask.shape)),
        );
        found.compare(
            it,
            "allocations",
            &node.residents.len(),
            &residents().filter(|ask| ask.node() == Some(id)).count(),
        );
        node.residents.len()
    }

    fn audit_application(&self, app: &Application, found: &mut Findings<'_>) -> usize {
        let it = ("application", app.spec.id.as_str());
        let (mut allocated, mut pending, mut priorities) =
            (Total::default(), Total::default(), Multiset::default());
        let [mut allocations, mut placeholders, mut pending_asks, mut unconfirmed] = [0; 4];
        for ask in app.asks.iter().map(|id| &self.asks[*id]) {
            let size = self.cluster.shapes[ask.shape].size.iter();
            unconfirmed += u64::from(ask.releasing().is_some());
            if ask.node().is_some() {
                allocated.add(size);
                allocations += 1;
                placeholders += u64::from(ask.flags.placeholder);
            } else if ask.is_pending() {
                pending.add(size);
                pending_asks += 1;
                priorities.count(ask.priority, Sign::Plus);
            }
        }
        found.compare(it, "allocated", &app.allocated, &allocated);
        found.compare(it, "pending", &app.pending, &pending);
        found.compare(it, "priorities", &app.priorities, &priorities);
        let booked = [app.allocations, app.placeholders, app.pending_asks, app.unconfirmed];
        found.compare(
            it,
            "counts",
            &booked,
            &[allocations, placeholders, pending_asks, unconfirmed],
        );
        app.asks.len()
    }

    fn audit_queue(&self, queue: &Queue, found: &mut Findings<'_>) -> usize {
        let (it, meter) = (("queue", queue.path.as_str()), &self.meters[queue.meter]);
        let counts = |queue: &Queue| {
            let running = self.meters[queue.meter].running;
            [queue.allocations, queue.pending_asks, queue.waiting_apps, queue.gate.gated, running]
        };
        let [mut used, mut pending, mut promised] = [(); 3].map(|()| Total::default());
        let mut counted = [0; 5];
        let mut add =
            |more: [u64; 5]| counted.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        for child in queue.children.iter().map(|id| &self.queues[*id]) {
            used.add(self.meters[child.meter].used.iter());
            pending.add(child.pending.iter());
            promised.add(child.gate.promised.iter());
            add(counts(child));
        }
        for app in queue.apps.iter().map(|id: &AppId| &self.apps[*id]) {
            used.add(app.allocated.iter());
            pending.add(app.pending.iter());
            promised.add(app.admission.iter().flat_map(|admission| admission.promise.0.iter()));
            let [is_waiting, is_gated, has_slot] =
                [app.pending_asks > 0, app.is_gated(), app.has_slot].map(u64::from);
            add([app.allocations, app.pending_asks, is_waiting, is_gated, has_slot]);
        }
        found.compare(it, "allocated", &meter.used, &used);
        found.compare(it, "pending", &queue.pending, &pending);
        found.compare(it, "promised", &queue.gate.promised, &promised);
        found.compare(it, "counts", &counts(queue), &counted);
        queue.children.len() + queue.apps.len()
    }

    fn audit_holds(&self, meter: &Meter, found: &mut Findings<'_>) -> usize {
        let it = ("the quota of", self.queues[meter.queue].path.as_str());
        let holds = || meter.holds.iter().map(|id| &self.holds[*id]);
        found.compare(
            it,
            "held",
            &meter.held,
            &holds().flat_map(|hold| hold.quota.iter()).collect(),
        );
        let firm = holds().filter(|hold| hold.firm).flat_map(|hold| hold.quota.iter());
        found.compare(it, "firmly held", &meter.held_firmly, &firm.collect());
        meter.holds.len()
    }

    fn audit_limits(&self, found: &mut Findings<'_>) -> Option<usize> {
        let mut counted: HashMap<MeterId, (Total, u64, u64)> = HashMap::default();
        for (_, app) in self.apps.iter().take_while(|_| !self.limit_meters.is_empty()) {
            for &meter in
                app.meters.iter().filter(|meter| self.meters[**meter].owner != MeterOwner::Queue)
            {
                let (used, running, members) = counted.entry(meter).or_default();
                used.add(app.allocated.iter());
                (*running, *members) = (*running + u64::from(app.has_slot), *members + 1);
            }
        }
        for (id, meter) in self.meters.iter() {
            if let MeterOwner::User(name) | MeterOwner::Group(name) = &meter.owner {
                let booked = (meter.used.clone(), meter.running, meter.members);
                found.compare(
                    ("the limit of", name),
                    "usage",
                    &booked,
                    &counted.remove(&id).unwrap_or_default(),
                );
            }
        }
        None
    }

    fn audit_cluster(&self, found: &mut Findings<'_>) {
        let it = ("partition", self.name.as_str());
        let [mut capacity, mut own, mut foreign, mut leaving] = [(); 4].map(|()| Total::default());
        let mut schedulable = Schedulable::default();
        for (_, node) in self.cluster.nodes.iter() {
            capacity.add(node.capacity.iter());
            own.add(node.used.iter());
            foreign.add(node.foreign_used.iter());
            leaving.add(node.releasing.iter());
            schedulable.count(node, Sign::Plus);
        }
        own.subtract(foreign.iter());
        let root = &self.meters[self.queues[self.root()].meter];
        found.compare(it, "capacity", &self.cluster.capacity, &capacity);
        found.compare(it, "allocated", &root.used, &own);
        found.compare(it, "leaving", &root.leaving, &leaving);
        found.compare(it, "foreign", &self.cluster.foreign, &foreign);
        found.compare(it, "schedulable", &self.cluster.schedulable, &schedulable);
    }

    pub fn live_records(&self) -> usize {
        let beside_queues = self.meters.len() + self.ranking.len() - 2 * self.queues.len();
        let in_lines: usize = self.lines.iter().map(|line| line.len()).sum();
        let work = self.apps.len() + self.asks.len() + self.tickets.len() + self.demands.len();
        let kept = self.holds.len() + self.waits.len() + self.timers.len() + self.deadlines.len();
        let others = self.preemption.len() + self.places.len() + self.cluster.live_records();
        beside_queues + in_lines + work + kept + others + self.reviews.len()
    }
}
