//! An outsider stands for preemptors in many queues, so that one search serves them all.
//!
//! It has the rights that they have above their own *corners* of the tree, which are small, and a
//! size and a priority that are a little easier. So whatever node one of them can clear, the outsider
//! can clear as cheaply, unless that one's corner runs work there.

use super::scope::{VictimScope, is_small};
use crate::engine::agenda::Site;
use crate::engine::collections::fingerprint;
use crate::engine::common::{QueueId, ShapeId, TicketId};
use crate::engine::nodes::Sight;
use crate::engine::plan::rights::Rights;
use crate::engine::plan::rounding::round_down;
use crate::engine::plan::{Scene, gang};
use crate::resource::{Kind, Total, Vector};

pub(super) struct Outsider {
    /// The same for all who share it.
    pub key: u64,
    pub corner: Option<QueueId>,
    pub rights: Rights,
    /// The ticket's largest member, whose node selector and tolerations it has.
    pub shape: ShapeId,
    pub size: Vector,
    pub has_peer_rules: bool,
    /// It stands only for pods of one service, and is kept off the nodes that their peers close.
    pub minds_peers: bool,
    /// Its members are to be close, so any node may be of more use than the cheapest.
    pub wants_all_nodes: bool,
}

impl Outsider {
    /// A rough one, and one with all of a ticket's priority and dominant resource. In a vast service,
    /// then one with its peers too.
    pub fn all_of(scene: &mut Scene, id: TicketId, scope: &VictimScope) -> Option<Vec<Self>> {
        let peers = scene.view().is_of_vast_service(id).then(|| closing_terms(scene, id)).flatten();
        let view = scene.view();
        let path = view.ledger.below(view.app_of(id).queue, scope.top).map(|(id, _)| id);
        let corner = path.chain([scope.top]).take_while(|it| is_small(view, *it)).last();
        let has_peer_rules = view.has_peer_rules(id);
        let has_few_nodes =
            view.has_pinned_member(id) || (corner == Some(scope.top) && !has_peer_rules);
        // The room that is held for a ticket is closed to an outsider.
        if has_few_nodes || view.firm_hold_of(id).is_some() {
            return None;
        }
        let &(shape, ..) = gang::largest_first(view, id).first()?;
        let record = &view[shape];
        let wants_all_nodes = !matches!(view.demand(id).site, Site::Anywhere | Site::Within(_));
        let outsider = |size: Vector, digits, peers: Option<u64>| {
            let rights = scope.rights.outside(corner, digits);
            let nodes = (&record.constraints.node_selector, &record.constraints.tolerations);
            let key = fingerprint((&rights, &size, nodes, has_peer_rules, wants_all_nodes, peers));
            let minds_peers = peers.is_some();
            Self { key, corner, rights, shape, size, has_peer_rules, minds_peers, wants_all_nodes }
        };
        let rounded = |exact: Option<Kind>| {
            let round = |(kind, amount)| {
                let is_exact = exact == Some(kind) || record.gpus.iter().any(|it| it.0 == kind);
                (kind, Total::clamp(if is_exact { amount } else { round_down(amount) }))
            };
            record.size.iter().map(round).collect()
        };
        let dominant = view.nodes.dominant_kind(shape);
        let mut all =
            vec![outsider(rounded(None), 1, None), outsider(rounded(dominant), u32::MAX, None)];
        all.extend(peers.map(|_| outsider(rounded(None), 1, peers)));
        Some(all)
    }
}

fn closing_terms(scene: &mut Scene, id: TicketId) -> Option<u64> {
    let (shape, mut nodes) = (scene.agenda.demand_of(id).single()?, scene.nodes.nested());
    nodes.see(Sight::Ahead);
    nodes.prepare(shape);
    nodes.closing_terms(shape)
}
