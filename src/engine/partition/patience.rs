//! What a blocked ticket may do once it has waited: claim, reserve or preempt.

use super::Partition;
use super::tickets::{LineKind, TicketId, Work};
use super::timers::Timer;
use crate::engine::Time;

impl Partition {
    /// Puts a blocked ticket in the lines that it has waited long enough for, and sets a timer for the rest.
    pub(super) fn count_patience(&mut self, id: TicketId) {
        if self.tickets[id].line.is_none() {
            return;
        }
        for line in LineKind::PATIENT {
            match self.due_in(line, id) {
                Some(due) if due > self.now() => self.timers.set_by(Timer::Patience(id), due),
                Some(_) if !self.lines[line as usize].contains(self.tickets[id].seat) => {
                    self.offer(line, id);
                    if line == LineKind::Starving {
                        self.plan_first_review(id);
                    }
                }
                _ => {}
            }
        }
    }

    /// Whether the first of a line belongs there still. If not, it leaves until it does.
    pub(super) fn confirm_patience(&mut self, line: LineKind, id: TicketId) -> bool {
        let is_due = self.due_in(line, id).is_some_and(|due| due <= self.now());
        if !is_due {
            self.withdraw(line, id);
            self.count_patience(id);
        }
        is_due
    }

    pub(super) fn waiting_since(&self, id: TicketId) -> Option<Time> {
        match &self.tickets[id].work {
            Work::Gate { since } | Work::Whole { arrived: since, .. } => Some(*since),
            Work::Lane { .. } => self.tickets[id].head().map(|head| self.asks[head].arrived),
            Work::Place(_) => None,
        }
    }

    /// From when a blocked ticket may claim, reserve or preempt.
    fn due_in(&self, line: LineKind, id: TicketId) -> Option<Time> {
        let ticket = &self.tickets[id];
        let settings = &self.queues[self.apps[ticket.app].queue].settings;
        let (arrived, created) = match &ticket.work {
            Work::Gate { since } => {
                return Some(
                    *since + settings.reservation_delay.filter(|_| line == LineKind::Claims)?,
                );
            }
            Work::Place(_) => return None,
            Work::Whole { arrived, created, .. } => (*arrived, *created),
            Work::Lane { .. } => {
                ticket.head().map(|head| (self.asks[head].arrived, self.asks[head].created))?
            }
        };
        match line {
            LineKind::Starving if ticket.hold.is_none() => {
                let delay = settings.reservation_delay?;
                Some(if self.is_pressing(id) { arrived } else { arrived + delay })
            }
            LineKind::Preemption
                if self.pinned_shape(id).is_some() || self.firm_hold_of(id).is_some() =>
            {
                Some(arrived)
            }
            LineKind::Preemption if self.may_preempt(id) => {
                Some(created.min(arrived) + settings.preemption_delay)
            }
            _ => None,
        }
    }
}
