//! Gives asks their shapes, and new ones when they have changed.

use super::state::Partition;
use crate::engine::api::{AskDetails, AskSpec};
use crate::engine::collections::Sign;
use crate::engine::common::{AskId, Context, ShapeId};
use crate::engine::ledger::{Ask, AskState, Placement};
use crate::engine::nodes::{Holder, Outdated};
use crate::resource::Name;

impl Partition {
    /// Finds or makes a shape, which the caller must release.
    pub(super) fn shape(
        &mut self,
        cx: &mut Context,
        spec: &AskSpec,
        details: Option<&AskDetails>,
    ) -> ShapeId {
        let labels = details.map(|it| self.nodes.name_labels(&it.constraints)).unwrap_or_default();
        if !labels.is_empty() {
            self.renew_shapes(cx, Outdated { labels, ..Outdated::default() });
        }
        self.nodes.shape(&spec.resources, details)
    }

    /// For an ask that has not changed, once the way in which shapes are made has.
    pub(super) fn shape_again(&mut self, cx: &mut Context, id: AskId) {
        let quantities = self.nodes[self.ledger[id].shape].quantities.clone();
        let shape = self.nodes.shape(&quantities, self.ledger[id].details.as_deref());
        self.reshape(cx, id, shape, &[]);
    }

    /// Takes over the caller's use of `shape`. An allocation keeps its GPUs unless `devices` names others.
    pub(super) fn reshape(
        &mut self,
        cx: &mut Context,
        id: AskId,
        asked: ShapeId,
        devices: &[Name],
    ) {
        let Ask { shape: old, app, state, .. } = self.ledger[id];
        let shape = match self.ledger[id].node() {
            Some(node) => self.nodes.shape_on((node, asked)),
            None => self.nodes.with_model(asked, None),
        };
        self.nodes.release_shape(asked);
        match state {
            _ if shape == old => {}
            AskState::Placed(Placement { node, resident, .. }) => {
                self.count_placed(cx, id, Sign::Minus);
                self.ledger.set_shape(id, shape);
                self.nodes.reshape_resident(cx, (node, shape), resident);
                let had = self.nodes.devices_of((node, old), &Holder::Ask(id));
                self.nodes.seat(
                    (node, shape),
                    &Holder::Ask(id),
                    if devices.is_empty() { &had } else { devices },
                );
                self.count_placed(cx, id, Sign::Plus);
                self.ledger.ease_quotas(cx, app);
                self.ledger.watch_maxima(cx, app);
                self.ledger.note_if_minimum_met(cx, app);
            }
            AskState::Withdrawn | AskState::Loose => self.ledger.set_shape(id, shape),
            AskState::BackingOff => {
                self.ledger.count_pending(cx, id, &self.nodes[old].size, Sign::Minus);
                self.ledger.set_shape(id, shape);
                self.ledger.count_pending(cx, id, &self.nodes[shape].size, Sign::Plus);
            }
            AskState::Queued(_) | AskState::AwaitingPlaceholder | AskState::Replacing(_) => {
                self.make_loose(cx, id);
                self.ledger.set_shape(id, shape);
                self.make_pending(cx, id);
            }
        }
        self.nodes.release_shape(old);
    }
}
