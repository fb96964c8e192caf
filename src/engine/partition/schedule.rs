//! The scheduling loop: catch up with what has changed, then serve the first ticket.

use super::Partition;
use super::fit::Block;
use super::gate::Passage;
use super::tickets::{LineKind, TicketId, Work};
use super::timers::Timer;
use crate::engine::Time;

/// A search for victims takes about as long as this many placements.
const STEPS_PER_PREEMPTION: usize = 64;

impl Partition {
    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    /// Returns whether there is more to do.
    pub fn schedule(&mut self, steps: usize) -> bool {
        let mut taken = 0;
        while taken < steps.max(1) {
            match self.step() {
                Some(cost) => taken += cost,
                None => return false,
            }
        }
        true
    }

    /// Does the most urgent thing, and returns its cost. `None` is rest.
    fn step(&mut self) -> Option<usize> {
        if let Some(app) = self.marks.unsettled_apps.pop_front() {
            self.settle(app);
            return Some(1);
        }
        if let Some(timer) = self.timers.pop_due(self.now()) {
            self.fire(timer);
            return Some(1);
        }
        if self.tend_places() {
            return Some(1);
        }
        self.refresh_keys();
        self.wake_waiters();
        let first = self.first(LineKind::Urgent).or_else(|| self.first(LineKind::Placement));
        if self.grow_place(first) {
            return Some(1);
        }
        if let Some(ticket) = first {
            return Some(self.serve(ticket));
        }
        if let Some(ticket) = self.first(LineKind::Claims) {
            self.claim(ticket);
            return Some(1);
        }
        if let Some(ticket) = self.first(LineKind::LetThrough) {
            return Some(self.serve(ticket));
        }
        if let Some(ticket) = self.first(LineKind::Preemption) {
            self.preempt_for(ticket);
            return Some(STEPS_PER_PREEMPTION);
        }
        self.plan_preemption_retry();
        self.timers.next().is_some_and(|due| due <= self.now()).then_some(1)
    }

    pub(super) fn first(&mut self, line: LineKind) -> Option<TicketId> {
        self.lines[line as usize].first(&self.ranking)
    }

    fn fire(&mut self, timer: Timer) {
        match timer {
            Timer::RunTime(app) => self.end_run_time(app),
            Timer::Gang(app) => self.time_gang_out(app),
            Timer::Complete(app) => self.complete(app),
            Timer::Lapse(app) => self.lapse(app),
            Timer::BackOff(ask) => {
                self.enqueue(ask);
                self.touch(self.asks[ask].app);
            }
            Timer::Patience(ticket) => self.count_patience(ticket),
            Timer::IdleQueue(queue) => self.drop_idle_queue(queue),
            Timer::OverMax(queue) => self.preempt_over_max(queue),
            Timer::RetryPreemption => self.retry_preemption(),
            Timer::Place(place) => self.expire_place(place),
        }
    }

    fn serve(&mut self, id: TicketId) -> usize {
        let (app, Some(line)) = (self.tickets[id].app, self.tickets[id].line) else {
            unreachable!("a ticket in line knows its line");
        };
        let is_gate = matches!(self.tickets[id].work, Work::Gate { .. });
        let passage = if is_gate { Passage::Admission } else { Passage::LetThrough };
        let gate = self.apps[app].is_gated().then(|| self.gate_block(app, passage)).flatten();
        if gate.is_some_and(|gate| gate.never) {
            self.drop_claims(app);
        }
        let outcome = match gate {
            Some(gate) => Err(Block::Gate(gate)),
            None if is_gate => {
                self.admit(app);
                return 1;
            }
            None => self.attempt(id),
        };
        match outcome {
            Err(block) => {
                self.park_blocked(line, id, block);
                self.tickets[id].waited = true;
                self.count_patience(id);
                self.press_reservation(id, block);
                1
            }
            Ok(_) if self.protect_overtaken(id) => 1,
            Ok(seating) => {
                self.note_backfill(id, &seating);
                self.drop_hold_of(id);
                if let Work::Whole { members, .. } = &mut self.tickets[id].work {
                    let members = std::mem::take(members);
                    let order = self.member_order(self.tickets[id].demand, &seating);
                    self.admit(app);
                    self.drop_whole(app);
                    for at in order.unwrap_or_else(|| (0..members.len()).collect()) {
                        self.allocate(members[at], seating[at]);
                    }
                } else if let Some(ask) = self.tickets[id].head() {
                    self.allocate(ask, seating[0]);
                }
                seating.len()
            }
        }
    }
}
