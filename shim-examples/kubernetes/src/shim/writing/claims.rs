//! From the core's decision to claims that are allocated and reserved for the pod.
//!
//! Nothing in Kubernetes stops two claims from getting one device. But the watch shows writes
//! in their order, so once it shows ours, it has shown every earlier one. A pod is bound only
//! if no other claim then has its devices. A clash that has been written is costly to undo, so
//! another scheduler also has its turn before we write.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::objects::{DeviceAllocation, DeviceClaim, Key, Node, Object, Pod};
use crate::shim::context::{Context, Timer};
use crate::shim::effects::{Reservation, Write};
use crate::shim::known::{Known, RELEASE_TIME};
use crate::shim::told::Told;
use crate::translate::{devices, node};

/// kube-scheduler never looks back, and may have chosen the same devices. So it gets this long
/// to write, and up to the longer time while it is seen to be at work.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_GRACE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);

fn have_rivals_had_their_turn(known: &Known, waited: Duration) -> bool {
    let grace = |is_at_work| if is_at_work { LONGEST_GRACE } else { GRACE };
    known.is_rival_at_work().is_none_or(|it| waited >= grace(it))
}

/// What a pod's claims still need.
pub enum Step {
    Done,
    Wait,
    Reserve(Vec<Reservation>),
}

struct Progress {
    began: Instant,
    /// Since when it has had devices to write.
    picked: Option<Instant>,
    is_written: bool,
    /// Since when the watch has shown all its claims reserved for it.
    shown: Option<Instant>,
    is_clear: bool,
}

/// The pods that have a node, and claims on their way.
#[derive(Default)]
pub struct Claims(HashMap<Key, Progress>);

impl Claims {
    /// Whether the pod's claims let it be bound.
    pub fn is_clear(&self, pod: &Pod) -> bool {
        !pod.has_device_claims() || self.0.get(&pod.metadata.uid).is_some_and(|it| it.is_clear)
    }

    pub fn forget(&mut self, cx: &mut Context, uid: &Key) {
        if self.0.remove(uid).is_some() {
            cx.cancel(Timer::Claims(uid.clone()));
        }
    }

    /// Takes the step. Gives whether the pod may go on, or why it must give up its node.
    pub fn advance(
        &mut self,
        cx: &mut Context,
        known: &mut Known,
        pod: &Arc<Pod>,
        step: Step,
    ) -> Result<bool, String> {
        if !pod.has_device_claims() {
            return Ok(true);
        }
        let (uid, now) = (&pod.metadata.uid, cx.now());
        let fresh =
            Progress { began: now, picked: None, is_written: false, shown: None, is_clear: false };
        let progress = self.0.entry(uid.clone()).or_insert(fresh);
        progress.is_clear &= matches!(step, Step::Done);
        match step {
            Step::Done => {
                let waited = now - *progress.shown.get_or_insert(now);
                progress.is_clear = progress.is_clear || have_rivals_had_their_turn(known, waited);
            }
            _ if now >= progress.began + 2 * RELEASE_TIME => {
                return Err("its resource claims were not reserved within a minute".to_owned());
            }
            Step::Reserve(claims) if !progress.is_written => {
                for Reservation { claim, allocation } in &claims {
                    allocation.iter().for_each(|it| known.assume(cx, claim.key(), it.clone()));
                }
                if have_rivals_had_their_turn(known, now - *progress.picked.get_or_insert(now)) {
                    progress.is_written = true;
                    cx.write(Write::Reserve { pod: pod.clone(), claims });
                }
            }
            Step::Wait | Step::Reserve(_) => {}
        }
        if !progress.is_clear {
            cx.after(RETRY_DELAY, Timer::Claims(uid.clone()));
        }
        Ok(progress.is_clear)
    }
}

/// The next step for the pod's claims, or why they cannot be served on the node.
pub fn plan(known: &Known, pod: &Pod, node: &Node) -> Result<Step, String> {
    let (uid, name) = (&pod.metadata.uid, &node.metadata.name);
    let all = devices::claims_of(known.cluster(), pod).map_err(|it| it.message)?;
    if all.iter().any(|claim| known.is_in_flux(&claim.key())) {
        return Ok(Step::Wait);
    }
    let own = known.claims_to_allocate(pod).map_err(|it| it.message)?;
    let mut claims = Vec::new();
    for claim in all.into_iter().filter(|it| !own.contains(it)) {
        // Otherwise another member of its gang is to pick the devices.
        let Some(allocation) = known.allocation_of(claim) else { return Ok(Step::Wait) };
        check_allocated(known, claim, allocation, node)?;
        if !claim.is_reserved_for(uid) {
            let allocation = claim.status.allocation.is_none().then(|| allocation.clone().into());
            claims.push(Reservation { claim: claim.clone(), allocation });
        }
    }
    if !own.is_empty() {
        let wanted: Vec<_> = own.iter().map(|it| it.as_ref()).collect();
        let asked = known.want(uid).map(|it| &it.charge);
        let pick = |at_once| {
            let picked = known.pick_devices(node, &wanted, at_once);
            picked.filter(|(_, cost)| asked.is_some_and(|it| it.covers(cost)))
        };
        let Some((allocations, _)) = pick(true) else {
            let gone = || format!("node {name} no longer has the devices that it claims");
            return pick(false).map(|_| Step::Wait).ok_or_else(gone);
        };
        let each = own.into_iter().zip(allocations);
        claims.extend(
            each.map(|(claim, it)| Reservation { claim: claim.clone(), allocation: Some(it) }),
        );
    }
    Ok(if claims.is_empty() { Step::Done } else { Step::Reserve(claims) })
}

fn check_allocated(
    known: &Known,
    claim: &DeviceClaim,
    allocation: &DeviceAllocation,
    node: &Node,
) -> Result<(), String> {
    let (name, nodes) =
        (&claim.metadata.name, devices::nodes_of(allocation.node_selector.as_ref()));
    if !nodes.is_ok_and(|it| node::is_selected(node, &it)) {
        return Err(format!("resource claim {name:?} has its devices on another node"));
    }
    match known.clash(claim) {
        Some(device) => Err(format!("another claim has device {device} too")),
        None => Ok(()),
    }
}

/// Takes back what was written for pods that have lost their nodes, be it through a failed
/// bind or a restart. It is repeated until the watch shows it.
pub fn unreserve(cx: &mut Context, known: &Known, told: &Told, key: Key) {
    let Some((undo, claim)) = known.to_undo(&key).zip(known.cluster().device_claims.get(&key))
    else {
        return;
    };
    // Before the replay ends, a pod that seems to have no node may not have been listed in full.
    if told.is_live() && have_rivals_had_their_turn(known, cx.now() - undo.since) {
        let pods = undo.pods.iter().cloned().collect();
        cx.write(Write::Unreserve { claim: claim.clone(), pods });
    }
    cx.after(RETRY_DELAY, Timer::Unreserve(key));
}
