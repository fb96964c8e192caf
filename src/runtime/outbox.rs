//! Decisions on their way to a shim, in one queue for each kind of stream.

use std::collections::VecDeque;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use foldhash::HashSet;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Tenure;
use super::driver::Message;
use super::lock;
use crate::engine::{Allocation, Decision, Release, Termination};
use crate::resource::Name;

/// Unsent allocation decisions at which scheduling pauses.
const PAUSE_AT: usize = 1 << 16;
/// Bytes of unsent decisions at which a stream's requests are no longer read. That is
/// over a million usual ones, so that a shim can write a whole replay before it reads.
const STOP_READING_AT: usize = 256 << 20;
/// Unsent node or application messages at which only the latest of each object is kept.
const COMPACT_AT: usize = 1 << 16;
/// Unread changes of state that survive compaction.
const STATE_CHANGES_KEPT: usize = 1 << 17;

/// A kind of stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Node,
    Application,
    Allocation,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Node, Self::Application, Self::Allocation];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Application => "application",
            Self::Allocation => "allocation",
        }
    }

    /// `None` for what is not sent to the shim.
    pub fn of(decision: &Decision) -> Option<Self> {
        match decision {
            Decision::NodeAccepted { .. } | Decision::NodeRejected { .. } => Some(Self::Node),
            Decision::ApplicationAccepted { .. }
            | Decision::ApplicationRejected { .. }
            | Decision::ApplicationUpdated { .. } => Some(Self::Application),
            Decision::Allocated(_) | Decision::Released(_) | Decision::AskRejected { .. } => {
                Some(Self::Allocation)
            }
            Decision::Event(_) => None,
        }
    }
}

/// Numbers the streams of one lane, in the order in which they attached.
pub(super) type StreamId = u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Outgoing {
    Decision(Decision),
    /// Follows the results of applying the request with this sequence number.
    Acknowledged(u64),
}

impl Outgoing {
    /// About how much memory it keeps.
    fn bytes(&self) -> usize {
        let Self::Decision(decision) = self else { return size_of::<Self>() };
        let texts = match decision {
            Decision::NodeAccepted { id } | Decision::ApplicationAccepted { id } => id.len(),
            Decision::NodeRejected { id, rejection }
            | Decision::ApplicationRejected { id, rejection } => id.len() + rejection.message.len(),
            Decision::ApplicationUpdated { id, message, .. } => id.len() + message.len(),
            Decision::Allocated(Allocation {
                key, application, node, resources, devices, ..
            }) => {
                let kinds: usize = resources.iter().map(|(name, _)| name.len()).sum();
                key.len()
                    + application.len()
                    + node.len()
                    + kinds
                    + devices.iter().map(|it| size_of_val(it) + it.len()).sum::<usize>()
            }
            Decision::Released(Release { key, application, message, .. }) => {
                key.len() + application.len() + message.len()
            }
            Decision::AskRejected { key, application, rejection } => {
                key.len() + application.len() + rejection.message.len()
            }
            Decision::Event(_) => 0,
        };
        size_of::<Self>() + texts
    }
}

fn bytes<'a>(items: impl IntoIterator<Item = &'a Outgoing>) -> usize {
    items.into_iter().map(Outgoing::bytes).sum()
}

/// Why a stream or a shim takes nothing more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Closed {
    #[error("a newer stream of this kind has taken over")]
    Superseded,
    #[error("the shim has registered again")]
    Reregistered,
    #[error("the shim has been removed; register again")]
    Removed,
    #[error("the shim's engine has stopped on an internal fault; register again")]
    Failed,
    #[error("this server is a standby; register with the leader")]
    Standby,
}

#[derive(Debug)]
pub enum Taken {
    Items(Vec<Outgoing>),
    /// Everything up to the stream's half-close has been taken.
    Finished,
    Closed(Closed),
}

pub(super) struct Outbox {
    state: Mutex<State>,
    drained: Notify,
    /// Cancelled once it is closed.
    pub ended: CancellationToken,
    driver: Sender<Message>,
    /// Nothing is decided or sent after it.
    tenure: Option<Arc<dyn Tenure>>,
}

#[derive(Default)]
struct State {
    lanes: [Queue; Lane::ALL.len()],
    paused: bool,
    closed: Option<Closed>,
}

#[derive(Default)]
struct Queue {
    items: VecDeque<Outgoing>,
    /// Of `items`.
    bytes: usize,
    /// The length after the last compaction.
    compacted: usize,
    /// A stream has taken items, and none has ended with `OK` since.
    in_doubt: bool,
    newest: StreamId,
    reader: Option<Reader>,
}

