//! An application, and its standing at the gate.

use std::sync::Arc;

use hashbrown::HashTable;
use smallvec::SmallVec;

use serde::{Deserialize, Serialize};

use super::gang::Gang;
use crate::config::User;
use crate::engine::api::{ApplicationSpec, ApplicationState, Domain, Time};
use crate::engine::collections::Multiset;
use crate::engine::common::{AccountId, AskId, QueueId, Quotas};
use crate::resource::{Name, Total, Vector};

pub(crate) type History = SmallVec<[(Time, ApplicationState); 3]>;

#[derive(Clone, Default)]
pub(crate) struct Application {
    pub spec: Arc<ApplicationSpec>,
    pub user: User,
    /// A hash of the user's name and the application's kind.
    pub history_print: u64,
    pub group: Option<Name>,
    pub queue: QueueId,
    pub sequence: u64,
    pub(super) account: AccountId,
    /// It has had an allocation.
    pub(super) has_started: bool,
    /// Those of its queues from the leaf up, then those of its user's and group's limits.
    pub quotas: Quotas,
    pub state: ApplicationState,
    pub history: History,
    /// The message with which the shim was told of this state, if it was.
    pub(super) announced: Option<Name>,
    /// Why it is failing.
    pub cause: Name,
    pub submitted: Time,
    /// Its submission, or the creation of its oldest ask if that is earlier.
    pub created: Time,
    /// When its run time is up.
    pub deadline: Option<Time>,
    /// When the latest of its allocations started, and which that was.
    pub last_start: Time,
    pub(super) last_started: AskId,
    /// The priority that counts for its queue.
    pub(super) lent_priority: Option<i32>,
    /// That of its user.
    pub past_use: f64,

    /// Its asks and allocations, by the hash of their key.
    pub asks: HashTable<AskId>,
    /// `None` without a minimum, or once it has been met.
    pub admission: Option<Box<Admission>>,
    pub gang: Option<Box<Gang>>,

    pub allocated: Total,
    pub pending: Total,
    pub priorities: Multiset<i32>,
    pub pending_asks: u64,
    pub allocations: u64,
    pub placeholders: u64,
    /// Asks and allocations whose release the shim has yet to confirm.
    pub unconfirmed: u64,
    /// It has lost room that it had reclaimed.
    pub has_lost_reclaimed: bool,
    /// It counts against `maxapplications`.
    pub has_slot: bool,
    /// It is `Completing`, and its time for that has not run out.
    pub(super) lingers: bool,
    /// Its sort key is out of date.
    pub(super) stale: bool,
    /// Its tickets may not match its state.
    pub unsettled: bool,
}

#[derive(Clone)]
pub(crate) struct Admission {
    pub minimum: Vector,
    pub stage: Stage,
    /// What the gates count for it, and whether it has no ask to place.
    pub promise: (Vector, bool),
    /// When it first claimed, as a sequence number.
    pub claimed: Option<u64>,
    /// When it last took a claim from another application.
    pub displaced_at: Option<Time>,
    pub was_admitted: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Gated,
    Admitted,
    /// It had nothing to place for too long, and returns with its next ask.
    Lapsed,
}

#[derive(Clone)]
pub(crate) struct Finished {
    pub spec: Arc<ApplicationSpec>,
    pub queue: Name,
    pub submitted: Time,
    pub history: History,
    /// The shim has been told of its last state.
    pub(super) announced: bool,
    pub message: Name,
}

impl Application {
    pub fn is_gated(&self) -> bool {
        self.admission.as_ref().is_some_and(|admission| admission.stage == Stage::Gated)
    }

    pub fn has_claim(&self) -> bool {
        self.claimed().is_some()
    }

    /// Higher for one that began to claim later.
    pub fn claimed(&self) -> Option<u64> {
        self.admission.as_ref()?.claimed
    }

    /// What is not yet allocated of a minimum that has never been met.
    pub fn lacking(&self) -> Vector {
        let minimum = self.admission.iter().flat_map(|admission| admission.minimum.iter());
        let lacking =
            minimum.map(|(kind, amount)| (kind, Total::clamp(amount - self.allocated.get(kind))));
        lacking.filter(|(_, amount)| *amount > 0).collect()
    }

    /// At the gate: the priority of its highest pending ask, or the default while it has none.
    pub fn priority(&self) -> i32 {
        self.priorities.max().unwrap_or(0)
    }

    /// The gates count what it still lacks of its minimum.
    pub fn is_promised(&self) -> bool {
        self.admission.as_ref().is_some_and(|admission| admission.stage == Stage::Admitted)
    }

    /// It has placeholders that wait to be placed together, so its other asks wait too.
    pub fn is_assembling(&self) -> bool {
        self.gang.as_ref().is_some_and(|gang| {
            let is_empty = gang.asked.is_zero() && gang.placeholders.is_zero();
            !gang.placed && !is_empty
        })
    }

    /// Where its gang must stay, once it has a member there.
    pub fn domain(&self) -> Option<&Domain> {
        self.spec.gang_topology.as_ref().filter(|topology| topology.required)?;
        self.gang.as_ref()?.domains.last().map(|(_, domain)| domain)
    }

    /// It was evicted whole, and its members wait to be placed together again.
    pub fn is_returning(&self) -> bool {
        self.gang.as_ref().is_some_and(|gang| gang.is_returning)
    }

    /// It is assembling, and some placeholders have yet to come or to be confirmed.
    pub fn is_gathering(&self) -> bool {
        let is_short =
            |gang: &Gang| gang.lacking().iter().any(|(kind, amount)| gang.asked.get(kind) < amount);
        self.is_assembling()
            && self.gang.as_deref().is_some_and(|gang| gang.is_going() || is_short(gang))
    }
}
