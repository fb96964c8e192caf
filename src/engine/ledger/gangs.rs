//! How a gang gathers, times out and loses members, and how real asks replace its placeholders.

use std::cmp::Reverse;
use std::time::Duration;

use super::ask::{Ask, AskState};
use super::gang::{Gang, TaskGroup};
use super::state::Ledger;
use crate::config::SortPolicy;
use crate::engine::api::{ApplicationState, Cause, Domain, EventKind, Labels, Ladder, Rejection};
use crate::engine::common::{AppId, AskId, Change, Context, QueueId, Timer};
use crate::resource::{Kinds, Name, Quantities, Vector, format_exact};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

/// Shims look for this word in the message of a state.
const TIMED_OUT: Name = Name::new_static("ResourceReservationTimeout");

/// What must be released when a gang times out.
pub(crate) struct GangTimeout {
    pub only_placeholders: bool,
    pub message: Name,
}

impl Ledger {
    pub fn check_gang(
        &self,
        kinds: &Kinds,
        leaf: QueueId,
        total: &Quantities,
    ) -> Result<(), Rejection> {
        let refuse = |message: String| Err(Rejection::new(Cause::Gang, message));
        if self.queues[leaf].settings.sort_policy != SortPolicy::Fifo {
            let path = &self.queues[leaf].path;
            return refuse(format!("a gang needs a fifo queue, and {path} sorts by fair share"));
        }
        for (id, queue) in self.path(leaf) {
            for (name, amount) in total.exact() {
                let max = kinds.find(name).and_then(|kind| self.quota_of(id).max.get(kind));
                if let Some(max) = max.filter(|max| amount > *max) {
                    let [amount, max] = [amount, max].map(|amount| format_exact(name, amount));
                    let path = &queue.path;
                    return refuse(format!(
                        "the gang needs {amount} {name}, and the max of {path} is {max}"
                    ));
                }
            }
        }
        Ok(())
    }

    pub fn task_group(&self, app: AppId, name: &Name) -> Option<&TaskGroup> {
        self.apps[app].gang.as_ref()?.groups.get(name)
    }

    /// Adds a new ask to its task group. Returns the pending placeholder that it stands in for.
    pub fn join_gang(&mut self, id: AskId, is_running: bool) -> Option<AskId> {
        let ask = &self.asks[id];
        let (app_id, name) = (ask.app, ask.task_group()?.clone());
        let app = &mut self.apps[app_id];
        if !ask.flags.placeholder {
            let group = app.gang.as_mut()?.groups.entry(name).or_default();
            self.asks[id].marks.urgent = group.owed > 0;
            group.owed = group.owed.saturating_sub(1);
            return None;
        }

        let holds_nothing = app.allocations == app.unconfirmed;
        let gang =
            app.gang.get_or_insert_with(|| Gang::new(Vector::default(), Duration::ZERO).into());
        let has_gone = holds_nothing && gang.successors.is_empty() && gang.asked.is_zero();
        if has_gone && !gang.total.is_empty() {
            // It starts over, so it must be placed whole again.
            gang.start_over();
        }
        let group = gang.groups.entry(name.clone()).or_default();
        group.has_placeholders = true;
        let is_requeued = |old: &Ask| {
            (old.app, old.task_group(), old.marks.requeued) == (app_id, Some(&name), true)
                && (old.is_pending() || old.releasing().is_some())
        };
        let mut requeued = std::iter::from_fn(|| group.requeued.pop());
        let Some(old) = requeued.find(|old| self.asks.get(*old).is_some_and(is_requeued)) else {
            if group.owed > 0 && !is_running {
                group.owed -= 1;
                self.asks[id].marks.urgent = true;
            }
            return None;
        };
        self.asks[id].marks.urgent = self.asks[old].marks.urgent;
        self.asks[old].marks.requeued = false;
        self.asks[old].is_pending().then_some(old)
    }

    /// Has a loose real ask wait with its task group, if that has placeholders.
    /// One that stands for a lost member has used its placeholder already.
    pub fn await_placeholder(&mut self, id: AskId) -> bool {
        let ask = &mut self.asks[id];
        let group = self.apps[ask.app].gang.as_mut().and_then(|gang| gang.group_of(ask));
        let Some(group) =
            group.filter(|it| it.has_placeholders && !ask.flags.placeholder && !ask.marks.urgent)
        else {
            return false;
        };
        group.waiting.insert((Reverse(ask.priority), ask.order(id)));
        ask.state = AskState::AwaitingPlaceholder;
        let app = ask.app;
        self.unsettle(app);
        true
    }

