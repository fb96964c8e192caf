//! Checks each total against its direct parts. No check needs another, so they can run in slices.

use std::fmt::Debug;

use foldhash::HashMap;

use crate::engine::agenda::Wait;
use crate::engine::collections::{Arena, Id, Multiset, Sign};
use crate::engine::common::{AppId, NodeId, QueueId, QuotaId};
use crate::engine::ledger::{Application, Queue, QuotaOwner};
use crate::engine::nodes::{Node, Schedulable};
use crate::engine::plan::View;
use crate::resource::Total;

/// Where an audit stands. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AuditCursor {
    pub(super) partition: usize,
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
        kept: &T,
        counted: &T,
    ) {
        if kept != counted {
            let partition = self.partition;
            self.lines.push(format!("{partition}: {what} {name:?} has {field} {kept:?}, and its parts come to {counted:?}"));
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

/// Adds what disagrees to `lines`, and returns where to go on.
pub(super) fn audit(
    view: View,
    AuditCursor { partition, stage, index }: AuditCursor,
    lines: &mut Vec<String>,
) -> AuditCursor {
    let found = &mut Findings { lines, partition: &view.ledger.settings().name };
    let next = match stage {
        0 => slice_of(view.nodes.all(), index, |id, node| audit_node(view, id, node, found)),
        1 => slice_of(view.ledger.apps(), index, |_, app| audit_application(view, app, found)),
        2 => slice_of(view.ledger.queues(), index, |_, queue| audit_queue(view, queue, found)),
        3 => slice_of(view.ledger.quotas(), index, |id, _| audit_holds(view, id, found)),
        4 => audit_limits(view, found),
        5 => slice_of(view.agenda.waits(), index, |_, wait| audit_wait(view, wait, found)),
        _ => {
            audit_cluster(view, found);
            return AuditCursor { partition: partition + 1, ..AuditCursor::default() };
        }
    };
    AuditCursor { partition, stage: stage + u8::from(next.is_none()), index: next.unwrap_or(0) }
}

fn audit_node(view: View, id: NodeId, node: &Node, found: &mut Findings<'_>) -> usize {
    let it = ("node", node.name.as_str());
    let residents = || node.residents.iter().map(|resident| &view[resident.ask]);
    let held = view
        .holds
        .on(id)
        .iter()
        .flat_map(|hold| &view[*hold].assignments)
        .filter(|(on, _)| *on == id);
    found.compare(it, "used", &node.used, &view.nodes.size_of(node.shapes()));
    found.compare(
        it,
        "foreign",
        &node.foreign_used,
        &view.nodes.size_of(node.foreign.values().map(|foreign| foreign.shape)),
    );
    let held = held.map(|(_, shape)| *shape);
    found.compare(it, "held", &node.held, &view.nodes.size_of(held));
    found.compare(
        it,
        "releasing",
        &node.releasing,
        &view.nodes.size_of(residents().filter(|ask| ask.is_leaving()).map(|ask| ask.shape)),
    );
    found.compare(
        it,
        "allocations",
        &node.residents.len(),
        &residents().filter(|ask| ask.node() == Some(id)).count(),
    );
    node.residents.len()
}

fn audit_application(view: View, app: &Application, found: &mut Findings<'_>) -> usize {
    let it = ("application", app.spec.id.as_str());
    let (mut allocated, mut pending, mut priorities) =
        (Total::default(), Total::default(), Multiset::default());
    let [mut allocations, mut placeholders, mut pending_asks, mut unconfirmed] = [0; 4];
    for ask in app.asks.iter().map(|id| &view[*id]) {
        let size = view[ask.shape].size.iter();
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
    let kept = [app.allocations, app.placeholders, app.pending_asks, app.unconfirmed];
    found.compare(it, "counts", &kept, &[allocations, placeholders, pending_asks, unconfirmed]);
    app.asks.len()
}

fn audit_queue(view: View, queue: &Queue, found: &mut Findings<'_>) -> usize {
    let (it, quota) = (("queue", queue.path.as_str()), &view[queue.quota]);
    let counts = |queue: &Queue| {
        let running = view[queue.quota].running;
        [queue.allocations, queue.pending_asks, queue.waiting_apps, queue.gate.gated, running]
    };
    let [mut used, mut pending, mut promised] = [(); 3].map(|()| Total::default());
    let mut counted = [0; 5];
    let mut add =
        |more: [u64; 5]| counted.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
    for child in queue.children.iter().map(|id| &view[*id]) {
        used.add(view[child.quota].used.iter());
        pending.add(child.pending.iter());
        promised.add(child.gate.promised.iter());
        add(counts(child));
    }
    for app in queue.apps.iter().map(|id: &AppId| &view[*id]) {
        used.add(app.allocated.iter());
        pending.add(app.pending.iter());
        promised.add(app.admission.iter().flat_map(|admission| admission.promise.0.iter()));
        let [is_waiting, is_gated, has_slot] =
            [app.pending_asks > 0, app.is_gated(), app.has_slot].map(u64::from);
        add([app.allocations, app.pending_asks, is_waiting, is_gated, has_slot]);
    }
    found.compare(it, "allocated", &quota.used, &used);
    found.compare(it, "pending", &queue.pending, &pending);
    found.compare(it, "promised", &queue.gate.promised, &promised);
    found.compare(it, "counts", &counts(queue), &counted);
    queue.children.len() + queue.apps.len()
}

fn audit_holds(view: View, id: QuotaId, found: &mut Findings<'_>) -> usize {
    let (it, quota) = (("the quota of", view[view[id].queue].path.as_str()), &view.holds[id]);
    let holds = || quota.holds().map(|id| &view[id]);
    found.compare(it, "held", &quota.total, &holds().flat_map(|hold| hold.need.iter()).collect());
    let firm = holds().filter(|hold| hold.is_firm()).flat_map(|hold| hold.need.iter());
    found.compare(it, "firmly held", &quota.firm, &firm.collect());
    let of_places = quota.places.iter().flat_map(|id| view[*id].need.iter());
    found.compare(it, "held for places", &quota.for_places, &of_places.collect());
    holds().count()
}

fn audit_wait(view: View, wait: &Wait, found: &mut Findings<'_>) -> usize {
    let shapes = wait.conditions.iter().filter_map(|it| it.shape);
    let counts = [shapes.clone().count(), shapes.filter(|it| view.nodes.has_shape(*it)).count()];
    found.compare(("a wait of", "the agenda"), "shapes", &counts[0], &counts[1]);
    wait.conditions.len()
}

fn audit_limits(view: View, found: &mut Findings<'_>) -> Option<usize> {
    let mut counted: HashMap<QuotaId, (Total, u64, Multiset<AppId>)> = HashMap::default();
    for (id, app) in view
        .ledger
        .apps()
        .iter()
        .take_while(|_| view.ledger.quotas().len() > view.ledger.queues().len())
    {
        for &quota in app.quotas.iter().filter(|quota| view[**quota].owner != QuotaOwner::Queue) {
            let (used, running, members) = counted.entry(quota).or_default();
            used.add(app.allocated.iter());
            *running += u64::from(app.has_slot);
            members.count(id, Sign::Plus);
        }
    }
    for (id, quota) in view.ledger.quotas().iter() {
        if let QuotaOwner::User(name) | QuotaOwner::Group(name) = &quota.owner {
            let kept = (quota.used.clone(), quota.running, quota.members.clone());
            found.compare(
                ("the limit of", name),
                "usage",
                &kept,
                &counted.remove(&id).unwrap_or_default(),
            );
        }
    }
    None
}

fn audit_cluster(view: View, found: &mut Findings<'_>) {
    let it = ("partition", view.ledger.settings().name.as_str());
    let [mut capacity, mut own, mut foreign, mut leaving] = [(); 4].map(|()| Total::default());
    let mut schedulable = Schedulable::default();
    for (_, node) in view.nodes.all().iter() {
        capacity.add(node.capacity.iter());
        own.add(node.used.iter());
        foreign.add(node.foreign_used.iter());
        leaving.add(node.releasing.iter());
        schedulable.count(node, Sign::Plus);
    }
    own.subtract(foreign.iter());
    let root = &view[view[QueueId::ROOT].quota];
    found.compare(it, "capacity", &view.nodes.totals().capacity, &capacity);
    found.compare(it, "allocated", &root.used, &own);
    found.compare(it, "leaving", &root.leaving, &leaving);
    found.compare(it, "foreign", &view.nodes.totals().foreign, &foreign);
    found.compare(it, "schedulable", &view.nodes.totals().schedulable, &schedulable);
}

pub(super) fn live_records(view: View) -> usize {
    let owners = view.nodes.live_records() + view.ledger.live_records() + view.holds.live_records();
    owners + view.agenda.live_records(view.ledger.queues().len())
}
