//! The tests' own books: flat lists, summed afresh for every question. They
//! share no code with the engine beyond its commands and the parsed configuration.

mod amounts;
mod fit;
mod quota;
pub mod random;
pub mod rights;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use allot::config::{Config, PartitionConfig, QueueConfig};
use allot::engine::*;
use allot::resource::Name;
pub use amounts::{Amounts, Bound, RESOURCES, bound};

use crate::harness::START;

#[derive(Clone)]
pub struct World {
    pub now: Time,
    pub config: Arc<Config>,
    /// Root is first. A queue that goes keeps its place.
    pub queues: Vec<Queue>,
    pub nodes: BTreeMap<Name, Node>,
    pub apps: BTreeMap<Name, App>,
    /// Asks and allocations, foreign ones too, in order of arrival.
    pub asks: Vec<Ask>,
    serial: u64,
}

#[derive(Clone)]
pub struct Queue {
    pub config: Arc<QueueConfig>,
    pub parent: Option<usize>,
    pub max: Bound,
    pub guaranteed: Bound,
    pub made: u64,
    pub draining: bool,
    pub gone: bool,
}

#[derive(Clone)]
pub struct Node {
    pub id: Name,
    pub capacity: Amounts,
    pub traits: NodeTraits,
    pub schedulable: bool,
}

/// Whom an ask is charged to.
#[derive(Default)]
pub struct Owner {
    /// From the leaf up to root. Empty for a foreign allocation.
    pub path: Vec<usize>,
    pub user: Name,
    pub group: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    Gated,
    Admitted,
    Lapsed,
}

#[derive(Clone)]
pub struct App {
    pub spec: Arc<ApplicationSpec>,
    pub owner: Arc<Owner>,
    pub made: u64,
    pub age: Time,
    pub state: ApplicationState,
    pub state_since: Time,
    pub minimum: Amounts,
    pub met_minimum: bool,
    pub gate: Gate,
    /// Since when it has had a share at the gate and nothing pending.
    pub idle_since: Option<Time>,
    pub has_slot: bool,
}

#[derive(Clone)]
pub struct Ask {
    pub spec: AskSpec,
    pub owner: Arc<Owner>,
    pub size: Amounts,
    pub created: Time,
    pub node: Option<Name>,
    pub placed_at: Time,
    pub releasing: Option<Termination>,
}

impl Ask {
    pub fn details(&self) -> &AskDetails {
        static PLAIN: LazyLock<AskDetails> = LazyLock::new(AskDetails::default);
        self.spec.details.as_deref().unwrap_or(&PLAIN)
    }

    pub fn constraints(&self) -> &Constraints {
        &self.details().constraints
    }

    /// The room of a replaced placeholder stays its gang's.
    pub fn stays(&self) -> bool {
        matches!(self.releasing, None | Some(Termination::PlaceholderReplaced))
    }

    pub fn is_under(&self, queue: usize) -> bool {
        self.owner.path.contains(&queue)
    }
}

pub fn total<'a>(asks: impl Iterator<Item = &'a Ask>) -> Amounts {
    asks.map(|ask| ask.size).sum()
}

impl World {
    pub fn new(config: Arc<Config>) -> Self {
        let mut world = Self {
            now: START,
            config: config.clone(),
            queues: Vec::new(),
            nodes: BTreeMap::new(),
            apps: BTreeMap::new(),
            asks: Vec::new(),
            serial: 0,
        };
        world.apply(&Command::Reconfigure(config));
        world
    }

    pub fn partition(&self) -> &PartitionConfig {
        &self.config.partitions[0]
    }

    pub fn find_queue(&self, path: &str) -> Option<usize> {
        self.queues.iter().position(|queue| queue.config.path == path)
    }

