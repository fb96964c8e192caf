//! A gang runs whole or not at all. The core places it whole, but pods are bound one by one,
//! and each can still fail: at the last check, at its bind, or at the kubelet.
//!
//! All of those leave a seat vacant. If nothing has started, the gang is placed anew at once.
//! Otherwise the seat is filled in time, or the others are evicted.

use std::sync::Arc;
use std::time::Duration;

use super::{Application, Applications};
use crate::objects::{Key, Pod};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::Write;
use crate::shim::known::Known;
use crate::shim::told::asks::Asks;
use crate::shim::told::gang::Gang;

/// How long a member may lack a node while the others have theirs.
pub const PATIENCE: Duration = Duration::from_secs(30);

impl Application {
    /// Its gang, while none of that may be bound before all can be.
    pub fn unlaunched_gang(&self) -> Option<&Gang> {
        self.gang.as_ref().filter(|gang| self.is_group && !gang.is_launched())
    }

    /// The members that its unlaunched gang starts with, once each has a node.
    pub fn placed_members(&self, known: &Known) -> Option<Vec<Arc<Pod>>> {
        let gang = self.unlaunched_gang()?;
        let mut lacking: Vec<_> = gang.groups().iter().map(|group| group.present).collect();
        let mut members = self.pods(known);
        members.retain(|pod| {
            let placed = known.pods().node(&pod.metadata.uid).and_then(|_| gang.group_of(pod));
            let seat = placed.map(|(group, _)| &mut lacking[group]).filter(|left| **left > 0);
            seat.map(|left| *left -= 1).is_some()
        });
        lacking.iter().all(|left| *left == 0).then_some(members)
    }
}

impl Applications {
    pub fn launch(&mut self, cx: &mut Context, id: &Key) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        let Some(gang) = &mut application.gang else { return };
        gang.launch();
        cx.cancel(Timer::Undo(id.clone()));
        application.pods.iter().for_each(|uid| cx.note(Change::Recheck(uid.clone())));
    }

    /// The pod's application, and its gang.
    fn gang_of(&mut self, uid: &str) -> Option<(Key, &mut Gang)> {
        let id = self.ids.get(uid)?.clone();
        self.gang_mut(&id).map(|gang| (id, gang))
    }

    pub fn member_allocated(&mut self, cx: &mut Context, pod: &Pod, node: &str) {
        let Some((id, gang)) = self.gang_of(&pod.metadata.uid) else { return };
        let had_vacant_seat = gang.has_vacant_seat();
        gang.member_allocated(pod, node);
        // A timer that has found a placeholder left is needed again.
        if had_vacant_seat {
            self.plan_undo(cx, &id);
        }
    }

    /// The pod has lost its node before it was bound.
    pub fn member_failed(&mut self, cx: &mut Context, uid: &str) {
        if let Some((id, gang)) = self.gang_of(uid)
            && gang.seats.lose(uid)
        {
            self.seat_lost(cx, &id);
        }
    }

    /// Another watch tells of this, so the pod may have left its application already.
    pub fn member_refused(&mut self, cx: &mut Context, uid: &str) {
        let had_seat = |(id, it): (&Key, &mut Application)| {
            it.gang.as_mut()?.seats.lose(uid).then(|| id.clone())
        };
        if let Some(id) = self.by_id.iter_mut().find_map(had_seat) {
            self.seat_lost(cx, &id);
        }
    }

    /// One that was still `Pending` may turn out to have been refused.
    pub fn member_gone(&mut self, pod: &Pod) {
        if let Some((_, gang)) = self.gang_of(&pod.metadata.uid).filter(|_| pod.has_run()) {
            gang.seats.forget(&pod.metadata.uid);
        }
    }

    /// The core has released a member, and may be evicting all of them.
    pub fn member_released(&mut self, cx: &mut Context, uid: &str) {
        if let Some((id, _)) = self.gang_of(uid) {
            self.regroup_soon(cx, &id);
        }
    }

    /// The API server has refused to evict the pod, for the core or for `undo`.
    pub fn member_stays(&mut self, cx: &mut Context, pod: &Pod, was_victim: bool) {
        let Some((id, gang)) = self.gang_of(&pod.metadata.uid) else { return };
        if let Some((group, _)) = gang.group_of(pod).filter(|_| !was_victim) {
            gang.seats.take(&pod.metadata.uid, group, false);
        }
        self.plan_regroup(cx, &id);
        self.plan_record(cx, &id);
    }

    fn seat_lost(&self, cx: &mut Context, id: &Key) {
        if self.get(id).and_then(Application::gang).is_some_and(Gang::has_vacant_seat) {
            cx.after(Duration::ZERO, Timer::Regroup(id.clone()));
            self.plan_undo(cx, id);
            self.plan_record(cx, id);
        }
    }

    pub(super) fn plan_undo(&self, cx: &mut Context, id: &Key) {
        match self.get(id).and_then(Application::gang) {
            Some(gang) if gang.has_vacant_seat() => cx.after(PATIENCE, Timer::Undo(id.clone())),
            _ => cx.cancel(Timer::Undo(id.clone())),
        }
    }

    /// If a member still has no node, the others give up theirs, even those that are bound.
    pub fn undo(&mut self, cx: &mut Context, known: &Known, asks: &mut Asks, id: &Key) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        if application.unlaunched_gang().is_some() && application.placed_members(known).is_none() {
            return self.place_anew(cx, known, asks, id);
        }
        let mut running = application.pods(known);
        running.retain(|pod| known.runs_on(&pod.metadata.uid));
        let Some(gang) = application.gang.as_mut().filter(|it| it.is_short_of_members()) else {
            return;
        };
        if running.is_empty() {
            return;
        }
        for pod in running {
            if let Some((group, _)) = gang.group_of(&pod) {
                gang.seats.vacate(&pod.metadata.uid, group);
            }
            let why = "its gang is not whole, since a member could not start".to_owned();
            cx.write(Write::Evict { pod, why });
        }
        application.revoke(cx, known);
        self.seat_lost(cx, id);
    }
}
