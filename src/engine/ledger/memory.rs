//! What the ledger knows that a shim's replay would not tell it, for snapshots.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::application::Stage;
use super::run_times::RunTimes;
use super::state::Ledger;
use crate::config::User;
use crate::engine::api::{ApplicationSpec, ApplicationState, Control, Domain, PastUsage, Time};
use crate::engine::common::{AppId, Change, Context, Timer};
use crate::resource::Name;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LedgerMemory {
    run_times: RunTimes,
    usage: Vec<PastUsage>,
    controls: Vec<Control>,
    moves: VecDeque<Time>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ApplicationMemory {
    pub spec: Arc<ApplicationSpec>,
    pub user: User,
    pub queue: Name,
    pub submitted: Time,
    created: Time,
    deadline: Option<Time>,
    is_running: bool,
    is_completing: bool,
    has_slot: bool,
    #[serde(default)]
    has_lost_reclaimed: bool,
    /// `None` once it has left the gate.
    stage: Option<Stage>,
    gang: Option<GangMemory>,
}

#[derive(Clone, Serialize, Deserialize)]
struct GangMemory {
    /// A soft gang that has timed out has no total.
    has_total: bool,
    age: Duration,
    domains: Vec<(Reverse<usize>, Domain)>,
    placed: bool,
    started: bool,
    is_returning: bool,
    lacks_minimums: bool,
    groups: BTreeMap<Name, GroupMemory>,
}

#[derive(Clone, Serialize, Deserialize)]
struct GroupMemory {
    has_placeholders: bool,
    minimum: u64,
    due: u64,
    owed: u64,
}

impl Ledger {
    pub fn memory(&self, now: Time) -> LedgerMemory {
        LedgerMemory {
            run_times: self.run_times.clone(),
            usage: self.past_usage(now).collect(),
            controls: self.controls().cloned().collect(),
            moves: self.moves.clone(),
        }
    }

    pub fn recall(&mut self, cx: &mut Context, memory: LedgerMemory) {
        (self.run_times, self.moves) = (memory.run_times, memory.moves);
        memory.usage.into_iter().for_each(|usage| self.restore_usage(cx.now, usage));
        self.controls = memory.controls.into_iter().map(|it| (it.target.clone(), it)).collect();
    }

    pub fn memory_of(&self, id: AppId) -> ApplicationMemory {
        let app = &self.apps[id];
        let gang = app.gang.as_ref().map(|gang| GangMemory {
            has_total: !gang.total.is_empty(),
            age: gang.age,
            domains: gang.domains.clone(),
            placed: gang.placed,
            started: gang.started,
            is_returning: gang.is_returning,
            lacks_minimums: gang.lacks_minimums,
            groups: (gang.groups.iter())
                .map(|(name, it)| {
                    let (has_placeholders, minimum) = (it.has_placeholders, it.minimum);
                    (
                        name.clone(),
                        GroupMemory { has_placeholders, minimum, due: it.due, owed: it.owed },
                    )
                })
                .collect(),
        });
        ApplicationMemory {
            spec: app.spec.clone(),
            user: app.user.clone(),
            queue: self.queues[app.queue].path.clone(),
            submitted: app.submitted,
            created: app.created,
            deadline: app.deadline,
            is_running: matches!(
                app.state,
                ApplicationState::Running | ApplicationState::Completing
            ),
            is_completing: app.state == ApplicationState::Completing,
            has_slot: app.has_slot,
            has_lost_reclaimed: app.has_lost_reclaimed,
            stage: app.admission.as_ref().map(|admission| admission.stage),
            gang,
        }
    }

    /// Before any ask is replayed.
    pub fn recall_gang(&mut self, id: AppId, memory: &ApplicationMemory) {
        let has_total = memory.gang.as_ref().is_some_and(|it| it.has_total);
        if let Some(gang) = self.apps[id].gang.as_mut().filter(|_| !has_total) {
            (gang.total, gang.placed) = (Default::default(), true);
        }
    }

    pub fn recall_ending(&mut self, cx: &mut Context, id: AppId, memory: &ApplicationMemory) {
        if memory.is_completing {
            self.start_completing(cx, id);
        }
    }

    /// Once its allocations and asks have been replayed.
    pub fn recall_application(&mut self, cx: &mut Context, id: AppId, memory: &ApplicationMemory) {
        match memory.stage {
            None => self.leave_gate(cx, id),
            Some(Stage::Admitted) => self.admit(cx, id),
            Some(Stage::Lapsed) => self.set_stage(cx, id, Stage::Lapsed),
            Some(Stage::Gated) => {}
        }
        if memory.is_running {
            self.note_start(cx, id);
        }
        let app = &mut self.apps[id];
        (app.created, app.has_lost_reclaimed) = (memory.created, memory.has_lost_reclaimed);
        if memory.has_slot && !std::mem::replace(&mut app.has_slot, true) {
            app.quotas.iter().for_each(|quota| self.quotas[*quota].running += 1);
        }
        if let Some((gang, known)) = app.gang.as_mut().zip(memory.gang.as_ref()) {
            (gang.age, gang.domains) = (known.age, known.domains.clone());
            (gang.placed, gang.started) = (known.placed, known.started);
            (gang.is_returning, gang.lacks_minimums) = (known.is_returning, known.lacks_minimums);
            for (name, known) in &known.groups {
                let group = gang.groups.entry(name.clone()).or_default();
                (group.has_placeholders, group.minimum) = (known.has_placeholders, known.minimum);
                (group.due, group.owed) = (known.due, known.owed);
            }
        }
        if let Some(deadline) = memory.deadline {
            self.stop_run_time(id);
            self.apps[id].deadline = Some(deadline);
            self.deadlines.insert((deadline, id));
            cx.report(Change::SetTimer(Timer::RunTime(id), deadline));
        }
        self.touch(id);
    }
}
