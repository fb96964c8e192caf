//! An ask's way: it arrives, waits in a lane, starts on a node, and is released.

use std::cmp::Reverse;
use std::time::Duration;

use super::checks;
use super::state::Partition;
use crate::engine::agenda::{LaneKey, Work};
use crate::engine::api::*;
use crate::engine::collections::{Sign, SortedDeque};
use crate::engine::common::*;
use crate::engine::holds::HoldKind;
use crate::engine::ledger::{Ask, AskState, Fate, Placement};
use crate::engine::nodes::{Capacity, Holder, Resident};
use crate::engine::plan::{demand, place, preemption, reservation};
use crate::resource::{Kind, Name};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

impl Partition {
    pub fn submit(&mut self, cx: &mut Context, spec: &AskSpec) -> Result<(), Rejection> {
        cx.report(Change::Victims);
        let own = checks::with_own_part(spec);
        let spec = own.as_ref().unwrap_or(spec);
        let node = checks::ask(&mut self.nodes, &mut self.ledger, cx, spec)?;
        if spec.foreign {
            return self.submit_foreign(cx, spec, node);
        }
        let Some(app) = self.app_to_change(cx, &spec.application) else {
            let (id, name) = (&spec.application, &self.ledger.settings().name);
            let message = format!("no application {id:?} in partition {name:?}");
            return Err(Rejection::new(Cause::UnknownApplication, message));
        };
        if let Some(known) = self.ledger.ask_named(app, &spec.key) {
            return self.repeat_ask(cx, known, spec, node);
        }
        checks::new_ask(&self.ledger, cx, app, spec)?;

        let shape = self.shape(cx, spec, spec.details.as_deref());
        let id = self.ledger.add_ask(cx, app, spec, shape);
        if self.ledger[id].task_group().is_some() {
            self.join_gang(cx, id, node.is_some());
        }
        match node {
            Some(node) => self.recover(cx, id, node, spec),
            None => {
                self.nodes.learn(shape);
                self.make_pending(cx, id);
                self.finish_move(cx, id);
            }
        }
        Ok(())
    }

    /// A new ask takes the place that is kept for a victim like it.
    fn finish_move(&mut self, cx: &mut Context, id: AskId) {
        let Some(hold) = preemption::place_for(self.view(cx), id) else { return };
        let (node, kept) = self.holds[hold].assignments[0];
        let model = self.nodes[kept].model;
        self.revoke(cx, hold);
        self.hold_for_ask(cx, id, node, model);
    }

    /// Holds room for one ask, which leaves its lane. Its new ticket may have other demands than
    /// the lane had, so that for the model is looked up anew.
    pub(super) fn hold_for_ask(
        &mut self,
        cx: &mut Context,
        id: AskId,
        node: NodeId,
        model: Option<Kind>,
    ) {
        let ticket = self.join_lane(cx, id, true);
        let shape_of = |demand: &DemandId| self.agenda[*demand].runs[0].0;
        let mut demands = self.agenda[ticket].demands.iter();
        let Some(demand) =
            demands.find(|it| [model, None].contains(&self.nodes[shape_of(it)].model))
        else {
            return;
        };
        self.agenda.choose_demand(ticket, *demand);
        let kind = HoldKind::Preemption { ticket, kept_until: Time::default() };
        let hold =
            reservation::hold_for(self.view(cx), ticket, kind, [(node, shape_of(demand))].into());
        self.hold_for(cx, ticket, hold);
    }

