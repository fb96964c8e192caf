//! The search for nodes and quota that victims could free for a ticket.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::collections::BinaryHeap;

use foldhash::HashSet;

use super::cheapest::{Wanted, cheapest_nodes};
use super::choice::{self, Cost, Want};
use super::exact::find_exactly;
use super::quotas;
use super::shortlists::with_listed_room;
use super::victims::{Unit, VictimSet};
use crate::engine::api::Domain;
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::nodes::{Capacity, Search, Sight, Trial};
use crate::engine::plan::packing::{self, Members};
use crate::engine::plan::rights::committed;
use crate::engine::plan::sites::{self, SITES_COMPARED};
use crate::engine::plan::view::Scene;
use crate::engine::plan::{fit, gang};
use crate::resource::Total;

/// How many loads and victims the exact search tries.
const STEPS_MAX: usize = 4096;
/// How many of the nodes whose room is coming free are tried at first.
const VACATING_TRIED: usize = 64;

/// What stays the same while nodes are found for one ticket's members.
#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    ticket: TicketId,
    quota: Want<'a>,
    /// The victims that clear it, wherever the members go.
    for_quota: &'a [Unit],
    pub runs: &'a [Members],
    pub within: Option<&'a Domain>,
    /// Nodes whose room is coming free already.
    freeing: &'a [NodeId],
    /// Reserved nodes, where what victims free would go to the reservation.
    pub closed: &'a HashSet<NodeId>,
}

/// A node for each member, once the victims that this adds to `set` have gone.
pub(super) fn make_room(
    scene: &mut Scene,
    set: &mut VictimSet,
    id: TicketId,
    need: &Total,
) -> Option<Assignments> {
    let runs = &scene.agenda.demand_of(id).runs;
    let mut attempt = |set: &mut VictimSet, most| {
        let lists: Vec<_> = runs.iter().map(|it| scene.nodes.vacating_for(it.0, most)).collect();
        let is_all = lists.iter().all(|it| it.len() < most);
        let found = make_room_beside(
            &mut scene.trial(),
            set,
            (id, need),
            lists.into_iter().flatten().collect(),
        );
        (is_all, found)
    };
    // A few of the nodes whose room is coming free are mostly enough, unless nodes must be cleared.
    match attempt(set, VACATING_TRIED) {
        (false, found) if found.as_ref().is_none_or(|(_, clears_nodes)| *clears_nodes) => {
            set.put_aside();
            attempt(set, usize::MAX).1
        }
        (_, found) => found,
    }
    .map(|(found, _)| found)
}

/// With whether that takes other victims than its quotas do.
fn make_room_beside(
    scene: &mut Scene,
    set: &mut VictimSet,
    (id, need): (TicketId, &Total),
    mut vacating: BTreeSet<NodeId>,
) -> Option<(Assignments, bool)> {
    let view = scene.view();
    let keeps_out = |hold: &HoldId| set.scope.is_kept_out(view, *hold, id);
    for &quota in &view.app_of(id).quotas {
        for (kind, max) in view[quota].max.iter().filter(|(kind, _)| need.get(*kind) > 0) {
            let holds = view.holds[quota].reservations.iter();
            let reserved: i128 =
                holds.copied().filter(keeps_out).map(|it| view[it].need.get(kind)).sum();
            if reserved > 0 && committed(view, quota, kind, id) + reserved + need.get(kind) > max {
                return None;
            }
        }
    }
    let held = view.firm_hold_of(id).map(|own| own.assignments.clone()).unwrap_or_default();
    view.agenda.count_looks(view.holds.reserved().count());
    let binding: HashSet<HoldId> = view.holds.reserved().filter(keeps_out).collect();
    let (mut lifted, mut closed) = (held.to_vec(), HashSet::default());
    for hold in view.holds.reserved() {
        match binding.contains(&hold) {
            true => closed.extend(view[hold].assignments.iter().map(|(node, _)| *node)),
            false => lifted.extend(&view[hold].assignments),
        }
    }
    set.spares_last_match = view.pinned_shape(id).is_none();
    scene.nodes.see(Sight::Ahead);
    scene.nodes.overlook(&held);
    fit::ward(scene, id, |_, hold| binding.contains(&hold));
    vacating.extend(
        lifted.iter().map(|(node, _)| *node).filter(|it| !scene.nodes[*it].releasing.is_zero()),
    );
    scene.nodes.lift(lifted);

    let (quota, within) = (Want::Quota(id, need), scene.agenda.demand_of(id).within());
    if !held.is_empty() && quota.is_met(scene.view(), set) {
        let mut nodes = scene.nodes.nested();
        if held.iter().all(|on| assign_to(&mut nodes, *on, within)) {
            return Some((held, false));
        }
    }
    let for_quota = quotas::clear(scene, set, (id, need));
    set.lacks_quota = for_quota.is_none();
    let for_quota = &for_quota?;
    let view = scene.view();
    let freed = for_quota.iter().flat_map(|unit| &unit.asks).filter_map(|ask| view[*ask].node());
    let freeing: Vec<NodeId> =
        held.iter().map(|(node, _)| *node).chain(vacating).chain(freed).collect();
    let runs = gang::largest_first(view, id);
    let goal = Goal {
        ticket: id,
        quota,
        for_quota,
        runs: &runs,
        within,
        freeing: &freeing,
        closed: &closed,
    };
    let (found, units) = sites::closest(scene, id, Capacity::WhenEmpty, |scene, tier| {
        cheapest_site(scene, set, goal, &tier.sites)
    })?;
    let for_quota: HashSet<_> = for_quota.iter().map(|it| it.asks[0]).collect();
    let clears_nodes = units.iter().any(|it| !for_quota.contains(&it.asks[0]));
    set.add(scene, units);
    Some((found, clears_nodes))
}

