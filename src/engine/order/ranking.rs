//! The tree of queues, applications and tickets, each with its current sort key.
//!
//! A [`Line`](super::Line) keeps copies of these keys and mends them lazily. A
//! copy that is too good is noticed when it comes first. One that is too bad
//! would not be, so each seat logs which of its children have moved up.

use std::collections::VecDeque;

use crate::engine::collections::{Arena, id};

id!(SeatId);

/// Lower goes first. Siblings never have equal keys.
pub(crate) type Key = [u64; 6];

#[derive(Default)]
pub(crate) struct Ranking {
    seats: Arena<SeatId, Seat>,
}

struct Seat {
    parent: Option<SeatId>,
    depth: u32,
    children: u32,
    key: Key,
    /// How many times a child has moved up.
    rises: u64,
    /// The latest of those children.
    risen: VecDeque<SeatId>,
}

impl Ranking {
    pub fn add(&mut self, parent: Option<SeatId>, key: Key) -> SeatId {
        let depth = parent.map_or(0, |parent| {
            self.seats[parent].children += 1;
            self.seats[parent].depth + 1
        });
        self.seats.insert(Seat {
            parent,
            depth,
            children: 0,
            key,
            rises: 0,
            risen: VecDeque::new(),
        })
    }

    pub fn remove(&mut self, seat: SeatId) {
        if let Some(parent) = self.seats.remove(seat).parent {
            self.seats[parent].children -= 1;
        }
    }

    pub fn len(&self) -> usize {
        self.seats.len()
    }

    pub fn parent(&self, seat: SeatId) -> Option<SeatId> {
        self.seats[seat].parent
    }

    pub fn key(&self, seat: SeatId) -> &Key {
        &self.seats[seat].key
    }

    pub fn set_key(&mut self, seat: SeatId, key: Key) {
        let record = &mut self.seats[seat];
        let rose = key < record.key;
        record.key = key;
        if let (true, Some(parent)) = (rose, record.parent) {
            let parent = &mut self.seats[parent];
            parent.rises += 1;
            // Past half of the children, reading them all is as cheap as reading the log.
            let keep = parent.children as usize / 2;
            if keep > 0 {
                parent.risen.push_back(seat);
            }
            parent.risen.drain(..parent.risen.len().saturating_sub(keep));
        }
    }

    pub fn rises(&self, seat: SeatId) -> u64 {
        self.seats[seat].rises
    }

    /// The last `count` children to move up, if the log still has that many.
    pub fn risen(&self, seat: SeatId, count: usize) -> Option<impl Iterator<Item = SeatId>> {
        let log = &self.seats[seat].risen;
        Some(log.range(log.len().checked_sub(count)?..).copied())
    }

    /// Whether a walk in scheduling order reaches `a` before `b`.
    pub fn precedes(&self, mut a: SeatId, mut b: SeatId) -> bool {
        loop {
            let (left, right) = (&self.seats[a], &self.seats[b]);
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
