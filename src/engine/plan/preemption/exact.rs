//! The exact search for a small gang's victims, for when the greedy one fails.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;

use super::cheapest::Walk;
use super::choice::{self, Want};
use super::room::Goal;
use super::victims::VictimSet;
use crate::engine::collections::Sign;
use crate::engine::common::{Assignment, NodeId};
use crate::engine::nodes::{Capacity, Exposure};
use crate::engine::plan::Scene;
use crate::engine::plan::packing::{self, Counts, Packing};
use crate::resource::Total;

/// Tries the ways in which the members would fit if every candidate went, until the rules allow one.
pub(super) fn find_exactly(
    scene: &mut Scene,
    set: &mut VictimSet,
    goal: &Goal,
    steps: &mut usize,
) -> Option<Vec<Assignment>> {
    let (mut nodes, mut freed) = (Vec::new(), HashMap::<NodeId, Total>::default());
    for &(shape, ..) in goal.runs {
        let end = nodes.len() + 2 * packing::member_count(goal.runs);
        let listed = set.shortlist_for(shape).map(|it| it.iter().chain(&set.doubtful).copied());
        let among = listed.map(|it| Vec::from_iter(it.collect::<BTreeSet<_>>()));
        let mut walk = Walk::new(scene, (shape, goal.within), among.as_deref());
        while nodes.len() < end
            && let Some(Exposure { node: Reverse(node), .. }) = walk.next(scene)
        {
            if !freed.contains_key(&node)
                && set.might_clear(scene.view(), (node, &scene.nodes[shape].size))
                && scene.nodes.suits((node, shape), goal.within)
            {
                let residents =
                    scene.nodes[node].residents.iter().filter(|_| !goal.closed.contains(&node));
                let mut candidates = set.candidates(scene.view(), residents);
                candidates.dedup_by_key(|it| it.resident.ask);
                freed.insert(
                    node,
                    scene.nodes.size_of(candidates.iter().map(|it| it.resident.shape)),
                );
                nodes.push(node);
            }
        }
    }
    let room = |node: NodeId, kind| {
        scene.nodes[node].unused(Capacity::AfterReleases, kind) + freed[&node].get(kind)
    };
    let mut packing = Packing::new(&scene.nodes, goal.runs, (&nodes, goal.within), room);
    let (mut loads, all) = (Vec::new(), packing.all_members());
    load_nodes(scene, set, &mut packing, (&mut loads, all), steps)?;
    Some(packing.in_run_order(&loads))
}

/// Gives the next node each load that could lead to a fit, and goes on from there.
fn load_nodes(
    scene: &mut Scene,
    set: &mut VictimSet,
    packing: &mut Packing,
    (loads, left): (&mut Vec<Counts>, Counts),
    steps: &mut usize,
) -> Option<()> {
    if left.iter().all(|count| *count == 0) {
        return Some(());
    }
    let index = loads.len();
    packing.loads(index, &left).collect::<Vec<_>>().into_iter().find_map(|load| {
        *steps = steps.checked_sub(1)?;
        let (members, rest) = (packing.members(index, &load), packing::without(&left, &load)?);
        let size = scene.nodes.size_of(members.iter().map(|(_, shape)| *shape));
        let want = Want::Load(packing.node(index), &size);
        choice::each_way(scene, set, want, steps, &mut |scene, set, steps| {
            members.iter().for_each(|on| scene.nodes.occupy(*on, Sign::Plus));
            loads.push(load.clone());
            load_nodes(scene, set, packing, (loads, rest.clone()), steps).or_else(|| {
                loads.pop();
                members.iter().rev().for_each(|on| scene.nodes.occupy(*on, Sign::Minus));
                None
            })
        })
    })
}
