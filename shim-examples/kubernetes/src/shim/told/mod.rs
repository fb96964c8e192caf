//! What the core has been told, what to send it next, and what it answers.
//!
//! The streams are not ordered against each other, so only one request is ever
//! unacknowledged. Changes gather meanwhile, which makes the batches.

mod applications;
mod asks;
mod config;
mod definition;
mod describe;
mod gang;
mod nodes;
mod rollouts;
mod sync;
mod wire;

pub use self::applications::{Applications, PATIENCE};
use self::asks::Asks;
use self::config::Config;
use self::describe::Description;
use self::nodes::Nodes;
use self::rollouts::Rollouts;
use self::sync::Sync;
pub use self::wire::fingerprint;
use super::context::{Change, Context, Timer};
use super::effects::Request;
use super::known::{Known, PodState};
use crate::objects::{Difference, Key, Pod, StatefulSet};
use crate::proto::si::TerminationType;
use crate::proto::{admin, si};
use crate::translate::Obstacle;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Down,
    Replaying,
    Live,
}

#[derive(Clone, Copy)]
pub enum Stream {
    Nodes,
    Allocations,
    Applications,
    Instances,
}

const STREAMS: [Stream; 4] =
    [Stream::Nodes, Stream::Allocations, Stream::Applications, Stream::Instances];

#[derive(Default)]
pub struct Told {
    phase: Phase,
    /// The place in `STREAMS` of the one that is asked first.
    turn: usize,
    config: Config,
    nodes: Nodes,
    asks: Asks,
    applications: Applications,
    rollouts: Rollouts,
}

/// What the core has.
impl Told {
    pub fn is_live(&self) -> bool {
        self.phase == Phase::Live
    }

    pub fn applications(&self) -> &Applications {
        &self.applications
    }

    /// Whether the core has an ask or an allocation for the pod.
    pub fn has_pod(&self, uid: &str) -> bool {
        self.asks.is_sent(uid)
    }

    pub fn holds_room(&self, uid: &str, node: &str) -> bool {
        self.asks.holds_room(uid, node)
    }

    /// The constraints that the pod would be sent with now.
    pub fn constraints(
        &self,
        known: &Known,
        pod: &Pod,
        state: &PodState,
    ) -> Result<si::Constraints, Obstacle> {
        Description { known, sharing: self.nodes.sharing(), pod, state }.constraints()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.asks.is_empty() && self.nodes.is_empty() && self.applications.count() == 0
    }
}

/// Registrations and requests.
impl Told {
    pub fn registration(&self, known: &Known) -> Option<si::RegisterResourceManagerRequest> {
        self.config.registration(known)
    }

    /// Starts a replay, with the oldest pods first.
    pub fn registered(
        &mut self,
        cx: &mut Context,
        known: &Known,
        registration: si::RegisterResourceManagerRequest,
    ) {
        self.disconnected();
        self.phase = Phase::Replaying;
        known.cluster().nodes.iter().for_each(|(name, _)| self.nodes.touch(name.to_string()));
        known.budgets().names().for_each(|name| self.asks.touch_budget(name));
        let mut pods: Vec<_> = known.cluster().pods.values().map(|pod| &pod.metadata).collect();
        pods.sort_by_key(|meta| (meta.created(), &meta.name));
        pods.into_iter().for_each(|meta| self.asks.touch(&meta.uid));
        self.config.registered(registration);
        self.push_config(cx, known);
    }

    pub fn disconnected(&mut self) {
        (self.phase, self.turn, self.nodes, self.rollouts) = Default::default();
        self.asks.reset();
        self.applications.reset();
    }

    /// The streams to ask for a request, in order. Each comes twice, since one can
    /// leave work for an earlier one.
    pub fn turns(&self) -> impl Iterator<Item = Stream> + use<> {
        // A replay always starts at the first, so that an application is defined only
        // once all its pods are known. Later they take turns, and none starves another.
        let first = if self.is_live() { self.turn } else { 0 };
        let count = if self.phase == Phase::Down { 0 } else { 2 * STREAMS.len() };
        STREAMS.into_iter().cycle().skip(first).take(count)
    }

