//! Nodes in policy order, in a treap whose entries know the most that is free
//! below them, so that a search skips whole ranges of full nodes.

use std::cell::Cell;
use std::ops::ControlFlow;

use foldhash::HashMap;

use super::node::Amounts;
use crate::engine::collections::count_step;
use crate::engine::common::NodeId;
use crate::resource::Name;

/// Where a node is in its tree.
pub(super) type Position = u32;

const NONE: Position = Position::MAX;
/// What is open in a subtree is remembered if it takes so many refusals to find that out.
const REFUSALS_REMEMBERED: usize = 8;

/// For some subtrees, as of a version: the most that is free on a node that has not refused.
pub(super) type OpenRoom = HashMap<Position, (u32, Amounts)>;

#[derive(Clone)]
pub(super) struct FitTree {
    /// How many resource kinds each node has.
    width: usize,
    entries: Vec<Entry>,
    /// Kept out of the entries, since `initials` settles most comparisons.
    names: Vec<Name>,
    /// For each entry, `width` amounts free on its node, then the most free in its subtree.
    amounts: Vec<i64>,
    vacant: Vec<Position>,
    root: Position,
    /// That of the latest change. It wraps.
    version: u32,
}

#[derive(Clone)]
struct Entry {
    order: i64,
    /// The start of its name, which sorts as the name does.
    initials: u128,
    node: NodeId,
    parent: Position,
    children: [Position; 2],
    weight: u32,
    /// That of the latest change of a node in its subtree, or the latest that came into it.
    version: u32,
}

