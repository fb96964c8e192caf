//! What can be asked of the engine without changing it. Lists come a page at a time.

use super::audit::{self, AuditCursor};
use super::explain::{self, find_application};
use super::views::*;
use crate::engine::api::*;
use crate::engine::collections::{Arena, Id};
use crate::engine::common::NodeId;
use crate::engine::nodes::Capacity;
use crate::engine::partition::Engine;
use crate::engine::plan::View;
use crate::resource::Name;

type Found<T> = Result<T, NotFound>;

/// In a page of asks, cursors from here on stand for the foreign allocations of a node.
const FOREIGN_CURSOR: usize = 1 << 31;

/// `items` come with their cursors, in rising order.
fn page<T, V>(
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

fn find_node_named(view: View, name: &str) -> Result<NodeId, NotFound> {
    let id = view.nodes.named(name);
    id.ok_or_else(|| NotFound { what: "node", name: name.into() })
}

impl Engine {
    fn index_of(&self, name: &str) -> Found<usize> {
        self.position(name).ok_or_else(|| NotFound { what: "partition", name: name.into() })
    }

    pub(super) fn partition(&self, name: &str) -> Found<View<'_>> {
        Ok(self.view(self.index_of(name)?))
    }

    pub fn partitions(&self) -> Vec<PartitionView> {
        self.views().map(partition_view).collect()
    }

    /// Each application's latest change of state, for a shim that may have missed it.
    pub fn announced_states(&self) -> impl Iterator<Item = Decision> {
        self.views().flat_map(|view| view.ledger.announced_states())
    }

    pub fn queues(&self, partition: &str, page: PageRequest) -> Found<Page<QueueView>> {
        let view = self.partition(partition)?;
        Ok(page_of(view.ledger.queues(), page, |id, _| queue_view(view, id)))
    }

    pub fn nodes(&self, partition: &str, page: PageRequest) -> Found<Page<NodeView>> {
        let view = self.partition(partition)?;
        Ok(page_of(view.nodes.all(), page, |id, _| node_view(view, id)))
    }

    /// Far cheaper than [`Self::nodes`]. A drained node gives `None`.
    pub fn node_rooms(&self, partition: &str, page: PageRequest) -> Found<Page<Option<NodeRoom>>> {
        let view = self.partition(partition)?;
        Ok(page_of(view.nodes.all(), page, |_, node| {
            let unheld =
                node.capacity.kinds().map(|kind| (kind, node.room(Capacity::Unheld, kind).max(0)));
            let (capacity, free) = (node.declared.clone(), view.nodes.kinds().quantities(unheld));
            node.schedulable.then_some(NodeRoom { capacity, free })
        }))
    }

    /// A node with everything that runs on it.
    pub fn node(&self, partition: &str, id: &str) -> Found<(NodeView, Vec<AskView>)> {
        Ok((self.node_view(partition, id)?, self.node_asks(partition, id, PageRequest::ALL)?.items))
    }

    pub fn node_view(&self, partition: &str, id: &str) -> Found<NodeView> {
        let view = self.partition(partition)?;
        Ok(node_view(view, find_node_named(view, id)?))
    }

    pub fn applications(&self, partition: &str, page: PageRequest) -> Found<Page<ApplicationView>> {
        let view = self.partition(partition)?;
        Ok(page_of(view.ledger.apps(), page, |id, _| application_view(view, id)))
    }

    pub fn application(&self, partition: &str, id: &str) -> Found<ApplicationView> {
        let view = self.partition(partition)?;
        Ok(application_view(view, find_application(view, id)?))
    }

    /// The latest applications that were completed, failed, rejected or removed.
    pub fn finished_applications(&self, partition: &str) -> Found<Vec<ApplicationView>> {
        Ok(self.finished_page(partition, PageRequest::ALL)?.items)
    }

    pub fn finished_page(&self, partition: &str, at: PageRequest) -> Found<Page<ApplicationView>> {
        let finished = self.partition(partition)?.ledger.finished();
        Ok(page(finished.iter().enumerate().skip(at.from), at.limit, finished_view))
    }

    /// What runs on a node, in no order. One may come twice if others go between two pages.
    pub fn node_asks(&self, partition: &str, name: &str, at: PageRequest) -> Found<Page<AskView>> {
        let view = self.partition(partition)?;
        // It reads from the end. A removal moves the last one forward, so none that stays is missed.
        let id = find_node_named(view, name)?;
        let residents = &view[id].residents;
        let end = if at.from == 0 { residents.len() } else { at.from.min(residents.len()) };
        let start = end.saturating_sub(at.limit);
        let own = residents[start..end].iter().map(|resident| ask_view(view, resident.ask));
        Ok(match start {
            0 => Page { items: own.chain(foreign_views(view, id)).collect(), next: None },
            _ => Page { items: own.collect(), next: Some(start) },
        })
    }

    /// Like [`Self::node_asks`]. Unlike [`Self::asks`], a page does not cost more in a large application.
    pub fn application_asks(
        &self,
        partition: &str,
        name: &str,
        at: PageRequest,
    ) -> Found<Page<AskView>> {
        let view = self.partition(partition)?;
        // The cursor is a bucket plus the number of buckets, so a table that has grown is read afresh.
        let asks = &view.ledger[find_application(view, name)?].asks;
        let buckets = asks.num_buckets();
        let start = at.from.checked_sub(buckets).filter(|bucket| *bucket < buckets).unwrap_or(0);
        let filled = (start..buckets)
            .filter_map(|bucket| Some((buckets + bucket, *asks.get_bucket(bucket)?)));
        Ok(page(filled, at.limit, |id| ask_view(view, id)))
    }

    /// The asks and allocations of one application, or with `None` all of them, foreign ones too.
    pub fn asks(&self, partition: &str, of: Option<&str>, at: PageRequest) -> Found<Page<AskView>> {
        let view = self.partition(partition)?;
        if let Some(name) = of {
            let asks = view[find_application(view, name)?].asks.iter();
            let mut later: Vec<_> = asks.copied().filter(|id| id.index() >= at.from).collect();
            if later.len() > at.limit {
                later.select_nth_unstable(at.limit);
                later.truncate(at.limit + 1);
            }
            later.sort_unstable();
            let items = later.into_iter().map(|id| (id.index(), id));
            return Ok(page(items, at.limit, |ask| ask_view(view, ask)));
        }
        let mut found = page_of(view.ledger.asks(), at, |id, _| ask_view(view, id));
        if found.next.is_none() && view.nodes.has_foreign() {
            for (id, _) in view.nodes.all().iter_from(at.from.saturating_sub(FOREIGN_CURSOR)) {
                if found.items.len() >= at.limit {
                    found.next = Some(FOREIGN_CURSOR + id.index());
                    break;
                }
                found.items.extend(foreign_views(view, id));
            }
        }
        Ok(found)
    }

    /// Why an application waits, or one of its asks.
    pub fn explain(
        &mut self,
        now: Time,
        partition: &str,
        application: &str,
        ask: Option<&str>,
    ) -> Found<Explanation> {
        explain::explain(&mut self.scene(now, self.index_of(partition)?), application, ask)
    }

    /// Recomputes every total from its parts, and lists what disagrees.
    pub fn audit(&self) -> Vec<String> {
        let (mut findings, mut next) = (Vec::new(), Some(AuditCursor::default()));
        while let Some(cursor) = next {
            next = self.audit_slice(cursor, &mut findings);
        }
        findings
    }

    /// A short part of [`Self::audit`]. Commands may come between two of them.
    pub fn audit_slice(
        &self,
        cursor: AuditCursor,
        findings: &mut Vec<String>,
    ) -> Option<AuditCursor> {
        Some(audit::audit(self.views().nth(cursor.partition)?, cursor, findings))
    }

    /// The place of each of these instances. Like an ask, one is secured by [`Self::schedule`].
    pub fn places(
        &self,
        partition: &str,
        application: &Name,
        instances: &[u32],
    ) -> Vec<Option<PlaceView>> {
        let view = self.partition(partition).ok();
        instances
            .iter()
            .map(|instance| explain::place_view(view?, application, *instance))
            .collect()
    }

    /// What operators have put in force, to be stored.
    pub fn controls(&self) -> Vec<Control> {
        self.views().flat_map(|view| view.ledger.controls()).cloned().collect()
    }

    /// What queues and users have used, to be stored. It is empty without a `share.halflife`.
    pub fn past_usage(&self, now: Time) -> Vec<PastUsage> {
        self.views().flat_map(|view| view.ledger.past_usage(now)).collect()
    }

    /// How many records of any kind are kept beside queues and nodes. It is 0 when all work has gone.
    pub fn live_records(&self) -> usize {
        self.views().map(audit::live_records).sum()
    }
}
