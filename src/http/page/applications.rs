//! Applications, live and ended, and one application's history from its submission on.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::StatusCode;
use serde_json::{Value, json};

use super::asks::{ask, selector};
use super::events::{Happening, each_event};
use super::forecast::expected_start;
use super::list::{Key, Params, Row};
use super::{millis, stamp};
use crate::config::is_within;
use crate::engine::ApplicationState::{Completed, Failed, New, Rejected, Running};
use crate::engine::{
    ApplicationView, AskView, Engine, Explanation, Page, ReasonKind, Subject, Time,
};
use crate::http::request::{Answer, Parameters, Refusal, Scope, reply, try_reply};
use crate::http::rest::application_with_asks;
use crate::resource::Name;

fn ended(view: &ApplicationView) -> Option<Time> {
    let last = view.history.last().filter(|it| matches!(it.1, Completed | Failed | Rejected));
    last.map(|(at, _)| *at)
}

fn state(view: &ApplicationView) -> &'static str {
    if view.gated { "Gated" } else { view.state.as_str() }
}

fn message(view: &ApplicationView) -> &str {
    match view.message.as_str() {
        // This is the word that shims expect.
        "completeApplication" => "it had nothing left to run",
        message => message,
    }
}

/// Those that wait come first and those that run next, each by age. Then come the latest to end.
impl Row for ApplicationView {
    fn name(&self) -> &str {
        &self.id
    }

    fn text(&self) -> String {
        format!("{} {} {} {} {}", self.id, self.queue, self.user.name, state(self), message(self))
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "name" => Key::text(&self.id),
            "state" => Key::text(state(self)),
            "queue" => Key::text(&self.queue),
            "user" => Key::text(&self.user.name),
            "running" => Key::number(self.allocations),
            "pending" => Key::number(self.pending_asks),
            "message" => Key::text(message(self)),
            "age" => Key::age(self.submitted),
            _ => {
                let (group, time): (i128, _) = match ended(self) {
                    Some(at) => (2, u64::MAX - at.0),
                    None => ((self.pending_asks == 0 && !self.gated).into(), self.submitted.0),
                };
                Key::number((group << 64) + i128::from(time))
            }
        }
    }
}

fn summary(view: &ApplicationView) -> Value {
    let started = view.history.iter().find(|(_, state)| *state == Running);
    json!({
        "id": view.id,
        "stamp": stamp(view.submitted),
        "queue": view.queue,
        "user": view.user.name,
        "state": state(view),
        "submitted": millis(view.submitted),
        "started": started.filter(|_| !lacks_states(view)).map(|(at, _)| millis(*at)),
        "ended": ended(view).map(millis),
        "minimum": view.minimum,
        "allocated": view.allocated,
        "pending": view.pending,
        "pendingAsks": view.pending_asks,
        "allocations": view.allocations,
        "message": message(view),
    })
}

/// The engine keeps only the latest changes of state.
fn lacks_states(view: &ApplicationView) -> bool {
    view.history.first().is_some_and(|(_, state)| !matches!(state, New | Rejected))
}

/// An application waits while it has a pending ask, as in the queues' counts and the metrics.
pub async fn list(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    let mut list = params.list("")?;
    let [show, queue, user] = ["show", "queue", "user"].map(|name| params.text(name));
    let mut offer = |view: ApplicationView| {
        let is_shown = match show {
            "waiting" => view.pending_asks > 0,
            "gated" => view.gated,
            "running" => view.allocations > 0,
            _ => true,
        };
        if is_shown
            && (queue.is_empty() || is_within(&view.queue, queue))
            && (user.is_empty() || view.user.name == user)
        {
            list.offer(view);
        }
    };
    if show != "ended" {
        scope.pages(Engine::applications).for_each(&mut offer).await?;
    }
    scope.pages(Engine::finished_page).for_each(&mut offer).await?;
    let waiting = list.shown().filter(|view| view.pending_asks > 0).map(|view| view.id.clone());
    let asks = waiting_asks(&scope, waiting.collect()).await?;
    reply(move || {
        list.json(|view| {
            let mut row = summary(view);
            let ask = asks.get(&view.id).filter(|_| view.pending_asks > 0);
            row["selector"] = ask.and_then(selector).into();
            row
        })
    })
    .await
}

