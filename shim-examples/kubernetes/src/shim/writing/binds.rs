//! From the core's decision to a bound pod.

use std::collections::VecDeque;

use super::checks::check;
use super::claims::Claims;
use super::launches;
use crate::objects::{Key, Pod};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::{Event, Write};
use crate::shim::known::{Known, Stage};
use crate::shim::told::Told;

#[derive(Default)]
pub struct Binds {
    /// Pods wait for their turn here, so that each is checked just before its bind.
    queue: VecDeque<Key>,
    in_flight: usize,
    claims: Claims,
}

impl Binds {
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn claims(&self) -> &Claims {
        &self.claims
    }

    /// The pod is being bound, or has lost its node.
    pub fn forget_claims(&mut self, cx: &mut Context, uid: &Key) {
        self.claims.forget(cx, uid);
    }

    pub fn decided(&mut self, cx: &mut Context, known: &mut Known, pod: &Pod, node: &str) {
        known.place(cx, pod, Some((node, Stage::Decided)));
        self.recheck(pod.metadata.uid.clone());
    }

    pub fn recheck(&mut self, uid: Key) {
        self.queue.push_back(uid);
    }

    pub fn start(&mut self, cx: &mut Context, known: &mut Known, told: &mut Told) {
        while told.is_live()
            && self.in_flight < known.options().concurrent_binds
            && let Some(uid) = self.queue.pop_front()
        {
            self.advance(cx, known, told, &uid);
        }
    }

    /// Takes the pod's next step: its devices, its gang's record, its volumes, its gang's launch, the bind.
    fn advance(
        &mut self,
        cx: &mut Context,
        known: &mut Known,
        told: &mut Told,
        uid: &Key,
    ) -> Option<()> {
        let state = known.pods().get(uid).filter(|_| known.pods().is_tentative(uid))?;
        let (pod, node) = (known.pod(uid)?.clone(), state.node()?.to_owned());
        let checked = check(known, told, &pod, state, &node).and_then(|(steps, devices)| {
            Ok(self.claims.advance(cx, known, &pod, devices)?.then_some(steps))
        });
        let steps = match checked {
            Ok(steps) => steps?,
            Err(objection) => {
                metrics::counter!("allot_kubernetes_binds_total", "result" => "outdated")
                    .increment(1);
                give_back(cx, known, told, &pod, objection);
                return None;
            }
        };
        let (id, application) = told.applications().of_pod(uid)?;
        if application.gang().is_some_and(|gang| !gang.is_recorded()) {
            told.record_gang(cx, known, &id.clone());
        } else if steps.is_empty() && application.unlaunched_gang().is_some() {
            launches::plan_launch(cx, id);
        } else if steps.is_empty() {
            known.place(cx, &pod, Some((&node, Stage::Binding)));
            self.in_flight += 1;
            cx.write(Write::Bind { pod, node });
        } else if known.pods().stage(uid) != Some(Stage::AwaitingVolumes) {
            known.place(cx, &pod, Some((&node, Stage::AwaitingVolumes)));
            known.promise(cx, &steps);
            cx.after(known.settings().volume_timeout, Timer::Volumes(uid.clone()));
            cx.write(Write::PrepareVolumes { pod: uid.clone(), node, steps });
        }
        Some(())
    }

    /// `result` is the node that the pod is on, or why it is on none.
    pub fn ended(
        &mut self,
        cx: &mut Context,
        known: &mut Known,
        told: &mut Told,
        uid: &Key,
        result: Result<String, String>,
    ) {
        self.in_flight = self.in_flight.saturating_sub(1);
        let Some(pod) = known.pod(uid).cloned() else { return };
        match result {
            Ok(node) => {
                if known.pods().node(uid) != Some(&node) {
                    cx.note(Change::Pod(uid.clone()));
                }
                known.place(cx, &pod, Some((&node, Stage::Bound)));
                let meta = &pod.metadata;
                let message =
                    format!("Successfully assigned {}/{} to {node}", meta.namespace, meta.name);
                cx.event(Event::normal("Pod", meta, "Scheduled", message));
            }
            Err(cause) if known.pods().stage(uid) == Some(Stage::Binding) => {
                give_back(cx, known, told, &pod, cause)
            }
            Err(_) => {}
        }
    }
}

/// Takes a pod that is not bound off its node. `setback` is what failed, if anything did.
pub fn wait_again(cx: &mut Context, known: &mut Known, pod: &Pod, setback: Option<String>) {
    known.place(cx, pod, None);
    known.drop_promises(cx, pod);
    cx.note(Change::Pod(pod.metadata.uid.clone()));
    cx.note(Change::WaitsAgain(pod.metadata.uid.clone(), setback));
}

fn give_back(cx: &mut Context, known: &mut Known, told: &mut Told, pod: &Pod, why: String) {
    wait_again(cx, known, pod, Some(why.clone()));
    told.give_back(known, pod, &why);
    cx.event(Event::warning("Pod", &pod.metadata, "FailedBinding", why));
}

pub fn claims_failed(
    cx: &mut Context,
    known: &mut Known,
    told: &mut Told,
    uid: &Key,
    cause: String,
) {
    if let Some(pod) = known.pod(uid).filter(|_| known.pods().is_tentative(uid)).cloned() {
        give_back(cx, known, told, &pod, cause);
    }
}

pub fn volumes_timed_out(cx: &mut Context, known: &mut Known, told: &mut Told, uid: &Key) {
    let limit = humantime::format_duration(known.settings().volume_timeout);
    volumes_failed(cx, known, told, uid, format!("the pod's claims were not bound within {limit}"));
}

pub fn volumes_failed(
    cx: &mut Context,
    known: &mut Known,
    told: &mut Told,
    uid: &Key,
    cause: String,
) {
    if known.pods().stage(uid) == Some(Stage::AwaitingVolumes)
        && let Some(pod) = known.pod(uid).cloned()
    {
        give_back(cx, known, told, &pod, cause);
    }
}