/// The newest stream of a lane, while it is there.
#[derive(Default)]
struct Reader {
    /// Set by the engine's thread, once it has queued what must be sent again.
    open: bool,
    /// How many more items it takes before it ends.
    remaining: Option<usize>,
    waker: Option<Waker>,
    ended: CancellationToken,
}

impl Outbox {
    pub fn new(driver: Sender<Message>, tenure: Option<Arc<dyn Tenure>>) -> Self {
        Self {
            state: Mutex::default(),
            drained: Notify::new(),
            ended: CancellationToken::new(),
            driver,
            tenure,
        }
    }

    /// A process that was paused comes here before it hears that its tenure has ended.
    fn lock_if_leading(&self) -> MutexGuard<'_, State> {
        if self.tenure.as_ref().is_some_and(|tenure| !tenure.is_current()) {
            self.close(Closed::Standby);
        }
        lock(&self.state)
    }

    pub fn attach(self: &Arc<Self>, lane: Lane) -> Result<Attachment, Closed> {
        let mut state = lock(&self.state);
        state.closed.map_or(Ok(()), Err)?;
        let queue = &mut state.lanes[lane as usize];
        queue.dismiss_reader();
        queue.newest += 1;
        let stream = queue.newest;
        let ended = queue.reader.insert(Reader::default()).ended.clone();
        self.driver.send(Message::Attached { lane, stream }).map_err(|_| Closed::Failed)?;
        Ok(Attachment { outbox: Arc::clone(self), lane, stream, ended })
    }

    /// Lets a stream read, after queueing those of `again` that are not there already.
    pub fn open(&self, lane: Lane, stream: StreamId, mut again: Vec<Decision>) {
        let queue = &mut lock(&self.state).lanes[lane as usize];
        if !again.is_empty() {
            let queued: HashSet<_> = (queue.items.iter())
                .filter_map(|item| match item {
                    Outgoing::Decision(decision) => identity(decision),
                    Outgoing::Acknowledged(_) => None,
                })
                .collect();
            again.retain(|decision| !identity(decision).is_some_and(|it| queued.contains(&it)));
        }
        let before = queue.items.len();
        queue.items.extend(again.into_iter().map(Outgoing::Decision));
        queue.bytes += bytes(queue.items.range(before..));
        if let Some(reader) = queue.reader_of(stream) {
            reader.open = true;
            reader.wake();
        }
    }

    /// Moves `staged` in, and returns whether scheduling must pause.
    pub fn publish(&self, staged: &mut [VecDeque<Outgoing>; Lane::ALL.len()]) -> bool {
        let mut state = lock(&self.state);
        for ((lane, queue), staged) in Lane::ALL.into_iter().zip(&mut state.lanes).zip(staged) {
            if staged.is_empty() {
                continue;
            }
            queue.bytes += bytes(&*staged);
            if queue.items.is_empty() {
                std::mem::swap(&mut queue.items, staged);
                staged.shrink_to(PAUSE_AT);
            } else {
                queue.items.append(staged);
            }
            if lane != Lane::Allocation {
                queue.compact();
                self.drained.notify_waiters();
            }
            if let Some(reader) = &mut queue.reader {
                reader.wake();
            }
        }
        state.paused = state.lanes[Lane::Allocation as usize].items.len() >= PAUSE_AT;
        state.paused
    }

    /// Ends a stream once it has taken what is queued now.
    pub fn finish(&self, lane: Lane, stream: StreamId) {
        let queue = &mut lock(&self.state).lanes[lane as usize];
        let queued = queue.items.len();
        if let Some(reader) = queue.reader_of(stream) {
            reader.remaining = Some(queued);
            reader.wake();
        }
    }

    /// Ends every stream at once, and lets the engine's thread go.
    pub fn close(&self, why: Closed) {
        let mut state = lock(&self.state);
        state.closed.get_or_insert(why);
        self.ended.cancel();
        for queue in &mut state.lanes {
            queue.dismiss_reader();
            (queue.items, queue.bytes) = Default::default();
        }
        self.wake_driver();
    }

    pub fn closed(&self) -> Option<Closed> {
        self.lock_if_leading().closed
    }

    pub fn is_attached(&self, lane: Lane) -> bool {
        lock(&self.state).lanes[lane as usize].reader.is_some()
    }

    /// Whether items may have been on their way when an earlier stream broke.
    pub fn may_have_lost(&self, lane: Lane) -> bool {
        lock(&self.state).lanes[lane as usize].in_doubt
    }

    pub fn unsent(&self, lane: Lane) -> usize {
        lock(&self.state).lanes[lane as usize].items.len()
    }

    pub async fn wait_for_room(&self, lane: Lane) {
        loop {
            let drained = self.drained.notified();
            if lock(&self.state).lanes[lane as usize].bytes < STOP_READING_AT {
                return;
            }
            drained.await;
        }
    }

    fn wake_driver(&self) {
        // A thread that has ended needs no waking.
        self.driver.send(Message::Wake).ok();
    }
}

