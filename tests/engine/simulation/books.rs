//! Books each command and decision, and checks invariants 1 to 4 on the way.

use std::collections::{BTreeMap, BTreeSet};

use allot::engine::*;
use allot::resource::Name;

use super::Coverage;
use super::preemptions::Preemption;
use crate::model::{Amounts, Ask, Gate, World, total};

pub const RETURNED: &str = "an evicted gang returned whole";

pub struct Books {
    pub world: World,
    pub gangs: BTreeMap<Name, Gang>,
    /// What each allows, and the victims since the shim said so.
    pub budgets: BTreeMap<Name, (usize, BTreeSet<Name>)>,
    pub refused_at: BTreeMap<Name, Time>,
    pub bind_failed_at: BTreeMap<Name, Time>,
    pub moved_at: Vec<Time>,
    pub recovering: bool,
    /// Applications that have asked for a place.
    pub rolling: BTreeSet<Name>,
    /// As of the end of the latest step.
    pub holds: Holds,
    pub coverage: Coverage,
    /// Placeholders just given up, whose room a real ask may take unchecked.
    replaced: Vec<Ask>,
    /// The real ask that each placeholder was released for.
    successors: BTreeMap<Name, Name>,
    /// Placeholders lost with a node. The first stop of each is taken for the shim's echo.
    echoes: BTreeSet<Name>,
}

#[derive(Default)]
pub struct Gang {
    /// Its next placeholders must be allocated all at once.
    pub awaits_placement: bool,
    pub started: bool,
    /// How many placeholders of each task group were placed together.
    pub minimums: BTreeMap<Name, usize>,
    /// After it was evicted whole, how many of each must start together.
    pub due: BTreeMap<Name, usize>,
    lost_a_node: bool,
    /// Placeholders that have gone, and may wait again after the loss of a node.
    former: Vec<Ask>,
}

/// What the engine says that it keeps for reservations and preemptions.
#[derive(Clone, Default)]
pub struct Holds {
    pub on_nodes: BTreeMap<Name, Amounts>,
    pub owners: BTreeSet<Name>,
    /// The most at any queue. What is held under a user's or group's limit is not shown.
    pub quota: Amounts,
    pub reservations: usize,
}

impl Holds {
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty() && self.quota == Amounts::ZERO && self.reservations == 0
    }
}

impl Books {
    pub fn new(world: World) -> Self {
        Self {
            world,
            gangs: BTreeMap::new(),
            budgets: BTreeMap::new(),
            refused_at: BTreeMap::new(),
            bind_failed_at: BTreeMap::new(),
            moved_at: Vec::new(),
            recovering: false,
            rolling: BTreeSet::new(),
            holds: Holds::default(),
            coverage: Coverage::new(),
            replaced: Vec::new(),
            successors: BTreeMap::new(),
            echoes: BTreeSet::new(),
        }
    }

    pub fn count(&mut self, name: &'static str) {
        *self.coverage.entry(name).or_default() += 1;
    }

