//! One gang, and its placeholders.

mod record;
mod seats;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;

use self::seats::Seats;
use super::describe::priority;
use crate::objects::{Key, Pod};
use crate::proto::si::{self, Allocation, TerminationType};
use crate::shim::known::Known;
use crate::translate::gang::{GangSpec, RECORD, Record, TaskGroup};
use crate::translate::{Obstacle, application, constraints, labels, request, run_time};

/// Starts the key of every placeholder.
pub const PLACEHOLDER: &str = "placeholder-";

pub struct Gang {
    spec: GangSpec,
    /// For each group, the ask of a placeholder.
    templates: Vec<Allocation>,
    /// Those that no member has replaced yet, by key.
    placeholders: BTreeMap<String, Placeholder>,
    /// The group and node of each placeholder that was released for a member, until
    /// the core announces that member's node.
    replaced: Vec<(usize, String)>,
    keeper: Key,
    /// The latest record that was written. No member is bound before there is one.
    recorded: Option<String>,
    is_recording: bool,
    /// Whether it waits for lack of nodes, once the core has said.
    short_of_nodes: Option<bool>,
    /// For a group: whether its binds may begin.
    is_launched: bool,
    pub(super) seats: Seats,
}

struct Placeholder {
    group: usize,
    node: Option<String>,
}

impl Gang {
    /// With all its placeholders still to be placed. `first` is the pod that defines it.
    pub fn fresh(
        known: &Known,
        id: &Key,
        spec: GangSpec,
        first: &Pod,
        pods: &[Arc<Pod>],
    ) -> Result<Self, Obstacle> {
        let mut gang = Self::new(known, id, spec, first, pods)?;
        (0..gang.templates.len())
            .for_each(|group| gang.add_placeholders(group, std::iter::repeat(None)));
        Ok(gang)
    }

    /// A gang that has started: what its record shows, less the members that are on those nodes.
    pub fn restored(
        known: &Known,
        id: &Key,
        spec: GangSpec,
        first: &Pod,
        pods: &[Arc<Pod>],
    ) -> Option<Self> {
        let mut gang = Self::new(known, id, spec, first, pods).ok()?;
        let Record { groups: mut layout, vacant, .. } = Record::on(first).unwrap_or_default();
        for pod in pods {
            let group = gang.group_of(pod).and_then(|(_, group)| layout.get_mut(&group.name));
            if let Some(count) = group.zip(pod.node()).and_then(|(it, node)| it.get_mut(node)) {
                *count = count.saturating_sub(1);
            }
        }
        for group in 0..gang.templates.len() {
            let name = &gang.spec.groups[group].name;
            gang.seats.restore(group, vacant.get(name).copied().unwrap_or(0));
            let nodes = layout.remove(name).into_iter().flatten();
            gang.add_placeholders(
                group,
                nodes.flat_map(|(node, n)| std::iter::repeat_n(Some(node), n)),
            );
        }
        gang.recorded = Some(first.metadata.annotation(RECORD).unwrap_or_default().to_owned());
        gang.is_launched = true;
        Some(gang)
    }

    fn new(
        known: &Known,
        id: &Key,
        spec: GangSpec,
        first: &Pod,
        pods: &[Arc<Pod>],
    ) -> Result<Self, Obstacle> {
        // Placeholders preempt on behalf of every member.
        let mut policy = application::preemption_policy(first, known.cluster());
        policy.allow_preempt_other = pods.iter().all(|pod| pod.may_preempt());
        // The gang lasts as long as its longest member, and one without a bound has none.
        let mut bounds = pods.iter().map(|pod| NonZero::new(run_time::bound(known.cluster(), pod)));
        let longest = bounds.try_fold(0, |longest, bound| Some(bound?.get().max(longest)));
        let shared = Allocation {
            allocation_tags: [("creationTime".into(), first.metadata.created().to_string())].into(),
            priority: priority(known, first),
            application_id: id.to_string(),
            placeholder: true,
            preemption_policy: Some(policy),
            run_time_bound_milli_seconds: longest.unwrap_or(0),
            ..Allocation::default()
        };
        let namespace = &first.metadata.namespace;
        let templates = spec.groups.iter().map(|group| template(known, namespace, group, &shared));
        Ok(Self {
            templates: templates.collect::<Result<_, _>>()?,
            seats: Seats::new(spec.groups.len()),
            spec,
            placeholders: BTreeMap::new(),
            replaced: Vec::new(),
            keeper: first.metadata.uid.clone(),
            recorded: None,
            is_recording: false,
            short_of_nodes: None,
            is_launched: false,
        })
    }

