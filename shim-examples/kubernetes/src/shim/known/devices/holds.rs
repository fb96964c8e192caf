//! Which claims hold each device, and which are about to let go.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::RELEASE_TIME;
use crate::objects::{self, DeviceAllocation, DeviceClaim, Key, Object, Pod};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::known::Known;
use crate::translate::Obstacle;
use crate::translate::devices::{self, Use};

pub struct Abandoned {
    pub pods: BTreeSet<Key>,
    /// Since when nothing has kept it from being undone.
    pub since: Instant,
    /// A device that it has, and another claim that has it too. kube-scheduler keeps only a set
    /// of the devices in use: if we freed ours, it would take this one for free, and give it out.
    pinned_by: Option<(String, Key)>,
}

impl Known {
    /// What the claim holds or is about to, unless that is being undone.
    pub fn allocation_of<'a>(&'a self, claim: &'a DeviceClaim) -> Option<&'a DeviceAllocation> {
        let key = claim.key();
        let shown =
            claim.status.allocation.as_ref().filter(|_| !self.devices.leaving.contains(&key));
        shown.or(self.devices.assumed.get(&key).map(AsRef::as_ref))
    }

    /// Whether the claim must change before any pod can use it.
    pub fn is_in_flux(&self, claim: &str) -> bool {
        self.devices.leaving.contains(claim) || self.devices.abandoned.contains_key(claim)
    }

    /// What is to be taken off the claim, if that is safe.
    pub fn to_undo(&self, claim: &str) -> Option<&Abandoned> {
        self.devices.abandoned.get(claim).filter(|it| it.pinned_by.is_none())
    }

    pub(super) fn check_not_pinned(&self, pod: &Pod) -> Result<(), Obstacle> {
        let mut pins = pod
            .device_claim_keys()
            .filter_map(|key| self.devices.abandoned.get(key.as_str())?.pinned_by.as_ref());
        pins.next().map_or(Ok(()), |(device, other)| {
            Err(Obstacle::waiting(format!(
                "its resource claim got device {device} at the same moment as claim {other}, and \
                 is freed after that one; any sooner, kube-scheduler would give the device again"
            )))
        })
    }

    /// A device of the claim that is given out beyond what it holds, by what the watch shows
    /// of the other claims.
    pub fn clash(&self, claim: &DeviceClaim) -> Option<String> {
        let own = claim.key();
        let mut clashing = self.devices.held.get(&own)?.iter().filter(|(pool, id)| {
            let holders = self.devices.holders.get(id).into_iter().flatten();
            let shown =
                holders.filter(|(key, _)| *key == own || !self.devices.assumed.contains_key(key));
            let mut known = self.devices.pools.get(pool.as_str()).into_iter().flatten();
            let device = known.find(|it| *it.id == **id);
            device.is_some_and(|it| !it.holds(shown.map(|(_, taken)| taken)))
        });
        clashing.next().map(|(_, id)| id.clone())
    }

    /// Keeps devices from other claims, until the watch shows them or the claim's pods let go.
    pub fn assume(&mut self, cx: &mut Context, claim: Key, allocation: Arc<DeviceAllocation>) {
        self.devices.assumed.insert(claim.clone(), allocation);
        self.review_claim(cx, &claim);
    }

    pub(in crate::shim::known) fn device_claims_changed(
        &mut self,
        cx: &mut Context,
        change: objects::Change<DeviceClaim>,
    ) {
        for claim in self.cluster.device_claims.apply(change) {
            self.review_claim(cx, &claim.key);
            let placed = self.pods.device_users(&claim.key).filter(|it| self.pods.is_tentative(it));
            placed.for_each(|uid| cx.note(Change::Recheck(uid.clone())));
        }
    }

    /// The pod has come, gone, or changed its node.
    pub(in crate::shim::known) fn review_claims_of(&mut self, cx: &mut Context, pod: &Pod) {
        if pod.has_device_claims() {
            self.devices.stale_pods.insert(pod.metadata.uid.clone());
            pod.device_claim_keys().for_each(|key| self.review_claim(cx, &key.into()));
        }
    }

    /// A claim that was not freed in time holds its devices like any other.
    pub fn claim_timed_out(&mut self, cx: &mut Context, claim: &Key) {
        if !self.devices.abandoned.contains_key(claim) && self.devices.leaving.remove(claim) {
            self.devices.overdue.insert(claim.clone());
            self.review_claim(cx, claim);
        }
    }

