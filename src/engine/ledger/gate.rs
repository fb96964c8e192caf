//! An application's way through the gate, and what the gates count for it.

use super::application::{Admission, Stage};
use super::state::Ledger;
use crate::engine::api::EventKind;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, Change, Context, QueueId, Timer, WakeCause};
use crate::resource::Vector;

impl Ledger {
    pub(super) fn arrive_at_gate(&mut self, cx: &mut Context, id: AppId, minimum: Vector) {
        if minimum.is_empty() {
            self.tally(self.apps[id].queue, |it| it.admitted_applications += 1);
            return;
        }
        let (promise, claimed, displaced_at, was_admitted) = Default::default();
        let stage = Stage::Lapsed;
        let admission = Admission { minimum, stage, promise, claimed, displaced_at, was_admitted };
        self.apps[id].admission = Some(Box::new(admission));
        self.set_stage(cx, id, Stage::Gated);
    }

    pub fn set_stage(&mut self, cx: &mut Context, id: AppId, stage: Stage) {
        let Some(admission) = &mut self.apps[id].admission else { return };
        let was_gated = std::mem::replace(&mut admission.stage, stage) == Stage::Gated;
        self.up_the_path(self.apps[id].queue, |queue| {
            queue.gate.gated += u64::from(stage == Stage::Gated);
            queue.gate.gated -= u64::from(was_gated);
        });
        cx.report(Change::Gated(id, stage == Stage::Gated));
        self.drop_claims(cx, id);
        self.touch(id);
    }

    pub fn admit(&mut self, cx: &mut Context, id: AppId) {
        let admission = self.apps[id].admission.as_mut();
        let Some(admission) = admission.filter(|it| it.stage != Stage::Admitted) else { return };
        if !std::mem::replace(&mut admission.was_admitted, true) {
            self.tally(self.apps[id].queue, |it| it.admitted_applications += 1);
        }
        self.set_stage(cx, id, Stage::Admitted);
        self.watch_idleness(cx, id);
        let message = format!("its minimum is {}", self.apps[id].spec.minimum());
        self.record(cx, EventKind::Admitted, self.app_subject(id), message);
    }

    pub fn note_if_minimum_met(&mut self, cx: &mut Context, id: AppId) {
        let app = &self.apps[id];
        if app.admission.as_ref().is_some_and(|it| app.allocated.covers(&it.minimum)) {
            self.leave_gate(cx, id);
        }
    }

    pub fn leave_gate(&mut self, cx: &mut Context, id: AppId) {
        if self.apps[id].admission.is_some() {
            self.set_stage(cx, id, Stage::Lapsed);
            self.set_promise(cx, id, Default::default());
            cx.report(Change::CancelTimer(Timer::Lapse(id)));
            self.apps[id].admission = None;
        }
    }

    pub fn lapse(&mut self, cx: &mut Context, id: AppId) {
        self.set_stage(cx, id, Stage::Lapsed);
        let message = "it had no ask to place, so it gave its share at the gate back".to_owned();
        self.record(cx, EventKind::AdmissionLapsed, self.app_subject(id), message);
    }

    /// Times an admitted application that has nothing to place, and brings a lapsed
    /// one back to the gate. Returns its stage, and whether it has nothing to place.
    pub(super) fn watch_idleness(&mut self, cx: &mut Context, id: AppId) -> Option<(Stage, bool)> {
        let app = &self.apps[id];
        let mut stage = app.admission.as_ref()?.stage;
        let is_idle = app.pending_asks == 0 || app.is_gathering() || self.is_sidelined(id);
        if stage == Stage::Lapsed && !is_idle {
            stage = Stage::Gated;
            self.set_stage(cx, id, stage);
        }
        let lapses_at = cx.now + self.leaf_of(id).settings.admission_timeout;
        cx.report(match is_idle && stage == Stage::Admitted {
            true => Change::HastenTimer(Timer::Lapse(id), lapses_at),
            false => Change::CancelTimer(Timer::Lapse(id)),
        });
        Some((stage, is_idle))
    }

    /// Brings what the gates count for an application up to date.
    pub fn settle_admission(&mut self, cx: &mut Context, id: AppId) {
        let Some((stage, is_idle)) = self.watch_idleness(cx, id) else { return };
        let promise = (stage == Stage::Admitted).then(|| (self.apps[id].lacking(), is_idle));
        self.set_promise(cx, id, promise.unwrap_or_default());
        if stage == Stage::Gated && self.apps[id].has_claim() {
            // Whom its claim binds depends on its asks.
            self.ease_quotas(cx, id);
        }
    }

    pub(super) fn set_promise(&mut self, cx: &mut Context, id: AppId, new: (Vector, bool)) {
        let admission = self.apps[id].admission.as_mut();
        let Some(admission) = admission.filter(|it| it.promise != new) else { return };
        let old = std::mem::replace(&mut admission.promise, new.clone());
        self.up_the_path(self.apps[id].queue, |queue| {
            for ((amounts, is_idle), sign) in [(&old, Sign::Minus), (&new, Sign::Plus)] {
                let idle = amounts.iter().filter(|_| *is_idle);
                queue.gate.promised.add_times(amounts.iter(), sign.times());
                queue.gate.promised_idle.add_times(idle, sign.times());
            }
        });
        if !old.0.is_empty() {
            self.ease_quotas(cx, id);
        } else if self.has_claims() {
            // A claimant may now have longer to wait, and so lend more.
            cx.signal(WakeCause::Backfill);
        }
    }

    /// Has a gate keep an application's minimum from later ones, in place of any other claim there.
    pub fn claim(&mut self, cx: &mut Context, id: AppId, gate: QueueId) {
        let rival = self.queues[gate].gate.claimant.filter(|rival| *rival != id);
        rival.into_iter().for_each(|rival| self.drop_claims(cx, rival));
        if let Some(admission) = &mut self.apps[id].admission {
            admission.displaced_at = rival.map(|_| cx.now).or(admission.displaced_at);
            self.claims += u64::from(admission.claimed.is_none());
            admission.claimed.get_or_insert(cx.next_sequence());
        }
        if self.queues[gate].gate.claimant.replace(id) != Some(id) {
            cx.report(Change::Claimed(id));
        }
    }

    pub fn drop_claims(&mut self, cx: &mut Context, id: AppId) {
        if !self.has_claims()
            || self.apps[id].admission.as_mut().and_then(|it| it.claimed.take()).is_none()
        {
            return;
        }
        self.claims -= 1;
        for queue in self.path(self.apps[id].queue).map(|(queue, _)| queue).collect::<Vec<_>>() {
            if self.queues[queue].gate.claimant.take_if(|claimant| *claimant == id).is_some() {
                cx.signal(WakeCause::Claim(queue));
            }
        }
        self.ease_quotas(cx, id);
        cx.report(Change::Claimed(id));
    }
}
