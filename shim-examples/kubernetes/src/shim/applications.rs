//! Applications: which pods they have, and whether the core knows them.

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;

use super::gangs::Gang;
use super::session::REQUEST_BYTES;
use super::{Effect, Event, Request, Shim, Timer, back_off};
use crate::objects::{Key, Pod, qualified};
use crate::proto::si::{self, AddApplicationRequest};
use crate::translate::{Hold, application, gang, rollout};

#[derive(Default)]
pub struct Application {
    namespace: String,
    pub state: State,
    pub pods: BTreeSet<Key>,
    pub originator: Key,
    pub gang: Option<Gang>,
    /// One that never had an ask would never complete.
    pub has_asked: bool,
    /// What it was added as, gang aside.
    definition: AddApplicationRequest,
    failures: u32,
}

#[derive(Default, PartialEq)]
pub enum State {
    #[default]
    Absent,
    Adding,
    Accepted,
    Refused(Hold),
}

impl Shim {
    /// A pod that has a node stays in the application that it is in, unless it is to be rolled.
    pub(super) fn join_application(&mut self, pod: &Pod) -> Key {
        let uid = &pod.metadata.uid;
        let entry = self.pods.get(uid);
        let current = entry.and_then(|it| it.application.clone());
        let placed = entry.is_some_and(|it| it.placement.is_some());
        let rolled = entry.and_then(|it| it.instance.clone()).map(|(id, _)| id);
        let kept = current.clone().filter(|_| placed);
        let id = rolled.or(kept).unwrap_or_else(|| self.application_id(pod));
        if current.as_ref() != Some(&id) {
            self.leave_application(uid);
            if self.is_left_over(&id, pod) {
                self.drop_application(&id);
            }
            let namespace = pod.metadata.namespace.clone();
            let fresh = || Application { namespace, ..Application::default() };
            self.applications.entry(id.clone()).or_insert_with(fresh).pods.insert(uid.clone());
            if let Some(entry) = self.pods.get_mut(uid) {
                entry.application = Some(id.clone());
            }
        }
        if self.applications.get(&id).is_some_and(|it| it.state == State::Absent) {
            self.session.applications_to_add.insert(id.clone());
        }
        id
    }

