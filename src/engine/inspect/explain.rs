//! Why something waits. It runs the same checks as scheduling.

use std::collections::BTreeMap;

use super::no_victims::add_preemption;
use super::quota_turn::lacks_quota_in_turn;
use super::reasons::{describe, describe_gate, in_line, reason, why_no_place};
use crate::engine::agenda::{Block, Site, Work};
use crate::engine::api::*;
use crate::engine::common::{AppId, AskId, Passage, TicketId};
use crate::engine::ledger::AskState;
use crate::engine::nodes::{Capacity, Search};
use crate::engine::plan::loans::Terms;
use crate::engine::plan::place::{self, Instance};
use crate::engine::plan::{Scene, View, fit, gang, gate};
use crate::resource::{Kind, Name};

pub(super) fn find_application(view: View, name: &str) -> Result<AppId, NotFound> {
    view.ledger.app_named(name).ok_or_else(|| NotFound { what: "application", name: name.into() })
}

/// The sort keys must be current.
pub(super) fn explain(
    scene: &mut Scene,
    application: &str,
    key: Option<&str>,
) -> Result<Explanation, NotFound> {
    let (ledger, app) = (scene.ledger, find_application(scene.view(), application)?);
    let named =
        |key: &str| ledger.ask_named(app, key).ok_or(NotFound { what: "ask", name: key.into() });
    let ask = key.map(named).transpose()?.or_else(|| first_pending(scene.view(), app));
    let ticket = ticket_for(scene.view(), app, ask);
    let mut reason = match &ticket {
        Ok(id) => match fit::attempt(scene, *id, Terms::Nothing) {
            Err(block) => explain_block(scene, *id, block),
            Ok(_) if was_missed(scene.view(), *id) => describe(scene.view(), *id, Block::Nodes),
            Ok(_) => in_line(),
        },
        Err(reason) => (**reason).clone(),
    };
    let (view, ticket) = (scene.view(), ticket.ok());
    if reason.more_nodes_would_help
        && reason.kind != ReasonKind::NoPlace
        && let Some(quota) = lacks_quota_in_turn(view, app, own_turn(view, ask, ticket))
    {
        reason.more_nodes_would_help = false;
        let owner = ledger.owner_of(quota);
        reason.summary += &format!(
            "; more nodes would not help, as {owner} has no quota for it after the work before it"
        );
    }
    add_preemption(view, app, ticket, &mut reason);
    add_controls(view, app, &mut reason);
    Ok(Explanation {
        application: view[app].spec.id.clone(),
        ask: ask.map(|ask| view[ask].key.clone()),
        queue: ledger.leaf_of(app).path.clone(),
        position: position(view, app),
        reason,
    })
}

fn add_controls(view: View, app: AppId, reason: &mut Reason) {
    let Some(control) = view.ledger.control_of(&view[app].spec.id) else { return };
    let priority =
        control.priority.iter().map(|(to, it)| (it, format!("set its priority to {to}")));
    let moved = control.moved.iter().map(|(to, it)| (it, format!("moved it to {to}")));
    let held = control.held.iter().filter(|_| reason.kind != ReasonKind::Held);
    let held = held.map(|it| (it, "put it on hold".to_owned()));
    let killed = control.killed.iter().map(|it| (it, "killed it".to_owned()));
    for (signed, deed) in priority.chain(moved).chain(held).chain(killed) {
        reason.summary += &format!("; {} has {deed}", signed.by);
    }
}

/// Whether the bounded search missed a gang that it would find now. Other work that starts can
/// have that effect, but only room that comes free has the search made again.
fn was_missed(view: View, id: TicketId) -> bool {
    view.agenda.block_of(id) == Some(Block::Nodes)
        && (view.demand(id).runs.len() > 1
            || view.demand(id).single().is_none() && view.has_peer_rules(id))
        && !view.agenda.has_new_room()
}

/// The ask whose turn for quota decides: this one, or its placeholder. `None` is the application's minimum.
fn own_turn(view: View, ask: Option<AskId>, ticket: Option<TicketId>) -> Option<AskId> {
    let ask = ask?;
    let together = view.agenda[view[ask].app].all_at_once.map(|ticket| &view.agenda[ticket].work);
    match (view[ask].state, together) {
        (AskState::Queued(_), Some(Work::AllAtOnce { members, .. })) => {
            (!members.contains(&ask)).then_some(ask)
        }
        (_, Some(_)) => None,
        (AskState::Queued(_), None) => ticket.map(|_| ask),
        _ => view[ticket?].work.head(),
    }
}

