//! Requests to commands. An item that cannot become one is rejected alone.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::constraints::{self, invalid, known, required_name};
use crate::config::User;
use crate::engine::{
    ApplicationSpec, AskDetails, AskFlags, AskSpec, Command, Decision, GPUS_PER_NODE_MAX,
    NodeAction, NodeCommand, REQUIRED_NODE_TAG, Rejection, Release, Termination, Time,
};
use crate::proto::si::node_info::ActionFromRm;
use crate::proto::{si, undecoded};
use crate::resource::{Name, Quantities, WHOLE_GPU, is_device, thousandths_of};
use crate::runtime::Input;
use crate::serving::limits::{self, Checked, NAME_BYTES, TAG_VALUE_BYTES, clip, name};

const CREATION_TIME_TAG: &str = "creationTime";
const FOREIGN_TAG: &str = "foreign";
const PARTITION_ATTRIBUTE: &str = "si/node-partition";
/// About how many bytes of the details of recent asks are remembered.
const RECENT_BYTES: usize = 1 << 20;

/// A partition's name without the `[rmID]` that releases put before it.
pub fn bare_partition<'a>(shim: &str, partition: &'a str) -> &'a str {
    let bare = || partition.strip_prefix('[')?.strip_prefix(shim)?.strip_prefix(']');
    bare().unwrap_or(partition)
}

/// Converts the requests of one shim. Like items come together, so each shares its
/// resources with the one before, and its details with any recent one, when they are equal.
pub struct Inbound {
    shim: Name,
    last_resources: Quantities,
    /// Of the last ask, encoded and converted.
    last_size: (Vec<u8>, Quantities),
    recent_details: foldhash::HashMap<WireDetails, Option<Arc<AskDetails>>>,
    recent_bytes: usize,
}

#[derive(PartialEq, Eq, Hash)]
struct WireDetails {
    task_group: String,
    group_minimum: Option<u32>,
    tags: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    constraints: Vec<u8>,
    budgets: Vec<String>,
    instance: Option<u32>,
    run_time_bound: u64,
}

impl Inbound {
    pub fn new(shim: Name) -> Self {
        let (last_resources, last_size, recent_details) = Default::default();
        Self { shim, last_resources, last_size, recent_details, recent_bytes: 0 }
    }

    pub fn nodes(&mut self, request: si::NodeRequest) -> Vec<Input> {
        let convert = |node: si::NodeInfo| {
            self.node(&node).map_err(|rejection| {
                Box::new(Decision::NodeRejected { id: clip(&node.node_id).into(), rejection })
            })
        };
        request.nodes.into_iter().map(convert).collect()
    }

    pub fn applications(&mut self, request: si::ApplicationRequest) -> Vec<Input> {
        let rejected = |id: &str, rejection| {
            Box::new(Decision::ApplicationRejected { id: clip(id).into(), rejection })
        };
        let mut inputs = Vec::with_capacity(request.new.len() + request.remove.len());
        for new in request.new {
            inputs.push(self.application(&new).map_err(|why| rejected(&new.application_id, why)));
        }
        for old in request.remove {
            inputs.push(self.removal(&old).map_err(|why| rejected(&old.application_id, why)));
        }
        inputs
    }

    pub fn allocations(&mut self, request: undecoded::AllocationRequest) -> Vec<Input> {
        let releases = request.releases.unwrap_or_default().allocations_to_release;
        let mut inputs = Vec::with_capacity(request.allocations.len() + releases.len());
        for wire in request.disruption_budgets {
            inputs.push(budget(&wire).map_err(|why| ask_rejected("", "", why)));
        }
        for mut ask in request.allocations {
            let command = self.ask(&mut ask).map(Command::Ask);
            inputs.push(
                command.map_err(|why| ask_rejected(&ask.allocation_key, &ask.application_id, why)),
            );
        }
        let convert = |wire: si::AllocationRelease, command: fn(Release) -> Command| {
            let command = self.release(&wire).map(command);
            command.map_err(|why| ask_rejected(&wire.allocation_key, &wire.application_id, why))
        };
        inputs.extend(releases.into_iter().map(|wire| convert(wire, Command::Release)));
        let refusals = request.refused_releases.into_iter();
        inputs.extend(refusals.map(|wire| convert(wire, Command::RefuseRelease)));
        if request.recovery_complete {
            inputs.push(Ok(Command::FinishRecovery));
        }
        inputs
    }

