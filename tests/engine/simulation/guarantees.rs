//! Invariant 7: covered work gets the room that it has a right to, and before others start in it.
//!
//! The books judge only plain asks, and only while nothing is held.

use std::time::Duration;

use allot::engine::{Engine, Time};

use super::books::Books;
use crate::model::rights::side;
use crate::model::{Ask, Gate, Node, World};

const NOT_OVERTAKEN: &str = "a start beside covered work";
const NOT_DEPRIVED: &str = "covered work that waits at rest";
pub const CHECKS: [&str; 2] = [NOT_OVERTAKEN, NOT_DEPRIVED];

impl Books {
    /// Nothing but room and quota decides about it.
    fn is_plain(&self, ask: &Ask) -> bool {
        let id = &ask.spec.application;
        !ask.spec.foreign
            && self.world.apps[id].met_minimum
            && ask.details().task_group.is_empty()
            && self.world.apps[id].spec.placeholder_ask.is_empty()
            && ask.details().instance.is_none()
            && ask.constraints().required_node.is_none()
            && !self.bind_failed_at.contains_key(&ask.spec.key)
    }

    fn is_undisturbed(&self) -> bool {
        self.rolling.is_empty()
            && self.world.apps.values().all(|app| app.gate != Gate::Gated)
            && self.world.asks.iter().all(|ask| ask.releasing.is_none())
    }

    fn covered_asks(&self) -> impl Iterator<Item = &Ask> {
        let is_covered =
            |ask: &&Ask| self.is_plain(ask) && self.world.would_cover(&ask.owner.path, ask.size);
        self.world.pending().filter(is_covered)
    }

    pub fn check_not_started_to_be_evicted(&mut self, key: &str) {
        let world = &self.world;
        let next = world.ask(key).filter(|ask| self.is_plain(ask) && self.is_undisturbed());
        let Some(next) = next else { return };
        let mut entitled = self
            .covered_asks()
            .filter(|ask| {
                world.may_reclaim(ask, next)
                    && world.would_cover(&side(ask, next), ask.size)
                    && !world.would_cover(&side(next, ask), next.size)
            })
            .peekable();
        let is_contested = entitled.peek().is_some();
        for ask in entitled {
            let can_start =
                world.quota_bars(&world.apps[&ask.spec.application], ask.size).is_empty()
                    && world.nodes.values().any(|node| world.fits(ask, node));
            assert!(!can_start, "{key} starts, only to be evicted for {}", ask.spec.key);
        }
        if is_contested {
            self.count(NOT_OVERTAKEN);
        }
    }

    /// A failed search is repeated within a second of a change, so one may still be due.
    pub fn check_reclaimed(&mut self, engine: &Engine) {
        let (world, soon) = (&self.world, self.world.now + Duration::from_secs(1));
        if self.recovering
            || !self.holds.is_empty()
            || !self.is_undisturbed()
            || engine.next_deadline().is_some_and(|at| at <= soon)
        {
            return;
        }
        // An ask's delay counts from its arrival at the latest, and it waits behind its equals.
        let newest = world.pending().map(|ask| ask.placed_at).max().unwrap_or(Time(0));
        let has_waited = |ask: &&Ask| {
            world.now.since(newest) >= world.leaf_of(&ask.owner).settings.preemption_delay
        };
        let mut checked = 0;
        for ask in self.covered_asks().filter(has_waited) {
            let could_reclaim = world.nodes.values().any(|node| self.could_reclaim(ask, node));
            assert!(!could_reclaim, "{} waits for room that it may take back", ask.spec.key);
            checked += 1;
        }
        (0..checked).for_each(|_| self.count(NOT_DEPRIVED));
    }

    /// Whether it would fit with one victim gone, or with all those of the node if none of them has a guarantee.
    fn could_reclaim(&self, ask: &Ask, node: &Node) -> bool {
        let before = &self.world;
        let is_victim = |victim: &&Ask| {
            let without = self.without(&[victim]);
            let least = before.leaf_of(&victim.owner).settings.preemption_min_runtime;
            before.now.since(victim.placed_at) >= least
                && victim.details().disruption_budgets.is_empty()
                && !self.refused_at.contains_key(&victim.spec.key)
                && before.may_reclaim(ask, victim)
                && before.would_cover(&side(ask, victim), ask.size)
                && !without.would_cover(&side(victim, ask), victim.size)
        };
        let victims: Vec<&Ask> =
            before.placed_on(node).filter(|it| self.is_plain(it)).filter(is_victim).collect();
        let has_none = |victim: &&Ask| {
            side(victim, ask).iter().all(|it| !victim.size.overlaps(before.queues[*it].guaranteed))
        };
        let mut sets = victims.iter().map(|it| vec![*it]).chain([victims
            .iter()
            .copied()
            .filter(has_none)
            .collect()]);
        let has_quota = before.quota_bars(&before.apps[&ask.spec.application], ask.size).is_empty();
        has_quota
            && before.suits(ask, node)
            && sets.any(|set| !ask.minds_neighbours() && self.without(&set).fits(ask, node))
    }

    fn without(&self, victims: &[&Ask]) -> World {
        let mut world = self.world.clone();
        world.asks.retain(|ask| victims.iter().all(|it| it.spec.key != ask.spec.key));
        world
    }
}
