//! Invariant 6: every victim was allowed, and none could have been spared.

use std::time::Duration;

use allot::config::PreemptionPolicy;
use allot::engine::*;
use allot::resource::Name;

use super::books::{Books, Holds};
use crate::model::{Amounts, Ask, World, total};

const BETWEEN_QUEUES: &str = "preemption between queues";
const INSIDE_A_LEAF: &str = "preemption inside a leaf";
const REQUIRED_NODE: &str = "preemption for a required node";
const QUOTA: &str = "preemption for quota";
const MINIMAL: &str = "preemption proven minimal";
pub const CHECKS: [&str; 5] = [BETWEEN_QUEUES, INSIDE_A_LEAF, REQUIRED_NODE, QUOTA, MINIMAL];

/// The victims of one decision.
pub struct Preemption {
    beneficiary: Option<Subject>,
    victims: Vec<Name>,
}

impl Preemption {
    pub fn new(event: &Event) -> Self {
        Self { beneficiary: event.beneficiary.clone(), victims: Vec::new() }
    }

    pub fn add(&mut self, event: &Event) {
        self.victims.push(event.subject.key.clone());
    }

    pub fn ends_before(&self, decision: &Decision) -> bool {
        match decision {
            Decision::Event(event) if event.kind == EventKind::Preempted => {
                event.beneficiary != self.beneficiary
            }
            Decision::Released(release) => release.termination != Termination::Preempted,
            _ => true,
        }
    }
}

impl World {
    /// The world once every release is confirmed, but for those of `spared`.
    fn after_releases(&self, spared: &[&Ask]) -> Self {
        let mut world = self.clone();
        world.asks.retain(|ask| {
            matches!(ask.releasing, None | Some(Termination::PlaceholderReplaced))
                || spared.iter().any(|it| it.spec.key == ask.spec.key)
        });
        world
    }

    /// An ask's priority as the queue above `side` sees it.
    fn priority_above(&self, ask: &Ask, side: &[usize]) -> i32 {
        side.iter().fold(ask.spec.priority, |priority, &queue| {
            let settings = &self.queues[queue].config.settings;
            settings.priority_offset.saturating_add(if settings.priority_fence {
                0
            } else {
                priority
            })
        })
    }

    fn is_within_guarantees(&self, ask: &Ask, need: Amounts, victim: &Ask) -> bool {
        let side = below_common_ancestor(ask, victim);
        let guarantee = |queue: &usize| self.queues[*queue].guaranteed;
        side.iter().any(|queue| need.overlaps(guarantee(queue)))
            && side.iter().all(|queue| need.fits_under(guarantee(queue), self.allocated(*queue)))
    }
}

/// The queues of `ask`, leaf first, that `other` is not under.
fn below_common_ancestor(ask: &Ask, other: &Ask) -> Vec<usize> {
    ask.owner.path.iter().copied().filter(|&queue| !other.is_under(queue)).collect()
}

impl Books {
    pub fn record_victim(&mut self, key: &Name) {
        let (victim, now) = (self.world.ask(key).unwrap(), self.world.now);
        assert!(!self.recovering, "{key} was preempted during recovery");
        assert!(victim.node.is_some() && !victim.spec.foreign, "{key} is no allocation of ours");
        assert_eq!((victim.releasing, &victim.constraints().required_node), (None, &None), "{key}");
        let min_runtime = self.world.leaf_of(&victim.owner).settings.preemption_min_runtime;
        assert!(now.since(victim.placed_at) >= min_runtime, "{key} is too young");
        let exempt = |at: &Time| now.since(*at) < Duration::from_secs(60);
        assert!(!self.refused_at.get(key).is_some_and(exempt), "{key} is exempt");
        for name in &victim.details().disruption_budgets {
            if let Some((allowed, gone)) = self.budgets.get_mut(name) {
                gone.insert(key.clone());
                assert!(gone.len() <= *allowed, "{key} overdraws budget {name}");
            }
        }
        self.world.ask_mut(key).unwrap().releasing = Some(Termination::Preempted);
    }

    pub fn check_preemption(&mut self, preemption: &Preemption, holds_before: &Holds) {
        let world = &self.world;
        let victims: Vec<_> =
            preemption.victims.iter().map(|key| world.ask(key).unwrap()).collect();
        let units = self.units(&victims);
        let mut checks = Vec::new();
        if let Some(beneficiary) = &preemption.beneficiary {
            let ask = world.ask(&beneficiary.key);
            let members = world.pending_of(&world.apps[&beneficiary.application]);
            let members = members.filter(|ask| ask.spec.flags.allow_preempt_other);
            let ask = ask.or_else(|| members.max_by_key(|ask| ask.spec.priority));
            let (ask, after) = (ask.unwrap(), world.after_releases(&[]));
            let is_alone = self.is_placed_alone(ask);
            checks.extend(
                victims.iter().map(|victim| self.check_victim(ask, victim, &after, is_alone)),
            );
            if let Some(copies) = self.copies_needed(ask, [holds_before, &self.holds]) {
                units.iter().for_each(|unit| self.check_needed(ask, copies, unit, &victims));
                checks.push(MINIMAL);
            }
        } else {
            units.iter().for_each(|unit| self.check_needed_for_quota(unit));
            checks.push(QUOTA);
        }
        checks.into_iter().for_each(|check| self.count(check));
    }

