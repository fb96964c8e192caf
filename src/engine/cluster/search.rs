//! The search for a node, and what rules one out.

use std::ops::ControlFlow;

use smallvec::SmallVec;

use super::shapes::Liking;
use super::{Cluster, GroupId, Node, NodeId, Shape, ShapeId};
use crate::config::NodePolicy;
use crate::engine::{LabelTest, Misfit, Requirement};
use crate::resource::{Kind, Name, Total};

/// Up to this many nodes, checking each one beats a search of their groups.
const SHORTLIST_MAX: usize = 128;

type Shortlist = SmallVec<[NodeId; 4]>;

/// The nodes that have one value of a label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Domain {
    pub key: Name,
    pub value: Name,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Search<'a> {
    pub within: Option<&'a Domain>,
    /// Takes the fullest node, whatever the policy.
    pub pack: bool,
}

impl Domain {
    pub fn has(&self, node: &Node) -> bool {
        node.traits.labels.get(&self.key) == Some(&self.value)
    }
}

impl Shape {
    /// What rules a node out whatever runs on it.
    pub fn unsuited(&self, node: &Node, within: Option<&Domain>) -> Option<Misfit> {
        let required = self.constraints.required_node.as_ref();
        if required.is_some_and(|name| *name != node.name) {
            Some(Misfit::RequiredNode)
        } else if required.is_none() && !node.schedulable {
            Some(Misfit::Draining)
        } else if !self.constraints.tolerates(&node.traits.taints) {
            Some(Misfit::Taint)
        } else if !self.constraints.selects(&node.traits.labels) {
            Some(Misfit::NodeSelector)
        } else if within.is_some_and(|domain| !domain.has(node)) {
            Some(Misfit::GangDomain)
        } else {
            None
        }
    }

    /// The first kind of which `room` gives too little.
    pub fn lacks(&self, room: impl Fn(Kind) -> i128) -> Option<Kind> {
        self.size.iter().find(|(kind, amount)| room(*kind) < *amount).map(|(kind, _)| kind)
    }
}

impl Cluster {
    /// The first thing that keeps a prepared shape off a node, with the kind that is lacking.
    pub fn misfit(
        &self,
        shape: &Shape,
        node: &Node,
        within: Option<&Domain>,
    ) -> Option<(Misfit, Option<Kind>)> {
        if let Some(misfit) = shape.unsuited(node, within) {
            return Some((misfit, None));
        }
        let Some(held) = shape.lacks(|kind| node.unheld(kind)) else {
            return self.conflict(shape, node).map(|(misfit, _)| (misfit, None));
        };
        let too_small =
            shape.lacks(|kind| node.capacity.amount(kind)).map(|kind| (Misfit::TooSmall, kind));
        let short = || shape.lacks(|kind| node.free(kind)).map(|kind| (Misfit::Short, kind));
        let (misfit, kind) = too_small.or_else(short).unwrap_or((Misfit::Held, held));
        Some((misfit, Some(kind)))
    }

    /// The best node that a shape fits now.
    pub fn find(&mut self, id: ShapeId, search: Search<'_>) -> Option<NodeId> {
        self.prepare(id);
        let reverse = search.pack && self.policy == NodePolicy::Fair;
        let mut best: Option<((Liking, i64), NodeId)> = None;
        let offer =
            |cluster: &Self, best: &mut Option<_>, id: NodeId, liking: Liking, order: i64| {
                let rank = (liking, if reverse { -order } else { order });
                let name = |id: NodeId| &cluster.nodes[id].name;
                if best.is_none_or(|(top, other)| {
                    rank < top || (rank == top && name(id) < name(other))
                }) {
                    *best = Some((rank, id));
                }
            };
        let liking = |shape: &Shape, node: &Node| {
            shape.constraints.liking(&node.traits.labels, &node.traits.taints)
        };

        if let Some(shortlist) = self.shortlist(&self.shapes[id], search.within) {
            let shape = &self.shapes[id];
            for id in shortlist {
                let node = &self.nodes[id];
                if self.misfit(shape, node, search.within).is_none() {
                    offer(self, &mut best, id, liking(shape, node), self.order_of(node));
                }
            }
            return best.map(|(_, node)| node);
        }

        self.sort_moved_nodes();
        let shape = &self.shapes[id];
        let checks_nodes = shape.selects_by_node || search.within.is_some() || shape.is_entangled();
        for reach in &shape.reach {
            if !shape.prefers_by_node && best.is_some_and(|((top, _), _)| top < reach.liking) {
                break;
            }
            self.groups[reach.group].tree.visit(&reach.need, reverse, |id, order| {
                if checks_nodes
                    && let Some(next) = self.refusal(shape, &self.nodes[id], search.within)
                {
                    return next;
                }
                if shape.prefers_by_node {
                    offer(self, &mut best, id, liking(shape, &self.nodes[id]), order);
                    return ControlFlow::Continue(());
                }
                offer(self, &mut best, id, reach.liking, order);
                ControlFlow::Break(())
            });
        }
        best.map(|(_, node)| node)
    }

