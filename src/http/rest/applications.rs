//! Applications, with their asks and allocations.

use std::collections::BTreeMap;

use axum::extract::Path;
use serde::Deserialize;
use serde_json::{Value, json};

use super::stream::{Writer, streamed};
use super::{FIRST_ASKS, Named, all_asks, no_asks, queues, sparse};
use crate::engine::ApplicationState::{self, Completed, Failed, Rejected, Running};
use crate::engine::{ApplicationView, AskView, Engine, NotFound, Page, Termination};
use crate::http::request::{Answer, Parameters, Refusal, Scope, reply};
use crate::resource::Name;

/// An application and its first asks.
type Begun = (ApplicationView, Page<AskView>);

#[derive(Deserialize)]
pub struct Filter {
    status: Option<String>,
}

fn is_finished(state: ApplicationState) -> bool {
    matches!(state, Completed | Failed | Rejected)
}

fn live_state(status: &str) -> Result<ApplicationState, Refusal> {
    let live = || ApplicationState::ALL.iter().copied().filter(|state| !is_finished(*state));
    live().find(|state| state.as_str().eq_ignore_ascii_case(status)).ok_or_else(|| {
        let known: Vec<_> = live().map(|state| state.as_str().to_lowercase()).collect();
        Refusal::bad_request(format!("the status {status:?} is none of {}", known.join(", ")))
    })
}

fn begin(engine: &Engine, partition: &str, view: ApplicationView) -> Result<Begun, NotFound> {
    let asks = engine.application_asks(partition, &view.id, FIRST_ASKS)?;
    Ok((view, asks))
}

async fn finish(
    scope: Scope,
    (view, first): Begun,
) -> Result<(ApplicationView, Vec<AskView>), Refusal> {
    let asks = all_asks(&scope, view.id.clone(), first, Engine::application_asks).await?;
    Ok((view, asks))
}

pub async fn list(
    scope: Scope,
    Path(named): Path<Named>,
    Parameters(filter): Parameters<Filter>,
) -> Answer {
    let list = named.state.as_deref().unwrap_or("active").to_lowercase();
    let states = match (list.as_str(), filter.status.as_deref()) {
        ("active", None | Some("")) => ApplicationState::ALL.to_vec(),
        ("active", Some(status)) => vec![live_state(status)?],
        ("rejected", _) => vec![Rejected],
        ("completed", _) => {
            ApplicationState::ALL.iter().copied().filter(|state| *state != Rejected).collect()
        }
        _ => {
            let message = format!("the state {list:?} is none of active, rejected, completed");
            return Err(Refusal::bad_request(message));
        }
    };
    let queue = named.queue.map(|queue| queue.to_lowercase());
    if let Some(queue) = &queue {
        queues::require(&scope, queue).await?;
    }
    streamed("[", |mut out| async move {
        write_all(&mut out, scope, list == "active", states, queue).await?;
        out.finish("]").await
    })
    .await
}

/// The live or the ended applications that are in one of these states, and in the queue if one is named.
pub async fn write_all(
    out: &mut Writer,
    scope: Scope,
    live: bool,
    states: Vec<ApplicationState>,
    queue: Option<String>,
) -> Result<(), Refusal> {
    let pages = scope.pages(move |engine, partition, page| {
        let read = if live { Engine::applications } else { Engine::finished_page };
        let Page { items, next } = read(engine, partition, page)?;
        let wanted = items.into_iter().filter(|view| {
            states.contains(&view.state) && queue.as_ref().is_none_or(|queue| view.queue == queue)
        });
        let begun = wanted
            .map(|view| if live { begin(engine, partition, view) } else { Ok((view, no_asks())) });
        Ok(Page { items: begun.collect::<Result<_, _>>()?, next })
    });
    let partition = scope.partition.clone();
    let complete = move |begun| finish(scope.clone(), begun);
    out.items(pages, complete, move |(view, asks)| application(&partition, &view, &asks)).await
}

pub async fn application_with_asks(
    scope: &Scope,
    id: Name,
) -> Result<(ApplicationView, Vec<AskView>), Refusal> {
    let read = scope.read(move |engine, partition| {
        begin(engine, partition, engine.application(partition, &id)?)
    });
    finish(scope.clone(), read.await?).await
}

pub async fn one(scope: Scope, Path(named): Path<Named>) -> Answer {
    let (view, asks) = application_with_asks(&scope, named.name.unwrap_or_default()).await?;
    if named.queue.is_some_and(|queue| queue.to_lowercase() != view.queue) {
        return Err(Refusal::not_found("application in that queue named", &view.id));
    }
    reply(move || application(&scope.partition, &view, &asks)).await
}

fn application(partition: &Name, view: &ApplicationView, asks: &[AskView]) -> Value {
    let log = view
        .history
        .iter()
        .map(|(at, state)| json!({"time": at.0, "applicationState": state.as_str()}));
    let started = view.history.iter().find(|(_, state)| *state == Running);
    let finished = view.history.last().filter(|(_, state)| is_finished(*state));
    let mut application = json!({
        "applicationID": view.id,
        "partition": partition,
        "queueName": view.queue,
        "applicationState": view.state.as_str(),
        "user": view.user.name,
        "groups": view.user.groups,
        "usedResource": view.allocated,
        "pendingResource": view.pending,
        "submissionTime": view.submitted.0,
        "startTime": started.map(|(at, _)| at.0 / 1_000_000),
        "finishedTime": finished.map(|(at, _)| at.0),
        "rejectedMessage": (view.state == Rejected).then_some(&view.message),
        "waitingMessage": (view.pending_asks > 0 || view.gated).then_some(&view.message),
        "stateLog": log.collect::<Value>(),
        "placeholderData": placeholders(asks),
        "maxRequestPriority": view.priority.unwrap_or(i32::MIN),
    });
    application["requests"] = asks.iter().filter(|ask| ask.placed.is_none()).map(ask).collect();
    application["allocations"] = asks.iter().filter(|ask| ask.placed.is_some()).map(ask).collect();
    sparse(application)
}

/// Counts the placeholders that are left, by task group.
fn placeholders(asks: &[AskView]) -> Value {
    let mut groups = BTreeMap::new();
    for ask in asks.iter().filter(|ask| ask.flags.placeholder) {
        let group = ask.details.as_ref().map(|details| &details.task_group);
        groups.entry(group).or_insert((0, &ask.resources)).0 += 1;
    }
    let describe = |(group, (count, size))| json!({"taskGroupName": group, "count": count, "minResource": size});
    groups.into_iter().map(describe).collect()
}

pub fn ask(view: &AskView) -> Value {
    let details = view.details.as_deref();
    let placed = view.placed.as_ref();
    let required = details.and_then(|details| details.constraints.required_node.as_ref());
    sparse(json!({
        "allocationKey": view.key,
        "allocationTags": details.map(|details| &details.tags),
        "applicationId": view.application,
        "resource": view.resources,
        "priority": view.priority.to_string(),
        "requestTime": view.arrived.0,
        "placeholder": view.flags.placeholder,
        "taskGroupName": details.map(|details| &details.task_group),
        "originator": view.flags.originator,
        "requiredNodeId": required.filter(|_| placed.is_none()),
        "nodeId": placed.map(|(node, _)| node),
        "allocationTime": placed.map(|(_, at)| at.0),
        "allocationDelay": placed.map(|(_, at)| at.0.saturating_sub(view.arrived.0)),
        "preempted": placed.map(|_| view.releasing == Some(Termination::Preempted)),
    }))
}
