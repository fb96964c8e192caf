//! Views of queues, nodes, applications and asks.

use std::collections::BTreeMap;

use super::applications::Finished;
use super::asks::Ask;
use super::queues::Queue;
use super::{AppId, AskId, Partition};
use crate::engine::cluster::{Foreign, Node, NodeId};
use crate::engine::collections::{Arena, Id};
use crate::engine::order::Key;
use crate::engine::{
    ApplicationState, ApplicationView, AskFlags, AskView, GateBudget, NodeView, NotFound, Page,
    PageRequest, PartitionView, QueueView,
};
use crate::resource::{Kind, Name, Quantities, Total};

/// In a page of asks, cursors from here on stand for the foreign allocations of a node.
const FOREIGN_CURSOR: usize = 1 << 31;

/// `items` come with their cursors, in rising order.
pub(super) fn page<T, V>(
    mut items: impl Iterator<Item = (usize, T)>,
    limit: usize,
    view: impl Fn(T) -> V,
) -> Page<V> {
    let views = items.by_ref().take(limit).map(|(_, item)| view(item)).collect();
    Page { items: views, next: items.next().map(|(cursor, _)| cursor) }
}

fn page_of<I: Id, T, V>(
    arena: &Arena<I, T>,
    request: PageRequest,
    view: impl Fn(I, &T) -> V,
) -> Page<V> {
    let items = arena.iter_from(request.from).map(|(id, record)| (id.index(), (id, record)));
    page(items, request.limit, |(id, record)| view(id, record))
}

fn counted(states: &BTreeMap<ApplicationState, u64>) -> BTreeMap<ApplicationState, u64> {
    states.iter().filter(|(_, count)| **count > 0).map(|(state, count)| (*state, *count)).collect()
}

/// An ask that waits. Its record is read only on demand.
#[derive(Clone, Copy)]
pub struct PendingAsk<'a> {
    partition: &'a Partition,
    id: AskId,
}

impl<'a> PendingAsk<'a> {
    pub fn key(self) -> &'a Name {
        &self.partition.asks[self.id].key
    }
}

impl Partition {
    fn named(&self, total: &Total) -> Quantities {
        self.cluster.kinds.quantities(total.iter())
    }

    pub(super) fn find_application(&self, name: &str) -> Result<AppId, NotFound> {
        self.app_ids
            .get(name)
            .copied()
            .ok_or_else(|| NotFound { what: "application", name: name.into() })
    }

    pub fn view(&self) -> PartitionView {
        let root = &self.queues[self.root()];
        PartitionView {
            name: self.name.clone(),
            draining: self.draining,
            capacity: self.named(&self.cluster.capacity),
            allocated: self.named(self.allocated_in(self.root())),
            foreign: self.named(&self.cluster.foreign),
            nodes: self.cluster.nodes.len(),
            drained_nodes: self.cluster.drained as usize,
            applications: counted(&root.states),
            pending_asks: root.pending_asks,
            allocations: root.allocations,
            reservations: self.holds.iter().filter(|(_, hold)| !hold.firm).count(),
            node_policy: self.cluster.policy,
        }
    }

    pub fn queue_views(&self, request: PageRequest) -> Page<QueueView> {
        page_of(&self.queues, request, |_, queue| self.queue_view(queue))
    }

