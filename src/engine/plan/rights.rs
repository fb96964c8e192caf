//! On what ground a ticket may take the room of other work.
//!
//! Between two queues, only the queues below their common ancestor count. A *floor* is a
//! queue's guarantee or its share, and covers work while it is exceeded in none of the
//! work's resources that it names.

use smallvec::SmallVec;

use super::rounding::raise;
use super::shares::share_of;
use super::view::View;
use crate::config::{PreemptionPolicy, PriorityReach};
use crate::engine::common::{QueueId, QuotaId, TicketId};
use crate::resource::{Kind, Vector};

/// From here on a priority is the system's own, and is never reclaimed from.
pub(super) const SYSTEM_PRIORITY: i32 = 2_000_000_000;

/// The strongest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Ground {
    Guarantee,
    Share,
    Priority,
}

/// What a ticket may take in one leaf, floors aside.
#[derive(Clone, Copy, Default)]
pub(super) struct Right {
    /// The common ancestor.
    pub top: QueueId,
    reclaim: Option<Ground>,
    /// The highest priority that it outranks there.
    outranked: Option<i32>,
}

impl Right {
    /// Guarantees and shares do not apply.
    pub fn up_to(leaf: QueueId, priority: i32) -> Self {
        Self { top: leaf, reclaim: None, outranked: Some(priority) }
    }

    /// Whether the other side's weighted shares protect it, whatever its priority.
    pub fn is_by_share(self) -> bool {
        self.reclaim == Some(Ground::Share) && self.outranked.is_none()
    }

    pub fn ground(self, priority: i32) -> Option<Ground> {
        let by_priority = self.outranked.is_some_and(|highest| priority <= highest);
        self.reclaim
            .filter(|_| priority < SYSTEM_PRIORITY)
            .or(by_priority.then_some(Ground::Priority))
    }
}

pub(super) struct Floor {
    pub quota: QuotaId,
    pub amounts: Vector,
    /// Only the ground that it stands on may take a queue below it.
    pub ground: Ground,
}

/// A ticket as one of its queues' parents sees it.
#[derive(Clone, Copy, Hash)]
struct Standing {
    at: QueueId,
    reclaim: Option<Ground>,
    /// What a priority of 0 has become, which only the operator decides.
    offset: i32,
    priority: i32,
}

#[derive(Clone, Hash)]
pub(super) struct Rights {
    /// From its leaf up to the nearest preemption fence. Empty if it may not preempt.
    standings: SmallVec<[Standing; 4]>,
    reach: PriorityReach,
}

/// Whether a floor names any of these kinds, and `level` exceeds it in none of those.
pub(super) fn is_within(
    floor: &Vector,
    work: impl Fn(Kind) -> i128,
    level: impl Fn(Kind) -> i128,
) -> bool {
    let mut named = floor.iter().filter(|(kind, _)| work(*kind) > 0).peekable();
    named.peek().is_some() && named.all(|(kind, amount)| level(kind) <= amount)
}

/// What a quota will count once releases are confirmed and other preemptors have started.
pub(super) fn committed(view: View, id: QuotaId, kind: Kind, asker: TicketId) -> i128 {
    let own = view.firm_hold_of(asker).map_or(0, |own| own.need.get(kind));
    view[id].staying(kind) + view.holds[id].firm.get(kind) - own
}

impl Default for Rights {
    fn default() -> Self {
        Self { standings: SmallVec::new(), reach: PriorityReach::Nowhere }
    }
}

impl Rights {
    pub fn of(view: View, id: TicketId) -> Self {
        Self::after(view, id, |_, _| 0)
    }

    /// As they will be once so much of each of its queues' work has ended.
    pub fn after(view: View, id: TicketId, ended: impl Fn(QuotaId, Kind) -> i128) -> Self {
        let (demand, leaf, mut rights) = (view.demand(id), view.app_of(id).queue, Self::default());
        if !demand.may_preempt || !view.ledger.settings().preemption_enabled {
            return rights;
        }
        let (settings, need) = (&view[leaf].settings, view.need(id));
        rights.reach = settings.preempt_by_priority;
        let mut it =
            Standing { at: leaf, reclaim: None, offset: 0, priority: demand.lowest_priority };
        loop {
            rights.standings.push(it);
            let queue = &view[it.at];
            let is_fence = queue.settings.preemption_policy == PreemptionPolicy::Fence;
            let Some(parent) = queue.parent.filter(|_| !is_fence) else { return rights };
            let covers = |floor: &Vector| {
                let level = |kind| committed(view, queue.quota, kind, id) + need.get(kind);
                is_within(floor, |kind| need.get(kind), level)
                    || is_within(
                        floor,
                        |kind| need.get(kind),
                        |kind| level(kind) - ended(queue.quota, kind),
                    )
            };
            if covers(&queue.guaranteed) {
                it.reclaim = Some(Ground::Guarantee);
            } else if settings.reclaims_share && it.reclaim.is_none() {
                it.reclaim = covers(&share_of(view, it.at)).then_some(Ground::Share);
            }
            (it.at, it.offset, it.priority) =
                (parent, queue.carry(it.offset), queue.carry(it.priority));
        }
    }

