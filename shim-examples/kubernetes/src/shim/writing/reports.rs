//! Telling users why their pods wait, at a bounded rate.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::objects::{Key, POD_SCHEDULED, Pod, qualified};
use crate::proto::admin::{ExpectedStart, ExplainResponse};
use crate::shim::context::{Context, Timer};
use crate::shim::effects::{Call, Event, Write};
use crate::shim::known::{Known, Stage};
use crate::shim::told::{Told, fingerprint};
use crate::translate::{Obstacle, Reason, constraints, gang, outlook, volumes};

/// The time between two looks at a pod starts at the first, and doubles up to the longest.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// Whether more nodes would help a pod depends on the other pods of its quota. So after
/// any change all are looked at again this soon: autoscalers look every 10 s.
const REVIEW_DELAY: Duration = Duration::from_secs(5);
/// 100 pods a second in all.
const BATCH: usize = 10;
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The least time between two events that differ only in their figures.
const REWORD_AFTER: Duration = Duration::from_secs(60);
/// The API server keeps an event for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);

#[derive(Default)]
struct Report {
    /// Why the core has no ask for the pod.
    obstacle: Option<Obstacle>,
    /// Why the pod's latest node was given back.
    setback: Option<String>,
    /// Until the next look.
    delay: Duration,
    queued: bool,
    /// When the last event was written, with fingerprints of its cause and its message.
    announced: Option<(Instant, u64, u64)>,
    /// What the core expects now, and what the last event said.
    start: Option<ExpectedStart>,
    announced_start: Option<ExpectedStart>,
}

#[derive(Default)]
pub struct Reports {
    /// Our pods that are not bound.
    pods: HashMap<Key, Report>,
    queue: VecDeque<Key>,
    /// Pods that show a reason which came from the core.
    explained: BTreeSet<Key>,
}

impl Reports {
    pub fn set_obstacle(&mut self, cx: &mut Context, uid: &Key, obstacle: Option<Obstacle>) {
        if self.pods.get(uid).is_none_or(|report| report.obstacle != obstacle) {
            self.look_soon(cx, uid).obstacle = obstacle;
        }
    }

    pub fn waits_again(&mut self, cx: &mut Context, uid: &Key, setback: Option<String>) {
        let report = self.look_soon(cx, uid);
        report.setback = setback.or(report.setback.take());
    }

    /// The pod is bound, or gone.
    pub fn forget(&mut self, cx: &mut Context, uid: &Key) {
        if self.pods.remove(uid).is_some() {
            self.explained.remove(uid);
            cx.cancel(Timer::Report(uid.clone()));
        }
    }

    fn look_soon(&mut self, cx: &mut Context, uid: &Key) -> &mut Report {
        cx.after(FIRST_DELAY, Timer::Report(uid.clone()));
        let report = self.pods.entry(uid.clone()).or_default();
        report.delay = FIRST_DELAY;
        report
    }

    pub fn plan_review(&self, cx: &mut Context) {
        if !self.explained.is_empty() {
            cx.after(REVIEW_DELAY, Timer::Review);
        }
    }

    pub fn review(&mut self, cx: &mut Context) {
        self.explained.clone().into_iter().for_each(|uid| self.enqueue(cx, uid));
    }

    pub fn enqueue(&mut self, cx: &mut Context, uid: Key) {
        let Some(report) = self.pods.get_mut(&uid) else { return };
        if !std::mem::replace(&mut report.queued, true) {
            // A pod that has had no event goes ahead of those that are only being refreshed.
            if report.announced.is_none() {
                self.queue.push_front(uid);
            } else {
                self.queue.push_back(uid);
            }
            cx.after(BATCH_DELAY, Timer::Reports);
        }
    }

    pub fn send_batch(&mut self, cx: &mut Context, known: &Known, told: &Told) {
        let mut left = if told.is_live() { BATCH } else { 0 };
        while left > 0
            && let Some(uid) = self.queue.pop_front()
        {
            left -= usize::from(self.look(cx, known, told, &uid).is_some());
        }
        if !self.queue.is_empty() {
            cx.after(BATCH_DELAY, Timer::Reports);
        }
    }

