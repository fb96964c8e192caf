//! The engine's four calls. It passes each command to the partition that it is for.

use std::sync::Arc;

use super::reload;
use super::state::Partition;
use super::{actions, preempting};
use crate::config::{Config, DEFAULT_PARTITION};
use crate::engine::api::*;
use crate::engine::common::{Change, Context};
use crate::engine::plan::{Scene, View};
use crate::resource::Name;

/// The node attribute that picks a partition.
const NODE_PARTITION: &str = "si/node-partition";

/// All the partitions of one shim. A clone decides as the original does.
#[derive(Clone)]
pub struct Engine {
    config: Arc<Config>,
    pub(super) partitions: Vec<Partition>,
    pub(super) cx: Context,
}

impl Engine {
    pub fn new(config: Arc<Config>) -> Self {
        let mut engine =
            Self { config: config.clone(), partitions: Vec::new(), cx: Context::default() };
        engine.reconfigure(config);
        engine
    }

    /// While there is a reason, new applications and asks are rejected with it. Work that already
    /// runs is still taken in.
    pub fn refuse_new_work(&mut self, reason: Option<Name>) {
        self.cx.refusal = reason;
    }

    /// With a short turn, a small cluster reaches the bounds that else only a large one does.
    pub fn set_turn(&mut self, turn: usize) {
        self.cx.limits.turn = turn.max(8);
    }

    /// Applies a command. It places nothing: call [`Self::schedule`] after a batch.
    pub fn handle(&mut self, now: Time, command: Command) {
        self.cx.now = now;
        match command {
            Command::Node(node) => {
                let id = node.id.clone();
                let index = self.partition_for(&node);
                if let Err(rejection) =
                    self.within(index, |it, cx| it.handle_node(cx, *node)).flatten()
                {
                    self.cx.decide(Decision::NodeRejected { id, rejection });
                }
            }
            Command::AddApplication(spec) => {
                let (id, index) = (spec.id.clone(), self.find(&spec.partition));
                let added = self.within(index, |it, cx| it.add_application(cx, spec.into()));
                if let Err(rejection) = added.flatten() {
                    self.cx.decide(Decision::ApplicationRejected { id, rejection });
                }
            }
            Command::RemoveApplication { partition, id } => {
                let removed =
                    self.within(self.find(&partition), |it, cx| it.remove_application(cx, &id));
                if let Err(rejection) = removed.flatten() {
                    self.cx.decide(Decision::ApplicationRejected { id, rejection });
                }
            }
            Command::Ask(spec) => {
                let submitted =
                    self.within(self.find(&spec.partition), |it, cx| it.submit(cx, &spec));
                if let Err(rejection) = submitted.flatten() {
                    let AskSpec { key, application, .. } = spec;
                    self.cx.decide(Decision::AskRejected { key, application, rejection });
                }
            }
            // What names an unknown partition has gone with it, so it is not an error.
            Command::Release(release) => {
                _ = self.within(self.find(&release.partition), |it, cx| it.release(cx, &release));
            }
            Command::RefuseRelease(release) => {
                _ = self.within(self.find(&release.partition), |it, cx| {
                    preempting::refuse_release(it, cx, &release)
                });
            }
            Command::KeepPlace(spec) => {
                _ = self.within(self.find(&spec.partition), |it, cx| it.keep_place(cx, *spec));
            }
            Command::DropPlaces { partition, application, instance } => {
                _ = self.within(self.find(&partition), |it, cx| {
                    it.drop_places(cx, &application, instance)
                });
            }
            Command::SetDisruptionBudget { name, allowed } => {
                self.cx.budgets.report(name, allowed);
                self.within_all(|_, cx| cx.report(Change::Victims));
            }
            Command::ResendReleases => self.within_all(|it, cx| it.ledger.resend_releases(cx)),
            Command::RestoreUsage(accounts) => {
                for usage in accounts {
                    _ = self
                        .within(self.find(&usage.partition), |it, cx| it.restore_usage(cx, usage));
                }
            }
            Command::RestoreControls(controls) => {
                for control in controls {
                    _ = self.within(self.find(&control.partition), |it, cx| {
                        it.ledger.restore_control(cx, control)
                    });
                }
            }
            Command::CountFrom(time) => self.cx.counted_until = Some(time),
            Command::Reconfigure(config) => self.reconfigure(config),
            Command::BeginRecovery => self.cx.is_recovering = true,
            Command::FinishRecovery => {
                // Replayed asks start in their order, whichever of them has named a label.
                self.within_all(Partition::finish_renewing);
                self.cx.is_recovering = false;
            }
        }
    }

    /// Fires the timers that are due, then schedules for about `steps` steps.
    /// Returns whether there is more to do.
    pub fn schedule(&mut self, now: Time, steps: usize) -> bool {
        self.cx.now = now;
        if self.cx.is_recovering {
            return false;
        }
        let (each, mut has_more) = ((steps / self.partitions.len().max(1)).max(1), false);
        self.within_all(|partition, cx| {
            let mut taken = 0;
            while taken < each
                && let Some(cost) = partition.step(cx)
            {
                taken += cost;
            }
            has_more |= taken >= each;
        });
        self.partitions.retain(|partition| !partition.view(&self.cx).ledger.is_drained());
        has_more
    }

