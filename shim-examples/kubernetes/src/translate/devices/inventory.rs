//! The devices that slices publish, and what is in use of each.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::Value;

use super::{Expressions, result};
use crate::objects::{
    Attribute, Cluster, DeviceCapacity, DeviceResult, DeviceSlice, Key, Quantity, SliceDevice,
};
use crate::proto::si::Selector;

/// A whole device, in the unit of shares.
pub const WHOLE: i64 = 1000;

pub enum Reach {
    Node(String),
    /// With the selector as it was written, unless that is all nodes.
    Nodes(Selector, Option<Value>),
}

pub struct Device {
    pub id: Key,
    pub driver: String,
    pub pool: String,
    pub spec: SliceDevice,
    pub reach: Reach,
    /// What it counts as in the core.
    pub resource: String,
    /// Why it is given to nobody.
    pub flaw: Option<String>,
    /// What each expression has said of it.
    pub verdicts: RefCell<HashMap<Key, Result<bool, String>>>,
}

/// What one or more allocations take of a device.
#[derive(Clone, Debug, PartialEq)]
pub enum Use {
    Whole,
    Part(BTreeMap<String, Quantity>),
}

pub fn pool_id(driver: &str, pool: &str) -> String {
    format!("{driver}/{pool}")
}

pub fn device_id(of: &DeviceResult) -> String {
    format!("{}/{}", pool_id(&of.driver, &of.pool), of.device)
}

/// A name without a domain is in the driver's.
pub fn split_name<'a>(driver: &'a str, name: &'a str) -> (&'a str, &'a str) {
    name.split_once('/').unwrap_or((driver, name))
}

/// The devices of the newest generation among a pool's slices.
pub fn of_pool(
    cluster: &Cluster,
    expressions: &mut Expressions,
    mut slices: Vec<&DeviceSlice>,
) -> Vec<Device> {
    let newest = slices.iter().map(|it| it.spec.pool.generation).max();
    slices.retain(|it| Some(it.spec.pool.generation) == newest);
    let listed = || slices.iter().flat_map(|it| it.spec.devices.iter().map(|one| (&it.spec, one)));
    let names: HashSet<_> = listed().map(|(_, device)| &device.name).collect();
    let is_sound = names.len() == listed().count()
        && slices.iter().all(|it| it.spec.pool.resource_slice_count == slices.len());

    let mut devices = Vec::new();
    for (slice, spec) in listed() {
        let is_tainted =
            spec.taints.iter().any(|it| it.effect.starts_with("No") && it.effect != "None");
        let mut flaw = match &spec.unread.0 {
            _ if !is_sound => Some("is in a pool that lacks a slice, or repeats a name".to_owned()),
            Some(field) => Some(format!("has {field}, which Allot does not evaluate")),
            None => is_tainted.then(|| "has a taint".to_owned()),
        };
        let written = spec.node_selector.as_ref().or(slice.node_selector.as_ref());
        let reach = match [&spec.node_name, &slice.node_name].into_iter().find(|it| !it.is_empty())
        {
            Some(node) => Reach::Node(node.clone()),
            None => {
                let nodes =
                    result::nodes_of(written).inspect_err(|it| flaw = Some(it.message.clone()));
                Reach::Nodes(nodes.unwrap_or_default(), written.cloned())
            }
        };
        let mut device = Device {
            id: format!("{}/{}", pool_id(&slice.driver, &slice.pool.name), spec.name).into(),
            driver: slice.driver.clone(),
            pool: slice.pool.name.clone(),
            spec: spec.clone(),
            reach,
            resource: String::new(),
            flaw,
            verdicts: RefCell::default(),
        };
        device.resource = resource(cluster, expressions, &device);
        devices.push(device);
    }
    devices
}

