//! Whose work a ticket may take. A leaf is looked into only when a search comes to it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::census::Census;
use crate::engine::common::*;
use crate::engine::ledger::{Queue, Quota, QuotaOwner};
use crate::engine::nodes::Resident;
use crate::engine::plan::loans::{Terms, keeps_out};
use crate::engine::plan::rights::{Floor, Ground, Right, Rights, committed};
use crate::engine::plan::shares::Shares;
use crate::engine::plan::view::View;
use crate::resource::{Kind, Total};

/// Lower is a milder loss. The priority includes what the operator's offsets add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Severity(pub Ground, VictimClass, i64);

/// What may be taken in one leaf.
pub(super) struct Access {
    pub right: Right,
    pub mildest: Severity,
    offset: i32,
    /// Work with one of these is covered by a floor that is exceeded in nothing.
    pub covered: SmallVec<[Kind; 2]>,
    /// Against each ground.
    floors: [OnceCell<Rc<[Floor]>>; 3],
}

#[derive(Default)]
enum Rule {
    #[default]
    Nobody,
    /// What its rights give, where that has some of these kinds. `None` is any kind.
    Rights(Option<Total>),
    /// All work up to a priority, in the queues that may lose work.
    UpTo(i32),
    /// The same in every queue.
    EvenExempt(i32),
}

#[derive(Default)]
pub(super) struct VictimScope {
    pub rights: Rights,
    /// The asker, which is never its own victim.
    pub app: Option<AppId>,
    /// All victims are in this queue, or below it.
    pub top: QueueId,
    /// While it is set, only milder victims than this are of interest.
    pub ceiling: Option<Severity>,
    pub census: Census,
    rule: Rule,
    leaves: RefCell<HashMap<QueueId, Option<Rc<Access>>>>,
    homes: OnceCell<Option<Vec<NodeId>>>,
    shares: RefCell<Shares>,
}

impl VictimScope {
    /// An ask that requires a node may take anything there, up to its own priority.
    pub fn on_required_node(view: View, id: TicketId, need: &Total) -> Option<Self> {
        let name = view[view.pinned_shape(id)?].constraints.required_node.as_ref()?;
        let rule = Rule::EvenExempt(view.demand(id).lowest_priority);
        let mut scope = Self { app: Some(view[id].app), rule, ..Self::default() };
        let residents = view[view.nodes.named(name)?].residents.iter();
        let mildest = residents.filter_map(|it| Some(scope.access(view, it.queue)?.mildest)).min();
        scope.census = Census::known(mildest);
        view.app_of(id).quotas.iter().all(|it| !is_full(view, *it, id, need)).then_some(scope)
    }

    /// `None` when the ticket is entitled to nothing.
    pub fn of(view: View, id: TicketId, need: &Total) -> Option<Self> {
        let kinds = (!view.has_peer_rules(id)).then(|| need.clone());
        Some(Self { app: Some(view[id].app), ..Self::with_rights(Rights::of(view, id), kinds)? })
    }

    pub fn with_rights(rights: Rights, kinds: Option<Total>) -> Option<Self> {
        let (top, rule) = (rights.top()?, Rule::Rights(kinds));
        Some(Self { rights, top, rule, census: Census::from(top), ..Self::default() })
    }

    /// Guarantees and shares do not apply.
    pub fn up_to(top: QueueId, priority: i32) -> Self {
        Self { top, rule: Rule::UpTo(priority), census: Census::from(top), ..Self::default() }
    }

    pub fn is_for_node(&self) -> bool {
        matches!(self.rule, Rule::EvenExempt(_))
    }

    /// `None` if a queue's own applications have no victim.
    pub fn access(&self, view: View, leaf: QueueId) -> Option<Rc<Access>> {
        let find = || self.find_access(view, leaf).map(Rc::new);
        self.leaves.borrow_mut().entry(leaf).or_insert_with(find).clone()
    }

    fn find_access(&self, view: View, leaf: QueueId) -> Option<Access> {
        view.agenda.count_looks(1);
        let queue = Some(&view[leaf]).filter(|it| !it.victims.counts().is_empty())?;
        let is_within =
            || queue.may_lose_work() && view.ledger.path(leaf).any(|(id, _)| id == self.top);
        let right = match self.rule {
            Rule::Rights(_) => self.rights.over(view, leaf)?,
            Rule::UpTo(priority) if is_within() => Right::up_to(leaf, priority),
            Rule::EvenExempt(priority) => Right::up_to(leaf, priority),
            Rule::UpTo(_) | Rule::Nobody => return None,
        };
        let offset = view.ledger.offset_of(leaf);
        let mildest_of =
            |class| severity(right, offset, queue.victims.first_from((class, i32::MIN))?);
        let classes = [VictimClass::Willing, VictimClass::Unwilling, VictimClass::Originator];
        let mildest = classes.into_iter().filter_map(mildest_of).min()?;
        let covered = covered_kinds(view, leaf, right, &mut self.shares.borrow_mut());
        let has_use = |(kind, _)| view[queue.quota].used.get(kind) > 0 && !covered.contains(&kind);
        let is_of_use = match &self.rule {
            Rule::Rights(Some(kinds)) => kinds.iter().any(has_use),
            _ => true,
        };
        is_of_use.then(|| Access { right, mildest, offset, covered, floors: Default::default() })
    }

    /// No victim of this class and priority, or of higher ones, is milder.
    pub fn at_least(&self, view: View, (class, priority): (VictimClass, i32)) -> Severity {
        let mildest = self.census.mildest();
        let ground = mildest.map_or_else(|| self.rights.strongest(), |it| it.0);
        let priority = i64::from(priority) + i64::from(view.ledger.least_offset());
        let there = Severity(ground, class, priority);
        mildest.map_or(there, |mildest| mildest.max(there))
    }

