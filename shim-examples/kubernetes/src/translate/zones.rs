//! Zones and regions, which nodes and volumes have had several labels for.

use super::selector::{self, all_of, missing, requirement};
use super::{Obstacle, labels};
use crate::objects::{Labels, Volume};
use crate::proto::si::Selector;
use crate::proto::si::label_requirement::Operator;

/// Each old label of a place, the one that replaced it, and ours for both.
const PLACES: [[&str; 3]; 2] = [
    ["failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone", labels::ZONE],
    ["failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region", labels::REGION],
];

/// Where the CSI drivers that replaced built-in plugins put a node's zone.
const DRIVER_ZONES: [&str; 5] = [
    "topology.ebs.csi.aws.com/zone",
    "topology.disk.csi.azure.com/zone",
    "topology.cinder.csi.openstack.org/zone",
    "topology.gke.io/zone",
    "topology.csi.vmware.com/zone",
];

/// The value of `labels::ZONE` or `labels::REGION` on a node with these labels.
pub fn of_node<'a>(node: &'a Labels, ours: &str) -> Option<&'a str> {
    let [old, new, _] = PLACES.into_iter().find(|[_, _, it]| *it == ours)?;
    let by_driver = DRIVER_ZONES.into_iter().filter(|_| ours == labels::ZONE);
    [new, old].into_iter().chain(by_driver).find_map(|key| node.get(key)).map(String::as_str)
}

/// For what was written for a built-in plugin: any label of the same place will do.
pub(super) fn migrate(nodes: &mut Selector) {
    for requirement in nodes.any_of.iter_mut().flat_map(|term| &mut term.all_of) {
        if let Some([_, _, ours]) = PLACES.iter().find(|it| it.contains(&requirement.key.as_str()))
        {
            requirement.key = (*ours).to_owned();
        }
    }
}

/// Zone labels on a volume bind only the nodes that have such labels.
pub(super) fn of_volume(volume: &Volume) -> Result<Selector, Obstacle> {
    let mut zones = None;
    for [old, new, _] in PLACES {
        let within = |key: &str, list: &str| requirement(key, Operator::In, list.split("__"));
        if let Some(list) = volume.metadata.label(new) {
            selector::narrow(&mut zones, all_of([within(new, list)]))?;
        }
        if let Some(list) = volume.metadata.label(old) {
            let mut either = all_of([within(old, list)]);
            either.any_of.extend(all_of([missing(old), within(new, list)]).any_of);
            selector::narrow(&mut zones, either)?;
        }
    }
    let Some(mut zones) = zones else { return Ok(all_of([])) };
    let unlabelled = PLACES.iter().flat_map(|[old, new, _]| [missing(old), missing(new)]);
    zones.any_of.extend(all_of(unlabelled).any_of);
    Ok(zones)
}
