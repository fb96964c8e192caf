//! How far a rollout has come in one direction. It follows from the instance events alone.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::Time;
use crate::proto::admin::{InstanceAction, InstanceEvent};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Untouched,
    Ordered,
    /// It has failed, and waits for its next instruction.
    Again,
    Done,
    Failed,
}

#[derive(Debug, Default)]
pub(super) struct Step {
    pub instance: u32,
    pub batch: u32,
    pub phase: Phase,
    pub orders: u32,
    pub failures: u32,
    /// These three are of its last instruction.
    pub ordered_at: Time,
    pub replaces: String,
    pub node: String,
    /// The replacement that has been reported. It is not stored.
    pub seen: Option<String>,
}

/// Steps are known by their positions, and are taken in that order.
#[derive(Debug, Default)]
pub(super) struct Course {
    pub steps: Vec<Step>,
    positions: BTreeMap<u32, usize>,
    pub untouched: BTreeSet<usize>,
    /// Those that are ordered, or will be again.
    pub under_way: BTreeSet<usize>,
    /// In the order of their first instructions.
    touched: Vec<usize>,
    pub failed: u32,
}

impl Course {
    /// From each instance with its batch.
    pub fn new(work: impl Iterator<Item = (u32, u32)>) -> Self {
        let steps: Vec<Step> =
            work.map(|(instance, batch)| Step { instance, batch, ..Step::default() }).collect();
        let positions = steps.iter().zip(0..).map(|(step, at)| (step.instance, at)).collect();
        Self { untouched: (0..steps.len()).collect(), steps, positions, ..Self::default() }
    }

    /// The way back over what this one has touched.
    pub fn reversed(&self) -> Self {
        let steps = self.touched.iter().rev().map(|at| &self.steps[*at]);
        Self::new(steps.map(|step| (step.instance, step.batch)))
    }

    pub fn step(&self, instance: u32) -> Option<&Step> {
        self.positions.get(&instance).map(|at| &self.steps[*at])
    }

    /// The batch whose turn it is. `None` is the end.
    pub fn batch(&self) -> Option<u32> {
        let first = self.under_way.first().into_iter().chain(self.untouched.first()).min()?;
        Some(self.steps[*first].batch)
    }

    pub fn apply(&mut self, event: &InstanceEvent) {
        let Some(&at) = self.positions.get(&event.instance) else { return };
        let step = &mut self.steps[at];
        step.phase = match event.action() {
            InstanceAction::Updating | InstanceAction::RollingBack => Phase::Ordered,
            InstanceAction::AttemptFailed => Phase::Again,
            InstanceAction::Updated | InstanceAction::RolledBack => Phase::Done,
            InstanceAction::UpdateFailed | InstanceAction::RollbackFailed => Phase::Failed,
            InstanceAction::Unspecified => return,
        };
        if self.untouched.remove(&at) {
            self.touched.push(at);
        }
        match step.phase {
            Phase::Ordered => {
                step.orders += 1;
                step.ordered_at = Time(event.at.try_into().unwrap_or_default());
                (step.replaces, step.node) = (event.replaces.clone(), event.node.clone());
                step.seen = None;
                self.under_way.insert(at);
            }
            Phase::Again => step.failures += 1,
            phase => {
                self.under_way.remove(&at);
                self.failed += u32::from(phase == Phase::Failed);
            }
        }
    }
}
