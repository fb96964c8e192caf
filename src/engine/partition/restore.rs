//! Makes an engine from a snapshot. It is replayed with the checks of any other input.

use std::sync::Arc;

use super::checks::invalid;
use super::engine::Engine;
use super::snapshot::{
    AskState, HoldState, NodeState, PartitionState, PlaceState, Snapshot, TicketName, TimerName,
};
use super::state::Partition;
use crate::config::{ApplicationTags, Config};
use crate::engine::api::*;
use crate::engine::common::{AppId, AskId, Assignments, Context, DemandId, TicketId, Timer};
use crate::engine::holds::{Hold, HoldKind};
use crate::engine::ledger::{self, ApplicationMemory, Stage};
use crate::engine::plan::reservation;

impl Engine {
    /// It has placed nothing yet.
    pub fn restore(snapshot: Snapshot) -> Result<Self, Rejection> {
        let config = Config::parse(&snapshot.config).or_else(|error| invalid(error.to_string()))?;
        let mut engine = Self::new(Arc::new(config));
        for (name, allowed) in snapshot.budgets {
            engine.cx.budgets.report(name, Some(allowed));
        }
        let mut is_any_known = false;
        for state in snapshot.partitions {
            // One that has left the configuration has no queues to restore.
            let Ok(index) = engine.find(&state.name) else { continue };
            is_any_known = true;
            engine.cx.now = snapshot.at;
            engine.within(Ok(index), |it, cx| restore(it, cx, state)).flatten()?;
        }
        if !is_any_known {
            return invalid("none of its partitions is in its configuration");
        }
        engine.take_decisions();
        engine.start_afresh();

        Ok(engine)
    }
}

fn restore(it: &mut Partition, cx: &mut Context, state: PartitionState) -> Result<(), Rejection> {
    let now = cx.now;
    state.nodes.into_iter().try_for_each(|node| add_node(it, cx, node))?;
    for (path, newest_served) in &state.leaves {
        let leaf = it.ledger.restore_leaf(cx, it.nodes.kinds_mut(), path)?;
        it.agenda(cx).note_served(leaf, *newest_served);
    }
    for memory in &state.applications {
        cx.now = memory.submitted.min(now);
        add_application(it, cx, memory)?;
    }
    let is_replaced = |ask: &&AskState| ask.releasing == Some(Termination::PlaceholderReplaced);
    let replaced = state.asks.iter().filter(is_replaced).map(|ask| &ask.spec);
    let replaced: Vec<_> = replaced.map(|it| (it.application.clone(), it.key.clone())).collect();
    let (running, waiting): (Vec<_>, _) =
        state.asks.into_iter().partition(|it| it.spec.node.is_some());
    for asks in [running, waiting] {
        asks.into_iter().try_for_each(|ask| add_ask(it, cx, ask, now))?;
        cx.now = now;
        for memory in &state.applications {
            let app = it.ledger.app_named(&memory.spec.id);
            app.into_iter().for_each(|app| it.ledger.recall_application(cx, app, memory));
        }
    }
    for (application, key) in replaced {
        // It goes even if its successor has been withdrawn.
        let ask = it.ledger.app_named(&application).and_then(|app| it.ledger.ask_named(app, &key));
        if let Some(id) =
            ask.filter(|id| it.ledger[*id].releasing().is_none() && it.ledger[*id].node().is_some())
        {
            it.set_releasing(cx, id, Some(Termination::PlaceholderReplaced));
        }
    }
    state.places.into_iter().for_each(|place| add_place(it, cx, place));
    for memory in &state.applications {
        let app = it.ledger.app_named(&memory.spec.id);
        app.into_iter().for_each(|app| it.ledger.recall_ending(cx, app, memory));
    }
    it.ledger.recall(cx, state.ledger);
    let kinds: Vec<_> = state.kinds.iter().map(|name| it.nodes.kinds().find(name)).collect();
    it.nodes.recall(state.mix, &kinds);
    for app in it.ledger.apps().ids() {
        cx.now = state.gated.get(&it.ledger[app].spec.id).map_or(now, |since| now.min(*since));
        it.ledger.unsettle(app);
        it.settle(cx, app);
    }
    cx.now = now;
    for hold in state.holds {
        // An admitted minimum stays together only by its hold, so it takes that at the gate again.
        let whole = it.ledger.app_named(&hold.owner.0).filter(|_| hold.owner.1.is_none());
        let admitted = whole
            .filter(|app| it.agenda[*app].all_at_once.is_none() && it.ledger[*app].is_promised());
        admitted.into_iter().for_each(|app| set_stage(it, cx, app, Stage::Gated));
        add_hold(it, cx, hold);
        admitted.into_iter().for_each(|app| set_stage(it, cx, app, Stage::Admitted));
    }
    for (app, gate) in &state.claims {
        if let Some((app, gate)) = it.ledger.app_named(app).zip(it.ledger.queue_named(gate))
            && it.ledger[app].is_gated()
            && it.ledger.path(it.ledger[app].queue).any(|(id, _)| id == gate)
        {
            it.ledger.claim(cx, app, gate);
        }
    }
    for (name, at) in &state.timers {
        timer_named(it, name).into_iter().for_each(|timer| it.agenda(cx).recall_timer(timer, *at));
    }
    Ok(())
}