    pub fn record_command(&mut self, command: &Command) {
        let now = self.world.now;
        match command {
            Command::AddApplication(spec)
                if !spec.placeholder_ask.is_empty() && !self.world.apps.contains_key(&spec.id) =>
            {
                self.gangs
                    .insert(spec.id.clone(), Gang { awaits_placement: true, ..Gang::default() });
            }
            Command::Ask(spec) if spec.node.is_some() => {
                let is_new = self.world.ask(&spec.key).is_none_or(|ask| ask.node.is_none());
                if let Some(gang) = self.gangs.get_mut(&spec.application).filter(|_| is_new) {
                    gang.started |= !spec.flags.placeholder;
                }
            }
            Command::Ask(spec) if spec.flags.placeholder && self.world.ask(&spec.key).is_none() => {
                let app = &self.world.apps[&spec.application];

                let has_lost_its_successor = |it: &Ask| {
                    let real = it.releasing.and(self.successors.get(&it.spec.key));
                    real.is_some_and(|real| self.world.ask(real).is_none())
                };
                let starts_over =
                    self.world.placed_of(app).all(|it| !it.stays() || has_lost_its_successor(it))
                        && !self.world.pending_of(app).any(|ask| ask.spec.flags.placeholder);
                if let Some(gang) = self.gangs.get_mut(&spec.application).filter(|_| starts_over) {
                    (gang.awaits_placement, gang.started) = (true, false);
                    (gang.minimums, gang.due) = Default::default();
                }
            }
            Command::Node(node) if node.action == NodeAction::Remove => {
                for lost in self.world.placed_on(&self.world.nodes[&node.id]) {
                    if let Some(gang) = self.gangs.get_mut(&lost.spec.application) {
                        gang.lost_a_node = true;
                        self.echoes
                            .extend(lost.spec.flags.placeholder.then(|| lost.spec.key.clone()));
                        gang.former.extend(lost.spec.flags.placeholder.then(|| lost.clone()));
                    }
                }
            }
            Command::Release(release) => {
                match (release.termination, self.world.ask(&release.key)) {
                    (Termination::SchedulingFailed, _) => {
                        self.bind_failed_at.insert(release.key.clone(), now);
                        self.refused_at.remove(&release.key);
                    }
                    (Termination::Stopped, _) if self.echoes.remove(&release.key) => return,
                    (Termination::Stopped, None) => {}
                    (Termination::Stopped, Some(ask)) if ask.releasing.is_none() => {}
                    (_, Some(ask)) if ask.releasing == Some(Termination::PlaceholderReplaced) => {
                        self.replaced.push(ask.clone());
                    }
                    (_, Some(ask)) if ask.releasing.is_some() => {
                        if let Some(gang) = self.gangs.get_mut(&release.application) {
                            gang.former.extend(ask.spec.flags.placeholder.then(|| ask.clone()));
                        }
                    }
                    // A repeated confirmation.
                    _ => return,
                }
            }
            Command::RefuseRelease(release) => {
                self.refused_at.insert(release.key.clone(), now);
                let victim = self.world.ask_mut(&release.key).unwrap();
                victim.releasing = None;
                for name in &victim.details().disruption_budgets {
                    self.budgets
                        .entry(name.clone())
                        .and_modify(|(_, gone)| _ = gone.remove(&release.key));
                }
                // A gang that runs on in full has nothing to return to.
                let staying = |group: &Name| {
                    let members = self.world.placed_of(&self.world.apps[&release.application]);
                    members.filter(|it| it.stays() && it.details().task_group == *group).count()
                };
                let gang = self.gangs.get_mut(&release.application);
                if let Some(gang) =
                    gang.filter(|it| it.due.iter().all(|(group, due)| staying(group) >= *due))
                {
                    gang.due.values_mut().for_each(|due| *due = 0);
                }
            }
            Command::SetDisruptionBudget { name, allowed } => {
                self.budgets.remove(name);
                self.budgets.extend(
                    allowed.map(|allowed| (name.clone(), (allowed as usize, BTreeSet::new()))),
                );
            }
            Command::KeepPlace(spec) => _ = self.rolling.insert(spec.application.clone()),
            Command::BeginRecovery => self.recovering = true,
            Command::FinishRecovery => self.recovering = false,
            _ => {}
        }
        self.world.apply(command);
        self.world.app_ids().iter().for_each(|id| self.world.refresh(id));
    }

    /// Books the decisions of one step, and then compares the engine's views with the books.
    pub fn record_step(&mut self, decisions: &[Decision], engine: &Engine) {
        let nodes = engine.nodes("default", PageRequest::ALL).unwrap().items;
        let queues = engine.queues("default", PageRequest::ALL).unwrap().items;
        let holds = Holds {
            on_nodes: nodes.iter().map(|node| (node.id.clone(), Amounts::of(&node.held))).collect(),
            owners: nodes.iter().flat_map(|node| node.held_for.clone()).collect(),
            quota: queues
                .iter()
                .map(|queue| Amounts::of(&queue.held))
                .fold(Amounts::ZERO, |most, held| most + held.beyond(most)),
            reservations: engine.partitions()[0].reservations,
        };
        let mut holds_before = std::mem::replace(&mut self.holds, holds);

        let mut preemption: Option<Preemption> = None;
        let (mut served, mut returned) = (BTreeSet::new(), Vec::new());
        let may_hold = |it: &Decision| matches!(it, Decision::Event(event) if [EventKind::Reserved, EventKind::Preempted].contains(&event.kind));
        let nothing_is_held =
            holds_before.is_empty() && self.holds.is_empty() && !decisions.iter().any(may_hold);
        for decision in decisions {
            if let Some(done) = preemption.take_if(|it| it.ends_before(decision)) {
                self.check_preemption(&done, &holds_before);
                // Its room is held from here on, even if that ends within the step.
                holds_before.owners.extend(done.beneficiary.map(|it| it.application));
            }
            match decision {
                Decision::Allocated(allocation) if allocation.waited.is_some() => {
                    if nothing_is_held {
                        self.check_not_started_to_be_evicted(&allocation.key);
                    }
                    let (id, replaced) = (&allocation.application, self.replaced.len());
                    self.record_allocation(allocation);
                    if let Some(gang) = self.gangs.get_mut(id).filter(|_| {
                        self.replaced.len() == replaced && !allocation.task_group.is_empty()
                    }) {
                        returned.push((id, std::mem::take(&mut gang.due)));
                    }
                    served.insert((&allocation.application, allocation.flags.placeholder));
                }
                Decision::Allocated(echo) => {
                    assert_eq!(self.world.ask(&echo.key).unwrap().node.as_ref(), Some(&echo.node));
                }
                Decision::Released(release) => self.record_release(release),
                Decision::ApplicationUpdated { id, state, .. } => self.record_state(id, *state),
                Decision::Event(event) => {
                    self.record_event(event);
                    if event.kind == EventKind::Preempted {
                        preemption.get_or_insert_with(|| Preemption::new(event)).add(event);
                    }
                }
                _ => {}
            }
        }
        if let Some(done) = preemption {
            self.check_preemption(&done, &holds_before);
        }
        for (id, got_placeholders) in served {
            self.check_served(id, got_placeholders);
        }
        returned.into_iter().for_each(|(id, due)| self.check_returned(id, due));
        self.compare_asks(engine);
        self.compare_totals(&nodes, &queues);
        assert_eq!(engine.audit(), [""; 0]);
    }