    /// Does what an operator asks, and records who it was. Call [`Self::schedule`] afterwards.
    pub fn act(
        &mut self,
        now: Time,
        partition: &str,
        what: (&Target, &Action),
        by: &Name,
    ) -> Result<(), Rejection> {
        self.cx.now = now;
        self.within(self.find(partition), |it, cx| actions::act(it, cx, what, by)).flatten()
    }

    /// What each user has had in each queue since the last call.
    pub fn take_accounts(&mut self, now: Time) -> Vec<Account> {
        let partitions = self.partitions.iter_mut();
        let taken = partitions.flat_map(|it| it.ledger.take_accounts(now, it.nodes.kinds()));
        taken.collect()
    }

    /// Forgets every other partition, as a copy that looks ahead may.
    pub fn keep_only(&mut self, partition: &str) -> Result<(), Rejection> {
        let index = self.find(partition)?;
        let kept = self.partitions.swap_remove(index);
        self.partitions = vec![kept];
        Ok(())
    }

    /// When to call [`Self::schedule`] if no command comes first.
    pub fn next_deadline(&self) -> Option<Time> {
        let deadlines = self.views().filter_map(|view| view.agenda.next_deadline());
        deadlines.min().filter(|_| !self.cx.is_recovering)
    }

    pub fn take_decisions(&mut self) -> std::vec::Drain<'_, Decision> {
        self.cx.decisions.drain(..)
    }

    /// What each partition has counted since the last call.
    pub fn take_counters(&mut self) -> impl Iterator<Item = (Name, QueueCounters)> {
        let ledgers = self.partitions.iter_mut().map(|partition| &mut partition.ledger);
        ledgers.map(|ledger| (ledger.settings().name.clone(), ledger.take_counters()))
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub fn is_recovering(&self) -> bool {
        self.cx.is_recovering
    }

    pub(in crate::engine) fn view(&self, index: usize) -> View<'_> {
        self.partitions[index].view(&self.cx)
    }

    /// A partition to try things in, with its order up to date.
    pub(in crate::engine) fn scene(&mut self, now: Time, index: usize) -> Scene<'_> {
        self.cx.now = now;
        self.partitions[index].refresh_keys(&self.cx);
        self.partitions[index].scene(&self.cx)
    }

    pub(in crate::engine) fn views(&self) -> impl Iterator<Item = View<'_>> {
        self.partitions.iter().map(|partition| partition.view(&self.cx))
    }

    pub(in crate::engine) fn position(&self, name: &str) -> Option<usize> {
        let name = if name.is_empty() { DEFAULT_PARTITION } else { name };
        let names = || self.views().map(|view| view.ledger.settings().name.as_str());
        let exact = names().position(|known| known == name);
        exact.or_else(|| names().position(|known| known.eq_ignore_ascii_case(name)))
    }

    pub(super) fn find(&self, name: &str) -> Result<usize, Rejection> {
        let shown = if name.is_empty() { DEFAULT_PARTITION } else { name };
        let unknown = || Rejection::new(Cause::UnknownPartition, format!("no partition {shown:?}"));
        self.position(name).ok_or_else(unknown)
    }

    /// Only a new node needs to name its partition.
    fn partition_for(&self, node: &NodeCommand) -> Result<usize, Rejection> {
        match (self.views().position(|view| view.nodes.named(&node.id).is_some()), node.action) {
            _ if node.id.is_empty() => Err(Rejection::new(Cause::Invalid, "the node id is empty")),
            (Some(index), _) => Ok(index),
            (None, NodeAction::Create | NodeAction::CreateDrained) => {
                self.find(node.attributes.get(NODE_PARTITION).map_or("", |name| name))
            }
            (None, _) => Err(Rejection::new(Cause::UnknownNode, format!("no node {:?}", node.id))),
        }
    }

    /// The context serves every partition, so each absorbs its own changes before the next has it.
    pub(super) fn within<T>(
        &mut self,
        index: Result<usize, Rejection>,
        work: impl FnOnce(&mut Partition, &mut Context) -> T,
    ) -> Result<T, Rejection> {
        let partition = &mut self.partitions[index?];
        let result = work(partition, &mut self.cx);
        partition.agenda(&mut self.cx);
        partition.meter_held_room(self.cx.now);
        Ok(result)
    }

    pub(super) fn within_all(&mut self, mut work: impl FnMut(&mut Partition, &mut Context)) {
        (0..self.partitions.len()).for_each(|index| _ = self.within(Ok(index), &mut work));
    }

    fn reconfigure(&mut self, config: Arc<Config>) {
        let mut kept = Vec::new();
        for wanted in &config.partitions {
            let index = self.position(&wanted.name).unwrap_or(self.partitions.len());
            self.partitions.resize_with(self.partitions.len().max(index + 1), Partition::default);
            _ = self.within(Ok(index), |it, cx| reload::reconfigure(it, cx, Some(wanted)));
            kept.push(index);
        }
        for index in (0..self.partitions.len()).filter(|index| !kept.contains(index)) {
            _ = self.within(Ok(index), |it, cx| reload::reconfigure(it, cx, None));
        }
        self.config = config;
    }
}
