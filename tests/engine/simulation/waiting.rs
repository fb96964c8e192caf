//! Invariant 5: at rest, whatever waits has a reason that the books bear out.

use std::time::Duration;

use allot::engine::{ApplicationState, Engine, Reason, ReasonKind::*};
use allot::resource::Name;

use super::books::{Books, Holds};
use crate::model::{Amounts, App, Ask, Gate, World, total};

impl World {
    /// How many copies of an ask fit by size, on the nodes that suit it now.
    pub fn room_for(&self, ask: &Ask, holds: &Holds) -> i64 {
        let suitable = self.nodes.values().filter(|node| self.suits(ask, node));
        let copies = suitable.map(|node| {
            let free = self.free(node) - holds.on_nodes.get(&node.id).copied().unwrap_or_default();
            ask.size.named().map(|index| free.0[index] / ask.size.0[index]).min().unwrap().max(0)
        });
        copies.sum()
    }
}

impl Books {
    fn waiting_placeholders<'a>(&'a self, app: &'a App) -> impl Iterator<Item = &'a Ask> {
        self.world.pending_of(app).filter(|ask| ask.spec.flags.placeholder)
    }

    fn waits_as_a_gang(&self, app: &App) -> bool {
        self.gangs.get(&app.spec.id).is_some_and(|gang| gang.awaits_placement)
            && self.waiting_placeholders(app).next().is_some()
    }

    /// A member and their number, for a gang so simple that a greedy search cannot miss a fit.
    pub fn uniform_gang(&self, id: &Name) -> Option<(&Ask, i64)> {
        let app = &self.world.apps[id];
        let members: Vec<_> = self.waiting_placeholders(app).collect();
        let (first, count) = (*members.first()?, members.len() as i64);
        let is_simple = self.waits_as_a_gang(app)
            && self.world.placed_of(app).next().is_none()
            && first.size.times(count) == Amounts::of(&app.spec.placeholder_ask)
            && !first.minds_neighbours()
            && !app.spec.gang_topology.as_ref().is_some_and(|topology| topology.required)
            && members.iter().all(|it| (it.size, it.details()) == (first.size, first.details()));
        is_simple.then_some((first, count))
    }

    pub fn check_reasons(&mut self, engine: &mut Engine) {
        let mut seen = Vec::new();
        for ask in self.world.pending() {
            let (id, key) = (&ask.spec.application, &ask.spec.key);
            let reason = engine.explain(self.world.now, "default", id, Some(key)).unwrap().reason;
            // A real ask waits for a placeholder of its task group, and so for what holds that.
            let mut awaited = self.waiting_placeholders(&self.world.apps[id]).filter(|it| {
                !ask.spec.flags.placeholder && it.details().task_group == ask.details().task_group
            });
            let is_true = self.is_true(&reason, ask) || awaited.any(|it| self.is_true(&reason, it));
            assert!(is_true, "{key} waits for an untrue reason: {reason:?}");
            seen.push(reason.kind.as_str());
        }
        seen.into_iter().for_each(|kind| self.count(kind));
    }

