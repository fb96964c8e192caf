//! Preemption: when it is tried, and what follows once victims are chosen.
//!
//! `prey` says whose work may be taken, `hunt` takes it on trial, and `room`
//! searches for the fewest and mildest victims that let a ticket start.

mod hunt;
mod over_max;
mod prey;
mod room;

use std::collections::BTreeSet;
use std::time::Duration;

use foldhash::HashMap;

pub(crate) use prey::VictimClass;

use super::fit::{Block, Likeness, Seating};
use super::holds::Hold;
use super::meters::{MeterId, MeterOwner};
use super::tickets::{LineKind, TicketId, Work};
use super::timers::Timer;
use super::waits::{Filing, Filings, Parking, Source};
use super::{AskId, Partition, QueueId};
use crate::engine::cluster::NodeId;
use crate::engine::collections::Multiset;
use crate::engine::{EventKind, Release, Subject, Termination, Time};
use crate::resource::Total;
use hunt::Hunt;
use prey::Prey;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// How long a victim is left alone after the shim refused to release it.
const EXEMPT_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct State {
    /// The nodes of allocations that are leaving.
    pub vacating: Multiset<NodeId>,
    exempt_until: HashMap<AskId, Time>,
    /// Queues whose delay above `max` has run out.
    over_max: BTreeSet<QueueId>,
    has_changed: bool,
    /// The earliest that failed searches are repeated.
    next_try: Option<Time>,
}

impl State {
    pub fn note_change(&mut self) {
        self.has_changed = true;
    }

    pub fn forget(&mut self, ask: AskId) {
        if !self.exempt_until.is_empty() {
            self.exempt_until.remove(&ask);
        }
    }

    pub fn len(&self) -> usize {
        self.vacating.counts().len() + self.exempt_until.len() + self.over_max.len()
    }
}

impl Partition {
    /// Whether anything in the configuration could entitle a ticket to victims.
    pub(super) fn may_preempt(&self, id: TicketId) -> bool {
        let leaf = self.apps[self.tickets[id].app].queue;
        let is_guaranteed =
            || self.below(leaf, self.root()).any(|(_, queue)| !queue.guaranteed.is_empty());
        self.preemption_enabled
            && self.demand_of(id).may_preempt
            && (self.queues[leaf].settings.preempt_by_priority || is_guaranteed())
    }

    pub(super) fn preempt_for(&mut self, id: TicketId) {
        if !self.confirm_patience(LineKind::Preemption, id) {
            return;
        }
        let need = self.need_of(self.demand_of(id));
        if let Some(limit) = self.personal_limit(id, &need) {
            return self.give_up(id, Some(limit), None);
        }
        let is_entitled = self.may_preempt(id) || self.pinned_shape(id).is_some();
        let prey = is_entitled.then(|| self.prey_for(id, &need)).flatten();
        // With nobody left to take, what it has freed already may still be enough.
        let prey = prey.or_else(|| self.firm_hold_of(id).map(|_| Prey::default()));
        let Some(prey) = prey.filter(|prey| self.passes_gate_with(id, prey)) else {
            return self.give_up(id, None, None);
        };
        let mut hunt = Hunt::new(prey);
        let seating = self.make_room(&mut hunt, id, &need);
        let victims = self.end_hunt(&mut hunt);
        let Some(seating) = seating else { return self.give_up(id, None, hunt.ripens) };
        let own = self.firm_hold_of(id);
        if victims.is_empty() && own.is_some_and(|own| own.nodes == seating) {
            return self.await_retry(id, None, None);
        }
        let (beneficiary, leaf) = (self.ticket_subject(id), hunt.prey.leaf);
        let is_pinned = self.pinned_shape(id).is_some();
        for victim in victims {
            let message = if is_pinned {
                format!("{} requires this node", beneficiary.application)
            } else if Some(self.apps[self.asks[victim].app].queue) == leaf {
                format!("{} has a higher priority in this queue", beneficiary.application)
            } else {
                let Subject { application, queue, .. } = &beneficiary;
                format!("{application} in {queue} is within a guarantee, and this work is not")
            };
            self.preempt(victim, Some(beneficiary.clone()), message);
        }
        self.hold_freed_room(id, seating, need);
    }

    /// The user or group limit, or count of applications, that no victim could lift.
    fn personal_limit(&self, id: TicketId, need: &Total) -> Option<MeterId> {
        if let Some(Block::Slots(meter)) = self.slot_block(id) {
            return Some(meter);
        }
        let mut meters = self.apps[self.tickets[id].app].meters.iter().copied();
        meters.find(|meter| {
            self.meters[*meter].owner != MeterOwner::Queue && self.is_full(*meter, id, need)
        })
    }

    fn preempt(&mut self, victim: AskId, beneficiary: Option<Subject>, message: String) {
        let Subject { application, key, .. } = self.ask_subject(victim);
        self.shared.budgets.spend(self.asks[victim].budgets(), &(application, key));
        self.asks[victim].marks.requeued = false;
        self.queues[self.apps[self.asks[victim].app].queue].counters.preemptions += 1;
        self.start_release(victim, Termination::Preempted, message.as_str().into());
        self.record_for(EventKind::Preempted, self.ask_subject(victim), beneficiary, message);
    }

