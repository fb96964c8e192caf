//! What only forecasts ask. They look at an engine that has one partition left.

use std::time::Duration;

use crate::engine::api::{AskSpec, Termination, Time};
use crate::engine::common::{AppId, AskId, TicketId};
use crate::engine::partition::Engine;
use crate::engine::plan::View;
use crate::resource::Name;

/// An ask or an allocation.
pub struct Standing<'a> {
    pub application: &'a Name,
    pub key: &'a Name,
    /// `None` while it waits.
    pub since: Option<Time>,
    pub is_placeholder: bool,
    pub releasing: Option<Termination>,
}

fn standing(view: View<'_>, id: AskId) -> Standing<'_> {
    let ask = &view.ledger[id];
    Standing {
        application: &view.ledger[ask.app].spec.id,
        key: &ask.key,
        since: ask.placement().map(|placement| placement.since),
        is_placeholder: ask.flags.placeholder,
        releasing: ask.releasing(),
    }
}

impl Engine {
    fn look_up(&self, application: &str) -> Option<(View<'_>, AppId)> {
        let view = self.views().next()?;
        Some((view, view.ledger.app_named(application)?))
    }

    fn look_up_ask(&self, application: &str, key: &str) -> Option<(View<'_>, AskId)> {
        let (view, app) = self.look_up(application)?;
        Some((view, view.ledger.ask_named(app, key)?))
    }

    /// Those that run come in the order in which they started.
    pub fn standings(&self) -> impl Iterator<Item = Standing<'_>> {
        self.views().take(1).flat_map(|view| {
            let mut asks = view.ledger.asks().ids();
            asks.sort_by_cached_key(|id| view.order_of_replay(*id));
            asks.into_iter().map(move |id| standing(view, id))
        })
    }

    pub fn standing(&self, application: &str, key: &str) -> Option<Standing<'_>> {
        self.look_up_ask(application, key).map(|(view, id)| standing(view, id))
    }

    /// What a shim would send to ask for it again.
    pub fn ask_again(&self, application: &str, key: &str) -> Option<AskSpec> {
        let (view, id) = self.look_up_ask(application, key)?;
        let (node, created, started, devices) = Default::default();
        Some(AskSpec { node, created, started, devices, ..view.ask_spec(id) })
    }

    /// How long it runs in all, if it has run for `age`. `odds` is the chance that it ends sooner.
    /// `None` if nothing is declared or known.
    pub fn run_time(
        &self,
        application: &str,
        key: &str,
        age: Duration,
        odds: f64,
    ) -> Option<Duration> {
        let (view, id) = self.look_up_ask(application, key)?;
        view.ledger.run_time(id, &view[view[id].shape].quantities, age, odds)
    }

    pub fn has_application(&self, application: &str) -> bool {
        self.look_up(application).is_some()
    }

    pub fn is_idle(&self, application: &str) -> bool {
        self.look_up(application).is_some_and(|(view, app)| view[app].asks.is_empty())
    }

    /// Whether none of what it waits for could run even on the empty cluster.
    pub fn is_stuck(&self, application: &str) -> bool {
        self.look_up(application).is_some_and(|(view, app)| {
            let tickets = view.agenda.tickets_of(app);
            let is_whole_stuck = |id: &TicketId| view[*id].is_stuck && !view[*id].work.is_lane();
            tickets.iter().any(is_whole_stuck)
                || (!tickets.is_empty() && tickets.iter().all(|id| view[*id].is_stuck))
        })
    }

    pub fn is_held(&self, application: &str) -> bool {
        self.look_up(application).is_some_and(|(view, app)| view.ledger.holder_of(app).is_some())
    }

    /// Each application with its leaf, and whether that is draining.
    pub fn homes(&self) -> impl Iterator<Item = (&Name, &Name, bool)> {
        self.views().take(1).flat_map(|view| {
            view.ledger.apps().iter().map(move |(_, app)| {
                let leaf = &view.ledger[app.queue];
                (&app.spec.id, &leaf.path, leaf.draining || leaf.is_parent)
            })
        })
    }
}
