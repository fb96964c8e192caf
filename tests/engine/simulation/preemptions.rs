//! Invariant 6: every victim was allowed, and none could have been spared.

use std::collections::BTreeMap;
use std::time::Duration;

use allot::engine::*;
use allot::resource::Name;

use super::books::{Books, Holds};
use crate::model::rights::side;
use crate::model::{Amounts, Ask, Gate, World, total};

const GUARANTEE: &str = "preemption for a guarantee";
const SHARE: &str = "preemption for a share";
const INSIDE_A_LEAF: &str = "preemption by priority inside a leaf";
const ACROSS_QUEUES: &str = "preemption by priority across queues";
const REQUIRED_NODE: &str = "preemption for a required node";
const QUOTA: &str = "preemption for quota";
const MINIMAL: &str = "preemption proven minimal";
const WHOLE_GANG: &str = "preemption of a whole gang";
const MOVE: &str = "a move";
pub const CHECKS: [&str; 9] = [
    MOVE,
    GUARANTEE,
    SHARE,
    INSIDE_A_LEAF,
    ACROSS_QUEUES,
    REQUIRED_NODE,
    QUOTA,
    MINIMAL,
    WHOLE_GANG,
];

/// The victims of one decision.
pub struct Preemption {
    pub beneficiary: Option<Subject>,
    victims: Vec<Name>,
    is_for_node: bool,
    /// The new node of each victim, if they move.
    places: Vec<Name>,
}

impl Preemption {
    pub fn new(event: &Event) -> Self {
        Self {
            beneficiary: event.beneficiary.clone(),
            victims: Vec::new(),
            places: Vec::new(),
            is_for_node: event.message.ends_with("requires this node"),
        }
    }

    pub fn add(&mut self, event: &Event) {
        self.victims.push(event.subject.key.clone());
        let place = event.message.strip_prefix("it moves to ").and_then(|it| it.split_once(','));
        self.places.extend(place.map(|(node, _)| node.into()));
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
    pub fn after_releases(&self, spared: &[&Ask]) -> Self {
        let mut world = self.clone();
        world.asks.retain(|ask| ask.stays() || spared.iter().any(|it| it.spec.key == ask.spec.key));
        world
    }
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
        if !preemption.places.is_empty() {
            return self.check_moves(preemption);
        }
        let world = &self.world;
        let victims: Vec<_> =
            preemption.victims.iter().map(|key| world.ask(key).unwrap()).collect();
        let units = self.units(&victims);
        let whole = self.gangs_taken_whole(&victims);
        let mut checks = vec![WHOLE_GANG; whole.len()];
        if let Some(beneficiary) = &preemption.beneficiary {
            let ask = world.ask(&beneficiary.key);
            let members = world.pending_of(&world.apps[&beneficiary.application]);
            let members = members.filter(|ask| ask.spec.flags.allow_preempt_other);
            // Without a key it is for asks that start together, such as placeholders beside loose asks.
            let rank = |ask: &&Ask| (!self.is_placed_alone(ask), ask.spec.priority);
            let ask = ask.or_else(|| members.max_by_key(rank));
            let (ask, after) = (ask.unwrap(), world.after_releases(&[]));
            let is_alone = self.is_placed_alone(ask);
            checks.extend(
                victims.iter().map(|victim| self.check_victim(ask, victim, is_alone, preemption)),
            );
            if !preemption.is_for_node {
                check_uncovered(ask, units.clone(), after);
            }
            let needed = self.copies_needed(ask, [holds_before, &self.holds]);
            let has_held = whole.keys().any(|id| self.may_have_held_unseen(id, preemption));
            if let Some((ask, copies)) = needed.filter(|_| !has_held) {
                units.iter().for_each(|unit| self.check_needed(ask, copies, unit));
                checks.push(MINIMAL);
            }
        } else {
            units.iter().for_each(|unit| self.check_needed_for_quota(unit));
            checks.push(QUOTA);
        }
        checks.into_iter().for_each(|check| self.count(check));
        whole.into_iter().for_each(|(id, due)| self.gangs.get_mut(&id).unwrap().due = due);
    }

    /// Only willing work moves, within the limit, each to another node that is kept for it.
    fn check_moves(&mut self, Preemption { victims, places, .. }: &Preemption) {
        let (mut after, now) = (self.world.after_releases(&[]), self.world.now);
        for (key, place) in victims.iter().zip(places) {
            let victim = self.world.ask(key).unwrap();
            let flags = victim.spec.flags;
            assert!(flags.allow_preempt_self && !flags.originator, "{key} is unwilling");
            assert!(!self.gangs.contains_key(&victim.spec.application), "{key} is in a gang");
            assert_ne!(victim.node.as_ref(), Some(place));
            assert!(after.fits(victim, &after.nodes[place]), "{key} does not fit {place}");
            assert!(self.holds.owners.contains(&victim.spec.application), "{key} has no place");
            after.asks.push(Ask { node: Some(place.clone()), ..victim.clone() });
            self.moved_at.push(now);
        }
        let recent = self.moved_at.iter().filter(|at| now.since(**at).as_secs() < 3_600).count();
        let properties = self.world.partition().root.settings.partition.as_ref();
        assert!(recent <= properties.unwrap().moves_per_hour as usize, "too many moves");
        self.count(MOVE);
    }

