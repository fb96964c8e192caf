//! What other preemptors, and their victims, mean for a ticket's ports and terms.

use foldhash::HashSet;

use crate::engine::collections::Sign;
use crate::engine::common::{AskId, Assignment, HoldId, ShapeId, TicketId};
use crate::engine::plan::View;

fn room_of_other_preemptors(
    view: View<'_>,
    id: TicketId,
    shape: ShapeId,
) -> impl Iterator<Item = Assignment> {
    let is_anothers = move |hold: HoldId| view[hold].is_firm() && view[hold].ticket() != Some(id);
    view.holds.of_shape(shape).filter(move |it| is_anothers(it.0)).flat_map(|(_, members)| members)
}

/// The oldest match for each affinity of another preemptor, whose victims would
/// otherwise have gone for nothing.
pub(super) fn anchors_of_others(view: View, id: TicketId) -> HashSet<AskId> {
    let shapes = view.nodes.in_flux_with_affinity();
    let terms = shapes
        .flat_map(|it| room_of_other_preemptors(view, id, it))
        .flat_map(|on| view.nodes.affinities(on));
    let oldest = terms.collect::<HashSet<_>>().into_iter().filter_map(|(counter, domain)| {
        let staying =
            view.nodes.matches_in(counter, domain).filter(|it| !view[it.ask].is_leaving());
        staying.min_by_key(|resident| resident.sequence)
    });
    oldest.map(|resident| resident.ask).collect()
}

/// The ports and labels that are about to leave their nodes, or to come with other preemptors.
pub(super) fn coming_and_going(view: View, id: TicketId) -> Vec<(Assignment, Sign)> {
    let of_shape = |shape| {
        let going = view.nodes.leaving(shape).map(|on| (on, Sign::Minus));
        going.chain(room_of_other_preemptors(view, id, shape).map(|on| (on, Sign::Plus)))
    };
    view.in_flux_around(id).flat_map(of_shape).collect()
}