    fn node(&mut self, wire: &si::NodeInfo) -> Checked<Command> {
        let action = match known("node action", wire.action)? {
            ActionFromRm::UnknownActionFromRm => return Err(invalid("the node has no action")),
            ActionFromRm::Create => NodeAction::Create,
            ActionFromRm::CreateDrain => NodeAction::CreateDrained,
            ActionFromRm::Update => NodeAction::Update,
            ActionFromRm::DrainNode => NodeAction::Drain,
            ActionFromRm::DrainToSchedulable => NodeAction::Undrain,
            ActionFromRm::Decomission => NodeAction::Remove,
        };
        let mut attributes = limits::map("attributes", &wire.attributes, TAG_VALUE_BYTES)?;
        if let Some(partition) = attributes.get_mut(PARTITION_ATTRIBUTE) {
            *partition = self.partition(partition)?;
        }
        let capacity = wire.schedulable_resource.as_ref();
        Ok(Command::Node(Box::new(NodeCommand {
            id: name("nodeID", &wire.node_id)?,
            action,
            attributes,
            capacity: capacity.map(|capacity| self.resources(Some(capacity))).transpose()?,
            traits: wire.traits.as_ref().map(constraints::traits).transpose()?,
        })))
    }

    fn application(&mut self, wire: &si::AddApplicationRequest) -> Checked<Command> {
        let user = |ugi: &si::UserGroupInformation| -> Checked<User> {
            let groups = limits::names("groups", &ugi.groups)?;
            Ok(User { name: name("user", &ugi.user)?, groups })
        };
        if wire.max_run_time_milli_seconds < 0 {
            return Err(invalid("maxRunTimeMilliSeconds is negative"));
        }
        Ok(Command::AddApplication(Box::new(ApplicationSpec {
            id: name("applicationID", &wire.application_id)?,
            partition: self.partition(&wire.partition_name)?,
            queue: name("queueName", &wire.queue_name)?,
            user: wire.ugi.as_ref().map(user).transpose()?.unwrap_or_default(),
            tags: limits::map("tags", &wire.tags, TAG_VALUE_BYTES)?,
            placeholder_ask: self.resources(wire.placeholder_ask.as_ref())?,
            gang_timeout: positive_millis(wire.execution_timeout_milli_seconds),
            hard_gang: wire.gang_scheduling_style.eq_ignore_ascii_case("Hard"),
            gang_topology: wire
                .gang_topology
                .as_ref()
                .map(constraints::gang_topology)
                .transpose()?,
            min_resources: self.resources(wire.min_resources.as_ref())?,
            max_run_time: positive_millis(wire.max_run_time_milli_seconds),
            kind: name("kind", &wire.kind)?,
        })))
    }

    fn removal(&self, wire: &si::RemoveApplicationRequest) -> Checked<Command> {
        Ok(Command::RemoveApplication {
            partition: self.partition(&wire.partition_name)?,
            id: name("applicationID", &wire.application_id)?,
        })
    }

