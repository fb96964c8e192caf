//! Adds and removes applications, and gives those with a gang or a minimum the tickets that they need.

use std::sync::Arc;

use super::checks;
use super::state::Partition;
use crate::config::{ApplicationTags, RECOVERY_QUEUE};
use crate::engine::agenda::Work;
use crate::engine::api::*;
use crate::engine::common::{AppId, AskId, Context, QueueId};
use crate::engine::ledger::{Fate, Ledger};
use crate::engine::plan::demand;
use crate::resource::Name;

impl Partition {
    pub fn add_application(
        &mut self,
        cx: &mut Context,
        spec: Arc<ApplicationSpec>,
    ) -> Result<(), Rejection> {
        if let Some(known) = self.app_to_change(cx, &spec.id) {
            return self.ledger.repeat_application(cx, known, &spec);
        }
        let tags = ApplicationTags::read(&spec.tags);
        if !cx.is_recovering && !tags.forced {
            // It is not kept among the rejected, which would take memory too.
            cx.check_new_work()?;
        }
        let mut place = || {
            if spec.id.is_empty() {
                return checks::invalid("the application id is empty");
            }
            self.ledger.check_growth(
                "applications",
                self.ledger.apps().len(),
                cx.limits.applications,
            )?;
            self.check_minimums(cx, &spec)?;
            let (user, path) = self.ledger.place_application(cx.now, &spec, &tags)?;
            let leaf = self.ledger.leaf_at(cx, self.nodes.kinds_mut(), &path)?;
            self.apply_quota_tags(cx, leaf, &tags)?;
            if spec.is_gang() && !tags.forced {
                self.ledger.check_gang(self.nodes.kinds(), leaf, &spec.placeholder_ask)?;
            }
            Ok((leaf, user))
        };
        let (leaf, user) =
            place().inspect_err(|why| self.ledger.note_rejected(cx.now, spec.clone(), why))?;
        self.holds.places_mut().mark_application(&spec.id);
        self.ledger.accept(cx, self.nodes.kinds_mut(), spec, (leaf, user, tags));
        Ok(())
    }

    pub(super) fn check_minimums(
        &mut self,
        cx: &Context,
        spec: &ApplicationSpec,
    ) -> Result<(), Rejection> {
        let minimums =
            [("placeholderAsk", &spec.placeholder_ask), ("minResources", &spec.min_resources)];
        minimums.into_iter().try_for_each(|(what, amounts)| {
            checks::quantities((&mut self.nodes, &mut self.ledger), cx, what, amounts)?;
            checks::without_models(what, amounts)
        })
    }

    pub(super) fn apply_quota_tags(
        &mut self,
        cx: &mut Context,
        leaf: QueueId,
        tags: &ApplicationTags,
    ) -> Result<(), Rejection> {
        if !self.ledger[leaf].dynamic || self.ledger[leaf].path == RECOVERY_QUEUE {
            return Ok(());
        }
        let quotas = || tags.max.iter().chain(&tags.guaranteed);
        for amounts in quotas() {
            checks::quantities((&mut self.nodes, &mut self.ledger), cx, "a quota tag", amounts)?;
        }
        if self.ledger.apply_quota_tags(cx, self.nodes.kinds_mut(), leaf, tags) {
            if quotas().flat_map(|it| it.iter()).any(|(name, _)| self.nodes.models().lacks(name)) {
                self.review_scheme(cx, self.nodes.models().clone().names());
            }
            self.reconsider_soon(cx, &Vec::from_iter(self.ledger[leaf].apps.clone()));
        }
        Ok(())
    }

    pub fn remove_application(&mut self, cx: &mut Context, name: &Name) -> Result<(), Rejection> {
        let Some(id) = self.ledger.app_named(name) else {
            // Removing what has just gone is a repeat, not a mistake.
            let has_ended = self.ledger.finished().iter().rev().any(|it| it.spec.id == *name);
            let message = format!("no application {name:?} to remove");
            return has_ended
                .then_some(())
                .ok_or(Rejection::new(Cause::UnknownApplication, message));
        };
        self.sweep(cx, id, Fate::Removed);
        Ok(())
    }

