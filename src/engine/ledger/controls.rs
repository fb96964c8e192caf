//! What operators have held, moved, killed or given a priority.

use std::time::Duration;

use super::state::Ledger;
use crate::engine::api::*;
use crate::engine::collections::Sign;
use crate::engine::common::{AppId, Change, Context, QueueId, Timer, WakeCause};
use crate::resource::{Kinds, Name, Total};

/// How long after a restart a control waits for its application. A later one of that id is another.
const REPLAY_TIME: Duration = Duration::from_secs(600);

impl Ledger {
    pub fn controls(&self) -> impl Iterator<Item = &Control> {
        self.controls.values()
    }

    pub fn control_of(&self, application: &Name) -> Option<&Control> {
        let target = (!self.controls.is_empty()).then(|| Target::Application(application.clone()));
        self.controls.get(&target?)
    }

    /// What holds an application: its own control, or that of a queue above it.
    pub fn holder_of(&self, id: AppId) -> Option<&Control> {
        let app = (!self.controls.is_empty()).then(|| &self.apps[id])?;
        let of_queue = |path: &Name| self.controls.get(&Target::Queue(path.clone()));
        let above = self.path(app.queue).filter_map(|(_, queue)| of_queue(&queue.path));
        self.control_of(&app.spec.id).into_iter().chain(above).find(|it| it.held.is_some())
    }

    /// Notes an action that has been checked, and records it as an event.
    pub fn note_action(&mut self, cx: &mut Context, target: &Target, action: &Action, by: &Name) {
        let subject = match target {
            Target::Application(id) => self.app_named(id).map(|id| self.app_subject(id)),
            Target::Queue(path) => Some(Subject { queue: path.clone(), ..Subject::default() }),
        };
        let (partition, signed) =
            (self.settings.name.clone(), Signature { by: by.clone(), at: cx.now });
        let (held, priority, moved, killed) = Default::default();
        let blank = Control { partition, target: target.clone(), held, priority, moved, killed };
        let control = self.controls.entry(target.clone()).or_insert_with(|| blank.clone());
        let (kind, message) = match action {
            Action::Hold => {
                control.held = Some(signed);
                (EventKind::Held, format!("{by} has put it on hold"))
            }
            Action::Release => {
                control.held = None;
                (EventKind::HoldReleased, format!("{by} has released it"))
            }
            Action::SetPriority(priority) => {
                control.priority = Some((*priority, signed));
                (EventKind::PrioritySet, format!("{by} has set its priority to {priority}"))
            }
            Action::Move(path) => {
                control.moved = Some((path.clone(), signed));
                (EventKind::Moved, format!("{by} has moved it to {path}"))
            }
            Action::Kill => {
                control.killed = Some(signed);
                (EventKind::Killed, format!("{by} has killed it"))
            }
        };
        if *control == blank {
            self.controls.remove(target);
        }
        self.record(cx, kind, subject.unwrap_or_default(), message);
    }

    pub fn restore_control(&mut self, cx: &mut Context, control: Control) {
        self.controls.insert(control.target.clone(), control);
        cx.report(Change::SetTimer(Timer::ForgetControls, cx.now + REPLAY_TIME));
    }

    /// Those of applications that were not replayed.
    pub fn forget_controls(&mut self) {
        self.controls.retain(|target, _| match target {
            Target::Application(id) => self.app_ids.contains_key(id),
            Target::Queue(_) => true,
        });
    }

    /// Returns why all of it must be released, unless it is failing already.
    pub fn kill(&mut self, cx: &mut Context, id: AppId) -> Option<Name> {
        let app = Some(&self.apps[id]).filter(|app| app.state != ApplicationState::Failing)?;
        let by = &self.control_of(&app.spec.id)?.killed.as_ref()?.by;
        let cause = Name::from(format!("{by} has killed it"));
        self.start_failing(cx, id, cause.clone());
        Some(cause)
    }

    /// Its allocations must be counted out, and its tickets be in no line.
    pub fn move_application(
        &mut self,
        cx: &mut Context,
        kinds: &mut Kinds,
        id: AppId,
        to: QueueId,
    ) {
        self.drop_claims(cx, id);
        self.set_promise(cx, id, Default::default());
        self.lend_priority(id, None);
        self.charge_user(cx.now, id, |_| 0.0);
        self.ease_quotas(cx, id);
        self.touch_key(id);
        self.apps[id].quotas.iter().for_each(|quota| cx.signal(WakeCause::Slots(*quota)));
        self.detach_limits(id);
        self.count_in_queue(id, Sign::Minus);
        let (from, quotas) = (self.apps[id].queue, self.path(to).map(|(_, it)| it.quota).collect());
        let was_running = self.queues[from].running_apps.remove(&id);
        self.queues[to].running_apps.extend(was_running.then_some(id));
        (self.apps[id].queue, self.apps[id].quotas, self.apps[id].stale) = (to, quotas, false);
        self.count_in_queue(id, Sign::Plus);
        self.attach_limits(kinds, id, &Total::default());
        cx.report(Change::ApplicationMoved { id, queue: to });
        self.drop_queue_when_idle(cx, from);
    }

    fn count_in_queue(&mut self, id: AppId, sign: Sign) {
        self.count_state(id, sign);
        self.count_account(id, sign);
        let (app, is_gated) = (&self.apps[id], self.apps[id].is_gated());
        for quota in app.quotas.iter().filter(|_| app.has_slot) {
            sign.step(&mut self.quotas[*quota].running);
        }
        let (leaf, apps) = (app.queue, &mut self.queues[app.queue].apps);
        _ = if sign == Sign::Plus { apps.insert(id) } else { apps.remove(&id) };
        let (pending, asks) = (app.pending.clone(), app.pending_asks);
        self.note_wants(leaf);
        self.up_the_path(leaf, |queue| {
            queue.pending.add_times(pending.iter(), sign.times());
            queue.pending_asks = match sign {
                Sign::Plus => queue.pending_asks + asks,
                Sign::Minus => queue.pending_asks - asks,
            };
            if asks > 0 {
                sign.step(&mut queue.waiting_apps);
            }
        });
        if is_gated {
            self.up_the_path(leaf, |queue| sign.step(&mut queue.gate.gated));
        }
    }
}