    /// If a node of a fitting group is refused, whether the rest of the group is worth trying.
    fn refusal(
        &self,
        shape: &Shape,
        node: &Node,
        within: Option<&Domain>,
    ) -> Option<ControlFlow<()>> {
        let deciding_label = if let Some(domain) = within.filter(|domain| !domain.has(node)) {
            Some(&domain.key)
        } else if shape.selects_by_node && !shape.constraints.selects(&node.traits.labels) {
            None
        } else {
            self.conflict(shape, node)?.1
        };
        let all_alike = deciding_label.is_some_and(|key| self.is_uniform(key));
        Some(if all_alike { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    /// The few nodes that a prepared shape is confined to, if it is.
    pub fn shortlist(&self, shape: &Shape, within: Option<&Domain>) -> Option<Shortlist> {
        if let Some(name) = &shape.constraints.required_node {
            return Some(self.node_ids.get(name).copied().into_iter().collect());
        }
        let named = |wanted: &Requirement| match &wanted.test {
            LabelTest::In(values) if !self.is_uniform(&wanted.key) => {
                self.few_labelled(&wanted.key, values)
            }
            _ => None,
        };
        let selected = || {
            let selector =
                shape.constraints.node_selector.as_ref().filter(|_| shape.selects_by_node)?;
            let mut nodes = Shortlist::new();
            for term in &selector.any_of {
                nodes.extend(term.all_of.iter().find_map(named)?);
            }
            Some(nodes)
        };
        selected()
            .or_else(|| within.and_then(|domain| self.few_labelled(&domain.key, [&domain.value])))
    }

    fn few_labelled<'a>(
        &self,
        key: &Name,
        values: impl IntoIterator<Item = &'a Name>,
    ) -> Option<Shortlist> {
        let by_value = self.labelled.get(key);
        let nodes = values.into_iter().filter_map(|value| by_value?.get(value)).flatten();
        let nodes: Shortlist = nodes.copied().take(SHORTLIST_MAX + 1).collect();
        (nodes.len() <= SHORTLIST_MAX).then_some(nodes)
    }

    /// The groups of a prepared shape, each with the kind that it most likely lacks.
    pub fn scarce_kinds(&self, shape: &Shape) -> impl Iterator<Item = (GroupId, Kind)> {
        shape.reach.iter().filter_map(|reach| {
            let group = &self.groups[reach.group];
            let above =
                |bound: &[i64]| reach.need.iter().zip(bound).position(|(need, bound)| need > bound);
            let scarce = above(&group.largest).or_else(|| above(group.tree.most_free()));
            Some((
                reach.group,
                scarce.map(|index| group.kinds[index]).or(shape.size.kinds().next())?,
            ))
        })
    }

    /// False when no node that may suit a prepared shape would hold it even if empty.
    pub fn may_ever_fit(&self, shape: &Shape) -> bool {
        let holds =
            |need: &[i64], largest: &[i64]| need.iter().zip(largest).all(|(need, has)| need <= has);
        shape.is_pinned()
            || shape.reach.iter().any(|reach| holds(&reach.need, &self.groups[reach.group].largest))
    }

    /// The emptiest nodes of each of a shape's groups that pass a test, room or no room.
    pub fn emptiest(
        &mut self,
        id: ShapeId,
        within: Option<&Domain>,
        per_group: usize,
        passes: impl Fn(&Self, NodeId) -> bool,
    ) -> Vec<NodeId> {
        self.prepare(id);
        self.sort_moved_nodes();
        let shape = &self.shapes[id];
        let is_wanted =
            |id: NodeId| shape.unsuited(&self.nodes[id], within).is_none() && passes(self, id);
        if let Some(shortlist) = self.shortlist(shape, within) {
            return shortlist.into_iter().filter(|id| is_wanted(*id)).collect();
        }
        let mut found = Vec::new();
        for reach in &shape.reach {
            let enough = found.len() + per_group;
            self.groups[reach.group].tree.visit(
                &[],
                self.policy == NodePolicy::Binpacking,
                |id, _| {
                    found.extend(is_wanted(id).then_some(id));
                    if found.len() < enough {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                },
            );
        }
        found
    }

    /// The domains of a label whose `room` covers `need`, the one with the least free first.
    pub fn domains(
        &self,
        key: &Name,
        need: &Total,
        room: impl Fn(&Node, Kind) -> i128,
    ) -> Vec<Domain> {
        let mut ranked = Vec::new();
        for (value, nodes) in self.labelled.get(key).into_iter().flatten() {
            let nodes = || nodes.iter().map(|id| &self.nodes[*id]).filter(|node| node.schedulable);
            if need.iter().all(|(kind, amount)| {
                nodes().map(|node| room(node, kind).max(0)).sum::<i128>() >= amount
            }) {
                let free = |kind| nodes().map(|node| node.unheld(kind).max(0)).sum::<i128>();
                let spare =
                    need.iter().map(|(kind, amount)| super::ratio(free(kind), amount).to_bits());
                ranked.push((spare.min(), value));
            }
        }
        ranked.sort();
        ranked
            .into_iter()
            .map(|(_, value)| Domain { key: key.clone(), value: value.clone() })
            .collect()
    }
}
