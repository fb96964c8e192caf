//! The places that a controller needs the engine to keep.

use super::controller::{Controller, Turn};
use super::course::Phase;
use crate::engine::{PlaceSpec, Time};
use crate::proto::admin as pb;
use crate::resource::Quantities;

impl Controller {
    /// What to ask of the engine before a turn's instruction.
    pub(crate) fn place_for(&self, turn: &Turn) -> PlaceSpec {
        let summary = self.summary();
        PlaceSpec {
            partition: summary.partition.as_str().into(),
            application: summary.application.as_str().into(),
            instance: turn.instance,
            replaces: turn.replaces.as_str().into(),
            resources: largest(&turn.spec),
            node: None,
            keep_for: self.plan.keep_place(),
        }
    }

    /// An instance keeps its place until it has proved itself, and after that
    /// while a rollback would need more room than it now takes.
    pub fn keeps_place(&self, instance: u32) -> bool {
        let Some((step, back)) = self.last_step(instance) else { return false };
        let may_return = !back && !self.plan.settings.no_rollback;
        let has_shrunk = || {
            let [new, old] = [false, true].map(|back| largest(&self.plan.spec(instance, back)));
            old.iter().any(|(name, amount)| amount > new.get(name).unwrap_or(0))
        };
        self.state().is_active() && (step.phase != Phase::Done || (may_return && has_shrunk()))
    }

    /// The places that a new engine must hold before it places anything. An
    /// instruction will be repeated, so the time of its place starts again.
    pub fn stored_places(&self, now: Time) -> Vec<PlaceSpec> {
        let place = |&instance: &u32| {
            let (step, _) = self.last_step(instance).filter(|_| self.keeps_place(instance))?;
            let since = if step.phase == Phase::Ordered { now } else { step.ordered_at };
            let keep_for = (since + self.plan.keep_place()).since(now);
            let specs = [false, true].map(|back| self.plan.spec(instance, back));
            let turn = Turn { instance, replaces: step.replaces.clone(), spec: None };
            (!step.node.is_empty() && !keep_for.is_zero()).then(|| PlaceSpec {
                resources: largest(specs.iter().flatten()),
                node: Some(step.node.as_str().into()),
                keep_for,
                ..self.place_for(&turn)
            })
        };
        self.plan.work.iter().filter_map(place).collect()
    }
}

/// The most that any of these needs of each resource.
fn largest<'a>(specs: impl IntoIterator<Item = &'a pb::InstanceSpec>) -> Quantities {
    let mut amounts: Vec<_> = specs.into_iter().flat_map(|spec| &spec.resources).collect();
    amounts.sort_by_key(|(_, amount)| std::cmp::Reverse(**amount));
    amounts.into_iter().map(|(name, amount)| (name.as_str(), *amount)).collect()
}