    pub fn come_to_rest(&mut self) {
        self.replaced.clear();
    }

    /// Invariants 1 and 3.
    fn record_allocation(&mut self, allocation: &Allocation) {
        let Allocation { key, application, node, .. } = allocation;
        assert!(!self.recovering, "{key} was placed during recovery");
        if self.world.ask(key).is_none() {
            self.revive(application, key);
        }
        let world = &self.world;
        let (ask, app) = (world.ask(key).unwrap(), &world.apps[application]);
        assert_eq!(ask.node, None, "{key} was allocated twice");
        assert_eq!(Amounts::of(&allocation.resources), ask.size);
        assert!(world.suits(ask, &world.nodes[node]), "{node} does not suit {key}");

        let replaces = |placeholder: &Ask| {
            (&placeholder.spec.application, &placeholder.details().task_group)
                == (application, &allocation.task_group)
                && placeholder.node.as_ref() == Some(node)
                && ask.size.fits_in(placeholder.size)
        };
        if let Some(index) = self.replaced.iter().position(replaces) {
            self.replaced.remove(index);
        } else {
            assert!(ask.size.fits_in(world.free(&world.nodes[node])), "{key} overfills {node}");
            assert_eq!(world.quota_bars(app, ask.size), [], "{key} is over its quota");
        }
        if let Some(gang) = self.gangs.get_mut(application).filter(|_| !ask.spec.flags.placeholder)
        {
            gang.started = true;
        }
        self.world.place(key, node);
        self.world.refresh(application);
    }

    /// Invariant 4, and that nothing slips past the gate.
    fn check_served(&mut self, id: &Name, got_placeholders: bool) {
        let app = &self.world.apps[id];
        assert!(
            app.gate == Gate::Admitted || !got_placeholders && self.gangs.contains_key(id),
            "{id} is gated"
        );
        if let Some(gang) = self.gangs.get_mut(id).filter(|_| got_placeholders) {
            let whole =
                Amounts::of(&app.spec.placeholder_ask).fits_in(total(self.world.placed_of(app)));
            assert!(whole || !gang.awaits_placement, "a part of gang {id} was placed");
            gang.awaits_placement = false;
        }
    }

    fn check_returned(&mut self, id: &Name, due: BTreeMap<Name, usize>) {
        for (group, due) in due {
            let is_back = |ask: &&Ask| {
                (ask.stays() || ask.placed_at == self.world.now)
                    && ask.details().task_group == group
            };
            let back = self.world.placed_of(&self.world.apps[id]).filter(is_back).count();
            assert!(back >= due, "a part of gang {id} has returned");
            self.count(RETURNED);
        }
    }

    fn revive(&mut self, application: &Name, key: &Name) {
        let gang = self.gangs.get(application).filter(|gang| gang.lost_a_node);
        let former = gang.and_then(|gang| gang.former.iter().find(|ask| ask.spec.key == *key));
        let former = former.unwrap_or_else(|| panic!("nobody asked for {key}"));
        let owner = self.world.apps[application].owner.clone();
        self.world.asks.push(Ask { owner, node: None, releasing: None, ..former.clone() });
        self.world.refresh(application);
    }

