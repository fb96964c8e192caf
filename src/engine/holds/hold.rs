//! One hold.

use crate::engine::api::{Domain, Time};
use crate::engine::common::{
    AppId, Assignments, Cached, NodeId, PlaceId, QuotaId, Quotas, TicketId,
};
use crate::resource::Total;

#[derive(Clone)]
pub(crate) struct Hold {
    pub kind: HoldKind,
    /// `None` for a rollout whose application is not known yet.
    pub app: Option<AppId>,
    /// Of two holds that compete, the older wins, so they cannot block each other.
    pub sequence: u64,
    /// One for each member, or none while only quota is held.
    pub assignments: Assignments,
    pub within: Option<Domain>,
    /// What it keeps in each of `quotas`.
    pub need: Total,
    pub quotas: Quotas,
    pub outlook: Cached<Outlook>,
    /// What it can spare on each node that it can spare anything on.
    pub spare: Cached<Vec<(NodeId, Total)>>,
}

/// When the room that something waits for is expected to be there.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outlook {
    pub moment: Time,
    /// It would be short of room even if all that runs there ended.
    pub is_hopeless: bool,
    /// Lasting work is in the way.
    pub is_blocked_for_long: bool,
    /// Work is in the way that cannot be evicted, and has run for half of the wait or more.
    pub is_blocked_by_old_work: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum HoldKind {
    /// Yields to higher priority, and is lent to work that will not delay its owner.
    Reservation {
        ticket: TicketId,
        /// The leaf, user or group whose one reservation this is.
        counted_by: QuotaId,
        since: Time,
    },
    /// Keeps what victims free. Before `kept_until` it stays even if no victim can be found.
    Preemption {
        ticket: TicketId,
        kept_until: Time,
    },
    Rollout(PlaceId),
    /// Keeps the new place of a victim that moves, until its application asks again.
    Move,
}

impl Hold {
    pub fn ticket(&self) -> Option<TicketId> {
        match self.kind {
            HoldKind::Reservation { ticket, .. } | HoldKind::Preemption { ticket, .. } => {
                Some(ticket)
            }
            HoldKind::Rollout(_) | HoldKind::Move => None,
        }
    }

    /// The ticket, if this is a reservation.
    pub fn reserver(&self) -> Option<TicketId> {
        self.ticket().filter(|_| !self.is_firm())
    }

    /// A firm hold yields to nobody.
    pub fn is_firm(&self) -> bool {
        !matches!(self.kind, HoldKind::Reservation { .. })
    }
}
