//! What an owner reports when it has changed. The agenda absorbs each, and decides whom to wake.

use super::ids::*;
use crate::engine::api::Time;

#[derive(Clone, Copy)]
pub(crate) enum Change {
    QueueAdded {
        id: QueueId,
        parent: Option<QueueId>,
    },
    QueueRemoved(QueueId),
    ApplicationAdded {
        id: AppId,
        queue: QueueId,
        has_minimum: bool,
    },
    ApplicationRemoved(AppId),
    /// Its tickets are in no line.
    ApplicationMoved {
        id: AppId,
        queue: QueueId,
    },
    /// The application has moved to, or away from, waiting at the gate.
    Gated(AppId, bool),
    /// The application's claim at the gate has begun or ended.
    Claimed(AppId),
    /// The application now counts against `maxapplications`.
    SlotTaken(AppId),
    /// It has become the oldest preemptor under a quota. It may have gone since.
    Oldest(TicketId),
    NodeFreed(NodeId),
    /// One has come, gone or changed, or they count differently.
    NodesChanged,
    QuotaEased(QuotaId),
    /// An application with tickets is no longer charged to it. It may have gone.
    QuotaLeft(QuotaId),
    /// A search for victims that failed may now succeed.
    Victims,
    Signal(WakeCause),
    SetTimer(Timer, Time),
    /// Sets a timer, unless it is set to an earlier time.
    HastenTimer(Timer, Time),
    CancelTimer(Timer),
}

/// Something that blocked work can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WakeCause {
    Quota(QuotaId),
    Slots(QuotaId),
    /// No more than this is allocated and staying. The amount is negated.
    Use(QuotaId),
    /// Work has ended, which changes every weighted share.
    Shares,
    Gate(QueueId, Passage),
    /// The claim at a gate has ended.
    Claim(QueueId),
    /// The free room of the whole cluster has grown.
    Room,
    /// A node of this group has gained room.
    Group(GroupId),
    /// So has a node with the label that has this fingerprint.
    Label(u64),
    Node(NodeId),
    /// A peer that it counts has come.
    MorePeers(CounterId),
    /// One has gone, or a hold for one binds less.
    FewerPeers(CounterId),
    /// One has come or gone in a domain. This is a fingerprint of the counter and the domain.
    Peers(u64),
    /// Its emptiest domain has more or fewer than before, or its first or last match has come or gone.
    Extremes(CounterId),
    /// A group of nodes has come or gone.
    Layout,
    /// A node has come, gone or been relabelled.
    Roster,
    /// A node has been relabelled, which may put what runs there in another domain.
    Relabel,
    /// A node has come, gone or changed.
    Nodes,
    /// A reservation in this queue, or of this user or group, has ended.
    Reservation(QuotaId),
    /// More of the nodes can be reserved.
    Reservable,
    /// What the nodes would offer if only foreign allocations ran has changed.
    Capacity,
    /// A foreign allocation with ports or terms has come or gone.
    ForeignPeer,
    /// The nodes would offer less than this. The amount is negated.
    Shrinkage,
    /// A start leaves less than this on its node, or under a `max`. The amount is negated.
    Scarcity(Option<QuotaId>),
    /// Reserved room may be lent to more work than before.
    Backfill,
    Preemption,
    /// Work that was left for between placements is done.
    Renewed,
}

/// The two ways through the gate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Passage {
    Admission,
    /// Nothing admitted can be placed, so only applications without asks count against it.
    LetThrough,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    RunTime(AppId),
    Gang(AppId),
    Complete(AppId),
    Lapse(AppId),
    BackOff(AskId),
    /// The ticket has waited long enough to claim, reserve or preempt.
    Escalate(TicketId),
    IdleQueue(QueueId),
    OverMax(QueueId),
    RetryPreemption,
    /// More demands are to be checked against the empty cluster.
    Doubts,
    Backfill,
    Place(PlaceId),
    Move(HoldId),
    /// The application was killed before a restart.
    Kill(AppId),
    ForgetControls,
}

impl WakeCause {
    /// All that can name the quota of a user or a group.
    pub fn of_limit(quota: QuotaId) -> [Self; 4] {
        [
            Self::Quota(quota),
            Self::Slots(quota),
            Self::Reservation(quota),
            Self::Scarcity(Some(quota)),
        ]
    }

    /// Nearly any change signals these, and few of those who wait are helped. So they take turns.
    pub fn is_rationed(self) -> bool {
        matches!(self, Self::Reservable | Self::Backfill | Self::Preemption | Self::Shares)
    }
}
