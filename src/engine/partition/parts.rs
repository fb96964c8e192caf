//! The asks of one application or node, a page at a time and at the cost of that page.

use super::Partition;
use super::queries::page;
use crate::engine::cluster::NodeId;
use crate::engine::{AskView, NodeView, NotFound, Page, PageRequest};

impl Partition {
    fn find_node_named(&self, name: &str) -> Result<NodeId, NotFound> {
        let id = self.cluster.node_ids.get(name).copied();
        id.ok_or_else(|| NotFound { what: "node", name: name.into() })
    }

    pub fn node_named(&self, name: &str) -> Result<NodeView, NotFound> {
        Ok(self.node_view(&self.cluster.nodes[self.find_node_named(name)?]))
    }

    /// Reads from the end. A removal moves the last one forward, so none that stays is missed.
    pub fn node_ask_views(
        &self,
        name: &str,
        request: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        let id = self.find_node_named(name)?;
        let residents = &self.cluster.nodes[id].residents;
        let end =
            if request.from == 0 { residents.len() } else { request.from.min(residents.len()) };
        let start = end.saturating_sub(request.limit);
        let own =
            residents[start..end].iter().map(|resident| self.ask_view(&self.asks[resident.ask]));
        Ok(match start {
            0 => Page { items: own.chain(self.foreign_views(id)).collect(), next: None },
            _ => Page { items: own.collect(), next: Some(start) },
        })
    }

    /// The cursor is a bucket plus the number of buckets, so a table that has grown is read afresh.
    pub fn application_ask_views(
        &self,
        name: &str,
        request: PageRequest,
    ) -> Result<Page<AskView>, NotFound> {
        let asks = &self.apps[self.find_application(name)?].asks;
        let buckets = asks.num_buckets();
        let start =
            request.from.checked_sub(buckets).filter(|bucket| *bucket < buckets).unwrap_or(0);
        let filled = (start..buckets)
            .filter_map(|bucket| Some((buckets + bucket, *asks.get_bucket(bucket)?)));
        Ok(page(filled, request.limit, |id| self.ask_view(&self.asks[id])))
    }
}
