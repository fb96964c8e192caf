//! The shim's decisions, as a state machine without I/O.
//!
//! Watch events, the core's responses and the outcomes of writes go in. Requests for
//! the core and effects on the API server come out. The state has three owners, and
//! each may use only those before it:
//!
//! - `known`: what is in the cluster, and which node each pod is on or going to.
//! - `told`: what the core has been told. It sends the difference from `known`, so a
//!   replay only has to mark everything as out of date.
//! - `writing`: the binds, reports and stand-ins that are under way.
//!
//! An owner that has news for a later one notes a `Change`, which `absorb` passes on.

mod context;
mod effects;
mod known;
#[cfg(test)]
mod tests;
mod told;
mod writing;

use std::time::Instant;

use self::context::{Change, Context, Timer};
pub use self::effects::{Call, Effect, Event, Outcome, Request, Reservation, Response, Write};
pub use self::known::Options;
use self::known::{Known, Stage};
use self::told::Told;
use self::writing::{Binds, Reports, StandIns};
use crate::objects::Update;
use crate::proto::si;

pub struct Shim {
    cx: Context,
    known: Known,
    told: Told,
    binds: Binds,
    reports: Reports,
    stand_ins: StandIns,
}

/// Counts for the metrics.
#[derive(Debug, Default)]
pub struct Census {
    pub nodes: usize,
    pub applications: usize,
    pub held: usize,
    pub waiting: usize,
    pub binding: usize,
    pub bound: usize,
    pub foreign: usize,
}

impl Shim {
    pub fn new(options: Options, now: Instant) -> Self {
        let (told, binds, reports, stand_ins) = Default::default();
        Self { cx: Context::new(now), known: Known::new(options), told, binds, reports, stand_ins }
    }

    /// Moves the clock on, and does what has come due.
    pub fn tick(&mut self, now: Instant) {
        self.cx.set_time(now);
        while let Some(timer) = self.cx.pop_due() {
            let Self { cx, known, told, binds, reports, stand_ins } = self;
            match timer {
                Timer::RetryPod(uid) => told.retry_pod(&uid),
                Timer::RetryApplication(id) => told.retry_application(&id),
                Timer::Volumes(uid) => writing::volumes_timed_out(cx, known, told, &uid),
                Timer::Storage => known.pods().claimants().for_each(|uid| told.touch_pod(uid)),
                Timer::Sharing => told.touch_sharers(known),
                Timer::Claims(uid) => binds.recheck(uid),
                Timer::Unreserve(claim) => writing::unreserve(cx, known, told, claim),
                Timer::Leaving(claim) => known.claim_timed_out(cx, &claim),
                Timer::Shape(shape) => known.review_shape(&shape),
                Timer::Shapes => known.sweep_shapes(),
                Timer::Review => reports.review(cx),
                Timer::Report(uid) => reports.enqueue(cx, uid),
                Timer::Reports => reports.send_batch(cx, known, told),
                Timer::Gang(id) => told.record_gang(cx, known, &id),
                Timer::Regroup(id) => told.regroup(cx, known, &id),
                Timer::Launch(id) => writing::launch(cx, known, told, binds.claims(), &id),
                Timer::Undo(id) => told.undo(cx, known, &id),
                Timer::GroupStatus(id) => writing::update_group_status(cx, known, id),
                Timer::StandIns => stand_ins.sweep(cx, known, told),
                Timer::Rollout(id) => told.roll(cx, known, &id),
                Timer::Config => told.push_config(cx, known),
            }
            self.absorb();
        }
    }

    pub fn update(&mut self, update: Update) {
        self.known.update(&mut self.cx, update);
        self.absorb();
    }

    pub fn receive(&mut self, response: Response) {
        self.reports.plan_review(&mut self.cx);
        match response {
            Response::Nodes(it) => self.told.node_news(&mut self.cx, &self.known, it),
            Response::Rollouts(it) => self.told.rollout_news(&mut self.cx, &self.known, it),
            Response::Applications(it) => self.told.application_news(&mut self.cx, it),
            // Each may move a pod that a later one is about.
            Response::Allocations(response) => {
                for allocation in response.new {
                    self.told.allocated(&mut self.cx, &self.known, allocation);
                    self.absorb();
                }
                for release in response.released {
                    self.told.released(&mut self.cx, &self.known, release);
                    self.absorb();
                }
                for rejection in response.rejected_allocations {
                    self.told.rejected(&mut self.cx, &self.known, rejection);
                }
            }
        }
        self.absorb();
    }

