//! Who goes before whom, and whom a hold keeps out.

use super::outlook::is_overdue;

use super::view::View;

use crate::engine::common::*;

/// It requires a node or stands for a lost member, so it does not wait its turn to reserve.
pub(crate) fn is_pressing(view: View, ticket: TicketId) -> bool {
    view.demand(ticket).urgent || view.pinned_shape(ticket).is_some()
}

/// Lost members go first, then the higher priority, then an ask that requires a node.
pub(crate) fn goes_before(view: View, a: TicketId, b: TicketId) -> bool {
    let [urgent, other] = [a, b].map(|id| view.demand(id).urgent);
    if urgent != other {
        return urgent;
    }
    let [own, theirs] =
        [a, b].map(|id| view.demand(id)).map(|it| (it.priority, it.priority_domain));
    // Between fences, ties are not transitive, and breaking them could go round in a circle.
    view.ledger.outranks(own, theirs)
        || (own == theirs && view.pinned_shape(a).is_some() && view.pinned_shape(b).is_none())
}

pub(crate) fn is_older(view: View, a: TicketId, b: TicketId) -> bool {
    view.waiting_since(a) < view.waiting_since(b)
}

/// Whether a hold keeps its room from a ticket. Without a hold of its own, that depends on its demand alone.
pub(crate) fn binds(view: View, id: HoldId, asker: TicketId) -> bool {
    let (hold, own) = (&view[id], view.hold_of(asker));
    let is_older =
        own.is_some_and(|it| it.is_firm() == hold.is_firm() && it.sequence < hold.sequence);
    let Some(owner) = hold.reserver().filter(|owner| *owner != asker) else {
        return hold.ticket() != Some(asker) && !is_older;
    };
    !(own.is_some_and(|own| own.is_firm())
        || goes_before(view, asker, owner)
        || (is_older && !goes_before(view, owner, asker))
        || (is_no_smaller(view, asker, owner) && !is_overdue(view, owner)))
}

/// Whenever such an ask fits, so does the owner, and scheduling order decides between them.
pub(crate) fn is_no_smaller(view: View, asker: TicketId, owner: TicketId) -> bool {
    let shapes = view.demand(asker).single().zip(view.demand(owner).single());
    let times = if view.demand(asker).is_proxy { 2 } else { 1 };
    shapes.is_some_and(|(own, held)| {
        !is_pressing(view, owner)
            && !view[held].has_peer_rules()
            && view[held].lacks(|kind| times * view[own].size.amount(kind)).is_none()
    })
}

/// The holds whose room or quota an allocation of this application on this node takes.
pub(crate) fn holds_beside(
    view: View<'_>,
    app: AppId,
    node: NodeId,
) -> impl Iterator<Item = HoldId> {
    let in_quotas = with_a_max(view, app).flat_map(move |quota| view.holds[quota].holds());
    view.holds.on(node).iter().copied().chain(in_quotas)
}

/// Those of an application's quotas in which a hold can keep anything from it.
pub(super) fn with_a_max(view: View<'_>, app: AppId) -> impl Iterator<Item = QuotaId> {
    view.ledger[app].quotas.iter().copied().filter(move |quota| !view[*quota].max.is_empty())
}