    /// No pod joins another namespace's application, whose queue and user are not its own.
    fn application_id(&self, pod: &Pod) -> Key {
        let namespace = &pod.metadata.namespace;
        let is_foreign = |id: &str| self.applications.get(id).map(|it| it.namespace != *namespace);
        let plain = application::id(pod, &self.config.settings, self.options.trust_user_info);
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

    /// Whether the id belongs to earlier work that the core has yet to complete.
    fn is_left_over(&self, id: &str, pod: &Pod) -> bool {
        let empty = self.applications.get(id).filter(|it| it.pods.is_empty());
        empty.is_some_and(|old| {
            let new = application::definition(
                id,
                pod,
                &self.cluster,
                self.options.trust_user_info,
                &mut Vec::new(),
            );
            old.gang.is_some()
                || pod.metadata.annotation(gang::TASK_GROUPS).is_some()
                || new != old.definition
        })
    }

    pub(super) fn leave_application(&mut self, uid: &Key) {
        let Some(id) = self.pods.get_mut(uid).and_then(|it| it.application.take()) else { return };
        let Some(application) = self.applications.get_mut(&id) else { return };
        application.pods.remove(uid);
        let completes_itself = application.state == State::Accepted
            && application.has_asked
            && application.gang.as_ref().is_none_or(Gang::is_spent);
        if application.pods.is_empty() && !completes_itself {
            self.drop_application(&id);
        } else {
            self.gang_changed(&id);
        }
    }

    fn drop_application(&mut self, id: &Key) {
        self.remove_from_core(id);
        self.applications.remove(id);
        self.timers.cancel(Timer::RetryApplication(id.clone()));
    }

    fn remove_from_core(&mut self, id: &Key) {
        let state = self.applications.get(id).map(|it| &it.state);
        if matches!(state, Some(State::Adding | State::Accepted)) {
            self.session.applications_to_remove.insert(id.clone());
            self.session.placeholders.retain(|it| *it.application_id != **id);
            self.application_ended(id);
        }
    }

    /// The core holds nothing of it any more.
    fn application_ended(&mut self, id: &Key) {
        let Some(application) = self.applications.get_mut(id) else { return };
        (application.state, application.gang) = (State::Absent, None);
        for uid in &application.pods {
            if let Some(entry) = self.pods.get_mut(uid)
                && entry.sent.as_ref().is_none_or(|sent| *sent.application == **id)
            {
                entry.forget_core();
            }
            self.session.touch_pod(uid);
            self.to_bind.push_back(uid.clone());
        }
        if application.pods.is_empty() {
            self.applications.remove(id);
        }
    }

    pub(super) fn forget_applications(&mut self) {
        self.applications.retain(|_, application| {
            application.state = State::Absent;
            !application.pods.is_empty()
        });
    }

    pub(super) fn application_request(&mut self) -> Option<Request> {
        let mut request = si::ApplicationRequest::default();
        let mut bytes = 0;
        while bytes < REQUEST_BYTES
            && let Some(id) = self.session.applications_to_remove.pop_first()
        {
            bytes += id.len();
            let application_id = id.to_string();
            request
                .remove
                .push(si::RemoveApplicationRequest { application_id, ..Default::default() });
        }
        // An id may be used again, so its removal goes in a request before.
        while request.remove.is_empty()
            && bytes < REQUEST_BYTES
            && let Some(id) = self.session.applications_to_add.pop_first()
        {
            match self.define(&id) {
                Ok(new) => {
                    bytes += new.as_ref().map_or(0, Message::encoded_len);
                    request.new.extend(new);
                }
                Err(hold) => self.refuse_application(&id, hold),
            }
        }
        (request != si::ApplicationRequest::default()).then_some(Request::Applications(request))
    }

    /// The oldest pod defines it, or the oldest that declares a gang.
    fn define(&mut self, id: &Key) -> Result<Option<AddApplicationRequest>, Hold> {
        let pods = self.pods_of(id);
        let absent = self.applications.get(id).is_some_and(|it| it.state == State::Absent);
        let Some(first) = originator(&pods).filter(|_| absent) else { return Ok(None) };
        let mut ignored = Vec::new();
        let definition = application::definition(
            id,
            first,
            &self.cluster,
            self.options.trust_user_info,
            &mut ignored,
        );
        let running = pods.iter().any(|pod| self.is_started(pod));
        let mut request = definition.clone();
        if running {
            request.tags.insert("application.create.force".to_owned(), "true".to_owned());
        }
        self.define_gang(id, first, &pods, &mut request, &mut ignored)?;
        // A replay or a retry would only say it again.
        if !running
            && self.applications.get(id).is_some_and(|it| it.failures == 0)
            && !ignored.is_empty()
        {
            let event =
                Event::warning("Pod", &first.metadata, "IgnoredAnnotation", ignored.join("; "));
            self.effects.push(Effect::Event(event));
        }
        if let Some(application) = self.applications.get_mut(id) {
            application.state = State::Adding;
            application.definition = definition;
            application.originator = first.metadata.uid.clone();
            application.has_asked = false;
        }
        Ok(Some(request))
    }

    pub(super) fn pods_of(&self, id: &str) -> Vec<Arc<Pod>> {
        let uids = self.applications.get(id).into_iter().flat_map(|it| &it.pods);
        uids.filter_map(|uid| self.cluster.pods.get(uid)).cloned().collect()
    }

    pub(super) fn application_news(&mut self, news: si::ApplicationResponse) {
        let with_state = |shim: &Self, id: &str, state: State| {
            let (id, application) = shim.applications.get_key_value(id)?;
            (application.state == state).then(|| id.clone())
        };
        for update in news.updated {
            if ["Completed", "Failed"].contains(&update.state.as_str())
                && let Some(id) = with_state(self, &update.application_id, State::Accepted)
            {
                self.application_ended(&id);
            }
        }
        for accepted in news.accepted {
            if let Some(id) = with_state(self, &accepted.application_id, State::Adding) {
                self.set_state(&id, State::Accepted);
                self.send_placeholders(&id);
            }
        }
        for si::RejectedApplication { application_id, reason } in news.rejected {
            if let Some(id) = with_state(self, &application_id, State::Adding) {
                self.set_state(&id, State::Absent);
                let message = format!("application {id} was rejected: {reason}");
                self.refuse_application(&id, Hold::rejected(message));
            }
        }
    }

    fn set_state(&mut self, id: &str, state: State) {
        if let Some(application) = self.applications.get_mut(id) {
            application.state = state;
            self.session.touch_pods(&application.pods);
        }
    }

    /// Its pods stay pending, since a new queue file or an edited annotation may cure it.
    pub(super) fn refuse_application(&mut self, id: &Key, hold: Hold) {
        self.remove_from_core(id);
        self.set_state(id, State::Refused(hold));
        let Some(application) = self.applications.get_mut(id) else { return };
        application.gang = None;
        application.failures = application.failures.saturating_add(1);
        let delay = back_off(application.failures);
        self.after(delay, Timer::RetryApplication(id.clone()));
    }

    pub(super) fn retry_application(&mut self, id: &Key) {
        if self.applications.get(id).is_some_and(|it| matches!(it.state, State::Refused(_))) {
            self.set_state(id, State::Absent);
        }
    }
}

pub fn originator(pods: &[Arc<Pod>]) -> Option<&Arc<Pod>> {
    pods.iter().min_by_key(|pod| {
        let meta = &pod.metadata;
        let declares = meta.annotation(gang::TASK_GROUPS).is_some();
        (!declares, super::gangs::record_on(pod).is_none(), meta.created(), &meta.name)
    })
}
