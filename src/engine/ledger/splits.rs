//! How a queue's resources would be split among its children, kept up to date child by child.
//!
//! Each child gets its guarantee, and the rest goes by weight. None gets more than it wants. So
//! those that want least for their weight are *content*, and the others split what is left.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::Ledger;
use crate::engine::common::QueueId;
use crate::resource::Kind;

/// Weights are added up as whole numbers of this, so that a sum does not depend on its history.
const WEIGHT_UNIT: f64 = 1e-9;

/// Only those that have been asked for.
pub(super) type Splits = HashMap<QueueId, HashMap<Kind, Split>>;

#[derive(Clone, Default)]
pub(super) struct Split {
    parts: HashMap<QueueId, Part>,
    changed: BTreeSet<QueueId>,
    guaranteed: i128,
    /// What the children want beyond their guarantees, and their weights, by the ratio of the two.
    by_greed: BTreeMap<u64, (i128, i128)>,
    /// Those below this are content.
    cut: u64,
    /// The pool that the cut was found for, if no part has changed since.
    pool: Option<i128>,
    wanted_by_content: i128,
    weight_of_others: i128,
}

#[derive(Clone, Copy)]
struct Part {
    guaranteed: i128,
    beyond: i128,
    weight: i128,
}

impl Part {
    /// As the bits of a float.
    fn greed(self) -> u64 {
        (self.beyond as f64 / self.weight as f64).to_bits()
    }
}

impl Split {
    fn count(&mut self, part: Part, times: i128) {
        self.pool = None;
        let group = self.by_greed.entry(part.greed()).or_default();
        *group = (group.0 + times * part.beyond, group.1 + times * part.weight);
        if group.1 == 0 {
            self.by_greed.remove(&part.greed());
        }
        self.guaranteed += times * part.guaranteed;
        match part.greed() < self.cut {
            true => self.wanted_by_content += times * part.beyond,
            false => self.weight_of_others += times * part.weight,
        }
    }

    fn find_cut(&mut self, pool: i128) {
        let left = (pool - self.guaranteed).max(0);
        let is_content = |greed: u64, wanted_below: i128, weight_from: i128| {
            f64::from_bits(greed) * weight_from as f64 <= (left - wanted_below) as f64
        };
        while let Some((&greed, &(wanted, weight))) = self.by_greed.range(..self.cut).next_back()
            && !is_content(greed, self.wanted_by_content - wanted, self.weight_of_others + weight)
        {
            self.wanted_by_content -= wanted;
            (self.weight_of_others, self.cut) = (self.weight_of_others + weight, greed);
        }
        while let Some((&greed, &(wanted, weight))) = self.by_greed.range(self.cut..).next()
            && is_content(greed, self.wanted_by_content, self.weight_of_others)
        {
            self.wanted_by_content += wanted;
            (self.weight_of_others, self.cut) = (self.weight_of_others - weight, greed + 1);
        }
    }

    fn share_of(&self, part: Part, pool: i128) -> i128 {
        let left = (pool - self.guaranteed - self.wanted_by_content).max(0) as f64;
        // A hair is added, so that a third of nine is three.
        let by_weight = left * (part.weight as f64 / self.weight_of_others as f64) * (1.0 + 1e-12);
        let is_content = part.greed() < self.cut;
        part.guaranteed + if is_content { part.beyond } else { part.beyond.min(by_weight as i128) }
    }
}

impl Ledger {
    /// A queue's part of `pool`, which its parent has of one kind.
    pub fn part_of(&self, id: QueueId, (kind, pool): (Kind, i128)) -> i128 {
        let Some(parent) = self.queues[id].parent else { return pool };
        let mut splits = self.splits.borrow_mut();
        let new = || Split { changed: self.queues[parent].children.clone(), ..Split::default() };
        let split = splits.entry(parent).or_default().entry(kind).or_insert_with(new);
        while let Some(child) = split.changed.pop_first() {
            split.parts.remove(&child).into_iter().for_each(|old| split.count(old, -1));
            if self.queues[parent].children.contains(&child) {
                let part = self.wants_of(child, kind);
                split.count(part, 1);
                split.parts.insert(child, part);
            }
        }
        if split.pool.replace(pool) != Some(pool) {
            split.find_cut(pool);
        }
        split.share_of(self.wants_of(id, kind), pool)
    }

    fn wants_of(&self, id: QueueId, kind: Kind) -> Part {
        let (queue, quota) = (&self.queues[id], self.quota_of(id));
        let all = quota.staying(kind) + queue.pending.get(kind);
        let all = quota.max.get(kind).map_or(all, |max| all.min(max.into()));
        let guaranteed = all.min(queue.guaranteed.amount(kind));
        let weight = (queue.settings.weight.unwrap_or(1.0) / WEIGHT_UNIT).round() as i128;
        Part { guaranteed, beyond: all - guaranteed, weight: weight.max(1) }
    }

    /// What a queue and those above it want may have changed.
    #[inline]
    pub(super) fn note_wants(&mut self, mut id: QueueId) {
        let splits = self.splits.get_mut();
        while !splits.is_empty()
            && let Some(parent) = self.queues[id].parent
        {
            let of_parent = splits.get_mut(&parent).into_iter().flat_map(HashMap::values_mut);
            of_parent.for_each(|split| _ = split.changed.insert(id));
            id = parent;
        }
    }
}
