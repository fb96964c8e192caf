//! Proxies: rounded, easier demands that stand for a ticket while it waits.
//!
//! If even a proxy is blocked, so is every ticket that has it. They are parked as one, so a
//! release costs no more for a backlog of many sizes and constraints than for one of few.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::loans::Terms;
use super::rounding::{raise, round_down};
use super::{Scene, View, fit, models, parking};
use crate::engine::agenda::{Block, Demand, Parking, Site};
use crate::engine::api::{AskDetails, Constraints};
use crate::engine::common::{DemandId, TicketId};
use crate::resource::{Name, Quantities, Total, is_gpu, whole_of};

/// A demand whose one shape the writer has yet to make.
pub(crate) struct Proxy {
    pub resources: Quantities,
    pub details: AskDetails,
    pub count: u32,
    pub demand: Demand,
}

/// One member anywhere. Then all members on the nodes that they select, with all that they need of
/// their dominant resource.
pub(crate) fn wanted(view: View, id: TicketId) -> SmallVec<[Proxy; 2]> {
    let demand = view.demand(id);
    let [(shape, count)] = demand.runs[..] else { return SmallVec::new() };
    let shape = &view[shape];
    if view[id].demands.len() > 1 || shape.is_pinned() {
        return SmallVec::new();
    }
    let rounded = |exact: Option<&Name>| -> Quantities {
        let round = |(name, amount): (&Name, i64)| match exact == Some(name)
            || is_gpu(name)
            || whole_of(name).is_some()
        {
            true => (name.clone(), amount),
            false => (name.clone(), Total::clamp(round_down(amount.into()))),
        };
        shape.quantities.iter().map(round).collect()
    };
    let dominant = shape.size.iter().max_by_key(|it| {
        (view.nodes.share_of([*it].into_iter()), Reverse(view.nodes.kinds().name(it.0)))
    });
    let (coarse, finer) =
        (rounded(None), rounded(dominant.map(|it| view.nodes.kinds().name(it.0))));
    let proxy = |resources, count, node_selector, site| {
        let tolerations = shape.constraints.tolerations.clone();
        let constraints = Constraints { node_selector, tolerations, ..Constraints::default() };
        let demand = Demand {
            runs: SmallVec::new(),
            minimum: Default::default(),
            priority: raise(demand.priority),
            lowest_priority: raise(demand.lowest_priority),
            is_gang: false,
            is_proxy: true,
            run_time: None,
            run_time_bound: None,
            site,
            ..*demand
        };
        let details = AskDetails { constraints, ..AskDetails::default() };
        Proxy { resources, details, count, demand }
    };
    let site = match &demand.site {
        Site::OneDomain(ladder) if ladder.required => demand.site.clone(),
        _ => demand.within().cloned().map_or(Site::Anywhere, Site::Within),
    };
    let selector = shape.constraints.node_selector.clone();
    let is_closer = finer != coarse || count > 1 || selector.is_some() || site != Site::Anywhere;
    let closer = is_closer.then(|| proxy(finer, count, selector, site));
    [proxy(coarse, 1, None, Site::Anywhere)].into_iter().chain(closer).collect()
}

/// A hold or a claim shows a ticket room that others do not see.
pub(crate) fn may_stand_for(view: View, id: TicketId) -> bool {
    view.holds.of(id).is_none() && !view.app_of(id).has_claim()
}

/// Those of a ticket's proxies that can stand for it now.
pub(crate) fn usable(view: View, id: TicketId) -> SmallVec<[DemandId; 2]> {
    // A term may match what has no labels, and would make the proxy the harder of the two.
    let is_easier = |it: &DemandId| !view[view.agenda[*it].runs[0].0].has_peer_rules();
    let proxies = view[id].proxies.iter().flatten().copied();
    proxies.filter(|it| may_stand_for(view, id) && is_easier(it)).collect()
}

/// The first proxy that is blocked as its ticket is, and how to wait with it.
pub(crate) fn blocked(
    scene: &mut Scene,
    id: TicketId,
    block: Block,
    terms: Terms,
) -> Option<(DemandId, Parking)> {
    let lacks_room = |block| matches!(block, Block::Nodes | Block::Room(_));
    usable(scene.view(), id).into_iter().find_map(|proxy| {
        models::with(scene, (id, proxy), |scene| {
            let own = fit::attempt(scene, id, terms).err()?;
            (own == block || lacks_room(own) && lacks_room(block))
                .then(|| (proxy, parking::blocked(scene, id, own)))
        })
    })
}
