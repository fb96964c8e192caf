//! Repairs fragmentation: running work moves aside, so that a ticket fits in what is free already.

use std::ops::ControlFlow;

use foldhash::HashMap;

use super::choice::{self, Cost, Want};
use super::scope::VictimScope;
use super::victims::{Unit, VictimSet};
use crate::config::PreemptionPolicy;
use crate::engine::agenda::Block;
use crate::engine::api::{Domain, Time};
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::ledger::AskState;
use crate::engine::nodes::{Capacity, Search};
use crate::engine::plan::loans::Terms;
use crate::engine::plan::packing::Members;
use crate::engine::plan::rights::SYSTEM_PRIORITY;
use crate::engine::plan::view::{Scene, View};
use crate::engine::plan::{fit, gang, gate, sites};

/// How many nodes of each group are compared for one member, the emptiest first.
const NODES_COMPARED: usize = 32;
/// How many victims are tried on one node.
const STEPS_PER_NODE: usize = 64;

const TIGHTEST: Search<'static> = Search { within: None, pack: true };

/// The members' nodes, the victims, and the new place of each victim.
#[derive(Default)]
pub(super) struct Moves {
    pub found: Vec<Assignment>,
    pub units: Vec<Unit>,
    pub places: Vec<Assignment>,
}

/// On failure, when more may be moved.
pub(super) fn plan(scene: &mut Scene, id: TicketId) -> Result<Moves, Option<Time>> {
    let view = scene.view();
    let (most, more_at) = view.ledger.moves_left(view.cx.now);
    if most == 0 || !is_only_scattered(scene, id) {
        return Err(more_at);
    }
    let (runs, scene) = (gang::largest_first(scene.view(), id), &mut scene.trial());
    let own = scene.view().hold_of(id).map(|hold| hold.assignments.clone());
    scene.nodes.lift(own.unwrap_or_default());
    let mut set = VictimSet::new(scope(scene.view(), id));
    let found = sites::closest(scene, id, Capacity::WhenEmpty, |scene, tier| {
        tier.sites.iter().rev().take(NODES_COMPARED).find_map(|within| {
            let (scene, mut moves) = (&mut scene.trial(), Moves::default());
            let done = clear(scene, &mut set, &mut moves, (&runs, within.as_ref()), most);
            moves.units = set.put_back(scene, 0);
            done.map(|()| moves)
        })
    });
    let moves = found.filter(|it| !it.units.is_empty());
    let moves = moves.ok_or(more_at.into_iter().chain(set.refusals.eligible_at).min())?;
    Ok(Moves { found: gang::in_demand_order(&runs, &moves.found).into_vec(), ..moves })
}

/// Whether nodes are all that it lacks, although the cluster has enough free.
fn is_only_scattered(scene: &mut Scene, id: TicketId) -> bool {
    let view = scene.view();
    let (free, app) = (&view.nodes.totals().schedulable.free, view[id].app);
    view.demand(id).may_preempt
        && view.ledger.settings().preemption_enabled
        && view.firm_hold_of(id).is_none()
        && !view.has_pinned_member(id)
        && view.need(id).iter().all(|(kind, amount)| free.get(kind) >= amount)
        && !(view[app].is_gated() && gate::block(view, app, Passage::LetThrough).is_some())
        && fit::attempt(scene, id, Terms::Nothing) == Err(Block::Nodes)
}

/// All work of no higher priority, as far as preemption fences allow. Guarantees do not matter, as
/// what moves keeps all that it has.
fn scope(view: View, id: TicketId) -> VictimScope {
    let mut path = view.ledger.path(view.app_of(id).queue);
    let fence = path.find(|(_, it)| it.settings.preemption_policy == PreemptionPolicy::Fence);
    let highest = view.demand(id).lowest_priority.min(SYSTEM_PRIORITY - 1);
    VictimScope::up_to(fence.map_or(QueueId::ROOT, |(id, _)| id), highest)
}

