//! Starting a group whole. The core places it whole, but pods are bound one by one, and
//! another scheduler may take their room meanwhile.

use std::time::Duration;

use super::checks::check;
use crate::objects::Key;
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::Write;
use crate::shim::known::{Known, Stage};
use crate::shim::told::Told;

/// Members get their nodes in bursts, which one look can cover.
const GATHER_DELAY: Duration = Duration::from_millis(20);
/// How long a member may lack a node while the others have theirs.
const PATIENCE: Duration = Duration::from_secs(30);

/// A member could be bound, if the others can.
pub fn plan_launch(cx: &mut Context, id: &Key) {
    cx.after(GATHER_DELAY, Timer::Launch(id.clone()));
    cx.after(PATIENCE, Timer::Straggler(id.clone()));
}

/// A pod has given its node back. Before the launch, that undoes its gang at once.
pub fn member_failed(cx: &mut Context, told: &Told, uid: &Key) {
    let application = told.applications().of_pod(uid);
    if let Some((id, _)) = application.filter(|(_, it)| it.unlaunched_gang().is_some()) {
        cx.after(Duration::ZERO, Timer::Straggler(id.clone()));
    }
}

/// Lets the binds begin, if every member has its node and its volumes and still fits.
pub fn launch(cx: &mut Context, known: &Known, told: &mut Told, id: &Key) {
    let members = told.applications().get(id).and_then(|it| it.placed_members(known));
    let Some(members) = members else { return };
    let mut is_clear = true;
    for pod in members.iter().filter(|pod| known.pods().is_tentative(&pod.metadata.uid)) {
        let state = known.pods().get(&pod.metadata.uid);
        let verdict = state.and_then(|it| check(known, told, pod, it, it.node()?).ok());
        if verdict.is_none_or(|steps| !steps.is_empty()) {
            is_clear = false;
            cx.note(Change::Recheck(pod.metadata.uid.clone()));
        }
    }
    if is_clear {
        told.launch(cx, id, members.iter().map(|pod| pod.metadata.uid.clone()).collect());
        cx.cancel(Timer::Straggler(id.clone()));
        cx.after(PATIENCE, Timer::Straggler(id.clone()));
    }
}

/// If a member has no node, the others give up theirs, even those that are bound.
pub fn undo_partial_start(cx: &mut Context, known: &Known, told: &mut Told, id: &Key) {
    let Some(application) = told.applications().get(id) else { return };
    if !told.is_live() {
        return cx.after(PATIENCE, Timer::Straggler(id.clone()));
    }
    let Some(starters) = application.gang().and_then(|gang| gang.starters()) else {
        if application.unlaunched_gang().is_some() && application.placed_members(known).is_none() {
            told.place_anew(cx, known, id);
        }
        return;
    };
    let live = || {
        let pods = starters.iter().filter_map(|uid| known.pod(uid));
        pods.filter(|pod| !pod.metadata.is_terminating())
    };
    let stage = |uid: &Key| known.pods().stage(uid);
    if let Some(straggler) = live().find(|pod| stage(&pod.metadata.uid).is_none()) {
        let name = &straggler.metadata.name;
        let why = format!("its gang cannot start whole, since {name} could not be bound");
        for pod in application.pods(known) {
            if known.pods().is_started(&pod.metadata.uid) {
                cx.write(Write::Evict { pod, why: why.clone() });
            }
        }
    } else if live().any(|pod| stage(&pod.metadata.uid) != Some(Stage::Bound)) {
        cx.after(PATIENCE, Timer::Straggler(id.clone()));
    }
}
