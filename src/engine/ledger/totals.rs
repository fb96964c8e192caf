//! How asks enter, move through and leave the totals of applications, queues and quotas.

use std::hash::BuildHasher;
use std::time::Duration;

use super::ask::{Ask, AskMarks, AskState, Placement};
use super::state::Ledger;
use crate::engine::api::*;
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::resource::{Name, Vector};

impl Ledger {
    /// The ask starts loose, and is in no total.
    pub fn add_ask(
        &mut self,
        cx: &mut Context,
        app: AppId,
        spec: &AskSpec,
        shape: ShapeId,
    ) -> AskId {
        let created = spec.created.unwrap_or(cx.now);
        let control = self.control_of(&self.apps[app].spec.id);
        if control.is_some_and(|it| it.killed.is_some()) {
            cx.report(Change::SetTimer(Timer::Kill(app), cx.now));
        }
        let priority =
            control.and_then(|it| it.priority.as_ref()).map_or(spec.priority, |(set, _)| *set);
        let id = self.asks.insert(Ask {
            key: spec.key.clone(),
            app,
            shape,
            priority,
            created,
            arrived: cx.now,
            sequence: cx.next_sequence(),
            flags: spec.flags,
            marks: AskMarks::default(),
            details: spec.details.clone(),
            state: AskState::Loose,
        });
        let hash = |id: &AskId| self.key_hasher.hash_one(self.asks[*id].key.as_str());
        let record = &mut self.apps[app];
        record.asks.insert_unique(hash(&id), id, hash);
        record.created = record.created.min(created);
        if let Some(instance) = self.asks[id].instance() {
            self.instances.entry((app, instance)).or_default().push(id);
        }
        self.note_arrival(cx, app);
        id
    }

    /// It must be loose or withdrawn.
    pub fn remove_ask(&mut self, id: AskId) -> ShapeId {
        let ask = self.asks.remove(id);
        let app = &mut self.apps[ask.app];
        app.unconfirmed -= u64::from(ask.state == AskState::Withdrawn);
        let hash = self.key_hasher.hash_one(ask.key.as_str());
        if let Ok(entry) = app.asks.find_entry(hash, |other| *other == id) {
            entry.remove();
        }
        if let Some(key) = ask.instance().map(|instance| (ask.app, instance))
            && let Some(asks) = self.instances.get_mut(&key)
        {
            asks.retain(|other| *other != id);
            if asks.is_empty() {
                self.instances.remove(&key);
            }
        }
        ask.shape
    }

    pub fn marks_mut(&mut self, id: AskId) -> &mut AskMarks {
        &mut self.asks[id].marks
    }

    /// The ask must be counted out.
    pub fn set_shape(&mut self, id: AskId, shape: ShapeId) {
        self.asks[id].shape = shape;
    }

    /// The ask must be counted out.
    pub fn set_priority(&mut self, id: AskId, priority: i32) {
        self.asks[id].priority = priority;
    }

    pub fn set_details(&mut self, id: AskId, details: Option<std::sync::Arc<AskDetails>>) {
        self.asks[id].details = details;
    }

    /// The ask must be loose.
    pub fn set_state(&mut self, id: AskId, state: AskState) {
        self.apps[self.asks[id].app].unconfirmed += u64::from(state == AskState::Withdrawn);
        self.asks[id].state = state;
    }

    /// To change whether it is releasing, the allocation must be counted out.
    pub fn change_placement(&mut self, id: AskId, change: impl FnOnce(&mut Placement)) {
        if let AskState::Placed(placement) = &mut self.asks[id].state {
            change(placement);
        }
    }

    /// Makes a pending ask loose. Returns the lane that it must be taken out of.
    pub fn loosen(&mut self, cx: &mut Context, id: AskId) -> Option<TicketId> {
        match std::mem::replace(&mut self.asks[id].state, AskState::Loose) {
            AskState::Queued(lane) => return Some(lane),
            AskState::BackingOff => cx.report(Change::CancelTimer(Timer::BackOff(id))),
            AskState::Loose => {}
            state => self.stop_awaiting(id, state),
        }
        None
    }

    pub fn count_pending(&mut self, cx: &mut Context, id: AskId, size: &Vector, sign: Sign) {
        let ask = &self.asks[id];
        let (app_id, app) = (ask.app, &mut self.apps[ask.app]);
        let highest_before = app.priorities.max();
        app.priorities.count(ask.priority, sign);
        app.pending.add_times(size.iter(), sign.times());
        sign.step(&mut app.pending_asks);
        sign.step(&mut cx.pending_asks);
        let (leaf, highest) = (app.queue, app.priorities.max());
        if let Some(gang) = &mut app.gang {
            gang.count_pending(ask, size, sign);
        }
        self.up_the_path(leaf, |queue| {
            queue.pending.add_times(size.iter(), sign.times());
            sign.step(&mut queue.pending_asks);
            if highest.is_some() != highest_before.is_some() {
                sign.step(&mut queue.waiting_apps);
            }
        });
        if highest != highest_before {
            self.watch_idleness(cx, app_id);
        }
        self.touch(app_id);
    }

    /// Sets the priority that an application gives its queue.
    pub fn lend_priority(&mut self, id: AppId, priority: Option<i32>) {
        let app = &mut self.apps[id];
        let (old, leaf) = (std::mem::replace(&mut app.lent_priority, priority), app.queue);
        if old != priority {
            self.queues[leaf].priorities.replace(old, priority);
            self.refresh_priority(leaf);
        }
    }

