//! What each pod that is not bound asks the core for, on behalf of its claims.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use prost::Message;

use super::Tally;
use crate::objects::{DeviceClaim, Key, Node, Object, POD_SCHEDULED, Pod};
use crate::proto::si::{self, Constraints};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::known::{Known, STORAGE_DELAY};
use crate::translate::devices::{self, Charge, Fit, ROOM, Shape, Verdict};
use crate::translate::request::{self, Resources};
use crate::translate::{Obstacle, Reason, constraints, gang, labels, node, selector};

/// Each costs a search on every node that changes.
const SHAPES_MAX: usize = 256;
/// How long a shape outlasts its pods, since the next ones are often alike.
const SWEEP_DELAY: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq)]
pub struct Want {
    /// `None` if it needs no device that it does not have.
    shape: Option<Key>,
    pub charge: Charge,
    /// Whether it gets a device that only one node reaches.
    is_local: bool,
}

impl Want {
    fn nodes(&self) -> Option<si::Selector> {
        Some(devices::nodes_with(self.shape.as_ref()?, &self.charge))
    }
}

impl Known {
    pub fn want(&self, uid: &str) -> Option<&Want> {
        self.devices.wants.get(uid)?.as_ref().ok()
    }

    /// The name of the resource that counts the room for the pod's claims, if one does.
    pub fn room_resource(&self, uid: &str) -> Option<&Key> {
        self.want(uid)?.shape.as_ref().filter(|it| self.is_counted(it))
    }

    /// Adds the devices that a pod holds or asks for. Gives the share of a GPU, if it is one.
    pub fn add_devices(&self, uid: &Key, resources: &mut Resources) -> Option<si::DeviceShare> {
        let mut charge = self.want(uid).map(|it| it.charge.clone()).unwrap_or_default();
        self.room_resource(uid).into_iter().for_each(|name| resources.add(name, ROOM));
        if let Some(ledger) = self.pods.node(uid).and_then(|it| self.devices.ledgers.get(it)) {
            ledger.charges.get(uid).into_iter().for_each(|held| charge.add(held));
            for (shape, fit) in ledger.fits().filter(|(shape, _)| self.is_counted(shape)) {
                resources.add(shape, fit.payers.get(uid).copied().unwrap_or(0));
            }
        }
        charge.add_to(resources)
    }

    /// Keeps a pod that waits to the nodes that can give it its devices.
    pub fn add_device_needs(&self, pod: &Pod, all: &mut Constraints) -> Result<(), Obstacle> {
        let uid = &pod.metadata.uid;
        let requested = self.pods.get(uid).into_iter().flat_map(|it| it.request().iter());
        let unclaimed = requested.map(|it| it.0).filter(|it| self.devices.resources.contains(*it));
        let mut narrowings = vec![devices::nodes_without_claims(unclaimed)];
        if let Some(want) = self.devices.wants.get(uid) {
            narrowings.extend(want.as_ref().map_err(Clone::clone)?.nodes());
        }
        for claim in devices::claims_of(&self.cluster, pod)? {
            if let Some(allocation) = self.allocation_of(claim) {
                narrowings.push(devices::nodes_of(allocation.node_selector.as_ref())?);
            } else if let Some(want) = self.buyer(pod, claim).and_then(|it| self.want(it))
                && want.is_local
            {
                narrowings.extend(want.nodes());
                let name = format!("claim/{}", claim.metadata.name);
                all.gang_part = Some(si::GangPart { name, label_key: labels::NODE.to_owned() });
            }
        }
        let mut reach = all.node_selector.clone();
        narrowings.into_iter().try_for_each(|by| selector::narrow(&mut reach, by))?;
        constraints::restrict(all, reach);
        Ok(())
    }

    /// Members of a group ask together, so of those that share a claim only the oldest asks
    /// for its devices. `None` unless the pod shares it with another member.
    fn buyer(&self, pod: &Pod, claim: &DeviceClaim) -> Option<&Key> {
        let group = gang::group_ids(&pod.metadata).next().filter(|_| self.is_grouped(pod))?;
        let users = self.pods.device_users(&claim.key()).filter_map(|uid| self.pod(uid));
        let members: Vec<_> = users
            .map(|it| &it.metadata)
            .filter(|it| {
                !it.is_terminating() && gang::group_ids(it).next().as_ref() == Some(&group)
            })
            .collect();
        let oldest = members.iter().min_by_key(|it| (it.created(), &it.name))?;
        (members.len() > 1).then_some(&oldest.uid)
    }