    fn record_release(&mut self, release: &Release) {
        if let Some(real) = release.message.strip_prefix("replaced by ") {
            self.successors.insert(release.key.clone(), real.into());
        }
        let ask = self.world.ask_mut(&release.key);
        match (release.termination, ask) {
            (Termination::Stopped, ask) => assert!(ask.is_none(), "{} was stopped", release.key),
            // Its event books it, and the views show if that is missing.
            (Termination::Preempted, _) => {}
            (termination, Some(ask)) if ask.node.is_some() => ask.releasing = Some(termination),
            _ => self.world.asks.retain(|ask| ask.spec.key != release.key),
        }
        self.world.refresh(&release.application);
    }

    fn record_state(&mut self, id: &Name, state: ApplicationState) {
        let Some(app) = self.world.apps.get(id) else { return };
        if let ApplicationState::Completed | ApplicationState::Failed = state {
            assert_eq!(self.world.placed_of(app).count(), 0, "{id} ended with allocations");
            return self.world.remove_app(id);
        }
        if state == ApplicationState::Resuming {
            self.gangs.remove(id);
        }
        self.world.set_state(id, state);
        self.world.refresh(id);
    }

    fn record_event(&mut self, event: &Event) {
        self.count(event.kind.as_str());
        let id = &event.subject.application;
        match event.kind {
            EventKind::Admitted => self.world.set_gate(id, Gate::Admitted),
            EventKind::AdmissionLapsed => self.world.set_gate(id, Gate::Lapsed),
            EventKind::GangTimedOut => {
                self.world.set_gate(id, Gate::Admitted);
                self.world.apps.get_mut(id).unwrap().met_minimum = true;
                let was_short = !event.message.ends_with("never used");
                self.gangs
                    .retain(|other, gang| other != id || !(gang.awaits_placement || was_short));
            }
            EventKind::GangRequeued => {
                let gang = self.gangs.get_mut(id).unwrap();
                (gang.awaits_placement, gang.minimums, gang.due) =
                    (true, BTreeMap::new(), BTreeMap::new());
            }
            EventKind::GangPlaced => {
                let gang = self.gangs.get_mut(id).unwrap();
                let placed = self.world.placed_of(&self.world.apps[id]);
                let members: Vec<_> =
                    placed.filter(|it| it.stays() && !it.details().task_group.is_empty()).collect();
                let has_only_placeholders = members.iter().all(|it| it.spec.flags.placeholder);
                for member in members.iter().filter(|_| has_only_placeholders) {
                    *gang.minimums.entry(member.details().task_group.clone()).or_default() += 1;
                }
            }
            EventKind::Preempted => self.record_victim(&event.subject.key),
            _ => {}
        }
        self.world.refresh(id);
    }

    fn compare_asks(&mut self, engine: &Engine) {
        let mut views = engine.asks("default", None, PageRequest::ALL).unwrap().items;
        views.retain(|view| view.placed.is_some() || view.releasing.is_none());
        // A placeholder that waits again gives way, unannounced, to a new one.
        self.world.asks.retain(|ask| {
            let is_former = |gang: &Gang| gang.former.iter().any(|it| it.spec.key == ask.spec.key);
            ask.node.is_some()
                || !self.gangs.get(&ask.spec.application).is_some_and(is_former)
                || views.iter().any(|view| view.key == ask.spec.key)
        });
        for view in &views {
            if self.world.ask(&view.key).is_none() {
                self.revive(&view.application, &view.key);
            }
            let ask = self.world.ask(&view.key).unwrap();
            assert_eq!(
                (
                    view.placed.as_ref().map(|it| &it.0),
                    view.releasing,
                    Amounts::of(&view.resources)
                ),
                (ask.node.as_ref(), ask.releasing, ask.size),
                "{}",
                view.key
            );
        }
        assert_eq!(views.len(), self.world.asks.len(), "an ask was lost");
    }

    /// Invariant 2.
    fn compare_totals(&self, nodes: &[NodeView], queues: &[QueueView]) {
        let world = &self.world;
        assert_eq!(nodes.len(), world.nodes.len());
        for view in nodes {
            let here = |foreign| {
                world.placed_on(&world.nodes[&view.id]).filter(move |it| it.spec.foreign == foreign)
            };
            let shown = [&view.allocated, &view.foreign].map(Amounts::of);
            assert_eq!(shown, [total(here(false)), total(here(true))], "on {}", view.id);
        }
        for view in queues {
            let queue = world.find_queue(&view.path).unwrap();
            let below = || world.asks.iter().filter(|ask| ask.is_under(queue));
            let pending = total(below().filter(|ask| ask.node.is_none()));
            let releasing = total(below().filter(|ask| ask.releasing.is_some()));
            let shown = [&view.allocated, &view.pending, &view.releasing].map(Amounts::of);
            assert_eq!(shown, [world.allocated(queue), pending, releasing], "in {}", view.path);
        }
    }
}
