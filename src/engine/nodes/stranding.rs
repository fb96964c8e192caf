//! The default choice among nodes with GPUs: the one on which an ask strands the fewest.

use std::ops::ControlFlow;

use super::capacity::Capacity;
use super::closures::{Look, Walker};
use super::gauge::{Floats, Gauge};
use super::mix::Mix;
use super::node::{Group, Node};
use super::shape::{Reach, Shape};
use super::state::Nodes;
use crate::engine::common::{GroupId, NodeId, ShapeId};
use crate::resource::{Kind, Name, Total, WHOLE_GPU};

/// How many nodes of a group are compared among those without a whole GPU free,
const COMPARED_WITH_GAPS: usize = 8;
/// and how many for each number of whole GPUs that are free.
const COMPARED_WITH_WHOLE: usize = 3;
/// Where the number of whole GPUs starts in the order of a node.
const WHOLE_SHIFT: u32 = 42;

/// Lower is better: the thousandths that are stranded by the ask, then those that are left free.
pub(super) type Loss = (i64, i64);

impl Nodes {
    /// Notes an ask that has come to wait.
    pub fn learn(&mut self, shape: ShapeId) {
        let shape = &self.shapes[shape];
        if self.packs_gpus && !shape.gpus.is_empty() && self.mix.learn(shape) {
            self.review_grouped_key();
        }
    }

    /// What has been learnt, and the label that tells packed nodes apart.
    pub fn memory(&self) -> (Mix, Option<Name>) {
        (self.mix.clone(), self.grouped_key.clone())
    }

    /// `kinds` gives today's id for each that the mix has.
    pub fn recall(&mut self, memory: (Mix, Option<Name>), kinds: &[Option<Kind>]) {
        (self.mix, self.grouped_key) = memory;
        self.mix.renumber(|old| *kinds.get(old.index())?);
        self.regroup_all();
    }

    /// Tells packed nodes apart by the label that asks select most, which is usually the model.
    /// Regrouping is dear, so another label must weigh twice as much to take its place.
    fn review_grouped_key(&mut self) {
        let mut weights = self.mix.selected_keys();
        weights.retain(|key, _| self.pools.has_few_values(key));
        let kept = self.grouped_key.as_ref().filter(|key| self.pools.has_few_values(key));
        let bar = kept.and_then(|key| weights.get(key)).map_or(0.0, |weight| 2.0 * weight);
        let heaviest =
            weights.into_iter().filter(|it| it.1 > bar).max_by(|a, b| a.1.total_cmp(&b.1));
        let key = heaviest.map(|(key, _)| key).or(kept).cloned();
        if key != self.grouped_key {
            self.grouped_key = key;
            self.regroup_all();
        }
    }

    /// The kind of GPU by which a node is packed, if it is.
    pub(super) fn packed_kind(&self, node: &Node) -> Option<Kind> {
        node.capacity.kinds().find(|kind| self.packs_gpus && self.kinds.is_device(*kind))
    }

    /// The thousandths of a node's free GPUs that none of the popular sizes could use.
    pub fn stranded(&self, id: NodeId) -> i64 {
        let (node, popular) = (&self[id], &self.mix.popular);
        let group = node.group().map(|it| &self.groups[it]).filter(|_| !popular.is_empty());
        let Some((group, gpu)) = group.and_then(|it| Some((it, it.gpu?))) else { return 0 };
        let has = |(kind, amount): &(Kind, f64)| {
            node.unused(Capacity::Free, *kind) as f64 >= amount.round()
        };
        let fitting = popular.iter().filter(|size| {
            size.amounts.iter().all(has)
                && self.may_suit(group, size.amounts.iter().map(|it| it.0), &size.filter)
        });
        let wanted = fitting.flat_map(|size| &size.amounts).filter(|it| it.0 == gpu);
        let layout = node.layout(Capacity::Free, gpu);
        match wanted
            .map(|it| it.1.round() as i64)
            .filter(|it| i128::from(*it) <= layout.largest())
            .min()
        {
            Some(least) => layout.gaps.iter().map(|(gap, _)| *gap).filter(|gap| *gap < least).sum(),
            None => Total::clamp(node.unused(Capacity::Free, gpu).max(0)),
        }
    }

