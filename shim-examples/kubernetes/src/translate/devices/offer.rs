//! A node's devices as numbers for the core.
//!
//! Each device counts as one of a resource, such as `nvidia.com/gpu`. That says too little
//! where a shape accepts only some of those on a node, or only some together. Such a shape
//! gets a resource of its own, of which a node has `ROOM` for each pod that it could take.
//! A pod that holds devices which the shape accepts is charged for them in that resource
//! too, so the core knows whom to evict.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::inventory::WHOLE;
use super::{Device, Pick, Reach, Search, Use};
use crate::objects::Key;
use crate::proto::si;
use crate::translate::request::Resources;

/// What one pod asks for of its shape's resource.
pub const ROOM: i64 = 1000;
/// More are found as these are taken.
const COPIES_MAX: i64 = 128;

/// Thousandths of a device, by resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Charge(BTreeMap<String, i64>);

impl Charge {
    pub fn of(search: &Search, picks: &[Pick]) -> Self {
        let mut charge = Self::default();
        picks.iter().for_each(|it| charge.take(&search.devices[it.device], &it.taken));
        charge
    }

    fn take(&mut self, device: &Device, taken: &Use) {
        *self.0.entry(device.resource.clone()).or_default() += device.weight(taken);
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, it)| *self.0.entry(name.clone()).or_default() += it);
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(name, amount)| self.0.get(name) >= Some(amount))
    }

    pub fn total(&self) -> i64 {
        self.0.values().sum()
    }

    pub fn name(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        format!("{:x}", hasher.finish())
    }

    /// The core knows whole devices, or a share of one GPU. Other parts of a GPU are rounded
    /// up, so that no quota is passed, and those of other devices down.
    pub fn add_to(&self, resources: &mut Resources) -> Option<si::DeviceShare> {
        let gpus = self.0.iter().filter(|(name, _)| is_gpu(name));
        let is_alone = gpus.count() == 1 && !resources.iter().any(|(name, _)| is_gpu(name));
        let mut share = None;
        for (name, amount) in &self.0 {
            match u32::try_from(*amount) {
                Ok(thousandths) if is_gpu(name) && is_alone && *amount < WHOLE => {
                    share = Some(si::DeviceShare { resource: name.clone(), thousandths });
                }
                _ if is_gpu(name) => resources.add(name, rounded_up(*amount, WHOLE)),
                _ => resources.add(name, amount / WHOLE),
            }
        }
        share
    }
}

fn is_gpu(resource: &str) -> bool {
    resource.ends_with("/gpu") || ["gpu.intel.com/i915", "gpu.intel.com/xe"].contains(&resource)
}

fn rounded_up(amount: i64, unit: i64) -> i64 {
    (amount + unit - 1) / unit
}

/// What a claim takes of one device.
#[derive(PartialEq)]
pub struct Holding {
    /// Its place among the node's devices.
    pub device: usize,
    pub taken: Use,
    /// The pod on this node that is charged for it.
    pub payer: Option<Key>,
}

/// How a shape fits a node.
#[derive(PartialEq)]
pub struct Fit {
    /// What the next pod would take, or if none fits, a pod on the empty node.
    pub charge: Charge,
    /// The alternative that it would get for each request.
    pub alternatives: Vec<usize>,
    pub is_free: bool,
    /// Whether it would get a device that only this node reaches.
    pub is_local: bool,
    /// Whether its charge says all that there is to say.
    pub is_plain: bool,
    /// Of the shape's resource: what the node has, and what each pod takes.
    pub capacity: i64,
    pub payers: BTreeMap<Key, i64>,
}

#[derive(PartialEq)]
pub enum Verdict {
    Fits(Fit),
    /// Not even on the empty node. With the flaw of a device that matches.
    Never(Option<String>),
    /// A selector has failed.
    Fails(String),
}

#[derive(Default)]
pub struct Offer {
    pub devices: Vec<Rc<Device>>,
    pub holdings: Vec<Holding>,
}

impl Offer {
    pub fn uses(&self) -> Vec<Vec<Use>> {
        let mut uses = vec![Vec::new(); self.devices.len()];
        self.holdings.iter().for_each(|it| uses[it.device].push(it.taken.clone()));
        uses
    }