    /// Splits victims into what could be spared on its own: a gang that goes whole is one.
    fn units<'a>(&self, victims: &[&'a Ask]) -> Vec<Vec<&'a Ask>> {
        let units = victims.iter().map(|&victim| {
            let id = &victim.spec.application;
            let app = &self.world.apps[id];
            let kept = total(self.world.placed_of(app).filter(|ask| ask.releasing.is_none()));
            if !self.gangs.contains_key(id) || app.minimum.fits_in(kept) {
                return vec![victim];
            }
            assert_eq!(kept, Amounts::ZERO, "gang {id} is left below its minimum");
            victims.iter().copied().filter(|other| other.spec.application == *id).collect()
        });
        units.collect()
    }

    /// False for an ask that preempts together with the rest of a gang or a minimum.
    fn is_placed_alone(&self, ask: &Ask) -> bool {
        !ask.spec.flags.placeholder && self.world.apps[&ask.spec.application].met_minimum
    }

    fn check_victim(&self, ask: &Ask, victim: &Ask, after: &World, is_alone: bool) -> &'static str {
        let (world, key) = (&self.world, &victim.spec.key);
        let settings = |queue: usize| &world.queues[queue].config.settings;
        if ask.constraints().required_node.is_some() {
            assert!(victim.spec.priority <= ask.spec.priority, "{key} has a higher priority");
            return REQUIRED_NODE;
        }
        let leaf = settings(ask.owner.path[0]);
        assert!(world.partition().preemption_enabled && ask.spec.flags.allow_preempt_other);
        assert_ne!(settings(victim.owner.path[0]).preemption_policy, PreemptionPolicy::Disabled);
        let (own_side, far_side) =
            (below_common_ancestor(ask, victim), below_common_ancestor(victim, ask));
        if own_side.is_empty() {
            assert!(leaf.preempt_by_priority && victim.spec.application != ask.spec.application);
            assert!(victim.spec.priority < ask.spec.priority, "{key} has no lower priority");
            return INSIDE_A_LEAF;
        }
        let is_fence =
            |&queue: &usize| settings(queue).preemption_policy == PreemptionPolicy::Fence;
        assert!(!own_side.iter().any(is_fence), "{key} is beyond a fence");
        let priorities =
            (world.priority_above(victim, &far_side), world.priority_above(ask, &own_side));
        assert!(priorities.0 <= priorities.1, "{key} has a higher priority");
        assert!(
            !is_alone || after.is_within_guarantees(ask, ask.size, victim),
            "no guarantee covers the taking of {key}"
        );
        for queue in far_side {
            let (guaranteed, kept) = (world.queues[queue].guaranteed, after.allocated(queue));
            let keeps =
                |index: usize| guaranteed[index].is_some_and(|floor| kept.0[index] >= floor);
            assert!(
                !victim.size.overlaps(guaranteed) || victim.size.named().any(keeps),
                "{key} takes {} below its guarantee",
                world.queues[queue].config.path
            );
        }
        BETWEEN_QUEUES
    }

    /// How many asks like this one the victims make room for. `None` when the books
    /// cannot tell what would have been enough: members differ, or others hold room.
    fn copies_needed(&self, ask: &Ask, holds: [&Holds; 2]) -> Option<i64> {
        let copies =
            if self.is_placed_alone(ask) { 1 } else { self.uniform_gang(&ask.spec.application)?.1 };
        let only_its_own = holds.iter().all(|holds| {
            holds.owners.iter().all(|owner| *owner == ask.spec.application)
                && [Amounts::ZERO, ask.size.times(copies)].contains(&holds.quota)
        });
        let has_domain = self.world.apps[&ask.spec.application].spec.gang_topology.is_some();
        let has_places = self.rolling.iter().any(|id| self.world.apps.contains_key(id));
        (only_its_own && !has_domain && !has_places).then_some(copies)
    }

    fn check_needed(&self, ask: &Ask, copies: i64, unit: &[&Ask], victims: &[&Ask]) {
        let (world, need) = (self.world.after_releases(unit), ask.size.times(copies));
        let within_guarantees = victims.iter().all(|victim| {
            victim.owner.path == ask.owner.path
                || ask.constraints().required_node.is_some()
                || world.is_within_guarantees(ask, need, victim)
        });
        let enough = within_guarantees
            && world.quota_bars(&world.apps[&ask.spec.application], need).is_empty()
            && world.room_for(ask, &Holds::default()) >= copies;
        assert!(!enough, "{} could have been spared", unit[0].spec.key);
    }

    fn check_needed_for_quota(&self, unit: &[&Ask]) {
        let (world, size) = (self.world.after_releases(&[]), total(unit.iter().copied()));
        let needed = unit[0].owner.path.iter().any(|&index| {
            let queue = &world.queues[index];
            queue.config.settings.quota_preemption_delay.is_some()
                && !size.fits_under(queue.max, world.allocated(index))
        });
        assert!(
            needed && world.partition().quota_preemption_enabled,
            "{} could have been spared",
            unit[0].spec.key
        );
    }
}
