//! Whether a blocked ticket preempts, and whom.

use super::moves::{self, Moves};
use super::scope::VictimScope;
use super::search;
use super::shortlists::Shortlists;
use super::victims::{Evictions, Unit};
use crate::engine::agenda::Obstacle;
use crate::engine::api::{Subject, Time};
use crate::engine::collections::for_victims;
use crate::engine::common::{DemandId, NodeId, TicketId};
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::plan::loans::Terms;
use crate::engine::plan::reservation::hold_for;
use crate::engine::plan::rights::Ground;
use crate::engine::plan::view::{Scene, View};
use crate::engine::plan::{fit, models};

pub(crate) enum Outcome {
    /// With the hold of the room that they free.
    Evict(Evictions, Box<Hold>),
    /// The room that is held for it is coming free.
    Wait,
    Fail {
        obstacle: Obstacle,
        /// When more work may become a victim.
        eligible_at: Option<Time>,
    },
}

/// For the first of its demands that victims would help. Moves go before evictions.
pub(crate) fn plan(scene: &mut Scene, lists: &mut Shortlists, id: TicketId) -> (DemandId, Outcome) {
    let mut demands = models::by_promise(scene, id);
    demands.truncate(if scene.view().firm_hold_of(id).is_some() { 1 } else { demands.len() });
    plan_among(scene, lists, id, &demands)
}

pub(super) fn plan_among(
    scene: &mut Scene,
    lists: &mut Shortlists,
    id: TicketId,
    demands: &[DemandId],
) -> (DemandId, Outcome) {
    let (mut first_obstacle, mut soonest) = (None, None);
    for &demand in demands {
        let (obstacle, eligible_at) = match lists.progress.failures.get(&demand) {
            Some(failure) => *failure,
            None => match plan_for(scene, lists, (id, demand)) {
                Outcome::Fail { obstacle, eligible_at } if !lists.progress.is_cut_short() => {
                    (obstacle, eligible_at)
                }
                outcome => return (demand, outcome),
            },
        };
        lists.progress.failures.insert(demand, (obstacle, eligible_at));
        first_obstacle.get_or_insert(obstacle);
        soonest = soonest.into_iter().chain(eligible_at).min();
    }
    let obstacle = first_obstacle.unwrap_or(Obstacle::NoGround);
    (demands[0], Outcome::Fail { obstacle, eligible_at: soonest })
}

fn plan_for(
    scene: &mut Scene,
    lists: &mut Shortlists,
    (id, demand): (TicketId, DemandId),
) -> Outcome {
    let plan = |scene: &mut Scene| match moves::plan(scene, id) {
        Ok(moves) => with_moves(scene.view(), id, moves),
        Err(more_at) => match evict(scene, lists, id) {
            Outcome::Fail { obstacle, eligible_at } => Outcome::Fail {
                obstacle,
                eligible_at: eligible_at.into_iter().chain(more_at).min(),
            },
            outcome => outcome,
        },
    };
    for_victims(|| models::with(scene, (id, demand), plan))
}

fn with_moves(view: View, id: TicketId, Moves { found, units, places }: Moves) -> Outcome {
    let application = &view.app_of(id).spec.id;
    let moved = || units.iter().map(|unit| unit.asks[0]).zip(&places);
    let reason =
        |node: NodeId| format!("it moves to {}, to make room for {application}", view[node].name);
    let evictions = Evictions {
        victims: moved().map(|(ask, (node, _))| (ask, reason(*node))).collect(),
        gangs: Vec::new(),
        places: moved().map(|(ask, place)| moves::hold_for(view, ask, *place)).collect(),
    };
    let kind = HoldKind::Preemption { ticket: id, kept_until: Time::default() };
    Outcome::Evict(evictions, Box::new(hold_for(view, id, kind, found.into())))
}

fn evict(scene: &mut Scene, lists: &mut Shortlists, id: TicketId) -> Outcome {
    let (view, fail) = (scene.view(), |obstacle| Outcome::Fail { obstacle, eligible_at: None });
    let need = view.need(id);
    let scope = VictimScope::on_required_node(view, id, &need);
    let scope = scope.or_else(|| VictimScope::of(view, id, &need));
    // With nobody left to take, what it has freed already may still be enough.
    let Some(scope) = scope.or_else(|| view.firm_hold_of(id).map(|_| VictimScope::default()))
    else {
        return fail(Obstacle::NoGround);
    };
    if fit::lacks_slot(view, id, Terms::Nothing).is_some() {
        return fail(Obstacle::MaxApplications);
    }
    let (set, found) = match search::find(scene, lists, (id, &need), scope) {
        (set, Ok(found)) => (set, found),
        (set, Err(obstacle)) => {
            return Outcome::Fail { obstacle, eligible_at: set.refusals.eligible_at };
        }
    };
    let view = scene.view();
    if set.units.is_empty() && view.firm_hold_of(id).is_some_and(|own| own.assignments == found) {
        return Outcome::Wait;
    }
    let Subject { application, queue, .. } = view.ticket_subject(id);
    let reason = |unit: &Unit| match unit.severity.0 {
        _ if set.scope.is_for_node() => format!("{application} requires this node"),
        Ground::Guarantee => {
            format!("{application} in {queue} is within a guarantee, and this work is not")
        }
        Ground::Share => {
            format!("{application} in {queue} is within its share, and this work is not")
        }
        Ground::Priority => format!("{application} in {queue} has a higher priority"),
    };
    let kind = HoldKind::Preemption { ticket: id, kept_until: Time::default() };
    Outcome::Evict(set.evictions(view, reason), Box::new(hold_for(view, id, kind, found)))
}
