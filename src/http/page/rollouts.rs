//! What the page reads of rollouts. They outlive their shims, so it shows those of all.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::http::request::{Answer, Parameters, Refusal, reply};
use crate::proto::admin as pb;
use crate::rollout::Rollouts;
use crate::store::Filter;

const ROWS_SHOWN: usize = 100;
const METADATA_SHOWN: usize = 20;
const TEXT_SHOWN: usize = 500;

pub fn router<S>(rollouts: Rollouts) -> Router<S> {
    Router::new()
        .route("/ui/rollouts", get(list))
        .route("/ui/rollout", get(details))
        .with_state(rollouts)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    q: String,
    show: String,
    id: String,
}

fn millis(nanos: i64) -> i64 {
    nanos / 1_000_000
}

fn shown(text: &str) -> &str {
    &text[..text.floor_char_boundary(TEXT_SHOWN)]
}

/// The active ones come first, and then the newest.
async fn list(State(rollouts): State<Rollouts>, Parameters(search): Parameters<Search>) -> Answer {
    let supervisor = rollouts.current()?;
    reply(move || {
        let query = search.q.to_lowercase();
        let (mut all, _) = supervisor.list(&Filter::default(), None, usize::MAX);
        all.retain(|it| {
            let text = [&it.key, &it.application, &it.shim, &it.user, &it.state().text()]
                .map(|part| part.to_lowercase());
            let has = |word: &str| text.iter().any(|part| part.contains(word));
            let is_hidden = search.show == if it.state().is_active() { "ended" } else { "active" };
            !is_hidden && query.split_whitespace().take(16).all(has)
        });
        all.sort_by_key(|it| !it.state().is_active());
        let items: Value = all.iter().take(ROWS_SHOWN).map(summary).collect();
        json!({"now": supervisor.now().0 / 1_000_000, "total": all.len(), "items": items})
    })
    .await
}

fn summary(it: &pb::RolloutSummary) -> Value {
    json!({
        "key": it.key,
        "shim": it.shim,
        "application": it.application,
        "user": it.user,
        "state": it.state().text(),
        "started": millis(it.started_at),
        "message": it.message,
        "waitingFor": it.waiting_for,
        "instances": it.instances,
        "inProgress": it.in_progress,
        "updated": it.updated,
        "failed": it.failed,
        "rolledBack": it.rolled_back,
    })
}

fn layout(layout: &pb::InstanceLayout) -> Value {
    let pb::InstanceSpec { resources, payload } = layout.spec.clone().unwrap_or_default();
    json!({"count": layout.count, "payload": shown(&payload), "resources": resources, "overrides": layout.overrides.len()})
}

async fn details(
    State(rollouts): State<Rollouts>,
    Parameters(search): Parameters<Search>,
) -> Answer {
    let supervisor = rollouts.current()?;
    let found = supervisor.store.fetch(&search.id).await;
    let found =
        found.map_err(|error| Refusal(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    let record = found.ok_or_else(|| Refusal::not_found("rollout", &search.id))?;
    let (states, steps) = (&record.events, &record.instance_events);
    let steps = steps.after(steps.len().saturating_sub(ROWS_SHOWN)).map(|it| {
        let (what, instance) = (it.action().text(), it.instance);
        (it.at, json!({"instance": instance, "what": what, "user": it.user, "message": it.message, "node": it.node}))
    });
    let states = states.after(states.len().saturating_sub(ROWS_SHOWN));
    let states = states.map(|it| {
        (it.at, json!({"what": it.state().text(), "user": it.user, "message": it.message}))
    });
    let mut events: Vec<_> = steps.chain(states).collect();
    events.sort_by_key(|(at, _)| *at);

    let mut body = summary(&supervisor.live(record.summary.clone()));
    body["from"] = layout(&record.previous);
    body["to"] = record.plan.target.as_ref().map(layout).into();
    let metadata = record.plan.metadata.iter().take(METADATA_SHOWN);
    body["metadata"] = metadata.map(|(key, value)| json!([shown(key), shown(value)])).collect();
    body["allEvents"] = (record.events.len() + record.instance_events.len()).into();
    body["events"] = events
        .iter()
        .rev()
        .take(ROWS_SHOWN)
        .map(|(at, event)| json!([millis(*at), event]))
        .collect();
    reply(|| body).await
}