    /// The highest queue below which it has any right.
    pub fn top(&self) -> Option<QueueId> {
        let (own, widest) = (self.standings.first()?, self.standings.last()?);
        match self.reach {
            _ if widest.reclaim.is_some() => Some(widest.at),
            PriorityReach::Everywhere => Some(widest.at),
            PriorityReach::OwnLeaf => Some(own.at),
            PriorityReach::Nowhere => None,
        }
    }

    /// What these are outside one of the ticket's queues, with its priority raised to so many digits.
    pub fn outside(&self, queue: Option<QueueId>, digits: u32) -> Self {
        let inside = self.standings.iter().position(|it| Some(it.at) == queue);
        let reach = match self.reach {
            PriorityReach::OwnLeaf if inside.is_some() => PriorityReach::Nowhere,
            reach => reach,
        };
        let rough = |it: &Standing| {
            let priority = (reach != PriorityReach::Nowhere).then(|| raise(it.priority, digits));
            Standing { priority: priority.unwrap_or_default(), ..*it }
        };
        let standings = self.standings.iter().skip(inside.map_or(0, |it| it + 1)).map(rough);
        Some(Self { standings: standings.collect(), reach })
            .filter(|it| it.top().is_some())
            .unwrap_or_default()
    }

    /// The strongest ground that it has against anybody.
    pub fn strongest(&self) -> Ground {
        self.standings.last().and_then(|widest| widest.reclaim).unwrap_or(Ground::Priority)
    }

    pub fn may_reclaim(&self) -> bool {
        self.strongest() != Ground::Priority
    }

    pub fn over(&self, view: View, leaf: QueueId) -> Option<Right> {
        let own_leaf = self.standings.first().filter(|_| view[leaf].may_lose_work())?.at;
        let top = view.ledger.common_ancestor(own_leaf, leaf);
        let own = self.standings.get(view[own_leaf].depth - view[top].depth)?;
        let far_side: SmallVec<[_; 4]> = view.ledger.below(leaf, top).map(|(_, it)| it).collect();
        let offset = far_side.iter().fold(0, |offset, queue| queue.carry(offset));
        let reaches = match self.reach {
            PriorityReach::Nowhere => false,
            PriorityReach::OwnLeaf => leaf == own_leaf,
            PriorityReach::Everywhere => true,
        };
        // Going down, the highest priority inside that the parent sees as no more than this.
        let below_own = own.priority.checked_sub(1).filter(|_| reaches);
        let outranked = far_side.iter().rev().fold(below_own, |highest, queue| match highest? {
            highest if queue.carry(i32::MAX) <= highest => Some(i32::MAX),
            highest if queue.carry(i32::MIN) > highest => None,
            highest => Some(highest.saturating_sub(queue.settings.priority_offset)),
        });
        let reclaim = own.reclaim.filter(|_| offset <= own.offset);
        (reclaim.is_some() || outranked.is_some()).then_some(Right { top, reclaim, outranked })
    }

    /// The floors that protect a leaf's work from one ground.
    pub fn floors(&self, view: View, leaf: QueueId, top: QueueId, ground: Ground) -> Vec<Floor> {
        let minds_share = match ground {
            Ground::Guarantee => false,
            Ground::Share => true,
            Ground::Priority => view[leaf].settings.reclaims_share,
        };
        let mut floors = Vec::new();
        for (id, queue) in view.ledger.below(leaf, top) {
            let floor = |amounts, ground| Floor { quota: queue.quota, amounts, ground };
            let is_guaranteed = !queue.guaranteed.is_empty();
            floors
                .extend(is_guaranteed.then(|| floor(queue.guaranteed.clone(), Ground::Guarantee)));
            floors.extend(minds_share.then(|| floor(share_of(view, id), Ground::Share)));
        }
        floors
    }

    /// On what ground it could take work of this size from a leaf. What `is_running` counts there already.
    pub fn ground_against(
        &self,
        view: View,
        (leaf, priority): (QueueId, i32),
        size: impl Fn(Kind) -> i128,
        is_running: bool,
    ) -> Option<Ground> {
        let right = self.over(view, leaf)?;
        let ground = right.ground(priority)?;
        let covers = |floor: &Floor| {
            let level =
                |kind| view[floor.quota].staying(kind) + if is_running { 0 } else { size(kind) };
            is_within(&floor.amounts, &size, level)
        };
        (!self.floors(view, leaf, right.top, ground).iter().any(covers)).then_some(ground)
    }

    /// On what ground it could preempt another ticket once that had started.
    pub fn ground_against_ticket(&self, view: View, other: TicketId) -> Option<Ground> {
        let (need, demand) = (view.need(other), view.demand(other));
        let place = (view.app_of(other).queue, demand.priority);
        self.ground_against(view, place, |kind| need.get(kind), false)
            .filter(|_| !view.has_pinned_member(other))
    }

    /// Whether it could take the room back from another ticket, whatever their priorities.
    pub fn could_reclaim_from(&self, view: View, other: TicketId) -> bool {
        self.may_reclaim()
            && self.ground_against_ticket(view, other).is_some_and(|it| it < Ground::Priority)
    }
}
