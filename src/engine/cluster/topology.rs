//! Constraints between allocations: host ports, affinity and spread.
//!
//! Each distinct term has a counter of matching allocations by domain, so
//! checking a node costs one look-up for each term.

use foldhash::HashMap;

use super::{Cluster, Node, NodeId, Resident, Shape, ShapeId};
use crate::engine::collections::{Multiset, Sign, id};
use crate::engine::{AffinityTerm, Constraints, Labels, Misfit, Selector, Spread};
use crate::resource::Name;

id!(CounterId);

/// The counters that a shape reads or feeds.
#[derive(Default)]
pub(super) struct Ties {
    affinity: Vec<CounterId>,
    anti_affinity: Vec<CounterId>,
    /// In the order of the shape's spread constraints.
    spread: Vec<CounterId>,
    /// Those whose selector matches the shape's labels.
    matched_by: Vec<CounterId>,
}

pub(super) struct Counter {
    subject: Subject,
    by_node: HashMap<NodeId, Count>,
    /// For spread, every eligible domain, even an empty one.
    by_domain: HashMap<Name, Count>,
    /// How many domains have each number of matches.
    levels: Multiset<u64>,
    /// The roster that `by_domain` was made for.
    roster: Option<u64>,
}

#[derive(PartialEq, Hash)]
struct Subject {
    selector: Selector,
    topology_key: Name,
    /// For spread, the nodes that count.
    scope: Option<Scope>,
}

#[derive(PartialEq, Hash)]
struct Scope {
    keys: Vec<Name>,
    /// Only a node selector and tolerations.
    filter: Constraints,
    honor_taints: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Count {
    matches: u64,
    /// Allocations that have this term as anti-affinity.
    shunners: u64,
}

impl Ties {
    pub fn is_empty(&self) -> bool {
        self.matched_by.is_empty()
            && self.affinity.is_empty()
            && self.anti_affinity.is_empty()
            && self.spread.is_empty()
    }

    fn own(&self) -> impl Iterator<Item = CounterId> {
        self.affinity.iter().chain(&self.anti_affinity).chain(&self.spread).copied()
    }

    fn all(&self) -> impl Iterator<Item = CounterId> {
        self.own().chain(self.matched_by.iter().copied())
    }
}

impl Shape {
    /// The counters whose change may let this shape run where it could not.
    pub fn counters_read(&self) -> impl Iterator<Item = CounterId> {
        self.ties.all()
    }

    /// The counters that change when this shape comes or goes.
    pub fn counters_fed(&self) -> impl Iterator<Item = CounterId> {
        self.ties.matched_by.iter().chain(&self.ties.anti_affinity).copied()
    }
}

impl Subject {
    fn domain<'a>(&self, node: &'a Node) -> Option<&'a Name> {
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
    fn at(&self, node: &Node) -> Option<Count> {
        let domain = node.traits.labels.get(&self.subject.topology_key)?;
        Some(self.by_domain.get(domain).copied().unwrap_or_default())
    }

    fn step(&mut self, id: NodeId, node: &Node, roster: u64, change: impl Fn(&mut Count)) {
        let count = self.by_node.entry(id).or_default();
        change(count);
        if *count == Count::default() {
            self.by_node.remove(&id);
        }
        if self.roster == Some(roster)
            && let Some(domain) = self.subject.domain(node)
        {
            self.change_domain(domain, change);
        }
    }

    fn change_domain(&mut self, domain: &Name, change: impl Fn(&mut Count)) {
        let before = self.by_domain.get(domain).map(|count| count.matches);
        let count = self.by_domain.entry(domain.clone()).or_default();
        change(count);
        self.levels.replace(before, Some(count.matches));
    }
}

impl Cluster {
    pub(super) fn tie(&mut self, constraints: &Constraints, labels: &Labels) -> Ties {
        let of_term = |term: &AffinityTerm| Subject {
            selector: term.selector.clone(),
            topology_key: term.topology_key.clone(),
            scope: None,
        };
        let of_spread = |spread: &Spread| {
            let own = constraints.node_selector.as_ref().filter(|_| !spread.ignore_node_selector);
            let filter = Constraints {
                node_selector: spread.counted_nodes.as_ref().or(own).cloned(),
                tolerations: if spread.honor_taints {
                    constraints.tolerations.clone()
                } else {
                    Vec::new()
                },
                ..Constraints::default()
            };
            let keys =
                constraints.spread.iter().map(|spread| spread.topology_key.clone()).collect();
            Subject {
                selector: spread.selector.clone(),
                topology_key: spread.topology_key.clone(),
                scope: Some(Scope { keys, filter, honor_taints: spread.honor_taints }),
            }
        };
        let affinity =
            constraints.affinity.iter().map(|term| self.counter(of_term(term))).collect();
        let anti_affinity =
            constraints.anti_affinity.iter().map(|term| self.counter(of_term(term))).collect();
        let spread =
            constraints.spread.iter().map(|spread| self.counter(of_spread(spread))).collect();
        let matching =
            self.counters.iter().filter(|(_, counter)| counter.subject.selector.matches(labels));
        Ties { affinity, anti_affinity, spread, matched_by: matching.map(|(id, _)| id).collect() }
    }

    pub(super) fn untie(&mut self, ties: &Ties) {
        for counter in ties.own() {
            if self.counters.release(counter).is_some() {
                for (_, shape) in self.shapes.iter_mut() {
                    shape.ties.matched_by.retain(|other| *other != counter);
                }
            }
        }
    }

