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

/// How much of a kind a leaf has above its floors.
#[derive(Clone, Copy)]
struct Surplus {
    /// Above those that no victim may take it below.
    firm: i128,
    /// Above those that its last victim may.
    soft: i128,
    /// Above all of them.
    gentle: i128,
}

const UNLIMITED: i128 = i128::MAX / 4;

/// What the residents of one leaf come to, on one ground.
struct Tally {
    of: (QueueId, Ground),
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
        let mut tallies = SmallVec::<[Tally; 8]>::new();
        residents.map(move |(resident, ground)| {
            let amount = view[resident.shape].size.amount(kind);
            if self.refusals.by_budgets > 0 && view[resident.ask].budgets().iter().any(is_spent) {
                return 0;
            } else if self.refusals.by_floors == 0 {
                return amount;
            }
            let Surplus { firm, soft, gentle } = self.surplus(view, resident, ground, kind);
            let firm = if may_undershoot { firm } else { firm.min(gentle) };
            if firm == 0 {
                return 0;
            }
            let of = (resident.queue, ground);
            let at = tallies.iter().position(|it| it.of == of).unwrap_or_else(|| {
                tallies.push(Tally { of, sum: 0, largest: 0, freed: 0 });
                tallies.len() - 1
            });
            // A gang may be the last victim as a whole.
            let is_in_gang = soft < UNLIMITED && view[view[resident.ask].app].gang.is_some();
            let tally = &mut tallies[at];
            tally.sum += amount;
            tally.largest = tally.largest.max(if is_in_gang { UNLIMITED } else { amount });
            let most = tally.sum.min(firm).min(soft - 1 + tally.largest).max(tally.freed);
            most - std::mem::replace(&mut tally.freed, most)
        })
    }

    /// Its firm part is 0 if the resident may not go at all.
    fn surplus(&self, view: View, resident: &Resident, ground: Ground, kind: Kind) -> Surplus {
        let size = &view[resident.shape].size;
        let narrow = |Surplus { firm, soft, gentle }, floor: &Floor| {
            let level = |kind| view[floor.quota].staying(kind);
            let spare = floor.amounts.iter().map(|(kind, least)| (kind, level(kind) - least));
            let spare: SmallVec<[_; 4]> = spare.filter(|(_, spare)| *spare > 0).collect();
            let of_kind = spare.iter().find(|it| it.0 == kind).map_or(UNLIMITED, |it| it.1);
            let is_exceeded = spare.iter().any(|(kind, spare)| *spare < size.amount(*kind));
            let gentle = if is_exceeded { 0 } else { gentle.min(of_kind) };
            // What it takes from below a stronger floor would be taken back.
            let is_firm = floor.ground != ground;
            if is_within(&floor.amounts, |kind| size.amount(kind), level) || is_firm && is_exceeded
            {
                Surplus { firm: 0, soft, gentle }
            } else if is_firm {
                Surplus { firm: firm.min(of_kind), soft, gentle }
            } else {
                // While it is above the floor in another kind, its work may stay uncovered.
                let soft = if spare.len() == 1 { soft.min(of_kind) } else { soft };
                Surplus { firm, soft, gentle }
            }
        };
        let floors = || self.scope.floors(view, resident.queue, ground);
        let all = Surplus { firm: UNLIMITED, soft: UNLIMITED, gentle: UNLIMITED };
        let least = || floors().iter().fold(all, narrow);
        let key = (resident.queue, resident.shape, ground, kind);
        *self.surpluses.0.borrow_mut().entry(key).or_insert_with(least)
    }
}
