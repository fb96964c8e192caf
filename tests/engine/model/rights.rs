//! Guarantees, shares and priorities between two queues, as `docs/scheduling.md` words them.

use allot::config::{PreemptionPolicy, PriorityReach, QueueSettings};

use super::{Amounts, Ask, World};

/// The queues of `ask`, leaf first, that `other` is not under.
pub fn side(ask: &Ask, other: &Ask) -> Vec<usize> {
    ask.owner.path.iter().copied().filter(|&queue| !other.is_under(queue)).collect()
}

impl World {
    fn settings(&self, queue: usize) -> &QueueSettings {
        &self.queues[queue].config.settings
    }

    /// A priority as the queue above `side` sees it.
    fn carried(&self, priority: i32, side: &[usize]) -> i32 {
        side.iter().map(|queue| self.settings(*queue)).fold(priority, |priority, it| {
            it.priority_offset.saturating_add(if it.priority_fence { 0 } else { priority })
        })
    }

    /// Whether a guarantee on `side` would cover work of this size, were it added.
    pub fn would_cover(&self, side: &[usize], size: Amounts) -> bool {
        side.iter().any(|&queue| {
            let guaranteed = self.queues[queue].guaranteed;
            size.overlaps(guaranteed) && size.fits_under(guaranteed, self.allocated(queue))
        })
    }

    fn can_reach(&self, ask: &Ask, victim: &Ask) -> bool {
        let policy = |queue: &usize| self.settings(*queue).preemption_policy;
        self.partition().preemption_enabled
            && ask.spec.flags.allow_preempt_other
            && ask.spec.application != victim.spec.application
            && victim.constraints().required_node.is_none()
            && policy(&victim.owner.path[0]) != PreemptionPolicy::Disabled
            && side(ask, victim).iter().all(|queue| policy(queue) != PreemptionPolicy::Fence)
    }

    /// Everything about reclaim but who is covered.
    pub fn may_reclaim(&self, ask: &Ask, victim: &Ask) -> bool {
        self.can_reach(ask, victim)
            && victim.spec.priority < 2_000_000_000
            && !side(ask, victim).is_empty()
            && self.carried(0, &side(victim, ask)) <= self.carried(0, &side(ask, victim))
    }

    pub fn outranks(&self, ask: &Ask, victim: &Ask) -> bool {
        let [own, theirs] =
            [(ask, victim), (victim, ask)].map(|(a, b)| self.carried(a.spec.priority, &side(a, b)));
        self.can_reach(ask, victim)
            && own > theirs
            && match self.settings(ask.owner.path[0]).preempt_by_priority {
                PriorityReach::Nowhere => false,
                PriorityReach::OwnLeaf => ask.owner.path == victim.owner.path,
                PriorityReach::Everywhere => true,
            }
    }
}
