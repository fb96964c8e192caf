//! Whether a blocked ticket preempts, and whom.

use super::census::Census;
use super::moves::{self, Moves};
use super::scope::VictimScope;
use super::shortlists::{Shortlist, Shortlists};
use super::victims::{Evictions, Unit, VictimSet};
use super::{reclaimed, room};
use crate::engine::agenda::Obstacle;
use crate::engine::api::{Subject, Time};
use crate::engine::collections::for_victims;
use crate::engine::common::{Assignments, DemandId, NodeId, TicketId};
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::plan::loans::Terms;
use crate::engine::plan::reservation::hold_for;
use crate::engine::plan::rights::Ground;
use crate::engine::plan::view::{Scene, View};
use crate::engine::plan::{fit, models};
use crate::resource::Total;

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
        let mut note = |at: Option<Time>| soonest = soonest.into_iter().chain(at).min();
        let plan = |scene: &mut Scene| match moves::plan(scene, id) {
            Ok(moves) => with_moves(scene.view(), id, moves),
            Err(more_at) => {
                note(more_at);
                evict(scene, lists, id)
            }
        };
        match for_victims(|| models::with(scene, (id, demand), plan)) {
            Outcome::Fail { obstacle, eligible_at } => {
                first_obstacle.get_or_insert(obstacle);
                note(eligible_at);
            }
            outcome => return (demand, outcome),
        }
    }
    let obstacle = first_obstacle.unwrap_or(Obstacle::NoGround);
    (demands[0], Outcome::Fail { obstacle, eligible_at: soonest })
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
    let on_its_node = VictimScope::on_required_node(view, id, &need);
    let is_for_node = on_its_node.is_some();
    let scope = on_its_node.or_else(|| VictimScope::of(view, id, &need));
    // With nobody left to take, what it has freed already may still be enough.
    let Some(scope) = scope.or_else(|| view.firm_hold_of(id).map(|_| VictimScope::default()))
    else {
        return fail(Obstacle::NoGround);
    };
    if fit::lacks_slot(view, id, Terms::Nothing).is_some() {
        return fail(Obstacle::MaxApplications);
    }
    let list = lists.find(view, id, &scope);
    if let Some(failure) = list.and_then(|list| fail_on_list(scene, id, &need, list)) {
        return failure;
    }
    let (mut set, before) = (VictimSet::new(scope), scene.agenda.looks());
    match search(scene, &mut set, id, &need, is_for_node) {
        Ok(found) => with_victims(scene.view(), id, (&set, found), is_for_node),
        Err(obstacle) => {
            if scene.agenda.looks() - before > scene.cx.limits.turn as u64 {
                lists.note_failure(scene, id, &set.scope);
            }
            Outcome::Fail { obstacle, eligible_at: set.refusals.eligible_at }
        }
    }
}

/// `None` if the list has room for it. All nodes are then searched, as milder victims may have come.
fn fail_on_list(scene: &mut Scene, id: TicketId, need: &Total, list: Shortlist) -> Option<Outcome> {
    let mut set = VictimSet::new(VictimScope::of(scene.view(), id, need)?);
    set.scope.census = Census::known(list.has_victims.then(|| set.scope.least(scene.view())));
    (set.shortlist, set.refusals) = (Some((list.shape, list.nodes)), list.refusals);
    let found = room::make_room(&mut scene.trial(), &mut set, id, need);
    let (obstacle, eligible_at) = (obstacle_of(scene.view(), &mut set), set.refusals.eligible_at);
    found.is_none().then_some(Outcome::Fail { obstacle, eligible_at })
}

fn search(
    scene: &mut Scene,
    set: &mut VictimSet,
    id: TicketId,
    need: &Total,
    is_for_node: bool,
) -> Result<Assignments, Obstacle> {
    let view = scene.view();
    set.scope.read_on(view, view.cx.limits.turn);
    let has_nothing_coming = view.holds.of(id).is_none() && view.nodes.totals().leaving == 0;
    if has_nothing_coming && set.scope.census.is_empty() {
        return Err(Obstacle::NoVictims);
    } else if !set.scope.opens_gate(view, id) {
        let has_none = has_nothing_coming && set.scope.census.is_empty();
        return Err(if has_none { Obstacle::NoVictims } else { Obstacle::Gate });
    }
    let mut found = room::make_room(&mut scene.trial(), set, id, need);
    if !is_for_node && reclaimed::is_undone(scene.view(), set, id, need) {
        *set = VictimSet::new(std::mem::take(&mut set.scope));
        set.minds_reclaimed = Some(scene.view().app_of(id).queue);
        found = room::make_room(&mut scene.trial(), set, id, need);
    }
    found.ok_or_else(|| obstacle_of(scene.view(), set))
}

fn obstacle_of(view: View, set: &mut VictimSet) -> Obstacle {
    match &set.refusals {
        _ if !set.scope.has_victims(view) => Obstacle::NoVictims,
        refusals if refusals.by_budgets > 0 => Obstacle::Budgets,
        refusals if refusals.eligible_at.is_some() => Obstacle::TooYoung,
        refusals if refusals.by_floors > 0 => Obstacle::Floors,
        _ => Obstacle::TooLittle,
    }
}

fn with_victims(
    view: View,
    id: TicketId,
    (set, found): (&VictimSet, Assignments),
    is_for_node: bool,
) -> Outcome {
    if set.units.is_empty() && view.firm_hold_of(id).is_some_and(|own| own.assignments == found) {
        return Outcome::Wait;
    }
    let Subject { application, queue, .. } = view.ticket_subject(id);
    let reason = |unit: &Unit| match unit.severity.0 {
        _ if is_for_node => format!("{application} requires this node"),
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