    pub(super) fn drop_application(&mut self, cx: &mut Context, id: AppId, message: Name) {
        let name = self.ledger[id].spec.id.clone();
        self.keeper(cx).remove_places(&name, None);
        self.holds.moves_of(id).collect::<Vec<_>>().into_iter().for_each(|it| self.revoke(cx, it));
        self.ledger.leave_gate(cx, id);
        self.drop_all_at_once(cx, id);
        self.ledger.remove_application(cx, id, message);
    }

    /// An ask or allocation has gone. This may drop the application.
    pub(super) fn note_departure(&mut self, cx: &mut Context, id: AppId, was_placeholder: bool) {
        let has_places = !self.holds.places().of(&self.ledger[id].spec.id, None).is_empty();
        if let Some(message) = self.ledger.note_departure(cx, id, was_placeholder, has_places) {
            self.drop_application(cx, id, message);
        }
    }

    /// Releases all of an application, or all its placeholders, with `TIMEOUT`.
    pub(super) fn time_out(
        &mut self,
        cx: &mut Context,
        id: AppId,
        message: Name,
        only_placeholders: bool,
    ) {
        self.sweep(cx, id, Fate::TimedOut { message, only_placeholders });
    }

    pub(super) fn join_gang(&mut self, cx: &mut Context, id: AskId, is_running: bool) {
        let (app, name) = (self.ledger[id].app, self.ledger[id].task_group().cloned());
        let has_group = |it: &Ledger| {
            name.as_ref()
                .is_some_and(|name| it.task_group(app, name).is_some_and(|it| it.has_placeholders))
        };
        let had_group = has_group(&self.ledger);
        if let Some(replaced) = self.ledger.join_gang(id, is_running) {
            self.delete_ask(cx, replaced);
        }
        let has_real_asks =
            self.ledger[app].gang.as_ref().is_some_and(|it| it.asked != self.ledger[app].pending);
        if !had_group && has_group(&self.ledger) && has_real_asks {
            // Real asks that came before the first placeholder of their group must wait for one too.
            let early = self
                .agenda
                .queued_asks(app)
                .filter(|it| self.ledger[*it].task_group() == name.as_ref());
            early.collect::<Vec<_>>().into_iter().for_each(|ask| self.enqueue(cx, ask));
        }
    }

