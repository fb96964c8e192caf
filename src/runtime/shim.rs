//! The handle to one registration of a shim.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::MemoryBudget;
use super::driver::{Driver, Message};
use super::foresight::Forecasts;
use super::outbox::{Outbox, StreamId};
use super::{Attachment, Clock, Closed, Journal, Lane, Registration, Tenure, lock};
use crate::config::Config;
use crate::engine::{Command, Decision, Engine, Time};
use crate::resource::Name;

/// Commands that may wait for the engine. A larger part waits for an empty inbox.
const INBOX_COMMANDS: usize = 16_384;
/// So much of a request counts as a command at least.
const BYTES_PER_COMMAND: usize = 1024;
const QUERIES_AT_ONCE: usize = 16;
/// As much as a main thread has, since queue trees are walked by recursion.
const STACK_BYTES: usize = 8 << 20;

/// One item of a request: a command, or the rejection of what could not become one.
pub type Input = Result<Command, Box<Decision>>;

/// A request, or one part of a large one.
#[derive(Debug)]
pub struct Part {
    pub inputs: Vec<Input>,
    /// Its size on the wire.
    pub bytes: usize,
    /// To be acknowledged, unless it is 0.
    pub sequence: u64,
    pub last: bool,
}

/// Who owns a shim's configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigSource {
    Default,
    File,
    Shim,
}

#[derive(Clone, Debug)]
pub struct ConfigState {
    pub source: ConfigSource,
    pub owned: Arc<Config>,
    /// An admin's, until the owner next gives one.
    pub overriding: Option<Arc<Config>>,
}

impl ConfigState {
    pub(super) fn new(source: ConfigSource, owned: Arc<Config>) -> Self {
        Self { source, owned, overriding: None }
    }

    pub fn current(&self) -> &Arc<Config> {
        self.overriding.as_ref().unwrap_or(&self.owned)
    }
}

pub struct Shim {
    pub id: Name,
    pub epoch: u64,
    pub registered: Time,
    pub version: String,
    pub build_info: BTreeMap<String, String>,
    pub journal: Arc<Journal>,
    /// The tenure in which it registered, if the server was elected. It is closed when that ends.
    pub tenure: Option<Arc<dyn Tenure>>,
    pub(super) forecasts: Forecasts,
    config: Mutex<ConfigState>,
    inbox: mpsc::Sender<Message>,
    inbox_room: Arc<Semaphore>,
    query_room: Arc<Semaphore>,
    outbox: Arc<Outbox>,
}

