//! The overcommit gate, which admits no more minimums than the cluster can soon hold.

use super::applications::{AppId, Application};
use super::fit::Likeness;
use super::queues::Queue;
use super::tickets::{Demand, GATE_RANK, LineKind, TicketId, Work};
use super::timers::Timer;
use super::waits::{Filing, Filings, Parking, Source};
use super::{Partition, QueueId};
use crate::config::Factor;
use crate::engine::EventKind;
use crate::engine::collections::Sign;
use crate::engine::order::SeatId;
use crate::resource::{Kind, Total, Vector};

/// The gate's books at one queue, for its whole subtree.
#[derive(Default)]
pub(super) struct Ledger {
    /// The unallocated minimums of admitted applications.
    pub promised: Total,
    /// The part of that whose applications have no ask to place.
    pub promised_idle: Total,
    pub gated: u64,
    pub claimant: Option<AppId>,
}

/// An application's standing at the gate, until its minimum is met.
pub(super) struct Admission {
    pub minimum: Vector,
    pub stage: Stage,
    pub ticket: Option<TicketId>,
    /// What the ledgers count for it, and whether as idle.
    pub promise: (Vector, bool),
    /// When it first claimed, as a sequence number.
    claimed: Option<u64>,
    was_admitted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Gated,
    Admitted,
    /// It had nothing to place for too long, and returns with its next ask.
    Lapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Passage {
    Admission,
    /// Nothing admitted can be placed, so only idle promises count.
    LetThrough,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct GateBlock {
    pub queue: QueueId,
    pub kind: Kind,
    pub passage: Passage,
    /// It would not pass even if nothing else were there.
    pub never: bool,
}

impl Ledger {
    fn promised(&self, kind: Kind, passage: Passage) -> i128 {
        match passage {
            Passage::Admission => self.promised.get(kind),
            Passage::LetThrough => self.promised_idle.get(kind),
        }
    }
}

impl Application {
    pub fn is_gated(&self) -> bool {
        self.admission.as_ref().is_some_and(|admission| admission.stage == Stage::Gated)
    }

    pub fn has_claim(&self) -> bool {
        self.admission.as_ref().is_some_and(|admission| admission.claimed.is_some())
    }

    /// What is not yet allocated of a minimum that has never been met.
    pub fn lacking(&self) -> Vector {
        let minimum = self.admission.iter().flat_map(|admission| admission.minimum.iter());
        let lacking =
            minimum.map(|(kind, amount)| (kind, Total::clamp(amount - self.allocated.get(kind))));
        lacking.filter(|(_, amount)| *amount > 0).collect()
    }
}

impl Partition {
    /// The factor and the limit that it gives. `None` when this queue does not gate the kind.
    pub(super) fn gate_limit(&self, queue: &Queue, kind: Kind) -> Option<(Factor, i128)> {
        let base = match queue.parent {
            None => self.cluster.schedulable.capacity.get(kind),
            Some(_) => self.meters[queue.meter].max.get(kind)?.into(),
        };
        let factor = queue.settings.overcommit.factor_for(self.cluster.kinds.name(kind))?;
        Some((factor, factor.scale(base)))
    }

    pub(super) fn gate_allocated(&self, queue: &Queue, kind: Kind) -> i128 {
        match queue.parent {
            None => self.cluster.schedulable.used.get(kind),
            Some(_) => self.meters[queue.meter].used.get(kind),
        }
    }

    fn gate_taken(&self, queue: &Queue, kind: Kind, passage: Passage) -> i128 {
        self.gate_allocated(queue, kind) + queue.gate.promised(kind, passage)
    }

    pub(super) fn gate_room(&self, id: QueueId, kind: Kind, passage: Passage) -> Option<i128> {
        let queue = &self.queues[id];
        Some(self.gate_limit(queue, kind)?.1 - self.gate_taken(queue, kind, passage))
    }

    /// What one gate on its path leaves for an application.
    pub(super) fn gate_room_for(
        &self,
        id: AppId,
        gate: QueueId,
        kind: Kind,
        passage: Passage,
    ) -> Option<i128> {
        let (app, (_, limit)) = (&self.apps[id], self.gate_limit(&self.queues[gate], kind)?);
        let lacking = app.lacking();
        let shelters = |queue: &Queue| {
            let named = || {
                lacking
                    .iter()
                    .filter_map(|(kind, amount)| Some((kind, amount, queue.guaranteed.get(kind)?)))
            };
            named().next().is_some()
                && named().all(|(kind, amount, guaranteed)| {
                    self.gate_taken(queue, kind, passage) + amount <= guaranteed.into()
                })
        };
        let claimant = self.queues[gate].gate.claimant;
        let claimant = claimant.filter(|claimant| self.claim_binds(*claimant, id, passage));
        let claimed = claimant.map_or(0, |claimant| self.apps[claimant].lacking().amount(kind));
        let by_all = self.gate_taken(&self.queues[gate], kind, passage) + claimed;
        // A queue's books include draining nodes and the root's do not, so either may be the less.
        let shelter = self.below(app.queue, gate).find(|(_, queue)| shelters(queue));
        let by_shelter = shelter.map(|(_, shelter)| self.gate_taken(shelter, kind, passage));
        Some(limit - by_shelter.unwrap_or(by_all).min(by_all))
    }

    pub(super) fn gate_block(&self, app: AppId, passage: Passage) -> Option<GateBlock> {
        self.gate_block_after(app, passage, |_, _| 0)
    }

    /// `gone` gives what no longer counts at each gate.
    pub(super) fn gate_block_after(
        &self,
        app: AppId,
        passage: Passage,
        gone: impl Fn(QueueId, Kind) -> i128,
    ) -> Option<GateBlock> {
        let lacking = self.apps[app].lacking();
        let mut first = None;
        for (id, queue) in self.path(self.apps[app].queue) {
            for (kind, amount) in lacking.iter() {
                let Some((_, limit)) = self.gate_limit(queue, kind) else { continue };
                let block = GateBlock { queue: id, kind, passage, never: amount > limit };
                if block.never {
                    return Some(block);
                }
                let is_short = |room: i128| amount > room + gone(id, kind);
                first = first.or_else(|| {
                    self.gate_room_for(app, id, kind, passage)
                        .is_some_and(is_short)
                        .then_some(block)
                });
            }
        }
        first
    }

    /// Below a guarantee the gate has other rules, so a class is cut off at the first one.
    pub(super) fn gate_parking(&self, id: AppId, block: GateBlock) -> (SeatId, Filings) {
        let app = &self.apps[id];
        let guaranteed =
            self.below(app.queue, block.queue).filter(|(_, queue)| !queue.guaranteed.is_empty());
        let top = guaranteed.clone().next().map_or(block.queue, |(id, _)| id);
        let filings = if block.never {
            Filings::from_iter([Filing::on(Source::Nodes)])
        } else {
            let gate = Filing::amount(
                Source::Gate(block.queue, block.passage),
                block.kind,
                app.lacking().amount(block.kind),
            );
            let shelters = guaranteed.map(|(id, _)| Filing::on(Source::Gate(id, block.passage)));
            let growth = (top != block.queue).then_some(Filing::on(Source::Nodes));
            shelters.chain([gate]).chain(growth).collect()
        };
        (self.queues[top].seat, filings)
    }

    pub(super) fn arrive_at_gate(&mut self, id: AppId, minimum: Vector) {
        if minimum.is_empty() {
            self.queues[self.apps[id].queue].counters.admitted_applications += 1;
            return;
        }
        let promise = Default::default();
        let admission = Admission {
            minimum,
            stage: Stage::Lapsed,
            ticket: None,
            promise,
            claimed: None,
            was_admitted: false,
        };
        self.apps[id].admission = Some(Box::new(admission));
        self.set_stage(id, Stage::Gated);
    }

    fn set_stage(&mut self, id: AppId, stage: Stage) {
        let Some(admission) = &mut self.apps[id].admission else { return };
        let (old, ticket) =
            (std::mem::replace(&mut admission.stage, stage), admission.ticket.take());
        self.up_the_path(self.apps[id].queue, |queue| {
            queue.gate.gated = queue.gate.gated + u64::from(stage == Stage::Gated)
                - u64::from(old == Stage::Gated);
        });
        self.drop_claims(id);
        if let Some(ticket) = ticket {
            self.drop_ticket(ticket);
        }
        self.touch(id);
    }

    pub(super) fn admit(&mut self, id: AppId) {
        let Some(admission) =
            self.apps[id].admission.as_mut().filter(|admission| admission.stage != Stage::Admitted)
        else {
            return;
        };
        if !std::mem::replace(&mut admission.was_admitted, true) {
            self.queues[self.apps[id].queue].counters.admitted_applications += 1;
        }
        self.set_stage(id, Stage::Admitted);
        self.watch_idleness(id);
        let message = format!("its minimum is {}", self.apps[id].minimum());
        self.record(EventKind::Admitted, self.app_subject(id), message);
    }

    pub(super) fn note_if_minimum_met(&mut self, id: AppId) {
        let app = &self.apps[id];
        if app.admission.as_ref().is_some_and(|admission| app.allocated.covers(&admission.minimum))
        {
            self.leave_gate(id);
        }
    }

    pub(super) fn leave_gate(&mut self, id: AppId) {
        if self.apps[id].admission.is_some() {
            self.set_stage(id, Stage::Lapsed);
            self.set_promise(id, Default::default());
            self.timers.cancel(Timer::Lapse(id));
            self.apps[id].admission = None;
        }
    }

    pub(super) fn lapse(&mut self, id: AppId) {
        self.set_stage(id, Stage::Lapsed);
        let message = "it had no ask to place, so it gave its share at the gate back".to_owned();
        self.record(EventKind::AdmissionLapsed, self.app_subject(id), message);
    }

    /// Runs the clock of an admitted application that has nothing to place, and
    /// brings a lapsed one back. Returns its stage, and whether it is idle.
    pub(super) fn watch_idleness(&mut self, id: AppId) -> Option<(Stage, bool)> {
        let app = &self.apps[id];
        let mut stage = app.admission.as_ref()?.stage;
        let is_idle = app.pending_asks == 0 || app.is_gathering();
        if stage == Stage::Lapsed && !is_idle {
            stage = Stage::Gated;
            self.set_stage(id, stage);
        }
        if is_idle && stage == Stage::Admitted {
            let timeout = self.queues[self.apps[id].queue].settings.admission_timeout;
            self.timers.set_by(Timer::Lapse(id), self.now() + timeout);
        } else {
            self.timers.cancel(Timer::Lapse(id));
        }
        Some((stage, is_idle))
    }

    pub(super) fn settle_admission(&mut self, id: AppId) {
        let Some((stage, is_idle)) = self.watch_idleness(id) else { return };
        let promise = if stage == Stage::Admitted {
            (self.apps[id].lacking(), is_idle)
        } else {
            Default::default()
        };
        self.set_promise(id, promise);
        if stage == Stage::Gated {
            self.stand_at_gate(id);
        }
    }

    fn stand_at_gate(&mut self, id: AppId) {
        let app = &self.apps[id];
        let bare = self.bare_demand(id, app.priorities.max().unwrap_or(i32::MIN));
        let demand = Demand { minimum: app.lacking(), run_time: None, ..bare };
        if app.has_claim() {
            // Whom its claim binds depends on its asks.
            self.ease_meters(id);
        }
        match self.apps[id].admission.as_ref().and_then(|admission| admission.ticket) {
            Some(ticket) if self.set_demand(ticket, demand.clone()) => self.enter_line(ticket),
            Some(_) => {}
            None => {
                let ticket =
                    self.add_ticket(id, demand, Work::Gate { since: self.now() }, GATE_RANK);
                self.apps[id]
                    .admission
                    .iter_mut()
                    .for_each(|admission| admission.ticket = Some(ticket));
                self.enter_line(ticket);
            }
        }
    }

    fn set_promise(&mut self, id: AppId, new: (Vector, bool)) {
        let Some(admission) =
            self.apps[id].admission.as_mut().filter(|admission| admission.promise != new)
        else {
            return;
        };
        let old = std::mem::replace(&mut admission.promise, new.clone());
        self.up_the_path(self.apps[id].queue, |queue| {
            for ((amounts, is_idle), sign) in [(&old, Sign::Minus), (&new, Sign::Plus)] {
                queue.gate.promised.add_times(amounts.iter(), sign.times());
                queue
                    .gate
                    .promised_idle
                    .add_times(amounts.iter().filter(|_| *is_idle), sign.times());
            }
        });
        if !old.0.is_empty() {
            self.ease_meters(id);
        }
    }

    /// Has a gated application that has waited keep its minimum from those behind it.
    pub(super) fn claim(&mut self, ticket: TicketId) {
        let id = self.tickets[ticket].app;
        if !self.confirm_patience(LineKind::Claims, ticket) {
            return;
        }
        let Some(block) = self.gate_block(id, Passage::Admission) else {
            self.withdraw(LineKind::Claims, ticket);
            return self.enter_line(ticket);
        };
        let rival = self.queues[block.queue].gate.claimant.filter(|rival| *rival != id);
        let is_free = rival.is_none_or(|rival| self.app_outranks(id, rival));
        let source = if block.never { Source::Nodes } else { Source::Claim(block.queue) };
        if block.never {
            self.drop_claims(id);
        } else if is_free {
            rival.into_iter().for_each(|rival| self.drop_claims(rival));
            let sequence = self.next_sequence();
            let is_new = self.queues[block.queue].gate.claimant.replace(id) != Some(id);
            self.apps[id]
                .admission
                .iter_mut()
                .for_each(|admission| _ = admission.claimed.get_or_insert(sequence));
            self.withdraw(LineKind::Claims, ticket);
            if is_new {
                // It now sees the gate as no other does, so it must wait alone.
                self.reenter_gate_lines(id);
            }
            return;
        }
        let class = Likeness::Gate.class(Some(self.tickets[ticket].demand), None);
        let top = self.queues[self.apps[id].queue].seat;
        let filings = Filings::from_iter([Filing::on(source)]);
        self.park(LineKind::Claims, ticket, Parking { class, top, filings, block: None });
    }

    fn reenter_gate_lines(&mut self, id: AppId) {
        let app = &self.apps[id];
        for ticket in app
            .admission
            .as_ref()
            .and_then(|admission| admission.ticket)
            .into_iter()
            .chain(app.whole)
        {
            self.enter_line(ticket);
        }
    }

    pub(super) fn drop_claims(&mut self, id: AppId) {
        if self.apps[id].admission.as_mut().and_then(|admission| admission.claimed.take()).is_none()
        {
            return;
        }
        for queue in self.path(self.apps[id].queue).map(|(queue, _)| queue).collect::<Vec<_>>() {
            if self.queues[queue].gate.claimant.take_if(|claimant| *claimant == id).is_some() {
                self.waits.signal(Source::Claim(queue));
            }
        }
        self.ease_meters(id);
        self.reenter_gate_lines(id);
    }

    fn app_outranks(&self, a: AppId, b: AppId) -> bool {
        let standing =
            |id| (self.apps[id].priorities.max().unwrap_or(i32::MIN), self.apps[id].queue);
        self.outranks(standing(a), standing(b))
    }

    fn claim_binds(&self, claimant: AppId, other: AppId, passage: Passage) -> bool {
        let claimed =
            |id: AppId| self.apps[id].admission.as_ref().and_then(|admission| admission.claimed);
        let is_older = claimed(other).is_some_and(|own| Some(own) < claimed(claimant));
        // A minimum whose asks are all there is protected by reserving nodes instead.
        let is_partly_asked = |whole: TicketId| {
            !self.size_of(self.demand_of(whole)).covers(&self.demand_of(whole).minimum)
        };
        claimant != other
            && !self.app_outranks(other, claimant)
            && (!is_older || self.app_outranks(claimant, other))
            && (passage == Passage::Admission
                || (self.apps[claimant].whole.is_some_and(is_partly_asked)
                    // What it holds would stand idle, and the claimant could be waiting for that.
                    && !self.whole_has_hold(other)))
    }
}
