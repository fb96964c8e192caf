//! Whether an ask may run on a node, as `si.proto` words it.

use std::collections::BTreeMap;

use allot::engine::*;

use super::{Amounts, Ask, Node, World, total};

fn term_matches(term: &Term, labels: &Labels) -> bool {
    term.all_of.iter().all(|Requirement { key, test }| match (test, labels.get(key)) {
        (LabelTest::NotIn(_) | LabelTest::DoesNotExist, None) => true,
        (_, None) | (LabelTest::DoesNotExist, _) => false,
        (LabelTest::Exists, _) => true,
        (LabelTest::In(values), Some(value)) => values.contains(value),
        (LabelTest::NotIn(values), Some(value)) => !values.contains(value),
        (LabelTest::GreaterThan(n), Some(value)) => value.parse().is_ok_and(|it: i64| it > *n),
        (LabelTest::LessThan(n), Some(value)) => value.parse().is_ok_and(|it: i64| it < *n),
    })
}

fn matches(selector: &Selector, labels: &Labels) -> bool {
    selector.any_of.iter().any(|term| term_matches(term, labels))
}

impl Ask {
    fn untolerated_taints(&self, node: &Node, soft: bool) -> usize {
        let tolerated = |taint: &Taint| {
            self.constraints().tolerations.iter().any(|toleration| {
                ["", &taint.key].contains(&toleration.key.as_str())
                    && [None, Some(&taint.value)].contains(&toleration.value.as_ref())
                    && [None, Some(taint.effect)].contains(&toleration.effect)
            })
        };
        let counts = |taint: &&Taint| soft == (taint.effect == TaintEffect::PreferNoSchedule);
        node.traits.taints.iter().filter(counts).filter(|taint| !tolerated(taint)).count()
    }

    fn selects(&self, node: &Node) -> bool {
        let selector = self.constraints().node_selector.as_ref();
        selector.is_none_or(|selector| matches(selector, &node.traits.labels))
    }

    /// Whether its fit depends on other allocations in more than their size.
    pub fn minds_neighbours(&self) -> bool {
        let it = self.constraints();
        it.host_ports.len() + it.affinity.len() + it.anti_affinity.len() + it.spread.len() > 0
    }
}

impl World {
    /// Lower is better.
    pub fn distaste(&self, ask: &Ask, node: &Node) -> (usize, i32) {
        let preferences = ask.constraints().preferences.iter();
        let met = preferences.filter(|it| term_matches(&it.term, &node.traits.labels));
        let of_peers = ask.constraints().peer_preferences.iter().map(|it| {
            let beside = self
                .placed()
                .filter(|other| self.shares_domain(other, node, &it.term.topology_key));
            it.weight
                * beside.filter(|other| matches(&it.term.selector, &other.details().labels)).count()
                    as i32
        });
        (ask.untolerated_taints(node, true), -met.map(|it| it.weight).chain(of_peers).sum::<i32>())
    }

    pub fn free(&self, node: &Node) -> Amounts {
        node.capacity - total(self.placed_on(node))
    }

    pub fn fits(&self, ask: &Ask, node: &Node) -> bool {
        ask.size.fits_in(self.free(node)) && self.suits(ask, node)
    }

    pub fn suits_if_empty(&self, ask: &Ask, node: &Node) -> bool {
        let required = ask.constraints().required_node.as_ref();
        required.map_or(node.schedulable, |id| *id == node.id)
            && ask.untolerated_taints(node, false) == 0
            && ask.selects(node)
    }

    /// Every condition but room.
    pub fn suits(&self, ask: &Ask, node: &Node) -> bool {
        self.suits_if_empty(ask, node)
            && self.ports_are_free(ask, node)
            && self.affinity_holds(ask, node)
            && self.anti_affinity_holds(ask, node)
            && ask.constraints().spread.iter().all(|spread| self.spread_holds(ask, spread, node))
    }

    fn ports_are_free(&self, ask: &Ask, node: &Node) -> bool {
        ask.constraints().host_ports.iter().all(|wanted| {
            let mut taken = self.placed_on(node).flat_map(|other| &other.constraints().host_ports);
            !taken.any(|taken| {
                (taken.port, &taken.protocol) == (wanted.port, &wanted.protocol)
                    && (taken.address == wanted.address
                        || taken.address.is_empty()
                        || wanted.address.is_empty())
            })
        })
    }

    fn domain_of(&self, allocation: &Ask, key: &str) -> Option<&allot::resource::Name> {
        self.nodes[allocation.node.as_ref()?].traits.labels.get(key)
    }

    fn shares_domain(&self, allocation: &Ask, node: &Node, key: &str) -> bool {
        node.traits.labels.get(key).is_some_and(|it| self.domain_of(allocation, key) == Some(it))
    }

    fn affinity_holds(&self, ask: &Ask, node: &Node) -> bool {
        let terms = &ask.constraints().affinity;
        let matching =
            |term: &AffinityTerm, other: &Ask| matches(&term.selector, &other.details().labels);
        let joins = |term: &AffinityTerm| {
            let mut others = self.placed();
            others.any(|it| matching(term, it) && self.shares_domain(it, node, &term.topology_key))
        };
        let founds = |term: &AffinityTerm| {
            let (key, mut others) = (&term.topology_key, self.placed());
            node.traits.labels.contains_key(key)
                && matching(term, ask)
                && !others.any(|it| matching(term, it) && self.domain_of(it, key).is_some())
        };
        terms.iter().all(joins) || terms.iter().all(founds)
    }

    fn anti_affinity_holds(&self, ask: &Ask, node: &Node) -> bool {
        self.placed().all(|other| {
            [(ask, other), (other, ask)].iter().all(|(shy, shunned)| {
                !shy.constraints().anti_affinity.iter().any(|term| {
                    matches(&term.selector, &shunned.details().labels)
                        && self.shares_domain(other, node, &term.topology_key)
                })
            })
        })
    }

    fn spread_holds(&self, ask: &Ask, spread: &Spread, node: &Node) -> bool {
        let is_counted = |node: &&Node| {
            let mut spreads = ask.constraints().spread.iter();
            spreads.all(|it| node.traits.labels.contains_key(&it.topology_key))
                && match &spread.counted_nodes {
                    Some(counted) => matches(counted, &node.traits.labels),
                    None => spread.ignore_node_selector || ask.selects(node),
                }
                && (!spread.honor_taints || ask.untolerated_taints(node, false) == 0)
        };
        if !is_counted(&node) {
            return false;
        }
        let selected = |it: &&Ask| matches(&spread.selector, &it.details().labels);
        let mut counts = BTreeMap::new();
        for node in self.nodes.values().filter(is_counted) {
            *counts.entry(&node.traits.labels[&spread.topology_key]).or_insert(0) +=
                self.placed_on(node).filter(selected).count();
        }
        let enough_domains = counts.len() >= spread.min_domains as usize;
        let emptiest = if enough_domains { *counts.values().min().unwrap() } else { 0 };
        let here = counts[&node.traits.labels[&spread.topology_key]] + usize::from(selected(&ask));
        here - emptiest <= spread.max_skew as usize
    }
}