    fn queue_view(&self, queue: &Queue) -> QueueView {
        let (meter, kinds) = (&self.meters[queue.meter], &self.cluster.kinds);
        let max: Vec<(Kind, i128)> = match queue.parent {
            None => self.cluster.capacity.iter().collect(),
            Some(_) => meter.max.iter().collect(),
        };
        let budget = |&(kind, _): &(Kind, i128)| {
            let (factor, limit) = self.gate_limit(queue, kind)?;
            let [limit, allocated, promised] =
                [limit, self.gate_allocated(queue, kind), queue.gate.promised.get(kind)]
                    .map(Total::clamp);
            Some(GateBudget {
                resource: kinds.name(kind).clone(),
                factor,
                limit,
                allocated,
                promised,
            })
        };
        let mut gate: Vec<GateBudget> = max.iter().filter_map(budget).collect();
        gate.sort_by(|a, b| a.resource.cmp(&b.resource));
        QueueView {
            path: queue.path.clone(),
            is_leaf: !queue.is_parent,
            dynamic: queue.dynamic,
            draining: queue.draining,
            guaranteed: kinds.quantities(queue.guaranteed.iter()),
            max: kinds.quantities(max.into_iter()),
            allocated: self.named(&meter.used),
            pending: self.named(&queue.pending),
            releasing: self.named(&queue.releasing),
            held: self.named(&meter.held),
            priority: queue.priority,
            max_applications: meter.max_applications,
            running_applications: meter.running,
            applications: counted(&queue.states),
            waiting_applications: queue.waiting_apps,
            gated_applications: queue.gate.gated,
            pending_asks: queue.pending_asks,
            allocations: queue.allocations,
            gate,
            counters: queue.counters,
            settings: queue.settings.clone(),
            template: queue.template.clone(),
        }
    }

    pub fn node_views(&self, request: PageRequest) -> Page<NodeView> {
        page_of(&self.cluster.nodes, request, |_, node| self.node_view(node))
    }

    pub fn node_rooms(&self, request: PageRequest) -> Page<Option<crate::engine::NodeRoom>> {
        page_of(&self.cluster.nodes, request, |_, node| {
            let unheld = node.capacity.kinds().map(|kind| (kind, node.unheld(kind).max(0)));
            let (capacity, free) = (node.declared.clone(), self.cluster.kinds.quantities(unheld));
            node.schedulable.then_some(crate::engine::NodeRoom { capacity, free })
        })
    }

    pub fn node_with_asks(&self, name: &str) -> Result<(NodeView, Vec<AskView>), NotFound> {
        let id = self
            .cluster
            .node_ids
            .get(name)
            .ok_or_else(|| NotFound { what: "node", name: name.into() })?;
        let node = &self.cluster.nodes[*id];
        let own = node.residents.iter().map(|resident| self.ask_view(&self.asks[resident.ask]));
        Ok((self.node_view(node), own.chain(self.foreign_views(*id)).collect()))
    }

    pub(super) fn node_view(&self, node: &Node) -> NodeView {
        let mut own = node.used.clone();
        own.subtract(node.foreign_used.iter());
        let holder = |hold: &super::HoldId| {
            self.apps[self.tickets[self.holds[*hold].ticket].app].spec.id.clone()
        };
        NodeView {
            id: node.name.clone(),
            schedulable: node.schedulable,
            attributes: node.attributes.clone(),
            traits: node.traits.clone(),
            capacity: node.declared.clone(),
            allocated: self.named(&own),
            foreign: self.named(&node.foreign_used),
            held: self.named(&node.held),
            held_for: node.holds.iter().map(holder).collect(),
            allocations: node.residents.len(),
        }
    }

    pub fn application_views(&self, request: PageRequest) -> Page<ApplicationView> {
        page_of(&self.apps, request, |id, _| self.application_view(id))
    }

    pub fn application_named(&self, name: &str) -> Result<ApplicationView, NotFound> {
        Ok(self.application_view(self.find_application(name)?))
    }

    fn application_view(&self, id: AppId) -> ApplicationView {
        let app = &self.apps[id];
        ApplicationView {
            id: app.spec.id.clone(),
            queue: self.queues[app.queue].path.clone(),
            user: app.user.clone(),
            charged_group: app.group.clone(),
            state: app.state,
            history: app.history.to_vec(),
            submitted: app.submitted,
            gated: app.is_gated(),
            minimum: app.minimum().clone(),
            allocated: self.named(&app.allocated),
            pending: self.named(&app.pending),
            pending_asks: app.pending_asks,
            allocations: app.allocations,
            priority: app.priorities.max(),
            message: if app.cause.is_empty() {
                self.recorded_reason(id)
            } else {
                app.cause.to_string()
            },
        }
    }

