//! The nodes whose victims cost least, for members of one shape.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::{HashMap, HashSet};

use super::choice::{self, Cost, Want};
use super::scope::Severity;
use super::victims::{Candidate, VictimSet};
use crate::engine::api::Domain;
use crate::engine::common::{AppId, NodeId, ShapeId};
use crate::engine::nodes::Exposure;
use crate::engine::plan::Scene;
use crate::resource::{Total, Vector};

/// Up to this many nodes that a shape is confined to are sorted. For more, all are walked.
const SORTED_MAX: usize = 256;

/// The nodes that a shape may go to, the most exposed first.
pub(super) struct Walk {
    ready: std::vec::IntoIter<Exposure>,
    last: Option<Exposure>,
    has_more: bool,
}

impl Walk {
    pub fn everywhere() -> Self {
        Self { ready: Vec::new().into_iter(), last: None, has_more: true }
    }

    /// `among` must be in order.
    pub fn new(
        scene: &mut Scene,
        (shape, within): (ShapeId, Option<&Domain>),
        among: Option<&[NodeId]>,
    ) -> Self {
        scene.nodes.prepare(shape);
        let most = among.map_or(SORTED_MAX, <[_]>::len);
        let mut few = scene.nodes.shortlist(shape, within, most);
        if let Some(among) = among {
            few.get_or_insert_with(|| among.to_vec()).retain(|it| among.binary_search(it).is_ok());
        }
        let (has_more, ready) = (few.is_none(), scene.nodes.exposures(few.unwrap_or_default()));
        Self { ready: ready.into_iter(), last: None, has_more }
    }

    fn after(mut self, last: Option<Exposure>) -> Self {
        let passed = self.ready.as_slice().partition_point(|it| Some(*it) <= last);
        self.ready.by_ref().take(passed).for_each(drop);
        Self { last, ..self }
    }

    pub fn next(&mut self, scene: &mut Scene) -> Option<Exposure> {
        if self.has_more && self.ready.len() == 0 {
            self.ready = scene.nodes.exposed_after(self.last, scene.cx.limits.turn).into_iter();
        }
        scene.agenda.count_looks(1);
        self.ready.next().inspect(|next| self.last = Some(*next))
    }
}

/// The members that nodes are to be cleared for.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub shape: ShapeId,
    pub within: Option<&'a Domain>,
    pub count: usize,
    /// Nodes that they may not have.
    pub closed: &'a HashSet<NodeId>,
    /// With this victims need free only so much room.
    pub room: Option<&'a Vector>,
    /// Nodes are passed over if no victim would make their peers allow them.
    pub minds_peers: bool,
}

/// What a walk has found so far.
#[derive(Clone, Default)]
pub(super) struct Walked {
    found: BinaryHeap<Reverse<(Cost, NodeId)>>,
    /// The costs of the best nodes, one for each member.
    best: BinaryHeap<Cost>,
    ties: usize,
    of_gangs: HashMap<AppId, Option<Cost>>,
    doubtful: Vec<NodeId>,
    last: Option<Exposure>,
    is_done: bool,
}

/// The best for each member, and some others. None if the search is cut short.
pub(super) fn cheapest_nodes(
    scene: &mut Scene,
    set: &mut VictimSet,
    wanted: Wanted,
) -> BinaryHeap<Reverse<(Cost, NodeId)>> {
    let Wanted { shape, within, count, closed, .. } = wanted;
    if set.progress.is_cut_short() {
        return BinaryHeap::new();
    }
    scene.nodes.prepare(shape);
    let stage = set.progress.enter_next((shape, within, count));
    let mut walked = set.progress.walks.remove(&stage).unwrap_or_default();
    let is_resumed = walked.last.is_some();
    if !walked.is_done {
        walk_on(scene, set, wanted, &mut walked);
    }
    let is_open = |node: NodeId| {
        scene.nodes.all().get(node).is_some()
            && scene.nodes.suits((node, shape), within)
            && !closed.contains(&node)
    };
    let mut found = BinaryHeap::new();
    if walked.is_done {
        found.extend(walked.found.iter().filter(|Reverse((_, it))| !is_resumed || is_open(*it)));
        set.doubtful.extend(&walked.doubtful);
    }
    set.progress.walks.insert(stage, walked);
    found
}

