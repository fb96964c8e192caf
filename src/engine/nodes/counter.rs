//! A counter: how many allocations match one affinity or spread term, in each domain.
//!
//! With one for each distinct term, checking a node costs a look-up for each term.

use foldhash::HashMap;

use super::matcher::Filing;
use super::node::Node;
use super::presence::{Sight, Tally};
use crate::engine::api::{Constraints, Selector};
use crate::engine::collections::Multiset;
use crate::engine::common::NodeId;
use crate::resource::Name;

#[derive(Clone)]
pub(super) struct Counter {
    pub term: PeerTerm,
    pub by_node: HashMap<NodeId, Count>,
    /// Only those that have any.
    pub by_domain: HashMap<Name, Count>,
    /// Now, and ahead.
    pub levels: [Levels; 2],
    /// For spread, how many domains there are.
    pub domains: u64,
    /// The `seekers` of all nodes.
    pub seekers: u64,
    pub filings: Vec<Filing>,
    /// The roster of nodes that `domains` was counted for, and the labelling that `by_domain` holds for.
    pub roster: Option<u64>,
    pub labelling: Option<u64>,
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
    pub matches: Tally,
    /// Those that have this term as anti-affinity.
    pub shunners: Tally,
    /// Those that are coming, and have it as affinity.
    pub seekers: u32,
}

#[derive(Clone, Default)]
pub(super) struct Levels {
    /// How many domains have each number of matches, from 1 up.
    of_domains: Multiset<u64>,
    /// How many domains have a match.
    matched: u64,
}

impl Count {
    pub fn add(&mut self, other: Self) {
        self.matches.add(other.matches);
        self.shunners.add(other.shunners);
        self.seekers = self.seekers.saturating_add(other.seekers);
    }
}

impl Scope {
    pub fn has(&self, node: &Node) -> bool {
        let (labels, taints) = (&node.traits.labels, &node.traits.taints);
        self.keys.iter().all(|key| labels.contains_key(key))
            && self.filter.selects(labels)
            && (!self.honor_taints || self.filter.tolerates(taints))
    }
}

impl PeerTerm {
    /// The domain in which a node counts, if it does.
    pub fn domain<'a>(&self, node: &'a Node) -> Option<&'a Name> {
        let is_counted = || self.scope.as_ref().is_none_or(|it| it.has(node));
        node.traits.labels.get(&self.topology_key).filter(|_| is_counted())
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

    fn levels(&self, sight: Sight) -> &Levels {
        &self.levels[usize::from(sight == Sight::Ahead)]
    }

    /// The matches in the domain that has the fewest.
    pub fn least(&self, sight: Sight) -> u64 {
        let Levels { of_domains, matched } = self.levels(sight);
        of_domains.min().filter(|_| *matched >= self.domains).unwrap_or(0)
    }

    pub fn most(&self, sight: Sight) -> u64 {
        self.levels(sight).of_domains.max().unwrap_or(0)
    }

    /// All that bears on a domain from outside it.
    pub fn extremes(&self) -> (u64, bool) {
        (self.least(Sight::Now), self.levels(Sight::Now).matched > 0)
    }

    pub fn step(&mut self, id: NodeId, node: &Node, labelling: u64, change: impl Fn(&mut Count)) {
        let count = self.by_node.entry(id).or_default();
        change(count);
        if *count == Count::default() {
            self.by_node.remove(&id);
        }
        if self.labelling == Some(labelling) {
            self.change_domain(node, change);
        }
    }

    pub fn change_domain(&mut self, node: &Node, change: impl Fn(&mut Count)) {
        let Some(domain) = self.term.domain(node) else { return };
        let count = self.by_domain.entry(domain.clone()).or_default();
        let before = count.matches;
        change(count);
        let after = count.matches;
        if *count == Count::default() {
            self.by_domain.remove(domain);
        }
        for (levels, sight) in self.levels.iter_mut().zip([Sight::Now, Sight::Ahead]) {
            let [old, new] = [before, after].map(|it| Some(it.present(sight)).filter(|it| *it > 0));
            if old != new {
                levels.matched += u64::from(new.is_some());
                levels.matched -= u64::from(old.is_some());
                levels.of_domains.replace(old, new);
            }
        }
    }
}
