//! Keeping the status of PodGroups up to date.

use std::time::Duration;

use crate::shim::context::{Context, Timer};
use crate::shim::effects::Write;
use crate::shim::known::Known;
use crate::translate::gang::PodGroup;

/// A group's pods change in bursts, which one write can cover.
const GATHER_DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(5);

pub fn plan_group_status(cx: &mut Context, known: &Known, id: String) {
    if PodGroup::find(known.cluster(), &id).is_some() {
        cx.after(GATHER_DELAY, Timer::GroupStatus(id));
    }
}

/// A write is repeated until the watch shows it, since an operator may be waiting for it.
pub fn update_group_status(cx: &mut Context, known: &Known, id: String) {
    let Some(group) = PodGroup::find(known.cluster(), &id) else { return };
    let members = known.groups().members(known.cluster(), &id);
    if let Some(status) = group.new_status(&members, &known.options().scheduler_name) {
        cx.write(Write::GroupStatus { group, status });
        cx.after(RETRY_DELAY, Timer::GroupStatus(id));
    }
}
