//! A counter: how many allocations match one affinity or spread term, in each domain.
//!
//! With one for each distinct term, checking a node costs a look-up for each term.

use foldhash::HashMap;

use super::node::Node;
use crate::engine::api::{Constraints, Selector};
use crate::engine::collections::Multiset;
use crate::engine::common::NodeId;
use crate::resource::Name;

#[derive(Clone)]
pub(super) struct Counter {
    pub term: PeerTerm,
    pub by_node: HashMap<NodeId, Count>,
    /// For spread, every eligible domain, even an empty one.
    pub by_domain: HashMap<Name, Count>,
    /// How many domains have each number of matches.
    pub levels: Multiset<u64>,
    /// The roster of nodes that `by_domain` was made for.
    pub roster: Option<u64>,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) struct PeerTerm {
    pub selector: Selector,
    pub topology_key: Name,
    /// For spread, the nodes that count.
    pub scope: Option<Scope>,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) struct Scope {
    pub keys: Vec<Name>,
    /// Only a node selector and tolerations.
    pub filter: Constraints,
    pub honor_taints: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Count {
    pub matches: u64,
    /// Allocations that have this term as anti-affinity.
    pub shunners: u64,
    /// Matches that have reserved room. They count for anti-affinity alone.
    pub awaited: u64,
}

impl PeerTerm {
    /// The domain in which a node counts, if it does.
    pub fn domain<'a>(&self, node: &'a Node) -> Option<&'a Name> {
        let (labels, taints) = (&node.traits.labels, &node.traits.taints);
        let in_scope = |scope: &Scope| {
            scope.keys.iter().all(|key| labels.contains_key(key))
                && scope.filter.selects(labels)
                && (!scope.honor_taints || scope.filter.tolerates(taints))
        };
        labels.get(&self.topology_key).filter(|_| self.scope.as_ref().is_none_or(in_scope))
    }
}

impl Counter {
    /// The count of a node's domain. `None` if the node lacks the label.
    pub fn at(&self, node: &Node) -> Option<Count> {
        let domain = node.traits.labels.get(&self.term.topology_key)?;
        Some(self.by_domain.get(domain).copied().unwrap_or_default())
    }

    pub fn step(&mut self, id: NodeId, node: &Node, roster: u64, change: impl Fn(&mut Count)) {
        let count = self.by_node.entry(id).or_default();
        change(count);
        if *count == Count::default() {
            self.by_node.remove(&id);
        }
        if self.roster == Some(roster) {
            self.change_domain(node, change);
        }
    }

    pub fn change_domain(&mut self, node: &Node, change: impl Fn(&mut Count)) {
        let Some(domain) = self.term.domain(node) else { return };
        let before = self.by_domain.get(domain).map(|count| count.matches);
        let count = self.by_domain.entry(domain.clone()).or_default();
        change(count);
        self.levels.replace(before, Some(count.matches));
    }
}