    fn hold_freed_room(&mut self, mut id: TicketId, seating: Seating, need: Total) {
        let app = self.tickets[id].app;
        let own = self.firm_hold_of(id);
        let sequence = own.map(|own| own.sequence).unwrap_or_else(|| self.next_sequence());
        if let (Work::Lane { key, .. }, Some(head)) =
            (&self.tickets[id].work, self.tickets[id].head())
            && key.alone.is_none()
        {
            self.tickets[id].hold.into_iter().for_each(|reservation| self.revoke(reservation));
            self.dequeue(head);
            id = self.join_lane(head, true);
        }
        let mut hold = Hold::new(id, sequence, seating, need, self.apps[app].meters.clone());
        hold.firm = true;
        self.add_hold(hold);
        self.admit(app);
    }

    /// Nobody can be preempted for the ticket now. `ripens` is when somebody might be.
    fn give_up(&mut self, id: TicketId, limit: Option<MeterId>, mut ripens: Option<Time>) {
        if let Some(hold) = self.tickets[id].hold.filter(|hold| self.holds[*hold].firm) {
            let kept_until = self.holds[hold].kept_until;
            if kept_until > self.now() {
                ripens = Some(ripens.map_or(kept_until, |ripens| ripens.min(kept_until)));
            } else {
                self.revoke(hold);
            }
        }
        self.await_retry(id, limit, ripens);
    }

    fn await_retry(&mut self, id: TicketId, limit: Option<MeterId>, ripens: Option<Time>) {
        let ticket = &self.tickets[id];
        let app = &self.apps[ticket.app];
        let leaf = &self.queues[app.queue];
        // An application is never its own victim, so others may find more than it did.
        let spares_itself = leaf.settings.preempt_by_priority || self.pinned_shape(id).is_some();
        let top = if ticket.hold.is_some() || app.has_claim() {
            ticket.seat
        } else if (spares_itself && app.allocations > 0) || (limit.is_some() && app.has_slot) {
            app.seat
        } else {
            leaf.seat
        };
        let class = match limit {
            Some(_) if self.slot_block(id).is_some() => Likeness::Slots.class(None, limit),
            _ => Likeness::Demand.class(Some(ticket.demand), limit),
        };
        let pause = RETRY_PAUSE.min(leaf.settings.preemption_delay);
        let filings = Filings::from_iter([Filing::on(Source::Preemption)]);
        self.park(LineKind::Preemption, id, Parking { class, top, filings, block: None });
        self.pause_preemption(pause, ripens);
    }

    fn pause_preemption(&mut self, pause: Duration, ripens: Option<Time>) {
        let earliest = self.now() + pause;
        let next_try = self.preemption.next_try.get_or_insert(earliest);
        *next_try = earliest.min(*next_try);
        if let Some(ripens) = ripens {
            self.timers.set_by(Timer::RetryPreemption, ripens.max(earliest));
        }
    }

    /// Call at rest.
    pub(super) fn plan_preemption_retry(&mut self) {
        if !self.waits.has(Source::Preemption) && self.preemption.over_max.is_empty() {
            if self.preemption.next_try.take().is_some() {
                self.timers.cancel(Timer::RetryPreemption);
            }
            self.preemption.has_changed = false;
        } else if self.preemption.has_changed {
            let next_try = self.preemption.next_try.unwrap_or(self.now());
            self.timers.set_by(Timer::RetryPreemption, next_try);
        }
    }

    pub(super) fn retry_preemption(&mut self) {
        (self.preemption.has_changed, self.preemption.next_try) = (false, None);
        self.waits.signal(Source::Preemption);
        for queue in std::mem::take(&mut self.preemption.over_max) {
            // It may have been dealt with together with an earlier one.
            if !self.preemption.over_max.contains(&queue) {
                self.preempt_over_max(queue);
            }
        }
    }

    /// A disruption budget has changed.
    pub fn note_budget(&mut self) {
        self.preemption.note_change();
    }

    /// The shim cannot carry out a preemption, so the victim runs on.
    pub fn refuse_release(&mut self, release: &Release) {
        let app = self.app_ids.get(&release.application);
        let known = app.and_then(|app| self.find_ask(*app, &release.key));
        let is_victim = |id: &AskId| self.asks[*id].releasing() == Some(Termination::Preempted);
        let Some(victim) = known.filter(is_victim) else { return };
        self.set_releasing(victim, None);
        let named = (release.application.clone(), release.key.clone());
        self.shared.budgets.refund(self.asks[victim].budgets(), &named);
        let until = self.now() + EXEMPT_FOR;
        self.preemption.exempt_until.insert(victim, until);
        // A victim that went for quota is on no held node, so its meters are asked too.
        let on_node = self.asks[victim].node().map(|node| &self.cluster.nodes[node].holds);
        let meters = self.apps[self.asks[victim].app].meters.iter().map(|id| &self.meters[*id]);
        let in_quota = meters.filter(|meter| !meter.max.is_empty()).flat_map(|meter| &meter.holds);
        for hold in on_node.into_iter().flatten().chain(in_quota) {
            self.holds[*hold].kept_until = until;
        }
        let message = format!("it is exempt for a minute: {}", release.message);
        self.record(EventKind::PreemptionRefused, self.ask_subject(victim), message);
    }
}