    /// Says why the pod waits, or asks the core. `None` if there was nothing to say.
    fn look(&mut self, cx: &mut Context, known: &Known, told: &Told, uid: &Key) -> Option<()> {
        let (report, state) = self.pods.get_mut(uid).zip(known.pods().get(uid))?;
        (report.queued, report.start) = (false, None);
        report.delay = (report.delay * 2).clamp(FIRST_DELAY, LONGEST_DELAY);
        cx.after(report.delay, Timer::Report(uid.clone()));
        let obstacle = match (state.node(), &report.obstacle) {
            (Some(node), _) if state.stage() == Some(Stage::AwaitingVolumes) => {
                Obstacle::waiting(format!("its claims are being bound for node {node}"))
            }
            (Some(_), _) => return None,
            (None, Some(obstacle)) => obstacle.clone(),
            (None, None) => {
                let (id, _) = told.applications().of_pod(uid).filter(|_| told.has_pod(uid))?;
                cx.call(Call::Explain { pod: uid.clone(), application: id.clone() });
                return Some(());
            }
        };
        self.publish(cx, known, told, known.pod(uid)?, &obstacle.message.clone(), obstacle);
        Some(())
    }

    /// Returns whether the explanation gave a reason for a pod that still waits for the core.
    pub fn explained(
        &mut self,
        cx: &mut Context,
        known: &Known,
        told: &Told,
        uid: &Key,
        explanation: &ExplainResponse,
    ) -> bool {
        let report = self
            .pods
            .get_mut(uid)
            .filter(|it| it.obstacle.is_none() && known.pods().node(uid).is_none());
        let Some((report, pod)) = report.zip(known.pod(uid)) else { return false };
        let cause = explanation.reason.as_str();
        if ["not_waiting", "in_line", "recovering"].contains(&cause) {
            return false;
        }
        report.start = explanation.expected_start.clone();
        let mut obstacle = verdict(known, pod, explanation);
        if let Some(setback) = &report.setback {
            obstacle.message += &format!(" (the last try failed: {setback})");
        }
        let cause = format!("{cause} {}", obstacle.reason.name());
        self.publish(cx, known, told, pod, &cause, obstacle);
        self.explained.insert(uid.clone());
        true
    }

    fn publish(
        &mut self,
        cx: &mut Context,
        known: &Known,
        told: &Told,
        pod: &Arc<Pod>,
        cause: &str,
        obstacle: Obstacle,
    ) {
        let meta = &pod.metadata;
        if let Some(report) = self.pods.get_mut(&meta.uid)
            && let Some(message) = report.publish(cx, pod, cause, obstacle)
            && self.speaks_for_gang(known, told, pod)
            && let Some(about) = gang::owner(known.cluster(), meta)
        {
            let message = format!("pod {} waits: {message}", meta.name);
            cx.event(Event { about, ..Event::warning("Pod", meta, "FailedScheduling", message) });
        }
    }

