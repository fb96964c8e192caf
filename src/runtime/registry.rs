//! The shims that are registered, and whose configuration each one has.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use tokio::sync::watch;

use super::MemoryBudget;
use super::{Clock, Closed, ConfigSource, ConfigState, Shim, Tenure, lock};
use crate::config::{Config, ConfigError};
use crate::engine::Command;
use crate::resource::Name;

pub const MAX_SHIMS: usize = 256;

#[derive(Debug, Default)]
pub struct Registration {
    pub id: Name,
    pub version: String,
    pub build_info: BTreeMap<String, String>,
    /// `None` leaves the choice to the server.
    pub config: Option<Arc<Config>>,
    pub recovering: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RegisterError {
    #[error("the limit of {MAX_SHIMS} shims is reached; remove one that is no longer used")]
    TooManyShims,
    #[error("cannot start the shim's thread: {0}")]
    Thread(#[from] std::io::Error),
    #[error("{}", Closed::Standby)]
    Standby,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("no shim is registered")]
    NoShims,
    #[error("no shim {0:?} is registered")]
    Unknown(Name),
    #[error("several shims are registered, so name one, such as {0:?} or {1:?}")]
    Ambiguous(Name, Name),
}

pub struct Registry {
    shims: DashMap<Name, Arc<Shim>>,
    pub(crate) memory: Arc<MemoryBudget>,
    clock: Clock,
    /// Held for every change, so that a registration cannot miss a reload.
    shared: Mutex<Shared>,
    /// False while the server stands by.
    leading: watch::Sender<bool>,
}

struct Shared {
    /// For shims that bring none.
    config: ConfigState,
    epoch: u64,
    tenure: Option<Arc<dyn Tenure>>,
    /// By who gives them.
    openings: BTreeMap<&'static str, Opening>,
}

/// The commands that a new engine is given before any of its shim's.
type Opening = Box<dyn Fn(&Shim) -> Vec<Command> + Send>;

impl Registry {
    /// `file` is the server's `--config`.
    pub fn new(file: Option<Config>, memory: MemoryBudget) -> Result<Self, ConfigError> {
        let config = match file {
            Some(config) => ConfigState::new(ConfigSource::File, Arc::new(config)),
            None => ConfigState::new(ConfigSource::Default, Arc::new(Config::parse("")?)),
        };

        let shared =
            Mutex::new(Shared { config, epoch: 0, tenure: None, openings: BTreeMap::new() });
        let leading = watch::Sender::new(true);
        Ok(Self {
            shims: DashMap::new(),
            memory: Arc::new(memory),
            clock: Clock::start(),
            shared,
            leading,
        })
    }

    /// Forgets every shim, and takes no other until [`Self::lead`].
    pub(crate) fn stand_by(&self) {
        let mut shared = lock(&self.shared);
        self.leading.send_replace(false);
        shared.tenure = None;
        for shim in self.all() {
            self.shims.remove(&shim.id);
            shim.close(Closed::Standby);
            shim.journal.mark_removed();
        }
    }

    pub(crate) fn lead(&self, tenure: Arc<dyn Tenure>) {
        let mut shared = lock(&self.shared);
        shared.epoch = tenure.epochs().start;
        shared.tenure = Some(tenure);
        self.leading.send_replace(true);
    }

    pub(crate) fn open_with(
        &self,
        giver: &'static str,
        opening: impl Fn(&Shim) -> Vec<Command> + Send + 'static,
    ) {
        lock(&self.shared).openings.insert(giver, Box::new(opening));
    }

    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Always true for a server that has no standbys.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.leading.subscribe()
    }

