//! Levels of topology, such as zone, block, rack and host, and the domains of each.
//!
//! Racks in different blocks may have one name. So a node gets a label of the engine's own for each
//! level, whose value is the whole path from the widest level down.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::capacity::Capacity;
use super::state::Nodes;
use crate::engine::api::{Domain, GangTopology, Ladder, NodeTraits};
use crate::engine::common::{Assignment, NodeId, PoolId};
use crate::policy::ratio;
use crate::resource::{Name, Total};

const COUNTED_NODES: usize = 128;
const PATH_SUFFIX: &str = "\0path";

fn path_key(level: &str) -> Name {
    format_smolstr!("{level}{PATH_SUFFIX}")
}

impl Nodes {
    /// The label whose values are the domains of a level, or of any other label.
    pub(super) fn domain_key(&self, label: &Name) -> Name {
        if self.levels.contains(label) { path_key(label) } else { label.clone() }
    }

    pub(super) fn with_paths(&self, given: &Arc<NodeTraits>) -> Arc<NodeTraits> {
        let (mut traits, mut path) = (given.clone(), String::new());
        for level in &self.levels {
            let value = given.labels.get(level);
            path.extend([value.map_or("", Name::as_str), "\0"]);
            if value.is_some() {
                Arc::make_mut(&mut traits).labels.insert(path_key(level), path.as_str().into());
            }
        }
        traits
    }

    /// Labels that are not levels of the partition, in that order, make a ladder of their own.
    pub fn ladder(&self, topology: &GangTopology) -> Ladder {
        let GangTopology { label_key, required, preferred_key } = topology;
        let level = |key: &Name| self.levels.iter().position(|it| it == key);
        let (named, preferred) =
            (level(label_key), level(preferred_key.as_ref().unwrap_or(label_key)));
        let (keys, preferred) = match named.zip(preferred).filter(|(named, lower)| named <= lower) {
            Some((named, preferred)) => {
                let widest = if *required { named } else { 0 };
                (self.levels[widest..].iter().collect(), preferred - widest)
            }
            None => {
                let keys: Vec<_> = [label_key].into_iter().chain(preferred_key).collect();
                (keys, usize::from(preferred_key.is_some()))
            }
        };
        let keys = keys.into_iter().map(|key| self.domain_key(key)).collect();
        Ladder { keys, preferred, required: *required }
    }

    /// The domains of a label that lie inside `within`, the one with the least free of `need` first.
    /// With a `capacity`, only those where that covers it.
    pub(super) fn domains(
        &mut self,
        (key, within): (&Name, Option<&Domain>),
        need: &Total,
        capacity: Option<Capacity>,
    ) -> Vec<Domain> {
        let pools = self.pools_inside(key, within);
        pools.iter().for_each(|pool| self.sum_pool(*pool));
        let room = |pool, capacity, kind| self.room_in(pool, capacity).map_or(0, |it| it.get(kind));
        let holds = |pool, capacity| need.iter().all(|it| room(pool, capacity, it.0) >= it.1);
        let rank = |pool: PoolId| {
            let spare =
                |(kind, amount)| ratio(room(pool, Capacity::Unheld, kind), amount).to_bits();
            Some((need.iter().map(spare).min(), self.pools[pool].label().1?))
        };
        let holding = pools.into_iter().filter(|pool| capacity.is_none_or(|it| holds(*pool, it)));
        let mut ranked: Vec<_> = holding.filter_map(rank).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, it)| Domain { key: key.clone(), value: it.clone() }).collect()
    }

    /// Whether all the nodes of any domain of a label would together hold this much.
    pub(super) fn has_domain(&mut self, key: &Name, need: &Total) -> bool {
        let mut last = None;
        while let Some(pool) = self.pools.value_after(key, last) {
            self.sum_pool(pool);
            let room = self.room_in(pool, Capacity::Whole);
            if room.is_some_and(|room| need.iter().all(|(kind, it)| room.get(kind) >= it)) {
                return true;
            }
            last = Some(pool);
        }
        false
    }

    /// At most how many copies of a shape the free room of a node's domain holds. `None` for a
    /// large domain: there are few of those, so a search of them all is quicker than this count.
    pub fn copies_around(&self, (node, shape): Assignment, key: &Name) -> Option<i128> {
        let pool = self.pools.find(key, self.nodes[node].traits.labels.get(key)?)?;
        let nodes = Some(&self.pools[pool].nodes).filter(|it| it.len() <= COUNTED_NODES)?;
        let copies = |node: &NodeId| {
            let size = self.shapes[shape].size.iter();
            let free = |kind| self.nodes[*node].unused(Capacity::Free, kind).max(0);
            size.map(|(kind, amount)| free(kind) / amount).min().unwrap_or(u32::MAX.into())
        };
        Some(nodes.iter().map(copies).sum())
    }

    /// The one value of a wider label that all the nodes of a domain have, if there is one.
    /// Labels that are not levels need not nest.
    pub fn value_around(&self, domain: &Domain, wider: &Name) -> Option<&Name> {
        let nodes = &self.pools[self.pools.find(&domain.key, &domain.value)?].nodes;
        let mut values = nodes.iter().map(|node| self.nodes[*node].traits.labels.get(wider));
        let level = |key: &Name| {
            self.levels.iter().position(|it| key.strip_suffix(PATH_SUFFIX) == Some(it))
        };
        let (first, nests) =
            (values.next()??, level(wider).is_some_and(|it| Some(it) <= level(&domain.key)));
        (nests || domain.key == *wider || values.all(|it| it == Some(first))).then_some(first)
    }

    fn pools_inside(&self, key: &Name, within: Option<&Domain>) -> Vec<PoolId> {
        let Some(within) = within else { return self.pools.values(key).collect() };
        let Some(outer) = self.pools.find(&within.key, &within.value) else { return Vec::new() };
        let outer = &self.pools[outer].nodes;
        let values = outer.iter().filter_map(|node| self.nodes[*node].traits.labels.get(key));
        let mut pools: Vec<_> = values.filter_map(|value| self.pools.find(key, value)).collect();
        pools.sort_unstable();
        pools.dedup();
        pools.retain(|pool| self.pools[*pool].nodes.is_subset(outer));
        pools
    }
}
