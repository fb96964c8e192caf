//! The few nodes that victims could clear, which many preemptors share for one round of retries.
//!
//! A list is drawn up for an *outsider*: it has the rights that a preemptor has above its own small
//! corner of the tree, and a size and a priority that are a little easier. So the preemptor can clear
//! only a node of the list, or one on which that corner runs work. If it clears none of those, it has
//! failed without a look at the others.

use foldhash::HashMap;

use super::cheapest::{Walk, cost_of};
use super::choice::Want;
use super::scope::{VictimScope, is_small};
use super::victims::{Refusals, VictimSet};
use crate::engine::collections::fingerprint;
use crate::engine::common::{NodeId, QueueId, ShapeId, TicketId};
use crate::engine::plan::rights::Rights;
use crate::engine::plan::rounding::round_down;
use crate::engine::plan::{Scene, View, gang};
use crate::resource::{Total, Vector};

/// How many nodes are listed that only the exact search may clear. It looks at so many for a gang of 16.
const DOUBTFUL_MAX: usize = 32;

#[derive(Clone, Default)]
pub(crate) struct Shortlists {
    round: u64,
    /// By the fingerprint of an outsider.
    entries: HashMap<u64, Entry>,
}

#[derive(Clone)]
enum Entry {
    /// A list is drawn up only for a second search that it would have spared.
    Wanted,
    Listed(Shortlist),
    TooLong,
}

#[derive(Clone)]
pub(super) struct Shortlist {
    /// The member that it is for.
    pub shape: ShapeId,
    pub nodes: Vec<NodeId>,
    pub has_victims: bool,
    /// What ruled the other nodes out.
    pub refusals: Refusals,
}

struct Outsider {
    key: u64,
    rights: Rights,
    /// It has the node selector and tolerations of this.
    shape: ShapeId,
    size: Vector,
    has_peer_rules: bool,
}

impl Shortlists {
    /// What has changed since a list was drawn up is made up for in the next round.
    pub fn keep_for(&mut self, round: u64) {
        if std::mem::replace(&mut self.round, round) != round {
            self.entries = HashMap::default();
        }
    }

    /// All the nodes that a ticket's largest member could get, if that is known.
    pub(super) fn find(&self, view: View, id: TicketId, scope: &VictimScope) -> Option<Shortlist> {
        let (corner, outsiders) =
            (!self.entries.is_empty()).then(|| outsiders(view, id, scope))??;
        let mut list = outsiders.iter().find_map(|it| match self.entries.get(&it.key)? {
            Entry::Listed(list) => Some(Shortlist { shape: it.shape, ..list.clone() }),
            _ => None,
        })?;
        let own = corner.map_or_else(Vec::new, |it| scope.nodes_below(view, it));
        list.has_victims |= !own.is_empty();
        list.nodes.extend(own);
        list.nodes.sort_unstable();
        Some(list)
    }

    /// A search through all nodes has failed, and was long.
    pub(super) fn note_failure(&mut self, scene: &mut Scene, id: TicketId, scope: &VictimScope) {
        for outsider in outsiders(scene.view(), id, scope).into_iter().flat_map(|it| it.1) {
            let mut is_new = false;
            let entry = self.entries.entry(outsider.key).or_insert_with(|| {
                is_new = true;
                Entry::Wanted
            });
            if matches!(entry, Entry::Wanted) && !is_new {
                *entry =
                    draw_up(&mut scene.trial(), outsider).map_or(Entry::TooLong, Entry::Listed);
            }
            if !matches!(entry, Entry::TooLong) {
                return;
            }
        }
    }
}

/// A ticket's corner, and who can stand for it outside that, the easiest first.
fn outsiders(
    view: View,
    id: TicketId,
    scope: &VictimScope,
) -> Option<(Option<QueueId>, [Outsider; 2])> {
    let &(shape, ..) = gang::largest_first(view, id).first()?;
    // The room that is held for it is closed to an outsider.
    if view.firm_hold_of(id).is_some() || view.has_pinned_member(id) {
        return None;
    }
    let path = view.ledger.below(view.app_of(id).queue, scope.top).map(|(id, _)| id);
    let corner = path.chain([scope.top]).take_while(|it| is_small(view, *it)).last();
    let (record, has_peer_rules) = (&view[shape], view.has_peer_rules(id));
    if corner == Some(scope.top) && !has_peer_rules {
        return None;
    }
    let outsider = |size: Vector, digits| {
        let rights = scope.rights.outside(corner, digits);
        let nodes = (&record.constraints.node_selector, &record.constraints.tolerations);
        let key = fingerprint((&rights, &size, nodes, has_peer_rules));
        Outsider { key, rights, shape, size, has_peer_rules }
    };
    let round = |(kind, amount)| match record.gpus.iter().any(|it| it.0 == kind) {
        true => (kind, Total::clamp(amount)),
        false => (kind, Total::clamp(round_down(amount))),
    };
    let rough = outsider(record.size.iter().map(round).collect(), 1);
    Some((corner, [rough, outsider(record.size.clone(), 2)]))
}

/// `None` if it would be long.
fn draw_up(scene: &mut Scene, outsider: Outsider) -> Option<Shortlist> {
    let Outsider { rights, shape, size, has_peer_rules, .. } = outsider;
    let (holds, load) = (scene.holds, size.iter().collect::<Total>());
    scene.nodes.lift(holds.reserved().flat_map(|it| holds[it].assignments.iter().copied()));
    let scope = VictimScope::with_rights(rights, (!has_peer_rules).then(|| load.clone()));
    let mut set = VictimSet::new(scope.unwrap_or_default());
    let (mut nodes, mut doubtful, mut of_gangs) = (Vec::new(), Vec::new(), HashMap::default());
    let mut walk = Walk::new(scene, (shape, None), None);
    while let Some(node) = walk.next(scene).map(|it| it.node.0) {
        let view = scene.view();
        if set.is_promising(view, (node, &size), |_| true, || view.nodes.suits((node, shape), None))
        {
            let want = Want::Load(node, &load);
            let candidates = want.candidates(view, &mut set);
            match cost_of(scene, &mut set, (want, &candidates), &mut of_gangs) {
                Some(_) if nodes.len() == scene.cx.limits.turn => return None,
                Some(_) => nodes.push(node),
                None => doubtful.push(node),
            }
        }
    }
    nodes.extend(doubtful.into_iter().take(DOUBTFUL_MAX));
    let has_victims = set.scope.has_victims(scene.view());
    Some(Shortlist { shape, nodes, has_victims, refusals: set.refusals })
}
