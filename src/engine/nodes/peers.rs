//! Keeps a counter for each distinct affinity, anti-affinity and spread term.

use foldhash::HashMap;

use super::counter::{Count, Counter, PeerTerm, Scope};
use super::node::Resident;
use super::shape::{PeerCounters, Shape};
use super::state::Nodes;
use crate::engine::api::{AffinityTerm, Constraints, Labels, Spread};
use crate::engine::common::{Assignment, CounterId, NodeId, ShapeId};
use crate::resource::Name;

impl Nodes {
    pub(super) fn share_counters(
        &mut self,
        constraints: &Constraints,
        labels: &Labels,
    ) -> PeerCounters {
        let of_term = |term: &AffinityTerm| PeerTerm {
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
            PeerTerm {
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
            self.counters.iter().filter(|(_, counter)| counter.term.selector.matches(labels));
        PeerCounters {
            affinity,
            anti_affinity,
            spread,
            matched_by: matching.map(|(id, _)| id).collect(),
        }
    }

    pub(super) fn release_counters(&mut self, counters: &PeerCounters) {
        for counter in counters.own() {
            if self.counters.release(counter).is_some() {
                for (_, shape) in self.shapes.iter_mut() {
                    shape.counters.matched_by.retain(|other| *other != counter);
                }
            }
        }
    }

    fn counter(&mut self, term: PeerTerm) -> CounterId {
        let hash = self.counters.hash(&term);
        if let Some(id) = self.counters.share(hash, |counter| counter.term == term) {
            return id;
        }
        let matching = self.shapes.iter().filter(|(_, shape)| term.selector.matches(&shape.labels));
        let matching: foldhash::HashSet<ShapeId> = matching.map(|(id, _)| id).collect();
        let mut by_node = HashMap::default();
        for (id, node) in self.nodes.iter().take_while(|_| !matching.is_empty()) {
            let matches = node.shapes().filter(|shape| matching.contains(shape)).count() as u64;
            if matches > 0 {
                by_node.insert(id, Count { matches, ..Count::default() });
            }
        }
        let (by_domain, levels) = Default::default();
        let id =
            self.counters.insert(hash, Counter { term, by_node, by_domain, levels, roster: None });
        for shape in matching {
            self.shapes[shape].counters.matched_by.push(id);
        }
        id
    }

    /// Sums by domain again, for the counters that predate a change of nodes.
    pub(super) fn refresh_counters(&mut self, shape: ShapeId) {
        for id in self.shapes[shape].counters_read() {
            let counter = &mut self.counters[id];
            if counter.roster.replace(self.roster) == Some(self.roster) {
                continue;
            }
            (counter.by_domain, counter.levels) = Default::default();
            let nodes = match counter.term.scope {
                Some(_) => self.nodes.ids(),
                None => counter.by_node.keys().copied().collect(),
            };
            for node in nodes {
                let here = counter.by_node.get(&node).copied().unwrap_or_default();
                counter.change_domain(&self.nodes[node], |count| {
                    count.matches += here.matches;
                    count.shunners += here.shunners;
                    count.awaited += here.awaited;
                });
            }
        }
    }

    /// Whether any shape has affinity, anti-affinity or spread.
    pub fn has_terms(&self) -> bool {
        self.counters.len() > 0
    }

    /// Each affinity term of a shape, with the domain in which it must be met on a node.
    pub fn affinities(
        &self,
        (node, shape): Assignment,
    ) -> impl Iterator<Item = (CounterId, &Name)> {
        let domain = move |id: CounterId| self.counters[id].term.domain(&self.nodes[node]);
        self.shapes[shape].counters.affinity.iter().filter_map(move |&id| Some((id, domain(id)?)))
    }

    /// The allocations whose ports or anti-affinity keep a prepared shape off a node, each with its node.
    pub fn conflicts(&self, (id, shape): Assignment) -> Vec<(NodeId, Resident)> {
        let (node, shape, mut found) = (&self.nodes[id], &self.shapes[shape], Vec::new());
        let mut look_on = |id: NodeId, is_in_conflict: &dyn Fn(&Shape) -> bool| {
            let there = self.nodes[id].residents.iter();
            found.extend(
                there.filter(|it| is_in_conflict(&self.shapes[it.shape])).map(|it| (id, *it)),
            );
        };
        for port in &shape.constraints.host_ports {
            look_on(id, &|it| it.constraints.host_ports.iter().any(|used| port.clashes_with(used)));
        }
        let shunned = shape.counters.anti_affinity.iter().map(|counter| (counter, true));
        for (counter, shuns) in
            shunned.chain(shape.counters.matched_by.iter().map(|it| (it, false)))
        {
            let (key, here) =
                (&self.counters[*counter].term.topology_key, self.counters[*counter].at(node));
            if here.is_some_and(|here| 0 < if shuns { here.matches } else { here.shunners }) {
                let domain = || self.labelled.get(key)?.get(node.traits.labels.get(key)?);
                for &id in domain().into_iter().flatten() {
                    look_on(id, &|Shape { counters, .. }| {
                        if shuns { &counters.matched_by } else { &counters.anti_affinity }
                            .contains(counter)
                    });
                }
            }
        }
        found.sort_unstable_by_key(|(_, resident)| resident.sequence);
        found.dedup_by_key(|(_, resident)| resident.sequence);
        found
    }

    /// The allocations that meet an affinity term in a domain, in no order.
    pub fn matches_in(&self, id: CounterId, domain: &Name) -> impl Iterator<Item = &Resident> {
        let counter = &self.counters[id];
        let nodes = counter.by_node.keys().map(|node| &self.nodes[*node]);
        nodes
            .filter(move |node| counter.term.domain(node) == Some(domain))
            .flat_map(|node| &node.residents)
            .filter(move |resident| self.shapes[resident.shape].counters.matched_by.contains(&id))
    }
}