/// The exact search is for when the greedy one fails everywhere, and all sites share its steps.
fn cheapest_site(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: Goal,
    sites: &[Option<Domain>],
) -> Option<(Assignments, Vec<Unit>)> {
    let sites = with_listed_room(scene.view(), set, goal.runs, sites);
    let roomiest_first = || sites.iter().rev().map(|site| Goal { within: *site, ..goal });
    let cheapest = cheapest_greedily(scene, set, roomiest_first());
    // Equal members have been tried in every way, unless one victim ruled another out.
    let is_open = goal.runs.len() > 1 || set.refusals.by_floors + set.refusals.by_budgets > 0;
    let is_settled = cheapest.is_some() || set.progress.is_cut_short();
    if is_settled || !is_open || !packing::applies(&scene.nodes, goal.runs) {
        return cheapest;
    }
    let mut steps = STEPS_MAX;
    let exact = |goal: Goal| {
        let has_steps = steps > 0;
        let find = |scene: &mut Scene, set: &mut VictimSet, goal: &Goal| {
            find_exactly(scene, set, goal, &mut steps)
        };
        has_steps.then(|| make_room_by(&mut scene.trial(), set, &goal, find))?
    };
    roomiest_first().filter_map(exact).min_by_key(|(_, units)| Cost::of(units))
}

/// After a few sites that victims would clear, only milder victims are looked for.
fn cheapest_greedily<'a>(
    scene: &mut Scene,
    set: &mut VictimSet,
    sites: impl Iterator<Item = Goal<'a>>,
) -> Option<(Assignments, Vec<Unit>)> {
    let (stage, mut cheapest, mut compared) =
        (set.progress.enter_next(()), None::<(Cost, _, _)>, 0);
    for goal in sites {
        let (site, mut found) = (set.progress.enter(stage, goal.within), None);
        let cost = set.progress.sites.get(&site).copied().unwrap_or_else(|| {
            found = make_room_by(&mut scene.trial(), set, &goal, find_greedily);
            found.as_ref().map(|(_, units)| Cost::of(units))
        });
        if set.progress.is_cut_short() {
            break;
        }
        set.progress.sites.insert(site, cost);
        let Some(cost) = cost else { continue };
        cheapest.take_if(|(least, ..)| cost < *least);
        let (least, ..) = cheapest.get_or_insert((cost, goal, found));
        compared += 1;
        if set.takes_any_way {
            break;
        } else if compared >= SITES_COMPARED {
            while !set.scope.census.is_whole() && set.progress.may_go_on(scene.view()) {
                set.scope.read_on(scene.view(), scene.cx.limits.turn);
            }
            if least.worst <= set.scope.census.mildest() {
                break;
            }
            set.scope.ceiling = least.worst;
        }
    }
    set.scope.ceiling = None;
    let found = cheapest.filter(|_| !set.progress.is_cut_short()).and_then(|(_, goal, found)| {
        set.progress.enter(stage, goal.within);
        found.or_else(|| make_room_by(&mut scene.trial(), set, &goal, find_greedily))
    });
    set.progress.enter(stage, "done");
    found
}

/// `find` occupies a node for each member, in the order of the runs. The set is left as it was.
fn make_room_by(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: &Goal,
    find: impl FnOnce(&mut Scene, &mut VictimSet, &Goal) -> Option<Vec<Assignment>>,
) -> Option<(Assignments, Vec<Unit>)> {
    scene.agenda.count_looks(1);
    set.add(scene, goal.for_quota.iter().cloned());
    let found = find(scene, set, goal).and_then(|mut found| {
        if !set.takes_any_way {
            set.spare(scene, 0, |scene, set, unit| {
                goal.quota.is_met(scene.view(), set) && reassign(scene, goal, unit, &mut found)
            });
        }
        Some(gang::in_demand_order(goal.runs, &found))
            .filter(|it| peers_allow(scene, goal.ticket, it))
    });
    found.zip(Some(set.put_back(scene, 0)))
}

