//! The nodes whose victims cost least, for members of one shape.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use super::choice::{self, Cost, Want};
use super::scope::Severity;
use super::victims::{Candidate, VictimSet};
use crate::engine::api::{Domain, Time};
use crate::engine::common::{AppId, Assignment, NodeId, ShapeId};
use crate::engine::nodes::{Capacity, Exposure, Resident};
use crate::engine::plan::{Scene, View};

/// How many nodes with the mildest victims are compared, the newest work first.
const TIES_COMPARED: usize = 64;
/// Up to this many nodes that a shape is confined to are sorted. For more, all are walked.
const SORTED_MAX: usize = 256;

/// The nodes that a shape may go to, the most exposed first.
pub(super) struct Walk {
    ready: std::vec::IntoIter<Exposure>,
    last: Option<Exposure>,
    has_more: bool,
}

impl Walk {
    pub fn new(scene: &mut Scene, (shape, within): (ShapeId, Option<&Domain>)) -> Self {
        scene.nodes.prepare(shape);
        let few = scene.nodes.shortlist(shape, within, SORTED_MAX);
        let (has_more, ready) = (few.is_none(), scene.nodes.exposures(few.unwrap_or_default()));
        Self { ready: ready.into_iter(), last: None, has_more }
    }

    pub fn next(&mut self, scene: &mut Scene) -> Option<Exposure> {
        if self.has_more && self.ready.len() == 0 {
            self.ready = scene.nodes.exposed_after(self.last, 2 * TIES_COMPARED).into_iter();
        }
        self.ready.next().inspect(|next| self.last = Some(*next))
    }
}

/// Leaves out the nodes that are `closed`.
pub(super) fn cheapest_nodes(
    scene: &mut Scene,
    set: &mut VictimSet,
    (shape, within): (ShapeId, Option<&Domain>),
    closed: &HashSet<NodeId>,
    members: usize,
) -> BinaryHeap<Reverse<(Cost, NodeId)>> {
    let (mut found, Some(mildest)) = (BinaryHeap::new(), set.scope.mildest) else {
        return BinaryHeap::new();
    };
    // The costs of the best nodes so far, one for each member.
    let (mut best, mut ties) = (BinaryHeap::<Cost>::new(), 0);
    let mut walk = Walk::new(scene, (shape, within));
    let mut of_gangs = HashMap::default();
    // Its victims may be on other nodes than its own.
    let reaches_far = scene.nodes[shape].has_peer_rules();
    while let Some(Exposure { node: Reverse(node), mildest: there, .. }) = walk.next(scene) {
        let bar = best.peek().copied().filter(|it| best.len() == members && !it.undershoots);
        let has_enough_ties = ties >= members - 1 + TIES_COMPARED;
        let could_win = |it: Severity| {
            bar.is_none_or(|bar| {
                Some(it) < bar.worst || (Some(it) == bar.worst && !has_enough_ties)
            })
        };
        if !could_win(if reaches_far { mildest } else { set.scope.at_least(mildest, there) }) {
            break;
        }
        let (view, on) = (scene.view(), (node, shape));
        let is_open = |set: &VictimSet| {
            might_clear(view, set, on, |_| true, could_win)
                && view.nodes.suits(on, within)
                && !closed.contains(&node)
        };
        if let Some(ripe_at) = too_young_until(view, set, on) {
            if set.refusals.eligible_at.is_none_or(|known| ripe_at < known) && is_open(set) {
                set.refusals.eligible_at = Some(ripe_at);
            }
            continue;
        } else if !is_open(set) {
            continue;
        }
        let want = Want::Member((node, shape));
        let candidates = want.candidates(scene.view(), set);
        let cheapest =
            candidates.iter().map(|it| (Some(it.severity), it.lost_work.to_bits())).min();
        let is_hopeless = |bar: Cost| cheapest >= Some((bar.worst, bar.lost_work));
        // Trying a large gang is dear, so a node that has nothing else does not count as compared.
        if bar.is_some_and(is_hopeless) {
            ties += usize::from(candidates.iter().any(|it| !it.is_whole));
            continue;
        }
        let Some(cost) = cost_of(scene, set, (want, &candidates), &mut of_gangs) else { continue };
        found.push(Reverse((cost, node)));
        best.push(cost);
        if best.len() > members {
            best.pop();
        }
        let is_milder = bar.zip(best.peek()).is_some_and(|(old, new)| new.worst < old.worst);
        ties = if is_milder { members } else { ties + 1 };
    }
    found
}

/// A node that has nothing to give but one whole gang costs what the gang's first node did.
fn cost_of(
    scene: &mut Scene,
    set: &mut VictimSet,
    (want, candidates): (Want, &[Candidate]),
    of_gangs: &mut HashMap<AppId, Option<Cost>>,
) -> Option<Cost> {
    let gang_of = |it: &Candidate| it.is_whole.then(|| scene.ledger[it.resident.ask].app);
    let gang = candidates.first().and_then(gang_of);
    let gang = gang.filter(|_| candidates.iter().all(|it| gang_of(it) == gang));
    if let Some(known) = gang.and_then(|it| of_gangs.get(&it)) {
        return *known;
    }
    let refusals = |set: &VictimSet| set.refusals.by_floors + set.refusals.by_budgets;
    let before = refusals(set);
    let cost = choice::choose(scene, set, want, candidates).map(|units| Cost::of(&units));
    of_gangs.extend(gang.filter(|_| cost.is_some() || refusals(set) > before).map(|it| (it, cost)));
    cost
}

/// A quick look at a node, which errs on the side of yes.
pub(super) fn might_clear(
    view: View,
    set: &VictimSet,
    (node, shape): Assignment,
    is_ripe: impl Fn(&Resident) -> bool,
    is_mild: impl Fn(Severity) -> bool,
) -> bool {
    let (nodes, node) = (view.nodes, &view[node]);
    nodes[shape].size.iter().all(|(kind, amount)| {
        let mut short = amount - node.unused(Capacity::AfterReleases, kind);
        let allowed = node.residents.iter().filter(|it| is_ripe(it)).filter_map(|it| {
            let severity = set.scope.severity(nodes, it)?;
            is_mild(severity).then_some((it, severity.0))
        });
        short <= 0
            || (amount <= node.unused(Capacity::WhenEmpty, kind)
                && set.scope.most(kind).is_none_or(|most| short <= most)
                && set.yield_of(view, allowed, kind).any(|freed| {
                    short -= freed;
                    short <= 0
                }))
    })
}

/// If a node cannot be cleared without work that has yet to have its minimum run time, when the
/// first of that has.
fn too_young_until(view: View, set: &VictimSet, on: Assignment) -> Option<Time> {
    let residents = set.scope.has_min_runtime.then(|| &view[on.0].residents)?;
    let ripe_at = |it: &Resident| it.since + view[it.queue].settings.preemption_min_runtime;
    let first = residents.iter().map(ripe_at).filter(|at| *at > view.cx.now).min()?;
    (!might_clear(view, set, on, |it| ripe_at(it) <= view.cx.now, |_| true)).then_some(first)
}
