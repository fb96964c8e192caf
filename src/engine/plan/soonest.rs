//! The nodes on which a ticket can start soonest.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use foldhash::{HashMap, HashSet};

use super::gang;
use super::outlook::{Owner, loads, short_of, when_freed};
use super::packing::Members;
use super::sites;
use super::view::{Scene, View};
use crate::engine::agenda::Site;
use crate::engine::api::{Domain, Misfit, Time};
use crate::engine::collections::Sign;
use crate::engine::common::*;
use crate::engine::nodes::{Capacity, Node, Nodes, Search, Trial};
use crate::policy::ratio;
use crate::resource::Total;

/// How many nodes of each sort are compared, beyond one for each member.
const SPARE_CANDIDATES: usize = 32;
/// How many nodes that others have reserved are looked past. With more, enough stands idle.
const RESERVED_PASSED: usize = 128;

/// `is_taken` tells the nodes that another reservation keeps.
pub(super) fn choose(
    scene: &mut Scene,
    id: TicketId,
    is_taken: &dyn Fn(&Nodes, NodeId) -> bool,
) -> Option<(Time, Assignments)> {
    let runs = gang::largest_first(scene.view(), id);
    sites::closest(scene, id, Capacity::WhenEmpty, |scene, tier| {
        let choose = |within: &Option<Domain>| {
            let found = choose_within(&mut scene.trial(), id, &runs, within.as_ref(), is_taken)?;
            (!is_shut_out(scene, id, &found)).then(|| (moment_on(scene.view(), id, &found), found))
        };
        let roomiest_first = tier.sites.iter().rev().filter_map(choose).take(sites::SITES_COMPARED);
        roomiest_first.min_by_key(|(moment, _)| *moment)
    })
}

/// How many plain searches one for this ticket may amount to.
pub(crate) fn searches_for(view: View, id: TicketId) -> usize {
    match view.demand(id).site {
        Site::OneDomain(_) | Site::Near(..) => sites::SITES_COMPARED,
        Site::Anywhere | Site::Within(_) => 1,
    }
}

/// When a ticket's members are expected to fit these nodes.
pub(super) fn moment_on(view: View, id: TicketId, members: &[Assignment]) -> Time {
    let owner = Owner::new(view, id);
    let on_nodes =
        loads(view, members).into_iter().map(|(node, load)| room_at(view, &owner, node, &load));
    on_nodes
        .chain(members.iter().map(|on| conflicts_end(view, &owner, *on)))
        .fold(view.cx.now, Time::max)
}

fn room_at(view: View, owner: &Owner, node: NodeId, load: &Total) -> Time {
    let short = short_of(load, |kind| Some(view[node].room(Capacity::Free, kind)));
    let freed = || when_freed(&mut owner.stays_on(node), &short, |stay| owner.expected(stay));
    (!short.is_zero()).then(freed).flatten().unwrap_or(view.cx.now)
}

fn conflicts_end(view: View, owner: &Owner, on: Assignment) -> Time {
    let stays = view[on.1].has_peer_rules().then(|| owner.stays_in_conflict(on));
    stays.iter().flatten().map(|stay| owner.expected(stay)).fold(view.cx.now, Time::max)
}

/// Whether its peers would keep a ticket off these nodes even once the work in its way had ended.
pub(super) fn is_shut_out(scene: &mut Scene, id: TicketId, members: &[Assignment]) -> bool {
    let (scene, mut gone) = (&mut scene.trial(), HashSet::default());
    members.iter().for_each(|on| count_out_conflicts(&mut scene.nodes, *on, &mut gone));
    scene.view().has_peer_rules(id) && gang::member_order(scene, id, members).is_none()
}

/// Counts out the allocations whose ports or anti-affinity are in a member's way, as they will end.
fn count_out_conflicts(nodes: &mut Trial, on: Assignment, gone: &mut HashSet<AskId>) {
    if nodes[on.1].has_peer_rules() {
        nodes.prepare(on.1);
        for (node, resident) in nodes.conflicts(on) {
            if gone.insert(resident.ask) {
                nodes.count_peer((node, resident.shape), Sign::Minus);
            }
        }
    }
}

