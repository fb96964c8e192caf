//! What can be asked of the engine without changing it.

use super::partition::{self, Partition};
use super::{
    ApplicationView, AskView, Engine, Explanation, NodeView, NotFound, Page, PageRequest,
    PartitionView, PendingAsk, QueueView, Time,
};
use crate::resource::Name;

/// Where an audit stands. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AuditCursor {
    partition: usize,
    within: partition::AuditCursor,
}

impl Engine {
    fn index_of(&self, name: &str) -> Result<usize, NotFound> {
        self.position(name).ok_or_else(|| NotFound { what: "partition", name: name.into() })
    }

    fn partition(&self, name: &str) -> Result<&Partition, NotFound> {
        Ok(&self.partitions[self.index_of(name)?])
    }

    pub fn partitions(&self) -> Vec<PartitionView> {
        self.partitions.iter().map(Partition::view).collect()
    }

    pub fn queues(&self, partition: &str, page: PageRequest) -> Result<Page<QueueView>, NotFound> {
        Ok(self.partition(partition)?.queue_views(page))
    }

    pub fn nodes(&self, partition: &str, page: PageRequest) -> Result<Page<NodeView>, NotFound> {
        Ok(self.partition(partition)?.node_views(page))
    }

    /// Far cheaper than [`Self::nodes`]. A drained node gives `None`.
    pub fn node_rooms(
        &self,
        partition: &str,
        page: PageRequest,
    ) -> Result<Page<Option<super::NodeRoom>>, NotFound> {
        Ok(self.partition(partition)?.node_rooms(page))
    }

    /// A node with everything that runs on it.
    pub fn node(&self, partition: &str, id: &str) -> Result<(NodeView, Vec<AskView>), NotFound> {
        self.partition(partition)?.node_with_asks(id)
    }

    pub fn applications(
        &self,
        partition: &str,
        page: PageRequest,
    ) -> Result<Page<ApplicationView>, NotFound> {
        Ok(self.partition(partition)?.application_views(page))
    }

    pub fn application(&self, partition: &str, id: &str) -> Result<ApplicationView, NotFound> {
        self.partition(partition)?.application_named(id)
    }

    /// The latest applications that were completed, failed, rejected or removed.
    pub fn finished_applications(&self, partition: &str) -> Result<Vec<ApplicationView>, NotFound> {
        Ok(self.finished_page(partition, PageRequest::ALL)?.items)
    }

    pub fn finished_page(
        &self,
        partition: &str,
        page: PageRequest,
    ) -> Result<Page<ApplicationView>, NotFound> {
        Ok(self.partition(partition)?.finished_views(page))
    }

    pub fn node_view(&self, partition: &str, id: &str) -> Result<NodeView, NotFound> {
        self.partition(partition)?.node_named(id)
    }

    /// What runs on a node, in no order. One may come twice if others go between two pages.
    pub fn node_asks(
        &self,
        partition: &str,
        id: &str,
        page: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        self.partition(partition)?.node_ask_views(id, page)
    }

    /// Like [`Self::node_asks`]. Unlike [`Self::asks`], a page does not cost more in a large application.
    pub fn application_asks(
        &self,
        partition: &str,
        id: &str,
        page: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        self.partition(partition)?.application_ask_views(id, page)
    }

    /// The asks and allocations of one application, or with `None` all of them, foreign ones too.
    pub fn asks(
        &self,
        partition: &str,
        application: Option<&str>,
        page: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        self.partition(partition)?.ask_views(application, page)
    }

    /// Why an application waits, or one of its asks.
    pub fn explain(
        &mut self,
        now: Time,
        partition: &str,
        application: &str,
        ask: Option<&str>,
    ) -> Result<Explanation, NotFound> {
        self.shared.now = now;
        self.lend(self.index_of(partition)?, |partition| partition.explain(application, ask))
    }

    /// The applications that wait in a leaf, in scheduling order.
    pub fn application_order(&self, partition: &str, queue: &str) -> Result<Vec<Name>, NotFound> {
        self.partition(partition)?.application_order(queue)
    }

    /// Calls `visit` with each pending ask of an application, in scheduling order.
    pub fn visit_pending(
        &self,
        partition: &str,
        application: &str,
        visit: impl FnMut(PendingAsk<'_>),
    ) -> Result<(), NotFound> {
        self.partition(partition)?.visit_pending(application, visit)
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
        Some(match self.partitions.get(cursor.partition)?.audit(cursor.within, findings) {
            Some(within) => AuditCursor { within, ..cursor },
            None => AuditCursor { partition: cursor.partition + 1, ..AuditCursor::default() },
        })
    }

    /// How many records of any kind are kept beside queues and nodes. It is 0 when all work has gone.
    pub fn live_records(&self) -> usize {
        self.partitions.iter().map(Partition::live_records).sum()
    }
}
