//! Applications: which pods they have, whether the core has them, and their stream.

mod groups;
mod placeholders;
mod starts;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use prost::Message;

pub use self::starts::PATIENCE;
use super::asks::Asks;
use super::definition::Definition;
use super::gang::Gang;
use super::nodes::Nodes;
use super::wire::REQUEST_BYTES;
use crate::objects::{Key, Pod, qualified};
use crate::proto::si::{self, AddApplicationRequest, Allocation};
use crate::shim::context::{Change, Context, Timer};
use crate::shim::effects::Event;
use crate::shim::known::Known;
use crate::translate::application::{self, Id};
use crate::translate::{Obstacle, gang, rollout};

/// Where an application stands with the core.
#[derive(Default, PartialEq)]
pub enum State {
    #[default]
    Absent,
    Adding,
    Accepted,
    /// By the core, or by us. It is tried again after a back-off.
    Refused(Obstacle),
}

#[derive(Default)]
pub struct Application {
    namespace: String,
    state: State,
    pods: BTreeSet<Key>,
    /// For one that is named after its pods' owner: their queue and user.
    submitter: Option<String>,
    /// The pod that defined it.
    originator: Key,
    gang: Option<Gang>,
    /// The core never completes an application that has had no ask.
    has_asked: bool,
    /// What it was added as, gang aside.
    definition: AddApplicationRequest,
    failures: u32,
    /// Its pods name a group, so they decide what it is, and it can change with them.
    is_group: bool,
    pause: Option<Obstacle>,
    /// Pods that may not ask before the next `regroup` has seen them.
    newcomers: BTreeSet<Key>,
}

impl Application {
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn gang(&self) -> Option<&Gang> {
        self.gang.as_ref()
    }

    /// An originator is preempted last, which the oldest of a workload's equal pods must not be.
    pub fn is_originator(&self, uid: &Key) -> bool {
        self.submitter.is_none() && self.originator == *uid
    }

    pub fn pods(&self, known: &Known) -> Vec<Arc<Pod>> {
        self.pods.iter().filter_map(|uid| known.pod(uid)).cloned().collect()
    }

    fn has_started(&self, known: &Known) -> bool {
        self.pods.iter().any(|uid| known.pods().is_started(uid))
    }

    fn set_state(&mut self, asks: &mut Asks, state: State) {
        self.state = state;
        self.pods.iter().for_each(|uid| asks.touch(uid));
    }
}

#[derive(Default)]
pub struct Applications {
    by_id: HashMap<Key, Application>,
    /// The id of each pod's application.
    ids: HashMap<Key, Key>,
    to_add: BTreeSet<Key>,
    to_remove: BTreeSet<Key>,
    /// Those of accepted gangs that have yet to be sent.
    placeholders: VecDeque<Allocation>,
}

