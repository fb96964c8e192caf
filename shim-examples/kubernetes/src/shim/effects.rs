//! What the shim wants done, and how it went.

use std::sync::Arc;

use crate::objects::{
    DeviceAllocation, DeviceClaim, Key, Meta, Owner, Pod, PodGroupStatus, StatefulSet,
};
use crate::proto::{admin, si};
use crate::translate::Obstacle;
use crate::translate::gang::PodGroup;
use crate::translate::volumes::Step;

/// A message on one of the streams to the core.
#[derive(Debug)]
pub enum Request {
    Nodes(si::NodeRequest),
    Applications(si::ApplicationRequest),
    Allocations(si::AllocationRequest),
    Instances(admin::OperateRequest),
}

#[derive(Debug)]
pub enum Response {
    Nodes(si::NodeResponse),
    Applications(si::ApplicationResponse),
    Allocations(si::AllocationResponse),
    Rollouts(admin::OperateResponse),
}

#[derive(Debug)]
pub enum Effect {
    Write(Write),
    Event(Event),
    Call(Call),
}

/// A call to the core, beside the streams.
#[derive(Debug)]
pub enum Call {
    /// Asks the core why a pod waits.
    Explain {
        pod: Key,
        application: Key,
    },
    /// Gives the core a new queue file.
    Configure(String),
    StartRollout(Box<admin::StartRolloutRequest>),
    AbortRollout {
        application: Key,
        key: String,
        why: &'static str,
    },
}

/// A change to the API server.
#[derive(Debug)]
pub enum Write {
    Bind {
        pod: Arc<Pod>,
        node: String,
    },
    PrepareVolumes {
        pod: Key,
        node: String,
        steps: Vec<Step>,
    },
    Reserve {
        pod: Arc<Pod>,
        claims: Vec<Reservation>,
    },
    /// Takes these pods off a resource claim, unless it has changed meanwhile.
    Unreserve {
        claim: Arc<DeviceClaim>,
        pods: Vec<Key>,
    },
    Evict {
        pod: Arc<Pod>,
        why: String,
    },
    /// Sets `PodScheduled=False`, unless the pod has changed meanwhile.
    Condition {
        pod: Arc<Pod>,
        obstacle: Obstacle,
    },
    /// Writes the nodes of a gang's placeholders into an annotation of one of its pods.
    Record {
        application: Key,
        pod: Arc<Pod>,
        text: String,
    },
    CreateStandIn {
        owner: Arc<Pod>,
        manifest: serde_json::Value,
    },
    Delete(Arc<Pod>),
    GroupStatus {
        group: PodGroup,
        status: PodGroupStatus,
    },
    /// Puts an earlier revision back into the template, unless the set has changed meanwhile.
    Revert {
        set: Arc<StatefulSet>,
        revision: String,
    },
}

/// A resource claim that a pod is to use.
#[derive(Debug)]
pub struct Reservation {
    pub claim: Arc<DeviceClaim>,
    /// `None` if it has its devices already.
    pub allocation: Option<Arc<DeviceAllocation>>,
}

#[derive(Debug)]
pub enum Outcome {
    /// The node that the pod is on, or why it is certainly on none.
    Bound(Key, Result<String, String>),
    VolumesFailed(Key, String),
    ClaimsFailed(Key, String),
    /// With the core's reason.
    Evicted(Arc<Pod>, String),
    EvictionRefused(Key, String),
    /// The application, the pod that was to get the record, and the text if it did.
    Recorded(Key, Key, Option<String>),
    Explained(Key, Box<admin::ExplainResponse>),
    /// The core's verdict on a queue file, if it gave one.
    Configured(String, Option<Result<(), String>>),
    /// `answered` is the key of a rollout that the core has started or refused for good.
    RolloutCalled {
        application: Key,
        answered: Option<String>,
        refusal: Option<String>,
    },
}

#[derive(Debug)]
pub struct Event {
    pub namespace: String,
    pub about: Owner,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Event {
    pub fn normal(kind: &'static str, about: &Meta, reason: &'static str, message: String) -> Self {
        let api_version = if kind == "StatefulSet" { "apps/v1" } else { "v1" }.to_owned();
        let (namespace, name, uid) =
            (about.namespace.clone(), about.name.clone(), about.uid.clone());
        let about = Owner { api_version, kind: kind.to_owned(), name, uid, controller: false };
        Self { namespace, about, warning: false, reason, message }
    }

    pub fn warning(
        kind: &'static str,
        about: &Meta,
        reason: &'static str,
        message: String,
    ) -> Self {
        Self { warning: true, ..Self::normal(kind, about, reason, message) }
    }
}
