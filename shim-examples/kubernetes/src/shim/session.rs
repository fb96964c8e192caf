//! One registration with the core: what to send next, and what came back.
//!
//! The streams are not ordered against each other, so only one request is
//! ever unacknowledged. Changes gather meanwhile, which makes the batches.

use std::collections::{BTreeSet, HashSet, VecDeque};

use prost::Message;

use super::Shim;
use super::rollouts::Rollouts;
use crate::objects::Key;
use crate::proto::{admin, si};
use crate::translate::budget;

/// Well below the 4 MiB that gRPC servers take by default.
pub const REQUEST_BYTES: usize = 512 << 10;
const RELEASES_PER_REQUEST: usize = 1000;

#[derive(Debug)]
pub enum Request {
    Nodes(si::NodeRequest),
    Applications(si::ApplicationRequest),
    Allocations(si::AllocationRequest),
    Instances(admin::OperateRequest),
}

#[derive(Debug)]
pub enum Response {
    Nodes(si::NodeResponse),
    Applications(si::ApplicationResponse),
    Allocations(si::AllocationResponse),
    Rollouts(admin::OperateResponse),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Down,
    Replaying,
    Live,
}

#[derive(Default)]
pub struct Session {
    pub phase: Phase,
    turn: usize,
    pub dirty_nodes: BTreeSet<String>,
    /// Made drained, until the core knows what already runs on them.
    pub warming_nodes: Vec<String>,
    pub rejected_nodes: Vec<String>,
    pub applications_to_add: BTreeSet<Key>,
    pub applications_to_remove: BTreeSet<Key>,
    pub dirty_budgets: BTreeSet<Key>,
    pub placeholders: VecDeque<si::Allocation>,
    pub refusals: Vec<si::AllocationRelease>,
    pub rollouts: Rollouts,
    /// Running pods that are between two applications.
    pub moving: HashSet<Key>,
    pod_queue: VecDeque<Key>,
    dirty_pods: HashSet<Key>,
    releases: VecDeque<si::AllocationRelease>,
    /// The keys in `releases`. The core applies releases last, so none of these
    /// may be sent as an allocation until its release has gone.
    releasing: HashSet<String>,
}

impl Session {
    pub fn touch_pod(&mut self, uid: &Key) {
        if self.phase != Phase::Down && self.dirty_pods.insert(uid.clone()) {
            self.pod_queue.push_back(uid.clone());
        }
    }

    pub fn touch_pods<'a>(&mut self, uids: impl IntoIterator<Item = &'a Key>) {
        uids.into_iter().for_each(|uid| self.touch_pod(uid));
    }

    pub fn touch_node(&mut self, name: &str) {
        self.dirty_nodes.insert(name.to_owned());
    }

    pub fn release(&mut self, release: si::AllocationRelease) {
        self.releasing.insert(release.allocation_key.clone());
        self.releases.push_back(release);
    }

    pub fn is_releasing(&self, key: &str) -> bool {
        self.releasing.contains(key)
    }
}

impl Shim {
    /// The core has forgotten everything, or will when we next register.
    pub fn disconnected(&mut self) {
        self.session = Session::default();
        self.pods.values_mut().for_each(super::pods::Entry::forget_core);
        self.forget_nodes();
        self.forget_applications();
    }

    pub fn registered(&mut self, registration: si::RegisterResourceManagerRequest) {
        self.disconnected();
        self.session.phase = Phase::Replaying;
        self.session.dirty_nodes =
            self.cluster.nodes.iter().map(|(it, _)| it.to_string()).collect();
        self.session.dirty_budgets = self.budgets.names().collect();
        let mut pods: Vec<_> = self.cluster.pods.values().map(|pod| &pod.metadata).collect();
        pods.sort_by_key(|meta| (meta.created(), &meta.name));
        self.session.touch_pods(pods.into_iter().map(|meta| &meta.uid));
        self.config_registered(registration);
    }

    /// Whether the core knows everything, so that its decisions may be carried out.
    pub fn is_live(&self) -> bool {
        self.session.phase == Phase::Live
    }

    /// Call this only when the last request has been acknowledged.
    pub fn next_request(&mut self) -> Option<Request> {
        let sources: [fn(&mut Self) -> Option<Request>; 4] = [
            Self::node_request,
            Self::allocation_request,
            Self::application_request,
            Self::instance_request,
        ];
        // A replay defines applications only once all their pods are known. Later
        // the streams take turns, so that none can starve another.
        let first = match self.session.phase {
            Phase::Down => return None,
            Phase::Replaying => 0,
            Phase::Live => self.session.turn,
        };
        // Each source can leave work for the one before it.
        for turn in (first..).take(2 * sources.len()) {
            if let Some(request) = sources[turn % sources.len()](self) {
                self.plan_review();
                self.session.turn = (turn + 1) % sources.len();
                return Some(request);
            }
        }
        if self.is_live() {
            return None;
        }
        self.session.phase = Phase::Live;
        let request = si::AllocationRequest { recovery_complete: true, ..Default::default() };
        Some(Request::Allocations(request))
    }

    pub fn receive(&mut self, response: Response) {
        self.plan_review();
        match response {
            Response::Nodes(response) => {
                response.rejected.into_iter().for_each(|it| self.node_rejected(it));
            }
            Response::Rollouts(response) => self.rollout_news(response),
            Response::Applications(response) => self.application_news(response),
            Response::Allocations(response) => {
                response.new.into_iter().for_each(|it| self.allocated(it));
                response.released.into_iter().for_each(|it| self.released(it));
                response.rejected_allocations.into_iter().for_each(|it| self.rejected(it));
            }
        }
    }

    fn allocation_request(&mut self) -> Option<Request> {
        let mut request = si::AllocationRequest::default();
        while request.disruption_budgets.len() < RELEASES_PER_REQUEST
            && let Some(name) = self.session.dirty_budgets.pop_first()
        {
            request.disruption_budgets.push(budget::allowance(&self.cluster, &name));
        }
        let mut bytes = 0;
        while bytes < REQUEST_BYTES
            && let Some(allocation) = self.next_allocation()
        {
            bytes += allocation.encoded_len();
            request.allocations.push(allocation);
        }

        let session = &mut self.session;
        if session.pod_queue.is_empty() && session.releases.is_empty() {
            session.dirty_nodes.extend(session.warming_nodes.drain(..));
        }
        let count = session.releases.len().min(RELEASES_PER_REQUEST);
        let releases: Vec<_> = session.releases.drain(..count).collect();
        for release in &releases {
            session.releasing.remove(&release.allocation_key);
            if let Some((uid, _)) = self.pods.get_key_value(release.allocation_key.as_str()) {
                session.touch_pod(uid);
            }
        }
        if !releases.is_empty() {
            request.releases =
                Some(si::AllocationReleasesRequest { allocations_to_release: releases });
        }
        request.refused_releases = std::mem::take(&mut session.refusals);
        (request != si::AllocationRequest::default()).then_some(Request::Allocations(request))
    }

    /// Placeholders go first, or a member could be placed without its gang.
    fn next_allocation(&mut self) -> Option<si::Allocation> {
        self.session.placeholders.pop_front().or_else(|| {
            loop {
                let uid = self.session.pod_queue.pop_front()?;
                self.session.dirty_pods.remove(&uid);
                if !self.session.is_releasing(&uid)
                    && let Some(allocation) = self.sync_pod(&uid)
                {
                    return Some(allocation);
                }
            }
        })
    }
}
