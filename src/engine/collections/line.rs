//! Tickets in scheduling order, of which the blocked ones cost nothing.
//!
//! Ready tickets hang in a tree of branches that mirrors the [`Ranking`]. A
//! blocked ticket moves to a second such tree, with the others of its class,
//! and that tree is cut off at the rank where the block applies. Waking it is
//! one step however much hangs below: the walk unfolds it a level at a time,
//! and only as far as its tickets come first.

use foldhash::HashMap;
use std::collections::BTreeSet;

use super::arena::{Arena, id};
use super::ordered_set::OrderedSet;
use super::ranking::{Key, Order, RankId, Ranking};

id!(BranchId);
id!(WaitId);

/// Tickets of one class, below the rank where one is blocked, are all blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockClass(pub u64, pub u32);

const READY: BlockClass = BlockClass(u64::MAX, u32::MAX);

/// `T` is what a ticket stands for.
#[derive(Clone)]
pub(crate) struct Line<T> {
    order: Order,
    branches: Arena<BranchId, Branch<T>>,
    inner: HashMap<(RankId, BlockClass), BranchId>,
    tickets: HashMap<RankId, BranchId>,
    /// The inner branches that are not ready.
    of_classes: BTreeSet<(RankId, BranchId)>,
    root: Option<BranchId>,
    /// Waits that no longer hold anything, for the caller to forget.
    pub ended_waits: Vec<WaitId>,
}

#[derive(Clone)]
struct Branch<T> {
    rank: RankId,
    /// Of a ticket: the one that it was last parked in.
    class: BlockClass,
    ticket: Option<T>,
    link: Link,
    /// The copy of its key by which its parent sorts it. It may be out of date.
    key: Key,
    children: OrderedSet<(Key, BranchId)>,
    /// Of a ready branch: the woken branches of its rank, by their best child.
    woken: BTreeSet<(Key, BranchId)>,
    /// The rank's count of rises when `children` was last mended.
    mended: u64,
    /// A wait that wakes this part of its class alone.
    watch: Option<WaitId>,
    /// The wait that it is woken from, and may go back to.
    roused_from: Option<WaitId>,
}

#[derive(Clone, Copy, PartialEq)]
enum Link {
    Loose,
    Root,
    ChildOf(BranchId),
    WokenIn(BranchId),
    Parked(WaitId),
}