    /// The other claims that have one of its devices whole, with that device.
    fn doubles<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = (&'a String, &'a Key)> {
        self.devices.held.get(claim).into_iter().flatten().flat_map(move |(_, id)| {
            let holders = self.devices.holders.get(id).into_iter().flatten();
            let others = holders.filter(move |(key, taken)| key != claim && *taken == Use::Whole);
            others.map(move |(key, _)| (id, key))
        })
    }

    fn review_claim(&mut self, cx: &mut Context, key: &Key) {
        let claim = self.cluster.device_claims.get(key).cloned();
        let shown = claim.as_ref().and_then(|it| it.status.allocation.as_ref());
        let is_used = self.pods.device_users(key).any(|uid| self.pods.node(uid).is_some());
        if claim.is_none() || shown.is_some() || !is_used {
            self.devices.assumed.remove(key);
        }
        let mut doubles: BTreeSet<_> = self.doubles(key).map(|it| it.1.clone()).collect();
        let assumed = self.devices.assumed.get(key).cloned();
        self.set_holds(key, shown.or(assumed.as_deref()));
        doubles.extend(self.doubles(key).map(|it| it.1.clone()));
        [key].into_iter().chain(&doubles).for_each(|it| self.review_consumers(cx, it));
    }

    fn review_consumers(&mut self, cx: &mut Context, key: &Key) {
        let claim = self.cluster.device_claims.get(key).cloned();
        let stays = |it: &Key| {
            !self.devices.abandoned.contains_key(it) && !self.devices.assumed.contains_key(it)
        };
        let double = self.doubles(key).find(|(_, other)| stays(other));
        let double = double.map(|(device, other)| (device.clone(), other.clone()));
        let (pods, devices) = (&self.pods, &mut self.devices);

        // Once it is being undone, a reservation is not taken up again.
        let before = devices.abandoned.remove(key);
        let consumers = claim.iter().flat_map(|it| &it.status.reserved_for);
        let is_abandoned = |uid: &&Key| {
            let waits = pods.get(uid).is_some_and(|it| it.is_ours() && it.node().is_none());
            let was = before.as_ref().is_some_and(|it| it.pods.contains(*uid));
            waits || (was && !pods.is_started(uid))
        };
        let abandoned: BTreeSet<_> =
            consumers.clone().map(|it| &it.uid).filter(is_abandoned).cloned().collect();
        let is_left = consumers.clone().next().is_some()
            && claim.as_ref().is_some_and(|it| it.is_protected())
            && consumers.clone().all(|it| {
                abandoned.contains(&it.uid)
                    || (it.resource == "pods" && pods.get(&it.uid).is_none())
            });
        let pinned_by = double.filter(|_| is_left && !abandoned.is_empty());
        let is_leaving = is_left && pinned_by.is_none();
        if !abandoned.is_empty() {
            let since = before.filter(|it| it.pinned_by.is_none()).map_or(cx.now(), |it| it.since);
            devices.abandoned.insert(key.clone(), Abandoned { pods: abandoned, since, pinned_by });
            cx.after(Duration::ZERO, Timer::Unreserve(key.clone()));
        }
        if !is_leaving {
            devices.leaving.remove(key);
            devices.overdue.remove(key);
            cx.cancel(Timer::Leaving(key.clone()));
        } else if !devices.overdue.contains(key) {
            devices.leaving.insert(key.clone());
            cx.after(RELEASE_TIME, Timer::Leaving(key.clone()));
        }

        let waiting = pods.device_users(key).filter(|uid| !pods.is_started(uid));
        devices.stale_pods.extend(waiting.cloned());
    }

    fn set_holds(&mut self, claim: &Key, allocation: Option<&DeviceAllocation>) {
        let devices = &mut self.devices;
        let mut touched = devices.held.remove(claim).unwrap_or_default();
        for (_, id) in &touched {
            let holders = devices.holders.entry(id.clone()).or_default();
            holders.retain(|(key, _)| key != claim);
            if holders.is_empty() {
                devices.holders.remove(id);
            }
        }
        for result in allocation.iter().flat_map(|it| &it.devices.results) {
            let Some(taken) = Use::of(result) else { continue };
            let place =
                (devices::pool_id(&result.driver, &result.pool), devices::device_id(result));
            devices.holders.entry(place.1.clone()).or_default().push((claim.clone(), taken));
            devices.held.entry(claim.clone()).or_default().push(place.clone());
            touched.push(place);
        }
        for (pool, id) in touched {
            self.touch_reach(&pool, |device| *device.id == id);
        }
    }
}
