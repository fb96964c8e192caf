//! How many domains each spread counts in. Services of one key and scope share that.

use foldhash::{HashMap, HashSet};

use super::counter::Scope;
use super::state::Nodes;
use crate::engine::collections::Sign;
use crate::engine::common::NodeId;
use crate::resource::Name;

const KEPT: usize = 4096;
/// With more than so many, a node that comes or goes has them counted afresh when they are needed.
const KEPT_IN_STEP: usize = 64;

pub(super) type DomainCounts = HashMap<(Name, Scope), u64>;

impl Nodes {
    pub(super) fn count_domains(&mut self, key: Name, scope: Scope) -> u64 {
        if self.domain_counts.len() >= KEPT {
            self.domain_counts.clear();
        }
        *self.domain_counts.entry((key, scope)).or_insert_with_key(|(key, scope)| {
            let counted = self.nodes.iter().filter(|(_, node)| scope.has(node));
            let domains = counted.filter_map(|(_, node)| node.traits.labels.get(key));
            domains.collect::<HashSet<_>>().len() as u64
        })
    }

    pub(super) fn count_own_domains(&mut self, id: NodeId, sign: Sign) {
        if self.domain_counts.len() > KEPT_IN_STEP {
            self.domain_counts.clear();
        }
        let node = &self.nodes[id];
        for ((key, scope), count) in &mut self.domain_counts {
            let Some(domain) = node.traits.labels.get(key).filter(|_| scope.has(node)) else {
                continue;
            };
            let mut others =
                self.pools.find(key, domain).into_iter().flat_map(|it| &self.pools[it].nodes);
            if !others.any(|it| *it != id && scope.has(&self.nodes[*it])) {
                sign.step(count);
            }
        }
    }
}
