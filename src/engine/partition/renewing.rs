//! Renews shapes and nodes once the way of making them has changed: many at once, and any more
//! between placements. Meanwhile no work starts that an old one could mislead.

use super::state::{LOOKS_PER_CHANGE, Partition};
use crate::engine::agenda::Work;
use crate::engine::collections::Id;
use crate::engine::common::{AskId, Context, NodeId, PlaceId, TicketId, WakeCause};
use crate::engine::nodes::Outdated;
use crate::engine::plan::place::Instance;

const LOOKS_PER_NODE: usize = 2 * LOOKS_PER_CHANGE;

impl Partition {
    pub(super) fn renew_shapes(&mut self, cx: &mut Context, outdated: Outdated) {
        let has_begun = self.nodes.is_renewing();
        self.nodes.note_outdated(outdated);
        if !has_begun {
            self.go_on_renewing(cx, cx.limits.asks_at_once());
        }
    }

    pub(super) fn finish_renewing(&mut self, cx: &mut Context) {
        while self.nodes.is_renewing() {
            self.go_on_renewing(cx, usize::MAX);
        }
    }

    /// Makes about `most` shapes again.
    pub(super) fn go_on_renewing(&mut self, cx: &mut Context, most: usize) {
        let Some(mut outdated) = self.nodes.first_outdated() else { return };
        let mut looks = most.saturating_mul(LOOKS_PER_CHANGE);
        while looks > 0 {
            let Some(cost) = self.renew_next(cx, &mut outdated) else {
                cx.signal(WakeCause::Renewed);
                return self.nodes.set_first_outdated(None);
            };
            looks = looks.saturating_sub(cost);
        }
        self.nodes.set_first_outdated(Some(outdated));
    }

    /// Deals with one node, or after the last with one ask. Returns the cost in looks.
    fn renew_next(&mut self, cx: &mut Context, outdated: &mut Outdated) -> Option<usize> {
        if !outdated.has_all_nodes {
            let next = self.nodes.all().iter_from(outdated.next).next().map(|(id, _)| id);
            outdated.has_all_nodes = next.is_none();
            outdated.next = next.map_or(0, |id| id.index() + 1);
            match next {
                Some(id) => return Some(self.renew_node(cx, id, outdated)),
                None if outdated.scheme => self.take_up_scheme(cx),
                None => {}
            }
        }
        let (id, ask) = self.ledger.asks().iter_from(outdated.next).next()?;
        outdated.next = id.index() + 1;
        let shape = &self.nodes[ask.shape];
        // Only what runs has a model.
        let has_scheme =
            ask.node().is_some() && !shape.gpus.is_empty() || shape.constraints.part.is_some();
        if outdated.scheme && has_scheme || outdated.has_label_of(ask.details.as_deref()) {
            self.shape_again(cx, id);
            return Some(LOOKS_PER_CHANGE);
        }
        Some(1)
    }

    fn renew_node(&mut self, cx: &mut Context, id: NodeId, outdated: &Outdated) -> usize {
        let foreign = &self.nodes[id].foreign;
        let old = foreign.iter().filter(|(_, it)| outdated.has_label_of(it.details.as_deref()));
        let old: Vec<_> = old.map(|(key, _)| key.clone()).collect();
        let cost = 1 + foreign.len() + LOOKS_PER_CHANGE * old.len();
        old.into_iter().for_each(|key| self.nodes.reshape_foreign(cx, key));
        if outdated.scheme {
            self.nodes.renew(cx, id);
            return cost + LOOKS_PER_NODE;
        }
        cost
    }

    pub(super) fn reads_outdated(&self, id: TicketId) -> bool {
        let (runs, app) = (&self.agenda.demand_of(id).runs, self.agenda[id].app);
        runs.iter().any(|(shape, _)| self.nodes.reads_outdated(*shape))
            || self.nodes.has_outdated_scheme() && self.ledger[app].spec.gang_topology.is_some()
    }

    /// For a ticket that is about to start. Returns whether any of its asks has a new shape.
    pub(super) fn renew_members(&mut self, cx: &mut Context, id: TicketId) -> bool {
        let members = match &self.agenda[id].work {
            _ if !self.nodes.is_renewing() => return false,
            Work::AllAtOnce { members, .. } => members.clone(),
            work => work.head().into_iter().collect(),
        };
        members.into_iter().filter(|ask| self.renew(cx, *ask)).count() > 0
    }

    /// Returns whether its shape was old.
    fn renew(&mut self, cx: &mut Context, id: AskId) -> bool {
        let old = self.ledger[id].shape;
        if self.nodes.may_lack_labels(self.ledger[id].details.as_deref()) {
            self.shape_again(cx, id);
        }
        self.ledger[id].shape != old
    }

    /// For an ask that cannot wait, as the room of its placeholder has just come free.
    pub(super) fn renew_for(&mut self, cx: &mut Context, id: AskId) {
        match self.nodes.reads_outdated(self.ledger[id].shape) {
            true => self.finish_renewing(cx),
            false => _ = self.renew(cx, id),
        }
    }

    /// The same for the instance of a rollout.
    pub(super) fn renew_for_place(&mut self, cx: &mut Context, id: PlaceId) {
        let need = self.nodes.is_renewing().then(|| Instance::new(self.view(cx), id).need());
        let Some(need) = need.flatten() else { return };
        if self.nodes.is_misled(&need.resources, need.details.as_ref().map(|it| &it.constraints)) {
            self.finish_renewing(cx);
        }
    }
}