    /// A known key has come again: a repeat, a resize, or a pending ask that the shim has bound itself.
    fn repeat_ask(
        &mut self,
        cx: &mut Context,
        id: AskId,
        spec: &AskSpec,
        node: Option<NodeId>,
    ) -> Result<(), Rejection> {
        let ask = &self.ledger[id];
        if ask.state == AskState::Withdrawn {
            self.ledger.announce_unconfirmed(cx, id);
            return Ok(());
        }
        if let Some(known) = ask.node().filter(|known| node.is_some_and(|named| named != *known)) {
            let message = format!(
                "it is on node {:?}, and an allocation cannot move",
                self.nodes[known].name
            );
            return Err(Rejection::new(Cause::Duplicate, message));
        }
        let (placed_on, is_resized) =
            (ask.node(), self.nodes[ask.shape].quantities != spec.resources);
        let details = checks::updated_details(ask.details.as_ref(), spec.details.as_ref());
        let shape = self.shape(cx, spec, details.as_deref());
        self.reshape(cx, id, shape, &spec.devices);
        let bound = self.ledger[id].run_time_bound();
        self.ledger.set_details(id, details);
        if bound != self.ledger[id].run_time_bound()
            && matches!(self.ledger[id].state, AskState::Queued(_))
        {
            self.enqueue(cx, id);
        }
        match (placed_on, node) {
            (None, Some(node)) => self.recover(cx, id, node, spec),
            (Some(_), _) if node.is_none() || !is_resized => {
                cx.decisions.extend(self.view(cx).allocation(id, None));
                self.ledger.announce_unconfirmed(cx, id);
            }
            _ => {}
        }
        Ok(())
    }

    /// Counts a loose ask as pending, and has it wait.
    pub(super) fn make_pending(&mut self, cx: &mut Context, id: AskId) {
        self.ledger.count_pending(cx, id, &self.nodes[self.ledger[id].shape].size, Sign::Plus);
        self.enqueue(cx, id);
    }

    /// Has an ask that is counted as pending wait where it belongs: with its task group, or in a lane.
    pub(super) fn enqueue(&mut self, cx: &mut Context, id: AskId) {
        self.dequeue(cx, id);
        if !self.ledger.await_placeholder(id) {
            self.join_lane(cx, id, false);
        }
    }

    pub(super) fn join_lane(&mut self, cx: &mut Context, id: AskId, alone: bool) -> TicketId {
        self.dequeue(cx, id);
        let ask = &self.ledger[id];
        let (app, order) = (ask.app, ask.order(id));
        let key = LaneKey {
            priority: Reverse(ask.priority),
            shape: ask.shape,
            urgent: ask.marks.urgent,
            may_preempt: ask.flags.allow_preempt_other,
            run_time_bound: ask.run_time_bound(),
            alone: alone.then_some(id),
        };
        let (lane, is_new_head) = match self.agenda[app].lanes.get(&key).copied() {
            Some(lane) => (lane, self.agenda(cx).change_lane(lane, order, Sign::Plus) == Some(id)),
            None => {
                let (demand, mut asks) =
                    (demand::of_lane(self.view(cx), app, key), SortedDeque::default());
                asks.insert(order);
                (self.add_ticket(cx, app, demand, Work::Each { key, asks }), false)
            }
        };
        self.ledger.set_state(id, AskState::Queued(lane));
        self.touch_place(cx, id);
        if self.agenda[app].stuck > 0 {
            self.ledger.touch(app);
        }
        if is_new_head && self.agenda[lane].waited {
            self.escalate(cx, lane);
        }
        lane
    }

    /// Takes an ask from where it waits, if it does. It is still counted as pending.
    pub(super) fn dequeue(&mut self, cx: &mut Context, id: AskId) {
        if let Some(lane) = self.ledger.loosen(cx, id) {
            let order = self.ledger[id].order(id);
            if self.agenda(cx).change_lane(lane, order, Sign::Minus).is_none() {
                self.drop_ticket(cx, lane);
            }
        }
    }

