//! Gangs. Placeholders exist only in the core, so where they stand is recorded
//! on one of the gang's pods, for whoever has to replay them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::applications::originator;
use super::pods::Stage;
use super::{Effect, RECORD, Shim, Timer, Write};
use crate::objects::{Key, Pod};
use crate::proto::si::{self, Allocation, TerminationType};
use crate::translate::gang::{self, GangSpec, TaskGroup};
use crate::translate::{Hold, application, constraints, labels, request};

const RECORD_DELAY: Duration = Duration::from_secs(1);
/// Half of what a pod's annotations may hold. Nodes beyond it go unrecorded.
const RECORD_BYTES_MAX: usize = 128 << 10;

pub struct Gang {
    pub spec: GangSpec,
    /// For each group, the ask of a placeholder.
    templates: Vec<Allocation>,
    /// The placeholders that are not used up, by key.
    slots: BTreeMap<String, Slot>,
    /// Placeholders that were given up for a member which has no node yet.
    swaps: Vec<(usize, String)>,
    /// The pod that bears the record and owns the stand-ins.
    pub keeper: Key,
    /// The latest record. No member is bound before there is one.
    recorded: Option<String>,
    writing: bool,
    /// Whether it waits for lack of nodes, once the core has said.
    pub short_of_nodes: Option<bool>,
}

struct Slot {
    group: usize,
    node: Option<String>,
}

/// How many members or placeholders each group has on each node.
type Layout = BTreeMap<String, BTreeMap<String, usize>>;

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// A copy of the pod's manifest must not bring the record along.
    pod: Key,
    groups: Layout,
}

pub fn record_on(pod: &Pod) -> Option<Record> {
    let record: Record = serde_json::from_str(pod.metadata.annotation(RECORD)?).ok()?;
    (record.pod == pod.metadata.uid).then_some(record)
}

impl Gang {
    pub fn group_of(&self, pod: &Pod) -> Option<(usize, &TaskGroup)> {
        let name = pod.metadata.annotation(gang::TASK_GROUP_NAME)?;
        self.spec.groups.iter().enumerate().find(|(_, group)| group.name == name)
    }

    pub fn is_spent(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn is_recorded(&self) -> bool {
        self.recorded.is_some()
    }

    pub fn waiting(&self, group: usize) -> usize {
        self.slots.values().filter(|slot| slot.group == group && slot.node.is_none()).count()
    }

    fn key(&self, group: usize, member: usize) -> String {
        format!("placeholder-{}-{group}-{member}", self.keeper)
    }

    fn group_of_key(&self, key: &str) -> Option<usize> {
        let group = key.strip_prefix("placeholder-")?.rsplit('-').nth(1)?.parse().ok()?;
        (group < self.spec.groups.len()).then_some(group)
    }

    fn add_slots(&mut self, group: usize, nodes: impl Iterator<Item = Option<String>>) {
        for (member, node) in (0..self.spec.groups[group].members).zip(nodes) {
            self.slots.insert(self.key(group, member), Slot { group, node });
        }
    }
}

impl Shim {
    pub(super) fn is_started(&self, pod: &Pod) -> bool {
        let stage = self.pods.get(&pod.metadata.uid).and_then(|entry| entry.stage());
        matches!(stage, Some(Stage::Binding | Stage::Bound))
    }

    pub(super) fn gang(&self, id: &str) -> Option<&Gang> {
        self.applications.get(id)?.gang.as_ref()
    }

    pub(super) fn gang_mut(&mut self, id: &str) -> Option<&mut Gang> {
        self.applications.get_mut(id)?.gang.as_mut()
    }

    /// Makes the request a gang's, if its originator declares one.
    pub(super) fn define_gang(
        &mut self,
        id: &Key,
        first: &Pod,
        pods: &[Arc<Pod>],
        request: &mut si::AddApplicationRequest,
        ignored: &mut Vec<String>,
    ) -> Result<(), Hold> {
        let running = pods.iter().any(|pod| self.is_started(pod));
        let known = self.applications.get_mut(id).and_then(|it| it.gang.take());
        let gang = match known.filter(|_| running) {
            Some(gang) => Some(gang),
            None if running => self.restored_gang(id, first, pods),
            None => self.fresh_gang(id, first, pods, ignored)?,
        };
        let Some(mut gang) = gang else { return Ok(()) };
        for slot in gang.slots.values_mut() {
            slot.node.take_if(|node| !self.core_has_node(node));
        }
        if !gang.is_spent() {
            let sizes = gang.slots.values().map(|slot| &gang.spec.groups[slot.group].resources);
            request.placeholder_ask = Some(request::total(sizes.flat_map(|size| size.iter())));
            request.gang_scheduling_style = gang.spec.style.to_owned();
            request.execution_timeout_milli_seconds = gang.spec.timeout_ms;
            request.gang_topology = gang.spec.topology.clone();
        }
        if let Some(application) = self.applications.get_mut(id) {
            application.gang = Some(gang);
        }
        Ok(())
    }