fn clear(
    scene: &mut Scene,
    set: &mut VictimSet,
    moves: &mut Moves,
    (runs, within): (&[Members], Option<&Domain>),
    most: usize,
) -> Option<()> {
    for shape in
        runs.iter().flat_map(|&(shape, count, _)| std::iter::repeat_n(shape, count as usize))
    {
        if let Some(on) = scene.nodes.assign(shape, Search { within, pack: false }) {
            moves.found.push(on);
            continue;
        }
        let mut nodes = Vec::new();
        scene.nodes.visit_suitable((shape, within), false, |all, node| {
            let could_hold = all.lacks((node, shape), Capacity::WhenEmpty).is_none();
            nodes.extend((could_hold && all.peers_allow((node, shape))).then_some(node));
            if could_hold && nodes.len() % NODES_COMPARED == 0 {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        let (left, mut fits_elsewhere) = (most - set.units.len(), HashMap::default());
        let cleared = nodes.into_iter().filter_map(|node| {
            let (units, places) = cheapest(scene, set, (node, shape), left, &mut fits_elsewhere)?;
            Some((node, units, places))
        });
        let (node, units, places) = cleared.min_by_key(|(_, units, _)| Cost::of(units))?;
        set.add(scene, units);
        [(node, shape)].iter().chain(&places).for_each(|on| scene.nodes.occupy(*on, Sign::Plus));
        moves.found.push((node, shape));
        moves.places.extend(places);
    }
    Some(())
}

/// The victims that clear a node with the least work lost, each with a new place.
fn cheapest(
    scene: &mut Scene,
    set: &mut VictimSet,
    member: Assignment,
    most: usize,
    fits_elsewhere: &mut HashMap<ShapeId, bool>,
) -> Option<(Vec<Unit>, Vec<Assignment>)> {
    let (want, before) = (Want::Member(member), set.units.len());
    let mut candidates = want.candidates(scene.view(), set);
    candidates.retain(|it| {
        let (view, shape) = (scene.view(), it.resident.shape);
        it.resident.class == VictimClass::Willing
            && view[view[it.resident.ask].app].gang.is_none()
            && !view[shape].has_peer_rules()
            && *fits_elsewhere
                .entry(shape)
                .or_insert_with(|| scene.nodes.find(shape, TIGHTEST).is_some())
    });
    candidates.sort_unstable_by_key(|it| it.key());
    let mut best: Option<(Vec<Unit>, Vec<Assignment>)> = None;
    let mut note = |scene: &mut Scene, set: &mut VictimSet, _: &mut usize| {
        let mut units = set.units[before..].to_vec();
        if units.len() <= most && best.as_ref().is_none_or(|it| Cost::of(&units) < Cost::of(&it.0))
        {
            let shape_of = |unit: &Unit| scene.ledger[unit.asks[0]].shape;
            let share = |unit: &Unit| scene.nodes.share_of(scene.nodes[shape_of(unit)].size.iter());
            units.sort_by_cached_key(|unit| std::cmp::Reverse(share(unit)));
            let mut nodes = scene.nodes.nested();
            nodes.occupy(member, Sign::Plus);
            // One that would fit where it is need not go.
            let place = |it| nodes.assign(shape_of(it), TIGHTEST).filter(|on| on.0 != member.0);
            let places: Option<Vec<_>> = units.iter().map(place).collect();
            best = places.map(|places| (units, places)).or(best.take());
        }
        None
    };
    choice::take_any(scene, set, want, &candidates, &mut { STEPS_PER_NODE }, &mut note);
    best
}

/// What keeps a victim's new place.
pub(super) fn hold_for(view: View, victim: AskId, place: Assignment) -> Hold {
    let app = view[victim].app;
    Hold {
        kind: HoldKind::Move,
        app: Some(app),
        // It is older than any other hold, and so binds all work.
        sequence: 0,
        assignments: [place].into(),
        within: None,
        need: view[place.1].size.iter().collect(),
        quotas: view[app].quotas.clone(),
        outlook: Default::default(),
        spare: Default::default(),
    }
}

/// The place that is kept for a victim which this new ask stands in for.
pub(crate) fn place_for(view: View, id: AskId) -> Option<HoldId> {
    let ask = &view[id];
    view.holds.moves_of(ask.app).find(|hold| {
        let (node, kept) = view[*hold].assignments[0];
        view[kept].quantities == view[ask.shape].quantities
            && view.nodes.suits((node, ask.shape), None)
            && matches!(ask.state, AskState::Queued(_))
    })
}
