//! Pools: the nodes that have one value of a label, or that lack the label.
//!
//! A pool is only a set until a search needs its nodes in order, or a gang needs their room added
//! up. From then on its nodes tell it when they change, and it catches up at its next use.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use foldhash::HashMap;

use super::capacity::Capacity;
use super::fit_tree::{FitTree, Position};
use super::state::Nodes;
use crate::engine::api::{KnownLabel, Labels};
use crate::engine::collections::{Arena, Sign, indexed};
use crate::engine::common::{GroupId, NodeId, PoolId};
use crate::resource::{Name, Total};

/// A label with more values than this, such as the host name, is never searched value by value.
const FEW_VALUES: usize = 32;

#[derive(Clone, Default)]
pub(super) struct Pools {
    pools: Arena<PoolId, Pool>,
    by_key: HashMap<Name, BTreeMap<Name, PoolId>>,
    /// Made on demand, for keys with few values.
    lacking: HashMap<Name, PoolId>,
    /// How many have gone that had trees. Their ids are used again.
    pub trees_dropped: u64,
}

indexed!(Pools { PoolId => pools: Pool, });

#[derive(Clone, Default)]
pub(super) struct Pool {
    key: Name,
    value: Option<Name>,
    pub nodes: BTreeSet<NodeId>,
    is_watching: bool,
    index: Option<Box<Index>>,
    /// By [`SUMMED`]. `None` is out of date.
    rooms: Option<Box<[Total; 3]>>,
}

const SUMMED: [Capacity; 3] = [Capacity::Unheld, Capacity::WhenEmpty, Capacity::Whole];

/// A pool's schedulable nodes in order, with a tree for each group.
#[derive(Clone, Default)]
struct Index {
    layout: u64,
    trees: Vec<(GroupId, FitTree)>,
    /// The index of its tree, and its place there.
    positions: HashMap<NodeId, (usize, Position)>,
    moved: BTreeSet<NodeId>,
}

impl Pool {
    pub fn label(&self) -> KnownLabel<'_> {
        (&self.key, self.value.as_ref())
    }

    /// As of the last [`Nodes::sort_pool`].
    pub fn tree(&self, group: GroupId) -> Option<&FitTree> {
        let mut trees = self.index.as_ref()?.trees.iter();
        trees.find(|(other, _)| *other == group).map(|(_, tree)| tree)
    }

    fn note_moved(&mut self, node: NodeId) {
        self.rooms = None;
        self.index.iter_mut().for_each(|index| _ = index.moved.insert(node));
    }
}

impl Pools {
    pub fn find(&self, key: &Name, value: &Name) -> Option<PoolId> {
        self.by_key.get(key)?.get(value).copied()
    }

    pub fn values(&self, key: &Name) -> impl Iterator<Item = PoolId> {
        self.by_key.get(key).into_iter().flat_map(|values| values.values().copied())
    }

    pub fn value_after(&self, key: &Name, last: Option<PoolId>) -> Option<PoolId> {
        let last = last.and_then(|it| self.pools[it].value.as_ref());
        let later = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.by_key.get(key)?.range::<Name, _>(later).next().map(|(_, pool)| *pool)
    }

    pub fn count_values(&self, key: &Name) -> usize {
        self.by_key.get(key).map_or(0, BTreeMap::len)
    }

    pub fn has_few_values(&self, key: &Name) -> bool {
        self.count_values(key) <= FEW_VALUES
    }

    /// Pools that together have every node, if the key has few values and has been split by.
    pub fn split(&self, key: &Name) -> Option<impl Iterator<Item = PoolId>> {
        let lacking = self.lacking.get(key).filter(|_| self.has_few_values(key))?;
        Some(self.values(key).chain([*lacking]))
    }

    pub fn note_moved(&mut self, node: NodeId, watchers: &[PoolId]) {
        watchers.iter().for_each(|pool| self.pools[*pool].note_moved(node));
    }