    pub fn path_from(&self, queue: usize) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(queue), |&queue| self.queues[queue].parent)
    }

    pub fn leaf_of(&self, owner: &Owner) -> &QueueConfig {
        &self.queues[owner.path[0]].config
    }

    pub fn ask(&self, key: &str) -> Option<&Ask> {
        self.asks.iter().find(|ask| ask.spec.key == key)
    }

    pub fn ask_mut(&mut self, key: &str) -> Option<&mut Ask> {
        self.asks.iter_mut().find(|ask| ask.spec.key == key)
    }

    pub fn placed(&self) -> impl Iterator<Item = &Ask> {
        self.asks.iter().filter(|ask| ask.node.is_some())
    }

    pub fn pending(&self) -> impl Iterator<Item = &Ask> {
        self.asks.iter().filter(|ask| ask.node.is_none())
    }

    pub fn placed_of<'a>(&'a self, app: &'a App) -> impl Iterator<Item = &'a Ask> {
        self.placed().filter(|ask| Arc::ptr_eq(&ask.owner, &app.owner))
    }

    pub fn pending_of<'a>(&'a self, app: &'a App) -> impl Iterator<Item = &'a Ask> {
        self.pending().filter(|ask| Arc::ptr_eq(&ask.owner, &app.owner))
    }

    pub fn placed_on<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Ask> {
        self.asks.iter().filter(|ask| ask.node.as_ref() == Some(&node.id))
    }

    pub fn allocated(&self, queue: usize) -> Amounts {
        total(self.placed().filter(|ask| ask.is_under(queue)))
    }

    pub fn capacity(&self) -> Amounts {
        self.nodes.values().map(|node| node.capacity).sum()
    }

    /// Books a command that the engine accepts. Every release takes its ask away,
    /// but for a failed bind.
    pub fn apply(&mut self, command: &Command) {
        match command {
            Command::Node(node) => self.apply_node(node),
            Command::AddApplication(spec) => self.add_app(spec),
            Command::RemoveApplication { id, .. } => self.remove_app(id),
            Command::Ask(spec) => self.apply_ask(spec),
            Command::Release(release) if release.termination == Termination::SchedulingFailed => {
                self.ask_mut(&release.key).unwrap().node = None;
            }
            Command::Release(release) => self.asks.retain(|ask| {
                ask.spec.application != release.application
                    || !release.key.is_empty() && ask.spec.key != release.key
            }),
            Command::Reconfigure(config) => {
                self.config = config.clone();
                self.queues.iter_mut().for_each(|queue| queue.draining = true);
                self.configure(&config.partitions[0].root, None);
                self.choose_groups_again();
            }
            _ => {}
        }
        self.drop_drained_queues();
    }

    pub fn place(&mut self, key: &str, node: &Name) {
        let now = self.now;
        let ask = self.ask_mut(key).unwrap();
        (ask.node, ask.placed_at) = (Some(node.clone()), now);
    }

    pub fn set_state(&mut self, id: &str, state: ApplicationState) {
        let app = self.apps.get_mut(id).unwrap();
        (app.state, app.state_since) = (state, self.now);
    }

    pub fn set_gate(&mut self, id: &str, gate: Gate) {
        self.apps.get_mut(id).unwrap().gate = gate;
    }

    pub fn remove_app(&mut self, id: &str) {
        self.apps.remove(id);
        self.asks.retain(|ask| ask.spec.application != id);
        self.drop_drained_queues();
    }

    /// Updates what an application remembers: its slot, and its standing at the gate.
    pub fn refresh(&mut self, id: &str) {
        let Some(app) = self.apps.get(id) else { return };
        let (held, waits) = (total(self.placed_of(app)), self.pending_of(app).next().is_some());
        let app = self.apps.get_mut(id).unwrap();
        app.has_slot =
            held != Amounts::ZERO || app.has_slot && app.state == ApplicationState::Running;
        app.met_minimum |= app.minimum.fits_in(held);
        if app.met_minimum {
            app.gate = Gate::Admitted;
        } else if app.gate == Gate::Lapsed && waits {
            app.gate = Gate::Gated;
        }
        let idle = app.gate == Gate::Admitted && !app.met_minimum && !waits;
        app.idle_since = idle.then(|| app.idle_since.unwrap_or(self.now));
    }

    pub fn app_ids(&self) -> Vec<Name> {
        self.apps.keys().cloned().collect()
    }

    fn apply_node(&mut self, command: &NodeCommand) {
        let id = &command.id;
        if command.action == NodeAction::Remove {
            self.nodes.remove(id);
            return self.asks.retain(|ask| ask.node.as_ref() != Some(id));
        }
        let node = self.nodes.entry(id.clone()).or_insert_with(|| Node {
            id: id.clone(),
            capacity: Amounts::ZERO,
            traits: NodeTraits::default(),
            schedulable: command.action == NodeAction::Create,
        });
        node.capacity = command.capacity.as_ref().map_or(node.capacity, Amounts::of);
        if let Some(traits) = &command.traits {
            node.traits = traits.clone();
        }
        if let NodeAction::Drain | NodeAction::Undrain = command.action {
            node.schedulable = command.action == NodeAction::Undrain;
        }
    }

    fn add_app(&mut self, spec: &ApplicationSpec) {
        if let Some(app) = self.apps.get_mut(&spec.id) {
            // A repeat keeps a completing application for longer.
            app.state_since = self.now;
            return;
        }
        let path: Vec<_> = self.path_from(self.find_queue(&spec.queue).unwrap()).collect();
        let group = self.group_for(spec, &path);
        let [gang, declared] = [&spec.placeholder_ask, &spec.min_resources].map(Amounts::of);
        let minimum = gang + declared.beyond(gang);
        self.serial += 1;
        let app = App {
            spec: Arc::new(spec.clone()),
            owner: Arc::new(Owner { path, user: spec.user.name.clone(), group }),
            made: self.serial,
            age: self.now,
            state: ApplicationState::New,
            state_since: self.now,
            minimum,
            met_minimum: false,
            gate: if minimum == Amounts::ZERO { Gate::Admitted } else { Gate::Gated },
            idle_since: None,
            has_slot: false,
        };
        self.apps.insert(spec.id.clone(), app);
    }

    fn apply_ask(&mut self, spec: &AskSpec) {
        let (size, created) = (Amounts::of(&spec.resources), spec.created.unwrap_or(self.now));
        if self.ask(&spec.key).is_none() {
            let owner = self.apps.get_mut(&spec.application).map_or_else(Arc::default, |app| {
                app.age = app.age.min(created);
                app.owner.clone()
            });
            let (spec, placed_at) = (spec.clone(), self.now);
            self.asks.push(Ask {
                spec,
                owner,
                size,
                created,
                node: None,
                placed_at,
                releasing: None,
            });
        }
        let ask = self.ask_mut(&spec.key).unwrap();
        ask.size = size;
        ask.spec.resources = spec.resources.clone();
        ask.spec.details = spec.details.clone();
        if let (None, Some(node)) = (&ask.node, &spec.node) {
            self.place(&spec.key, node);
            if !spec.foreign {
                self.set_gate(&spec.application, Gate::Admitted);
            }
        }
    }

    fn group_for(&self, spec: &ApplicationSpec, path: &[usize]) -> Option<Name> {
        path.iter().find_map(|&queue| {
            let mut groups = self.queues[queue].config.limits.iter().flat_map(|it| &it.groups);
            groups.find(|group| *group == "*" || spec.user.groups.contains(group)).cloned()
        })
    }

    fn choose_groups_again(&mut self) {
        for id in self.app_ids() {
            let App { spec, owner, .. } = &self.apps[&id];
            let (group, path) = (self.group_for(spec, &owner.path), owner.path.clone());
            let owner = Arc::new(Owner { path, user: owner.user.clone(), group });
            for ask in self.asks.iter_mut().filter(|ask| ask.spec.application == id) {
                ask.owner = owner.clone();
            }
            self.apps.get_mut(&id).unwrap().owner = owner;
        }
    }

    fn configure(&mut self, config: &QueueConfig, parent: Option<usize>) {
        self.serial += 1;
        let index = self.find_queue(&config.path).unwrap_or(self.queues.len());
        let made =
            self.queues.get(index).filter(|old| !old.gone).map_or(self.serial, |old| old.made);
        let queue = Queue {
            config: Arc::new(config.clone()),
            parent,
            max: bound(&config.max),
            guaranteed: bound(&config.guaranteed),
            made,
            draining: false,
            gone: false,
        };
        match self.queues.get_mut(index) {
            Some(old) => *old = queue,
            None => self.queues.push(queue),
        }
        config.children.iter().for_each(|child| self.configure(child, Some(index)));
    }

    fn drop_drained_queues(&mut self) {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            queue.gone |=
                queue.draining && !self.apps.values().any(|app| app.owner.path.contains(&index));
        }
    }
}
