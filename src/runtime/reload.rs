//! Follows the `--config` file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, SystemTime};

use metrics::{counter, describe_counter, describe_gauge, gauge};
use notify::{RecommendedWatcher, RecursiveMode, Watcher};

use super::Registry;
use crate::config::Config;

/// How long a file must stay the same before it is read, so that it is read whole.
const SETTLE: Duration = Duration::from_millis(200);
const RELOADS: &str = "allot_config_reloads_total";
const FILE_VALID: &str = "allot_config_file_valid";

/// What asked for a new configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    File,
    Signal,
    Rpc,
}

impl Trigger {
    pub fn count(self, succeeded: bool) {
        self.counter(succeeded).increment(1);
    }

    fn counter(self, succeeded: bool) -> metrics::Counter {
        let trigger = match self {
            Self::File => "file",
            Self::Signal => "signal",
            Self::Rpc => "rpc",
        };
        let result = if succeeded { "success" } else { "failure" };
        counter!(RELOADS, "trigger" => trigger, "result" => result)
    }
}

pub fn register_metrics() {
    describe_counter!(RELOADS, "Attempts to change the configuration of a running server.");
    describe_gauge!(FILE_VALID, "0 while the --config file is refused and an older one is used.");
    gauge!(FILE_VALID).set(1);
    for trigger in [Trigger::File, Trigger::Signal, Trigger::Rpc] {
        trigger.counter(true).increment(0);
        trigger.counter(false).increment(0);
    }
}

pub fn log_warnings(config: &Config) {
    for warning in &config.warnings {
        tracing::warn!("configuration: {warning}");
    }
}

/// Changes when the file is written, or when a link on the way to it is swapped.
#[derive(PartialEq)]
struct Stamp {
    target: PathBuf,
    length: u64,
    modified: SystemTime,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let target = path.canonicalize().ok()?;
        let metadata = target.metadata().ok()?;
        Some(Self { target, length: metadata.len(), modified: metadata.modified().ok()? })
    }
}

pub struct ConfigFile {
    path: PathBuf,
    seen: Option<Stamp>,
}

impl ConfigFile {
    /// Call this before the first read, so that no change is missed.
    pub fn new(path: &Path) -> std::io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, seen: Stamp::of(path) })
    }

    /// Follows a server's `queues.yaml`.
    pub fn follow(self, registry: Arc<Registry>) -> std::io::Result<Sender<Trigger>> {
        let path = self.path.clone();
        self.follow_with(move |trigger| {
            let config = Config::load(&path)?;
            if trigger == Trigger::File && config.text == registry.server_config().text {
                return Ok(None);
            }
            log_warnings(&config);
            let checksum = config.checksum.clone();
            registry.set_file_config(Arc::new(config));
            Ok(Some(checksum))
        })
    }

    /// Reloads on a thread of its own: when the file changes, and for each trigger sent.
    /// `load` gives the checksum of what it applied, or `None` if nothing was new.
    pub fn follow_with(
        self,
        load: impl Fn(Trigger) -> anyhow::Result<Option<String>> + Send + 'static,
    ) -> std::io::Result<Sender<Trigger>> {
        let (triggers, triggered) = channel();
        let changes = triggers.clone();
        let thread = std::thread::Builder::new().name("config".into());
        let reload = move |trigger| report(trigger, load(trigger));
        thread.spawn(move || self.run(reload, &changes, &triggered))?;
        Ok(triggers)
    }

    fn run(
        mut self,
        reload: impl Fn(Trigger),
        changes: &Sender<Trigger>,
        triggered: &Receiver<Trigger>,
    ) {
        let mut _watcher = self.watch(changes);
        let mut trigger = Trigger::File;
        loop {
            if trigger == Trigger::Signal || Stamp::of(&self.path) != self.seen {
                // A swapped link leads to another directory.
                _watcher = self.watch(changes);
                self.settle();
                reload(trigger);
            }
            let Ok(first) = triggered.recv() else { return };
            // Other files in the directory may be busy.
            std::thread::sleep(SETTLE);
            trigger = triggered.try_iter().fold(first, |strongest, next| match next {
                Trigger::Signal => next,
                _ => strongest,
            });
        }
    }

    /// Watches directories, since editors and ConfigMaps replace the file.
    fn watch(&self, changes: &Sender<Trigger>) -> Option<RecommendedWatcher> {
        let changes = changes.clone();
        let on_event = move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                changes.send(Trigger::File).ok();
            }
        };
        let target = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        let watcher = notify::recommended_watcher(on_event).and_then(|mut watcher| {
            for directory in [self.path.parent(), target.parent()].into_iter().flatten() {
                watcher.watch(directory, RecursiveMode::NonRecursive)?;
            }
            Ok(watcher)
        });
        let warn = |error: &notify::Error| {
            tracing::warn!(
                "cannot watch the configuration file, so only SIGHUP reloads it: {error}"
            );
        };
        watcher.inspect_err(warn).ok()
    }

    fn settle(&mut self) {
        loop {
            self.seen = Stamp::of(&self.path);
            std::thread::sleep(SETTLE);
            if Stamp::of(&self.path) == self.seen {
                return;
            }
        }
    }
}

fn report(trigger: Trigger, outcome: anyhow::Result<Option<String>>) {
    gauge!(FILE_VALID).set(u8::from(outcome.is_ok()));
    match outcome {
        Ok(None) => {}
        Ok(Some(checksum)) => {
            trigger.count(true);
            tracing::info!(%checksum, "reloaded the configuration");
        }
        Err(error) => {
            trigger.count(false);
            tracing::error!("kept the old configuration: {error:#}");
        }
    }
}
