//! The tickets that an application with a gang or a minimum needs.
//!
//! They are worked out once for a batch of changes, before anything is placed.

use super::applications::AppId;
use super::tickets::{Demand, Site, WHOLE_RANK, Work};
use super::{AskId, Partition};
use crate::engine::cluster::ShapeId;
use crate::engine::{ApplicationState, Time};
use crate::resource::Total;

impl Partition {
    /// Something about the application has changed.
    pub(super) fn touch(&mut self, id: AppId) {
        self.mark_stale(id);
        let app = &self.apps[id];
        if app.admission.is_some() || app.gang.is_some() {
            self.unsettle(id);
        }
    }

    pub(super) fn unsettle(&mut self, id: AppId) {
        if !std::mem::replace(&mut self.apps[id].unsettled, true) {
            self.marks.unsettled_apps.push_back(id);
        }
    }

    /// Gives an application with a gang or a minimum the tickets that its state calls for.
    pub(super) fn settle(&mut self, id: AppId) {
        if !self.apps.get(id).is_some_and(|app| app.unsettled) {
            return;
        }
        self.settle_gang(id);
        self.settle_admission(id);
        let had_hold = self.whole_has_hold(id);
        self.settle_whole(id);
        if had_hold && !self.whole_has_hold(id) {
            self.settle_whole(id);
        }
        let app = &mut self.apps[id];
        let open = app.whole.is_none()
            && !app.is_gated()
            && !app.is_assembling()
            && app.state != ApplicationState::Resuming;
        if std::mem::replace(&mut app.open, open) != open {
            for lane in app.lanes.values().copied().collect::<Vec<_>>() {
                if open { self.enter_line(lane) } else { self.leave_lines(lane) }
            }
        }
        self.apps[id].unsettled = false;
    }

    /// An application that reserved or preempted at the gate keeps its whole, which owns that room.
    pub(super) fn whole_has_hold(&self, id: AppId) -> bool {
        self.apps[id].whole.is_some_and(|whole| self.tickets[whole].hold.is_some())
    }

    fn settle_whole(&mut self, id: AppId) {
        let app = &self.apps[id];

        let lacking = app.lacking();
        let (members, site) = if app.is_assembling() {
            let topology = app.spec.gang_topology.clone().map(Site::OneDomain);
            (self.gang_members(id), topology)
        } else if app.is_gated() || self.whole_has_hold(id) {
            (self.asks_up_to(id, lacking.iter().collect(), |_| true).0, None)
        } else {
            (Vec::new(), None)
        };
        if members.is_empty() || app.state == ApplicationState::Resuming {
            return self.drop_whole(id);
        }

        let asks = || members.iter().map(|ask| &self.asks[*ask]);
        let bare = self.bare_demand(id, asks().map(|ask| ask.priority).max().unwrap_or_default());
        let (runs, ordered) = self.runs_of(&members);
        let demand = Demand {
            runs: runs.into(),
            minimum: if app.is_gated() { lacking } else { bare.minimum.clone() },
            lowest_priority: asks().map(|ask| ask.priority).min().unwrap_or_default(),
            urgent: asks().all(|ask| ask.marks.urgent),
            may_preempt: asks().all(|ask| ask.flags.allow_preempt_other),
            site: site.filter(|_| bare.site == Site::Anywhere).unwrap_or(bare.site.clone()),
            ..bare
        };
        let latest =
            |time: fn(&super::asks::Ask) -> Time| asks().map(time).max().unwrap_or_default();
        let work = Work::Whole {
            arrived: latest(|ask| ask.arrived),
            created: latest(|ask| ask.created),
            members: ordered,
        };
        match app.whole {
            Some(whole) => {
                self.tickets[whole].work = work;
                let is_only_admitted = *self.demand_of(whole)
                    == Demand { minimum: self.demand_of(whole).minimum.clone(), ..demand.clone() };
                // Admission changes the demand but not the members, so what is held for them stays.
                let hold = self.tickets[whole].hold.take_if(|_| is_only_admitted);
                let has_left = self.set_demand(whole, demand);
                self.tickets[whole].hold = self.tickets[whole].hold.or(hold);
                if has_left {
                    self.enter_line(whole);
                }
            }
            None => {
                let whole = self.add_ticket(id, demand, work, WHOLE_RANK);
                self.apps[id].whole = Some(whole);
                self.enter_line(whole);
            }
        }
    }

    /// Groups asks by shape, in the order in which each shape first appears.
    fn runs_of(&self, asks: &[AskId]) -> (Vec<(ShapeId, u32)>, Vec<AskId>) {
        let mut runs: Vec<(ShapeId, Vec<AskId>)> = Vec::new();
        let mut run_of = foldhash::HashMap::default();
        for &ask in asks {
            let shape = self.asks[ask].shape;
            let run = *run_of.entry(shape).or_insert(runs.len());
            if run == runs.len() {
                runs.push((shape, Vec::new()));
            }
            runs[run].1.push(ask);
        }
        let lengths = runs.iter().map(|(shape, asks)| (*shape, asks.len() as u32)).collect();
        (lengths, runs.into_iter().flat_map(|(_, asks)| asks).collect())
    }

    /// The first queued asks that add to what is lacking, and whether they cover it.
    pub(super) fn asks_up_to(
        &self,
        app: AppId,
        mut lacking: Total,
        is_eligible: impl Fn(&super::asks::Ask) -> bool,
    ) -> (Vec<AskId>, bool) {
        let is_covered = |lacking: &Total| lacking.iter().all(|(_, amount)| amount < 0);
        let mut chosen = Vec::new();
        for id in self.queued_asks(app) {
            if is_covered(&lacking) {
                break;
            }
            let size = &self.cluster.shapes[self.asks[id].shape].size;
            if is_eligible(&self.asks[id]) && size.kinds().any(|kind| lacking.get(kind) > 0) {
                lacking.subtract(size.iter());
                chosen.push(id);
            }
        }
        (chosen, is_covered(&lacking))
    }

    pub(super) fn drop_whole(&mut self, id: AppId) {
        if let Some(whole) = self.apps[id].whole.take() {
            self.drop_ticket(whole);
            self.unsettle(id);
        }
    }
}
