//! Applications that are made anew from their pods: a group whenever they change, and any
//! gang once it has lost its start or has been evicted.

use std::time::Duration;

use super::{Application, Applications, State};
use crate::objects::Key;
use crate::shim::context::{Change, Context, Timer};
use crate::shim::known::Known;
use crate::shim::told::asks::Asks;
use crate::shim::told::definition::Definition;
use crate::shim::told::gang::Gang;
use crate::translate::{Obstacle, application, gang};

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

    fn follows_its_pods(&self) -> bool {
        self.is_group || self.pause.is_some() || self.gang().is_some_and(Gang::has_vacant_seat)
    }

    pub(super) fn set_pause(&mut self, asks: &mut Asks, pause: Option<Obstacle>) {
        let newcomers = std::mem::take(&mut self.newcomers);
        let concerned = if self.pause == pause { &newcomers } else { &self.pods };
        concerned.iter().for_each(|uid| asks.touch(uid));
        self.pause = pause;
    }

    /// While all its started pods are stopping, new ones wait to start as a gang again.
    pub(super) fn restart_pause(&self, known: &Known, asks: &Asks) -> Option<Obstacle> {
        let runs_on = |uid: &Key| known.runs_on(uid) && !asks.is_victim(uid);
        // A Job may also come back as a gang, under the name that it had as none.
        let may_be_gang = self.gang.is_some() || (self.is_group && self.submitter.is_some());
        let is_stopping = may_be_gang && !self.pods.iter().any(runs_on);
        is_stopping.then(|| Obstacle::waiting("its gang waits for its earlier pods to stop"))
    }

    /// Takes back the nodes of pods that are not bound yet.
    pub(super) fn revoke(&self, cx: &mut Context, known: &Known) {
        let placed = self.pods.iter().filter(|uid| known.pods().is_tentative(uid));
        placed.filter_map(|uid| known.pod(uid)).for_each(|it| cx.note(Change::Revoked(it.clone())));
    }
}

impl Applications {
    pub(super) fn plan_regroup(&self, cx: &mut Context, id: &Key) {
        if self.get(id).is_some_and(Application::follows_its_pods) {
            self.regroup_soon(cx, id);
        }
    }

    pub(super) fn regroup_soon(&self, cx: &mut Context, id: &Key) {
        if let Some(application) = self.get(id) {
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
        let pods = application.pods(known);
        let Some(first) = application::originator(&pods) else { return };
        if application.gang.is_some() && !application.is_group && !gang::is_declared(first) {
            let pause = Obstacle::waiting("its gang waits for a pod that declares its task groups");
            return application.set_pause(asks, Some(pause));
        }
        application.set_pause(asks, None);
        let now = Definition::new(known, id, first, &pods);
        let is_same = now.incomplete.is_none() && now.request == application.definition;
        let is_same_gang = || match (now.fresh_gang(known, id, first, &pods), &application.gang) {
            (Ok(Some(new)), Some(old)) => old.is_like(&new) && !old.is_launched(),
            (new, old) => matches!((new, old), (Ok(None), None)),
        };
        match application.state {
            // It is tried again after its back-off.
            State::Refused(_) if is_same => {}
            State::Refused(_) => application.set_state(asks, State::Absent),
            _ if application.gang().is_some_and(Gang::has_vacant_seat) => {
                self.place_anew(cx, known, asks, id);
            }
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
    pub(super) fn place_anew(
        &mut self,
        cx: &mut Context,
        known: &Known,
        asks: &mut Asks,
        id: &Key,
    ) {
        self.get(id).into_iter().for_each(|application| application.revoke(cx, known));
        self.refuse(cx, asks, id, Obstacle::waiting("its gang lost a node before it could start"));
    }
}
