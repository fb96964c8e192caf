//! What the shim knows of the cluster: what the watches have shown, and what it
//! has decided that they do not show yet.

mod devices;
mod groups;
mod pods;
mod updates;

use std::sync::Arc;
use std::time::Duration;

use self::devices::Devices;
pub use self::devices::RELEASE_TIME;
use self::groups::Groups;
pub use self::pods::{PodState, Pods, Stage};
use super::context::{Change, Context, Timer};
use crate::objects::{Cluster, Index, Key, Node, Object, Pod, qualified};
use crate::translate::Obstacle;
use crate::translate::attachments::{self, Disks};
use crate::translate::budget::Budgets;
use crate::translate::gang::{self, Group};
use crate::translate::request::{self, Resources};
use crate::translate::settings::Settings;
use crate::translate::volumes::{Promises, Step, Storage};

/// Volumes come and go in bursts, and each may matter to every pod that waits with a claim.
pub const STORAGE_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Options {
    pub scheduler_name: String,
    pub trust_user_info: bool,
    pub stand_in_pods: bool,
    pub rollouts: bool,
    pub concurrent_binds: usize,
}

pub struct Known {
    options: Options,
    /// The latest that could be read.
    settings: Settings,
    cluster: Cluster,
    pods: Pods,
    groups: Groups,
    /// By the uid of the pod that owns them.
    stand_ins: Index,
    /// Pods without a node, by the uid of their Job.
    unbound_of_job: Index,
    budgets: Budgets,
    promises: Promises,
    devices: Devices,
}

impl Known {
    pub fn new(options: Options) -> Self {
        let (settings, cluster, pods, groups, stand_ins, budgets, promises) = Default::default();
        let unbound_of_job = Index::default();
        Self {
            options,
            settings,
            cluster,
            pods,
            groups,
            stand_ins,
            unbound_of_job,
            budgets,
            promises,
            devices: Devices::default(),
        }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    pub fn groups(&self) -> &Groups {
        &self.groups
    }

    /// The group that a pod names, or why it must wait for it.
    pub fn group(&self, pod: &Pod) -> Result<Option<Group>, Obstacle> {
        gang::group(&self.cluster, &self.settings, &pod.metadata)
    }

    pub fn is_grouped(&self, pod: &Pod) -> bool {
        !self.settings.gangs_disabled && gang::is_grouped(&pod.metadata)
    }

    pub fn stand_ins(&self) -> &Index {
        &self.stand_ins
    }

    pub fn budgets(&self) -> &Budgets {
        &self.budgets
    }

    pub fn storage(&self) -> Storage<'_> {
        Storage { cluster: &self.cluster, promises: &self.promises }
    }

    /// The object, as the watch last showed it.
    pub fn pod(&self, uid: &str) -> Option<&Arc<Pod>> {
        self.cluster.pods.get(uid)
    }

    /// Whether the pod may be running, and has not been told to stop.
    pub fn runs_on(&self, uid: &str) -> bool {
        self.pods.is_started(uid) && self.pod(uid).is_some_and(|it| !it.metadata.is_terminating())
    }

    /// The disks of those pods on a node that `counts` picks.
    pub fn disks_in_use(&self, node: &str, counts: impl Fn(&Key) -> bool) -> Disks {
        let pods =
            self.pods.on_node(node).filter(|uid| counts(uid)).filter_map(|uid| self.pod(uid));
        pods.flat_map(|pod| attachments::of_pod(&self.cluster, pod)).collect()
    }

    /// A resource of which the node has too little for its pods and this many more requests.
    pub fn lacking<'a>(&self, node: &Node, request: &'a Resources, more: i128) -> Option<&'a str> {
        let is_short = |(resource, amount): &(&str, i64)| {
            let mut offers = request::converted(&node.status.allocatable);
            let offered = offers.find(|(it, _)| it == resource).map_or(0, |(_, amount)| amount);
            self.pods.used(&node.metadata.name, resource) + more * i128::from(*amount)
                > offered.into()
        };
        request.iter().find(is_short).map(|(resource, _)| resource)
    }

    /// Puts a pod on a node, moves it a stage on, or with `None` takes it off.
    pub fn place(&mut self, cx: &mut Context, pod: &Pod, to: Option<(&str, Stage)>) {
        let uid = &pod.metadata.uid;
        let before = self.pods.stage(uid);
        if before == Some(Stage::AwaitingVolumes) {
            cx.cancel(Timer::Volumes(uid.clone()));
        }
        for node in self.pods.place(uid, to).into_iter().filter(|_| pod.has_storage()) {
            // Another pod there may now be the one that is charged for a shared disk.
            let has_storage = |uid: &&Key| self.pod(uid).is_some_and(|pod| pod.has_storage());
            cx.note_pods(self.pods.on_node(&node).filter(has_storage));
            cx.note(Change::Node(node));
        }
        if before != self.pods.stage(uid) {
            cx.note(Change::Stage(uid.clone()));
            self.review_claims_of(cx, pod);
        }
    }

    /// Keeps the volumes that these steps reserve from other claims, until the watch shows it.
    pub fn promise(&mut self, cx: &mut Context, steps: &[Step]) {
        for step in steps {
            if let Step::Reserve(volume, claim) = step {
                self.promises.insert(volume.key(), claim.key());
                self.storage_changed(cx, true);
            }
        }
    }

    /// Frees the volumes that were picked for the pod's claims.
    pub fn drop_promises(&mut self, cx: &mut Context, pod: &Pod) {
        let before = self.promises.len();
        for (claim, _) in pod.claims() {
            let claim = qualified(&pod.metadata.namespace, &claim);
            self.promises.retain(|_, to| **to != claim);
        }
        self.storage_changed(cx, self.promises.len() < before);
    }
}