/// The emptiest nodes, those where work comes and goes, and those of the work that ends first.
fn candidates(
    scene: &mut Scene,
    (shape, within): (ShapeId, Option<&Domain>),
    wanted: usize,
    could_hold: impl Fn(&Nodes, NodeId) -> bool,
) -> Vec<NodeId> {
    let (mut found, mut reserved) = (Vec::new(), 0);
    scene.nodes.visit_suitable((shape, within), false, |nodes, node| {
        let is_wanted = could_hold(nodes, node);
        found.extend(is_wanted.then_some(node));
        reserved += usize::from(!is_wanted && !nodes[node].held.is_zero());
        if is_wanted && found.len() % wanted == 0
            || !is_wanted && reserved > RESERVED_PASSED + wanted
        {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    if found.len() >= wanted || reserved > RESERVED_PASSED {
        let ledger = scene.ledger;
        let ending = ledger.deadlines().iter().take(wanted);
        found.extend(ending.filter_map(|(_, app)| ledger[ledger.sample_allocation(*app)?].node()));
        found.extend(scene.nodes.by_last_start().take(wanted));
        found.extend(scene.nodes.find(shape, Search { within, pack: false }));
    }
    found.sort_unstable();
    found.dedup();
    found.retain(|node| could_hold(&scene.nodes, *node));
    found
}

/// The nodes of the members so far.
#[derive(Clone, Default)]
struct Choice {
    chosen: Vec<Assignment>,
    /// The allocations whose ports or anti-affinity are in their way.
    gone: HashSet<AskId>,
    loads: HashMap<NodeId, Total>,
    with_gpus: HashMap<NodeId, Vec<ShapeId>>,
}

fn choose_within(
    scene: &mut Scene,
    id: TicketId,
    runs: &[Members],
    within: Option<&Domain>,
    is_taken: &dyn Fn(&Nodes, NodeId) -> bool,
) -> Option<Assignments> {
    let mut choice = Choice::default();
    for part in sites::by_part(&scene.nodes, runs) {
        let Some(mut domains) = sites::of_part(&mut scene.nodes, part, within, Capacity::WhenEmpty)
        else {
            choose_for(scene, id, &mut choice, (part, within), is_taken)?;
            continue;
        };
        // Domains that earlier parts have taken go last, as they may have no room left.
        domains
            .sort_by_cached_key(|it| !choice.loads.keys().any(|node| scene.nodes[*node].is_in(it)));
        let holds = |domain: &&Domain| {
            let site = (part, Some(*domain));
            choose_for(&mut scene.trial(), id, &mut choice.clone(), site, is_taken).is_some()
        };
        let domain = domains.iter().rev().find(holds)?;
        choose_for(scene, id, &mut choice, (part, Some(domain)), is_taken)?;
    }
    Some(gang::in_demand_order(runs, &choice.chosen))
}

fn choose_for(
    scene: &mut Scene,
    id: TicketId,
    Choice { chosen, gone, loads, with_gpus }: &mut Choice,
    (runs, within): (&[Members], Option<&Domain>),
    is_taken: &dyn Fn(&Nodes, NodeId) -> bool,
) -> Option<()> {
    for &(shape, count, _) in runs {
        let could_hold = |nodes: &Nodes, loads: &HashMap<NodeId, Total>, node: NodeId| {
            let load = |kind| loads.get(&node).map_or(0, |load| load.get(kind));
            let room = |node: &Node, kind| node.unused(Capacity::WhenEmpty, kind) - load(kind);
            let fits = nodes.check_with((node, shape), within, room);
            !is_taken(nodes, node)
                && matches!(fits, Ok(()) | Err((Misfit::HostPort | Misfit::AntiAffinity, _)))
        };
        // Lower is sooner. Among equals, it is the node that must free the smaller part of itself.
        let rank = |view: View, owner: &Owner, loads: &HashMap<NodeId, Total>, node: NodeId| {
            let mut load = loads.get(&node).cloned().unwrap_or_default();
            load.add(view[shape].size.iter());
            let short = short_of(&load, |kind| Some(view[node].room(Capacity::Free, kind)));
            let parts = short
                .iter()
                .map(|(kind, it)| ratio(it, view[node].capacity.amount(kind)).to_bits());
            let moment =
                room_at(view, owner, node, &load).max(conflicts_end(view, owner, (node, shape)));
            Reverse((moment, parts.max(), node))
        };
        let (end, wanted) = (chosen.len() + count as usize, count as usize + SPARE_CANDIDATES);
        let nodes =
            candidates(scene, (shape, within), wanted, |nodes, it| could_hold(nodes, loads, it));
        let (view, owner) = (scene.view(), Owner::new(scene.view(), id));
        let mut soonest: BinaryHeap<_> =
            nodes.into_iter().map(|it| rank(view, &owner, loads, it)).collect();
        while chosen.len() < end {
            let Reverse((.., node)) = soonest.pop()?;
            let on = (node, shape);
            let allows_peer = |nodes: &mut Trial| {
                count_out_conflicts(nodes, on, &mut gone.clone());
                nodes.peers_allow(on)
            };
            let has_peer_rules = scene.nodes[shape].has_peer_rules();
            let members = with_gpus.entry(node).or_default();
            if could_hold(&scene.nodes, loads, node)
                && scene.nodes.gpus_fit_when_empty(node, members.iter().copied().chain([shape]))
                && (!has_peer_rules || allows_peer(&mut scene.nodes.nested()))
            {
                count_out_conflicts(&mut scene.nodes, on, gone);
                scene.nodes.count_peer(on, Sign::Plus);
                loads.entry(node).or_default().add(scene.nodes[shape].size.iter());
                members.extend((!scene.nodes[shape].gpus.is_empty()).then_some(shape));
                chosen.push(on);
                if chosen.len() < end {
                    soonest.push(rank(scene.view(), &Owner::new(scene.view(), id), loads, node));
                }
            }
        }
    }
    Some(())
}
