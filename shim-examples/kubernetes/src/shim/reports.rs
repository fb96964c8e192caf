//! Telling users why their pods wait, at a bounded rate.

use std::time::{Duration, Instant};

use super::asks::fingerprint;
use super::pods::Stage;
use super::{Call, Effect, Event, Shim, Timer, Write};
use crate::objects::{Key, POD_SCHEDULED};
use crate::proto::admin::ExplainResponse;
use crate::translate::{Hold, Reason};

/// A pod is looked at after the first, then twice as late each time up to the second.
const FIRST_DELAY: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(30);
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
        let short = explanation.more_nodes_would_help;
        let mut message = explanation.summary.clone();
        if let Some(setback) = &entry.setback {
            message = format!("{message} (the last try failed: {setback})");
        }
        if let Some(id) = entry.application.clone() {
            self.gang_explained(&id, short);
        }
        let reason = if short { Reason::Unschedulable } else { Reason::Waiting };
        self.publish(uid, cause, Hold { reason, message });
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
