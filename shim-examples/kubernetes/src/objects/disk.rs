//! Disks that count against a node's attach limit, whichever way they are named.

/// Built-in plugins and the CSI drivers that now serve them.
const MIGRATED: [(&str, &str); 6] = [
    ("kubernetes.io/aws-ebs", "ebs.csi.aws.com"),
    ("kubernetes.io/azure-disk", "disk.csi.azure.com"),
    ("kubernetes.io/cinder", "cinder.csi.openstack.org"),
    ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io"),
    ("kubernetes.io/portworx-volume", "pxd.portworx.com"),
    ("kubernetes.io/vsphere-volume", "csi.vsphere.vmware.com"),
];

/// The source of a built-in plugin. Each plugin has its own name for the id.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(default)]
pub struct Disk {
    #[serde(rename = "volumeID", alias = "diskURI", alias = "pdName", alias = "volumePath")]
    id: String,
}

/// One disk. Volumes and pods that name the same handle share its attachment.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attachable {
    pub driver: String,
    pub handle: String,
}

impl Attachable {
    pub fn new(driver: &str, handle: &str) -> Self {
        Self { driver: driver.to_owned(), handle: handle.to_owned() }
    }

    /// From the sources of the built-in plugins, in the order of `MIGRATED`.
    pub(super) fn built_in(sources: [&Option<Disk>; 6]) -> Option<Self> {
        let mut sources = sources.into_iter().zip(MIGRATED);
        let (id, driver) =
            sources.find_map(|(it, (_, driver))| Some((&it.as_ref()?.id, driver)))?;
        // The driver knows `aws://ZONE/vol-1` as `vol-1`.
        let bare = id.strip_prefix("aws://").and_then(|path| path.rsplit('/').next());
        Some(Self::new(driver, bare.unwrap_or(id)))
    }
}

/// The CSI driver that now serves a built-in plugin.
pub(super) fn successor(plugin: &str) -> Option<&'static str> {
    MIGRATED.into_iter().find_map(|(old, driver)| (old == plugin).then_some(driver))
}
