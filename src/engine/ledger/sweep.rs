//! Applications whose asks all have one fate. One may have too many for that to be done at once.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use super::state::Ledger;
use crate::engine::api::Release;
use crate::engine::common::{AppId, AskId};
use crate::resource::Name;

#[derive(Clone)]
pub(crate) enum Fate {
    /// The application goes after them.
    Removed,
    Released(Release),
    TimedOut {
        message: Name,
        only_placeholders: bool,
    },
    /// They stay, with this priority.
    Reranked(i32),
}

#[derive(Clone)]
pub(super) struct Sweep {
    fate: Fate,
    /// Those that have yet to be put in order, since that takes a look at each.
    unread: VecDeque<AskId>,
    /// Whether each goes late, and its sequence number.
    asks: BinaryHeap<Reverse<(bool, u64, AskId)>>,
}

impl Ledger {
    pub fn start_sweep(&mut self, app: AppId, fate: Fate) {
        let mut unread: Vec<_> = self.apps[app].asks.iter().copied().collect();
        unread.sort_unstable();
        let asks = BinaryHeap::with_capacity(unread.len());
        self.sweeps.insert(app, Sweep { fate, unread: unread.into(), asks });
    }

    /// Puts up to `most` more of its asks in order. Returns whether all are.
    pub fn read_for_sweep(&mut self, app: AppId, most: usize) -> bool {
        let Some(Sweep { fate, unread, asks }) = self.sweeps.get_mut(&app) else { return true };
        // Pending asks are released first, so that none replaces a placeholder that is going.
        let pending_go_first = matches!(fate, Fate::Released(_));
        let entry = |id: AskId| {
            let ask = self.asks.get(id).filter(|ask| ask.app == app)?;
            Some(Reverse((pending_go_first && !ask.is_pending(), ask.sequence, id)))
        };
        asks.extend(unread.drain(..most.min(unread.len())).filter_map(entry));
        unread.is_empty()
    }

    pub fn fate_of(&self, app: AppId) -> Option<&Fate> {
        self.sweeps.get(&app).map(|it| &it.fate)
    }

    pub fn is_losing_asks(&self, app: AppId) -> bool {
        self.fate_of(app).is_some_and(|fate| !matches!(fate, Fate::Reranked(_)))
    }

    /// Whether none of its asks may start, as it is on hold or they have yet to meet their fate.
    pub fn is_sidelined(&self, app: AppId) -> bool {
        self.holder_of(app).is_some() || self.sweeps.contains_key(&app)
    }

    pub fn first_sweep(&self) -> Option<AppId> {
        self.sweeps.keys().next().copied()
    }

    /// Passes over those that have gone meanwhile.
    pub fn next_swept(&mut self, app: AppId) -> Option<AskId> {
        let asks = &mut self.sweeps.get_mut(&app)?.asks;
        let is_there = |Reverse((_, sequence, id)): &Reverse<(bool, u64, AskId)>| {
            self.asks.get(*id).is_some_and(|ask| ask.sequence == *sequence)
        };
        std::iter::from_fn(|| asks.pop()).find(is_there).map(|Reverse((.., id))| id)
    }

    pub fn end_sweep(&mut self, app: AppId) {
        self.sweeps.remove(&app);
    }
}
