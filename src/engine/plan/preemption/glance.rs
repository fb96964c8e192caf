//! A quick look at a node, which spares the choice of victims on most that cannot be cleared.

use super::choice::Cost;
use super::scope::Severity;
use super::victims::VictimSet;
use crate::engine::api::Time;
use crate::engine::common::{Assignment, NodeId, ShapeId};
use crate::engine::nodes::{Capacity, Resident};
use crate::engine::plan::View;
use crate::resource::Vector;

impl VictimSet {
    /// Whether a node is worth a try. If it will be once more work has had its minimum run time,
    /// that is noted. `is_open` is asked last, as it may be dear.
    pub fn is_promising(
        &mut self,
        view: View,
        room: (NodeId, &Vector),
        is_mild: impl Fn(Severity) -> bool,
        is_open: impl FnOnce() -> bool,
    ) -> bool {
        let ripe_at = self.too_young_until(view, room);
        let is_news = |at: Time| self.refusals.eligible_at.is_none_or(|known| at < known);
        if !(ripe_at.is_none_or(is_news)
            && self.could_free(view, room, |_| true, is_mild, true)
            && is_open())
        {
            return false;
        }
        self.refusals.eligible_at = ripe_at.or(self.refusals.eligible_at);
        ripe_at.is_none()
    }

    /// The least that it costs to have a prepared shape's peers allow it on a node, if victims might
    /// do that. An outsider cannot tell what those of other nodes would cost.
    pub fn cost_of_peers(&self, view: View, on: Assignment, is_outsider: bool) -> Option<Cost> {
        let (nodes, node) = (view.nodes, on.0);
        if nodes.peers_allow(on) {
            return Some(Cost::default());
        } else if nodes.clashes_with_held(on) {
            return None;
        }
        let cost = |it: &Resident| match it.is_releasing {
            true => Some(Cost::default()),
            false => {
                self.severity_if_free_to_go(view, it).map(|it| Cost::default().at_least(Some(it)))
            }
        };
        let conflicts = nodes.conflicts(on);
        view.agenda.count_looks(conflicts.len());
        if conflicts.is_empty() {
            let cost_of = |count: u64, is_peer: &dyn Fn(ShapeId) -> bool| {
                let peers = view[node].residents.iter().filter(|it| is_peer(it.shape));
                let mut costs: Vec<_> =
                    peers.filter(|it| !it.is_releasing).filter_map(cost).collect();
                costs.sort_unstable();
                costs.get(usize::try_from(count - 1).ok()?).copied()
            };
            let least = cost_of(1, &|it| view[it].has_peer_rules())?;
            return nodes.excesses_of_spread(on).try_fold(least, |worst, (counter, excess)| {
                Some(worst.max(cost_of(excess, &|it| nodes.is_counted_by(it, counter))?))
            });
        }
        let mut known = conflicts.iter().filter(|(at, _)| !is_outsider || *at == node);
        known.try_fold(Cost::default(), |worst, (_, it)| Some(worst.max(cost(it)?)))
    }

    /// `None` too if a floor or a budget keeps it.
    fn severity_if_free_to_go(&self, view: View, it: &Resident) -> Option<Severity> {
        let frees = |ground, kind| {
            self.yield_of(view, [(it, ground)].into_iter(), kind, true).sum::<i128>() > 0
        };
        let kind = view[it.shape].size.kinds().next();
        self.scope
            .severity(view, it)
            .filter(|severity| kind.is_none_or(|kind| frees(severity.0, kind)))
    }

    pub fn might_clear(&self, view: View, room: (NodeId, &Vector)) -> bool {
        self.could_free(view, room, |_| true, |_| true, true)
    }

    /// The same, if no queue may be left below a floor.
    pub fn might_keep_floors(&self, view: View, room: (NodeId, &Vector)) -> bool {
        self.could_free(view, room, |_| true, |_| true, false)
    }

    /// It errs on the side of yes.
    fn could_free(
        &self,
        view: View,
        (node, size): (NodeId, &Vector),
        is_ripe: impl Fn(&Resident) -> bool,
        is_mild: impl Fn(Severity) -> bool,
        may_undershoot: bool,
    ) -> bool {
        let node = &view[node];
        size.iter().all(|(kind, amount)| {
            let mut short = amount - node.unused(Capacity::AfterReleases, kind);
            let allowed = node.residents.iter().filter(|it| is_ripe(it)).filter_map(|it| {
                let severity = self.scope.severity(view, it)?;
                is_mild(severity).then_some((it, severity.0))
            });
            short <= 0
                || (amount <= node.unused(Capacity::WhenEmpty, kind)
                    && self.yield_of(view, allowed, kind, may_undershoot).any(|freed| {
                        short -= freed;
                        short <= 0
                    }))
        })
    }

    /// If a node cannot be cleared without work that has yet to have its minimum run time, when
    /// the first of that has.
    fn too_young_until(&self, view: View, room: (NodeId, &Vector)) -> Option<Time> {
        let ripe_at = |it: &Resident| it.since + view[it.queue].settings.preemption_min_runtime;
        let residents = view[room.0].residents.iter();
        let first = residents.map(ripe_at).filter(|at| *at > view.cx.now).min()?;
        let is_ripe = |it: &Resident| ripe_at(it) <= view.cx.now;
        (!self.could_free(view, room, is_ripe, |_| true, true)).then_some(first)
    }
}
