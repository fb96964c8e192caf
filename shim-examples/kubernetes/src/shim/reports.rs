//! Telling users why their pods wait, at a bounded rate.

use std::time::{Duration, Instant};

use super::asks::fingerprint;
use super::pods::Stage;
use super::{Call, Effect, Event, Shim, Timer, Write};
use crate::objects::{Key, POD_SCHEDULED, Pod, qualified};
use crate::proto::admin::ExplainResponse;
use crate::translate::{Hold, Reason, constraints, volumes};

/// A pod is looked at after the first, then twice as late each time up to the second.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Whether more nodes would help a pod depends on the other pods of its quota. So after
/// any change all are looked at again this soon: autoscalers look every 10 s.
const REVIEW_DELAY: Duration = Duration::from_secs(5);
/// 100 pods a second in all.
const BATCH: usize = 10;
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// Between two events with the same cause and other figures.
const REWORD_AFTER: Duration = Duration::from_secs(60);
/// The API server keeps an event for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);

#[derive(Default)]
pub struct Report {
    delay: Duration,
    queued: bool,
    /// When the last event was written, with fingerprints of its cause and its message.
    announced: Option<(Instant, u64, u64)>,
}

impl Shim {
    pub(super) fn set_hold(&mut self, uid: &Key, hold: Option<Hold>) {
        let Some(entry) = self.pods.get_mut(uid) else { return };
        if entry.hold != hold || entry.report.delay.is_zero() {
            entry.hold = hold;
            self.report_soon(uid);
        }
    }

    pub(super) fn report_soon(&mut self, uid: &Key) {
        if let Some(entry) = self.pods.get_mut(uid) {
            entry.report.delay = FIRST_DELAY;
            self.after(FIRST_DELAY, Timer::Report(uid.clone()));
        }
    }

    pub(super) fn plan_review(&mut self) {
        if !self.explained.is_empty() {
            self.after(REVIEW_DELAY, Timer::Review);
        }
    }

    pub(super) fn review(&mut self) {
        self.explained.clone().into_iter().for_each(|uid| self.report_due(uid));
    }

    pub(super) fn report_due(&mut self, uid: Key) {
        let Some(report) = self.pods.get_mut(&uid).map(|entry| &mut entry.report) else { return };
        if !std::mem::replace(&mut report.queued, true) {
            // A new pod goes ahead of a backlog that is only being refreshed.
            if report.announced.is_none() {
                self.to_report.push_front(uid);
            } else {
                self.to_report.push_back(uid);
            }
            self.after(BATCH_DELAY, Timer::Reports);
        }
    }

    pub(super) fn send_reports(&mut self) {
        let mut left = if self.is_live() { BATCH } else { 0 };
        while left > 0
            && let Some(uid) = self.to_report.pop_front()
        {
            left -= usize::from(self.report(&uid).is_some());
        }
        if !self.to_report.is_empty() {
            self.after(BATCH_DELAY, Timer::Reports);
        }
    }

    /// `None` if there was nothing to say.
    fn report(&mut self, uid: &Key) -> Option<()> {
        let entry = self.pods.get_mut(uid)?;
        entry.report.queued = false;
        if entry.stage() == Some(Stage::Bound) {
            return None;
        }
        entry.report.delay = (entry.report.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        self.timers.set(self.now + entry.report.delay, Timer::Report(uid.clone()));
        let hold = match (&entry.placement, &entry.hold) {
            (Some(placement), _) if placement.stage == Stage::AwaitingVolumes => {
                Hold::waiting(format!("its claims are being bound for node {}", placement.node))
            }
            (Some(_), _) => return None,
            (None, Some(hold)) => hold.clone(),
            (None, None) => {
                let application = entry.application.clone().filter(|_| entry.sent.is_some())?;
                self.effects.push(Effect::Call(Call::Explain { pod: uid.clone(), application }));
                return Some(());
            }
        };
        self.publish(uid, &hold.message.clone(), hold)
    }

    pub(super) fn explained(&mut self, uid: &Key, explanation: &ExplainResponse) {
        let waiting = self.pods.get(uid).filter(|it| it.placement.is_none() && it.hold.is_none());
        let Some(entry) = waiting else { return };
        let cause = explanation.reason.as_str();
        if ["not_waiting", "in_line", "recovering"].contains(&cause) {
            return;
        }
        let Some(pod) = self.cluster.pods.get(uid) else { return };
        let mut hold = self.verdict(pod, explanation);
        if let Some(setback) = &entry.setback {
            hold.message += &format!(" (the last try failed: {setback})");
        }
        if let Some(id) = entry.application.clone() {
            self.gang_explained(&id, explanation.more_nodes_would_help);
        }
        self.explained.insert(uid.clone());
        self.publish(uid, &format!("{cause} {}", hold.reason.name()), hold);
    }

    /// The core's explanation, with what it cannot know about DaemonSets and claims.
    fn verdict(&self, pod: &Pod, explanation: &ExplainResponse) -> Hold {
        let meta = &pod.metadata;
        let is_in_use = |claim: &String| {
            let mut users = self.pods_by_claim.get(&qualified(&meta.namespace, claim));
            users.any(|uid| self.pods.get(uid).is_some_and(|it| it.placement.is_some()))
        };
        if let Some(claim) =
            volumes::exclusive_claims(&self.cluster, pod).into_iter().find(is_in_use)
        {
            return Hold::waiting(format!(
                "claim {claim:?} is ReadWriteOncePod, and another pod uses it"
            ));
        }
        let mut message = explanation.summary.clone();
        let is_unbound = |name: &String| {
            self.cluster
                .claims
                .get(&qualified(&meta.namespace, name))
                .is_some_and(|it| !it.is_bound())
        };
        if pod.has_storage() && explanation.nodes.iter().any(|it| it.misfit == "node_selector") {
            let unbound: Vec<_> = pod.claims().map(|(name, _)| name).filter(is_unbound).collect();
            message += &match &unbound[..] {
                [] => "; a node that cannot reach or attach its volumes does not match".to_owned(),
                names => format!(
                    "; a node with no free volume or storage for {} does not match",
                    names.join(" and ")
                ),
            };
        }
        let helps = explanation.more_nodes_would_help && constraints::daemon_node(pod).is_none();
        Hold { reason: if helps { Reason::Unschedulable } else { Reason::Waiting }, message }
    }

    fn publish(&mut self, uid: &Key, cause: &str, hold: Hold) -> Option<()> {
        let pod = self.cluster.pods.get(uid)?;
        let report = &mut self.pods.get_mut(uid)?.report;
        let [cause, words] = [cause, &hold.message].map(|text| fingerprint([text.into()]));
        let is_news = report.announced.is_none_or(|(at, old_cause, old_words)| {
            let quiet = if words == old_words { REPEAT_AFTER } else { REWORD_AFTER };
            cause != old_cause || self.now >= at + quiet
        });
        if is_news {
            report.announced = Some((self.now, cause, words));
            let event =
                Event::warning("Pod", &pod.metadata, "FailedScheduling", hold.message.clone());
            self.effects.push(Effect::Event(event));
        }
        // Every watcher in the cluster hears of a pod's change, so figures alone make none.
        let shown = pod.condition(POD_SCHEDULED).filter(|it| it.reason == hold.reason.name());
        if shown.is_none_or(|shown| is_news && shown.message != hold.message) {
            self.effects.push(Effect::Write(Write::Condition { pod: pod.clone(), hold }));
        }
        Some(())
    }
}
