//! What every call into a partition gets: the time, and where its effects go.

use super::budgets::Budgets;
use super::change::{Change, WakeCause};
use crate::engine::api::{Cause, Rejection};
use crate::engine::api::{Decision, Limits, Time};
use crate::resource::Name;

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub now: Time,
    pub limits: Limits,
    /// The shim is replaying its state, so nothing is scheduled.
    pub is_recovering: bool,
    /// The call is neither a command nor a query.
    pub is_scheduling: bool,
    /// Why no new work is taken, if none is.
    pub refusal: Option<Name>,
    pub decisions: Vec<Decision>,
    /// What the agenda has yet to absorb. It is empty between calls.
    pub changes: Vec<Change>,
    pub budgets: Budgets,
    /// Of all partitions together.
    pub pending_asks: u64,
    /// Numbers everything in the order in which it happens, to break ties.
    pub sequence: u64,
    /// How far the accounts of an earlier engine reach.
    pub counted_until: Option<Time>,
}

impl Context {
    pub fn next_sequence(&mut self) -> u64 {
        self.sequence += 1;
        self.sequence
    }

    pub fn check_new_work(&self) -> Result<(), Rejection> {
        self.refusal
            .as_ref()
            .map_or(Ok(()), |reason| Err(Rejection::new(Cause::Limit, reason.as_str())))
    }

    pub fn decide(&mut self, decision: Decision) {
        self.decisions.push(decision);
    }

    pub fn report(&mut self, change: Change) {
        self.changes.push(change);
    }

    pub fn signal(&mut self, cause: WakeCause) {
        self.report(Change::Signal(cause));
    }
}
