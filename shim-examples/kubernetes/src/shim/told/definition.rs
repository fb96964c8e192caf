//! What an application should be added as, given its pods.

use std::sync::Arc;

use super::gang::Gang;
use crate::objects::{Key, Pod};
use crate::proto::si::AddApplicationRequest;
use crate::shim::known::Known;
use crate::translate::gang::{self, GangSpec, Group, Muster};
use crate::translate::{Obstacle, application, request};

pub struct Definition {
    /// Without what the gang adds to it.
    pub request: AddApplicationRequest,
    spec: Result<Option<GangSpec>, Obstacle>,
    /// Set while its group has too few pods to start.
    pub incomplete: Option<Obstacle>,
    /// What its annotations ask for that has no effect.
    pub ignored: Vec<String>,
}

impl Definition {
    /// `first` is the pod of `pods` that defines it.
    pub fn new(known: &Known, id: &str, first: &Pod, pods: &[Arc<Pod>]) -> Self {
        let (cluster, mut ignored) = (known.cluster(), Vec::new());
        let trust = known.options().trust_user_info;
        let request = application::definition(id, first, cluster, trust, &mut ignored);
        let mut this = Self { request, spec: Ok(None), incomplete: None, ignored };
        match known.group(first) {
            _ if known.settings().gangs_disabled => {}
            Ok(None) => this.spec = gang::declared(first, &mut this.ignored),
            Ok(Some(group)) => this.add_group(known, id, first, pods, group),
            Err(obstacle) => this.incomplete = Some(obstacle),
        }
        this
    }

    fn add_group(
        &mut self,
        known: &Known,
        id: &str,
        first: &Pod,
        pods: &[Arc<Pod>],
        mut group: Group,
    ) {
        let group_id = gang::group_ids(&first.metadata).next().unwrap_or_default();
        let succeeded = known.groups().succeeded(known.cluster(), &group_id);
        let succeeded = group.roster.of_run(&first.metadata, succeeded);
        if self.request.queue_name.is_empty() {
            self.request.queue_name = group.queue;
        }
        if group.roster.needed(&succeeded) > 1 || group.topology.is_some() {
            let buyers = pods.iter().filter(|pod| known.buys_for_others(pod));
            group.roster.apart = buyers.map(|pod| pod.metadata.uid.clone()).collect();
            let Muster { mut gang, lack } = group.roster.muster(pods, &succeeded);
            gang.topology = group.topology.or_else(|| gang::topology(pods, group.roster.is_staged));
            self.spec = Ok(Some(gang));
            self.incomplete = lack.map(|lack| {
                Obstacle::waiting(format!("its gang {id} waits for more pods: {lack}"))
            });
        }
        if succeeded.is_empty() && group.min_resources.iter().next().is_some() {
            self.request.min_resources = Some(request::total(group.min_resources.iter()));
        }
        self.ignored.extend(group.ignored);
    }

    /// For an application of which nothing has started.
    pub fn fresh_gang(
        &self,
        known: &Known,
        id: &Key,
        first: &Pod,
        pods: &[Arc<Pod>],
    ) -> Result<Option<Gang>, Obstacle> {
        self.spec.clone()?.map(|spec| Gang::fresh(known, id, spec, first, pods)).transpose()
    }

    pub fn restored_gang(
        &self,
        known: &Known,
        id: &Key,
        first: &Pod,
        pods: &[Arc<Pod>],
    ) -> Option<Gang> {
        Gang::restored(known, id, self.spec.clone().ok()??, first, pods)
    }
}