    pub fn finished_views(&self, request: PageRequest) -> Page<ApplicationView> {
        let view = |finished: &Finished| ApplicationView {
            id: finished.spec.id.clone(),
            queue: finished.queue.clone(),
            user: finished.spec.user.clone(),
            charged_group: None,
            state: finished.history.last().map_or(ApplicationState::Completed, |(_, state)| *state),
            history: finished.history.to_vec(),
            submitted: finished.submitted,
            gated: false,
            minimum: finished.spec.minimum().clone(),
            allocated: Quantities::default(),
            pending: Quantities::default(),
            pending_asks: 0,
            allocations: 0,
            priority: None,
            message: finished.message.to_string(),
        };
        page(self.finished.iter().enumerate().skip(request.from), request.limit, view)
    }

    pub fn ask_views(
        &self,
        application: Option<&str>,
        request: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        if let Some(name) = application {
            let asks = self.apps[self.find_application(name)?].asks.iter();
            let mut later: Vec<_> = asks.copied().filter(|id| id.index() >= request.from).collect();
            if later.len() > request.limit {
                later.select_nth_unstable(request.limit);
                later.truncate(request.limit + 1);
            }
            later.sort_unstable();
            let items = later.into_iter().map(|id| (id.index(), &self.asks[id]));
            return Ok(page(items, request.limit, |ask| self.ask_view(ask)));
        }
        let mut found = page_of(&self.asks, request, |_, ask| self.ask_view(ask));
        if found.next.is_none() && !self.foreign_nodes.is_empty() {
            for (id, _) in self.cluster.nodes.iter_from(request.from.saturating_sub(FOREIGN_CURSOR))
            {
                if found.items.len() >= request.limit {
                    found.next = Some(FOREIGN_CURSOR + id.index());
                    break;
                }
                found.items.extend(self.foreign_views(id));
            }
        }
        Ok(found)
    }

    pub(super) fn ask_view(&self, ask: &Ask) -> AskView {
        AskView {
            key: ask.key.clone(),
            application: self.apps[ask.app].spec.id.clone(),
            resources: self.cluster.shapes[ask.shape].quantities.clone(),
            priority: ask.priority,
            flags: ask.flags,
            details: ask.details.clone(),
            arrived: ask.arrived,
            placed: ask
                .placement()
                .map(|placed| (self.cluster.nodes[placed.node].name.clone(), placed.since)),
            releasing: ask.releasing(),
        }
    }

    pub(super) fn foreign_views(&self, id: NodeId) -> impl Iterator<Item = AskView> {
        let node = &self.cluster.nodes[id];
        node.foreign.iter().map(|(key, foreign): (&Name, &Foreign)| AskView {
            key: key.clone(),
            application: Name::default(),
            resources: self.cluster.shapes[foreign.shape].quantities.clone(),
            priority: foreign.priority,
            flags: AskFlags::default(),
            details: foreign.details.clone(),
            arrived: foreign.since,
            placed: Some((node.name.clone(), foreign.since)),
            releasing: None,
        })
    }

    /// It computes every key and sorts afresh.
    pub fn application_order(&self, path: &str) -> Result<Vec<Name>, NotFound> {
        let queue = self
            .queue_ids
            .get(path)
            .ok_or_else(|| NotFound { what: "queue", name: path.into() })?;
        let apps = self.queues[*queue].apps.iter().map(|id| &self.apps[*id]);
        let mut keyed = Vec::with_capacity(apps.len());
        keyed.extend(
            apps.filter(|app| app.pending_asks > 0).map(|app| (self.app_key(app, None), app)),
        );
        let start = |key: &Key| u128::from(key[0]) << 64 | u128::from(key[1]);
        let mut order: Vec<_> = keyed.iter().map(|entry| (start(&entry.0), entry)).collect();
        // Most keys differ at their start, and comparing only that needs no branch.
        order.sort_unstable_by_key(|(start, _)| *start);
        for tied in order.chunk_by_mut(|a, b| a.0 == b.0) {
            tied.sort_unstable_by_key(|(_, (key, _))| key);
        }
        Ok(order.into_iter().map(|(_, (_, app))| app.spec.id.clone()).collect())
    }

    pub fn visit_pending(
        &self,
        application: &str,
        mut visit: impl FnMut(PendingAsk<'_>),
    ) -> Result<(), NotFound> {
        self.visit_queued(self.find_application(application)?, |id| {
            visit(PendingAsk { partition: self, id })
        });
        Ok(())
    }
}
