//! Gangs: placeholders that are placed together, their timeouts, and lost members.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::applications::{AppId, Application};
use super::asks::{Ask, AskOrder, AskState};
use super::timers::Timer;
use super::{AskId, Partition, QueueId};
use crate::config::SortPolicy;
use crate::engine::cluster::Domain;
use crate::engine::collections::Sign;
use crate::engine::{ApplicationState, Cause, EventKind, Rejection, Termination};
use crate::resource::{Name, Quantities, Total, Vector, format_quantity};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Shims look for this word in the message of a state.
const TIMED_OUT: Name = Name::new_static("ResourceReservationTimeout");

/// An application that has placeholders but no `placeholderAsk` has one with an empty total.
#[derive(Default)]
pub(super) struct Gang {
    pub total: Vector,
    /// It has been placed, and its other asks need not wait.
    pub placed: bool,
    /// A real member has taken a place, or is about to.
    pub started: bool,
    /// How old the application was when it was added.
    age: Duration,
    /// Where it must stay, once it has a member there.
    pub domain: Option<Domain>,
    pub groups: BTreeMap<Name, TaskGroup>,
    /// Placeholders that are being replaced, and by what.
    pub successors: BTreeMap<AskId, AskId>,

    /// Allocated placeholders.
    pub placeholders: Total,
    /// Pending placeholders.
    pub asked: Total,
    /// Allocations of any kind that are being released.
    pub releasing: Total,
}

#[derive(Default)]
pub(super) struct TaskGroup {
    /// Allocated placeholders that nothing has taken yet.
    pub free: BTreeSet<AskOrder>,
    /// Real asks, by priority and order.
    pub waiting: BTreeSet<(std::cmp::Reverse<i32>, AskOrder)>,
    /// Pending placeholders.
    pub coming: u64,
    /// Placeholders that are being released, and not to be replaced.
    pub going: u64,
    /// Real members lost with their node, whose new asks will be urgent.
    owed: u64,
    /// Placeholders that were put back in line, for a new ask to stand in for.
    requeued: Vec<AskId>,
}

impl Gang {
    pub fn new(total: Vector, age: Duration) -> Self {
        Self { placed: total.is_empty(), total, age, ..Self::default() }
    }

    pub fn group_of(&mut self, ask: &Ask) -> Option<&mut TaskGroup> {
        self.groups.get_mut(ask.task_group()?)
    }

    pub fn count_pending(&mut self, ask: &Ask, size: &Vector, sign: Sign) {
        if ask.flags.placeholder {
            self.asked.add_times(size.iter(), sign.times());
            self.group_of(ask).into_iter().for_each(|group| sign.step(&mut group.coming));
        }
    }

    pub fn count_placed(&mut self, id: AskId, ask: &Ask, size: &Vector, sign: Sign) {
        if ask.releasing().is_some() {
            self.releasing.add_times(size.iter(), sign.times());
        }
        if !ask.flags.placeholder {
            return;
        }
        self.placeholders.add_times(size.iter(), sign.times());
        let Some(group) = self.group_of(ask) else { return };
        match (ask.releasing(), sign) {
            (None, Sign::Plus) => _ = group.free.insert(ask.order(id)),
            (None, Sign::Minus) => _ = group.free.remove(&ask.order(id)),
            (Some(Termination::PlaceholderReplaced), _) => {}
            (Some(_), _) => sign.step(&mut group.going),
        }
    }

    /// What its pending placeholders must add up to.
    pub fn lacking(&self) -> Total {
        let lacking =
            self.total.iter().map(|(kind, amount)| (kind, amount - self.placeholders.get(kind)));
        lacking.filter(|(_, amount)| *amount > 0).collect()
    }

    pub fn is_going(&self) -> bool {
        self.groups.values().any(|group| group.going > 0)
    }

    fn free(&self) -> impl Iterator<Item = AskId> {
        self.groups.values().flat_map(|group| &group.free).map(|(_, _, id)| *id)
    }
}

impl Application {
    /// It has placeholders that wait to be placed together, so its other asks wait too.
    pub fn is_assembling(&self) -> bool {
        self.gang.as_ref().is_some_and(|gang| {
            let is_empty = gang.asked.is_zero() && gang.placeholders.is_zero();
            !gang.placed && !is_empty
        })
    }

    /// It is assembling, and some placeholders have yet to come or to be confirmed.
    pub fn is_gathering(&self) -> bool {
        let is_short =
            |gang: &Gang| gang.lacking().iter().any(|(kind, amount)| gang.asked.get(kind) < amount);
        self.is_assembling()
            && self.gang.as_deref().is_some_and(|gang| gang.is_going() || is_short(gang))
    }
}