    fn is_true(&self, reason: &Reason, ask: &Ask) -> bool {
        let (world, id) = (&self.world, &ask.spec.application);
        let app = &world.apps[id];
        let as_a_gang = self.waits_as_a_gang(app);
        let due = self.gangs.get(id).map(|gang| &gang.due).filter(|due| !due.is_empty());
        let placeholders = total(self.waiting_placeholders(app));
        let need = if as_a_gang { placeholders } else { ask.size };
        let has_domain = app.spec.gang_topology.as_ref().is_some_and(|it| it.required);
        let reserves_its_minimum = due.is_some()
            || !app.met_minimum && (self.holds.owners.contains(id) || self.holds.reservations > 0);
        let need = if reserves_its_minimum {
            need + world.missing(app) + total(world.pending_of(app))
        } else {
            need
        };
        let lacks_room = || match self.uniform_gang(id) {
            Some((member, count)) => world.room_for(member, &self.holds) < count,
            None => {
                as_a_gang
                    || reserves_its_minimum
                    || has_domain
                    || world.room_for(ask, &self.holds) == 0
            }
        };
        match reason.kind {
            NotWaiting | InLine | NoPlace | Held => false,
            Recovering => self.recovering,
            NeverAdmissible => app.gate == Gate::Gated && world.never_admissible(app),
            Gated => {
                app.gate == Gate::Gated
                    && (!world.passes_gate(app, |_| true) || self.may_be_claimed(app))
            }
            QueueMax | UserLimit | GroupLimit | MaxApplications => {
                world.quota_bars(app, need).contains(&reason.kind)
            }
            HeldForOthers => {
                let limits = world.quota_bars(app, need.times(1_000));
                let is_limited = limits.contains(&UserLimit) || limits.contains(&GroupLimit);
                let reservations = self.holds.reservations;
                let may_clash = world
                    .pending_of(app)
                    .any(|it| it.minds_neighbours() || !it.details().labels.is_empty());
                (self.holds.quota != Amounts::ZERO || !self.holds.owners.is_empty())
                    && (lacks_room() || !world.quota_bars(app, need + self.holds.quota).is_empty())
                    || self.may_be_claimed(app)
                    || may_clash && !self.holds.owners.is_empty()
                    || reservations > 0 && (is_limited || world.has_few_slots(app, reservations))
            }
            NoNode => !as_a_gang && lacks_room(),
            GangDoesNotFit => (as_a_gang || reserves_its_minimum) && lacks_room(),
            GangIncomplete => {
                let placed = world.placed_of(app).filter(|it| it.spec.flags.placeholder);
                let is_short = |(group, _)| self.is_short(app, group);
                as_a_gang
                    && !Amounts::of(&app.spec.placeholder_ask).fits_in(placeholders + total(placed))
                    || self.gangs.get(id).is_some_and(|gang| {
                        due.is_some()
                            && (gang.minimums.is_empty() || gang.minimums.iter().any(is_short))
                    })
            }
            AwaitingPlaceholder => {
                app.state == ApplicationState::Resuming
                    || world
                        .placed_of(app)
                        .any(|it| it.spec.flags.placeholder && it.releasing.is_some())
            }
            AwaitingPreemption => world.placed().any(|it| it.releasing.is_some()),
            BackingOff => {
                let is_recent = |at: &_| world.now.since(*at) < Duration::from_secs(60);
                let has_failed =
                    |it: &Ask| self.bind_failed_at.get(&it.spec.key).is_some_and(is_recent);
                // A gang that returns whole waits for each of its members.
                has_failed(ask)
                    || reason.summary.contains("its gang") && world.pending_of(app).any(has_failed)
            }
        }
    }

    /// Whether too few of a task group run or ask to make up its minimum.
    fn is_short(&self, app: &App, group: &Name) -> bool {
        let asks = self.world.placed_of(app).chain(self.world.pending_of(app));
        let members = asks.filter(|it| it.stays() && it.details().task_group == *group);
        members.count() < self.gangs[&app.spec.id].minimums[group]
    }

    /// Whether another gated application could have claimed the room at the gate.
    fn may_be_claimed(&self, app: &App) -> bool {
        self.world.apps.values().any(|other| {
            other.made != app.made
                && other.gate == Gate::Gated
                && !self.world.never_admissible(other)
        })
    }

    /// With nothing running and nothing left to happen, only work that cannot run may wait.
    pub fn check_stuck(&self) {
        let world = &self.world;
        assert_eq!(world.placed().next().map(|ask| &ask.spec.key), None, "it never ends");
        let is_promised = |app: &App| app.gate == Gate::Admitted && !app.met_minimum;
        for ask in world.pending() {
            let (id, key) = (&ask.spec.application, &ask.spec.key);
            let app = &world.apps[id];
            let could_run = |ask: &Ask, copies| {
                world.quota_bars(app, ask.size.times(copies)).is_empty()
                    && world.room_for(ask, &Holds::default()) >= copies
            };
            let stuck_for_nothing = if app.gate == Gate::Gated {
                !world.never_admissible(app) && !world.apps.values().any(is_promised)
            } else if self.waits_as_a_gang(app) {
                self.uniform_gang(id).is_some_and(|(member, count)| could_run(member, count))
            } else {
                self.gangs.get(id).is_none_or(|gang| gang.due.is_empty())
                    && app.spec.gang_topology.is_none()
                    && could_run(ask, 1)
            };
            assert!(!stuck_for_nothing, "{key} could run, and never will");
        }
    }
}