impl FitTree {
    pub fn new(width: usize) -> Self {
        let (entries, names, amounts, vacant) = Default::default();
        Self { width, entries, names, amounts, vacant, root: NONE, version: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.root == NONE
    }

    /// The most that is free on any one node, for each kind.
    pub fn most_free(&self) -> &[i64] {
        if self.is_empty() { &[] } else { self.most(self.root) }
    }

    pub fn insert(&mut self, node: NodeId, name: Name, order: i64, free: &[i64]) -> Position {
        let position = self.vacant.pop().unwrap_or(self.entries.len() as Position);
        let entry = Entry {
            order,
            initials: initials(&name),
            node,
            parent: NONE,
            children: [NONE; 2],
            weight: scatter(position),
            version: 0,
        };
        match self.entries.get_mut(position as usize) {
            Some(reused) => (*reused, self.names[position as usize]) = (entry, name),
            None => {
                self.entries.push(entry);
                self.names.push(name);
                self.amounts.resize(self.entries.len() * 2 * self.width, 0);
            }
        }
        self.link(position, free);
        position
    }

    pub fn remove(&mut self, position: Position) {
        self.unlink(position);
        self.vacant.push(position);
    }

    pub fn update(&mut self, position: Position, order: i64, free: &[i64]) {
        if self.entry(position).order != order {
            self.unlink(position);
            self.entries[position as usize].order = order;
            return self.link(position, free);
        }
        let (start, mut at) = (self.start(position), position);
        self.amounts[start..start + self.width].copy_from_slice(free);
        self.sum_upward(position);
        self.version = self.version.wrapping_add(1);
        while let Some(entry) = self.entries.get_mut(at as usize) {
            (entry.version, at) = (self.version, entry.parent);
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
        mut position: Position,
        need: &[i64],
        near: usize,
        offer: &mut impl FnMut(NodeId, i64) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        while position != NONE && covers(self.most(position), need) {
            let entry = self.entry(position);
            if entry.children[near] != NONE {
                self.visit_below(entry.children[near], need, near, offer)?;
            }
            if covers(self.free(position), need) {
                offer(entry.node, entry.order)?;
            }
            position = entry.children[1 - near];
        }
        ControlFlow::Continue(())
    }

    /// Like [`Self::visit`], but it leaves out nodes that are `known` to refuse, and learns more.
    /// `offer` says whether the node has refused.
    pub fn visit_open(
        &self,
        need: &[i64],
        reverse: bool,
        known: &mut OpenRoom,
        mut offer: impl FnMut(NodeId, i64) -> ControlFlow<(), bool>,
    ) {
        let open = &mut Amounts::from_elem(i64::MIN, self.width);
        let _ = self.visit_open_below((self.root, reverse.into()), need, (known, open), &mut offer);
    }

    /// Raises `open` to what may be open in the subtree. Returns the refusals that it would take
    /// to find that out again.
    fn visit_open_below(
        &self,
        (position, near): (Position, usize),
        need: &[i64],
        (known, open): (&mut OpenRoom, &mut [i64]),
        offer: &mut impl FnMut(NodeId, i64) -> ControlFlow<(), bool>,
    ) -> ControlFlow<(), usize> {
        if position == NONE {
            return ControlFlow::Continue(0);
        }
        let Entry { node, order, children, version, .. } = *self.entry(position);
        let learnt = known.get(&position).filter(|it| it.0 == version).map(|it| &it.1[..]);
        let most = learnt.unwrap_or(self.most(position));
        if !covers(most, need) {
            raise(open, most);
            return ControlFlow::Continue(learnt.is_some().into());
        }
        let (own, free) = (&mut Amounts::from_elem(i64::MIN, self.width), self.free(position));
        let mut refusals =
            self.visit_open_below((children[near], near), need, (known, own), offer)?;
        match covers(free, need) && offer(node, order)? {
            true => refusals += 1,
            false => _ = raise(own, free),
        }
        refusals += self.visit_open_below((children[1 - near], near), need, (known, own), offer)?;
        raise(open, own);
        if refusals >= REFUSALS_REMEMBERED {
            known.insert(position, (version, own.clone()));
            refusals = 1;
        }
        ControlFlow::Continue(refusals)
    }

    fn link(&mut self, position: Position, free: &[i64]) {
        let (start, width) = (self.start(position), self.width);
        for (kind, free) in free.iter().enumerate() {
            (self.amounts[start + kind], self.amounts[start + width + kind]) = (*free, *free);
        }
        let Entry { order, initials, .. } = *self.entry(position);
        let (mut parent, mut side, mut at) = (NONE, 0, self.root);
        self.version = self.version.wrapping_add(1);
        self.entries[position as usize].version = self.version;
        while let Some(old) = self.entries.get_mut(at as usize) {
            old.version = self.version;
            side = usize::from(if order != old.order {
                order > old.order
            } else if initials != old.initials {
                initials > old.initials
            } else {
                self.names[position as usize] > self.names[at as usize]
            });
            (parent, at) = (at, old.children[side]);
        }
        self.entries[position as usize].children = [NONE; 2];
        self.adopt(parent, side, position);
        while parent != NONE
            && let most = self.start(parent) + width
            && raise(&mut self.amounts[most..], free)
        {
            parent = self.entry(parent).parent;
        }
        while let parent = self.entry(position).parent
            && parent != NONE
            && self.entry(parent).weight < self.entry(position).weight
        {
            self.rotate_up(position);
        }
    }

    fn unlink(&mut self, position: Position) {
        while let [left, right] = self.entry(position).children
            && left != NONE
            && right != NONE
        {
            self.rotate_up(if self.entry(left).weight > self.entry(right).weight {
                left
            } else {
                right
            });
        }
        let Entry { parent, children: [left, right], .. } = *self.entry(position);
        self.adopt(parent, self.side(position), left.min(right));
        self.sum_upward(parent);
    }

    fn rotate_up(&mut self, position: Position) {
        let (parent, side) = (self.entry(position).parent, self.side(position));
        self.adopt(self.entry(parent).parent, self.side(parent), position);
        self.adopt(parent, side, self.entry(position).children[1 - side]);
        self.adopt(position, 1 - side, parent);
        // The same nodes are now below the one as were below the other.
        let [from, to] = [parent, position].map(|it| self.start(it) + self.width);
        (0..self.width).for_each(|kind| self.amounts[to + kind] = self.amounts[from + kind]);
        self.sum(parent);
        self.version = self.version.wrapping_add(1);
        [parent, position]
            .into_iter()
            .for_each(|it| self.entries[it as usize].version = self.version);
    }

    fn adopt(&mut self, parent: Position, side: usize, child: Position) {
        match self.entries.get_mut(parent as usize) {
            Some(parent) => parent.children[side] = child,
            None => self.root = child,
        }
        if let Some(child) = self.entries.get_mut(child as usize) {
            child.parent = parent;
        }
    }

    fn side(&self, position: Position) -> usize {
        let parent = self.entries.get(self.entry(position).parent as usize);
        usize::from(parent.is_some_and(|parent| parent.children[1] == position))
    }

    fn sum_upward(&mut self, mut position: Position) {
        while position != NONE && self.sum(position) {
            position = self.entry(position).parent;
        }
    }

    /// Recomputes the most that is free in a subtree. Returns whether that changed.
    fn sum(&mut self, position: Position) -> bool {
        let (start, width) = (self.start(position), self.width);
        let below = |child| if child == NONE { start } else { self.start(child) + width };
        let [left, right] = self.entry(position).children.map(below);
        let amounts = Cell::from_mut(&mut self.amounts[..]).as_slice_of_cells();
        let [own, left, right, sums] =
            [start, left, right, start + width].map(|at| &amounts[at..at + width]);
        let mut changed = false;
        for kind in 0..width {
            let most = own[kind].get().max(left[kind].get()).max(right[kind].get());
            if most != sums[kind].get() {
                sums[kind].set(most);
                changed = true;
            }
        }
        changed
    }

    fn entry(&self, position: Position) -> &Entry {
        count_step();
        &self.entries[position as usize]
    }

    fn start(&self, position: Position) -> usize {
        position as usize * 2 * self.width
    }

    fn free(&self, position: Position) -> &[i64] {
        &self.amounts[self.start(position)..][..self.width]
    }

    fn most(&self, position: Position) -> &[i64] {
        &self.amounts[self.start(position) + self.width..][..self.width]
    }
}

/// Returns whether any of `most` rose.
fn raise(most: &mut [i64], to: &[i64]) -> bool {
    let mut rose = false;
    for (most, to) in most.iter_mut().zip(to) {
        if *to > *most {
            (*most, rose) = (*to, true);
        }
    }
    rose
}

fn covers(amounts: &[i64], need: &[i64]) -> bool {
    amounts.iter().zip(need).all(|(has, needs)| has >= needs)
}

/// A fixed pseudo-random weight, so that the tree is balanced and the same in every run.
fn scatter(position: Position) -> u32 {
    fastrand::Rng::with_seed(position.into()).u32(..)
}

fn initials(name: &str) -> u128 {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(name.bytes()).for_each(|(initial, byte)| *initial = byte);
    u128::from_be_bytes(bytes)
}
