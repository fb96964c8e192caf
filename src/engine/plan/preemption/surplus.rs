//! The most that budgets and floors let victims free, which spares a search on most hopeless nodes.

use std::cell::RefCell;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::victims::VictimSet;
use crate::engine::common::{QueueId, ShapeId};
use crate::engine::nodes::Resident;
use crate::engine::plan::View;
use crate::engine::plan::rights::{Floor, Ground, is_within};
use crate::resource::{Kind, Name};

/// Those that a search has needed so far.
#[derive(Default)]
pub(super) struct Surpluses(RefCell<HashMap<(QueueId, ShapeId, Ground, Kind), Surplus>>);

/// What a leaf has above its floors: of one kind, and in allocations of one shape.
#[derive(Clone, Copy)]
struct Surplus {
    /// Above those that no victim may take it below.
    firm: Spare,
    /// Above those that its last victim may.
    soft: Spare,
    /// Above all of them.
    gentle: Spare,
}

#[derive(Clone, Copy, PartialEq)]
struct Spare {
    amount: i128,
    count: i128,
}

const UNLIMITED: Spare = Spare { amount: i128::MAX / 4, count: i128::MAX / 4 };

impl Spare {
    fn min(self, other: Self) -> Self {
        Self { amount: self.amount.min(other.amount), count: self.count.min(other.count) }
    }
}

/// What the residents of one leaf come to, on one ground.
#[derive(Default)]
struct Tally {
    shapes: SmallVec<[ShapeId; 8]>,
    sum: i128,
    largest: i128,
    freed: i128,
}

impl VictimSet {
    /// How much each of some residents adds to the most that they could free. Budgets and floors
    /// are looked into only once one has refused something.
    pub fn yield_of<'a>(
        &self,
        view: View,
        residents: impl Iterator<Item = (&'a Resident, Ground)>,
        kind: Kind,
        may_undershoot: bool,
    ) -> impl Iterator<Item = i128> {
        let is_spent = move |name: &Name| view.cx.budgets.left(name) == Some(0);
        let mut tallies = SmallVec::<[((QueueId, Ground), Tally); 8]>::new();
        residents.map(move |(resident, ground)| {
            let amount = view[resident.shape].size.amount(kind);
            if self.refusals.by_budgets > 0 && view[resident.ask].budgets().iter().any(is_spent) {
                return 0;
            } else if self.refusals.by_floors == 0 {
                return amount;
            }
            let Surplus { firm, soft, gentle } = self.surplus(view, resident, ground, kind);
            let firm = if may_undershoot { firm } else { firm.min(gentle) };
            if firm.count == 0 {
                return 0;
            }
            // A gang may be the last victim as a whole.
            let is_in_gang = soft != UNLIMITED && view[view[resident.ask].app].gang.is_some();
            let soft = if is_in_gang { UNLIMITED } else { soft };
            let of = (resident.queue, ground);
            let at = tallies.iter().position(|it| it.0 == of).unwrap_or_else(|| {
                tallies.push((of, Tally::default()));
                tallies.len() - 1
            });
            let tally = &mut tallies[at].1;
            let alike = tally.shapes.iter().filter(|it| **it == resident.shape).count();
            if alike as i128 >= firm.count.min(soft.count) {
                return 0;
            }
            tally.shapes.extend((!is_in_gang).then_some(resident.shape));
            tally.sum += amount;
            tally.largest = tally.largest.max(if is_in_gang { UNLIMITED.amount } else { amount });
            let most = tally.sum.min(firm.amount).min(soft.amount - 1 + tally.largest);
            let most = most.max(tally.freed);
            most - std::mem::replace(&mut tally.freed, most)
        })
    }

    fn surplus(&self, view: View, resident: &Resident, ground: Ground, kind: Kind) -> Surplus {
        let size = &view[resident.shape].size;
        let narrow = |Surplus { firm, soft, gentle }, floor: &Floor| {
            let level = |kind| view[floor.quota].staying(kind);
            let spare = floor.amounts.iter().map(|(kind, least)| (kind, level(kind) - least));
            let spare: SmallVec<[_; 4]> = spare.filter(|(_, spare)| *spare > 0).collect();
            let amount = spare.iter().find(|it| it.0 == kind).map_or(UNLIMITED.amount, |it| it.1);
            let used = spare.iter().map(|(kind, spare)| (*spare, size.amount(*kind)));
            let used = used.filter(|(_, each)| *each > 0);
            let count = used.clone().map(|(spare, each)| spare / each).min();
            let above = Spare { amount, count: count.unwrap_or(UNLIMITED.count) };
            let gentle = gentle.min(above);
            if is_within(&floor.amounts, |kind| size.amount(kind), level) {
                Surplus { firm: Spare { count: 0, ..firm }, soft, gentle }
            } else if floor.ground != ground {
                // What it takes from below a stronger floor would be taken back.
                Surplus { firm: firm.min(above), soft, gentle }
            } else {
                // While it is above the floor in another kind, its work may stay uncovered.
                let amount = if spare.len() == 1 { amount } else { UNLIMITED.amount };
                let count = used.map(|(spare, each)| (spare + each - 1) / each).max();
                let uncovered = Spare { amount, count: count.unwrap_or(UNLIMITED.count) };
                Surplus { firm, soft: soft.min(uncovered), gentle }
            }
        };
        let floors = || self.scope.floors(view, resident.queue, ground);
        let all = Surplus { firm: UNLIMITED, soft: UNLIMITED, gentle: UNLIMITED };
        let least = || floors().iter().fold(all, narrow);
        let key = (resident.queue, resident.shape, ground, kind);
        *self.surpluses.0.borrow_mut().entry(key).or_insert_with(least)
    }
}