    pub fn buys_for_others(&self, pod: &Pod) -> bool {
        let claims = self.claims_to_allocate(pod).unwrap_or_default();
        claims.iter().any(|claim| self.buyer(pod, claim).is_some())
    }

    /// The claims that are to get their devices with this pod.
    pub fn claims_to_allocate(&self, pod: &Pod) -> Result<Vec<&Arc<DeviceClaim>>, Obstacle> {
        let mut claims = devices::claims_of(&self.cluster, pod)?;
        claims.retain(|claim| {
            self.allocation_of(claim).is_none()
                && self.buyer(pod, claim).is_none_or(|uid| *uid == pod.metadata.uid)
        });
        Ok(claims)
    }

    /// `None` if no other scheduler has a pod with claims. Else whether one may be writing.
    pub fn is_rival_at_work(&self) -> Option<bool> {
        let is_at_work = |pod: &Arc<Pod>| {
            let is_untried = pod.condition(POD_SCHEDULED).is_none();
            let mut claims =
                pod.device_claim_keys().filter_map(|it| self.cluster.device_claims.get(&it));
            pod.node().is_none()
                && claims
                    .any(|it| it.status.allocation.is_none() && (is_untried || it.is_protected()))
        };
        let rivals = &self.devices.rivals;
        (!rivals.is_empty()).then(|| rivals.iter().filter_map(|it| self.pod(it)).any(is_at_work))
    }

    /// The nodes have changed for this shape, so its pods choose again.
    pub fn review_shape(&mut self, shape: &str) {
        if let Some(tally) = self.devices.shapes.get_mut(shape) {
            tally.chosen.clear();
            self.devices.stale_pods.extend(tally.waiting.iter().cloned());
        }
    }

    /// Forgets the shapes that no pod has, and their expressions.
    pub fn sweep_shapes(&mut self) {
        let devices = &mut self.devices;
        for (_, tally) in devices.shapes.extract_if(.., |_, it| it.waiting.is_empty()) {
            tally
                .nodes
                .into_iter()
                .for_each(|node| _ = devices.stale_nodes.entry(node).or_default());
            devices.ledgers.values_mut().for_each(|it| _ = it.verdicts.remove(&tally.shape.name));
        }
        let used: HashSet<_> =
            devices.shapes.values().flat_map(|it| it.shape.selectors()).collect();
        devices.expressions.retain(|text| used.contains(text));
        for device in devices.pools.values().flatten() {
            device.verdicts.borrow_mut().retain(|text, _| used.contains(text));
        }
        let held = devices.wants.iter().filter(|(_, want)| want.is_err());
        devices.stale_pods.extend(held.map(|(uid, _)| uid.clone()));
    }

    /// Notes the pod's shape, and gives its name. `None` for a pod that asks for nothing.
    pub(super) fn register_shape(
        &mut self,
        cx: &mut Context,
        uid: &Key,
    ) -> Option<Result<Key, Obstacle>> {
        if let Some(tally) =
            self.devices.shape_of.remove(uid).and_then(|it| self.devices.shapes.get_mut(&it))
        {
            tally.waiting.remove(uid);
            cx.after(SWEEP_DELAY, Timer::Shapes);
        }
        let is_ours = self.pods.get(uid).map(|it| it.is_ours());
        match is_ours {
            Some(false) => self.devices.rivals.insert(uid.clone()),
            _ => self.devices.rivals.remove(uid),
        };
        let pod = self.pod(uid).filter(|_| is_ours == Some(true) && !self.pods.is_started(uid))?;
        let shape = self.check_not_pinned(pod).and_then(|()| {
            let claims = self.claims_to_allocate(pod)?;
            Shape::of(&self.cluster, &claims.into_iter().map(AsRef::as_ref).collect::<Vec<_>>())
        });
        Some(shape.and_then(|shape| self.add_shape(cx, uid, shape)))
    }