    /// A gang of which nothing has started is placed anew, and whole.
    fn fresh_gang(
        &mut self,
        id: &Key,
        first: &Pod,
        pods: &[Arc<Pod>],
        ignored: &mut Vec<String>,
    ) -> Result<Option<Gang>, Hold> {
        let Some(mut gang) = self.declared_gang(id, first, pods, ignored)? else { return Ok(None) };
        (0..gang.templates.len()).for_each(|group| gang.add_slots(group, std::iter::repeat(None)));
        pods.iter().for_each(|pod| self.place(pod, None));
        Ok(Some(gang))
    }

    /// What the record shows, less the members that have taken their places.
    fn restored_gang(&self, id: &Key, first: &Pod, pods: &[Arc<Pod>]) -> Option<Gang> {
        let mut gang = self.declared_gang(id, first, pods, &mut Vec::new()).ok()??;
        let mut layout = record_on(first).map(|record| record.groups).unwrap_or_default();
        for pod in pods {
            let group = gang.group_of(pod).and_then(|(_, group)| layout.get_mut(&group.name));
            if let Some(count) = group.zip(pod.node()).and_then(|(it, node)| it.get_mut(node)) {
                *count = count.saturating_sub(1);
            }
        }
        for group in 0..gang.templates.len() {
            let nodes = layout.remove(&gang.spec.groups[group].name).into_iter().flatten();
            gang.add_slots(group, nodes.flat_map(|(node, n)| std::iter::repeat_n(Some(node), n)));
        }
        gang.recorded = Some(first.metadata.annotation(RECORD).unwrap_or_default().to_owned());
        Some(gang)
    }

    fn declared_gang(
        &self,
        id: &Key,
        first: &Pod,
        pods: &[Arc<Pod>],
        ignored: &mut Vec<String>,
    ) -> Result<Option<Gang>, Hold> {
        if self.config.settings.gangs_disabled {
            return Ok(None);
        }
        let Some(spec) = gang::declared(first, ignored)? else { return Ok(None) };
        // Placeholders preempt on behalf of every member.
        let mut policy = application::preemption_policy(first, &self.cluster);
        policy.allow_preempt_other = pods.iter().all(|pod| pod.may_preempt());
        let templates = spec.groups.iter().map(|group| self.placeholder(id, first, group, policy));
        Ok(Some(Gang {
            templates: templates.collect::<Result<_, _>>()?,
            spec,
            slots: BTreeMap::new(),
            swaps: Vec::new(),
            keeper: first.metadata.uid.clone(),
            recorded: None,
            writing: false,
            short_of_nodes: None,
        }))
    }

    fn placeholder(
        &self,
        id: &Key,
        first: &Pod,
        group: &TaskGroup,
        policy: si::PreemptionPolicy,
    ) -> Result<Allocation, Hold> {
        let namespace = &first.metadata.namespace;
        let mut constraints = constraints::exclusions(&group.spec, namespace)?;
        constraints::add_needs(&mut constraints, &group.spec, namespace, &group.labels)?;
        let mut labels = labels::in_namespace(&self.cluster, namespace, &group.labels);
        labels.entry(application::APP_ID.to_owned()).or_insert_with(|| id.to_string());
        Ok(Allocation {
            allocation_tags: [("creationTime".into(), first.metadata.created().to_string())].into(),
            resource_per_alloc: Some(request::total(group.resources.iter())),
            priority: first.spec.priority,
            application_id: id.to_string(),
            task_group_name: group.name.clone(),
            placeholder: true,
            preemption_policy: Some(policy),
            constraints: Some(constraints),
            labels,
            ..Allocation::default()
        })
    }

    pub(super) fn send_placeholders(&mut self, id: &Key) {
        let Some(gang) = self.applications.get(id).and_then(|it| it.gang.as_ref()) else { return };
        let mut slots: Vec<_> = gang.slots.iter().collect();
        slots.sort_by_key(|(_, slot)| slot.node.is_none());
        self.session.placeholders.extend(slots.into_iter().map(|(key, slot)| Allocation {
            allocation_key: key.clone(),
            node_id: slot.node.clone().unwrap_or_default(),
            ..gang.templates[slot.group].clone()
        }));
    }

    pub(super) fn placeholder_allocated(&mut self, allocation: Allocation) {
        let id = Key::from(allocation.application_id);
        let Some(gang) = self.gang_mut(&id) else { return };
        if let Some(group) = gang.group_of_key(&allocation.allocation_key) {
            let slot = Slot { group, node: Some(allocation.node_id) };
            gang.slots.insert(allocation.allocation_key, slot);
            self.gang_changed(&id);
        }
    }

