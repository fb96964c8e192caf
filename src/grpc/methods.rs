//! Every method of `allot serve`, with who may call it. No other is served.

use crate::security::Access::*;
use crate::security::Table;

pub const METHODS: Table = &[
    ("si.v1.Scheduler/RegisterResourceManager", ChangeOwn),
    ("si.v1.Scheduler/UpdateAllocation", ChangeOwn),
    ("si.v1.Scheduler/UpdateApplication", ChangeOwn),
    ("si.v1.Scheduler/UpdateNode", ChangeOwn),
    ("allot.v1.Admin/ListShims", ReadOwn),
    ("allot.v1.Admin/ListQueues", ReadOwn),
    ("allot.v1.Admin/ListNodes", ReadOwn),
    ("allot.v1.Admin/ListApplications", ReadOwn),
    ("allot.v1.Admin/Explain", ReadOwn),
    ("allot.v1.Admin/GetLoad", ReadOwn),
    ("allot.v1.Admin/GetConfig", ReadOwn),
    ("allot.v1.Admin/UpdateConfig", ChangeOwn),
    ("allot.v1.Admin/Watch", ReadOwn),
    ("allot.v1.Admin/RemoveShim", ChangeOwn),
    ("allot.v1.Admin/TryJob", ReadOwn),
    ("allot.v1.Admin/PreviewConfig", ReadOwn),
    ("allot.v1.Admin/TakeSnapshot", Change),
    ("allot.v1.Admin/GetUsage", ReadOwn),
    ("allot.v1.Admin/Control", Change),
    ("allot.v1.Rollouts/StartRollout", ChangeOwn),
    ("allot.v1.Rollouts/GetRollout", ReadOwn),
    ("allot.v1.Rollouts/ListRollouts", ReadOwn),
    ("allot.v1.Rollouts/WatchRollout", ReadOwn),
    ("allot.v1.Rollouts/ControlRollout", ChangeOwn),
    ("allot.v1.Rollouts/PulseRollout", ChangeOwn),
    ("allot.v1.Rollouts/DeleteRollouts", Change),
    ("allot.v1.Rollouts/Operate", ChangeOwn),
];

/// What every gRPC port has beside its own services.
pub(super) const STANDARD: Table = &[
    ("grpc.health.v1.Health/Check", Open),
    ("grpc.health.v1.Health/Watch", Open),
    ("grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Known),
    ("grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", Known),
];
