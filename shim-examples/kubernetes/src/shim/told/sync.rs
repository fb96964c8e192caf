//! The allocation stream: for each pod that may be out of date, what the core should hold.

use prost::Message;

use super::applications::{Applications, State};
use super::asks::Asks;
use super::describe::Description;
use super::nodes::Nodes;
use super::rollouts::Rollouts;
use super::wire::REQUEST_BYTES;
use crate::objects::Key;
use crate::proto::si::{self, Allocation, Constraints};
use crate::shim::context::{Change, Context};
use crate::shim::known::{Known, Stage};
use crate::translate::{Obstacle, budget};

enum Wanted {
    Nothing,
    /// Its application is being settled, and will touch the pod again.
    Later,
    /// With its application, unless it is foreign.
    This(Option<Key>, Box<Constraints>),
}

/// Borrows what it takes to make one request.
pub struct Sync<'a> {
    pub cx: &'a mut Context,
    pub known: &'a Known,
    pub nodes: &'a Nodes,
    pub asks: &'a mut Asks,
    pub applications: &'a mut Applications,
    pub rollouts: &'a mut Rollouts,
}

impl Sync<'_> {
    /// The budgets and allocations of the next request.
    pub fn request(mut self) -> si::AllocationRequest {
        let budgets = self.asks.take_dirty_budgets();
        let disruption_budgets =
            budgets.map(|it| budget::allowance(self.known.cluster(), &it)).collect();
        let (mut allocations, mut bytes) = (Vec::new(), 0);
        while bytes < REQUEST_BYTES
            && let Some(allocation) = self.next_allocation()
        {
            bytes += allocation.encoded_len();
            allocations.push(allocation);
        }
        si::AllocationRequest { disruption_budgets, allocations, ..Default::default() }
    }

    /// Placeholders go first, or a member could be placed without its gang.
    fn next_allocation(&mut self) -> Option<Allocation> {
        self.applications.next_placeholder().or_else(|| {
            loop {
                let uid = self.asks.next_dirty()?;
                if let Some(allocation) = self.sync_pod(&uid) {
                    return Some(allocation);
                }
            }
        })
    }

    /// What to send for the pod, if anything.
    fn sync_pod(&mut self, uid: &Key) -> Option<Allocation> {
        let known = self.known;
        let (pod, state) = known.pod(uid).zip(known.pods().get(uid))?;
        self.rollouts.report(known, pod, true);
        let it = Description { known, sharing: self.nodes.sharing(), pod, state };
        let wanted = match state.room_on() {
            None if state.is_ours() => self.wanted_ask(it),
            Some(node) if self.nodes.has(node) => self.wanted_allocation(it),
            _ => Wanted::Nothing,
        };
        let allocation = match wanted {
            Wanted::This(id, constraints) => self.allocation(it, id, *constraints),
            Wanted::Later => return None,
            Wanted::Nothing => {
                self.asks.cancel(known, pod);
                return None;
            }
        };
        let allocation = self.asks.reconcile(known, pod, allocation)?;
        self.applications.asked(&allocation.application_id);
        Some(allocation)
    }

    fn wanted_ask(&mut self, it: Description) -> Wanted {
        let uid = &it.pod.metadata.uid;
        if it.pod.metadata.is_terminating() || !it.pod.spec.scheduling_gates.is_empty() {
            self.applications.leave(self.cx, self.asks, uid);
            return Wanted::Nothing;
        }
        let (wanted, obstacle) = match self.ask(it) {
            Ok(Wanted::Later) => return Wanted::Later,
            Ok(wanted) => (wanted, None),
            Err(obstacle) => (Wanted::Nothing, Some(obstacle)),
        };
        self.cx.note(Change::Obstacle(uid.clone(), obstacle));
        wanted
    }

    fn ask(&mut self, it: Description) -> Result<Wanted, Obstacle> {
        let uid = &it.pod.metadata.uid;
        let rejection = self.asks.rejection(uid).map(Obstacle::rejected);
        let constraints =
            it.constraints().inspect_err(|_| self.applications.leave(self.cx, self.asks, uid))?;
        let id = self.join(it);
        let application = self.applications.get(&id);
        if let Some(pause) = application.and_then(|it| it.pause()) {
            return Err(pause.clone());
        }
        if application.is_some_and(|it| it.is_newcomer(uid)) {
            return Ok(Wanted::Later);
        }
        match (application.map(|it| it.state()), rejection) {
            (Some(State::Refused(obstacle)), _) => Err(obstacle.clone()),
            (_, Some(rejection)) => Err(rejection),
            (Some(State::Accepted), _) => Ok(Wanted::This(Some(id), constraints.into())),
            _ => Ok(Wanted::Later),
        }
    }

    /// A pod of ours that the core will not count in a queue still takes its room, as foreign.
    fn wanted_allocation(&mut self, it: Description) -> Wanted {
        let joined = it.state.is_ours().then(|| self.join(it));
        let id = match joined.as_ref().and_then(|id| self.applications.get(id)).map(|it| it.state())
        {
            Some(State::Absent | State::Adding) => return Wanted::Later,
            Some(State::Accepted) if self.asks.rejection(&it.pod.metadata.uid).is_none() => joined,
            _ => None,
        };
        // Until it is bound, the core may have to place it again.
        let is_tentative = it.state.stage().is_some_and(|stage| stage != Stage::Bound);
        let full = is_tentative.then(|| it.constraints().ok()).flatten();
        Wanted::This(id, full.or_else(|| it.exclusions().ok()).unwrap_or_default().into())
    }

    fn join(&mut self, it: Description) -> Key {
        let rolled = self.rollouts.instance(&it.pod.metadata.uid).map(|(id, _)| id.clone());
        self.applications.join(self.cx, self.known, self.asks, it.pod, rolled)
    }

    fn allocation(&self, it: Description, id: Option<Key>, constraints: Constraints) -> Allocation {
        let uid = &it.pod.metadata.uid;
        let application = id.as_ref().and_then(|id| self.applications.get(id));
        let task_group = application.and_then(|application| application.gang()?.group_of(it.pod));
        // A placeholder has no room for attachments, so a member first asks without them.
        let disks = task_group.is_none() || it.state.node().is_some() || self.asks.has_failed(uid);
        let instance = self.rollouts.instance(uid).filter(|(of, _)| Some(of) == id.as_ref());
        Allocation {
            task_group_name: task_group.map(|(_, group)| group.name.clone()).unwrap_or_default(),
            task_group_minimum: task_group.and_then(|(_, group)| group.members.try_into().ok()),
            originator: application.is_some_and(|application| application.is_originator(uid)),
            instance: instance.map(|(_, number)| *number),
            ..it.allocation(id.as_deref(), constraints, disks)
        }
    }
}
