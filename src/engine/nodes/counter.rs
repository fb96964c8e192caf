//! A counter: how many allocations match one affinity or spread term, in each domain.
//!
//! With one for each distinct term, checking a node costs a look-up for each term.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::matcher::Filing;
use super::node::Node;
use crate::engine::api::{Constraints, Selector};
use crate::engine::collections::Multiset;
use crate::engine::common::NodeId;
use crate::engine::common::ShapeId;
use crate::resource::Name;

#[derive(Clone)]
pub(super) struct Counter {
    pub term: PeerTerm,
    pub by_node: HashMap<NodeId, Count>,
    /// Only those that have any.
    pub by_domain: HashMap<Name, Count>,
    /// How many domains have each number of matches, from 1 up.
    pub levels: Multiset<u64>,
    /// How many domains have a match, and for spread how many there are.
    pub matched_domains: usize,
    pub domains: usize,
    pub filings: Vec<Filing>,
    pub in_flux: BTreeSet<ShapeId>,
    /// The roster of nodes that `by_domain` was made for.
    pub roster: Option<u64>,
    /// It gets a number never used before whenever a peer leaves a domain of several nodes.
    pub reopened: u64,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) struct PeerTerm {
    pub selector: Selector,
    pub topology_key: Name,
    /// For spread, the nodes that count.
    pub scope: Option<Scope>,
    /// It is a preference, and rules no node out.
    pub is_soft: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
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
        Some(self.count_in(node.traits.labels.get(&self.term.topology_key)?))
    }

    pub fn count_in(&self, domain: &Name) -> Count {
        self.by_domain.get(domain).copied().unwrap_or_default()
    }

    /// The matches in the domain that has the fewest.
    pub fn least(&self) -> u64 {
        self.levels.min().filter(|_| self.matched_domains >= self.domains).unwrap_or(0)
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
        let count = self.by_domain.entry(domain.clone()).or_default();
        let before = count.matches;
        change(count);
        let [before, after] = [before, count.matches].map(|it| (it > 0).then_some(it));
        if *count == Count::default() {
            self.by_domain.remove(domain);
        }
        self.matched_domains += usize::from(after.is_some());
        self.matched_domains -= usize::from(before.is_some());
        self.levels.replace(before, after);
    }
}