impl Partition {
    pub(super) fn check_gang(&self, leaf: QueueId, total: &Quantities) -> Result<(), Rejection> {
        if self.queues[leaf].settings.sort_policy != SortPolicy::Fifo {
            let message = format!(
                "a gang needs a fifo queue, and {} sorts by fair share",
                self.queues[leaf].path
            );
            return Err(Rejection::new(Cause::Gang, message));
        }
        for (_, queue) in self.path(leaf) {
            for (name, amount) in total.iter() {
                let max = self
                    .cluster
                    .kinds
                    .find(name)
                    .and_then(|kind| self.meters[queue.meter].max.get(kind));
                if let Some(max) = max.filter(|max| amount > *max) {
                    let [amount, max] = [amount, max].map(|amount| format_quantity(name, amount));
                    let message = format!(
                        "the gang needs {amount} {name}, and the max of {} is {max}",
                        queue.path
                    );
                    return Err(Rejection::new(Cause::Gang, message));
                }
            }
        }
        Ok(())
    }

    /// A new ask, or something that already runs, may belong to a task group.
    pub(super) fn join_gang(&mut self, id: AskId, is_running: bool) {
        let ask = &self.asks[id];
        let (app_id, Some(name)) = (ask.app, ask.task_group().cloned()) else { return };
        let app = &mut self.apps[app_id];
        if !ask.flags.placeholder {
            let group = app.gang.as_mut().and_then(|gang| gang.groups.get_mut(&name));
            if let Some(group) = group.filter(|group| group.owed > 0) {
                group.owed -= 1;
                self.asks[id].marks.urgent = true;
            }
            return;
        }

        let holds_nothing = app.allocations == app.unconfirmed;
        let gang =
            app.gang.get_or_insert_with(|| Box::new(Gang::new(Vector::default(), Duration::ZERO)));
        if holds_nothing
            && gang.successors.is_empty()
            && gang.asked.is_zero()
            && !gang.total.is_empty()
        {
            // All of it has gone and it starts over, so it must be placed whole again.
            (gang.placed, gang.started, gang.domain) = (false, false, None);
        }
        let is_new_group = !gang.groups.contains_key(&name);
        let group = gang.groups.entry(name.clone()).or_default();
        let is_requeued = |old: &AskId| {
            let same_group = |old: &Ask| old.app == app_id && old.task_group() == Some(&name);
            self.asks.get(*old).is_some_and(|old| {
                old.marks.requeued
                    && same_group(old)
                    && (old.is_pending() || old.releasing().is_some())
            })
        };
        let replaced = std::iter::from_fn(|| group.requeued.pop()).find(is_requeued);
        if replaced.is_none() && group.owed > 0 && !is_running {
            group.owed -= 1;
            self.asks[id].marks.urgent = true;
        }
        if let Some(old) = replaced {
            self.asks[id].marks.urgent = self.asks[old].marks.urgent;
            self.asks[old].marks.requeued = false;
            if self.asks[old].is_pending() {
                self.delete_ask(old);
            }
        }
        if is_new_group {
            self.gather_early_members(app_id, &name);
        }
    }

    /// Real asks that came before the first placeholder of their group must wait for one too.
    fn gather_early_members(&mut self, app: AppId, group: &Name) {
        let is_member = |id: &AskId| self.asks[*id].task_group() == Some(group);
        if self.apps[app].pending
            != self.apps[app].gang.as_ref().map(|gang| gang.asked.clone()).unwrap_or_default()
        {
            for id in self.queued_asks(app).filter(is_member).collect::<Vec<_>>() {
                self.dequeue(id);
                self.enqueue(id);
            }
        }
    }

    pub(super) fn gang_members(&self, id: AppId) -> Vec<AskId> {
        let app = &self.apps[id];
        let Some(gang) = app.gang.as_ref().filter(|_| !app.is_gathering()) else {
            return Vec::new();
        };
        let (members, is_covered) =
            self.asks_up_to(id, gang.lacking(), |ask| ask.flags.placeholder);
        if is_covered { members } else { Vec::new() }
    }

    pub(super) fn note_member_placed(&mut self, id: AskId) {
        let ask = &self.asks[id];
        let (app_id, app) = (ask.app, &mut self.apps[ask.app]);
        let (Some(gang), Some(name), Some(node)) = (&mut app.gang, ask.task_group(), ask.node())
        else {
            return;
        };
        if !gang.groups.contains_key(name) {
            gang.groups.insert(name.clone(), TaskGroup::default());
        }
        gang.started |= !ask.flags.placeholder;
        let is_now_placed = !gang.placed && (gang.started || gang.placeholders.covers(&gang.total));
        gang.placed |= is_now_placed;

        let required = app
            .spec
            .gang_topology
            .as_ref()
            .filter(|topology| topology.required && gang.domain.is_none());
        let domain = required.and_then(|topology| {
            let value = self.cluster.nodes[node].traits.labels.get(&topology.label_key)?;
            Some(Domain { key: topology.label_key.clone(), value: value.clone() })
        });
        if domain.is_some() {
            gang.domain = domain;
            self.reconsider(app_id);
        }
        if is_now_placed {
            self.timers.cancel(Timer::Gang(app_id));
            self.leave_gate(app_id);
            self.note_start(app_id);
            let message = format!("its minimum is {}", self.apps[app_id].minimum());
            self.record(EventKind::GangPlaced, self.app_subject(app_id), message);
        }
    }

