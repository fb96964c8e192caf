//! Applications, and how they come and go.

use std::collections::BTreeMap;

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::gangs::Gang;
use super::gate::Admission;
use super::meters::Meters;
use super::tickets::{LaneKey, TicketId};
use super::timers::Timer;
use super::{AskId, Partition, QueueId};
use crate::config::{ApplicationTags, Submission, User};
use crate::engine::collections::{Multiset, Sign, id};
use crate::engine::order::{Key, SeatId};
use crate::engine::{
    ApplicationSpec, ApplicationState, Cause, Decision, Rejection, Subject, Termination, Time,
};
use crate::resource::{Name, Quantities, Total};

id!(AppId);

/// How many finished applications are remembered, to be shown.
const FINISHED_KEPT: usize = 1000;

pub(super) type History = SmallVec<[(Time, ApplicationState); 3]>;

pub(super) struct Application {
    pub spec: Box<ApplicationSpec>,
    pub user: User,
    pub group: Option<Name>,
    pub queue: QueueId,
    pub seat: SeatId,
    pub sequence: u64,
    /// Those of its queues from the leaf up, then those of its limits.
    pub meters: Meters,
    pub state: ApplicationState,
    pub history: History,
    /// Why it is failing.
    pub cause: Name,
    pub submitted: Time,
    pub age: Time,
    /// When its run time is up.
    pub deadline: Option<Time>,

    /// Its asks and allocations, by the hash of their key.
    pub asks: HashTable<AskId>,
    pub lanes: BTreeMap<LaneKey, TicketId>,
    /// The ticket for asks that must be placed together.
    pub whole: Option<TicketId>,
    /// Whether its lanes are in line.
    pub open: bool,
    /// `None` without a minimum, or once it has been met.
    pub admission: Option<Box<Admission>>,
    pub gang: Option<Box<Gang>>,

    pub allocated: Total,
    pub pending: Total,
    pub priorities: Multiset<i32>,
    pub pending_asks: u64,
    pub allocations: u64,
    pub placeholders: u64,
    /// Asks and allocations whose release the shim has yet to confirm.
    pub unconfirmed: u64,
    pub has_slot: bool,
    pub waited_for_slot: bool,
    pub stale: bool,
    pub unsettled: bool,
}

pub(super) struct Finished {
    pub spec: Box<ApplicationSpec>,
    pub queue: Name,
    pub submitted: Time,
    pub history: History,
    pub message: Name,
}

impl Application {
    pub fn minimum(&self) -> &Quantities {
        self.spec.minimum()
    }
}

impl ApplicationSpec {
    pub(super) fn is_gang(&self) -> bool {
        self.placeholder_ask.iter().any(|(_, amount)| amount != 0)
    }

    pub(super) fn minimum(&self) -> &Quantities {
        if self.is_gang() { &self.placeholder_ask } else { &self.min_resources }
    }
}

impl Partition {
    pub fn add_application(&mut self, spec: Box<ApplicationSpec>) {
        let id = spec.id.clone();
        if let Some(&known) = self.app_ids.get(&id) {
            return self.repeat_application(known, &spec);
        }
        match self.place_application(&spec) {
            Ok((queue, user, tags)) => {
                self.decide(Decision::ApplicationAccepted { id });
                self.accept_application(spec, queue, user, &tags);
            }
            Err(rejection) => {
                let history = History::from_slice(&[(self.now(), ApplicationState::Rejected)]);
                let (queue, message) = (spec.queue.clone(), rejection.message.as_str().into());
                self.remember(Finished { spec, queue, submitted: self.now(), history, message });
                self.decide(Decision::ApplicationRejected { id, rejection });
            }
        }
    }

    fn repeat_application(&mut self, known: AppId, spec: &ApplicationSpec) {
        let (id, app) = (spec.id.clone(), &self.apps[known]);
        if *app.spec != (ApplicationSpec { partition: app.spec.partition.clone(), ..spec.clone() })
        {
            let message = format!("a different application already has the id {id:?}");
            return self.decide(Decision::ApplicationRejected {
                id,
                rejection: Rejection::new(Cause::Duplicate, message),
            });
        }
        if app.state == ApplicationState::Completing {
            // Asks are likely to follow, and must not find it gone.
            self.start_completing(known);
        }
        self.decide(Decision::ApplicationAccepted { id });
    }