    fn add_shape(&mut self, cx: &mut Context, uid: &Key, shape: Shape) -> Result<Key, Obstacle> {
        let (devices, name) = (&mut self.devices, shape.name.clone());
        if !devices.shapes.contains_key(&name) {
            cx.after(SWEEP_DELAY, Timer::Shapes);
            if devices.shapes.len() >= SHAPES_MAX {
                return Err(Obstacle::waiting(format!(
                    "pods with {SHAPES_MAX} other kinds of resource claims are waiting"
                )));
            }
            shape.selectors().try_for_each(|text| devices.expressions.add(text))?;
            for node in devices.ledgers.keys().filter(|_| !shape.is_empty()) {
                devices.stale_nodes.entry(node.clone()).or_default();
            }
        }
        let tally =
            devices.shapes.entry(name.clone()).or_insert(Tally { shape, ..Tally::default() });
        tally.waiting.insert(uid.clone());
        devices.shape_of.insert(uid.clone(), name.clone());
        Ok(name)
    }

    pub(super) fn set_want(
        &mut self,
        cx: &mut Context,
        uid: Key,
        shape: Option<Result<Key, Obstacle>>,
    ) {
        // A pod that has a node has been counted against its quota for what it asked.
        let placed = self.want(&uid).filter(|_| self.pods.node(&uid).is_some()).cloned();
        let new = shape.map(|shape| {
            let shape = shape?;
            let kept = placed.filter(|it| it.shape.as_ref() == Some(&shape));
            kept.map_or_else(|| self.choose(cx, &uid, &shape), Ok)
        });
        let old = match new.clone() {
            Some(want) => self.devices.wants.insert(uid.clone(), want),
            None => self.devices.wants.remove(&uid),
        };
        if old != new {
            cx.note(Change::Pod(uid));
        }
    }

    /// An ask has one size, and what claims cost may differ by node. So a pod asks for one cost
    /// at a time: one that is free, then that of the best alternatives, then the most common.
    fn choose(&mut self, cx: &mut Context, uid: &Key, shape: &Key) -> Result<Want, Obstacle> {
        let found = self.devices.shapes.get(shape).filter(|it| !it.shape.is_empty());
        let Some((tally, pod)) = found.zip(self.pod(uid)) else { return Ok(Want::default()) };
        let mut own = Constraints::default();
        constraints::add_needs(&mut own, &pod.spec, "", &Default::default())?;
        let request = request::of(pod);
        let needs = [own.encode_to_vec(), format!("{request:?}").into()].concat();
        if let Some(want) = tally.chosen.get(&needs) {
            return Ok(want.clone());
        }

        let has_room = |node: &Node| self.lacking(node, &request, 1).is_none();
        let (mut choices, mut flaw) = (BTreeMap::<&Charge, Vec<(&Fit, bool)>>::new(), None);
        for node in tally.nodes.iter().filter_map(|it| self.cluster.nodes.get(it)) {
            let verdict =
                self.devices.ledgers.get(&node.metadata.name).and_then(|it| it.verdicts.get(shape));
            match verdict.filter(|_| node::suits(node, &own)) {
                Some(Verdict::Fits(fit)) => {
                    choices
                        .entry(&fit.charge)
                        .or_default()
                        .push((fit, fit.is_free && has_room(node)));
                }
                Some(Verdict::Fails(cause)) => return Err(Obstacle::rejected(cause)),
                Some(Verdict::Never(it)) => flaw = it.as_ref().or(flaw),
                None => {}
            }
        }
        let ranked = choices.values().flat_map(|all| {
            all.iter()
                .map(|(fit, is_free)| ((!is_free, &fit.alternatives, Reverse(all.len())), fit))
        });
        let Some((_, best)) = ranked.min_by(|a, b| a.0.cmp(&b.0)) else {
            let flaw = flaw.map(|it| format!("; {it}")).unwrap_or_default();
            let message = format!("no node that suits it has the devices that it claims{flaw}");
            return Err(Obstacle { reason: Reason::Unschedulable, message });
        };
        let want = Want {
            shape: Some(shape.clone()),
            charge: best.charge.clone(),
            is_local: best.is_local,
        };
        if choices.len() > 1 {
            // Which is free also depends on the pods without claims.
            cx.after(4 * STORAGE_DELAY, Timer::Shape(shape.clone()));
        }
        if let Some(tally) = self.devices.shapes.get_mut(shape) {
            tally.chosen.insert(needs, want.clone());
        }
        Ok(want)
    }
}
