//! Which devices each node has, who holds them, and what that makes of asks and nodes.
//!
//! Watch events only mark what is out of date. `settle` then works it out once.

mod holds;
mod nodes;
mod pools;
mod wants;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::holds::Abandoned;
use self::nodes::Ledger;
use self::wants::Want;
use super::{Known, STORAGE_DELAY};
use crate::objects::{DeviceAllocation, Index, Key};
use crate::shim::context::{Context, Timer};
use crate::translate::Obstacle;
use crate::translate::devices::{Device, Expressions, Shape, Use};

/// How long the controller manager may take to free the claim of a pod that has gone.
pub const RELEASE_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Devices {
    /// Made when first needed.
    expressions: std::cell::LazyCell<Expressions>,

    // ---- pools
    slices_by_pool: Index,
    pools: HashMap<Key, Vec<Rc<Device>>>,
    pools_by_node: Index,
    /// Pools with a device that is not tied to one node.
    roaming: BTreeSet<Key>,
    /// Every resource that a device has counted as.
    resources: BTreeSet<String>,

    // ---- holds
    /// Devices that we have picked, by claim, until the watch shows them.
    assumed: HashMap<Key, Arc<DeviceAllocation>>,
    /// The pool and the id of each device that a claim is counted for.
    held: HashMap<Key, Vec<(String, String)>>,
    /// The claims on each device.
    holders: HashMap<String, Vec<(Key, Use)>>,
    /// Claims that are about to be freed. The core may give their devices, and the bind waits.
    leaving: HashSet<Key>,
    /// Those that took too long.
    overdue: HashSet<Key>,
    /// Claims with the pods of ours that reserve them, though they have lost their nodes.
    abandoned: HashMap<Key, Abandoned>,

    // ---- wants
    wants: HashMap<Key, Result<Want, Obstacle>>,
    shapes: BTreeMap<Key, Tally>,
    /// By pod.
    shape_of: HashMap<Key, Key>,
    /// The pods of other schedulers that have claims.
    rivals: HashSet<Key>,

    // ---- nodes
    ledgers: HashMap<String, Ledger>,

    stale_pools: BTreeSet<Key>,
    stale_pods: BTreeSet<Key>,
    /// With whether its devices or their holders may have changed, and not only the shapes.
    stale_nodes: BTreeMap<String, bool>,
}

#[derive(Default)]
struct Tally {
    shape: Shape,
    /// Whether it has a resource of its own, since a node has been found that needs one.
    is_counted: bool,
    waiting: BTreeSet<Key>,
    /// The nodes where it fits, or where there is a reason to give why not.
    nodes: BTreeSet<String>,
    /// What was chosen for pods, by their needs and size, since those nodes last changed.
    chosen: HashMap<Vec<u8>, Want>,
}

impl Tally {
    fn note_change(&mut self, cx: &mut Context, name: &Key) {
        self.chosen.clear();
        cx.after(STORAGE_DELAY, Timer::Shape(name.clone()));
    }
}

impl Known {
    /// Call this before the core is told anything.
    pub fn settle_devices(&mut self, cx: &mut Context) {
        while let Some(pool) = self.devices.stale_pools.pop_first() {
            self.read_pool(cx, &pool);
        }
        let pods = std::mem::take(&mut self.devices.stale_pods);
        let shapes: Vec<_> = pods.iter().map(|uid| self.register_shape(cx, uid)).collect();
        while let Some((node, has_changed)) = self.devices.stale_nodes.pop_first() {
            self.count_node(cx, node, has_changed);
        }
        for (uid, shape) in pods.into_iter().zip(shapes) {
            self.set_want(cx, uid, shape);
        }
    }
}