    pub fn request(&mut self, cx: &mut Context, known: &Known, stream: Stream) -> Option<Request> {
        let is_live = self.is_live();
        let Self { nodes, asks, applications, rollouts, .. } = self;
        let request = match stream {
            Stream::Nodes => Request::Nodes(nodes.request(cx, known, asks, is_live)?),
            Stream::Allocations => {
                let mut request = Sync { cx, known, nodes, asks, applications, rollouts }.request();
                if asks.is_settled() {
                    nodes.pods_sent();
                }
                asks.add_releases(known, &mut request);
                (request != si::AllocationRequest::default())
                    .then_some(Request::Allocations(request))?
            }
            Stream::Applications => {
                Request::Applications(applications.request(cx, known, nodes, asks)?)
            }
            // Reports name allocations, which the core has only after the replay.
            Stream::Instances if is_live && known.options().rollouts => {
                Request::Instances(rollouts.request(cx)?)
            }
            Stream::Instances => return None,
        };
        self.turn = (stream as usize + 1) % STREAMS.len();
        Some(request)
    }

    /// Call this when no stream has a request.
    pub fn end_replay(&mut self) -> Option<Request> {
        (self.phase == Phase::Replaying).then(|| {
            self.phase = Phase::Live;
            Request::Allocations(si::AllocationRequest {
                recovery_complete: true,
                ..Default::default()
            })
        })
    }

    pub fn push_config(&mut self, cx: &mut Context, known: &Known) {
        if self.phase != Phase::Down {
            self.config.push(cx, known);
        }
    }
}

/// What has happened in the cluster, and the timers.
impl Told {
    pub fn touch_pod(&mut self, uid: &Key) {
        // The next replay covers them all.
        if self.phase != Phase::Down {
            self.asks.touch(uid);
        }
    }

    pub fn touch_node(&mut self, name: String) {
        self.nodes.touch(name);
    }

    pub fn touch_budget(&mut self, name: Key) {
        self.asks.touch_budget(name);
    }

    pub fn touch_sharers(&mut self, known: &Known) {
        self.nodes.touch_sharers(known, &mut self.asks);
    }

    pub fn pod_gone(&mut self, cx: &mut Context, known: &Known, pod: &Pod) {
        self.asks.pod_gone(known, pod);
        self.rollouts.report(known, pod, false);
        self.applications.member_gone(pod);
        self.applications.leave(cx, &mut self.asks, &pod.metadata.uid);
    }

    pub fn pod_lost_node(&mut self, cx: &mut Context, known: &Known, uid: &str) {
        if known.pod(uid).is_some_and(|pod| !pod.metadata.is_terminating()) {
            self.applications.member_failed(cx, uid);
        }
    }

    pub fn pod_refused(&mut self, cx: &mut Context, uid: &str) {
        self.applications.member_refused(cx, uid);
    }

    pub fn stage_changed(&mut self, cx: &mut Context, uid: &str) {
        if let Some((id, _)) = self.applications.of_pod(uid) {
            self.applications.plan_record(cx, id);
        }
    }

    pub fn settings_changed(&mut self, cx: &mut Context, known: &Known, read: Result<(), String>) {
        self.config.settings_changed(cx, known, read);
        self.push_config(cx, known);
    }

    pub fn stateful_set_changed(
        &mut self,
        cx: &mut Context,
        known: &Known,
        set: &Difference<StatefulSet>,
    ) {
        rollouts::set_changed(cx, known, set);
    }

    pub fn give_back(&mut self, known: &Known, pod: &Pod, why: &str) {
        self.asks.give_back(known, pod, why);
    }

    pub fn eviction_refused(&mut self, cx: &mut Context, known: &Known, uid: &Key, cause: String) {
        if let Some(pod) = known.pod(uid) {
            self.applications.member_stays(cx, pod, self.asks.is_victim(uid));
        }
        self.asks.eviction_refused(known, uid, cause);
    }

    pub fn retry_pod(&mut self, uid: &Key) {
        self.asks.retry(uid);
    }

    pub fn retry_application(&mut self, id: &str) {
        self.applications.retry(&mut self.asks, id);
    }

