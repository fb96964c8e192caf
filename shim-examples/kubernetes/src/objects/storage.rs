use super::disk::{self, Attachable, Disk};
use super::{Amounts, Key, LabelSelector, Meta, NodeSelector, Quantity, Requests, fields};

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

fields! {
    pub struct Claim {
        pub metadata: Meta,
        pub spec: ClaimSpec,
    }

    pub struct ClaimSpec {
        pub access_modes: Vec<String>,
        pub resources: Requests,
        pub selector: Option<LabelSelector>,
        pub storage_class_name: String,
        pub volume_attributes_class_name: String,
        pub volume_mode: String,
        pub volume_name: String,
    }

    pub struct Volume {
        pub metadata: Meta,
        pub spec: VolumeSpec,
        pub status: VolumeStatus,
    }

    pub struct VolumeSpec {
        pub access_modes: Vec<String>,
        pub capacity: Amounts,
        pub claim_ref: Option<ClaimRef>,
        pub node_affinity: VolumeAffinity,
        pub storage_class_name: String,
        pub volume_attributes_class_name: String,
        pub volume_mode: String,
        pub csi: Option<CsiSource>,
        pub aws_elastic_block_store: Option<Disk>,
        pub azure_disk: Option<Disk>,
        pub cinder: Option<Disk>,
        pub gce_persistent_disk: Option<Disk>,
        pub portworx_volume: Option<Disk>,
        pub vsphere_volume: Option<Disk>,
    }

    pub struct VolumeStatus {
        pub phase: String,
    }

    pub struct ClaimRef {
        pub namespace: String,
        pub name: String,
        pub uid: Key,
    }

    pub struct VolumeAffinity {
        pub required: Option<NodeSelector>,
    }

    pub struct CsiSource {
        pub driver: String,
        pub volume_handle: String,
    }

    pub struct StorageClass {
        pub metadata: Meta,
        pub provisioner: String,
        pub volume_binding_mode: String,
        pub allowed_topologies: Vec<TopologyTerm>,
    }

    pub struct TopologyTerm {
        pub match_label_expressions: Vec<TopologyValues>,
    }

    pub struct TopologyValues {
        pub key: String,
        pub values: Vec<String>,
    }

    pub struct CsiNode {
        pub metadata: Meta,
        pub spec: CsiNodeSpec,
    }

    pub struct CsiNodeSpec {
        /// The server writes `null` for none.
        pub drivers: Option<Vec<CsiNodeDriver>>,
    }

    pub struct CsiNodeDriver {
        pub name: String,
        pub allocatable: AttachLimit,
    }

    pub struct AttachLimit {
        pub count: Option<i64>,
    }

    pub struct CsiDriver {
        pub metadata: Meta,
        pub spec: CsiDriverSpec,
    }

    pub struct CsiDriverSpec {
        pub storage_capacity: bool,
    }

    pub struct StorageCapacity {
        pub metadata: Meta,
        pub storage_class_name: String,
        pub node_topology: Option<LabelSelector>,
        pub capacity: Option<Quantity>,
        pub maximum_volume_size: Option<Quantity>,
    }

    pub struct Attachment {
        pub metadata: Meta,
        pub spec: AttachmentSpec,
    }

    pub struct AttachmentSpec {
        pub attacher: String,
        pub node_name: String,
        pub source: AttachmentSource,
    }

    pub struct AttachmentSource {
        pub persistent_volume_name: String,
    }
}

impl Claim {
    pub fn class(&self) -> &str {
        self.metadata.annotation(LEGACY_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn is_bound(&self) -> bool {
        !self.spec.volume_name.is_empty() && self.metadata.annotations.contains_key(BIND_COMPLETED)
    }

    pub fn selected_node(&self) -> Option<&str> {
        self.metadata.annotation(SELECTED_NODE)
    }

    pub fn size(&self) -> Quantity {
        self.spec.resources.requests.get("storage").unwrap_or_default()
    }
}

impl Volume {
    pub fn class(&self) -> &str {
        self.metadata.annotation(LEGACY_CLASS).unwrap_or(&self.spec.storage_class_name)
    }

    pub fn size(&self) -> Quantity {
        self.spec.capacity.get("storage").unwrap_or_default()
    }

    pub fn attachable(&self) -> Option<Attachable> {
        let csi = self.spec.csi.as_ref();
        csi.map(|it| Attachable::new(&it.driver, &it.volume_handle)).or_else(|| self.built_in())
    }

    /// Its disk, if it was written for a built-in plugin that a CSI driver now serves.
    pub fn built_in(&self) -> Option<Attachable> {
        let spec = &self.spec;
        Attachable::built_in([
            &spec.aws_elastic_block_store,
            &spec.azure_disk,
            &spec.cinder,
            &spec.gce_persistent_disk,
            &spec.portworx_volume,
            &spec.vsphere_volume,
        ])
    }
}

impl StorageClass {
    pub fn driver(&self) -> &str {
        disk::successor(&self.provisioner).unwrap_or(&self.provisioner)
    }

    pub fn provisions(&self) -> bool {
        !["", "kubernetes.io/no-provisioner"].contains(&self.provisioner.as_str())
    }
}

impl CsiNode {
    /// How many volumes each driver can attach, for those that say.
    pub fn limits(&self) -> impl Iterator<Item = (&str, i64)> {
        let drivers = self.spec.drivers.iter().flatten();
        drivers.filter_map(|driver| Some((driver.name.as_str(), driver.allocatable.count?)))
    }
}