    /// Takes an ask or an allocation out of every total.
    pub(super) fn make_loose(&mut self, cx: &mut Context, id: AskId) {
        match self.ledger[id].state {
            AskState::Loose | AskState::Withdrawn => {}
            AskState::Placed(Placement { node, resident, .. }) => {
                if let Some(real) = self.ledger.successor_of(id) {
                    self.enqueue(cx, real);
                }
                self.ledger.meter_end(cx.now, id, &self.nodes[self.ledger[id].shape].size);
                self.count_placed(cx, id, Sign::Minus);
                self.ledger.note_unplaced(cx, id);
                self.nodes.unseat(node, &Holder::Ask(id));
                if let Some(moved) = self.nodes.remove_resident(cx, node, resident) {
                    self.ledger.change_placement(moved, |it| it.resident = resident);
                }
                self.set_model(id, None);
            }
            _ => {
                self.dequeue(cx, id);
                self.ledger.count_pending(
                    cx,
                    id,
                    &self.nodes[self.ledger[id].shape].size,
                    Sign::Minus,
                );
            }
        }
    }

    /// Takes in something that runs already, whatever the gate, the quota or the room.
    fn recover(&mut self, cx: &mut Context, id: AskId, node: NodeId, spec: &AskSpec) {
        self.ledger.marks_mut(id).start_is_unknown = spec.started.is_none();
        self.start(
            cx,
            id,
            (node, &spec.devices),
            Some(spec.started.map_or(cx.now, |it| it.min(cx.now))),
        );
        cx.signal(WakeCause::Backfill);
    }

