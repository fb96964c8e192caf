//! The last look before a bind. The API server checks no fit, and the cluster may
//! have changed since the core decided.

use super::claims;
use crate::objects::{Key, Pod};
use crate::shim::known::{Known, PodState, Stage};
use crate::shim::told::Told;
use crate::translate::volumes::Step;
use crate::translate::{attachments, node};

/// What the pod's volumes and devices still need, or why it cannot go to the node.
pub fn check(
    known: &Known,
    told: &Told,
    pod: &Pod,
    state: &PodState,
    name: &str,
) -> Result<(Vec<Step>, claims::Step), String> {
    let node = known.cluster().nodes.get(name).ok_or_else(|| format!("node {name} is gone"))?;
    if !told.holds_room(&pod.metadata.uid, name) {
        return Err(format!("the core no longer holds room on node {name}"));
    }
    if pod.metadata.is_terminating() {
        return Err("the pod is being deleted".to_owned());
    }
    let all = told.constraints(known, pod, state).map_err(|obstacle| obstacle.message)?;
    if !node::suits(node, &all) {
        return Err(format!("node {name} no longer suits the pod"));
    }
    // The node's load includes this pod already.
    if let Some(resource) = known.lacking(node, state.request(), 0) {
        return Err(format!("node {name} no longer has enough {resource}"));
    }
    let devices = claims::plan(known, pod, node)?;
    if !pod.has_storage() {
        return Ok((Vec::new(), devices));
    }
    check_attach_limits(known, pod, name)?;
    Ok((known.storage().plan(pod, node).map_err(|obstacle| obstacle.message)?, devices))
}

fn check_attach_limits(known: &Known, pod: &Pod, node: &str) -> Result<(), String> {
    let own = attachments::of_pod(known.cluster(), pod);
    if own.is_empty() {
        return Ok(());
    }
    // Pods that have only been decided are checked in their turn.
    let is_ahead =
        |uid: &Key| *uid != pod.metadata.uid && known.pods().stage(uid) != Some(Stage::Decided);
    let present =
        &known.disks_in_use(node, is_ahead) | &attachments::of_node(known.cluster(), node);
    match attachments::exceeded(known.cluster(), node, &present, &own) {
        Some(driver) => Err(format!("node {node} can attach no more volumes of {driver}")),
        None => Ok(()),
    }
}
