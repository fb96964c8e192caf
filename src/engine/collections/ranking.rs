//! The tree of queues, applications and tickets. Each has a rank: its entry, with its sort key.
//!
//! A `Line` keeps copies of these keys and mends them lazily. A
//! copy that is too good is noticed when it comes first. One that is too bad
//! would not be, so each rank logs which of its children have moved up.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::arena::{Arena, id};

id!(RankId);

/// Lower goes first. Siblings never have equal keys.
pub(crate) type Key = [u64; 6];

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Order {
    #[default]
    Scheduling,
    Backfill,
}

#[derive(Clone, Default)]
pub(crate) struct Ranking {
    ranks: Arena<RankId, Rank>,
    /// The keys that differ in [`Order::Backfill`].
    backfill_keys: HashMap<RankId, Key>,
}

#[derive(Clone)]
struct Rank {
    parent: Option<RankId>,
    depth: u32,
    children: u32,
    key: Key,
    /// How many times a child has moved up.
    rises: u64,
    /// The latest of those children.
    risen: VecDeque<RankId>,
}

impl Ranking {
    pub fn add(&mut self, parent: Option<RankId>, key: Key) -> RankId {
        let depth = parent.map_or(0, |parent| {
            self.ranks[parent].children += 1;
            self.ranks[parent].depth + 1
        });
        self.ranks.insert(Rank {
            parent,
            depth,
            children: 0,
            key,
            rises: 0,
            risen: VecDeque::new(),
        })
    }

    pub fn remove(&mut self, rank: RankId) {
        if !self.backfill_keys.is_empty() {
            self.backfill_keys.remove(&rank);
        }
        if let Some(parent) = self.ranks.remove(rank).parent {
            self.ranks[parent].children -= 1;
        }
    }

    pub fn len(&self) -> usize {
        self.ranks.len()
    }

    pub fn parent(&self, rank: RankId) -> Option<RankId> {
        self.ranks[rank].parent
    }

    pub fn key(&self, rank: RankId) -> &Key {
        &self.ranks[rank].key
    }

    pub fn key_in(&self, order: Order, rank: RankId) -> &Key {
        match order {
            Order::Scheduling => self.key(rank),
            Order::Backfill => self.backfill_keys.get(&rank).unwrap_or(self.key(rank)),
        }
    }

    pub fn set_key(&mut self, rank: RankId, key: Key) {
        if key < std::mem::replace(&mut self.ranks[rank].key, key) {
            self.note_rise(rank);
        }
    }

    pub fn set_backfill_key(&mut self, rank: RankId, key: Key) {
        if self.backfill_keys.insert(rank, key).is_none_or(|old| key < old) {
            self.note_rise(rank);
        }
    }

    fn note_rise(&mut self, rank: RankId) {
        let Some(parent) = self.ranks[rank].parent else { return };
        let parent = &mut self.ranks[parent];
        parent.rises += 1;
        // Past half of the children, reading them all is as cheap as reading the log.
        let keep = parent.children as usize / 2;
        if keep > 0 {
            parent.risen.push_back(rank);
        }
        parent.risen.drain(..parent.risen.len().saturating_sub(keep));
    }

    pub fn rises(&self, rank: RankId) -> u64 {
        self.ranks[rank].rises
    }

    /// The last `count` children to move up, if the log still has that many.
    pub fn risen(&self, rank: RankId, count: usize) -> Option<impl Iterator<Item = RankId>> {
        let log = &self.ranks[rank].risen;
        Some(log.range(log.len().checked_sub(count)?..).copied())
    }

    /// Whether a walk in scheduling order reaches `a` before `b`.
    pub fn precedes(&self, mut a: RankId, mut b: RankId) -> bool {
        loop {
            let (left, right) = (&self.ranks[a], &self.ranks[b]);
            match (left.parent, right.parent) {
                (Some(above_a), Some(above_b)) if above_a != above_b => {
                    if left.depth >= right.depth {
                        a = above_a;
                    }
                    if right.depth >= left.depth {
                        b = above_b;
                    }
                }
                _ => return left.key < right.key,
            }
        }
    }
}