    /// What no pod here is charged for is left out, as is a flawed device that is not in use.
    pub fn capacity(&self) -> BTreeMap<String, i64> {
        let is_sound = |device: usize| self.devices[device].flaw.is_none();
        let mut left: Vec<_> =
            (0..self.devices.len()).map(|it| WHOLE * i64::from(is_sound(it))).collect();
        for it in &self.holdings {
            let sign = i64::from(it.payer.is_some()) - i64::from(is_sound(it.device));
            left[it.device] += sign * self.devices[it.device].weight(&it.taken);
        }
        let mut capacity = BTreeMap::<String, i64>::new();
        for (device, left) in self.devices.iter().zip(left) {
            *capacity.entry(device.resource.clone()).or_default() += i64::from(left > 0);
        }
        capacity
    }

    pub fn charges(&self) -> BTreeMap<Key, Charge> {
        let mut charges = BTreeMap::<Key, Charge>::new();
        for (payer, it) in self.holdings.iter().filter_map(|it| Some((it.payer.clone()?, it))) {
            charges.entry(payer).or_default().take(&self.devices[it.device], &it.taken);
        }
        charges
    }

    pub fn judge(&self, search: &Search) -> Verdict {
        let mut uses = self.uses();
        let now = search.run(&uses);
        let is_free = now.is_some();
        let Some(picks) = now.or_else(|| search.run(&vec![Vec::new(); uses.len()])) else {
            return Verdict::Never(search.flaw.clone());
        };
        let charge = Charge::of(search, &picks);
        let (mut copies, mut next) = (0, is_free.then(|| picks.clone()));
        while let Some(picks) = next.filter(|it| charge.covers(&Charge::of(search, it))) {
            picks.into_iter().for_each(|it| uses[it.device].push(it.taken));
            copies += 1;
            next = (copies < COPIES_MAX).then(|| search.run(&uses)).flatten();
        }

        let accepted = search.candidates.iter().flatten().flatten();
        let accepted: BTreeSet<_> = accepted.map(|(device, _)| *device).collect();
        let in_room = |weight: i64| rounded_up(weight * ROOM, charge.total().max(1));
        let mut payers = BTreeMap::<Key, i64>::new();
        for it in self.holdings.iter().filter(|it| accepted.contains(&it.device)) {
            if let Some(payer) = &it.payer {
                let weight = self.devices[it.device].weight(&it.taken);
                *payers.entry(payer.clone()).or_default() += in_room(weight);
            }
        }
        // What is left over makes no copy, but it lessens what must be evicted for one.
        let spare = accepted.iter().map(|it| (WHOLE - search.weight(*it, &uses[*it])).max(0));
        let free = copies * ROOM + in_room(spare.sum()).min(ROOM - 1);
        let is_local = |it: &Pick| matches!(self.devices[it.device].reach, Reach::Node(_));
        let mut alternatives: Vec<_> =
            picks.iter().map(|it| (it.request, it.alternative)).collect();
        alternatives.dedup();
        Verdict::Fits(Fit {
            alternatives: alternatives.into_iter().map(|(_, alternative)| alternative).collect(),
            is_free,
            is_local: picks.iter().any(is_local),
            is_plain: self.is_plain(search),
            capacity: free + payers.values().sum::<i64>(),
            payers,
            charge,
        })
    }

    /// Whether each request takes whole devices, and any of one resource will do.
    fn is_plain(&self, search: &Search) -> bool {
        let takes_any = |candidates: &[(usize, Use)]| {
            let resource = candidates.first().map(|(it, _)| &self.devices[*it].resource);
            let all = self.devices.iter().enumerate();
            let all = all.filter(|(_, it)| Some(&it.resource) == resource);
            all.map(|(place, _)| (place, Use::Whole)).eq(candidates.iter().cloned())
        };
        search.shape.rules.is_empty()
            && search.candidates.iter().all(|it| matches!(&it[..], [only] if takes_any(only)))
    }
}

impl Verdict {
    pub fn fit(&self) -> Option<&Fit> {
        if let Self::Fits(fit) = self { Some(fit) } else { None }
    }

    /// Whether a pod that waits might now ask for something else.
    pub fn differs_for_asks(&self, other: &Self) -> bool {
        match (self.fit(), other.fit()) {
            (Some(a), Some(b)) => {
                (&a.charge, &a.alternatives, a.is_free) != (&b.charge, &b.alternatives, b.is_free)
            }
            _ => self != other,
        }
    }
}