    fn staying<'a>(&'a self, id: &Name) -> impl Iterator<Item = &'a Ask> {
        self.world.placed_of(&self.world.apps[id]).filter(|ask| ask.stays())
    }

    fn has_any_left(&self, id: &Name) -> bool {
        self.staying(id).any(|ask| ask.releasing.is_none())
    }

    /// Invariant 4. Returns each gang that has nothing left, with how many of each task group must return.
    fn gangs_taken_whole(&self, victims: &[&Ask]) -> BTreeMap<Name, BTreeMap<Name, usize>> {
        let mut whole = BTreeMap::new();
        for victim in victims {
            let (id, group) = (&victim.spec.application, &victim.details().task_group);
            let Some(gang) = self.gangs.get(id) else { continue };
            let minimum = gang.minimums.get(group).unwrap_or(&0);
            let is_member =
                |ask: &&Ask| (&ask.spec.application, &ask.details().task_group) == (id, group);
            if self.has_any_left(id) {
                assert!(
                    self.staying(id).filter(is_member).count() >= *minimum,
                    "{group} of {id} is under its minimum"
                );
            } else {
                let lost = victims.iter().copied().filter(is_member).count();
                whole
                    .entry(id.clone())
                    .or_insert_with(BTreeMap::new)
                    .insert(group.clone(), lost.min(*minimum));
            }
        }
        whole
    }

    /// Splits victims into what could be spared on its own: a gang that goes whole is one.
    fn units<'a>(&self, victims: &[&'a Ask]) -> Vec<Vec<&'a Ask>> {
        let mut units: BTreeMap<&Name, Vec<&Ask>> = BTreeMap::new();
        for &victim in victims {
            let id = &victim.spec.application;
            let is_whole = self.gangs.contains_key(id) && !self.has_any_left(id);
            units.entry(if is_whole { id } else { &victim.spec.key }).or_default().push(victim);
        }
        units.into_values().collect()
    }

    /// False for an ask that preempts together with the rest of a gang or a minimum.
    fn is_placed_alone(&self, ask: &Ask) -> bool {
        let id = &ask.spec.application;
        let is_returning =
            self.gangs.get(id).is_some_and(|gang| gang.due.values().any(|due| *due > 0));
        !ask.spec.flags.placeholder && !is_returning && self.world.apps[id].met_minimum
    }

    fn check_victim(
        &self,
        ask: &Ask,
        victim: &Ask,
        is_alone: bool,
        preemption: &Preemption,
    ) -> &'static str {
        let (world, key) = (&self.world, &victim.spec.key);
        if preemption.is_for_node {
            assert!(victim.spec.priority <= ask.spec.priority, "{key} has a higher priority");
            return REQUIRED_NODE;
        }
        // Its own victims do not count toward its being covered.
        let taken: Vec<_> = preemption.victims.iter().map(|key| world.ask(key).unwrap()).collect();
        let is_covered =
            !is_alone || world.after_releases(&taken).would_cover(&side(ask, victim), ask.size);
        match world.may_reclaim(ask, victim) {
            true if is_covered => GUARANTEE,
            true if world.leaf_of(&ask.owner).settings.reclaims_share => SHARE,
            _ => {
                assert!(world.outranks(ask, victim), "there is no ground to take {key}");
                if ask.owner.path == victim.owner.path { INSIDE_A_LEAF } else { ACROSS_QUEUES }
            }
        }
    }

    /// The ask that the victims make room for, and how many like it. `None` when the books
    /// cannot tell what would have been enough: members differ, or others hold room.
    fn copies_needed<'a>(&'a self, ask: &'a Ask, holds: [&Holds; 2]) -> Option<(&'a Ask, i64)> {
        let (ask, copies) = if self.is_placed_alone(ask) {
            (ask, 1)
        } else {
            self.uniform_gang(&ask.spec.application)?
        };
        let only_its_own = holds.iter().all(|holds| {
            holds.owners.iter().all(|owner| *owner == ask.spec.application)
                && [Amounts::ZERO, ask.size.times(copies)].contains(&holds.quota)
        });
        let has_domain = self.world.apps[&ask.spec.application].spec.gang_topology.is_some();
        let has_places = self.rolling.iter().any(|id| self.world.apps.contains_key(id));
        (only_its_own && !has_domain && !has_places).then_some((ask, copies))
    }

    /// Room that is coming free is held without an event, and a gang's eviction ends that hold.
    fn may_have_held_unseen(&self, gang: &Name, preemption: &Preemption) -> bool {
        let is_going =
            |it: &Ask| it.releasing.is_some() && !preemption.victims.contains(&it.spec.key);
        let mut pending = self.world.pending_of(&self.world.apps[gang]);
        pending.any(|it| it.spec.flags.allow_preempt_other) && self.world.placed().any(is_going)
    }

    fn check_needed(&self, ask: &Ask, copies: i64, unit: &[&Ask]) {
        let (world, need) = (self.world.after_releases(unit), ask.size.times(copies));
        let app = &world.apps[&ask.spec.application];
        // At the gate it needs quota for all of its minimum, which may be more than its gang.
        let need =
            if app.gate == Gate::Gated { need + world.missing(app).beyond(need) } else { need };
        let enough = world.quota_bars(app, need).is_empty()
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

/// There is an order in which no victim is covered when its turn comes. It is found from its end.
fn check_uncovered(ask: &Ask, mut units: Vec<Vec<&Ask>>, mut world: World) {
    while !units.is_empty() {
        let is_uncovered =
            |unit: &Vec<&Ask>| !world.would_cover(&side(unit[0], ask), total(unit.iter().copied()));
        let last = units.iter().position(is_uncovered);
        let last = last.unwrap_or_else(|| panic!("{} is covered", units[0][0].spec.key));
        world.asks.extend(units.swap_remove(last).into_iter().cloned());
    }
}
