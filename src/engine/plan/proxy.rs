//! Proxies: rounded, easier demands that stand for a ticket while it waits.
//!
//! If even a proxy is blocked, so is every ticket that has it. They are parked as one, so a
//! release costs no more for a backlog of many sizes and constraints than for one of few.

use smallvec::SmallVec;

use super::loans::Terms;
use super::outlook::loads;
use super::rounding::{raise, round_down};
use super::{Scene, View, fit, models, parking};
use crate::engine::agenda::{Block, Demand, LineKind, Parking, Site};
use crate::engine::api::{AskDetails, Constraints, LabelTest, Requirement, Selector, Term};
use crate::engine::common::{DemandId, ShapeId, TicketId};
use crate::engine::nodes::{Capacity, Shape};
use crate::resource::{Kind, Name, Quantities, Total, is_gpu, whole_of};

/// How many services that share a proxy may each wait apart from the start.
const MAIN_SERVICES_MAX: u64 = 8;

/// A demand whose one shape the writer has yet to make.
pub(crate) struct Proxy {
    pub resources: Quantities,
    pub details: AskDetails,
    pub model: Option<Kind>,
    pub count: u32,
    pub demand: Demand,
}

/// For the demand that a ticket stands for: one member anywhere. Then all members on the nodes that they select, with all that they need of
/// their dominant resource, and a closer priority.
pub(crate) fn wanted(view: View, id: TicketId) -> SmallVec<[Proxy; 2]> {
    let demand = view.demand(id);
    let [(shape, count)] = demand.runs[..] else { return SmallVec::new() };
    let shape = &view[shape];
    if shape.is_pinned() {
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
    let dominant = view.nodes.dominant_kind(demand.runs[0].0);
    let (coarse, finer) = (rounded(None), rounded(dominant.map(|it| view.nodes.kinds().name(it))));
    let proxy = |resources, count, node_selector, site, digits| {
        let tolerations = shape.constraints.tolerations.clone();
        let constraints = Constraints { node_selector, tolerations, ..Constraints::default() };
        let demand = Demand {
            runs: SmallVec::new(),
            minimum: Default::default(),
            priority: raise(demand.priority, digits),
            lowest_priority: raise(demand.lowest_priority, digits),
            is_gang: false,
            is_proxy: true,
            run_time: None,
            run_time_bound: None,
            site,
            ..*demand
        };
        let details = AskDetails { constraints, ..AskDetails::default() };
        Proxy { resources, details, model: shape.model, count, demand }
    };
    let site = match &demand.site {
        Site::OneDomain(ladder) if ladder.required => demand.site.clone(),
        _ => demand.within().cloned().map_or(Site::Anywhere, Site::Within),
    };
    let selector = shape.constraints.node_selector.clone();
    let is_closer = finer != coarse
        || count > 1
        || selector.is_some()
        || site != Site::Anywhere
        || raise(demand.priority, 2) != raise(demand.priority, 1);
    let closer = is_closer.then(|| proxy(finer, count, selector, site, 2));
    [proxy(coarse, 1, None, Site::Anywhere, 1)].into_iter().chain(closer).collect()
}

/// The kinds whose rounding lets a ticket's proxies fit where it does not.
fn rounded_too_far(scene: &mut Scene, id: TicketId, (shape, terms): (ShapeId, Terms)) -> Vec<Kind> {
    let mut kinds = Vec::new();
    for proxy in current_narrow(scene.view(), id).into_iter().chain(usable(scene.view(), id)) {
        let found = models::with(scene, (id, proxy), |scene| fit::attempt(scene, id, terms));
        let (view, found) = (scene.view(), found.unwrap_or_default());
        let own: Vec<_> = found.iter().map(|(node, _)| (*node, shape)).collect();
        let (rounded, exact) = (loads(view, &found), loads(view, &own));
        for (node, load) in &exact {
            let is_between = |&(kind, amount): &(Kind, i128)| {
                // It may or may not have had the use of held room.
                let rooms =
                    [Capacity::Unheld, Capacity::Free].map(|it| view[*node].unused(it, kind));
                rooms.iter().any(|room| (rounded[node].get(kind)..amount).contains(room))
            };
            kinds.extend(load.iter().filter(is_between).map(|(kind, _)| kind));
        }
    }
    kinds
}

/// The highest priority, up to the coarse proxy's, that passes no reservation which a ticket does not.
fn priority_behind_reservations(view: View, id: TicketId) -> i32 {
    let own = view.demand(id);
    let owners =
        view.holds.reserved().filter_map(|it| view[it].reserver()).map(|it| view.demand(it));
    let bound = |theirs: &Demand| match theirs.priority_domain == own.priority_domain {
        true => Some(theirs.priority).filter(|it| *it >= own.priority),
        false => Some(own.priority),
    };
    owners.filter_map(bound).fold(raise(own.priority, 1), i32::min)
}

/// All members in their rough size, but no easier in what blocks the ticket now: its priority, its
/// ports, the kinds that it lacks and the domains that its peers close. If none of that tells, it has
/// the ticket's own terms. `None` if that adds nothing, or it has such a one.
pub(crate) fn narrow(scene: &mut Scene, id: TicketId, terms: Terms) -> Option<Proxy> {
    let demand = scene.agenda.demand_of(id);
    let [(shape, count)] = demand.runs[..] else { return None };
    if !may_stand_for(scene.view(), id) {
        return None;
    }
    let mut lacked = rounded_too_far(scene, id, (shape, terms));
    let mut priority = priority_behind_reservations(scene.view(), id);
    scene.nodes.prepare(shape);
    let own = &scene.nodes[shape];
    // One member of several could open a domain for the next.
    let may_have_terms = count == 1 && own.has_terms() && own.constraints.part.is_none();
    // Small services share the domains that are closed to them, and a vast one its terms.
    let is_vast = may_have_terms && scene.nodes.is_in_vast_service(shape);
    let closed = (count == 1 && !is_vast).then(|| scene.nodes.closed_domains(shape)).flatten();
    let (mut had_terms, ports) = (false, &own.constraints.host_ports);
    let mut is_closer = closed.is_some()
        || !ports.is_empty()
        || !lacked.is_empty()
        || priority < raise(demand.priority, 2);
    if let Some(old) = current_narrow(scene.view(), id).map(|it| &scene.agenda[it]) {
        let rounded = &scene.nodes[old.runs[0].0];
        let is_exact = |kind: &Kind| rounded.size.amount(*kind) == own.size.amount(*kind);
        let had_domains = name_domains(scene.view(), id, [old]);
        had_terms = rounded.has_terms() && !had_domains;
        is_closer = old.priority > priority
            || !lacked.iter().all(is_exact)
            || (closed.is_some() && !had_terms && !had_domains);
        // It only ever gets closer, or two lines could replace each other's without end.
        lacked.extend(own.size.kinds().filter(is_exact));
        priority = priority.min(old.priority);
    }
    let has_terms = may_have_terms && (is_vast || had_terms || !is_closer);
    is_closer |= has_terms && !had_terms;
    let mut proxies = is_closer.then(|| wanted(scene.view(), id))?;
    let (rough, mut proxy) = (proxies.first()?.resources.clone(), proxies.pop()?);
    proxy.demand.priority = priority;
    proxy.demand.lowest_priority = raise(demand.lowest_priority, 1).min(priority);
    let amount = |(name, rounded): (&Name, i64)| {
        let is_lacked = scene.nodes.kinds().find(name).is_some_and(|it| lacked.contains(&it));
        let exact = scene.nodes[shape].quantities.get(name).filter(|_| is_lacked);
        (name.clone(), exact.unwrap_or(rounded))
    };
    proxy.resources = rough.iter().map(amount).collect();
    let constraints = &mut proxy.details.constraints;
    constraints.host_ports.clone_from(ports);
    if has_terms {
        constraints.affinity.clone_from(&own.constraints.affinity);
        constraints.anti_affinity.clone_from(&own.constraints.anti_affinity);
        constraints.spread.clone_from(&own.constraints.spread);
        proxy.details.labels.clone_from(&own.labels);
    } else if let Some((key, values)) = closed {
        let outside = Requirement { key, test: LabelTest::NotIn(values) };
        let any_node = || Selector { any_of: vec![Term::default()] };
        let selector = constraints.node_selector.get_or_insert_with(any_node);
        selector.any_of.iter_mut().for_each(|term| term.all_of.push(outside.clone()));
    }
    Some(proxy)
}

/// Whether its service is vast, and may be one of the few largest that share its proxies.
pub(crate) fn is_of_main_service(view: View, id: TicketId) -> bool {
    let size = view.demand(id).single().map_or(0, |it| view.nodes.size_of_service(it));
    let is_large_part_of =
        |proxy: &DemandId| MAIN_SERVICES_MAX * size > view.agenda.users_of(*proxy);
    view.is_of_vast_service(id) && view[id].proxies.iter().flatten().all(is_large_part_of)
}

/// Whether any of a ticket's narrow proxies selects the domains that its peers leave open.
pub(crate) fn name_domains<'a>(
    view: View,
    id: TicketId,
    proxies: impl IntoIterator<Item = &'a Demand>,
) -> bool {
    let selector = |it: &Demand| &view.nodes[it.runs[0].0].constraints.node_selector;
    proxies.into_iter().any(|it| selector(it) != selector(view.demand(id)))
}