fn set_stage(it: &mut Partition, cx: &mut Context, app: AppId, stage: Stage) {
    it.ledger.set_stage(cx, app, stage);
    it.ledger.unsettle(app);
    it.settle(cx, app);
}

fn timer_named(it: &Partition, name: &TimerName) -> Option<Timer> {
    let app = |name| it.ledger.app_named(name);
    Some(match name {
        TimerName::Gang(name) => Timer::Gang(app(name)?),
        TimerName::Complete(name) => Timer::Complete(app(name)?),
        TimerName::Lapse(name) => Timer::Lapse(app(name)?),
        TimerName::BackOff(name, key) => Timer::BackOff(it.ledger.ask_named(app(name)?, key)?),
        TimerName::OverMax(path) => Timer::OverMax(it.ledger.queue_named(path)?),
        TimerName::Place(name, instance) => {
            Timer::Place(it.holds.places().of(name, Some(*instance)).pop()?)
        }
    })
}

fn add_place(it: &mut Partition, cx: &mut Context, place: PlaceState) {
    let PlaceState { application, instance, replaces, keep_for, wanted, kept } = place;
    let spec = PlaceSpec { application, instance, replaces, keep_for, ..PlaceSpec::default() };
    let kept = kept.map(|(node, resources)| (Some(node), resources));
    for (node, resources) in kept.into_iter().chain(wanted.map(|it| (None, it))) {
        it.keep_place(cx, PlaceSpec { node, resources, ..spec.clone() });
    }
}

fn add_node(it: &mut Partition, cx: &mut Context, node: NodeState) -> Result<(), Rejection> {
    let NodeState { id, schedulable, capacity, attributes, traits, foreign } = node;
    let action = if schedulable { NodeAction::Create } else { NodeAction::CreateDrained };
    let (capacity, traits) = (Some(capacity), Some(traits));
    it.handle_node(cx, NodeCommand { id, action, attributes, capacity, traits })?;
    foreign.iter().try_for_each(|spec| it.submit(cx, spec))
}

/// It goes where it was, whatever the placement rules say now.
fn add_application(
    it: &mut Partition,
    cx: &mut Context,
    memory: &ApplicationMemory,
) -> Result<(), Rejection> {
    let ApplicationMemory { spec, user, queue, .. } = memory;
    let Some(leaf) =
        it.ledger.queue_named(queue).filter(|_| it.ledger.app_named(&spec.id).is_none())
    else {
        return invalid(format!("application {:?} is there twice, or has no queue", spec.id));
    };
    let tags = ApplicationTags::read(&spec.tags);
    it.check_minimums(cx, spec)?;
    it.apply_quota_tags(cx, leaf, &tags)?;
    it.ledger.accept(cx, it.nodes.kinds_mut(), spec.clone(), (leaf, user.clone(), tags));
    it.ledger.app_named(&spec.id).into_iter().for_each(|app| it.ledger.recall_gang(app, memory));
    it.agenda(cx);
    Ok(())
}

