//! The devices of each pool, and the nodes that reach them.

use std::rc::Rc;

use crate::objects::{self, DeviceClass, DeviceSlice, Key, Node};
use crate::shim::context::Context;
use crate::shim::known::Known;
use crate::translate::devices::{self, Device, Reach};
use crate::translate::node;

impl Known {
    pub(in crate::shim::known) fn slices_changed(&mut self, change: objects::Change<DeviceSlice>) {
        for it in self.cluster.device_slices.apply(change) {
            for (slice, present) in [(&it.old, false), (&it.new, true)] {
                let Some(slice) = slice else { continue };
                let pool = devices::pool_id(&slice.spec.driver, &slice.spec.pool.name);
                self.devices.slices_by_pool.set(&pool, &it.key, present);
                self.devices.stale_pools.insert(pool.into());
            }
        }
    }

    pub(in crate::shim::known) fn classes_changed(&mut self, change: objects::Change<DeviceClass>) {
        let (changes, devices) = (self.cluster.device_classes.apply(change), &mut self.devices);
        if changes
            .iter()
            .flat_map(|it| it.both())
            .any(|it| !it.spec.extended_resource_name.is_empty())
        {
            devices.stale_pools.extend(devices.pools.keys().cloned());
        }
        if !changes.is_empty() {
            devices.stale_pods.extend(devices.wants.keys().cloned());
        }
    }

    pub(super) fn read_pool(&mut self, cx: &mut Context, pool: &Key) {
        self.index_pool(pool, false);
        let slices = self.devices.slices_by_pool.get(pool);
        let slices = slices.filter_map(|it| self.cluster.device_slices.get(it)).map(AsRef::as_ref);
        let found =
            devices::of_pool(&self.cluster, &mut self.devices.expressions, slices.collect());
        for device in &found {
            if self.devices.resources.insert(device.resource.clone()) {
                // Pods that ask for it without a claim must now keep off some nodes.
                let waiting =
                    self.pods.iter().filter(|(_, it)| it.is_ours() && it.node().is_none());
                cx.note_pods(waiting.map(|(uid, _)| uid));
            }
        }
        if found.is_empty() {
            self.devices.pools.remove(pool);
        } else {
            self.devices.pools.insert(pool.clone(), found.into_iter().map(Rc::new).collect());
        }
        self.index_pool(pool, true);
    }

    fn index_pool(&mut self, pool: &Key, present: bool) {
        let devices = &mut self.devices;
        for device in devices.pools.get(pool).into_iter().flatten() {
            match &device.reach {
                Reach::Node(name) => devices.pools_by_node.set(name, pool, present),
                Reach::Nodes(..) if present => drop(devices.roaming.insert(pool.clone())),
                Reach::Nodes(..) => drop(devices.roaming.remove(pool)),
            }
        }
        self.touch_reach(pool, |_| true);
    }

    /// Marks the nodes that reach some of a pool's devices.
    pub(super) fn touch_reach(&mut self, pool: &str, concerns: impl Fn(&Device) -> bool) {
        let (devices, mut roams) = (&mut self.devices, false);
        for device in devices.pools.get(pool).into_iter().flatten().filter(|it| concerns(it)) {
            match &device.reach {
                Reach::Node(name) => drop(devices.stale_nodes.insert(name.clone(), true)),
                Reach::Nodes(..) => roams = true,
            }
        }
        if roams {
            let all = self.cluster.nodes.iter();
            devices.stale_nodes.extend(all.map(|(name, _)| (name.to_string(), true)));
        }
    }

    /// The node has changed, so it may reach other devices and suit other pods.
    pub(in crate::shim::known) fn touch_devices(&mut self, cx: &mut Context, node: &str) {
        for (name, tally) in self.devices.shapes.iter_mut().filter(|it| it.1.nodes.contains(node)) {
            tally.note_change(cx, name);
        }
        if self.devices.pools_by_node.has(node) || !self.devices.roaming.is_empty() {
            self.devices.stale_nodes.insert(node.to_owned(), true);
        }
    }

    pub(super) fn devices_on(&self, node: &Node) -> Vec<Rc<Device>> {
        let (devices, name) = (&self.devices, &node.metadata.name);
        let local = devices.pools_by_node.get(name).filter(|it| !devices.roaming.contains(*it));
        let all = local.chain(&devices.roaming).filter_map(|it| devices.pools.get(it)).flatten();
        let reaches = |device: &&Rc<Device>| match &device.reach {
            Reach::Node(own) => own == name,
            Reach::Nodes(nodes, _) => node::is_selected(node, nodes),
        };
        all.filter(reaches).cloned().collect()
    }
}
