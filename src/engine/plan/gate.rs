//! The overcommit gate, which admits no more minimums than the cluster can soon hold.

use super::rounding::raise;
use super::view::View;
use crate::config::Factor;
use crate::engine::agenda::GateBlock;
use crate::engine::common::{AppId, Passage, QueueId, TicketId};
use crate::engine::ledger::{Ledger, Queue};
use crate::engine::nodes::Nodes;
use crate::resource::{Kind, Vector, WHOLE_GPU};

/// The gate of one queue, for one kind of resource.
pub(crate) struct Gate<'a> {
    nodes: &'a Nodes,
    ledger: &'a Ledger,
    queue: &'a Queue,
    kind: Kind,
}

impl<'a> Gate<'a> {
    pub fn new(nodes: &'a Nodes, ledger: &'a Ledger, queue: QueueId, kind: Kind) -> Self {
        Self { nodes, ledger, queue: &ledger[queue], kind }
    }

    pub fn at(view: View<'a>, queue: QueueId, kind: Kind) -> Self {
        Self::new(view.nodes, view.ledger, queue, kind)
    }

    /// The factor and the limit that it gives. `None` when the queue does not gate this kind.
    pub fn limit(&self) -> Option<(Factor, i128)> {
        let base = match self.queue.parent {
            None => self.nodes.totals().schedulable.capacity.get(self.kind),
            Some(_) => self.ledger[self.queue.quota].max.get(self.kind)?.into(),
        };
        let factor =
            self.queue.settings.overcommit.factor_for(self.nodes.kinds().name(self.kind))?;
        let unit = if self.nodes.kinds().is_device(self.kind) { WHOLE_GPU.into() } else { 1 };
        Some((factor, factor.scale(base) / unit * unit))
    }

    pub fn allocated(&self) -> i128 {
        match self.queue.parent {
            None => self.nodes.totals().schedulable.used.get(self.kind),
            Some(_) => self.ledger[self.queue.quota].used.get(self.kind),
        }
    }

    pub fn taken(&self, passage: Passage) -> i128 {
        self.allocated() + self.queue.gate.promised(self.kind, passage)
    }
}

/// What one gate on its path leaves for an application.
pub(crate) fn room_for(
    view: View,
    id: AppId,
    gate: QueueId,
    kind: Kind,
    passage: Passage,
) -> Option<i128> {
    let (_, limit) = Gate::at(view, gate, kind).limit()?;
    let taken = |queue, kind| Gate::at(view, queue, kind).taken(passage);
    let claimant = claimant_against(view, id, gate, passage);
    let by_all = taken(gate, kind) + claimant.map_or(0, |it| view[it].lacking().amount(kind));
    // Under a guarantee that covers it, only that queue's work counts. That includes
    // work on draining nodes, which the root leaves out, so either figure may be the less.
    Some(
        limit
            - guarantor(view, id, gate, passage)
                .map_or(by_all, |queue| taken(queue, kind).min(by_all)),
    )
}

pub(crate) fn block(view: View, app: AppId, passage: Passage) -> Option<GateBlock> {
    block_after(view, app, passage, |_, _| 0)
}

/// `gone` gives what no longer counts at each gate.
pub(crate) fn block_after(
    view: View,
    app: AppId,
    passage: Passage,
    gone: impl Fn(QueueId, Kind) -> i128,
) -> Option<GateBlock> {
    let (lacking, mut first) = (view[app].lacking(), None);
    for (queue, _) in view.ledger.path(view[app].queue) {
        for (kind, amount) in lacking.iter() {
            let Some((_, limit)) = Gate::at(view, queue, kind).limit() else { continue };
            let block = GateBlock { queue, kind, passage, never: amount > limit };
            if block.never {
                return Some(block);
            }
            let is_short = |room: i128| amount > room + gone(queue, kind);
            if first.is_none() && room_for(view, app, queue, kind, passage).is_some_and(is_short) {
                first = Some(block);
            }
        }
    }
    first
}

pub(super) fn outranks(view: View, a: AppId, b: AppId) -> bool {
    is_above(view, a, (view[b].priority(), view[b].queue))
}

/// Whether an application outranks a priority in a queue.
pub(super) fn is_above(view: View, id: AppId, other: (i32, QueueId)) -> bool {
    view.ledger.outranks((view[id].priority(), view[id].queue), other)
}

/// Priorities that are no lower than an application's and outrank no rival, the roundest first.
pub(super) fn priorities_behind(
    view: View,
    id: AppId,
    rival: Option<AppId>,
) -> impl Iterator<Item = i32> {
    let (own, theirs) =
        (view[id].priority(), rival.map(|it| (view[it].priority(), view[it].queue)));
    let is_behind = move |priority: &i32| {
        theirs.is_none_or(|theirs| !view.ledger.outranks((*priority, view[id].queue), theirs))
    };
    [raise(own, 1), raise(own, 2), own].into_iter().filter(is_behind)
}

/// Whether a queue's guarantee covers these amounts, beside what is taken of it.
pub(super) fn covers(queue: &Queue, lacking: &Vector, taken: impl Fn(Kind) -> i128) -> bool {
    let mut named = lacking.iter().filter(|(kind, _)| queue.guaranteed.get(*kind).is_some());
    named.clone().next().is_some()
        && named.all(|(kind, amount)| taken(kind) + amount <= queue.guaranteed.amount(kind))
}

/// The nearest queue below a gate whose guarantee covers what an application lacks.
pub(super) fn guarantor(view: View, id: AppId, gate: QueueId, passage: Passage) -> Option<QueueId> {
    let lacking = view[id].lacking();
    let is_guarantor = |(id, queue): &(QueueId, &Queue)| {
        covers(queue, &lacking, |kind| Gate::at(view, *id, kind).taken(passage))
    };
    view.ledger.below(view[id].queue, gate).find(is_guarantor).map(|(id, _)| id)
}

/// The application for which this one must leave room at a gate.
pub(super) fn claimant_against(
    view: View,
    id: AppId,
    gate: QueueId,
    passage: Passage,
) -> Option<AppId> {
    view[gate].gate.claimant.filter(|it| claim_binds(view, *it, id, passage))
}

/// Whether `other` must leave room at the gate for a claimant.
fn claim_binds(view: View, claimant: AppId, other: AppId, passage: Passage) -> bool {
    let is_older = view[other].claimed().is_some_and(|own| Some(own) < view[claimant].claimed());
    // A claimant whose asks are all there reserves nodes instead of stopping those let through.
    let lacks_asks = |it: TicketId| !view.size_of(it).covers(&view.demand(it).minimum);
    claimant != other
        && !outranks(view, other, claimant)
        && (!is_older || outranks(view, claimant, other))
        && (passage == Passage::Admission
            || (view.agenda[claimant].all_at_once.is_some_and(lacks_asks)
                // Its held room would stand idle, and the claimant could be waiting for that room.
                && !view.holds_its_minimum(other)))
}