    /// Counts an allocation in or out as it stands. One that requires its node is never a victim.
    pub fn count_placed(&mut self, id: AskId, size: &Vector, is_pinned: bool, sign: Sign) {
        let (ask, times) = (&self.asks[id], sign.times());
        let (app_id, app) = (ask.app, &mut self.apps[ask.app]);
        let (leaf, is_releasing) = (app.queue, ask.releasing().is_some());
        app.allocated.add_times(size.iter(), times);
        sign.step(&mut app.allocations);
        if ask.flags.placeholder {
            sign.step(&mut app.placeholders);
        }
        if let Some(gang) = &mut app.gang {
            gang.count_placed(id, ask, size, sign);
        }
        for &quota in &app.quotas {
            self.quotas[quota].used.add_times(size.iter(), times);
            if ask.is_leaving() {
                self.quotas[quota].leaving.add_times(size.iter(), times);
            }
        }
        if is_releasing {
            sign.step(&mut app.unconfirmed);
        } else if !is_pinned {
            self.queues[leaf].victims.count((VictimClass::of(ask.flags), ask.priority), sign);
        }
        self.up_the_path(leaf, |queue| {
            sign.step(&mut queue.allocations);
            if is_releasing {
                queue.releasing.add_times(size.iter(), times);
            }
        });
        self.touch(app_id);
    }

    /// An allocation has been counted in for the first time.
    pub fn note_placed(&mut self, cx: &mut Context, id: AskId, since: Time) {
        let app = self.asks[id].app;
        let record = &mut self.apps[app];
        record.last_started = id;
        record.last_start = since.max(record.last_start);
        if record.allocations == 1 {
            self.queues[record.queue].running_apps.insert(app);
        }
        self.tally(self.apps[app].queue, |it| it.allocations += 1);
        self.review_slot(cx, app);
        self.start_run_time(cx, app, since);
        self.note_if_minimum_met(cx, app);
    }

    /// An allocation has been counted out for good, and is now loose.
    pub fn note_unplaced(&mut self, cx: &mut Context, id: AskId) {
        let app = self.asks[id].app;
        self.asks[id].state = AskState::Loose;
        if self.apps[app].allocations == 0 {
            self.queues[self.apps[app].queue].running_apps.remove(&app);
        }
        self.tally(self.apps[app].queue, |it| it.releases += 1);
        if !self.exempt_until.is_empty() {
            self.exempt_until.remove(&id);
        }
        self.ease_quotas(cx, app);
    }

    pub fn note_preempted(&mut self, cx: &mut Context, id: AskId) {
        let ask = &mut self.asks[id];
        self.apps[ask.app].has_lost_reclaimed |= ask.marks.has_reclaimed;
        let app = &self.apps[ask.app];
        ask.marks.requeued = false;
        cx.budgets.spend(ask.budgets(), &(app.spec.id.clone(), ask.key.clone()));
        self.tally(app.queue, |it| it.preemptions += 1);
    }

    pub fn note_move(&mut self, now: Time) {
        self.moves.drain(..self.moves.partition_point(|until| *until <= now));
        self.moves.push_back(now + Duration::from_hours(1));
    }

    /// How many more moves may be made now, and when that next rises.
    pub fn moves_left(&self, now: Time) -> (usize, Option<Time>) {
        let expired = self.moves.partition_point(|until| *until <= now);
        let most = self.settings.properties.moves_per_hour as usize;
        (most.saturating_sub(self.moves.len() - expired), self.moves.get(expired).copied())
    }

    /// The shim could not release a victim.
    pub fn exempt(&mut self, cx: &mut Context, id: AskId, until: Time) {
        let ask = &self.asks[id];
        cx.budgets.refund(ask.budgets(), &(self.apps[ask.app].spec.id.clone(), ask.key.clone()));
        self.exempt_until.insert(id, until);
    }

    pub fn announce_release(
        &self,
        cx: &mut Context,
        id: AskId,
        termination: Termination,
        message: Name,
    ) {
        let (ask, partition) = (&self.asks[id], self.settings.name.clone());
        let (application, key) = (self.apps[ask.app].spec.id.clone(), ask.key.clone());
        cx.decide(Decision::Released(Release {
            partition,
            application,
            key,
            termination,
            message,
        }));
    }

    pub fn announce_unconfirmed(&self, cx: &mut Context, id: AskId) {
        if let Some(termination) = self.asks[id].releasing() {
            let message = Name::new_static("repeated, as it is not confirmed");
            self.announce_release(cx, id, termination, message);
        }
    }

    pub fn resend_releases(&self, cx: &mut Context) {
        let apps = self.apps.iter().filter(|(_, app)| app.unconfirmed > 0);
        let mut asks: Vec<AskId> = apps.flat_map(|(_, app)| app.asks.iter().copied()).collect();
        asks.retain(|id| self.asks[*id].releasing().is_some());
        asks.sort_unstable_by_key(|id| self.asks[*id].sequence);
        asks.into_iter().for_each(|id| self.announce_unconfirmed(cx, id));
    }

    /// Takes or gives back the application's slot under `maxapplications`.
    pub fn review_slot(&mut self, cx: &mut Context, id: AppId) {
        let app = &mut self.apps[id];
        let needs_slot =
            app.allocations > 0 || (app.has_slot && app.state == ApplicationState::Running);
        if std::mem::replace(&mut app.has_slot, needs_slot) == needs_slot {
            return;
        }
        let sign = if needs_slot { Sign::Plus } else { Sign::Minus };
        app.quotas.iter().for_each(|quota| sign.step(&mut self.quotas[*quota].running));
        match sign {
            Sign::Plus => cx.report(Change::SlotTaken(id)),
            Sign::Minus => {
                app.quotas.iter().for_each(|quota| cx.signal(WakeCause::Slots(*quota)));
                // A rollout's place may wait for the slot, and is tried when any quota is eased.
                cx.changes.extend([Change::Victims, Change::QuotaEased(QuotaId::ROOT)]);
            }
        }
    }
}