/// What a decision that may be sent again is about.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Release([Name; 3], Termination),
    State(Name),
}

fn identity(decision: &Decision) -> Option<Identity> {
    match decision {
        Decision::Released(Release { partition, application, key, termination, .. }) => {
            Some(Identity::Release([partition, application, key].map(Name::clone), *termination))
        }
        Decision::ApplicationUpdated { id, .. } => Some(Identity::State(id.clone())),
        _ => None,
    }
}

impl Reader {
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

impl Queue {
    fn reader_of(&mut self, stream: StreamId) -> Option<&mut Reader> {
        self.reader.as_mut().filter(|_| self.newest == stream)
    }

    fn dismiss_reader(&mut self) {
        if let Some(mut reader) = self.reader.take() {
            reader.ended.cancel();
            reader.wake();
        }
    }

    /// Keeps the latest verdict and the latest state of each object, once a
    /// backlog has doubled. Verdicts are bounded by `STOP_READING_AT`.
    fn compact(&mut self) {
        self.compacted = self.compacted.min(self.items.len());
        if self.items.len() < COMPACT_AT.max(2 * self.compacted) {
            return;
        }
        let mut verdicts = HashSet::default();
        let mut states = HashSet::default();
        let mut acknowledged = false;
        let mut keep: Vec<bool> = (self.items.iter().rev())
            .map(|item| match item {
                Outgoing::Acknowledged(_) => !std::mem::replace(&mut acknowledged, true),
                Outgoing::Decision(Decision::ApplicationUpdated { id, .. }) => {
                    states.len() < STATE_CHANGES_KEPT && states.insert(id)
                }
                Outgoing::Decision(
                    Decision::NodeAccepted { id } | Decision::ApplicationAccepted { id },
                ) => verdicts.insert((id, true)),
                Outgoing::Decision(
                    Decision::NodeRejected { id, .. } | Decision::ApplicationRejected { id, .. },
                ) => verdicts.insert((id, false)),
                Outgoing::Decision(_) => true,
            })
            .collect();
        self.items.retain(|_| keep.pop().unwrap_or(true));
        (self.compacted, self.bytes) = (self.items.len(), bytes(&self.items));
        if let Some(Reader { remaining: Some(remaining), .. }) = &mut self.reader {
            *remaining = self.compacted;
        }
    }
}

/// A stream's hold on its lane. When it is dropped, responses wait for the next.
pub struct Attachment {
    outbox: Arc<Outbox>,
    pub(super) lane: Lane,
    pub(super) stream: StreamId,
    pub(super) ended: CancellationToken,
}

impl Attachment {
    /// Takes as many of the oldest items as `count` chooses.
    pub fn poll_take(
        &self,
        context: &Context<'_>,
        count: impl FnOnce(&VecDeque<Outgoing>) -> usize,
    ) -> Poll<Taken> {
        let state = &mut *self.outbox.lock_if_leading();
        let queue = &mut state.lanes[self.lane as usize];
        let Some(reader) = queue.reader.as_mut().filter(|_| queue.newest == self.stream) else {
            return Poll::Ready(Taken::Closed(state.closed.unwrap_or(Closed::Superseded)));
        };
        if reader.remaining == Some(0) {
            return Poll::Ready(Taken::Finished);
        }
        if !reader.open || queue.items.is_empty() {
            reader.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let queued = queue.items.len();
        let count = count(&queue.items).clamp(1, queued);
        reader.remaining = reader.remaining.map(|remaining| remaining.saturating_sub(count));
        let items: Vec<_> = queue.items.drain(..count).collect();
        queue.in_doubt = true;
        if count == queued {
            queue.items.shrink_to(PAUSE_AT);
        }
        if queue.bytes >= STOP_READING_AT {
            self.outbox.drained.notify_waiters();
        }
        queue.bytes -= bytes(&items);
        if self.lane == Lane::Allocation && state.paused && queued - count <= PAUSE_AT / 2 {
            state.paused = false;
            self.outbox.wake_driver();
        }
        Poll::Ready(Taken::Items(items))
    }

    /// The stream ends with `OK`, so the shim gets all that it took.
    pub fn note_delivered(&self) {
        let queue = &mut lock(&self.outbox.state).lanes[self.lane as usize];
        queue.in_doubt &= queue.newest != self.stream;
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let queue = &mut lock(&self.outbox.state).lanes[self.lane as usize];
        if queue.newest == self.stream {
            queue.dismiss_reader();
        }
    }
}
