//! The specification as a scheduler that sorts everything and scans everything.

use std::cmp::Reverse;
use std::time::Duration;

use allot::config::{NodePolicy, SortPolicy};
use allot::engine::{ApplicationState::*, Command, Time};
use allot::resource::Name;

use crate::model::*;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Admit { application: Name },
    Place { key: Name, node: Name },
}

pub struct Naive {
    pub world: World,
    pub let_through: u64,
    pub lapsed: u64,
    /// Until a selector names them, labels do not make asks differ.
    pub labels_matter: bool,
}

/// Smaller keys go first. Every integer in a key is exact as a float.
fn sorted<T>(items: impl Iterator<Item = T>, key: impl Fn(&T) -> Vec<f64>) -> Vec<T> {
    let mut keyed: Vec<_> = items.map(|item| (key(&item), item)).collect();
    keyed.sort_by(|a, b| a.0.partial_cmp(&b.0).unwrap());
    keyed.into_iter().map(|(_, item)| item).collect()
}

impl World {
    fn children(&self, queue: usize) -> impl Iterator<Item = usize> + '_ {
        (0..self.queues.len()).filter(move |&child| self.queues[child].parent == Some(queue))
    }

    fn apps_in(&self, leaf: usize) -> impl Iterator<Item = &App> {
        self.apps.values().filter(move |app| app.owner.path[0] == leaf)
    }

    fn app_priority(&self, app: &App) -> Option<i32> {
        self.pending_of(app).map(|ask| ask.spec.priority).max()
    }

    /// Only what could run on the empty cluster counts.
    fn lent_priority(&self, app: &App) -> Option<i32> {
        let mut gates =
            app.owner.path.iter().filter(|queue| **queue != 0 || !self.nodes.is_empty());
        let is_admissible =
            app.gate != Gate::Gated || gates.all(|queue| self.could_pass(app, *queue));
        let could_run = |ask: &&Ask| {
            let has_home = |node| self.suits_if_empty(ask, node) && ask.size.fits_in(node.capacity);
            is_admissible
                && (self.nodes.is_empty() || self.nodes.values().any(has_home))
                && !self.is_above_a_max(app, ask.size)
        };
        self.pending_of(app).filter(could_run).map(|ask| ask.spec.priority).max()
    }

    pub fn queue_priority(&self, queue: usize) -> Option<i32> {
        let children = self.children(queue).filter_map(|child| self.queue_priority(child));
        let apps = self.apps_in(queue).filter_map(|app| self.lent_priority(app));
        let (highest, settings) =
            (children.chain(apps).max()?, &self.queues[queue].config.settings);
        Some(settings.priority_offset.saturating_add(if settings.priority_fence {
            0
        } else {
            highest
        }))
    }

    fn divisors(&self, queue: usize) -> Amounts {
        Amounts(std::array::from_fn(|index| {
            let max = self.path_from(queue).find_map(|above| self.queues[above].max[index]);
            self.queues[queue].guaranteed[index].or(max).unwrap_or(self.capacity().0[index])
        }))
    }

    /// Every application below a queue, in scheduling order.
    pub fn order(&self, queue: usize) -> Vec<&App> {
        let settings = &self.queues[queue].config.settings;
        let with_priority = |priority: Option<i32>, mut key: Vec<f64>, place_if_disabled| {
            let place = if settings.sort_by_priority { 0 } else { place_if_disabled };
            key.insert(place, -f64::from(priority.unwrap_or(i32::MIN)));
            key
        };
        let children = sorted(self.children(queue), |&child| {
            let share = self.allocated(child).ratios(self.divisors(child))[0];
            let pending = total(self.pending().filter(|ask| ask.is_under(child)));
            let key =
                vec![share, -pending.ratios(self.capacity())[0], self.queues[child].made as f64];
            with_priority(self.queue_priority(child), key, 1)
        });
        let apps = sorted(self.apps_in(queue), |app| {
            let (age, made) = ((app.age.0 / 1_000) as f64, app.made as f64);
            if settings.sort_policy == SortPolicy::Fifo {
                return with_priority(self.app_priority(app), vec![age, made], 1);
            }
            let [first, second, third] = total(self.placed_of(app)).ratios(self.divisors(queue));
            with_priority(self.app_priority(app), vec![first, second, third, age, made], 3)
        });
        children.into_iter().flat_map(|child| self.order(child)).chain(apps).collect()
    }

    pub fn asks_in_order<'a>(&'a self, app: &'a App) -> Vec<&'a Ask> {
        let mut asks: Vec<_> = self.pending_of(app).collect();
        asks.sort_by_key(|ask| (Reverse(ask.spec.priority), ask.created));
        asks
    }

    fn usage(&self, node: &Node) -> i64 {
        let used = total(self.placed_on(node));
        let (mut sum, mut weights) = (0.0, 0.0);
        for index in node.capacity.named() {
            let weight = self.partition().resource_weights.get(RESOURCES[index]).unwrap_or(&0.0);
            sum += weight * used.0[index] as f64 / node.capacity.0[index] as f64;
            weights += weight;
        }
        if weights == 0.0 { 0 } else { (sum / weights * 1e9).round() as i64 }
    }

    fn best_node(&self, ask: &Ask, packs: bool) -> Option<&Node> {
        let sign = if self.partition().node_policy.unwrap_or_default() == NodePolicy::Fair && !packs
        {
            1
        } else {
            -1
        };
        let fitting = self.nodes.values().filter(|node| self.fits(ask, node));
        fitting.min_by_key(|node| (self.distaste(ask, node), sign * self.usage(node), &node.id))
    }

    fn placement(&self, app: &App, ask: &Ask, packs: bool) -> Option<Action> {
        let node =
            self.best_node(ask, packs).filter(|_| self.quota_bars(app, ask.size).is_empty())?;
        Some(Action::Place { key: ask.spec.key.clone(), node: node.id.clone() })
    }

    /// The admission and placements that start a gated application whole.
    fn let_through(&self, app: &App, labels_matter: bool) -> Option<Vec<Action>> {
        let mut missing = self.missing(app);
        let schedulable = self.nodes.values().filter(|node| node.schedulable);
        let free = schedulable.map(|node| self.free(node).beyond(Amounts::ZERO)).sum();
        let has_room = missing.fits_in(free);
        let allowed = self.quota_bars(app, missing).is_empty()
            && self.passes_gate(app, |other| self.pending_of(other).next().is_none());
        let mut needed = self.asks_in_order(app);
        needed.retain(|ask| {
            let before = missing;
            missing = missing.beyond(ask.size);
            missing != before
        });
        // A required node may be a drained one, whose room is not in the sum.
        let has_room = has_room || needed.iter().any(|it| it.constraints().required_node.is_some());
        if !allowed || !has_room || needed.is_empty() {
            return None;
        }
        let mut runs: Vec<Vec<&Ask>> = Vec::new();
        for ask in needed {
            let is_alike = |other: &Ask| {
                (other.size, other.constraints()) == (ask.size, ask.constraints())
                    && (!labels_matter || other.details().labels == ask.details().labels)
            };
            match runs.iter_mut().find(|run| is_alike(run[0])) {
                Some(run) => run.push(ask),
                None => runs.push(vec![ask]),
            }
        }
        let runs = sorted(runs.into_iter(), |run| vec![-run[0].size.ratios(self.capacity())[0]]);
        let mut moved = runs.clone();
        let seated = self.seat(app, &runs, false).or_else(|_| self.seat(app, &runs, true));
        let seated = seated.or_else(|failed| {
            match failed {
                0 => moved.rotate_left(1),
                _ => moved[..=failed].rotate_right(1),
            }
            self.seat(app, &moved, true)
        });
        let mut actions = vec![Action::Admit { application: app.spec.id.clone() }];
        actions.extend(self.announce(&runs, &seated.ok()?));
        Some(actions)
    }

    /// One pass of the greedy search. The error is the run that found no node.
    fn seat(&self, app: &App, runs: &[Vec<&Ask>], packs: bool) -> Result<Vec<Action>, usize> {
        let (mut trial, mut actions) = (self.clone(), Vec::new());
        for (index, run) in runs.iter().enumerate() {
            for ask in run {
                let action = trial.placement(app, ask, packs).ok_or(index)?;
                if let Action::Place { key, node } = &action {
                    trial.place(key, node);
                }
                actions.push(action);
            }
        }
        Ok(actions)
    }

    /// The largest first, unless a constraint holds only with one run moved to the front or the end.
    fn announce(&self, runs: &[Vec<&Ask>], seated: &[Action]) -> Vec<Action> {
        let mut orders = vec![runs.to_vec(); runs.len() + 1];
        (1..runs.len()).for_each(|index| orders[index][..=index].rotate_right(1));
        orders[runs.len()].rotate_left(1);
        let in_order = |order: Vec<Vec<&Ask>>| {
            let mut trial = self.clone();
            let announce = |ask: &Ask| {
                seated.iter().find_map(|action| match action {
                    Action::Place { key, node }
                        if *key == ask.spec.key && trial.suits(ask, &trial.nodes[node]) =>
                    {
                        trial.place(key, node);
                        Some(action.clone())
                    }
                    _ => None,
                })
            };
            order.concat().into_iter().map(announce).collect()
        };
        orders.into_iter().find_map(in_order).unwrap()
    }
}