    /// One waiting pod of each gang tells its owner.
    fn speaks_for_gang(&self, known: &Known, told: &Told, pod: &Pod) -> bool {
        let uid = &pod.metadata.uid;
        match gang::group_ids(&pod.metadata).next() {
            Some(id) => {
                known.groups().live(&id).find(|it| self.pods.contains_key(*it)) == Some(uid)
            }
            None => {
                let application = told.applications().of_pod(uid);
                application.and_then(|(_, it)| it.gang()).is_some_and(|it| it.keeper() == uid)
            }
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty()
    }
}

impl Report {
    /// `cause` is the obstacle without its figures. Returns the event that it wrote, if any.
    fn publish(
        &mut self,
        cx: &mut Context,
        pod: &Arc<Pod>,
        cause: &str,
        obstacle: Obstacle,
    ) -> Option<String> {
        let [cause, words] = [cause, &obstacle.message].map(|text| fingerprint([text.into()]));
        let is_news = self.announced.is_none_or(|(at, old_cause, old_words)| {
            let quiet = if words == old_words { REPEAT_AFTER } else { REWORD_AFTER };
            cause != old_cause || cx.now() >= at + quiet
        });
        let has_moved = self.start.as_ref().is_some_and(|new| {
            self.announced_start.as_ref().is_none_or(|old| outlook::has_changed(old, new))
                && self.announced.is_some_and(|(at, ..)| cx.now() >= at + REWORD_AFTER)
        });
        let event = (is_news || has_moved).then(|| {
            self.announced = Some((cx.now(), cause, words));
            self.announced_start = self.start.clone();
            let start = self.start.iter().map(|it| format!(". {}", outlook::describe(it)));
            let message = obstacle.message.clone() + &start.collect::<String>();
            cx.event(Event::warning("Pod", &pod.metadata, "FailedScheduling", message.clone()));
            message
        });
        // Every watcher in the cluster hears of a change to a pod, so new figures alone make none.
        let shown = pod.condition(POD_SCHEDULED).filter(|it| it.reason == obstacle.reason.name());
        if shown.is_none_or(|shown| is_news && shown.message != obstacle.message) {
            cx.write(Write::Condition { pod: pod.clone(), obstacle });
        }
        event
    }
}

/// The core's explanation, with what it cannot know about DaemonSets and claims.
fn verdict(known: &Known, pod: &Pod, explanation: &ExplainResponse) -> Obstacle {
    let key = |claim: &str| qualified(&pod.metadata.namespace, claim);
    let is_in_use = |claim: &String| {
        known.pods().users_of(&key(claim)).any(|uid| known.pods().node(uid).is_some())
    };
    if let Some(claim) = volumes::exclusive_claims(known.cluster(), pod).into_iter().find(is_in_use)
    {
        return Obstacle::waiting(format!(
            "claim {claim:?} is ReadWriteOncePod, and another pod uses it"
        ));
    }
    let mut message = explanation.summary.clone();
    if pod.has_storage() && explanation.nodes.iter().any(|it| it.misfit == "node_selector") {
        let is_unbound =
            |name: &String| known.cluster().claims.get(&key(name)).is_some_and(|it| !it.is_bound());
        let unbound: Vec<_> = pod.claims().map(|(name, _)| name).filter(is_unbound).collect();
        message += &match unbound.join(" and ").as_str() {
            "" => "; a node that cannot reach or attach its volumes does not match".to_owned(),
            names => format!("; a node with no free volume or storage for {names} does not match"),
        };
    }
    if let Some(name) = known.room_resource(&pod.metadata.uid) {
        message = in_plain_words(&message, name);
    }
    if pod.has_device_claims() && explanation.nodes.iter().any(|it| it.misfit == "node_selector") {
        message += "; a node without the devices that it claims does not match";
    }
    let helps = explanation.more_nodes_would_help && constraints::daemon_node(pod).is_none();
    Obstacle { reason: if helps { Reason::Unschedulable } else { Reason::Waiting }, message }
}

/// Replaces the name of the resource that counts room for claims, of which a pod takes 1,000.
fn in_plain_words(message: &str, resource: &str) -> String {
    let reword = |part: &str| match part.strip_suffix(resource) {
        Some(before) if before.trim_end().ends_with(|it: char| it.is_ascii_digit()) => {
            format!("{before}thousandths of the devices that one pod claims")
        }
        Some(before) => format!("{before}room for its resource claims"),
        None => part.to_owned(),
    };
    message.split_inclusive(resource).map(reword).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_amount_of_room_for_claims_has_its_unit() {
        assert_eq!(
            super::in_plain_words("2 short of claims-7: they need 4000 claims-7, and", "claims-7"),
            "2 short of room for its resource claims: they need 4000 thousandths of the devices \
             that one pod claims, and"
        );
    }
}
