//! The last look before a bind. The API server checks no fit, and the cluster may
//! have changed since the core decided.

use crate::objects::{Key, Node, Pod};
use crate::shim::known::{Known, PodState, Stage};
use crate::shim::told::Told;
use crate::translate::volumes::Step;
use crate::translate::{attachments, node, request};

/// What the pod's claims still need, or why it cannot go to the node.
pub fn check(
    known: &Known,
    told: &Told,
    pod: &Pod,
    state: &PodState,
    name: &str,
) -> Result<Vec<Step>, String> {
    let node = known.cluster().nodes.get(name).ok_or_else(|| format!("node {name} is gone"))?;
    if !told.holds_room(&pod.metadata.uid, name) {
        return Err(format!("the core no longer holds room on node {name}"));
    }
    if pod.metadata.is_terminating() {
        return Err("the pod is being deleted".to_owned());
    }
    let all = told.constraints(known, pod, state).map_err(|obstacle| obstacle.message)?;
    let selected = all.node_selector.iter().all(|it| node::is_selected(node, it));
    if !selected || !node::is_tolerated(node, &all.tolerations) {
        return Err(format!("node {name} no longer suits the pod"));
    }
    check_room(known, state, node)?;
    if !pod.has_storage() {
        return Ok(Vec::new());
    }
    check_attach_limits(known, pod, name)?;
    known.storage().plan(pod, node).map_err(|obstacle| obstacle.message)
}

/// The node's load includes this pod already.
fn check_room(known: &Known, state: &PodState, node: &Node) -> Result<(), String> {
    let name = &node.metadata.name;
    for (resource, _) in state.request().iter() {
        let mut offers = request::converted(&node.status.allocatable);
        let offered = offers.find(|(it, _)| *it == resource).map_or(0, |(_, amount)| amount);
        if known.pods().used(name, resource) > i128::from(offered) {
            return Err(format!("node {name} no longer has enough {resource}"));
        }
    }
    Ok(())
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
