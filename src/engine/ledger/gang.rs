//! What is known of a gang, and of each of its task groups.

use std::cmp::Reverse;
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
    /// It was evicted whole, and its members wait to be placed together again.
    pub is_returning: bool,
    /// Where its members were placed, by level, the narrowest first. If it requires a domain,
    /// that is the last.
    pub domains: Vec<(Reverse<usize>, Domain)>,
    /// It was replayed without the minimums of its task groups, so its total stands in.
    pub lacks_minimums: bool,
    /// Every task group that one of its asks has named.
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
    /// A placeholder has named it, so its real asks look for one.
    pub has_placeholders: bool,
    /// How many members it needs.
    pub minimum: u64,
    /// Allocations that are not on their way out. Like `asked`, only counted if the gang has a total.
    pub staying: u64,
    /// Pending real asks.
    pub asked: u64,
    /// How many members must return together: its minimum, less those that had finished.
    pub due: u64,
    /// Allocated placeholders that nothing has taken yet.
    pub free: BTreeSet<AskOrder>,
    /// Real asks, by priority and order.
    pub waiting: BTreeSet<(Reverse<i32>, AskOrder)>,
    /// Pending placeholders.
    pub coming: u64,
    /// Placeholders that are being released, and not to be replaced.
    pub going: u64,
    /// Real members lost with their node or to a drain, whose new asks will be urgent.
    pub owed: u64,
    /// Placeholders that were put back in line, for a new ask to stand in for.
    pub requeued: Vec<AskId>,
}

impl TaskGroup {
    /// How many members have yet to return.
    pub fn missing(&self) -> u64 {
        self.due.saturating_sub(self.staying)
    }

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
        } else if !self.total.is_empty() {
            self.group_of(ask).into_iter().for_each(|group| sign.step(&mut group.asked));
        }
    }

    pub fn count_placed(&mut self, id: AskId, ask: &Ask, size: &Vector, sign: Sign) {
        if ask.releasing().is_some() {
            self.releasing.add_times(size.iter(), sign.times());
        }
        if !ask.is_leaving() && !self.total.is_empty() {
            self.group_of(ask).into_iter().for_each(|group| sign.step(&mut group.staying));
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

    /// Whether it is returning, and some of its members have yet to ask again.
    pub fn awaits_members(&self) -> bool {
        self.is_returning
            && self.groups.values().any(|group| group.asked + group.coming < group.missing())
    }

    /// Has it be placed whole again, by placeholders.
    pub fn start_over(&mut self) {
        (self.placed, self.started, self.is_returning, self.lacks_minimums) = Default::default();
        self.domains.clear();
        self.groups.values_mut().for_each(|group| group.minimum = 0);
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

    /// How many placeholders stand idle, or are pending while a real ask waits for them.
    pub fn unused(&self) -> u64 {
        let awaited = |it: &TaskGroup| if it.waiting.is_empty() { 0 } else { it.coming };
        self.groups.values().map(|group| group.free.len() as u64 + awaited(group)).sum()
    }

    pub fn free(&self) -> impl Iterator<Item = AskId> {
        self.groups.values().flat_map(|group| &group.free).map(|(_, _, id)| *id)
    }
}
