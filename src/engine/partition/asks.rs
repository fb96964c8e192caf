//! Asks and allocations, and how they arrive and change.

use std::hash::BuildHasher;
use std::sync::Arc;

use super::Partition;
use super::applications::AppId;
use super::tickets::TicketId;
use crate::engine::cluster::{NodeId, ShapeId};
use crate::engine::collections::{Sign, id};
use crate::engine::{
    ApplicationState, AskDetails, AskFlags, AskSpec, Cause, Decision, REQUIRED_NODE_TAG, Rejection,
    Subject, Termination, Time,
};
use crate::resource::{Name, Quantities};

id!(AskId);

/// An ask, which stays the same record once it is allocated.
pub(super) struct Ask {
    pub key: Name,
    pub app: AppId,
    pub shape: ShapeId,
    pub priority: i32,
    pub created: Time,
    pub arrived: Time,
    pub sequence: u64,
    pub flags: AskFlags,
    pub marks: AskMarks,
    pub details: Option<Arc<AskDetails>>,
    pub state: AskState,
}

#[derive(Clone, Copy, Default)]
pub(super) struct AskMarks {
    /// It stands for a lost member of a gang, and goes ahead of other work.
    pub urgent: bool,
    /// A placeholder that was put back in line under its old key.
    pub requeued: bool,
    /// Its node was lost, and the shim may yet send that release back.
    pub expects_echo: bool,
    pub failed_binds: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AskState {
    /// Between two of the states below.
    Loose,
    Queued(TicketId),
    /// A real ask whose task group has placeholders to come or to go.
    AwaitingPlaceholder,
    Replacing(AskId),
    BackingOff,
    /// Released by the scheduler before it was allocated, and not yet confirmed.
    Withdrawn,
    Placed(Placement),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Placement {
    pub node: NodeId,
    /// Its place among the node's residents.
    pub resident: u32,
    pub since: Time,
    pub releasing: Option<Termination>,
}

/// Among asks of one priority, lower goes first.
pub(super) type AskOrder = (Time, u64, AskId);

impl Ask {
    pub fn placement(&self) -> Option<Placement> {
        match self.state {
            AskState::Placed(placement) => Some(placement),
            _ => None,
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        Some(self.placement()?.node)
    }

    pub fn is_pending(&self) -> bool {
        !matches!(self.state, AskState::Placed(_) | AskState::Withdrawn)
    }

    /// The release that the shim has yet to confirm.
    pub fn releasing(&self) -> Option<Termination> {
        match self.state {
            AskState::Placed(placement) => placement.releasing,
            AskState::Withdrawn => Some(Termination::Timeout),
            _ => None,
        }
    }

    /// Whether its room comes free once the shim confirms. That of a replaced placeholder does not.
    pub fn is_leaving(&self) -> bool {
        let releasing = self.placement().and_then(|placement| placement.releasing);
        releasing.is_some_and(|termination| termination != Termination::PlaceholderReplaced)
    }

    pub fn task_group(&self) -> Option<&Name> {
        self.details.as_ref().map(|details| &details.task_group).filter(|name| !name.is_empty())
    }

    pub fn budgets(&self) -> &[Name] {
        self.details.as_ref().map_or(&[], |details| &details.disruption_budgets)
    }

    pub fn order(&self, id: AskId) -> AskOrder {
        (self.created, self.sequence, id)
    }
}

impl Partition {
    pub fn submit(&mut self, spec: &AskSpec) {
        self.preemption.note_change();
        let result = if spec.foreign { self.submit_foreign(spec) } else { self.submit_own(spec) };
        if let Err(rejection) = result {
            let (key, application) = (spec.key.clone(), spec.application.clone());
            self.decide(Decision::AskRejected { key, application, rejection });
        }
    }

    /// Returns the node that it names.
    pub(super) fn check_ask(&mut self, spec: &AskSpec) -> Result<Option<NodeId>, Rejection> {
        if spec.key.is_empty() {
            return Err(Rejection::new(Cause::Invalid, "the allocation key is empty"));
        }
        self.check_quantities("resourcePerAlloc", &spec.resources)?;
        if spec.resources.iter().all(|(_, amount)| amount == 0) {
            return Err(Rejection::new(Cause::Invalid, "resourcePerAlloc is empty or all zero"));
        }
        let unknown = |name| {
            Rejection::new(
                Cause::UnknownNode,
                format!("no node {name:?} in partition {:?}", self.name),
            )
        };
        spec.node
            .as_ref()
            .map(|name| self.cluster.node_ids.get(name).copied().ok_or_else(|| unknown(name)))
            .transpose()
    }

    fn submit_own(&mut self, spec: &AskSpec) -> Result<(), Rejection> {
        let node = self.check_ask(spec)?;
        let Some(&app) = self.app_ids.get(&spec.application) else {
            let message =
                format!("no application {:?} in partition {:?}", spec.application, self.name);
            return Err(Rejection::new(Cause::UnknownApplication, message));
        };
        if let Some(known) = self.find_ask(app, &spec.key) {
            if self.asks[known].state != AskState::Withdrawn {
                return self.repeat_ask(known, spec, node);
            }
            self.announce_unconfirmed(known);
            return Ok(());
        }
        if self.apps[app].state == ApplicationState::Failing {
            let message =
                format!("application {:?} is failing: {}", spec.application, self.apps[app].cause);
            return Err(Rejection::new(Cause::Invalid, message));
        }
        if spec.flags.placeholder
            && spec.details.as_ref().is_none_or(|details| details.task_group.is_empty())
        {
            return Err(Rejection::new(Cause::Invalid, "a placeholder needs a taskGroupName"));
        }
        let most = self.shared.limits.pending_asks;
        if node.is_none() && self.shared.pending_asks >= most as u64 {
            let message = format!("the shim is at its limit of {most} pending asks");
            return Err(Rejection::new(Cause::Limit, message));
        }

        let id = self.add_ask(app, spec);
        self.note_arrival(app);
        self.join_gang(id, node.is_some());
        match node {
            Some(node) => self.recover(id, node),
            None => {
                self.count_pending(id, Sign::Plus);
                self.enqueue(id);
            }
        }
        Ok(())
    }

    fn add_ask(&mut self, app: AppId, spec: &AskSpec) -> AskId {
        let created = spec.created.unwrap_or(self.now());
        let ask = Ask {
            key: spec.key.clone(),
            app,
            shape: self.shape(&spec.resources, spec.details.as_deref()),
            priority: spec.priority,
            created,
            arrived: self.now(),
            sequence: self.next_sequence(),
            flags: spec.flags,
            marks: AskMarks::default(),
            details: spec.details.clone(),
            state: AskState::Loose,
        };
        let id = self.asks.insert(ask);
        let hash = |id: &AskId| self.key_hasher.hash_one(self.asks[*id].key.as_str());
        let app = &mut self.apps[app];
        app.asks.insert_unique(hash(&id), id, hash);
        app.age = app.age.min(created);
        self.index_instance(id, Sign::Plus);
        id
    }

    /// A known key has come again: a repeat, a resize, or a pending ask that the shim has bound itself.
    fn repeat_ask(
        &mut self,
        id: AskId,
        spec: &AskSpec,
        node: Option<NodeId>,
    ) -> Result<(), Rejection> {
        let placed_on = self.asks[id].node();
        if let (Some(known), Some(named)) = (placed_on, node)
            && known != named
        {
            let message = format!(
                "it is on node {:?}, and an allocation cannot move",
                self.cluster.nodes[known].name
            );
            return Err(Rejection::new(Cause::Duplicate, message));
        }
        let is_resized = self.cluster.shapes[self.asks[id].shape].quantities != spec.resources;
        let details = updated_details(self.asks[id].details.as_ref(), spec.details.as_ref());
        let shape = self.shape(&spec.resources, details.as_deref());
        self.reshape(id, shape);
        self.asks[id].details = details;

        match (placed_on, node) {
            (None, Some(node)) => {
                self.dequeue(id);
                self.count_pending(id, Sign::Minus);
                self.recover(id, node);
            }
            (Some(_), _) if node.is_none() || !is_resized => {
                self.announce_allocation(id, None);
                self.announce_unconfirmed(id);
            }
            _ => {}
        }
        Ok(())
    }

    /// Books something that already runs, whatever the quota or the room.
    fn recover(&mut self, id: AskId, node: NodeId) {
        let app = self.asks[id].app;
        self.admit(app);
        self.place(id, node);
        self.announce_allocation(id, None);
        self.note_placed(id);
        self.watch_maxima(app);
    }

    /// The caller becomes a user of the shape.
    pub(super) fn shape(
        &mut self,
        resources: &Quantities,
        details: Option<&AskDetails>,
    ) -> ShapeId {
        if details.is_some_and(|details| self.cluster.name_labels(&details.constraints)) {
            self.reshape_labelled();
        }
        self.cluster.shape(resources, details)
    }

    /// A selector has named a label that shapes used to leave out.
    fn reshape_labelled(&mut self) {
        let has_labels =
            |ask: &Ask| ask.details.as_ref().is_some_and(|details| !details.labels.is_empty());
        let labelled: Vec<AskId> =
            self.asks.iter().filter(|(_, ask)| has_labels(ask)).map(|(id, _)| id).collect();
        for id in labelled {
            let quantities = self.cluster.shapes[self.asks[id].shape].quantities.clone();
            let shape = self.cluster.shape(&quantities, self.asks[id].details.as_deref());
            self.reshape(id, shape);
        }
        self.reshape_foreign();
    }

    /// Takes over the caller's use of `shape`.
    fn reshape(&mut self, id: AskId, shape: ShapeId) {
        let Ask { shape: old, app, state, .. } = self.asks[id];
        match state {
            _ if shape == old => {}
            AskState::Placed(Placement { node, resident, .. }) => {
                self.count_placed(id, Sign::Minus);
                self.note_freed(node, old);
                self.ease_meters(app);
                self.asks[id].shape = shape;
                self.cluster.nodes[node].residents[resident as usize].shape = shape;
                self.count_placed(id, Sign::Plus);
                self.watch_maxima(app);
                self.note_timed_work(app, node);
                self.note_if_minimum_met(app);
            }
            AskState::Withdrawn | AskState::Loose => self.asks[id].shape = shape,
            AskState::BackingOff => {
                self.count_pending(id, Sign::Minus);
                self.asks[id].shape = shape;
                self.count_pending(id, Sign::Plus);
            }
            AskState::Queued(_) | AskState::AwaitingPlaceholder | AskState::Replacing(_) => {
                self.dequeue(id);
                self.count_pending(id, Sign::Minus);
                self.asks[id].shape = shape;
                self.count_pending(id, Sign::Plus);
                self.enqueue(id);
            }
        }
        self.cluster.release_shape(old);
    }

    /// Takes an ask out of the books, whatever its state, and tells nobody.
    pub(super) fn delete_ask(&mut self, id: AskId) {
        match self.asks[id].state {
            AskState::Placed(_) => self.unplace(id),
            AskState::Withdrawn => Sign::Minus.step(&mut self.apps[self.asks[id].app].unconfirmed),
            _ => {
                self.dequeue(id);
                self.count_pending(id, Sign::Minus);
            }
        }
        self.touch_place(id);
        self.index_instance(id, Sign::Minus);
        let ask = self.asks.remove(id);
        let hash = self.key_hasher.hash_one(ask.key.as_str());
        if let Ok(entry) = self.apps[ask.app].asks.find_entry(hash, |other| *other == id) {
            entry.remove();
        }
        self.cluster.release_shape(ask.shape);
    }

    pub(super) fn find_ask(&self, app: AppId, key: &str) -> Option<AskId> {
        self.apps[app]
            .asks
            .find(self.key_hasher.hash_one(key), |id| self.asks[*id].key == key)
            .copied()
    }

    /// In the order of their arrival.
    pub(super) fn asks_of(&self, app: AppId) -> Vec<AskId> {
        let mut asks: Vec<AskId> = self.apps[app].asks.iter().copied().collect();
        asks.sort_unstable_by_key(|id| self.asks[*id].sequence);
        asks
    }

    pub(super) fn ask_subject(&self, id: AskId) -> Subject {
        let ask = &self.asks[id];
        let node = ask.node().map(|node| self.cluster.nodes[node].name.clone()).unwrap_or_default();
        Subject { key: ask.key.clone(), node, ..self.app_subject(ask.app) }
    }
}

/// A repeat replaces labels, constraints and budgets. The instance and what comes
/// from tags stay, since a client that only resizes need not send those again.
fn updated_details(
    old: Option<&Arc<AskDetails>>,
    new: Option<&Arc<AskDetails>>,
) -> Option<Arc<AskDetails>> {
    if old == new {
        return old.cloned();
    }
    let [old, mut new] =
        [old, new].map(|details| details.map(|details| (**details).clone()).unwrap_or_default());
    if old.tags.contains_key(REQUIRED_NODE_TAG) {
        new.constraints.required_node = old.constraints.required_node;
    }
    (new.task_group, new.tags, new.instance) = (old.task_group, old.tags, old.instance);
    Some(Arc::new(new))
}