    pub fn regroup(&mut self, cx: &mut Context, known: &Known, id: &Key) {
        self.applications.regroup(cx, known, &mut self.asks, id);
    }

    pub fn launch(&mut self, cx: &mut Context, id: &Key) {
        self.applications.launch(cx, id);
    }

    pub fn undo(&mut self, cx: &mut Context, known: &Known, id: &Key) {
        if self.is_live() {
            self.applications.undo(cx, known, &mut self.asks, id);
        } else {
            cx.after(PATIENCE, Timer::Undo(id.clone()));
        }
    }

    pub fn record_gang(&mut self, cx: &mut Context, known: &Known, id: &Key) {
        self.applications.record(cx, known, id);
    }

    pub fn gang_recorded(
        &mut self,
        cx: &mut Context,
        id: &Key,
        keeper: &Key,
        text: Option<String>,
    ) {
        self.applications.recorded(cx, id, keeper, text);
    }

    pub fn roll(&mut self, cx: &mut Context, known: &Known, id: &Key) {
        self.rollouts.roll(cx, known, id);
    }
}

/// What the core answers.
impl Told {
    pub fn node_news(&mut self, cx: &mut Context, known: &Known, news: si::NodeResponse) {
        news.rejected.into_iter().for_each(|it| self.nodes.rejected(cx, known, it));
    }

    pub fn application_news(&mut self, cx: &mut Context, news: si::ApplicationResponse) {
        self.applications.receive(cx, &mut self.asks, news);
    }

    pub fn rollout_news(&mut self, cx: &mut Context, known: &Known, news: admin::OperateResponse) {
        self.rollouts.receive(cx, known, news);
    }

    pub fn allocated(&mut self, cx: &mut Context, known: &Known, allocation: si::Allocation) {
        if allocation.placeholder {
            self.applications.placeholder_allocated(cx, allocation);
        } else if let Some(pod) = known.pod(&allocation.allocation_key)
            && self.asks.allocated(known, &pod.metadata.uid, &allocation.node_id)
        {
            self.applications.member_allocated(cx, pod, &allocation.node_id);
            cx.note(Change::Decided(pod.clone(), allocation.node_id));
        }
    }

    pub fn released(&mut self, cx: &mut Context, known: &Known, release: si::AllocationRelease) {
        if !release.allocation_key.starts_with(gang::PLACEHOLDER) {
            if release.termination_type() == TerminationType::PreemptedByScheduler {
                self.applications.member_released(cx, &release.allocation_key);
            }
            return self.asks.released(cx, known, release);
        }
        self.applications.placeholder_released(cx, known, &release);
        // A placeholder has nothing to stop, so its release is confirmed at once.
        if release.termination_type() != TerminationType::StoppedByRm {
            self.asks.release(si::AllocationRelease { partition_name: String::new(), ..release });
        }
    }

    pub fn rejected(&mut self, cx: &mut Context, known: &Known, rejected: si::RejectedAllocation) {
        match known.pod(&rejected.allocation_key) {
            Some(pod) => self.asks.rejected(cx, pod, rejected),
            None => self.applications.placeholder_rejected(cx, known, &mut self.asks, rejected),
        }
    }

    pub fn configured(
        &mut self,
        cx: &mut Context,
        known: &Known,
        queues: String,
        verdict: Option<Result<(), String>>,
    ) {
        let was_judged = verdict.is_some();
        if verdict == Some(Ok(())) {
            self.applications.retry_all(&mut self.asks);
        }
        self.config.answered(cx, known, queues, verdict);
        if was_judged {
            self.push_config(cx, known);
        }
    }

    pub fn rollout_called(
        &mut self,
        cx: &mut Context,
        known: &Known,
        id: &Key,
        answered: Option<String>,
        refusal: Option<String>,
    ) {
        self.rollouts.called(cx, known, id, answered, refusal);
    }

    /// Notes whether the pod's gang lacks nodes, and gives its application. `None` without a gang.
    pub fn gang_explained(&mut self, uid: &str, short_of_nodes: bool) -> Option<Key> {
        let id = self.applications.of_pod(uid)?.0.clone();
        self.applications.gang_mut(&id)?.set_short_of_nodes(short_of_nodes);
        Some(id)
    }
}