    pub(super) fn settle_gang(&mut self, id: AppId) {
        if self.apps[id].gang.is_none() {
            return;
        }
        self.pair_placeholders(id);
        let app = &self.apps[id];
        let Some(gang) = &app.gang else { return };
        let timeout = app.spec.gang_timeout.unwrap_or(DEFAULT_TIMEOUT);
        let shortened = timeout.saturating_sub(gang.age).max(Duration::from_millis(1));
        let left = match app.state {
            ApplicationState::Failing | ApplicationState::Resuming => None,
            ApplicationState::New => Some(timeout),
            _ if gang.placed => gang.free().next().map(|_| shortened),
            _ => app.is_gathering().then_some(shortened),
        };
        match left {
            Some(left) => self.timers.set_by(Timer::Gang(id), self.now() + left),
            None => self.timers.cancel(Timer::Gang(id)),
        }
    }

    pub(super) fn time_gang_out(&mut self, id: AppId) {
        let subject = self.app_subject(id);
        let app = &mut self.apps[id];
        let Some(gang) = &mut app.gang else { return };
        if gang.placed {
            let message = format!("{} placeholders were never used", gang.free().count());
            self.record(EventKind::GangTimedOut, subject, message);
            return self.release_all(
                id,
                Name::new_static("the placeholder was never used"),
                |ask| ask.flags.placeholder,
            );
        }

        let asked = self.cluster.kinds.quantities(gang.asked.iter());
        let message = format!(
            "its placeholder asks come to {{{asked}}}, not {{{}}}",
            app.spec.placeholder_ask
        );
        (gang.total, gang.placed) = (Vector::default(), true);
        let (has_run, is_hard) = (app.allocations > app.placeholders, app.spec.hard_gang);
        self.record(EventKind::GangTimedOut, subject, message);
        self.leave_gate(id);
        self.unsettle(id);
        if has_run {
            self.release_all(id, TIMED_OUT, |ask| ask.flags.placeholder);
        } else if is_hard {
            self.fail(id, TIMED_OUT);
        } else {
            self.enter_state(id, ApplicationState::Resuming, TIMED_OUT);
            self.release_all(id, TIMED_OUT, |_| true);
        }
    }

    /// An allocation has gone with its node. Returns whether it was a placeholder still wanted.
    pub(super) fn lose(&mut self, id: AskId) -> bool {
        let ask = &self.asks[id];
        let is_wanted = ask.releasing().is_none() || ask.marks.requeued;
        let Some(gang) = self.apps[ask.app].gang.as_mut().filter(|_| is_wanted) else {
            self.hurry_successor(id);
            self.delete_ask(id);
            return false;
        };
        if !ask.flags.placeholder {
            gang.group_of(ask).into_iter().for_each(|group| group.owed += 1);
            self.delete_ask(id);
            return false;
        }
        let started = gang.started;
        gang.group_of(ask).into_iter().for_each(|group| group.requeued.push(id));
        let marks = &mut self.asks[id].marks;
        (marks.requeued, marks.expects_echo, marks.urgent) = (true, true, started);
        self.requeue(id);
        true
    }

    /// Puts a gang that has lost a placeholder back whole, unless it has started.
    pub(super) fn regroup(&mut self, id: AppId, cause: &str) {
        let Some(gang) =
            self.apps[id].gang.as_mut().filter(|gang| !gang.started && !gang.total.is_empty())
        else {
            return;
        };
        (gang.placed, gang.domain) = (false, None);
        let survivors: Vec<AskId> = gang.free().collect();
        for group in gang.groups.values_mut() {
            group.requeued.extend(group.free.iter().map(|(_, _, id)| *id));
        }
        let message = format!("the gang is placed again, because {cause}");
        for survivor in survivors {
            self.asks[survivor].marks.requeued = true;
            self.start_release(survivor, Termination::Timeout, message.as_str().into());
        }
        self.timers.cancel(Timer::Gang(id));
        self.reconsider(id);
        self.record(EventKind::GangRequeued, self.app_subject(id), message);
    }

    /// A real ask whose placeholder is lost goes ahead of other work.
    fn hurry_successor(&mut self, placeholder: AskId) {
        if let Some(real) = self.successor_of(placeholder) {
            debug_assert_eq!(self.asks[real].state, AskState::Replacing(placeholder));
            self.asks[real].marks.urgent = true;
        }
    }
}