/// Why an application waits, from the block that scheduling recorded. Empty if it does not.
pub(super) fn recorded_reason(view: View, app: AppId) -> String {
    let ticket = ticket_for(view, app, first_pending(view, app));
    let mut reason = match &ticket {
        Ok(id) => {
            view.agenda.block_of(*id).map_or_else(in_line, |block| describe(view, *id, block))
        }
        Err(reason) => (**reason).clone(),
    };
    add_preemption(view, app, ticket.ok(), &mut reason);
    if reason.kind == ReasonKind::NotWaiting { String::new() } else { reason.summary }
}

fn position(view: View, id: AppId) -> Option<Position> {
    let key = |id: AppId| view.agenda.ranking().key(view.agenda[id].rank);
    let waiting = view.ledger.leaf_of(id).apps.iter().filter(|app| view[**app].pending_asks > 0);
    (view[id].pending_asks > 0).then(|| Position {
        place: 1 + waiting.clone().filter(|other| key(**other) < key(id)).count() as u64,
        of: waiting.count() as u64,
    })
}

/// The ticket that decides when an ask starts, or what keeps it from having one.
fn ticket_for(view: View, id: AppId, ask: Option<AskId>) -> Result<TicketId, Box<Reason>> {
    let because = |kind, summary: &str| Err(Box::new(reason(kind, summary)));
    if let Some(reason) = place_reason(view, id, ask) {
        return Err(Box::new(reason));
    }
    let (app, ask) = (&view[id], ask.map(|ask| &view[ask]));
    match ask {
        Some(ask) if !ask.is_pending() => {
            let node = ask.node().map(|node| format!("it is allocated on {}", view[node].name));
            return because(
                ReasonKind::NotWaiting,
                node.as_deref().unwrap_or("it has been released"),
            );
        }
        None if !app.is_gated() => {
            return because(ReasonKind::NotWaiting, "it has no pending ask");
        }
        _ if let Some(Control { target, held: Some(signed), .. }) = view.ledger.holder_of(id) => {
            let what = match target {
                Target::Queue(path) => path,
                Target::Application(_) => "it",
            };
            return because(ReasonKind::Held, &format!("{} has put {what} on hold", signed.by));
        }
        _ if view.cx.is_recovering => {
            return because(
                ReasonKind::Recovering,
                "the shim is replaying its state, and nothing is placed until it ends",
            );
        }
        Some(ask) if ask.state == AskState::BackingOff => {
            return because(
                ReasonKind::BackingOff,
                "the shim could not start it, so it pauses before the next try",
            );
        }
        _ => {}
    }
    if app.is_gated() {
        let block = gate::block(view, id, Passage::Admission);
        return Err(Box::new(block.map_or_else(in_line, |block| describe_gate(view, id, block))));
    }
    let awaiting = || {
        because(
            ReasonKind::AwaitingPlaceholder,
            "it waits for the shim to confirm the release of a placeholder",
        )
    };
    let Some(ask) = ask.filter(|_| !app.unsettled) else { return Err(Box::new(in_line())) };
    if app.gang.as_ref().is_some_and(|gang| gang.awaits_members()) {
        return because(
            ReasonKind::GangIncomplete,
            "its gang was evicted, and returns once all of its members have asked again",
        );
    }
    if let Some(gang) = app.gang.as_ref().filter(|_| app.is_gathering()) {
        if gang.is_going() {
            return awaiting();
        }
        let asked = view.nodes.kinds().quantities(gang.asked.iter());
        let summary = format!(
            "its placeholder asks come to {{{asked}}} of the {{{}}} that the gang needs",
            app.spec.minimum()
        );
        return because(ReasonKind::GangIncomplete, &summary);
    }
    match (view.agenda[id].all_at_once, ask.state) {
        _ if app.state == ApplicationState::Resuming => awaiting(),
        (None, _)
            if app.gang.as_ref().is_some_and(|it| {
                it.is_returning && (it.is_going() || !it.successors.is_empty())
            }) =>
        {
            awaiting()
        }
        (_, AskState::Replacing(_)) => awaiting(),
        (Some(ticket), _) => Ok(ticket),
        (None, AskState::Queued(lane)) if view.agenda[id].open => Ok(lane),
        (None, AskState::Queued(_))
            if !app.asks.iter().any(|it| view[*it].state == AskState::BackingOff) =>
        {
            awaiting()
        }
        (None, AskState::Queued(_)) => because(
            ReasonKind::BackingOff,
            "the shim could not start a member of its gang, which pauses before the next try",
        ),
        (None, _) => {
            // Its placeholder has yet to be placed, so that is what to explain.
            let is_coming = |other: &AskId| {
                let other = &view[*other];
                other.flags.placeholder
                    && other.is_pending()
                    && other.task_group() == ask.task_group()
            };
            match view
                .agenda
                .queued_asks(id)
                .find(is_coming)
                .or_else(|| app.asks.iter().copied().find(is_coming))
            {
                Some(placeholder) => ticket_for(view, id, Some(placeholder)),
                None => awaiting(),
            }
        }
    }
}

