//! What is known of a gang, and of each of its task groups.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::ask::{Ask, AskOrder};
use crate::engine::api::{Domain, Termination};
use crate::engine::collections::Sign;
use crate::engine::common::AskId;
use crate::resource::{Name, Total, Vector};

/// An application that has placeholders but no `placeholderAsk` has one with an empty total.
#[derive(Clone, Default)]
pub(crate) struct Gang {
    pub total: Vector,
    /// It has been placed, and its other asks need not wait.
    pub placed: bool,
    /// A real member has replaced a placeholder, or is about to.
    pub started: bool,
    /// How old the application was when it was added.
    pub age: Duration,
    /// Where it must stay, once it has a member there.
    pub domain: Option<Domain>,
    pub groups: BTreeMap<Name, TaskGroup>,
    /// Placeholders that are being replaced, and by what.
    pub successors: BTreeMap<AskId, AskId>,

    /// Allocated placeholders.
    pub placeholders: Total,
    /// Pending placeholders.
    pub asked: Total,
    /// Allocations of any kind that are being released.
    pub releasing: Total,
}

#[derive(Clone, Default)]
pub(crate) struct TaskGroup {
    /// Allocated placeholders that nothing has taken yet.
    pub free: BTreeSet<AskOrder>,
    /// Real asks, by priority and order.
    pub waiting: BTreeSet<(std::cmp::Reverse<i32>, AskOrder)>,
    /// Pending placeholders.
    pub coming: u64,
    /// Placeholders that are being released, and not to be replaced.
    pub going: u64,
    /// Real members lost with their node, whose new asks will be urgent.
    pub owed: u64,
    /// Placeholders that were put back in line, for a new ask to stand in for.
    pub requeued: Vec<AskId>,
}

impl TaskGroup {
    pub fn waiting(&self) -> Vec<AskId> {
        self.waiting.iter().map(|(_, (_, _, id))| *id).collect()
    }

    pub fn free(&self) -> Vec<AskId> {
        self.free.iter().map(|(_, _, id)| *id).collect()
    }
}

impl Gang {
    pub fn new(total: Vector, age: Duration) -> Self {
        Self { placed: total.is_empty(), total, age, ..Self::default() }
    }

    pub fn group_of(&mut self, ask: &Ask) -> Option<&mut TaskGroup> {
        self.groups.get_mut(ask.task_group()?)
    }

    pub fn count_pending(&mut self, ask: &Ask, size: &Vector, sign: Sign) {
        if ask.flags.placeholder {
            self.asked.add_times(size.iter(), sign.times());
            self.group_of(ask).into_iter().for_each(|group| sign.step(&mut group.coming));
        }
    }

    pub fn count_placed(&mut self, id: AskId, ask: &Ask, size: &Vector, sign: Sign) {
        if ask.releasing().is_some() {
            self.releasing.add_times(size.iter(), sign.times());
        }
        if !ask.flags.placeholder {
            return;
        }
        self.placeholders.add_times(size.iter(), sign.times());
        let Some(group) = self.group_of(ask) else { return };
        match (ask.releasing(), sign) {
            (None, Sign::Plus) => _ = group.free.insert(ask.order(id)),
            (None, Sign::Minus) => _ = group.free.remove(&ask.order(id)),
            (Some(Termination::PlaceholderReplaced), _) => {}
            (Some(_), _) => sign.step(&mut group.going),
        }
    }

    /// What its pending placeholders must add up to.
    pub fn lacking(&self) -> Total {
        let lacking =
            self.total.iter().map(|(kind, amount)| (kind, amount - self.placeholders.get(kind)));
        lacking.filter(|(_, amount)| *amount > 0).collect()
    }

    /// Whether the shim has yet to confirm the release of a placeholder that nothing replaces.
    pub fn is_going(&self) -> bool {
        self.groups.values().any(|group| group.going > 0)
    }

    pub fn free(&self) -> impl Iterator<Item = AskId> {
        self.groups.values().flat_map(|group| &group.free).map(|(_, _, id)| *id)
    }
}
