//! An engine's whole state as plain data: what its shim would replay, and what it has learnt.
//!
//! Files hold these types, so a change to one is a change of the format.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::engine::Engine;
use crate::engine::api::*;
use crate::engine::common::{AppId, AskId, TicketId, Timer};
use crate::engine::holds::{Hold, HoldKind, Place};
use crate::engine::ledger::{self, ApplicationMemory, AskMarks, LedgerMemory};
use crate::engine::nodes::{Holder, Mix};
use crate::engine::plan::View;
use crate::resource::{Name, Quantities};

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub at: Time,
    /// The text of `queues.yaml`.
    pub config: String,
    pub(super) budgets: BTreeMap<Name, u32>,
    pub(super) partitions: Vec<PartitionState>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PartitionState {
    pub name: Name,
    /// In the order of the ids that `mix` has for them.
    pub kinds: Vec<Name>,
    pub mix: (Mix, Option<Name>),
    pub ledger: LedgerMemory,
    pub nodes: Vec<NodeState>,
    /// Each leaf, oldest first, with the arrival of the newest work that was served there.
    pub leaves: Vec<(Name, Time)>,
    pub applications: Vec<ApplicationMemory>,
    pub asks: Vec<AskState>,
    /// Oldest first.
    pub holds: Vec<HoldState>,
    /// Since when each gated application has been that.
    pub gated: BTreeMap<Name, Time>,
    pub places: Vec<PlaceState>,
    /// Each with its application and its gate, oldest first.
    pub claims: Vec<(Name, Name)>,
    pub timers: Vec<(TimerName, Time)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct PlaceState {
    pub application: Name,
    pub instance: u32,
    pub replaces: Name,
    pub keep_for: Duration,
    pub wanted: Option<Quantities>,
    pub kept: Option<(Name, Quantities)>,
}

/// The timers whose start nothing else in a snapshot tells.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TimerName {
    Gang(Name),
    Complete(Name),
    Lapse(Name),
    BackOff(Name, Name),
    OverMax(Name),
    Place(Name, u32),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NodeState {
    pub id: Name,
    pub schedulable: bool,
    pub capacity: Quantities,
    pub attributes: BTreeMap<Name, Name>,
    pub traits: NodeTraits,
    pub foreign: Vec<AskSpec>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AskState {
    pub spec: AskSpec,
    pub arrived: Time,
    pub releasing: Option<Termination>,
    pub marks: AskMarks,
    pub is_backing_off: bool,
    /// The placeholder whose node it is about to get.
    pub replaces: Option<Name>,
    pub exempt_until: Time,
}

/// An application, and the first ask of one of its lanes. Without that it is its gang or minimum.
pub(super) type TicketName = (Name, Option<Name>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HoldState {
    pub owner: TicketName,
    /// For a reservation: since when, and which of its application's quotas it is the one of.
    pub reserved: Option<(Time, usize)>,
    /// One for each member.
    pub nodes: Vec<Name>,
    /// By their places among the application's.
    pub quotas: Vec<usize>,
    pub model: Option<Name>,
    pub kept_until: Time,
}

impl Engine {
    /// Ends its long work and forgets what it has noted about blocked work, which no snapshot has.
    /// From here on it decides as one that is restored from its snapshot does. Call
    /// [`Self::schedule`] afterwards.
    pub fn start_afresh(&mut self) {
        self.within_all(|it, cx| {
            while let Some(app) = it.ledger.first_sweep() {
                it.go_on_sweeping(cx, app, usize::MAX);
            }
            it.finish_renewing(cx);
            let (view, apps) = (it.view(cx), it.ledger.apps().ids());
            let mut tickets: Vec<_> =
                apps.into_iter().flat_map(|app| view.agenda.tickets_of(app)).collect();
            tickets.sort_by_cached_key(|id| {
                let work = &view[*id].work;
                (
                    view.app_of(*id).sequence,
                    work.is_lane(),
                    work.head().map(|ask| view[ask].sequence),
                )
            });
            it.agenda.start_afresh(&tickets);
            // Which one a ticket prefers depends on its past.
            let proxies = tickets.into_iter().flat_map(|id| it.agenda.drop_proxies(id));
            proxies.for_each(|shape| it.nodes.release_shape(shape));
        });
    }

    pub fn snapshot(&self, now: Time) -> Snapshot {
        Snapshot {
            at: now,
            config: self.config().text.to_string(),
            budgets: self.cx.budgets.all(),
            partitions: self.views().map(|view| partition_state(view, now)).collect(),
        }
    }
}

fn partition_state(view: View, now: Time) -> PartitionState {
    let mut leaves = view.ledger.queues().ids();
    leaves.retain(|id| !view[*id].is_parent);
    leaves.sort_by_key(|id| view[*id].sequence);
    let mut applications = view.ledger.apps().ids();
    applications.sort_by_key(|id| view[*id].sequence);
    let mut asks = view.ledger.asks().ids();
    asks.retain(|id| view[*id].is_pending() || view[*id].node().is_some());
    asks.sort_by_cached_key(|id| view.order_of_replay(*id));
    let mut holds: Vec<_> = view.holds.all().iter().map(|(_, hold)| hold).collect();
    holds.sort_by_key(|hold| hold.sequence);
    let gated_since = |(id, _): (AppId, _)| {
        Some((view[id].spec.id.clone(), view.waiting_since(view.agenda[id].gate?)?))
    };
    PartitionState {
        name: view.ledger.settings().name.clone(),
        kinds: view.nodes.kinds().names().to_vec(),
        mix: view.nodes.memory(),
        ledger: view.ledger.memory(now),
        nodes: node_states(view),
        leaves: (leaves
            .into_iter()
            .map(|id| (view[id].path.clone(), view.agenda[id].newest_served)))
        .collect(),
        applications: applications.into_iter().map(|id| view.ledger.memory_of(id)).collect(),
        asks: asks.into_iter().map(|id| ask_state(view, id)).collect(),
        holds: holds.into_iter().filter_map(|hold| hold_state(view, hold)).collect(),
        gated: view.ledger.apps().iter().filter_map(gated_since).collect(),
        places: view.holds.places().all().map(|it| place_state(view, it)).collect(),
        claims: claims(view),
        timers: view
            .agenda
            .timers()
            .filter_map(|(at, it)| Some((timer_name(view, it)?, at)))
            .collect(),
    }
}

fn place_state(view: View, place: &Place) -> PlaceState {
    let Place { application, instance, replaces, keep_for, wanted, kept } = place.clone();
    let kept = kept.map(|(node, shape)| (node, view[shape].quantities.clone()));
    PlaceState { application, instance, replaces, keep_for, wanted, kept }
}

fn claims(view: View) -> Vec<(Name, Name)> {
    let gates = view.ledger.queues().iter();
    let mut claims: Vec<_> =
        gates.filter_map(|(_, it)| Some((&view[it.gate.claimant?], &it.path))).collect();
    claims.sort_by_key(|(app, _)| app.admission.as_ref().map(|it| it.claimed));
    claims.into_iter().map(|(app, gate)| (app.spec.id.clone(), gate.clone())).collect()
}

fn timer_name(view: View, timer: Timer) -> Option<TimerName> {
    let name = |app: AppId| view[app].spec.id.clone();
    Some(match timer {
        Timer::Gang(app) => TimerName::Gang(name(app)),
        Timer::Complete(app) => TimerName::Complete(name(app)),
        Timer::Lapse(app) => TimerName::Lapse(name(app)),
        Timer::BackOff(ask) => TimerName::BackOff(name(view[ask].app), view[ask].key.clone()),
        Timer::OverMax(queue) => TimerName::OverMax(view[queue].path.clone()),
        Timer::Place(id) => {
            let place = &view.holds.places()[id];
            TimerName::Place(place.application.clone(), place.instance)
        }
        _ => return None,
    })
}

fn node_states(view: View) -> Vec<NodeState> {
    let states = view.nodes.all().iter().map(|(id, node)| NodeState {
        id: node.name.clone(),
        schedulable: node.schedulable,
        capacity: node.declared.clone(),
        attributes: (*node.attributes).clone(),
        traits: (*node.given_traits).clone(),
        foreign: (node.foreign.iter())
            .map(|(key, it)| AskSpec {
                key: key.clone(),
                resources: view[it.shape].quantities.clone(),
                priority: it.priority,
                node: Some(node.name.clone()),
                devices: view
                    .nodes
                    .devices_of((id, it.shape), &Holder::Foreign(key.clone()))
                    .into(),
                foreign: true,
                details: it.details.clone(),
                ..AskSpec::default()
            })
            .collect(),
    });
    states.collect()
}

fn ask_state(view: View, id: AskId) -> AskState {
    let ask = &view[id];
    AskState {
        spec: view.ask_spec(id),
        arrived: ask.arrived,
        releasing: ask.releasing(),
        marks: ask.marks,
        replaces: match ask.state {
            ledger::AskState::Replacing(it) => Some(view[it].key.clone()),
            _ => None,
        },
        is_backing_off: ask.state == ledger::AskState::BackingOff,
        exempt_until: view.ledger.exempt_until(id),
    }
}

fn ticket_name(view: View, id: TicketId) -> TicketName {
    let head = view[id].work.head().filter(|_| view[id].work.is_lane());
    (view.app_of(id).spec.id.clone(), head.map(|ask| view[ask].key.clone()))
}

fn hold_state(view: View, hold: &Hold) -> Option<HoldState> {
    let ticket = hold.ticket()?;
    let place = |quota| view.app_of(ticket).quotas.iter().position(|it| *it == quota);
    let is_model = |kind: &_| view.nodes.kinds().device_of(*kind).is_some();
    let model = hold.need.iter().map(|(kind, _)| kind).find(is_model);
    Some(HoldState {
        owner: ticket_name(view, ticket),
        reserved: match hold.kind {
            HoldKind::Reservation { since, counted_by, .. } => Some((since, place(counted_by)?)),
            _ => None,
        },
        nodes: hold.assignments.iter().map(|(node, _)| view[*node].name.clone()).collect(),
        quotas: hold.quotas.iter().filter_map(|quota| place(*quota)).collect(),
        model: model.map(|kind| view.nodes.kinds().name(kind).clone()),
        kept_until: match hold.kind {
            HoldKind::Preemption { kept_until, .. } => kept_until,
            _ => Time::default(),
        },
    })
}
