//! Whether a start sets waiting work back. Room is kept idle only against starts that would.

use super::rounding::round_up;
use super::view::View;
use crate::engine::agenda::Block;
use crate::engine::common::{Assignment, QuotaId, TicketId};
use crate::engine::nodes::Capacity;
use crate::resource::{Kind, Total};

/// How much of a kind must be left under a `max`, or with `None` on any one node.
pub(crate) type Need = (Option<QuotaId>, Kind, i128);

/// A start that is about to be made.
pub(crate) struct Start {
    size: Total,
    /// The least that it leaves on any of its nodes.
    on_nodes: Total,
    pub quotas: Vec<QuotaId>,
}

impl Start {
    pub fn new(view: View, id: TicketId, found: &[Assignment]) -> Self {
        let (size, loads) = (view.size_of(id), super::outlook::loads(view, found));
        let least = |(kind, _): (Kind, i128)| {
            let left = loads.iter().map(|(node, load)| match view[*node].has_gaps(kind) {
                true => 0,
                false => view[*node].unused(Capacity::Unheld, kind) - load.get(kind),
            });
            (kind, left.min().unwrap_or(0))
        };
        let quotas = view.app_of(id).quotas.iter().filter(|quota| !view[**quota].max.is_empty());
        Self { on_nodes: size.iter().map(least).collect(), size, quotas: quotas.copied().collect() }
    }

    /// What it leaves, if it takes any of that.
    pub fn leaves(
        &self,
        quota_room: impl Fn(QuotaId) -> Option<i128>,
        (quota, kind): (Option<QuotaId>, Kind),
    ) -> Option<i128> {
        let taken = Some(self.size.get(kind)).filter(|taken| *taken > 0)?;
        match quota {
            None => Some(self.on_nodes.get(kind)),
            Some(quota) => {
                Some(quota_room(quota).filter(|_| self.quotas.contains(&quota))? - taken)
            }
        }
    }

    /// What a ticket needs to be left, unless this start sets it back or any start could.
    pub fn spares(&self, view: View, id: TicketId, block: Block) -> Option<Vec<Need>> {
        let roundest = |(quota, kind, amount): Need| {
            let room = |it: QuotaId| Some(view[it].room(kind)? - view.holds[it].total.get(kind));
            let left = self.leaves(room, (quota, kind)).unwrap_or(i128::MAX);
            Some((quota, kind, [round_up(amount), amount].into_iter().find(|it| *it <= left)?))
        };
        needs(view, id, block)?.into_iter().map(roundest).collect()
    }
}

/// What a ticket needs to be left, or a little more.
pub(crate) fn rounded_needs(view: View, id: TicketId, block: Block) -> Option<Vec<Need>> {
    let round = |(quota, kind, amount): Need| (quota, kind, round_up(amount));
    Some(needs(view, id, block)?.into_iter().map(round).collect())
}

/// `None` if more than amounts can keep it out.
fn needs(view: View, id: TicketId, block: Block) -> Option<Vec<Need>> {
    let (app, need) = (view.app_of(id), view.need(id));
    let needs_a_slot = !app.has_slot && app.quotas.iter().any(|it| view[*it].max_applications > 0);
    if needs_a_slot
        || view.has_peer_rules(id)
        || matches!(block, Block::Claimed(_) | Block::Slots(_))
    {
        return None;
    }
    let limited = app.quotas.iter().flat_map(|&quota| {
        let named = view.ledger[quota].max.kinds().filter(|kind| need.get(*kind) > 0);
        named.map(|kind| (Some(quota), kind, need.get(kind))).collect::<Vec<_>>()
    });
    // Work that lacks quota reserves no nodes.
    let mut on_a_node = Total::default();
    for &(shape, count) in
        view.demand(id).runs.iter().filter(|_| !matches!(block, Block::Quota(..)))
    {
        let copies = view.nodes.most_copies(&view[shape]).clamp(1, count.into());
        on_a_node.add_times(view[shape].size.iter(), copies as i32);
    }
    Some(limited.chain(on_a_node.iter().map(|(kind, amount)| (None, kind, amount))).collect())
}