    /// Works out an application's tickets, once for a batch of changes.
    pub(super) fn settle(&mut self, cx: &mut Context, id: AppId) {
        if !self.ledger.apps().get(id).is_some_and(|app| app.unsettled) {
            return;
        }
        if self.ledger.take_reconfigured(id) {
            self.reconsider(cx, id);
        }
        let may_replace = !self.ledger[id].is_assembling() && self.ledger.fate_of(id).is_none();
        let gang = self.ledger[id].gang.as_ref().filter(|_| may_replace);
        let groups =
            gang.into_iter().flat_map(|gang| &gang.groups).filter(|(_, it)| !it.waiting.is_empty());
        for group in groups.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.replace_placeholders(cx, id, &group);
        }
        self.ledger.note_if_returned(id);
        self.ledger.watch_gang(cx, id);
        self.ledger.settle_admission(cx, id);
        if self.ledger.is_sidelined(id) {
            self.drop_tickets_of_whole(cx, id);
            self.agenda(cx)
                .set_open(id, false)
                .into_iter()
                .for_each(|it| self.drop_hold_of(cx, it));
            return self.ledger.note_settled(id);
        }
        if self.ledger[id].is_gated() {
            let (demand, since) = (demand::at_gate(self.view(cx), id), cx.now);
            match self.agenda(cx)[id].gate {
                Some(ticket) => self.set_demand(cx, ticket, demand),
                None => _ = self.add_ticket(cx, id, demand, Work::Gate { since }),
            }
        }
        // A minimum may have been kept together only for a hold that this drops, so it looks again.
        let mut had_hold = true;
        while had_hold {
            had_hold = self.view(cx).holds_its_minimum(id);
            match (demand::all_at_once(self.view(cx), id), self.agenda[id].all_at_once) {
                (None, _) => self.drop_all_at_once(cx, id),
                (Some((demand, work)), None) => _ = self.add_ticket(cx, id, demand, work),
                (Some((demand, work)), Some(ticket)) => {
                    self.agenda(cx).set_work(ticket, work);
                    self.set_demand(cx, ticket, demand);
                }
            }
            had_hold &= !self.view(cx).holds_its_minimum(id);
        }
        let app = &self.ledger[id];
        let is_closed = app.is_gated()
            || app.is_assembling()
            || app.is_returning()
            || app.state == ApplicationState::Resuming;
        let open = self.agenda[id].all_at_once.is_none() && !is_closed;
        for lane in self.agenda(cx).set_open(id, open) {
            self.drop_hold_of(cx, lane);
        }
        self.ledger.note_settled(id);
    }

    /// Drops all but its lanes.
    pub(super) fn drop_tickets_of_whole(&mut self, cx: &mut Context, id: AppId) {
        self.ledger.drop_claims(cx, id);
        self.drop_all_at_once(cx, id);
        self.agenda(cx)[id].gate.into_iter().for_each(|ticket| self.drop_ticket(cx, ticket));
    }

    pub(super) fn drop_all_at_once(&mut self, cx: &mut Context, id: AppId) {
        if let Some(ticket) = self.agenda[id].all_at_once {
            self.drop_ticket(cx, ticket);
            self.ledger.unsettle(id);
        }
    }

    pub(super) fn start_replacing(&mut self, cx: &mut Context, real: AskId, placeholder: AskId) {
        self.dequeue(cx, real);
        self.ledger.pair(real, placeholder);
        let message = format!("replaced by {}", self.ledger[real].key);
        self.start_release(cx, placeholder, Termination::PlaceholderReplaced, message.into());
    }

    /// Pairs the waiting asks of a task group with its free placeholders.
    fn replace_placeholders(&mut self, cx: &mut Context, app: AppId, name: &Name) {
        let waiting =
            |it: &Ledger| it.task_group(app, name).map(|it| it.waiting()).unwrap_or_default();
        let free = |it: &Ledger| it.task_group(app, name).map(|it| it.free()).unwrap_or_default();
        if self.ledger.task_group(app, name).is_some_and(|group| !group.free.is_empty()) {
            for real in waiting(&self.ledger) {
                let Some(placeholder) = demand::placeholder_for(self.view(cx), real) else {
                    continue;
                };
                self.start_replacing(cx, real, placeholder);
            }
            // The placeholders that are left are too small for any ask that is left.
            let real = waiting(&self.ledger).first().copied();
            for (real, small) in real
                .into_iter()
                .flat_map(|it| std::iter::repeat(it).zip(free(&self.ledger)))
                .collect::<Vec<_>>()
            {
                let [has, needs] =
                    [small, real].map(|id| &self.nodes[self.ledger[id].shape].quantities);
                let message = format!(
                    "the placeholder has {has}, and {} needs {needs}",
                    self.ledger[real].key
                );
                let subject = self.view(cx).ask_subject(small);
                self.ledger.record(cx, EventKind::PlaceholderTooSmall, subject, message.clone());
                self.ledger.marks_mut(small).requeued = false;
                self.start_release(cx, small, Termination::Timeout, message.into());
            }
        }
        // A gang that returns cannot wait for a placeholder beyond its minimum.
        let is_returning = self.ledger[app].is_returning();
        if self
            .ledger
            .task_group(app, name)
            .is_some_and(|it| (it.coming == 0 || is_returning) && it.going == 0)
        {
            waiting(&self.ledger).into_iter().for_each(|real| _ = self.join_lane(cx, real, false));
        }
    }
}
