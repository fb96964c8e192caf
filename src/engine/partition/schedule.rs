//! The scheduling loop: take the next from the agenda, plan, and commit or park.

use super::state::Partition;
use super::waiting;
use super::{preempting, reserving, timers};
use crate::engine::agenda::{Block, LineKind, Work};
use crate::engine::api::*;
use crate::engine::collections::RankId;
use crate::engine::common::*;
use crate::engine::plan::covered::{self, Verdict};
use crate::engine::plan::loans::{self, Loan, Terms};
use crate::engine::plan::models::OtherBlocks;
use crate::engine::plan::place::Instance;
use crate::engine::plan::{escalation, fit, gang, gate, models, parking, reservation};

/// A search for victims takes about as long as this many placements.
const STEPS_PER_PREEMPTION: usize = 64;
/// How often the search for an entitled ticket looks past covered work that has no right to the room.
const LOOKS_FOR_ENTITLED: usize = 16;

impl Partition {
    /// Does the most urgent thing, and returns its cost. `None` is rest.
    pub fn step(&mut self, cx: &mut Context) -> Option<usize> {
        self.agenda.absorb(cx);
        if let Some(app) = self.ledger.next_unsettled() {
            self.settle(cx, app);
        } else if let Some(timer) = self.agenda.pop_due(cx.now) {
            timers::fire(self, cx, timer);
        } else if let Some(place) = self.holds.places_mut().next_marked() {
            self.keeper(cx).recount(place);
            self.pursue_place(cx, place, false);
        } else {
            cx.is_scheduling = true;
            let cost = self.serve_first(cx);
            cx.is_scheduling = false;
            return cost;
        }
        Some(1)
    }

    fn serve_first(&mut self, cx: &mut Context) -> Option<usize> {
        self.refresh_keys(cx);
        waiting::wake(self, cx);
        if let Some(ticket) = self.agenda.first(LineKind::Narrowed) {
            self.agenda.withdraw(LineKind::Narrowed, ticket);
            self.agenda.enter_line(ticket);
            return Some(1);
        }
        if let Some(ticket) = self.agenda.first(LineKind::Cleared) {
            return Some(self.serve_cleared(cx, ticket));
        }
        let may_lend = self.may_lend();
        let first =
            self.agenda.first(LineKind::Urgent).or_else(|| self.agenda.first(LineKind::Placement));
        if let Some((place, wanting)) = self.holds.places().first_due()
            && !first.zip(wanting).is_some_and(|(first, priority)| {
                Instance::new(self.view(cx), place).yields_to(first, priority)
            })
        {
            wanting.into_iter().for_each(|_| self.pursue_place(cx, place, true));
            self.holds.places_mut().pop_due();
        } else if let Some((ticket, line)) = first.and_then(|it| Some((it, self.agenda[it].line?)))
        {
            let leaf = self.ledger[self.agenda[ticket].app].queue;
            return Some(match self.ledger.is_unsorted(leaf) {
                true => self.go_on_sorting(cx, leaf),
                false => self.serve(cx, line, ticket),
            });
        } else if let Some(app) = self.ledger.first_sweep() {
            self.go_on_sweeping(cx, app, cx.limits.turn);
            return Some(cx.limits.turn);
        } else if self.nodes.is_renewing() {
            self.go_on_renewing(cx, cx.limits.turn);
            return Some(cx.limits.turn);
        } else if let Some(leaf) = self.ledger.first_unsorted() {
            return Some(self.go_on_sorting(cx, leaf));
        } else if let Some(app) = self.ledger.next_reconfigured() {
            self.settle(cx, app);
        } else if self.ledger.end_reopening() {
            cx.signal(WakeCause::Renewed);
        } else if let Some(ticket) = self.agenda.first(LineKind::Claims) {
            reserving::claim(self, cx, ticket);
        } else if let Some(ticket) = self.agenda.first(LineKind::LetThrough) {
            return Some(self.serve(cx, LineKind::LetThrough, ticket));
        } else if may_lend && let Some(ticket) = self.agenda.first(LineKind::Backfill) {
            return Some(self.serve(cx, LineKind::Backfill, ticket));
        } else if let Some(ticket) = preempting::next_preemptor(self) {
            preempting::preempt_for(self, cx, ticket);
            return Some(STEPS_PER_PREEMPTION);
        } else {
            self.agenda.effort = Default::default();
            if !may_lend {
                self.agenda.stop_lending();
            }
            self.agenda.plan_preemption_retry(cx.now, !self.ledger.over_max().is_empty());
            self.agenda.next_deadline().filter(|due| *due <= cx.now)?;
        }
        Some(1)
    }

    /// A preemptor takes from nobody on the node that it has cleared, so it need not wait its turn.
    /// That closes the domain again before others of its class are looked at.
    fn serve_cleared(&mut self, cx: &mut Context, id: TicketId) -> usize {
        if waiting::park_if_shut_out(self, cx, id) {
            return 1;
        }
        self.agenda.try_again(id);
        let line =
            self.agenda[id].line.filter(|_| fit::on_cleared(&mut self.scene(cx), id).is_some());
        line.map_or(1, |line| self.serve(cx, line, id))
    }