/// A hold shows a ticket room that others do not see. A preemptor is woken for that room in other
/// ways, so it can wait with others for room elsewhere. Several members may start on some of each,
/// which a class would hide. So they join one only among many, and try that in each round of retries.
pub(crate) fn may_stand_for(view: View, id: TicketId) -> bool {
    let are_many = || view.holds.all().len() > view.cx.limits.turn;
    view.hold_of(id).is_none_or(|it| it.is_firm() && (it.assignments.len() == 1 || are_many()))
}

/// Each model of GPU has its own proxies.
fn shape_for<'a>(view: View<'a>, id: TicketId, proxy: DemandId) -> Option<&'a Shape> {
    let shape = &view.nodes[view.agenda[proxy].runs[0].0];
    (may_stand_for(view, id) && shape.model == models::model_of(view, id)).then_some(shape)
}

/// Those of a ticket's proxies that can stand for it now, whatever its peers do. A term may match
/// what has no labels, and would make the proxy the harder of the two.
pub(crate) fn usable(view: View, id: TicketId) -> SmallVec<[DemandId; 2]> {
    let proxies = view[id].proxies.iter().flatten().copied();
    proxies.filter(|it| shape_for(view, id, *it).is_some_and(|it| !it.has_terms())).collect()
}

fn current_narrows(view: View<'_>, id: TicketId) -> impl Iterator<Item = DemandId> {
    let is_current = view.agenda.is_in(LineKind::Narrowed, id);
    view.agenda[id].narrow_proxies.iter().copied().filter(move |_| is_current)
}