fn add_ask(
    it: &mut Partition,
    cx: &mut Context,
    ask: AskState,
    now: Time,
) -> Result<(), Rejection> {
    let AskState { spec, arrived, releasing, marks, is_backing_off, replaces, exempt_until } = ask;
    cx.now = if spec.node.is_some() { now } else { arrived.min(now) };
    it.submit(cx, &spec)?;
    let app = it.ledger.app_named(&spec.application);
    let Some(id) = app.and_then(|app| it.ledger.ask_named(app, &spec.key)) else { return Ok(()) };
    if is_backing_off && spec.node.is_none() {
        it.back_off(cx, id, "");
    }
    let was_urgent = std::mem::replace(it.ledger.marks_mut(id), marks).urgent;
    if was_urgent != marks.urgent && spec.node.is_none() && !is_backing_off {
        it.enqueue(cx, id);
    }
    let is_free = |placeholder: &AskId| {
        let group = it.ledger[id]
            .task_group()
            .and_then(|name| it.ledger.task_group(it.ledger[id].app, name));
        spec.node.is_none()
            && !spec.flags.placeholder
            && group.is_some_and(|group| group.free().contains(placeholder))
    };
    let placeholder = app.zip(replaces).and_then(|(app, key)| it.ledger.ask_named(app, &key));
    if let Some(placeholder) = placeholder.filter(is_free) {
        it.start_replacing(cx, id, placeholder);
    }
    if matches!(it.ledger[id].state, ledger::AskState::Placed(_)) {
        // A placeholder that is being replaced is released when its successor comes.
        it.set_releasing(cx, id, releasing.filter(|it| *it != Termination::PlaceholderReplaced));
        if exempt_until > now {
            it.ledger.exempt(cx, id, exempt_until);
        }
    }
    Ok(())
}

fn ticket_named(it: &Partition, (application, key): &TicketName) -> Option<TicketId> {
    let app = it.ledger.app_named(application)?;
    let Some(key) = key else { return it.agenda[app].all_at_once };
    match it.ledger[it.ledger.ask_named(app, key)?].state {
        ledger::AskState::Queued(lane) if it.agenda[app].open => Some(lane),
        _ => None,
    }
}

/// One that does not match its ticket is left out, and its owner reserves or preempts again.
fn add_hold(it: &mut Partition, cx: &mut Context, state: HoldState) -> Option<()> {
    let mut ticket = ticket_named(it, &state.owner)?;
    if state.reserved.is_none() && it.agenda[ticket].work.is_lane() {
        ticket = it.join_lane(cx, it.agenda[ticket].work.head()?, true);
    }
    let (view, model) = (it.view(cx), state.model.and_then(|name| it.nodes.kinds().find(&name)));
    let has_model = |id: &&DemandId| {
        view.agenda[**id].runs.iter().find_map(|(shape, _)| view[*shape].model) == model
    };
    view.agenda.choose_demand(ticket, *view[ticket].demands.iter().find(has_model)?);
    let quota = |place: &usize| view.app_of(ticket).quotas.get(*place).copied();
    let kind = match state.reserved {
        Some((since, place)) => {
            let counted_by = quota(&place).filter(|it| view.holds[*it].reservation.is_none())?;
            HoldKind::Reservation { ticket, counted_by, since }
        }
        None => HoldKind::Preemption { ticket, kept_until: state.kept_until },
    };
    let nodes = state.nodes.iter().map(|name| view.nodes.named(name));
    let members = nodes.zip(view.demand(ticket).shapes()).map(|(node, shape)| Some((node?, shape)));
    let members: Assignments = members.collect::<Option<_>>()?;
    let is_whole = members.len() == view.demand(ticket).shapes().count();
    (is_whole || members.is_empty() && state.reserved.is_some()).then_some(())?;
    let mut places = state.quotas;
    places.sort_unstable();
    places.dedup();
    let hold = Hold {
        quotas: places.iter().filter_map(quota).collect(),
        ..reservation::hold_for(view, ticket, kind, members)
    };
    it.hold_for(cx, ticket, hold);
    Some(())
}
