//! The loop on a shim's thread: apply a batch, schedule a slice, publish, sleep.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;

use super::MemoryBudget;
use super::outbox::{Outbox, StreamId};
use super::{Clock, Input, Journal, Lane, Outgoing, Part};
use crate::engine::{Command, Decision, Engine, Time};

/// Requests are applied whole, until this many commands have been, and then a slice is due.
const COMMANDS_PER_TURN: usize = 2048;
/// How long scheduling goes on before the inbox is read again,
const SLICE: Duration = Duration::from_millis(2);
/// and how often it looks at the clock.
const STEPS_AT_ONCE: usize = 64;

pub(super) type Query = Box<dyn FnOnce(&mut Engine, Time) + Send>;

pub(super) enum Message {
    Request {
        lane: Lane,
        stream: StreamId,
        part: Part,
        /// Its room in the inbox.
        permit: OwnedSemaphorePermit,
    },
    Attached {
        lane: Lane,
        stream: StreamId,
    },
    HalfClosed {
        lane: Lane,
        stream: StreamId,
    },
    Command(Command),
    Query(Query),
    /// The outbox has room again, or has closed.
    Wake,
}

pub(super) struct Driver {
    engine: Engine,
    clock: Clock,
    memory: Arc<MemoryBudget>,
    outbox: Arc<Outbox>,
    journal: Arc<Journal>,
    staged: [VecDeque<Outgoing>; Lane::ALL.len()],
    newest: [StreamId; Lane::ALL.len()],
    /// Streams that end when the engine comes to rest.
    half_closed: Vec<(Lane, StreamId)>,
    busy: bool,
    paused: bool,
    /// Nothing is placed between the parts of an allocation request, since a
    /// later one may tell of work that already runs.
    within_request: bool,
}

impl Driver {
    pub fn new(
        engine: Engine,
        clock: Clock,
        memory: Arc<MemoryBudget>,
        outbox: Arc<Outbox>,
        journal: Arc<Journal>,
    ) -> Self {
        Self {
            engine,
            clock,
            memory,
            outbox,
            journal,
            staged: Default::default(),
            newest: Default::default(),
            half_closed: Vec::new(),
            busy: false,
            paused: false,
            within_request: false,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Message>) {
        while self.outbox.closed().is_none() {
            let mut next = self.wait(inbox);
            let mut applied = 0;
            while let Some(message) = next {
                applied += self.handle(message);
                next = (applied < COMMANDS_PER_TURN).then(|| inbox.try_recv().ok()).flatten();
            }
            self.busy = self.paused || self.within_request || self.schedule();
            self.publish();
            self.finish_streams();
        }
        // The next registration counts on from here.
        let counted = self.engine.take_counters();
        self.journal.update(|stats| counted.for_each(|more| stats.add_counters(more)));
    }

    /// Returns whether there is more to do.
    fn schedule(&mut self) -> bool {
        let (now, began) = (self.clock.now(), Instant::now());
        while self.engine.schedule(now, STEPS_AT_ONCE) {
            if began.elapsed() >= SLICE {
                return true;
            }
        }
        false
    }

    fn wait(&self, inbox: &Receiver<Message>) -> Option<Message> {
        if self.paused || self.within_request {
            return inbox.recv().ok();
        }
        if self.busy {
            return inbox.try_recv().ok();
        }
        match self.engine.next_deadline() {
            Some(deadline) => inbox.recv_timeout(deadline.since(self.clock.now())).ok(),
            None => inbox.recv().ok(),
        }
    }

    /// Returns the share of a turn that the message took.
    fn handle(&mut self, message: Message) -> usize {
        let now = self.clock.now();
        match message {
            // Applying it now would put it after what its successor has sent.
            Message::Request { lane, stream, .. } | Message::HalfClosed { lane, stream }
                if stream < self.newest[lane as usize] => {}
            Message::Request {
                lane, part: Part { inputs, sequence, last, bytes }, permit, ..
            } => {
                let commands = inputs.len();
                self.engine.refuse_new_work(self.memory.refusal(bytes));
                self.apply(now, inputs);
                drop(permit);
                if sequence != 0 {
                    self.stage(None);
                    self.staged[lane as usize].push_back(Outgoing::Acknowledged(sequence));
                }
                if lane == Lane::Allocation && std::mem::replace(&mut self.within_request, !last) {
                    return COMMANDS_PER_TURN;
                }
                return commands.max(1);
            }
            Message::Attached { lane, stream } => self.open(now, lane, stream),
            Message::HalfClosed { lane, stream } => {
                self.within_request &= lane != Lane::Allocation;
                self.half_closed.push((lane, stream));
            }
            Message::Command(command) => self.apply(now, vec![Ok(command)]),
            Message::Query(query) => {
                query(&mut self.engine, now);
                return COMMANDS_PER_TURN;
            }
            Message::Wake => {}
        }
        1
    }

    fn apply(&mut self, now: Time, inputs: Vec<Input>) {
        self.journal.update(|stats| stats.changes += inputs.len() as u64);
        for input in inputs {
            match input {
                Ok(command) => self.engine.handle(now, command),
                Err(rejection) => self.stage(Some(*rejection)),
            }
        }
    }

    fn open(&mut self, now: Time, lane: Lane, stream: StreamId) {
        self.newest[lane as usize] = stream;
        self.half_closed.retain(|&(other, _)| other != lane);
        let mut again = Vec::new();
        if lane == Lane::Allocation {
            self.within_request = false;
            self.publish();
            self.engine.handle(now, Command::ResendReleases);
            let decisions = self.engine.take_decisions();
            self.journal.record(decisions, |lane, decision| match decision {
                Decision::Released(_) => again.push(decision),
                other => self.staged[lane as usize].push_back(Outgoing::Decision(other)),
            });
        } else if lane == Lane::Application && self.outbox.may_have_lost(lane) {
            self.publish();
            again.extend(self.engine.announced_states());
        }
        self.outbox.open(lane, stream, again);
    }

    /// Sorts the engine's decisions, and then `last`, into their lanes.
    fn stage(&mut self, last: Option<Decision>) {
        self.journal.record(self.engine.take_decisions().chain(last), |lane, decision| {
            self.staged[lane as usize].push_back(Outgoing::Decision(decision));
        });
    }

    fn publish(&mut self) {
        self.stage(None);
        self.paused = self.outbox.publish(&mut self.staged);
    }

    fn finish_streams(&mut self) {
        self.half_closed.retain(|&(lane, stream)| {
            // Only the allocation stream can end a pause, so the others do not wait for it.
            let done = !self.busy || (self.paused && lane != Lane::Allocation);
            if done {
                self.outbox.finish(lane, stream);
            }
            !done
        });
    }
}