impl Applications {
    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: &str) -> Option<&Application> {
        self.by_id.get(id)
    }

    /// The pod's application, with its id.
    pub fn of_pod(&self, uid: &str) -> Option<(&Key, &Application)> {
        self.by_id.get_key_value(self.ids.get(uid)?)
    }

    // ---- Pods

    /// `rolled` is the application of the pod's StatefulSet, if we roll that. Otherwise a
    /// pod that has a node stays in the application that it is in.
    pub(super) fn join(
        &mut self,
        cx: &mut Context,
        known: &Known,
        asks: &mut Asks,
        pod: &Pod,
        rolled: Option<Key>,
    ) -> Key {
        let uid = &pod.metadata.uid;
        let current = self.ids.get(uid).cloned();
        let kept = current.clone().filter(|_| known.pods().node(uid).is_some());
        let (id, submitter) =
            rolled.or(kept).map_or_else(|| self.id_for(known, pod), |id| (id, None));
        if current.as_ref() != Some(&id) {
            self.leave(cx, asks, uid);
            if self.is_left_over(known, &id, pod) {
                self.delete(cx, asks, &id);
            }
            let namespace = pod.metadata.namespace.clone();
            let fresh = || Application { namespace, ..Application::default() };
            let application = self.by_id.entry(id.clone()).or_insert_with(fresh);
            if application.pods.is_empty() {
                application.submitter = submitter;
            }
            application.pods.insert(uid.clone());
            if known.is_grouped(pod) {
                application.is_group = true;
                application.newcomers.insert(uid.clone());
            }
            self.ids.insert(uid.clone(), id.clone());
        }
        // A group that lacks pods is not looked at again for each one that comes.
        let is_due = |it: &Application| it.pause.is_none() || known.pods().node(uid).is_some();
        if self.get(&id).is_some_and(|it| it.state == State::Absent && is_due(it)) {
            self.to_add.insert(id.clone());
        } else {
            self.plan_regroup(cx, &id);
        }
        id
    }

    /// With the `submitter` of a workload.
    fn id_for(&self, known: &Known, pod: &Pod) -> (Key, Option<String>) {
        let (namespace, trust) = (&pod.metadata.namespace, known.options().trust_user_info);
        match application::id(pod, known.cluster(), known.settings(), trust) {
            Id::Exact(id) => (self.id_within(namespace, id), None),
            Id::Workload { name, submitter } => {
                let apart = self.id_within(namespace, format!("{name}{submitter}"));
                let shared = self.id_within(namespace, name);
                let in_use = |id| self.get(id).filter(|it| !it.pods.is_empty());
                let is_apart = in_use(&apart).is_some()
                    || in_use(&shared).is_some_and(|it| it.submitter.as_ref() != Some(&submitter));
                (if is_apart { apart } else { shared }, Some(submitter))
            }
        }
    }

    /// No pod joins another namespace's application, whose queue and user are not its own.
    fn id_within(&self, namespace: &str, plain: String) -> Key {
        let is_foreign = |id: &str| self.get(id).map(|it| it.namespace != namespace);
        let mut id = qualified(namespace, &plain);
        let is_free = is_foreign(&plain) != Some(true) && !plain.starts_with(rollout::PREFIX);
        if is_foreign(&id) != Some(false) && is_free {
            return plain.into();
        }
        while is_foreign(&id) == Some(true) {
            id = qualified(namespace, &id);
        }
        id.into()
    }

    /// Whether the id belongs to earlier, different work that the core has yet to complete.
    fn is_left_over(&self, known: &Known, id: &str, pod: &Pod) -> bool {
        self.get(id).filter(|it| it.pods.is_empty()).is_some_and(|old| {
            old.gang.is_some()
                || old.is_group
                || gang::is_declared(pod)
                || known.is_grouped(pod)
                || Definition::new(known, id, pod, &[]).request != old.definition
        })
    }

    pub(super) fn leave(&mut self, cx: &mut Context, asks: &mut Asks, uid: &Key) {
        let Some(id) = self.ids.remove(uid) else { return };
        let Some(application) = self.by_id.get_mut(&id) else { return };
        application.pods.remove(uid);
        application.newcomers.remove(uid);
        let completes_itself = application.state == State::Accepted
            && application.has_asked
            && !application.gang.as_ref().is_some_and(Gang::has_placeholders);
        if application.pods.is_empty() && !completes_itself {
            self.delete(cx, asks, &id);
        } else {
            self.plan_record(cx, &id);
            self.plan_regroup(cx, &id);
        }
    }

    /// An ask or allocation of the application has been sent.
    pub(super) fn asked(&mut self, id: &str) {
        if let Some(application) = self.by_id.get_mut(id) {
            application.has_asked = true;
        }
    }

    // ---- Life cycle

    fn delete(&mut self, cx: &mut Context, asks: &mut Asks, id: &Key) {
        self.remove_from_core(cx, asks, id);
        self.by_id.remove(id);
        cx.cancel(Timer::RetryApplication(id.clone()));
    }

    fn remove_from_core(&mut self, cx: &mut Context, asks: &mut Asks, id: &Key) {
        if matches!(self.get(id).map(Application::state), Some(State::Adding | State::Accepted)) {
            self.to_remove.insert(id.clone());
            self.placeholders.retain(|it| *it.application_id != **id);
            self.ended(cx, asks, id);
        }
    }

    /// The core holds nothing of it any more.
    fn ended(&mut self, cx: &mut Context, asks: &mut Asks, id: &Key) {
        let Some(application) = self.by_id.get_mut(id) else { return };
        (application.state, application.gang) = (State::Absent, None);
        for uid in &application.pods {
            asks.application_ended(uid, id);
            cx.note(Change::Recheck(uid.clone()));
        }
        if application.pods.is_empty() {
            self.by_id.remove(id);
        }
    }

    /// Its pods stay pending, since a new queue file or an edited annotation may cure it.
    fn refuse(&mut self, cx: &mut Context, asks: &mut Asks, id: &Key, obstacle: Obstacle) {
        self.remove_from_core(cx, asks, id);
        let Some(application) = self.by_id.get_mut(id) else { return };
        application.set_state(asks, State::Refused(obstacle));
        application.gang = None;
        application.failures = application.failures.saturating_add(1);
        cx.back_off(application.failures, Timer::RetryApplication(id.clone()));
    }

    pub(super) fn retry(&mut self, asks: &mut Asks, id: &str) {
        if let Some(application) =
            self.by_id.get_mut(id).filter(|it| matches!(it.state, State::Refused(_)))
        {
            application.set_state(asks, State::Absent);
        }
    }

    pub(super) fn retry_all(&mut self, asks: &mut Asks) {
        let refused = self.by_id.values_mut().filter(|it| matches!(it.state, State::Refused(_)));
        refused.for_each(|application| application.set_state(asks, State::Absent));
    }

    /// The core has forgotten everything. Gangs keep the nodes of their placeholders.
    pub(super) fn reset(&mut self) {
        (self.to_add, self.to_remove, self.placeholders) = Default::default();
        self.by_id.retain(|_, application| {
            application.state = State::Absent;
            !application.pods.is_empty()
        });
    }

    // ---- The stream

    pub(super) fn request(
        &mut self,
        cx: &mut Context,
        known: &Known,
        nodes: &Nodes,
        asks: &mut Asks,
    ) -> Option<si::ApplicationRequest> {
        let mut request = si::ApplicationRequest::default();
        let mut bytes = 0;
        while bytes < REQUEST_BYTES
            && let Some(id) = self.to_remove.pop_first()
        {
            bytes += id.len();
            let application_id = id.to_string();
            request
                .remove
                .push(si::RemoveApplicationRequest { application_id, ..Default::default() });
        }
        // An id may be used again, so its removal goes in an earlier request.
        while request.remove.is_empty()
            && bytes < REQUEST_BYTES
            && let Some(id) = self.to_add.pop_first()
        {
            match self.define(cx, known, nodes, asks, &id) {
                Ok(new) => {
                    bytes += new.as_ref().map_or(0, Message::encoded_len);
                    request.new.extend(new);
                }
                Err(obstacle) => self.refuse(cx, asks, &id, obstacle),
            }
        }
        (request != si::ApplicationRequest::default()).then_some(request)
    }

    /// The request that adds the application, unless the core has it or it lacks pods.
    fn define(
        &mut self,
        cx: &mut Context,
        known: &Known,
        nodes: &Nodes,
        asks: &mut Asks,
        id: &Key,
    ) -> Result<Option<AddApplicationRequest>, Obstacle> {
        let Some(application) = self.by_id.get_mut(id).filter(|it| it.state == State::Absent)
        else {
            return Ok(None);
        };
        let pods = application.pods(known);
        let Some(first) = application::originator(&pods) else { return Ok(None) };
        let definition = Definition::new(known, id, first, &pods);
        application.definition = definition.request.clone();
        let mut request = definition.request.clone();
        if application.has_started(known) {
            request.tags.insert("application.create.force".to_owned(), "true".to_owned());
            application.gang = application
                .gang
                .take()
                .or_else(|| definition.restored_gang(known, id, first, &pods));
            application.set_pause(asks, application.restart_pause(known, asks));
        } else {
            let is_complete = definition.incomplete.is_none();
            application.set_pause(asks, definition.incomplete.clone());
            application.gang =
                if is_complete { definition.fresh_gang(known, id, first, &pods)? } else { None };
            // A gang of which nothing has started is placed anew, and whole.
            if application.gang.is_some() || !is_complete {
                application.revoke(cx, known);
            }
            if !is_complete {
                return Ok(None);
            }
            // A retry would only say it again.
            if application.failures == 0 && !definition.ignored.is_empty() {
                cx.event(Event::warning(
                    "Pod",
                    &first.metadata,
                    "IgnoredAnnotation",
                    definition.ignored.join("; "),
                ));
            }
        }
        if let Some(gang) = &mut application.gang {
            let mut started = pods.iter().filter(|it| known.pods().is_started(&it.metadata.uid));
            let has_running_member = started.any(|pod| gang.group_of(pod).is_some());
            gang.define(&mut request, has_running_member, |node| nodes.has(node));
        }
        application.state = State::Adding;
        application.originator = first.metadata.uid.clone();
        application.has_asked = false;
        Ok(Some(request))
    }

    pub(super) fn receive(
        &mut self,
        cx: &mut Context,
        asks: &mut Asks,
        news: si::ApplicationResponse,
    ) {
        let is_in = |all: &Self, id: &str, state| all.get(id).is_some_and(|it| it.state == state);
        for update in news.updated {
            let id = update.application_id;
            if ["Completed", "Failed"].contains(&update.state.as_str())
                && is_in(self, &id, State::Accepted)
            {
                self.ended(cx, asks, &id.into());
            }
        }
        for accepted in news.accepted {
            let application = self.by_id.get_mut(accepted.application_id.as_str());
            if let Some(application) = application.filter(|it| it.state == State::Adding) {
                application.set_state(asks, State::Accepted);
                self.placeholders.extend(application.gang.iter().flat_map(Gang::allocations));
                self.plan_undo(cx, &accepted.application_id.into());
            }
        }
        for si::RejectedApplication { application_id: id, reason } in news.rejected {
            if let Some(application) =
                self.by_id.get_mut(id.as_str()).filter(|it| it.state == State::Adding)
            {
                application.state = State::Absent;
                let message = format!("application {id} was rejected: {reason}");
                self.refuse(cx, asks, &id.into(), Obstacle::rejected(message));
            }
        }
    }
}