fn walk_on(
    scene: &mut Scene,
    set: &mut VictimSet,
    Wanted { shape, within, count, closed, room, minds_peers }: Wanted,
    Walked { found, best, ties, of_gangs, doubtful, last, is_done }: &mut Walked,
) {
    let load = room.map(|it| it.iter().collect::<Total>());
    // Its victims may be on other nodes than its own.
    let reaches_far = room.is_none() && scene.nodes.has_far_conflicts(shape);
    let homes = || (!reaches_far && room.is_none()).then(|| set.scope.homes(scene.view()))?;
    let among = set.shortlist_for(shape).or_else(homes);
    let mut walk = Walk::new(scene, (shape, within), among).after(*last);
    while set.progress.may_go_on(scene.view())
        && let Some(Exposure { node: Reverse(node), mildest: there, .. }) = walk.next(scene)
    {
        let (view, on) = (scene.view(), (node, shape));
        let size = (node, room.unwrap_or(&view[shape].size));
        let worst = best.peek().copied().filter(|_| best.len() == count);
        // Whatever its victims are, a node that takes no queue below a floor beats one that does.
        let bar = worst.filter(|it| !(it.undershoots && set.might_keep_floors(view, size)));
        let has_enough_ties = *ties >= count - 1 + view.cx.limits.ties_compared();
        let could_win = |it: Severity| {
            bar.is_none_or(|bar| {
                Some(it) < bar.worst || (Some(it) == bar.worst && !has_enough_ties)
            })
        };
        // Once the mildest of all victims is known, the walk may end sooner.
        set.scope.read_on(view, usize::from(has_enough_ties));
        let least =
            if reaches_far { set.scope.least(view) } else { set.scope.at_least(view, there) };
        let is_open = || view.nodes.suits(on, within) && !closed.contains(&node);
        match could_win(least) {
            false if worst.is_some_and(|it| !it.undershoots) => break,
            false => continue,
            true => {}
        }
        let of_peers = match minds_peers {
            true => set.cost_of_peers(view, on, room.is_some()).map(|it| it.worst),
            false => Some(None),
        };
        let Some(of_peers) = of_peers.filter(|it| it.is_none_or(could_win)) else { continue };
        if !set.is_promising(view, size, could_win, is_open) {
            continue;
        }
        let want = load.as_ref().map_or(Want::Member(on), |load| Want::Load(node, load));
        let candidates = want.candidates(view, set);
        view.agenda.count_looks(candidates.len());
        let cheapest =
            candidates.iter().map(|it| (Some(it.severity), it.lost_work.to_bits())).min();
        let is_hopeless = |bar: Cost| cheapest >= Some((bar.worst, bar.lost_work));
        // Trying a large gang is dear, so a node that has nothing else does not count as compared.
        if bar.is_some_and(is_hopeless) {
            *ties += usize::from(candidates.iter().any(|it| !it.is_whole));
            continue;
        }
        let Some(cost) = cost_of(scene, set, (want, &candidates), of_gangs) else {
            doubtful.push(node);
            continue;
        };
        let cost = cost.at_least(of_peers.filter(|_| room.is_some()));
        found.push(Reverse((cost, node)));
        if set.takes_any_way && count == 1 {
            break;
        }
        best.push(cost);
        if best.len() > count {
            best.pop();
        }
        let is_milder = worst.zip(best.peek()).is_some_and(|(old, new)| new.tier() < old.tier());
        *ties = if is_milder { count } else { *ties + 1 };
    }
    (*last, *is_done) = (walk.last, !set.progress.is_cut_short());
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