    pub fn finish(&mut self, outcome: Outcome) {
        let Self { cx, known, told, binds, reports, stand_ins } = self;
        match outcome {
            Outcome::Bound(uid, result) => binds.ended(cx, known, told, &uid, result),
            Outcome::VolumesFailed(uid, cause) => {
                writing::volumes_failed(cx, known, told, &uid, cause)
            }
            Outcome::ClaimsFailed(uid, cause) => {
                writing::claims_failed(cx, known, told, &uid, cause)
            }
            Outcome::Evicted(pod, why) => {
                cx.event(Event::normal("Pod", &pod.metadata, "Preempted", why))
            }
            Outcome::EvictionRefused(uid, cause) => told.eviction_refused(cx, known, &uid, cause),
            Outcome::Recorded(id, keeper, text) => told.gang_recorded(cx, &id, &keeper, text),
            Outcome::Explained(uid, explanation) => {
                if reports.explained(cx, known, told, &uid, &explanation) {
                    stand_ins.explained(cx, known, told, &uid, explanation.more_nodes_would_help);
                }
            }
            Outcome::RolloutCalled { application, answered, refusal } => {
                told.rollout_called(cx, known, &application, answered, refusal);
            }
            Outcome::Configured(queues, verdict) => {
                reports.plan_review(cx);
                told.configured(cx, known, queues, verdict);
            }
        }
        self.absorb();
    }

    /// `None` while there is no usable configuration.
    pub fn registration(&self) -> Option<si::RegisterResourceManagerRequest> {
        self.told.registration(&self.known)
    }

    pub fn registered(&mut self, registration: si::RegisterResourceManagerRequest) {
        self.told.registered(&mut self.cx, &self.known, registration);
    }

    /// The core has forgotten everything, or will when we next register.
    pub fn disconnected(&mut self) {
        self.told.disconnected();
    }

    /// Whether the core knows everything, so that its decisions may be carried out.
    pub fn is_live(&self) -> bool {
        self.told.is_live()
    }

    /// Call this only when the last request has been acknowledged.
    pub fn next_request(&mut self) -> Option<Request> {
        for stream in self.told.turns() {
            self.known.settle_devices(&mut self.cx);
            self.absorb();
            let request = self.told.request(&mut self.cx, &self.known, stream);
            self.absorb();
            if request.is_some() {
                self.reports.plan_review(&mut self.cx);
                return request;
            }
        }
        self.told.end_replay()
    }

    pub fn start_binds(&mut self) {
        self.known.settle_devices(&mut self.cx);
        self.absorb();
        self.binds.start(&mut self.cx, &mut self.known, &mut self.told);
        self.absorb();
    }

    pub fn binds_in_flight(&self) -> usize {
        self.binds.in_flight()
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.cx.next_deadline()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.cx.take_effects()
    }

    pub fn census(&self) -> Census {
        let mut census = Census {
            nodes: self.known.cluster().nodes.iter().count(),
            applications: self.told.applications().count(),
            ..Census::default()
        };
        for (uid, pod) in self.known.pods().iter() {
            *match (pod.is_ours(), pod.stage()) {
                (false, None) => continue,
                (false, _) => &mut census.foreign,
                (_, Some(Stage::Bound)) => &mut census.bound,
                (_, Some(_)) => &mut census.binding,
                (_, None) if self.told.has_pod(uid) => &mut census.waiting,
                (_, None) => &mut census.held,
            } += 1;
        }
        census
    }

    /// Passes each change on to the owners that it concerns.
    fn absorb(&mut self) {
        let Self { cx, known, told, binds, reports, stand_ins } = self;
        while let Some(change) = cx.pop_change() {
            match change {
                Change::Pod(uid) => told.touch_pod(&uid),
                Change::PodGone(pod) => {
                    told.pod_gone(cx, known, &pod);
                    reports.forget(cx, &pod.metadata.uid);
                }
                Change::Refused(uid) => told.pod_refused(cx, &uid),
                Change::Stage(uid) => {
                    told.stage_changed(cx, &uid);
                    if !known.pods().is_tentative(&uid) {
                        binds.forget_claims(cx, &uid);
                    }
                    if known.pods().stage(&uid) == Some(Stage::Bound) {
                        reports.forget(cx, &uid);
                    }
                }
                Change::Node(name) => told.touch_node(name),
                Change::Budget(name) => told.touch_budget(name),
                Change::Settings(read) => told.settings_changed(cx, known, read),
                Change::StatefulSet(set) => told.stateful_set_changed(cx, known, &set),
                Change::Group(id) => writing::plan_group_status(cx, known, id),
                Change::StandIn => stand_ins.plan_sweep(cx, known),
                Change::ProvisioningFailed(uid, cause) => {
                    writing::volumes_failed(cx, known, told, &uid, cause)
                }
                Change::Decided(pod, node) => binds.decided(cx, known, &pod, &node),
                Change::Revoked(pod) => writing::wait_again(cx, known, &pod, None),
                Change::Recheck(uid) => binds.recheck(uid),
                Change::Obstacle(uid, obstacle) => reports.set_obstacle(cx, &uid, obstacle),
                Change::WaitsAgain(uid, setback) => {
                    told.pod_lost_node(cx, known, &uid);
                    reports.waits_again(cx, &uid, setback);
                }
            }
        }
    }
}
