//! The ids by which owners refer to each other's records.

use smallvec::SmallVec;

use crate::engine::collections::id;

id!(NodeId);
id!(GroupId);
id!(PoolId);
id!(ShapeId);
id!(CounterId);
id!(QueueId);
id!(QuotaId);
id!(AppId);
id!(AskId);
id!(HoldId);
id!(PlaceId);
id!(TicketId);
id!(DemandId);
id!(AccountId);

impl QueueId {
    pub const ROOT: Self = Self(0);
}

impl QuotaId {
    pub const ROOT: Self = Self(0);
}

/// One member of some work on one node.
pub(crate) type Assignment = (NodeId, ShapeId);
pub(crate) type Assignments = SmallVec<[Assignment; 1]>;
pub(crate) type Quotas = SmallVec<[QuotaId; 4]>;