    pub(super) fn stop_awaiting(&mut self, id: AskId, state: AskState) {
        let ask = &self.asks[id];
        let Some(gang) = &mut self.apps[ask.app].gang else { return };
        if let AskState::Replacing(placeholder) = state {
            gang.successors.remove(&placeholder);
        } else if let Some(group) = gang.group_of(ask) {
            group.waiting.remove(&(Reverse(ask.priority), ask.order(id)));
        }
    }

    pub fn successor_of(&self, placeholder: AskId) -> Option<AskId> {
        self.apps[self.asks[placeholder].app].gang.as_ref()?.successors.get(&placeholder).copied()
    }

    /// The real ask must be loose.
    pub fn pair(&mut self, real: AskId, placeholder: AskId) {
        self.asks[real].state = AskState::Replacing(placeholder);
        self.asks[real].marks.has_reclaimed = self.asks[placeholder].marks.has_reclaimed;
        self.asks[placeholder].marks.requeued = false;
        if let Some(gang) = &mut self.apps[self.asks[real].app].gang {
            gang.successors.insert(placeholder, real);
            gang.started = true;
        }
    }

    /// Notes the domains of a member's node. Returns whether that changes where its gang's asks go.
    pub fn enter_domains(&mut self, app: AppId, ladder: &Ladder, labels: &Labels) -> bool {
        let app = &mut self.apps[app];
        let is_inside = |it: &Domain| labels.get(&it.key) == Some(&it.value);
        let is_allowed = match app.domain() {
            Some(domain) => is_inside(domain),
            None => {
                !ladder.required || ladder.keys.first().is_some_and(|it| labels.contains_key(it))
            }
        };
        let Some(gang) = app.gang.as_mut().filter(|_| is_allowed) else { return false };
        let before = gang.domains.len();
        for (level, key) in ladder.keys.iter().enumerate().take(ladder.preferred + 1) {
            let Some(value) = labels.get(key) else { continue };
            let entry = (Reverse(level), Domain { key: key.clone(), value: value.clone() });
            if !gang.domains.contains(&entry) {
                gang.domains.insert(gang.domains.partition_point(|it| it.0 <= entry.0), entry);
            }
        }
        gang.domains.len() > before
    }

    pub fn forget_domains(&mut self, app: AppId) {
        self.apps[app].gang.iter_mut().for_each(|gang| gang.domains.clear());
    }

    /// An allocation has been announced, which may start its application and complete its gang.
    pub fn note_started(&mut self, cx: &mut Context, id: AskId, runs_already: bool) {
        let app = self.asks[id].app;
        if !self.asks[id].flags.placeholder {
            self.note_start(cx, app);
        }
        // At once, since a member may end before its application is next settled.
        self.note_if_returned(app);
        let ask = &self.asks[id];
        let (Some(gang), Some(name)) = (&mut self.apps[app].gang, ask.task_group()) else { return };
        let Some(group) = gang.groups.get_mut(name) else { return };
        match ask.details.as_ref().and_then(|details| details.group_minimum) {
            _ if gang.total.is_empty() => {}
            Some(stated) => group.minimum = stated.into(),
            None if !gang.placed && ask.flags.placeholder => group.minimum += 1,
            None if !gang.placed || (runs_already && gang.lacks_minimums) => {
                (group.minimum, gang.lacks_minimums) = (group.minimum.max(1), true);
            }
            None => {}
        }
        gang.started |= !ask.flags.placeholder;
        if !gang.placed && (gang.started || gang.placeholders.covers(&gang.total)) {
            gang.placed = true;
            cx.report(Change::CancelTimer(Timer::Gang(app)));
            self.leave_gate(cx, app);
            self.note_start(cx, app);
            let message = format!("its minimum is {}", self.apps[app].spec.minimum());
            self.record(cx, EventKind::GangPlaced, self.app_subject(app), message);
        }
    }

    /// Times a gang while its placeholders are missing or unused, or keep real asks waiting.
    pub fn watch_gang(&self, cx: &mut Context, id: AppId) {
        let app = &self.apps[id];
        let Some(gang) = &app.gang else { return };
        let timeout = app.spec.gang_timeout.unwrap_or(DEFAULT_TIMEOUT);
        let shortened = timeout.saturating_sub(gang.age).max(Duration::from_millis(1));
        let left = match app.state {
            ApplicationState::Failing | ApplicationState::Resuming => None,
            ApplicationState::New => Some(timeout),
            _ if gang.awaits_members() => Some(timeout),
            _ if gang.placed => (gang.unused() > 0).then_some(shortened),
            _ => app.is_gathering().then_some(shortened),
        };
        cx.report(match left {
            Some(left) => Change::HastenTimer(Timer::Gang(id), cx.now + left),
            None => Change::CancelTimer(Timer::Gang(id)),
        });
    }

