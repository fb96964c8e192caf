use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::{
    Amounts, Attachable, Disk, LabelSelector, Labels, Meta, NodeSelector, NodeSelectorTerm,
    PodClaim, fields, qualified,
};

fields! {
    pub struct Pod {
        pub metadata: Meta,
        pub spec: PodSpec,
        pub status: PodStatus,
    }

    pub struct PodSpec {
        pub scheduler_name: String,
        pub node_name: String,
        pub service_account_name: String,
        pub priority: i32,
        pub priority_class_name: String,
        pub preemption_policy: String,
        pub active_deadline_seconds: u64,
        pub scheduling_gates: Vec<IgnoredAny>,
        pub containers: Box<[Container]>,
        pub init_containers: Box<[Container]>,
        pub resources: Requests,
        pub overhead: Amounts,
        pub host_network: bool,
        pub node_selector: Labels,
        pub affinity: Option<Box<Affinity>>,
        pub tolerations: Box<[Toleration]>,
        pub topology_spread_constraints: Vec<Spread>,
        #[serde(deserialize_with = "node_bound_volumes")]
        pub volumes: Box<[PodVolume]>,
        pub resource_claims: Box<[PodClaim]>,
        pub workload_ref: Option<IgnoredAny>,
        pub scheduling_group: Option<IgnoredAny>,
    }

    pub struct Container {
        pub name: String,
        pub resources: Requests,
        pub restart_policy: String,
        pub ports: Vec<Port>,
    }

    pub struct Requests {
        pub requests: Amounts,
    }

    pub struct Port {
        pub container_port: u32,
        pub host_port: u32,
        #[serde(rename = "hostIP")]
        pub host_ip: String,
        pub protocol: String,
    }

    pub struct Affinity {
        pub node_affinity: NodeAffinity,
        pub pod_affinity: PodAffinity,
        pub pod_anti_affinity: PodAffinity,
    }

    pub struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelector>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<Preference>,
    }

    pub struct Preference {
        pub weight: i32,
        pub preference: NodeSelectorTerm,
    }

    pub struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodAffinityTerm>,
        #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
        pub preferred: Vec<PodPreference>,
    }

    pub struct PodPreference {
        pub weight: i32,
        pub pod_affinity_term: PodAffinityTerm,
    }

    pub struct PodAffinityTerm {
        pub label_selector: Option<LabelSelector>,
        pub namespaces: Vec<String>,
        pub namespace_selector: Option<LabelSelector>,
        pub topology_key: String,
    }

    pub struct Toleration {
        pub key: String,
        pub operator: String,
        pub value: String,
        pub effect: String,
    }

    pub struct Spread {
        pub max_skew: u32,
        pub min_domains: u32,
        pub topology_key: String,
        pub when_unsatisfiable: String,
        pub label_selector: Option<LabelSelector>,
        pub match_label_keys: Vec<String>,
        pub node_affinity_policy: String,
        pub node_taints_policy: String,
    }

    pub struct PodVolume {
        pub name: String,
        pub persistent_volume_claim: Option<ClaimSource>,
        pub ephemeral: Option<IgnoredAny>,
        pub aws_elastic_block_store: Option<Disk>,
        pub azure_disk: Option<Disk>,
        pub cinder: Option<Disk>,
        pub gce_persistent_disk: Option<Disk>,
        pub iscsi: Option<Disk>,
        pub portworx_volume: Option<Disk>,
        pub rbd: Option<Disk>,
        pub vsphere_volume: Option<Disk>,
    }

    pub struct ClaimSource {
        pub claim_name: String,
    }

    pub struct PodStatus {
        pub phase: String,
        pub nominated_node_name: String,
        pub resource_claim_statuses: Box<[PodClaim]>,
        #[serde(deserialize_with = "scheduling_conditions")]
        pub conditions: Box<[Condition]>,
        /// Where servers before 1.33 report a resize.
        pub resize: String,
        pub container_statuses: Box<[ContainerStatus]>,
        pub init_container_statuses: Box<[ContainerStatus]>,
        /// With `resources`, what a resize at the level of the pod has reached.
        pub allocated_resources: Amounts,
        pub resources: Option<Requests>,
    }

    pub struct Condition {
        #[serde(rename = "type")]
        pub kind: String,
        pub status: String,
        pub reason: String,
        pub message: String,
        pub last_transition_time: Option<Time>,
    }

    pub struct ContainerStatus {
        pub name: String,
        pub allocated_resources: Amounts,
        pub resources: Option<Requests>,
        pub state: ContainerState,
    }

    pub struct ContainerState {
        pub waiting: Waiting,
    }

    pub struct Waiting {
        pub reason: String,
    }
}

