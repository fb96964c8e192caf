//! The status of a PodGroup, which operators wait on and users read.

use std::sync::Arc;

use super::{id, plugins, volcano};
use crate::objects::{
    Cluster, Condition, FinishedPod, Meta, Object, Owner, POD_SCHEDULED, PluginGroup, Pod,
    PodGroupSpec, PodGroupStatus, VolcanoGroup,
};

#[derive(Clone, Debug)]
pub enum PodGroup {
    Volcano(Arc<VolcanoGroup>),
    Plugin(Arc<PluginGroup>),
}

/// The pods that name a group, whichever scheduler they have.
pub struct Members<'a> {
    pub live: Vec<&'a Pod>,
    pub finished: Vec<&'a FinishedPod>,
}

impl PodGroup {
    /// By one of the `group_ids` of its pods.
    pub fn find(cluster: &Cluster, id: &str) -> Option<Self> {
        match id.split_once('/')? {
            (volcano::KIND, key) => cluster.volcano_groups.get(key).cloned().map(Self::Volcano),
            (plugins::KIND, key) => cluster.plugin_groups.get(key).cloned().map(Self::Plugin),
            _ => None,
        }
    }

    pub fn id(&self) -> String {
        let kind = if let Self::Volcano(_) = self { volcano::KIND } else { plugins::KIND };
        id(kind, &self.meta().namespace, &self.meta().name)
    }

    pub(super) fn as_owner(&self) -> Owner {
        match self {
            Self::Volcano(it) => it.as_owner("PodGroup"),
            Self::Plugin(it) => it.as_owner("PodGroup"),
        }
    }

    pub fn meta(&self) -> &Meta {
        self.parts().0
    }

    pub fn spec(&self) -> &PodGroupSpec {
        self.parts().1
    }

    fn parts(&self) -> (&Meta, &PodGroupSpec, &PodGroupStatus) {
        match self {
            Self::Volcano(it) => (&it.metadata, &it.spec, &it.status),
            Self::Plugin(it) => (&it.metadata, &it.spec, &it.status),
        }
    }

    /// The status that it should have, unless it has it or is another scheduler's.
    pub fn new_status(&self, members: &Members, scheduler: &str) -> Option<PodGroupStatus> {
        let live = members.live.iter().map(|pod| &pod.spec.scheduler_name);
        let mut schedulers =
            live.chain(members.finished.iter().map(|pod| &pod.spec.scheduler_name)).peekable();
        let is_volcano = matches!(self, Self::Volcano(_));
        // A real Volcano may be running, unless we have taken its name.
        let is_ours = match schedulers.peek() {
            Some(_) => schedulers.any(|name| name == scheduler),
            None => is_volcano && scheduler == "volcano",
        };
        let (_, spec, shown) = self.parts();
        let minimum = usize::try_from(spec.min_member).unwrap_or(0).max(1);
        let running = members.live.iter().filter(|pod| pod.status.phase == "Running").count();
        let succeeded = members.finished.iter().filter(|pod| pod.has_succeeded()).count();
        let bound = members.live.iter().filter(|pod| pod.node().is_some()).count();
        let failed = members.finished.len() - succeeded;
        let is_done =
            members.live.is_empty() && (succeeded >= minimum || shown.phase == "Completed");
        let [is_complete, is_placed] =
            [members.live.len(), bound].map(|count| count + succeeded >= minimum);
        let phase = match is_volcano {
            true if is_done => "Completed",
            true if is_placed => "Running",
            // Its pods wait at the gate, where an autoscaler can see them.
            true => "Inqueue",
            false if succeeded >= minimum => "Finished",
            false if failed > 0 && failed + running + succeeded >= minimum => "Failed",
            false if running + succeeded >= minimum => "Running",
            false if is_complete => "Scheduling",
            false => "Pending",
        };
        let condition = is_volcano.then(|| condition(members, is_complete, is_placed)).flatten();
        let status = PodGroupStatus {
            phase: phase.to_owned(),
            running,
            succeeded,
            failed,
            conditions: Vec::from_iter(condition),
        };
        let is_shown = |it: &Condition| {
            shown.conditions.iter().any(|shown| {
                (&shown.kind, &shown.reason, &shown.message) == (&it.kind, &it.reason, &it.message)
            })
        };
        let is_current = (&shown.phase, shown.running, shown.succeeded, shown.failed)
            == (&status.phase, running, succeeded, failed)
            && status.conditions.iter().all(is_shown);
        (is_ours && !is_current).then_some(status)
    }
}

/// A group that waits shows the reason of its first pod that has one.
fn condition(members: &Members, is_complete: bool, is_placed: bool) -> Option<Condition> {
    let (kind, reason, message) = if is_placed {
        ("Scheduled", "Bound", "")
    } else {
        let mut waiting = members.live.iter().filter(|pod| pod.node().is_none());
        let shown = waiting.find_map(|pod| pod.condition(POD_SCHEDULED))?;
        (
            "Unschedulable",
            if is_complete { "NotEnoughResources" } else { "NotEnoughTasks" },
            &*shown.message,
        )
    };
    let [kind, status, reason, message] = [kind, "True", reason, message].map(str::to_owned);
    Some(Condition { kind, status, reason, message, last_transition_time: None })
}