    fn add_placeholders(&mut self, group: usize, nodes: impl Iterator<Item = Option<String>>) {
        for (member, node) in (0..self.spec.groups[group].members).zip(nodes) {
            let key = format!("{PLACEHOLDER}{}-{group}-{member}", self.keeper);
            self.placeholders.insert(key, Placeholder { group, node });
        }
    }

    pub fn groups(&self) -> &[TaskGroup] {
        &self.spec.groups
    }

    /// The pod's task group, with its place in `groups`.
    pub fn group_of(&self, pod: &Pod) -> Option<(usize, &TaskGroup)> {
        self.spec.group_of(pod)
    }

    /// Whether both ask the core for the same.
    pub fn is_like(&self, other: &Self) -> bool {
        let size = |group: &TaskGroup| (group.members, group.present);
        (&self.templates, &self.spec.topology) == (&other.templates, &other.spec.topology)
            && self.groups().iter().map(size).eq(other.groups().iter().map(size))
    }

    pub fn is_launched(&self) -> bool {
        self.is_launched
    }

    pub(super) fn launch(&mut self) {
        self.is_launched = true;
    }

    pub fn has_vacant_seat(&self) -> bool {
        self.seats.vacant().next().is_some()
    }

    /// Whether a task group has a vacant seat, and no placeholder that a pod could take instead.
    pub fn is_short_of_members(&self) -> bool {
        let mut kept = vec![false; self.groups().len()];
        let placeholders = self.placeholders.values().map(|it| it.group);
        placeholders.chain(self.replaced.iter().map(|it| it.0)).for_each(|it| kept[it] = true);
        self.seats.vacant().any(|(group, _)| !kept[group])
    }

    pub fn keeper(&self) -> &Key {
        &self.keeper
    }

    pub fn has_placeholders(&self) -> bool {
        !self.placeholders.is_empty()
    }

    /// Whether every placeholder has gone, and no member is about to take the place of one.
    pub fn is_used_up(&self) -> bool {
        self.placeholders.is_empty() && self.replaced.is_empty()
    }

    pub fn is_recorded(&self) -> bool {
        self.recorded.is_some()
    }

    /// How many of a group's placeholders have no node.
    pub fn unplaced(&self, group: usize) -> usize {
        self.placeholders.values().filter(|it| it.group == group && it.node.is_none()).count()
    }

    pub fn is_short_of_nodes(&self) -> Option<bool> {
        self.short_of_nodes
    }

    pub(super) fn set_short_of_nodes(&mut self, short: bool) {
        self.short_of_nodes = Some(short);
    }

    // ---- To the core

    /// Makes the request a gang's. Placeholders on nodes that the core lacks wait again.
    pub(super) fn define(
        &mut self,
        request: &mut si::AddApplicationRequest,
        has_running_member: bool,
        has_node: impl Fn(&str) -> bool,
    ) {
        for placeholder in self.placeholders.values_mut() {
            placeholder.node.take_if(|node| !has_node(node));
        }
        // One that runs must stay a gang, or preemption would take a part of it.
        let sizes: Vec<_> = if has_running_member {
            let groups = self.templates.iter().zip(self.groups());
            groups.flat_map(|(size, group)| std::iter::repeat_n(size, group.members)).collect()
        } else {
            self.placeholders.values().map(|it| &self.templates[it.group]).collect()
        };
        if !sizes.is_empty() {
            request.placeholder_ask =
                Some(request::total(sizes.into_iter().flat_map(request::of_ask)));
            request.gang_scheduling_style = self.spec.style.to_owned();
            request.execution_timeout_milli_seconds = self.spec.timeout_ms;
            request.gang_topology = self.spec.topology.clone();
        }
    }