    pub(super) fn may_lend(&self) -> bool {
        self.holds.reservations() > 0 || self.ledger.has_claims()
    }

    fn pursue_place(&mut self, cx: &mut Context, id: PlaceId, may_grow: bool) {
        self.renew_for_place(cx, id);
        if let Some((ask, node)) = self.keeper(cx).pursue(id, may_grow) {
            self.ledger.admit(cx, self.ledger[ask].app);
            self.start(cx, ask, (node, &[]), None);
        }
    }

    fn serve(&mut self, cx: &mut Context, line: LineKind, id: TicketId) -> usize {
        let (app, borrows) = (self.agenda[id].app, self.agenda[id].line != Some(line));
        if self.ledger.is_reopening(app) {
            self.park_until_renewed(cx, line, id);
            return 1;
        }
        let is_gate = matches!(self.agenda[id].work, Work::Gate { .. });
        let passage = if is_gate { Passage::Admission } else { Passage::LetThrough };
        let gate = self.ledger[app].is_gated().then(|| gate::block(self.view(cx), app, passage));
        let terms = if borrows { Terms::All } else { Terms::Nothing };
        let (demand, planned) = match gate.flatten() {
            Some(gate) => (self.agenda[id].demand(), Err((Block::Gate(gate), Vec::new()))),
            None if is_gate && self.ledger.is_reconfigured(app) => {
                self.ledger.unsettle(app);
                return 1;
            }
            None if is_gate => {
                self.ledger.admit(cx, app);
                return 1;
            }
            None => models::attempt(&mut self.scene(cx), id, terms),
        };
        let before = self.agenda.choose_demand(id, demand);
        let found = match planned {
            Ok(_) if borrows => self.borrow(cx, line, id),
            Ok(found) => Some(found),
            Err(blocks) => {
                self.park(cx, line, id, blocks);
                None
            }
        };
        let cost = found.map(|found| self.start_in_turn(cx, line, id, &found));
        if borrows && self.agenda.has_ticket(id, before) {
            // It goes on waiting in its own line for the demand that it was parked with.
            self.agenda.choose_demand(id, before);
        }
        cost.unwrap_or(1)
    }

    /// Starts a ticket, unless other work must start or reserve first. Returns the cost.
    fn start_in_turn(
        &mut self,
        cx: &mut Context,
        line: LineKind,
        id: TicketId,
        found: &[Assignment],
    ) -> usize {
        if self.ledger.is_reconfigured(self.agenda[id].app) {
            self.ledger.unsettle(self.agenda[id].app);
            return 1;
        }
        if self.reads_outdated(id) {
            self.park_until_renewed(cx, line, id);
            // However many wait for it, they hold up others for no longer than it takes.
            self.go_on_renewing(cx, cx.limits.turn);
            return cx.limits.turn;
        }
        if self.renew_members(cx, id) {
            return 1;
        }
        if let Some(entitled) = self.first_entitled_against(cx, id) {
            return self.serve(cx, LineKind::Covered, entitled);
        }
        if reserving::reserve_before(self, cx, id, found) {
            return 1;
        }
        if line == LineKind::Backfill {
            self.note_loan(cx, id, found);
        } else if self.holds.reservations() > 0 {
            // It may put a reservation off, which leaves longer for others.
            cx.signal(WakeCause::Backfill);
        }
        self.agenda.effort = Default::default();
        let has_reclaimed = self.agenda.demand_of(id).may_reclaim
            && (line == LineKind::Covered || self.view(cx).firm_hold_of(id).is_some());
        self.commit(cx, id, found, has_reclaimed);
        waiting::lull(self, found);
        found.len()
    }

    /// For a ticket that fits if no reservation is in its way. Parks it if too little is lent.
    fn borrow(&mut self, cx: &mut Context, line: LineKind, id: TicketId) -> Option<Assignments> {
        let (demand, planned) = models::attempt(&mut self.scene(cx), id, Terms::Lent);
        let found = planned.ok().inspect(|_| _ = self.agenda.choose_demand(id, demand));
        if found.is_none() {
            let view = self.view(cx);
            let (parking, again) = (parking::without_loan(view, id), loans::next_change(view, id));
            again.into_iter().for_each(|at| cx.report(Change::HastenTimer(Timer::Backfill, at)));
            self.agenda(cx).park(line, id, parking);
        }
        found
    }

    fn note_loan(&mut self, cx: &mut Context, id: TicketId, found: &[Assignment]) {
        let Some((owner, loan)) = loans::lender(self.view(cx), id, found) else { return };
        let owner = &self.ledger[owner].spec.id;
        let message = match loan {
            Some(Loan::Entitled) => format!("it is entitled to the room that {owner} has reserved"),
            Some(Loan::EndsInTime) => {
                format!("it will end before the reservation of {owner} can be met")
            }
            Some(Loan::ShouldEndInTime) => {
                format!("it should end before the reservation of {owner} can be met")
            }
            Some(Loan::Evictable) => {
                format!("{owner} may evict it once its reservation can be met")
            }
            None => format!("it takes only what the reservation of {owner} can spare"),
        };
        let subject = self.view(cx).ticket_subject(id);
        self.ledger.record(cx, EventKind::Backfilled, subject, message);
    }

