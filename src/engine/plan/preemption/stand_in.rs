//! A preemptor's first proxy. If no victims would help even that, all who have it wait as one.

use super::for_ticket::{Outcome, plan_among};
use super::shortlists::Shortlists;
use crate::engine::agenda::{LineKind, Obstacle, Parking};
use crate::engine::api::Time;
use crate::engine::common::{DemandId, TicketId};
use crate::engine::plan::{Scene, View, models, parking, proxy};

pub(crate) struct StandIn {
    ticket: TicketId,
    proxy: DemandId,
    pub parking: Parking,
}

impl StandIn {
    pub fn of(scene: &mut Scene, ticket: TicketId) -> Option<Self> {
        let proxy = proxy::usable(scene.view(), ticket).first().copied();
        let is_for_all =
            scene.agenda[ticket].demands.len() == 1 && scene.holds.of(ticket).is_none();
        let proxy = proxy.filter(|_| is_for_all && !scene.view().app_of(ticket).is_gated())?;
        let parking =
            models::with(scene, (ticket, proxy), |it| parking::without_victims(it.view(), ticket));
        Some(Self { ticket, proxy, parking })
    }

    /// What a search for it has just met, which spares its ticket a search.
    pub fn known_obstacle(&self, view: View) -> Option<Obstacle> {
        view.agenda.recent_obstacle(self.parking.top, self.parking.class)
    }

    /// For a ticket that last waited with it. While it fails, its ticket needs no search of its own.
    pub fn fails_again(&self, scene: &mut Scene, lists: &mut Shortlists) -> Option<Outcome> {
        let has_failed = scene.agenda.was_in(LineKind::Preemption, self.ticket, self.parking.class);
        has_failed.then(|| self.failure(scene, lists))?
    }

    fn failure(&self, scene: &mut Scene, lists: &mut Shortlists) -> Option<Outcome> {
        let class = (self.parking.top, self.parking.class);
        if !lists.helped.contains(&class)
            && let (_, failure @ Outcome::Fail { .. }) =
                plan_among(scene, lists, self.ticket, &[self.proxy])
        {
            return Some(failure);
        }
        lists.helped.extend((!lists.progress.is_cut_short()).then_some(class));
        None
    }

    /// Whether it meets its ticket's obstacle. It may bring `eligible_at` forward.
    pub fn fails_alike(
        &self,
        scene: &mut Scene,
        lists: &mut Shortlists,
        obstacle: Option<Obstacle>,
        eligible_at: &mut Option<Time>,
    ) -> bool {
        let Some(Outcome::Fail { obstacle: its, eligible_at: at }) = self.failure(scene, lists)
        else {
            return false;
        };
        *eligible_at = eligible_at.iter().copied().chain(at).min();
        Some(its) == obstacle
    }
}