pub const POD_SCHEDULED: &str = "PodScheduled";
const POD_READY: &str = "Ready";
pub const POD_RESIZE_PENDING: &str = "PodResizePending";

impl Pod {
    pub fn node(&self) -> Option<&str> {
        Some(self.spec.node_name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// In Unix milliseconds. A pod that was made with its node has no condition to say so.
    pub fn bound_at(&self) -> Option<u64> {
        self.node()?;
        let scheduled = self.condition(POD_SCHEDULED).filter(|it| it.status == "True");
        let at = scheduled.and_then(|it| it.last_transition_time.as_ref());
        at.or(self.metadata.creation_timestamp.as_ref())?.0.as_millisecond().try_into().ok()
    }

    pub fn has_run(&self) -> bool {
        self.status.phase == "Running"
    }

    pub fn is_ready(&self) -> bool {
        self.condition(POD_READY).is_some_and(|it| it.status == "True")
    }

    pub fn may_preempt(&self) -> bool {
        self.spec.preemption_policy != "Never"
    }

    /// Whether it has a claim or a disk.
    pub fn has_storage(&self) -> bool {
        !self.spec.volumes.is_empty()
    }

    pub fn has_device_claims(&self) -> bool {
        !self.spec.resource_claims.is_empty()
    }

    /// The entries that need a resource claim, each with its name once that is known.
    pub fn device_claims(&self) -> impl Iterator<Item = (&PodClaim, Option<&str>)> {
        self.spec.resource_claims.iter().filter_map(|entry| {
            let made = self.status.resource_claim_statuses.iter().find(|it| it.name == entry.name);
            let name = made.unwrap_or(entry).resource_claim_name.as_deref();
            (name.is_some() || made.is_none()).then_some((entry, name))
        })
    }

    /// The qualified names of those that are known.
    pub fn device_claim_keys(&self) -> impl Iterator<Item = String> {
        self.device_claims()
            .filter_map(|(_, name)| Some(qualified(&self.metadata.namespace, name?)))
    }

    /// The names of its claims, each with whether the pod must own it.
    pub fn claims(&self) -> impl Iterator<Item = (String, bool)> {
        self.spec.volumes.iter().filter_map(|volume| match &volume.persistent_volume_claim {
            Some(source) => Some((source.claim_name.clone(), false)),
            None => {
                volume.ephemeral.map(|_| (format!("{}-{}", self.metadata.name, volume.name), true))
            }
        })
    }
}

impl Spread {
    pub fn is_soft(&self) -> bool {
        self.when_unsatisfiable == "ScheduleAnyway"
    }
}

impl Container {
    /// For an init container: whether it keeps running beside the others.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl PodVolume {
    /// The kind of a disk that is named in the pod itself, without a claim.
    pub fn inline_disk(&self) -> Option<&'static str> {
        let kinds = [
            (&self.aws_elastic_block_store, "awsElasticBlockStore"),
            (&self.azure_disk, "azureDisk"),
            (&self.cinder, "cinder"),
            (&self.gce_persistent_disk, "gcePersistentDisk"),
            (&self.iscsi, "iscsi"),
            (&self.portworx_volume, "portworxVolume"),
            (&self.rbd, "rbd"),
            (&self.vsphere_volume, "vsphereVolume"),
        ];
        kinds.into_iter().find_map(|(source, kind)| source.as_ref().map(|_| kind))
    }

    pub fn attachable(&self) -> Option<Attachable> {
        Attachable::built_in([
            &self.aws_elastic_block_store,
            &self.azure_disk,
            &self.cinder,
            &self.gce_persistent_disk,
            &self.portworx_volume,
            &self.vsphere_volume,
        ])
    }
}

fn node_bound_volumes<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[PodVolume]>, D::Error> {
    let mut volumes = Vec::<PodVolume>::deserialize(from)?;
    volumes.retain(|volume| {
        volume.persistent_volume_claim.is_some()
            || volume.ephemeral.is_some()
            || volume.inline_disk().is_some()
    });
    Ok(volumes.into())
}

fn scheduling_conditions<'de, D: Deserializer<'de>>(from: D) -> Result<Box<[Condition]>, D::Error> {
    let mut conditions = Vec::<Condition>::deserialize(from)?;
    conditions
        .retain(|it| [POD_SCHEDULED, POD_READY, POD_RESIZE_PENDING].contains(&it.kind.as_str()));
    Ok(conditions.into())
}
