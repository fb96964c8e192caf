//! No member of a group is bound before all can be.

use std::time::Duration;

use super::checks::check;
use super::claims::{Claims, Step};
use crate::objects::Key;
use crate::shim::context::{Change, Context, Timer};
use crate::shim::known::Known;
use crate::shim::told::{PATIENCE, Told};

/// Members get their nodes in bursts, which one look can cover.
const GATHER_DELAY: Duration = Duration::from_millis(20);

/// A member could be bound, if the others can.
pub fn plan_launch(cx: &mut Context, id: &Key) {
    cx.after(GATHER_DELAY, Timer::Launch(id.clone()));
    cx.after(PATIENCE, Timer::Undo(id.clone()));
}

/// Lets the binds begin, if every member has its node, volumes and devices, and still fits.
pub fn launch(cx: &mut Context, known: &Known, told: &mut Told, claims: &Claims, id: &Key) {
    let members = told.applications().get(id).and_then(|it| it.placed_members(known));
    let Some(members) = members else { return };
    let mut is_clear = true;
    for pod in members.iter().filter(|pod| known.pods().is_tentative(&pod.metadata.uid)) {
        let state = known.pods().get(&pod.metadata.uid);
        let verdict = state.and_then(|it| check(known, told, pod, it, it.node()?).ok());
        if !matches!(verdict, Some((steps, Step::Done)) if steps.is_empty() && claims.is_clear(pod))
        {
            is_clear = false;
            cx.note(Change::Recheck(pod.metadata.uid.clone()));
        }
    }
    if is_clear {
        told.launch(cx, id);
    }
}