    fn ask(&mut self, wire: &mut undecoded::Allocation) -> Checked<AskSpec> {
        // Taken out of the tags, since it would make every ask's details differ.
        let created = wire.allocation_tags.remove(CREATION_TIME_TAG);
        let created = created.and_then(|seconds| seconds.trim().parse().ok());
        let policy = wire.preemption_policy.unwrap_or_default();
        let mut resources = self.size(wire.resource_per_alloc.take().unwrap_or_default())?;
        if let Some(share) = &wire.device_share {
            resources = with_share(&resources, share)?;
        }
        limits::at_most("devices", wire.devices.len(), GPUS_PER_NODE_MAX, "entries")?;
        Ok(AskSpec {
            key: name("allocationKey", &wire.allocation_key)?,
            application: name("applicationID", &wire.application_id)?,
            partition: self.partition(&wire.partition_name)?,
            resources,
            devices: wire
                .devices
                .iter()
                .map(|it| constraints::device_name(it))
                .collect::<Checked<_>>()?,
            priority: wire.priority,
            node: (!wire.node_id.is_empty()).then(|| name("nodeID", &wire.node_id)).transpose()?,
            created: created.map(Time::from_unix_seconds),
            started: (wire.started_unix_milli_seconds > 0)
                .then(|| Time(0) + Duration::from_millis(wire.started_unix_milli_seconds)),
            foreign: wire.allocation_tags.contains_key(FOREIGN_TAG),
            flags: AskFlags {
                placeholder: wire.placeholder,
                originator: wire.originator,
                has_preemption_policy: wire.preemption_policy.is_some(),
                allow_preempt_self: policy.allow_preempt_self,
                allow_preempt_other: policy.allow_preempt_other,
            },
            details: self.details(wire)?,
        })
    }

    fn details(&mut self, ask: &mut undecoded::Allocation) -> Checked<Option<Arc<AskDetails>>> {
        if ask.task_group_name.is_empty()
            && ask.allocation_tags.is_empty()
            && ask.labels.is_empty()
            && ask.constraints.is_none()
            && ask.disruption_budgets.is_empty()
            && ask.instance.is_none()
            && ask.run_time_bound_milli_seconds == 0
        {
            return Ok(None);
        }
        let wire = WireDetails {
            task_group: take(&mut ask.task_group_name),
            group_minimum: ask.task_group_minimum,
            tags: take(&mut ask.allocation_tags),
            labels: take(&mut ask.labels),
            constraints: ask.constraints.take().unwrap_or_default(),
            budgets: take(&mut ask.disruption_budgets),
            instance: ask.instance,
            run_time_bound: ask.run_time_bound_milli_seconds,
        };
        if let Some(details) = self.recent_details.get(&wire) {
            return Ok(details.clone());
        }
        let details = Some(wire.convert()?).filter(|details| *details != AskDetails::default());
        if self.recent_bytes > RECENT_BYTES {
            (self.recent_details, self.recent_bytes) = Default::default();
        }
        self.recent_bytes += wire.bytes();
        Ok(self.recent_details.entry(wire).or_insert(details.map(Arc::new)).clone())
    }

    fn release(&self, wire: &si::AllocationRelease) -> Checked<Release> {
        use si::TerminationType as Wire;
        Ok(Release {
            partition: self.partition(&wire.partition_name)?,
            application: name("applicationID", &wire.application_id)?,
            key: name("allocationKey", &wire.allocation_key)?,
            termination: match known("termination type", wire.termination_type)? {
                Wire::UnknownTerminationType | Wire::StoppedByRm => Termination::Stopped,
                Wire::Timeout => Termination::Timeout,
                Wire::PreemptedByScheduler => Termination::Preempted,
                Wire::PlaceholderReplaced => Termination::PlaceholderReplaced,
                Wire::SchedulingFailedOnRm => Termination::SchedulingFailed,
            },
            message: clip(&wire.message).into(),
        })
    }

    fn partition(&self, wire: &str) -> Checked<Name> {
        name("partitionName", bare_partition(&self.shim, wire))
    }

    fn size(&mut self, encoded: Vec<u8>) -> Checked<Quantities> {
        if encoded != self.last_size.0 {
            let decoded = si::Resource::decode(encoded.as_slice());
            let decoded = decoded.map_err(|error| invalid(format!("resourcePerAlloc: {error}")))?;
            self.last_size = (encoded, self.resources(Some(&decoded))?);
        }
        Ok(self.last_size.1.clone())
    }