    /// Its placeholders, those with a node first.
    pub(super) fn allocations(&self) -> impl Iterator<Item = Allocation> {
        let mut all: Vec<_> = self.placeholders.iter().collect();
        all.sort_by_key(|(_, placeholder)| placeholder.node.is_none());
        all.into_iter().map(|(key, placeholder)| Allocation {
            allocation_key: key.clone(),
            node_id: placeholder.node.clone().unwrap_or_default(),
            ..self.templates[placeholder.group].clone()
        })
    }

    // ---- From the core. Each returns whether the placeholder is one of this gang's.

    pub(super) fn placeholder_allocated(&mut self, key: String, node: String) -> bool {
        let group =
            key.strip_prefix(PLACEHOLDER).and_then(|it| it.rsplit('-').nth(1)?.parse().ok());
        let Some(group) = group.filter(|group| *group < self.spec.groups.len()) else {
            return false;
        };
        self.placeholders.insert(key, Placeholder { group, node: Some(node) });
        true
    }

    pub(super) fn placeholder_released(
        &mut self,
        key: &str,
        kind: TerminationType,
        has_started: bool,
    ) -> bool {
        let Some(placeholder) = self.placeholders.get_mut(key) else { return false };
        let (group, node) = (placeholder.group, placeholder.node.take());
        if kind == TerminationType::PlaceholderReplaced {
            self.replaced.extend(node.map(|node| (group, node)));
        } else if kind == TerminationType::Timeout {
            self.seats.waive(group);
        }
        // The core has it wait again after the loss of its node, or a timeout before the start.
        let waits_again = kind == TerminationType::StoppedByRm
            || (kind == TerminationType::Timeout && !has_started);
        if !waits_again {
            self.placeholders.remove(key);
        }
        true
    }

    pub(super) fn placeholder_rejected(&mut self, key: &str) -> bool {
        self.placeholders.remove(key).is_some()
    }

    pub(super) fn member_allocated(&mut self, pod: &Pod, node: &str) {
        let Some((group, _)) = self.group_of(pod) else { return };
        let exact = self.replaced.iter().position(|(of, on)| *of == group && on == node);
        let at = exact.or_else(|| self.replaced.iter().position(|(of, _)| *of == group));
        let has_replaced = at.map(|at| self.replaced.swap_remove(at)).is_some();
        self.seats.take(&pod.metadata.uid, group, has_replaced);
    }
}

/// The ask of each of a group's placeholders, without its key.
fn template(
    known: &Known,
    namespace: &str,
    group: &TaskGroup,
    shared: &Allocation,
) -> Result<Allocation, Obstacle> {
    let mut constraints = constraints::exclusions(&group.spec, namespace)?;
    constraints.gang_part = group.part.clone();
    constraints::add_needs(&mut constraints, &group.spec, namespace, &group.labels)?;
    if let Some(pod) = group.sample.as_ref().filter(|pod| pod.has_storage()) {
        let reach = known.storage().narrow(pod, constraints.node_selector.clone())?;
        constraints::restrict(&mut constraints, reach);
    }
    if let Some(pod) = known.pod(&group.like).filter(|pod| pod.node().is_none()) {
        known.add_device_needs(pod, &mut constraints)?;
    }
    let mut resources = group.resources.clone();
    let device_share = known.add_devices(&group.like, &mut resources);
    let mut labels = labels::in_namespace(known.cluster(), namespace, &group.labels);
    labels.entry(application::APP_ID.to_owned()).or_insert_with(|| shared.application_id.clone());
    Ok(Allocation {
        resource_per_alloc: Some(request::total(resources.iter())),
        device_share,
        task_group_name: group.name.clone(),
        constraints: Some(constraints),
        labels,
        ..shared.clone()
    })
}