    pub fn time_gang_out(
        &mut self,
        cx: &mut Context,
        kinds: &Kinds,
        id: AppId,
    ) -> Option<GangTimeout> {
        let (subject, app) = (self.app_subject(id), &mut self.apps[id]);
        let gang = app.gang.as_mut()?;
        if gang.placed && !gang.awaits_members() {
            let message = format!("{} placeholders were never used", gang.unused());
            self.record(cx, EventKind::GangTimedOut, subject, message);
            let message = Name::new_static("the placeholder was never used");
            return Some(GangTimeout { only_placeholders: true, message });
        }
        let (asked, total) = (kinds.quantities(gang.asked.iter()), &app.spec.placeholder_ask);
        let message = match gang.is_returning {
            true => "not all of its evicted members have asked again".to_owned(),
            false => format!("its placeholder asks come to {{{asked}}}, not {{{total}}}"),
        };
        gang.start_over();
        (gang.total, gang.placed) = (Vector::default(), true);
        let (has_run, is_hard) = (app.allocations > app.placeholders, app.spec.hard_gang);
        self.record(cx, EventKind::GangTimedOut, subject, message);
        self.leave_gate(cx, id);
        self.unsettle(id);
        match (has_run, is_hard) {
            (true, _) => {}
            (false, true) => self.start_failing(cx, id, TIMED_OUT),
            (false, false) => self.enter_state(cx, id, ApplicationState::Resuming, TIMED_OUT),
        }
        Some(GangTimeout { only_placeholders: has_run, message: TIMED_OUT })
    }

    /// A placeholder is about to time out. If it was lost, an ask that waits for it goes first instead.
    pub fn pass_urgency_on(&mut self, id: AskId) {
        let lost = Some(&self.asks[id]).filter(|it| it.marks.urgent && it.is_pending());
        let group = lost.and_then(|it| self.task_group(it.app, it.task_group()?));
        let mut waiting = group.into_iter().flat_map(|it| &it.waiting).map(|(_, (.., real))| *real);
        if let Some(real) = waiting.find(|real| !self.asks[*real].marks.urgent) {
            self.asks[real].marks.urgent = true;
        }
    }

    /// All of a gang is about to be evicted.
    pub fn note_evicted_whole(&mut self, id: AppId) {
        let Some(gang) = &mut self.apps[id].gang else { return };
        for group in gang.groups.values_mut() {
            let least = if gang.lacks_minimums { group.staying } else { group.minimum };
            let known = if gang.is_returning { group.due } else { 0 };
            group.due = least.min(group.staying + group.asked).max(known);
        }
        gang.is_returning = true;
        gang.domains.clear();
    }

    /// Ends the return of a gang that has all the members that were due.
    pub fn note_if_returned(&mut self, id: AppId) {
        let has_returned = |gang: &&mut Box<Gang>| {
            gang.is_returning && gang.groups.values().all(|group| group.missing() == 0)
        };
        self.apps[id]
            .gang
            .as_mut()
            .filter(has_returned)
            .into_iter()
            .for_each(|gang| gang.is_returning = false);
    }

    /// A real member has gone through no fault of its own, so the next of its task group is urgent.
    pub fn note_owed(&mut self, id: AskId) {
        let ask = &self.asks[id];
        let group = self.apps[ask.app].gang.as_mut().and_then(|gang| gang.group_of(ask));
        group.into_iter().for_each(|group| group.owed += 1);
    }

    /// An allocation is going with its node. Returns whether it is a placeholder that must wait again.
    pub fn note_lost(&mut self, id: AskId) -> bool {
        let ask = &self.asks[id];
        let is_wanted = ask.releasing().is_none() || ask.marks.requeued;
        let Some(gang) = self.apps[ask.app].gang.as_mut().filter(|_| is_wanted) else {
            // The real ask that was to replace it goes ahead of other work.
            self.successor_of(id).into_iter().for_each(|real| self.asks[real].marks.urgent = true);
            return false;
        };
        if !ask.flags.placeholder {
            self.note_owed(id);
            return false;
        }
        gang.group_of(ask).into_iter().for_each(|group| group.requeued.push(id));
        let marks = &mut self.asks[id].marks;
        (marks.requeued, marks.expects_echo, marks.urgent) = (true, true, gang.started);
        true
    }

    /// Has a gang that has not started be placed whole again. Returns the placeholders to release.
    pub fn start_over(&mut self, cx: &mut Context, id: AppId) -> Option<Vec<AskId>> {
        let gang = self.apps[id].gang.as_mut().filter(|it| !it.started && !it.total.is_empty())?;
        gang.start_over();
        for group in gang.groups.values_mut() {
            group.requeued.extend(group.free.iter().map(|(_, _, id)| *id));
        }
        gang.free().for_each(|survivor| self.asks[survivor].marks.requeued = true);
        cx.report(Change::CancelTimer(Timer::Gang(id)));
        Some(gang.free().collect())
    }
}
