//! Unbound pods that show an autoscaler the members that a gang does not have yet.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use crate::objects::{Key, POD_SCHEDULED};
use crate::shim::context::{Context, Timer};
use crate::shim::effects::Write;
use crate::shim::known::Known;
use crate::shim::told::Told;
use crate::translate::gang::TaskGroup;
use crate::translate::{Obstacle, Reason};

const SWEEP_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct StandIns {
    /// The gangs that the core has found short of nodes since the last sweep. Only
    /// these get new stand-ins, so a create that fails is retried at the pace of the reports.
    short_gangs: BTreeSet<Key>,
}

impl StandIns {
    pub fn plan_sweep(&self, cx: &mut Context, known: &Known) {
        if known.options().stand_in_pods {
            cx.after(SWEEP_DELAY, Timer::StandIns);
        }
    }

    /// Takes in what the core said of a pod, which may be a member of a gang.
    pub fn explained(
        &mut self,
        cx: &mut Context,
        known: &Known,
        told: &mut Told,
        uid: &Key,
        short_of_nodes: bool,
    ) {
        let Some(id) = told.gang_explained(uid, short_of_nodes) else { return };
        if known.options().stand_in_pods && short_of_nodes {
            self.short_gangs.insert(id);
        }
        self.plan_sweep(cx, known);
    }

    /// Makes those that are missing, marks new ones `Unschedulable`, and deletes the unwanted.
    pub fn sweep(&mut self, cx: &mut Context, known: &Known, told: &Told) {
        if !told.is_live() {
            return self.plan_sweep(cx, known);
        }
        for id in std::mem::take(&mut self.short_gangs) {
            create_missing(cx, known, told, &id);
        }
        for owner in known.stand_ins().names() {
            let wanted = wanted(known, told, owner);
            let pods = known.stand_ins().get(owner).filter_map(|uid| known.pod(uid));
            for pod in pods.filter(|pod| !pod.metadata.is_terminating()).cloned() {
                if wanted.as_ref().is_some_and(|it| !it.contains_key(&pod.metadata.name)) {
                    cx.write(Write::Delete(pod));
                } else if pod.condition(POD_SCHEDULED).is_none() {
                    let message = "stands in for a member of a gang that lacks nodes".to_owned();
                    cx.write(Write::Condition {
                        pod,
                        obstacle: Obstacle { reason: Reason::Unschedulable, message },
                    });
                }
            }
            self.plan_sweep(cx, known);
        }
    }
}

fn create_missing(cx: &mut Context, known: &Known, told: &Told, id: &str) -> Option<()> {
    let keeper = told.applications().get(id)?.gang()?.keeper();
    let owner = known.pod(keeper)?;
    let pods = known.stand_ins().get(keeper).filter_map(|uid| known.pod(uid));
    let existing: HashSet<_> = pods.map(|pod| &pod.metadata.name).collect();
    for (name, group) in
        wanted(known, told, keeper)?.iter().filter(|(name, _)| !existing.contains(name))
    {
        let manifest = group.stand_in(name, owner, &known.settings().stand_in_image);
        cx.write(Write::CreateStandIn { owner: owner.clone(), manifest });
    }
    Some(())
}

/// The stand-ins that a pod should own, by name. `None` until the core has said why its gang waits.
fn wanted<'a>(
    known: &Known,
    told: &'a Told,
    owner: &str,
) -> Option<BTreeMap<String, &'a TaskGroup>> {
    let mut wanted = BTreeMap::new();
    let application = told.applications().of_pod(owner).map(|(_, application)| application);
    let gang = application.and_then(|it| it.gang()).filter(|gang| **gang.keeper() == *owner);
    let Some((application, gang)) = application.zip(gang) else { return Some(wanted) };

    let mut lacking: Vec<_> = (0..gang.groups().len()).map(|it| gang.unplaced(it)).collect();
    for pod in application.pods(known).iter().filter(|pod| pod.node().is_none()) {
        if let Some((group, _)) = gang.group_of(pod) {
            lacking[group] = lacking[group].saturating_sub(1);
        }
    }
    if lacking.iter().any(|count| *count > 0) && gang.is_short_of_nodes()? {
        for (index, (group, count)) in gang.groups().iter().zip(lacking).enumerate() {
            let count = if group.can_have_stand_ins() { count } else { 0 };
            wanted.extend((0..count).map(|n| (format!("stand-in-{owner}-{index}-{n}"), group)));
        }
    }
    Some(wanted)
}
