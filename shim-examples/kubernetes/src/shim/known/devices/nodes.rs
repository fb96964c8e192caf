//! What each node offers, and what its pods are charged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::objects::{DeviceAllocation, DeviceClaim, Key, Labels, Node};
use crate::shim::context::{Change, Context};
use crate::shim::known::Known;
use crate::translate::devices::{self, Charge, Fit, Holding, Offer, Search, Shape, Verdict};
use crate::translate::labels;

#[derive(Default)]
pub(super) struct Ledger {
    offer: Offer,
    capacity: BTreeMap<String, i64>,
    pub charges: BTreeMap<Key, Charge>,
    /// By shape.
    pub verdicts: BTreeMap<Key, Verdict>,
}

impl Ledger {
    pub fn fits(&self) -> impl Iterator<Item = (&Key, &Fit)> {
        self.verdicts.iter().filter_map(|(name, it)| Some((name, it.fit()?)))
    }
}

impl Known {
    /// What the node's devices add to its resources.
    pub fn device_capacity(&self, node: &str) -> impl Iterator<Item = (&str, i64)> {
        self.devices.ledgers.get(node).into_iter().flat_map(|ledger| {
            let counted = ledger.fits().filter(|(shape, _)| self.is_counted(shape));
            let plain = ledger.capacity.iter().map(|(name, count)| (name.as_str(), *count));
            plain.chain(counted.map(|(shape, fit)| (&**shape, fit.capacity)))
        })
    }

    /// What they add to its labels.
    pub fn device_labels(&self, node: &Node) -> Labels {
        let Some(ledger) = self.devices.ledgers.get(&node.metadata.name) else {
            return Labels::new();
        };
        let has_plugin =
            |name: &str| node.status.allocatable.get(name).is_some_and(|it| it.whole() > 0);
        let claimed = ledger.capacity.keys().filter(|name| !has_plugin(name));
        let shapes = ledger.fits().map(|(shape, fit)| (labels::of_shape(shape), fit.charge.name()));
        claimed.map(|name| (labels::by_claim_only(name), String::new())).chain(shapes).collect()
    }

    pub(super) fn is_counted(&self, shape: &str) -> bool {
        self.devices.shapes.get(shape).is_some_and(|it| it.is_counted)
    }

    /// With `all`, devices that are about to be freed still count as held.
    fn offer(&self, node: &Node, all: bool) -> Offer {
        let (devices, mut holdings) = (self.devices_on(node), Vec::new());
        let is_here = |uid: &&Key| self.pods.node(uid) == Some(&node.metadata.name);
        for (place, device) in devices.iter().enumerate() {
            for (claim, taken) in self.devices.holders.get(&*device.id).into_iter().flatten() {
                if all || !self.devices.leaving.contains(claim) {
                    // A claim that pods share is charged to one of them.
                    let payer = self.pods.device_users(claim).find(is_here).cloned();
                    holdings.push(Holding { device: place, taken: taken.clone(), payer });
                }
            }
        }
        Offer { devices, holdings }
    }

    /// An allocation for each claim, and their cost. With `at_once`, it waits for no device.
    pub fn pick_devices(
        &self,
        node: &Node,
        claims: &[&DeviceClaim],
        at_once: bool,
    ) -> Option<(Vec<Arc<DeviceAllocation>>, Charge)> {
        let (shape, offer) = (Shape::of(&self.cluster, claims).ok()?, self.offer(node, at_once));
        self.devices.shapes.contains_key(&shape.name).then_some(())?;
        let search = Search::new(&shape, &offer.devices, &self.devices.expressions).ok()?;
        let picks = search.run(&offer.uses())?;
        let each = claims.iter().copied().enumerate();
        let each =
            each.map(|claim| devices::allocation(&self.cluster, &search, &picks, claim).into());
        Some((each.collect(), Charge::of(&search, &picks)))
    }

    pub(super) fn count_node(&mut self, cx: &mut Context, name: String, has_changed: bool) {
        let mut ledger = self.devices.ledgers.remove(&name).unwrap_or_default();
        let mut payers: BTreeSet<_> = ledger.charges.keys().cloned().collect();
        if has_changed {
            let node = self.cluster.nodes.get(&name);
            let offer = node.map(|it| self.offer(it, false)).unwrap_or_default();
            (ledger.capacity, ledger.charges) = (offer.capacity(), offer.charges());
            ledger.offer = offer;
            // One may be waiting for a device to be freed.
            let waiting =
                self.pods.on_node(&name).filter(|it| self.devices.wants.contains_key(*it));
            waiting.for_each(|uid| cx.note(Change::Recheck(uid.clone())));
        }
        let (devices, mut before) = (&mut self.devices, std::mem::take(&mut ledger.verdicts));
        for (key, tally) in devices.shapes.iter_mut().filter(|(_, it)| !it.shape.is_empty()) {
            let old = before.remove(key);
            let verdict = match old {
                Some(old) if !has_changed => old,
                old => {
                    let search =
                        Search::new(&tally.shape, &ledger.offer.devices, &devices.expressions);
                    let new = search.map_or_else(Verdict::Fails, |it| ledger.offer.judge(&it));
                    if old.as_ref().unwrap_or(&Verdict::Never(None)).differs_for_asks(&new) {
                        tally.note_change(cx, key);
                    }
                    new
                }
            };
            match verdict {
                Verdict::Never(None) => tally.nodes.remove(&name),
                _ => tally.nodes.insert(name.clone()),
            };
            if verdict.fit().is_some_and(|it| !it.is_plain) && !tally.is_counted {
                tally.is_counted = true;
                cx.note_pods(&tally.waiting);
                for other in tally.nodes.iter().filter(|it| **it != name) {
                    devices.stale_nodes.entry(other.clone()).or_default();
                }
            }
            ledger.verdicts.insert(key.clone(), verdict);
        }
        payers.extend(ledger.charges.keys().cloned());
        cx.note_pods(&payers);
        cx.note(Change::Node(name.clone()));
        if !ledger.offer.devices.is_empty() {
            devices.ledgers.insert(name, ledger);
        }
    }
}
