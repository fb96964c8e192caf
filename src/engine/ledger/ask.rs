//! An ask, which stays the same record once it is allocated.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::api::{AskDetails, AskFlags, Termination, Time};
use crate::engine::common::{AppId, AskId, Assignment, NodeId, ShapeId, TicketId};
use crate::resource::Name;

#[derive(Clone)]
pub(crate) struct Ask {
    pub key: Name,
    pub app: AppId,
    pub shape: ShapeId,
    pub priority: i32,
    pub created: Time,
    pub arrived: Time,
    pub sequence: u64,
    pub flags: AskFlags,
    pub marks: AskMarks,
    pub details: Option<Arc<AskDetails>>,
    pub state: AskState,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AskMarks {
    /// It stands for a lost member of a gang, and goes ahead of other work.
    pub urgent: bool,
    /// A placeholder that was put back in line under its old key.
    pub requeued: bool,
    /// Its node was lost, and the shim may yet send that release back.
    pub expects_echo: bool,
    /// It was replayed without its start.
    pub start_is_unknown: bool,
    /// Its time is up, so it goes even if a preemption that is under way is refused.
    pub has_timed_out: bool,
    /// It got its room from other work, as a guarantee or a share entitled it to.
    pub has_reclaimed: bool,
    pub failed_binds: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AskState {
    /// Between two of the states below.
    Loose,
    Queued(TicketId),
    /// A real ask whose task group has placeholders to come or to go.
    AwaitingPlaceholder,
    /// It gets the node of this placeholder, once the shim confirms that release.
    Replacing(AskId),
    BackingOff,
    /// Released by the scheduler before it was allocated, and not yet confirmed.
    Withdrawn,
    Placed(Placement),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Placement {
    pub node: NodeId,
    /// Its index among the node's residents.
    pub resident: u32,
    pub since: Time,
    pub releasing: Option<Termination>,
}

/// Among asks of one priority, lower goes first.
pub(crate) type AskOrder = (Time, u64, AskId);

impl Ask {
    pub fn placement(&self) -> Option<Placement> {
        match self.state {
            AskState::Placed(placement) => Some(placement),
            _ => None,
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        Some(self.placement()?.node)
    }

    pub fn assignment(&self) -> Option<Assignment> {
        Some((self.node()?, self.shape))
    }

    pub fn instance(&self) -> Option<u32> {
        self.details.as_ref()?.instance
    }

    pub fn run_time_bound(&self) -> Option<Duration> {
        self.details.as_ref()?.run_time_bound
    }

    pub fn is_pending(&self) -> bool {
        !matches!(self.state, AskState::Placed(_) | AskState::Withdrawn)
    }

    /// The release that the shim has yet to confirm.
    pub fn releasing(&self) -> Option<Termination> {
        match self.state {
            AskState::Placed(placement) => placement.releasing,
            AskState::Withdrawn => Some(Termination::Timeout),
            _ => None,
        }
    }

    /// Whether its room comes free once the shim confirms. That of a replaced placeholder does not.
    pub fn is_leaving(&self) -> bool {
        let releasing = self.placement().and_then(|placement| placement.releasing);
        releasing.is_some_and(|termination| termination != Termination::PlaceholderReplaced)
    }

    pub fn task_group(&self) -> Option<&Name> {
        self.details.as_ref().map(|details| &details.task_group).filter(|name| !name.is_empty())
    }

    pub fn budgets(&self) -> &[Name] {
        self.details.as_ref().map_or(&[], |details| &details.disruption_budgets)
    }

    pub fn order(&self, id: AskId) -> AskOrder {
        (self.created, self.sequence, id)
    }
}