    /// Starts the shim afresh. An earlier engine of its id stops in its own time.
    pub fn register(&self, mut registration: Registration) -> Result<Arc<Shim>, RegisterError> {
        let mut shared = lock(&self.shared);
        let earlier = self.get(&registration.id);
        if earlier.is_none() && self.shims.len() >= MAX_SHIMS {
            return Err(RegisterError::TooManyShims);
        }
        shared.epoch = self.next_epoch(&shared).ok_or(RegisterError::Standby)?;
        let config = shared.config_for(registration.config.take());
        let journal = earlier.as_ref().map(|shim| Arc::clone(&shim.journal)).unwrap_or_default();
        let (epoch, tenure) = (shared.epoch, shared.tenure.clone());
        let shim = Arc::new(Shim::start(
            registration,
            config,
            epoch,
            (self.clock, Arc::clone(&self.memory)),
            journal,
            tenure,
        )?);
        let commands = shared.openings.values().flat_map(|opening| opening(&shim));
        commands.for_each(|command| shim.command(command));
        shim.journal.update(|stats| stats.registrations += 1);
        self.shims.insert(shim.id.clone(), Arc::clone(&shim));
        if let Some(earlier) = earlier {
            earlier.close(Closed::Reregistered);
        }
        Ok(shim)
    }

    /// `None` unless the server leads.
    fn next_epoch(&self, shared: &Shared) -> Option<u64> {
        let next = shared.epoch + 1;
        match &shared.tenure {
            Some(tenure) => {
                if !tenure.epochs().contains(&next) {
                    tenure.end();
                }
                tenure.is_current().then_some(next)
            }
            // Unix microseconds rise across restarts with nothing stored, and are exact in JSON.
            None => self.leading.borrow().then(|| next.max(self.clock.now().0 / 1000)),
        }
    }

    pub fn remove(&self, id: &str) -> Result<(), LookupError> {
        let _changing = lock(&self.shared);
        let (_, shim) = self.shims.remove(id).ok_or_else(|| LookupError::Unknown(id.into()))?;
        shim.close(Closed::Removed);
        shim.journal.mark_removed();
        Ok(())
    }

    pub fn get(&self, id: &str) -> Option<Arc<Shim>> {
        self.shims.get(id).map(|shim| Arc::clone(&shim))
    }

    /// An empty id means the only shim.
    pub(crate) fn choose(&self, id: &str) -> Result<Arc<Shim>, LookupError> {
        if !id.is_empty() {
            return self.get(id).ok_or_else(|| LookupError::Unknown(id.into()));
        }
        match self.all().as_slice() {
            [] => Err(LookupError::NoShims),
            [only] => Ok(Arc::clone(only)),
            [first, second, ..] => Err(LookupError::Ambiguous(first.id.clone(), second.id.clone())),
        }
    }

    /// In the order of their ids.
    pub fn all(&self) -> Vec<Arc<Shim>> {
        let mut shims: Vec<_> = self.shims.iter().map(|shim| Arc::clone(&shim)).collect();
        shims.sort_by(|a, b| a.id.cmp(&b.id));
        shims
    }

    /// A shim's change of its own configuration. `None` returns it to the server's.
    pub(crate) fn set_own_config(&self, shim: &Shim, config: Option<Arc<Config>>) -> ConfigState {
        let shared = lock(&self.shared);
        shim.configure(|state| *state = shared.config_for(config))
    }

    /// An admin's change. `None` returns the shim to its owner's configuration.
    pub(crate) fn override_config(&self, shim: &Shim, config: Option<Arc<Config>>) -> ConfigState {
        shim.configure(|state| state.overriding = config)
    }

    pub(super) fn server_config(&self) -> Arc<Config> {
        Arc::clone(&lock(&self.shared).config.owned)
    }

    /// Gives a new `--config` file to every shim that the file owns.
    pub(super) fn set_file_config(&self, config: Arc<Config>) {
        let mut shared = lock(&self.shared);
        shared.config = ConfigState::new(ConfigSource::File, config);
        for shim in self.all() {
            shim.configure(|state| {
                if state.source == ConfigSource::File {
                    *state = shared.config.clone();
                }
            });
        }
    }
}

impl Shared {
    fn config_for(&self, own: Option<Arc<Config>>) -> ConfigState {
        own.map_or_else(|| self.config.clone(), |own| ConfigState::new(ConfigSource::Shim, own))
    }
}
