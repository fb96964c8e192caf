//! Applications whose pods name a group. Those pods decide what it is, so it changes with them.

use std::sync::Arc;
use std::time::Duration;

use super::{Application, Applications, State};
use crate::objects::{Key, Pod};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::known::Known;
use crate::shim::told::asks::Asks;
use crate::shim::told::definition::Definition;
use crate::shim::told::gang::Gang;
use crate::translate::{Obstacle, application};

/// Pods are made in bursts, which one look can cover.
const REGROUP_DELAY: Duration = Duration::from_millis(100);
/// A look costs time for each pod, so a larger group gets fewer.
const DELAY_PER_POD: Duration = Duration::from_micros(200);

impl Application {
    /// Why none of its pods may ask yet.
    pub fn pause(&self) -> Option<&Obstacle> {
        self.pause.as_ref()
    }

    pub fn is_newcomer(&self, uid: &str) -> bool {
        self.newcomers.contains(uid)
    }

    /// Its gang, while none of that may be bound before all can be.
    pub fn unlaunched_gang(&self) -> Option<&Gang> {
        self.gang.as_ref().filter(|gang| self.is_group && gang.starters().is_none())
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

    pub(super) fn set_pause(&mut self, asks: &mut Asks, pause: Option<Obstacle>) {
        let newcomers = std::mem::take(&mut self.newcomers);
        let concerned = if self.pause == pause { &newcomers } else { &self.pods };
        concerned.iter().for_each(|uid| asks.touch(uid));
        self.pause = pause;
    }

    /// While all its started pods are stopping, new ones wait to start as a gang again.
    pub(super) fn restart_pause(&self, known: &Known, asks: &Asks) -> Option<Obstacle> {
        let runs_on = |uid: &Key| {
            known.pods().is_started(uid)
                && !asks.is_victim(uid)
                && known.pod(uid).is_some_and(|pod| !pod.metadata.is_terminating())
        };
        // A Job may also come back as a gang, under the name that it had as none.
        let may_be_gang = self.gang.is_some() || self.submitter.is_some();
        let is_stopping = self.is_group && may_be_gang && !self.pods.iter().any(runs_on);
        is_stopping.then(|| Obstacle::waiting("its group waits for its earlier pods to stop"))
    }

    /// Takes back the nodes of pods that are not bound yet.
    pub(super) fn revoke(&self, cx: &mut Context, known: &Known) {
        let placed = self.pods.iter().filter(|uid| known.pods().is_tentative(uid));
        placed.filter_map(|uid| known.pod(uid)).for_each(|it| cx.note(Change::Revoked(it.clone())));
    }
}

impl Applications {
    pub(super) fn plan_regroup(&self, cx: &mut Context, id: &Key) {
        if let Some(application) = self.get(id).filter(|it| it.is_group) {
            let pods = application.pods.len().try_into().unwrap_or(u32::MAX);
            cx.after(REGROUP_DELAY + DELAY_PER_POD * pods, Timer::Regroup(id.clone()));
        }
    }

    /// Until a pod has started, the application is made anew whenever its group or its pods
    /// call for another. After that, new pods ask one by one for as long as some run.
    pub fn regroup(&mut self, cx: &mut Context, known: &Known, asks: &mut Asks, id: &Key) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        if application.state == State::Absent {
            self.to_add.insert(id.clone());
            return;
        }
        if application.has_started(known) {
            return application.set_pause(asks, application.restart_pause(known, asks));
        }
        application.set_pause(asks, None);
        let pods = application.pods(known);
        let Some(first) = application::originator(&pods) else { return };
        let now = Definition::new(known, id, first, &pods);
        let is_same = now.incomplete.is_none() && now.request == application.definition;
        let is_same_gang = || match (now.fresh_gang(known, id, first, &pods), &application.gang) {
            (Ok(Some(new)), Some(old)) => old.is_like(&new) && old.starters().is_none(),
            (new, old) => matches!((new, old), (Ok(None), None)),
        };
        match application.state {
            // It is tried again after its back-off.
            State::Refused(_) if is_same => {}
            State::Refused(_) => application.set_state(asks, State::Absent),
            // Its start is under way, which itself changes where its volumes may go.
            _ if is_same && application.pods.iter().any(|it| known.pods().is_tentative(it)) => {}
            _ if !is_same || !is_same_gang() => {
                application.revoke(cx, known);
                self.remove_from_core(cx, asks, id);
            }
            _ if application.gang.as_ref().is_some_and(Gang::is_used_up) => {
                self.place_anew(cx, known, asks, id);
            }
            _ => {}
        }
    }

    /// Its gang gives up all its nodes, and asks again after a back-off.
    pub fn place_anew(&mut self, cx: &mut Context, known: &Known, asks: &mut Asks, id: &Key) {
        self.get(id).into_iter().for_each(|application| application.revoke(cx, known));
        self.refuse(cx, asks, id, Obstacle::waiting("its gang lost a node before it could start"));
    }

    pub fn launch(&mut self, cx: &mut Context, id: &Key, starters: Vec<Key>) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        let Some(gang) = &mut application.gang else { return };
        gang.launch(starters);
        application.pods.iter().for_each(|uid| cx.note(Change::Recheck(uid.clone())));
    }
}
