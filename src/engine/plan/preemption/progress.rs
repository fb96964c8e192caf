//! Lets a long search for victims stop, so that other work is served, and go on later.
//!
//! Nearly all its work is in walks over nodes, and in trying one site after another. To go on, it
//! starts again from the top, skips the searches and sites that it has tried, and takes each walk up where it
//! was. What has changed behind it is seen in the next round of retries.

use std::hash::Hash;

use foldhash::{HashMap, HashSet};

use super::census::Census;
use super::cheapest::Walked;
use super::choice::Cost;
use super::victims::{Refusals, VictimSet};
use crate::engine::agenda::Obstacle;
use crate::engine::api::Time;
use crate::engine::collections::fingerprint;
use crate::engine::common::{DemandId, TicketId};
use crate::engine::plan::{Scene, View};

/// A search, a site or a walk, by where it comes in all that is done for the ticket.
pub(super) type Stage = u64;

/// By default no search stops.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    /// With its number, since an id is used again.
    ticket: Option<(TicketId, u64)>,
    /// Lost work is reckoned up to this in all slices, so that their costs compare.
    pub(super) began: Option<Time>,
    /// The looks of earlier slices.
    pub looks: u64,
    /// The readings of looks at which this slice began and ends. The end is set when it comes to new work.
    began_at: u64,
    ends_at: Option<u64>,
    is_cut_short: bool,
    stage: Stage,
    searches: HashMap<Stage, (Refusals, Census)>,
    /// The demands whose searches have failed, with what they met.
    pub(super) failures: HashMap<DemandId, (Obstacle, Option<Time>)>,
    /// The shortlists that have not settled a demand's search.
    pub(super) passed: HashSet<(DemandId, u64)>,
    pub(super) sites: HashMap<Stage, Option<Cost>>,
    pub(super) walks: HashMap<Stage, Walked>,
}

impl Progress {
    pub fn begin_slice(&mut self, ticket: (TicketId, u64), now: Time, looks: u64) {
        if self.ticket != Some(ticket) {
            *self = Self { ticket: Some(ticket), began: Some(now), ..Self::default() };
        }
        (self.began_at, self.ends_at, self.is_cut_short) = (looks, None, false);
    }

    /// Then whatever the slice has found means nothing.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn unfinished(&self) -> Option<(TicketId, u64)> {
        self.ticket.filter(|_| self.is_cut_short)
    }

    /// To be asked before each piece of new work. A slice does no less of that than it has repeated.
    pub(super) fn may_go_on(&mut self, view: View) -> bool {
        let looks = view.agenda.looks();
        let length = view.cx.limits.looks_at_once().max(looks.saturating_sub(self.began_at));
        let end = *self.ends_at.get_or_insert(looks + length);
        self.is_cut_short |= self.ticket.is_some() && looks >= end;
        !self.is_cut_short
    }

    /// Runs one of the ticket's searches, which `terms` tell from the others.
    pub(super) fn search<T>(
        &mut self,
        terms: impl Hash,
        (scene, set): (&mut Scene, &mut VictimSet),
        run: impl FnOnce(&mut Scene, &mut VictimSet) -> T,
    ) -> T {
        let search = self.enter(0, terms);
        let earlier = self.searches.remove(&search);
        if let Some(earlier) = earlier.filter(|(_, census)| census.can_go_on(scene.view())) {
            (set.refusals, set.scope.census) = earlier;
        }
        std::mem::swap(self, &mut set.progress);
        let found = run(scene, set);
        std::mem::swap(self, &mut set.progress);
        self.searches.insert(search, (set.refusals.clone(), set.scope.census.clone()));
        found
    }

    pub(super) fn enter(&mut self, after: Stage, terms: impl Hash) -> Stage {
        self.stage = fingerprint((after, terms));
        self.stage
    }

    pub(super) fn enter_next(&mut self, terms: impl Hash) -> Stage {
        self.enter(self.stage, terms)
    }
}
