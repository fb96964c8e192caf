//! Which tickets could not start even on the empty cluster, and which of those verdicts are in doubt.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Agenda;
use crate::engine::collections::{Id, SideTable, Sign};
use crate::engine::common::{Context, DemandId, TicketId, Timer};

/// After a change of nodes, a turn of misfits and a turn of all demands are checked at once.
/// As many again are after each such pause, until all have been.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Doubts {
    /// Whether the empty cluster would hold each demand, where that is known.
    fits_empty: SideTable<DemandId, Option<bool>>,
    misfits: BTreeSet<DemandId>,
    /// Of the misfits and of all demands: where the check goes on, and how many are left.
    rounds: [(DemandId, usize); 2],
    /// Nodes have changed since the last turn, so each round starts over.
    is_new: bool,
    is_due: bool,
    /// Tickets that may have become stuck, or ceased to be.
    tickets: Vec<TicketId>,
}

impl Doubts {
    pub fn forget(&mut self, id: DemandId) {
        if self.fits_empty[id].take() == Some(false) {
            self.misfits.remove(&id);
        }
    }
}

fn take_turn(
    round: &mut (DemandId, usize),
    turn: usize,
    ids: impl Iterator<Item = DemandId>,
) -> Vec<DemandId> {
    let count = round.1.min(turn);
    let taken: Vec<_> = ids.take(count).collect();
    let next = taken.last().map_or(round.0, |last| DemandId::from_index(last.index() + 1));
    *round = (next, round.1 - count);
    taken
}

impl Agenda {
    /// What a ticket needs, or what its quotas allow, has changed.
    pub fn doubt(&mut self, id: TicketId) {
        self.doubts.tickets.push(id);
    }

    pub(super) fn doubt_all_demands(&mut self) {
        (self.doubts.is_new, self.doubts.is_due) = (true, true);
    }

    pub fn resume_doubts(&mut self) {
        self.doubts.is_due = true;
    }

    pub fn next_unchecked(&mut self) -> Option<TicketId> {
        std::iter::from_fn(|| self.doubts.tickets.pop()).find(|id| self.tickets.get(*id).is_some())
    }

    /// Returns whether that is new.
    pub fn set_stuck(&mut self, id: TicketId, is_stuck: bool) -> bool {
        let ticket = &mut self.tickets[id];
        let is_new = std::mem::replace(&mut ticket.is_stuck, is_stuck) != is_stuck;
        if is_new {
            if is_stuck { Sign::Plus } else { Sign::Minus }.step(&mut self.apps[ticket.app].stuck);
        }
        is_new
    }

    pub fn fits_empty(&self, id: DemandId) -> Option<bool> {
        self.doubts.fits_empty[id]
    }

    pub fn set_fits_empty(&mut self, id: DemandId, fits: bool) {
        self.doubts.forget(id);
        self.doubts.fits_empty[id] = Some(fits);
        self.doubts.misfits.extend((!fits).then_some(id));
    }

    /// The demands whose turn it is to be checked against the empty cluster again.
    #[inline]
    pub fn take_doubtful_demands(&mut self, cx: &Context) -> Vec<DemandId> {
        let Doubts { misfits, rounds: [of_misfits, of_all], is_new, is_due, .. } = &mut self.doubts;
        if !std::mem::take(is_due) {
            return Vec::new();
        }
        if std::mem::take(is_new) {
            (of_misfits.1, of_all.1) = (misfits.len(), self.demands.len());
        }
        let mut due = take_turn(
            of_misfits,
            cx.limits.turn,
            misfits.range(of_misfits.0..).chain(&*misfits).copied(),
        );
        let all = [of_all.0, DemandId::default()].map(|start| self.demands.ids_from(start));
        due.extend(take_turn(of_all, cx.limits.turn, all.into_iter().flatten()));
        match of_misfits.1 + of_all.1 {
            0 => self.timers.cancel(Timer::Doubts),
            _ => self.timers.hasten(Timer::Doubts, cx.now + PAUSE),
        }
        due
    }

    /// The answers for these demands have changed.
    pub fn forget_fits_empty(&mut self, demands: &[DemandId]) {
        demands.iter().for_each(|id| self.doubts.forget(*id));
        let Doubts { fits_empty, tickets, .. } = &mut self.doubts;
        let all = self.tickets.iter();
        let open = all.filter(|(_, it)| it.demands.iter().any(|it| fits_empty[*it].is_none()));
        tickets.extend(open.map(|(id, _)| id));
    }
}
