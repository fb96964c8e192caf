//! The kinds of dynamic resource allocation.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Key, Meta, Quantity, fields};

/// Without it, the controller manager never frees a claim's devices.
pub const DELETE_PROTECTION: &str = "resource.kubernetes.io/delete-protection";

fields! {
    pub struct DeviceSlice {
        pub metadata: Meta,
        pub spec: SliceSpec,
    }

    pub struct SliceSpec {
        pub driver: String,
        pub pool: SlicePool,
        pub node_name: String,
        pub node_selector: Option<Value>,
        pub devices: Vec<SliceDevice>,
    }

    pub struct SlicePool {
        pub name: String,
        pub generation: i64,
        pub resource_slice_count: usize,
    }

    pub struct SliceDevice {
        pub name: String,
        pub attributes: BTreeMap<String, Attribute>,
        pub capacity: BTreeMap<String, DeviceCapacity>,
        pub node_name: String,
        pub node_selector: Option<Value>,
        pub all_nodes: bool,
        pub allow_multiple_allocations: bool,
        pub taints: Vec<super::Taint>,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct Attribute {
        pub int: Option<i64>,
        pub bool: Option<bool>,
        pub string: Option<String>,
        pub version: Option<String>,
    }

    pub struct DeviceCapacity {
        pub value: Quantity,
        pub request_policy: RequestPolicy,
    }

    pub struct RequestPolicy {
        pub default: Option<Quantity>,
        pub valid_values: Vec<Quantity>,
        pub valid_range: Option<ValidRange>,
    }

    pub struct ValidRange {
        pub min: Quantity,
        pub max: Option<Quantity>,
        pub step: Quantity,
    }

    pub struct DeviceClass {
        pub metadata: Meta,
        pub spec: ClassSpec,
    }

    pub struct ClassSpec {
        pub selectors: Vec<DeviceSelector>,
        pub config: Vec<Value>,
        pub extended_resource_name: String,
    }

    pub struct DeviceSelector {
        pub cel: CelSelector,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct CelSelector {
        pub expression: Key,
    }

    pub struct DeviceClaim {
        pub metadata: Meta,
        pub spec: DeviceClaimSpec,
        pub status: DeviceClaimStatus,
    }

    pub struct DeviceClaimSpec {
        pub devices: DeviceRequests,
    }

    pub struct DeviceRequests {
        pub requests: Vec<DeviceRequest>,
        pub constraints: Vec<DeviceConstraint>,
        pub config: Vec<Value>,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct DeviceRequest {
        pub name: String,
        pub exactly: Option<ExactRequest>,
        pub first_available: Vec<ExactRequest>,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct ExactRequest {
        /// Only an alternative has one.
        pub name: String,
        pub device_class_name: String,
        pub selectors: Vec<DeviceSelector>,
        pub allocation_mode: String,
        pub count: usize,
        pub capacity: CapacityRequests,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct CapacityRequests {
        pub requests: BTreeMap<String, Quantity>,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct DeviceConstraint {
        pub requests: Vec<String>,
        pub match_attribute: Option<String>,
        pub distinct_attribute: Option<String>,
        #[serde(flatten)]
        pub unread: Unread,
    }

    pub struct DeviceClaimStatus {
        pub allocation: Option<DeviceAllocation>,
        pub reserved_for: Vec<Consumer>,
    }

    pub struct Consumer {
        pub resource: String,
        pub uid: Key,
    }

    #[derive(Serialize)]
    pub struct DeviceAllocation {
        pub devices: DeviceResults,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub node_selector: Option<Value>,
    }

    #[derive(Serialize)]
    pub struct DeviceResults {
        pub results: Vec<DeviceResult>,
        pub config: Vec<Value>,
    }

    #[derive(Serialize)]
    pub struct DeviceResult {
        pub request: String,
        pub driver: String,
        pub pool: String,
        pub device: String,
        #[serde(skip_serializing)]
        pub admin_access: bool,
        #[serde(rename = "shareID", skip_serializing_if = "Option::is_none")]
        pub share_id: Option<String>,
        #[serde(skip_serializing_if = "BTreeMap::is_empty")]
        pub consumed_capacity: BTreeMap<String, Quantity>,
    }

    /// An entry of a pod's `resourceClaims`, or of its `resourceClaimStatuses`.
    pub struct PodClaim {
        pub name: String,
        pub resource_claim_name: Option<String>,
        pub resource_claim_template_name: Option<String>,
    }
}

/// The first field that is set, and that the struct around it does not have.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct Unread(pub Option<String>);

impl From<BTreeMap<String, Value>> for Unread {
    fn from(fields: BTreeMap<String, Value>) -> Self {
        let is_set = |value: &Value| !matches!(value, Value::Null | Value::Bool(false));
        Self(fields.into_iter().find(|(_, value)| is_set(value)).map(|(name, _)| name))
    }
}

impl DeviceClaim {
    pub fn is_reserved_for(&self, uid: &str) -> bool {
        self.status.reserved_for.iter().any(|it| *it.uid == *uid)
    }

    pub fn is_protected(&self) -> bool {
        self.metadata.finalizers.iter().any(|it| it == DELETE_PROTECTION)
    }
}
