//! Keeps a counter for each distinct affinity, anti-affinity and spread term.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::counter::{Count, Counter, PeerTerm, Scope};
use super::matcher::Filing;
use super::node::Resident;
use super::presence::Presence;
use super::shape::{PART_LABEL, PeerCounters, Shape};
use super::state::Nodes;
use crate::engine::api::*;
use crate::engine::collections::Sign;
use crate::engine::common::{Assignment, CounterId, NodeId, ShapeId};

/// A small service has at most so many shapes, and so many pods of each.
const SMALL_SERVICE: u64 = 16;

impl Nodes {
    pub(super) fn share_counters(
        &mut self,
        constraints: &Constraints,
        labels: &Labels,
    ) -> PeerCounters {
        let of_term = |term: &AffinityTerm, is_soft| PeerTerm {
            selector: term.selector.clone(),
            topology_key: term.topology_key.clone(),
            scope: None,
            is_soft,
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
                is_soft: false,
            }
        };
        let part = constraints.part.as_ref().map(|part| {
            let named =
                Requirement { key: PART_LABEL, test: LabelTest::In(vec![part.name.clone()]) };
            let selector = Selector { any_of: vec![Term { all_of: vec![named] }] };
            of_term(
                &AffinityTerm { selector, topology_key: self.domain_key(&part.label_key) },
                false,
            )
        });
        let mut share = |terms: &mut dyn Iterator<Item = PeerTerm>| -> Vec<CounterId> {
            terms.map(|term| self.counter(term)).collect()
        };
        let mut counters = PeerCounters {
            affinity: share(&mut constraints.affinity.iter().map(|it| of_term(it, false))),
            anti_affinity: share(
                &mut constraints.anti_affinity.iter().map(|it| of_term(it, false)),
            ),
            spread: share(&mut constraints.spread.iter().map(of_spread)),
            preferred: share(
                &mut constraints.peer_preferences.iter().map(|it| of_term(&it.term, true)),
            ),
            part: share(&mut part.into_iter()).pop(),
            ..PeerCounters::default()
        };
        for id in self.matcher.counters_for(labels) {
            let term = &self.counters[id].term;
            counters.of_others(term.is_soft).extend(term.selector.matches(labels).then_some(id));
        }
        counters
    }

    pub(super) fn release_counters(&mut self, counters: &PeerCounters) {
        for id in counters.own().chain(counters.preferred.iter().copied()) {
            let Some(Counter { term, filings, .. }) = self.counters.release(id) else { continue };
            self.matcher.count_counter(id, &filings, Sign::Minus);
            for shape in self.matched_shapes(&term.selector, &filings) {
                self.shapes[shape].counters.of_others(term.is_soft).retain(|other| *other != id);
                self.term_has_gone = true;
            }
        }
    }

    /// About how many pods, or shapes of pod, share one of its terms.
    pub fn size_of_service(&self, shape: ShapeId) -> u64 {
        let counters = self.shapes[shape].counters_read().map(|it| self.counters.users(it));
        counters.max().map_or(0, |it| it.max(self.shapes.users(shape)))
    }

    /// Whether a change of its peers may matter to many who wait.
    pub fn is_in_vast_service(&self, shape: ShapeId) -> bool {
        self.size_of_service(shape) > SMALL_SERVICE
    }

    pub fn take_term_has_gone(&mut self) -> bool {
        std::mem::take(&mut self.term_has_gone)
    }

    fn matched_shapes(&self, selector: &Selector, filings: &[Filing]) -> BTreeSet<ShapeId> {
        let all = || self.shapes.iter().map(|(id, _)| id).collect();
        let mut shapes = self.matcher.shapes_for(filings).unwrap_or_else(all);
        shapes.retain(|id| selector.matches(&self.shapes[*id].labels));
        shapes
    }

    fn counter(&mut self, term: PeerTerm) -> CounterId {
        let hash = self.counters.hash(&term);
        if let Some(id) = self.counters.share(hash, |counter| counter.term == term) {
            return id;
        }
        let (filings, is_soft) = (self.matcher.filings(&term.selector), term.is_soft);
        let matching = self.matched_shapes(&term.selector, &filings);
        let nodes = self.nodes.iter().take_while(|_| !matching.is_empty());
        let there = nodes.flat_map(|(id, node)| {
            node.shapes().filter(|it| matching.contains(it)).map(move |_| (id, Presence::There))
        });
        let mut by_node = HashMap::<_, Count>::default();
        for (node, presence) in there.chain(matching.iter().flat_map(|it| self.in_flux(*it))) {
            by_node.entry(node).or_default().matches.step(presence, Sign::Plus);
        }
        let (by_domain, levels, domains, seekers, roster, labelling) = Default::default();
        self.reopenings += 1;
        let counter = Counter {
            term,
            by_node,
            by_domain,
            levels,
            domains,
            seekers,
            filings,
            roster,
            labelling,
            reopened: self.reopenings,
        };
        let id = self.counters.insert(hash, counter);
        self.matcher.count_counter(id, &self.counters[id].filings, Sign::Plus);
        matching.into_iter().for_each(|it| self.shapes[it].counters.of_others(is_soft).push(id));
        id
    }

    /// Catches up with the nodes that have come, gone or been relabelled.
    pub(super) fn refresh_counters(&mut self, shape: ShapeId) {
        let shape = &self.shapes[shape];
        let all = shape.counters_read().chain(shape.counters.preferred.iter().copied());
        let stale: Vec<_> =
            all.filter(|it| self.counters[*it].roster != Some(self.roster)).collect();
        for id in stale {
            let PeerTerm { topology_key, scope, .. } = &self.counters[id].term;
            let spread = scope.clone().map(|scope| (topology_key.clone(), scope));
            let domains = spread.map_or(0, |(key, scope)| self.count_domains(key, scope));
            let counter = &mut self.counters[id];
            (counter.roster, counter.domains) = (Some(self.roster), domains);
            if counter.labelling.replace(self.labelling) != Some(self.labelling) {
                (counter.by_domain, counter.levels) = Default::default();
                for (node, here) in counter.by_node.clone() {
                    counter.change_domain(&self.nodes[node], |count| count.add(here));
                }
            }
        }
    }

    /// The counters by which anti-affinity may keep a shape and others apart.
    pub fn counters_apart(&self, shape: ShapeId) -> impl Iterator<Item = CounterId> {
        self.shapes[shape].counters_fed().filter(|it| self.counters[*it].term.scope.is_none())
    }

    /// Whether allocations on one node may keep a shape off another.
    pub fn has_far_conflicts(&self, shape: ShapeId) -> bool {
        let mut keys = self.counters_apart(shape).map(|it| &self.counters[it].term.topology_key);
        keys.any(|key| self.pools.count_values(key) < self.nodes.len())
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
            if here.is_some_and(|it| {
                if shuns { it.matches } else { it.shunners }.of(Presence::There) > 0
            }) {
                let pool = node.traits.labels.get(key).and_then(|it| self.pools.find(key, it));
                let Some(domain) = pool.map(|pool| &self.pools[pool].nodes) else { continue };
                // Of the domain's nodes and those that have any peer, it goes through the fewer.
                let with_peers = &self.counters[*counter].by_node;
                let nodes: Vec<_> = match domain.len() <= with_peers.len() {
                    true => domain.iter().filter(|it| with_peers.contains_key(it)).collect(),
                    false => with_peers.keys().filter(|it| domain.contains(it)).collect(),
                };
                for &id in nodes {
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
}
