//! Nodes in policy order, in a treap whose entries know the most that is free
//! below them, so that a search skips whole ranges of full nodes.

use std::ops::ControlFlow;

use super::NodeId;
use crate::resource::Name;

/// Where a node is in its tree.
pub(super) type Slot = u32;

const NONE: Slot = Slot::MAX;

pub(super) struct FitTree {
    /// How many resource kinds each node has.
    width: usize,
    entries: Vec<Entry>,
    /// Apart from the entries, since their starts mostly decide.
    names: Vec<Name>,
    /// For each entry, `width` amounts free on its node, then the most free in its subtree.
    amounts: Vec<i64>,
    vacant: Vec<Slot>,
    root: Slot,
}

struct Entry {
    order: i64,
    /// The start of its name, which sorts as the name does.
    initials: [u64; 2],
    node: NodeId,
    parent: Slot,
    children: [Slot; 2],
    weight: u32,
}

impl FitTree {
    pub fn new(width: usize) -> Self {
        let (entries, names, amounts, vacant) = Default::default();
        Self { width, entries, names, amounts, vacant, root: NONE }
    }

    pub fn is_empty(&self) -> bool {
        self.root == NONE
    }

    /// The most that is free on any one node, for each kind.
    pub fn most_free(&self) -> &[i64] {
        if self.is_empty() { &[] } else { self.most(self.root) }
    }

    pub fn insert(&mut self, node: NodeId, name: Name, order: i64, free: &[i64]) -> Slot {
        let slot = self.vacant.pop().unwrap_or(self.entries.len() as Slot);
        let entry = Entry {
            order,
            initials: initials(&name),
            node,
            parent: NONE,
            children: [NONE; 2],
            weight: scatter(slot),
        };
        match self.entries.get_mut(slot as usize) {
            Some(reused) => (*reused, self.names[slot as usize]) = (entry, name),
            None => {
                self.entries.push(entry);
                self.names.push(name);
                self.amounts.resize(self.entries.len() * 2 * self.width, 0);
            }
        }
        self.link(slot, free);
        slot
    }

    pub fn remove(&mut self, slot: Slot) {
        self.unlink(slot);
        self.vacant.push(slot);
    }

    pub fn update(&mut self, slot: Slot, order: i64, free: &[i64]) {
        if self.entry(slot).order != order {
            self.unlink(slot);
            self.entries[slot as usize].order = order;
            self.link(slot, free);
        } else if !self.free(slot).iter().eq(free) {
            let start = self.start(slot);
            self.amounts[start..start + self.width].copy_from_slice(free);
            self.sum_upward(slot);
        }
    }

    /// Offers the nodes with at least `need` free, in order or in reverse.
    pub fn visit(
        &self,
        need: &[i64],
        reverse: bool,
        mut offer: impl FnMut(NodeId, i64) -> ControlFlow<()>,
    ) {
        let _ = self.visit_below(self.root, need, usize::from(reverse), &mut offer);
    }

    fn visit_below(
        &self,
        mut slot: Slot,
        need: &[i64],
        near: usize,
        offer: &mut impl FnMut(NodeId, i64) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let covers = |amounts: &[i64]| amounts.iter().zip(need).all(|(has, needs)| has >= needs);
        while slot != NONE && covers(self.most(slot)) {
            let entry = self.entry(slot);
            self.visit_below(entry.children[near], need, near, offer)?;
            if covers(self.free(slot)) {
                offer(entry.node, entry.order)?;
            }
            slot = entry.children[1 - near];
        }
        ControlFlow::Continue(())
    }

    fn link(&mut self, slot: Slot, free: &[i64]) {
        let (start, width) = (self.start(slot), self.width);
        for (kind, free) in free.iter().enumerate() {
            (self.amounts[start + kind], self.amounts[start + width + kind]) = (*free, *free);
        }
        let key = (self.entry(slot).order, self.entry(slot).initials);
        let (mut parent, mut side, mut at) = (NONE, 0, self.root);
        while let Some(old) = self.entries.get(at as usize) {
            let by_name = || self.names[slot as usize].cmp(&self.names[at as usize]);
            side = usize::from(key.cmp(&(old.order, old.initials)).then_with(by_name).is_gt());
            (parent, at) = (at, old.children[side]);
        }
        self.entries[slot as usize].children = [NONE; 2];
        self.adopt(parent, side, slot);
        self.sum_upward(parent);
        while let parent = self.entry(slot).parent
            && parent != NONE
            && self.entry(parent).weight < self.entry(slot).weight
        {
            self.rotate_up(slot);
        }
    }

    fn unlink(&mut self, slot: Slot) {
        while let [left, right] = self.entry(slot).children
            && left != NONE
            && right != NONE
        {
            self.rotate_up(if self.entry(left).weight > self.entry(right).weight {
                left
            } else {
                right
            });
        }
        let Entry { parent, children: [left, right], .. } = *self.entry(slot);
        self.adopt(parent, self.side(slot), left.min(right));
        self.sum_upward(parent);
    }

    fn rotate_up(&mut self, slot: Slot) {
        let (parent, side) = (self.entry(slot).parent, self.side(slot));
        self.adopt(self.entry(parent).parent, self.side(parent), slot);
        self.adopt(parent, side, self.entry(slot).children[1 - side]);
        self.adopt(slot, 1 - side, parent);
        self.sum(parent);
        self.sum(slot);
    }

    fn adopt(&mut self, parent: Slot, side: usize, child: Slot) {
        match self.entries.get_mut(parent as usize) {
            Some(parent) => parent.children[side] = child,
            None => self.root = child,
        }
        if let Some(child) = self.entries.get_mut(child as usize) {
            child.parent = parent;
        }
    }

    fn side(&self, slot: Slot) -> usize {
        let parent = self.entries.get(self.entry(slot).parent as usize);
        usize::from(parent.is_some_and(|parent| parent.children[1] == slot))
    }

    fn sum_upward(&mut self, mut slot: Slot) {
        while slot != NONE && self.sum(slot) {
            slot = self.entry(slot).parent;
        }
    }

    /// Recomputes the most that is free in a subtree. Returns whether that changed.
    fn sum(&mut self, slot: Slot) -> bool {
        let (start, width) = (self.start(slot), self.width);
        let below = |child| if child == NONE { start } else { self.start(child) + width };
        let [left, right] = self.entry(slot).children.map(below);
        let mut changed = false;
        for kind in 0..width {
            let most = self.amounts[start + kind]
                .max(self.amounts[left + kind])
                .max(self.amounts[right + kind]);
            changed |= std::mem::replace(&mut self.amounts[start + width + kind], most) != most;
        }
        changed
    }

    fn entry(&self, slot: Slot) -> &Entry {
        &self.entries[slot as usize]
    }

    fn start(&self, slot: Slot) -> usize {
        slot as usize * 2 * self.width
    }

    fn free(&self, slot: Slot) -> &[i64] {
        &self.amounts[self.start(slot)..][..self.width]
    }

    fn most(&self, slot: Slot) -> &[i64] {
        &self.amounts[self.start(slot) + self.width..][..self.width]
    }
}

/// A fixed pseudo-random weight, so that the tree is balanced and the same in every run.
fn scatter(slot: Slot) -> u32 {
    fastrand::Rng::with_seed(slot.into()).u32(..)
}

fn initials(name: &str) -> [u64; 2] {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(name.bytes()).for_each(|(initial, byte)| *initial = byte);
    let number = u128::from_be_bytes(bytes);
    [(number >> 64) as u64, number as u64]
}