    fn place_application(
        &mut self,
        spec: &ApplicationSpec,
    ) -> Result<(QueueId, User, ApplicationTags), Rejection> {
        let invalid = |message: &str| Err(Rejection::new(Cause::Invalid, message));
        if spec.id.is_empty() {
            return invalid("the application id is empty");
        }
        self.check_not_draining()?;
        self.check_count("applications", self.apps.len(), self.shared.limits.applications)?;
        self.check_quantities("placeholderAsk", &spec.placeholder_ask)?;
        self.check_quantities("minResources", &spec.min_resources)?;
        if spec
            .gang_topology
            .as_ref()
            .is_some_and(|topology| topology.label_key.is_empty() || !spec.is_gang())
        {
            return invalid("gangTopology needs a labelKey and a placeholderAsk");
        }

        let tags = ApplicationTags::read(&spec.tags);
        let user = match spec.user.name.as_str() {
            "" if tags.forced => User { name: "nobody".into(), groups: vec!["nogroup".into()] },
            "" => return invalid("the user is empty: set ugi.user"),
            name if name.contains(char::is_control) => {
                return invalid("the user name has a control character");
            }
            _ => self.known_groups.resolve(&spec.user, self.shared.now),
        };
        let submission = Submission { queue: &spec.queue, user: &user, tags: &spec.tags };
        let placed = self.placement.place(&submission, self);
        let path = placed.map_err(|error| Rejection::new(Cause::Placement, error.to_string()))?;
        let queue = self.leaf_at(&path)?;
        self.apply_quota_tags(queue, &tags)?;
        if spec.is_gang() && !tags.forced {
            self.check_gang(queue, &spec.placeholder_ask)?;
        }
        Ok((queue, user, tags))
    }

    fn accept_application(
        &mut self,
        spec: Box<ApplicationSpec>,
        queue: QueueId,
        user: User,
        tags: &ApplicationTags,
    ) {
        let now = self.now();
        let minimum = self.cluster.kinds.size(spec.minimum());
        let age = tags.created.map(|created| now.since(Time::from_unix_seconds(created)));
        let app = Application {
            user,
            group: None,
            queue,
            seat: self.ranking.add(Some(self.queues[queue].seat), Key::default()),
            sequence: self.next_sequence(),
            meters: self.path(queue).map(|(_, queue)| queue.meter).collect(),
            state: ApplicationState::New,
            history: History::from_slice(&[(now, ApplicationState::New)]),
            cause: Name::default(),
            submitted: now,
            age: now,
            deadline: None,
            asks: HashTable::new(),
            lanes: BTreeMap::new(),
            whole: None,
            open: minimum.is_empty(),
            admission: None,
            gang: spec
                .is_gang()
                .then(|| Box::new(Gang::new(minimum.clone(), age.unwrap_or_default()))),
            allocated: Total::default(),
            pending: Total::default(),
            priorities: Multiset::default(),
            pending_asks: 0,
            allocations: 0,
            placeholders: 0,
            unconfirmed: 0,
            has_slot: false,
            waited_for_slot: false,
            stale: false,
            unsettled: false,
            spec,
        };
        let name = app.spec.id.clone();
        let id = self.apps.insert(app);
        self.places.mark_application(&name);
        self.app_ids.insert(name, id);
        self.queues[queue].apps.insert(id);
        self.count_state(id, Sign::Plus);
        self.attach_limits(id);
        self.arrive_at_gate(id, minimum);
    }

    pub fn remove_application(&mut self, name: Name) {
        let Some(&id) = self.app_ids.get(&name) else {
            // Removing what has just gone is a repeat, not a mistake.
            if !self.finished.iter().rev().any(|finished| finished.spec.id == name) {
                let rejection = Rejection::new(
                    Cause::UnknownApplication,
                    format!("no application {name:?} to remove"),
                );
                self.decide(Decision::ApplicationRejected { id: name, rejection });
            }
            return;
        };
        let message = Name::new_static("the application was removed");
        for ask in self.asks_of(id) {
            if self.asks[ask].node().is_some() {
                self.announce_release(ask, Termination::Stopped, message.clone());
            }
            self.delete_ask(ask);
        }
        let was_failing = self.apps[id].state == ApplicationState::Failing;
        self.note_state(
            id,
            if was_failing { ApplicationState::Failed } else { ApplicationState::Completed },
        );
        self.drop_application(id, message);
    }

    /// It must be in a final state, with no ask left.
    pub(super) fn drop_application(&mut self, id: AppId, message: Name) {
        self.remove_places_of(id);
        self.leave_gate(id);
        self.drop_whole(id);
        self.review_slot(id);
        self.detach_limits(id);
        self.count_state(id, Sign::Minus);
        for timer in [Timer::Complete, Timer::Gang, Timer::RunTime] {
            self.timers.cancel(timer(id));
        }
        let Application { spec, queue, seat, state, history, submitted, deadline, .. } =
            self.apps.remove(id);
        self.app_ids.remove(&spec.id);
        self.ranking.remove(seat);
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, id));
        }
        let leaf = &mut self.queues[queue];
        leaf.apps.remove(&id);
        match state {
            ApplicationState::Failed => leaf.counters.failed_applications += 1,
            _ => leaf.counters.completed_applications += 1,
        }
        let path = leaf.path.clone();
        self.remember(Finished { spec, queue: path, submitted, history, message });
        self.drop_queue_when_idle(queue);
    }

    fn remember(&mut self, finished: Finished) {
        if self.finished.len() == FINISHED_KEPT {
            self.finished.pop_front();
        }
        self.finished.push_back(finished);
    }

    pub(super) fn apps_by_age(&self) -> Vec<AppId> {
        let mut apps = self.apps.ids();
        apps.sort_by_key(|id| self.apps[*id].sequence);
        apps
    }

    pub(super) fn app_subject(&self, id: AppId) -> Subject {
        let app = &self.apps[id];
        Subject { application: app.spec.id.clone(), ..self.queues[app.queue].subject() }
    }
}