    /// There is nothing to stop, so the release is confirmed at once.
    pub(super) fn placeholder_released(&mut self, release: si::AllocationRelease) {
        let id = Key::from(release.application_id.as_str());
        let kind = release.termination_type();
        let running = kind == TerminationType::Timeout
            && self.pods_of(&id).iter().any(|pod| self.is_started(pod));
        if let Some(gang) = self.gang_mut(&id)
            && let Some(slot) = gang.slots.get_mut(&release.allocation_key)
        {
            let (group, node) = (slot.group, slot.node.take());
            if kind == TerminationType::PlaceholderReplaced {
                gang.swaps.extend(node.map(|node| (group, node)));
            }
            // After the loss of a node, the core has it wait again.
            let waits_again = kind == TerminationType::StoppedByRm
                || (kind == TerminationType::Timeout && !running);
            if !waits_again {
                gang.slots.remove(&release.allocation_key);
            }
            self.gang_changed(&id);
        }
        if kind != TerminationType::StoppedByRm {
            self.session
                .release(si::AllocationRelease { partition_name: String::new(), ..release });
        }
    }

    pub(super) fn placeholder_rejected(&mut self, id: &str, key: &str, reason: &str) {
        let removed = self.gang_mut(id).and_then(|gang| gang.slots.remove(key));
        if removed.is_some() && !self.pods_of(id).iter().any(|pod| self.is_started(pod)) {
            let message = format!("a placeholder of application {id} was rejected: {reason}");
            self.refuse_application(&id.into(), Hold::rejected(message));
        }
    }

    pub(super) fn member_allocated(&mut self, id: &str, pod: &Pod, node: &str) {
        let Some(gang) = self.gang_mut(id) else { return };
        let Some((group, _)) = gang.group_of(pod) else { return };
        let exact = gang.swaps.iter().position(|(of, on)| *of == group && on == node);
        if let Some(at) = exact.or_else(|| gang.swaps.iter().position(|(of, _)| *of == group)) {
            gang.swaps.swap_remove(at);
        }
    }

    pub(super) fn gang_changed(&mut self, id: &Key) {
        if self.gang(id).is_some() {
            self.after(RECORD_DELAY, Timer::Gang(id.clone()));
        }
    }

    /// Brings the record up to date.
    pub(super) fn record_gang(&mut self, id: &Key) {
        let Some(gang) = self.gang(id).filter(|gang| !gang.writing) else { return };
        let pods = self.pods_of(id);
        let current = pods.iter().find(|pod| pod.metadata.uid == gang.keeper);
        let Some(keeper) = current.or_else(|| originator(&pods)).cloned() else { return };
        let groups = self.layout(gang, &pods);
        let nothing_placed = groups.is_empty() && !gang.is_spent() && !gang.is_recorded();
        let record = Record { pod: keeper.metadata.uid.clone(), groups };
        let text = serde_json::to_string(&record).unwrap_or_default();
        let blocks =
            |pod: &Arc<Pod>| self.pods.get(&pod.metadata.uid).is_some_and(|it| it.is_tentative());
        if gang.recorded.as_ref() == Some(&text) || (nothing_placed && !pods.iter().any(blocks)) {
            return;
        }
        if let Some(gang) = self.gang_mut(id) {
            (gang.keeper, gang.writing) = (record.pod, true);
        }
        self.effects.push(Effect::Write(Write::Record {
            application: id.clone(),
            pod: keeper,
            text,
        }));
    }

    /// Empty once there is nothing left that a replay would have to hold room for.
    fn layout(&self, gang: &Gang, pods: &[Arc<Pod>]) -> Layout {
        let members = pods
            .iter()
            .filter_map(|pod| Some((gang.group_of(pod)?.0, self.pods.get(&pod.metadata.uid)?)));
        let members: Vec<_> = members.collect();
        let mut layout = Layout::new();
        if gang.is_spent() && members.iter().all(|(_, it)| it.stage() == Some(Stage::Bound)) {
            return layout;
        }
        let any_waits = members.iter().any(|(_, entry)| entry.placement.is_none());
        let swaps =
            gang.swaps.iter().filter(|_| any_waits).map(|(of, on)| (*of, Some(on.as_str())));
        let slots = gang.slots.values().map(|slot| (slot.group, slot.node.as_deref()));
        let members = members.iter().map(|(group, entry)| (*group, entry.node()));
        let mut bytes = 0;
        for (group, node) in slots.chain(swaps).chain(members) {
            let Some(node) = node else { continue };
            let nodes = layout.entry(gang.spec.groups[group].name.clone()).or_default();
            if !nodes.contains_key(node) {
                bytes += node.len() + r#""":1000,"#.len();
                if bytes > RECORD_BYTES_MAX {
                    continue;
                }
            }
            *nodes.entry(node.to_owned()).or_default() += 1;
        }
        layout
    }

    pub(super) fn gang_recorded(&mut self, id: &Key, keeper: &Key, text: Option<String>) {
        let Some(application) = self.applications.get_mut(id) else { return };
        let Some(gang) = application.gang.as_mut().filter(|it| it.keeper == *keeper) else {
            return;
        };
        if !std::mem::take(&mut gang.writing) {
            return;
        }
        if text.is_some() && std::mem::replace(&mut gang.recorded, text).is_none() {
            self.to_bind.extend(application.pods.iter().cloned());
        }
        self.gang_changed(id);
    }
}