    /// A ticket that could take back the room that `next` is about to get.
    fn first_entitled_against(&mut self, cx: &mut Context, next: TicketId) -> Option<TicketId> {
        if !self.agenda.has_ready(LineKind::Covered) || !covered::is_exposed(self.view(cx), next) {
            return None;
        }
        let mut last: Vec<RankId> = covered::queue_ranks(self.view(cx), next).collect();
        let most = last.len() + LOOKS_FOR_ENTITLED;
        while last.len() < most {
            let id = self.agenda.first_before(LineKind::Covered, &last)?;
            let demands = self.agenda[id].demands.clone();
            let judge = |&demand: &DemandId| {
                models::with(&mut self.scene(cx), (id, demand), |it| {
                    covered::judge(it.view(), id, next)
                })
            };
            match demands.iter().map(judge).min()? {
                Verdict::GoesFirst => return Some(id),
                Verdict::Uncovered => {
                    let parking = parking::uncovered(self.view(cx), id);
                    self.agenda(cx).park(LineKind::Covered, id, parking);
                }
                Verdict::NoRight(ranks) => {
                    last.push(ranks.into_iter().find(|it| !last.contains(it))?)
                }
            }
        }
        None
    }

    fn commit(
        &mut self,
        cx: &mut Context,
        id: TicketId,
        found: &[Assignment],
        has_reclaimed: bool,
    ) {
        self.drop_hold_of(cx, id);
        if let Work::AllAtOnce { members, .. } = &self.agenda[id].work {
            let (app, members) = (self.agenda[id].app, members.clone());
            let order = gang::member_order(&mut self.scene(cx), id, found);
            let devices = self.nodes.seat_together(found).unwrap_or_default();
            self.ledger.admit(cx, app);
            self.drop_all_at_once(cx, app);
            for at in order.unwrap_or_else(|| (0..members.len()).collect()) {
                let named = devices.get(at).map_or(&[][..], Vec::as_slice);
                self.ledger.marks_mut(members[at]).has_reclaimed = has_reclaimed;
                self.start(cx, members[at], (found[at].0, named), None);
            }
        } else if let Some(ask) = self.agenda[id].work.head() {
            self.ledger.marks_mut(ask).has_reclaimed = has_reclaimed;
            self.start(cx, ask, (found[0].0, &[]), None);
        }
    }

    fn park(
        &mut self,
        cx: &mut Context,
        line: LineKind,
        id: TicketId,
        blocks: (Block, OtherBlocks),
    ) {
        let block = blocks.0;
        if matches!(block, Block::Gate(gate) if gate.never) {
            self.ledger.drop_claims(cx, self.agenda[id].app);
        }
        let terms = if self.agenda[id].line == Some(line) { Terms::Nothing } else { Terms::All };
        waiting::park_blocked(self, cx, (line, id), blocks, terms);
        if self.agenda[id].line != Some(line) {
            return;
        }
        waiting::park_among_covered(self, cx, id, block);
        waiting::park_if_shut_out(self, cx, id);
        self.escalate(cx, id);
        let revised = reservation::revise(&mut self.scene(cx), id, block);
        match revised {
            Some(Ok(reservation)) => reserving::reserve(self, cx, id, reservation),
            Some(Err(())) => self.holds.of(id).into_iter().for_each(|hold| self.revoke(cx, hold)),
            None => {}
        }
    }

    fn park_until_renewed(&mut self, cx: &mut Context, line: LineKind, id: TicketId) {
        let parking = parking::until_renewed(self.view(cx));
        self.agenda(cx).park(line, id, parking);
    }

    /// Puts a blocked ticket in the lines that it has waited long enough for.
    pub(super) fn escalate(&mut self, cx: &mut Context, id: TicketId) {
        let (view, now) = (self.view(cx), cx.now);
        let due = LineKind::ESCALATIONS.map(|line| escalation::due_in(view, line, id));
        if !view.demand(id).runs.is_empty() {
            let (app, key) = (view[id].app, loans::backfill_key(view, id));
            self.agenda(cx).set_backfill_key(app, key);
        }
        let was_starving = self.agenda.is_in(LineKind::Starving, id);
        self.agenda(cx).escalate(now, id, due);
        if !was_starving {
            waiting::park_until_harmed(self, cx, id);
        }
    }

    /// Whether the first of a line belongs there still. If not, it leaves until it does.
    pub(super) fn is_due(&mut self, cx: &mut Context, line: LineKind, id: TicketId) -> bool {
        let is_due = escalation::due_in(self.view(cx), line, id).is_some_and(|due| due <= cx.now);
        if !is_due {
            self.agenda(cx).withdraw(line, id);
            self.escalate(cx, id);
        }
        is_due
    }
}