async fn waiting_asks(scope: &Scope, ids: Arc<[Name]>) -> Result<BTreeMap<Name, AskView>, Refusal> {
    let pages = scope.pages(move |engine, partition, page| {
        let some = ids.iter().skip(page.from).take(page.limit);
        let items = some.filter_map(|id| engine.waiting_ask(partition, id)).collect();
        Ok(Page { items, next: Some(page.from + page.limit).filter(|next| *next < ids.len()) })
    });
    Ok(pages.all().await?.into_iter().map(|ask| (ask.application.clone(), ask)).collect())
}

/// Of the applications that have had the `id`, the one with this `stamp`, or else the latest.
/// One that the engine has forgotten may still have events.
pub async fn details(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    let id = Name::from(params.text("id"));
    let mut namesakes = Vec::new();
    let keep = |view: ApplicationView| namesakes.extend((view.id == id).then_some(view));
    let live = match application_with_asks(&scope, id.clone()).await {
        Err(Refusal(StatusCode::NOT_FOUND, _)) => None,
        other => Some(other?),
    };
    scope.pages(Engine::finished_page).for_each(keep).await?;
    // It may have ended between the two readings.
    let live = live.filter(|(view, _)| {
        namesakes.iter().all(|it| it.submitted != view.submitted || it.state == Rejected)
    });
    let (live, asks) = live.unzip();
    namesakes.extend(live);

    let wanted = params.number("stamp")?.map(Time);
    let is_wanted = move |submitted| wanted.is_none_or(|wanted| wanted == submitted);
    let found = namesakes.iter().rposition(|view| is_wanted(view.submitted));
    let view = found.map(|index| namesakes.remove(index));
    let is_live = view.as_ref().is_some_and(|view| ended(view).is_none());
    let why = if is_live { explain(&scope, id.clone()).await? } else { None };

    try_reply(move || {
        let submitted = view.as_ref().map(|view| view.submitted).or(wanted);
        let is_about = |it: &Subject| {
            it.application == id && submitted.is_none_or(|submitted| submitted == it.submitted)
        };
        let mut history = params.list("history.")?.with(view.iter().flat_map(states));
        let kept_since = each_event(&scope, |event| {
            if event.subjects().any(is_about) {
                history.offer(event);
            }
        });
        let asks = asks.filter(|_| is_live).unwrap_or_default();
        Ok(json!({
            "application": view.as_ref().map(summary),
            "why": why,
            "asks": params.list("asks.")?.with(asks).json(ask),
            "history": history.json(Happening::json),
            "lacksStates": view.as_ref().is_some_and(lacks_states),
            "keptSince": kept_since.filter(|it| submitted.is_none_or(|at| at <= *it)).map(millis),
            "namesakes": params.list("namesakes.")?.with(namesakes).json(summary),
        }))
    })
    .await
}

/// `None` unless it waits.
async fn explain(scope: &Scope, id: Name) -> Result<Option<Value>, Refusal> {
    let (partition, about) = (scope.partition.clone(), id.clone());
    let read = scope.shim.query(move |engine, now| {
        (engine.explain(now, &partition, &about, None), engine.waiting_ask(&partition, &about), now)
    });
    let (explanation, ask, now) = read.await?;
    let waiting = explanation.ok().filter(|it| it.reason.kind != ReasonKind::NotWaiting);
    let Some(Explanation { position, reason, .. }) = waiting else { return Ok(None) };
    let expected = scope.shim.forecast(&scope.partition, now).await?.of(&id, None);
    let nodes = reason.nodes.iter().map(|nodes| {
        json!({"misfit": nodes.misfit.as_str(), "resource": nodes.resource, "count": nodes.count})
    });
    let why = json!({
        "reason": reason.kind.as_str(),
        "summary": reason.summary,
        "selector": ask.as_ref().and_then(selector),
        "position": position.map(|at| [at.place, at.of]),
        "nodes": nodes.collect::<Value>(),
        "expected": expected_start(&expected, now),
        "moreNodesWouldHelp": reason.more_nodes_would_help,
    });
    Ok(Some(why))
}

/// Its changes of state. Among events of the same time, its arrival is first and the rest last.
fn states(view: &ApplicationView) -> impl Iterator<Item = Happening> {
    let change = |sequence, at, kind, message: &str| {
        let (subject, beneficiary) = (Subject::default(), None);
        Happening { sequence, at, kind, subject, beneficiary, message: message.to_owned() }
    };
    let later = view.history.iter().zip(1 << 56..).filter(|((_, state), _)| *state != New);
    let later = later.map(move |(&(at, state), sequence)| {
        let is_end = matches!(state, Completed | Failed | Rejected);
        change(sequence, at, state.as_str(), if is_end { message(view) } else { "" })
    });
    std::iter::once(change(0, view.submitted, "Submitted", "")).chain(later)
}