impl Naive {
    pub fn handle(&mut self, command: &Command) {
        self.world.apply(command);
        self.labels_matter |= self.world.asks.iter().any(|ask| {
            let it = ask.constraints();
            it.affinity.len() + it.anti_affinity.len() + it.spread.len() + it.peer_preferences.len()
                > 0
        });
        self.update_applications();
    }

    /// Does the most urgent thing, and returns it. Nothing means that it is at rest.
    pub fn step(&mut self) -> Vec<Action> {
        let world = &self.world;
        let order = world.order(0);
        let advance = |app: &&App| match app.gate {
            Gate::Admitted => world
                .asks_in_order(app)
                .into_iter()
                .find_map(|ask| world.placement(app, ask, false)),
            Gate::Gated if world.passes_gate(app, |_| true) => {
                Some(Action::Admit { application: app.spec.id.clone() })
            }
            _ => None,
        };
        let mut gated = order.iter().filter(|app| app.gate == Gate::Gated);
        let actions = match order.iter().find_map(advance) {
            Some(action) => vec![action],
            None => {
                gated.find_map(|app| world.let_through(app, self.labels_matter)).unwrap_or_default()
            }
        };
        self.let_through += u64::from(actions.len() > 1);
        for action in &actions {
            match action {
                Action::Admit { application } => self.world.set_gate(application, Gate::Admitted),
                Action::Place { key, node } => self.world.place(key, node),
            }
        }
        self.update_applications();
        actions
    }