    /// The fewest whole GPUs go first, and then the widest gap and the most of everything else.
    pub(super) fn packing_order(&self, node: &Node, gpu: Kind) -> i64 {
        let layout = node.layout(Capacity::Unheld, gpu);
        let gap = layout.gaps.iter().map(|(gap, _)| *gap).max().unwrap_or(0);
        let others = node.capacity.iter().filter(|(kind, _)| *kind != gpu);
        let used = others.map(|(kind, all)| {
            (all - node.unused(Capacity::Unheld, kind)).min(all) as f64 / all as f64
        });
        let whole = layout.whole.clamp(0, 1 << 20) as i64;
        whole << WHOLE_SHIFT | (WHOLE_GPU - gap) << 32 | (used.fold(0.0, f64::max) * 1e9) as i64
    }

    pub(super) fn refresh_gauge(&mut self, id: GroupId) {
        let (group, made_for) = (&self.groups[id], Some((self.mix.reviewed, self.layout)));
        let Some(gpu) = group.gpu.filter(|_| group.gauge.made_for != made_for) else { return };
        let amount = |amounts: &[(Kind, f64)], kind| {
            amounts.iter().find(|it| it.0 == kind).map_or(0.0, |it| it.1)
        };
        let rates = |amounts: &[(Kind, f64)], per: f64| -> Floats {
            let rate = |kind: &Kind| {
                Some(amount(amounts, *kind))
                    .filter(|it| *it > 0.0 && *kind != gpu)
                    .map_or(f32::INFINITY, |it| (per / it) as f32)
            };
            group.kinds.iter().map(rate).collect()
        };
        let served_per_unit = rates(&self.mix.totals, amount(&self.mix.totals, gpu));
        let mut gauge = Gauge { made_for, served_per_unit, ..Gauge::default() };
        let all: f64 = self.mix.popular.iter().map(|size| size.weight).sum();
        for size in &self.mix.popular {
            let (part, wanted) = ((size.weight / all) as f32, amount(&size.amounts, gpu));
            if wanted > 0.0
                && self.may_suit(group, size.amounts.iter().map(|it| it.0), &size.filter)
            {
                gauge.sizes.push((part, wanted.round() as f32));
                gauge.copies_per_unit.extend(rates(&size.amounts, 1.0));
            } else {
                gauge.refused += part;
            }
        }
        self.groups[id].gauge = gauge;
    }

    /// For a shape that fits, on a node of a packed group whose gauge is current.
    pub(super) fn loss(&self, (group, gpu): (&Group, Kind), node: &Node, shape: &Shape) -> Loss {
        let unheld = |kind: &Kind| Total::clamp(node.unused(Capacity::Unheld, *kind).max(0));
        let mut free: Floats = group.kinds.iter().map(|kind| unheld(kind) as f32).collect();
        let mut layout = node.layout(Capacity::Unheld, gpu);
        let before = group.gauge.stranded(&free, &layout);
        for (free, kind) in free.iter_mut().zip(&group.kinds) {
            *free = (unheld(kind) - shape.size.get(*kind).unwrap_or(0)) as f32;
        }
        layout.take(shape.size.get(gpu).unwrap_or(0));
        ((group.gauge.stranded(&free, &layout) - before).round() as i64, unheld(&gpu))
    }

    /// Offers a few nodes with room for each number of whole GPUs that are free, so the work does
    /// not grow with the group. Those that are good enough count as the few.
    pub(super) fn sample(
        &self,
        tree: &mut Walker,
        reach: &Reach,
        gpu: Kind,
        mut offer: impl FnMut(NodeId, i64) -> ControlFlow<(), Look>,
    ) {
        let (group, mut need) = (&self.groups[reach.group], reach.need.clone());
        let Some(at) = group.kinds.iter().position(|kind| *kind == gpu) else { return };
        loop {
            let (mut level, mut compared, mut next) = (0, 0, None);
            tree.visit(&need, false, |node, order| {
                if order >> WHOLE_SHIFT > level {
                    (level, compared) = (order >> WHOLE_SHIFT, 0);
                }
                let look = offer(node, order)?;
                compared += usize::from(look == Look::GoodEnough);
                if compared < if level == 0 { COMPARED_WITH_GAPS } else { COMPARED_WITH_WHOLE } {
                    return ControlFlow::Continue(look);
                }
                next = Some(level + 1 + level / 8);
                ControlFlow::Break(())
            });
            let Some(next) = next else { return };
            need[at] = next * WHOLE_GPU;
        }
    }
}