pub(super) fn first_pending(view: View, id: AppId) -> Option<AskId> {
    let app = &view[id];
    let pending = app.asks.iter().copied().filter(|ask| view[*ask].is_pending());
    let earliest = || pending.min_by_key(|ask| view[*ask].sequence);
    (app.pending_asks > 0).then(|| view.agenda.queued_asks(id).next().or_else(earliest))?
}

/// Why a place is not secured: that of an allocation's instance, or an application's first.
fn place_reason(view: View, app: AppId, ask: Option<AskId>) -> Option<Reason> {
    let places = match ask {
        Some(ask) => {
            place::of_ask(view, ask).filter(|_| !view[ask].is_pending()).into_iter().collect()
        }
        None => view.holds.places().of(&view[app].spec.id, None),
    };
    places.into_iter().find_map(|id| why_no_place(view, id))
}

pub(super) fn place_view(view: View, application: &Name, instance: u32) -> Option<PlaceView> {
    let id = view.holds.places().of(application, Some(instance)).pop()?;
    let place = &view.holds.places()[id];
    Some(PlaceView {
        node: place.node().filter(|_| place.wanted.is_none()).cloned(),
        is_allocated: Instance::new(view, id).allocations().next().is_some(),
        reason: why_no_place(view, id),
    })
}

/// Describes a block, and counts what rules out each node if nodes are what it lacks.
fn explain_block(scene: &mut Scene, id: TicketId, block: Block) -> Reason {
    let mut reason = describe(scene.view(), id, block);
    if !matches!(reason.kind, ReasonKind::NoNode | ReasonKind::GangDoesNotFit) {
        return reason;
    }
    let held: Vec<_> =
        scene.holds.all().iter().flat_map(|(_, it)| it.assignments.clone()).collect();
    if !held.is_empty() {
        let scene = &mut scene.trial();
        scene.nodes.lift(held);
        if gang::assign(scene, id).is_some() {
            reason.kind = ReasonKind::HeldForOthers;
        }
    }
    let (placed, nodes) = count_misfits(&mut scene.trial(), id);
    let phrases: Vec<String> = nodes.iter().map(NodeCount::phrase).collect();
    let is_unplaced = matches!(scene.agenda.demand_of(id).site, Site::OneDomain(_));
    let topology = scene.view().app_of(id).spec.gang_topology.as_ref();
    if let Some(topology) = topology.filter(|_| is_unplaced && nodes.is_empty()) {
        reason.summary += &format!(" within one value of {}", topology.label_key);
    } else if block == Block::Nodes && !phrases.is_empty() {
        if placed > 0 {
            reason.summary += &format!("; after {placed} are placed, the nodes are");
        }
        reason.summary += &format!(": {}", phrases.join(", "));
    }
    Reason { nodes, ..reason }
}

/// Places members on trial until one finds no node. Returns how many did, and what rules out each node then.
fn count_misfits(scene: &mut Scene, id: TicketId) -> (usize, Vec<NodeCount>) {
    let (runs, within) =
        (gang::largest_first(scene.view(), id), scene.agenda.demand_of(id).within());
    fit::open_holds(scene, id, Terms::Nothing);
    let nodes = &mut scene.nodes;
    let members =
        runs.into_iter().flat_map(|(shape, count, _)| std::iter::repeat_n(shape, count as usize));
    let homeless = members
        .enumerate()
        .find(|(_, it)| nodes.assign(*it, Search { within, pack: false }).is_none());
    let Some((placed, shape)) = homeless else { return (0, Vec::new()) };
    let mut counts: BTreeMap<(Misfit, Option<Kind>), u64> = BTreeMap::new();
    for (node, _) in nodes.all().iter() {
        if let Err(misfit) = nodes.check((node, shape), within, Capacity::Unheld) {
            *counts.entry(misfit).or_default() += 1;
        }
    }
    let name = |kind: Kind| nodes.kinds().name(kind).clone();
    let counts = counts.into_iter().map(|((misfit, kind), count)| NodeCount {
        misfit,
        resource: kind.map(name),
        count,
    });
    (placed, counts.collect())
}