    /// No victim is milder.
    pub fn least(&self, view: View) -> Severity {
        self.at_least(view, (VictimClass::Willing, i32::MIN))
    }

    /// `None` for what is surely no victim.
    pub fn severity(&self, view: View, resident: &Resident) -> Option<Severity> {
        let access = self.access(view, resident.queue)?;
        let is_covered = |kind: &Kind| view[resident.shape].size.get(*kind).is_some();
        severity(access.right, access.offset, (resident.class, resident.priority))
            .filter(|it| self.ceiling.is_none_or(|ceiling| *it < ceiling))
            .filter(|_| !access.covered.iter().any(is_covered))
    }

    pub fn severity_of(
        &self,
        view: View,
        leaf: QueueId,
        standing: (VictimClass, i32),
    ) -> Option<Severity> {
        self.access(view, leaf).and_then(|it| severity(it.right, it.offset, standing))
    }

    pub fn floors(&self, view: View, leaf: QueueId, ground: Ground) -> Rc<[Floor]> {
        let Some(access) = self.access(view, leaf) else { return Rc::default() };
        let find = || self.rights.floors(view, leaf, access.right.top, ground).into();
        access.floors[ground as usize].get_or_init(find).clone()
    }

    /// The allocations under a quota, without some that are no victims.
    pub fn residents_under<'a>(&self, view: View<'a>, quota: QuotaId) -> Vec<&'a Resident> {
        let (ledger, nodes) = (view.ledger, view.nodes);
        let Quota { queue, owner, members, .. } = &ledger[quota];
        let is_reached = |leaf: &QueueId| self.access(view, *leaf).is_some();
        let apps: Vec<_> = if *owner == QuotaOwner::Queue {
            let inner =
                if ledger[*queue].depth > ledger[self.top].depth { *queue } else { self.top };
            let leaves = ledger.subtree(inner).into_iter().filter(is_reached);
            leaves.flat_map(|it| &ledger[it].running_apps).collect()
        } else {
            members.counts().keys().filter(|it| ledger[**it].allocations > 0).collect()
        };
        view.agenda.count_looks(apps.len());
        let others = apps.into_iter().filter(|it| self.app != Some(**it));
        let placed =
            others.flat_map(|it| &ledger[*it].asks).filter_map(|it| ledger[*it].placement());
        placed.map(|it| &nodes[it.node].residents[it.resident as usize]).collect()
    }

    /// The nodes that those of a queue are on, in order.
    pub fn nodes_below(&self, view: View, top: QueueId) -> Vec<NodeId> {
        let residents = self.residents_under(view, view[top].quota).into_iter();
        let nodes: BTreeSet<_> = residents.filter_map(|it| view[it.ask].node()).collect();
        nodes.into_iter().collect()
    }

    /// The nodes of all victims, if they are few.
    pub fn homes(&self, view: View) -> Option<&[NodeId]> {
        let find = || is_small(view, self.top).then(|| self.nodes_below(view, self.top));
        self.homes.get_or_init(find).as_deref()
    }

    /// Whether a reservation keeps a preemptor out. A loan that its owner would end by eviction is no use to it.
    pub fn is_kept_out(&self, view: View, hold: HoldId, asker: TicketId) -> bool {
        view[hold].reserver().is_some_and(|owner| {
            let could_evict =
                || Rights::of(view, owner).ground_against_ticket(view, asker).is_some();
            keeps_out(view, hold, asker, Terms::Nothing)
                && (keeps_out(view, hold, asker, Terms::Lent) || could_evict())
        })
    }
}

/// Whether it is quick to go through all that a queue has.
pub(super) fn is_small(view: View, id: QueueId) -> bool {
    let Queue { allocations, pending_asks, children, .. } = &view[id];
    allocations + pending_asks + children.len() as u64 <= view.cx.limits.asks_at_once() as u64
}

fn severity(right: Right, offset: i32, (class, priority): (VictimClass, i32)) -> Option<Severity> {
    Some(Severity(right.ground(priority)?, class, i64::from(priority) + i64::from(offset)))
}

fn covered_kinds(
    view: View,
    leaf: QueueId,
    right: Right,
    shares: &mut Shares,
) -> SmallVec<[Kind; 2]> {
    let far_side = view.ledger.below(leaf, right.top);
    let mut covered = SmallVec::new();
    for (id, queue) in far_side {
        let share = right.is_by_share().then(|| shares.of(view, id));
        for floor in share.iter().chain([&queue.guaranteed]) {
            let is_kept = floor.iter().all(|(kind, it)| view[queue.quota].staying(kind) <= it);
            covered.extend(floor.kinds().filter(|_| is_kept));
        }
    }
    covered
}

pub(crate) fn is_full(view: View, quota: QuotaId, asker: TicketId, need: &Total) -> bool {
    kinds_above_max(view, (quota, asker), need, |_| 0).next().is_some()
}

/// The kinds in which a need would exceed a `max`, even with so much gone.
pub(super) fn kinds_above_max(
    view: View,
    (quota, asker): (QuotaId, TicketId),
    need: &Total,
    gone: impl Fn(Kind) -> i128,
) -> impl Iterator<Item = Kind> {
    let is_over = move |&(kind, max): &(Kind, i128)| {
        need.get(kind) > 0
            && committed(view, quota, kind, asker) - gone(kind) + need.get(kind) > max
    };
    view.ledger[quota].max.iter().filter(is_over).map(|(kind, _)| kind)
}
