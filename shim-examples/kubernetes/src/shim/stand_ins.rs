//! Unbound pods that show an autoscaler the members that a gang does not have yet.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use super::{Effect, Shim, Timer, Write};
use crate::objects::{Key, POD_SCHEDULED};
use crate::translate::gang::TaskGroup;
use crate::translate::{Hold, Reason};

const SWEEP_DELAY: Duration = Duration::from_secs(1);

impl Shim {
    pub(super) fn plan_sweep(&mut self) {
        if self.options.stand_in_pods {
            self.after(SWEEP_DELAY, Timer::StandIns);
        }
    }

    /// Notes what the core said of a member of a gang.
    pub(super) fn gang_explained(&mut self, id: &Key, short_of_nodes: bool) {
        if let Some(gang) = self.gang_mut(id) {
            gang.short_of_nodes = Some(short_of_nodes);
            if self.options.stand_in_pods && short_of_nodes {
                self.short_gangs.insert(id.clone());
            }
            self.plan_sweep();
        }
    }

    /// Makes missing ones only after an explanation, which paces the retries.
    pub(super) fn sweep_stand_ins(&mut self) {
        if !self.is_live() {
            return self.plan_sweep();
        }
        let mut writes = Vec::new();
        for id in std::mem::take(&mut self.short_gangs) {
            writes.extend(self.missing_stand_ins(&id).into_iter().flatten());
        }
        for owner in self.stand_ins.names() {
            let wanted = self.wanted_stand_ins(owner);
            let pods = self.stand_ins.get(owner).filter_map(|uid| self.cluster.pods.get(uid));
            for pod in pods.filter(|pod| !pod.metadata.is_terminating()).cloned() {
                if wanted.as_ref().is_some_and(|it| !it.contains_key(&pod.metadata.name)) {
                    writes.push(Write::Delete(pod));
                } else if pod.condition(POD_SCHEDULED).is_none() {
                    let message = "stands in for a member of a gang that lacks nodes".to_owned();
                    let hold = Hold { reason: Reason::Unschedulable, message };
                    writes.push(Write::Condition { pod, hold });
                }
            }
        }
        self.effects.extend(writes.into_iter().map(Effect::Write));
        if self.stand_ins.names().next().is_some() {
            self.plan_sweep();
        }
    }

    fn missing_stand_ins(&self, id: &str) -> Option<Vec<Write>> {
        let keeper = &self.gang(id)?.keeper;
        let owner = self.cluster.pods.get(keeper)?;
        let pods = self.stand_ins.get(keeper).filter_map(|uid| self.cluster.pods.get(uid));
        let existing: HashSet<_> = pods.map(|pod| &pod.metadata.name).collect();
        let wanted = self.wanted_stand_ins(keeper)?;
        let missing = wanted.iter().filter(|(name, _)| !existing.contains(name));
        let image = &self.config.settings.stand_in_image;
        let create = |(name, group): (&String, &&TaskGroup)| Write::CreateStandIn {
            owner: owner.clone(),
            manifest: group.stand_in(name, owner, image),
        };
        Some(missing.map(create).collect())
    }

    /// By name, or `None` until the core has said why the gang waits.
    fn wanted_stand_ins(&self, owner: &str) -> Option<BTreeMap<String, &TaskGroup>> {
        let mut wanted = BTreeMap::new();
        let id = self.pods.get(owner).and_then(|entry| entry.application.as_ref());
        let gang = id.and_then(|id| self.gang(id)).filter(|gang| *gang.keeper == *owner);
        let Some((id, gang)) = id.zip(gang) else { return Some(wanted) };

        let mut lacking: Vec<_> = (0..gang.spec.groups.len()).map(|it| gang.waiting(it)).collect();
        for pod in self.pods_of(id).iter().filter(|pod| pod.node().is_none()) {
            if let Some((group, _)) = gang.group_of(pod) {
                lacking[group] = lacking[group].saturating_sub(1);
            }
        }
        if lacking.iter().any(|count| *count > 0) && gang.short_of_nodes? {
            for (index, (group, count)) in gang.spec.groups.iter().zip(lacking).enumerate() {
                wanted.extend((0..count).map(|n| (format!("stand-in-{owner}-{index}-{n}"), group)));
            }
        }
        Some(wanted)
    }
}
