//! Whether a gang's start has left a gap.
//!
//! Each placeholder is a seat. A pod that takes one and then never runs leaves it vacant,
//! until that pod or another of its task group gets a node. A pod that has run leaves no gap.

use std::collections::HashMap;

use crate::objects::Key;

pub struct Seats {
    /// For each task group. Below 0, it has had more pods than seats.
    vacant: Vec<i64>,
    /// The task group of each pod that has a node, and may yet fail to run there.
    holders: HashMap<Key, usize>,
}

impl Seats {
    pub fn new(groups: usize) -> Self {
        Self { vacant: vec![0; groups], holders: HashMap::new() }
    }

    /// The task groups that have vacant seats, with how many.
    pub fn vacant(&self) -> impl Iterator<Item = (usize, i64)> {
        self.vacant.iter().copied().enumerate().filter(|(_, count)| *count > 0)
    }

    pub fn restore(&mut self, group: usize, vacant: i64) {
        self.vacant[group] = vacant;
    }

    /// The pod has got a node, in place of a placeholder or not.
    pub fn take(&mut self, uid: &Key, group: usize, has_replaced: bool) {
        if self.holders.insert(uid.clone(), group).is_none() && !has_replaced {
            self.vacant[group] = self.vacant[group].saturating_sub(1);
        }
    }

    /// The pod will not run on its node. Returns whether it had a seat.
    pub fn lose(&mut self, uid: &str) -> bool {
        let group = self.holders.get(uid).copied();
        group.inspect(|group| self.vacate(uid, *group)).is_some()
    }

    /// The same for a pod that is known to have one.
    pub fn vacate(&mut self, uid: &str, group: usize) {
        self.forget(uid);
        self.vacant[group] = self.vacant[group].saturating_add(1);
    }

    pub fn forget(&mut self, uid: &str) {
        self.holders.remove(uid);
    }

    /// The core has given up an unused placeholder, so the task group has no minimum any more.
    pub fn waive(&mut self, group: usize) {
        self.vacant[group] = self.vacant[group].min(0);
    }
}
