//! Whose work a ticket may take, leaf by leaf.

use smallvec::SmallVec;

use crate::engine::collections::SideTable;
use crate::engine::common::*;
use crate::engine::nodes::{Nodes, Resident};
use crate::engine::plan::gate;
use crate::engine::plan::loans::{Terms, keeps_out};
use crate::engine::plan::rights::{Floor, Ground, Right, Rights, committed};
use crate::engine::plan::shares::Shares;
use crate::engine::plan::view::View;
use crate::resource::{Kind, Total};

/// Lower is a milder loss. The priority includes what the operator's offsets add.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Severity(pub Ground, VictimClass, i64);

#[derive(Clone)]
struct Access {
    right: Right,
    offset: i32,
    /// Work with one of these is covered by a floor that is exceeded in nothing.
    covered: SmallVec<[Kind; 2]>,
}

pub(super) struct VictimScope {
    pub rights: Rights,
    /// The asker, which is never its own victim.
    pub app: Option<AppId>,
    /// `None` when there is no victim.
    pub mildest: Option<Severity>,
    /// While it is set, only milder victims than this are of interest.
    pub ceiling: Option<Severity>,
    pub has_min_runtime: bool,
    /// The least that the operator adds to any victim's priority, or 0.
    least_offset: i32,
    leaves: SideTable<QueueId, Option<Access>>,
    /// The most that victims could free, under each of the asker's queues from the leaf upward.
    most: Vec<(QueueId, Total)>,
}

impl Default for VictimScope {
    fn default() -> Self {
        let (app, mildest, ceiling, has_min_runtime, least_offset, leaves, most) =
            Default::default();
        Self {
            rights: Rights::none(),
            app,
            mildest,
            ceiling,
            has_min_runtime,
            least_offset,
            leaves,
            most,
        }
    }
}

impl VictimScope {
    /// An ask that requires a node may take anything there, up to its own priority.
    pub fn on_required_node(view: View, id: TicketId, need: &Total) -> Option<Self> {
        let name = view[view.pinned_shape(id)?].constraints.required_node.as_ref()?;
        let mut scope = Self { app: Some(view[id].app), ..Self::default() };
        for resident in &view[view.nodes.named(name)?].residents {
            scope.include(
                view,
                resident.queue,
                Right::up_to(resident.queue, view.demand(id).lowest_priority),
            );
        }
        view.app_of(id).quotas.iter().all(|it| !is_full(view, *it, id, need)).then_some(scope)
    }

    /// `None` when the ticket is entitled to nothing.
    pub fn of(view: View, id: TicketId, need: &Total) -> Option<Self> {
        let mut scope =
            Self { app: Some(view[id].app), rights: Rights::of(view, id), ..Self::default() };
        scope.most =
            view.ledger.path(view.app_of(id).queue).map(|(id, _)| (id, Total::default())).collect();
        let (mut queues, mut shares) = (vec![scope.rights.top()?], Shares::default());
        while let Some(at) = queues.pop() {
            queues.extend(view[at].children.iter().filter(|child| view[**child].allocations > 0));
            let has_victims = !view[at].victims.counts().is_empty();
            let Some(right) = has_victims.then(|| scope.rights.over(view, at)).flatten() else {
                continue;
            };
            let used = &view.ledger.quota_of(at).used;
            let covered = covered_kinds(view, at, right, &mut shares);
            let has_use = |(kind, _): (Kind, i128)| used.get(kind) > 0 && !covered.contains(&kind);
            if (need.iter().any(has_use) || view.has_peer_rules(id))
                && scope.include_with(view, at, right, covered.clone())
            {
                let above = scope.most.iter_mut().skip_while(|(queue, _)| *queue != right.top);
                above.for_each(|(_, most)| most.add(used.iter().filter(|it| has_use(*it))));
            }
        }
        Some(scope)
    }

    /// Includes a queue's own applications. Returns whether they have a victim.
    pub fn include(&mut self, view: View, id: QueueId, right: Right) -> bool {
        self.include_with(view, id, right, covered_kinds(view, id, right, &mut Shares::default()))
    }

    fn include_with(
        &mut self,
        view: View,
        id: QueueId,
        right: Right,
        covered: SmallVec<[Kind; 2]>,
    ) -> bool {
        let offset =
            view.ledger.below(id, QueueId::ROOT).fold(0, |offset, (_, it)| it.carry(offset));
        let access = Access { right, offset, covered };
        let mildest_of = |class| {
            let (class, priority) = view[id].victims.first_from((class, i32::MIN))?;
            access.severity(class, priority)
        };
        let classes = [VictimClass::Willing, VictimClass::Unwilling, VictimClass::Originator];
        let Some(mildest) = classes.into_iter().filter_map(mildest_of).min() else { return false };
        self.mildest = Some(self.mildest.map_or(mildest, |other| other.min(mildest)));
        self.has_min_runtime |= !view[id].settings.preemption_min_runtime.is_zero();
        self.least_offset = offset.min(self.least_offset);
        self.leaves[id] = Some(access);
        true
    }

    /// No victim of this class and priority, or of higher ones, is milder.
    pub fn at_least(&self, mildest: Severity, (class, priority): (VictimClass, i32)) -> Severity {
        mildest.max(Severity(mildest.0, class, i64::from(priority) + i64::from(self.least_offset)))
    }

    /// `None` for what is surely no victim.
    pub fn severity(&self, nodes: &Nodes, resident: &Resident) -> Option<Severity> {
        let access = self.leaves[resident.queue].as_ref()?;
        let is_covered = |kind: &Kind| nodes[resident.shape].size.get(*kind).is_some();
        access
            .severity(resident.class, resident.priority)
            .filter(|it| self.ceiling.is_none_or(|ceiling| *it < ceiling))
            .filter(|_| !access.covered.iter().any(is_covered))
    }

    pub fn severity_of(
        &self,
        queue: QueueId,
        class: VictimClass,
        priority: i32,
    ) -> Option<Severity> {
        self.leaves[queue].as_ref()?.severity(class, priority)
    }

    pub fn floors(&self, view: View, leaf: QueueId, ground: Ground) -> Vec<Floor> {
        let top = self.leaves[leaf].as_ref().map_or(leaf, |access| access.right.top);
        self.rights.floors(view, leaf, top, ground)
    }

    /// The most that victims could free. `None` when that is not known.
    pub fn most(&self, kind: Kind) -> Option<i128> {
        self.most.last().map(|(_, most)| most.get(kind))
    }

    /// What it may preempt does not count against a gated application.
    pub fn opens_gate(&self, view: View, id: TicketId) -> bool {
        let gone = |gate: QueueId, kind| {
            let most = self.most.iter().find(|(queue, _)| *queue == gate);
            view.ledger.quota_of(gate).leaving.get(kind) + most.map_or(0, |(_, it)| it.get(kind))
        };
        // With all its asks there, real room is found for it, so promises to others do not matter.
        let is_all_asked = view.size_of(id).covers(&view.demand(id).minimum);
        let passage = if is_all_asked { Passage::LetThrough } else { Passage::Admission };
        !view.app_of(id).is_gated()
            || gate::block_after(view, view[id].app, passage, gone).is_none()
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

impl Access {
    fn severity(&self, class: VictimClass, priority: i32) -> Option<Severity> {
        Some(Severity(
            self.right.ground(priority)?,
            class,
            i64::from(priority) + i64::from(self.offset),
        ))
    }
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
    let mut needed = view[quota].max.iter().filter(|(kind, _)| need.get(*kind) > 0);
    needed.any(|(kind, max)| committed(view, quota, kind, asker) + need.get(kind) > max)
}