/// Whether a narrow proxy of this shape can stand for a ticket.
pub(crate) fn is_easier(view: View, id: TicketId, shape: &Shape) -> bool {
    !shape.has_terms() || shape.labels == view[view.demand(id).runs[0].0].labels
}

fn current_narrow(view: View, id: TicketId) -> Option<DemandId> {
    let stands_for = |it: &Shape| is_easier(view, id, it);
    current_narrows(view, id).find(|it| shape_for(view, id, *it).is_some_and(stands_for))
}

/// Those that are not replaced by one for the model that the ticket stands for.
pub(crate) fn narrow_for_other_models(view: View, id: TicketId) -> SmallVec<[DemandId; 2]> {
    current_narrows(view, id).filter(|it| shape_for(view, id, *it).is_none()).collect()
}

/// The first proxy that is blocked as its ticket is, and how to wait with it.
pub(crate) fn blocked(
    scene: &mut Scene,
    id: TicketId,
    block: Block,
    terms: Terms,
) -> Option<(DemandId, Parking)> {
    let lacks_room = |block| matches!(block, Block::Nodes | Block::Room(_));
    let view = scene.view();
    // One that stands for no other ticket gains nothing.
    let narrow = current_narrow(view, id);
    let [first, last] =
        [true, false].map(|it| narrow.filter(|id| (view.agenda.users_of(*id) > 1) == it));
    first.into_iter().chain(usable(view, id)).chain(last).find_map(|proxy| {
        models::with(scene, (id, proxy), |scene| {
            let own = fit::attempt(scene, id, terms).err()?;
            (own == block || lacks_room(own) && lacks_room(block))
                .then(|| (proxy, parking::blocked(scene, id, own)))
        })
    })
}