    /// Adds a node to the pools of its labels, or takes it out. Returns those that watch it.
    pub fn count(&mut self, node: NodeId, labels: &Labels, sign: Sign) -> Vec<PoolId> {
        let lacked = self.lacking.iter().filter(|(key, _)| !labels.contains_key(*key));
        let mut ids: Vec<PoolId> = lacked.map(|(_, id)| *id).collect();
        for (key, value) in labels {
            let new = || Pool { key: key.clone(), value: Some(value.clone()), ..Pool::default() };
            let values = self.by_key.entry(key.clone()).or_default();
            ids.push(*values.entry(value.clone()).or_insert_with(|| self.pools.insert(new())));
        }
        ids.retain(|&id| {
            let pool = &mut self.pools[id];
            pool.note_moved(node);
            if sign == Sign::Plus {
                pool.nodes.insert(node);
                return pool.is_watching;
            }
            pool.nodes.remove(&node);
            self.drop_if_empty(id);
            false
        });
        ids
    }

    fn drop_if_empty(&mut self, id: PoolId) {
        let Pool { key, value: Some(value), nodes, .. } = &self.pools[id] else { return };
        if let Some(values) = self.by_key.get_mut(key).filter(|_| nodes.is_empty()) {
            values.remove(value);
            if values.is_empty() {
                self.by_key.remove(key);
            }
            self.trees_dropped += u64::from(self.pools.remove(id).index.is_some());
        }
    }
}

impl Nodes {
    /// Makes the pool of the nodes that lack a label, if others have it with few values.
    pub(super) fn split_by(&mut self, key: &Name) {
        let pools = &mut self.pools;
        if !pools.lacking.contains_key(key)
            && pools.by_key.contains_key(key)
            && pools.has_few_values(key)
        {
            let lacking = self.nodes.iter().filter(|(_, it)| !it.traits.labels.contains_key(key));
            let nodes = lacking.map(|(id, _)| id).collect();
            let id = pools.pools.insert(Pool { key: key.clone(), nodes, ..Pool::default() });
            pools.lacking.insert(key.clone(), id);
        }
    }

    fn watch(&mut self, id: PoolId) {
        self.sort_moved_nodes();
        let pool = &mut self.pools.pools[id];
        if !std::mem::replace(&mut pool.is_watching, true) {
            pool.nodes.iter().for_each(|node| self.nodes[*node].watchers.push(id));
        }
    }

    /// Brings the trees of a pool up to date.
    pub(super) fn sort_pool(&mut self, id: PoolId) {
        self.watch(id);
        let (pool, layout) = (&mut self.pools.pools[id], self.layout);
        let known = pool.index.take().filter(|index| index.layout == layout);
        let afresh = || Box::new(Index { layout, moved: pool.nodes.clone(), ..Index::default() });
        let mut index = known.unwrap_or_else(afresh);
        while let Some(node) = index.moved.pop_first() {
            if let Some((tree, position)) = index.positions.remove(&node) {
                index.trees[tree].1.remove(position);
            }
            let member = self.pools[id].nodes.contains(&node).then(|| &self.nodes[node]);
            let Some((record, of)) = member.and_then(|it| Some((it, it.group()?))) else {
                continue;
            };
            let group = &self.groups[of];
            let tree =
                index.trees.iter().position(|(other, _)| *other == of).unwrap_or_else(|| {
                    index.trees.push((of, FitTree::new(group.kinds.len())));
                    index.trees.len() - 1
                });
            let (order, free) = (self.order_in(group, record), group.unheld(record));
            let position = index.trees[tree].1.insert(node, record.name.clone(), order, &free);
            index.positions.insert(node, (tree, position));
        }
        self.pools.pools[id].index = Some(index);
    }

    /// Brings the room of a pool up to date.
    pub(super) fn sum_pool(&mut self, id: PoolId) {
        self.watch(id);
        let pool = &mut self.pools.pools[id];
        pool.rooms.get_or_insert_with(|| {
            let nodes = pool.nodes.iter().map(|id| &self.nodes[*id]).filter(|it| it.schedulable);
            Box::new(SUMMED.map(|capacity| {
                let unused = nodes.clone().flat_map(|node| {
                    node.capacity.kinds().map(move |it| (it, node.unused(capacity, it).max(0)))
                });
                unused.collect()
            }))
        });
    }

    /// As of the last [`Self::sum_pool`]. Only what is unheld, empty or whole is added up.
    pub(super) fn room_in(&self, id: PoolId, capacity: Capacity) -> Option<&Total> {
        self.pools[id].rooms.as_ref()?.get(SUMMED.iter().position(|it| *it == capacity)?)
    }
}
