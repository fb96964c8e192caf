//! What comes out of the engine, in the order in which it was decided.

use std::time::Duration;

use super::command::{AskFlags, Release};
use super::named::named_enum;
use super::time::Time;
use crate::resource::{Name, Quantities};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    NodeAccepted {
        id: Name,
    },
    NodeRejected {
        id: Name,
        rejection: Rejection,
    },
    ApplicationAccepted {
        id: Name,
    },
    ApplicationRejected {
        id: Name,
        rejection: Rejection,
    },
    ApplicationUpdated {
        id: Name,
        state: ApplicationState,
        at: Time,
        message: Name,
    },
    Allocated(Allocation),
    /// All but `Termination::Stopped` hold their room until the shim confirms.
    Released(Release),
    AskRejected {
        key: Name,
        application: Name,
        rejection: Rejection,
    },
    /// For operators; it is not sent to the shim.
    Event(Box<Event>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub key: Name,
    pub application: Name,
    pub node: Name,
    pub resources: Quantities,
    /// Its GPUs, whole or shared, in the order of their resources' names.
    pub devices: Vec<Name>,
    pub task_group: Name,
    pub flags: AskFlags,
    /// How long the ask waited. `None` when this only echoes a known or recovered allocation.
    pub waited: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    pub cause: Cause,
    pub message: String,
}

named_enum! {
    /// Why an item was rejected.
    Cause {
        Invalid => "invalid",
        UnknownPartition => "unknown_partition",
        UnknownApplication => "unknown_application",
        UnknownNode => "unknown_node",
        Duplicate => "duplicate",
        Placement => "placement",
        Gang => "gang",
        Limit => "limit",
    }
}

named_enum! {
    #[derive(Default)]
    ApplicationState {
        #[default]
        New => "New",
        Accepted => "Accepted",
        Running => "Running",
        Completing => "Completing",
        Completed => "Completed",
        Failing => "Failing",
        Failed => "Failed",
        Resuming => "Resuming",
        Rejected => "Rejected",
    }
}

named_enum! {
    EventKind {
        /// An application with a minimum passed the gate.
        Admitted => "admitted",
        /// An application without asks gave its share at the gate back.
        AdmissionLapsed => "admission_lapsed",
        GangPlaced => "gang_placed",
        GangTimedOut => "gang_timed_out",
        GangRequeued => "gang_requeued",
        PlaceholderTooSmall => "placeholder_too_small",
        Reserved => "reserved",
        Backfilled => "backfilled",
        RunTimeExceeded => "run_time_exceeded",
        Preempted => "preempted",
        PreemptionRefused => "preemption_refused",
        BindFailed => "bind_failed",
        QueueDraining => "queue_draining",
        QueueRemoved => "queue_removed",
        /// The time of a place that was kept for a rollout has run out.
        PlaceExpired => "place_expired",
/// These five are an operator's doing.
Held => "held",
HoldReleased => "hold_released",
PrioritySet => "priority_set",
Moved => "moved",
Killed => "killed",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub at: Time,
    pub kind: EventKind,
    pub partition: Name,
    /// What it happened to; for a preemption, the victim.
    pub subject: Subject,
    /// For whom a preemption was made. `None` for a quota preemption.
    pub beneficiary: Option<Subject>,
    pub message: String,
}

/// A field that does not apply is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub queue: Name,
    pub application: Name,
    /// The application's submission, which tells apart those that have had one id.
    pub submitted: Time,
    pub user: Name,
    pub key: Name,
    pub node: Name,
}

impl Rejection {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into() }
    }
}