impl Shim {
    pub(super) fn start(
        registration: Registration,
        config: ConfigState,
        epoch: u64,
        (clock, memory): (Clock, Arc<MemoryBudget>),
        journal: Arc<Journal>,
        tenure: Option<Arc<dyn Tenure>>,
    ) -> std::io::Result<Self> {
        let (inbox, messages) = mpsc::channel();
        let shim = Self {
            id: registration.id,
            epoch,
            registered: clock.now(),
            version: registration.version,
            build_info: registration.build_info,
            journal: Arc::clone(&journal),
            forecasts: Forecasts::default(),
            config: Mutex::new(config.clone()),
            outbox: Arc::new(Outbox::new(inbox.clone(), tenure.clone())),
            tenure,
            inbox,
            inbox_room: Arc::new(Semaphore::new(INBOX_COMMANDS)),
            query_room: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
        };
        let (id, outbox) = (shim.id.clone(), Arc::clone(&shim.outbox));
        let thread = std::thread::Builder::new().name("engine".into()).stack_size(STACK_BYTES);
        thread.spawn(move || {
            // The engine is dropped with the panic, so nothing sees its broken state.
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                let mut engine = Engine::new(config.owned);
                if registration.recovering {
                    engine.handle(clock.now(), Command::BeginRecovery);
                }
                Driver::new(engine, clock, memory, Arc::clone(&outbox), Arc::clone(&journal))
                    .run(&messages);
            }));
            if outcome.is_err() {
                tracing::error!(shim = ?id, "the engine stopped on an internal fault");
                journal.update(|stats| stats.faults += 1);
                outbox.close(Closed::Failed);
            }
        })?;
        Ok(shim)
    }

    /// Makes the caller the stream of this lane, in place of any other.
    pub fn attach(self: &Arc<Self>, lane: Lane) -> Result<(Intake, Attachment), Closed> {
        let attachment = self.outbox.attach(lane)?;
        let intake = Intake {
            shim: Arc::clone(self),
            lane: attachment.lane,
            stream: attachment.stream,
            ended: attachment.ended.clone(),
        };
        Ok((intake, attachment))
    }

    /// Runs `query` on the engine's thread, after all that was sent before. Keep it short.
    pub async fn query<T: Send + 'static>(
        &self,
        query: impl FnOnce(&mut Engine, Time) -> T + Send + 'static,
    ) -> Result<T, Closed> {
        let permit = Arc::clone(&self.query_room).acquire_owned().await;
        let (answer, answered) = oneshot::channel();
        self.send(Message::Query(Box::new(move |engine, now| {
            // The caller may have given up.
            answer.send(query(engine, now)).ok();
            drop(permit);
        })))?;
        answered.await.map_err(|_| self.why_gone())
    }

    pub fn config(&self) -> ConfigState {
        lock(&self.config).clone()
    }

    /// Changes the configuration, and tells the engine if the one in force is another.
    pub(super) fn configure(&self, change: impl FnOnce(&mut ConfigState)) -> ConfigState {
        let mut state = lock(&self.config);
        let before = Arc::clone(state.current());
        change(&mut state);
        if before.text != state.current().text {
            self.command(Command::Reconfigure(Arc::clone(state.current())));
        }
        state.clone()
    }

    /// A command of the server's own. An engine that has gone needs none.
    pub(super) fn command(&self, command: Command) {
        self.send(Message::Command(command)).ok();
    }

    /// Completes when the registration has ended.
    pub async fn ended(&self) -> Closed {
        self.outbox.ended.cancelled().await;
        self.why_gone()
    }

    pub fn closed(&self) -> Option<Closed> {
        self.outbox.closed()
    }

    pub fn is_attached(&self, lane: Lane) -> bool {
        self.outbox.is_attached(lane)
    }

    /// How many decisions wait for the shim to read them.
    pub fn unsent(&self, lane: Lane) -> usize {
        self.outbox.unsent(lane)
    }

    pub(super) fn close(&self, why: Closed) {
        self.outbox.close(why);
    }

    fn send(&self, message: Message) -> Result<(), Closed> {
        self.inbox.send(message).map_err(|_| self.why_gone())
    }

    fn why_gone(&self) -> Closed {
        self.closed().unwrap_or(Closed::Failed)
    }
}

impl Drop for Shim {
    fn drop(&mut self) {
        self.close(Closed::Removed);
    }
}

/// The way in for one stream's requests. Once it is dropped, the stream ends
/// after what it sent has been applied, scheduled and answered.
pub struct Intake {
    shim: Arc<Shim>,
    lane: Lane,
    stream: StreamId,
    ended: CancellationToken,
}

impl Intake {
    /// Waits for room, which is what pushes back on the shim.
    pub async fn submit(&self, part: Part) -> Result<(), Closed> {
        let Self { shim, lane, stream, .. } = self;
        shim.outbox.wait_for_room(*lane).await;
        let weight = part.inputs.len().max(part.bytes / BYTES_PER_COMMAND);
        let weight = weight.clamp(1, INBOX_COMMANDS) as u32;
        let permit = Arc::clone(&shim.inbox_room).acquire_many_owned(weight).await;
        let permit = permit.map_err(|_| shim.why_gone())?;
        shim.send(Message::Request { lane: *lane, stream: *stream, part, permit })
    }

    /// Completes when the stream has lost its lane.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

impl Drop for Intake {
    fn drop(&mut self) {
        // An engine that has gone has ended the stream already.
        self.shim.send(Message::HalfClosed { lane: self.lane, stream: self.stream }).ok();
    }
}