    fn resources(&mut self, wire: Option<&si::Resource>) -> Checked<Quantities> {
        let Some(si::Resource { resources }) = wire else { return Ok(Quantities::default()) };
        let amounts = || resources.iter().map(|(name, amount)| (name.as_str(), amount.value));
        if !amounts().eq(self.last_resources.iter().map(|(name, amount)| (name.as_str(), amount))) {
            limits::at_most("a resource", resources.len(), limits::ENTRIES, "kinds")?;
            let longest = resources.keys().map(String::len).max().unwrap_or_default();
            limits::at_most("a resource's name", longest, NAME_BYTES, "bytes")?;
            self.last_resources = amounts().collect();
        }
        Ok(self.last_resources.clone())
    }
}

impl WireDetails {
    fn bytes(&self) -> usize {
        let pairs = self.tags.iter().chain(&self.labels).flat_map(|(key, value)| [key, value]);
        let texts = pairs.chain(&self.budgets).chain([&self.task_group]);
        size_of::<Self>()
            + self.constraints.len()
            + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }

    fn convert(&self) -> Checked<AskDetails> {
        limits::at_most("constraints", self.constraints.len(), limits::CONSTRAINT_BYTES, "bytes")?;
        let decoded = si::Constraints::decode(self.constraints.as_slice());
        let decoded = decoded.map_err(|error| invalid(format!("constraints: {error}")))?;
        let mut constraints = constraints::constraints(&decoded)?;
        if let Some(tagged) = self.tags.get(REQUIRED_NODE_TAG).filter(|node| !node.is_empty()) {
            let tagged = name(REQUIRED_NODE_TAG, tagged)?;
            if *constraints.required_node.get_or_insert_with(|| tagged.clone()) != tagged {
                return Err(invalid(format!("requiredNode and {REQUIRED_NODE_TAG} differ")));
            }
        }
        Ok(AskDetails {
            task_group: name("taskGroupName", &self.task_group)?,
            group_minimum: self.group_minimum,
            tags: limits::map("allocationTags", &self.tags, TAG_VALUE_BYTES)?,
            labels: limits::map("labels", &self.labels, NAME_BYTES)?,
            constraints,
            disruption_budgets: limits::names("disruptionBudgets", &self.budgets)?,
            instance: self.instance,
            run_time_bound: (self.run_time_bound > 0)
                .then(|| Duration::from_millis(self.run_time_bound)),
        })
    }
}

fn with_share(resources: &Quantities, share: &si::DeviceShare) -> Checked<Quantities> {
    let (gpu, thousandths) =
        (name("deviceShare.resource", &share.resource)?, i64::from(share.thousandths));
    if !is_device(&gpu) {
        return Err(invalid(format!("deviceShare names {gpu:?}, which is no GPU resource")));
    } else if !(1..=WHOLE_GPU).contains(&thousandths) {
        return Err(invalid(format!(
            "deviceShare.thousandths is {thousandths}, not from 1 to {WHOLE_GPU}"
        )));
    } else if resources.gpu_thousandths(&gpu) != 0 {
        return Err(invalid(format!("both deviceShare and resourcePerAlloc ask for {gpu:?}")));
    }
    let others = resources.iter().map(|(name, amount)| (name.clone(), amount));
    Ok([(thousandths_of(&gpu), thousandths)].into_iter().chain(others).collect())
}

fn budget(wire: &si::DisruptionBudget) -> Checked<Command> {
    Ok(Command::SetDisruptionBudget {
        name: required_name("a disruption budget's name", &wire.name)?,
        allowed: (!wire.remove).then_some(wire.allowed),
    })
}

fn ask_rejected(key: &str, application: &str, rejection: Rejection) -> Box<Decision> {
    let (key, application) = (clip(key).into(), clip(application).into());
    Box::new(Decision::AskRejected { key, application, rejection })
}

fn positive_millis(millis: i64) -> Option<Duration> {
    u64::try_from(millis).ok().filter(|millis| *millis > 0).map(Duration::from_millis)
}