    /// Allocates an ask. Any GPUs that are not named are chosen.
    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        id: AskId,
        (node, devices): (NodeId, &[Name]),
        runs_since: Option<Time>,
    ) {
        let (runs_already, since) = (runs_since.is_some(), runs_since.unwrap_or(cx.now));
        self.make_loose(cx, id);
        self.set_model(id, Some(node));
        let Ask { app, shape, priority, flags, arrived, .. } = self.ledger[id];
        if runs_already {
            self.ledger.admit(cx, app);
        }
        let (queue, class, sequence) =
            (self.ledger[app].queue, VictimClass::of(flags), cx.next_sequence());
        let resident = Resident {
            ask: id,
            shape,
            queue,
            priority,
            class,
            is_releasing: false,
            since,
            sequence,
        };
        let resident = self.nodes.add_resident(node, resident);
        if !self.nodes[shape].gpus.is_empty() {
            self.nodes.seat((node, shape), &Holder::Ask(id), devices);
        }
        let placement = Placement { node, resident, since, releasing: None };
        self.ledger.set_state(id, AskState::Placed(placement));
        self.count_placed(cx, id, Sign::Plus);
        self.ledger.meter_start(cx, id, &self.nodes[shape].size, runs_already);
        self.ledger.note_placed(cx, id, since);

        let waited = (!runs_already).then(|| cx.now.since(arrived));
        cx.decisions.extend(self.view(cx).allocation(id, waited));
        self.enter_domains(cx, id);
        self.ledger.note_started(cx, id, runs_already);
        if runs_already {
            self.ledger.watch_maxima(cx, app);
        }
    }

    /// Gives a loose ask the shape that it has on a node, or with `None` while it waits.
    fn set_model(&mut self, id: AskId, on: Option<NodeId>) {
        let old = self.ledger[id].shape;
        if self.nodes.has_models() || self.nodes[old].model.is_some() {
            let new = match on {
                Some(node) => self.nodes.shape_on((node, old)),
                None => self.nodes.with_model(old, None),
            };
            self.ledger.set_shape(id, new);
            self.nodes.release_shape(old);
        }
    }

    /// Notes where a member of a gang runs.
    pub(super) fn enter_domains(&mut self, cx: &mut Context, id: AskId) {
        let ask = &self.ledger[id];
        let topology = self.ledger[ask.app].spec.gang_topology.as_ref();
        if let Some((topology, node)) =
            topology.zip(ask.node()).filter(|_| ask.task_group().is_some())
        {
            let (app, ladder) = (ask.app, self.nodes.ladder(topology));
            if self.ledger.enter_domains(app, &ladder, &self.nodes[node].traits.labels) {
                self.reconsider(cx, app);
            }
        }
    }

    pub(super) fn count_placed(&mut self, cx: &mut Context, id: AskId, sign: Sign) {
        let Some(on @ (node, shape)) = self.ledger[id].assignment() else { return };
        self.nodes.count(cx, on, self.ledger[id].is_leaving(), sign);
        if !self.nodes[shape].gpus.is_empty() {
            self.nodes.set_leaving(node, id, self.ledger[id].is_leaving());
        }
        self.count_in_ledger(cx, id, on, sign);
    }

    /// Counts an allocation out before its queue or priority changes, or in afterwards.
    pub(super) fn rank_placed(&mut self, cx: &mut Context, id: AskId, sign: Sign) {
        let ask = &self.ledger[id];
        let Some(Placement { node, resident, .. }) = ask.placement() else { return };
        if sign == Sign::Plus {
            self.nodes.rerank_resident(node, resident, (self.ledger[ask.app].queue, ask.priority));
        }
        self.count_in_ledger(cx, id, (node, ask.shape), sign);
    }

    fn count_in_ledger(&mut self, cx: &mut Context, id: AskId, on: Assignment, sign: Sign) {
        self.touch_place(cx, id);
        let shape = &self.nodes[on.1];
        self.ledger.count_placed(id, &shape.size, shape.is_pinned(), sign);
        let model = (sign == Sign::Plus).then(|| self.nodes.model_of(on)).flatten();
        self.ledger.meter_placed(cx.now, id, &shape.size, model, sign);
        cx.report(Change::Victims);
    }

    fn touch_place(&mut self, cx: &Context, id: AskId) {
        if let Some(place) = place::of_ask(self.view(cx), id) {
            self.holds.places_mut().mark([place]);
        }
    }

    /// Forgets an ask, whatever its state, and tells nobody.
    pub(super) fn delete_ask(&mut self, cx: &mut Context, id: AskId) {
        self.make_loose(cx, id);
        self.touch_place(cx, id);
        self.nodes.release_shape(self.ledger.remove_ask(id));
    }

    /// What is unknown has gone already, so it is not an error.
    pub fn release(&mut self, cx: &mut Context, release: &Release) {
        cx.report(Change::Victims);
        if release.application.is_empty() {
            return self.nodes.remove_foreign(cx, &release.key);
        }
        let Some(app) = self.ledger.app_named(&release.application) else { return };
        if !release.key.is_empty() {
            let known = self.ledger.ask_named(app, &release.key);
            return known.into_iter().for_each(|id| self.release_one(cx, id, release));
        }
        self.sweep(cx, app, Fate::Released(release.clone()));
    }

    pub(super) fn release_one(&mut self, cx: &mut Context, id: AskId, release: &Release) {
        let ask = &self.ledger[id];
        let (app, flags, on, is_confirmation) =
            (ask.app, ask.flags, ask.assignment(), ask.releasing().is_some());
        let marks = self.ledger.marks_mut(id);
        match release.termination {
            Termination::Stopped if std::mem::take(&mut marks.expects_echo) => return,
            Termination::Stopped => {
                marks.requeued = false;
                if let Some((node, shape)) = on {
                    match self.nodes[node].schedulable {
                        true => self.ledger.note_run(cx, id, &self.nodes[shape].quantities),
                        false if is_confirmation => {}
                        false => self.note_drained(cx, id),
                    }
                    self.ledger.announce_release(
                        cx,
                        id,
                        Termination::Stopped,
                        release.message.clone(),
                    );
                }
            }
            _ if is_confirmation => {}
            // The key is pending again, so this can only repeat a confirmation.
            _ if on.is_none() => return,
            Termination::SchedulingFailed => return self.back_off(cx, id, &release.message),
            Termination::Timeout if marks.requeued => return,
            Termination::PlaceholderReplaced if !flags.placeholder => return,
            _ => marks.requeued = false,
        }
        if self.ledger[id].marks.requeued && on.is_some() {
            self.make_loose(cx, id);
            self.make_pending(cx, id);
        } else {
            let successor = self.ledger.successor_of(id);
            self.delete_ask(cx, id);
            if let (Some(real), Some((node, _))) = (successor, on) {
                self.renew_for(cx, real);
                // It is no larger than its placeholder, so held room does not matter to it.
                let shape = self.ledger[real].shape;
                self.nodes.prepare(shape);
                if self.nodes.check((node, shape), None, Capacity::Free).is_ok() {
                    self.start(cx, real, (node, &[]), None);
                } else {
                    self.ledger.marks_mut(real).urgent = true;
                    self.join_lane(cx, real, false);
                }
            }
        }
        self.note_departure(cx, app, flags.placeholder && on.is_some());
    }

    /// A member that a drain has stopped comes back first. Its new ask may be there already.
    fn note_drained(&mut self, cx: &mut Context, id: AskId) {
        let ask = &self.ledger[id];
        let group = ask.task_group().and_then(|name| self.ledger.task_group(ask.app, name));
        if group.is_none_or(|group| ask.flags.placeholder || group.staying > group.minimum) {
            return;
        }
        let stands_in = |other: &Ask| {
            other.task_group() == ask.task_group()
                && !other.flags.placeholder
                && !other.marks.urgent
        };
        let waiting = self.agenda.queued_asks(ask.app).find(|it| stands_in(&self.ledger[*it]));
        match waiting {
            Some(other) => {
                self.ledger.marks_mut(other).urgent = true;
                self.join_lane(cx, other, false);
            }
            None => self.ledger.note_owed(id),
        }
    }

    pub(super) fn back_off(&mut self, cx: &mut Context, id: AskId, cause: &str) {
        let subject = self.view(cx).ask_subject(id);
        self.make_loose(cx, id);
        self.ledger.count_pending(cx, id, &self.nodes[self.ledger[id].shape].size, Sign::Plus);
        self.ledger.set_state(id, AskState::BackingOff);
        let app = self.ledger[id].app;
        let is_member = self.ledger[id].task_group().is_some() && self.ledger[app].gang.is_some();
        let marks = self.ledger.marks_mut(id);
        let pause = LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << marks.failed_binds.min(8)));
        marks.failed_binds = marks.failed_binds.saturating_add(1);
        marks.urgent |= is_member;
        cx.report(Change::SetTimer(Timer::BackOff(id), cx.now + pause));
        self.ledger.review_slot(cx, app);
        let pause = humantime::format_duration(pause);
        let message = format!("the shim could not start it, so it waits for {pause}: {cause}");
        self.ledger.record(cx, EventKind::BindFailed, subject, message);
    }

    /// Asks the shim to release something, which keeps its room until the shim confirms.
    pub(super) fn start_release(
        &mut self,
        cx: &mut Context,
        id: AskId,
        termination: Termination,
        message: Name,
    ) {
        match self.ledger[id].state {
            _ if self.ledger[id].releasing().is_some() => return,
            AskState::Placed(_) => self.set_releasing(cx, id, Some(termination)),
            _ => {
                self.make_loose(cx, id);
                self.ledger.set_state(id, AskState::Withdrawn);
            }
        }
        self.ledger.announce_release(cx, id, termination, message);
    }

    pub(super) fn set_releasing(
        &mut self,
        cx: &mut Context,
        id: AskId,
        releasing: Option<Termination>,
    ) {
        self.count_placed(cx, id, Sign::Minus);
        self.ledger.change_placement(id, |placement| placement.releasing = releasing);
        if let Some(at) = self.ledger[id].placement() {
            self.nodes.set_releasing(at.node, at.resident, releasing.is_some());
        }
        self.count_placed(cx, id, Sign::Plus);
    }
}