impl<T: Copy> Line<T> {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            branches: Arena::default(),
            inner: HashMap::default(),
            tickets: HashMap::default(),
            of_classes: BTreeSet::new(),
            root: None,
            ended_waits: Vec::new(),
        }
    }

    /// Whether any ticket is not parked.
    pub fn has_ready(&self) -> bool {
        self.root.is_some()
    }

    pub fn len(&self) -> usize {
        self.branches.len()
    }

    pub fn contains(&self, ticket: RankId) -> bool {
        self.tickets.contains_key(&ticket)
    }

    /// Adds a ticket as ready, or makes a parked one ready.
    pub fn offer(&mut self, ranking: &Ranking, rank: RankId, ticket: T) {
        let id = match self.tickets.get(&rank) {
            Some(&id) => {
                self.cut(id);
                id
            }
            None => {
                let id = self.branches.insert(Branch::new(ranking, rank, READY, Some(ticket)));
                self.tickets.insert(rank, id);
                id
            }
        };
        self.hang_ready(ranking, id);
    }

    pub fn remove(&mut self, ticket: RankId) {
        if let Some(id) = self.tickets.remove(&ticket) {
            self.cut(id);
            self.branches.remove(id);
        }
    }

    /// Parks a ticket, and with it all of its class below `top`. Returns what to wake.
    pub fn park(
        &mut self,
        ranking: &Ranking,
        ticket: RankId,
        class: BlockClass,
        top: RankId,
        wait: WaitId,
    ) -> BranchId {
        let mut at = self.tickets[&ticket];
        self.cut(at);
        self.branches[at].class = class;
        while let Branch { rank, link, .. } = self.branches[at]
            && rank != top
            && let Some(above) = ranking.parent(rank)
        {
            at = match link {
                Link::ChildOf(parent) => parent,
                _ => {
                    self.cut(at);
                    let parent = self.branch(ranking, above, class);
                    self.hang(ranking, at, parent);
                    parent
                }
            };
        }
        self.cut(at);
        self.ended_waits.extend(self.branches[at].roused_from.take());
        self.branches[at].link = Link::Parked(wait);
        at
    }

    pub fn is_ready(&self, ticket: RankId) -> bool {
        let link = self.tickets.get(&ticket).map(|it| self.branches[*it].link);
        matches!(link, Some(Link::ChildOf(parent)) if self.branches[parent].class == READY)
    }

    pub fn was_in(&self, ticket: RankId, class: BlockClass) -> bool {
        self.branches[self.tickets[&ticket]].class == class
    }

    /// The wait that keeps a ticket parked.
    pub fn wait_of(&self, ticket: RankId) -> Option<WaitId> {
        let mut at = *self.tickets.get(&ticket)?;
        loop {
            match self.branches[at].link {
                Link::ChildOf(parent) => at = parent,
                Link::Parked(wait) => return Some(wait),
                _ => return None,
            }
        }
    }

    pub fn wait_of_class(&self, top: RankId, class: BlockClass) -> Option<WaitId> {
        match self.branches[*self.inner.get(&(top, class))?].link {
            Link::Parked(wait) => Some(wait),
            _ => None,
        }
    }

    fn wake(&mut self, ranking: &Ranking, id: BranchId) {
        self.unhook(id);
        let Branch { rank, ticket, .. } = self.branches[id];
        if ticket.is_some() {
            return self.hang_ready(ranking, id);
        }
        let ready = self.branch(ranking, rank, READY);
        self.stand_woken(ranking, id, ready);
        self.hang_ready(ranking, ready);
    }

    /// Lets a wait wake the part of a class below a rank. `None` if another does already.
    pub fn watch(&mut self, rank: RankId, class: BlockClass, wait: WaitId) -> Option<BranchId> {
        let id = *self.inner.get(&(rank, class))?;
        (*self.branches[id].watch.get_or_insert(wait) == wait).then_some(id)
    }

    /// Wakes a class of the whole line, but keeps its wait. Returns false for any other.
    pub fn rouse(&mut self, ranking: &Ranking, id: BranchId, wait: WaitId) -> bool {
        let branch = &mut self.branches[id];
        let is_whole = branch.link == Link::Parked(wait) && ranking.parent(branch.rank).is_none();
        if is_whole {
            (branch.link, branch.roused_from) = (Link::Loose, Some(wait));
            self.wake(ranking, id);
        }
        is_whole
    }

    /// Parks again what has not been unfolded of a roused class.
    pub fn lull(&mut self, id: BranchId) {
        if let Some(wait) = self.branches[id].roused_from.take() {
            self.cut(id);
            self.branches[id].link = Link::Parked(wait);
        }
    }

    pub fn end_wait(&mut self, ranking: &Ranking, id: BranchId, wait: WaitId) {
        if self.branches[id].roused_from.take_if(|it| *it == wait).is_some() {
            return self.ended_waits.push(wait);
        }
        if self.branches[id].watch.take_if(|it| *it == wait).is_some() {
            self.ended_waits.push(wait);
            self.cut(id);
        }
        self.wake(ranking, id);
    }

    /// The first ticket that is not parked. The ranking's keys must be current.
    pub fn first(&mut self, ranking: &Ranking) -> Option<T> {
        let mut at = self.root?;
        loop {
            if let Some(ticket) = self.branches[at].ticket {
                return Some(ticket);
            }
            let ready = self.best_child(ranking, at);
            match (self.branches[at].woken.first().copied(), ready) {
                (Some((key, woken)), _) if ready.is_none_or(|(best, _)| key <= best) => {
                    self.unfold(ranking, woken, at);
                }
                (_, ready) => at = ready?.1,
            }
        }
    }

    /// Wakes the best child of a woken branch, unless its key was too good.
    fn unfold(&mut self, ranking: &Ranking, woken: BranchId, ready: BranchId) {
        self.unhook(woken);
        if let Some((key, child)) = self.best_child(ranking, woken)
            && key <= self.branches[woken].key
        {
            self.wake(ranking, child);
        }
        if self.branches[woken].children.is_empty() {
            self.discard(woken);
        } else {
            self.stand_woken(ranking, woken, ready);
        }
    }

    fn stand_woken(&mut self, ranking: &Ranking, id: BranchId, ready: BranchId) {
        let (key, _) = self.best_child(ranking, id).expect("an empty branch is discarded");
        (self.branches[id].key, self.branches[id].link) = (key, Link::WokenIn(ready));
        self.branches[ready].woken.insert((key, id));
    }

    fn best_child(&mut self, ranking: &Ranking, id: BranchId) -> Option<(Key, BranchId)> {
        if self.branches[id].mended != ranking.rises(self.branches[id].rank) {
            self.mend(ranking, id);
        }
        loop {
            let (key, child) = *self.branches[id].children.first()?;
            if !self.rekey(ranking, child, id) {
                return Some((key, child));
            }
        }
    }

    /// Catches up with the children that have moved up.
    fn mend(&mut self, ranking: &Ranking, id: BranchId) {
        let branch = &mut self.branches[id];
        let (rank, class, rises) = (branch.rank, branch.class, ranking.rises(branch.rank));
        let missed = usize::try_from(rises - branch.mended).unwrap_or(usize::MAX);
        branch.mended = rises;
        let suspects: smallvec::SmallVec<[BranchId; 8]> = match ranking.risen(rank, missed) {
            Some(risen) if missed < branch.children.len() => risen
                .filter_map(|child| self.inner.get(&(child, class)).or(self.tickets.get(&child)))
                .copied()
                .collect(),
            _ => branch.children.iter().map(|(_, child)| *child).collect(),
        };
        for child in suspects {
            if self.branches[child].link == Link::ChildOf(id) {
                self.rekey(ranking, child, id);
            }
        }
        if !self.branches[id].woken.is_empty() {
            for woken in self.woken_with_risen(ranking, id, missed) {
                self.unhook(woken);
                self.stand_woken(ranking, woken, id);
            }
        }
    }

    /// The woken branches in a ready one whose children have moved up, or all if they are fewer.
    fn woken_with_risen(&self, ranking: &Ranking, id: BranchId, missed: usize) -> Vec<BranchId> {
        let Branch { rank, woken, .. } = &self.branches[id];
        let branches_of = |child: RankId| {
            let inner = self.of_classes.range((child, BranchId::default())..);
            let inner = inner.take_while(move |(rank, _)| *rank == child).map(|(_, it)| it);
            inner.chain(self.tickets.get(&child))
        };
        let parent_of = |child: &BranchId| match self.branches[*child].link {
            Link::ChildOf(parent) if self.branches[parent].link == Link::WokenIn(id) => {
                Some(parent)
            }
            _ => None,
        };
        let risen = ranking.risen(*rank, missed).filter(|_| missed < woken.len());
        let children =
            risen.map(|it| it.flat_map(branches_of).take(woken.len()).collect::<Vec<_>>());
        match children.filter(|it| it.len() < woken.len()) {
            Some(children) => children.into_iter().filter_map(parent_of).collect(),
            None => woken.iter().map(|(_, it)| *it).collect(),
        }
    }

    /// Sorts the branches of a rank by its key now, which spares a later walk that work.
    pub fn catch_up(&mut self, ranking: &Ranking, rank: RankId) {
        let parked = self.of_classes.range((rank, BranchId::default())..);
        let parked = parked.take_while(|(it, _)| *it == rank).map(|(_, id)| id);
        let all: smallvec::SmallVec<[_; 8]> =
            parked.chain(self.inner.get(&(rank, READY))).copied().collect();
        for id in all {
            if let Link::ChildOf(parent) = self.branches[id].link {
                self.rekey(ranking, id, parent);
            }
        }
    }

    /// Returns whether the key had changed.
    fn rekey(&mut self, ranking: &Ranking, child: BranchId, parent: BranchId) -> bool {
        let branch = &mut self.branches[child];
        let current = ranking.key_in(self.order, branch.rank);
        if branch.key == *current {
            return false;
        }
        let old = std::mem::replace(&mut branch.key, *current);
        self.branches[parent].children.replace(&(old, child), (*current, child));
        true
    }

    fn branch(&mut self, ranking: &Ranking, rank: RankId, class: BlockClass) -> BranchId {
        let make = || {
            let id = self.branches.insert(Branch::new(ranking, rank, class, None));
            if class != READY {
                self.of_classes.insert((rank, id));
            }
            id
        };
        *self.inner.entry((rank, class)).or_insert_with(make)
    }

    fn hang(&mut self, ranking: &Ranking, id: BranchId, parent: BranchId) {
        let branch = &mut self.branches[id];
        (branch.key, branch.link) =
            (*ranking.key_in(self.order, branch.rank), Link::ChildOf(parent));
        let entry = (branch.key, id);
        self.branches[parent].children.insert(entry);
    }

    fn hang_ready(&mut self, ranking: &Ranking, mut id: BranchId) {
        while self.branches[id].link == Link::Loose {
            let Some(above) = ranking.parent(self.branches[id].rank) else {
                self.branches[id].link = Link::Root;
                self.root = Some(id);
                return;
            };
            let parent = self.branch(ranking, above, READY);
            self.hang(ranking, id, parent);
            id = parent;
        }
    }

    /// Takes a branch out of whatever holds it, and returns that.
    fn unhook(&mut self, id: BranchId) -> Option<BranchId> {
        let entry = (self.branches[id].key, id);
        match std::mem::replace(&mut self.branches[id].link, Link::Loose) {
            Link::Loose => {}
            Link::Root => self.root = None,
            Link::Parked(wait) => self.ended_waits.push(wait),
            Link::ChildOf(parent) => {
                self.branches[parent].children.remove(&entry);
                return Some(parent);
            }
            Link::WokenIn(ready) => {
                self.branches[ready].woken.remove(&entry);
                return Some(ready);
            }
        }
        None
    }

    /// Unhooks a branch, and discards those above that are left empty.
    fn cut(&mut self, id: BranchId) {
        let mut above = self.unhook(id);
        while let Some(id) = above
            && self.branches[id].children.is_empty()
            && self.branches[id].woken.is_empty()
        {
            above = self.unhook(id);
            self.discard(id);
        }
    }

    fn discard(&mut self, id: BranchId) {
        let branch = self.branches.remove(id);
        self.inner.remove(&(branch.rank, branch.class));
        self.ended_waits.extend(branch.watch.into_iter().chain(branch.roused_from));
        if branch.class != READY {
            self.of_classes.remove(&(branch.rank, id));
        }
    }
}

impl<T> Branch<T> {
    fn new(ranking: &Ranking, rank: RankId, class: BlockClass, ticket: Option<T>) -> Self {
        Self {
            rank,
            class,
            ticket,
            link: Link::Loose,
            key: Key::default(),
            children: OrderedSet::default(),
            woken: BTreeSet::new(),
            mended: ranking.rises(rank),
            watch: None,
            roused_from: None,
        }
    }
}