/// A GPU counts as its device plugin would count it, so that one quota covers both.
fn resource(cluster: &Cluster, expressions: &mut Expressions, device: &Device) -> String {
    let kind = device.attribute("type").and_then(|it| it.string.as_deref());
    match (device.driver.as_str(), kind) {
        ("gpu.nvidia.com", Some("gpu")) => return "nvidia.com/gpu".to_owned(),
        ("gpu.amd.com", None | Some("amdgpu")) => return "amd.com/gpu".to_owned(),
        _ => {}
    }
    let classes = cluster.device_classes.values().map(|it| &it.spec);
    let class = classes.filter(|it| !it.extended_resource_name.is_empty()).find(|class| {
        let texts: Vec<_> = class.selectors.iter().map(|it| it.cel.expression.clone()).collect();
        texts.iter().all(|it| expressions.add(it).is_ok())
            && expressions.select(&texts, device) == Ok(true)
    });
    class.map_or_else(
        || format!("{}/devices", device.driver),
        |it| it.extended_resource_name.clone(),
    )
}

impl Device {
    fn find<'a, T>(&self, among: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
        let wanted = split_name(&self.driver, name);
        among.iter().find(|(key, _)| split_name(&self.driver, key) == wanted).map(|(_, it)| it)
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.find(&self.spec.attributes, name)
    }

    /// What a request for these amounts takes of it, unless it could never have them.
    pub fn use_for(&self, wanted: &BTreeMap<String, Quantity>) -> Option<Use> {
        let has = |(name, amount): (&String, &Quantity)| {
            self.find(&self.spec.capacity, name).is_some_and(|it| it.value >= *amount)
        };
        if !wanted.iter().all(has) {
            return None;
        }
        if !self.spec.allow_multiple_allocations {
            return Some(Use::Whole);
        }
        let amounts = self.spec.capacity.iter().map(|(name, capacity)| {
            Some((name.clone(), granted(capacity, self.find(wanted, name).copied())?))
        });
        amounts.collect::<Option<_>>().map(Use::Part)
    }

    pub fn holds<'a>(&self, uses: impl Iterator<Item = &'a Use> + Clone) -> bool {
        let parts = uses.clone().map(|it| if let Use::Part(it) = it { Some(it) } else { None });
        if !self.spec.allow_multiple_allocations || parts.clone().any(|it| it.is_none()) {
            return uses.count() <= 1;
        }
        self.spec.capacity.iter().all(|(name, capacity)| {
            let amounts = parts.clone().filter_map(|it| self.find(it?, name));
            amounts.fold(Quantity::default(), |sum, it| sum.plus(*it)) <= capacity.value
        })
    }

    /// In thousandths of the device: of its memory, or else of what it takes most of.
    pub fn weight(&self, taken: &Use) -> i64 {
        let Use::Part(amounts) = taken else { return WHOLE };
        let part = |name: &str| {
            let total = i128::from(self.find(&self.spec.capacity, name)?.value.thousandths());
            let own = i128::from(self.find(amounts, name)?.thousandths());
            i64::try_from((own * i128::from(WHOLE)).checked_div(total)?).ok()
        };
        let largest = || amounts.keys().filter_map(|name| part(name)).max();
        part("memory").or_else(largest).unwrap_or(0).clamp(1, WHOLE)
    }
}

impl Use {
    /// `None` for an administrator's access, which takes nothing.
    pub fn of(result: &DeviceResult) -> Option<Self> {
        let part = result.share_id.as_ref().map(|_| Self::Part(result.consumed_capacity.clone()));
        (!result.admin_access).then(|| part.unwrap_or(Self::Whole))
    }
}

/// A request, rounded up as the device's policy says. `None` if the policy refuses it.
fn granted(capacity: &DeviceCapacity, wanted: Option<Quantity>) -> Option<Quantity> {
    let policy = &capacity.request_policy;
    let Some(wanted) = wanted else { return policy.default.or(Some(capacity.value)) };
    match &policy.valid_range {
        Some(range) => Some(wanted.raised_to_step(range.min, range.step))
            .filter(|amount| range.max.is_none_or(|max| *amount <= max)),
        None if policy.valid_values.is_empty() => Some(wanted),
        None => policy.valid_values.iter().copied().filter(|it| *it >= wanted).min(),
    }
}
