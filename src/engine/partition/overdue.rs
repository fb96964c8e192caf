//! Large work that scheduling order alone would pass over for ever.
//!
//! A stream of small work can always stand a little ahead in a fair order, keep the
//! reservations to itself, or find the reserved node pinned by work that never ends.
//! So each placement also looks at a few of the tickets that have waited longest.

use std::time::Duration;

use super::Partition;
use super::reservations::{Claim, Refusal};
use super::tickets::TicketId;
use crate::engine::Time;

/// How long after `reservation.delay` a ticket may reserve out of turn.
const OVERDUE_AFTER: Duration = Duration::from_secs(60);
/// How long a ticket waits before its reservation may move.
const MOVES_AFTER: Duration = Duration::from_secs(600);
const REVIEW_PAUSE: Duration = Duration::from_secs(5);
const REVIEWS_PER_PLACEMENT: usize = 8;

impl Partition {
    /// The ticket has waited long enough to reserve.
    pub(super) fn plan_first_review(&mut self, id: TicketId) {
        if self.tickets[id].review_at.is_none() {
            self.plan_review(id, self.overdue_at(id));
        }
    }

    pub(super) fn plan_review(&mut self, id: TicketId, at: Option<Time>) {
        if let Some(old) = std::mem::replace(&mut self.tickets[id].review_at, at) {
            self.reviews.remove(&(old, self.tickets[id].number, id));
        }
        self.reviews.extend(at.map(|at| (at, self.tickets[id].number, id)));
    }

    fn overdue_at(&self, id: TicketId) -> Option<Time> {
        let settings = &self.queues[self.apps[self.tickets[id].app].queue].settings;
        Some(self.waiting_since(id)? + settings.reservation_delay? + OVERDUE_AFTER)
    }

    /// Returns whether a ticket has reserved, in which case `next` must be tried again.
    pub(super) fn protect_overdue(&mut self, next: TicketId) -> bool {
        if self.reviews.is_empty() {
            return false;
        }
        let since = self.waiting_since(next).unwrap_or_default();
        let leaf = &mut self.queues[self.apps[self.tickets[next].app].queue];
        leaf.newest_served = leaf.newest_served.max(since);
        for _ in 0..REVIEWS_PER_PLACEMENT {
            match self.reviews.first() {
                Some(&(due, _, id)) if due <= self.now() => {
                    if self.review(id, next) {
                        return true;
                    }
                }
                _ => break,
            }
        }
        false
    }

    fn review(&mut self, id: TicketId, next: TicketId) -> bool {
        let (now, overdue_at) = (self.now(), self.overdue_at(id));
        self.plan_review(id, overdue_at.map(|at| at.max(now + REVIEW_PAUSE)));
        let Some(since) = self.waiting_since(id) else { return false };
        if overdue_at.is_none_or(|at| at > now) || !self.is_passed_over(id, next) {
            return false;
        }
        let waited = now.since(since);
        let claim = match self.tickets[id].hold.map(|hold| &self.holds[hold]) {
            Some(hold) if hold.firm => return false,
            Some(hold) if !hold.nodes.is_empty() => {
                let midway = since + waited / 2;
                if waited < MOVES_AFTER || hold.since > midway {
                    return false;
                }
                Claim::Move { placed_before: midway }
            }
            _ => Claim::Overdue,
        };
        let Some(block) = self.starving_block(id) else { return false };
        let outcome = self.reserve(id, block, claim);
        if let Err(Refusal::TooLarge | Refusal::NoNodes) = outcome {
            // These searches are dear, and work that never fits must cost next to nothing.
            self.plan_review(id, Some(now + waited / 4));
        }
        outcome.is_ok()
    }

    /// Whether `next` is newer and smaller, and a fair share is no reason to let it pass.
    fn is_passed_over(&self, id: TicketId, next: TicketId) -> bool {
        if !self.is_older(id, next) || self.goes_before(next, id) || self.is_no_smaller(next, id) {
            return false;
        }
        let (ticket, other) = (&self.tickets[id], &self.tickets[next]);
        let app = &self.apps[ticket.app];
        let is_passed_in_leaf = self.waiting_since(id) < Some(self.queues[app.queue].newest_served);
        let has = match is_passed_in_leaf {
            true => &app.allocated,
            false => self.allocated_in(app.queue),
        };
        ticket.hold.is_some()
            || self.ranking.precedes(ticket.seat, other.seat)
            || self.cluster_share(has.iter())
                < self.cluster_share(self.need_of(self.demand_of(id)).iter())
    }

    pub(super) fn is_older(&self, a: TicketId, b: TicketId) -> bool {
        self.waiting_since(a) < self.waiting_since(b)
    }
}