    fn counter(&mut self, subject: Subject) -> CounterId {
        let hash = self.counters.hash(&subject);
        if let Some(id) = self.counters.share(hash, |counter| counter.subject == subject) {
            return id;
        }
        let matching =
            self.shapes.iter().filter(|(_, shape)| subject.selector.matches(&shape.labels));
        let matching: foldhash::HashSet<ShapeId> = matching.map(|(id, _)| id).collect();
        let mut by_node = HashMap::default();
        for (id, node) in self.nodes.iter().take_while(|_| !matching.is_empty()) {
            let matches = node.shapes().filter(|shape| matching.contains(shape)).count() as u64;
            if matches > 0 {
                by_node.insert(id, Count { matches, shunners: 0 });
            }
        }
        let (by_domain, levels) = Default::default();
        let id = self
            .counters
            .insert(hash, Counter { subject, by_node, by_domain, levels, roster: None });
        for shape in matching {
            self.shapes[shape].ties.matched_by.push(id);
        }
        id
    }

    pub(super) fn topology_keys(&self, ties: &Ties) -> impl Iterator<Item = &Name> {
        ties.all().map(|counter| &self.counters[counter].subject.topology_key)
    }

    /// Sums by domain again, for the counters that predate a change of nodes.
    pub(super) fn refresh_counters(&mut self, shape: ShapeId) {
        for id in self.shapes[shape].ties.all() {
            let counter = &mut self.counters[id];
            if counter.roster.replace(self.roster) == Some(self.roster) {
                continue;
            }
            (counter.by_domain, counter.levels) = Default::default();
            let nodes = match counter.subject.scope {
                Some(_) => self.nodes.ids(),
                None => counter.by_node.keys().copied().collect(),
            };
            for node in nodes {
                let here = counter.by_node.get(&node).copied().unwrap_or_default();
                if let Some(domain) = counter.subject.domain(&self.nodes[node]) {
                    counter.change_domain(domain, |count| {
                        count.matches += here.matches;
                        count.shunners += here.shunners;
                    });
                }
            }
        }
    }

    /// Counts a shape's ports and labels in or out of a node, but not its size.
    pub fn entangle(&mut self, id: NodeId, shape: ShapeId, sign: Sign) {
        let (node, shape) = (&mut self.nodes[id], &self.shapes[shape]);
        for port in &shape.constraints.host_ports {
            if sign == Sign::Plus {
                node.ports.push(port.clone());
            } else if let Some(index) = node.ports.iter().position(|other| other == port) {
                node.ports.swap_remove(index);
            }
        }
        for &counter in &shape.ties.matched_by {
            self.counters[counter]
                .step(id, node, self.roster, |count| sign.step(&mut count.matches));
        }
        for &counter in &shape.ties.anti_affinity {
            self.counters[counter]
                .step(id, node, self.roster, |count| sign.step(&mut count.shunners));
        }
    }

    /// Whether any shape has affinity, anti-affinity or spread.
    pub fn has_terms(&self) -> bool {
        self.counters.len() > 0
    }

    /// Each affinity term of a shape, with the domain in which it must be met on a node.
    pub fn attractions(
        &self,
        node: NodeId,
        shape: ShapeId,
    ) -> impl Iterator<Item = (CounterId, &Name)> {
        let domain = move |id: CounterId| self.counters[id].subject.domain(&self.nodes[node]);
        self.shapes[shape].ties.affinity.iter().filter_map(move |&id| Some((id, domain(id)?)))
    }

    /// The allocations that meet an affinity term in a domain, in no order.
    pub fn matches_in(&self, id: CounterId, domain: &Name) -> impl Iterator<Item = &Resident> {
        let counter = &self.counters[id];
        let nodes = counter.by_node.keys().map(|node| &self.nodes[*node]);
        nodes
            .filter(move |node| counter.subject.domain(node) == Some(domain))
            .flat_map(|node| &node.residents)
            .filter(move |resident| self.shapes[resident.shape].ties.matched_by.contains(&id))
    }

    /// What other allocations have against a prepared shape on a node, and the
    /// node label whose value decided that.
    pub fn conflict(&self, shape: &Shape, node: &Node) -> Option<(Misfit, Option<&Name>)> {
        let Shape { ties, constraints, .. } = shape;
        if constraints
            .host_ports
            .iter()
            .any(|port| node.ports.iter().any(|used| port.clashes_with(used)))
        {
            return Some((Misfit::HostPort, None));
        }
        let counter = |id: &CounterId| &self.counters[*id];
        let blame =
            |misfit, id: &CounterId| Some((misfit, Some(&self.counters[*id].subject.topology_key)));

        let is_first_of_its_kind = || {
            let unmatched = |id| counter(id).levels.max().unwrap_or(0) == 0;
            ties.affinity.iter().all(|id| ties.matched_by.contains(id) && unmatched(id))
        };
        let is_met = |id| {
            counter(id).at(node).is_some_and(|count| count.matches > 0 || is_first_of_its_kind())
        };
        if let Some(id) = ties.affinity.iter().find(|id| !is_met(id)) {
            return blame(Misfit::Affinity, id);
        }

        let here = |id| counter(id).at(node).unwrap_or_default();
        let shunned = ties.anti_affinity.iter().find(|id| here(id).matches > 0);
        if let Some(id) =
            shunned.or_else(|| ties.matched_by.iter().find(|id| here(id).shunners > 0))
        {
            return blame(Misfit::AntiAffinity, id);
        }

        for (id, spread) in ties.spread.iter().zip(&constraints.spread) {
            let Counter { by_domain, levels, .. } = counter(id);
            let has_domains = by_domain.len() >= spread.min_domains as usize;
            let emptiest = levels.min().filter(|_| has_domains).unwrap_or(0);
            let itself = u64::from(ties.matched_by.contains(id));
            let is_level =
                |count: Count| count.matches + itself <= emptiest + u64::from(spread.max_skew);
            if !counter(id).at(node).is_some_and(is_level) {
                return blame(Misfit::Spread, id);
            }
        }
        None
    }
}