/// A victim for one member may have been what met the affinity of an earlier one.
fn peers_allow(scene: &mut Scene, id: TicketId, members: &[Assignment]) -> bool {
    members.len() < 2 || !scene.view().has_peer_rules(id) || {
        let scene = &mut scene.trial();
        members.iter().for_each(|on| scene.nodes.count_peer(*on, Sign::Minus));
        gang::member_order(scene, id, members).is_some()
    }
}

/// Puts a member on a node, if it needs no further victim there.
fn assign_to(nodes: &mut Trial, on: Assignment, within: Option<&Domain>) -> bool {
    nodes.prepare(on.1);
    nodes.check(on, within, Capacity::AfterReleases).map(|()| nodes.occupy(on, Sign::Plus)).is_ok()
}

/// Puts a member where it needs no further victim. Drops the nodes of `freeing` that have no room.
fn assign(
    nodes: &mut Trial,
    shape: ShapeId,
    within: Option<&Domain>,
    freeing: &mut &[NodeId],
) -> Option<Assignment> {
    while let Some((&node, rest)) = freeing.split_first() {
        if assign_to(nodes, (node, shape), within) {
            return Some((node, shape));
        }
        *freeing = rest;
    }
    nodes.assign(shape, Search { within, pack: false })
}

/// Each part in turn takes the roomiest domain that can be cleared for it.
fn find_greedily(scene: &mut Scene, set: &mut VictimSet, goal: &Goal) -> Option<Vec<Assignment>> {
    let mut found = Vec::new();
    for runs in sites::by_part(&scene.nodes, goal.runs) {
        let Some(domains) =
            sites::of_part(&mut scene.nodes, runs, goal.within, Capacity::WhenEmpty)
        else {
            clear_for(scene, set, &Goal { runs, ..*goal }, &mut found)?;
            continue;
        };
        let (members, units) = (found.len(), set.units.len());
        domains.iter().rev().find_map(|domain| {
            clear_for(scene, set, &Goal { runs, within: Some(domain), ..*goal }, &mut found)
                .or_else(|| {
                    found.drain(members..).rev().for_each(|on| scene.nodes.occupy(on, Sign::Minus));
                    set.put_back(scene, units);
                    None
                })
        })?;
    }
    Some(found)
}

/// Each member in turn goes where it costs least.
fn clear_for(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: &Goal,
    found: &mut Vec<Assignment>,
) -> Option<()> {
    for &(shape, count, _) in goal.runs {
        let (end, mut freeing, mut cheapest) =
            (found.len() + count as usize, goal.freeing, BinaryHeap::new());
        while found.len() < end {
            if let Some(on) = assign(&mut scene.nodes, shape, goal.within, &mut freeing) {
                found.push(on);
                continue;
            }
            if cheapest.is_empty() && !set.scope.census.is_empty() {
                let (Goal { within, closed, .. }, count) = (*goal, end - found.len());
                let minds_peers = scene.nodes[shape].has_peer_rules();
                let wanted = Wanted { shape, within, count, closed, room: None, minds_peers };
                cheapest = cheapest_nodes(scene, set, wanted);
            }
            let (Reverse((expected, node)), before) = (cheapest.pop()?, set.units.len());
            // Earlier members have changed what this node costs.
            let Some(cost) = choice::clear(scene, set, Want::Member((node, shape))) else {
                continue;
            };
            if cost <= expected {
                scene.nodes.occupy((node, shape), Sign::Plus);
                found.push((node, shape));
            } else {
                set.put_back(scene, before);
            }
            cheapest.push(Reverse((cost, node)));
        }
    }
    Some(())
}

/// Whether the members that a spared unit displaces find other nodes. If not, nothing moves.
fn reassign(scene: &mut Scene, goal: &Goal, unit: &Unit, found: &mut [Assignment]) -> bool {
    let view = scene.view();
    let its_nodes: HashSet<NodeId> = unit.asks.iter().filter_map(|ask| view[*ask].node()).collect();
    let reaches_far = unit.asks.iter().any(|ask| view[view[*ask].shape].has_peer_rules());
    let is_displaced = |(node, shape): Assignment| {
        its_nodes.contains(&node) || (reaches_far && view[shape].has_peer_rules())
    };
    let displaced: Vec<usize> =
        (0..found.len()).filter(|index| is_displaced(found[*index])).collect();
    let (old, nodes) =
        (displaced.iter().map(|index| found[*index]).collect::<Vec<_>>(), &mut scene.nodes);
    old.iter().for_each(|on| nodes.occupy(*on, Sign::Minus));
    let new = old.iter().map_while(|&on| match assign_to(nodes, on, goal.within) {
        true => Some(on),
        false => assign(nodes, on.1, goal.within, &mut { goal.freeing }),
    });
    let new: Vec<Assignment> = new.collect();
    if new.len() < old.len() {
        new.iter().rev().for_each(|on| nodes.occupy(*on, Sign::Minus));
        old.iter().rev().for_each(|on| nodes.occupy(*on, Sign::Plus));
        return false;
    }
    displaced.into_iter().zip(new).for_each(|(index, on)| found[index] = on);
    true
}
