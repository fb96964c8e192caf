//! Which pods name each group.

use crate::objects::{Change, Cluster, Difference, FinishedPod, Index, Key, Meta, Object};
use crate::translate::gang::{self, Members};

/// Uids by group id, for the pods of every scheduler.
#[derive(Default)]
pub struct Groups {
    live: Index,
    finished: Index,
}

impl Groups {
    pub fn live(&self, id: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.live.get(id)
    }

    pub fn all_live(&self) -> impl Iterator<Item = &Key> {
        self.live.names().flat_map(|id| self.live(id))
    }

    pub fn members<'a>(&self, cluster: &'a Cluster, id: &str) -> Members<'a> {
        let live = self.live(id).filter_map(|uid| cluster.pods.get(uid)).map(AsRef::as_ref);
        Members { live: live.collect(), finished: self.finished(cluster, id) }
    }

    pub fn succeeded<'a>(&self, cluster: &'a Cluster, id: &str) -> Vec<&'a Meta> {
        let all = self.finished(cluster, id).into_iter();
        all.filter(|pod| pod.has_succeeded()).map(|pod| &pod.metadata).collect()
    }

    fn finished<'a>(&self, cluster: &'a Cluster, id: &str) -> Vec<&'a FinishedPod> {
        self.finished
            .get(id)
            .filter_map(|uid| cluster.finished_pods.get(uid))
            .map(AsRef::as_ref)
            .collect()
    }

    /// Returns the ids of the groups that the pod was or is in.
    pub(super) fn index<T: Object>(
        &mut self,
        pod: &Difference<T>,
        is_finished: bool,
    ) -> Vec<String> {
        let index = if is_finished { &mut self.finished } else { &mut self.live };
        let mut ids = Vec::new();
        for (object, present) in [(&pod.old, false), (&pod.new, true)] {
            for id in object.iter().flat_map(|it| gang::group_ids(it.meta())) {
                index.set(&id, &pod.key, present);
                ids.push(id);
            }
        }
        ids
    }
}

/// Other finished pods are of no use, and there may be very many.
pub(super) fn only_members(change: Change<FinishedPod>) -> Change<FinishedPod> {
    let is_kept = |pod: &FinishedPod| {
        gang::is_grouped(&pod.metadata) || (pod.was_refused() && gang::is_spoken(&pod.metadata))
    };
    match change {
        Change::Put(pod) if !is_kept(&pod) => Change::Delete(pod.key()),
        Change::Listed(pods) => Change::Listed(pods.into_iter().filter(|it| is_kept(it)).collect()),
        other => other,
    }
}