    fn lapses_at(&self, app: &App) -> Option<Time> {
        Some(app.idle_since? + self.world.leaf_of(&app.owner).settings.admission_timeout)
    }

    fn completes_at(app: &App) -> Option<Time> {
        (app.state == Completing).then(|| app.state_since + Duration::from_secs(30))
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let apps = self.world.apps.values();
        apps.flat_map(|app| [self.lapses_at(app), Self::completes_at(app)]).flatten().min()
    }

    pub fn fire_timers(&mut self) {
        for id in self.world.app_ids() {
            let app = &self.world.apps[&id];
            let is_due = |deadline: Option<Time>| deadline.is_some_and(|at| at <= self.world.now);
            if is_due(Self::completes_at(app)) {
                self.world.remove_app(&id);
            } else if is_due(self.lapses_at(app)) {
                self.lapsed += 1;
                self.world.set_gate(&id, Gate::Lapsed);
                self.world.refresh(&id);
            }
        }
    }

    fn update_applications(&mut self) {
        for id in self.world.app_ids() {
            let app = &self.world.apps[&id];
            let runs = self.world.placed_of(app).next().is_some();
            let waits = self.world.pending_of(app).next().is_some();
            let state = match app.state {
                _ if runs => Running,
                New if waits => Accepted,
                Completing if waits => Running,
                Accepted | Running if !waits => Completing,
                unchanged => unchanged,
            };
            if state != app.state {
                self.world.set_state(&id, state);
            }
            self.world.refresh(&id);
        }
    }
}
